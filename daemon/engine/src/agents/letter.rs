//! What one session has to tell another. Letters are stored, so they are part of the format.

use clauded_proto::{
    AgentMessage, AgentRef, ApprovalId, ApprovalOutcome, ApprovalRequest, Denial, Pause, SessionId,
    Spend, TaskStatus, Usage,
};
use serde::{Deserialize, Serialize};

use crate::EngineError;
use crate::log::record::TurnOptions;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Letter {
    /// To whom it is for or, to reach an agent from outside it, to that one's parent.
    Message(Box<Envelope>),

    // From a parent.
    Work(Box<Work>),
    Stop,
    /// From the root: the user has said to go on.
    Resume,
    /// From the root: what a pause was for may be there now.
    Retry,

    // To a parent.
    /// An agent that had closed has begun a turn that its parent did not ask for.
    Working {
        agent: AgentRef,
        is_teammate: bool,
    },
    Report(Box<Report>),
    /// A workflow's step has paused, since the run has used its budget.
    Held(AgentRef),

    // To the root.
    Asked {
        approval_id: ApprovalId,
        request: Box<ApprovalRequest>,
    },
    Answered(ApprovalOutcome),
    Spent(Spend),
    ForUser {
        from: String,
        text: String,
    },
    Paused {
        agent: AgentRef,
        pause: Pause,
    },
    Unpaused(SessionId),
    /// The user allowed these for the rest of the session.
    Allow(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) sender: SessionId,
    pub(crate) recipient: SessionId,
    pub(crate) is_for_teammate: bool,
    pub(crate) message: AgentMessage,
}

/// A message that the parent has passed on, and to which it expects a report.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Work {
    /// The parent's `seq` at which it did.
    pub(crate) number: u64,
    pub(crate) message: AgentMessage,
    /// Those of the user's prompt that this is part of.
    pub(crate) options: TurnOptions,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) agent: SessionId,
    /// The number of the last work that it had got. If more is on its way, it will report again.
    pub(crate) upto: u64,
    /// Not so for a teammate that waits for messages.
    pub(crate) closes: bool,
    pub(crate) status: TaskStatus,
    /// For the parent's model.
    pub(crate) text: String,
    /// The structured output alone, as JSON. `text` has it too, with any remarks of ours around it.
    #[serde(default)]
    pub(crate) output: Option<String>,
    /// How it ended, on one line.
    pub(crate) summary: String,
    /// For a workflow's step, whose `text` is only what it said: all else that there is to tell.
    #[serde(default)]
    pub(crate) remarks: Vec<String>,
    pub(crate) calls: u32,
    pub(crate) usage: Usage,
    pub(crate) denials: Vec<Denial>,
}

impl Letter {
    pub(crate) fn addressed(&self, to: &SessionId) -> Result<clauded_store::Letter, EngineError> {
        Ok(clauded_store::Letter { recipient: to.clone(), payload: serde_json::to_string(self)? })
    }
}

impl Report {
    pub(super) fn lost(agent: SessionId, error: &EngineError) -> Self {
        let summary = format!("It failed, as its session can't be loaded: {error}");
        Self {
            agent,
            upto: u64::MAX,
            closes: true,
            status: TaskStatus::Failed,
            text: summary.clone(),
            output: None,
            summary,
            remarks: Vec::new(),
            calls: 0,
            usage: Usage::ZERO,
            denials: Vec::new(),
        }
    }
}
