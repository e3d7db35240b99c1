//! Answers the policy's questions about the file system.

use std::fs::{self, FileType};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use clauded_policy::{FileKind, Files, Step};
use clauded_proto::Env;
use ignore::WalkBuilder;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::paths::follow_links;

const MAX_TEXT_BYTES: u64 = 32 << 20;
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

    fn read(&self, path: &Path) -> Option<String> {
        // Opening a named pipe would otherwise wait for a writer.
        let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        file.metadata().ok().filter(|about| about.is_file() && about.len() <= MAX_TEXT_BYTES)?;
        let mut bytes = Vec::new();
        file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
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
