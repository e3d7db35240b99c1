//! What passes between daemons: a session that moves, and an agent's message.
//!
//! A client carries a session over. The source stops it and packs it, the target checks all of it,
//! the source lets it go, and only then does the target let it run. So it never runs on both.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{Env, PermissionMode, Session, SessionId, SessionStatus, TransferId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum TransferChange {
    /// It takes no work from here on.
    Started { transfer_id: TransferId, to: String },
    /// It stays where it is, and takes work again.
    Cancelled,
    /// The other daemon has all of it, and what is left here can only be read.
    Released { transfer_id: TransferId, to: String },
    /// The events before this one happened on another machine.
    Arrived { from: String, cwd: PathBuf, model: String, permission_mode: PermissionMode },
    #[serde(other)]
    Other,
}

params! {
    pub struct TransferStartParams {
        pub session_id: SessionId,
        /// What the user calls the target.
        pub to: String,
        /// Ends its turn, queue, tasks and scheduled jobs. Without it, a session with any is refused.
        #[serde(default)]
        pub stop: bool,
    }

    pub struct TransferParams {
        pub session_id: SessionId,
        pub transfer_id: TransferId,
    }

    pub struct TransferReadParams {
        pub session_id: SessionId,
        pub transfer_id: TransferId,
        pub offset: u64,
    }

    pub struct TransferWriteParams {
        pub transfer_id: TransferId,
        /// Of the first byte. It may repeat earlier ones, and must leave no gap.
        pub offset: u64,
        /// Base64, as `transfer/read` gave it.
        pub data: String,
    }

    pub struct ArrivalParams {
        pub session_id: SessionId,
        pub transfer_id: TransferId,
        /// What the user calls the source.
        pub from: String,
        /// Where the session is to work on the target.
        pub cwd: PathBuf,
        /// As for `session/create`.
        pub env: Option<Env>,
    }

    pub struct PeerMessageParams {
        /// The start of a top-level session's id, or its whole title.
        pub to: String,
        /// The session that an answer goes to.
        pub from_session: SessionId,
        /// The name of the sender's machine.
        pub from_machine: String,
        /// That of the sender's certificate. A host that has it here is named in place of the machine.
        pub from_fingerprint: Option<String>,
        pub text: String,
    }
}

responses! {
    /// A session's move to another daemon, as its source sees it.
    pub struct Transfer {
        pub transfer_id: TransferId,
        pub to: String,
        /// It can no longer be cancelled.
        pub is_released: bool,
    }

    pub struct TransferStartResponse {
        #[serde(flatten)]
        pub transfer: Transfer,
        /// The size of its archive, or 0 if it is released.
        pub bytes: u64,
        /// What the session has here that gives it power, and so stays behind.
        pub left_behind: Vec<String>,
    }

    pub struct TransferReadResponse {
        /// Base64 of up to 1 MiB.
        pub data: String,
        pub next_offset: u64,
    }

    pub struct PeerMessageResponse {
        /// The session that has it now.
        pub session_id: SessionId,
    }
}

impl Session {
    pub(crate) fn change_transfer(&mut self, change: TransferChange) {
        match change {
            TransferChange::Started { transfer_id, to } => {
                self.transfer = Some(Box::new(Transfer { transfer_id, to, is_released: false }));
            }
            TransferChange::Cancelled => self.transfer = None,
            TransferChange::Released { transfer_id, to } => {
                self.transfer = Some(Box::new(Transfer { transfer_id, to, is_released: true }));
                self.archived = true;
            }
            TransferChange::Arrived { cwd, model, permission_mode, .. } => {
                (self.cwd, self.model, self.permission_mode) = (cwd, model, permission_mode);
                (self.transfer, self.origin_cwd, self.schedule_id) = (None, None, None);
                (self.archived, self.status) = (false, SessionStatus::Closed);
                self.allowed_tools.clear();
                self.approvals.clear();
            }
            TransferChange::Other => {}
        }
    }
}
