//! Identifiers. Each is an opaque string on the wire.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! string_ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id)
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.to_owned())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

string_ids! {
    /// A session. Every session that exists has a UUID here.
    SessionId;
    /// Chosen by the client, so that it can safely send a prompt again.
    PromptId;
    /// Something that waits for a person. Unique in the daemon.
    ApprovalId;
    /// A client that a session calls back. It chooses this itself.
    ClientId;
    /// One request to such a client.
    CallbackId;
    /// A paired machine or browser.
    DeviceId;
    /// A tool call. Unique in its session.
    CallId;
    /// Background work. Unique in its session.
    TaskId;
    /// A job, a routine or a subscription.
    ScheduleId;
    /// One move of a session to another daemon.
    TransferId;
    /// One block of one attempt at a reply.
    BlockId;
    /// The BLAKE3 hash, in hex, of stored bytes.
    BlobId;
}
