//! Changes to a session that alter its tools or its system prompt, and so need a new epoch.

use clauded_proto::{EpochReason, ErrorCode, UpdateParams};
use serde_json::Value;

use super::Actor;
use crate::EngineError;
use crate::log::State;
use crate::log::record::Setup;
use crate::log::run_options::RunOptions;
use crate::setup::{checked_agents, checked_client, checked_request_options};
use crate::structured::OutputSchema;

impl Actor {
    /// Brings those of `params` into `setup`, and the rest of how a program sets a session up.
    pub(super) fn reshape(
        &self,
        setup: &mut Setup,
        params: &mut UpdateParams,
    ) -> Result<(), EngineError> {
        self.check_client(params.client_id.as_ref())?;
        let in_force = setup.put_in_force(None);
        if params.client.is_some() {
            self.hand_over(setup, params);
        }
        let before = setup.clone();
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
            setup.system_prompt.take_if(|_| params.resets_system_prompt);
            setup.system_prompt = params.system_prompt.take().or(setup.system_prompt.take());
        }
        setup.append_system_prompt.take_if(|_| params.resets_system_prompt);
        setup.append_system_prompt =
            params.append_system_prompt.take().or(setup.append_system_prompt.take());
        setup.sources.is_bare = params.bare.unwrap_or(setup.sources.is_bare);
        if *setup != before && self.log.state().turn.is_some() {
            let message = "a turn is running, so the session's tools and system prompt can't \
                           change; wait for it, or go on in a fork";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }

        if params.run.is_some() {
            let run = RunOptions::checked(params.run.take())?;
            if params.client.is_some() || params.client_id.is_some() || !self.is_client_there() {
                setup.run = run;
            }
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
        setup.put_in_force(in_force);
        Ok(())
    }

    /// A program names all that it wants, so the next one inherits no permission from the last.
    fn hand_over(&self, setup: &mut Setup, params: &mut UpdateParams) {
        params.permission_mode = params.permission_mode.or(setup.own_mode);
        setup.was_joined |= setup.client.is_none();
        if setup.was_joined || setup.member.is_some() {
            return;
        }
        let sources = &mut setup.sources;
        (sources.flag, sources.layers, sources.plugin_dirs) = Default::default();
        // A role is made of these two, and a running turn's tools are fixed.
        if setup.role.is_plain() && self.log.state().turn.is_none() {
            (setup.tools, setup.agents) = (None, None);
        }
    }

    /// For before a request, so that a run like the last finds its prefix still cached, and one
    /// that a rewind has brought back is not taken for the present one. A fork keeps its parent's.
    pub(super) fn follow_shape(&mut self) {
        let State { setup, conversation, .. } = self.log.state();
        let made_from = conversation.epoch.as_ref().and_then(|epoch| epoch.made_from.as_ref());
        if setup.member.is_none() && made_from.is_some_and(|key| *key != setup.prefix_key()) {
            self.start_epoch(EpochReason::ToolsChanged, self.epoch_model().to_owned());
        }
    }
}
