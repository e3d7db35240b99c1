//! What a program needs that embeds a session: callbacks into it, and a say in its requests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::params::{params, responses};
use crate::{CallbackId, ClientId, McpServer, SessionId};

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

params! {
    pub struct ClientParams {
        pub session_id: SessionId,
        pub client_id: ClientId,
    }

    pub struct CallbackAnswerParams {
        pub callback_id: CallbackId,
        pub answer: CallbackAnswer,
    }

    pub struct McpCallParams {
        pub session_id: SessionId,
        /// As the model knows it: `mcp__SERVER__TOOL`.
        pub tool: String,
        pub input: Value,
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
