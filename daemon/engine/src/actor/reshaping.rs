//! Changes to a session that alter its tools or its system prompt, and so need a new epoch.

use clauded_proto::{EpochReason, ErrorCode, UpdateParams};
use serde_json::Value;

use super::Actor;
use crate::EngineError;
use crate::log::record::Setup;
use crate::setup::{checked_agents, checked_client, checked_request_options};
use crate::structured::OutputSchema;

impl Actor {
    /// Brings those of `params` into `setup`, and the rest of how a program sets a session up.
    /// Returns whether the prefix changes.
    pub(super) fn reshape(
        &self,
        setup: &mut Setup,
        params: &mut UpdateParams,
    ) -> Result<bool, EngineError> {
        // A program that is there counts on its schema, whoever else prompts its session.
        let callbacks = &self.engine.callbacks;
        let own = setup.client.as_ref().filter(|_| params.client.is_none());
        if own.is_some_and(|own| callbacks.is_attended(self.log.id(), &own.client_id)) {
            params.bare.take_if(|is_bare| !*is_bare);
            if params.output_schema.take().is_some_and(|schema| schema != false) {
                let message = "a program is using the session, so its schema can't change; go on \
                               in a fork";
                return Err(EngineError::new(ErrorCode::Conflict, message));
            }
        }
        match params.output_schema.take() {
            Some(Value::Bool(false)) => setup.output_schema = None,
            Some(schema) => setup.output_schema = Some(OutputSchema::checked(schema)?),
            None => {}
        }
        if params.agent.is_some() && params.agent != setup.role.agent_type {
            return Err(EngineError::invalid(
                "a session keeps the agent type that it began with; leave that out, or start anew",
            ));
        }
        if let Some(names) = params.tools.take() {
            let only = Some(names).filter(|names| *names != ["default"]);
            setup.tools = only.map(|names| self.engine.known_tools(names)).transpose()?;
        }
        // As for a new session, a role's own prompt wins.
        if setup.role.agent_type.is_none() && !setup.role.is_coordinator {
            setup.system_prompt = params.system_prompt.take().or(setup.system_prompt.take());
        }
        setup.append_system_prompt =
            params.append_system_prompt.take().or(setup.append_system_prompt.take());
        setup.sources.is_bare = params.bare.unwrap_or(setup.sources.is_bare);
        let state = self.log.state();
        let is_changed = *setup != state.setup;
        if is_changed && state.turn.is_some() {
            let message = "a turn is running, so the session's tools and system prompt can't \
                           change; wait for it, or go on in a fork";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }

        if let Some(agents) = params.agents.take() {
            setup.agents = Some(checked_agents(agents)?);
        }
        if let Some(client) = params.client.take() {
            setup.client = Some(checked_client(client)?);
        }
        if let Some(options) = params.request_options.take() {
            setup.request_options = checked_request_options(options)?;
        }
        setup.agent_teams = params.agent_teams.unwrap_or(setup.agent_teams);
        Ok(is_changed)
    }

    /// For once the new set-up is in the log.
    pub(super) fn follow_shape(&mut self) {
        if self.log.state().conversation.epoch.is_some() {
            self.start_epoch(EpochReason::ToolsChanged, self.epoch_model().to_owned());
        }
    }
}
