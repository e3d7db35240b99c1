//! What one session writes in one transaction.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use clauded_proto::{ApprovalId, BlobId, PromptId, Session, SessionId, Spend, TimeMs};

/// Events, with all that is derived from them.
#[derive(Debug)]
pub struct Commit {
    /// The state after the last event.
    pub session: Session,
    /// Whether the session is new, or changed in a way that lists filter or sort by.
    pub relist: bool,
    /// For a new session that starts with another one's events, up to this `seq`.
    pub copy_of: Option<(SessionId, u64)>,
    pub rows: Rows,
    /// The first commits of the agents that these events start.
    pub born: Vec<Arc<Commit>>,
}

#[derive(Debug, Clone, Default)]
pub struct Rows {
    pub events: Vec<EventRow>,
    /// Each with the `seq` of the event that needs it.
    pub blobs: Vec<(u64, Blob)>,
    pub prompts: Vec<(PromptId, KnownPrompt)>,
    pub approvals: Vec<ApprovalId>,
    /// The user has seen these events.
    pub is_seen: bool,
    /// The transcript that these events come from, and the checkpoint after them.
    pub import: Option<(String, String)>,
    pub file_changes: Vec<FileChange>,
    /// Each with its day.
    pub spending: Vec<(String, Spend)>,
    pub letters: Vec<Letter>,
    /// The number of the last of the session's own letters that it has acted on.
    pub letters_taken: Option<i64>,
    /// A session whose blobs this one needs too.
    pub blobs_of: Option<SessionId>,
}

#[derive(Debug, Clone)]
pub struct Letter {
    pub recipient: SessionId,
    pub payload: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EventRow {
    pub seq: u64,
    pub time_ms: TimeMs,
    pub mark: Mark,
    /// Of the payload's format.
    pub version: u32,
    pub payload: String,
}

/// The little that the store must know about an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[repr(i32)]
pub enum Mark {
    None = 0,
    /// Loading may start here.
    Snapshot = 1,
    Searchable = 2,
}

/// Bytes that are stored once, however many events and sessions need them.
#[derive(Debug, Clone, PartialEq)]
pub struct Blob {
    id: BlobId,
    data: Bytes,
}

#[derive(Debug, Clone, PartialEq)]
pub struct KnownPrompt {
    pub seq: u64,
    pub content_hash: BlobId,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FileChange {
    pub seq: u64,
    pub path: PathBuf,
    /// A stored blob, or `None` if there was no file.
    pub before: Option<BlobId>,
    /// Only a hash, or `None` if the file was removed.
    pub after: Option<BlobId>,
}

impl Blob {
    pub fn new(data: impl Into<Bytes>) -> Self {
        let data = data.into();
        Self { id: content_hash(&data), data }
    }

    pub fn id(&self) -> &BlobId {
        &self.id
    }

    pub fn data(&self) -> &Bytes {
        &self.data
    }
}

pub fn content_hash(data: &[u8]) -> BlobId {
    blake3::hash(data).to_hex().as_str().into()
}
