//! Whether each call may run: the policy, then the judge or a person.

use std::sync::Arc;

use clauded_policy::{Access, Decision};
use clauded_proto::{
    ApprovalId, ApprovalRequest, CallId, Confinement, Judgement, Pause, PauseCause, PermissionMode,
    Refusal, RequestStatus, Ruling, SessionChanges, ToolOutcome, Verdict, one_line,
};
use clauded_settings::OnBroken;
use clauded_tools::Call;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::calls::{Allowed, Outcome};
use super::request::Exchange;
use super::{Actor, Launch};
use crate::judge::{Case, Finding, UsersWord, judge};
use crate::log::record::{Record, Setup, Shown};
use crate::log::{Log, PendingCall};
use crate::permissions::{Permissions, Scope};
use crate::{EngineError, notes, plan};

const SUMMARY_CHARS: usize = 200;

impl Actor {
    /// The session's own, without those of any prompt, were this its set-up.
    pub(super) fn read_permissions(&self, setup: &Setup) -> Result<Arc<Permissions>, EngineError> {
        let scope = Scope { setup, turn: None, ..self.log.state().scope() };
        self.engine.permissions.load(scope, OnBroken::UseLastGood)
    }

    /// Reads the settings again, and tells the user what is newly wrong with them.
    pub(crate) fn reload_permissions(&mut self) -> Result<Arc<Permissions>, EngineError> {
        let permissions =
            self.engine.permissions.load(self.log.state().scope(), OnBroken::UseLastGood)?;
        if !self.permissions.as_ref().is_some_and(|known| Arc::ptr_eq(known, &permissions)) {
            self.forget_early_calls();
            self.permissions = Some(Arc::clone(&permissions));
        }
        let told = &self.log.state().settings_problems;
        let mut both = told.iter().chain(&permissions.problems);
        if both.any(|problem| told.contains(problem) != permissions.problems.contains(problem)) {
            let (known, new) =
                permissions.problems.iter().cloned().partition(|problem| told.contains(problem));
            self.log.append(Record::SettingsChecked { known, new });
        }
        Ok(permissions)
    }

    /// No step is taken without all deny rules. `None` means that the turn is now paused, or waits
    /// for hooks.
    pub(super) fn permissions_or_pause(&mut self) -> Option<Arc<Permissions>> {
        self.reload_permissions()
            .inspect_err(|error| {
                let message = format!("{error}; mend it, and then run `claudectl continue`");
                self.log.append(Record::TurnPaused(Pause {
                    cause: PauseCause::SettingsUnreadable,
                    message,
                }));
            })
            .ok()
            .filter(|permissions| !self.fire_on_changed_files(permissions))
    }

    pub(super) fn decide(
        &self,
        permissions: &Permissions,
        call: &PendingCall,
        access: &Access,
    ) -> Decision {
        let situation = self.engine.situation(self.log.state(), &self.env);
        let decision = permissions.decide(&situation, &call.name, &call.input, access);
        self.within_role(permissions, call, access, decision)
    }

    /// What the session's role forbids is denied, whoever else would allow it.
    pub(super) fn within_role(
        &self,
        permissions: &Permissions,
        PendingCall { name, input, .. }: &PendingCall,
        access: &Access,
        decision: Decision,
    ) -> Decision {
        let (state, role) = (self.log.state(), &self.log.state().setup.role);
        if decision.ruling.verdict == Verdict::Deny || !role.may_object() {
            return decision;
        }
        let situation = self.engine.situation(state, &self.env);
        match permissions
            .with_policy(&situation, |policy| role.objection(policy, name, input, access))
        {
            Some(reason) => Ruling::new(Verdict::Deny, reason).into(),
            None => decision,
        }
    }

    /// Takes a call that is next in line as far as it can go now.
    pub(super) async fn consider(
        &mut self,
        permissions: &Arc<Permissions>,
        pending: PendingCall,
        call: Box<dyn Call>,
        others_active: bool,
    ) -> Outcome {
        let (nature, access) = (call.nature(), call.access());
        let access = self.skills_access(&pending, permissions).await.unwrap_or(access);
        let mut decision = self.decide(permissions, &pending, &access);
        decision.parallel_safe |= nature.parallel_safe;
        if others_active && !decision.parallel_safe {
            return Outcome::Blocks;
        }
        if !self.weigh_hooks(permissions, &pending, &access, &mut decision) {
            return Outcome::of(decision.parallel_safe);
        }
        // A yes covers what was shown, and not a file that a link has come to point at since.
        let shown = Shown::new(&access, decision.ruling.confinement);
        let grant = pending.grant.as_ref().filter(|grant| grant.shown == shown || grant.gave_input);
        let ruling = &mut decision.ruling;
        if grant.is_some() && ruling.verdict != Verdict::Deny {
            (ruling.verdict, ruling.reason) = (Verdict::Allow, "the user allowed it".into());
        } else if ruling.verdict == Verdict::Judge {
            let Some((verdict, reason)) = self.judged(permissions, &pending) else {
                self.start_judge(permissions, &pending, ruling);
                return Outcome::Blocks;
            };
            (ruling.verdict, ruling.reason) = (verdict, reason);
        }

        let summary = one_line(&call.summary(), SUMMARY_CHARS);
        let outcome = Outcome::of(decision.parallel_safe);
        if self.fire_permission_hooks(permissions, &pending, &access, &decision) {
            return outcome;
        }
        match decision.ruling.verdict {
            Verdict::Allow => {}
            Verdict::Ask | Verdict::Judge => {
                return match self.ask(&pending, &*call, summary, decision, shown).await {
                    Ok(()) => outcome,
                    Err(text) => self.refuse(&pending.id, ToolOutcome::Error, &text),
                };
            }
            Verdict::Deny => {
                self.forget_early_call(&pending.id);
                let by_hook = pending.hooks_denial();
                decision.suggestions.retain(|_| by_hook.is_none());
                let text =
                    by_hook.unwrap_or_else(|| notes::denied_by_policy(&decision.ruling.reason));
                // Only the user can act on this, so the model's text goes without it.
                if self
                    .log
                    .state()
                    .turn
                    .as_ref()
                    .is_some_and(|turn| turn.options.has_nobody_to_ask())
                {
                    decision.ruling.reason.extend(how_to_allow(&decision.suggestions));
                }
                self.log.deny_call(
                    &pending.id,
                    Refusal { summary, ruling: decision.ruling },
                    &text,
                );
                return Outcome::Closed;
            }
        }

        if let Err(text) = self.load_called_skill(&pending, permissions).await {
            return self.refuse(&pending.id, ToolOutcome::Error, &text);
        }
        let mut answers =
            grant.map_or_else(|| pending.hooks_answers(), |grant| grant.answers.clone());
        answers
            .extend(grant.and_then(|grant| Some((plan::EDITED_PLAN.into(), grant.plan.clone()?))));
        let new_mode = match access {
            Access::EnterPlan => Some(PermissionMode::Plan),
            Access::ExitPlan(_) => grant
                .and_then(|grant| grant.mode)
                .or(pending.hooks.mode)
                .or(Some(self.log.state().mode_after_plan())),
            _ => None,
        };
        // Unless someone names a mode, leaving plan mode may lead back to a program's.
        let is_clients_mode = match grant.filter(|grant| grant.mode.is_some()) {
            Some(grant) => grant.is_clients_mode,
            None => self.log.state().setup.own_mode.is_some(),
        };
        let confinement = decision.ruling.confinement;
        self.log.append(Record::CallStarted {
            call_id: pending.id.clone(),
            name: pending.name,
            summary,
            ruling: decision.ruling,
            // An agent starts in one commit, so a crash before that leaves nothing done.
            read_only: nature.read_only
                || matches!(access, Access::Agent | Access::Workflow(_))
                || confinement == Some(Confinement::ReadOnly),
        });
        if new_mode.is_some() {
            let changes = SessionChanges { permission_mode: new_mode, ..Default::default() };
            self.append_changes(changes, is_clients_mode);
        }
        let (id, permissions) = (pending.id, Arc::clone(permissions));
        let allowed = Allowed {
            id,
            call,
            answers,
            confinement,
            parallel_safe: decision.parallel_safe,
            permissions,
        };
        if self.start_call(allowed).await { outcome } else { Outcome::Closed }
    }

    pub(super) fn take_finding(&mut self, call_id: CallId, finding: Finding) {
        self.feed.change(|live| live.status = None);
        let Finding { verdict, reason, spent } = finding;
        self.append_spent(spent);
        self.log.append(Record::Judged(Judgement { call_id, verdict, reason }));
    }

    /// What auto mode makes of a call, or `None` if the judge has yet to see it.
    fn judged(
        &self,
        permissions: &Permissions,
        pending: &PendingCall,
    ) -> Option<(Verdict, String)> {
        let state = self.log.state();
        let for_a_person = match &pending.judgement {
            Some((Verdict::Allow, reason)) => {
                return Some((Verdict::Allow, format!("auto mode's judge allowed it: {reason}")));
            }
            Some((Verdict::Deny, reason)) => {
                let reason = reason.trim_end_matches('.');
                return Some((Verdict::Deny, format!("auto mode's judge blocked it: {reason}")));
            }
            Some((_, cause)) => format!("auto mode's judge could not decide ({cause})"),
            None => state.blocks.why_a_person_decides()?,
        };
        let situation = self.engine.situation(state, &self.env);
        let ruling =
            permissions.with_policy(&situation, |policy| policy.ask_a_person(for_a_person));
        Some((ruling.verdict, ruling.reason))
    }

    fn start_judge(
        &mut self,
        permissions: &Arc<Permissions>,
        pending: &PendingCall,
        ruling: &Ruling,
    ) {
        let state = self.log.state();
        let action = json!({
            "tool": pending.name,
            "input": pending.input,
            "project": state.session.cwd,
            "shell_directory": state.shell_cwd,
            "in_sandbox": ruling.confinement == Some(Confinement::Sandbox),
        });
        self.start_judging(permissions, pending.id.clone(), action);
    }

    pub(super) fn start_judging(
        &mut self,
        permissions: &Arc<Permissions>,
        call_id: CallId,
        action: Value,
    ) {
        let state = self.log.state();
        let mut case = Case {
            history: Arc::clone(&state.conversation.history),
            earlier_requests: state.conversation.lasting.earlier_requests.clone(),
            roots: None,
            call_id: call_id.to_string(),
            action,
        };
        let root = state.session.agent.as_ref().map(|agent| agent.root_id.clone());
        let (engine, line) = (Arc::clone(&self.engine), self.side_line(permissions));
        let work = async move {
            if let Some(root) = root {
                match Log::load(&engine.store, &root, u64::MAX).await {
                    Ok(log) => {
                        case.roots = Some(UsersWord::in_conversation(&log.state().conversation));
                    }
                    Err(error) => return Finding::failed(&error.to_string()),
                }
            }
            match line.await {
                Ok(Some(line)) => judge(case, line).await,
                Ok(None) => Finding::failed("the daemon no longer has the key"),
                Err(error) => Finding::failed(&error.to_string()),
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        self.exchange = Some(Exchange::Judging(call_id.clone(), task));
        self.launches.push(Launch::Status(RequestStatus::Judging { call_id }));
    }

    /// The error is for the model, if the call could not work anyway.
    async fn ask(
        &mut self,
        pending: &PendingCall,
        call: &dyn Call,
        summary: String,
        mut decision: Decision,
        shown: Shown,
    ) -> Result<(), String> {
        let preview = call.preview().await.map_err(|error| error.to_string())?;
        if call.nature().destructive {
            decision.ruling.reason.push_str(", and replaces all that is in it");
        }
        self.forget_early_call(&pending.id);
        let parallel_safe = decision.parallel_safe;
        let mut request =
            ApprovalRequest { preview, ..self.approval_request(pending, summary, decision) };
        match call.access() {
            Access::Question(questions) => request.questions = questions,
            Access::ExitPlan(plan) => request.plan = Some(plan),
            _ => {}
        }
        self.log.append(Record::Asked {
            approval_id: new_approval_id(),
            request,
            shown,
            parallel_safe,
        });
        Ok(())
    }

    pub(super) fn approval_request(
        &self,
        call: &PendingCall,
        summary: String,
        decision: Decision,
    ) -> ApprovalRequest {
        ApprovalRequest {
            agent: self
                .log
                .state()
                .setup
                .member
                .as_ref()
                .map(|member| member.reference(self.log.id())),
            call_id: call.id.clone(),
            tool_name: call.name.clone(),
            input: call.input.clone(),
            summary,
            reason: decision.ruling.reason,
            rules: decision.ruling.rules,
            confinement: decision.ruling.confinement,
            suggestions: decision.suggestions,
            plan: None,
            host: None,
            elicitation: None,
            preview: None,
            questions: Vec::new(),
        }
    }
}

/// The end of a reason, with the flag as a shell would take it.
fn how_to_allow(rules: &[String]) -> Option<String> {
    let quoted = rules.iter().map(|rule| format!("'{}'", rule.replace('\'', r"'\''")));
    let quoted = quoted.collect::<Vec<_>>().join(" ");
    (!rules.is_empty()).then(|| format!("; to allow it, add --allowedTools {quoted}"))
}

/// People type these, so they are short. The store refuses the rare repeat.
pub(super) fn new_approval_id() -> ApprovalId {
    uuid::Uuid::new_v4().simple().to_string()[..12].into()
}
