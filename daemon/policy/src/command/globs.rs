//! Expands globs against the disk, as the shell will.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use super::review::Review;
use crate::programs::{Action, Touch};
use crate::rules::UNKNOWN;
use crate::shell::Word;
use crate::{FileKind, Step};

const MAX_MATCHES: usize = 10_000;
/// Compiling a glob costs about as much as visiting this many entries.
const GLOB_COST: usize = 200;

impl Review<'_> {
    /// Also returns the directories that the shell lists to do it.
    pub(super) fn expand_globs(
        &mut self,
        words: &[Word],
        directory: Option<&Path>,
    ) -> (Vec<Word>, Vec<Touch>) {
        let (mut expanded, mut listed) = (Vec::new(), Vec::new());
        for word in words {
            let Some(pattern) = &word.pattern else {
                let text = if word.lacks_only_digits {
                    word.text.replace(UNKNOWN, "0")
                } else {
                    word.text.clone()
                };
                expanded.push(Word { text, ..word.clone() });
                continue;
            };
            let start = directory.or(pattern.starts_with('/').then_some(Path::new("/")));
            let start = start.filter(|_| !pattern.contains(UNKNOWN) && !pattern.contains("[:"));
            let found = start.and_then(|start| self.matches(pattern, start, &mut listed));
            // An unquoted variable is split again, and expanded again.
            let stays_whole =
                |path: &String| !word.may_split || !path.contains([' ', '\t', '\n', '*', '?', '[']);
            match found.filter(|paths| paths.iter().all(stays_whole)) {
                Some(paths) if paths.is_empty() => expanded.push(Word::literal(&word.text)),
                Some(paths) => expanded.extend(paths.into_iter().map(Word::literal)),
                None => expanded.push(Word { text: word.open_text(), ..Word::unknown() }),
            }
        }
        (expanded, listed)
    }

    /// `None` if there are too many, or the pattern isn't understood.
    fn matches(
        &mut self,
        pattern: &str,
        start: &Path,
        listed: &mut Vec<Touch>,
    ) -> Option<Vec<String>> {
        let mut paths = vec![PathBuf::from(if pattern.starts_with('/') { "/" } else { "" })];
        let segments: Vec<_> = pattern.split('/').filter(|segment| !segment.is_empty()).collect();
        let mut has_globbed = false;
        for (at, segment) in segments.iter().enumerate() {
            if !segment.contains(['*', '?', '[', '\\']) {
                paths.iter_mut().for_each(|path| path.push(segment));
                continue;
            }
            self.entries_left = self.entries_left.checked_sub(GLOB_COST)?;
            let is_last = at + 1 == segments.len();
            let goes_down = *segment == "**" && !is_last;
            let glob = GlobBuilder::new(segment).backslash_escape(true).build();
            let glob = glob.and_then(|glob| GlobSet::new([glob])).ok()?;
            let mut next = Vec::new();
            for path in &paths {
                let root = self.policy.files.resolve(&start.join(path))?;
                if self.policy.files.kind(&root) != Some(FileKind::Directory) {
                    continue;
                }
                if !has_globbed || !self.policy.is_inside(&root) {
                    listed.push(Touch::new(
                        Action::List,
                        &Word::literal(Path::new(".").join(path).to_str()?),
                    ));
                }
                // Before version 5.2, bash finds `..` too.
                if goes_down || (!is_last && segment.starts_with('.') && glob.is_match("..")) {
                    next.push(path.join(if goes_down { "" } else { ".." }));
                }
                let depth = if goes_down { usize::MAX } else { 1 };
                let entries_left = &mut self.entries_left;
                let is_complete = self.policy.files.walk(&root, depth, false, &mut |entry, _| {
                    *entries_left = entries_left.saturating_sub(1);
                    let name = entry.file_name().unwrap_or_default();
                    if *entries_left == 0 || next.len() > MAX_MATCHES {
                        return Step::Stop;
                    }
                    if name.as_encoded_bytes().starts_with(b".") && !segment.starts_with('.') {
                        return Step::Skip;
                    }
                    // The matcher counts bytes where the shell counts characters.
                    if glob.is_match(name) || (!name.is_ascii() && segment.contains(['?', '['])) {
                        next.extend(entry.strip_prefix(&root).map(|rest| path.join(rest)));
                    }
                    Step::Continue
                });
                is_complete.then_some(())?;
            }
            (paths, has_globbed) = (next, true);
        }
        paths.retain(|path| {
            self.policy
                .files
                .resolve(&start.join(path))
                .is_none_or(|path| self.policy.files.kind(&path).is_some())
                || self.policy.files.kind(&start.join(path)).is_some()
        });
        paths.sort();
        paths.into_iter().map(|path| path.into_os_string().into_string().ok()).collect()
    }
}
