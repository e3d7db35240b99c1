//! The HTTP clients that sessions share, one for each proxy and set of certificates.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clauded_proto::Env;
use dashmap::DashMap;
use reqwest::{Certificate, Client, Identity};

use crate::cloud::{read_file, variable};
use crate::error::root_cause;
use crate::{BaseUrl, ModelError, Proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Each holds a descriptor and its buffers, so a burst of requests must not leave all of them open.
const IDLE_CONNECTIONS: usize = 16;
const CLIENTS: usize = 16;
const ROOTS: &str = "NODE_EXTRA_CA_CERTS";
const IDENTITY: [&str; 2] = ["CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"];

/// How a session's request reaches one address.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Network {
    is_tls: bool,
    proxy: Option<Proxy>,
    extra_roots: Option<PemFile>,
    /// The client's certificate and its key, which may be in one file.
    identity: Vec<PemFile>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PemFile {
    variable: &'static str,
    path: PathBuf,
    /// So that a renewed certificate gets a new client.
    modified: Option<SystemTime>,
}

#[derive(Default)]
pub(crate) struct Clients(DashMap<Network, Client>);

impl Network {
    pub(crate) fn of(origin: &BaseUrl, env: &Env) -> Self {
        let (is_tls, proxy) = (origin.is_tls(), Proxy::of(origin, env));
        let extra_roots = (is_tls || proxy.is_some()).then(|| PemFile::named(env, ROOTS)).flatten();
        Self { is_tls, proxy, extra_roots, identity: Vec::new() }
    }

    /// Only a model's endpoint is shown the client's certificate.
    pub(crate) fn to_model(origin: &BaseUrl, env: &Env) -> Self {
        let names = IDENTITY.into_iter().filter(|_| origin.is_tls());
        let identity = names.filter_map(|name| PemFile::named(env, name)).collect();
        Self { identity, ..Self::of(origin, env) }
    }

    /// Root certificates take time and memory, so only the first `https` request loads them.
    fn build(&self) -> Result<Client, String> {
        let mut builder = Client::builder()
            .user_agent(concat!("clauded/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            // A redirect would carry the key to another host.
            .redirect(reqwest::redirect::Policy::none());
        builder = match &self.proxy {
            Some(proxy) => {
                builder.proxy(proxy.build().map_err(|_| "the proxy's address is not valid")?)
            }
            None if self.is_tls => builder.no_proxy(),
            None => builder.no_proxy().tls_certs_only([]),
        };
        // The variable is also Node's, which goes on without a file that it can't use.
        match self.extra_roots.as_ref().map(PemFile::certificates) {
            Some(Ok(roots)) => builder = builder.tls_certs_merge(roots),
            Some(Err(cause)) => tracing::warn!("{cause}"),
            None => {}
        }
        if !self.identity.is_empty() {
            let files = self.identity.iter().map(PemFile::read).collect::<Result<Vec<_>, _>>()?;
            let identity = Identity::from_pem(&files.join(&b'\n')).map_err(|_| {
                let names = IDENTITY.join(" and ");
                format!("{names} must name a certificate and its unencrypted key, in PEM")
            })?;
            builder = builder.identity(identity);
        }
        builder.build().map_err(|error| format!("could not set up TLS: {}", root_cause(&error)))
    }
}

impl PemFile {
    fn named(env: &Env, name: &'static str) -> Option<Self> {
        let path = PathBuf::from(variable(env, name)?);
        let modified = path.metadata().and_then(|file| file.modified()).ok();
        Some(Self { variable: name, path, modified })
    }

    fn read(&self) -> Result<Vec<u8>, String> {
        let name = self.variable;
        // The daemon's directory is not the session's.
        if !self.path.is_absolute() {
            return Err(format!("{name} must be the absolute path of a file"));
        }
        read_file(&self.path).map_err(|error| format!("the file of {name} can't be read: {error}"))
    }

    fn certificates(&self) -> Result<Vec<Certificate>, String> {
        let certificates = Certificate::from_pem_bundle(&self.read()?);
        certificates.map_err(|_| format!("the file of {} is not in PEM", self.variable))
    }
}

impl Clients {
    pub(crate) fn get(&self, network: Network) -> Result<Client, ModelError> {
        if let Some(client) = self.0.get(&network) {
            return Ok(client.clone());
        }
        let client = network.build().map_err(ModelError::refused)?;
        if self.0.len() >= CLIENTS {
            self.0.clear();
        }
        Ok(self.0.entry(network).or_insert(client).clone())
    }
}
