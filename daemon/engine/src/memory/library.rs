//! The notes that one caller can reach, and reading them. A row hides a file of the same name.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{Env, ErrorCode, MemoryNote, MemoryScope, NoteType, limits};
use clauded_settings::Sources;
use clauded_store::NoteRow;

use super::files::{self, Found};
use super::format::{INDEX_NAME, check_name, folder_name, note_of};
use super::shelf::{Shelf, main_checkout};
use crate::permissions::Permissions;
use crate::{Engine, EngineError, blocking};

pub(super) struct Library<'a> {
    pub(super) engine: &'a Engine,
    pub(super) permissions: Arc<Permissions>,
    pub(super) env: Arc<Env>,
    /// The repository's first checkout.
    pub(super) project: PathBuf,
    pub(super) agent: Option<String>,
    /// At least one. A new note goes to the first.
    pub(super) shelves: Vec<Shelf>,
}

pub(super) struct Page {
    pub(super) notes: Vec<MemoryNote>,
    /// On all pages.
    pub(super) total: usize,
}

impl<'a> Library<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        permissions: Arc<Permissions>,
        sources: &Sources,
        env: Arc<Env>,
        scope: Option<MemoryScope>,
        agent: Option<String>,
    ) -> Result<Self, EngineError> {
        let agent = agent.as_deref().map(folder_name).transpose()?;
        match scope.filter(|scope| scope.is_agents() != agent.is_some()) {
            Some(scope) if scope.is_agents() => {
                return Err(EngineError::invalid(format!("the scope {scope} needs an agent type")));
            }
            Some(scope) => {
                return Err(EngineError::invalid(format!(
                    "the scope {scope} has no agent types; use agent-user, agent-project or agent-local"
                )));
            }
            None => {}
        }
        let settings = &permissions.settings;
        let project = main_checkout(&settings.project);
        let shelves = MemoryScope::ALL
            .into_iter()
            .filter(|each| each.is_agents() == agent.is_some() && scope.is_none_or(|s| s == *each))
            .map(|each| {
                Shelf::new(each, agent.as_deref().unwrap_or(""), &project, settings, sources)
            })
            .collect();
        Ok(Self { engine, permissions, env, project, agent, shelves })
    }

    /// The files that no row hides.
    pub(super) async fn files(&self) -> Result<Found, EngineError> {
        let mut all = Found::default();
        // Most projects have no such folder, and are spared the other thread.
        let has_folder =
            |shelf: &&Shelf| shelf.folder.as_ref().is_some_and(|folder| folder.exists());
        for shelf in self.shelves.iter().filter(has_folder) {
            let Found { mut notes, problems } = self.files_of(shelf.clone()).await;
            if !shelf.lives_in_files() {
                let names: Vec<_> = notes.iter().map(|note| &*note.name).collect();
                let taken = self.engine.store.taken_note_names(&shelf.key, &names).await?;
                notes.retain(|note| !taken.contains(&note.name));
            }
            all.notes.extend(notes);
            all.problems.extend(problems);
        }
        Ok(all)
    }

    pub(super) async fn files_of(&self, shelf: Shelf) -> Found {
        let (project, permissions) = (self.project.clone(), Arc::clone(&self.permissions));
        blocking(move || files::read_all(&shelf, &project, &permissions.rules)).await
    }

    /// Rows and `files` together, the most useful first.
    pub(super) async fn page(
        &self,
        files: &[MemoryNote],
        offset: usize,
        limit: usize,
    ) -> Result<Page, EngineError> {
        let (store, keys) = (&self.engine.store, self.keys());
        let rows = store.note_count(&keys, false).await?;
        let mut notes = files.to_vec();
        // Even if every file came first, these rows would be before the page.
        let skipped = offset.saturating_sub(files.len());
        if skipped < rows {
            let wanted = offset - skipped + limit;
            notes.extend(self.notes_of(store.notes(&keys, false, skipped, wanted).await?));
        }
        notes.sort_by_cached_key(|note| {
            (Reverse((priority(note), note.time_ms)), note.name.clone())
        });
        let notes = notes.into_iter().skip(offset - skipped).take(limit).collect();
        Ok(Page { notes, total: rows + files.len() })
    }

    pub(super) async fn deleted(&self, offset: usize, limit: usize) -> Result<Page, EngineError> {
        let store = &self.engine.store;
        let keys: Vec<_> = self.shelves.iter().map(|shelf| &*shelf.key).collect();
        let notes = self.notes_of(store.notes(&keys, true, offset, limit).await?);
        Ok(Page { notes, total: store.note_count(&keys, true).await? })
    }

    /// The shelf that has this name, with the note, which may be a deleted one.
    pub(super) async fn find(
        &self,
        name: &str,
    ) -> Result<Option<(&Shelf, MemoryNote)>, EngineError> {
        check_name("a note", name)?;
        let mut found = Vec::new();
        for shelf in &self.shelves {
            found.extend(self.current(shelf, name).await?.map(|note| (shelf, note)));
        }
        if found.iter().any(|(_, note)| !note.deleted) {
            found.retain(|(_, note)| !note.deleted);
        }
        if found.len() > 1 {
            let scopes: Vec<_> = found.iter().map(|(shelf, _)| shelf.scope.to_string()).collect();
            let scopes = scopes.join(" and ");
            return Err(EngineError::invalid(format!("`{name}` is in {scopes}; name the scope")));
        }
        Ok(found.pop())
    }

    pub(super) async fn get(&self, name: &str) -> Result<(&Shelf, MemoryNote), EngineError> {
        self.find(name).await?.ok_or_else(|| {
            let message =
                format!("there is no note `{name}`; list or search the notes for its name");
            EngineError::new(ErrorCode::NotFound, message)
        })
    }

    /// The newest first.
    pub(super) async fn history(
        &self,
        shelf: &Shelf,
        name: &str,
    ) -> Result<Vec<MemoryNote>, EngineError> {
        Ok(self.notes_of(
            self.engine.store.note_versions(&shelf.key, name, limits::NOTE_VERSIONS).await?,
        ))
    }

    pub(super) async fn file(
        &self,
        shelf: &Shelf,
        name: &str,
    ) -> Result<Option<MemoryNote>, EngineError> {
        let Some(path) = shelf.file(name).filter(|path| path.exists()) else { return Ok(None) };
        let (shelf, project) = (shelf.clone(), self.project.clone());
        let permissions = Arc::clone(&self.permissions);
        let read = blocking(move || files::read_one(&shelf, &path, &project, &permissions.rules));
        read.await.map_err(EngineError::invalid)
    }

    /// Of the shelves whose rows are their notes.
    pub(super) fn keys(&self) -> Vec<&str> {
        self.shelves
            .iter()
            .filter(|shelf| !shelf.lives_in_files())
            .map(|shelf| &*shelf.key)
            .collect()
    }

    pub(super) fn notes_of(&self, rows: Vec<NoteRow>) -> Vec<MemoryNote> {
        let note = |row: NoteRow| {
            Some(note_of(self.shelves.iter().find(|shelf| shelf.key == row.shelf)?.scope, row))
        };
        rows.into_iter().filter_map(note).collect()
    }

    async fn current(&self, shelf: &Shelf, name: &str) -> Result<Option<MemoryNote>, EngineError> {
        let row = self.notes_of(self.engine.store.note_versions(&shelf.key, name, 1).await?).pop();
        match row {
            Some(row) if !shelf.lives_in_files() => Ok(Some(row)),
            // Without its file, as after a switch of branches, only the note's history is left.
            row => Ok(self
                .file(shelf, name)
                .await?
                .or(row.map(|row| MemoryNote { deleted: true, ..row }))),
        }
    }
}

/// What the user is like and how they want things done bears on every task, and the rest on some.
pub(super) fn priority(note: &MemoryNote) -> u8 {
    match note.kind {
        _ if note.name == INDEX_NAME => 2,
        NoteType::User | NoteType::Feedback => 1,
        NoteType::Project | NoteType::Reference => 0,
    }
}
