//! The hooks around a call: before it, in place of an approval, and on its result.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use clauded_policy::{Access, Decision};
use clauded_proto::HookEvent::{
    self, PermissionDenied, PermissionRequest, PostToolUse, PostToolUseFailure, PreToolUse,
};
use clauded_proto::{Answers, BlobId, CallId, HookOutcome, HookRun, Ruling, Verdict, one_line};
use clauded_store::{Blob, content_hash};
use clauded_tools::{Effect, load_file};
use serde_json::{Value, json};

use super::Occasion;
use crate::actor::Actor;
use crate::actor::calls::RunningCall;
use crate::hooks::{
    Answer, ToolUse, bounded_response, extend, replacement_text, tool_response, wording,
};
use crate::log::PendingCall;
use crate::log::hooks::{Running, Waiter};
use crate::log::record::{CallEffect, FileWrite};
use crate::permissions::{Permissions, Situation};

const REASON_CHARS: usize = 500;

impl Actor {
    /// Such a call does not start early.
    pub(in crate::actor) fn is_hooked(
        &self,
        permissions: &Permissions,
        call: &PendingCall,
        access: &Access,
    ) -> bool {
        let (name, used) = (Some(call.name.as_str()), Some(tool_use(call, access)));
        let mut events = [PreToolUse, PostToolUse, PostToolUseFailure].into_iter();
        events.any(|event| !self.matching(permissions, event, name, used).is_empty())
    }

    /// Whether a PreToolUse hook would have a say on such a call.
    pub(crate) fn is_guarded(&self, name: &str, input: &Value, access: &Access) -> bool {
        self.permissions.as_ref().is_some_and(|permissions| {
            let used = Some(ToolUse { name, input, access });
            let hooks = self.matching(permissions, PreToolUse, Some(name), used);
            hooks.iter().any(|entry| !entry.hook.is_async)
        })
    }

    /// Lets hooks have their say on a decision. Returns false while they have yet to answer.
    pub(in crate::actor) fn weigh_hooks(
        &mut self,
        permissions: &Arc<Permissions>,
        call: &PendingCall,
        access: &Access,
        decision: &mut Decision,
    ) -> bool {
        let is_denied = matches!(call.hooks.verdict, Some((_, Verdict::Deny, _)));
        if self.log.state().hooks.hold_call(&call.id)
            || call.hooks.is_deferred
            || self.fire_for_skills_command(permissions, call, access)
            || (!is_denied
                && self.fire_for_call(permissions, PreToolUse, call, access, || json!({})))
        {
            return false;
        }
        let Some((event, verdict, reason)) = &call.hooks.verdict else { return true };
        let because = |what: &str| match one_line(reason, REASON_CHARS) {
            reason if reason.is_empty() => format!("a {event} hook {what}"),
            reason => format!("a {event} hook {what}: {reason}"),
        };
        if *verdict == Verdict::Deny {
            decision.ruling = Ruling::new(Verdict::Deny, because("denied it"));
            return true;
        }
        let situation = self.engine.situation(self.log.state(), &self.env);
        let open = self.decide_with_a_person(permissions, call, access).ruling;
        let mut confinement = open.confinement;
        let is_allowed = match (verdict, event) {
            (Verdict::Allow, _) if decision.ruling.verdict == Verdict::Allow => false,
            (Verdict::Allow, _) if matches!(access, Access::Question(_)) => {
                open.verdict != Verdict::Deny && !call.hooks.answers.is_empty()
            }
            (Verdict::Allow, PreToolUse) => {
                let mode = Permissions::vouched_mode(situation.mode, access);
                let vouched =
                    permissions.decide_in(mode, &situation, &call.name, &call.input, access);
                let vouched = self.within_role(permissions, call, access, vouched);
                confinement = vouched.ruling.confinement;
                vouched.ruling.verdict == Verdict::Allow
            }
            _ if open.verdict == Verdict::Deny => false,
            // It answers in a person's place, but only for the input that it was asked about.
            (Verdict::Allow, _) => {
                !call.hooks.is_rewritten || open.verdict == Verdict::Allow || open.rules.is_empty()
            }
            _ => {
                let asks =
                    permissions.with_policy(&situation, |it| it.ask_a_person(because("asks")));
                (decision.ruling.verdict, decision.ruling.reason) = (asks.verdict, asks.reason);
                false
            }
        };
        if is_allowed {
            decision.ruling =
                Ruling { confinement, ..Ruling::new(Verdict::Allow, because("allowed it")) };
        }
        true
    }

    /// For a call that is about to ask a person or be denied. Returns whether it has to wait.
    pub(in crate::actor) fn fire_permission_hooks(
        &mut self,
        permissions: &Arc<Permissions>,
        call: &PendingCall,
        access: &Access,
        decision: &Decision,
    ) -> bool {
        let hook_said =
            |wanted| call.hooks.verdict.as_ref().is_some_and(|(_, it, _)| *it == wanted);
        if let Some((Verdict::Deny, reason)) = &call.judgement {
            self.fire_for_call(
                permissions,
                PermissionDenied,
                call,
                access,
                || json!({ "reason": reason }),
            );
            return false;
        }
        if decision.ruling.verdict == Verdict::Allow
            || hook_said(Verdict::Deny)
            || !self.listens(permissions, PermissionRequest)
        {
            return false;
        }
        // Where nobody is there to ask, a hook still is.
        let would_ask = match self.decide_with_a_person(permissions, call, access).ruling.verdict {
            Verdict::Ask | Verdict::Judge => true,
            Verdict::Allow => hook_said(Verdict::Ask),
            Verdict::Deny => false,
        };
        let suggestions = || json!({ "permission_suggestions": clauded_proto::permission_updates(&decision.suggestions) });
        would_ask && self.fire_for_call(permissions, PermissionRequest, call, access, suggestions)
    }

    /// For a call that has finished. Returns whether its result has to wait.
    pub(in crate::actor) fn fire_on_result(&mut self, id: &CallId) -> bool {
        self.have_permissions();
        let state = self.log.state();
        if state.hooks.hold_call(id) {
            return true;
        }
        let call = state.turn.as_ref().and_then(|turn| turn.call(id));
        let running = self.calls.get(id);
        let (Some(permissions), Some(call), Some((output, duration_ms))) =
            (self.permissions.clone(), call, running.and_then(|it| it.finished.as_ref()))
        else {
            return false;
        };
        let event = if output.is_error { PostToolUseFailure } else { PostToolUse };
        let name = Some(call.name.as_str());
        // An MCP tool may have a second name, which only its access gives.
        let may_match = match call.name.starts_with("mcp__") {
            true => self.listens(&permissions, event),
            false => !self.matching(&permissions, event, name, None).is_empty(),
        };
        if !may_match || call.hooks.fired.contains(&event) {
            return false;
        }
        let is_interrupt = running.is_some_and(|running| running.cancel.is_cancelled());
        if is_interrupt && self.engine.stopping.is_cancelled() {
            return false;
        }
        let access = self.prepare_call(call).map_or(Access::Session, |call| call.access());
        let hooks = self.matching(&permissions, event, name, Some(tool_use(call, &access)));
        let mut fields = fields_of(call, &access);
        let own = match self.response_of(call, &fields["tool_input"]) {
            Some(response) => json!({ "tool_response": response }),
            None => json!({ "error": output.text, "is_interrupt": is_interrupt }),
        };
        extend(&mut fields, own);
        fields["duration_ms"] = json!(duration_ms);

        // A turn that winds down waits for nothing more.
        let is_ending = state.turn.as_ref().is_some_and(|turn| turn.ending.is_some());
        let waiter = if is_ending { Waiter::Nobody } else { Waiter::Call };
        let (call, mut effects) = (call.clone(), Vec::new());
        let has_a_say = hooks.iter().any(|entry| !entry.hook.is_async);
        if is_ending && has_a_say && event == PostToolUse {
            self.set_result(id, wording::RESULT_WITHHELD.into());
        }
        if !is_ending
            && has_a_say
            && let Some(RunningCall { finished: Some((output, _)), written, .. }) =
                self.calls.get_mut(id)
        {
            *written = output.effects.iter().find_map(|effect| match effect {
                Effect::FileWritten { path, after, .. } => Some((path.clone(), after.clone())),
                _ => None,
            });
            let is_lasting = |effect: &mut Effect| {
                matches!(effect, Effect::FileWritten { .. } | Effect::CwdChanged(_))
            };
            let lasting: Vec<_> = output.effects.extract_if(.., is_lasting).collect();
            let task = output.background.take();
            effects = lasting.into_iter().filter_map(|effect| self.store_effect(effect)).collect();
            task.into_iter().for_each(|task| self.adopt_task(task));
        }
        let call = Some((id, tool_use(&call, &access)));
        let occasion = Occasion { call, effects, ..Occasion::new(event, waiter, fields) };
        self.start_hooks(&permissions, occasion, hooks) && !is_ending
    }

    /// What a formatter or the like has made of a file that a call wrote. It is part of that change,
    /// or no rewind could take the change back.
    pub(in crate::actor) async fn hooks_rework(
        &mut self,
        path: PathBuf,
        written: Bytes,
    ) -> Option<CallEffect> {
        let file = PathBuf::from(path.to_str()?);
        let (before, after) = crate::blocking(move || {
            let now = load_file(&file).ok()?.filter(|now| *now != written)?;
            Some((Blob::new(written), content_hash(&now)))
        })
        .await?;
        let before = Some(self.log.attach(before));
        Some(CallEffect::Reworked(FileWrite { path, before, after: Some(after) }))
    }

    /// For a call that has finished, in a run that wants its result in the shape that hooks get.
    pub(in crate::actor) fn keep_output(&mut self, id: &CallId) -> Option<BlobId> {
        let state = self.log.state();
        let call = state.turn.as_ref().filter(|_| state.setup.keeps_outputs())?.call(id)?;
        let access = self.prepare_call(call).map_or(Access::Session, |call| call.access());
        let response = self.response_of(call, &fields_of(call, &access)["tool_input"])?;
        Some(self.log.attach(Blob::new(bounded_response(response))))
    }

    /// `None` unless the call has succeeded.
    fn response_of(&self, call: &PendingCall, input: &Value) -> Option<Value> {
        let running = self.calls.get(&call.id)?;
        let (output, duration_ms) = running.finished.as_ref().filter(|(it, _)| !it.is_error)?;
        let answers = call.grant.as_ref().map_or(&call.hooks.answers, |grant| &grant.answers);
        let original = running.original.as_deref();
        Some(tool_response(&call.name, input, output, original, answers, *duration_ms))
    }

    pub(super) fn replace_result(&mut self, running: &Running, answer: &Answer) {
        let Some(id) = running.call() else { return };
        let is_mcp =
            self.log.pending_calls().iter().any(|it| it.id == *id && it.name.starts_with("mcp__"));
        let for_mcp = answer.specific.get("updatedMCPToolOutput").filter(|_| is_mcp);
        // It may have been about to take a secret out.
        let is_unfinished = |run: &HookRun| match run.outcome {
            HookOutcome::Ok | HookOutcome::Blocked => false,
            HookOutcome::Failed | HookOutcome::TimedOut => {
                running.fails_closed && answer.objection.is_some()
            }
            HookOutcome::Cancelled => true,
        };
        if answer.runs.iter().any(is_unfinished) {
            self.set_result(id, wording::RESULT_WITHHELD.into());
        } else if let Some(response) = answer.specific.get("updatedToolOutput").or(for_mcp) {
            self.set_result(id, replacement_text(response));
        }
    }

    fn set_result(&mut self, id: &CallId, text: String) {
        if let Some((output, _)) = self.calls.get_mut(id).and_then(|it| it.finished.as_mut()) {
            (output.text, output.excerpt) = (text, None);
            output.media.clear();
            output.fields = Value::Null;
        }
    }

    fn fire_for_skills_command(
        &mut self,
        permissions: &Arc<Permissions>,
        call: &PendingCall,
        access: &Access,
    ) -> bool {
        let turn = self.log.state().turn.as_ref();
        let skill = turn.and_then(|turn| turn.options.skills.loading.first());
        let Some(skill) = skill.filter(|it| call.name == "Bash" && it.next_call_id() == call.id)
        else {
            return false;
        };
        let fields = json!({
            "command_name": skill.name,
            "command_source": super::command_source(skill),
            "invoked_by": if skill.is_typed { "user" } else { "claude" },
        });
        self.fire_for_call(permissions, HookEvent::PreSkillShellCommand, call, access, || fields)
    }

    /// Fires once for each call. Returns whether the call has to wait.
    fn fire_for_call(
        &mut self,
        permissions: &Arc<Permissions>,
        event: HookEvent,
        call: &PendingCall,
        access: &Access,
        own_fields: impl FnOnce() -> Value,
    ) -> bool {
        let used = tool_use(call, access);
        if call.hooks.fired.contains(&event) {
            return false;
        }
        let hooks = self.matching(permissions, event, Some(&call.name), Some(used));
        if hooks.is_empty() {
            return false;
        }
        self.forget_early_call(&call.id);
        let mut fields = fields_of(call, access);
        extend(&mut fields, own_fields());
        let waiter = if event == PermissionDenied { Waiter::Turn } else { Waiter::Call };
        let occasion =
            Occasion { call: Some((&call.id, used)), ..Occasion::new(event, waiter, fields) };
        self.start_hooks(permissions, occasion, hooks)
    }

    fn decide_with_a_person(
        &self,
        permissions: &Permissions,
        call: &PendingCall,
        access: &Access,
    ) -> Decision {
        let situation = self.engine.situation(self.log.state(), &self.env);
        let headless = situation.headless && *access == Access::EnterPlan;
        let situation = Situation { headless, ..situation };
        let decision = permissions.decide(&situation, &call.name, &call.input, access);
        self.within_role(permissions, call, access, decision)
    }
}

impl PendingCall {
    /// The model is not to take these for the user's own words.
    pub(in crate::actor) fn hooks_answers(&self) -> Answers {
        let marked = |(question, answer): (&String, _)| {
            (question.clone(), format!("{answer} (given by a hook)"))
        };
        self.hooks.answers.iter().map(marked).collect()
    }

    /// For the model, if it was a hook that denied it.
    pub(in crate::actor) fn hooks_denial(&self) -> Option<String> {
        let (event, verdict, reason) = self.hooks.verdict.as_ref()?;
        (*verdict == Verdict::Deny).then(|| wording::denied(*event, reason))
    }
}

fn tool_use<'a>(call: &'a PendingCall, access: &'a Access) -> ToolUse<'a> {
    ToolUse { name: &call.name, input: &call.input, access }
}

/// A file's path is made absolute, so that a guard can't be got round by spelling it another way.
fn fields_of(call: &PendingCall, access: &Access) -> Value {
    let mut input = call.input.clone();
    if let Access::Read(target) | Access::Write(target) = access {
        for name in ["file_path", "notebook_path"] {
            if let Some(path) = input.get_mut(name) {
                *path = target.named.to_string_lossy().into();
            }
        }
    }
    let used = tool_use(call, access);
    let name = used.long_name().unwrap_or(&call.name);
    json!({ "tool_name": name, "tool_input": input, "tool_use_id": call.id })
}
