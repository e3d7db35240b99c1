//! What an interactive client needs beside a session's events, kept in the daemon so that every
//! client has the same.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{CallId, Effort, Env, PermissionMode, PromptBlock, SessionId, SettingsParams, TaskId};

/// The reason in the ruling on a command that came with `shell`.
pub const TYPED_BY_USER: &str = "the user typed it";

/// Takes [`DraftParams`] and reports [`DraftEvent`]s.
pub const DRAFT_TOPIC: crate::Topic = crate::Topic {
    subscribe: "draft/subscribe",
    notification: "draft/event",
    unsubscribe: "draft/unsubscribe",
};

/// Whose prompt box it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DraftPlace {
    Session(SessionId),
    /// That of a chat in this directory whose first prompt has yet to be sent.
    Directory(PathBuf),
    /// What was put aside in a session's box.
    SessionStash(SessionId),
    DirectoryStash(PathBuf),
}

impl DraftPlace {
    /// Where a draft of this place is put aside.
    pub fn stash(self) -> Self {
        match self {
            Self::Session(id) => Self::SessionStash(id),
            Self::Directory(path) => Self::DirectoryStash(path),
            stash => stash,
        }
    }

    pub fn session_id(&self) -> Option<&SessionId> {
        match self {
            Self::Session(id) | Self::SessionStash(id) => Some(id),
            Self::Directory(_) | Self::DirectoryStash(_) => None,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EditorMode {
    Vim,
    #[default]
    #[serde(other)]
    Normal,
}

params! {
    pub struct DraftParams {
        pub place: DraftPlace,
    }

    pub struct DraftSaveParams {
        pub place: DraftPlace,
        /// An empty text removes the draft.
        pub text: String,
        /// Null keeps those that are stored.
        pub attachments: Option<Vec<Attachment>>,
    }

    pub struct HistoryParams {
        /// Prompts that were typed in this directory.
        pub cwd: PathBuf,
        /// Only prompts that hold this text, in any case. Those of other directories then follow.
        pub query: Option<String>,
        pub limit: Option<u32>,
    }

    pub struct HistoryAddParams {
        /// The entry goes when this session is deleted.
        pub session_id: SessionId,
        pub text: String,
        /// Of its `prompt.queued` event, if that has images.
        pub media_seq: Option<u64>,
    }

    pub struct CompleteParams {
        pub subject: SettingsParams,
        /// What follows the `@`. Its letters must occur in a path in this order.
        pub query: String,
    }

    pub struct BackgroundParams {
        pub session_id: SessionId,
        /// By default, every command and agent that the turn waits for.
        pub call_id: Option<CallId>,
    }

    pub struct TaskOutputParams {
        pub session_id: SessionId,
        pub task_id: TaskId,
    }

    pub struct CallOutputParams {
        pub session_id: SessionId,
        pub call_id: CallId,
    }

    pub struct RetryParams {
        pub session_id: SessionId,
        /// Becomes the session's model, and takes over a request that is held up or has failed.
        pub model: Option<String>,
        /// Is saved as the login for the session's endpoint. Send `env` with it.
        pub api_key: Option<String>,
        /// Replaces the session's environment.
        pub env: Option<Env>,
    }

    pub struct ConfigureParams {
        pub subject: SettingsParams,
        pub theme: Option<String>,
        pub editor_mode: Option<EditorMode>,
    }

    pub struct StatusLineParams {
        pub subject: SettingsParams,
        /// Such as `NORMAL`, while the prompt box is in Vim mode.
        pub vim_mode: Option<String>,
        /// The command gets it as `COLUMNS`.
        pub columns: Option<u16>,
    }

    pub struct BuddyParams {
        /// If there is no companion yet, this session's model names one.
        pub session_id: SessionId,
        pub muted: bool,
    }
}

responses! {
    #[derive(Default)]
    pub struct Draft {
        pub text: String,
        pub attachments: Vec<Attachment>,
    }

    /// A draft's present text. Its attachments can be large, so only `draft/get` has them.
    pub struct DraftEvent {
        pub text: String,
    }

    /// A paste or an image, for which its label stands in a draft's text.
    pub struct Attachment {
        pub label: String,
        pub block: PromptBlock,
    }

    #[derive(Default)]
    pub struct HistoryResponse {
        /// The latest first, and none twice.
        pub prompts: Vec<String>,
        /// For each prompt, the event that has its images, or null.
        pub media: Vec<Option<PromptEvent>>,
    }

    /// Names a `prompt.queued` event.
    pub struct PromptEvent {
        pub session_id: SessionId,
        pub seq: u64,
    }

    pub struct CompleteResponse {
        /// The best first. That of a directory ends in `/`.
        pub paths: Vec<String>,
    }

    pub struct BackgroundResponse {
        /// Each soon ends with a result that names its task.
        pub call_ids: Vec<CallId>,
    }

    pub struct TaskOutputResponse {
        /// Past 8 MiB, only its start and its end.
        pub text: String,
    }

    #[derive(Default)]
    pub struct ChatSetup {
        /// What the session has, or would start with.
        pub permission_mode: PermissionMode,
        pub model: String,
        /// Those that the settings allow.
        pub models: Vec<ModelChoice>,
        /// For a new session that runs as an agent type: send it if the user gave no prompt.
        pub initial_prompt: Option<String>,
        pub theme: Option<String>,
        pub editor_mode: EditorMode,
        pub screen_reader: bool,
        pub reduced_motion: bool,
        pub highlights_syntax: bool,
        pub rings_bell: bool,
        /// Present if the settings name a command for `statusline/run`.
        pub status_line: Option<StatusLineSetup>,
        /// Present once it has hatched.
        pub buddy: Option<Buddy>,
    }

    pub struct ModelChoice {
        /// What to ask for: an alias, or else the id.
        pub name: String,
        pub id: String,
        pub window: u64,
        /// USD for a million tokens of input and of output.
        pub price: Option<(f64, f64)>,
        /// Empty if it takes none.
        pub efforts: Vec<Effort>,
    }

    pub struct StatusLineSetup {
        /// Columns to indent it by.
        pub padding: u16,
        /// Run it this often too, and not only when the session changes.
        pub refresh_seconds: Option<u32>,
    }

    pub struct StatusLineResponse {
        /// As the command printed it, with its escape sequences.
        pub text: String,
        /// Why there is no text.
        pub error: Option<String>,
    }

    pub struct Buddy {
        pub name: String,
        pub species: String,
        pub face: String,
        pub rarity: String,
        /// Each from 1 to 100.
        pub traits: Vec<(String, u8)>,
        pub muted: bool,
    }
}
