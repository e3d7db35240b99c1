//! The listeners, and `/rpc` on each: WebSocket, and POST for single exchanges.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::connect_info::Connected;
use axum::extract::ws::{CloseFrame, close_code};
use axum::extract::{ConnectInfo, DefaultBodyLimit, FromRequest, Request, State, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::{IncomingStream, ListenerExt};
use axum::{Extension, Router};
use clauded_proto::{COMMAND_HEADER, SUBPROTOCOL, limits};
use clauded_tools::process::Processes;
use jsonrpsee::Methods;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceBuilder;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::validate_request::ValidateRequestHeaderLayer;

use crate::access::Access;
use crate::connection;
use crate::devices::REVOKED;
use crate::dispatch::Dispatcher;
use crate::entrance::Entrance;
use crate::guard::{LocalOnly, Peer};
use crate::remote::Visit;
use crate::webhooks::Webhooks;

/// How long a stop waits for clients to take their last messages.
const FAREWELL: Duration = Duration::from_secs(1);
/// Per connection, so small. It grows for a large message.
const READ_BUFFER_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub(crate) struct Server {
    methods: Methods,
    processes: Arc<Processes>,
    connections: Arc<Semaphore>,
    closing: CancellationToken,
    tasks: TaskTracker,
}

/// The process at the other end of the Unix socket.
#[derive(Clone, Copy)]
struct PeerPid(Option<u32>);

impl Server {
    pub(crate) async fn start(
        methods: Methods,
        tcp: TcpListener,
        unix: UnixListener,
        token: String,
        access: &Access,
        processes: Arc<Processes>,
        webhooks: Webhooks,
    ) -> Self {
        let server = Self {
            methods,
            processes,
            connections: Arc::new(Semaphore::new(limits::CONNECTIONS)),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        let bounds = ServiceBuilder::new()
            .layer(GlobalConcurrencyLimitLayer::new(limits::CALLS_IN_FLIGHT))
            .layer(RequestBodyLimitLayer::new(limits::MESSAGE_BYTES))
            .layer(DefaultBodyLimit::disable());
        let rpc = Router::new().route("/rpc", get(upgrade).post(post)).layer(bounds);
        let rpc = rpc.with_state(server.clone());
        let health = Router::new().route("/healthz", get("ok\n"));

        // What anyone who reaches a TCP listener may fetch.
        let public = health.clone().merge(crate::console::routes());
        let behind = |owner_token| {
            let entrance = Entrance { devices: Arc::clone(&access.devices), owner_token };
            rpc.clone()
                .layer(Extension(ConnectInfo(PeerPid(None))))
                .layer(ValidateRequestHeaderLayer::custom(entrance.clone()))
                .merge(entrance.pairing())
                .merge(public.clone())
        };

        access.remote.start(behind(None)).await;
        let on_tcp = behind(Some(token.into()))
            .merge(webhooks.routes.clone())
            .layer(ValidateRequestHeaderLayer::custom(LocalOnly));
        // The socket's file mode does for it what the token does for TCP.
        let on_socket = rpc.layer(Extension(Peer::default())).merge(health);
        let on_socket = on_socket.into_make_service_with_connect_info::<PeerPid>();
        let tcp = tcp.tap_io(|stream| drop(stream.set_nodelay(true)));
        let closed = || server.closing.clone().cancelled_owned();
        server
            .tasks
            .spawn(axum::serve(unix, on_socket).with_graceful_shutdown(closed()).into_future());
        server.tasks.spawn(axum::serve(tcp, on_tcp).with_graceful_shutdown(closed()).into_future());
        if let Some(listener) = webhooks.own_listener {
            let served = axum::serve(listener, webhooks.routes).with_graceful_shutdown(closed());
            server.tasks.spawn(served.into_future());
        }
        server
    }

    pub(crate) async fn stop(self) {
        self.closing.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(FAREWELL, self.tasks.wait()).await;
    }

    fn dispatcher(&self, PeerPid(pid): PeerPid, peer: Peer, headers: &HeaderMap) -> Dispatcher {
        let is_agent = headers.contains_key(COMMAND_HEADER)
            || pid.is_some_and(|pid| self.processes.is_descendant(pid));
        Dispatcher::new(self.methods.clone(), Peer { is_agent, ..peer })
    }
}

impl Connected<IncomingStream<'_, UnixListener>> for PeerPid {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().and_then(|peer| peer.pid()?.try_into().ok()))
    }
}

async fn upgrade(
    State(server): State<Server>,
    ConnectInfo(pid): ConnectInfo<PeerPid>,
    Extension(peer): Extension<Peer>,
    visit: Option<Extension<Visit>>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    let Ok(permit) = Arc::clone(&server.connections).try_acquire_owned() else {
        let message = format!("{} connections are open; close some.\n", limits::CONNECTIONS);
        return (StatusCode::SERVICE_UNAVAILABLE, message).into_response();
    };
    let Ok(share) = share_of(&peer) else { return share_used_up() };
    let upgrade =
        upgrade.max_message_size(limits::MESSAGE_BYTES).max_frame_size(limits::MESSAGE_BYTES);
    let upgrade = upgrade.protocols([SUBPROTOCOL]);
    upgrade.read_buffer_size(READ_BUFFER_BYTES).on_upgrade(async move |socket| {
        let cut = cut(revocation_of(&peer), visit.map(|Extension(visit)| visit.ended));
        let device = peer.device.clone();
        let dispatcher = server.dispatcher(pid, peer, &headers);
        drop(headers);
        let served = connection::serve(socket, dispatcher, &server.closing, cut);
        server.tasks.track_future(served).await;
        device.inspect(|device| device.note_leaving());
        drop((permit, share));
    })
}

/// The owner needs none.
fn share_of(peer: &Peer) -> Result<Option<OwnedSemaphorePermit>, TryAcquireError> {
    peer.device.as_ref().map(|it| Arc::clone(&it.connections).try_acquire_owned()).transpose()
}

fn share_used_up() -> Response {
    let most = limits::DEVICE_CONNECTIONS;
    let message = format!("this device has {most} connections open; close some.\n");
    (StatusCode::SERVICE_UNAVAILABLE, message).into_response()
}

/// The owner's never fires.
fn revocation_of(peer: &Peer) -> CancellationToken {
    peer.device.as_ref().map(|device| device.revoked.clone()).unwrap_or_default()
}

/// Waits until a connection has lost its right to be.
async fn cut(revoked: CancellationToken, ended: Option<CancellationToken>) -> CloseFrame {
    let ended = ended.unwrap_or_default();
    let (code, reason) = tokio::select! {
        () = revoked.cancelled() => (close_code::POLICY, REVOKED),
        () = ended.cancelled() => (close_code::AWAY, "the listener for other machines has closed"),
    };
    CloseFrame { code, reason: reason.into() }
}

async fn post(
    State(server): State<Server>,
    ConnectInfo(pid): ConnectInfo<PeerPid>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    // A body that never ends holds one of the places that the owner's requests need too.
    let Ok(_share) = share_of(&peer) else { return share_used_up() };
    let revoked = revocation_of(&peer);
    let dispatcher = server.dispatcher(pid, peer, request.headers());
    let body = match revoked.run_until_cancelled(Bytes::from_request(request, &())).await {
        Some(Ok(body)) => body,
        Some(Err(rejection)) => return rejection.into_response(),
        None => return (StatusCode::UNAUTHORIZED, format!("{REVOKED}\n")).into_response(),
    };
    // A task of its own finishes the call even if the client hangs up.
    match tokio::spawn(dispatcher.dispatch(&body)).await {
        Ok(Some(answer)) => {
            ([(header::CONTENT_TYPE, "application/json")], String::from(Box::<str>::from(answer)))
                .into_response()
        }
        Ok(None) => StatusCode::NO_CONTENT.into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
