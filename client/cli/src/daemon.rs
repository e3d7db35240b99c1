//! Reaching the daemon, and what this process tells it about itself.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use clauded_connection::{Connection, Launcher, Options, Target, daemon_holds_lock};
use clauded_proto::{Env, Home};
use tokio::time::{sleep, timeout};

use crate::error::{Error, Result};
use crate::host;
use crate::service::Service;

const STOP_WAIT: Duration = Duration::from_secs(60);
const STOP_POLL: Duration = Duration::from_millis(10);

/// Connects to the host that `--host` names, or else to the local daemon, which it starts if need be.
pub(crate) async fn connect() -> Result<Connection> {
    connect_with(Options::default()).await
}

pub(crate) async fn connect_with(options: Options) -> Result<Connection> {
    match host::target() {
        Some(target) => Ok(Connection::open(target, options).await?),
        None => connect_locally(options).await,
    }
}

/// Whatever `--host` says.
pub(crate) async fn connect_locally(options: Options) -> Result<Connection> {
    let home = Home::from_env()?;
    if !daemon_holds_lock(&home)
        && let Some(service) = Service::of_home(&home)
    {
        // If this fails, the launcher either succeeds or reports the daemon's own reason.
        let _ = service.start(&home).await;
    }
    let target = Target::Local { home, launcher: Some(Launcher::from_env()) };
    Ok(Connection::open(target, options).await?)
}

/// `None` if no daemon runs.
pub(crate) async fn connect_if_running() -> Result<Option<Connection>> {
    if host::chosen().is_some() {
        return connect().await.map(Some);
    }
    let target = Target::Local { home: Home::from_env()?, launcher: None };
    match Connection::open(target, Options::default()).await {
        Err(clauded_connection::Error::NotRunning) => Ok(None),
        connection => Ok(Some(connection?)),
    }
}

/// Returns, once it has gone, whether a daemon ran.
pub(crate) async fn stop() -> Result<bool> {
    let Some(connection) = connect_if_running().await? else { return Ok(false) };
    connection.stop_daemon().await?;
    let home = Home::from_env()?;
    let gone = async {
        while daemon_holds_lock(&home) {
            sleep(STOP_POLL).await;
        }
    };
    timeout(STOP_WAIT, gone).await.map_err(|_| Error::StillStopping)?;
    Ok(true)
}

/// The absolute path of the `clauded` that would be started.
pub(crate) fn program() -> Result<PathBuf> {
    let name = Launcher::from_env().program;
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Joining leaves a name that is absolute as it is.
    let mut places = std::env::split_paths(&path).map(|folder| folder.join(&name));
    places.find(|place| place.is_absolute() && place.is_file()).ok_or(Error::NoProgram)
}

/// Runs `clauded` for a job that ends, and returns what it printed.
pub(crate) async fn run_program(args: &[&OsStr]) -> Result<String> {
    let program = program()?;
    let output = tokio::process::Command::new(&program).args(args).stdin(Stdio::null()).output();
    let output = output.await.map_err(Error::file(&program))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        return Ok(text(&output.stdout));
    }
    Err(match text(&output.stderr).strip_prefix("clauded: ") {
        Some(reason) => Error::ProgramRefused(reason.to_owned()),
        None => Error::Program {
            command: program.display().to_string(),
            cause: format!("{} ({})", text(&output.stderr), output.status),
        },
    })
}

/// The items of a whole list. `page` takes a cursor, and gives its items and the next cursor.
pub(crate) async fn all_pages<T>(
    mut page: impl AsyncFnMut(Option<String>) -> Result<(Vec<T>, Option<String>)>,
) -> Result<Vec<T>> {
    let (mut all, mut cursor) = page(None).await?;
    while cursor.is_some() {
        let (items, next) = page(cursor).await?;
        all.extend(items);
        cursor = next;
    }
    Ok(all)
}

/// This process's variables, but for those that JSON can't carry.
pub(crate) fn environment() -> Env {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// On the daemon's machine.
pub(crate) fn working_directory() -> Result<PathBuf> {
    host::directory().map_err(Error::io("find the current directory"))
}
