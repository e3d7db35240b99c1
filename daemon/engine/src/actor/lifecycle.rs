//! How an actor comes and goes: loading and recovery, closing, and the daemon's stop.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{ErrorCode, PauseCause, SessionId, SessionStatus, TimeMs, ToolOutcome};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::{Actor, Command, Mailbox, Reply, Start};
use crate::log::family::AgentRecord;
use crate::log::hooks::Waiter;
use crate::log::record::{Ending, Record};
use crate::log::{Log, PendingCall};
use crate::{Engine, EngineError, notes};

/// How long cancelled work may take to report when the daemon stops.
const CANCEL_GRACE: Duration = Duration::from_secs(4);

/// A close or a delete that waits for the session's work to end. No command is read meanwhile.
pub(super) struct Closing {
    delete: bool,
    reply: Reply<()>,
}

impl Actor {
    /// Returns the actor with a command that it has yet to handle, or `None` if it has retired.
    pub(super) async fn open(
        engine: &Arc<Engine>,
        id: &SessionId,
        mailbox: &mut Mailbox,
        start: Start,
    ) -> Result<Option<(Self, Option<Box<Command>>)>, EngineError> {
        loop {
            let error = match Self::load(engine, id, start).await {
                Ok(mut actor) => {
                    actor.commit(mailbox).await?;
                    // It goes before the first step, as a prompt may bring what a restart lost.
                    return Ok(Some((actor, mailbox.try_recv().ok())));
                }
                Err(error) => error,
            };
            match mailbox.try_recv().map(|command| *command) {
                Ok(Command::Create(mut log, secrets, reply))
                    if error.code() == ErrorCode::NotFound =>
                {
                    match log.commit(&engine.store).await {
                        Ok(stored) => {
                            engine.keys.set_secrets(id, secrets);
                            let variables = log.state().env.telemetry.as_deref();
                            if engine.telemetry.in_force(variables).is_some() {
                                engine.report(&stored.commit, None);
                            }
                            engine.watchers.session_changed(&log.state().session);
                            let _ = reply.send(Ok(()));
                            return Ok(Some((Self::new(engine, *log).await?, None)));
                        }
                        Err(error) => drop(reply.send(Err(error))),
                    }
                }
                // A session that can't be read can still be thrown away.
                Ok(Command::Delete(None, reply)) if error.code() == ErrorCode::Storage => {
                    let _ = reply.send(engine.erase(id).await);
                }
                Ok(command) => {
                    if error.code() != ErrorCode::NotFound {
                        tracing::error!("could not load the session: {error}");
                        engine.report_lost(id, &error).await;
                    }
                    command.refuse(error);
                }
                Err(_) => {}
            }
            if engine.registry.retire(id, mailbox) {
                return Ok(None);
            }
        }
    }

    async fn load(engine: &Arc<Engine>, id: &SessionId, start: Start) -> Result<Self, EngineError> {
        let mut actor = Self::new(engine, Log::load(&engine.store, id, u64::MAX).await?).await?;
        let state = actor.log.state();
        if state.turn.is_some() || !state.queue.is_empty() {
            engine.restore_results(state).await?;
        }
        actor.has_mail = !state.family.agents.is_empty() || start == Start::AfterPanic;
        if state.setup.member.is_some() {
            actor.hold_tree().await?;
        }
        actor.recover(start);
        Ok(actor)
    }

    async fn new(engine: &Arc<Engine>, log: Log) -> Result<Self, EngineError> {
        let feed = engine.feeds.get(log.id());
        let last_seq = log.state().session.last_seq;
        feed.change(|live| *live = crate::feed::Live { last_seq, ..Default::default() });
        let mut actor = Self {
            engine: Arc::clone(engine),
            log,
            feed,
            env: Arc::default(),
            servers_env: Arc::default(),
            prefix: None,
            permissions: None,
            endpoint: None,
            exchange: None,
            calls: HashMap::new(),
            tasks: BTreeMap::new(),
            connections: HashMap::new(),
            serving: Default::default(),
            elicitations: HashMap::new(),
            tree: None,
            terms: None,
            has_mail: false,
            conductor: None,
            asides: Default::default(),
            hooks: Default::default(),
            jobs: JoinSet::new(),
            jobs_started: 0,
            launches: Vec::new(),
            acknowledgements: Vec::new(),
            closing: None,
        };
        actor.load_env().await?;
        Ok(actor)
    }

    /// Closes whatever the log shows as running, since nothing of it is in this actor.
    fn recover(&mut self, start: Start) {
        self.log.close_tasks(|task| task.agent_id.is_none(), notes::TASK_LOST);
        self.close_lost_hooks();
        let state = self.log.state();
        let Some(turn) = &state.turn else { return };
        if start == Start::AfterPanic {
            self.stop_turn(Ending::panicked());
        } else if !state.only_waits() {
            self.log.append(Record::TurnRecovered { crashed: !turn.suspended });
        }
        self.log.close_calls(PendingCall::is_running, ToolOutcome::Unknown, notes::OUTCOME_UNKNOWN);
        self.resume_if_mended();
    }

    /// Ends a pause that was for want of a key or of readable settings.
    pub(super) fn resume_if_mended(&mut self) {
        let cause = self.log.state().pause().map(|pause| pause.cause);
        if matches!(cause, Some(PauseCause::KeyNeeded | PauseCause::SettingsUnreadable))
            && let Ok(permissions) = self.reload_permissions()
            && let model = self.engine.model_now(self.log.state(), &permissions.settings)
            && self.engine.has_key(&self.log.state().env.access, &model, &permissions.settings)
        {
            self.log.append(Record::TurnResumed);
        }
    }

    pub(super) fn begin_close(&mut self, only_if_idle: bool, reply: Reply<()>) {
        if only_if_idle && self.log.state().turn.is_some() {
            return self.answer(reply, Ok(()));
        }
        self.wind_down(Closing { delete: false, reply });
    }

    pub(super) fn begin_delete(&mut self, unless_used_since: Option<TimeMs>, reply: Reply<()>) {
        if let Some(agent) = &self.log.state().session.agent {
            let refusal = crate::agents::only_for_roots("be deleted alone", &agent.root_id);
            return self.answer(reply, Err(refusal));
        }
        if unless_used_since.is_some_and(|time| self.log.state().session.updated_at_ms >= time) {
            return self.answer(reply, Ok(()));
        }
        self.wind_down(Closing { delete: true, reply });
    }

    fn wind_down(&mut self, closing: Closing) {
        self.dismiss();
        if self.log.state().family.team.is_some() {
            self.append_agents(AgentRecord::Team(None));
        }
        self.log.withdraw_queue();
        self.stop_turn(Ending::INTERRUPTED);
        self.tasks.values().for_each(|task| task.stop.cancel());
        self.closing = Some(closing);
        // These are a command's records, to be undone if they can't be stored. Its answer waits.
        self.acknowledgements.push(Box::new(drop));
    }

    /// Whoever waits for a close must not wait for the disk as well.
    pub(super) fn refuse_closing(&mut self, error: &EngineError) {
        if let Some(Closing { reply, .. }) = self.closing.take() {
            let _ = reply.send(Err(error.clone()));
        }
    }

    /// Returns whether the actor has retired.
    pub(super) async fn finish_closing(
        &mut self,
        mailbox: &mut Mailbox,
    ) -> Result<bool, EngineError> {
        let state = self.log.state();
        let is_quiet = state.turn.is_none() && state.session.tasks.is_empty();
        let deletes = self.closing.as_ref().filter(|_| is_quiet).map(|closing| closing.delete);
        if deletes.is_some_and(|deletes| self.end_hooks_for_close(deletes)) {
            return self.commit(mailbox).await.map(|()| false);
        }
        let Some(Closing { delete, reply }) = self.closing.take_if(|_| is_quiet) else {
            return Ok(false);
        };
        let id = self.log.id().clone();
        if delete {
            let erased = self.engine.erase(&id).await;
            let is_gone = erased.is_ok();
            if is_gone {
                Box::pin(self.engine.leave_worktree(&self.log.state().session)).await;
            }
            let _ = reply.send(erased);
            return match is_gone {
                true if self.engine.registry.retire(&id, mailbox) => Ok(true),
                true => Err(EngineError::no_session(&id)),
                false => Ok(false),
            };
        }
        self.serving = Default::default();
        self.engine.release_servers(&id).await;
        self.engine.processes.end_session(&id).await;
        Box::pin(self.engine.leave_worktree(&self.log.state().session)).await;
        if let Err(error) = Box::pin(self.engine.release_claims(&id)).await {
            let _ = reply.send(Err(error));
            return Ok(false);
        }
        // The store has them all, and the next prompt brings them back.
        let _ = tokio::fs::remove_dir_all(self.engine.results_folder(&id)).await;
        if self.log.state().session.status != SessionStatus::Closed {
            self.log.append(Record::Closed);
        }
        self.answer(reply, Ok(()));
        self.commit(mailbox).await?;
        Ok(false)
    }

    /// The daemon stops: nothing new starts, running calls get a grace, and the turn stays open.
    pub(super) async fn suspend(mut self, mailbox: &mut Mailbox) -> Result<(), EngineError> {
        let had_exchange = self.exchange.take().is_some();
        self.discard_early_calls();
        let had_work = had_exchange || !self.log.state().only_waits();
        if had_work && self.log.state().turn.is_some() {
            self.log.append(Record::TurnSuspended);
        }
        self.commit(mailbox).await?;
        self.tasks.values().for_each(|task| task.stop.cancel());
        self.cancel_hooks(|running| running.waiter == Waiter::Nobody);
        for grace in [self.engine.config.sessions.stop_grace, CANCEL_GRACE] {
            let deadline = Instant::now() + grace;
            while !self.jobs.is_empty() {
                tokio::select! {
                    Some(Ok(done)) = self.jobs.join_next() => self.take_done(done).await,
                    Some(command) = mailbox.recv() => self.handle_while_stopping(*command).await,
                    () = sleep_until(deadline) => break,
                }
                self.commit(mailbox).await?;
            }
            self.calls.values().for_each(|call| call.cancel());
            self.cancel_hooks(|_| true);
        }
        Ok(())
    }

    /// An interrupt still counts, or the turn would go on at the next start against the user's wish.
    async fn handle_while_stopping(&mut self, command: Command) {
        if !matches!(command, Command::Interrupt(..)) {
            return command.refuse(EngineError::stopping());
        }
        self.handle(command).await;
        if self.log.state().turn.as_ref().is_some_and(|turn| turn.ending.is_some()) {
            self.calls.values().for_each(|call| call.cancel());
        }
    }
}
