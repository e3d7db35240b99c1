//! Where a project begins.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The nearest directory that holds `.git`, from `cwd` upwards.
pub fn repository_root(cwd: &Path) -> Option<&Path> {
    // A private, sticky directory only holds the name while a sandboxed command runs.
    let is_real = |git: &Path| {
        git.metadata().is_ok_and(|git| git.mode() & 0o1777 != 0o1700) || git.join("HEAD").exists()
    };
    cwd.ancestors().find(|directory| is_real(&directory.join(".git")))
}

/// The repository's root, or else `cwd`. A repository of dotfiles does not make the whole home
/// directory one project.
pub fn project_root<'a>(cwd: &'a Path, home: Option<&Path>) -> &'a Path {
    let holds_home = |root: &Path| {
        home.is_some_and(|home| home.canonicalize().is_ok_and(|home| home.starts_with(root)))
    };
    repository_root(cwd).filter(|root| *root == cwd || !holds_home(root)).unwrap_or(cwd)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_of_the_sandbox_is_no_repository() {
        use std::os::unix::fs::DirBuilderExt;
        let temp = tempfile::TempDir::new().unwrap();
        let (top, web) = (temp.path(), temp.path().join("web"));
        std::fs::create_dir(top.join(".git")).unwrap();
        std::fs::DirBuilder::new().recursive(true).mode(0o1700).create(web.join(".git")).unwrap();
        assert_eq!(repository_root(&web), Some(top));
    }
}
