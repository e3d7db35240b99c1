//! The other machines that this one knows by name, in `hosts.json`.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use clauded_proto::{CHILD_VARIABLE, DeviceScope, Home};
use serde::{Deserialize, Serialize};

use crate::Fingerprint;

/// Stands for this machine's own daemon, so no host may have it.
pub const LOCAL_HOST: &str = "local";
const NAME_BYTES: usize = 64;

/// It has no `Debug`, since it may hold a token.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub name: String,
    #[serde(flatten)]
    pub route: Route,
    /// The home directory of the daemon's user there, if it is known.
    #[serde(default)]
    pub user_home: Option<PathBuf>,
}

/// How a host is reached.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Route {
    Tls(Pairing),
    Ssh(crate::SshLogin),
}

/// What pairing with a daemon's LAN listener leaves on this side.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pairing {
    /// `HOST:PORT`.
    pub address: String,
    pub fingerprint: Fingerprint,
    pub token: String,
    /// What the daemon calls this machine.
    pub device: String,
    pub scope: DeviceScope,
}

/// The file of hosts in a home. Only its user can read it.
pub struct Hosts(Home);

#[derive(Debug, thiserror::Error)]
pub enum HostsError {
    #[error("there is no host `{0}`; `claudectl host ls` lists them")]
    Unknown(String),
    #[error("there is a host `{0}` already; `claudectl host rm {0}` removes it")]
    Taken(String),
    #[error(
        "a host's name is up to {NAME_BYTES} letters, digits, `.`, `-` and `_`, starts with a \
         letter or a digit, and is not `{LOCAL_HOST}`"
    )]
    BadName,
    #[error("can't use {}: {source}; mend or remove it", path.display())]
    File { path: PathBuf, source: io::Error },
}

/// This machine's name, as fit for a host's.
pub fn machine_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let label = name.split(|it: char| !it.is_ascii_alphanumeric() && it != '-').next();
    label.filter(|label| !label.is_empty()).unwrap_or("machine").to_owned()
}

/// Whether some session runs this process. The local daemon sees that itself, and a host can't.
pub fn is_sessions_command() -> bool {
    std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with(CHILD_VARIABLE))
}

impl Route {
    /// Where it leads, for the user to read.
    pub fn address(&self) -> &str {
        match self {
            Self::Tls(pairing) => &pairing.address,
            Self::Ssh(login) => login.address.as_str(),
        }
    }
}

impl Hosts {
    pub fn of(home: &Home) -> Self {
        Self(home.clone())
    }

    /// In the order in which they were added.
    pub fn list(&self) -> Result<Vec<Host>, HostsError> {
        let read = || match std::fs::read_to_string(self.0.hosts()) {
            Ok(text) => Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        };
        read().map_err(|source| self.unusable(source))
    }

    pub fn get(&self, name: &str) -> Result<Host, HostsError> {
        let host = self.list()?.into_iter().find(|host| host.name == name);
        host.ok_or_else(|| HostsError::Unknown(name.to_owned()))
    }

    /// Fails as [`Hosts::add`] would, so that no code is spent on a name that can't be had.
    pub fn check_name(&self, name: &str) -> Result<(), HostsError> {
        let is_fit = name.len() <= NAME_BYTES
            && name != LOCAL_HOST
            && name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
        if !is_fit {
            return Err(HostsError::BadName);
        }
        match self.list()?.iter().any(|host| host.name == name) {
            true => Err(HostsError::Taken(name.to_owned())),
            false => Ok(()),
        }
    }

    pub fn add(&self, host: Host) -> Result<(), HostsError> {
        self.change(|hosts| self.check_name(&host.name).map(|()| hosts.push(host)))
    }

    pub fn remove(&self, name: &str) -> Result<Host, HostsError> {
        self.change(|hosts| match hosts.iter().position(|host| host.name == name) {
            Some(index) => Ok(hosts.remove(index)),
            None => Err(HostsError::Unknown(name.to_owned())),
        })
    }

    fn change<T>(
        &self,
        edit: impl FnOnce(&mut Vec<Host>) -> Result<T, HostsError>,
    ) -> Result<T, HostsError> {
        let root = self.0.root();
        // The file itself is replaced, so it is the folder that two writers take turns on.
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(root)?;
            let folder = File::open(root)?;
            folder.lock().map(|()| folder)
        };
        let _lock = lock().map_err(|source| self.unusable(source))?;
        let mut hosts = self.list()?;
        let outcome = edit(&mut hosts)?;
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(root)?;
            file.write_all(&serde_json::to_vec_pretty(&hosts)?)?;
            file.as_file().sync_all()?;
            file.persist(self.0.hosts())?;
            Ok(outcome)
        };
        write().map_err(|source| self.unusable(source))
    }

    fn unusable(&self, source: io::Error) -> HostsError {
        HostsError::File { path: self.0.hosts(), source }
    }
}
