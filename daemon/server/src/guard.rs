//! Who may call. These checks come before any method runs.

mod commands;

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Request, Response, StatusCode, header};
use axum::response::IntoResponse;
use clauded_proto::{ApiError, DeviceScope, ErrorCode};
use jsonrpsee::types::Params;
use tower_http::validate_request::ValidateRequest;

use crate::devices::{Identity, REVOKED};
use crate::scopes;

tokio::task_local! {
    static CALLER: Peer;
}

/// What the transport knows of a caller.
#[derive(Debug, Clone, Default)]
pub(crate) struct Peer {
    /// `None` for the owner.
    pub(crate) device: Option<Arc<Identity>>,
    /// It is a command that some session runs, here or on another machine.
    pub(crate) is_agent: bool,
}

/// Keeps web pages out, also those whose own name resolves to loopback.
#[derive(Clone)]
pub(crate) struct LocalOnly;

impl<B> ValidateRequest<B> for LocalOnly {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request<B>) -> Result<(), Response<Body>> {
        match is_local(request.headers()) {
            true => Ok(()),
            false => {
                Err((StatusCode::FORBIDDEN, "Host and Origin must name this machine's loopback.\n")
                    .into_response())
            }
        }
    }
}

impl Peer {
    /// Who made the call that is running. It panics outside a method's own task.
    pub(crate) fn current() -> Self {
        CALLER.get()
    }

    /// Runs a call with this peer as the current one.
    pub(crate) fn calling<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F> {
        CALLER.scope(self.clone(), call)
    }

    pub(crate) fn scope(&self) -> DeviceScope {
        self.device.as_ref().map_or(DeviceScope::Owner, |device| device.scope)
    }

    pub(crate) fn device_name(&self) -> Option<String> {
        self.device.as_ref().map(|device| device.name.clone())
    }

    /// Every call and every subscription passes here first.
    pub(crate) fn may_call(&self, method: &str, params: &Params<'_>) -> Result<(), ApiError> {
        if let Some(device) = &self.device {
            // A slow request can have shown its token long before.
            if device.revoked.is_cancelled() {
                return Err(ErrorCode::Forbidden.with(REVOKED));
            }
            scopes::check(device.scope, method, params)?;
        }
        if self.is_agent { commands::check(method, params) } else { Ok(()) }
    }
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// The name or address in `Host`, unless the request comes from a page of another origin.
pub(crate) fn own_host(headers: &HeaderMap, scheme: &str) -> Option<String> {
    let host = headers.get(header::HOST)?.to_str().ok()?;
    let own_origin = format!("{scheme}://{host}");
    let is_own = headers.get_all(header::ORIGIN).iter().all(|origin| *origin == *own_origin);
    let authority = host.parse::<Authority>().ok().filter(|_| is_own)?;
    Some(authority.host().trim_matches(['[', ']']).to_owned())
}

/// Any port will do for the host, since an SSH tunnel has its own.
fn is_local(headers: &HeaderMap) -> bool {
    own_host(headers, "http").is_some_and(|name| {
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
