//! The options that git takes before its command, and the commands that make it run others.

use super::{Options, is_listed};
use crate::rules::wildcard_matches;
use crate::shell::Word;

/// Any other setting given with `-c` may name a program or an alias.
const PLAIN_SETTINGS: &str = "advice.* color.* commit.gpgsign core.abbrev core.autocrlf \
    core.quotepath diff.noprefix diff.renames gc.auto init.defaultbranch log.date log.decorate \
    pull.rebase tag.gpgsign user.email user.name";
const PLAIN_FLAGS: &str =
    "-P --no-pager --no-optional-locks --literal-pathspecs --no-replace-objects";
const WITH_VALUE: &str =
    "--git-dir --work-tree --namespace --super-prefix --attr-source --config-env";

pub(crate) struct Git<'a> {
    /// The values of `-C`, in order.
    pub(crate) directories: Vec<&'a Word>,
    /// From the command's name on.
    pub(crate) rest: &'a [Word],
    /// No option picks another repository or changes what the command does.
    pub(crate) is_plain: bool,
    pub(crate) may_run_anything: bool,
}

impl<'a> Git<'a> {
    pub(crate) fn parse(arguments: &'a [Word]) -> Self {
        let mut git = Self {
            directories: Vec::new(),
            rest: arguments,
            is_plain: true,
            may_run_anything: false,
        };
        while let [option, after @ ..] = git.rest
            && option.text.starts_with('-')
        {
            let name = option.text.as_str();
            let value = after
                .first()
                .filter(|_| matches!(name, "-C" | "-c") || is_listed(WITH_VALUE, name));
            match (name, value) {
                ("-C", Some(directory)) => git.directories.push(directory),
                ("-c", Some(setting)) => git.may_run_anything |= !is_plain_setting(&setting.text),
                ("--version", _) if after.is_empty() => {}
                _ => git.is_plain &= is_listed(PLAIN_FLAGS, name),
            }
            git.may_run_anything |= name.starts_with("--config-env")
                || name.starts_with("--exec-path=")
                || option.is_unknown()
                || value.is_some_and(|value| value.may_split);
            git.rest = &after[usize::from(value.is_some())..];
        }
        git.is_plain &= !git.may_run_anything;
        git
    }
}

/// The shell commands in the arguments of a git command, or that it stores as an alias.
pub(crate) fn commands_in_git(rest: &[Word]) -> Vec<String> {
    let Some((command, arguments)) = rest.split_first() else { return Vec::new() };
    let after = |marker: &str| {
        let words = arguments.iter().skip_while(|word| word.text != marker).skip(1);
        let words: Vec<_> =
            words.skip_while(|word| word.text.starts_with('-')).map(Word::open_text).collect();
        (!words.is_empty()).then(|| words.join(" ")).into_iter().collect()
    };
    let running = match command.text.as_str() {
        "submodule" => return after("foreach"),
        "bisect" => return after("run"),
        "config" => {
            let is_alias = |pair: &&[Word]| pair[0].text.to_lowercase().starts_with("alias.");
            let aliases = arguments.windows(2).filter(is_alias).map(|pair| pair[1].open_text());
            return aliases
                .map(|text| text.strip_prefix('!').map_or(format!("git {text}"), str::to_owned))
                .collect();
        }
        "rebase" => "-x --exec",
        "difftool" => "-x --extcmd",
        "archive" | "clone" | "fetch" | "ls-remote" | "pull" | "push" => {
            "--exec --receive-pack --upload-pack"
        }
        "filter-branch" => "--commit-filter --env-filter --index-filter --msg-filter --tree-filter",
        _ => return Vec::new(),
    };
    let runs = |option: &str| super::could_mean(running, option);
    let given = Options::parse(arguments, runs, false).given;
    given
        .into_iter()
        .filter(|(option, _)| runs(option))
        .filter_map(|(_, value)| Some(value?.open_text()))
        .collect()
}

fn is_plain_setting(setting: &str) -> bool {
    let setting = setting.to_lowercase();
    let key = setting.split('=').next().unwrap_or_default();
    is_listed("core.pager=cat core.editor=true", &setting)
        || PLAIN_SETTINGS.split(' ').any(|pattern| wildcard_matches(pattern, key))
}
