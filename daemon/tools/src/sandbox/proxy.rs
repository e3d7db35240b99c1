//! The HTTP proxy that is a sandbox's only way out. It tunnels CONNECT and forwards plain HTTP.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::hosts::{Hosts, may_lead_to, normalise};

/// Further ones wait in the listener's queue.
const CONNECTIONS: usize = 128;
const BUFFER_BYTES: usize = 64 << 10;
/// For each address of a host.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const MOST_ADDRESSES: usize = 8;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const HOP_HEADERS: &[&str] =
    &["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];

type Reply = Response<Either<Incoming, Full<Bytes>>>;
type Failure = (StatusCode, String);

/// Lives as long as the connection, or the tunnel that it becomes.
struct Client {
    hosts: Arc<Hosts>,
    _slot: OwnedSemaphorePermit,
}

/// Serves until `hosts` is closed.
pub(super) fn start(listener: TcpListener, hosts: &Arc<Hosts>) {
    hosts.spawn(accept(listener, Arc::clone(hosts)));
}

async fn accept(listener: TcpListener, hosts: Arc<Hosts>) {
    let slots = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let client = Arc::new(Client { hosts: Arc::clone(&hosts), _slot: slot });
        let service = service_fn(move |request| answer(request, Arc::clone(&client)));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.max_buf_size(BUFFER_BYTES).half_close(true).preserve_header_case(true);
        hosts.spawn(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    }
}

async fn answer(request: Request<Incoming>, client: Arc<Client>) -> Result<Reply, Infallible> {
    let reply = match *request.method() {
        Method::CONNECT => tunnel(request, client).await,
        _ => forward(request, &client.hosts).await,
    };
    Ok(reply.unwrap_or_else(|(status, text)| {
        let mut reply = Response::new(Either::Right(format!("{text}\n").into()));
        *reply.status_mut() = status;
        reply
    }))
}

async fn tunnel(request: Request<Incoming>, client: Arc<Client>) -> Result<Reply, Failure> {
    let mut server = connect(request.uri(), 443, &client.hosts).await?;
    Arc::clone(&client.hosts).spawn(async move {
        if let Ok(upgraded) = hyper::upgrade::on(request).await {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(upgraded), &mut server).await;
        }
        drop(client);
    });
    Ok(Response::new(Either::Right(Full::default())))
}

async fn forward(mut request: Request<Incoming>, hosts: &Arc<Hosts>) -> Result<Reply, Failure> {
    let uri = request.uri().clone();
    if uri.scheme_str() != Some("http") {
        return Err(bad_request("Send a whole http:// URL, or CONNECT."));
    }
    let server = connect(&uri, 80, hosts).await?;

    // A server that hosts many names must serve the one that was allowed.
    let authority = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let host = HeaderValue::from_str(authority.unwrap_or_default()).map_err(bad_request)?;
    remove_hop_headers(request.headers_mut());
    request.headers_mut().insert(header::HOST, host);
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{}{query}", uri.path()).parse().map_err(bad_request)?;

    let mut builder = hyper::client::conn::http1::Builder::new();
    builder.max_buf_size(BUFFER_BYTES).preserve_header_case(true);
    let (mut sender, connection) =
        builder.handshake(TokioIo::new(server)).await.map_err(bad_gateway)?;
    hosts.spawn(connection);
    let mut reply = sender.send_request(request).await.map_err(bad_gateway)?;
    remove_hop_headers(reply.headers_mut());
    Ok(reply.map(Either::Left))
}

async fn connect(uri: &Uri, usual_port: u16, hosts: &Arc<Hosts>) -> Result<TcpStream, Failure> {
    let host = uri.host().and_then(normalise).ok_or_else(|| bad_request("That is no host."))?;
    let port = uri.port_u16().unwrap_or(usual_port);
    let refuse = |reason: String| {
        hosts.note_refusal(&host, &reason);
        (StatusCode::FORBIDDEN, format!("The sandbox refused a connection to {host}: {reason}"))
    };
    hosts.admit(&host, port).await.map_err(refuse)?;

    // The addresses that are checked are the ones that are used, so a second answer can't differ.
    let found = tokio::net::lookup_host((host.as_str(), port)).await.map_err(bad_gateway)?;
    let addresses: Vec<SocketAddr> = found.filter(|address| may_lead_to(&host, address)).collect();
    let mut failure = None;
    for address in addresses.into_iter().take(MOST_ADDRESSES) {
        match tokio::time::timeout(CONNECT_TIME, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                return stream.set_nodelay(true).map(|()| stream).map_err(bad_gateway);
            }
            Ok(Err(error)) => failure = Some(bad_gateway(error)),
            Err(elapsed) => failure = Some(bad_gateway(elapsed)),
        }
    }
    Err(failure.unwrap_or_else(|| {
        refuse("it resolves to a local or private address, which must be allowed by number".into())
    }))
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_HEADERS {
        headers.remove(*name);
    }
}

fn bad_request(problem: impl ToString) -> Failure {
    (StatusCode::BAD_REQUEST, problem.to_string())
}

fn bad_gateway(problem: impl std::fmt::Display) -> Failure {
    (StatusCode::BAD_GATEWAY, format!("The sandbox's proxy could not reach the host: {problem}"))
}
