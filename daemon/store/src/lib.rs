//! All of the daemon's SQL. The store keeps events as opaque payloads, with the rows that are
//! derived from them, and knows nothing of what they mean.

mod agents;
mod chat;
mod checklists;
mod commit;
mod error;
mod fleet;
mod imports;
mod maintenance;
mod memory;
mod notices;
mod open;
mod payload;
mod read;
mod schedules;
mod search;
mod spending;
mod transfers;
mod trust;
mod workflows;
mod worktrees;
mod writer;

use std::sync::Arc;

pub use agents::*;
pub use commit::*;
pub use error::StoreError;
pub use fleet::{Glance, Glances};
pub use memory::*;
pub use open::check_database;
pub use read::*;
pub use schedules::*;
pub use search::*;
use sqlx::{SqliteConnection, SqlitePool};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, mpsc};
pub use transfers::Piece;
pub use worktrees::*;

pub struct Store {
    identity: Identity,
    commits: mpsc::Sender<writer::Pending>,
    /// The one connection that writes. It is `None` once the store is closed.
    writer: Arc<Mutex<Option<SqliteConnection>>>,
    readers: SqlitePool,
}

/// Random values that were made with the database.
#[derive(Debug, Clone)]
pub struct Identity {
    pub instance: String,
    pub salt: String,
}

impl Store {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// No commit is made while this is held.
    async fn writer(&self) -> Result<MappedMutexGuard<'_, SqliteConnection>, StoreError> {
        MutexGuard::try_map(self.writer.lock().await, Option::as_mut).or(Err(StoreError::Closed))
    }
}

#[cfg(test)]
mod tests;
