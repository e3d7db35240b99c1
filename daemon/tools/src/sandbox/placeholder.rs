//! An empty directory that takes a protected name while commands run, since a mount needs
//! something to stand on.
//!
//! Git doesn't list an empty directory, and `rmdir` can't remove what somebody has put in one.
//! Removing it would lift the mount in every sandbox, so each holds a shared lock on it and the
//! last one removes it. Its mode tells it from the user's own, also across daemons and crashes.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Private and sticky, a pair that has no other use.
const MODE: u32 = 0o1700;
const ATTEMPTS: usize = 200;

pub(crate) struct Placeholder {
    path: PathBuf,
    directory: File,
}

impl Placeholder {
    pub(super) fn is_one(metadata: &Metadata) -> bool {
        metadata.is_dir() && metadata.mode() & 0o1777 == MODE
    }

    /// Makes one or shares the one that is there. `None` if something else has taken the name.
    pub(super) fn hold(path: &Path) -> io::Result<Option<Self>> {
        for _ in 0..ATTEMPTS {
            match DirBuilder::new().mode(MODE).create(path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            match open(path) {
                Ok(directory) if directory.try_lock_shared().is_ok() => {
                    let placeholder = Self { path: path.to_owned(), directory };
                    if placeholder.is_in_place() {
                        return Ok(Some(placeholder));
                    }
                }
                Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(None),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                // Its last holder is just removing it.
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Err(io::Error::other("another program keeps it locked"))
    }

    /// Removes one that its holder left behind, unless it is in use again.
    pub(crate) fn remove_abandoned(path: &Path) {
        drop(open(path).map(|directory| Self { path: path.to_owned(), directory }));
    }

    /// Frees the name, if no other command holds it. The slow part, in which the file system takes
    /// back the directory's block, waits until this is dropped.
    pub(super) fn release(&self) {
        let _ = self.directory.unlock();
        if self.directory.try_lock().is_ok()
            && self.is_in_place()
            && self.directory.metadata().is_ok_and(|metadata| Self::is_one(&metadata))
            && std::fs::remove_dir(&self.path).is_err()
        {
            // It has been filled, so it becomes an ordinary directory like its parent.
            let parent = self.path.parent().and_then(|parent| parent.metadata().ok());
            let mode = parent.map_or(0o700, |parent| parent.mode() & 0o2775);
            let _ = self.directory.set_permissions(Permissions::from_mode(mode));
        }
        // A child that is being started has a copy of the descriptor, which would keep the lock.
        let _ = self.directory.unlock();
    }

    fn is_in_place(&self) -> bool {
        let (Ok(held), Ok(named)) = (self.directory.metadata(), self.path.symlink_metadata())
        else {
            return false;
        };
        (held.dev(), held.ino()) == (named.dev(), named.ino())
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        self.release();
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}
