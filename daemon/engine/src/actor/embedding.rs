//! What a session does for a program that embeds it.

use std::sync::Arc;

use clauded_proto::{
    ClientId, DescribeResponse, Effort, ErrorCode, KeySource, Layer, McpCallParams,
    McpCallResponse, McpDeliverParams, McpResourceParams, McpResourceResponse, ModelAlias, Ruling,
    SessionChanges, SessionId, SettingsSaveParams, Verdict, one_line,
};
use clauded_settings::save_text;
use serde_json::Value;

use super::{Actor, Command};
use crate::agents::only_for_roots;
use crate::chat::Viewpoint;
use crate::log::record::{KeyRef, Record, Setup};
use crate::log::run_options::RunOptions;
use crate::mcp::{Servers, describe};
use crate::permissions::Permissions;
use crate::{Engine, EngineError, blocking, wire_name};

impl Engine {
    pub async fn describe_session(
        self: &Arc<Self>,
        id: &SessionId,
    ) -> Result<DescribeResponse, EngineError> {
        self.with_actor(id, Actor::describe).await
    }

    pub async fn mcp_call(
        self: &Arc<Self>,
        McpCallParams { session_id, tool, input, terms, only_if_allowed }: McpCallParams,
    ) -> Result<McpCallResponse, EngineError> {
        let servers = self.with_actor(&session_id, Actor::servers_now).await?;
        let entry = servers.behind(&tool).ok_or_else(|| {
            let message = format!("no MCP server of the session has `{}`", one_line(&tool, 80));
            EngineError::new(ErrorCode::NotFound, message)
        })?;
        let server = entry.server()?;
        if let Some(terms) = terms {
            let access = self.mcp_access(Some(session_id.clone()), None, &tool).await?;
            let (tool, input) = (tool.clone(), input.clone());
            let decide = move |actor: &mut Actor| actor.ruling_under(terms, &tool, &input, &access);
            let Ruling { verdict, reason, .. } = self.with_actor(&session_id, decide).await?;
            if verdict == Verdict::Deny || (only_if_allowed && verdict != Verdict::Allow) {
                let message = format!("the call is not allowed: {reason}");
                return Err(EngineError::new(ErrorCode::Forbidden, message));
            }
        }
        let called = server.call_tool_in_full(&tool[entry.prefix.len()..], input).await;
        let (output, result) = called.map_err(|it| EngineError::invalid(server.explain(&it)))?;
        Ok(McpCallResponse { text: output.text, is_error: output.is_error, result })
    }

    pub async fn mcp_resource(
        self: &Arc<Self>,
        McpResourceParams { session_id, name, uri }: McpResourceParams,
    ) -> Result<McpResourceResponse, EngineError> {
        let servers = self.with_actor(&session_id, Actor::servers_now).await?;
        let server = servers.named(&name)?;
        let read = server.read_resource_in_full(&uri).await;
        let mut read = read.map_err(|error| EngineError::invalid(server.explain(&error)))?;
        Ok(McpResourceResponse { contents: read.get_mut("contents").map(Value::take).into() })
    }

    pub async fn save_settings(
        self: &Arc<Self>,
        SettingsSaveParams { session_id, output_style, effort_level }: SettingsSaveParams,
    ) -> Result<(), EngineError> {
        if let Some(name) = output_style {
            self.ask(&session_id, |reply| Command::SaveStyle(name, reply)).await?;
        }
        let Some(effort) = effort_level else { return Ok(()) };
        let Viewpoint { session, setup, .. } =
            self.with_actor(&session_id, |actor| actor.viewpoint()).await?;
        let file = setup.sources.file_of(Layer::User, &session.cwd);
        let file = file.filter(|_| setup.sources.uses(Layer::User)).ok_or_else(|| {
            EngineError::invalid("this session does not read the user's settings; set its effort")
        })?;
        if matches!(effort, Effort::Auto | Effort::Max | Effort::Ultracode) {
            return Err(EngineError::invalid("only low, medium, high and xhigh can be saved"));
        }
        let level = wire_name(&effort);
        Ok(blocking(move || save_text(&file, "effortLevel", &level, None)).await?)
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

    /// A mode that is a client's choice sets the session's own aside, for when the client has gone.
    pub(super) fn append_changes(&mut self, changes: SessionChanges, is_clients: bool) {
        let state = self.log.state();
        let own_mode = (is_clients && changes.permission_mode.is_some())
            .then(|| state.setup.own_mode.unwrap_or(state.session.permission_mode));
        self.log.append(Record::Updated(changes));
        if own_mode.is_some() {
            let setup = Setup { own_mode, ..self.log.state().setup.clone() };
            self.log.append(Record::SetupChanged(setup));
        }
    }

    /// For a prompt of someone else's. What the client began stays bound by it, and new work does not.
    pub(super) fn forget_gone_client(&mut self) {
        let state = self.log.state();
        let has_own = state.setup.client.is_some() && state.setup.member.is_none();
        let is_at_rest =
            state.turn.is_none() && state.queue.is_empty() && state.session.tasks.is_empty();
        if has_own && is_at_rest && !self.is_client_there() {
            let permission_mode = state.setup.own_mode;
            self.log.append(Record::SetupChanged(Setup { client: None, ..state.setup.clone() }));
            if permission_mode.is_some() {
                let changes = SessionChanges { permission_mode, ..Default::default() };
                self.log.append(Record::Updated(changes));
            }
        }
    }

    /// For a prompt with these options. A run that was killed did not close its session.
    pub(super) fn forget_other_run(&mut self, run: &Option<Arc<RunOptions>>) {
        let setup = &self.log.state().setup;
        let is_other = setup.run.is_some() && setup.run != *run && setup.member.is_none();
        if is_other && !self.is_client_there() {
            self.log.append(Record::SetupChanged(Setup { run: None, ..setup.clone() }));
        }
    }

    pub(super) fn is_client_there(&self) -> bool {
        let client = self.log.state().setup.client.as_ref();
        client.is_some_and(|it| self.engine.callbacks.is_attended(self.log.id(), &it.client_id))
    }

    /// For a prompt.
    pub(super) fn checked_run(
        &self,
        given: Option<clauded_proto::RunOptions>,
    ) -> Result<Option<Arc<RunOptions>>, EngineError> {
        let run = RunOptions::checked(given)?;
        let reshapes = run.as_ref().is_some_and(|it| it.is_bare || it.output_schema.is_some());
        match &self.log.state().session.agent {
            Some(agent) if reshapes => Err(only_for_roots("be given other tools", &agent.root_id)),
            _ => Ok(run),
        }
    }

    /// The session's own, as a prompt with these options would find them.
    pub(super) fn permissions_under(
        &self,
        run: &Option<Arc<RunOptions>>,
    ) -> Result<Arc<Permissions>, EngineError> {
        let mut setup = self.log.state().setup.clone();
        setup.put_in_force(run.clone());
        self.read_permissions(&setup)
    }

    pub(super) async fn save_style(&mut self, name: &str) -> Result<(), EngineError> {
        if self.log.state().turn.is_some() {
            let message = "a turn is running, so the style can't change; wait for its end";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        let text = self.choose_style(name).await?;
        self.log.append(Record::Notice { text });
        Ok(())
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
