//! Logging in through a browser. It comes back to a port on the daemon's machine; from another
//! machine, the user passes on the address at which it ended up.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clauded_proto::{McpState, McpTransport};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rmcp::transport::auth::{
    AuthorizationRequest, AuthorizationSession, CredentialStore, InMemoryCredentialStore,
    WWWAuthenticateParams,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::oauth::{Vault, discover, failed};
use super::{McpError, Server, http};

const PATIENCE: Duration = Duration::from_secs(600);
/// Well within what a client waits for any call.
const POLL: Duration = Duration::from_secs(20);
const CONNECTIONS: usize = 16;
const REQUEST_BYTES: u64 = 32 << 10;

/// By the `state` of their address. A server has one at most.
#[derive(Default)]
pub(super) struct Logins(Mutex<HashMap<String, Login>>);

struct Login {
    server_url: String,
    callbacks: mpsc::Sender<Url>,
    outcome: watch::Receiver<Option<Result<(), McpError>>>,
    task: AbortOnDropHandle<()>,
}

struct Flow {
    server: Arc<Server>,
    session: AuthorizationSession,
    state: String,
    tokens: InMemoryCredentialStore,
    client_secret: Option<String>,
    challenge: Option<String>,
}

impl Server {
    /// Returns the login's id, and the address for the user's browser.
    pub async fn begin_login(self: &Arc<Self>) -> Result<(String, String), McpError> {
        let (config, logins) = (&self.recipe().config, &self.shared.logins);
        if matches!(config.transport, McpTransport::Stdio | McpTransport::Sdk) {
            return Err(McpError::Failed("is a local program, and has no login".into()));
        }
        // Its refusal says where to log in, and for what.
        if self.status().state != McpState::NeedsAuth {
            self.start();
            self.settled().await;
        }
        let earlier: Vec<_> = (logins.all())
            .extract_if(|_, login| login.server_url == config.url || login.task.is_finished())
            .collect();
        for (_, Login { task, .. }) in earlier {
            // It may hold the port.
            task.abort();
            let _ = task.await;
        }
        let port = config.oauth.as_ref().and_then(|oauth| oauth.callback_port).unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let (port, listener) =
            listener.and_then(|it| Ok((it.local_addr()?.port(), it))).map_err(|error| {
                McpError::Failed(format!("needs port {port} for its login: {error}"))
            })?;
        let flow = Flow::new(self, format!("http://localhost:{port}/callback")).await?;
        let begun = (flow.state.clone(), flow.session.auth_url.clone());
        let ((callbacks, pasted), (ended, outcome)) = (mpsc::channel(1), watch::channel(None));
        let work = async move {
            let late = McpError::Failed(format!("had no login within {PATIENCE:?}"));
            let outcome = timeout(PATIENCE, flow.run(listener, pasted)).await;
            ended.send_replace(Some(outcome.unwrap_or(Err(late))));
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work));
        let login = Login { server_url: config.url.clone(), callbacks, outcome, task };
        logins.all().insert(begun.0.clone(), login);
        Ok(begun)
    }

    /// Ends the login that this address belongs to.
    pub(super) async fn take_callback(&self, url: &str) -> Result<bool, McpError> {
        let state = Url::parse(url.trim()).ok().and_then(|url| parameter(&url, "state"));
        self.shared.logins.finish(&state.unwrap_or_default(), Some(url.to_owned())).await
    }
}

impl Logins {
    pub(super) async fn finish(&self, id: &str, pasted: Option<String>) -> Result<bool, McpError> {
        let login = self.all().get(id).map(|it| (it.callbacks.clone(), it.outcome.clone()));
        let gone = || McpError::Failed("has no such login under way; begin a new one".into());
        let (callbacks, mut outcome) = login.ok_or_else(gone)?;
        if let Some(pasted) = pasted {
            let url = Url::parse(pasted.trim()).ok();
            let url = url.filter(|url| parameter(url, "state").as_deref() == Some(id));
            let wrong = "needs the whole address at which the browser ended up after this login";
            let _ = callbacks.try_send(url.ok_or_else(|| McpError::Failed(wrong.into()))?);
        }
        match timeout(POLL, outcome.wait_for(Option::is_some)).await {
            Ok(Ok(ended)) => ended.clone().unwrap_or(Ok(())).map(|()| true),
            Ok(Err(_)) => Err(gone()),
            Err(_) => Ok(false),
        }
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Login>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Flow {
    async fn new(server: &Arc<Server>, redirect: String) -> Result<Self, McpError> {
        let (recipe, saved) = (server.recipe(), Vault::of(server).read());
        let oauth = recipe.config.oauth.clone().unwrap_or_default();
        let challenge = match server.status().failure {
            Some(McpError::NeedsAuth(challenge)) => challenge,
            _ => saved.challenge,
        };
        let mut manager = discover(server, challenge.as_deref()).await?;
        // The old login stays good until the new one is whole.
        let tokens = InMemoryCredentialStore::new();
        manager.set_credential_store(tokens.clone());

        let address = http::address(recipe)?;
        let asked = challenge.as_ref().map(|it| WWWAuthenticateParams::parse(it, &address));
        let words = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_owned));
        let mut scopes = match (&oauth.scopes, asked.and_then(|asked| asked.scope)) {
            (Some(pinned), _) => words(pinned),
            // More is asked for on top of what was granted.
            (None, Some(asked)) => {
                let granted = saved.credentials.map(|it| it.granted_scopes).unwrap_or_default();
                [granted, words(&asked)].concat()
            }
            (None, None) => manager.select_initial_scopes(&[]).await,
        };
        scopes.sort();
        scopes.dedup();

        let mut request = AuthorizationRequest::new(&redirect).with_client_name("clauded");
        (request.client_id, request.client_secret) = match oauth.client_id {
            Some(id) => {
                (Some(id), recipe.env.get("MCP_CLIENT_SECRET").cloned().or(saved.client_secret))
            }
            None if oauth.client_metadata_url.is_some() => (None, None),
            // Left to rmcp, the secret would be lost, and with it every later refresh.
            None => {
                let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
                let client = manager.register_client("clauded", &redirect, &scopes).await;
                let client = client.map_err(|error| match failed(error) {
                    McpError::Failed(cause) => McpError::Failed(format!(
                        "{cause}; if clients are registered by hand there, set oauth.clientId"
                    )),
                    other => other,
                })?;
                (Some(client.client_id), client.client_secret)
            }
        };
        request.client_metadata_url = oauth.client_metadata_url;
        let client_secret = request.client_secret.clone();
        let session = AuthorizationSession::new(manager, request.with_scopes(scopes)).await;
        let session = session.map_err(|(_, error)| failed(error))?;
        // The user's client hands this to the system, which would open any scheme.
        let url = Url::parse(&session.auth_url).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let state = url.and_then(|url| parameter(&url, "state"));
        let state = state.ok_or_else(|| McpError::Failed("has no web page for logins".into()))?;
        Ok(Self { server: Arc::clone(server), session, state, tokens, client_secret, challenge })
    }

    async fn run(self, port: TcpListener, mut pasted: mpsc::Receiver<Url>) -> Result<(), McpError> {
        // Browsers open connections that they never use.
        let mut visits = FuturesUnordered::new();
        let (url, browser) = loop {
            tokio::select! {
                Some(url) = pasted.recv() => break (url, None),
                Ok((stream, _)) = port.accept(), if visits.len() < CONNECTIONS => {
                    visits.push(timeout(POLL, read_visit(stream, &self.state)));
                }
                Some(visit) = visits.next() => if let Ok(Some((url, stream))) = visit {
                    break (url, Some(stream));
                },
            }
        };
        let outcome = self.exchange(&url).await;
        if let Some(mut browser) = browser {
            let text = match &outcome {
                Ok(()) => "You are logged in, and can close this page.".to_owned(),
                Err(error) => self.server.explain(error),
            };
            respond(&mut browser, "200 OK", &text).await;
        }
        outcome
    }

    async fn exchange(&self, callback: &Url) -> Result<(), McpError> {
        if let Some(error) = parameter(callback, "error") {
            let error = clauded_proto::one_line(&error, 200);
            return Err(McpError::Failed(format!("refused the login: {error}")));
        }
        self.session.handle_callback_url(callback.as_str()).await.map_err(failed)?;
        let credentials = self.tokens.load().await.map_err(failed)?;
        Vault::of(&self.server).change(|saved| {
            (saved.credentials, saved.challenge) = (credentials, self.challenge.clone());
            saved.client_secret.clone_from(&self.client_secret);
        })?;
        self.server.restart();
        self.server.settled().await;
        Ok(())
    }
}

/// The address that was asked for, if it is this login's callback.
async fn read_visit(mut stream: TcpStream, state: &str) -> Option<(Url, TcpStream)> {
    let mut lines = BufReader::new((&mut stream).take(REQUEST_BYTES)).lines();
    let first = lines.next_line().await.ok()??;
    while lines.next_line().await.ok()?.is_some_and(|line| !line.is_empty()) {}
    let url = Url::parse("http://localhost").ok()?.join(first.split(' ').nth(1)?).ok()?;
    if parameter(&url, "state").as_deref() == Some(state) {
        return Some((url, stream));
    }
    respond(&mut stream, "404 Not Found", "This is not the login that is under way.").await;
    None
}

async fn respond(stream: &mut TcpStream, status: &str, text: &str) {
    let response = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain; charset=utf-8\r\n\
         x-content-type-options: nosniff\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{text}",
        text.len()
    );
    let _ = stream.write_all(response.as_bytes()).await;
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
