//! The other machine that this run is for, if `--host` names one.

mod place;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use clauded_connection::{Host, Hosts, LOCAL_HOST, Route, SshLogin, Target};
use clauded_proto::Home;

pub(crate) use self::place::Place;
use crate::args::{Args, Command, DaemonCommand, HostFlags};
use crate::error::{Error, Result};

/// It changes only when the user attaches to a session on another machine.
static CHOICE: Mutex<Option<&'static Choice>> = Mutex::new(None);
/// Whether `--host` was given, be it for this machine.
static IS_NAMED: AtomicBool = AtomicBool::new(false);

struct Choice {
    host: Host,
    cwd: Option<PathBuf>,
    sends_env: bool,
}

/// Called once, before anything connects.
pub(crate) fn choose(args: &Args) -> Result<()> {
    let HostFlags { host, cwd, send_env } = &args.host;
    IS_NAMED.store(host.as_ref().is_some_and(|name| !name.is_empty()), Ordering::Relaxed);
    // In a move, those two are for the target.
    let is_move = matches!(args.command, Some(Command::Move(_)));
    let Some(name) = host.as_deref().filter(|name| !["", LOCAL_HOST].contains(name)) else {
        return match (cwd.is_some() || *send_env) && !is_move {
            true => Err(Error::usage("--cwd and --send-env are for another machine; add --host")),
            false => Ok(()),
        };
    };
    let send_env = &(*send_env || asks_to_send_env(args));
    match &args.command {
        // These need no daemon.
        Some(
            Command::Host(_)
            | Command::Completions { .. }
            | Command::Man { .. }
            | Command::Keys { .. }
            | Command::Relay { .. },
        ) => Ok(()),
        Some(
            Command::Web(_)
            | Command::Backup { .. }
            | Command::Restore { .. }
            | Command::Import { .. }
            | Command::Login { .. }
            | Command::Service { .. }
            | Command::Daemon(DaemonCommand::Logs { .. } | DaemonCommand::Stop),
        ) => Err(Error::usage(format!(
            "this command acts only on the machine that it runs on; run it on {name}, or here \
             with --host {LOCAL_HOST}"
        ))),
        _ => {
            let host = find(name)?;
            set_choice(Some(Choice { host, cwd: cwd.clone(), sends_env: *send_env && !is_move }));
            Ok(())
        }
    }
}

/// By its name, or at an ssh:// address.
pub(crate) fn find(name: &str) -> Result<Host> {
    if let Some(route) = ssh_route(name)? {
        return Ok(Host { name: name.to_owned(), route, user_home: None });
    }
    Ok(Hosts::of(&Home::from_env()?).get(name)?)
}

/// `None` for an address of another kind.
pub(crate) fn ssh_route(address: &str) -> Result<Option<Route>> {
    let parsed = address.starts_with("ssh:").then(|| address.parse()).transpose();
    let address = parsed
        .map_err(|error: clauded_connection::BadSshAddress| Error::usage(error.to_string()))?;
    Ok(address.map(|address| Route::Ssh(SshLogin { address, agent: None })))
}

fn choice() -> Option<&'static Choice> {
    *CHOICE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn set_choice(choice: Option<Choice>) {
    *CHOICE.lock().unwrap_or_else(PoisonError::into_inner) =
        choice.map(|it| &*Box::leak(Box::new(it)));
}

pub(crate) fn chosen() -> Option<&'static Host> {
    choice().map(|choice| &choice.host)
}

pub(crate) fn target() -> Option<Target> {
    let Choice { host, sends_env, .. } = choice()?;
    Some(Target::Host { host: host.clone(), sends_env: *sends_env })
}

/// The current directory, or what stands for it on the chosen host.
pub(crate) fn directory() -> io::Result<PathBuf> {
    match choice() {
        Some(Choice { host, cwd, .. }) => directory_on(host, cwd.as_deref()),
        None => std::env::current_dir(),
    }
}

/// Whether `--cwd` has named that.
pub(crate) fn has_named_directory() -> bool {
    choice().is_some_and(|choice| choice.cwd.is_some())
}

/// Without `named`, it is the current directory, with the host's home in place of this one.
pub(crate) fn directory_on(host: &Host, named: Option<&Path>) -> io::Result<PathBuf> {
    let path = match named {
        Some(named) => named.strip_prefix("~").unwrap_or(named).to_owned(),
        None => {
            let here = std::env::current_dir()?;
            let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
            let rest = host.user_home.as_ref().and_then(|_| here.strip_prefix(home?).ok());
            rest.unwrap_or(&here).to_owned()
        }
    };
    match &host.user_home {
        _ if path.is_absolute() => Ok(path),
        Some(home) => Ok(home.join(path).components().collect()),
        None => Err(io::Error::other("the host's home is not known, so --cwd must be absolute")),
    }
}

/// Whether the daemon gets none of this process's variables, and so not its key.
pub(crate) fn withholds_env() -> bool {
    matches!(target(), Some(Target::Host { sends_env: false, .. }))
}

/// How a command starts that reaches the same daemon, for hints.
pub(crate) fn claudectl() -> String {
    claudectl_on(chosen().map_or(LOCAL_HOST, |host| &host.name))
}

/// Likewise, for the machine of this name.
pub(crate) fn claudectl_on(name: &str) -> String {
    if name == LOCAL_HOST { "claudectl".to_owned() } else { format!("claudectl --host {name}") }
}

/// A path as the daemon needs it, which has a working directory of its own.
pub(crate) fn absolute(path: &Path) -> io::Result<PathBuf> {
    match chosen() {
        Some(_) if !path.as_os_str().is_empty() => std::path::absolute(directory()?.join(path)),
        _ => std::path::absolute(path),
    }
}

/// Whether that is the very purpose of the command.
fn asks_to_send_env(args: &Args) -> bool {
    use crate::args::ScheduleCommand::Edit;
    matches!(args.command, Some(Command::Schedule(Edit { env: true, .. })))
}
