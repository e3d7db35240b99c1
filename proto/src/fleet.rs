//! Many sessions at a glance: what each needs, and what has happened since the user looked.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{
    Approval, Check, Pause, RequestStatus, RunningCall, SessionId, TimeMs, Topic, TurnEnd,
};

/// Takes [`FleetParams`] and reports [`FleetEvent`]s.
pub const FLEET_TOPIC: Topic = Topic {
    subscribe: "fleet/subscribe",
    notification: "fleet/event",
    unsubscribe: "fleet/unsubscribe",
};

/// What a session needs. The most pressing comes first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FleetState {
    /// For the answer to `approval`.
    Waiting,
    /// Until `session/continue`. `pause` says why, such as a missing key.
    Paused,
    /// A request waits for a rate limit or a retry, as `delay` says.
    Retrying,
    /// Nothing has come from the provider for a while.
    Silent,
    Running,
    /// Its last turn failed, and the user has not seen that.
    Failed,
    /// Its last turn has ended, and the user has not seen that.
    Done,
    #[serde(other)]
    Idle,
}

params! {
    #[derive(Default)]
    pub struct FleetParams {
        /// How many of the latest sessions to start with, beside all that are busy. At most 1,000.
        pub limit: Option<u32>,
    }

    #[derive(Default)]
    pub struct FleetListParams {
        /// How many of the latest sessions to list, beside all that are busy. At most 1,000.
        pub limit: Option<u32>,
        /// Only those that are at work in the checkout that holds this directory.
        pub checkout_of: Option<PathBuf>,
    }

    pub struct SeenParams {
        pub session_id: SessionId,
        /// The last event that the user has seen. All so far, by default. It never moves back.
        pub seq: Option<u64>,
    }

    pub struct RecapParams {
        pub session_id: SessionId,
        /// Sums up no more events than this, which bounds the time that it takes.
        pub limit: Option<u32>,
    }
}

responses! {
    /// One top-level session, with what its agents wait for.
    pub struct FleetRow {
        pub session_id: SessionId,
        pub title: String,
        pub cwd: PathBuf,
        pub state: FleetState,
        /// When it asked, began its turn, or was last active.
        pub since_ms: TimeMs,
        /// A turn has ended that the user has not seen.
        pub unread: bool,
        /// The oldest that waits.
        pub approval: Option<Approval>,
        /// How many wait.
        pub approvals: usize,
        pub pause: Option<Pause>,
        pub delay: Option<RequestStatus>,
        /// The first few of those that run.
        pub calls: Vec<RunningCall>,
        /// How many agents that it started still work.
        pub agents: usize,
        /// How many other tasks run in the background.
        pub tasks: usize,
        pub queued_prompts: usize,
        pub last_turn_reason: Option<TurnEnd>,
        /// Of that turn's `turn.completed`, or 0.
        pub last_turn_seq: u64,
        pub cost_usd: Option<f64>,
        /// Another session that is at work in the same checkout, while this one is.
        pub shares_checkout_with: Option<Neighbour>,
    }

    pub struct Neighbour {
        pub session_id: SessionId,
        pub title: String,
    }

    /// What `fleet/subscribe` reports. A slow client gets only each session's latest row.
    #[derive(Default)]
    pub struct FleetEvent {
        /// Forget all earlier rows.
        pub reset: bool,
        /// Each replaces the session's earlier row.
        pub sessions: Vec<FleetRow>,
        /// Deleted or archived.
        pub removed: Vec<SessionId>,
        /// The next event belongs to the same change, and follows at once.
        pub more: bool,
        /// What all sessions have cost since midnight.
        pub today_usd: f64,
    }

    pub struct FleetListResponse {
        /// The most pressing first.
        pub sessions: Vec<FleetRow>,
        pub today_usd: f64,
    }

    /// What has happened since the user last looked.
    #[derive(Default)]
    pub struct Recap {
        /// 0 if they never did.
        pub seen_seq: u64,
        /// The last event that this includes.
        pub last_seq: u64,
        /// Since they last looked, or else since the session was created.
        pub away_ms: i64,
        /// How many ended.
        pub turns: u32,
        /// Those that the file tools changed, also for agents. At most 100, by path.
        pub files: Vec<PathBuf>,
        pub file_count: usize,
        /// Calls, background tasks and turns that failed.
        pub failures: u32,
        /// Null if a price is not known.
        pub cost_usd: Option<f64>,
        /// Null if no command ended.
        pub last_command_passed: Option<bool>,
        /// Why the last turn failed, if it did.
        pub error: Option<String>,
    }

    pub struct NotifyTestResponse {
        /// One for each way that is configured.
        pub checks: Vec<Check>,
        /// False if `[notify]` has changed since the daemon started.
        pub in_force: bool,
    }
}

impl FleetState {
    /// Whether a turn is under way, or agents work.
    pub fn is_at_work(self) -> bool {
        self <= Self::Running
    }

    /// Whether nothing goes on until the user acts.
    pub fn needs_user(self) -> bool {
        self <= Self::Paused
    }
}

impl FleetRow {
    /// Sorts by need: who has waited longest, and who has finished last.
    pub fn rank(&self) -> (FleetState, TimeMs, &SessionId) {
        let time = if self.state.is_at_work() { self.since_ms } else { -self.since_ms };
        (self.state, time, &self.session_id)
    }
}

impl TurnEnd {
    /// Whether the turn neither finished nor was stopped by the user.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Completed | Self::Interrupted | Self::Withdrawn)
    }
}
