//! The patterns that choose instructions: a rule's `paths`, and the setting `claudeMdExcludes`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clauded_proto::InstructionKind;
use globset::{GlobBuilder, GlobSet};
use ignore::gitignore::GitignoreBuilder;

use super::files::{Problem, Surroundings};

/// The files that a rule is for, in gitignore's syntax.
pub(super) struct Scope {
    base: PathBuf,
    /// Compiling is the costly part, and the start of a session has no need of it.
    patterns: GitignoreBuilder,
}

impl Scope {
    pub(super) fn new(base: &Path, paths: &[String]) -> Result<Self, ignore::Error> {
        let mut patterns = GitignoreBuilder::new(".");
        for path in paths {
            let anchored = path.strip_prefix('.').filter(|rest| rest.starts_with('/'));
            patterns.add_line(None, anchored.unwrap_or(path))?;
        }
        Ok(Self { base: base.to_owned(), patterns })
    }

    pub(super) fn covers_any(&self, files: &BTreeSet<PathBuf>) -> bool {
        let mut below =
            files.iter().filter_map(|file| file.strip_prefix(&self.base).ok()).peekable();
        below.peek().is_some()
            && self.patterns.build().is_ok_and(|patterns| {
                below.any(|file| patterns.matched_path_or_any_parents(file, false).is_ignore())
            })
    }
}

/// Each with whether it comes from a project that is not trusted.
pub(super) struct Exclusions(Vec<(GlobSet, bool)>);

impl Exclusions {
    pub(super) fn new(surroundings: &Surroundings<'_>, mut report: impl FnMut(Problem)) -> Self {
        let Surroundings { settings, sources, .. } = surroundings;
        let patterns = settings.all("claudeMdExcludes").filter_map(|placed| {
            let below = |base: &Path, rest: &str| {
                let base = globset::escape(&base.to_string_lossy());
                format!("{}/{}", base.trim_end_matches('/'), rest.trim_start_matches("./"))
            };
            let pattern = match placed.text()? {
                text if text.starts_with('/') || text.starts_with("**") => text.to_owned(),
                text => match text.strip_prefix("~/") {
                    Some(rest) => below(sources.home.as_ref()?, rest),
                    None => below(&placed.root, text),
                },
            };
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            let glob = glob.and_then(|glob| GlobSet::new([glob]));
            let origin = &placed.setting.origin;
            let glob = glob.map_err(|cause| report(Problem::Exclusion(origin.to_string(), cause)));
            Some((glob.ok()?, settings.is_doubtful(placed)))
        });
        Self(patterns.collect())
    }

    pub(super) fn cover(&self, path: &Path, kind: InstructionKind) -> bool {
        self.0.iter().any(|(pattern, is_doubtful)| match kind {
            InstructionKind::Managed => false,
            InstructionKind::User if *is_doubtful => false,
            _ => pattern.is_match(path),
        })
    }
}
