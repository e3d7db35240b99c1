//! The facts about the file system that a decision may need.

use std::path::{Component, Path, PathBuf};

use crate::Target;

/// All paths are absolute.
pub trait Files: Sync {
    /// Follows every link, and keeps the parts that don't exist. `None` if the links form a loop.
    fn resolve(&self, path: &Path) -> Option<PathBuf>;

    /// Does not follow a link at the end of `path`. `None` if nothing is there.
    fn kind(&self, path: &Path) -> Option<FileKind>;

    /// The contents of a regular file, unless it is very large.
    fn read(&self, path: &Path) -> Option<Vec<u8>>;

    /// Does not follow a link at the end of `path`. `None` if it can't be told.
    fn stamp(&self, _path: &Path) -> Option<Stamp> {
        None
    }

    /// The file that a shell in `cwd` would start for this name, by the session's `PATH`.
    fn find_program(&self, name: &str, cwd: &Path) -> Option<PathBuf>;

    /// Visits what lies at most `depth` levels below `root`, parents first, without following
    /// links. `skips_ignored` leaves out what the repository's ignore files name. Returns false if
    /// the walk was stopped, by `visit` or because it took too long.
    fn walk(
        &self,
        root: &Path,
        depth: usize,
        skips_ignored: bool,
        visit: &mut dyn FnMut(&Path, FileKind) -> Step,
    ) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    File,
    Directory,
    Link,
}

/// What git's index keeps to tell that a file is unchanged, cut to 32 bits as it is there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// The time of the last change to its contents or status, in seconds and nanoseconds.
    pub changed: (u32, u32),
    pub size: u32,
}

/// How a walk goes on after an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Continue,
    /// Leaves out what is inside this directory.
    Skip,
    Stop,
}

impl Target {
    pub(crate) fn of(path: &Path, files: &dyn Files) -> Option<Self> {
        Some(Self { named: without_dots(path), resolved: files.resolve(path)? })
    }

    /// One name, or two if they differ.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Path> {
        let named = (self.named != self.resolved).then_some(self.named.as_path());
        [self.resolved.as_path()].into_iter().chain(named)
    }
}

/// Takes out `.` and `..` by the names alone.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                plain.pop();
            }
            _ => plain.push(component),
        }
    }
    plain
}
