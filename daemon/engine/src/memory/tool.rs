//! The Memory tool.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use clauded_policy::{Access, Target};
use clauded_proto::{ErrorCode, MemoryPlace, MemoryScope, SessionId, ToolDetail};
use clauded_settings::project_root;
use clauded_tools::{
    Arguments, Call, Control, Effect, Nature, ToolContext, ToolError, ToolOutput, diff_versions,
    load_file,
};

use super::format::{Content, check_name, folder_name};
use super::library::Library;
use super::methods::IS_OFF;
use super::shelf::{note_file, shared_folder};
use super::wording::{self, INDEX_LINES};
use super::writing::{Seen, WriteError, Written};
use crate::own_tools::Prepared;
use crate::{Engine, EngineError, blocking};

const SEARCH_HITS: usize = 20;

struct MemoryCall {
    engine: Arc<Engine>,
    context: ToolContext,
    scope: Option<MemoryScope>,
    agent: Option<String>,
    revision: Option<String>,
    action: Action,
    /// What it would change among the files that are shared through git.
    file: Option<Target>,
}

enum Action {
    Read(String),
    Search(String),
    List(usize),
    Save(String, Content),
    Delete(String),
}

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
    engine: Arc<Engine>,
) -> Prepared {
    let invalid = |error| ToolError::InvalidInput(format!("{error}."));
    let name = || {
        let name = arguments.non_empty_string("name")?;
        check_name("a note", name).map(|()| name.to_owned()).map_err(invalid)
    };
    let action = match arguments.string("action")? {
        "read" => Action::Read(name()?),
        "search" => Action::Search(arguments.non_empty_string("query")?.to_owned()),
        "list" => {
            Action::List(arguments.number("offset", 0)?.unwrap_or(0).min(u32::MAX.into()) as usize)
        }
        "save" => {
            let kind = arguments.string("type").ok().and_then(|kind| kind.parse().ok());
            let kind = kind.ok_or_else(|| {
                arguments.expected("type", "user, feedback, project or reference")
            })?;
            let description = arguments.non_empty_string("description")?;
            Action::Save(
                name()?,
                Content::new(description, kind, arguments.non_empty_string("body")?),
            )
        }
        "delete" => Action::Delete(name()?),
        _ => return Err(arguments.expected("action", "read, search, list, save or delete")),
    };
    let scope = arguments.optional_string("scope")?.map(str::parse).transpose();
    let scope = scope.map_err(|_| arguments.expected("scope", "one of the listed scopes"))?;
    let agent =
        arguments.optional_string("agent")?.map(folder_name).transpose().map_err(invalid)?;
    // The policy must know beforehand whether a file would change.
    let file = match (&action, &agent, scope) {
        (Action::Save(..) | Action::Delete(_), Some(_), None) => {
            return Err(arguments.expected("scope", "agent-user, agent-project or agent-local"));
        }
        (
            Action::Save(name, _) | Action::Delete(name),
            Some(agent),
            Some(MemoryScope::AgentProject),
        ) => {
            let checkout = project_root(&context.project, context.env.get("HOME").map(Path::new));
            let path = note_file(&shared_folder(checkout, agent), name);
            // The write refuses links, so the path is its own resolved form.
            Some(Target { named: path.clone(), resolved: path })
        }
        _ => None,
    };
    let revision = arguments.optional_string("revision")?.map(str::to_owned);
    Ok(Box::new(MemoryCall { engine, context, scope, agent, revision, action, file }))
}

#[async_trait]
impl Call for MemoryCall {
    fn access(&self) -> Access {
        self.file.clone().map_or(Access::Session, Access::Write)
    }

    fn summary(&self) -> String {
        let action = match &self.action {
            Action::Read(name) => format!("read {name}"),
            Action::Search(query) => format!("search {query}"),
            Action::List(_) => "list".to_owned(),
            Action::Save(name, _) => format!("save {name}"),
            Action::Delete(name) => format!("delete {name}"),
        };
        self.scope.map_or(action.clone(), |scope| format!("{action} ({scope})"))
    }

    fn nature(&self) -> Nature {
        let only_looks = !matches!(self.action, Action::Save(..) | Action::Delete(_));
        Nature { read_only: only_looks, parallel_safe: only_looks, destructive: false }
    }

    async fn preview(&self) -> Result<Option<ToolDetail>, ToolError> {
        let Some(path) = self.file.clone().map(|target| target.resolved) else { return Ok(None) };
        let after = match &self.action {
            Action::Save(name, content) => {
                let note = content.clone().into_note(MemoryScope::AgentProject, name, path.clone());
                Some(note.to_markdown().into_bytes())
            }
            _ => None,
        };
        blocking(move || {
            Ok(Some(diff_versions(&path, load_file(&path)?.as_deref(), after.as_deref()).0))
        })
        .await
    }

    async fn run(self: Box<Self>, _: Control) -> Result<ToolOutput, ToolError> {
        match self.act().await {
            Ok(output) => Ok(output),
            Err(WriteError::Unseen(note)) => Ok(ToolOutput {
                text: format!(
                    "Nothing was changed: you have not seen this note as it is now. Take it into \
                     account, and call again with its revision.\n\n{}",
                    wording::whole(&note, usize::MAX)
                ),
                is_error: true,
                effects: vec![Effect::Shown(wording::key(&note))],
                ..ToolOutput::default()
            }),
            Err(WriteError::Other(error)) => Err(ToolError::Failed(format!("Refused: {error}."))),
        }
    }
}

impl MemoryCall {
    async fn act(&self) -> Result<ToolOutput, WriteError> {
        let engine = Arc::clone(&self.engine);
        let session = &self.context.session_id;
        let library = self.library(&engine, session).await?;
        let output = |text, effects| ToolOutput { text, effects, ..ToolOutput::default() };
        let revision = self.revision.as_deref();
        Ok(match &self.action {
            Action::Read(name) => match library.get(name).await?.1 {
                note if note.deleted => output(format!("`{name}` was deleted."), Vec::new()),
                note => output(
                    wording::whole(&note, usize::MAX),
                    vec![Effect::Shown(wording::key(&note))],
                ),
            },
            Action::Search(query) => {
                let hits = library.search(library.files().await?.notes, query, SEARCH_HITS).await?;
                let lines: Vec<_> = hits.iter().map(wording::line).collect();
                let text = if lines.is_empty() {
                    "No note has those words.".into()
                } else {
                    lines.join("\n")
                };
                output(text, Vec::new())
            }
            Action::List(offset) => {
                let page =
                    library.page(&library.files().await?.notes, *offset, INDEX_LINES).await?;
                let (lines, shown) = wording::listing(&page.notes);
                let end = match offset + shown {
                    next if next < page.total => format!("There are more, from offset {next}."),
                    _ => format!("Notes in all: {}.", page.total),
                };
                output(lines + &end, Vec::new())
            }
            Action::Save(name, content) => {
                let saved =
                    library.save(name, content.clone(), Seen::Revision(revision), Some(session));
                let Written { note, effect, .. } = saved.await?;
                let text = format!(
                    "Saved `{name}` in the {} scope, as revision {}.",
                    note.scope, note.revision
                );
                output(
                    text,
                    effect.into_iter().chain([Effect::Shown(wording::key(&note))]).collect(),
                )
            }
            Action::Delete(name) => {
                library.retire(name, revision, session).await?;
                output(format!("Deleted `{name}`. The user can restore it."), Vec::new())
            }
        })
    }

    async fn library<'a>(
        &self,
        engine: &'a Engine,
        session: &SessionId,
    ) -> Result<Library<'a>, EngineError> {
        let (session_id, agent) = (Some(session.clone()), self.agent.clone());
        let place = MemoryPlace { session_id, scope: self.scope, agent, ..MemoryPlace::default() };
        // The call's own environment has the secret variables too.
        let library =
            Library { env: Arc::clone(&self.context.env), ..engine.library(place).await?.0 };
        let is_as_allowed =
            |target: &Target| library.shelves[0].folder.as_deref() == target.resolved.parent();
        if !library.is_on() {
            Err(EngineError::new(ErrorCode::Forbidden, IS_OFF))
        } else if !self.file.as_ref().is_none_or(is_as_allowed) {
            Err(EngineError::new(
                ErrorCode::Conflict,
                "the project's root has moved; make the call again",
            ))
        } else {
            Ok(library)
        }
    }
}
