//! The simple commands in a command line, for a reader that decides nothing by them.

use std::path::{Path, PathBuf};

use crate::{Command, FileKind, Files, Step, shell};

/// An empty disk.
pub struct NoFiles;

/// The words of each, those behind a wrapper such as `env` or `bash -c` included.
pub fn simple_commands(text: &str) -> Vec<Vec<String>> {
    let command = Command { text: text.into(), cwd: "/".into(), ..Command::default() };
    let parts = shell::analyse(&command, &Default::default(), &NoFiles).parts.into_iter();
    parts.map(|part| part.words.into_iter().map(|word| word.text).collect()).collect()
}

impl Files for NoFiles {
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        Some(path.to_owned())
    }

    fn kind(&self, _: &Path) -> Option<FileKind> {
        None
    }

    fn read(&self, _: &Path) -> Option<Vec<u8>> {
        None
    }

    fn find_program(&self, _: &str, _: &Path) -> Option<PathBuf> {
        None
    }

    fn walk(
        &self,
        _: &Path,
        _: usize,
        _: bool,
        _: &mut dyn FnMut(&Path, FileKind) -> Step,
    ) -> bool {
        true
    }
}
