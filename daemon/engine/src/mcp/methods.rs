//! The `mcp/` methods.

use std::sync::Arc;

use clauded_policy::{Access, McpAccess};
use clauded_proto::{
    CommandInfo, CreateParams, Env, ErrorCode, McpAddParams, McpAuthorizeParams,
    McpAuthorizeResponse, McpFileResponse, McpListParams, McpListResponse, McpLoginResponse,
    McpLogsResponse, McpRemoveParams, McpServer, McpServerParams, McpState, SessionId,
    SettingsParams, one_line,
};
use clauded_settings::{
    OnBroken, Sources, fill_mcp_config, mcp_scopes_with, parse_mcp_config, save_mcp_server,
};
use clauded_tools::mcp::{McpError, UNTRUSTED};
use futures_util::future::join_all;

use super::{Entry, McpUser, Servers};
use crate::log::record::Setup;
use crate::permissions::Permissions;
use crate::setup::{Draft, checked_directory};
use crate::{Engine, EngineError, blocking};

const NAME_BYTES: usize = 100;

/// A session that exists or might, with all its variables.
pub(super) struct Subject {
    id: SessionId,
    setup: Setup,
    permissions: Arc<Permissions>,
    env: Arc<Env>,
}

impl Engine {
    pub async fn mcp_list(&self, params: McpListParams) -> Result<McpListResponse, EngineError> {
        let is_draft = params.session_id.is_none();
        let subject = self.mcp_subject(params.session_id, params.new_session).await?;
        let mut servers = self.servers_of(subject.user(), params.connect.then_some(&subject.id));
        let listed = async {
            if let Some(name) = &params.name {
                let prefix = servers.entry(name)?.prefix.clone();
                servers.entries.retain(|entry| entry.prefix == prefix);
            }
            let leases = servers.entries.iter().filter_map(|entry| entry.permitted_server().ok());
            join_all(leases.filter(|_| params.connect).map(async |server| {
                server.start();
                server.settled().await;
            }))
            .await;
            Ok(describe(&servers))
        };
        let listed = listed.await;
        // Also after a refusal, or the draft would count as a user of each server for ever.
        if is_draft {
            self.mcp.pool.release(&subject.id).await;
        }
        listed
    }

    pub async fn mcp_logs(&self, params: McpServerParams) -> Result<McpLogsResponse, EngineError> {
        let servers = self.mcp_servers(params.session_id, params.new_session).await?;
        Ok(McpLogsResponse { text: self.mcp.pool.logs(servers.named(&params.name)?) })
    }

    /// For every session that shares it.
    pub async fn mcp_restart(&self, params: McpServerParams) -> Result<McpServer, EngineError> {
        let servers = self.mcp_servers(params.session_id, params.new_session).await?;
        let entry = servers.entry(&params.name)?;
        let server = entry.permitted_server()?;
        server.restart();
        server.settled().await;
        Ok(entry.describe())
    }

    pub async fn mcp_login(
        &self,
        params: McpServerParams,
    ) -> Result<McpLoginResponse, EngineError> {
        let servers = self.mcp_servers(params.session_id, params.new_session).await?;
        let server = servers.entry(&params.name)?.permitted_server()?;
        let begun = server.begin_login().await;
        let (login_id, url) =
            begun.map_err(|error| EngineError::invalid(server.explain(&error)))?;
        Ok(McpLoginResponse { login_id, url })
    }

    pub async fn mcp_authorize(
        &self,
        params: McpAuthorizeParams,
    ) -> Result<McpAuthorizeResponse, EngineError> {
        let done = self.mcp.pool.finish_login(&params.login_id, params.callback_url).await?;
        Ok(McpAuthorizeResponse { done })
    }

    /// Returns whether there was a login.
    pub async fn mcp_logout(&self, params: McpServerParams) -> Result<bool, EngineError> {
        let servers = self.mcp_servers(params.session_id, params.new_session).await?;
        Ok(self.mcp.pool.log_out(&servers.entry(&params.name)?.declared.config).await?)
    }

    pub async fn mcp_add(&self, params: McpAddParams) -> Result<McpFileResponse, EngineError> {
        let McpAddParams { new_session, name, scope, config, client_secret } = params;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !(1..=NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
            return Err(EngineError::invalid("a server's name is letters, digits, - and _"));
        }
        let mut parsed = parse_mcp_config(&config)
            .map_err(|cause| EngineError::invalid(format!("the server can't be added: {cause}")))?;
        let (cwd, env, sources) = self.place_of(new_session).await?;
        let save = move || {
            if mcp_scopes_with(&sources, &cwd, &name)?.contains(&scope) {
                let message = format!("`{name}` is there already; `claudectl mcp rm` removes it");
                return Err(EngineError::new(ErrorCode::Conflict, message));
            }
            Ok(save_mcp_server(&sources, &cwd, scope, &name, Some(&config))?)
        };
        let file = blocking(save).await?;
        if let Some(secret) = client_secret {
            fill_mcp_config(&mut parsed, &env);
            self.mcp.pool.save_client_secret(&parsed, secret)?;
        }
        Ok(McpFileResponse { file })
    }

    pub async fn mcp_remove(
        &self,
        params: McpRemoveParams,
    ) -> Result<McpFileResponse, EngineError> {
        let McpRemoveParams { new_session, name, scope } = params;
        let (cwd, _, sources) = self.place_of(new_session).await?;
        let remove = move || {
            let mut scopes = mcp_scopes_with(&sources, &cwd, &name)?;
            scopes.retain(|found| scope.is_none_or(|scope| scope == *found));
            let shown = one_line(&name, NAME_BYTES);
            match scopes[..] {
                [scope] => Ok(save_mcp_server(&sources, &cwd, scope, &name, None)?),
                [] => {
                    let message =
                        format!("no `{shown}` is there; `claudectl mcp ls` shows the scopes");
                    Err(EngineError::new(ErrorCode::NotFound, message))
                }
                _ => Err(EngineError::invalid(format!(
                    "several scopes have `{shown}`; give --scope"
                ))),
            }
        };
        Ok(McpFileResponse { file: blocking(remove).await? })
    }

    /// The prompts of those of a session's servers that have run.
    pub(crate) async fn mcp_commands(&self, params: SettingsParams) -> Vec<CommandInfo> {
        if !self.mcp.pool.has_prompts() {
            return Vec::new();
        }
        self.mcp_servers(params.session_id, params.new_session).await.unwrap_or_default().commands()
    }

    /// For `doctor`. `None` if there are no servers.
    pub(crate) async fn check_servers(
        &self,
        place: CreateParams,
    ) -> Option<Result<String, String>> {
        let params =
            McpListParams { session_id: None, new_session: Some(place), name: None, connect: true };
        let McpListResponse { servers, mut problems } = self.mcp_list(params).await.ok()?;
        let is_broken =
            |it: &&McpServer| matches!(it.state, McpState::Failed | McpState::NeedsAuth);
        problems.extend(servers.iter().filter(is_broken).filter_map(|it| it.reason.clone()));
        let connected = servers.iter().filter(|it| it.state == McpState::Connected).count();
        match problems.is_empty() {
            true if servers.is_empty() => None,
            true => Some(Ok(format!("{connected} of {} servers connect", servers.len()))),
            false => Some(Err(problems.join("\n"))),
        }
    }

    /// For `permission/check`. What a tool does is known only if its server has run.
    pub(crate) async fn mcp_access(
        &self,
        id: Option<SessionId>,
        new_session: Option<CreateParams>,
        call: &str,
    ) -> Result<Access, EngineError> {
        let (servers, name) = (self.mcp_servers(id, new_session).await?, call.split('(').next());
        let name = name.unwrap_or(call);
        let catalog = servers.behind(name).and_then(|entry| entry.lease.as_ref()?.status().catalog);
        let known = catalog.and_then(|catalog| catalog.accesses.get(name).cloned());
        let unknown = || McpAccess::Tool { full_name: name.to_owned(), is_read_only: None };
        Ok(Access::Mcp(known.unwrap_or_else(unknown)))
    }

    /// Nothing is started.
    pub(crate) async fn mcp_servers(
        &self,
        id: Option<SessionId>,
        new_session: Option<CreateParams>,
    ) -> Result<Servers, EngineError> {
        Ok(self.servers_of(self.mcp_subject(id, new_session).await?.user(), None))
    }

    pub(super) async fn mcp_subject(
        &self,
        id: Option<SessionId>,
        new_session: Option<CreateParams>,
    ) -> Result<Subject, EngineError> {
        let exists = id.is_some();
        // Without its deny lists, a server could start that must not.
        let on_broken = if exists { OnBroken::UseLastGood } else { OnBroken::Fail };
        let (mut id, Draft { setup, permissions, mut env, .. }) =
            self.subject(id, new_session, on_broken).await?;
        if exists {
            // An agent has its root's servers and secrets.
            id = self.session(&id).await?.root_id().clone();
            env.extend(self.keys.secrets(&id).as_deref().cloned().unwrap_or_default());
        } else {
            let admitted = self.admit_env(env, None, &permissions.settings)?;
            env = admitted.variables.into_iter().chain(admitted.secrets).collect();
            id = uuid::Uuid::new_v4().to_string().into();
        }
        Ok(Subject { id, setup, permissions, env: Arc::new(env) })
    }

    /// The settings are not read, so that a server can be removed whatever state they are in.
    async fn place_of(
        &self,
        params: CreateParams,
    ) -> Result<(std::path::PathBuf, Env, Sources), EngineError> {
        let env = match params.env {
            Some(env) => env,
            None => self.login_env(&"draft".into()).await,
        };
        let sources = self.sources_in(&env);
        Ok((checked_directory("cwd", &params.cwd)?, env, sources))
    }
}

impl Subject {
    pub(super) fn user(&self) -> McpUser<'_> {
        let Self { id, setup, permissions, env } = self;
        let root = setup.member.as_ref().map_or(id, |member| &member.agent.root_id);
        McpUser { root, setup, permissions, env }
    }
}

impl Servers {
    pub(crate) fn commands(&self) -> Vec<CommandInfo> {
        let catalogs: Vec<_> = self.offered().filter_map(|(_, it)| it.status().catalog).collect();
        let commands = catalogs.iter().flat_map(|it| &it.prompts).map(|prompt| CommandInfo {
            name: prompt.command.clone(),
            argument_hint: prompt.argument_hint(),
            description: prompt.description.clone(),
        });
        commands.collect()
    }
}

impl Entry {
    pub(crate) fn warnings(&self) -> Vec<String> {
        let explained =
            self.declared.warnings.iter().map(|it| match super::setup::lacks_secret(it) {
                true => "a restart lost a secret of its --mcp-config; give that again".to_owned(),
                false => it.clone(),
            });
        let catalog = self.lease.as_ref().and_then(|server| server.status().catalog);
        explained.chain(catalog.iter().flat_map(|catalog| catalog.warnings.clone())).collect()
    }

    fn describe(&self) -> McpServer {
        let (declared, server) = (&self.declared, self.permitted_server().ok());
        let status = server.map(|server| server.status());
        let outside = server.and_then(|server| server.recipe().outside.as_ref());
        let outside = outside.map(|_| format!("it runs outside the project, {UNTRUSTED}"));
        let catalog = status.as_ref().and_then(|status| status.catalog.as_deref());
        let tools = catalog.iter().flat_map(|catalog| &catalog.tools);
        let prompts = catalog.iter().flat_map(|catalog| &catalog.prompts);
        McpServer {
            name: declared.name.clone(),
            scope: declared.scope,
            file: declared.file.clone(),
            transport: declared.config.transport,
            target: declared.target.clone(),
            state: status.as_ref().map_or(McpState::Disabled, |status| status.state),
            reason: self.trouble(),
            protocol_version: catalog.map(|catalog| catalog.protocol_version.clone()),
            tools: tools.map(|tool| tool.spec().name.clone()).collect(),
            prompts: prompts.map(|prompt| prompt.command.clone()).collect(),
            has_resources: catalog.is_some_and(|catalog| catalog.has_resources),
            warnings: self.warnings().into_iter().chain(outside).collect(),
        }
    }
}

pub(crate) fn describe(servers: &Servers) -> McpListResponse {
    let problems = servers.problems.clone();
    McpListResponse { servers: servers.entries.iter().map(Entry::describe).collect(), problems }
}

impl From<McpError> for EngineError {
    fn from(error: McpError) -> Self {
        Self::invalid(format!("the MCP server {error}"))
    }
}
