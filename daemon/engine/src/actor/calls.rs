//! The tools' half of the loop: taking a reply's calls in order, running them, and storing results.

use std::sync::Arc;

use clauded_model::ReplyPart;
use clauded_policy::Access;
use clauded_proto::{
    Answers, CallId, Confinement, ContentBlock, TaskStatus, ToolOutcome, ToolResult, Verdict,
};
use clauded_store::Blob;
use clauded_tools::{
    BackgroundTask, Call, Control, Effect, Restraint, TaskEnd, TaskHandle, Tool, ToolContext,
    ToolError, ToolOutput,
};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::monitors::Adopted;
use super::{Actor, Done, Launch};
use crate::agents::tool::{Order, order};
use crate::intake::media_block;
use crate::log::record::{CallEffect, Ending, FileWrite, Record};
use crate::log::{PendingCall, Stage};
use crate::permissions::Permissions;
use crate::{notes, results, tool_search, toolbox, workflows};

const PARALLEL_CALLS: usize = 10;

/// A call that may run.
pub(super) struct Allowed {
    pub(super) id: CallId,
    pub(super) call: Box<dyn Call>,
    pub(super) answers: Answers,
    pub(super) confinement: Option<Confinement>,
    pub(super) parallel_safe: bool,
    /// Those that allowed it.
    pub(super) permissions: Arc<Permissions>,
}

pub(super) struct RunningCall {
    /// Tells this run from an earlier one with the same id, whose reply was dropped.
    job: u64,
    parallel_safe: bool,
    pub(super) cancel: CancellationToken,
    /// Has a command go on as a background task.
    pub(super) detach: CancellationToken,
    pub(super) peeks: Option<mpsc::Sender<clauded_tools::Peek>>,
    began: Instant,
    /// A call that started early keeps its output here until its reply is stored.
    pub(super) finished: Option<(ToolOutput, u64)>,
    /// What the file held before the call changed it. Its effect may be stored ahead of the result.
    pub(super) original: Option<bytes::Bytes>,
    /// What it wrote, while hooks look at its result.
    pub(super) written: Option<(std::path::PathBuf, bytes::Bytes)>,
}

/// What became of a call that was looked at.
pub(super) enum Outcome {
    Closed,
    /// It runs or waits for a person, and others may join it.
    Shares,
    /// Those after it must wait.
    Blocks,
}

impl Outcome {
    /// For a call that runs or waits.
    pub(super) fn of(parallel_safe: bool) -> Self {
        if parallel_safe { Self::Shares } else { Self::Blocks }
    }
}

impl RunningCall {
    pub(super) fn cancel(&self) {
        self.cancel.cancel();
    }
}

impl Actor {
    /// Takes the reply's calls as far as they can go, in order. Returns whether all have results.
    pub(super) async fn advance_calls(&mut self) -> bool {
        let Some(permissions) = self.permissions_or_pause() else { return false };
        self.note_lost_variables();
        self.follow_servers(&permissions);
        let (mut index, mut active, mut has_agents) = (0, 0, false);
        while let Some(pending) = self.log.pending_calls().get(index)
            && active < PARALLEL_CALLS
        {
            let outcome = match &pending.stage {
                Stage::Done { .. } => Outcome::Closed,
                // Agents have a limit of their own.
                Stage::Started { .. } if pending.is_delegated => {
                    has_agents = true;
                    Outcome::Closed
                }
                Stage::Started { .. } => {
                    Outcome::of(self.calls.get(&pending.id).is_some_and(|call| call.parallel_safe))
                }
                Stage::Asked { parallel_safe, .. } => Outcome::of(*parallel_safe),
                Stage::Ready if self.log.state().users_command().is_some() => {
                    self.start_users_command(&permissions, pending.clone())
                }
                Stage::Ready => {
                    self.take_up(&permissions, pending.clone(), active > 0 || has_agents).await
                }
            };
            match outcome {
                Outcome::Closed => {}
                Outcome::Shares => active += 1,
                Outcome::Blocks => break,
            }
            index += 1;
        }
        self.pause_if_deferred();
        self.log.pending_calls().is_empty()
    }

    /// Starts a call of a reply that still streams, if nothing is lost should that reply be dropped.
    pub(super) fn start_early(&mut self, part: &ReplyPart) -> bool {
        let Some(pending) = PendingCall::new(part).filter(|_| self.calls.len() < PARALLEL_CALLS)
        else {
            return false;
        };
        let (Ok(call), Some(permissions)) = (self.prepare_call(&pending), self.permissions.clone())
        else {
            return false;
        };
        let nature = call.nature();
        // A request that has left the machine can't be taken back with its reply.
        let starts = nature.read_only
            && !matches!(call.access(), Access::Page { .. } | Access::WebSearch)
            && nature.parallel_safe
            && self.decide(&permissions, &pending, &call.access()).ruling.verdict == Verdict::Allow
            && !self.is_hooked(&permissions, &pending, &call.access())
            && self.awaited_by(&pending).is_empty();
        if starts {
            let (id, answers) = (pending.id, Answers::new());
            self.launch_call(Allowed {
                id,
                call,
                answers,
                confinement: None,
                parallel_safe: true,
                permissions,
            });
        }
        starts
    }

    /// Forgets the early calls that no stored reply holds.
    pub(super) fn discard_early_calls(&mut self) {
        let pending = self.log.pending_calls();
        let stray = self.calls.extract_if(|id, _| !pending.iter().any(|call| call.id == *id));
        stray.for_each(|(_, call)| call.cancel());
    }

    pub(super) fn launch_call(&mut self, allowed: Allowed) {
        let Allowed { id, call, answers, confinement, parallel_safe, permissions } = allowed;
        self.jobs_started += 1;
        let (job, cancel, began) = (self.jobs_started, CancellationToken::new(), Instant::now());
        let (feed, call_id) = (Arc::clone(&self.feed), id.clone());
        let progress = Box::new(move |tail| feed.change(|live| live.set_tail(&call_id, tail)));
        let restraint = match confinement {
            None => Restraint::None,
            Some(Confinement::ReadOnly) => Restraint::ReadOnly,
            Some(Confinement::Sandbox) => {
                let situation = self.engine.situation(self.log.state(), &self.env);
                permissions.sandbox(&situation, self.may_connect(id.clone()))
            }
        };
        let withheld = permissions.withheld_variables().filter(|_| confinement.is_some());
        let withheld = withheld.map(str::to_owned).collect();
        let hides_files = permissions.rules.hides_files();
        let is_hidden = move |path: &std::path::Path| permissions.rules.hides_file(path);
        let is_hidden = hides_files.then(|| Arc::new(is_hidden) as _);
        let (peek, peeks) = mpsc::channel(1);
        let control = Control {
            cancel,
            detach: Default::default(),
            progress,
            peeks: Some(peeks.into()),
            answers,
            restraint,
            withheld,
            is_hidden,
        };
        let (cancel, detach) = (control.cancel.clone(), control.detach.clone());
        self.calls.insert(
            id,
            RunningCall {
                job,
                parallel_safe,
                cancel,
                detach,
                peeks: Some(peek),
                began,
                finished: None,
                original: None,
                written: None,
            },
        );
        self.spawn_job(call.run(control), move |output| Done::Call { job, output: output.into() });
    }

    pub(super) fn take_output(&mut self, job: u64, output: Option<Result<ToolOutput, ToolError>>) {
        let Some(call) = self.calls.values_mut().find(|call| call.job == job) else { return };
        let failed = |text: String| ToolOutput { text, is_error: true, ..ToolOutput::default() };
        let panicked = output.is_none();
        let output = output.map_or_else(
            || failed("A fault in the daemon ended this call, so its outcome is unknown.".into()),
            |output| output.unwrap_or_else(|error| failed(error.to_string())),
        );
        call.original = output.effects.iter().find_map(|effect| match effect {
            Effect::FileWritten { before, .. } => before.clone(),
            _ => None,
        });
        call.finished = Some((output, call.began.elapsed().as_millis() as u64));
        if panicked {
            self.stop_turn(Ending::panicked());
        }
    }

    /// For a started call that nothing runs for.
    pub(super) async fn give_result(&mut self, id: &CallId, output: ToolOutput) {
        let state = self.log.state();
        let mut shown = state.session.turn.iter().flat_map(|turn| &turn.calls);
        let since = shown.find(|call| call.call_id == *id).map(|call| call.started_at_ms);
        let duration_ms = since.map_or(0, |since| (crate::now_ms() - since).max(0) as u64);
        let cancel = CancellationToken::new();
        if state.turn.as_ref().is_some_and(|turn| turn.ending.is_some()) {
            cancel.cancel();
        }
        let (began, finished) = (Instant::now(), Some((output, duration_ms)));
        self.calls.insert(
            id.clone(),
            RunningCall {
                job: 0,
                parallel_safe: true,
                cancel,
                detach: Default::default(),
                peeks: None,
                began,
                finished,
                original: None,
                written: None,
            },
        );
        self.collect_finished_calls().await;
    }

    /// Appends the results of the calls that have finished and whose start is in the log.
    pub(super) async fn collect_finished_calls(&mut self) {
        let is_finished = |call: &&PendingCall| {
            matches!(call.stage, Stage::Started { .. })
                && self.calls.get(&call.id).is_some_and(|running| running.finished.is_some())
        };
        let finished = self.log.pending_calls().iter().filter(is_finished);
        for id in finished.map(|call| call.id.clone()).collect::<Vec<_>>() {
            self.complete_call(&id).await;
        }
    }

    pub(super) fn complete_task(&mut self, adopted: Adopted, end: Option<TaskEnd>) {
        let TaskEnd { status, mut summary } = end.unwrap_or_else(|| TaskEnd {
            status: TaskStatus::Failed,
            summary: "A fault in the daemon ended it.".into(),
        });
        if status == TaskStatus::Stopped && self.engine.stopping.is_cancelled() {
            summary = notes::TASK_LOST.into();
        }
        if let Some(handle) = self.tasks.remove(&adopted.task.task_id) {
            let wakes = status != TaskStatus::Stopped && self.may_wake(&adopted);
            if wakes {
                self.tell_lines(&adopted);
            }
            let task_id = adopted.task.task_id;
            self.log.append(Record::TaskCompleted { task_id, status, summary, wakes });
            handle.ended.cancel();
        }
    }

    async fn take_up(
        &mut self,
        permissions: &Arc<Permissions>,
        pending: PendingCall,
        others_active: bool,
    ) -> Outcome {
        let is_failed_sibling = |other: &PendingCall| {
            let Stage::Done { ran, outcome, .. } = other.stage else { return false };
            ran && outcome != ToolOutcome::Ok && other.name == pending.name
        };
        let mut earlier = self.log.pending_calls().iter().take_while(|it| it.id != pending.id);
        if self.tool(&pending.name).is_some_and(|tool| tool.spec().failure_cancels_siblings)
            && earlier.any(is_failed_sibling)
        {
            return self.refuse(
                &pending.id,
                ToolOutcome::Cancelled,
                &notes::sibling_failed(&pending.name),
            );
        }
        if !self.calls.contains_key(&pending.id) && self.consult(self.awaited_by(&pending)) {
            return Outcome::Blocks;
        }
        match self.prepare_call(&pending) {
            Ok(call) => self.consider(permissions, pending, call, others_active).await,
            Err(text) => self.refuse(&pending.id, ToolOutcome::Error, &text),
        }
    }

    /// For a call whose start is in the log. Returns false if it started early, and is done.
    pub(super) async fn start_call(&mut self, allowed: Allowed) -> bool {
        match self.calls.get(&allowed.id).map(|early| early.finished.is_some()) {
            Some(true) => {
                self.complete_call(&allowed.id).await;
                return false;
            }
            Some(false) => {}
            None => self.launches.push(Launch::Call(allowed)),
        }
        true
    }

    pub(super) fn refuse(&mut self, id: &CallId, outcome: ToolOutcome, text: &str) -> Outcome {
        self.forget_early_call(id);
        self.log.close_call(id, outcome, text);
        Outcome::Closed
    }

    /// They were allowed by rules that have changed since.
    pub(super) fn forget_early_calls(&mut self) {
        let is_started = |call: &&PendingCall| matches!(call.stage, Stage::Started { .. });
        let started = self.log.pending_calls().iter().filter(is_started);
        let early = self.calls.extract_if(|id, _| !started.clone().any(|call| call.id == *id));
        early.for_each(|(_, call)| call.cancel());
    }

    pub(super) fn forget_early_call(&mut self, id: &CallId) {
        self.calls.remove(id).inspect(|early| early.cancel());
    }

    async fn complete_call(&mut self, id: &CallId) {
        if self.log.state().users_command().is_none() && self.fire_on_result(id) {
            return;
        }
        let structured = self.keep_output(id);
        let pending = self.log.pending_calls().iter().find(|call| call.id == *id);
        let (
            Some(pending),
            Some(RunningCall { cancel, finished: Some((output, duration_ms)), written, .. }),
        ) = (pending, self.calls.remove(id))
        else {
            return;
        };
        let (name, note) =
            (pending.name.clone(), pending.grant.as_ref().and_then(|grant| grant.note.clone()));
        let outcome = match (output.is_error, cancel.is_cancelled()) {
            (false, _) => ToolOutcome::Ok,
            (true, false) => ToolOutcome::Error,
            (true, true) if self.is_cut_by_shutdown() => ToolOutcome::Unknown,
            (true, true) => ToolOutcome::Cancelled,
        };
        if outcome == ToolOutcome::Unknown
            && (matches!(pending.stage, Stage::Started { read_only: true }) || self.can_resume(id))
        {
            // It stays open, and so runs again at the next start. What it cost is spent anyway.
            let costs = output.effects.into_iter().filter(|it| matches!(it, Effect::Spent(_)));
            costs.for_each(|cost| drop(self.store_effect(cost)));
            return;
        }

        let (mut text, mut full_result) = (output.text, None);
        let cap = self.tool(&name).and_then(|tool| tool.spec().result_cap);
        if results::is_too_large(&text, cap, self.round_chars()) {
            let path = self.engine.result_path(self.log.id(), id);
            let fits = |part: &String| !results::is_too_large(part, cap, self.round_chars());
            let excerpt = results::excerpt(&text, output.excerpt.filter(fits), &path);
            let whole = Blob::new(std::mem::replace(&mut text, excerpt));
            results::write_copy(path, whole.data().clone()).await;
            full_result = Some(self.log.attach(whole));
        }
        if text.trim().is_empty() {
            text = if output.media.is_empty() { "(no output)".into() } else { String::new() };
        }
        if outcome == ToolOutcome::Unknown {
            text = format!("{text}\n\n{}", notes::STOPPED_BY_SHUTDOWN);
        }
        if let Some(note) = note {
            text = format!("{text}\n\nThe user allowed this call, and said: {note}");
        }

        let mut content = Vec::from_iter((!text.is_empty()).then_some(ContentBlock::Text { text }));
        for (block, blob) in output.media.into_iter().map(media_block) {
            self.log.attach(blob);
            content.push(block);
        }
        if let Some(permissions) = &self.permissions {
            let env = permissions.with_programs(&self.env);
            self.engine.check_edits(self.log.id(), permissions, &env, &output.effects);
        }
        let mut effects: Vec<_> =
            output.effects.into_iter().filter_map(|effect| self.store_effect(effect)).collect();
        if let Some((path, content)) = written {
            effects.extend(self.hooks_rework(path, content).await);
        }
        let content = super::loading::references(&effects).unwrap_or(content);
        let (call_id, detail) = (id.clone(), output.detail);
        let result = ToolResult {
            call_id,
            name,
            outcome,
            content,
            full_result,
            output: structured,
            detail,
            refusal: None,
            duration_ms,
        };
        self.log.append(Record::CallCompleted { result, effects });
        if let Some(mut task) = output.background {
            task.task.call_id = Some(id.clone());
            self.adopt_task(task);
        }
    }

    pub(super) fn is_cut_by_shutdown(&self) -> bool {
        let turn = self.log.state().turn.as_ref();
        self.engine.stopping.is_cancelled() && turn.is_some_and(|turn| turn.ending.is_none())
    }

    /// `None` for what is an event of its own. Also for a path that JSON can't hold, which the session
    /// then simply does not remember.
    pub(super) fn store_effect(&mut self, effect: Effect) -> Option<CallEffect> {
        if let Effect::FileRead { path, .. }
        | Effect::FileWritten { path, .. }
        | Effect::CwdChanged(path) = &effect
        {
            path.to_str()?;
        }
        Some(match effect {
            Effect::FileRead { path, hash } => CallEffect::Read { path, hash },
            Effect::FileWritten { path, hash, before, .. } => {
                let before = before.map(|content| self.log.attach(Blob::new(content)));
                CallEffect::Wrote(FileWrite { path, before, after: Some(hash) })
            }
            Effect::Spent(spend) => {
                self.append_spent(vec![spend]);
                return None;
            }
            Effect::UserTold(text) => {
                self.log.append(Record::UserTold { from: None, text });
                return None;
            }
            Effect::Shown(key) => CallEffect::Shown(key),
            Effect::ToolLoaded(spec) => self.loading_effect(&spec),
            Effect::CwdChanged(path) => CallEffect::Cwd(path),
            Effect::Moved { cwd, origin } => {
                self.log.append(Record::Moved { cwd, origin });
                return None;
            }
        })
    }

    pub(super) fn adopt_task(
        &mut self,
        BackgroundTask { task, stop, work, lines }: BackgroundTask,
    ) {
        let id = task.task_id.clone();
        let is_attended = self.log.state().turn.as_ref().is_some_and(|turn| !turn.options.headless);
        let adopted = Adopted { task: task.clone(), lines, is_attended };
        let work = self.with_relay(&adopted, stop.clone(), work);
        if self.closing.is_some() || self.engine.stopping.is_cancelled() {
            stop.cancel();
        }
        self.tasks.insert(id, TaskHandle { stop, ended: CancellationToken::new() });
        self.log.append(Record::TaskStarted(task));
        self.spawn_job(work, move |end| Done::Task { adopted: adopted.into(), end });
    }

    /// The size of the results that the reply's calls have so far.
    fn round_chars(&self) -> usize {
        let contents = self.log.pending_calls().iter().flat_map(|call| match &call.stage {
            Stage::Done { content, .. } => &content[..],
            _ => &[],
        });
        let sizes = contents.map(|block| match block {
            ContentBlock::Text { text } => text.chars().count(),
            _ => 0,
        });
        sizes.sum()
    }

    fn tool(&self, name: &str) -> Option<&dyn Tool> {
        let is_named = |tool: &&dyn Tool| tool.spec().name == name;
        match self.log.state().users_command() {
            // The user has a shell even where the model has none.
            Some(_) => self.engine.tools.iter().map(AsRef::as_ref).find(is_named),
            None => self.all_tools().find(is_named),
        }
    }

    pub(super) fn all_tools(&self) -> impl Iterator<Item = &dyn Tool> {
        let (setup, served) = (&self.log.state().setup, self.serving.tools.iter());
        let served = served.map(AsRef::as_ref).filter(|tool| setup.offers(&tool.spec().name));
        self.engine.offered_tools(setup).chain(served)
    }

    /// The error is the text for the model.
    pub(super) fn prepare_call(&self, pending: &PendingCall) -> Result<Box<dyn Call>, String> {
        let state = self.log.state();
        let Some(tool) = self.tool(&pending.name) else {
            if let Some(server) = self.serving.servers.behind(&pending.name) {
                let missing = || format!("Its server offers no tool `{}`.", pending.name);
                return Err(server.trouble().unwrap_or_else(missing));
            }
            let names: Vec<_> =
                self.engine.offered_tools(&state.setup).map(|t| &*t.spec().name).collect();
            return Err(format!(
                "There is no tool `{}`. The tools are: {}.",
                pending.name,
                names.join(", ")
            ));
        };
        if let Some(cause) = &pending.malformed {
            return Err(format!("Invalid input: {cause}. Make the call again with a JSON object."));
        }
        let mut context = ToolContext {
            call_id: pending.id.clone(),
            root_id: state.session.root_id().clone(),
            agent_name: state.session.agent.as_ref().map(|agent| agent.name.clone()),
            cwd: match state.is_goals_check(&pending.id) {
                true => state.session.cwd.clone(),
                false => state.shell_cwd.clone(),
            },
            seen_files: Arc::clone(&state.conversation.seen_files),
            tasks: self.tasks.clone(),
            env: self
                .permissions
                .as_ref()
                .map_or_else(|| Arc::clone(&self.env), |known| known.with_programs(&self.env)),
            ..self.engine.tool_context(self.log.id(), &state.session.cwd, &self.env)
        };
        if matches!(&*pending.name, "Bash" | "Monitor") {
            self.pass_trace_on(&mut context.env, crate::trace::SpanKey::Execution(&pending.id));
        }
        let task = pending.input["task_id"].as_str().or(pending.input["shell_id"].as_str());
        let task = task.filter(|_| pending.name == "TaskStop");
        if let Some((name, agent)) = task.and_then(|name| Some((name, self.agent_called(name)?))) {
            let (engine, stop) = (Arc::clone(&self.engine), Order::Stop(agent.clone()));
            return Ok(order(engine, context, stop, name.to_owned()));
        }
        if task.is_some_and(|name| !self.tasks.contains_key(&name.into())) {
            let agents = state.family.agents.values().map(|agent| &agent.task_id);
            return Err(notes::no_such_task(self.tasks.keys().chain(agents)));
        }
        let call = match pending.name.as_str() {
            tool_search::NAME => self.prepare_search(tool.spec(), &pending.input),
            workflows::tool::NAME => self.prepare_workflow(tool.spec(), &pending.input, context),
            _ => tool.prepare(&pending.input, context),
        };
        call.map_err(|error| match error {
            ToolError::InvalidInput(_) if tool.spec().is_deferred => {
                toolbox::with_schema(&error.to_string(), tool.spec())
            }
            error => error.to_string(),
        })
    }
}
