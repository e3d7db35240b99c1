//! What the chat only asks about. A lookup changes nothing, so a newer one may replace it.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, BlobParams, ChatSetup, Check, CheckParams, Checklist, ChecklistId, ChecklistParams,
    CommandInfo, CompleteParams, ContentBlock, Event, EventBody, EventsParams, HistoryParams,
    RewindParams, RewindResponse, RewindScope, SessionId, SessionParams, SettingsParams,
    StatusLineParams, StatusLineResponse, limits,
};

use super::{history, images};
use crate::commands::rewind::Timeline;
use crate::commands::tree::Tree;
use crate::daemon;
use crate::error::Error;

/// The pager starts at the end, and goes back this far.
const PAGER_EVENTS: usize = 3000;
/// Of results that the model got only a part of, from the latest back.
const PAGER_RESULT_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Lookup {
    Setup,
    Commands,
    Files(String),
    /// For Up and Down.
    History(std::path::PathBuf),
    Search(std::path::PathBuf, String),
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
}

pub(super) enum Found {
    Setup(ChatSetup),
    Commands(Vec<CommandInfo>),
    /// Each of these two with its query.
    Files(String, Vec<String>),
    Prompts(String, Vec<String>),
    History(Vec<String>),
    StatusLine(StatusLineResponse),
    /// In base64, or why there is none.
    Image(Result<String, String>),
    Checks(Vec<Check>),
    Checklist(Checklist),
    Tree(Box<Tree>),
    Timeline(Timeline),
    RewindPreview(u64, RewindResponse),
    Transcript(Vec<Event>),
    /// It needs a session, and there is none yet.
    Nothing,
}

impl Lookup {
    pub(super) async fn perform(
        self,
        connection: &Connection,
        subject: SettingsParams,
    ) -> Result<Found, Error> {
        let history = |cwd, query| {
            connection.history_list(HistoryParams {
                cwd,
                query,
                limit: Some(history::ENTRIES as u32),
            })
        };
        Ok(match (self, subject.session_id.clone()) {
            (Self::Setup, _) => Found::Setup(connection.chat_setup(subject).await?),
            (Self::Commands, _) => {
                Found::Commands(connection.command_list(subject).await?.commands)
            }
            (Self::Files(query), _) => {
                let found =
                    connection.file_complete(CompleteParams { subject, query: query.clone() });
                Found::Files(query, found.await?.paths)
            }
            (Self::History(cwd), _) => Found::History(history(cwd, None).await?.prompts),
            (Self::Search(cwd, query), _) => {
                Found::Prompts(query.clone(), history(cwd, Some(query)).await?.prompts)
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
            (Self::Transcript, Some(id)) => Found::Transcript(whole_events(connection, id).await?),
        })
    }
}

/// The latest events, each result with all of its text.
async fn whole_events(connection: &Connection, session_id: SessionId) -> Result<Vec<Event>, Error> {
    let last_seq =
        connection.session_get(SessionParams { session_id: session_id.clone() }).await?.last_seq;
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
