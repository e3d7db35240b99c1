//! Other machines and browsers: how they pair, what each may do, and the listener for the LAN.

use std::net::SocketAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{DeviceId, TimeMs};

/// Takes a [`PairRequest`] by POST, and answers with a [`PairResponse`] or a [`PairRefusal`].
pub const PAIR_PATH: &str = "/pair";
/// The WebSocket subprotocol that the daemon answers with.
pub const SUBPROTOCOL: &str = "clauded";
/// A browser can't set headers on a WebSocket, so it offers its token as a subprotocol.
pub const BEARER_SUBPROTOCOL: &str = "bearer.";
/// With this header a client says that it is a command that some session runs.
pub const COMMAND_HEADER: &str = "clauded-sessions-command";
/// How the name of the variable starts that each process of a session has.
pub const CHILD_VARIABLE: &str = "CLAUDED_CHILD_";
/// What stands between a login link's address and its code.
pub const LOGIN_FRAGMENT: &str = "/#login=";
/// The port of the LAN listener, unless the user names another.
pub const REMOTE_PORT: u16 = 7421;
/// The type of service that mDNS announces.
pub const MDNS_SERVICE: &str = "_clauded._tcp.local.";

/// What a caller may do. Each includes those before it.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum DeviceScope {
    /// Reads sessions, and changes nothing.
    Watch,
    /// Also allows or denies what waits, one call at a time.
    Approve,
    /// Also starts and directs sessions, and so can run any command.
    Control,
    /// The user on the daemon's own machine. No device has it.
    Owner,
}

params! {
    pub struct InviteParams {
        pub scope: DeviceScope,
        /// The device's name, in place of the one that it gives itself.
        pub name: Option<String>,
        /// The code is refused on the LAN listener.
        #[serde(default)]
        pub local: bool,
        /// 1 to 3600. The default is 600.
        pub expires_in_seconds: Option<u32>,
    }

    pub struct RevokeParams {
        /// Its id or its name. By default, the caller itself.
        pub device_id: Option<DeviceId>,
    }

    /// `listen`, `names` and the certificate stay as they last were, unless they are given.
    #[derive(Default)]
    pub struct RemoteEnableParams {
        /// At first `0.0.0.0:7421`. Port 0 picks a free port, which is then kept.
        pub listen: Option<SocketAddr>,
        /// Further DNS names under which browsers reach this machine.
        pub names: Option<Vec<String>>,
        /// The user's own certificate.
        pub certificate: Option<CertificateFiles>,
        /// Generates a new certificate. Each device must then pair again.
        #[serde(default)]
        pub new_certificate: bool,
        /// Announces the listener on the local network.
        #[serde(default)]
        pub mdns: bool,
    }

    /// Absolute paths of PEM files, which are read at each start.
    #[derive(Debug, PartialEq)]
    pub struct CertificateFiles {
        pub chain: PathBuf,
        pub key: PathBuf,
    }

    pub struct PairRequest {
        pub code: String,
        /// What the device calls itself.
        pub name: Option<String>,
    }
}

responses! {
    pub struct Invitation {
        /// It works once.
        pub code: String,
        /// In milliseconds since the Unix epoch.
        pub expires_at: TimeMs,
        /// The SHA-256 of the LAN listener's certificate, in hex. Null if the code is no use there.
        pub fingerprint: Option<String>,
        /// Each `HOST:PORT` at which the code works from another machine, the likeliest first.
        pub addresses: Vec<String>,
        /// A browser's login link for each of those.
        pub urls: Vec<String>,
        /// The login link for a browser on the daemon's machine.
        pub local_url: String,
    }

    pub struct Device {
        pub device_id: DeviceId,
        pub name: String,
        pub scope: DeviceScope,
        /// It paired on loopback. A token works only on the listener that gave it out.
        pub local: bool,
        pub paired_at_ms: TimeMs,
        pub last_seen_at_ms: TimeMs,
        pub connected: bool,
    }

    pub struct DeviceListResponse {
        pub devices: Vec<Device>,
    }

    pub struct DeviceSelfResponse {
        /// Null for the owner, like `name`.
        pub device_id: Option<DeviceId>,
        pub name: Option<String>,
        pub scope: DeviceScope,
    }

    pub struct RemoteStatus {
        pub enabled: bool,
        /// What the listener binds when it is enabled.
        pub listen: SocketAddr,
        /// Each `HOST:PORT` at which it can be reached now, the likeliest first.
        pub addresses: Vec<String>,
        /// The SHA-256 of its certificate, in hex. Null unless it listens.
        pub fingerprint: Option<String>,
        /// Null for a generated one.
        pub certificate: Option<CertificateFiles>,
        pub mdns: bool,
        /// Why it does not listen, or does not announce itself, although it should.
        pub problem: Option<String>,
    }

    pub struct PairRefusal {
        pub error: String,
    }
}

/// It has no `Debug`, since it carries the token.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PairResponse {
    pub device_id: DeviceId,
    /// Unique among the daemon's devices, so it may differ from the one that was asked for.
    pub name: String,
    pub token: String,
    pub scope: DeviceScope,
    /// The home directory of the daemon's user.
    pub user_home: Option<PathBuf>,
}

impl InviteParams {
    /// For a browser on the daemon's own machine.
    pub fn local(scope: DeviceScope) -> Self {
        Self { scope, name: None, local: true, expires_in_seconds: None }
    }
}

impl std::fmt::Display for DeviceScope {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Watch => "watch",
            Self::Approve => "approve",
            Self::Control => "control",
            Self::Owner => "owner",
        })
    }
}
