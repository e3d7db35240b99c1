//! Keeps what was made from some files for as long as those files stay as they were.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const ENTRIES: usize = 256;

/// The files that a result depends on, each as it was before it was read.
#[derive(Debug, Default)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

/// The inode, the size, and the time of the last change.
type Stamp = (u64, u64, i64, i64);

pub struct Cache<T> {
    entries: Mutex<HashMap<u64, Arc<Entry<T>>>>,
    /// A change that no stamp shows, such as two writes in one tick of the clock, is seen after this.
    lifetime: Duration,
}

struct Entry<T> {
    value: Arc<T>,
    stamps: Stamps,
    made: Instant,
}

impl Stamps {
    /// Returns whether there is such a file or folder.
    pub fn watch(&mut self, path: &Path) -> bool {
        let stamp = stamp_of(path);
        self.0.push((path.to_owned(), stamp));
        stamp.is_some()
    }

    fn hold(&self) -> bool {
        self.0.iter().all(|(path, stamp)| stamp_of(path) == *stamp)
    }
}

impl<T> Cache<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { entries: Mutex::default(), lifetime }
    }

    /// `key` is a hash of all that `make` depends on, other than the files that it watches.
    pub(crate) fn get(&self, key: u64, make: impl FnOnce(&mut Stamps) -> T) -> Arc<T> {
        self.find(key).unwrap_or_else(|| {
            let mut stamps = Stamps::default();
            let value = make(&mut stamps);
            self.keep(key, stamps, value)
        })
    }

    pub fn find(&self, key: u64) -> Option<Arc<T>> {
        let known =
            self.entries.lock().unwrap_or_else(PoisonError::into_inner).get(&key).cloned()?;
        let is_fresh = known.made.elapsed() < self.lifetime && known.stamps.hold();
        is_fresh.then(|| Arc::clone(&known.value))
    }

    pub fn keep(&self, key: u64, stamps: Stamps, value: T) -> Arc<T> {
        let value = Arc::new(value);
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|_, entry| entry.made.elapsed() < self.lifetime);
        if entries.len() < ENTRIES {
            let entry = Entry { value: Arc::clone(&value), stamps, made: Instant::now() };
            entries.insert(key, Arc::new(entry));
        }
        value
    }
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
