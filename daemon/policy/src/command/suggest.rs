//! Proposes a rule for a command: short, narrow, and free of anything secret.

use super::review::needs_exact_rule;
use crate::programs::is_listed;
use crate::shell::{Part, Role, is_interpreter, is_safe_variable, is_wrapper};

const MAX_RULE_CHARS: usize = 80;
/// The word after one of these says what it does.
const HAVE_COMMANDS: &str = "apt apt-get aws az brew bun bundle cargo composer conda deno docker \
    docker-compose dotnet gcloud gem gh git glab go gradle gradlew helm just kubectl make mix mvn \
    npm npx pdm pip pip3 pipenv pnpm podman poetry rake rustup swift systemctl terraform uv uvx yarn";
/// So does the word after one of these, in second place.
const GROUPS: &str = "compose container dlx exec image issue mod pip pr release remote repo run \
    run-script stash submodule tool workflow worktree x";
/// With other arguments, these could do nearly anything.
const ONLY_EXACTLY: &str = "awk chgrp chmod chown cp curl dd export find install kill killall ln \
    mv nc pkill rm rmdir rsync scp sed shred ssh tar tee truncate wget";

pub(super) fn for_part(part: &Part) -> Option<String> {
    let assignments = part.assignments.iter().skip_while(|assignment| is_safe_variable(assignment));
    let assignments: Vec<_> = assignments.map(String::as_str).collect();
    let words = part.words.iter().map(|word| word.exact().filter(|_| !word.is_computed));
    let words: Vec<&str> = words.map_while(|word| word.filter(|text| is_plain(text))).collect();
    // A value could be a password, however harmless it looks.
    let is_switch = |assignment: &&str| {
        assignment.split_once('=').is_some_and(|(_, value)| is_listed("0 1 true false", value))
    };
    if words.is_empty() || !assignments.iter().all(is_switch) {
        return None;
    }
    let text = match prefix_length(part, &words) {
        Some(length) => format!("{} *", [&assignments, &words[..length]].concat().join(" ")),
        None if words.len() == part.words.len() && is_safe_exactly(part, &words) => {
            [assignments, words].concat().join(" ")
        }
        None => return None,
    };
    (text.len() <= MAX_RULE_CHARS).then(|| format!("Bash({text})"))
}

/// How many words say what the command does. `None` if any prefix would allow too much.
fn prefix_length(part: &Part, words: &[&str]) -> Option<usize> {
    let program = part.program();
    let is_name = |at: usize| words.get(at).is_some_and(|word| !word.starts_with(['-', '+']));
    let is_narrow = |at: usize| is_name(at) && !is_interpreter(words[at]) && !is_wrapper(words[at]);
    if part.role != Role::Program || needs_exact_rule(part) || is_listed(ONLY_EXACTLY, program) {
        return None;
    }
    if is_listed(HAVE_COMMANDS, program) {
        let is_group = words.get(1).is_some_and(|word| is_listed(GROUPS, word))
            && !(is_listed("cargo go", program) && words[1] == "run");
        let length = if is_group { 3 } else { 2 };
        return (1..length).all(is_narrow).then_some(length);
    }
    if is_interpreter(program) {
        return match words.get(1) {
            Some(&"-m") => is_narrow(2).then_some(3),
            _ => is_name(1).then_some(2),
        };
    }
    (!is_wrapper(program)).then_some(1)
}

fn is_safe_exactly(part: &Part, words: &[&str]) -> bool {
    let is_secret_option = |word: &&str| {
        is_listed("-p -u -H --user", word)
            || ["pass", "token", "secret", "key", "auth"]
                .iter()
                .any(|sign| word.to_lowercase().contains(sign))
    };
    // On its own, an interpreter runs whatever it is fed.
    let takes_any_input =
        is_interpreter(part.program()) && words[1..].iter().all(|word| word.starts_with('-'));
    !takes_any_input
        && !words.iter().any(is_secret_option)
        && !words.iter().any(|word| word.contains('='))
}

/// Needs no quotes, and doesn't look like a token.
fn is_plain(word: &str) -> bool {
    let is_token = |run: &str| {
        let digits = run.chars().filter(char::is_ascii_digit).count();
        run.len() > 24 || (run.len() >= 8 && digits >= 2 && digits < run.len())
    };
    let has_login = word.contains('@') && word.contains(':');
    !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@+=,".contains(c))
        && !word.split(['/', '.', ':', '=', '-', '_']).any(is_token)
        && !["sk-", "ghp_", "xox", "glpat-"].iter().any(|start| word.starts_with(start))
        && !has_login
}
