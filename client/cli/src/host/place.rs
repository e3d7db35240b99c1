//! One of the user's daemons, for the commands that deal with several.

use std::sync::atomic::Ordering;

use clauded_connection::{Connection, Host, Hosts, LOCAL_HOST, Options, Target};
use clauded_proto::Home;

use super::{Choice, IS_NAMED, chosen, find, set_choice};
use crate::daemon;
use crate::error::Result;

#[derive(Clone)]
pub(crate) enum Place {
    Local,
    Host(Box<Host>),
}

impl Place {
    /// The one that [`daemon::connect`] reaches.
    pub(crate) fn current() -> Self {
        chosen().map_or(Self::Local, |host| Self::Host(host.clone().into()))
    }

    pub(crate) fn named(name: &str) -> Result<Self> {
        Ok(if name == LOCAL_HOST { Self::Local } else { Self::Host(find(name)?.into()) })
    }

    /// All but the current one, or none if `--host` has named one.
    pub(crate) fn others() -> Result<Vec<Self>> {
        if IS_NAMED.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let hosts = Hosts::of(&Home::from_env()?).list()?;
        let all =
            [Self::Local].into_iter().chain(hosts.into_iter().map(|it| Self::Host(it.into())));
        let current = Self::current();
        Ok(all.filter(|place| place.name() != current.name()).collect())
    }

    /// Makes it the current one.
    pub(crate) fn visit(self) {
        set_choice(match self {
            Self::Local => None,
            Self::Host(host) => Some(Choice { host: *host, cwd: None, sends_env: false }),
        });
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local)
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Local => LOCAL_HOST,
            Self::Host(host) => &host.name,
        }
    }

    pub(crate) async fn connect(&self, options: Options, sends_env: bool) -> Result<Connection> {
        let Self::Host(host) = self else { return daemon::connect_locally(options).await };
        Ok(Connection::open(Target::Host { host: Host::clone(host), sends_env }, options).await?)
    }
}
