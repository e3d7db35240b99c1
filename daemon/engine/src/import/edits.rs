//! The changes that a transcript's Edit and Write calls made, so that they can be shown and rewound.
//!
//! A result says what was replaced, and for a small file how it was, without its line ends. The exact
//! bytes are in the checkpoint that the program took for each prompt. What follows from the two is
//! only ever trusted as far as a rewind trusts its own: if it does not lead to what is on the disk,
//! the file is left alone.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use serde_json::Value;

use super::content::string;
use super::side_files::SideFiles;

/// Of the versions that the running turn has made.
const HELD_BYTES: usize = 16 << 20;

pub(super) struct Edits {
    /// No file outside it is taken on, since a transcript must not be able to name any.
    cwd: PathBuf,
    versions: HashMap<PathBuf, Version>,
}

/// How a file is, as far as the transcript has told.
enum Version {
    Absent,
    /// The name of a checkpoint's file.
    Saved(String),
    Made(Bytes),
}

pub(super) struct Change {
    pub(super) path: PathBuf,
    /// `None` for a new file.
    pub(super) before: Option<Bytes>,
    pub(super) after: Bytes,
}

impl Edits {
    pub(super) fn new(cwd: PathBuf) -> Self {
        Self { cwd, versions: HashMap::new() }
    }

    /// `lines` are those of a prompt's checkpoint, which name the files as they were before its turn.
    pub(super) fn begin_turn(&mut self, lines: &[Value]) {
        self.versions.clear();
        for line in lines {
            let tracked = line["snapshot"]["trackedFileBackups"].as_object().into_iter().flatten();
            let added = line["trackingPath"].as_str().map(|path| (path, &line["backup"]));
            for (path, backup) in tracked.map(|(path, it)| (path.as_str(), it)).chain(added) {
                let name = backup["backupFileName"].as_str().map(str::to_owned);
                self.versions
                    .insert(self.cwd.join(path), name.map_or(Version::Absent, Version::Saved));
            }
        }
    }

    /// `result` is the program's own account of a call that succeeded. It blocks.
    pub(super) fn take(&mut self, result: &Value, files: &SideFiles) -> Option<Change> {
        let path = Path::new(result["filePath"].as_str()?);
        let is_inside = path.is_absolute()
            && path.starts_with(&self.cwd)
            && !path.components().any(|part| part == Component::ParentDir);
        let (written, old) = (result["content"].as_str(), result["oldString"].as_str());
        if !is_inside || written.or(old).is_none() {
            return None;
        }
        let (told, known) = (result["originalFile"].as_str(), self.versions.remove(path));
        let is_new = result["type"] == "create"
            || old == Some("") && !matches!(known, Some(Version::Saved(_) | Version::Made(_)));
        let exact = match known {
            Some(Version::Saved(name)) => files.checkpoint(&name),
            Some(Version::Made(content)) => Some(content),
            Some(Version::Absent) | None => None,
        };
        // A command may have changed the file since.
        let exact = exact.filter(|content| {
            told.is_none_or(|told| {
                line_feeds(&String::from_utf8_lossy(content)) == line_feeds(told)
            })
        });
        let before = match is_new {
            true => None,
            false => Some(exact.or_else(|| Some(told?.to_owned().into()))?),
        };
        let after = Bytes::from(match written {
            Some(text) => text.to_owned(),
            None => edited(str::from_utf8(before.as_deref().unwrap_or_default()).ok()?, result)?,
        });
        if self.held_bytes() + after.len() <= HELD_BYTES {
            self.versions.insert(path.to_owned(), Version::Made(after.clone()));
        }
        Some(Change { path: path.to_owned(), before, after })
    }

    fn held_bytes(&self) -> usize {
        let size = |version: &Version| if let Version::Made(it) = version { it.len() } else { 0 };
        self.versions.values().map(size).sum()
    }
}

/// `None` if `before` can't be what the edit was made to.
fn edited(before: &str, result: &Value) -> Option<String> {
    let (text, old) = (line_feeds(before), line_feeds(string(&result["oldString"])));
    let new = line_feeds(string(&result["newString"]));
    let places = if result["replaceAll"] == true { text.matches(&old).count() } else { 1 };
    let after = match old.as_str() {
        "" => new,
        _ if places.saturating_mul(new.len()) > HELD_BYTES || !text.contains(&old) => return None,
        _ => text.replacen(&old, &new, places),
    };
    Some(if before.contains("\r\n") { after.replace('\n', "\r\n") } else { after })
}

fn line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n")
}
