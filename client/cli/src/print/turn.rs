//! Following one prompt to the end of its turn.

use std::collections::{BTreeMap, HashMap};

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CallId, ContinueParams, ErrorCode, Event, EventBody, PauseCause, PromptId,
    PromptParams, Reply, ReplyBlock, RequestCause, Session, SessionId, ToolOutcome, TurnOutcome,
    Usage, one_line, plain_text,
};
use futures_util::StreamExt;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::sessions::short_id;
use crate::text::units::now_ms;
use crate::transcript::status;
use crate::{daemon, output};

/// How often the environment is sent to a turn that makes no progress with it.
const KEY_OFFERS: u32 = 3;
const DENIAL_CHARS: usize = 300;

/// What is known of the turn, however far it got.
#[derive(Default)]
pub(super) struct Progress {
    pub session_id: Option<SessionId>,
    pub prompt_id: Option<PromptId>,
    /// The text of the last reply, and of those that it continues.
    pub answer: String,
    pub stop_reason: Option<String>,
    pub replies: u32,
    pub usage_by_model: BTreeMap<String, Usage>,
    pub outcome: Option<TurnOutcome>,
}

pub(super) struct Turn<'a> {
    connection: Connection,
    session: Session,
    prompt_id: PromptId,
    progress: &'a mut Progress,
    /// The calls of the last reply, to name one that is denied.
    calls: HashMap<CallId, String>,
    key_offers: u32,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        connection: &Connection,
        session: Session,
        prompt_id: PromptId,
        progress: &'a mut Progress,
    ) -> Self {
        let connection = connection.clone();
        Self { connection, session, prompt_id, progress, calls: HashMap::new(), key_offers: 0 }
    }

    pub(super) fn was_accepted(&self) -> bool {
        self.progress.prompt_id.is_some()
    }

    /// Sends the prompt, tells `accepted` once it is stored, and returns when its turn has ended.
    pub(super) async fn run(
        &mut self,
        prompt: PromptParams,
        accepted: oneshot::Sender<()>,
    ) -> Result<()> {
        let queued_at = self.connection.session_prompt(prompt).await?.seq;
        self.progress.prompt_id = Some(self.prompt_id.clone());
        let _ = accepted.send(());
        self.follow(queued_at).await.map_err(|error| match error {
            Error::Connection(source) if source.code().is_none() => {
                Error::DaemonLeftTurn { source, session: short_id(&self.session.session_id) }
            }
            other => other,
        })
    }

    async fn follow(&mut self, queued_at: u64) -> Result<()> {
        let Session { session_id, last_seq, .. } = &self.session;
        let mut events = self.connection.session_events_after(session_id.clone(), *last_seq);
        while self.progress.outcome.is_none() {
            let event = tokio::select! {
                event = events.next() => event.ok_or(Error::SessionDeleted)??,
                state = self.connection.state_changed() => {
                    status::outage(&state).inspect(|outage| output::note(outage));
                    continue;
                }
            };
            self.session.apply(&event);
            self.take_in(&event);
            if event.seq == Some(queued_at) && self.session.turn.is_some() {
                output::note("the session is busy, so the prompt waits for its turn");
            }
            if event.seq == Some(queued_at) || matches!(event.body, EventBody::TurnPaused(_)) {
                self.get_past_pause().await?;
            }
        }
        Ok(())
    }

    fn take_in(&mut self, event: &Event) {
        let is_ours =
            self.session.turn.as_ref().is_some_and(|turn| turn.prompt_id == self.prompt_id);
        match &event.body {
            EventBody::TurnCompleted(outcome) if outcome.prompt_id == self.prompt_id => {
                self.progress.outcome = Some(outcome.clone());
            }
            EventBody::Notice { text } => output::note(text),
            EventBody::RequestStatus { status: Some(request) } => {
                status::delay(request, now_ms()).inspect(|delay| output::note(delay));
            }
            EventBody::ApprovalRequested { .. } if !is_ours => {
                output::note("the turn before this one waits for `claudectl approvals`");
            }
            EventBody::ReplyCompleted(reply) if is_ours => self.add_reply(reply),
            EventBody::ToolCompleted(result)
                if is_ours && result.outcome == ToolOutcome::Denied =>
            {
                let input = self.calls.remove(&result.call_id).unwrap_or_default();
                let why = one_line(&plain_text(&result.content), DENIAL_CHARS);
                output::note(format!("denied {} {input}: {why}", result.name));
            }
            _ => {}
        }
    }

    fn add_reply(&mut self, reply: &Reply) {
        self.key_offers = 0;
        self.calls.clear();
        for block in &reply.blocks {
            if let ReplyBlock::ToolCall { call_id, input, .. } = block {
                self.calls.insert(call_id.clone(), one_line(&input.to_string(), DENIAL_CHARS));
            }
        }
        let progress = &mut *self.progress;
        if !matches!(reply.cause, RequestCause::OutputLimit | RequestCause::PausedReply) {
            progress.answer.clear();
        }
        progress.answer.push_str(&reply.text());
        progress.stop_reason = Some(reply.stop_reason.clone());
        progress.replies += 1;
        *progress.usage_by_model.entry(reply.model.clone()).or_insert(Usage::ZERO) += reply.usage;
    }

    /// Brings the key to a turn that lost it. Any other pause needs a person, and there is none.
    async fn get_past_pause(&mut self) -> Result<()> {
        let Some(pause) = self.session.turn.as_ref().and_then(|turn| turn.pause.as_ref()) else {
            return Ok(());
        };
        let session_id = self.session.session_id.clone();
        let paused =
            |message| Error::Paused { message, session: short_id(&self.session.session_id) };
        if pause.cause != PauseCause::KeyNeeded || self.key_offers == KEY_OFFERS {
            return Err(paused(pause.message.clone()));
        }
        self.key_offers += 1;
        output::note("the daemon restarted without the key; sending it again");
        let params = ContinueParams { session_id, env: Some(daemon::environment()) };
        loop {
            return match self.connection.session_continue(params.clone()).await {
                Ok(_) => Ok(()),
                Err(clauded_connection::Error::Lost) => continue,
                // Another client was quicker.
                Err(error) if error.code() == Some(ErrorCode::Conflict) => Ok(()),
                Err(clauded_connection::Error::Api(refusal)) => Err(paused(refusal.message)),
                Err(error) => Err(error.into()),
            };
        }
    }
}
