//! The parameters of the methods that have no module of their own.
//!
//! Unknown parameters are refused, so that a misspelled restriction never passes for applied.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Answers, ApprovalId, BlobId, Decision, Effort, Layer, PermissionMode, PromptContent, PromptId,
    PromptMode, Remember, SessionId, TaskId,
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
        /// Holds between turns, until a close or a prompt of someone else's. Prompts bring their own.
        pub run: Option<crate::RunOptions>,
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
        /// The content joins the conversation as it is. Its turn makes no request, so the model
        /// gets it with the next prompt.
        #[serde(default)]
        pub appends_only: bool,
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
        /// The daemon fills this in from the connection. It is never on the wire.
        #[serde(skip)]
        pub device: Option<String>,
        /// Refuses the prompt unless this is the session's `client`.
        pub client_id: Option<crate::ClientId>,
        /// For this turn.
        pub run: Option<Box<crate::RunOptions>>,
        /// This is no new prompt, and its id and content are not used: the turn whose call a hook
        /// has deferred goes on, under these options in place of its own.
        #[serde(default)]
        pub resumes_deferred: bool,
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
        /// As under `mcpServers`. Each joins those of `mcp`, in place of any of its name.
        pub additional_mcp_servers: Option<serde_json::Map<String, serde_json::Value>>,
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
        /// First drops an earlier `systemPrompt` and `appendSystemPrompt`.
        #[serde(default)]
        pub resets_system_prompt: bool,
        /// As for `session/create`. While a client is there, only that one can change it.
        pub run: Option<crate::RunOptions>,
        /// Refuses the update unless this is the session's `client`.
        pub client_id: Option<crate::ClientId>,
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
        /// The daemon fills this in from the connection. It is never on the wire.
        #[serde(skip)]
        pub device: Option<String>,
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
        /// With `permissionMode`: it is this client's choice, so the session's own mode comes back
        /// once the client has gone.
        pub client_id: Option<crate::ClientId>,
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
        /// The endpoint's API. Messages, by default.
        pub kind: Option<crate::ApiKind>,
        /// For sessions on this endpoint that name no model in a parameter or a variable.
        pub model: Option<String>,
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
            appends_only: false,
            pauses_on_failure: false,
            headless: false,
            answers_approvals: false,
            device: None,
            client_id: None,
            run: None,
            resumes_deferred: false,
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
            device: None,
            answers: None,
            remember: None,
            input: None,
            plan: None,
            permission_mode: None,
            client_id: None,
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
            additional_mcp_servers: None,
            settings: None,
            setting_sources: None,
            plugin_dirs: None,
            tools: None,
            system_prompt: None,
            append_system_prompt: None,
            bare: None,
            resets_system_prompt: false,
            run: None,
            client_id: None,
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
