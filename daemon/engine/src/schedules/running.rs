//! Carries out a schedule's runs, one after another. Each step can be taken again after a crash.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{
    Author, CloseParams, ErrorCode, EventBody, MemoryPlace, PromptContent, PromptId, PromptParams,
    PromptTrigger, Run, RunCause, RunStatus, Schedule, ScheduleId, ScheduleKind, ScheduleStatus,
    SessionId, SubscribeParams, TimeMs, TurnEnd, TurnOutcome, one_line,
};
use clauded_store::ScheduleFilter;

use super::entry::{Change, Entry, StoredRun, Trigger};
use super::{Changing, entries, wording};
use crate::actor::Command;
use crate::intake::new_session_id;
use crate::memory::DREAM_PROMPT_ID;
use crate::{Engine, EngineError, memory, now_ms};

const STORE_RETRY: Duration = Duration::from_secs(8);
const SUMMARY_CHARS: usize = 300;

impl Engine {
    /// Returns once no run of the schedule can start.
    pub(super) async fn carry_out_runs(self: Arc<Self>, id: ScheduleId) {
        loop {
            let step = async {
                let Some((entry, mut run)) = self.begin_run(&id).await? else { return Ok(false) };
                match Box::pin(self.make_run(&entry, &mut run)).await {
                    // The next daemon goes on with it.
                    Err(_) if self.stopping.is_cancelled() => return Ok(false),
                    Err(error) => {
                        let is_gone = error.code() == ErrorCode::NotFound;
                        let status =
                            if is_gone { RunStatus::Interrupted } else { RunStatus::Failed };
                        (run.about.status, run.about.summary) = (status, error.to_string());
                    }
                    Ok(()) => {}
                }
                self.end_run(run, &id).await.map(|()| true)
            };
            match step.await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    tracing::error!("a run of the schedule {id} waits: {error}");
                    tokio::time::sleep(STORE_RETRY).await;
                }
            }
        }
    }

    /// The newest first.
    pub(super) async fn stored_runs(
        &self,
        id: &ScheduleId,
        only_open: bool,
    ) -> Result<Vec<StoredRun>, EngineError> {
        let rows = self.store.runs(id, only_open).await?;
        rows.iter().map(|state| Ok(serde_json::from_str(state)?)).collect()
    }

    /// The run that is under way, or else the first that may start. Its session is settled here.
    async fn begin_run(
        self: &Arc<Self>,
        id: &ScheduleId,
    ) -> Result<Option<(Entry, StoredRun)>, EngineError> {
        let mut changing = self.changing().await;
        let entry = self.find_entry(id.as_str()).await?;
        let is_active = entry.as_ref().is_some_and(Entry::is_active);
        let mut open = self.stored_runs(id, true).await?;
        open.sort_by_key(|run| (run.about.status != RunStatus::Running, run.about.number));
        let run = open.into_iter().find(|StoredRun { about, .. }| {
            is_active || about.status == RunStatus::Running || about.cause == RunCause::Manual
        });
        let Some((mut entry, mut run)) = entry.zip(run) else {
            changing.driven.remove(id);
            return Ok(None);
        };
        if run.about.status == RunStatus::Waiting {
            let session = entry.about.session_id.clone();
            (run.about.status, run.has_own_session) = (RunStatus::Running, session.is_none());
            run.about.session_id = Some(session.map_or_else(|| new_session_id(None), Ok)?);
            entry.about.last_run = Some(run.about.clone());
            changing.save(&entry, Change { run: Some(&run), ..Change::default() }).await?;
        }
        Ok(Some((entry, run)))
    }

    /// Leaves the outcome in `run`.
    async fn make_run(
        self: &Arc<Self>,
        entry: &Entry,
        run: &mut StoredRun,
    ) -> Result<(), EngineError> {
        let session = run.about.session_id.clone().ok_or_else(|| EngineError::damaged("a run"))?;
        let only_dreams = run.has_own_session && is_dream(&entry.about);
        let prompt_id =
            if only_dreams { DREAM_PROMPT_ID.into() } else { entry.prompt_id(run.about.number) };
        let seq = match self.store.prompt(&session, &prompt_id).await? {
            Some(known) => known.seq,
            None if run.is_delivered => return Err(EngineError::no_session(&session)),
            None => {
                let sent = self.send_prompt(entry, run, &session, &prompt_id).await;
                if run.has_own_session && !matches!(sent, Ok(Some(_))) {
                    run.about.session_id = None;
                    self.discard(&session).await?;
                }
                let Some(seq) = sent? else { return Ok(()) };
                seq
            }
        };
        if !std::mem::replace(&mut run.is_delivered, true) {
            let mut changing = self.changing().await;
            if let Some(entry) = self.find_entry(entry.id().as_str()).await? {
                changing.save(&entry, Change { run: Some(run), ..Change::default() }).await?;
            }
        }
        self.follow(run, &session, &prompt_id, seq).await?;
        if run.has_own_session {
            run.about.cost_usd = self.session(&session).await?.usage.cost_usd;
            // It may have subscribed to a pull request, say, which a close would end.
            if self.store.schedules(ScheduleFilter::OfSession(&session), "", 1).await?.is_empty() {
                self.close(CloseParams { session_id: session, only_if_idle: true }).await?;
            }
        }
        Ok(())
    }

    /// Returns the `seq` of the prompt, or `None` if the run is skipped.
    async fn send_prompt(
        self: &Arc<Self>,
        entry: &Entry,
        run: &mut StoredRun,
        session: &SessionId,
        prompt_id: &PromptId,
    ) -> Result<Option<u64>, EngineError> {
        let (about, number) = (&entry.about, run.about.number);
        let template = if run.has_own_session { self.template(entry.id()).await? } else { None };
        if let Some(mut template) = template {
            // A crash may have left it half made.
            self.discard(session).await?;
            if is_dream(about) {
                let (cwd, env) = (Some(template.cwd.clone()), Some(template.variables.clone()));
                let place = MemoryPlace { cwd, env, ..MemoryPlace::default() };
                if let Some(reason) = self.why_not_dream(place).await? {
                    (run.about.status, run.about.summary) = (RunStatus::Skipped, reason);
                    return Ok(None);
                }
                template.setup.tools = Some(vec![memory::TOOL.to_owned()]);
            }
            self.create_for_run(session, template, entry, number).await?;
        }
        // A run that the user asks for past the limits gets one run's worth.
        let usd_left = about.limits.total_budget_usd.map(|usd| usd - about.spent_usd);
        let budgets = usd_left.filter(|usd| *usd > 0.0).into_iter();
        let mode = self.session(session).await?.permission_mode;
        let content = PromptContent::Blocks(wording::content(about, run));
        let params = PromptParams {
            max_turns: about.limits.max_turns,
            max_budget_usd: budgets.chain(about.limits.run_budget_usd).reduce(f64::min),
            permission_mode: entry.restrictions.mode_within(mode),
            disallowed_tools: Some(entry.restrictions.disallowed_tools.clone()),
            sandbox: entry.restrictions.sandbox,
            ..PromptParams::new(session.clone(), prompt_id.clone(), content)
        };
        let trigger = Trigger {
            about: PromptTrigger {
                schedule_id: entry.id().clone(),
                name: about.name.clone(),
                run: number,
                cause: run.about.cause,
                author: about.author,
                has_own_session: run.has_own_session,
                payload: run.payload.as_deref().map(|text| one_line(text, SUMMARY_CHARS)),
            },
            runs_left: about.limits.max_runs.unwrap_or(u32::MAX).saturating_sub(about.runs + 1),
            usd_left,
        };
        let scheduled = Box::new((params, trigger, about.prompt.clone()));
        self.ask(session, |reply| Command::Scheduled(scheduled, reply)).await.map(Some)
    }

    /// For a run's own session that has had no prompt.
    async fn discard(self: &Arc<Self>, session: &SessionId) -> Result<(), EngineError> {
        if self.store.session(session).await?.is_some() {
            self.delete(session).await
        } else {
            Ok(())
        }
    }

    /// Until the prompt's turn has ended, and the agents that it set going. A job's run also ends
    /// when another prompt's turn starts, whose budget binds those agents from then on.
    async fn follow(
        self: &Arc<Self>,
        run: &mut StoredRun,
        session: &SessionId,
        prompt_id: &PromptId,
        after_seq: u64,
    ) -> Result<(), EngineError> {
        let _unwatched = self.feeds.get(session).unwatched();
        let mut events =
            self.subscribe(SubscribeParams { session_id: session.clone(), after_seq }).await?;
        let (mut answer, mut rests_at) = (String::new(), None);
        let (mut turn, mut agents, mut later_prompts) = (None, HashSet::new(), HashSet::new());
        loop {
            let (batch, mut may_rest) = (events.next().await?, false);
            if batch.is_empty() {
                return Err(EngineError::no_session(session));
            }
            for event in batch {
                let has_ended = !run.about.status.is_open();
                match &event.body {
                    EventBody::PromptQueued { prompt_id: id, .. } if !run.has_own_session => {
                        later_prompts.insert(id.clone());
                    }
                    EventBody::TurnStarted { prompt_id: id } => {
                        if has_ended && later_prompts.contains(id) {
                            return Ok(());
                        }
                        turn = Some(id.clone());
                        answer.clear();
                    }
                    EventBody::TaskStarted(task)
                        if task.agent_id.is_some() && turn.as_ref() == Some(prompt_id) =>
                    {
                        agents.insert(task.task_id.clone());
                    }
                    // During a turn, it is part of that turn's usage.
                    EventBody::SideCompleted(spend) if has_ended && turn.is_none() => {
                        add_cost(&mut run.about, spend.usage.cost_usd)
                    }
                    EventBody::ReplyCompleted(reply) => answer = reply.text(),
                    EventBody::CommandCompleted { prompt_id: id, text } if id == prompt_id => {
                        answer.clone_from(text)
                    }
                    EventBody::TurnCompleted(outcome)
                        if outcome.prompt_id == *prompt_id || (has_ended && outcome.started) =>
                    {
                        take_outcome(&mut run.about, outcome, &answer);
                        if !run.has_own_session && !has_ended && agents.is_empty() {
                            return Ok(());
                        }
                        (turn, may_rest) = (None, true);
                    }
                    EventBody::TaskCompleted { task_id, .. }
                    | EventBody::TaskReported { task_id, .. } => {
                        agents.remove(task_id);
                        may_rest |= has_ended;
                    }
                    _ => {}
                }
                // Events that the actor has had since may hold the end of a later turn.
                if std::mem::take(&mut may_rest) {
                    rests_at = self.with_actor(session, |actor| Ok(actor.rests_at())).await?;
                }
                if rests_at.is_some() && event.seq >= rests_at {
                    return Ok(());
                }
            }
        }
    }

    async fn end_run(
        self: &Arc<Self>,
        mut run: StoredRun,
        id: &ScheduleId,
    ) -> Result<(), EngineError> {
        let mut changing = self.changing().await;
        let Some(mut entry) = self.find_entry(id.as_str()).await? else { return Ok(()) };
        let now = self.schedules.clock.now();
        (run.about.ended_at_ms, run.payload) = (Some(now), None);
        run.about.summary = one_line(&run.about.summary, SUMMARY_CHARS);
        let pause = entry.count(&run.about, self.config.schedules.max_failures.get().into(), now);
        if pause.is_none() && run.about.status == RunStatus::Failed && !run.is_delivered {
            self.tell_session(&entry.about, wording::could_not_start(&entry.about, &run.about));
            entry.troubled_at_ms = now_ms();
            self.notify_of_trouble(&entry.about);
        }
        let change = Change { run: Some(&run), ..Change::default() };
        match pause {
            Some(reason) => changing.pause(&mut entry, reason, change).await?,
            None => changing.settle(&mut entry, change).await?,
        }
        self.look_at_files(&entry);
        Ok(())
    }

    pub(crate) async fn notify_of_schedules_since(
        &self,
        time_ms: TimeMs,
    ) -> Result<(), EngineError> {
        let all = entries(&self.store, ScheduleFilter::All).await?;
        let troubled = all.iter().filter(|entry| entry.troubled_at_ms > time_ms);
        troubled.for_each(|entry| self.notify_of_trouble(&entry.about));
        Ok(())
    }

    /// Of its pause, or else of its failed run. One that has been mended meanwhile has neither.
    fn notify_of_trouble(&self, about: &Schedule) {
        let (session, subject) = (latest_session(about), format!("The schedule {}", about.label()));
        match (&about.paused_because, &about.last_run) {
            (Some(reason), _) => self.notify(session, &subject, reason),
            (None, Some(run)) if run.status == RunStatus::Failed => {
                self.notify_failure(session, &subject, &run.summary)
            }
            _ => {}
        }
    }

    /// A run is stored as running also while its turn can't go on, as when its key was lost.
    pub(super) async fn show_pause(&self, run: &mut Run) -> Result<(), EngineError> {
        let Some(id) = run.session_id.as_ref().filter(|_| run.status == RunStatus::Running) else {
            return Ok(());
        };
        let turn = self.store.session(id).await?.and_then(|session| session.turn);
        if let Some(pause) = turn.and_then(|turn| turn.pause) {
            (run.status, run.summary) =
                (RunStatus::Paused, one_line(&pause.message, SUMMARY_CHARS));
        }
        Ok(())
    }

    /// Nothing waits for it to be stored, so the caller may hold the schedules' lock.
    fn tell_session(self: &Arc<Self>, about: &Schedule, text: String) {
        if let Some(session) = latest_session(about) {
            let visit = Box::new(|actor: Result<&mut crate::actor::Actor, _>| {
                if let Ok(actor) = actor {
                    actor.tell_user(text);
                }
            });
            let _ = self.send(session, Command::Visit(visit));
        }
    }
}

impl Changing<'_> {
    /// Stores the entry as paused by itself, and tells the user why.
    pub(super) async fn pause(
        &mut self,
        entry: &mut Entry,
        reason: String,
        change: Change<'_>,
    ) -> Result<(), EngineError> {
        let is_news = entry.pause(reason);
        if is_news {
            entry.troubled_at_ms = now_ms();
        }
        self.save(entry, change).await?;
        if is_news {
            tracing::warn!("the schedule {} has paused itself", entry.about.label());
            self.engine.notify_of_trouble(&entry.about);
            self.engine.tell_session(&entry.about, wording::paused(&entry.about));
        }
        Ok(())
    }

    /// Stores the entry, unless it is over. The user's routine is kept even then, for its history.
    pub(super) async fn settle(
        &mut self,
        entry: &mut Entry,
        change: Change<'_>,
    ) -> Result<(), EngineError> {
        if !entry.is_over() {
            return self.save(entry, change).await;
        }
        if entry.about.kind == ScheduleKind::Routine && !entry.is_sessions_work {
            (entry.about.status, entry.about.paused_because) = (ScheduleStatus::Finished, None);
            return self.save(entry, change).await;
        }
        self.remove(entry).await?;
        if let Some(text) = wording::ended(&entry.about) {
            self.engine.tell_session(&entry.about, text);
        }
        Ok(())
    }
}

fn latest_session(about: &Schedule) -> Option<&SessionId> {
    about.session_id.as_ref().or_else(|| about.last_run.as_ref()?.session_id.as_ref())
}

fn is_dream(about: &Schedule) -> bool {
    about.author == Author::User && about.prompt.trim_end() == "/dream"
}

fn take_outcome(run: &mut Run, outcome: &TurnOutcome, answer: &str) {
    run.status = match outcome.reason {
        TurnEnd::Completed => RunStatus::Completed,
        TurnEnd::Interrupted | TurnEnd::Withdrawn => RunStatus::Interrupted,
        _ => RunStatus::Failed,
    };
    let denied = match outcome.denials.len() {
        0 => String::new(),
        count => format!("Denied calls: {count}. "),
    };
    run.summary = denied + outcome.error.as_deref().unwrap_or(answer);
    add_cost(run, outcome.usage.cost_usd);
}

fn add_cost(run: &mut Run, usd: Option<f64>) {
    run.cost_usd = run.cost_usd.into_iter().chain(usd).reduce(|sum, more| sum + more);
}
