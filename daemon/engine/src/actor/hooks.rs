//! Starts the hooks that an event matches, and takes their answer. They run beside the actor.

mod agents;
mod answers;
mod calls;
mod session;
mod turn;
mod watching;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{CallId, Env, HookEvent, HookStatus, HooksStarted, RequestStatus, SkillSource};
use clauded_settings::{Handler, OnBroken};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Actor, Done, Launch, Reply};
use crate::hooks::{
    Answer, Entry, Firing, HookSet, PendingLine, ToolUse, conversation_end, extend, subject_of,
};
use crate::log::hooks::{HookRecord, Running, Waiter};
use crate::log::record::{CallEffect, Record};
use crate::log::skills::SkillUse;
use crate::permissions::{Permissions, Scope};
use crate::tuning::wanted_effort;

/// Firings that nothing waits for, and that so could pile up.
const IN_BACKGROUND: usize = 64;

#[derive(Default)]
pub(super) struct Hooks {
    /// By the `seq` of their start.
    cancels: HashMap<u64, CancellationToken>,
    /// Firings that hold the turn run one after another. This is cancelled when the last has ended.
    last_in_line: Option<CancellationToken>,
    /// The last event that was looked at for hooks that only observe.
    observed: u64,
    /// Where the shell was then.
    cwd: Option<PathBuf>,
    /// The settings before the latest change, if they have hooks that want to hear of it.
    guarding: Option<Arc<Permissions>>,
    /// Ends the wait for an `idle_prompt` notification.
    idle_timer: Option<DropGuard>,
    /// The events whose hooks have set the model to work again since the last prompt.
    wakes: Vec<HookEvent>,
    /// Of the latest turn.
    is_headless: bool,
    /// Why its last request failed.
    pub(super) failure: Option<clauded_model::ErrorKind>,
    has_begun_closing: bool,
}

/// One occurrence of an event.
pub(super) struct Occasion<'a> {
    event: HookEvent,
    waiter: Waiter,
    fields: Value,
    call: Option<(&'a CallId, ToolUse<'a>)>,
    effects: Vec<CallEffect>,
    reply: Option<Reply<Answer>>,
}

/// A firing whose start is yet to be stored.
pub(super) struct Planned {
    seq: u64,
    firing: Firing,
    hooks: Vec<Arc<Entry>>,
    after: Option<CancellationToken>,
    lets_next_go: DropGuard,
    reply: Option<Reply<Answer>>,
}

pub(super) enum Ended {
    Firing {
        seq: u64,
        answer: Box<Answer>,
        reply: Option<Reply<Answer>>,
    },
    /// Whether it ran out.
    IdleTimer(bool),
    ClosingGrace,
}

impl Occasion<'_> {
    pub(super) fn new(event: HookEvent, waiter: Waiter, fields: Value) -> Self {
        Self { event, waiter, fields, call: None, effects: Vec::new(), reply: None }
    }
}

impl Actor {
    /// Whether any hook is for this event. It is quick, and spares building the event's fields.
    pub(super) fn listens(&self, permissions: &Permissions, event: HookEvent) -> bool {
        self.hook_sets(permissions).any(|set| set.of(event).next().is_some())
    }

    /// For an actor that was loaded in the middle of a turn, and has not taken a step yet.
    fn have_permissions(&mut self) {
        if self.permissions.is_none() {
            self.permissions = self.read_permissions(&self.log.state().setup).ok();
        }
    }

    fn hook_sets<'a>(&'a self, permissions: &'a Permissions) -> impl Iterator<Item = &'a HookSet> {
        let added = self.log.state().hooks.added.iter();
        let added = added.filter(|added| added.is_backed(&self.engine, permissions));
        let added = added.filter(|added| match added.is_of_client {
            // A session that closes takes no commands, and so could store no callback.
            true => self.closing.is_none(),
            false => permissions.settings.hook_status(false) == HookStatus::InForce,
        });
        [&permissions.hooks].into_iter().chain(added.map(|added| added.set(permissions)))
    }

    fn matching(
        &self,
        permissions: &Permissions,
        event: HookEvent,
        subject: Option<&str>,
        call: Option<ToolUse<'_>>,
    ) -> Vec<Arc<Entry>> {
        let state = self.log.state();
        let meets = |rules: &_| {
            let situation = || self.engine.situation(state, &self.env);
            call.is_none_or(|call| call.meets(rules, permissions, &situation()))
        };
        let mut matched = Vec::<Arc<Entry>>::new();
        let long_name = call.as_ref().and_then(ToolUse::long_name);
        let fitting = |set: &HookSet| {
            let mut entries = set.matching(event, subject, &meets);
            entries.extend(long_name.iter().flat_map(|it| set.matching(event, Some(it), &meets)));
            entries
        };
        for entry in self.hook_sets(permissions).flat_map(fitting) {
            if entry.hook.once && state.hooks.used_up.contains(&entry.key()) {
                continue;
            }
            match matched.iter_mut().find(|known| known.is_duplicate_of(&entry)) {
                Some(known) if entry.outranks(known) => *known = entry,
                Some(_) => {}
                None => matched.push(entry),
            }
        }
        matched
    }

    /// Returns whether the waiter has to wait.
    pub(super) fn fire(&mut self, permissions: &Arc<Permissions>, occasion: Occasion<'_>) -> bool {
        let subject = subject_of(occasion.event, &occasion.fields);
        let call = occasion.call.map(|(_, call)| call);
        let hooks = self.matching(permissions, occasion.event, subject, call);
        self.start_hooks(permissions, occasion, hooks)
    }

    /// A turn waits even for no hooks at all, if it is owed an answer.
    fn start_hooks(
        &mut self,
        permissions: &Arc<Permissions>,
        mut occasion: Occasion<'_>,
        hooks: Vec<Arc<Entry>>,
    ) -> bool {
        let event = occasion.event;
        let is_detached =
            |entry: &Arc<Entry>| entry.hook.is_async && event != HookEvent::SessionEnd;
        let (detached, awaited): (Vec<_>, Vec<_>) = hooks.into_iter().partition(is_detached);
        for entry in detached {
            let alone = Occasion::new(event, Waiter::Nobody, occasion.fields.clone());
            self.plan(permissions, Occasion { call: occasion.call, ..alone }, vec![entry]);
        }
        let is_owed = matches!(event, HookEvent::UserPromptSubmit | HookEvent::PreCompact);
        if awaited.is_empty() && !is_owed {
            if let Some(reply) = occasion.reply.take() {
                self.answer(reply, Ok(Answer::default()));
            }
            return false;
        }
        self.plan(permissions, occasion, awaited);
        true
    }

    fn plan(
        &mut self,
        permissions: &Arc<Permissions>,
        occasion: Occasion<'_>,
        hooks: Vec<Arc<Entry>>,
    ) {
        let Occasion { event, waiter, fields, call, effects, reply } = occasion;
        let (state, names) = (self.log.state(), hooks.iter().map(|entry| entry.hook.name()));
        let seq = state.session.last_seq + 1;
        let is_full = waiter == Waiter::Nobody && state.hooks.running.len() >= IN_BACKGROUND;
        let keeps_fields = matches!(event, HookEvent::PreModelSwitch | HookEvent::ConfigChange);
        let running = Running {
            seq,
            started: HooksStarted {
                event,
                call_id: call.map(|(id, _)| id.clone()),
                hooks: names.collect(),
            },
            waiter,
            fails_closed: hooks.iter().any(|entry| entry.hook.fails_closed),
            fields: if keeps_fields { fields.clone() } else { Value::Null },
        };
        let record = HookRecord::Started { running: running.clone(), effects };
        self.log.append(Record::Hooks(Box::new(record)));
        if is_full {
            let mut answer = Answer::lost(&running.started, false);
            let detail = format!("it was not started, as {IN_BACKGROUND} others still run");
            answer.runs.iter_mut().for_each(|run| run.detail.clone_from(&detail));
            return self.log.end_hooks(&running, &answer, Default::default());
        }

        let firing = self.firing(permissions, event, fields, &hooks);
        self.hooks.cancels.insert(seq, firing.cancel.clone());
        if running.is_in_turn() {
            let message = hooks.iter().find_map(|entry| entry.hook.status_message.clone());
            let message = message.unwrap_or_else(|| format!("running {event} hooks"));
            self.launches.push(Launch::Status(RequestStatus::Hooks { message }));
        }
        let ended = CancellationToken::new();
        let after =
            (waiter == Waiter::Turn).then(|| self.hooks.last_in_line.replace(ended.clone()));
        let (after, lets_next_go) = (after.flatten(), ended.drop_guard());
        let planned = Planned { seq, firing, hooks, after, lets_next_go, reply };
        self.launches.push(Launch::Hooks(Box::new(planned)));
    }

    fn firing(
        &self,
        permissions: &Arc<Permissions>,
        event: HookEvent,
        fields: Value,
        hooks: &[Arc<Entry>],
    ) -> Firing {
        let (engine, state, id) = (&self.engine, self.log.state(), self.log.id());
        let mode = permissions.permitted(state.mode());
        let model = engine.model_now(state, &permissions.settings);
        let mut input = json!({
            "cwd": state.shell_cwd,
            "permission_mode": mode,
            "hook_event_name": event,
            "model": model,
            "context_window": { "context_window_size": self.limits(permissions).window },
        });
        if let Some(turn) = &state.session.turn {
            input["prompt_id"] = json!(turn.prompt_id);
        }
        let wanted = wanted_effort(state, &permissions.settings, &self.env);
        if let Some(level) = self.traits(&model).effort(wanted) {
            input["effort"] = json!({ "level": level });
        }
        let transcripts = self.name_session(event, &mut input);
        extend(&mut input, fields);
        let is_stop = matches!(event, HookEvent::Stop | HookEvent::SubagentStop);
        let conversation = (is_stop && hooks.iter().any(|entry| asks_a_model(entry)))
            .then(|| conversation_end(&state.conversation.history));
        let mut context = engine.tool_context(id, &state.session.cwd, &self.env);
        context.cwd.clone_from(&state.shell_cwd);
        context.root_id.clone_from(state.session.root_id());
        Firing {
            engine: Arc::clone(engine),
            permissions: Arc::clone(permissions),
            setup: state.setup.clone(),
            servers_env: Arc::clone(&self.servers_env),
            mode,
            context,
            event,
            input,
            transcripts,
            conversation: conversation.unwrap_or_default(),
            cancel: CancellationToken::new(),
        }
    }

    pub(super) fn launch_hooks(&mut self, planned: Planned) {
        let Planned { seq, mut firing, hooks, after, lets_next_go, mut reply } = planned;
        self.pass_trace_on(&mut firing.context.env, crate::trace::SpanKey::Event(seq));
        let with_line = |entry: Arc<Entry>| {
            let line = asks_a_model(&entry).then(|| self.side_line(&firing.permissions).boxed());
            (entry, line)
        };
        let hooks: Vec<(_, Option<PendingLine>)> = hooks.into_iter().map(with_line).collect();
        let work = async move {
            let (cancel, _lets_next_go) = (firing.cancel.clone(), lets_next_go);
            if let Some(after) = after {
                cancel.run_until_cancelled(after.cancelled()).await;
            }
            let mut running = Box::pin(firing.run(hooks));
            if let Some(caller) = &mut reply {
                tokio::select! {
                    answer = &mut running => return (answer, reply),
                    () = caller.closed() => cancel.cancel(),
                }
            }
            (running.await, reply)
        };
        let running = self.log.state().hooks.running.iter().find(|running| running.seq == seq);
        let if_it_panics = running.map(|it| Answer::lost(&it.started, it.fails_closed));
        self.spawn_job(work, move |end| {
            let (answer, reply) = end.unwrap_or_else(|| (if_it_panics.unwrap_or_default(), None));
            Done::Hooks(Ended::Firing { seq, answer: Box::new(answer), reply })
        });
    }

    /// For [`crate::Engine::fire_hooks`].
    pub(crate) fn fire_for_caller(
        &mut self,
        event: HookEvent,
        fields: Value,
        reply: Reply<Answer>,
    ) {
        let state = self.log.state();
        let permissions = match &state.session.origin_cwd {
            // The hook that removes a worktree stands beside the one that made it.
            Some(cwd) if event == HookEvent::WorktreeRemove => {
                self.engine.permissions.load(Scope { cwd, ..state.scope() }, OnBroken::UseLastGood)
            }
            _ => self.reload_permissions(),
        };
        match permissions {
            // It may take longer than a client waits for a call.
            Ok(permissions) if event == HookEvent::Setup => {
                self.fire(&permissions, Occasion::new(event, Waiter::Turn, fields));
                self.answer(reply, Ok(Answer::default()));
            }
            Ok(permissions) => {
                let occasion = Occasion::new(event, Waiter::Caller, fields);
                self.fire(&permissions, Occasion { reply: Some(reply), ..occasion });
            }
            Err(error) => self.answer(reply, Err(error)),
        }
    }

    /// Returns whether any of them has yet to report.
    pub(super) fn cancel_hooks(&self, select: impl Fn(&Running) -> bool) -> bool {
        let selected = self.log.state().hooks.running.iter().filter(|running| select(running));
        let cancels = selected.filter_map(|running| self.hooks.cancels.get(&running.seq));
        cancels.inspect(|cancel| cancel.cancel()).count() > 0
    }

    pub(super) fn note_hooks_lost_variables(&mut self) {
        let names = &self.log.state().hooks.secret_names;
        if !names.is_empty() && !names.iter().all(|name| self.secret(name).is_some()) {
            let record = HookRecord::SecretsLost(names.iter().cloned().collect());
            self.log.append(Record::Hooks(Box::new(record)));
        }
    }

    /// Lays what hooks wrote to `CLAUDE_ENV_FILE` over the session's own variables.
    pub(super) fn add_hooks_variables(&self, env: &mut Env) {
        let hooks = &self.log.state().hooks;
        for (name, value) in &hooks.variables {
            match value {
                Some(value) => env.insert(name.clone(), value.clone()),
                None => env.remove(name),
            };
        }
        for name in &hooks.secret_names {
            env.extend(self.secret(name).map(|value| (name.clone(), value)));
        }
    }

    fn secret(&self, name: &str) -> Option<String> {
        let owners = [self.log.id(), self.log.state().session.root_id()];
        owners.into_iter().find_map(|id| self.engine.hooks.secrets.get(id)?.get(name).cloned())
    }
}

fn asks_a_model(entry: &Entry) -> bool {
    matches!(entry.hook.handler, Handler::Prompt { .. } | Handler::Agent { .. })
}

/// As hooks name it.
fn command_source(skill: &SkillUse) -> Option<&'static str> {
    Some(match skill.source? {
        SkillSource::Bundled => "bundled",
        SkillSource::Plugin => "plugin",
        SkillSource::Added | SkillSource::Project => "projectSettings",
        SkillSource::User => "userSettings",
        SkillSource::Managed => "policySettings",
    })
}
