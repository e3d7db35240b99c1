//! Accepts TLS connections. Until one has shown a token it is a stranger's, and gets little time
//! and little room.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;
use tower::Layer;

const STRANGERS: usize = 256;
/// For the handshake, and for each request's head.
const SILENCE: Duration = Duration::from_secs(10);
/// Enough to load the console over a slow link.
const STRANGER_TIME: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Listener {
    closed: CancellationToken,
    accepting: JoinHandle<()>,
}

/// One connection. Each of its requests carries this.
#[derive(Clone)]
pub(crate) struct Visit {
    pub(crate) from: IpAddr,
    /// Fires when the listener closes, or when a stranger must make room.
    pub(crate) ended: CancellationToken,
    /// Fires once it has shown a token, or has gone.
    settled: CancellationToken,
}

impl Listener {
    pub(super) fn start(tcp: TcpListener, config: Arc<ServerConfig>, routes: Router) -> Self {
        let closed = CancellationToken::new();
        let accepting = tokio::spawn(accept(tcp, config.into(), routes, closed.clone()));
        Self { closed, accepting }
    }

    /// Cuts all connections, and returns once the port is free.
    pub(super) async fn close(self) {
        self.closed.cancel();
        let _ = self.accepting.await;
    }
}

impl Visit {
    /// It has shown a token, and is no stranger any more.
    pub(crate) fn welcome(&self) {
        self.settled.cancel();
    }
}

async fn accept(mut tcp: TcpListener, tls: TlsAcceptor, routes: Router, closed: CancellationToken) {
    let mut strangers: Vec<Visit> = Vec::new();
    // axum's accept outlasts errors, such as a lack of descriptors.
    while let Some((stream, from)) =
        closed.run_until_cancelled(axum::serve::Listener::accept(&mut tcp)).await
    {
        strangers.retain(|visit| !visit.settled.is_cancelled());
        if strangers.len() >= STRANGERS {
            strangers.remove(pushiest(&strangers)).ended.cancel();
        }
        let visit = Visit {
            from: from.ip().to_canonical(),
            ended: closed.child_token(),
            settled: CancellationToken::new(),
        };
        strangers.push(visit.clone());
        let served = serve(stream, tls.clone(), routes.clone(), visit.clone());
        tokio::spawn(async move {
            let overstayed = async {
                if timeout(STRANGER_TIME, visit.settled.cancelled()).await.is_ok() {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! {
                _ = served => {}
                () = overstayed => {}
                () = visit.ended.cancelled() => {}
            }
            visit.settled.cancel();
        });
    }
}

/// The oldest visit of the address that has the most, so a flood pushes out only itself.
fn pushiest(strangers: &[Visit]) -> usize {
    let mut counts = HashMap::<IpAddr, usize>::new();
    strangers.iter().for_each(|visit| *counts.entry(visit.from).or_default() += 1);
    let most = counts.values().max();
    strangers.iter().position(|visit| counts.get(&visit.from) == most).unwrap_or_default()
}

/// Ends with the connection, or when that becomes a WebSocket.
async fn serve(stream: TcpStream, tls: TlsAcceptor, routes: Router, visit: Visit) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let stream = timeout(SILENCE, tls.accept(stream)).await.ok()?.ok()?;
    let service = TowerToHyperService::new(Extension(visit).layer(routes));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE).max_buf_size(BUFFER_BYTES);
    http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()
}
