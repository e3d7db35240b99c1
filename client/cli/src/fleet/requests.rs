//! What the fleet view asks of the daemon.

use std::path::PathBuf;

use clauded_connection::Connection;
use clauded_proto::{
    AnswerParams, ApiClient, ContinueParams, CreateParams, ErrorCode, EventsParams,
    InterruptParams, PromptParams, Recap, RecapParams, SeenParams, SessionId, SessionParams,
    TaskStopParams, UpdateParams,
};

use super::background;
use crate::error::Result;
use crate::text::Paragraph;
use crate::transcript::{Detail, Transcript};
use crate::{daemon, sessions, trust};

const PEEKED_EVENTS: u32 = 60;

#[derive(Clone)]
pub(super) enum Action {
    Answer(AnswerParams),
    Reply(SessionId, String),
    Stop(SessionId),
    Retry(SessionId),
    /// Up to this event.
    MarkRead(SessionId, u64),
    Archive(SessionId),
    Start(Start),
}

#[derive(Clone)]
pub(super) struct Start {
    pub cwd: PathBuf,
    pub prompt: String,
    /// `None` until the user has been asked, if there is a reason to.
    pub in_worktree: Option<bool>,
}

pub(super) struct Outcome {
    pub action: Action,
    pub result: Result<Done>,
}

pub(super) enum Done {
    Fine,
    /// With what the user should know about it.
    Started(SessionId, Vec<String>),
    /// Nothing was started, since the session with this title is at work there.
    CheckoutInUse(String),
}

pub(super) enum Look {
    Tail(SessionId),
    Recap(SessionId),
}

/// What could not be read is left out, and asked for again when the session changes.
pub(super) enum Sight {
    Tail(SessionId, Vec<Paragraph>),
    Recap(SessionId, Option<Recap>),
}

impl Outcome {
    /// For when the view has gone.
    pub(super) fn failure(&self) -> Option<String> {
        match &self.result {
            Ok(Done::CheckoutInUse(_)) => {
                Some("no session was started, as the checkout is in use".into())
            }
            result => result.as_ref().err().map(ToString::to_string),
        }
    }
}

pub(super) async fn act(connection: &Connection, action: Action) -> Outcome {
    Outcome { result: carry_out(connection, action.clone()).await, action }
}

pub(super) async fn look(connection: &Connection, look: Look) -> Sight {
    match look {
        Look::Tail(id) => Sight::Tail(id.clone(), tail(connection, id).await),
        Look::Recap(id) => Sight::Recap(
            id.clone(),
            connection.session_recap(RecapParams { session_id: id, limit: None }).await.ok(),
        ),
    }
}

/// The end of a session's transcript. Reading it does not count as being attached.
pub(super) async fn tail(connection: &Connection, session_id: SessionId) -> Vec<Paragraph> {
    let before_seq = Some(u32::MAX.into());
    let params =
        EventsParams { session_id, after_seq: None, before_seq, limit: Some(PEEKED_EVENTS) };
    let mut transcript = Transcript::new(Detail::Folded);
    for event in connection.session_events(params).await.iter().flat_map(|page| &page.events) {
        transcript.apply(event);
    }
    transcript.flush();
    transcript.take_finished().into_iter().filter(|line| !line.is_blank()).collect()
}

async fn carry_out(connection: &Connection, action: Action) -> Result<Done> {
    match action {
        Action::Answer(params) => _ = connection.approval_answer(params).await?,
        Action::Reply(session_id, text) => {
            // This shell's variables and endpoint may be another project's, so only a session that
            // never had a key gets them.
            let prompt = || sessions::prompt_params(session_id.clone(), text.clone());
            let seq = match connection.session_prompt(PromptParams { env: None, ..prompt() }).await
            {
                Err(error) if error.code() == Some(ErrorCode::MissingKey) => {
                    connection.session_prompt(prompt()).await?.seq
                }
                stored => stored?.seq,
            };
            // The prompt is stored, and must not be offered for sending again.
            let _ = connection.session_seen(SeenParams { session_id, seq: Some(seq) }).await;
        }
        Action::Stop(session_id) => stop(connection, session_id).await?,
        Action::Retry(session_id) => {
            // A turn that is only held up keeps the variables that it has.
            let session =
                connection.session_get(SessionParams { session_id: session_id.clone() }).await?;
            let is_going = session.turn.is_some_and(|turn| turn.pause.is_none());
            let env = (!is_going).then(daemon::environment);
            connection.session_continue(ContinueParams { session_id, env }).await?;
        }
        Action::MarkRead(session_id, seq) => {
            connection.session_seen(SeenParams { session_id, seq: Some(seq) }).await?;
        }
        Action::Archive(session_id) => {
            connection
                .session_update(UpdateParams {
                    archived: Some(true),
                    ..UpdateParams::new(session_id)
                })
                .await?;
        }
        Action::Start(start) => return begin(connection, start).await,
    }
    Ok(Done::Fine)
}

/// Takes the queue back first, which would otherwise start as the turn ends.
async fn stop(connection: &Connection, session_id: SessionId) -> Result<()> {
    let session = connection.session_get(SessionParams { session_id: session_id.clone() }).await?;
    for prompt_id in
        session.queue.into_iter().rev().map(|prompt| Some(prompt.prompt_id)).chain([None])
    {
        let params =
            InterruptParams { session_id: session_id.clone(), prompt_id, only_if_queued: false };
        connection.session_interrupt(params).await?;
    }
    for task in session.tasks.into_iter().filter(|task| task.agent_id.is_some()) {
        // It may have ended with the turn.
        let _ = connection
            .task_stop(TaskStopParams { session_id: session_id.clone(), task_id: task.task_id })
            .await;
    }
    Ok(())
}

async fn begin(connection: &Connection, Start { cwd, prompt, in_worktree }: Start) -> Result<Done> {
    if in_worktree.is_none()
        && let Some(title) = background::neighbour(connection, &cwd).await?
    {
        return Ok(Done::CheckoutInUse(title));
    }
    let worktree = (in_worktree == Some(true)).then(String::new);
    let create =
        CreateParams { cwd, worktree, env: Some(daemon::environment()), ..CreateParams::default() };
    let session =
        background::start(connection, create, |id| sessions::prompt_params(id, prompt)).await?;
    Ok(Done::Started(session.session_id.clone(), trust::notices(connection, &session).await))
}
