//! How a running call learns what only its session's actor knows.

use std::sync::Arc;

use clauded_policy::{Access, RuleKind};
use clauded_proto::{CallTerms, Ruling, SessionId};
use clauded_settings::OnBroken;
use serde_json::Value;

use super::{Actor, Command};
use crate::log::PendingCall;
use crate::log::record::TurnOptions;
use crate::permissions::{Scope, Situation};
use crate::setup::{checked_directories, checked_rules};
use crate::{Engine, EngineError};

/// Gets the actor, or the reason why it can't.
pub(crate) type Visit = Box<dyn FnOnce(Result<&mut Actor, EngineError>) + Send + Sync>;

impl Engine {
    /// Returns once what `look` appended is stored. A session that closes takes no commands while
    /// it waits for its calls, so a call must wait for its cancellation too.
    pub(crate) async fn with_actor<T: Send + Sync + 'static>(
        self: &Arc<Self>,
        session: &SessionId,
        look: impl FnOnce(&mut Actor) -> Result<T, EngineError> + Send + Sync + 'static,
    ) -> Result<T, EngineError> {
        let command = |reply: super::Reply<T>| {
            Command::Visit(Box::new(move |actor| match actor {
                Ok(actor) => {
                    let outcome = look(actor);
                    actor.answer(reply, outcome);
                }
                Err(error) => drop(reply.send(Err(error))),
            }))
        };
        self.ask(session, command).await
    }
}

impl Actor {
    /// What the session's rules and these would make of a call that a client makes itself.
    pub(super) fn ruling_under(
        &self,
        terms: CallTerms,
        tool: &str,
        input: &Value,
        access: &Access,
    ) -> Result<Ruling, EngineError> {
        let options = TurnOptions {
            allowed_tools: checked_rules(RuleKind::Allow, terms.allowed_tools)?,
            disallowed_tools: checked_rules(RuleKind::Deny, terms.disallowed_tools)?,
            directories: checked_directories(terms.additional_directories)?,
            ..TurnOptions::default()
        };
        let state = self.log.state();
        let scope = Scope { turn: Some(&options), ..state.scope() };
        let permissions = self.engine.permissions.load(scope, OnBroken::UseLastGood)?;
        permissions.check_mode(terms.permission_mode)?;
        let mode = terms.permission_mode.unwrap_or(state.session.permission_mode);
        let situation =
            Situation { mode, headless: false, ..self.engine.situation(state, &self.env) };
        Ok(permissions.decide(&situation, tool, input, access).ruling)
    }

    /// What the rules and the mode would make of a call now.
    pub(crate) fn ruling(
        &mut self,
        tool: &str,
        input: &Value,
        access: &Access,
    ) -> Result<Ruling, EngineError> {
        let permissions = self.reload_permissions()?;
        let call = PendingCall::named("preview".into(), tool, input.clone());
        Ok(self.decide(&permissions, &call, access).ruling)
    }
}
