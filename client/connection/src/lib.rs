//! A typed client for clauded that reconnects and resumes.
//!
//! [`Connection`] implements [`clauded_proto::ApiClient`]. It outlives any one socket: calls that
//! are safe to repeat are sent again, and [`Connection::session_events_after`] resumes.

mod checklist;
mod connection;
mod error;
mod fleet;
mod hosts;
mod launcher;
mod link;
mod methods;
mod pinned;
mod resume;
mod ssh;
mod streams;
mod target;

pub use connection::{Connection, ConnectionState, Options};
pub use error::Error;
pub use fleet::FleetEvents;
pub use hosts::{
    Host, Hosts, HostsError, LOCAL_HOST, Pairing, Route, is_sessions_command, machine_name,
};
pub use launcher::{Launcher, daemon_holds_lock};
pub use pinned::{BadFingerprint, Fingerprint, Pinned, Unchecked, with_port};
pub use ssh::{BadSshAddress, RELAY_READY, RELAY_STOPPED, SshAddress, SshLogin};
pub use streams::{DaemonUpdate, DaemonUpdates, DraftEvents, SessionEvents};
pub use target::Target;
