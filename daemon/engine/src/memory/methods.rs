//! The `memory/` methods, through which the user looks after the notes.

use std::sync::Arc;

use clauded_proto::{
    CreateParams, MemoryDeleteResponse, MemoryGetResponse, MemoryImportParams,
    MemoryImportResponse, MemoryListParams, MemoryListResponse, MemoryNameParams, MemoryNote,
    MemoryPlace, MemorySaveParams, MemorySearchParams, limits, one_line,
};
use clauded_settings::OnBroken;

use super::format::Content;
use super::is_on;
use super::library::{Library, Page};
use super::relevance::RECALLED_NOTES;
use super::writing::{Seen, WriteError};
use crate::queries::page_size;
use crate::setup::Draft;
use crate::{Engine, EngineError};

pub(super) const IS_OFF: &str =
    "memory is switched off here, by autoMemoryEnabled or CLAUDE_CODE_DISABLE_AUTO_MEMORY";

impl Engine {
    pub async fn memory_list(
        &self,
        params: MemoryListParams,
    ) -> Result<MemoryListResponse, EngineError> {
        let offset = params.cursor.map(|cursor| cursor.parse::<u32>()).transpose();
        let offset = offset.map_err(|_| EngineError::bad_cursor())?.unwrap_or(0) as usize;
        let limit = page_size(params.limit)? as usize;
        let (library, mut problems) = self.library(params.place).await?;
        let files = library.files().await?;
        problems.extend(files.problems);
        let Page { mut notes, total } = match params.deleted {
            true => library.deleted(offset, limit).await?,
            false => library.page(&files.notes, offset, limit).await?,
        };
        fit_page(&mut notes);
        let end = offset + notes.len();
        Ok(MemoryListResponse {
            notes,
            next_cursor: (end < total).then(|| end.to_string()),
            problems,
        })
    }

    pub async fn memory_search(
        &self,
        params: MemorySearchParams,
    ) -> Result<MemoryListResponse, EngineError> {
        let limit = page_size(params.limit)? as usize;
        let (library, mut problems) = self.library(params.place).await?;
        let files = library.files().await?;
        problems.extend(files.problems);
        let mut notes = match params.recall {
            true => library.recall(files.notes, &params.query).await?,
            false => library.search(files.notes, &params.query, limit).await?,
        };
        notes.truncate(if params.recall { limit.min(RECALLED_NOTES) } else { limit });
        fit_page(&mut notes);
        Ok(MemoryListResponse { notes, next_cursor: None, problems })
    }

    pub async fn memory_get(
        &self,
        params: MemoryNameParams,
    ) -> Result<MemoryGetResponse, EngineError> {
        let (library, _) = self.library(params.place).await?;
        let (shelf, mut note) = library.get(&params.name).await?;
        let mut earlier = library.history(shelf, &params.name).await?;
        if earlier
            .first()
            .is_some_and(|row| (&row.revision, row.deleted) == (&note.revision, note.deleted))
        {
            note = MemoryNote { file: note.file, ..earlier.remove(0) };
        }
        Ok(MemoryGetResponse { note, earlier })
    }

    pub async fn memory_save(&self, params: MemorySaveParams) -> Result<MemoryNote, EngineError> {
        let content = Content::parse(&params.text).map_err(unreadable)?;
        let (library, _) = self.library(params.place).await?;
        let seen = Seen::Revision(params.revision.as_deref());
        Ok(library.save(&params.name, content, seen, None).await?.note)
    }

    pub async fn memory_delete(
        &self,
        params: MemoryNameParams,
    ) -> Result<MemoryDeleteResponse, EngineError> {
        let (library, _) = self.library(params.place).await?;
        Ok(MemoryDeleteResponse { uncovered: library.erase(&params.name).await? })
    }

    pub async fn memory_import(
        &self,
        params: MemoryImportParams,
    ) -> Result<MemoryImportResponse, EngineError> {
        let (mut library, _) = self.library(params.place).await?;
        // A note of the same name in another scope is another note.
        library.shelves.truncate(1);
        let seen = if params.overwrite { Seen::Anything } else { Seen::Revision(None) };
        let mut outcome = MemoryImportResponse::default();
        for (name, text) in params.files {
            let written = match Content::parse_file(&name, &text) {
                Ok(Some(content)) => library.save(&name, content, seen, None).await,
                Ok(None) => continue,
                Err(cause) => Err(unreadable(cause).into()),
            };
            let file = format!("{}.md", one_line(&name, limits::NOTE_NAME_BYTES));
            match written {
                Ok(written) if written.is_change => outcome.saved += 1,
                Ok(_) => outcome.unchanged += 1,
                Err(WriteError::Unseen(_)) => outcome.problems.push(format!(
                    "{file}: a different note has that name; overwrite it, or rename the file"
                )),
                Err(WriteError::Other(error)) => outcome.problems.push(format!("{file}: {error}")),
            }
        }
        Ok(outcome)
    }

    pub async fn memory_snapshot(
        &self,
        place: MemoryPlace,
    ) -> Result<MemoryImportResponse, EngineError> {
        self.library(place).await?.0.take_snapshot().await
    }

    /// With what the user should be told about it.
    pub(super) async fn library(
        &self,
        place: MemoryPlace,
    ) -> Result<(Library<'_>, Vec<String>), EngineError> {
        let MemoryPlace { session_id, cwd, env, scope, agent } = place;
        if session_id.is_some() == cwd.is_some() {
            return Err(EngineError::invalid("place needs either sessionId or cwd"));
        }
        let env = Some(env.unwrap_or_default());
        let new_session = cwd.map(|cwd| CreateParams { cwd, env, ..CreateParams::default() });
        let (_, Draft { setup, mut env, permissions, .. }) =
            self.subject(session_id, new_session, OnBroken::UseLastGood).await?;
        env.extend(
            permissions.settings.map("env").map(|(name, value)| (name.into(), value.into())),
        );
        let library = Library::new(self, permissions, &setup.sources, Arc::new(env), scope, agent)?;
        let problems = match library.is_on() {
            true => library.consider_snapshot().await?,
            false => vec![format!("{IS_OFF}, so sessions use no notes")],
        };
        Ok((library, problems))
    }
}

impl Library<'_> {
    pub(super) fn is_on(&self) -> bool {
        is_on(&self.permissions.settings, &self.env)
    }
}

fn unreadable(cause: String) -> EngineError {
    EngineError::invalid(format!("the note can't be read, as {cause}"))
}

fn fit_page(notes: &mut Vec<MemoryNote>) {
    let mut bytes = 0;
    notes.retain(|note| {
        bytes += note.body.len();
        bytes <= limits::PAGE_BYTES
    });
}
