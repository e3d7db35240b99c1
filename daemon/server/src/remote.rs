//! The listener for other machines: whether it is on, and where it can be reached.

mod certificate;
mod listener;
mod mdns;
mod names;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use clauded_proto::{
    ApiError, CertificateFiles, ErrorCode, Home, REMOTE_PORT, RemoteEnableParams, RemoteStatus,
};
use clauded_settings::{SettingsError, write_private};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tower_http::validate_request::ValidateRequestHeaderLayer;

use self::certificate::Certificate;
use self::listener::Listener;
pub(crate) use self::listener::Visit;
use self::mdns::Announcement;
use self::names::OwnNames;
use crate::{DaemonError, home};

/// At boot, the address to bind may come some time after the daemon.
const RETRY_EVERY: Duration = Duration::from_secs(1);
const RETRIES: u32 = 600;

pub(crate) struct Remote {
    home: Home,
    routes: OnceLock<Router>,
    state: Mutex<State>,
}

struct State {
    settings: Settings,
    open: Option<Open>,
    /// Why it is not open although it is enabled.
    problem: Option<String>,
}

/// The contents of `remote.json`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Settings {
    enabled: bool,
    listen: SocketAddr,
    names: Vec<String>,
    certificate: Option<CertificateFiles>,
    mdns: bool,
}

struct Open {
    listener: Listener,
    certificate: Certificate,
    announcement: Option<Result<Announcement, mdns_sd::Error>>,
}

#[derive(Debug, thiserror::Error)]
enum RemoteError {
    #[error("could not listen on {address}: {source}; choose another address with --listen")]
    Listen { address: SocketAddr, source: std::io::Error },
    #[error("could not use {}: {cause}", path.display())]
    Certificate { path: std::path::PathBuf, cause: String },
    #[error("could not generate a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("`{0}` is no DNS name")]
    Name(String),
    #[error("give a certificate of your own or ask for a new one, and not both")]
    TwoCertificates,
    #[error(transparent)]
    Save(#[from] SettingsError),
}

impl Remote {
    pub(crate) fn load(home: &Home) -> Result<Self, DaemonError> {
        let state = State { settings: home::read_json(&home.remote())?, open: None, problem: None };
        Ok(Self { home: home.clone(), routes: OnceLock::new(), state: Mutex::new(state) })
    }

    /// Opens the listener if it is enabled. A failure is logged and tried again, and stops nothing.
    pub(crate) async fn start(self: &Arc<Self>, routes: Router) {
        let _ = self.routes.set(routes);
        if self.reopen(&mut *self.state.lock().await).await {
            return;
        }
        let remote = Arc::clone(self);
        tokio::spawn(async move {
            for _ in 0..RETRIES {
                tokio::time::sleep(RETRY_EVERY).await;
                if remote.reopen(&mut *remote.state.lock().await).await {
                    break;
                }
            }
        });
    }

    /// For the daemon's stop. The file stays as it is.
    pub(crate) async fn stop(&self) {
        let mut state = self.state.lock().await;
        state.settings.enabled = false;
        state.close().await;
    }

    /// After an error, all is as it was before.
    pub(crate) async fn enable(
        &self,
        params: RemoteEnableParams,
    ) -> Result<RemoteStatus, ApiError> {
        let mut state = self.state.lock().await;
        let is_new = params.new_certificate;
        let mut settings = state.settings.changed_by(params)?;
        let certificate = match is_new {
            true => Certificate::generate(&self.home)?,
            false => Certificate::load(settings.certificate.as_ref(), &self.home)?,
        };
        let is_same = |open: &Open| {
            open.certificate.fingerprint == certificate.fingerprint
                && !matches!(open.announcement, Some(Err(_)))
        };
        if settings != state.settings || !state.open.as_ref().is_some_and(is_same) {
            state.close().await;
            let opened = async {
                let tcp = bind(&mut settings.listen).await?;
                certificate.keep(&self.home)?;
                self.save(&settings)?;
                Ok::<_, RemoteError>(self.open(tcp, &settings, certificate))
            };
            match opened.await {
                Ok(open) => *state = State { settings, open: Some(open), problem: None },
                Err(error) => {
                    self.reopen(&mut state).await;
                    return Err(error.into());
                }
            }
        }
        Ok(state.status())
    }

    pub(crate) async fn disable(&self) -> Result<RemoteStatus, ApiError> {
        let mut state = self.state.lock().await;
        if state.settings.enabled {
            let settings = Settings { enabled: false, mdns: false, ..state.settings.clone() };
            self.save(&settings).map_err(RemoteError::from)?;
            state.close().await;
            *state = State { settings, open: None, problem: None };
            tracing::info!("no longer listening for other machines");
        }
        Ok(state.status())
    }

    pub(crate) async fn status(&self) -> RemoteStatus {
        self.state.lock().await.status()
    }

    /// Returns whether the listener is as the settings want it.
    async fn reopen(&self, state: &mut State) -> bool {
        if !state.settings.enabled || state.open.is_some() {
            return true;
        }
        let opened = async {
            let certificate = Certificate::load(state.settings.certificate.as_ref(), &self.home)?;
            let tcp = bind(&mut state.settings.listen).await?;
            certificate.keep(&self.home)?;
            Ok::<_, RemoteError>(self.open(tcp, &state.settings, certificate))
        };
        match opened.await {
            Ok(open) => (state.open, state.problem) = (Some(open), None),
            Err(error) => {
                if state.problem.replace(error.to_string()) != state.problem {
                    tracing::warn!("other machines can't connect: {error}");
                }
            }
        }
        state.open.is_some()
    }

    fn open(&self, tcp: TcpListener, settings: &Settings, certificate: Certificate) -> Open {
        let names = OwnNames::new(&settings.names, &certificate);
        let routes = self.routes.get().cloned().unwrap_or_default();
        let routes = routes.layer(ValidateRequestHeaderLayer::custom(names));
        tracing::info!("listening for other machines on {}, with TLS", settings.listen);
        Open {
            listener: Listener::start(tcp, Arc::clone(&certificate.config), routes),
            certificate,
            announcement: settings.mdns.then(|| Announcement::start(settings.listen)),
        }
    }

    fn save(&self, settings: &Settings) -> Result<(), SettingsError> {
        write_private(&self.home.remote(), &format!("{:#}\n", serde_json::json!(settings)))
    }
}

impl State {
    async fn close(&mut self) {
        let Some(Open { listener, announcement, .. }) = self.open.take() else { return };
        listener.close().await;
        if let Some(Ok(announcement)) = announcement {
            announcement.end().await;
        }
    }

    fn status(&self) -> RemoteStatus {
        let Settings { enabled, listen, certificate, mdns, .. } = self.settings.clone();
        let open = self.open.as_ref();
        let unannounced = open.and_then(|open| open.announcement.as_ref()?.as_ref().err());
        RemoteStatus {
            enabled,
            listen,
            addresses: open.map(|_| self.settings.addresses()).unwrap_or_default(),
            fingerprint: open.map(|open| open.certificate.fingerprint.clone()),
            certificate,
            mdns,
            problem: self.problem.clone().or(unannounced.map(|it| format!("mDNS failed: {it}"))),
        }
    }
}

impl Settings {
    fn changed_by(&self, params: RemoteEnableParams) -> Result<Self, RemoteError> {
        let certificate = match (params.certificate, params.new_certificate) {
            (Some(_), true) => return Err(RemoteError::TwoCertificates),
            (None, true) => None,
            (given, false) => given.or(self.certificate.clone()),
        };
        let names = params.names.unwrap_or(self.names.clone());
        Ok(Self {
            enabled: true,
            listen: params.listen.unwrap_or(self.listen),
            names: names.into_iter().map(names::checked).collect::<Result<_, _>>()?,
            certificate,
            mdns: params.mdns,
        })
    }

    fn addresses(&self) -> Vec<String> {
        let port = self.listen.port();
        let named = self.names.iter().map(|name| format!("{name}:{port}"));
        let ips = own_ips(self.listen.ip()).into_iter();
        named.chain(ips.map(|ip| SocketAddr::new(ip, port).to_string())).collect()
    }
}

impl Default for Settings {
    fn default() -> Self {
        let listen = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), REMOTE_PORT);
        Self { enabled: false, listen, names: Vec::new(), certificate: None, mdns: false }
    }
}

impl From<RemoteError> for ApiError {
    fn from(error: RemoteError) -> Self {
        let code = match error {
            RemoteError::Listen { .. } => ErrorCode::Conflict,
            RemoteError::Generate(_) => ErrorCode::Internal,
            RemoteError::Save(_) => ErrorCode::Storage,
            RemoteError::Certificate { .. }
            | RemoteError::Name(_)
            | RemoteError::TwoCertificates => ErrorCode::InvalidParams,
        };
        code.with(error.to_string())
    }
}

/// Port 0 becomes the one that was picked, so that devices find it again.
async fn bind(address: &mut SocketAddr) -> Result<TcpListener, RemoteError> {
    let bound = TcpListener::bind(*address).await.and_then(|tcp| Ok((tcp.local_addr()?, tcp)));
    let (picked, tcp) =
        bound.map_err(|source| RemoteError::Listen { address: *address, source })?;
    *address = picked;
    Ok(tcp)
}

/// The addresses that other machines could reach `bound` at.
fn own_ips(bound: IpAddr) -> Vec<IpAddr> {
    if !bound.is_unspecified() {
        return vec![bound];
    }
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|it| !it.is_link_local() && (bound.is_ipv6() || it.ip().is_ipv4()));
    // Loopback is named only if there is nothing else.
    if interfaces.iter().any(|it| !it.is_loopback()) {
        interfaces.retain(|it| !it.is_loopback());
    }
    interfaces.sort_by_key(|it| (!it.is_oper_up(), it.ip().is_ipv6()));
    interfaces.iter().map(if_addrs::Interface::ip).collect()
}
