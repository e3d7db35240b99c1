//! What the three remote transports share: the client, the headers and the login.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode, redirect};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::auth::AuthClient;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use serde_json::Value;
use url::Url;

use super::handshake::MESSAGE_BYTES;
use super::{McpError, Recipe, Server, oauth, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HELPER_TIMEOUT: Duration = Duration::from_secs(10);
const REDIRECTS: usize = 5;
/// All sessions share one connection.
const CONCURRENT_REQUESTS: usize = 1024;

pub(super) struct Remote {
    pub(super) url: Url,
    pub(super) client: Client,
    headers: HeaderMap,
    login: Option<AuthClient<Client>>,
}

impl Remote {
    pub(super) async fn new(server: &Server) -> Result<Self, McpError> {
        let recipe = server.recipe();
        let (url, headers) = (address(recipe)?, headers(server).await?);
        let client = client(recipe)?;
        let manager = match headers.contains_key(AUTHORIZATION) {
            true => None,
            false => oauth::restore(server).await?,
        };
        let login = manager.map(|manager| AuthClient::new(client.clone(), manager));
        Ok(Self { url, client, headers, login })
    }

    /// With the login if there is one, and else without.
    pub(super) fn streamable(
        self,
    ) -> Result<
        StreamableHttpClientTransport<AuthClient<Client>>,
        StreamableHttpClientTransport<Client>,
    > {
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), value.clone()));
        let config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .custom_headers(headers.collect())
            .max_concurrent_requests(CONCURRENT_REQUESTS)
            .max_sse_event_size(MESSAGE_BYTES)
            .max_json_response_size(MESSAGE_BYTES)
            .reinit_on_expired_session(true);
        match self.login {
            Some(login) => Ok(StreamableHttpClientTransport::with_client(login, config)),
            None => Err(StreamableHttpClientTransport::with_client(self.client, config)),
        }
    }

    /// Adds the headers and the token. Any status but a success or a switch of protocol is an error.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, McpError> {
        let again = request.try_clone();
        let mut response = self.send_once(request).await?;
        if let (StatusCode::UNAUTHORIZED, Some(login), Some(again)) =
            (response.status(), &self.login, again)
        {
            // A token can be revoked before it expires.
            let is_fresh = login.auth_manager.lock().await.refresh_token().await.is_ok();
            if is_fresh {
                response = self.send_once(again).await?;
            }
        }
        let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(McpError::NeedsAuth(challenge.map(str::to_owned))),
            status if status.is_success() || status.is_informational() => Ok(response),
            status => Err(McpError::Lost(format!("answered with HTTP {status}"))),
        }
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<Response, McpError> {
        let mut request = request.headers(self.headers.clone());
        if let Some(login) = &self.login
            && let Ok(token) = login.get_access_token().await
        {
            request = request.bearer_auth(token);
        }
        request.send().await.map_err(|error| describe(&error))
    }
}

/// With `http` for `ws`, since a WebSocket begins as a request.
pub(super) fn address(recipe: &Recipe) -> Result<Url, McpError> {
    let written = recipe.config.url.trim();
    let url = written.strip_prefix("ws").map_or(written.to_owned(), |rest| format!("http{rest}"));
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| McpError::Failed("has a `url` that is no http or ws address".into()))
}

pub(super) fn client(recipe: &Recipe) -> Result<Client, McpError> {
    // A redirect to another origin would carry the headers there.
    let redirects = redirect::Policy::custom(|attempt| {
        let is_local = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
        if is_local && attempt.previous().len() <= REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let mut builder = Client::builder()
        .user_agent(concat!("clauded/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirects)
        .no_proxy();
    if recipe.config.transport == clauded_proto::McpTransport::Ws {
        builder = builder.http1_only();
    }
    if let Some((address, exceptions)) = &recipe.proxy {
        let invalid =
            |_| McpError::Failed("can't be reached: the proxy's address is not valid".into());
        let proxy = reqwest::Proxy::all(address).map_err(invalid)?;
        builder = builder.proxy(proxy.no_proxy(reqwest::NoProxy::from_string(exceptions)));
    } else if address(recipe)?.scheme() == "http" {
        // Root certificates take time and memory to load.
        builder = builder.tls_certs_only([]);
    }
    crate::authorities::with_extra(builder, &recipe.env).build().map_err(|error| describe(&error))
}

/// For an error of any transport.
pub(super) fn describe(error: &(dyn Error + 'static)) -> McpError {
    if let Some(known) = error.downcast_ref::<McpError>() {
        return known.clone();
    }
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => describe(error),
        Some(StreamableHttpError::HttpStatus(error)) if error.status == 401 => {
            McpError::NeedsAuth(None)
        }
        _ => McpError::Lost(format!("can't be reached: {}", root_cause(error))),
    }
}

async fn headers(server: &Server) -> Result<HeaderMap, McpError> {
    let recipe = server.recipe();
    let mut written = recipe.config.headers.clone();
    if let Some(helper) = &recipe.config.headers_helper {
        let mut env = Arc::unwrap_or_clone(Arc::clone(&recipe.env));
        env.extend(recipe.config.env.clone());
        env.insert("CLAUDE_CODE_MCP_SERVER_NAME".into(), recipe.name.clone());
        env.insert("CLAUDE_CODE_MCP_SERVER_URL".into(), recipe.config.url.clone());
        let (processes, owner, args) = (&server.shared.processes, "mcp".into(), ["-c", helper]);
        let failed = |cause: &str| McpError::Failed(format!("has a headersHelper that {cause}"));
        env.insert("CLAUDE_PROJECT_DIR".into(), recipe.cwd.to_string_lossy().into_owned());
        let cwd =
            recipe.working_directory().map_err(|error| failed(&format!("failed: {error}")))?;
        let ran = processes.capture(&owner, "sh", &args, cwd, &env, HELPER_TIMEOUT).await;
        let ran = ran.map_err(|error| failed(&format!("failed: {error}")))?;
        server.append_log(&ran.stderr);
        let printed = serde_json::from_slice::<Value>(&ran.stdout).ok().filter(|_| ran.success);
        let printed = printed.and_then(|it| serde_json::from_value::<clauded_proto::Env>(it).ok());
        written.extend(printed.ok_or_else(|| failed("printed no JSON object of strings"))?);
    }
    let header = |(name, value): (String, String)| {
        let invalid = || McpError::Failed(format!("has a header {name:?} that HTTP can't carry"));
        let mut value = HeaderValue::from_str(value.trim()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name.trim()).map_err(|_| invalid())?, value))
    };
    written.into_iter().map(header).collect()
}
