//! The parameters and results of the methods.
//!
//! Unknown parameters are refused, so that a misspelled restriction never passes for applied.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Answers, Approval, ApprovalId, BlobId, CallId, Decision, Effort, Event, Layer, PermissionMode,
    PromptContent, PromptId, PromptMode, Remember, Ruling, Session, SessionId, Setting, TaskId,
    TimeMs, ToolDetail,
};

/// Variables for a session's commands. The provider's key and address are read from them.
pub type Env = BTreeMap<String, String>;

/// Declares parameter objects. None has `Debug`, since some carry keys.
macro_rules! params {
    ($($item:item)*) => {$(
        #[derive(Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $item
    )*};
}

macro_rules! responses {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

pub(crate) use {params, responses};

params! {
    #[derive(Default)]
    pub struct NoParams {}

    pub struct SessionParams {
        pub session_id: SessionId,
    }

    #[derive(Default)]
    pub struct CreateParams {
        /// An absolute path to a directory that exists.
        pub cwd: PathBuf,
        /// A UUID of the client's choice. An error if it is taken.
        pub session_id: Option<SessionId>,
        /// Works in the git worktree of this name, which is made if need be. `""` picks a name.
        pub worktree: Option<String>,
        /// Without it, the session gets the environment of the user's login shell.
        pub env: Option<Env>,
        /// A model's id, or an alias such as `opus`.
        pub model: Option<String>,
        pub effort: Option<Effort>,
        /// Faster replies at a higher price, where the model has that.
        pub fast: Option<bool>,
        /// No request starts once the session has cost this much.
        pub max_budget_usd: Option<f64>,
        /// Finishes a turn in which the model stays overloaded.
        pub fallback_model: Option<String>,
        pub permission_mode: Option<PermissionMode>,
        /// Allow rules, such as `Edit` or `Bash(npm test *)`.
        pub allowed_tools: Option<Vec<String>>,
        /// Deny rules. A bare name also hides the tool from the model.
        pub disallowed_tools: Option<Vec<String>>,
        /// Absolute paths that count as part of the project.
        pub additional_directories: Option<Vec<PathBuf>>,
        /// Further settings: an object, or the absolute path of a file.
        pub settings: Option<serde_json::Value>,
        /// Which of `user`, `project` and `local` to read. Naming `project` trusts it for this
        /// session. By default all are read.
        pub setting_sources: Option<Vec<Layer>>,
        /// Absolute paths of plugins that this session has beside the installed ones.
        pub plugin_dirs: Option<Vec<PathBuf>>,
        /// Runs commands in the sandbox, as `sandbox.enabled` does.
        #[serde(default)]
        pub sandbox: bool,
        /// The only tools that the model is offered. All, by default.
        pub tools: Option<Vec<String>>,
        /// Further MCP servers, and how this session uses its servers.
        pub mcp: Option<crate::McpSetup>,
        /// Replaces the built-in system prompt.
        pub system_prompt: Option<String>,
        pub append_system_prompt: Option<String>,
        /// A JSON Schema. Each turn then ends with a `structuredOutput` that fits it, or fails.
        pub output_schema: Option<serde_json::Value>,
        /// Further agent types: each name with its `prompt` and the fields of a definition.
        pub agents: Option<serde_json::Map<String, serde_json::Value>>,
        /// The session itself runs as this agent type.
        pub agent: Option<String>,
        /// An Agent call with a `name` starts a teammate, with no TeamCreate first.
        #[serde(default)]
        pub agent_teams: bool,
        /// Does without the user's hooks, skills, plugins, MCP servers, instructions and memory.
        #[serde(default)]
        pub bare: bool,
        /// The client that it calls back.
        pub client: Option<crate::ClientSetup>,
        pub request_options: Option<crate::RequestOptions>,
        /// The session only directs agents, and has no other tools.
        #[serde(default)]
        pub coordinator: bool,
    }

    pub struct PromptParams {
        pub session_id: SessionId,
        /// The same id again is a no-op; with other content it is an error.
        pub prompt_id: PromptId,
        pub content: PromptContent,
        #[serde(default)]
        pub mode: PromptMode,
        /// Replaces the session's environment.
        pub env: Option<Env>,
        /// Ends the turn before it would make one more request than this.
        pub max_turns: Option<u32>,
        /// No request starts once this turn has cost this much.
        pub max_budget_usd: Option<f64>,
        /// Makes the prompt's text the session's goal.
        pub goal: Option<crate::GoalParams>,
        /// The content goes to the model even if it starts like a slash command.
        #[serde(default)]
        pub verbatim: bool,
        /// The content is a command for the session's shell, which runs with no rule or sandbox.
        /// Its turn makes no request, and the model is told of it before the next.
        #[serde(default)]
        pub shell: bool,
        /// When the retries are used up or the key is refused, the turn pauses and does not end.
        #[serde(default)]
        pub pauses_on_failure: bool,
        /// Nobody answers during this turn: a call that would ask is denied, and a request that
        /// has used up its retries fails.
        #[serde(default)]
        pub headless: bool,
        /// With `headless`: approvals wait all the same, since the client answers them.
        #[serde(default)]
        pub answers_approvals: bool,
        /// Refuses the prompt unless this is the session's `client`.
        pub client_id: Option<crate::ClientId>,
        /// Stands in for the session's mode during this turn.
        pub permission_mode: Option<PermissionMode>,
        /// Further allow rules, for this turn.
        pub allowed_tools: Option<Vec<String>>,
        /// Further deny rules, for this turn.
        pub disallowed_tools: Option<Vec<String>>,
        /// Further directories, for this turn.
        pub additional_directories: Option<Vec<PathBuf>>,
        /// Runs this turn's commands in the sandbox.
        #[serde(default)]
        pub sandbox: bool,
        /// Stands in for the session's fallback model during this turn.
        pub fallback_model: Option<String>,
    }

    pub struct SubscribeParams {
        pub session_id: SessionId,
        /// The last stored event that the client has.
        #[serde(default)]
        pub after_seq: u64,
    }

    pub struct EventsParams {
        pub session_id: SessionId,
        /// Pages forwards from here. The default is 0.
        pub after_seq: Option<u64>,
        /// Pages backwards from here. A page is still in rising order.
        pub before_seq: Option<u64>,
        pub limit: Option<u32>,
    }

    pub struct InterruptParams {
        pub session_id: SessionId,
        /// Acts on this prompt alone: interrupts its turn, or withdraws it from the queue.
        pub prompt_id: Option<PromptId>,
        /// With `promptId`: leaves the prompt alone if the model already has it.
        #[serde(default)]
        pub only_if_queued: bool,
    }

    pub struct ContinueParams {
        pub session_id: SessionId,
        /// Replaces the session's environment.
        pub env: Option<Env>,
    }

    pub struct UpdateParams {
        pub session_id: SessionId,
        pub title: Option<String>,
        /// Applies from the next turn on.
        pub model: Option<String>,
        pub permission_mode: Option<PermissionMode>,
        /// Replaces the list.
        pub allowed_tools: Option<Vec<String>>,
        pub archived: Option<bool>,
        pub effort: Option<Effort>,
        pub fast: Option<bool>,
        pub max_budget_usd: Option<f64>,
        /// Adds to those of `session/create`.
        pub additional_directories: Option<Vec<PathBuf>>,
        /// These four replace those of `session/create`.
        pub plugin_dirs: Option<Vec<PathBuf>>,
        pub settings: Option<serde_json::Value>,
        pub setting_sources: Option<Vec<Layer>>,
        pub sandbox: Option<bool>,
        /// These four replace those of `session/create`, between turns.
        pub tools: Option<Vec<String>>,
        pub system_prompt: Option<String>,
        pub append_system_prompt: Option<String>,
        pub bare: Option<bool>,
        /// Refuses the update unless the session runs as this agent type.
        pub agent: Option<String>,
        /// These four replace those of `session/create` at any time.
        pub agents: Option<serde_json::Map<String, serde_json::Value>>,
        pub agent_teams: Option<bool>,
        pub client: Option<crate::ClientSetup>,
        pub request_options: Option<crate::RequestOptions>,
        /// Replaces that of `session/create`, between turns. `false` removes it.
        pub output_schema: Option<serde_json::Value>,
        /// Replaces what `session/create` was given.
        pub mcp: Option<crate::McpSetup>,
    }

    pub struct CloseParams {
        pub session_id: SessionId,
        /// Leaves the session open if a turn runs or a prompt waits.
        #[serde(default)]
        pub only_if_idle: bool,
    }

    #[derive(Default)]
    pub struct ListParams {
        /// Only sessions in this directory.
        pub cwd: Option<PathBuf>,
        /// Only sessions whose id starts with this. Agents are listed only when it is given.
        pub id_prefix: Option<String>,
        #[serde(default)]
        pub include_archived: bool,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    #[derive(Default)]
    pub struct ApprovalListParams {
        pub session_id: Option<SessionId>,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    #[derive(Debug, PartialEq)]
    pub struct AnswerParams {
        pub approval_id: ApprovalId,
        pub decision: Decision,
        /// Passed on to the model with the result.
        pub note: Option<String>,
        /// Needed to allow a question: one answer for each of its questions.
        pub answers: Option<Answers>,
        /// With `allow`: rules to save, such as the approval's `suggestions`.
        pub remember: Option<Remember>,
        /// With `allow` on a call: the input to run it with instead. Deny rules still apply.
        pub input: Option<Box<serde_json::Value>>,
        /// With `allow` on a plan: its edited text.
        pub plan: Option<String>,
        /// With `allow` on a plan: the mode to go on in. By default, the one before plan mode.
        pub permission_mode: Option<PermissionMode>,
    }

    /// Give one of the two.
    pub struct SettingsParams {
        pub session_id: Option<SessionId>,
        /// As for `session/create`. No session is made.
        pub new_session: Option<CreateParams>,
    }

    /// Give `sessionId` or `newSession`.
    pub struct PermissionCheckParams {
        /// Such as `Bash(git push)`, `Edit(src/main.rs)` or `WebFetch(domain:example.com)`.
        pub call: String,
        pub session_id: Option<SessionId>,
        /// As for `session/create`. No session is made.
        pub new_session: Option<CreateParams>,
    }

    pub struct WhyParams {
        pub session_id: SessionId,
        /// Only calls whose id holds this text.
        pub call_id: Option<String>,
        /// Pages backwards from here.
        pub before_seq: Option<u64>,
        pub limit: Option<u32>,
    }

    pub struct TrustParams {
        /// An absolute path. Trust goes to the root of its repository, or else to itself.
        pub cwd: PathBuf,
    }

    pub struct TaskStopParams {
        pub session_id: SessionId,
        pub task_id: TaskId,
    }

    pub struct BlobParams {
        pub session_id: SessionId,
        pub blob_id: BlobId,
    }

    pub struct ForkParams {
        pub session_id: SessionId,
        /// The last event to take along. All, by default.
        pub at_seq: Option<u64>,
        /// A UUID for the new session. An error if it is taken.
        pub new_session_id: Option<SessionId>,
    }

    pub struct RewindParams {
        pub session_id: SessionId,
        /// The last event to keep. To take a prompt back, use the one before its `turn.started`.
        pub to_seq: u64,
        #[serde(default)]
        pub scope: RewindScope,
        /// Reports what would happen, and changes nothing.
        #[serde(default)]
        pub preview: bool,
    }

    pub struct DiffParams {
        pub session_id: SessionId,
        /// Only changes after this event.
        #[serde(default)]
        pub after_seq: u64,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
    }

    pub struct SearchParams {
        /// Words that must all occur in one prompt or reply. Double quotes hold a phrase together.
        pub query: String,
        pub session_id: Option<SessionId>,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    #[derive(Default)]
    pub struct CheckParams {
        /// The directory whose MCP servers are tried.
        pub cwd: Option<PathBuf>,
        /// The environment that sessions would get.
        pub env: Option<Env>,
    }

    pub struct BackupParams {
        /// An absolute path on the daemon's machine, where no file is yet.
        pub path: PathBuf,
    }

    pub struct LoginParams {
        /// May be left out for a local server that needs none.
        pub api_key: Option<String>,
        /// The only endpoint that the key is ever sent to. Anthropic's, by default.
        pub base_url: Option<String>,
        /// For sessions on this endpoint that name no model in a parameter or a variable.
        pub model: Option<String>,
    }
}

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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RewindScope {
    #[default]
    Both,
    Conversation,
    Files,
}

impl PromptParams {
    /// A queued prompt with no options.
    pub fn new(session_id: SessionId, prompt_id: PromptId, content: PromptContent) -> Self {
        Self {
            session_id,
            prompt_id,
            content,
            mode: PromptMode::Queue,
            env: None,
            max_turns: None,
            max_budget_usd: None,
            goal: None,
            verbatim: false,
            shell: false,
            pauses_on_failure: false,
            headless: false,
            answers_approvals: false,
            client_id: None,
            permission_mode: None,
            allowed_tools: None,
            disallowed_tools: None,
            additional_directories: None,
            sandbox: false,
            fallback_model: None,
        }
    }
}

impl AnswerParams {
    /// A plain yes or no.
    pub fn new(approval_id: ApprovalId, decision: Decision) -> Self {
        Self {
            approval_id,
            decision,
            note: None,
            answers: None,
            remember: None,
            input: None,
            plan: None,
            permission_mode: None,
        }
    }
}

impl UpdateParams {
    /// An update that changes nothing yet.
    pub fn new(session_id: SessionId) -> Self {
        Self {
            session_id,
            title: None,
            model: None,
            permission_mode: None,
            allowed_tools: None,
            archived: None,
            effort: None,
            fast: None,
            max_budget_usd: None,
            additional_directories: None,
            settings: None,
            setting_sources: None,
            plugin_dirs: None,
            tools: None,
            system_prompt: None,
            append_system_prompt: None,
            bare: None,
            agent: None,
            agents: None,
            agent_teams: None,
            client: None,
            request_options: None,
            output_schema: None,
            sandbox: None,
            mcp: None,
        }
    }
}
