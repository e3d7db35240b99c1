//! Bringing in the transcripts of Claude Code.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{Env, SessionId};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ImportOutcome {
    /// It is a new session.
    Imported,
    /// Its session now has what the transcript has gained, or follows its new branch.
    Updated,
    /// It went on both there and here. The session here is untouched, and this is a further one.
    Copied,
    Unchanged,
    /// It holds no conversation.
    #[default]
    #[serde(other)]
    Empty,
}

params! {
    pub struct ImportParams {
        /// The absolute path of one transcript on the daemon's machine. An agent's must come after
        /// that of its session.
        pub path: PathBuf,
        /// As for `session/create`. Secret variables are not kept.
        pub env: Option<Env>,
    }
}

responses! {
    #[derive(Default)]
    pub struct ImportResponse {
        pub outcome: ImportOutcome,
        pub session_id: Option<SessionId>,
        pub is_agent: bool,
        /// The numbers of the first 20 lines that were skipped, since they can't be read.
        pub damaged_lines: Vec<u64>,
        pub damaged_count: u64,
    }

    pub struct ImportStatusResponse {
        /// The transcript that is being brought in, if any is.
        pub path: Option<PathBuf>,
        /// From 0 to 1.
        pub done: f64,
    }
}
