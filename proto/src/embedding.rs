//! What a program needs that embeds a session: callbacks into it, and a say in its requests.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::params::{params, responses};
use crate::{CallId, CallbackId, ClientId, Effort, McpServer, SessionId, TimeMs};

/// The one client that a session calls back: for its hooks, and for its MCP servers of type `sdk`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientSetup {
    pub client_id: ClientId,
    /// As under `hooks` in a settings file, with handlers like `{"type": "callback", "id": "a"}`.
    #[serde(default)]
    pub hooks: serde_json::Map<String, Value>,
}

/// What a session asks of its client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Callback {
    /// The result is the hook's JSON output.
    Hook { id: String, input: Value },
    /// The result is the JSON-RPC response, if the message is a request.
    Mcp { server: String, message: Value },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallbackAnswer {
    Result(Value),
    /// It ran and failed.
    Error(String),
    /// It could not be run, for this reason. That counts as if the client had gone.
    Unreachable(String),
}

/// How the requests of a conversation differ from the usual.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RequestOptions {
    /// 0 switches thinking off. Any other number binds only a model that takes a budget.
    pub thinking_tokens: Option<u32>,
    /// The model sends no summary of its thinking.
    pub omits_thinking: bool,
    /// For the `anthropic-beta` header.
    pub betas: Vec<String>,
    /// The tokens that the model is told it has for the whole task.
    pub task_budget: Option<u64>,
}

/// What a script or a program asks of its own turns. Other clients' turns go without it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RunOptions {
    /// These three stand in for those of `session/create`.
    pub output_schema: Option<Value>,
    pub bare: bool,
    pub request_options: Option<RequestOptions>,
    /// Each call that succeeds stores its `output`.
    pub keeps_outputs: bool,
}

/// A call that a PreToolUse hook has put off.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeferredCall {
    pub id: CallId,
    pub name: String,
    pub input: Value,
}

params! {
    pub struct ClientParams {
        pub session_id: SessionId,
        pub client_id: ClientId,
    }

    pub struct CallbackAnswerParams {
        pub callback_id: CallbackId,
        pub answer: CallbackAnswer,
    }

    /// The mode and the further rules under which a client's own call is decided, as a prompt
    /// would bring them.
    #[derive(Default)]
    pub struct CallTerms {
        pub permission_mode: Option<crate::PermissionMode>,
        pub allowed_tools: Option<Vec<String>>,
        pub disallowed_tools: Option<Vec<String>>,
        pub additional_directories: Option<Vec<PathBuf>>,
    }

    pub struct McpCallParams {
        pub session_id: SessionId,
        /// As the model knows it: `mcp__SERVER__TOOL`.
        pub tool: String,
        pub input: Value,
        /// With them, a call that would be denied is refused. Without, no rule is asked.
        pub terms: Option<CallTerms>,
        /// With `terms`: so is one that would ask.
        #[serde(default)]
        pub only_if_allowed: bool,
    }

    pub struct McpResourceParams {
        pub session_id: SessionId,
        /// The server's.
        pub name: String,
        pub uri: String,
    }

    pub struct FileReadParams {
        pub session_id: SessionId,
        /// As the Read tool takes it.
        pub path: String,
        /// Of the file's start. At most 4 MiB.
        pub max_bytes: Option<usize>,
        pub terms: Option<CallTerms>,
    }

    pub struct FileSeenParams {
        pub session_id: SessionId,
        /// As the Read tool takes it.
        pub path: String,
        /// The file's time when it was read. Nothing happens if it has changed since.
        pub modified_at_ms: TimeMs,
        pub terms: Option<CallTerms>,
    }

    pub struct SettingsSaveParams {
        pub session_id: SessionId,
        /// Goes to the project's local settings, and holds from the next turn on.
        pub output_style: Option<String>,
        /// Goes to the user's settings.
        pub effort_level: Option<Effort>,
    }

    pub struct TranscriptParams {
        pub session_id: SessionId,
        /// The `cursor` of the page before.
        #[serde(default)]
        pub cursor: u64,
    }

    pub struct McpDeliverParams {
        pub session_id: SessionId,
        /// A server of type `sdk`.
        pub name: String,
        /// A JSON-RPC request or notification.
        pub message: Value,
    }
}

responses! {
    pub struct DescribeResponse {
        /// All that the model may call, deferred ones included.
        pub tools: Vec<String>,
        pub servers: Vec<McpServer>,
        /// The aliases that the settings allow.
        pub models: Vec<ModelAlias>,
        pub key_source: KeySource,
    }

    pub struct ModelAlias {
        pub alias: String,
        pub model: String,
    }

    pub struct McpCallResponse {
        pub text: String,
        pub is_error: bool,
        /// As the server sent it.
        pub result: Value,
    }

    pub struct McpResourceResponse {
        /// As the server sent them.
        pub contents: Value,
    }

    pub struct FileReadResponse {
        /// With links resolved.
        pub path: PathBuf,
        /// In base64.
        pub data: String,
        pub truncated: bool,
    }

    pub struct TranscriptResponse {
        /// Empty at the end.
        pub entries: Vec<Value>,
        pub cursor: u64,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeySource {
    None,
    Key,
    /// An `apiKeyHelper` command.
    Helper,
}

impl RequestOptions {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// Allow rules in the form in which hooks and the Agent SDKs are offered them.
pub fn permission_updates(rules: &[String]) -> Vec<Value> {
    let rules =
        rules.iter().map(|rule| match rule.strip_suffix(')').and_then(|it| it.split_once('(')) {
            Some((tool, content)) => json!({ "toolName": tool, "ruleContent": content }),
            None => json!({ "toolName": rule }),
        });
    let rules: Vec<_> = rules.collect();
    let update = json!({ "type": "addRules", "rules": rules, "behavior": "allow", "destination": "localSettings" });
    Vec::from_iter((!rules.is_empty()).then_some(update))
}

/// The `uuid` of a message in stream-json and in transcripts. It holds its event's number and time,
/// so that a later run, or a fork, finds the place with nothing else stored. `index` tells the
/// messages of one event apart.
pub fn message_uuid(session: &SessionId, seq: u64, time_ms: TimeMs, index: usize) -> String {
    let start = session.as_str().get(..8).and_then(|it| u32::from_str_radix(it, 16).ok());
    let mark = 1 << 31 | start.unwrap_or(0) >> 2;
    format!(
        "{:08x}-{:04x}-8{:03x}-{:04x}-{:04x}{:08x}",
        (time_ms >> 16) as u32,
        time_ms as u16,
        index & 0xfff,
        mark >> 16,
        mark as u16,
        seq as u32
    )
}
