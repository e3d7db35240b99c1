//! The other machine that this run is for, if `--host` names one.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clauded_connection::{Host, Hosts, LOCAL_HOST, Target};
use clauded_proto::Home;

use crate::args::{Args, Command, DaemonCommand, HostFlags};
use crate::error::{Error, Result};

static CHOICE: OnceLock<Choice> = OnceLock::new();

struct Choice {
    host: Host,
    cwd: Option<PathBuf>,
    sends_env: bool,
}

/// Called once, before anything connects.
pub(crate) fn choose(args: &Args) -> Result<()> {
    let HostFlags { host, cwd, send_env } = &args.host;
    let Some(name) = host.as_deref().filter(|name| !["", LOCAL_HOST].contains(name)) else {
        return match cwd.is_some() || *send_env {
            true => Err(Error::usage("--cwd and --send-env are for another machine; add --host")),
            false => Ok(()),
        };
    };
    match &args.command {
        // These need no daemon.
        Some(
            Command::Host(_)
            | Command::Completions { .. }
            | Command::Man { .. }
            | Command::Keys { .. },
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
            let _ = CHOICE.set(Choice { host, cwd: cwd.clone(), sends_env: *send_env });
            Ok(())
        }
    }
}

pub(crate) fn find(name: &str) -> Result<Host> {
    Ok(Hosts::of(&Home::from_env()?).get(name)?)
}

pub(crate) fn chosen() -> Option<&'static Host> {
    CHOICE.get().map(|choice| &choice.host)
}

pub(crate) fn target() -> Option<Target> {
    let Choice { host, sends_env, .. } = CHOICE.get()?;
    Some(Target::Host { host: host.clone(), sends_env: *sends_env })
}

/// The current directory, or what stands for it on the chosen host.
pub(crate) fn directory() -> io::Result<PathBuf> {
    match CHOICE.get() {
        Some(Choice { host, cwd, .. }) => directory_on(host, cwd.as_deref()),
        None => std::env::current_dir(),
    }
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
