//! Getting in over TCP: a token for `/rpc`, and `/pair`, which gives one for a code.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use clauded_proto::{BEARER_SUBPROTOCOL, PAIR_PATH, PairRefusal};
use subtle::ConstantTimeEq;
use tower_http::validate_request::ValidateRequest;

use crate::devices::{Devices, Source};
use crate::guard::{Peer, bearer_token};
use crate::remote::Visit;

const PAIR_BYTES: usize = 4 << 10;
const READING: Duration = Duration::from_secs(10);

/// As a layer, it leaves the caller's [`Peer`] in the request.
#[derive(Clone)]
pub(crate) struct Entrance {
    pub(crate) devices: Arc<Devices>,
    /// The token of endpoint.json. The LAN's entrance does not know it.
    pub(crate) owner_token: Option<Arc<str>>,
}

impl Entrance {
    pub(crate) fn pairing(&self) -> Router {
        Router::new().route(PAIR_PATH, post(pair)).with_state(Arc::clone(&self.devices))
    }
}

impl<B> ValidateRequest<B> for Entrance {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request<B>) -> Result<(), Response> {
        let refuse = |status: StatusCode, reason: &str| {
            (status, [(header::WWW_AUTHENTICATE, "Bearer")], format!("{reason}\n")).into_response()
        };
        let Some(token) = bearer_token(request.headers()).or(offered_token(request.headers()))
        else {
            let advice = "Send `Authorization: Bearer TOKEN`, with the token from pairing or, on \
                          loopback, from endpoint.json.";
            return Err(refuse(StatusCode::UNAUTHORIZED, advice));
        };
        let is_owner = |owner: &str| token.as_bytes().ct_eq(owner.as_bytes()).into();
        let device = match self.owner_token.as_deref().is_some_and(is_owner) {
            true => None,
            false => match self.devices.identify(token, source(request)) {
                Ok(device) => Some(device),
                Err(refusal) => return Err(refuse(refusal.status(), &refusal.to_string())),
            },
        };
        request.extensions().get::<Visit>().inspect(|visit| visit.welcome());
        request.extensions_mut().insert(Peer { device, is_agent: false });
        Ok(())
    }
}

async fn pair(State(devices): State<Arc<Devices>>, request: Request<Body>) -> Response {
    let from = source(&request);
    let body = tokio::time::timeout(READING, to_bytes(request.into_body(), PAIR_BYTES)).await;
    let request = body.ok().and_then(|body| serde_json::from_slice(&body.ok()?).ok());
    let refusal = |error: String| serde_json::json!(PairRefusal { error });
    let (status, answer) = match request.map(|request| devices.pair(request, from)) {
        Some(Ok(paired)) => (StatusCode::OK, serde_json::json!(paired)),
        Some(Err(reason)) => (reason.status(), refusal(reason.to_string())),
        None => {
            let advice = r#"send a small JSON object such as {"code": "…", "name": "laptop"}"#;
            (StatusCode::BAD_REQUEST, refusal(advice.to_owned()))
        }
    };
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    (status, headers, answer.to_string()).into_response()
}

fn source<B>(request: &Request<B>) -> Source {
    request.extensions().get::<Visit>().map_or(Source::Loopback, |visit| Source::Lan(visit.from))
}

/// The token among a browser's WebSocket subprotocols.
fn offered_token(headers: &HeaderMap) -> Option<&str> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter();
    let mut offers = lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    offers.find_map(|offer| offer.trim().strip_prefix(BEARER_SUBPROTOCOL))
}
