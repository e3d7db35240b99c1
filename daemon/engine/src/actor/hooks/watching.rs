//! The hooks that learn of what has happened: in the log, to the shell's directory, and to files.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::HookEvent::{
    ConfigChange, CwdChanged, FileChanged, InstructionsLoaded, Interrupt, MessageDisplay,
    Notification, StopFailure,
};
use clauded_proto::{
    ApprovalRequest, EventBody, InstructionKind, Layer, Loaded, Reply, SessionStatus, TurnEnd,
    TurnOutcome,
};
use clauded_settings::FlagSettings;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Ended, Occasion};
use crate::actor::{Actor, Done};
use crate::log::hooks::{HookRecord, Waiter};
use crate::log::record::Record;
use crate::notes::Note;
use crate::permissions::Permissions;

const IDLE_AFTER_MS: u64 = 60_000;

impl Actor {
    /// Fires for what was appended since the last call.
    pub(in crate::actor) fn observe_for_hooks(&mut self) {
        if self.log.state().turn.as_ref().is_some_and(|turn| turn.ending.is_some()) {
            self.have_permissions();
        }
        let state = self.log.state();
        let observed = std::mem::replace(&mut self.hooks.observed, state.session.last_seq);
        let has_hooks =
            |it: &&Arc<Permissions>| !it.hooks.is_empty() || !state.hooks.added.is_empty();
        let Some(permissions) = self.permissions.as_ref().filter(has_hooks).cloned() else {
            self.hooks.cwd = None;
            return;
        };
        let new_cwd = state.shell_cwd.clone();
        self.hooks.is_headless =
            state.turn.as_ref().map_or(self.hooks.is_headless, |it| it.options.headless);
        let events = self.log.uncommitted().iter().filter(|event| event.seq > Some(observed));
        for event in events.cloned().collect::<Vec<_>>() {
            match &event.body {
                // An agent notifies of its own, which its root only repeats.
                EventBody::ApprovalRequested { approval_id, request }
                    if self
                        .log
                        .state()
                        .session
                        .own_approvals()
                        .any(|it| it.approval_id == *approval_id) =>
                {
                    let kind = match request.elicitation {
                        Some(_) => "elicitation_dialog",
                        None => "permission_prompt",
                    };
                    self.notify(&permissions, kind, &waits_for(request));
                }
                EventBody::ReplyCompleted(reply)
                    if !self.is_agent() && self.listens(&permissions, MessageDisplay) =>
                {
                    self.observe_reply(&permissions, reply);
                }
                EventBody::PromptQueued { .. } => self.hooks.idle_timer = None,
                EventBody::TurnCompleted(outcome) if outcome.started => {
                    self.observe_turns_end(&permissions, outcome);
                }
                _ => {}
            }
        }
        if let Some(old_cwd) = self.hooks.cwd.replace(new_cwd.clone()).filter(|old| *old != new_cwd)
        {
            let fields = json!({ "old_cwd": old_cwd, "new_cwd": new_cwd });
            self.fire(&permissions, Occasion::new(CwdChanged, Waiter::Turn, fields));
        }
    }

    /// Whether the next reply's text must wait for hooks that may replace it. What a script gets is
    /// no display.
    pub(in crate::actor) fn holds_text_back(&self, permissions: &Permissions) -> bool {
        self.listens(permissions, MessageDisplay)
            && !self.is_agent()
            && self.log.state().turn.as_ref().is_some_and(|turn| !turn.options.headless)
            && self
                .matching(permissions, MessageDisplay, None, None)
                .iter()
                .any(|it| !it.hook.is_async)
    }

    fn observe_reply(&mut self, permissions: &Arc<Permissions>, reply: &Reply) {
        let (text, turn) = (reply.text(), &self.log.state().session.turn);
        if text.trim().is_empty() {
            return;
        }
        let fields = json!({
            "turn_id": turn.as_ref().map(|turn| &turn.prompt_id),
            "message_id": reply.message_id,
            "index": 0,
            "final": true,
            "delta": text,
        });
        let waiter = if reply.awaits_display { Waiter::Turn } else { Waiter::Nobody };
        self.fire(permissions, Occasion::new(MessageDisplay, waiter, fields));
    }

    fn observe_turns_end(&mut self, permissions: &Arc<Permissions>, outcome: &TurnOutcome) {
        let details = outcome.error.as_deref().unwrap_or_default();
        if let Some(error) = failure_kind(outcome.reason, self.hooks.failure.take()) {
            let fields = json!({ "error": error, "error_details": details, "last_assistant_message": details });
            self.fire(permissions, Occasion::new(StopFailure, Waiter::Nobody, fields));
        }
        if self.is_agent() {
            return;
        }
        if outcome.reason == TurnEnd::Interrupted {
            let reason = if self.closing.is_some() { "other" } else { "stop" };
            let fields = json!({ "source": "user", "reason": reason, "via": "client", "prompt_id": outcome.prompt_id });
            self.fire(permissions, Occasion::new(Interrupt, Waiter::Nobody, fields));
        } else if self.log.state().session.status == SessionStatus::Idle
            && !self.hooks.is_headless
            && !self.matching(permissions, Notification, Some("idle_prompt"), None).is_empty()
        {
            let wait = permissions.settings.text("messageIdleNotifThresholdMs");
            let wait = wait.and_then(|ms| ms.parse().ok()).unwrap_or(IDLE_AFTER_MS);
            let cancel: CancellationToken = self.engine.stopping.child_token();
            self.hooks.idle_timer = Some(cancel.clone().drop_guard());
            let timer =
                cancel.run_until_cancelled_owned(tokio::time::sleep(Duration::from_millis(wait)));
            self.spawn_job(timer, |end| Done::Hooks(Ended::IdleTimer(end.flatten().is_some())));
        }
    }

    pub(super) fn end_idle_timer(&mut self, ran_out: bool) {
        let is_idle =
            self.log.state().session.status == SessionStatus::Idle && self.closing.is_none();
        if let Some(permissions) = self.permissions.clone().filter(|_| ran_out && is_idle) {
            self.notify(&permissions, "idle_prompt", "Claude is waiting for your input");
        }
    }

    pub(in crate::actor) fn notify_of_login(&mut self, server: &str) {
        if let Some(permissions) = self.permissions.clone() {
            self.notify(
                &permissions,
                "auth_success",
                &format!("Logged in to the MCP server {server}"),
            );
        }
    }

    fn notify(&mut self, permissions: &Arc<Permissions>, kind: &str, message: &str) {
        let fields = json!({ "notification_type": kind, "title": "clauded", "message": message });
        self.fire(permissions, Occasion::new(Notification, Waiter::Nobody, fields));
    }

    pub(in crate::actor) fn fire_instructions_loaded(&mut self, note: &Note, by_compaction: bool) {
        let (Some(file), Some(permissions)) = (&note.instructions, self.permissions.clone()) else {
            return;
        };
        let reason = match file.loaded {
            _ if by_compaction => "compact",
            _ if file.imported_by.is_some() => "include",
            Loaded::AtStart => "session_start",
            Loaded::OnTouch if file.paths.is_empty() => "nested_traversal",
            Loaded::OnTouch => "path_glob_match",
        };
        let kind = match file.kind {
            InstructionKind::Managed => "Managed",
            InstructionKind::User => "User",
            InstructionKind::Project | InstructionKind::Added => "Project",
            InstructionKind::Local => "Local",
        };
        let mut fields = json!({ "file_path": file.path.to_string_lossy(), "memory_type": kind, "load_reason": reason });
        if !file.paths.is_empty() {
            fields["globs"] = json!(file.paths);
        }
        if let Some(importer) = &file.imported_by {
            fields["parent_file_path"] = importer.to_string_lossy().into();
        }
        let touched = &self.log.state().conversation.unbriefed.touched;
        if let (Loaded::OnTouch, 1, Some(path)) = (file.loaded, touched.len(), touched.first()) {
            fields["trigger_file_path"] = path.to_string_lossy().into();
        }
        self.fire(&permissions, Occasion::new(InstructionsLoaded, Waiter::Nobody, fields));
    }

    /// Looks at the watched files before a step, which needs no watcher and can't miss a change.
    /// Returns whether the step has to wait.
    pub(in crate::actor) fn fire_on_changed_files(
        &mut self,
        permissions: &Arc<Permissions>,
    ) -> bool {
        let guards_now = self.listens(permissions, ConfigChange).then(|| Arc::clone(permissions));
        // A change that removes the hook is still the hook's to judge.
        let guarding =
            std::mem::replace(&mut self.hooks.guarding, guards_now.clone()).or(guards_now);
        let state = self.log.state();
        let named = self.hook_sets(permissions).flat_map(|set| set.of(FileChanged));
        let named = named.flat_map(|entry| entry.hook.matcher.paths());
        let named = named.map(|path| state.shell_cwd.join(path));
        let watched: Vec<_> = named.chain(state.hooks.watched.iter().cloned()).collect();
        let settings = guarding.as_ref().map_or(&[][..], |_| &permissions.settings.files);
        let paths = watched.iter().chain(settings).filter(|path| path.to_str().is_some());
        let seen: BTreeMap<_, _> = paths.map(|path| (path.clone(), stamp(path))).collect();
        if seen == state.hooks.seen {
            return false;
        }
        let changes =
            seen.iter().filter_map(|(path, now)| match (state.hooks.seen.get(path)?, now) {
                (before, now) if before == now => None,
                (None, _) => Some((path.clone(), "add")),
                (_, None) => Some((path.clone(), "unlink")),
                _ => Some((path.clone(), "change")),
            });
        let changes: Vec<(PathBuf, _)> = changes.collect();
        self.log.append(Record::Hooks(Box::new(HookRecord::Seen(seen))));
        let mut waits = false;
        for (path, change) in changes {
            if let Some(guarding) = guarding.as_ref().filter(|_| settings.contains(&path)) {
                let fields = json!({ "source": self.settings_source(&path), "file_path": path });
                waits |= self.fire(guarding, Occasion::new(ConfigChange, Waiter::Turn, fields));
            }
            if watched.contains(&path) {
                let fields = json!({ "file_path": path, "event": change });
                waits |= self.fire(permissions, Occasion::new(FileChanged, Waiter::Turn, fields));
            }
        }
        waits
    }

    fn settings_source(&self, path: &Path) -> &'static str {
        let state = self.log.state();
        let (sources, managed) =
            (&state.setup.sources, self.engine.permissions.reader.managed_folders());
        match path {
            _ if managed.iter().any(|folder| path.starts_with(folder)) => "policy_settings",
            _ if sources.file_of(Layer::User, &state.session.cwd).as_deref() == Some(path) => {
                "user_settings"
            }
            _ if sources.flag == Some(FlagSettings::File(path.into())) => "flag_settings",
            _ if path.ends_with("settings.local.json") => "local_settings",
            _ => "project_settings",
        }
    }
}

fn stamp(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    Some(format!("{}.{} {} {}", file.mtime(), file.mtime_nsec(), file.len(), file.ino()))
}

/// Hooks tell the kinds of notification apart by these words.
fn waits_for(request: &ApprovalRequest) -> String {
    match request {
        ApprovalRequest { plan: Some(_), .. } => "Claude needs your approval for the plan".into(),
        _ if !request.questions.is_empty() => "Claude needs your input".into(),
        _ => format!("Claude needs your permission to use {}", request.tool_name),
    }
}

/// `None` for an ending that is no failure of a request.
fn failure_kind(reason: TurnEnd, kind: Option<clauded_model::ErrorKind>) -> Option<&'static str> {
    use clauded_model::ErrorKind::{Overloaded, Passing, RateLimited, Refused};
    Some(match (reason, kind) {
        (TurnEnd::AuthError, _) => "authentication_failed",
        (TurnEnd::OutputLimit, _) => "max_output_tokens",
        (TurnEnd::PromptTooLong | TurnEnd::ImageError | TurnEnd::BlockingLimit, _)
        | (TurnEnd::ModelError, Some(Refused)) => "invalid_request",
        (TurnEnd::ModelError, Some(RateLimited)) => "rate_limit",
        (TurnEnd::ModelError, Some(Overloaded)) => "overloaded",
        (TurnEnd::ModelError, Some(Passing)) => "server_error",
        (TurnEnd::ModelError, _) => "unknown",
        _ => return None,
    })
}
