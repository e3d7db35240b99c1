//! The context window, what is done when it fills, and what requests cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ContextKind, SessionId, Usage};

/// How hard the model works on a reply.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// The model's own default.
    Auto,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
    /// `xhigh`, and the model is asked to use workflows.
    Ultracode,
}

/// The model's view was made smaller. Every event stays in the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Compaction {
    pub level: CompactionLevel,
    pub trigger: CompactionTrigger,
    /// Estimates.
    pub tokens_before: u64,
    pub tokens_after: u64,
    /// What the model was told in place of the earlier messages.
    pub context: Vec<ToldContext>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToldContext {
    pub kind: ContextKind,
    pub text: String,
}

/// From the cheapest to the dearest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CompactionLevel {
    /// Older tool results gave way to placeholders.
    ClearedResults,
    /// Older messages gave way to an outline, made with no model.
    Collapsed,
    /// Older messages gave way to the session's notes.
    Notes,
    /// All messages gave way to a summary.
    Summary,
    /// The last compaction was taken back.
    Undone,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CompactionTrigger {
    /// The window was nearly full, or the provider said that it was.
    Full,
    /// The cache had long expired, so clearing lost nothing.
    ColdCache,
    Command,
    #[serde(other)]
    Other,
}

/// A request paid again for a prefix that had been cached.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CacheMiss {
    pub tokens: u64,
    /// In words for the user.
    pub cause: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContextResponse {
    pub model: String,
    pub window: u64,
    /// Null if automatic compaction is off.
    pub compact_at: Option<u64>,
    /// The sum of the parts.
    pub tokens: u64,
    /// Estimates, scaled to what the provider last reported.
    pub parts: Vec<ContextPart>,
    /// All of the above as a picture in plain text, 40 columns wide.
    pub picture: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextPart {
    pub name: String,
    pub tokens: u64,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CostParams {
    /// Needed for `request` and `tool`.
    pub session_id: Option<SessionId>,
    #[serde(default)]
    pub by: CostGrouping,
    /// Only the last so many days, today included. Not for `request` and `tool`.
    pub days: Option<u16>,
    /// The `nextCursor` of the page before.
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CostGrouping {
    #[default]
    Model,
    Day,
    Project,
    Session,
    Purpose,
    Request,
    /// An estimate: each request's input is shared out by how much of it each tool's results were.
    Tool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CostResponse {
    /// Days and requests are the latest first, and the rest the dearest first.
    pub rows: Vec<CostRow>,
    pub next_cursor: Option<String>,
    /// Of all pages. Deleted sessions still count.
    pub total: Usage,
    /// Of the whole daemon, as far as prices are known.
    pub today_usd: f64,
    pub daily_budget_usd: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostRow {
    /// For a request, the `seq` of its event.
    pub name: String,
    /// A session's title, or a request's model and purpose.
    pub label: Option<String>,
    /// Requests, or a tool's calls.
    pub count: u64,
    pub usage: Usage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommandListResponse {
    pub commands: Vec<CommandInfo>,
}

/// A prompt that starts with `/` and this name runs it in the daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandInfo {
    pub name: String,
    /// Empty if it takes none.
    pub argument_hint: String,
    pub description: String,
}
