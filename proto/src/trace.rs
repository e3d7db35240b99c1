//! Looking into a turn: where its time and money went, and what the model was sent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{
    CallId, Effort, HookEvent, HookOutcome, PauseCause, PromptId, Purpose, Resolution, ServedBy,
    SessionId, TimeMs, ToolOutcome, TurnEnd, Usage,
};

params! {
    pub struct TraceParams {
        pub session_id: SessionId,
        /// Counted from 1. Without it, the latest turn, even one that still runs.
        pub turn: Option<u32>,
    }

    pub struct RequestParams {
        pub session_id: SessionId,
        /// Picks the last request that had ended by this event. Without it, the latest request,
        /// even one that is still under way.
        pub at_seq: Option<u64>,
    }
}

responses! {
    pub struct TraceResponse {
        /// As OpenTelemetry gets it.
        pub trace_id: String,
        pub turn: u32,
        /// How many the session has had.
        pub turns: u32,
        /// The daemon's time, up to which the spans without an end have run.
        pub now_ms: TimeMs,
        /// The turn comes first. Each span is followed by those under it, in the order of their starts.
        pub spans: Vec<TraceSpan>,
        /// Whether there were too many, so that some are left out.
        pub truncated: bool,
    }

    pub struct TraceSpan {
        pub span_id: String,
        /// For the first span, the caller's from `TRACEPARENT` or that of an agent's parent.
        pub parent_id: Option<String>,
        /// The session or agent whose work it is.
        pub session_id: SessionId,
        pub start_ms: TimeMs,
        /// Null while it runs.
        pub end_ms: Option<TimeMs>,
        /// Of the requests in it and under it. Null if there are none.
        pub usage: Option<Usage>,
        #[serde(flatten)]
        pub work: SpanWork,
    }

    pub struct RequestResponse {
        /// Of the event that ended the request. Null while it is under way.
        pub seq: Option<u64>,
        pub sent_at_ms: TimeMs,
        pub model: String,
        /// The HTTP body, byte for byte. The key travels in a header, and so is not in it.
        pub body: String,
    }
}

/// What a span stands for. Each outcome is null while the span runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum SpanWork {
    Turn {
        prompt_id: PromptId,
        /// The start of the prompt, on one line.
        summary: String,
        /// The agent's name, if the turn is an agent's.
        agent: Option<String>,
        reason: Option<TurnEnd>,
    },
    /// A request to a model, from its first attempt to its last byte.
    Request(Box<RequestWork>),
    /// An attempt that failed, with the wait after it.
    Retry { attempt: u32, cause: String },
    /// A call, from the first look at it to its result.
    Tool { call_id: CallId, name: String, summary: String, outcome: Option<ToolOutcome> },
    /// The time in which a tool itself ran.
    Execution { call_id: CallId, outcome: Option<ToolOutcome> },
    /// A wait for an approval.
    Approval { call_id: CallId, decision: Option<Resolution> },
    /// The hooks of one event, which run side by side.
    Hooks { event: HookEvent, tool: Option<String>, names: Vec<String>, outcomes: Vec<HookOutcome> },
    /// A wait for `session/continue`.
    Pause { cause: PauseCause },
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestWork {
    /// Of the event that ended it.
    pub seq: Option<u64>,
    pub model: String,
    /// Null for an imported reply.
    pub served_by: Option<Box<ServedBy>>,
    pub purpose: Purpose,
    pub request_id: Option<String>,
    pub stop_reason: Option<String>,
    /// Why there is no reply.
    pub error: Option<String>,
    /// Null for a side request.
    pub attempts: Option<u32>,
    /// From the start of the span until the reply began.
    pub first_token_ms: Option<u64>,
    pub effort: Option<Effort>,
    pub fast: bool,
}

impl TraceSpan {
    /// Zero while it runs.
    pub fn duration_ms(&self) -> i64 {
        self.end_ms.map_or(0, |end| (end - self.start_ms).max(0))
    }
}

impl SpanWork {
    pub fn has_failed(&self) -> bool {
        match self {
            Self::Turn { reason, .. } => {
                !matches!(reason, None | Some(TurnEnd::Completed | TurnEnd::Interrupted))
            }
            Self::Request(request) => request.error.is_some(),
            Self::Retry { .. } => true,
            Self::Tool { outcome, .. } | Self::Execution { outcome, .. } => {
                matches!(outcome, Some(ToolOutcome::Error | ToolOutcome::Unknown))
            }
            Self::Hooks { outcomes, .. } => {
                outcomes.iter().any(|it| matches!(it, HookOutcome::Failed | HookOutcome::TimedOut))
            }
            Self::Approval { .. } | Self::Pause { .. } | Self::Other => false,
        }
    }
}
