//! Reaching the local daemon, and what this process tells it about itself.

use std::path::PathBuf;

use clauded_connection::{Connection, Launcher, Options, Target};
use clauded_proto::{Env, Home};

use crate::error::{Error, Result};

/// Connects, and starts the daemon if none runs.
pub(crate) async fn connect() -> Result<Connection> {
    connect_with(Options::default()).await
}

pub(crate) async fn connect_with(options: Options) -> Result<Connection> {
    let target = Target::Local { home: Home::from_env()?, launcher: Some(Launcher::from_env()) };
    Ok(Connection::open(target, options).await?)
}

/// This process's variables, but for those that JSON can't carry.
pub(crate) fn environment() -> Env {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

pub(crate) fn working_directory() -> Result<PathBuf> {
    std::env::current_dir().map_err(Error::io("find the current directory"))
}
