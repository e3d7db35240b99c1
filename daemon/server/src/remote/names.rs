//! The names that the listener answers to. They keep out web pages whose own name resolves to it.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Request, Response, StatusCode};
use axum::response::IntoResponse;
use clauded_proto::one_line;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::server::ParsedCertificate;
use tower_http::validate_request::ValidateRequest;

use super::{Certificate, RemoteError};
use crate::guard::own_host;

/// Any IP address counts too, since no foreign page can have it as its origin.
#[derive(Clone)]
pub(super) struct OwnNames {
    names: Arc<[String]>,
    leaf: Arc<CertificateDer<'static>>,
}

impl OwnNames {
    pub(super) fn new(given: &[String], certificate: &Certificate) -> Self {
        let machine = machine();
        let usual = [format!("{machine}.local"), machine, "localhost".to_owned()];
        let names = given.iter().cloned().chain(usual).collect();
        Self { names, leaf: Arc::new(certificate.leaf.clone()) }
    }

    fn has(&self, host: &str) -> bool {
        match ServerName::try_from(host) {
            Ok(ServerName::IpAddress(_)) => true,
            Ok(name) => {
                self.names.iter().any(|own| own.eq_ignore_ascii_case(host))
                    || ParsedCertificate::try_from(&*self.leaf)
                        .is_ok_and(|leaf| verify_server_name(&leaf, &name).is_ok())
            }
            Err(_) => false,
        }
    }
}

impl<B> ValidateRequest<B> for OwnNames {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request<B>) -> Result<(), Response<Body>> {
        let reason = match own_host(request.headers(), "https") {
            Some(host) if self.has(&host) => return Ok(()),
            Some(_) => {
                "Host must name this machine. Use its IP address, or add the name with \
                 `claudectl remote enable --name NAME`.\n"
            }
            None => "Origin must be https:// and this request's Host.\n",
        };
        Err((StatusCode::FORBIDDEN, reason).into_response())
    }
}

pub(super) fn checked(name: String) -> Result<String, RemoteError> {
    match ServerName::try_from(name.as_str()) {
        Ok(ServerName::DnsName(_)) => Ok(name.to_ascii_lowercase()),
        _ => Err(RemoteError::Name(one_line(&name, 80))),
    }
}

/// The first label of this machine's name.
pub(super) fn machine() -> String {
    checked(clauded_connection::machine_name()).unwrap_or_else(|_| "clauded".to_owned())
}
