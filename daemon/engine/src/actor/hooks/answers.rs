//! What becomes of an answer from hooks.

use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{
    Env, HookEvent, Layer, Pause, PauseCause, PermissionMode, Remember, RequestStatus, ToolOutcome,
    TurnEnd, UpdateParams, Verdict, one_line,
};
use serde::Deserialize;
use serde_json::Value;

use super::Ended;
use crate::EngineError;
use crate::actor::Actor;
use crate::hooks::{Answer, wording};
use crate::log::Stage;
use crate::log::family::AgentRecord;
use crate::log::hooks::{Changes, Running, Waiter};
use crate::log::record::{Ending, Record};

const REASON_CHARS: usize = 1000;
const WATCHED_PATHS: usize = 256;

/// One of a PermissionRequest hook's `updatedPermissions`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Update {
    AddRules { rules: Vec<UpdatedRule>, behavior: String, destination: String },
    SetMode { mode: PermissionMode },
    AddDirectories { directories: Vec<PathBuf> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UpdatedRule {
    tool_name: String,
    rule_content: Option<String>,
}

impl Actor {
    pub(in crate::actor) async fn take_hooks(&mut self, ended: Ended) {
        let (seq, mut answer, reply) = match ended {
            Ended::Firing { seq, answer, reply } => (seq, *answer, reply),
            Ended::IdleTimer(ran_out) => return self.end_idle_timer(ran_out),
            Ended::ClosingGrace => return self.end_closing_grace(),
        };
        self.hooks.cancels.remove(&seq);
        self.append_spent(std::mem::take(&mut answer.spent));
        let running = self.log.state().hooks.running.iter().find(|running| running.seq == seq);
        let Some(running) = running.cloned() else { return };
        self.conclude(&running, &mut answer);

        let is_allowed = answer.objection.is_none() && answer.permission.is_some();
        let updates = answer.specific.get("updatedPermissions").and_then(Value::as_array);
        let updates = updates.filter(|_| is_allowed && running.call().is_some());
        for update in updates.into_iter().flatten() {
            if let Err(error) = self.update_permissions(update).await {
                let text = format!("One of a hook's updatedPermissions was left out: {error}.");
                self.log.append(Record::Notice { text });
            }
        }
        if !self.log.state().hooks.running.iter().any(Running::is_in_turn) {
            let is_ours = |status: &mut _| matches!(status, RequestStatus::Hooks { .. });
            self.feed.change(|live| drop(live.status.take_if(is_ours)));
        }
        match reply {
            // Not as an acknowledgement, which a failed commit would undo along with the answer.
            Some(reply) => {
                self.launches.push(crate::actor::Launch::HooksAnswer(Box::new(answer), reply))
            }
            None => self.collect_finished_calls().await,
        }
    }

    /// No hook is run again, and a result that one was looking at is not passed on unseen.
    pub(in crate::actor) fn close_lost_hooks(&mut self) {
        for running in self.log.state().hooks.running.clone() {
            self.conclude(&running, &mut Answer::lost(&running.started, running.fails_closed));
            let has_run = |call: &crate::log::PendingCall| {
                running.call() == Some(&call.id) && matches!(call.stage, Stage::Started { .. })
            };
            self.log.close_calls(has_run, ToolOutcome::Unknown, wording::RESULT_WITHHELD);
        }
    }

    fn conclude(&mut self, running: &Running, answer: &mut Answer) {
        let (event, is_awaited) = (running.started.event, running.is_in_turn());
        if is_awaited {
            self.limit_prolongation(event, answer);
        }
        self.limit_wakes(event, answer);
        let changes = self.changes(running, answer);
        self.log.end_hooks(running, answer, changes);
        self.take_variables(answer);
        if let Some(title) = answer.specific.get("sessionTitle").and_then(Value::as_str) {
            let title = Some(title.to_owned());
            // Only an empty one is refused.
            let _ = self.update(UpdateParams { title, ..UpdateParams::new(self.log.id().clone()) });
        }
        if let Some(reason) = answer.wake.take() {
            let note = wording::objection(event, &reason);
            self.log.append(Record::Agent(AgentRecord::Notified(note)));
        }
        if !is_awaited {
            return;
        }

        let objection = answer.objection.as_deref().map(|reason| one_line(reason, REASON_CHARS));
        let mut stop = answer.stop.as_deref().map(|reason| one_line(reason, REASON_CHARS));
        match (event, objection) {
            (HookEvent::PostToolUse, _) => self.replace_result(running, answer),
            (HookEvent::PreModelSwitch, _) => self.conclude_model_switch(running, answer),
            (HookEvent::PostToolBatch, objection) => stop = stop.or(objection),
            (HookEvent::UserPromptSubmit | HookEvent::UserPromptExpansion, Some(reason))
                if self.awaits_first_prompt() =>
            {
                let error = format!("a {event} hook blocked the prompt: {reason}");
                self.stop_turn(Ending::failed(TurnEnd::PromptBlocked, error));
            }
            (HookEvent::ConfigChange, Some(reason))
                if running.fields["source"] != "policy_settings"
                    && self.log.state().turn.is_some() =>
            {
                let file = running.fields["file_path"].as_str().unwrap_or_default();
                let message = format!(
                    "a ConfigChange hook objects to the change of {file} ({reason}); undo it or \
                     accept it, and then run `claudectl continue`"
                );
                self.log.append(Record::TurnPaused(Pause {
                    cause: PauseCause::SettingsRefused,
                    message,
                }));
            }
            _ => {}
        }
        if let Some(reason) = stop {
            let error = format!("a {event} hook ended the turn: {reason}");
            self.stop_turn(Ending::failed(TurnEnd::HookStopped, error));
        }
    }

    fn changes(&self, running: &Running, answer: &mut Answer) -> Changes {
        use HookEvent::*;
        let event = running.started.event;
        let is_blocked = answer.objection.is_some();
        let mut notes: Vec<_> =
            answer.context.iter().map(|text| wording::context(event, text)).collect();
        if is_blocked && matches!(event, UserPromptSubmit | UserPromptExpansion) {
            notes.clear();
        }
        let is_for_model = matches!(event, PostToolUse | PostToolUseFailure)
            || (running.is_in_turn() && matches!(event, Stop | SubagentStop | TeammateIdle));
        if let Some(reason) = answer.objection.as_ref().filter(|_| is_for_model) {
            notes.push(wording::objection(event, reason));
        }
        if event == PermissionDenied && answer.specific.get("retry") == Some(&Value::Bool(true)) {
            notes.push(wording::may_retry());
        }
        let watched = answer.specific.get("watchPaths").and_then(Value::as_array).map(|paths| {
            let paths = paths.iter().filter_map(Value::as_str).take(WATCHED_PATHS);
            paths.map(|path| self.log.state().shell_cwd.join(path)).collect()
        });
        let mut changes = Changes {
            notes,
            watched,
            variables: answer.variables.clone(),
            secret_names: answer.secrets.keys().cloned().collect(),
            used_up: std::mem::take(&mut answer.used_up),
            ..Changes::default()
        };
        if matches!(running.waiter, Waiter::Nobody | Waiter::Caller)
            || matches!(event, PostToolUse | PostToolUseFailure)
        {
            return changes;
        }
        let objection = answer.objection.clone().map(|reason| (Verdict::Deny, reason));
        changes.verdict = objection.or(answer.permission.clone());
        if event == PreSkillShellCommand && !is_blocked {
            // Nobody is asked about it, and nothing is rewritten, so either keeps it from running.
            let asks = changes.verdict.take().filter(|(verdict, _)| *verdict == Verdict::Ask);
            let rewrites =
                answer.specific.get("updatedInput").map(|_| "It would change the command.".into());
            changes.verdict =
                asks.map(|(_, reason)| reason).or(rewrites).map(|it| (Verdict::Deny, it));
        }
        let is_allowed = matches!(changes.verdict, Some((Verdict::Allow, _)));
        changes.defers = answer.defers && !is_blocked && self.may_defer();
        let goes_on = !is_blocked && !changes.defers;
        if (event == PreToolUse && goes_on) || (event == PermissionRequest && is_allowed) {
            changes.input = answer.specific.get("updatedInput").cloned();
        }
        let updates = answer.specific.get("updatedPermissions").and_then(Value::as_array);
        changes.mode =
            updates.into_iter().flatten().find_map(|update| match Update::deserialize(update) {
                Ok(Update::SetMode { mode }) if is_allowed => Some(mode),
                _ => None,
            });
        if event == PreCompact {
            changes.focus.clone_from(&answer.text);
        }
        changes
    }

    fn take_variables(&mut self, answer: &mut Answer) {
        if answer.variables.is_empty() && answer.secrets.is_empty() {
            return;
        }
        if !answer.secrets.is_empty() {
            let mut secrets = self.engine.hooks.secrets.entry(self.log.id().clone()).or_default();
            secrets.extend(std::mem::take(&mut answer.secrets));
        }
        let mut env = Env::clone(&self.env);
        self.add_hooks_variables(&mut env);
        self.env = Arc::new(env);
    }

    async fn update_permissions(&mut self, update: &Value) -> Result<(), EngineError> {
        let mut params = UpdateParams::new(self.log.id().clone());
        match Update::deserialize(update)
            .map_err(|error| EngineError::invalid(error.to_string()))?
        {
            Update::AddRules { behavior, .. } if behavior != "allow" => {
                return Err(EngineError::invalid("a hook can add only allow rules"));
            }
            Update::AddRules { rules, destination, .. } => {
                let rules = rules.into_iter().map(|UpdatedRule { tool_name, rule_content }| {
                    rule_content
                        .map_or(tool_name.clone(), |content| format!("{tool_name}({content})"))
                });
                let scope = match &*destination {
                    "userSettings" => Layer::User,
                    "projectSettings" => Layer::Project,
                    "localSettings" => Layer::Local,
                    _ => Layer::Session,
                };
                return self.remember(Remember { rules: rules.collect(), scope }, &[]).await;
            }
            // The call that ends plan mode makes this switch, and leaving plan mode first would void it.
            Update::SetMode { .. }
                if self.log.pending_calls().iter().any(|it| it.name == "ExitPlanMode") =>
            {
                return Ok(());
            }
            Update::SetMode { mode } => params.permission_mode = Some(mode),
            Update::AddDirectories { directories } => {
                params.additional_directories = Some(directories)
            }
        }
        self.update(params).map(drop)
    }
}
