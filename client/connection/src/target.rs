//! Where a daemon is, and one attempt to reach it.

use std::io::ErrorKind;

use clauded_proto::{COMMAND_HEADER, Endpoint, Home};
use tokio::net::{TcpStream, UnixStream};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::client::Request;
use tokio_tungstenite::tungstenite::http::HeaderValue;
use tokio_tungstenite::tungstenite::http::header::AUTHORIZATION;

use crate::link::Link;
use crate::{Error, Host, Launcher, Options, Pairing, Route, Unchecked, daemon_holds_lock};

const SOCKET_URL: &str = "ws://localhost/rpc";

#[derive(Clone)]
pub enum Target {
    /// The Unix socket in `home`. Without a launcher, no daemon is ever started.
    Local { home: Home, launcher: Option<Launcher> },
    /// A TCP address and its token.
    Remote(Endpoint),
    /// Another machine. Unless `sends_env`, no call takes the client's variables, and so its key,
    /// there.
    Host { host: Host, sends_env: bool },
}

/// When an attempt may start a daemon.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    IfAbsent,
    /// Someone who stops the daemon does not want an attached client to bring it back.
    IfCrashed,
}

impl Target {
    pub(crate) fn withholds_env(&self) -> bool {
        matches!(self, Self::Host { sends_env: false, .. })
    }

    /// Whether each attempt starts a program and logs in.
    pub(crate) fn is_costly(&self) -> bool {
        matches!(self, Self::Host { host: Host { route: Route::Ssh(_), .. }, .. })
    }

    /// [`Error::Lost`] means that a daemon is on its way in or out, so another attempt may do.
    pub(crate) async fn dial(&self, start: Start, options: Options) -> Result<Link, Error> {
        let (home, launcher) = match self {
            Self::Local { home, launcher } => (home, launcher),
            Self::Remote(endpoint) => return dial_tcp(endpoint, options).await,
            Self::Host { host, .. } => return dial_host(host, start, options).await,
        };
        if let Some(link) = dial_socket(home, options).await? {
            return Ok(link);
        }
        // The lock is looked at first: a daemon that is stopping still has its endpoint file.
        if daemon_holds_lock(home) {
            return Err(Error::Lost);
        }
        if start == Start::IfCrashed && !home.endpoint().exists() {
            return Err(Error::Stopped);
        }
        launcher.as_ref().ok_or(Error::NotRunning)?.launch(home).await?;
        dial_socket(home, options).await?.ok_or(Error::Lost)
    }
}

/// `None` if nothing listens.
async fn dial_socket(home: &Home, options: Options) -> Result<Option<Link>, Error> {
    let path = home.socket();
    let stream = match UnixStream::connect(&path).await {
        Ok(stream) => stream,
        Err(error) => {
            return match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
                // The backlog of a slow daemon is full.
                ErrorKind::WouldBlock => Err(Error::Lost),
                _ => Err(unreachable(path.display(), format!("{error}; check CLAUDED_HOME"))),
            };
        }
    };
    let request = SOCKET_URL.into_client_request();
    let request = request.map_err(|error| unreachable(path.display(), error))?;
    Link::handshake(stream, request, options).await.map(Some)
}

async fn dial_tcp(endpoint: &Endpoint, options: Options) -> Result<Link, Error> {
    let url = endpoint.url.as_str();
    let request = with_token(url, &endpoint.token)?;
    let uri = request.uri();
    let (Some("ws"), Some(host)) = (uri.scheme_str(), uri.host()) else {
        return Err(unreachable(url, "the address must look like ws://HOST:PORT/rpc"));
    };
    let address = format!("{host}:{}", uri.port_u16().unwrap_or(80));
    let stream = TcpStream::connect(address).await.map_err(|error| unreachable(url, error))?;
    stream.set_nodelay(true).map_err(|error| unreachable(url, error))?;
    Link::handshake(stream, request, options).await
}

async fn dial_host(host: &Host, start: Start, options: Options) -> Result<Link, Error> {
    let marked = |mut request: Request| {
        if options.is_sessions_command {
            request.headers_mut().insert(COMMAND_HEADER, HeaderValue::from_static("1"));
        }
        request
    };
    match &host.route {
        Route::Tls(Pairing { address, fingerprint, token, .. }) => {
            let pinned = Unchecked::connect(address).await?.pin(*fingerprint)?;
            let request = with_token(&format!("wss://{}/rpc", pinned.authority), token)?;
            Link::handshake(pinned.stream, marked(request), options).await
        }
        Route::Ssh(login) => {
            // Later attempts come at any moment, such as while a screen is drawn.
            let stream =
                login.connect(start, options.may_prompt && start == Start::IfAbsent).await?;
            let request = SOCKET_URL.into_client_request();
            let request = request.map_err(|error| unreachable(&host.name, error))?;
            Link::handshake(stream, marked(request), options).await
        }
    }
}

fn with_token(url: &str, token: &str) -> Result<Request, Error> {
    let mut request = url.into_client_request().map_err(|error| unreachable(url, error))?;
    let bearer = HeaderValue::try_from(format!("Bearer {token}"));
    let bearer = bearer.map_err(|_| unreachable(url, "its token holds a control character"))?;
    request.headers_mut().insert(AUTHORIZATION, bearer);
    Ok(request)
}

pub(crate) fn unreachable(place: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    Error::Unreachable(format!("{place}: {cause}"))
}
