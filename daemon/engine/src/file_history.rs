//! Compares the files that a session and its agents wrote with how they were before.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use clauded_proto::{
    BlobId, DiffParams, DiffResponse, FileDiff, Session, SessionId, ToolDetail, limits,
};
use clauded_settings::worktree_place;
use clauded_store::{Cursor, FileChange, content_hash};
use clauded_tools::{diff_versions, load_file};

use crate::log::needed_blob;
use crate::log::record::Record;
use crate::{Engine, EngineError, blocking};

const CHANGED_OUTSIDE: &str = "a command, an editor or another session has changed it too";

/// A file whose content now differs from then, or can't be read. `None` stands for no file.
pub(crate) struct Versions {
    pub(crate) path: PathBuf,
    pub(crate) then: Option<Bytes>,
    pub(crate) now: Result<Option<Bytes>, String>,
    is_ours_alone: bool,
}

impl Engine {
    pub async fn diff(&self, params: DiffParams) -> Result<DiffResponse, EngineError> {
        let session = self.session(&params.session_id).await?;
        if params.after_seq > session.last_seq {
            return Err(EngineError::past_the_end(params.after_seq, session.last_seq));
        }
        let mut changes = self.changes_by_file(&session, params.after_seq).await?;
        let root = clauded_settings::repository_root(&session.cwd).unwrap_or(&session.cwd).into();
        let (mut files, mut bytes) = (Vec::new(), 0);
        for (path, changes) in changes.split_off(&PathBuf::from(params.cursor.unwrap_or_default()))
        {
            if bytes > limits::PAGE_BYTES || files.len() >= limits::PAGE_ITEMS as usize {
                return Ok(DiffResponse {
                    files,
                    root,
                    next_cursor: Some(path.to_string_lossy().into()),
                });
            }
            if let Some(versions) = self.versions(path, &changes).await? {
                let file = blocking(move || versions.diff(false)).await;
                bytes += hunk_bytes(&file);
                files.push(file);
            }
        }
        Ok(DiffResponse { files, root, next_cursor: None })
    }

    /// What an agent did in a worktree of its own stays out, since that is merged or kept by itself.
    pub(crate) async fn changes_by_file(
        &self,
        session: &Session,
        after_seq: u64,
    ) -> Result<BTreeMap<PathBuf, Vec<(SessionId, FileChange)>>, EngineError> {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        for (author, change) in self.store.file_changes(&session.session_id, after_seq).await? {
            let is_apart = worktree_place(&change.path)
                .is_some_and(|(_, root)| !session.cwd.starts_with(root));
            if author == session.session_id || !is_apart {
                by_file.entry(change.path.clone()).or_default().push((author, change));
            }
        }
        Ok(by_file)
    }

    /// `None` if the file is as it was before these changes.
    pub(crate) async fn versions(
        &self,
        path: PathBuf,
        changes: &[(SessionId, FileChange)],
    ) -> Result<Option<Versions>, EngineError> {
        let Some((first_author, first)) = changes.first() else { return Ok(None) };
        let file = path.clone();
        let (now, hash) = blocking(move || {
            let now = load_file(&file).map_err(|error| error.to_string());
            let hash = now.as_ref().ok().map(|now| now.as_deref().map(content_hash));
            (now, hash)
        })
        .await;
        if hash.as_ref() == Some(&first.before) {
            return Ok(None);
        }
        let mut is_ours_alone = hash.is_some();
        let found_next = changes[1..].iter().map(|(_, next)| &next.before).chain(&hash);
        for ((author, change), found) in changes.iter().zip(found_next) {
            is_ours_alone = is_ours_alone && self.is_left_by(author, change, found).await?;
        }
        let then = match &first.before {
            Some(blob) => Some(needed_blob(&self.store, first_author, blob).await?),
            None => None,
        };
        Ok(Some(Versions { path, then, now, is_ours_alone }))
    }

    async fn is_left_by(
        &self,
        session: &SessionId,
        change: &FileChange,
        found: &Option<BlobId>,
    ) -> Result<bool, EngineError> {
        if *found != change.before {
            return Ok(*found == change.after);
        }
        // A rewind is stored before it writes, so a crash can leave the version before it. After
        // an edit, that version means that someone took the edit back.
        let rows = self.store.events(session, Cursor::After(change.seq - 1), 1).await?;
        let record = rows.first().map(Record::from_row).transpose()?;
        Ok(*found == change.after || matches!(record, Some(Record::FilesRewound { .. })))
    }
}

impl Versions {
    /// From then to now, or the other way. It blocks.
    pub(crate) fn diff(&self, backwards: bool) -> FileDiff {
        let path = self.path.clone();
        let now = match &self.now {
            Ok(now) => now.as_deref(),
            Err(cause) => {
                return FileDiff {
                    path,
                    diff: None,
                    exact: false,
                    deleted: false,
                    conflict: Some(cause.clone()),
                };
            }
        };
        let (from, to) =
            if backwards { (now, self.then.as_deref()) } else { (self.then.as_deref(), now) };
        let conflict = (!self.is_ours_alone).then(|| CHANGED_OUTSIDE.to_owned());
        let (diff, exact) = diff_versions(&path, from, to);
        FileDiff { path, diff: Some(diff), exact, deleted: to.is_none(), conflict }
    }
}

pub(crate) fn hunk_bytes(file: &FileDiff) -> usize {
    if let Some(ToolDetail::Diff { hunks, .. }) = &file.diff { hunks.len() } else { 0 }
}
