//! The one owner of a session. It waits for something to happen, appends what follows from it,
//! commits, and only then answers, publishes and acts.

mod answers;
mod asides;
mod attending;
mod calls;
mod commands;
mod compacting;
mod conducting;
mod connections;
mod deciding;
mod deferring;
mod delegating;
mod embedding;
mod environment;
mod failures;
mod files;
mod goal;
mod hooks;
mod leaving;
mod lifecycle;
mod loading;
mod mail;
mod monitors;
mod reporting;
mod request;
mod reshaping;
mod rewind;
mod run_limits;
mod scheduling;
mod server_requests;
mod servers;
mod serving;
mod skills;
mod slash;
mod visits;
mod workflows;

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use clauded_model::{Endpoint, Prefix};
use clauded_proto::{
    ApprovalId, BlobId, CallId, Env, ErrorCode, EventBody, PromptId, RequestCause, RequestStatus,
    SessionId, SessionStatus, TaskId, ToolOutcome, TurnEnd,
};
use clauded_tools::{TaskEnd, TaskHandle, ToolError, ToolOutput};
pub(crate) use commands::{Command, Reply};
pub(crate) use connections::Connection;
use futures_util::FutureExt;
pub(crate) use server_requests::McpCommand;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::agents::tree::{Terms, Tree};
use crate::feed::Feed;
use crate::log::family::AgentRecord;
use crate::log::hooks::Running;
use crate::log::record::{Ending, Record};
use crate::log::{Log, Stage, Step, Stored};
use crate::permissions::Permissions;
use crate::{Engine, EngineError, notes};

const FIRST_COMMIT_RETRY: Duration = Duration::from_millis(250);
const LAST_COMMIT_RETRY: Duration = Duration::from_secs(8);

pub(crate) type Mailbox = mpsc::Receiver<Box<Command>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Start {
    Normal,
    AfterPanic,
}

pub(crate) struct Actor {
    engine: Arc<Engine>,
    log: Log,
    feed: Arc<Feed>,
    /// For commands: the stored variables and the secret ones.
    env: Arc<Env>,
    /// For MCP servers: without what hooks add, which would keep sessions from sharing them.
    servers_env: Arc<Env>,
    /// The current epoch's, with the blob that it came from.
    prefix: Option<(BlobId, Prefix)>,
    /// As they were last read.
    permissions: Option<Arc<Permissions>>,
    /// Found by a preparation, for the request that follows it.
    endpoint: Option<(String, Endpoint)>,
    /// The model request, its preparation, or the judge's. There is one at most.
    exchange: Option<request::Exchange>,
    calls: HashMap<CallId, calls::RunningCall>,
    tasks: BTreeMap<TaskId, TaskHandle>,
    /// Sandboxed commands that wait to hear whether they may reach a host.
    connections: HashMap<ApprovalId, oneshot::Sender<connections::Permit>>,
    serving: servers::Serving,
    /// MCP servers that wait for a person's answer.
    elicitations: HashMap<ApprovalId, oneshot::Sender<serde_json::Value>>,
    /// Held by an agent, and by a root that has started one.
    tree: Option<Arc<Tree>>,
    /// For an agent: those that it has brought into its log.
    terms: Option<Arc<Terms>>,
    /// Letters may be waiting in the store.
    has_mail: bool,
    /// Held by a workflow's run.
    conductor: Option<Box<conducting::Conductor>>,
    asides: asides::Asides,
    hooks: hooks::Hooks,
    jobs: JoinSet<Done>,
    jobs_started: u64,
    /// Work that may begin once the records that announce it are on disk.
    launches: Vec<Launch>,
    /// Callers who are answered once their records are on disk.
    acknowledgements: Vec<commands::Acknowledgement>,
    closing: Option<lifecycle::Closing>,
}

enum Launch {
    Request(RequestCause),
    Status(RequestStatus),
    Call(calls::Allowed),
    Hooks(Box<hooks::Planned>),
    HooksAnswer(Box<crate::hooks::Answer>, Reply<crate::hooks::Answer>),
}

/// The end of a job that ran beside the actor. `None` means that it panicked.
enum Done {
    Call { job: u64, output: Box<Option<Result<ToolOutput, ToolError>>> },
    Task { adopted: Box<monitors::Adopted>, end: Option<TaskEnd> },
    Script(u64, Box<Option<Result<crate::workflows::script::News, String>>>),
    Connection(ApprovalId),
    Hooks(hooks::Ended),
    Elicitation(ApprovalId),
    Aside(asides::Aside, Option<asides::AsideEnd>),
}

impl Actor {
    /// Returns `Ok` once it has left the register, or the daemon stops.
    pub(crate) async fn run(
        engine: &Arc<Engine>,
        id: &SessionId,
        mailbox: &mut Mailbox,
        start: Start,
    ) -> Result<(), EngineError> {
        let Some((mut actor, first)) = Self::open(engine, id, mailbox, start).await? else {
            return Ok(());
        };
        if let Some(command) = first {
            actor.handle(*command).await;
        }
        loop {
            actor.advance().await;
            actor.commit(mailbox).await?;
            if Box::pin(actor.finish_closing(mailbox)).await? {
                return Ok(());
            }
            let is_closing = actor.closing.is_some();
            let is_closed = actor.log.state().session.status == SessionStatus::Closed;
            let patience =
                if is_closed { Duration::ZERO } else { engine.config.sessions.unload_after };
            let at_rest = actor.exchange.is_none()
                && actor.jobs.is_empty()
                && !is_closing
                && !actor.is_conducting();
            tokio::select! {
                biased;
                () = engine.stopping.cancelled() => return Box::pin(actor.suspend(mailbox)).await,
                Some(command) = mailbox.recv(), if !is_closing => actor.handle(*command).await,
                () = actor.feed.mail.notified(), if is_closing => actor.has_mail = true,
                Some(Ok(done)) = actor.jobs.join_next() => actor.take_done(done).await,
                news = request::next_news(&mut actor.exchange) => actor.take_news(news),
                () = std::future::ready(()), if actor.has_mail => {}
                () = tokio::time::sleep(patience), if at_rest => {
                    if engine.registry.retire(id, mailbox) {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// The agent loop. It appends all that can be decided now, and returns when it must wait.
    async fn advance(&mut self) {
        if self.is_frozen() {
            self.has_mail = false;
            return;
        }
        if self.has_mail || self.log.state().setup.member.is_some() {
            Box::pin(self.catch_up()).await;
        }
        loop {
            self.set_delivered_goal();
            self.observe_for_hooks();
            let is_closing = self.closing.is_some();
            self.stop_agents(|agent| is_closing || agent.is_abandoned);
            let step = self.log.state().next_step();
            let is_stopping =
                self.log.state().turn.as_ref().is_some_and(|turn| turn.ending.is_some());
            if self.exchange.is_some() && !is_stopping {
                return;
            }
            let went_on = match step {
                Step::Rest => self.close_if_left(),
                Step::Wake if is_closing => false,
                Step::Wake => {
                    let prompt_id = PromptId::from(format!("wake-{}", uuid::Uuid::new_v4()));
                    let restored = Box::pin(self.engine.restore_results(self.log.state())).await;
                    self.start_turn(Record::Agent(AgentRecord::Woken { prompt_id }), restored).await
                }
                Step::Report => Box::pin(self.report()).await,
                Step::StartTurn(prompt_id) => {
                    let adopted = self.adopt_prompts_env().await;
                    self.serving.read_again();
                    let is_held = self.holds_prompt(&prompt_id);
                    self.start_turn(Record::TurnStarted { prompt_id, is_held }, adopted).await
                }
                Step::Steer(prompt_id) => {
                    // The preparation that has just ended did not know of this prompt.
                    self.endpoint = None;
                    self.tell_notes(false);
                    let is_held = self.holds_prompt(&prompt_id);
                    self.log.append(Record::Steered { prompt_id, is_held });
                    true
                }
                Step::CheckPrompt => {
                    self.check_prompt();
                    false
                }
                Step::Request(cause) => Box::pin(self.plan_request(cause)).await,
                Step::Command(command) => Box::pin(self.run_in_turn(command)).await,
                Step::RunCalls => self.advance_calls().await,
                Step::AskForOutput => {
                    self.log.append(Record::Told(crate::structured::reminder()));
                    true
                }
                Step::Script => Box::pin(self.conduct()).await,
                Step::Pause(pause) => {
                    self.log.append(Record::TurnPaused(pause));
                    false
                }
                Step::End(ending) if self.fire_stop(&ending).await => false,
                Step::End(ending) if self.owes_goal(&ending) => self.pursue_goal(),
                Step::End(ending) if self.start_review(&ending) => false,
                Step::End(ending) => self.end_turn(ending).await,
            };
            if !went_on {
                return;
            }
        }
    }

    /// A turn that could not be made ready starts all the same, and fails with the cause.
    async fn start_turn(&mut self, start: Record, readied: Result<(), EngineError>) -> bool {
        let readied = readied.and(self.enter_own_worktree().await);
        // A command such as /clear would take the notes away with it.
        if !self.log.state().is_command_next() {
            self.tell_notes(true);
        }
        self.log.append(start);
        Box::pin(self.preload_skills()).await;
        if let Err(error) = readied {
            self.stop_turn(Ending::failed(TurnEnd::InternalError, error.to_string()));
        }
        true
    }

    /// Returns false while cancelled calls have yet to report.
    async fn end_turn(&mut self, ending: Ending) -> bool {
        self.abandon_exchange();
        self.conductor = None;
        self.collect_finished_calls().await;
        self.calls.values().for_each(calls::RunningCall::cancel);
        self.stop_agents(|agent| agent.waiter.is_some());
        let is_unstarted = |stage: &Stage| !matches!(stage, Stage::Started { .. });
        self.log.close_calls(
            |call| is_unstarted(&call.stage),
            ToolOutcome::Cancelled,
            notes::NOT_RUN,
        );
        if self.cancel_hooks(Running::is_in_turn) || !self.log.pending_calls().is_empty() {
            return false;
        }
        self.calls.clear();
        self.log.complete_turn(ending);
        true
    }

    /// Has the turn wind down, unless it already does.
    fn stop_turn(&mut self, ending: Ending) {
        if self.log.state().turn.as_ref().is_some_and(|turn| turn.ending.is_none()) {
            self.log.append(Record::TurnStopping(ending));
        }
    }

    async fn take_done(&mut self, done: Done) {
        match done {
            Done::Call { job, output } => {
                self.take_output(job, *output);
                self.collect_finished_calls().await;
            }
            Done::Task { adopted, end } => self.complete_task(*adopted, end),
            Done::Script(job, news) => self.take_scripts_news(job, *news),
            Done::Aside(aside, end) => self.take_aside(aside, end),
            Done::Hooks(ended) => Box::pin(self.take_hooks(ended)).await,
            Done::Connection(approval_id) => self.end_connection(&approval_id),
            Done::Elicitation(approval_id) => self.end_elicitation(&approval_id),
        }
    }

    /// Stores what was appended, and then lets it take effect.
    async fn commit(&mut self, mailbox: &mut Mailbox) -> Result<(), EngineError> {
        self.observe_for_hooks();
        let mut delay = FIRST_COMMIT_RETRY;
        while self.log.has_uncommitted() {
            if let Err(error) = self.try_commit().await {
                Box::pin(self.survive_failed_commit(error, delay, mailbox)).await?;
                delay = LAST_COMMIT_RETRY.min(delay * 2);
            }
        }
        self.engine.publish_terms(self.log.state());
        for acknowledge in self.acknowledgements.drain(..) {
            acknowledge(Ok(()));
        }
        for launch in std::mem::take(&mut self.launches) {
            match launch {
                Launch::Request(cause) => self.launch_request(cause).await?,
                Launch::Status(status) => self.feed.change(|live| live.status = Some(status)),
                Launch::Call(call) => self.launch_call(call),
                Launch::Hooks(planned) => self.launch_hooks(*planned),
                Launch::HooksAnswer(answer, reply) => drop(reply.send(Ok(*answer))),
            }
        }
        Ok(())
    }

    async fn try_commit(&mut self) -> Result<(), EngineError> {
        let ends_turn = |event: &Arc<clauded_proto::Event>| matches!(&event.body, EventBody::TurnCompleted(end) if end.started);
        if self.feed.is_watched() && self.log.uncommitted().iter().any(ends_turn) {
            self.log.mark_seen();
        }
        let began = std::time::Instant::now();
        let (stored, ()) =
            tokio::join!(self.log.commit(&self.engine.store), get_calls_ready(&mut self.launches));
        let Stored { events, commit } = stored?;
        self.report_commit(&commit, &events, began.elapsed());
        // The root counts what its agents have cost once it has their letters, so this comes first.
        let agents_tree = self.tree.as_ref().zip(commit.session.agent.as_ref());
        for usd in commit.rows.spending.iter().filter_map(|(_, spend)| spend.usage.cost_usd) {
            self.engine.ledger.add(usd);
            agents_tree.inspect(|(tree, agent)| tree.add_cost(agent, usd));
        }
        self.write_progress(&events);
        self.feed.publish(&events);
        self.engine.watchers.session_changed(&commit.session);
        self.engine.notify_of(&commit.session, &events);
        for agent in &commit.born {
            self.engine.watchers.session_changed(&agent.session);
            // If the daemon is stopping, its next start does this.
            let _ = self.engine.send(&agent.session.session_id, Command::Wake);
        }
        commit.rows.letters.iter().for_each(|letter| self.engine.ring(&letter.recipient));
        for event in &events {
            if let EventBody::ApprovalRequested { approval_id, request } = &event.body {
                self.relay_approval(approval_id, request);
            }
            let EventBody::TurnCompleted(outcome) = &event.body else { continue };
            self.engine.turn_ended.notify_one();
            for prompt in outcome.steered_prompt_ids.iter().chain([&outcome.prompt_id]) {
                self.engine.keys.queued_secrets.remove(&(event.session_id.clone(), prompt.clone()));
            }
            self.engine.dream_if_due(&self.log.state().session);
        }
        Ok(())
    }

    /// A client's command is refused and undone. The session's own work is kept for another try,
    /// since a reply or a result can't be had a second time.
    async fn survive_failed_commit(
        &mut self,
        error: EngineError,
        delay: Duration,
        mailbox: &mut Mailbox,
    ) -> Result<(), EngineError> {
        tracing::error!("could not store events: {error}");
        // Letters are read again if the log is, and word of new ones may be refused below.
        self.has_mail = true;
        if error.code() != ErrorCode::Storage || self.engine.stopping.is_cancelled() {
            return Err(error);
        }
        self.refuse_closing(&error);
        if !self.acknowledgements.is_empty() {
            for acknowledge in self.acknowledgements.drain(..) {
                acknowledge(Err(error.clone()));
            }
            self.launches.clear();
            self.conductor = None;
            self.log = Log::load(&self.engine.store, self.log.id(), u64::MAX).await?;
            self.load_env().await?;
            if self.exchange.is_none() {
                self.feed.change(|live| live.end_request());
            }
            self.advance().await;
            return Ok(());
        }
        if self.log.is_spoilt() {
            return Err(error);
        }
        let trouble = format!("The session waits, and tries again by itself: {error}");
        self.feed.change(|live| live.trouble = Some(trouble));
        let refuse_commands = async {
            while let Some(command) = mailbox.recv().await {
                command.refuse(error.clone());
            }
        };
        let waiting = self.engine.stopping.run_until_cancelled(refuse_commands);
        let _ = tokio::time::timeout(delay, waiting).await;
        Ok(())
    }

    /// Runs a job beside the actor. A panic in it stays there.
    fn spawn_job<T>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        done: impl FnOnce(Option<T>) -> Done + Send + 'static,
    ) {
        let job = AssertUnwindSafe(work).catch_unwind().map(|outcome| done(outcome.ok()));
        self.jobs.spawn(job.in_current_span());
    }
}

/// A shell takes about as long to start as a commit takes.
async fn get_calls_ready(launches: &mut [Launch]) {
    for launch in launches {
        if let Launch::Call(calls::Allowed { call, confinement: None, .. }) = launch {
            // The commit must be on its way first, as this holds the thread up.
            tokio::task::yield_now().await;
            call.get_ready();
        }
    }
}
