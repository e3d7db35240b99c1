//! Answers the policy's questions about the file system.

use std::fs::{self, FileType};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use clauded_policy::{FileKind, Files, Stamp, Step};
use clauded_proto::Env;
use ignore::WalkBuilder;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::paths::follow_links;

const MAX_FILE_BYTES: u64 = 32 << 20;
/// The policy bounds a walk by entries. This is for a disk that is slow or far away.
const WALK_TIME: Duration = Duration::from_secs(2);
/// What bash searches when `PATH` is not set.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin:.";

/// The real file system, as a session with a given environment sees it.
#[derive(Debug, Clone)]
pub struct Disk {
    search_path: String,
}

impl Disk {
    pub fn new(env: &Env) -> Self {
        Self { search_path: env.get("PATH").map_or(DEFAULT_PATH, String::as_str).to_owned() }
    }
}

impl Files for Disk {
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        follow_links(path)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        Some(kind_of(path.symlink_metadata().ok()?.file_type()))
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        // Opening a named pipe would otherwise wait for a writer.
        let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        file.metadata().ok().filter(|about| about.is_file() && about.len() <= MAX_FILE_BYTES)?;
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn stamp(&self, path: &Path) -> Option<Stamp> {
        let about = path.symlink_metadata().ok()?;
        let changed = (about.ctime() as u32, about.ctime_nsec() as u32);
        Some(Stamp { changed, size: about.size() as u32 })
    }

    fn find_program(&self, name: &str, cwd: &Path) -> Option<PathBuf> {
        let mut candidates = self.search_path.split(':').map(|entry| cwd.join(entry).join(name));
        candidates.find(|path| {
            rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok() && path.is_file()
        })
    }

    fn walk(
        &self,
        root: &Path,
        depth: usize,
        skips_ignored: bool,
        visit: &mut dyn FnMut(&Path, FileKind) -> Step,
    ) -> bool {
        let is_multi_thread = Handle::try_current()
            .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        if depth > 1 && is_multi_thread {
            tokio::task::block_in_place(|| walk(root, depth, skips_ignored, visit))
        } else {
            walk(root, depth, skips_ignored, visit)
        }
    }
}

fn walk(
    root: &Path,
    depth: usize,
    skips_ignored: bool,
    visit: &mut dyn FnMut(&Path, FileKind) -> Step,
) -> bool {
    let deadline = Instant::now() + WALK_TIME;
    // The walk is depth first, so only the directory that was skipped last can still come up.
    let skipped = Arc::new(Mutex::new(PathBuf::new()));
    let last_skipped = Arc::clone(&skipped);
    let entries = WalkBuilder::new(root)
        .standard_filters(skips_ignored)
        .hidden(false)
        // The global ignore file would be looked up in the daemon's environment.
        .git_global(false)
        .max_depth(Some(depth))
        .filter_entry(move |entry| {
            let skipped = last_skipped.lock().unwrap_or_else(PoisonError::into_inner);
            entry.path().parent() != Some(&skipped)
        })
        .build();
    // What can't be listed here can't be listed by a command either.
    for entry in entries.flatten().filter(|entry| entry.depth() > 0) {
        match visit(entry.path(), entry.file_type().map_or(FileKind::File, kind_of)) {
            Step::Continue => {}
            Step::Skip => {
                *skipped.lock().unwrap_or_else(PoisonError::into_inner) = entry.into_path()
            }
            Step::Stop => return false,
        }
        if Instant::now() > deadline {
            return false;
        }
    }
    true
}

fn kind_of(file_type: FileType) -> FileKind {
    if file_type.is_symlink() {
        FileKind::Link
    } else if file_type.is_dir() {
        FileKind::Directory
    } else {
        FileKind::File
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use clauded_policy::{Access, Command, Policy};
    use clauded_proto::{PermissionMode, Verdict};

    use super::*;

    fn env() -> Env {
        [("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())].into()
    }

    fn git(directory: &Path, arguments: &str) {
        let output = std::process::Command::new("git")
            .args("-c user.name=t -c user.email=t@example.test".split(' '))
            .args(arguments.split(' '))
            .env_clear()
            .envs(env())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .current_dir(directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn git_status(project: &Path) -> Verdict {
        let policy = Policy {
            mode: PermissionMode::Default,
            headless: false,
            rules: &[],
            project,
            additional_directories: &[],
            env: &env(),
            daemon_home: Path::new("/nowhere"),
            session_folder: Path::new("/nowhere/session"),
            settings_files: &[],
            sandbox: None,
            can_confine: true,
            files: &Disk::new(&env()),
        };
        let (text, cwd) = ("git status".into(), project.into());
        let command = Command { text, cwd, ..Command::default() };
        policy.decide("Bash", &serde_json::Value::Null, &Access::Command(command)).ruling.verdict
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_walk_leaves_out_what_is_skipped_ignored_or_linked() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        for path in [".git/x", "kept/a", "skipped/b", "ignored/c"] {
            fs::create_dir_all(root.join(path)).unwrap();
        }
        fs::write(root.join(".gitignore"), "ignored\n").unwrap();
        symlink("kept", root.join("link")).unwrap();
        let mut seen = Vec::new();
        let is_complete = Disk::new(&env()).walk(root, usize::MAX, true, &mut |path, _| {
            seen.push(path.strip_prefix(root).unwrap().display().to_string());
            if path.ends_with("skipped") || path.ends_with(".git") {
                Step::Skip
            } else {
                Step::Continue
            }
        });
        seen.sort();
        assert!(is_complete);
        assert_eq!(seen, [".git", ".gitignore", "kept", "kept/a", "link", "skipped"]);
    }

    /// `git status` runs in a nested repository that the index names, with no `.gitmodules`.
    #[test]
    fn the_policy_finds_a_nested_repository_in_each_kind_of_index() {
        for (format, version) in [("sha1", 2), ("sha1", 4), ("sha256", 2)] {
            let folder = tempfile::tempdir().unwrap();
            let top = folder.path().canonicalize().unwrap().join("top");
            let nested = top.join("vendor/lib");
            fs::create_dir_all(&nested).unwrap();
            for name in ["a", &format!("vendor/{}", "b".repeat(200)), "z"] {
                fs::write(top.join(name), "").unwrap();
            }
            for directory in [&nested, &top] {
                git(directory, &format!("init --object-format={format}"));
                git(directory, "add .");
                git(directory, "commit --allow-empty -m first");
            }
            fs::write(top.join("planned"), "").unwrap();
            git(&top, "add --intent-to-add planned");
            git(&top, &format!("update-index --index-version {version}"));
            git(&top, "worktree add ../linked");
            let linked = top.with_file_name("linked");
            assert_eq!([git_status(&top), git_status(&linked)], [Verdict::Allow; 2]);

            git(&nested, "config core.fsmonitor ./watch");
            assert_eq!([git_status(&top), git_status(&linked)], [Verdict::Ask, Verdict::Allow]);
            git(&top, "config diff.external ./compare");
            assert_eq!(git_status(&linked), Verdict::Ask);
        }
    }
}
