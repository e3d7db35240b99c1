//! The file in which a tree of sessions travels. Each entry is a line of JSON, and some are followed
//! by bytes. Like the records in it, it is private and versioned.

use std::io::{self, BufRead, Read};

use clauded_proto::{BlobId, PromptId, TimeMs};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};

pub(super) const VERSION: u32 = 1;
const LINE_BYTES: u64 = 16 << 10;
/// Reading holds one entry in memory at a time.
const BODY_BYTES: u64 = 512 << 20;

/// All after a `Session` belongs to it. The root is first, and each agent follows its parent.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Archive {
        version: u32,
    },
    /// With its `State`.
    Session {
        /// The user has read all its turns.
        is_seen: bool,
        /// Its model is one of a provider that the source's config names.
        has_provider: bool,
    },
    /// With its payload.
    Event {
        seq: u64,
        time_ms: TimeMs,
        version: u32,
    },
    /// With its data.
    Blob {
        seq: u64,
    },
    /// One whose data came with an earlier session.
    SharedBlob {
        id: BlobId,
        seq: u64,
    },
    /// In the order of their ids.
    Prompt {
        id: PromptId,
        seq: u64,
        content_hash: BlobId,
    },
    /// With the `Checklist`.
    Checklist {
        last_id: u64,
    },
    /// With the `Draft`.
    Draft {
        is_stashed: bool,
    },
    End,
}

pub(super) async fn write(
    file: &mut (impl AsyncWrite + Unpin),
    entry: Entry,
    body: &[u8],
) -> io::Result<()> {
    let mut line = serde_json::to_vec(&(entry, body.len()))?;
    line.push(b'\n');
    file.write_all(&line).await?;
    file.write_all(body).await
}

pub(super) fn read(file: &mut impl BufRead) -> io::Result<(Entry, Vec<u8>)> {
    let (mut line, mut body) = (Vec::new(), Vec::new());
    file.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)?;
    if line.is_empty() {
        return Err(io::Error::other("it ends too early"));
    }
    let (entry, bytes): (Entry, u64) = serde_json::from_slice(&line)?;
    if bytes > BODY_BYTES {
        return Err(io::Error::other(format!("an entry has more than {} MiB", BODY_BYTES >> 20)));
    }
    match file.by_ref().take(bytes).read_to_end(&mut body)? as u64 == bytes {
        true => Ok((entry, body)),
        false => Err(io::Error::other("it ends too early")),
    }
}
