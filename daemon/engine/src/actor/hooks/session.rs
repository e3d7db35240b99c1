//! The hooks of a session's own life: its start, its end, and changes to its set-up.

use std::sync::Arc;
use std::time::Duration;

use clauded_proto::HookEvent::{
    DirectoryAdded, PostModelSwitch, PreModelSwitch, SessionEnd, SessionStart, SubagentStart,
};
use clauded_proto::{Session, SessionChanges, SessionStatus, UpdateParams, Usage, Verdict};
use serde_json::{Value, json};

use super::{Ended, Occasion};
use crate::actor::{Actor, Done};
use crate::hooks::{Answer, list};
use crate::log::CACHE_LIFETIME_MS;
use crate::log::hooks::{Opening, Running, Waiter};
use crate::log::record::Record;
use crate::permissions::Permissions;
use crate::{EngineError, now_ms};

/// How long a close waits for other hooks than those of SessionEnd, such as a last notification.
const CLOSING_GRACE: Duration = Duration::from_millis(1500);

impl Actor {
    /// Returns whether the turn has to wait.
    pub(super) fn fire_session_start(&mut self, permissions: &Arc<Permissions>) -> bool {
        let state = self.log.state();
        if self.is_agent() {
            return state.hooks.start.is_some() && {
                let fields = json!({ "agent_type": self.agent_type() });
                self.fire(permissions, Occasion::new(SubagentStart, Waiter::Turn, fields))
            };
        }
        let Some(source) = state.hooks.start.filter(|_| self.listens(permissions, SessionStart))
        else {
            return false;
        };
        let mut fields = json!({ "source": source, "session_title": state.session.title });
        if matches!(source, Opening::Resume | Opening::Fork) {
            let idle_ms = now_ms() - state.conversation.gauge.last_reply_ms;
            fields["seconds_since_last_response"] = json!(idle_ms / 1000);
            fields["context_tokens"] = json!(state.session.context_tokens);
            fields["prompt_cache_likely_expired"] = json!(idle_ms > CACHE_LIFETIME_MS);
        }
        self.fire(permissions, Occasion::new(SessionStart, Waiter::Turn, fields))
    }

    /// `reason` is as the hooks get it. A session that never began does not end either.
    pub(in crate::actor) fn fire_session_end(&mut self, reason: &str) {
        let state = self.log.state();
        let has_begun = state.session.status != SessionStatus::Closed
            && state.hooks.start.is_none()
            && !self.is_agent();
        if let Some(permissions) =
            has_begun.then(|| self.read_permissions(&state.setup).ok()).flatten()
        {
            let waiter = if self.closing.is_some() { Waiter::Caller } else { Waiter::Turn };
            self.fire(&permissions, Occasion::new(SessionEnd, waiter, json!({ "reason": reason })));
        }
    }

    /// For a session that is closing and has no other work left. Returns whether it has to wait.
    pub(in crate::actor) fn end_hooks_for_close(&mut self, is_deleted: bool) -> bool {
        if !std::mem::replace(&mut self.hooks.has_begun_closing, true) {
            self.hooks.idle_timer = None;
            if is_deleted {
                self.cancel_hooks(|_| true);
            } else {
                if !self.log.state().hooks.running.is_empty() {
                    let grace = tokio::time::sleep(CLOSING_GRACE);
                    self.spawn_job(grace, |_| Done::Hooks(Ended::ClosingGrace));
                }
                self.fire_session_end("other");
            }
        }
        self.hooks.has_begun_closing = !self.log.state().hooks.running.is_empty();
        if !self.hooks.has_begun_closing {
            self.engine.hooks.secrets.remove(self.log.id());
        }
        self.hooks.has_begun_closing
    }

    pub(super) fn end_closing_grace(&mut self) {
        if self.hooks.has_begun_closing {
            self.cancel_hooks(|running| running.started.event != SessionEnd);
        }
    }

    /// `source` says who asks, as the hooks get it: `command` or `sdk`.
    pub(in crate::actor) fn update_with_hooks(
        &mut self,
        params: UpdateParams,
        source: &str,
    ) -> Result<Session, EngineError> {
        let (state, requested) = (self.log.state(), params.model.clone());
        let (from, known) = (state.session.model.clone(), state.setup.directories.clone());
        let session = self.update(params)?;
        let mut added = self.log.state().setup.directories.clone();
        added.retain(|directory| !known.contains(directory));
        if session.model == from && added.is_empty() {
            return Ok(session);
        }
        let permissions = self.reload_permissions()?;
        for directory in added {
            let fields = json!({ "directory": directory, "source": "register_repo_root" });
            self.fire(&permissions, Occasion::new(DirectoryAdded, Waiter::Nobody, fields));
        }
        if session.model != from {
            // The turn waits, so no request goes to a model that is then refused.
            let fields = self.switch_fields(&from, &session.model, requested.as_deref(), source);
            if !self.fire(&permissions, Occasion::new(PreModelSwitch, Waiter::Turn, fields.clone()))
            {
                self.fire(&permissions, Occasion::new(PostModelSwitch, Waiter::Turn, fields));
            }
        }
        Ok(session)
    }

    pub(in crate::actor) fn fire_fallback(&mut self, from: &str, to: &str) {
        if let Some(permissions) = self.permissions.clone() {
            let fields = self.switch_fields(from, to, None, "auto");
            self.fire(&permissions, Occasion::new(PostModelSwitch, Waiter::Turn, fields));
        }
    }

    pub(super) fn conclude_model_switch(&mut self, running: &Running, answer: &Answer) {
        let asks = answer.permission.as_ref().filter(|(verdict, _)| *verdict == Verdict::Ask);
        let (fields, model) = (&running.fields, &self.log.state().session.model);
        if answer.objection.is_none() && asks.is_none() {
            if let Some(permissions) = self.permissions.clone() {
                self.fire(
                    &permissions,
                    Occasion::new(PostModelSwitch, Waiter::Turn, fields.clone()),
                );
            }
        } else if let Some(from) =
            fields["from_model"].as_str().filter(|_| fields["to_model"] == *model)
        {
            let text = format!("A PreModelSwitch hook refused {model}, so the model stays {from}.");
            self.log.append(Record::Updated(SessionChanges {
                model: Some(from.into()),
                ..Default::default()
            }));
            self.log.append(Record::Notice { text });
        }
    }

    fn switch_fields(&self, from: &str, to: &str, requested: Option<&str>, source: &str) -> Value {
        let state = self.log.state();
        let usage = Usage { cache_write_tokens: state.session.context_tokens, ..Usage::ZERO };
        let cost = self.traits(to).priced(usage, false).cost_usd;
        json!({
            "from_model": from,
            "to_model": to,
            "requested_model": requested.filter(|name| *name != "default"),
            "source": source,
            "context_tokens": state.session.context_tokens,
            "prompt_cache_warm": now_ms() - state.conversation.gauge.last_reply_ms < CACHE_LIFETIME_MS,
            "cache_ttl": "5m",
            "estimated_cache_write_usd": cost.unwrap_or(0.0),
            "pricing": if cost.is_some() { "catalog" } else { "default" },
        })
    }

    /// Into a worktree that a hook has made for a new session.
    pub(crate) fn move_to(&mut self, cwd: std::path::PathBuf) -> Result<(), EngineError> {
        let origin = Some(self.log.state().session.first_cwd().clone());
        self.hooks.cwd = None;
        self.log.append(Record::Moved { cwd, origin });
        Ok(())
    }

    /// For `/hooks`.
    pub(in crate::actor) fn describe_hooks(&self) -> Result<String, EngineError> {
        let state = self.log.state();
        let found = list(&self.engine, &*self.read_permissions(&state.setup)?, &state.hooks.added);
        let hooks = found.hooks.iter().map(|hook| format!("{hook}\n    {}", hook.hook.source));
        let none = found.hooks.is_empty().then(|| "No hooks are configured.".to_owned());
        Ok(hooks.chain(none).chain(found.problems).collect::<Vec<_>>().join("\n"))
    }
}
