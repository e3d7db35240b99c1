//! The parts of a turn: its requests and replies, its pauses, and how it ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CacheMiss, CallId, PromptId, ReplyBlock, TimeMs, Usage};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub model: String,
    pub message_id: Option<String>,
    pub request_id: Option<String>,
    /// Why the request was made.
    pub cause: RequestCause,
    pub blocks: Vec<ReplyBlock>,
    /// The provider's own word, or `interrupted`.
    pub stop_reason: String,
    pub usage: Usage,
    /// The part of the cost that was not for the reply's own tokens.
    #[serde(default)]
    pub input_cost_usd: Option<f64>,
    /// The size of the window that this request was held to.
    pub context_window: u64,
    /// The limit that the request set on the reply. An imported reply has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_miss: Option<CacheMiss>,
    /// From the first attempt to the last byte.
    pub duration_ms: u64,
    /// Its text was not streamed, since MessageDisplay hooks come next and may give another to show.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_display: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestCause {
    Prompt,
    Steering,
    /// A report or a message came.
    Notification,
    ToolResults,
    /// The reply before was cut off.
    OutputLimit,
    /// The provider paused the reply before.
    PausedReply,
    /// The provider ran out of time for the reply before.
    ServerTimeout,
    /// The model stopped without its structured output.
    OutputWanted,
    /// A hook did not let the turn end.
    StopHook,
    /// The session's goal is not met yet.
    Goal,
    /// The provider refused the history, and it was repaired.
    RepairedHistory,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub cause: PauseCause,
    /// The cause and the way out, for the user.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PauseCause {
    /// A restart lost the key. Continue with `env`.
    KeyNeeded,
    /// The provider refused the key. Only with `pausesOnFailure`.
    KeyRefused,
    /// Likewise, when the retries are used up.
    RetriesUsedUp,
    /// The daemon died three times in this turn without storing a reply.
    RepeatedCrashes,
    /// It was running when a backup was made, and may have gone on after that.
    Restored,
    /// A ConfigChange hook objects to a change of the settings. Continuing accepts the change.
    SettingsRefused,
    /// A settings file can't be read, and no good version of it is remembered.
    SettingsUnreadable,
    /// A PreToolUse hook has put a call off. Continuing asks the hook again.
    Deferred,
    /// It is a step of a workflow whose run has used its budget. Resume the run.
    RunBudget,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TurnOutcome {
    pub prompt_id: PromptId,
    pub reason: TurnEnd,
    /// False for a prompt that never had a `turn.started`: one that was withdrawn, or a command that
    /// ran at once. Another turn may be running then.
    pub started: bool,
    /// The cause and the way out, unless the turn completed or was interrupted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The answer, in a completed turn of a session with an `outputSchema`. It may be null.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub structured_output: Option<Value>,
    /// Prompts that joined this turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steered_prompt_ids: Vec<PromptId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Denial>,
    /// Replies that the turn took.
    pub replies: u32,
    pub usage: Usage,
    pub duration_ms: u64,
    /// The part of the duration spent on model requests.
    pub model_duration_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnEnd {
    Completed,
    Interrupted,
    /// The prompt was taken back before its turn began. The model never sees it.
    Withdrawn,
    MaxTurns,
    /// Replies kept being cut off.
    OutputLimit,
    /// The model gave no answer that fits the session's `outputSchema`.
    NoStructuredOutput,
    /// The model declined.
    Refusal,
    /// The next request would have started past a budget.
    MaxBudget,
    /// The window is full, and compaction is off or has failed.
    BlockingLimit,
    /// A hook kept the prompt from the model.
    PromptBlocked,
    /// A hook ended the turn.
    HookStopped,
    /// The session's goal is impossible, or has paused.
    GoalUnmet,
    /// A workflow's script failed, or reached a limit.
    ScriptError,
    /// A slash command failed.
    CommandError,
    PromptTooLong,
    /// The provider refused the request over media, even without any.
    ImageError,
    /// The provider refused the key.
    AuthError,
    ModelError,
    /// A fault in the daemon.
    InternalError,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Denial {
    pub call_id: CallId,
    pub tool_name: String,
    pub input: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum RequestStatus {
    /// Sent, and nothing has come back.
    Sent { host: String },
    /// The reply streams. While the model writes a call, `drafting` names the tool.
    Streaming { drafting: Option<String> },
    /// Nothing has come for a while.
    Silent { host: String, since_ms: TimeMs },
    /// It failed, and will be sent again. Without `maxAttempts` it waits for the network.
    Retrying {
        host: String,
        cause: String,
        attempt: u32,
        max_attempts: Option<u32>,
        retry_at_ms: TimeMs,
    },
    /// The conversation is being made smaller.
    Compacting,
    /// The step waits for these MCP servers to start, or for a prompt or resource from one.
    Consulting { servers: Vec<String> },
    /// Auto mode's judge is looking at a call.
    Judging { call_id: CallId },
    /// A judge is looking at whether the goal is met.
    JudgingGoal,
    /// The turn waits for hooks.
    Hooks { message: String },
    /// Held back, since the provider asked requests with this key to wait.
    Throttled { host: String, cause: String, until_ms: TimeMs },
    #[serde(other)]
    Other,
}

impl RequestCause {
    /// Whether its reply is the rest of the one before.
    pub fn continues_reply(self) -> bool {
        matches!(self, Self::OutputLimit | Self::PausedReply | Self::ServerTimeout)
    }
}

impl TurnOutcome {
    /// For a prompt that ended before it had a turn.
    pub fn unstarted(prompt_id: PromptId, reason: TurnEnd, error: Option<String>) -> Self {
        Self {
            prompt_id,
            reason,
            started: false,
            error,
            structured_output: None,
            steered_prompt_ids: Vec::new(),
            denials: Vec::new(),
            replies: 0,
            usage: Usage::ZERO,
            duration_ms: 0,
            model_duration_ms: 0,
        }
    }
}

impl Reply {
    /// The text blocks, joined.
    pub fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            ReplyBlock::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// Makes its text the answer, or adds it if the answer so far was cut off.
    pub fn update_answer(&self, answer: &mut String) {
        if !self.cause.continues_reply() {
            answer.clear();
        }
        answer.push_str(&self.text());
    }
}

/// Tells a null from an absent key.
fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}
