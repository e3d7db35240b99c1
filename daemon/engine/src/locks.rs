//! Locks that sessions share.

use std::hash::Hash;
use std::sync::{Arc, MutexGuard, PoisonError, Weak};

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// One session's panic must not end the others.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock for each key, which takes memory only while someone holds it or waits for it.
pub(crate) struct Locks<K>(DashMap<K, Weak<Mutex<()>>>);

impl<K: Eq + Hash> Default for Locks<K> {
    fn default() -> Self {
        Self(DashMap::new())
    }
}

impl<K: Eq + Hash> Locks<K> {
    pub(crate) async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        self.0.retain(|_, lock| lock.strong_count() > 0);
        let lock = {
            let mut known = self.0.entry(key).or_default();
            let lock = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&lock);
            lock
        };
        lock.lock_owned().await
    }
}
