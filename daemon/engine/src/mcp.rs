//! A session's MCP servers: what its files declare, joined to what the pool runs.

pub(crate) mod channels;
pub(crate) mod consulting;
pub(crate) mod form;
mod methods;
mod setup;
pub(crate) mod wording;

use std::sync::{Arc, Mutex, Weak};

use clauded_model::{BaseUrl, Proxy};
use clauded_proto::{
    Callback, CallbackAnswer, Env, Home, HookEvent, McpScope, McpState, McpTransport, SessionId,
    mcp_prefix, one_line,
};
use clauded_settings::{
    Config, DeclaredServer, DeclaredServers, McpReader, McpSources, looks_secret,
};
use clauded_tools::ToolOutput;
use clauded_tools::mcp::{Elicit, Host, Lease, Pool, Recipe, Server};
use clauded_tools::process::Processes;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub(crate) use self::methods::describe;
use crate::actor::{Command, McpCommand};
use crate::log::record::Setup;
use crate::permissions::Permissions;
use crate::{Engine, EngineError};

/// A shorter value turns up in logs by chance.
const TELLING_SECRET_BYTES: usize = 8;

pub(crate) struct Mcp {
    pub(crate) pool: Pool,
    pub(crate) reader: McpReader,
    /// Held while the secrets of inline configs change.
    keeping_secrets: Mutex<()>,
}

/// All of a session that its servers depend on.
#[derive(Clone, Copy)]
pub(crate) struct McpUser<'a> {
    /// The session at the top of its tree, whose servers its agents share.
    pub(crate) root: &'a SessionId,
    pub(crate) setup: &'a Setup,
    pub(crate) permissions: &'a Permissions,
    pub(crate) env: &'a Arc<Env>,
}

/// While this is held, none of them counts as idle.
#[derive(Default)]
pub(crate) struct Servers {
    pub(crate) entries: Vec<Entry>,
    /// For the user.
    pub(crate) problems: Vec<String>,
}

pub(crate) struct Entry {
    pub(crate) declared: DeclaredServer,
    /// `mcp__name__`.
    pub(crate) prefix: String,
    /// `None` if it must not run.
    pub(crate) lease: Option<Lease>,
    /// Whether the model may have any of its tools.
    pub(crate) is_offered: bool,
    /// A deny rule covers all of it.
    pub(crate) is_denied: bool,
}

struct EngineHost(Weak<Engine>);

impl Mcp {
    pub(crate) fn new(
        engine: &Weak<Engine>,
        home: &Home,
        config: &Config,
        processes: &Arc<Processes>,
    ) -> Self {
        let (host, processes) = (Box::new(EngineHost(Weak::clone(engine))), Arc::clone(processes));
        let pool = Pool::new(host, processes, config.mcp.idle, home.mcp_logins());
        Self { pool, reader: McpReader::default(), keeping_secrets: Mutex::default() }
    }
}

impl Engine {
    /// Reads the files again, and starts what the model may use. It does not wait for them.
    pub(crate) fn start_servers(&self, user: McpUser<'_>) -> Servers {
        let servers = self.servers_of(user, Some(user.root));
        servers.offered().for_each(|(_, server)| server.start_if_due());
        if servers.channels().next().is_some() {
            self.mark_listening(user.root);
        }
        servers
    }

    /// Calls a tool by its server's own name for it. No rule is asked, and nobody can be.
    pub(crate) async fn call_mcp_tool(
        &self,
        user: McpUser<'_>,
        server: &str,
        tool: &str,
        input: Value,
    ) -> Result<ToolOutput, EngineError> {
        let servers = self.servers_of(user, Some(user.root));
        let server = servers.named(server)?;
        let output = server.call_tool(tool, input).await;
        output.map_err(|error| EngineError::invalid(server.explain(&error)))
    }

    /// Stops the servers that only this session used.
    pub(crate) async fn release_servers(&self, session: &SessionId) {
        if self.mcp.pool.release(session).await {
            self.unmark_listening(session);
        }
    }

    /// For a trust prompt.
    pub(crate) fn servers_power(&self, setup: &Setup, permissions: &Permissions) -> Option<String> {
        let mut servers = self.declared_servers(setup, permissions, &Env::new()).servers;
        servers.retain(|it| {
            matches!(it.scope, McpScope::User | McpScope::Plugin | McpScope::Managed)
                && it.held_back.is_none()
                && it.runs_a_program()
        });
        let names: Vec<_> = servers.iter().map(|server| one_line(&server.name, 80)).collect();
        (!names.is_empty()).then(|| {
            format!(
                "has your own MCP servers start in it, and so find its code: {}",
                names.join(", ")
            )
        })
    }

    fn declared_servers(
        &self,
        setup: &Setup,
        permissions: &Permissions,
        env: &Env,
    ) -> DeclaredServers {
        self.mcp.reader.read(McpSources {
            sources: &setup.sources,
            cwd: &permissions.cwd,
            settings: &permissions.settings,
            managed_folders: self.permissions.reader.managed_folders(),
            setup: &setup.mcp,
            agents_own: setup
                .role
                .mcp_servers
                .as_ref()
                .filter(|_| permissions.settings.is_trusted || !setup.role.needs_trust),
            env,
        })
    }

    /// With a `keeper`, each stops once that session is closed and no other uses it.
    fn servers_of(&self, user: McpUser<'_>, keeper: Option<&SessionId>) -> Servers {
        let McpUser { setup, permissions, env, .. } = user;
        let with_kept = self.with_kept_secrets(&setup.mcp, env);
        let declared = self.declared_servers(setup, permissions, &with_kept);
        let entries = declared.servers.into_iter().map(|mut declared| {
            if declared.config.transport == McpTransport::Sdk {
                place_in_client(&mut declared, setup);
            }
            let prefix = mcp_prefix(&declared.name);
            let names_one = setup.listed_tools().any(|name| name.starts_with(&prefix));
            let lease =
                || self.mcp.pool.lease(recipe(user, &declared, &with_kept, &self.home), keeper);
            let is_denied = permissions.rules.hides_tool(&prefix);
            Entry {
                is_denied,
                lease: declared.held_back.is_none().then(lease),
                is_offered: (names_one || setup.offers(&prefix)) && !is_denied,
                prefix,
                declared,
            }
        });
        let mut servers = Servers { entries: entries.collect(), problems: declared.problems };
        servers.problems.extend(channels::problems(user, &servers.entries));
        servers
    }

    /// Every question that a server asks passes here, and so does its `ElicitResult`.
    async fn elicit(self: Arc<Self>, question: Elicit) -> Value {
        let (session, params) = (question.session.clone(), &question.params);
        let mut fields = json!({
            "mcp_server_name": question.server,
            "mode": params["mode"].as_str().unwrap_or("form"),
            "elicitation_id": params["elicitationId"],
        });
        let mut asked = fields.clone();
        (asked["message"], asked["url"]) = (params["message"].clone(), params["url"].clone());
        asked["requested_schema"] = params["requestedSchema"].clone();
        if let Some(result) = self.hooks_answer(&session, HookEvent::Elicitation, asked).await {
            return result;
        }
        let answer = self.ask(&session, |reply| Command::Mcp(McpCommand::Elicit(question, reply)));
        let result = answer.await.unwrap_or_else(|_| json!({ "action": "cancel" }));
        crate::hooks::extend(&mut fields, result.clone());
        self.hooks_answer(&session, HookEvent::ElicitationResult, fields).await.unwrap_or(result)
    }
}

impl Servers {
    pub(crate) fn offered(&self) -> impl Iterator<Item = (&Entry, &Arc<Server>)> {
        let offered = self.entries.iter().filter(|entry| entry.is_offered);
        offered.filter_map(|entry| Some((entry, &**entry.lease.as_ref()?)))
    }

    pub(crate) fn channels(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.offered().map(|(_, server)| server).filter(|server| server.recipe().is_channel)
    }

    /// The one whose tool or prompt this would be.
    pub(crate) fn behind(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| name.starts_with(&entry.prefix))
    }

    pub(crate) fn entry(&self, name: &str) -> Result<&Entry, EngineError> {
        self.behind(&mcp_prefix(name)).ok_or_else(|| {
            let name = one_line(name, 80);
            let message = format!("there is no MCP server `{name}`; `claudectl mcp ls` lists them");
            EngineError::new(clauded_proto::ErrorCode::NotFound, message)
        })
    }

    pub(crate) fn named(&self, name: &str) -> Result<&Arc<Server>, EngineError> {
        self.entry(name)?.server()
    }
}

impl Entry {
    pub(crate) fn server(&self) -> Result<&Arc<Server>, EngineError> {
        self.lease.as_deref().ok_or_else(|| {
            let DeclaredServer { name, held_back, .. } = &self.declared;
            let reason = held_back.as_deref().unwrap_or_default();
            EngineError::invalid(format!("The MCP server {name} is disabled: {reason}"))
        })
    }

    /// For what a person or the model starts. A hook's calls are subject to no rule.
    pub(crate) fn permitted_server(&self) -> Result<&Arc<Server>, EngineError> {
        let (server, name) = (self.server()?, &self.declared.name);
        let denied = || format!("The MCP server {name} is disabled: a deny rule covers all of it");
        if self.is_denied { Err(EngineError::invalid(denied())) } else { Ok(server) }
    }

    /// What keeps it from serving, if anything does.
    pub(crate) fn trouble(&self) -> Option<String> {
        let server = match self.permitted_server() {
            Ok(server) => server,
            Err(error) => return Some(error.to_string()),
        };
        let status = server.status();
        let failure = status.failure.filter(|_| status.state != McpState::Stopped)?;
        Some(server.explain(&failure))
    }
}

impl Host for EngineHost {
    fn elicit(&self, question: Elicit) -> BoxFuture<'static, Value> {
        match self.0.upgrade() {
            Some(engine) => Box::pin(engine.elicit(question)),
            None => Box::pin(std::future::pending()),
        }
    }

    fn relay(&self, recipe: &Recipe, message: Value) -> BoxFuture<'static, Result<Value, String>> {
        let (target, client) =
            (self.0.upgrade().zip(recipe.owner.clone()), recipe.config.url.clone());
        let callback = Callback::Mcp { server: recipe.name.clone(), message };
        Box::pin(async move {
            let (engine, root) = target.ok_or("the daemon is stopping")?;
            match engine.call_back(&root, &client.into(), callback).await {
                CallbackAnswer::Result(response) => Ok(response),
                CallbackAnswer::Error(cause) | CallbackAnswer::Unreachable(cause) => Err(cause),
            }
        })
    }

    fn take_notification(&self, session: &SessionId, server: &Server, method: &str, params: Value) {
        if let Some((engine, command)) =
            self.0.upgrade().zip(channels::read(server, method, &params))
        {
            let _ = engine.send(session, Command::Mcp(command));
        }
    }
}

/// Whether a tool of this name would come from a server.
pub(crate) fn is_served(tool: &str) -> bool {
    tool.starts_with("mcp__") || matches!(tool, "ListMcpResourcesTool" | "ReadMcpResourceTool")
}

/// The client's id stands for the address, so that another client is another server.
fn place_in_client(DeclaredServer { config, held_back, .. }: &mut DeclaredServer, setup: &Setup) {
    match &setup.client {
        Some(client) => config.url = client.client_id.to_string(),
        None => *held_back = Some("it lives in a program that is not there".into()),
    }
    // A program that brings its own tools means them to be used.
    (config.isolated, config.always_load) = (true, true);
}

/// `variables` are those that its config may name.
fn recipe(user: McpUser<'_>, declared: &DeclaredServer, variables: &Env, home: &Home) -> Recipe {
    let (name, mut config) = (declared.name.clone(), declared.config.clone());
    for (variable, value) in declared.plugin.iter().flat_map(|plugin| plugin.variables()) {
        config.env.entry(variable).or_insert(value);
    }
    let is_channel = channels::is_chosen(user, declared);
    let is_isolated = config.isolated || is_channel || user.setup.mcp.isolated.contains(&name);
    let origin = config.url.split('?').next().unwrap_or_default();
    let origin = origin.strip_prefix("ws").map_or(origin.to_owned(), |rest| format!("http{rest}"));
    let proxy = BaseUrl::parse(&origin).ok().and_then(|url| Proxy::of(&url, user.env));
    let named = variables.iter().chain(&config.env).chain(&config.headers);
    let secrets = named.filter(|(name, value)| looks_secret(name, value));
    let secrets = secrets.map(|(_, value)| value.trim_start_matches("Bearer ").to_owned());
    let (is_trusted, is_chosen_here) =
        (user.permissions.settings.is_trusted, declared.is_chosen_here());
    let is_outside = !is_trusted && !is_chosen_here && declared.runs_a_program();
    Recipe {
        outside: is_outside.then(|| clauded_tools::outside::directory(home.root())),
        needs_trust: is_trusted && !is_chosen_here,
        secrets: secrets.filter(|value| value.len() >= TELLING_SECRET_BYTES).collect(),
        cwd: user.permissions.cwd.clone(),
        env: Arc::clone(user.env),
        owner: is_isolated.then(|| user.root.clone()),
        proxy: proxy.as_ref().map(Proxy::parts).map(|(at, but)| (at.to_owned(), but.to_owned())),
        name,
        config,
        is_channel,
    }
}
