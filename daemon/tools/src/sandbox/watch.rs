//! Undoes what mounts can't prevent: a swapped link, a file that must stay absent, and the files
//! that make git take a directory for a bare repository and obey its config.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::paths::create_private_folder;

/// Without `HEAD` the others are ordinary names, which a project may use. So are `config` and
/// `hooks`, which mean nothing to git once these are gone.
const MARKERS: &[&str] = &["HEAD", "objects", "refs", "commondir"];
const MOST_NOTES: usize = 20;

/// Commands that overlap share a watch. Otherwise the later one would take what the earlier one
/// has planted for the user's own. The lock also keeps two repairs from crossing.
static SHARED: Mutex<Shared> = Mutex::new(BTreeMap::new());

type Shared = BTreeMap<(PathBuf, Kind), Weak<Watch>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Name,
    Root,
}

/// One command's watches.
pub(super) struct Watches {
    watches: Mutex<Vec<Arc<Watch>>>,
    set_aside: PathBuf,
    notes: Mutex<BTreeSet<String>>,
}

/// How things were before the commands.
enum Watch {
    /// It was a link to `target`, or else absent.
    Name {
        path: PathBuf,
        target: Option<PathBuf>,
    },
    Root {
        path: PathBuf,
        absent: Vec<&'static str>,
    },
}

impl Watches {
    pub(super) fn new(set_aside: PathBuf) -> Self {
        Self { watches: Mutex::default(), set_aside, notes: Mutex::default() }
    }

    /// Whether another command watches this name, which this one then does too.
    pub(super) fn join(&self, path: &Path) -> bool {
        let watch = lock(&SHARED).get(&(path.to_owned(), Kind::Name)).and_then(Weak::upgrade);
        watch.map(|watch| lock(&self.watches).push(watch)).is_some()
    }

    pub(super) fn add(&self, path: &Path, target: Option<PathBuf>) {
        self.share(path, Kind::Name, || Watch::Name { path: path.to_owned(), target });
    }

    pub(super) fn add_root(&self, path: &Path) {
        self.share(path, Kind::Root, || {
            let absent = MARKERS.iter().copied().filter(|name| !exists(&path.join(name)));
            Watch::Root { path: path.to_owned(), absent: absent.collect() }
        });
    }

    pub(super) fn patrol(&self) {
        for watch in lock(&self.watches).iter().filter(|watch| watch.is_disturbed()) {
            let _one_at_a_time = lock(&SHARED);
            if watch.is_disturbed() {
                self.repair(watch);
            }
        }
    }

    /// Ends the watching, so that the next command starts from how things are by then.
    pub(super) fn release(&self) {
        lock(&self.watches).clear();
    }

    pub(super) fn notes(&self) -> Vec<String> {
        lock(&self.notes).iter().cloned().collect()
    }

    fn share(&self, path: &Path, kind: Kind, new: impl FnOnce() -> Watch) {
        let mut watches = lock(&self.watches);
        let mut shared = lock(&SHARED);
        shared.retain(|_, watch| watch.strong_count() > 0);
        let entry = shared.entry((path.to_owned(), kind)).or_default();
        let watch = entry.upgrade().unwrap_or_else(|| Arc::new(new()));
        *entry = Arc::downgrade(&watch);
        watches.push(watch);
    }

    fn repair(&self, watch: &Watch) {
        match watch {
            Watch::Name { path, target } => {
                self.remove(path, "it is a protected path");
                if let Some(target) = target {
                    let outcome = match with_access(path, || symlink(target, path)) {
                        Ok(()) => "was put back".into(),
                        Err(error) => format!("could not be put back: {error}"),
                    };
                    self.note(format!("The protected link {} {outcome}.", path.display()));
                }
            }
            Watch::Root { path, absent } => {
                for name in absent {
                    self.remove(&path.join(name), "git would take it for part of a repository");
                }
            }
        }
    }

    fn remove(&self, path: &Path, reason: &str) {
        // What belongs to another user was not made in the sandbox.
        let user = rustix::process::geteuid().as_raw();
        if !path.symlink_metadata().is_ok_and(|metadata| metadata.uid() == user) {
            return;
        }
        let shown = path.display();
        self.note(match self.move_aside(path) {
            Ok(to) => format!("The sandbox moved {shown} to {}, since {reason}.", to.display()),
            Err(error) => format!("Tell the user to remove {shown}, since {reason} ({error})."),
        });
    }

    /// Nothing is deleted, because the user may have made it meanwhile.
    fn move_aside(&self, path: &Path) -> io::Result<PathBuf> {
        let mut name = path.file_name().unwrap_or_default().to_owned();
        name.push(format!(".set-aside-{:08x}", fastrand::u32(..)));
        let rename = |to: PathBuf| with_access(path, || std::fs::rename(path, &to)).map(|()| to);
        create_private_folder(&self.set_aside)
            .and_then(|()| rename(self.set_aside.join(&name)))
            // The session's folder may be on another file system.
            .or_else(|_| rename(path.with_file_name(&name)))
    }

    fn note(&self, note: String) {
        let mut notes = lock(&self.notes);
        if notes.len() < MOST_NOTES {
            tracing::warn!("{note}");
            notes.insert(note);
        }
    }
}

impl Watch {
    fn is_disturbed(&self) -> bool {
        match self {
            Self::Name { path, target: None } => exists(path),
            Self::Name { path, target } => path.read_link().ok() != *target,
            Self::Root { path, absent } => {
                exists(&path.join("HEAD")) && absent.iter().any(|name| exists(&path.join(name)))
            }
        }
    }
}

fn exists(path: &Path) -> bool {
    with_access(path, || path.symlink_metadata()).is_ok()
}

/// A command may close its own directory, to keep what it has planted there.
fn with_access<T>(path: &Path, act: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (act(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::PermissionDenied => {
            let mode = parent.metadata()?.mode() | 0o700;
            std::fs::set_permissions(parent, Permissions::from_mode(mode))?;
            act()
        }
        (outcome, _) => outcome,
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
