//! A project's CLAUDE.md or AGENTS.md.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::text::read_text;

const CLAUDE_FILES: &[&str] = &["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];
const AGENTS_FILES: &[&str] = &["AGENTS.md"];

#[derive(Debug, Default, PartialEq)]
pub struct Instructions {
    /// Paths and texts, the outermost first.
    pub files: Vec<(PathBuf, String)>,
    /// For the user: which files were left out, and why.
    pub problems: Vec<String>,
}

impl Instructions {
    /// Reads the directories from the repository's root down to `cwd`, whose links are resolved.
    pub fn load(cwd: &Path) -> Self {
        let root = repository_root(cwd).unwrap_or(cwd);
        let mut directories: Vec<_> = cwd.ancestors().filter(|dir| dir.starts_with(root)).collect();
        directories.reverse();
        let existing = |names: &[&str]| -> Vec<PathBuf> {
            let paths = directories.iter().flat_map(|dir| names.iter().map(|name| dir.join(name)));
            paths.filter(|path| path.exists()).collect()
        };
        let paths = Some(existing(CLAUDE_FILES)).filter(|paths| !paths.is_empty());

        let mut instructions = Self::default();
        for path in paths.unwrap_or_else(|| existing(AGENTS_FILES)) {
            match read_inside(root, &path) {
                Ok(text) if text.is_empty() => {}
                Ok(text) => instructions.files.push((path, text)),
                Err(cause) => instructions.problems.push(format!("Instructions left out: {cause}")),
            }
        }
        instructions
    }
}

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

fn read_inside(root: &Path, path: &Path) -> Result<String, String> {
    // A cloned repository must not get a file of the user's sent to the provider through a link.
    if !path.canonicalize().is_ok_and(|resolved| resolved.starts_with(root)) {
        return Err(format!("{} links to a file outside the project", path.display()));
    }
    let text = read_text(path).map_err(|error| error.to_string())?.unwrap_or_default();
    if text.contains('\0') {
        return Err(format!("{} is not text; save it as UTF-8", path.display()));
    }
    Ok(text.replace("\r\n", "\n").trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(files: &[(&str, &str)], expected: &[&str], problem: Option<&str>) {
        let temp = tempfile::TempDir::new().unwrap();
        let top = temp.path().canonicalize().unwrap();
        for directory in ["repo/.git", "repo/web"] {
            std::fs::create_dir_all(top.join(directory)).unwrap();
        }
        for (name, content) in files {
            match content.strip_prefix("-> ") {
                Some(target) => std::os::unix::fs::symlink(target, top.join(name)).unwrap(),
                None => std::fs::write(top.join(name), content).unwrap(),
            }
        }
        let found = Instructions::load(&top.join("repo/web"));
        assert_eq!(found.files.iter().map(|(_, text)| text).collect::<Vec<_>>(), expected);
        assert_eq!(found.problems.len(), usize::from(problem.is_some()));
        assert!(found.problems.concat().contains(problem.unwrap_or_default()));
    }

    #[test]
    fn a_placeholder_of_the_sandbox_is_no_repository() {
        use std::os::unix::fs::DirBuilderExt;
        let temp = tempfile::TempDir::new().unwrap();
        let (top, web) = (temp.path(), temp.path().join("web"));
        std::fs::create_dir(top.join(".git")).unwrap();
        std::fs::DirBuilder::new().recursive(true).mode(0o1700).create(web.join(".git")).unwrap();
        assert_eq!(repository_root(&web), Some(top));
    }

    #[test]
    fn the_nearer_file_comes_later_and_agents_md_only_stands_in() {
        let agents = ("repo/AGENTS.md", "agents");
        let claude =
            [("repo/web/CLAUDE.md", "web"), ("repo/CLAUDE.md", "\u{feff}a\r\nb\r\n"), agents];
        check(&claude, &["a\nb", "web"], None);
        check(&[agents], &["agents"], None);
        check(&[agents, ("repo/CLAUDE.md", "-> AGENTS.md")], &["agents"], None);
    }

    #[test]
    fn a_file_that_should_not_be_sent_is_named() {
        check(
            &[("id", "secret"), ("repo/CLAUDE.md", "-> ../id")],
            &[],
            Some("outside the project"),
        );
        check(&[("repo/CLAUDE.md", "a\0b")], &[], Some("not text"));
        check(&[("repo/CLAUDE.md", &"x".repeat(2 << 20))], &[], Some("larger than"));
    }
}
