//! Hooks: the user's own programs and checks, which events of a session run.
//!
//! An actor picks the hooks that match, stores that they start, and runs them beside itself as one
//! [`Firing`]. Their merged [`Answer`] is stored too, and only then does the waiting work go on.

mod answer;
mod command;
mod events;
mod firing;
mod http;
mod mcp;
mod model;
mod response;
mod set;
mod transcript;
pub(crate) mod wording;

use std::sync::Arc;

pub(crate) use answer::Answer;
use clauded_proto::{
    CompactionTrigger, Env, HookEvent, HookSetupParams, HooksResponse, SessionId, SettingsParams,
};
use clauded_settings::OnBroken;
use dashmap::DashMap;
pub(crate) use events::subject_of;
pub(crate) use firing::{Firing, PendingLine};
pub(crate) use http::describe as describe_request_error;
pub(crate) use model::conversation_end;
pub(crate) use response::{bounded_response, replacement_text, tool_response};
use serde_json::{Value, json};
pub(crate) use set::{AddedHooks, Backing, Entry, HookSet, ToolUse, list};

use crate::actor::{Command, Reply};
use crate::locks::Locks;
use crate::log::Log;
use crate::{Engine, EngineError};

/// What the hooks of all sessions share.
#[derive(Default)]
pub(crate) struct Shared {
    /// Variables from `CLAUDE_ENV_FILE` that look secret, and so are never stored.
    pub(crate) secrets: DashMap<SessionId, Env>,
    transcripts: Locks<SessionId>,
}

impl Engine {
    pub async fn hooks(&self, params: SettingsParams) -> Result<HooksResponse, EngineError> {
        if let (Some(id), None) = (&params.session_id, &params.new_session) {
            let log = Log::load(&self.store, id, u64::MAX).await?;
            let permissions = self.permissions.load(log.state().scope(), OnBroken::UseLastGood)?;
            return Ok(list(self, &permissions, &log.state().hooks.added));
        }
        let (_, draft) =
            self.subject(params.session_id, params.new_session, OnBroken::Fail).await?;
        Ok(list(self, &draft.permissions, &[]))
    }

    pub async fn start_setup_hooks(
        self: &Arc<Self>,
        HookSetupParams { session_id, trigger }: HookSetupParams,
    ) -> Result<(), EngineError> {
        let fields = json!({ "trigger": trigger });
        self.fire_hooks(&session_id, HookEvent::Setup, fields).await.map(drop)
    }

    /// Runs a session's hooks for an event, with its own `fields` in their input. Their context
    /// reaches the model by itself, and the rest of the answer is the caller's to act on. Dropping
    /// the future cancels them, which a tool must do when it is cancelled. No actor may await this.
    pub(crate) async fn fire_hooks(
        self: &Arc<Self>,
        id: &SessionId,
        event: HookEvent,
        fields: Value,
    ) -> Result<Answer, EngineError> {
        let command = |reply: Reply<Answer>| {
            Command::Visit(Box::new(move |actor| match actor {
                Ok(actor) => actor.fire_for_caller(event, fields, reply),
                Err(error) => drop(reply.send(Err(error))),
            }))
        };
        self.ask(id, command).await
    }
}

/// Adds the fields of one object to another.
pub(crate) fn extend(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
    }
}

pub(crate) fn compaction_trigger(trigger: CompactionTrigger) -> &'static str {
    if trigger == CompactionTrigger::Command { "manual" } else { "auto" }
}
