//! Changing notes, without ever losing a write that the writer has not seen.

use std::path::PathBuf;

use clauded_proto::{ErrorCode, MemoryNote, SessionId, limits};
use clauded_store::{NoteRow, NoteWrite, content_hash};
use clauded_tools::{Effect, ToolError, load_file, replace_file};

use super::format::Content;
use super::library::{Library, priority};
use super::shelf::Shelf;
use super::terms::{head_terms, terms};
use crate::{EngineError, blocking, now_ms};

/// What a writer knows of the note that it replaces.
#[derive(Clone, Copy)]
pub(super) enum Seen<'a> {
    /// `None` if the writer takes the note for new.
    Revision(Option<&'a str>),
    /// The user has said to replace whatever is there.
    Anything,
}

pub(super) struct Written {
    pub(super) note: MemoryNote,
    /// False if it said the same already.
    pub(super) is_change: bool,
    /// If a file was written.
    pub(super) effect: Option<Effect>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    #[error("`{}` holds a text that this write has not seen, so it was left alone", .0.name)]
    Unseen(Box<MemoryNote>),
    #[error(transparent)]
    Other(#[from] EngineError),
}

impl Library<'_> {
    /// A name that is taken stays in its scope.
    pub(super) async fn save(
        &self,
        name: &str,
        content: Content,
        seen: Seen<'_>,
        session: Option<&SessionId>,
    ) -> Result<Written, WriteError> {
        let _writing = self.engine.memory.writing.lock().await;
        let found = self.find(name).await?;
        let (shelf, current) = match found {
            Some((shelf, note)) => (shelf, Some(note)),
            None => (&self.shelves[0], None),
        };
        self.admit(shelf, name, &content)?;
        if current.as_ref().is_none_or(|note| note.version.is_none()) {
            self.check_room(shelf).await?;
        }
        match (current.filter(|note| !note.deleted), seen) {
            (Some(note), _) if note.revision == content.revision() => {
                return Ok(Written { note, is_change: false, effect: None });
            }
            (Some(note), Seen::Revision(revision)) if revision != Some(&note.revision) => {
                return Err(WriteError::Unseen(Box::new(note)));
            }
            (None, Seen::Revision(Some(_))) => {
                let message = format!(
                    "there is no `{name}` to replace, so it may have been deleted meanwhile; \
                     if it is still wanted, save it as a new note, without a revision"
                );
                return Err(EngineError::new(ErrorCode::Conflict, message).into());
            }
            _ => {}
        }
        let note = content.into_note(shelf.scope, name, self.project.clone());
        Ok(self.write(shelf, MemoryNote { session_id: session.cloned(), ..note }).await?)
    }

    /// The model's kind of deletion, which is one more version.
    pub(super) async fn retire(
        &self,
        name: &str,
        revision: Option<&str>,
        session: &SessionId,
    ) -> Result<Written, WriteError> {
        let _writing = self.engine.memory.writing.lock().await;
        let (shelf, note) = self.get(name).await?;
        if note.deleted {
            return Ok(Written { note, is_change: false, effect: None });
        }
        if revision != Some(&note.revision) {
            return Err(WriteError::Unseen(Box::new(note)));
        }
        Ok(self.write(shelf, deletion(note, Some(session))).await?)
    }

    /// The user's kind, which leaves nothing. Returns the file that the note had hidden.
    pub(super) async fn erase(&self, name: &str) -> Result<Option<PathBuf>, EngineError> {
        let _writing = self.engine.memory.writing.lock().await;
        let (shelf, note) = self.get(name).await?;
        match note.file {
            Some(file) if shelf.lives_in_files() => drop(put_file(file, None).await?),
            Some(file) => {
                let message = format!(
                    "`{name}` is the file {}, which clauded only reads; remove the file yourself",
                    file.display()
                );
                return Err(EngineError::new(ErrorCode::Conflict, message));
            }
            None => {}
        }
        self.engine.store.erase_note(&shelf.key, name).await?;
        Ok(shelf.file(name).filter(|file| file.exists()))
    }

    pub(super) fn admit(
        &self,
        shelf: &Shelf,
        name: &str,
        content: &Content,
    ) -> Result<(), EngineError> {
        content.check(shelf.scope)?;
        match self.holds_secret(&[name, &content.description, &content.body].join("\n")) {
            true => Err(EngineError::invalid(
                "the note seems to hold a key, token or password, and those are never saved; \
                 say where the secret is kept instead",
            )),
            false => Ok(()),
        }
    }

    async fn check_room(&self, shelf: &Shelf) -> Result<(), EngineError> {
        let (store, key) = (&self.engine.store, [&*shelf.key]);
        let count = store.note_count(&key, false).await? + store.note_count(&key, true).await?;
        if count < limits::SCOPE_NOTES {
            return Ok(());
        }
        let message = format!(
            "the {} scope is full, with {count} notes; add to one of them, or make room with \
             `claudectl memory rm`",
            shelf.scope
        );
        Err(EngineError::new(ErrorCode::LimitExceeded, message))
    }

    async fn write(&self, shelf: &Shelf, mut note: MemoryNote) -> Result<Written, EngineError> {
        note.file = shelf.file(&note.name).filter(|_| shelf.lives_in_files());
        let effect = match note.file.clone() {
            Some(file) => put_file(file, (!note.deleted).then(|| note.to_markdown())).await?,
            None => None,
        };
        note.version = Some(self.engine.store.write_note(&write_of(shelf, &note)).await?);
        Ok(Written { note, is_change: true, effect })
    }
}

impl From<WriteError> for EngineError {
    fn from(error: WriteError) -> Self {
        match &error {
            WriteError::Unseen(note) => {
                let (revision, text) = (&note.revision, note.to_markdown());
                Self::new(
                    ErrorCode::Conflict,
                    format!("{error}. Revision {revision} reads:\n\n{text}"),
                )
            }
            WriteError::Other(error) => error.clone(),
        }
    }
}

pub(super) fn deletion(note: MemoryNote, session: Option<&SessionId>) -> MemoryNote {
    MemoryNote { deleted: true, time_ms: now_ms(), session_id: session.cloned(), ..note }
}

pub(super) fn write_of(shelf: &Shelf, note: &MemoryNote) -> NoteWrite {
    let row = NoteRow {
        shelf: shelf.key.clone(),
        name: note.name.clone(),
        version: 0,
        time: note.time_ms,
        session: note.session_id.as_ref().map(ToString::to_string),
        project: note.project.to_string_lossy().into_owned(),
        deleted: note.deleted,
        kind: note.kind.to_string(),
        description: note.description.clone(),
        body: note.body.clone(),
    };
    let (head_terms, body_terms) = (head_terms(note).join(" "), terms(&note.body).join(" "));
    NoteWrite { row, priority: priority(note), head_terms, body_terms }
}

/// Removes the file if there is no text. A link on the way is refused.
async fn put_file(path: PathBuf, text: Option<String>) -> Result<Option<Effect>, EngineError> {
    let put = move || -> Result<_, ToolError> {
        let (before, after) = (load_file(&path)?, text.as_deref().map(str::as_bytes));
        replace_file(&path, before.as_deref().map(content_hash).as_ref(), after)?;
        let written = |after: String| Effect::FileWritten {
            path,
            hash: content_hash(after.as_bytes()),
            before,
            after: after.into(),
        };
        Ok(text.map(written))
    };
    blocking(put).await.map_err(|error| EngineError::new(ErrorCode::Conflict, error.to_string()))
}
