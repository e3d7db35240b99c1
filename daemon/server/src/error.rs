//! Why the daemon could not start or go on.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub(crate) enum DaemonError {
    #[error("a daemon is already running in {home}; `claudectl daemon status` shows it")]
    AlreadyRunning { home: PathBuf },
    #[error(
        "refusing to listen on {0}: without TLS, only loopback is safe. \
         For other machines, use `claudectl remote enable`"
    )]
    NotLoopback(SocketAddr),
    #[error("could not listen on {address}: {source}; choose another with --listen")]
    Listen { address: SocketAddr, source: io::Error },
    #[error(
        "could not listen on port {port}: {source}; choose another webhook_port in config.toml"
    )]
    WebhookPort { port: u16, source: io::Error },
    #[error(
        "could not listen on {path}: {source}; a socket's path must be short, so check CLAUDED_HOME"
    )]
    Socket { path: PathBuf, source: io::Error },
    #[error("could not use {path}: {source}")]
    File { path: PathBuf, source: io::Error },
    #[error("{path}: {source}")]
    Database { path: PathBuf, source: clauded_store::StoreError },
    #[error("{path} is not a usable backup ({cause}), so nothing was changed; try another one")]
    BadBackup { path: PathBuf, cause: String },
    #[error("could not {action}: {source}")]
    System { action: &'static str, source: io::Error },
    #[error(transparent)]
    Home(#[from] clauded_proto::NoHome),
    #[error(transparent)]
    Settings(#[from] clauded_settings::SettingsError),
    #[error(transparent)]
    Engine(#[from] clauded_engine::EngineError),
    #[error(transparent)]
    Methods(#[from] jsonrpsee::core::RegisterMethodError),
}

impl DaemonError {
    pub(crate) fn file<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self::File { path: path.to_owned(), source: source.into() }
    }

    pub(crate) fn database(path: &Path) -> impl FnOnce(clauded_store::StoreError) -> Self {
        move |source| Self::Database { path: path.to_owned(), source }
    }

    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action, source: source.into() }
    }
}
