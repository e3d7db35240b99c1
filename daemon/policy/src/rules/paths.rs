//! Path patterns in gitignore's syntax, indexed by the directory in which each one starts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobBuilder, GlobSet};

use super::{Anchors, RuleKind};
use crate::Files;
use crate::files::without_dots;

/// As long as a path can be. A pattern that is far longer could not be compiled.
pub(super) const MAX_BYTES: usize = 4096;
const GLOBS_IN_A_SET: usize = 500;

/// Matches a path or any of its parents.
#[derive(Debug, Clone)]
pub(super) struct PathPattern {
    /// The part without wildcards.
    base: PathBuf,
    /// Relative to `base`. Without one, `base` itself matches.
    glob: Option<Glob>,
    /// It started with `!`.
    is_exception: bool,
}

#[derive(Debug, Default)]
pub(crate) struct PathPatterns {
    bases: HashMap<PathBuf, Base>,
    first: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Hit {
    pub(crate) id: usize,
    pub(crate) is_exception: bool,
}

#[derive(Debug, Default, Clone)]
struct Base {
    whole: Vec<Hit>,
    globs: Vec<(Glob, Hit)>,
    /// Each with the position of its first glob.
    sets: Vec<(usize, GlobSet)>,
}

impl PathPattern {
    /// `None` if it needs a home directory and there is none.
    pub(super) fn of_rule(
        kind: RuleKind,
        text: &str,
        root: &Path,
        anchors: Anchors<'_>,
    ) -> Option<Self> {
        let (text, is_exception) =
            text.strip_prefix('!').map_or((text, false), |rest| (rest, true));
        let pattern = if let Some(rest) = text.strip_prefix("//") {
            Self::below(Path::new("/"), rest)
        } else if let Some(rest) = text.strip_prefix('/') {
            // People write whole paths with one slash, and a restriction must not miss for that.
            let is_spelled_out =
                |start: &Path| start.components().count() > 2 && Path::new(text).starts_with(start);
            let mut starts = [root, anchors.cwd].into_iter().chain(anchors.home);
            let is_whole = kind != RuleKind::Allow && starts.any(is_spelled_out);
            Self::below(if is_whole { Path::new("/") } else { root }, rest)
        } else if text == "~" || text.starts_with("~/") {
            Self::below(anchors.home?, &text[1..])
        } else {
            let is_one_name = |name: &str| !name.contains('/') && !matches!(name, "." | "..");
            let floats = is_one_name(text.trim_end_matches('/'))
                || (kind != RuleKind::Allow && text.strip_suffix("/**").is_some_and(is_one_name));
            Self::below(anchors.cwd, &if floats { format!("**/{text}") } else { text.to_owned() })
        };
        Some(Self { is_exception, ..pattern })
    }

    fn below(directory: &Path, text: &str) -> Self {
        let mut parts: Vec<&str> = text.split('/').filter(|part| !part.is_empty()).collect();
        // What matches a directory matches all that is in it anyway.
        while parts.last() == Some(&"**") {
            parts.pop();
        }
        let is_plain = |part: &&&str| !part.contains(['*', '?', '[', '{', '\\']);
        let (plain, rest) = parts.split_at(parts.iter().take_while(is_plain).count());
        let base = without_dots(&directory.join(plain.join("/")));
        let rest = rest.join("/");
        match (1..=MAX_BYTES).contains(&rest.len()).then(|| glob(&rest)) {
            None if rest.is_empty() => Self { base, glob: None, is_exception: false },
            Some(Ok(glob)) => Self { base, glob: Some(glob), is_exception: false },
            _ => Self { base: base.join(rest), glob: None, is_exception: false },
        }
    }
}

impl PathPatterns {
    /// For absolute paths that may hold wildcards.
    pub(crate) fn of(paths: &[PathBuf]) -> Self {
        let mut patterns = Self::default();
        for (id, path) in paths.iter().enumerate() {
            patterns.add(PathPattern::below(Path::new("/"), &path.to_string_lossy()), id);
        }
        patterns.compile();
        patterns
    }

    /// Any one pattern, to name when all of them could match.
    pub(crate) fn first(&self) -> Option<usize> {
        self.first
    }

    pub(super) fn add(&mut self, pattern: PathPattern, id: usize) {
        self.first = self.first.or((!pattern.is_exception).then_some(id));
        let hit = Hit { id, is_exception: pattern.is_exception };
        let base = self.bases.entry(pattern.base).or_default();
        match pattern.glob {
            Some(glob) => base.globs.push((glob, hit)),
            None => base.whole.push(hit),
        }
    }

    /// Must be called after the last pattern is added.
    pub(super) fn compile(&mut self) {
        for base in self.bases.values_mut() {
            base.sets = sets(&base.globs, 0);
        }
    }

    pub(super) fn follow_links(&mut self, files: &dyn Files) {
        let moved = |(path, base): (&PathBuf, &Base)| {
            Some((files.resolve(path).filter(|resolved| resolved != path)?, base.clone()))
        };
        let linked: Vec<_> = self.bases.iter().filter_map(moved).collect();
        if linked.is_empty() {
            return;
        }
        for (path, Base { whole, globs, .. }) in linked {
            let base = self.bases.entry(path).or_default();
            base.whole.extend(whole);
            base.globs.extend(globs);
        }
        self.compile();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bases.is_empty()
    }

    pub(crate) fn matching(&self, path: &Path) -> Vec<Hit> {
        let mut hits = Vec::new();
        if self.is_empty() {
            return hits;
        }
        for directory in path.ancestors() {
            let Some(base) = self.bases.get(directory) else { continue };
            hits.extend(&base.whole);
            let Ok(rest) = path.strip_prefix(directory) else { continue };
            for start in rest.ancestors().filter(|start| !start.as_os_str().is_empty()) {
                for (first, set) in &base.sets {
                    hits.extend(set.matches(start).into_iter().map(|at| base.globs[first + at].1));
                }
            }
        }
        hits
    }

    /// Every match is at or below one of these.
    pub(crate) fn starts(&self) -> impl Iterator<Item = &Path> {
        self.bases.keys().map(PathBuf::as_path)
    }

    /// The paths that match as a whole.
    pub(crate) fn plain_paths(&self) -> impl Iterator<Item = &Path> {
        let bases = self.bases.iter();
        let plain = bases.filter(|(_, base)| base.whole.iter().any(|hit| !hit.is_exception));
        plain.map(|(path, _)| path.as_path())
    }

    /// The directories in which only a walk can find the matches, and how deep it must go.
    pub(crate) fn glob_roots(&self) -> impl Iterator<Item = (&Path, usize)> {
        self.bases.iter().filter_map(|(path, base)| {
            let globs = base.globs.iter().filter(|(_, hit)| !hit.is_exception);
            let depths = globs.map(|(glob, _)| match glob.glob() {
                text if text.contains("**") => usize::MAX,
                text => text.split('/').count(),
            });
            Some((path.as_path(), depths.max()?))
        })
    }
}

/// A set that is too large fails to build, and takes long to do so.
fn sets(globs: &[(Glob, Hit)], first: usize) -> Vec<(usize, GlobSet)> {
    let build = || GlobSet::new(globs.iter().map(|(glob, _)| glob)).ok();
    match ((globs.len() <= GLOBS_IN_A_SET).then(build).flatten(), globs.len() / 2) {
        (Some(set), _) => vec![(first, set)],
        (None, 0) => Vec::new(),
        (None, half) => [sets(&globs[..half], first), sets(&globs[half..], first + half)].concat(),
    }
}

pub(super) fn check(text: &str) -> Result<(), String> {
    glob(text).map(drop).map_err(|error| error.kind().to_string())
}

/// The evident meaning of a pattern whose brackets or braces don't pair up.
pub(super) fn with_stars_only(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        if "[]{}\\".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
        escaped
    })
}

fn glob(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text).literal_separator(true).backslash_escape(true).build()
}
