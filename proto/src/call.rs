//! What comes of a tool call: its result, and the work that outlives it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlobId, CallId, ContentBlock, Ruling, SessionId, TaskId, ToolDetail};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    pub call_id: CallId,
    pub name: String,
    pub outcome: ToolOutcome,
    /// As the model gets it.
    pub content: Vec<ContentBlock>,
    /// The whole text, when `content` holds only a part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub full_result: Option<BlobId>,
    /// The result as JSON, in the shape that hooks get. Only with `keepsOutputs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<BlobId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<ToolDetail>,
    /// Present when the outcome is `denied`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    pub duration_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// The call on one line.
    pub summary: String,
    pub ruling: Ruling,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Judgement {
    pub call_id: CallId,
    pub verdict: crate::Verdict,
    pub reason: String,
}

/// The model sees everything but `ok` as an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolOutcome {
    Ok,
    /// It ran and failed, or its input was wrong.
    Error,
    /// It was not allowed.
    Denied,
    /// An interrupt or a failed sibling stopped it, or kept it from starting.
    Cancelled,
    /// The daemon stopped while it ran.
    #[serde(other)]
    Unknown,
}

/// Work that goes on beside the turns, such as a background command or an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub task_id: TaskId,
    pub description: String,
    pub output_file: PathBuf,
    /// The call that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    /// Present when it is an agent: its session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<SessionId>,
    /// Present when that agent is the run of this workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    Completed,
    Failed,
    #[serde(other)]
    Stopped,
}
