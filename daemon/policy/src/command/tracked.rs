//! Holds the files that git would print from its repository against the Read rules.

use std::path::{Path, PathBuf};

use super::review::{Review, shown};
use crate::files::without_dots;
use crate::programs::{Patch, tracked_files};
use crate::rules::{Match, UNKNOWN, wildcard_matches};
use crate::shell::{Part, Word};
use crate::{RuleKind, Target};

impl Review<'_> {
    /// Without a repository, or given a path outside it, `git diff` acts as with `--no-index`.
    pub(super) fn compares_directories(&self, words: &[Word], directory: &Path) -> bool {
        let [command, arguments @ ..] = words else { return false };
        let mut paths = arguments.iter().map(|word| without_dots(&directory.join(&word.text)));
        command.text == "diff"
            && self.top_of(directory).is_none_or(|top| paths.any(|path| !path.starts_with(top)))
    }

    fn top_of<'a>(&self, directory: &'a Path) -> Option<&'a Path> {
        directory.ancestors().find(|top| self.policy.files.kind(&top.join(".git")).is_some())
    }

    /// `words` start at git's command, and `directory` has its links resolved.
    pub(super) fn read_tracked(&mut self, part: &Part, words: &[Word], directory: &Path) {
        let policy = self.policy;
        if !policy.rules.iter().any(|set| set.hides_files()) {
            return;
        }
        let Some(top) = self.top_of(directory) else { return };
        let patch = Patch::of(words, |path| policy.files.kind(&directory.join(path)).is_some());
        // git stores a link as a link, so only a file's own name counts.
        let target = |path: PathBuf| Target { named: path.clone(), resolved: path };
        for path in &patch.from_top {
            self.read(part, &target(without_dots(&top.join(path))), true, false);
        }
        if !patch.has_lines {
            return;
        }
        let Some(tracked) = tracked_files(policy.files, top) else {
            let what = format!("a file that {} prints, as git's index can't be read", shown(part));
            return self.could_match_any(false, &what);
        };
        let selection = Selection::of(&patch, directory);
        for entry in tracked {
            let file = target(top.join(&entry.path));
            for kind in [RuleKind::Deny, RuleKind::Ask] {
                let Some(rule) = policy.restricting_read(kind, &file) else { continue };
                let is_unchanged = || policy.files.stamp(&file.resolved) == Some(entry.stamp);
                if !selection.holds(&file.resolved) || (patch.is_of_work_tree && is_unchanged()) {
                    continue;
                }
                let what = format!(
                    "{}, which {} may print unless paths after `--` leave it out",
                    policy.shown(&file.named),
                    shown(part)
                );
                return self.restrict(kind, Match::Possible, rule, &what);
            }
        }
    }
}

/// At least the files that some pathspecs select. The patterns are absolute.
struct Selection {
    /// `None` for every file.
    included: Option<Vec<String>>,
    excluded: Vec<String>,
}

impl Selection {
    fn of(patch: &Patch<'_>, directory: &Path) -> Self {
        let pattern = |text: &str| {
            let is_simple = !text.starts_with(':') && !text.contains(['?', '[', '\\', UNKNOWN]);
            is_simple.then(|| without_dots(&directory.join(text)).to_string_lossy().into_owned())
        };
        let (mut included, mut excluded) = (Vec::new(), Vec::new());
        for Word { text, .. } in &patch.pathspecs {
            match [":!", ":^", ":(exclude)"].iter().find_map(|magic| text.strip_prefix(magic)) {
                Some(rest) => excluded.extend(pattern(rest)),
                None => included.push(pattern(text)),
            }
        }
        if included.is_empty() && patch.stays_below {
            included.push(pattern("."));
        }
        let included: Option<Vec<_>> = included.into_iter().collect();
        Self { included: included.filter(|patterns| !patterns.is_empty()), excluded }
    }

    fn holds(&self, file: &Path) -> bool {
        let matches = |pattern: &String| {
            file.starts_with(pattern) || wildcard_matches(pattern, &file.to_string_lossy())
        };
        self.included.as_ref().is_none_or(|patterns| patterns.iter().any(matches))
            && !self.excluded.iter().any(matches)
    }
}
