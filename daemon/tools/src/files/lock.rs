//! Lets one thread of the daemon at a time check and write a file, whichever session it serves.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

static HELD: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

pub(super) struct FileLock(Key);

/// Saving gives most files a new inode, so their path names them. One with several names keeps it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Path(PathBuf),
    Inode { device: u64, inode: u64 },
}

impl FileLock {
    /// Blocks until the file is free.
    pub(super) fn acquire(resolved: &Path) -> Self {
        let key = match resolved.symlink_metadata() {
            Ok(file) if file.nlink() > 1 => Key::Inode { device: file.dev(), inode: file.ino() },
            _ => Key::Path(resolved.to_owned()),
        };
        let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        while !held.insert(key.clone()) {
            held = RELEASED.wait(held).unwrap_or_else(PoisonError::into_inner);
        }
        Self(key)
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        HELD.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
        RELEASED.notify_all();
    }
}
