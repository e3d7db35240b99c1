//! What a session's records mean to an observer.

use std::sync::Arc;

use clauded_proto::{
    CallId, CompactionTrigger, PromptId, SessionId, TimeMs, ToolResult, TraceSpan,
};
use serde_json::Value;

use super::Link;

pub struct Moment {
    pub time_ms: TimeMs,
    /// The user's latest prompt, or for an agent the one that it works for.
    pub prompt_id: Option<PromptId>,
    /// `None` between turns.
    pub turn: Option<Arc<TurnPlace>>,
    pub fact: Fact,
}

/// Where a turn stands in its session and its trace.
pub struct TurnPlace {
    /// Counted from 1.
    pub number: u32,
    /// To its own span.
    pub link: Link,
    pub parent_id: Option<String>,
}

pub enum Fact {
    /// A session of the user's was made, or opened again after it was closed.
    Opened {
        is_resumed: bool,
    },
    Closed,
    Prompted(TypedPrompt),
    Decided {
        call: Arc<Call>,
        is_accepted: bool,
        by: Decider,
    },
    /// An agent was given work.
    Delegated(SessionId),
    Compacted {
        trigger: CompactionTrigger,
        tokens: Result<(u64, u64), String>,
        duration_ms: i64,
    },
    /// Only a request's span has a usage here, so nothing is counted twice.
    Span(Box<TraceSpan>, Detail),
}

/// What there is to know of a span beyond what a waterfall shows.
pub enum Detail {
    None,
    /// `active_ms` leaves out the waits for a person, and the time in which no daemon ran.
    Turn {
        prompt: Option<TypedPrompt>,
        active_ms: i64,
        is_headless: bool,
    },
    Reply {
        text: String,
        has_calls: bool,
    },
    /// `by` is `None` for a call that never got as far as a decision. `model` made the call.
    Tool {
        call: Arc<Call>,
        result: Box<ToolResult>,
        by: Option<Decider>,
        has_run: bool,
        model: String,
    },
    Approval(Decider),
}

#[derive(Clone)]
pub struct TypedPrompt {
    pub text: Arc<str>,
    /// Whether it is one of the daemon's own slash commands.
    pub is_built_in: bool,
    /// The name of the slash command, if it is one.
    pub command: Option<String>,
}

#[derive(Clone)]
pub struct Call {
    pub id: CallId,
    pub name: String,
    /// Null for a call that no reply holds, such as a goal's check.
    pub input: Value,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Decider {
    /// The rules, the mode, or auto mode's judge.
    Policy,
    Hook,
    UserAllowed,
    UserDenied,
    /// The turn ended before the user answered.
    UserLeft,
}
