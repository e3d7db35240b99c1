//! `/hooks/ID`. A webhook's own secret stands in for the daemon's token, and opens nothing else.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use clauded_engine::{Delivery, Engine, EngineError, Receipt};
use clauded_proto::{ApiError, ErrorCode, WEBHOOK_PATH, limits};
use tokio::net::TcpListener;
use tower::limit::GlobalConcurrencyLimitLayer;

use crate::DaemonError;
use crate::guard::bearer_token;

const AT_ONCE: usize = 32;
/// GitHub itself gives up after this long.
const READING: Duration = Duration::from_secs(10);

type Answer = (StatusCode, String);

pub(crate) struct Webhooks {
    pub(crate) routes: Router,
    /// It serves nothing else, so it can take any `Host`, as a tunnel sends.
    pub(crate) own_listener: Option<TcpListener>,
}

impl Webhooks {
    /// `usual` is the address of `/rpc`.
    pub(crate) fn new(
        engine: &Arc<Engine>,
        own_listener: Option<TcpListener>,
        usual: SocketAddr,
    ) -> Self {
        let own = own_listener.as_ref().and_then(|listener| listener.local_addr().ok());
        engine.take_webhooks_at(format!("http://{}", own.unwrap_or(usual)));
        let routes = Router::new().route(&format!("{WEBHOOK_PATH}{{id}}"), post(take));
        let routes = routes.layer(GlobalConcurrencyLimitLayer::new(AT_ONCE));
        Self { routes: routes.with_state(Arc::clone(engine)), own_listener }
    }
}

/// Port 0 is none.
pub(crate) async fn listen(port: u16) -> Result<Option<TcpListener>, DaemonError> {
    if port == 0 {
        return Ok(None);
    }
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    bound.map(Some).map_err(|source| DaemonError::WebhookPort { port, source })
}

async fn take(
    State(engine): State<Arc<Engine>>,
    Path(schedule_id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.to_owned());
    let delivery = Delivery {
        schedule_id,
        signature: header("x-hub-signature-256"),
        token: bearer_token(&headers).map(str::to_owned),
        id: header("x-github-delivery"),
        event: header("x-github-event"),
        body: Default::default(),
    };
    let (Ok((status, text)) | Err((status, text))) = receive(engine, delivery, body).await;
    (status, text + "\n")
}

async fn receive(
    engine: Arc<Engine>,
    mut delivery: Delivery,
    body: Body,
) -> Result<Answer, Answer> {
    // A stranger's slow body would otherwise keep a real sender waiting.
    engine.screen_delivery(&delivery).await.map_err(refusal)?;
    let read = tokio::time::timeout(READING, to_bytes(body, limits::WEBHOOK_BYTES)).await;
    let read =
        read.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "The body came too slowly.".into()))?;
    delivery.body = read.map_err(|_| {
        let text = format!("A delivery may take {} MiB.", limits::WEBHOOK_BYTES >> 20);
        (StatusCode::PAYLOAD_TOO_LARGE, text)
    })?;
    // A task of its own finishes the work even if the sender hangs up.
    let taken = tokio::spawn(async move { engine.take_delivery(delivery).await }).await;
    let fault = |_| (StatusCode::INTERNAL_SERVER_ERROR, "A fault in the daemon.".to_owned());
    Ok(match taken.map_err(fault)?.map_err(refusal)? {
        Receipt::Accepted(text) => (StatusCode::ACCEPTED, text),
        Receipt::Ignored(text) => (StatusCode::OK, text),
    })
}

fn refusal(EngineError(ApiError { code, message }): EngineError) -> Answer {
    match code {
        ErrorCode::Forbidden => (StatusCode::UNAUTHORIZED, message),
        ErrorCode::NotFound => (StatusCode::NOT_FOUND, message),
        ErrorCode::Conflict => (StatusCode::CONFLICT, message),
        ErrorCode::LimitExceeded => (StatusCode::TOO_MANY_REQUESTS, message),
        _ => {
            // The sender may be anyone, and the cause may name a path.
            tracing::error!("could not take a webhook: {message}");
            (StatusCode::SERVICE_UNAVAILABLE, "It was not stored; send it again.".into())
        }
    }
}
