//! Whole versions of a file, for showing and undoing what a session changed. All of it blocks.

use std::path::Path;

use bytes::Bytes;
use clauded_proto::{BlobId, ToolDetail};

use super::diff::{diff, patch};
use super::disk;
use super::encoding::Decoded;
use super::lock::FileLock;
use crate::ToolError;

/// The content at a resolved path, or `None` if nothing is there.
pub fn load_file(path: &Path) -> Result<Option<Bytes>, ToolError> {
    disk::load(path)
}

/// As Read shows it.
pub fn decode_text(content: &[u8]) -> String {
    Decoded::new(content).text.into_owned()
}

/// `None` stands for no file. Also returns whether the hunks hold the file's own bytes.
pub fn diff_versions(
    path: &Path,
    before: Option<&[u8]>,
    after: Option<&[u8]>,
) -> (ToolDetail, bool) {
    let after = after.unwrap_or_default();
    if let (Ok(before), Ok(after)) = (before.map(str::from_utf8).transpose(), str::from_utf8(after))
    {
        return (patch(path, before, after), true);
    }
    let before = before.map(|bytes| Decoded::new(bytes).text);
    (diff(path, before.as_deref(), &Decoded::new(after).text), false)
}

/// Sets or, without `content`, removes the file at a resolved path, if its hash is still
/// `expected`. Without `expected` it must not exist.
pub fn replace_file(
    path: &Path,
    expected: Option<&BlobId>,
    content: Option<&[u8]>,
) -> Result<(), ToolError> {
    let _lock = FileLock::acquire(path);
    let before = disk::load(path)?;
    if before.as_deref().map(disk::hash).as_ref() != expected {
        return Err(ToolError::Failed(format!(
            "{} has changed since this session last saw it, so it was left alone.",
            path.display()
        )));
    }
    if before.is_some() {
        disk::check_writable(path)?;
    }
    match (before, content) {
        (before, Some(content)) => disk::save(path, before.as_deref(), content),
        (Some(_), None) => disk::remove(path),
        (None, None) => Ok(()),
    }
}
