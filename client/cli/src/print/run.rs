//! The loop of a run. It follows the session's events until the input has ended and every prompt
//! has had its result.

use std::collections::{HashMap, VecDeque};

use clauded_connection::{Connection, SessionEvents};
use clauded_proto::{
    ApiClient, ClientId, ContinueParams, ErrorCode, Event, EventBody, PauseCause, PromptId,
    SeenParams, Session, SessionParams, TimeMs, TurnOutcome,
};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};

use super::asking::Asked;
use super::deferral::is_deferred;
use super::describe::Catalog;
use super::mirror::Mirror;
use super::opening::{Opened, Wishes};
use super::progress::Progress;
use super::prompts::{Sent, Waiting};
use super::result;
use super::stream::Stream;
use super::wire::{Incoming, Wire};
use crate::args::{Args, OutputFormat};
use crate::error::{Error, Result};
use crate::sessions::short_id;
use crate::text::units::now_ms;
use crate::transcript::status;
use crate::{daemon, output};

/// How often the environment is sent to a turn that makes no progress with it.
const KEY_OFFERS: u32 = 3;

pub(super) struct Run<'a> {
    pub args: &'a Args,
    pub connection: Connection,
    pub session: Session,
    pub wishes: Wishes,
    pub wire: &'a mut Wire,
    pub progress: &'a mut Progress,
    pub waiting: VecDeque<Waiting>,
    pub sent: Vec<Sent>,
    /// Whether the session's running turn is one that the run shows.
    pub is_following: bool,
    /// The session's own mode, if the host has changed it. It is put back at the end.
    pub earlier_mode: Option<clauded_proto::PermissionMode>,
    /// The run took a deferred call up at its start, and has had no prompt yet.
    pub began_with_deferred: bool,
    pub stream: Stream,
    pub mirror: Option<Mirror>,
    pub catalog: Option<Catalog>,
    /// What the host has yet to answer, by the id of the request.
    pub asked: HashMap<String, Asked>,
    /// Work that may need the host meanwhile, and so can't be awaited in the loop.
    pub jobs: FuturesUnordered<LocalBoxFuture<'static, Done>>,

    /// The output of a slash command, until its end.
    command_output: String,
    key_offers: u32,
    first_event_at_ms: Option<TimeMs>,
    events: SessionEvents,
}

pub(super) enum Done {
    /// The host's request with this id.
    Control(String, Result<Value>),
    /// Ours.
    Answered(String, std::result::Result<Value, String>),
}

impl<'a> Run<'a> {
    pub(super) fn new(
        args: &'a Args,
        Opened { connection, session, mirror, .. }: &mut Opened,
        wishes: Wishes,
        wire: &'a mut Wire,
        progress: &'a mut Progress,
    ) -> Self {
        Self {
            args,
            events: connection.session_events_after(session.session_id.clone(), session.last_seq),
            connection: connection.clone(),
            session: session.clone(),
            wishes,
            wire,
            progress,
            waiting: VecDeque::new(),
            sent: Vec::new(),
            is_following: false,
            earlier_mode: None,
            began_with_deferred: false,
            stream: Stream::new(),
            mirror: mirror.take(),
            catalog: None,
            asked: HashMap::new(),
            jobs: FuturesUnordered::new(),

            command_output: String::new(),
            key_offers: 0,
            first_event_at_ms: None,
        }
    }

    /// The wire's `stop` ends the input, and interrupts the turn.
    pub(super) async fn until_done(&mut self, first: Option<Incoming>) -> Result<()> {
        self.follow(first).await.map_err(|error| match error {
            Error::Connection(source) if source.code().is_none() && !self.sent.is_empty() => {
                Error::DaemonLeftTurn { source, session: short_id(&self.session.session_id) }
            }
            other => other,
        })
    }

    pub(super) fn streams(&self) -> bool {
        self.args.output_format == Some(OutputFormat::StreamJson)
    }

    pub(super) fn id(&self) -> SessionParams {
        SessionParams { session_id: self.session.session_id.clone() }
    }

    pub(super) fn client_id(&self) -> Option<ClientId> {
        self.wishes.shape.client.as_ref().map(|client| client.client_id.clone())
    }

    /// Gives a prompt its result.
    pub(super) async fn conclude(&mut self, outcome: &TurnOutcome) -> Result<()> {
        let ended =
            |id: &PromptId| *id == outcome.prompt_id || outcome.steered_prompt_ids.contains(id);
        let is_foreign = outcome.started && !self.sent.iter().any(|sent| ended(&sent.id));
        self.sent.retain(|sent| !ended(&sent.id));
        let printed = std::mem::take(&mut self.command_output);
        let is_aside =
            self.progress.is_open && self.progress.prompt_id.as_ref() != Some(&outcome.prompt_id);
        let aside = if is_aside && !outcome.started {
            Some(self.progress.aside(outcome, printed))
        } else {
            self.progress.end(outcome);
            if !printed.is_empty() {
                self.progress.answer = printed;
            }
            None
        };
        if outcome.started {
            self.update_mirror().await;
        }
        if !self.streams() {
            return Ok(());
        }
        self.open_turn().await?;
        let progress = aside.as_ref().unwrap_or(self.progress);
        let mut result = result::object(progress, progress.failure().as_deref());
        result["queued_turn_count"] = (self.waiting.len() + self.sent.len()).into();
        if is_foreign {
            result["origin"] = json!({ "kind": "unclassified" });
        }
        self.wire.push(result);
        self.stream.owes_init = aside.is_none();
        Ok(())
    }

    async fn follow(&mut self, first: Option<Incoming>) -> Result<()> {
        // A prompt of the command line joins the turn instead.
        if self.waiting.is_empty() && self.deferred_turn().is_some() {
            self.take_up_deferred().await?;
            self.began_with_deferred = true;
        }
        if let Some(message) = first {
            self.take_input(message, true).await?;
        }
        // A program that has died may have left these.
        for approval in self.session.approvals.clone() {
            self.ask_approver(approval.approval_id, approval.request).await?;
        }
        let (stop, mut is_stopping) = (self.wire.stop.clone(), false);
        loop {
            self.send_next().await?;
            self.tell_state();
            self.wire.flush().await?;
            let is_listening = self.wire.is_listening();
            if !is_listening && self.sent.is_empty() && self.jobs.is_empty() {
                // It may have been renamed since its last turn.
                if self.progress.has_prompted {
                    self.update_mirror().await;
                }
                return Ok(());
            }
            tokio::select! {
                () = stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.waiting.clear();
                    self.jobs.clear();
                    self.interrupt().await?;
                    self.end_input().await?;
                }
                message = self.wire.next(), if is_listening => match message {
                    Some(Ok(message)) => self.take_input(message, false).await?,
                    // What its sender meant is unknown, so nothing goes on without it.
                    Some(Err(error)) => return self.interrupt().await.and(Err(error)),
                    None => self.end_input().await?,
                },
                event = self.events.next() => {
                    let event = event.ok_or(Error::SessionDeleted)??;
                    self.mark_if_missed(&event).await;
                    self.take_event(event).await?;
                }
                event = self.stream.agents.next() => self.show_agents(event).await?,
                Some(done) = self.jobs.next() => match done {
                    Done::Control(request_id, outcome) => self.wire.respond(&request_id, outcome),
                    Done::Answered(request_id, outcome) => self.take_answer(&request_id, outcome).await?,
                },
                state = self.connection.state_changed() => {
                    status::outage(&state).inspect(|outage| output::note(outage));
                }
            }
        }
    }

    /// A quick turn ends before anyone is attached, and would stay unread.
    async fn mark_if_missed(&mut self, event: &Event) {
        let attached_by_ms = *self.first_event_at_ms.get_or_insert_with(now_ms);
        if matches!(event.body, EventBody::TurnCompleted(_)) && event.time_ms <= attached_by_ms {
            let seen = SeenParams { session_id: event.session_id.clone(), seq: event.seq };
            let _ = self.connection.session_seen(seen).await;
        }
    }

    async fn take_input(&mut self, message: Incoming, is_first: bool) -> Result<()> {
        match message {
            Incoming::User(message) => self.take_message(message).await?,
            Incoming::ControlRequest { request_id, request } => {
                self.control(request_id, request, is_first).await
            }
            Incoming::ControlResponse { response } => {
                self.take_answer(&response.request_id.clone(), response.outcome()).await?;
            }
            Incoming::Other => {}
        }
        Ok(())
    }

    async fn take_event(&mut self, event: Event) -> Result<()> {
        if self.args.headless.debug {
            output::note(output::json_line(&event)?);
        }
        self.session.apply(&event);
        let is_sent = |id: &PromptId| self.sent.iter().any(|sent| sent.id == *id);
        let mut ended = None;
        match &event.body {
            // A program also sees the turns that others start in its session.
            EventBody::TurnStarted { prompt_id }
                if is_sent(prompt_id) || self.args.headless.is_duplex() =>
            {
                self.is_following = true;
                self.progress.begin(prompt_id.clone());
            }
            EventBody::TurnResumed if self.args.headless.is_duplex() && !self.is_following => {
                if let Some(turn) = &self.session.turn {
                    self.follow_again(turn.prompt_id.clone());
                }
            }
            EventBody::TurnCompleted(outcome) => {
                let was_followed = outcome.started && self.is_following;
                let has_ours =
                    outcome.steered_prompt_ids.iter().chain([&outcome.prompt_id]).any(is_sent);
                ended = (was_followed || has_ours).then_some(outcome);
            }
            EventBody::CommandCompleted { prompt_id, text } if is_sent(prompt_id) => {
                self.command_output.clone_from(text);
            }
            EventBody::SessionUpdated(changes)
                if changes.permission_mode.is_some() && self.is_following =>
            {
                self.wishes.mode = changes.permission_mode;
            }
            EventBody::ReplyCompleted(_) if self.is_following => self.key_offers = 0,
            _ => {}
        }
        self.progress.take_in(&event, self.is_following);
        if let Some(mirror) = &mut self.mirror {
            mirror.take_in(&event);
        }
        if self.streams() {
            self.show(&event).await?;
        }
        self.pass_on(&event).await?;
        if let Some(outcome) = ended {
            self.is_following &= !outcome.started;
            self.conclude(outcome).await?;
        }

        if matches!(event.body, EventBody::ToolCompleted(_)) && self.is_following {
            self.update_mirror().await;
        }
        if let Some(turn) = self.session.turn.as_ref().filter(|_| is_deferred(&self.session)) {
            match &event.body {
                EventBody::TurnPaused(pause) if self.is_following => {
                    output::note(&pause.message);
                    return self.conclude_deferred(turn.prompt_id.clone()).await;
                }
                // The run has taken the turn up, or has nothing that waits for it.
                _ if self.is_following || self.sent.is_empty() => return Ok(()),
                _ => {}
            }
        }

        let waits = self.has_to_wait(&event).await?;
        if waits {
            output::note("the session is busy, so the prompt waits for its turn");
        }
        if waits || matches!(event.body, EventBody::TurnPaused(_)) {
            self.get_past_pause().await?;
        }
        Ok(())
    }

    /// Whether this queues our prompt behind another's turn. Only the daemon knows which commands
    /// run beside one.
    async fn has_to_wait(&self, event: &Event) -> Result<bool> {
        let ours = self.sent.first().filter(|sent| event.seq == Some(sent.queued_at));
        let Some(ours) = ours.filter(|_| self.session.turn.is_some()) else { return Ok(false) };
        if !matches!(event.body, EventBody::PromptQueued { command: Some(_), .. }) {
            return Ok(true);
        }
        let queue = self.connection.session_get(self.id()).await?.queue;
        Ok(queue.iter().any(|prompt| prompt.prompt_id == ours.id))
    }

    /// Brings the key to a turn that lost it. Any other pause needs a person, and there is none.
    async fn get_past_pause(&mut self) -> Result<()> {
        let Some(pause) = self.session.turn.as_ref().and_then(|turn| turn.pause.as_ref()) else {
            return Ok(());
        };
        let session_id = self.session.session_id.clone();
        let paused =
            |message| Error::Paused { message, session: short_id(&self.session.session_id) };
        let has_key_to_offer = self.key_offers < KEY_OFFERS && !crate::host::withholds_env();
        if pause.cause != PauseCause::KeyNeeded || !has_key_to_offer {
            return Err(paused(pause.message.clone()));
        }
        self.key_offers += 1;
        output::note("the daemon restarted without the key; sending it again");
        let params = ContinueParams { session_id, env: Some(daemon::environment()) };
        match until_heard(|| self.connection.session_continue(params.clone())).await {
            Ok(_) => Ok(()),
            // Another client was quicker.
            Err(error) if error.code() == Some(ErrorCode::Conflict) => Ok(()),
            Err(clauded_connection::Error::Api(refusal)) => Err(paused(refusal.message)),
            Err(error) => Err(error.into()),
        }
    }
}

/// For a call that does no harm when it is sent again after a lost connection.
pub(crate) async fn until_heard<
    T,
    F: Future<Output = std::result::Result<T, clauded_connection::Error>>,
>(
    call: impl Fn() -> F,
) -> F::Output {
    loop {
        match call().await {
            Err(clauded_connection::Error::Lost) => {}
            outcome => return outcome,
        }
    }
}
