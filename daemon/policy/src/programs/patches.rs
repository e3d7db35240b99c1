//! Which git commands print what is in tracked files, without having to name them.

use super::{Options, is_listed};
use crate::shell::Word;

const WITH_VALUE: &str = "-G -I -L -O -S -n --anchored --author --committer --dst-prefix --grep \
    --ignore-matching-lines --line-prefix --since --src-prefix --until --word-diff-regex";
const GREP_WITH_VALUE: &str = "-A -B -C -e -f -m --max-count --max-depth --threads";
const ASKS_FOR_LINES: &str = "-L -U -W -c -p -u --binary --cc --check --color-words --dd \
    --diff-merges --function-context --patch --patch-with-raw --patch-with-stat --remerge-diff \
    --unified --word-diff --word-diff-regex";
const ASKS_FOR_SUMMARY: &str = "-s --compact-summary --dirstat --name-only --name-status \
    --no-patch --numstat --quiet --raw --shortstat --stat --summary";
/// After any other option, a word may be its value and not a path.
const WITHOUT_VALUE: &str = "-p -u -w --cached --no-color --oneline --patch --staged --stat";

/// What a git command would print of the repository's files.
#[derive(Default)]
pub(crate) struct Patch<'a> {
    /// It prints lines of each file that its pathspecs select.
    pub(crate) has_lines: bool,
    /// It compares the work tree with the index, so an unchanged file does not show.
    pub(crate) is_of_work_tree: bool,
    /// Without pathspecs it selects only what is below its directory.
    pub(crate) stays_below: bool,
    /// Empty if it selects every file, or if that can't be told.
    pub(crate) pathspecs: Vec<&'a Word>,
    /// The paths in `REVISION:path`, which start at the top of the repository.
    pub(crate) from_top: Vec<&'a str>,
}

impl<'a> Patch<'a> {
    /// `words` start at git's command. `exists` tells a path from a revision, as git does.
    pub(crate) fn of(words: &'a [Word], exists: impl Fn(&str) -> bool) -> Self {
        let Some((command, arguments)) = words.split_first() else { return Self::default() };
        let command = command.text.as_str();
        let dashes = arguments.iter().position(|word| word.text == "--");
        let before = &arguments[..dashes.unwrap_or(arguments.len())];
        let with_value = if command == "grep" { GREP_WITH_VALUE } else { WITH_VALUE };
        let options = Options::parse(before, |option| is_listed(with_value, option), false);
        let has = |list| options.given.iter().any(|(option, _)| is_listed(list, option));

        let is_path = |word: &&Word| {
            word.text.contains(['*', '?', '['])
                || [":!", ":^", ":(", ":/"].iter().any(|magic| word.text.starts_with(magic))
                || exists(&word.text)
        };
        let has_pattern = command == "grep" && !has("-e -f");
        let operands = options.operands.get(usize::from(has_pattern)..).unwrap_or_default();
        let first_path = operands.iter().position(is_path).filter(|_| dashes.is_none());
        let (revisions, paths) = operands.split_at(first_path.unwrap_or(operands.len()));
        let from_top: Vec<_> =
            revisions.iter().filter_map(|word| Some(word.text.rsplit_once(':')?.1)).collect();
        let names_only_files = !revisions.is_empty() && from_top.len() == revisions.len();

        let has_lines = match command {
            "diff" | "show" | "range-diff" => {
                !names_only_files && (has(ASKS_FOR_LINES) || !has(ASKS_FOR_SUMMARY))
            }
            "log" | "whatchanged" | "reflog" | "diff-tree" | "diff-index" | "diff-files" => {
                has(ASKS_FOR_LINES)
            }
            "stash" => {
                revisions.first().is_some_and(|word| is_listed("list show", &word.text))
                    && has(ASKS_FOR_LINES)
            }
            "grep" => true,
            "status" => has("-v --verbose"),
            "cat-file" => !names_only_files && !has("-t -s -e"),
            _ => return Self::default(),
        };
        let may_be_value = before.windows(2).any(|pair| {
            paths.first().is_some_and(|path| std::ptr::eq(*path, &pair[1]))
                && pair[0].text.starts_with('-')
                && !pair[0].text.contains(|c: char| c == '=' || c.is_ascii_digit())
                && !is_listed(WITHOUT_VALUE, &pair[0].text)
        });
        let selects = !is_listed("cat-file stash status", command) && !has("--full-diff");
        let pathspecs = match dashes {
            _ if !selects || may_be_value => Vec::new(),
            Some(at) => arguments[at + 1..].iter().collect(),
            None => paths.to_vec(),
        };
        Self {
            has_lines,
            is_of_work_tree: command == "diff" && revisions.is_empty() && !has("--cached --staged"),
            stays_below: command == "grep" && paths.is_empty() && from_top.is_empty(),
            pathspecs,
            from_top: from_top.into_iter().filter(|path| !path.starts_with("./")).collect(),
        }
    }
}
