//! Certificate authorities that a session names besides the system's, such as a company's own.

use std::path::Path;

use clauded_proto::Env;
use clauded_settings::read_text;
use reqwest::{Certificate, ClientBuilder};

pub(crate) const VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

/// The variable is also Node's, which goes on without a file that it can't use.
pub(crate) fn with_extra(builder: ClientBuilder, env: &Env) -> ClientBuilder {
    let path = env.get(VARIABLE).map(Path::new).filter(|path| path.is_absolute());
    let pem = path.and_then(|path| read_text(path).ok()?);
    match pem.and_then(|pem| Certificate::from_pem_bundle(pem.as_bytes()).ok()) {
        Some(authorities) => builder.tls_certs_merge(authorities),
        None => builder,
    }
}
