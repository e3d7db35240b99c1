//! The results of the methods that have no module of their own.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::responses;
use crate::{
    Approval, CallId, Event, PermissionMode, PromptId, Ruling, Session, SessionId, Setting, TimeMs,
    ToolDetail,
};

responses! {
    pub struct EmptyResponse {}

    pub struct InfoResponse {
        pub version: String,
        pub protocol_version: u32,
        /// The names of the methods that this daemon serves.
        pub capabilities: Vec<String>,
        pub pid: u32,
        pub started_at_ms: TimeMs,
        pub home: PathBuf,
        /// The home directory of the daemon's user.
        #[serde(default)]
        pub user_home: Option<PathBuf>,
        /// The WebSocket address on TCP.
        pub url: String,
        /// Sessions that are in memory now.
        pub loaded_sessions: usize,
    }

    pub struct CreateResponse {
        pub session_id: SessionId,
    }

    pub struct PromptResponse {
        /// Of the prompt's `prompt.queued` event, also when the prompt was sent before.
        pub seq: u64,
    }

    pub struct EventsResponse {
        /// Empty at the end.
        pub events: Vec<Event>,
    }

    pub struct InterruptResponse {
        /// The prompt that was interrupted or withdrawn. Null if there was nothing to stop.
        pub prompt_id: Option<PromptId>,
    }

    pub struct ListResponse {
        /// The most recently active first.
        pub sessions: Vec<Session>,
        pub next_cursor: Option<String>,
    }

    pub struct ApprovalListResponse {
        /// The oldest first.
        pub approvals: Vec<Approval>,
        pub next_cursor: Option<String>,
    }

    pub struct BlobResponse {
        /// Base64.
        pub data: String,
    }

    pub struct RewindResponse {
        /// Each as the change from now to then.
        pub files: Vec<FileDiff>,
        /// Prompts that the model no longer sees. 0 when a rewind is undone.
        pub prompts_undone: u32,
        /// Commands that ran since. What they changed is not put back.
        pub commands_since: u32,
        /// Rewinding to this event undoes the rewind.
        pub undo_seq: u64,
    }

    pub struct DiffResponse {
        /// By path. Each compares the file before the session's first edit with the disk now.
        pub files: Vec<FileDiff>,
        /// Where a patch's paths start: the top of the repository, or else the session's directory.
        pub root: PathBuf,
        pub next_cursor: Option<String>,
    }

    pub struct FileDiff {
        pub path: PathBuf,
        /// Null if the file can't be read.
        pub diff: Option<ToolDetail>,
        /// Whether the hunks hold the file's own bytes, as a patch needs. Not so unless it is UTF-8.
        pub exact: bool,
        /// Whether the file is gone after the change.
        pub deleted: bool,
        /// Present if something other than the session's file tools changed it too, or it can't be
        /// read or written. A rewind leaves such a file alone.
        pub conflict: Option<String>,
    }

    pub struct SearchResponse {
        /// The newest first.
        pub hits: Vec<SearchHit>,
        pub next_cursor: Option<String>,
    }

    pub struct SearchHit {
        pub session_id: SessionId,
        pub title: String,
        /// Of a `prompt.queued` or `reply.completed` event.
        pub seq: u64,
        pub time_ms: TimeMs,
        pub is_prompt: bool,
        /// The text around the match, on one line.
        pub snippet: String,
    }

    pub struct SettingsResponse {
        /// Of every layer, the weakest first.
        pub settings: Vec<Setting>,
        /// Each names its file and line.
        pub problems: Vec<String>,
        /// False if a file can't be read. The problems say which.
        pub all_read: bool,
        pub project: PathBuf,
        pub trusted: bool,
        /// The mode that the session has, or would start in.
        pub permission_mode: PermissionMode,
    }

    pub struct PermissionCheckResponse {
        #[serde(flatten)]
        pub ruling: Ruling,
        pub permission_mode: PermissionMode,
        /// Rules that together would allow it.
        pub suggestions: Vec<String>,
        /// With the settings, as the session would report them.
        pub problems: Vec<String>,
    }

    pub struct WhyResponse {
        /// The latest ones, in rising order. Empty at the start of the log.
        pub decisions: Vec<CallDecision>,
    }

    pub struct CallDecision {
        pub seq: u64,
        pub time_ms: TimeMs,
        pub call_id: CallId,
        pub tool_name: String,
        pub summary: String,
        #[serde(flatten)]
        pub ruling: Ruling,
        /// All that ran for the call. They come with its last decision.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub hooks: Vec<crate::HookRun>,
    }

    pub struct TrustResponse {
        pub project: PathBuf,
        pub trusted: bool,
        /// What its own files may run, allow or set once it is trusted. With none, don't ask.
        pub powers: Vec<String>,
    }

    pub struct TrustListResponse {
        pub projects: Vec<PathBuf>,
    }

    pub struct BackupResponse {
        pub bytes: u64,
    }

    pub struct CheckResponse {
        pub checks: Vec<Check>,
    }

    pub struct Check {
        pub name: String,
        pub ok: bool,
        /// What was found and, if it is not ok, what to do.
        pub detail: String,
    }

    pub struct LoginResponse {
        pub base_url: String,
    }

    pub struct LogoutResponse {
        /// Whether there was a saved login.
        pub removed: bool,
    }
}
