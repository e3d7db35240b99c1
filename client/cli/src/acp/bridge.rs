//! The editor's requests. Those about an open session go to its follower, in their order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{self as acp, ClientRequest};
use agent_client_protocol::{Error as RpcError, ErrorCode as RpcCode};
use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, CreateParams, ErrorCode, ForkParams, ListParams, McpConfig, McpTransport, NoParams,
    SessionId, SessionParams, UpdateParams, one_line,
};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::{OnceCell, mpsc};
use tokio_util::task::TaskTracker;

use super::editor::{Abilities, Editor, Outcome, invalid, key_wanted, refusal, refuse, respond};
use super::follower::{self, Follower, Opening, Order};
use super::options::MODE;
use super::paths::Paths;
use crate::args::{AcpFlags, SessionFlags};
use crate::{daemon, host, sessions};

const LISTED_SESSIONS: u32 = 50;
const SAVED_KEY: &str = "saved-key";

pub(super) struct Bridge {
    editor: Editor,
    flags: SessionFlags,
    may_bypass: bool,
    /// Made for the first request that needs it, which can then report a failure.
    connection: OnceCell<Connection>,
    followers: RefCell<HashMap<SessionId, mpsc::UnboundedSender<Order>>>,
    tasks: TaskTracker,
}

/// What the editor brings to a session that it opens.
pub(super) struct Additions {
    pub paths: Paths,
    pub servers: Map<String, Value>,
    /// The names of the servers that must not be sent to another machine.
    pub left_out: Vec<String>,
    pub directories: Vec<PathBuf>,
}

impl Bridge {
    pub(super) fn new(editor: Editor, flags: AcpFlags) -> Self {
        Self {
            editor,
            may_bypass: flags.may_bypass(),
            flags: flags.into_session(),
            connection: OnceCell::new(),
            followers: RefCell::default(),
            tasks: TaskTracker::new(),
        }
    }

    pub(super) fn take(self: &Rc<Self>, request: ClientRequest, responder: Responder) {
        let bridge = Rc::clone(self);
        match request {
            ClientRequest::InitializeRequest(request) => {
                self.editor.abilities.set(Abilities::of(&request.client_capabilities));
                respond(responder, Ok(introduction(&request.client_capabilities)));
            }
            ClientRequest::AuthenticateRequest(request) => {
                self.answer(responder, async move { bridge.authenticate(request).await });
            }
            // Another machine's key is not the editor's to remove.
            ClientRequest::LogoutRequest(_) if host::chosen().is_none() => {
                self.answer(responder, async move {
                    bridge.connection().await?.auth_logout(NoParams {}).await.map_err(refusal)?;
                    Ok(acp::LogoutResponse::new())
                })
            }
            ClientRequest::ListSessionsRequest(request) => {
                self.answer(responder, async move { bridge.list(request).await });
            }
            ClientRequest::DeleteSessionRequest(request) => {
                self.answer(responder, async move { bridge.delete(request).await });
            }
            ClientRequest::SetSessionTitleRequest(request) => {
                self.answer(responder, async move { bridge.rename(request).await });
            }
            ClientRequest::NewSessionRequest(request) => drop(self.tasks.spawn_local(async move {
                match bridge.create(request).await {
                    Ok((id, added)) => bridge.open(id, Opening::New, Ok(added), responder),
                    Err(error) => refuse(responder, error),
                }
            })),
            ClientRequest::ForkSessionRequest(request) => {
                drop(self.tasks.spawn_local(async move {
                    match bridge.fork(request).await {
                        Ok((id, added)) => bridge.open(id, Opening::Fork, Ok(added), responder),
                        Err(error) => refuse(responder, error),
                    }
                }))
            }
            ClientRequest::LoadSessionRequest(it) => {
                let added = Additions::read(
                    &it.cwd,
                    it.mcp_servers,
                    it.additional_directories,
                    it.system_prompt,
                );
                self.open(id_of(&it.session_id), Opening::Load, added, responder);
            }
            ClientRequest::ResumeSessionRequest(it) => {
                let added = Additions::read(
                    &it.cwd,
                    it.mcp_servers,
                    it.additional_directories,
                    it.system_prompt,
                );
                self.open(id_of(&it.session_id), Opening::Resume, added, responder);
            }
            ClientRequest::PromptRequest(request) => {
                self.deliver(id_of(&request.session_id), Order::Prompt(request.prompt, responder));
            }
            ClientRequest::SetSessionModeRequest(request) => {
                let (id, value) = (MODE.to_owned(), request.mode_id.to_string());
                self.deliver(id_of(&request.session_id), Order::Choose { id, value, responder });
            }
            ClientRequest::SetSessionConfigOptionRequest(request) => {
                let value = request.value.as_value_id().map(ToString::to_string);
                let (id, value) = (request.config_id.to_string(), value.unwrap_or_default());
                self.deliver(id_of(&request.session_id), Order::Choose { id, value, responder });
            }
            ClientRequest::CloseSessionRequest(request) => {
                self.deliver(id_of(&request.session_id), Order::Close(responder));
            }
            _ => refuse(responder, RpcError::method_not_found()),
        }
    }

    pub(super) fn cancel(&self, id: &acp::SessionId) {
        if let Some(follower) = self.follower(&id_of(id)) {
            let _ = follower.send(Order::Cancel(None));
        }
    }

    /// Lets what the editor has asked for reach the daemon. No turn is touched.
    pub(super) async fn leave(&self) {
        self.tasks.close();
        self.followers.borrow_mut().clear();
        self.tasks.wait().await;
    }

    fn answer<T: Serialize>(
        &self,
        responder: Responder,
        work: impl Future<Output = Outcome<T>> + 'static,
    ) {
        self.tasks.spawn_local(async move { respond(responder, work.await) });
    }

    fn follower(&self, id: &SessionId) -> Option<mpsc::UnboundedSender<Order>> {
        let mut followers = self.followers.borrow_mut();
        followers.retain(|_, follower| !follower.is_closed());
        followers.get(id).cloned()
    }

    fn open(
        self: &Rc<Self>,
        id: SessionId,
        how: Opening,
        added: Outcome<Additions>,
        responder: Responder,
    ) {
        let added = match added {
            Ok(added) => added,
            Err(error) => return refuse(responder, error),
        };
        self.deliver(id, Order::Open { how, added, responder });
    }

    fn deliver(self: &Rc<Self>, id: SessionId, order: Order) {
        let orders = match (self.follower(&id), &order) {
            (Some(orders), _) => orders,
            (None, Order::Open { .. }) => self.start_follower(id),
            (None, _) => return order.refuse(not_open(&id)),
        };
        let _ = orders.send(order);
    }

    fn start_follower(self: &Rc<Self>, id: SessionId) -> mpsc::UnboundedSender<Order> {
        let ((orders, mut inbox), bridge) = (mpsc::unbounded_channel(), Rc::clone(self));
        let (thread, own_orders) = (self.editor.thread(id.clone()), orders.downgrade());
        if !self.tasks.is_closed() {
            self.followers.borrow_mut().insert(id.clone(), orders.clone());
        }
        self.tasks.spawn_local(async move {
            let connection = bridge.connection().await;
            if let Ok(connection) = connection.clone() {
                Follower::new(thread, connection, own_orders, bridge.may_bypass)
                    .run(&mut inbox)
                    .await;
            }
            inbox.close();
            while let Ok(order) = inbox.try_recv() {
                match &connection {
                    // Such as a load that came right behind a close.
                    Ok(_) => bridge.deliver(id.clone(), order),
                    Err(error) => order.refuse(error.clone()),
                }
            }
        });
        orders
    }

    async fn connection(&self) -> Outcome<Connection> {
        self.connection.get_or_try_init(daemon::connect).await.cloned().map_err(refusal)
    }

    async fn authenticate(
        &self,
        request: acp::AuthenticateRequest,
    ) -> Outcome<acp::AuthenticateResponse> {
        if &*request.method_id.0 != SAVED_KEY {
            return Err(invalid(format!("the only method for `authenticate` is `{SAVED_KEY}`")));
        }
        // No project is named, and this is a directory on any host.
        self.require_key(self.params_in("/".into())?).await?;
        Ok(acp::AuthenticateResponse::new())
    }

    async fn require_key(&self, params: CreateParams) -> Outcome<()> {
        let status = self.connection().await?.auth_status(params).await.map_err(refusal)?;
        let missing =
            || key_wanted(format!("There is no key for {}. {}", status.base_url, how_to_sign_in()));
        status.ready.then_some(()).ok_or_else(missing)
    }

    fn params_in(&self, cwd: PathBuf) -> Outcome<CreateParams> {
        Ok(CreateParams { cwd, ..sessions::lasting_params(&self.flags).map_err(refusal)? })
    }

    async fn create(&self, request: acp::NewSessionRequest) -> Outcome<(SessionId, Additions)> {
        let added = Additions::read(
            &request.cwd,
            request.mcp_servers,
            request.additional_directories,
            request.system_prompt,
        )?;
        let mut params = self.params_in(added.paths.for_daemon(&request.cwd))?;
        self.require_key(params.clone()).await?;
        params.additional_directories.get_or_insert_default().extend(added.directories.clone());
        if !added.servers.is_empty() {
            params.mcp.get_or_insert_default().configs.push(json!({ "mcpServers": added.servers }));
        }
        Ok((self.connection().await?.create_session(params).await.map_err(refusal)?, added))
    }

    async fn fork(&self, request: acp::ForkSessionRequest) -> Outcome<(SessionId, Additions)> {
        let added = Additions::read(
            &request.cwd,
            request.mcp_servers,
            request.additional_directories,
            request.system_prompt,
        )?;
        let params = ForkParams {
            session_id: id_of(&request.session_id),
            at_seq: None,
            new_session_id: None,
        };
        let copy = self.connection().await?.session_fork(params).await.map_err(refusal)?;
        Ok((copy.session_id, added))
    }

    async fn list(&self, request: acp::ListSessionsRequest) -> Outcome<acp::ListSessionsResponse> {
        let paths = Paths::around(request.cwd.as_deref())?;
        let cwd = request.cwd.map(|cwd| paths.for_daemon(&cwd));
        let (cursor, limit) = (request.cursor, Some(LISTED_SESSIONS));
        let params = ListParams { cwd, cursor, limit, ..ListParams::default() };
        let page = self.connection().await?.session_list(params).await.map_err(refusal)?;
        let sessions = page.sessions.iter().map(|session| {
            acp::SessionInfo::new(
                session.session_id.to_string(),
                paths.for_editor(session.first_cwd()),
            )
            .title(Some(session.title.clone()).filter(|title| !title.is_empty()))
            .updated_at(follower::updated_at(session))
        });
        Ok(acp::ListSessionsResponse::new(sessions.collect()).next_cursor(page.next_cursor))
    }

    async fn delete(
        &self,
        request: acp::DeleteSessionRequest,
    ) -> Outcome<acp::DeleteSessionResponse> {
        let params = SessionParams { session_id: id_of(&request.session_id) };
        match self.connection().await?.session_delete(params).await {
            Err(error) if error.code() != Some(ErrorCode::NotFound) => Err(refusal(error)),
            _ => Ok(acp::DeleteSessionResponse::new()),
        }
    }

    async fn rename(
        &self,
        request: acp::SetSessionTitleRequest,
    ) -> Outcome<acp::SetSessionTitleResponse> {
        let unchanged = UpdateParams::new(id_of(&request.session_id));
        let params = UpdateParams { title: Some(request.title), ..unchanged };
        let session = self.connection().await?.session_update(params).await.map_err(refusal)?;
        Ok(acp::SetSessionTitleResponse::new(session.title))
    }
}

impl Additions {
    fn read(
        cwd: &Path,
        servers: Vec<acp::McpServer>,
        directories: Vec<PathBuf>,
        system_prompt: Option<acp::SystemPrompt>,
    ) -> Outcome<Self> {
        if system_prompt.is_some() {
            return Err(invalid("systemPrompt is not supported; put the text in CLAUDE.md"));
        }
        let paths = Paths::around(Some(cwd))?;
        let directories = directories.iter().map(|it| paths.for_daemon(it)).collect();
        let mut servers: Map<_, _> = servers.into_iter().map(server).collect::<Outcome<_>>()?;
        let mut left_out = Vec::new();
        // An editor hands them to every agent unasked, with their variables and headers.
        if host::withholds_env() {
            left_out.extend(std::mem::take(&mut servers).into_iter().map(|(name, _)| name));
        }
        Ok(Self { paths, servers, left_out, directories })
    }
}

/// Its name, and its entry under `mcpServers`.
fn server(server: acp::McpServer) -> Outcome<(String, Value)> {
    let remote = |transport, url, headers: Vec<acp::HttpHeader>| McpConfig {
        transport,
        url,
        headers: headers.into_iter().map(|header| (header.name, header.value)).collect(),
        ..McpConfig::default()
    };
    let (name, config) = match server {
        acp::McpServer::Http(it) => (it.name, remote(McpTransport::Http, it.url, it.headers)),
        acp::McpServer::Sse(it) => (it.name, remote(McpTransport::Sse, it.url, it.headers)),
        acp::McpServer::Stdio(it) => {
            let command = it.command.to_string_lossy().into_owned();
            let env = it.env.into_iter().map(|variable| (variable.name, variable.value)).collect();
            (it.name, McpConfig { command, args: it.args, env, ..McpConfig::default() })
        }
        _ => return Err(invalid("an MCP server must be of the type stdio, http or sse")),
    };
    Ok((name, json!(config)))
}

fn introduction(editor: &acp::ClientCapabilities) -> acp::InitializeResponse {
    let is_local = host::chosen().is_none();
    let sessions = acp::SessionCapabilities::new()
        .list(acp::SessionListCapabilities::new())
        .resume(acp::SessionResumeCapabilities::new())
        .close(acp::SessionCloseCapabilities::new())
        .delete(acp::SessionDeleteCapabilities::new())
        .fork(acp::SessionForkCapabilities::new())
        .title(acp::SessionTitleCapabilities::new())
        .additional_directories(acp::SessionAdditionalDirectoriesCapabilities::new());
    let capabilities = acp::AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(acp::McpCapabilities::new().http(true).sse(true))
        .session_capabilities(sessions)
        .auth(
            acp::AgentAuthCapabilities::new().logout(is_local.then(acp::LogoutCapabilities::new)),
        );
    let typed =
        acp::AuthMethodTerminal::new("login", "Enter an API key").args(vec!["--login".into()]);
    let saved =
        acp::AuthMethodAgent::new(SAVED_KEY, "Use the saved key").description(how_to_sign_in());
    let typed = (editor.auth.terminal && is_local).then_some(acp::AuthMethod::Terminal(typed));
    acp::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .auth_methods(typed.into_iter().chain([acp::AuthMethod::Agent(saved)]).collect())
        .agent_info(acp::Implementation::new("clauded", env!("CARGO_PKG_VERSION")))
}

fn how_to_sign_in() -> String {
    match host::chosen() {
        Some(host) if host::withholds_env() => format!("Run `claudectl login` on {}.", host.name),
        Some(_) => "Set ANTHROPIC_API_KEY in this agent's `env`.".into(),
        None => {
            "Run `claudectl login` in a terminal, or set ANTHROPIC_API_KEY in this agent's `env`."
                .into()
        }
    }
}

fn id_of(id: &acp::SessionId) -> SessionId {
    id.to_string().into()
}

fn not_open(id: &SessionId) -> RpcError {
    let message = format!("the session {} is not open; load it first", one_line(id.as_str(), 80));
    RpcError::new(RpcCode::RESOURCE_NOT_FOUND, message)
}
