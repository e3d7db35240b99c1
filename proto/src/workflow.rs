//! Workflows: scripts that start agents. A run is an agent's session, whose events tell its course.

use std::fmt::{self, Display};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::params::{params, responses};
use crate::{Session, SessionId, TaskStatus, Usage};

/// What happens in a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum WorkflowChange {
    Started(Box<WorkflowPlan>),
    /// `asked` counts the steps that the script has asked for so far.
    StepStarted {
        step: WorkflowStep,
        asked: u32,
    },
    StepEnded {
        number: u32,
        outcome: StepOutcome,
    },
    /// From the script's `log` or `phase`.
    Logged {
        text: String,
        is_phase: bool,
    },
    /// Something about a step that its result does not tell, such as a worktree that it left.
    Remarked {
        text: String,
    },
    /// Steps that run go on, and no other starts.
    Paused {
        reason: String,
    },
    Resumed,
    /// The script has returned this, as text.
    Returned {
        result: String,
    },
    #[serde(other)]
    Other,
}

responses! {
    /// What a script says of itself, and its text.
    pub struct WorkflowScript {
        pub name: String,
        pub description: String,
        pub phases: Vec<String>,
        pub text: String,
    }

    pub struct WorkflowPlan {
        pub script: WorkflowScript,
        pub args: Option<Value>,
        pub max_steps: u32,
        /// An earlier run, whose results stand in for the steps that are the same.
        pub resumes: Option<SessionId>,
    }

    /// One call of `agent` or `workflow`.
    pub struct WorkflowStep {
        /// From 0, in the order of the calls.
        pub number: u32,
        /// The same for calls with the same prompt and options.
        pub key: String,
        pub label: String,
        pub phase: Option<String>,
        /// Null if the step needed no agent, or could not start one.
        pub agent_id: Option<SessionId>,
        /// Null while it runs.
        pub outcome: Option<StepOutcome>,
    }

    pub struct StepOutcome {
        pub status: TaskStatus,
        /// What the script gets. Null unless the step completed.
        pub value: Value,
        pub error: Option<String>,
        pub usage: Usage,
    }

    /// How far a run is.
    pub struct WorkflowProgress {
        pub name: String,
        pub state: WorkflowState,
        /// Why it is paused.
        pub reason: Option<String>,
        pub phase: Option<String>,
        /// Counts of steps.
        pub asked: u32,
        pub running: u32,
        pub completed: u32,
        pub failed: u32,
        /// Of the steps that have ended.
        pub usage: Usage,
    }

    #[derive(Copy, Eq)]
    pub enum WorkflowState {
        Running,
        Paused,
        Completed,
        Failed,
        #[serde(other)]
        Stopped,
    }

    pub struct WorkflowListResponse {
        /// The newest first. Each has `workflow`.
        pub runs: Vec<Session>,
        pub next_cursor: Option<String>,
    }

    pub struct WorkflowResponse {
        pub run: Session,
        pub plan: WorkflowPlan,
        /// Each `value` is cut to a line. The run's events have them whole.
        pub steps: Vec<WorkflowStep>,
        pub log: Vec<String>,
        /// What the steps' results don't tell, such as worktrees that they left.
        pub remarks: Vec<String>,
        pub result: Option<String>,
        pub error: Option<String>,
    }

    pub struct WorkflowSaveResponse {
        pub path: PathBuf,
        /// What to type after `/`.
        pub command: String,
    }
}

params! {
    #[derive(Default)]
    pub struct WorkflowListParams {
        /// Only the runs that this session started.
        pub session_id: Option<SessionId>,
        /// Only the runs of this name, or whose id starts so.
        pub named: Option<String>,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    pub struct WorkflowParams {
        /// The `sessionId` of the run.
        pub run_id: SessionId,
    }

    pub struct WorkflowSaveParams {
        pub run_id: SessionId,
        /// For all of the user's projects, and not in this one.
        #[serde(default)]
        pub for_user: bool,
        /// Replaces a saved workflow of that name.
        #[serde(default)]
        pub replace: bool,
    }
}

impl WorkflowChange {
    pub(crate) fn apply(&self, progress: &mut Option<Box<WorkflowProgress>>) {
        if let Self::Started(plan) = self {
            *progress = Some(Box::new(WorkflowProgress::new(plan.script.name.clone())));
        }
        let Some(progress) = progress else { return };
        match self {
            Self::StepStarted { asked, .. } => {
                (progress.asked, progress.running) = (*asked, progress.running + 1);
            }
            Self::StepEnded { outcome, .. } => {
                progress.running = progress.running.saturating_sub(1);
                progress.completed += u32::from(outcome.status == TaskStatus::Completed);
                progress.failed += u32::from(outcome.status == TaskStatus::Failed);
                progress.usage += outcome.usage;
            }
            Self::Logged { text, is_phase: true } => progress.phase = Some(text.clone()),
            Self::Paused { reason } => {
                (progress.state, progress.reason) = (WorkflowState::Paused, Some(reason.clone()));
            }
            Self::Resumed => (progress.state, progress.reason) = (WorkflowState::Running, None),
            _ => {}
        }
    }
}

impl WorkflowProgress {
    fn new(name: String) -> Self {
        Self {
            name,
            state: WorkflowState::Running,
            reason: None,
            phase: None,
            asked: 0,
            running: 0,
            completed: 0,
            failed: 0,
            usage: Usage::ZERO,
        }
    }

    pub(crate) fn end(&mut self, status: TaskStatus) {
        self.reason = None;
        self.state = match status {
            TaskStatus::Completed => WorkflowState::Completed,
            TaskStatus::Failed => WorkflowState::Failed,
            TaskStatus::Stopped => WorkflowState::Stopped,
        };
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.state, WorkflowState::Running | WorkflowState::Paused)
    }
}

/// Such as `Verify: 12 of 40 steps done, 16 running, 1 failed`.
impl Display for WorkflowProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(phase) = self.phase.as_ref().filter(|_| !self.has_ended()) {
            write!(f, "{phase}: ")?;
        }
        write!(f, "{} of {} steps done", self.completed, self.asked)?;
        for (count, word) in [(self.running, "running"), (self.failed, "failed")] {
            if count > 0 {
                write!(f, ", {count} {word}")?;
            }
        }
        self.reason.iter().try_for_each(|reason| write!(f, "; paused, as {reason}"))
    }
}
