//! What the chat only asks about. A lookup changes nothing, so a newer one may replace it.

use std::collections::HashMap;
use std::path::PathBuf;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, Base64Source, BlobParams, CallId, CallOutputParams, ChatSetup, Check, CheckParams,
    Checklist, ChecklistId, ChecklistParams, CommandInfo, CompleteParams, ContentBlock, Event,
    EventBody, EventsParams, HistoryParams, HistoryResponse, PromptBlock, PromptEvent, Recap,
    RecapParams, RewindParams, RewindResponse, RewindScope, Session, SessionId, SessionParams,
    SettingsParams, StatusLineParams, StatusLineResponse, TaskId, TaskOutputParams, limits,
};

use super::{history, images};
use crate::commands::rewind::Timeline;
use crate::commands::tree::Tree;
use crate::daemon;
use crate::error::Error;
use crate::transcript::as_typed;

/// The pager starts at the end, and goes back this far.
const PAGER_EVENTS: usize = 3000;
/// Of results that the model got only a part of, from the latest back. Background commands get as much.
const PAGER_RESULT_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Lookup {
    Setup,
    Commands,
    /// The commands, to be listed.
    Help,
    Files(String),
    /// For an entry of the history.
    Images(PromptEvent),
    Recap,
    Search(PathBuf, String),
    StatusLine {
        vim_mode: Option<&'static str>,
        columns: usize,
    },
    ClipboardImage,
    Doctor,
    Checklist,
    Tree,
    Timeline,
    RewindPreview(u64),
    Transcript,
    TaskOutput(TaskId),
}

pub(super) enum Found {
    Setup(ChatSetup),
    Commands(Vec<CommandInfo>),
    Help(Vec<CommandInfo>),
    /// Each of these two with its query.
    Files(String, Vec<String>),
    Prompts(String, HistoryResponse),
    Images(PromptEvent, Vec<PromptBlock>),
    Recap(Recap),
    StatusLine(StatusLineResponse),
    /// In base64, or why there is none.
    Image(Result<String, String>),
    Checks(Vec<Check>),
    Checklist(Checklist),
    Tree(Box<Tree>),
    Timeline(Timeline),
    RewindPreview(u64, RewindResponse),
    Transcript {
        events: Vec<Event>,
        /// The output of its background commands, and of those that the turn waits for.
        tasks: HashMap<TaskId, String>,
        calls: HashMap<CallId, String>,
    },
    TaskOutput(String),
    /// It needs a session, and there is none yet.
    Nothing,
}

impl Lookup {
    pub(super) async fn perform(
        self,
        connection: &Connection,
        subject: SettingsParams,
    ) -> Result<Found, Error> {
        Ok(match (self, subject.session_id.clone()) {
            (Self::Setup, _) => Found::Setup(connection.chat_setup(subject).await?),
            (Self::Commands, _) => {
                Found::Commands(connection.command_list(subject).await?.commands)
            }
            (Self::Help, _) => Found::Help(connection.command_list(subject).await?.commands),
            (Self::Files(query), _) => {
                let found =
                    connection.file_complete(CompleteParams { subject, query: query.clone() });
                Found::Files(query, found.await?.paths)
            }
            (Self::Images(event), _) => {
                let (_, images) = stored_prompt(connection, &event).await?;
                Found::Images(event, images)
            }
            (Self::Search(cwd, query), _) => {
                Found::Prompts(query.clone(), prompt_history(connection, cwd, Some(query)).await?)
            }
            (Self::StatusLine { vim_mode, columns }, _) => {
                let (vim_mode, columns) = (vim_mode.map(str::to_owned), columns.try_into().ok());
                Found::StatusLine(
                    connection
                        .statusline_run(StatusLineParams { subject, vim_mode, columns })
                        .await?,
                )
            }
            (Self::ClipboardImage, _) => Found::Image(images::from_clipboard().await),
            (Self::Doctor, _) => {
                let params = CheckParams {
                    cwd: daemon::working_directory().ok(),
                    env: Some(daemon::environment()),
                };
                Found::Checks(connection.daemon_check(params).await?.checks)
            }
            (_, None) => Found::Nothing,
            (Self::Checklist, Some(id)) => {
                let list = |list| connection.checklist_list(ChecklistParams { list });
                let used = list(ChecklistId::Session(id.clone())).await?;
                // TodoWrite keeps to the session's own list, also beside a shared one.
                let own = ChecklistId::Own(id);
                Found::Checklist(if used.items.is_empty() && used.list != own {
                    list(own).await?
                } else {
                    used
                })
            }
            (Self::Recap, Some(session_id)) => Found::Recap(
                connection.session_recap(RecapParams { session_id, limit: None }).await?,
            ),
            (Self::Tree, Some(id)) => Found::Tree(Tree::fetch(connection, &id).await?.into()),
            (Self::Timeline, Some(session_id)) => {
                let session = connection.session_get(SessionParams { session_id }).await?;
                Found::Timeline(Timeline::read(connection, &session).await?)
            }
            (Self::RewindPreview(to_seq), Some(session_id)) => {
                let params =
                    RewindParams { session_id, to_seq, scope: RewindScope::Both, preview: true };
                Found::RewindPreview(to_seq, connection.session_rewind(params).await?)
            }
            (Self::Transcript, Some(session_id)) => {
                let session = connection.session_get(SessionParams { session_id }).await?;
                let events = whole_events(connection, &session).await?;
                let tasks = task_outputs(connection, &session.session_id, &events).await;
                Found::Transcript { events, tasks, calls: call_outputs(connection, &session).await }
            }
            (Self::TaskOutput(task_id), Some(session_id)) => {
                let params = TaskOutputParams { session_id, task_id };
                Found::TaskOutput(connection.task_output(params).await?.text)
            }
        })
    }
}

pub(super) async fn prompt_history(
    connection: &Connection,
    cwd: PathBuf,
    query: Option<String>,
) -> Result<HistoryResponse, clauded_connection::Error> {
    let limit = Some(history::ENTRIES as u32);
    connection.history_list(HistoryParams { cwd, query, limit }).await
}

/// Its text as it was typed, and its images.
pub(super) async fn stored_prompt(
    connection: &Connection,
    PromptEvent { session_id, seq }: &PromptEvent,
) -> Result<(String, Vec<PromptBlock>), clauded_connection::Error> {
    let (after_seq, limit) = (Some(seq.saturating_sub(1)), Some(1));
    let params =
        EventsParams { session_id: session_id.clone(), after_seq, before_seq: None, limit };
    let event = connection.session_events(params).await?.events.pop();
    let Some(EventBody::PromptQueued { mut content, command, .. }) = event.map(|it| it.body) else {
        return Ok(Default::default());
    };
    let mut images = Vec::new();
    for block in &content {
        let Some(media) = block.media() else { continue };
        let params = BlobParams { session_id: session_id.clone(), blob_id: media.blob_id.clone() };
        let source = Base64Source { data: connection.blob_get(params).await?.data };
        images.push(match block {
            ContentBlock::Document(_) => PromptBlock::Document { source },
            _ => PromptBlock::Image { source },
        });
    }
    content.retain(|block| block.media().is_none());
    Ok((as_typed(&content, command.as_deref()), images))
}

/// The latest events, each result with all of its text.
async fn whole_events(connection: &Connection, session: &Session) -> Result<Vec<Event>, Error> {
    let Session { session_id, last_seq, .. } = session;
    let (mut events, mut before_seq) = (Vec::new(), Some(last_seq + 1));
    while events.len() < PAGER_EVENTS && before_seq > Some(1) {
        let limit = Some(limits::PAGE_ITEMS);
        let params =
            EventsParams { session_id: session_id.clone(), after_seq: None, before_seq, limit };
        let page = connection.session_events(params).await?.events;
        before_seq = page.first().and_then(|event| event.seq);
        events.splice(..0, page);
    }
    let mut bytes = 0;
    for event in events.iter_mut().rev() {
        if let EventBody::ToolCompleted(result) = &mut event.body
            && let Some(blob_id) = result.full_result.take_if(|_| bytes < PAGER_RESULT_BYTES)
        {
            let blob =
                connection.blob_get(BlobParams { session_id: session_id.clone(), blob_id }).await?;
            let whole = BASE64_STANDARD.decode(blob.data).unwrap_or_default();
            bytes += whole.len();
            result.content = vec![ContentBlock::text(String::from_utf8_lossy(&whole))];
        }
    }
    Ok(events)
}

/// Calls that are no commands are left out, and so is one that has just ended.
async fn call_outputs(connection: &Connection, session: &Session) -> HashMap<CallId, String> {
    let mut outputs = HashMap::new();
    for call in session.turn.iter().flat_map(|turn| &turn.calls).filter(|it| it.name == "Bash") {
        let (session_id, call_id) = (session.session_id.clone(), call.call_id.clone());
        if let Ok(output) = connection.call_output(CallOutputParams { session_id, call_id }).await {
            outputs.insert(call.call_id.clone(), output.text);
        }
    }
    outputs
}

/// What is not there is left out. A fork has only the events of its source's commands.
async fn task_outputs(
    connection: &Connection,
    id: &SessionId,
    events: &[Event],
) -> HashMap<TaskId, String> {
    let (mut outputs, mut bytes) = (HashMap::new(), 0);
    for event in events.iter().rev() {
        if let EventBody::TaskStarted(task) = &event.body
            && task.agent_id.is_none()
            && bytes < PAGER_RESULT_BYTES
        {
            let params = TaskOutputParams { session_id: id.clone(), task_id: task.task_id.clone() };
            let Ok(output) = connection.task_output(params).await else { continue };
            bytes += output.text.len();
            outputs.insert(task.task_id.clone(), output.text);
        }
    }
    outputs
}
