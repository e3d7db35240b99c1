//! `claudectl memory`.

mod folder;
mod view;

use std::io::Write;
use std::path::Path;

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CloseParams, ErrorCode, EventBody, MemoryGetResponse, MemoryListParams,
    MemoryNameParams, MemoryNote, MemoryPlace, MemoryPlaceParams, MemorySaveParams, MemoryScope,
    MemorySearchParams, TurnEnd, limits,
};
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::json;

use crate::args::{MemoryCommand, MemoryFlags};
use crate::error::{Error, Result};
use crate::sessions::short_id;
use crate::transcript::status;
use crate::{confirm, daemon, editor, output};

const TEMPLATE: &str = "---\n# One line, for the index.\ndescription: \n\
                        # One of user, feedback, project and reference.\ntype: project\n---\n\n";

struct Memory {
    connection: Connection,
    place: MemoryPlace,
    json: bool,
}

pub(super) async fn run(flags: MemoryFlags) -> Result<()> {
    let MemoryFlags { command, scope, agent, json } = flags;
    let (cwd, env) = (Some(daemon::working_directory()?), Some(daemon::environment()));
    let place = MemoryPlace { session_id: None, cwd, env, scope, agent };
    let memory = Memory { connection: daemon::connect().await?, place, json };
    match command {
        MemoryCommand::Ls { deleted: true } => {
            memory.print(&memory.all(true).await?, "no note here is deleted")
        }
        MemoryCommand::Ls { deleted: false } => {
            let hint = "there are no notes here; ask the model to remember something, or use `claudectl memory edit NAME`";
            memory.print(&memory.all(false).await?, hint)
        }
        MemoryCommand::Show { name, history } => memory.show(&name, history).await,
        MemoryCommand::Edit { name, from } => memory.edit(name, from.as_deref()).await,
        MemoryCommand::Rm { names } => memory.remove(names).await,
        MemoryCommand::Restore { name, version } => memory.restore(&name, version).await,
        MemoryCommand::Search { words, recall, limit } => {
            let (place, query) = (memory.place.clone(), words.join(" "));
            let params = MemorySearchParams { place, query, recall, limit: Some(limit) };
            let found = memory.connection.memory_search(params).await?;
            found.problems.iter().for_each(output::note);
            memory.print(&found.notes, "no note fits those words")
        }
        MemoryCommand::Export { dir } => memory.export(&dir).await,
        MemoryCommand::Import { dir, overwrite } => memory.import(&dir, overwrite).await,
        MemoryCommand::Snapshot { agent_type, yes } => {
            if !yes {
                confirm::require(&format!(
                    "Replace all agent-user notes of {agent_type} with the snapshot?"
                ))?;
            }
            let place = MemoryPlace { agent: Some(agent_type), ..memory.place.clone() };
            memory.report_import(
                &memory.connection.memory_snapshot(MemoryPlaceParams { place }).await?,
            )
        }
        MemoryCommand::Dream => memory.dream().await,
    }
}

impl Memory {
    async fn all(&self, deleted: bool) -> Result<Vec<MemoryNote>> {
        let (place, limit) = (self.place.clone(), Some(limits::PAGE_ITEMS));
        let mut params = MemoryListParams { place, deleted, cursor: None, limit };
        let mut notes = Vec::new();
        loop {
            let page = self.connection.memory_list(params.clone()).await?;
            notes.extend(page.notes);
            params.cursor = page.next_cursor;
            if params.cursor.is_none() {
                page.problems.iter().for_each(output::note);
                return Ok(notes);
            }
        }
    }

    async fn get(&self, name: &str) -> Result<MemoryGetResponse> {
        let params = MemoryNameParams { place: self.place.clone(), name: name.to_owned() };
        Ok(self.connection.memory_get(params).await?)
    }

    async fn show(&self, name: &str, history: bool) -> Result<()> {
        let MemoryGetResponse { note, earlier } = self.get(name).await?;
        let versions: Vec<_> =
            [note].into_iter().chain(earlier.into_iter().filter(|_| history)).collect();
        match (self.json, history) {
            (true, true) => output::json(&versions),
            (true, false) => output::json(&versions[0]),
            (false, _) => output::paragraphs(&view::versions(&versions)),
        }
    }

    async fn edit(&self, name: String, from: Option<&Path>) -> Result<()> {
        let current = match self.get(&name).await {
            Err(Error::Connection(error)) if error.code() == Some(ErrorCode::NotFound) => None,
            found => Some(found?.note),
        };
        let before = current.as_ref().map_or(TEMPLATE.to_owned(), MemoryNote::to_markdown);
        let start = from.map(|file| std::fs::read_to_string(file).map_err(Error::file(file)));
        let text = editor::edit("note", &start.transpose()?.unwrap_or(before.clone())).await?;
        if text == before {
            output::note("nothing was changed");
            return Ok(());
        }
        match self.save(&name, text.clone(), current.as_ref()).await {
            Ok(note) => self.report(&note, format!("Saved {name} in the {} scope.", note.scope)),
            Err(error) => {
                output::note(error);
                let keep = || {
                    let (mut file, path) = tempfile::Builder::new()
                        .prefix("note-")
                        .suffix(".md")
                        .tempfile()?
                        .keep()?;
                    file.write_all(text.as_bytes()).map(|()| path)
                };
                Err(Error::NoteKept { name, path: keep().map_err(Error::io("keep your text"))? })
            }
        }
    }

    async fn save(
        &self,
        name: &str,
        text: String,
        over: Option<&MemoryNote>,
    ) -> Result<MemoryNote> {
        let place = self.in_scope(over.map(|note| note.scope));
        let revision = over.filter(|note| !note.deleted).map(|note| note.revision.clone());
        let params = MemorySaveParams { place, name: name.to_owned(), text, revision };
        Ok(self.connection.memory_save(params).await?)
    }

    async fn restore(&self, name: &str, version: Option<u32>) -> Result<()> {
        let MemoryGetResponse { note, earlier } = self.get(name).await?;
        let wanted = match version {
            None => Some(&note).filter(|note| note.deleted),
            version => [&note].into_iter().chain(&earlier).find(|each| each.version == version),
        };
        let wanted = wanted.ok_or_else(|| {
            let cause =
                version.map_or("is not deleted".to_owned(), |n| format!("has no version {n}"));
            Error::usage(format!(
                "{name} {cause}; name a version from `claudectl memory show --history`"
            ))
        })?;
        let saved = self.save(name, wanted.to_markdown(), Some(&note)).await?;
        self.report(&saved, format!("Restored {name}."))
    }

    async fn remove(&self, names: Vec<String>) -> Result<()> {
        for name in names {
            let params = MemoryNameParams { place: self.place.clone(), name: name.clone() };
            let removed = self.connection.memory_delete(params).await?;
            self.report(&removed, format!("Removed {name} and its history."))?;
            if let Some(file) = removed.uncovered {
                output::note(format!("{} has the same name, and counts again", file.display()));
            }
        }
        Ok(())
    }

    async fn dream(&self) -> Result<()> {
        let params = MemoryPlaceParams { place: self.place.clone() };
        let session_id = self.connection.memory_dream(params).await?.session_id;
        let session = short_id(&session_id);
        output::note(format!("dreaming in session {session}, which goes on if you leave"));
        let (mut events, mut answer) =
            (self.connection.session_events_after(session_id.clone(), 0), String::new());
        while let Some(event) = events.try_next().await? {
            match event.body {
                EventBody::ToolStarted { summary, .. } => output::note(summary),
                EventBody::Notice { text } => output::note(text),
                EventBody::ReplyCompleted(reply) => reply.update_answer(&mut answer),
                EventBody::TurnPaused(pause) => {
                    return Err(Error::Paused { message: pause.message, session });
                }
                EventBody::TurnCompleted(outcome) if outcome.reason == TurnEnd::Completed => {
                    let result = json!({ "sessionId": session_id, "result": answer });
                    self.connection
                        .session_close(CloseParams { session_id, only_if_idle: true })
                        .await?;
                    return self.report(&result, answer);
                }
                EventBody::TurnCompleted(outcome) => {
                    return Err(Error::DreamFailed(status::turn_failure(&outcome)));
                }
                _ => {}
            }
        }
        Err(Error::SessionDeleted)
    }

    fn in_scope(&self, scope: Option<MemoryScope>) -> MemoryPlace {
        MemoryPlace { scope: scope.or(self.place.scope), ..self.place.clone() }
    }

    fn print(&self, notes: &[MemoryNote], if_none: &str) -> Result<()> {
        if self.json {
            return output::json(&notes);
        }
        if notes.is_empty() {
            output::note(if_none);
            return Ok(());
        }
        output::line(view::list(notes))
    }

    fn report(&self, value: &impl Serialize, text: String) -> Result<()> {
        if self.json { output::json(value) } else { output::line(text) }
    }
}
