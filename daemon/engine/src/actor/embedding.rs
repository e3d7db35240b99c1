//! What a session does for a program that embeds it.

use std::sync::Arc;

use clauded_proto::{
    ClientId, DescribeResponse, ErrorCode, KeySource, McpCallParams, McpCallResponse,
    McpDeliverParams, ModelAlias, SessionId, one_line,
};

use super::Actor;
use crate::log::record::{KeyRef, Record, Setup};
use crate::mcp::{Servers, describe};
use crate::{Engine, EngineError};

impl Engine {
    pub async fn describe_session(
        self: &Arc<Self>,
        id: &SessionId,
    ) -> Result<DescribeResponse, EngineError> {
        self.with_actor(id, Actor::describe).await
    }

    pub async fn mcp_call(
        self: &Arc<Self>,
        McpCallParams { session_id, tool, input }: McpCallParams,
    ) -> Result<McpCallResponse, EngineError> {
        let servers = self.with_actor(&session_id, Actor::servers_now).await?;
        let entry = servers.behind(&tool).ok_or_else(|| {
            let message = format!("no MCP server of the session has `{}`", one_line(&tool, 80));
            EngineError::new(ErrorCode::NotFound, message)
        })?;
        let server = entry.server()?;
        let output = server.call_tool(&tool[entry.prefix.len()..], input).await;
        let output = output.map_err(|error| EngineError::invalid(server.explain(&error)))?;
        Ok(McpCallResponse { text: output.text, is_error: output.is_error })
    }

    pub async fn mcp_deliver(
        self: &Arc<Self>,
        params: McpDeliverParams,
    ) -> Result<(), EngineError> {
        let servers = self.with_actor(&params.session_id, Actor::servers_now).await?;
        let server = servers.named(&params.name)?;
        server.deliver(&params.message).map_err(|it| EngineError::invalid(server.explain(&it)))
    }
}

impl Actor {
    pub(crate) fn note_callback(&mut self, record: Record) -> Result<(), EngineError> {
        self.log.append(record);
        Ok(())
    }

    /// A client must not go on in the belief that its hooks guard the session when they don't.
    pub(super) fn check_client(&self, sender: Option<&ClientId>) -> Result<(), EngineError> {
        let own = self.log.state().setup.client.as_ref().map(|client| &client.client_id);
        if sender.is_none() || sender == own {
            return Ok(());
        }
        let message = "another client has taken the session over, so this one's hooks and tools \
                       no longer apply; resume it anew";
        Err(EngineError::new(ErrorCode::Conflict, message))
    }

    /// For a prompt of someone else's. What the client began stays bound by it, and new work does not.
    pub(super) fn forget_gone_client(&mut self) {
        let state = self.log.state();
        let Some(client) = state.setup.client.as_ref().filter(|_| state.setup.member.is_none())
        else {
            return;
        };
        let is_at_rest =
            state.turn.is_none() && state.queue.is_empty() && state.session.tasks.is_empty();
        if is_at_rest && !self.engine.callbacks.is_attended(self.log.id(), &client.client_id) {
            self.log.append(Record::SetupChanged(Setup { client: None, ..state.setup.clone() }));
        }
    }

    fn servers_now(&mut self) -> Result<Arc<Servers>, EngineError> {
        let permissions = self.reload_permissions()?;
        self.follow_servers(&permissions);
        Ok(Arc::clone(&self.serving.servers))
    }

    fn describe(&mut self) -> Result<DescribeResponse, EngineError> {
        let (servers, permissions) = (self.servers_now()?, self.reload_permissions()?);
        let (engine, state) = (&self.engine, self.log.state());
        let extras = self.extras(&engine.model_now(state, &permissions.settings));
        let toolbox = engine.toolbox(&state.setup, Some(&permissions), &self.env, extras);
        let tools = toolbox.outright.iter().chain(&toolbox.deferred);
        let aliases = engine
            .catalog
            .aliases()
            .map(|(alias, _)| (alias, engine.model_id(alias, self.pins())))
            .filter(|(_, id)| engine.is_available(id, &permissions.settings, self.pins()));
        let mut models: Vec<_> =
            aliases.map(|(alias, id)| ModelAlias { alias: alias.into(), model: id }).collect();
        models.sort_by(|a, b| a.alias.cmp(&b.alias));
        Ok(DescribeResponse {
            tools: tools.map(|spec| spec.name.clone()).collect(),
            servers: describe(&servers).servers,
            models,
            key_source: match state.env.access.key {
                KeyRef::None => KeySource::None,
                KeyRef::Key(_) => KeySource::Key,
                KeyRef::Helper(_) => KeySource::Helper,
            },
        })
    }
}
