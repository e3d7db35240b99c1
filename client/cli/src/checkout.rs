//! Finding the git checkout that a directory is in.

use std::path::Path;

/// An empty `.git` does not count: the sandbox puts one there while a command runs.
pub(crate) fn root_of(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|folder| {
        let git = folder.join(".git");
        git.is_file() || git.join("HEAD").exists()
    })
}
