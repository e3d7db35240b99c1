//! A session's state, and the fold that derives it from stored events.
//!
//! The daemon keeps its own copy with this same fold, so a client that applies the events after
//! `lastSeq` to the result of `session/get` always agrees with the daemon.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Agent, Approval, CallId, Effort, Event, EventBody, Pause, PermissionMode, PromptId,
    SessionChanges, SessionId, Task, TimeMs, TurnEnd, Usage, one_line, plain_text,
};

const TITLE_CHARS: usize = 80;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub session_id: SessionId,
    /// The start of the first prompt, until someone renames the session.
    pub title: String,
    pub status: SessionStatus,
    /// Present when another session started this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Box<Agent>>,
    /// The routine that made it, while only schedules have prompted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<crate::ScheduleId>,
    pub cwd: PathBuf,
    /// While it is in a worktree, the directory that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin_cwd: Option<PathBuf>,
    /// Present while it moves to another daemon, and once it has. It then takes no work here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Box<crate::Transfer>>,
    pub model: String,
    pub permission_mode: PermissionMode,
    pub allowed_tools: Vec<String>,
    pub archived: bool,
    /// Null leaves it to the settings.
    pub effort: Option<Effort>,
    /// Whether replies come faster, at a higher price. Null leaves it to the settings.
    pub fast: Option<bool>,
    /// No request starts once the session has cost this much.
    pub max_budget_usd: Option<f64>,
    pub created_at_ms: TimeMs,
    pub updated_at_ms: TimeMs,
    /// The last event that this state includes.
    pub last_seq: u64,
    pub turn: Option<RunningTurn>,
    pub last_turn_reason: Option<TurnEnd>,
    /// Of that turn's `turn.completed`, or 0. A copy starts at 0.
    #[serde(default)]
    pub last_turn_seq: u64,
    /// In order of arrival.
    pub queue: Vec<QueuedPrompt>,
    /// Its own, and in a root those of all its agents.
    pub approvals: Vec<Approval>,
    /// Background work that still runs.
    pub tasks: Vec<Task>,
    /// The latest, also once it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<Box<crate::Goal>>,
    /// Present when the session is the run of a workflow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<Box<crate::WorkflowProgress>>,
    /// In a root, with that of all its agents.
    pub usage: Usage,
    /// The size of the conversation at the last reply.
    pub context_tokens: u64,
    /// The size of the window at the last reply, or 0 before the first.
    pub context_window: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionStatus {
    Running,
    /// For an approval.
    Waiting,
    /// Until `session/continue`.
    Paused,
    Closed,
    #[serde(other)]
    Idle,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunningTurn {
    pub prompt_id: PromptId,
    pub started_at_ms: TimeMs,
    pub interrupting: bool,
    pub pause: Option<Pause>,
    /// Calls that have started and not ended.
    pub calls: Vec<RunningCall>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunningCall {
    pub call_id: CallId,
    pub name: String,
    pub summary: String,
    pub started_at_ms: TimeMs,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueuedPrompt {
    pub prompt_id: PromptId,
    pub mode: PromptMode,
    /// Its start, on one line.
    pub preview: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PromptMode {
    /// Gets its own turn, after those before it.
    #[default]
    Queue,
    /// Joins the running turn before its next request. With no turn to join, it gets its own.
    Steer,
}

impl Session {
    /// The state before the first event.
    pub fn new(session_id: SessionId) -> Self {
        Self {
            session_id,
            title: String::new(),
            status: SessionStatus::Idle,
            agent: None,
            schedule_id: None,
            cwd: PathBuf::new(),
            origin_cwd: None,
            transfer: None,
            model: String::new(),
            permission_mode: PermissionMode::Default,
            allowed_tools: Vec::new(),
            archived: false,
            effort: None,
            fast: None,
            max_budget_usd: None,
            created_at_ms: 0,
            updated_at_ms: 0,
            last_seq: 0,
            turn: None,
            last_turn_reason: None,
            last_turn_seq: 0,
            queue: Vec::new(),
            approvals: Vec::new(),
            tasks: Vec::new(),
            goal: None,
            workflow: None,
            usage: Usage::ZERO,
            context_tokens: 0,
            context_window: 0,
        }
    }

    /// Where it was started, even while it is in a worktree.
    pub fn first_cwd(&self) -> &PathBuf {
        self.origin_cwd.as_ref().unwrap_or(&self.cwd)
    }

    /// The session at the top of its tree of agents.
    pub fn root_id(&self) -> &SessionId {
        self.agent.as_ref().map_or(&self.session_id, |agent| &agent.root_id)
    }

    /// Without those that it only shows for its agents.
    pub fn own_approvals(&self) -> impl Iterator<Item = &Approval> {
        let is_own =
            |approval: &&Approval| approval.request.agent.is_some() == self.agent.is_some();
        self.approvals.iter().filter(is_own)
    }

    /// Takes in the next stored event. Live events, and those already included, change nothing.
    pub fn apply(&mut self, event: &Event) {
        let Some(seq) = event.seq.filter(|seq| *seq > self.last_seq) else { return };
        self.last_seq = seq;
        self.updated_at_ms = event.time_ms;
        self.apply_body(&event.body, event.time_ms);
        self.status = match &self.turn {
            Some(turn) if turn.pause.is_some() => SessionStatus::Paused,
            _ if !self.approvals.is_empty() => SessionStatus::Waiting,
            Some(_) => SessionStatus::Running,
            None if !self.queue.is_empty() => SessionStatus::Running,
            None if self.status == SessionStatus::Closed => SessionStatus::Closed,
            None => SessionStatus::Idle,
        };
    }

    fn apply_body(&mut self, body: &EventBody, time_ms: TimeMs) {
        match body {
            EventBody::SessionCreated { cwd, model, permission_mode, allowed_tools, agent } => {
                self.agent.clone_from(agent);
                self.cwd.clone_from(cwd);
                self.model.clone_from(model);
                self.permission_mode = *permission_mode;
                self.allowed_tools.clone_from(allowed_tools);
                self.created_at_ms = time_ms;
            }
            EventBody::SessionUpdated(changes) => self.change(changes.clone()),
            EventBody::SessionMoved { cwd, origin_cwd } => {
                (self.cwd, self.origin_cwd) = (cwd.clone(), origin_cwd.clone());
            }
            EventBody::TransferChanged(change) => self.change_transfer(change.clone()),
            EventBody::SessionClosed => self.status = SessionStatus::Closed,
            EventBody::PromptQueued { prompt_id, mode, content, command, trigger, .. } => {
                let mut text = command.clone().unwrap_or_else(|| plain_text(content));
                let was_scheduled = self.schedule_id.take();
                if let Some(trigger) = trigger {
                    text.insert_str(0, "[scheduled] ");
                    let maker = trigger.has_own_session.then(|| trigger.schedule_id.clone());
                    self.schedule_id = was_scheduled.or(maker);
                }
                let preview = one_line(&text, TITLE_CHARS);
                if self.title.is_empty() && !content.is_empty() {
                    self.title.clone_from(&preview);
                }
                self.archived = false;
                self.queue.push(QueuedPrompt {
                    prompt_id: prompt_id.clone(),
                    mode: *mode,
                    preview,
                });
            }
            EventBody::PromptSteered { prompt_id } => self.dequeue(prompt_id),
            EventBody::TurnStarted { prompt_id } => {
                self.dequeue(prompt_id);
                self.turn = Some(RunningTurn {
                    prompt_id: prompt_id.clone(),
                    started_at_ms: time_ms,
                    interrupting: false,
                    pause: None,
                    calls: Vec::new(),
                });
            }
            EventBody::TurnInterrupting => self.in_turn(|turn| turn.interrupting = true),
            EventBody::TurnPaused(pause) => self.in_turn(|turn| turn.pause = Some(pause.clone())),
            EventBody::TurnResumed => self.in_turn(|turn| turn.pause = None),
            EventBody::TurnCompleted(outcome) => {
                self.dequeue(&outcome.prompt_id);
                if self.turn.take_if(|turn| turn.prompt_id == outcome.prompt_id).is_some() {
                    self.last_turn_reason = Some(outcome.reason);
                    self.last_turn_seq = self.last_seq;
                }
            }
            EventBody::ReplyCompleted(reply) => {
                self.usage += reply.usage;
                self.context_tokens = reply.usage.total_tokens();
                self.context_window = reply.context_window;
            }
            EventBody::ConversationCompacted(compaction) => {
                self.context_tokens = compaction.tokens_after
            }
            EventBody::ConversationCleared => (self.context_tokens, self.goal) = (0, None),
            EventBody::SideCompleted(spend) => self.usage += spend.usage,
            EventBody::ToolStarted { call_id, name, summary, .. } => self.in_turn(|turn| {
                // A read-only call starts a second time after a crash.
                turn.calls.retain(|call| call.call_id != *call_id);
                turn.calls.push(RunningCall {
                    call_id: call_id.clone(),
                    name: name.clone(),
                    summary: summary.clone(),
                    started_at_ms: time_ms,
                });
            }),
            EventBody::ToolCompleted(result) => {
                self.in_turn(|turn| turn.calls.retain(|call| call.call_id != result.call_id));
            }
            EventBody::ApprovalRequested { approval_id, request } => {
                let asker = request.agent.as_ref().map(|agent| &agent.session_id);
                self.approvals.push(Approval {
                    approval_id: approval_id.clone(),
                    session_id: asker.unwrap_or(&self.session_id).clone(),
                    requested_at_ms: time_ms,
                    request: request.clone(),
                })
            }
            EventBody::ApprovalResolved(outcome) => {
                self.approvals.retain(|approval| approval.approval_id != outcome.approval_id);
            }
            EventBody::GoalChanged(change) => self.change_goal(change, time_ms),
            EventBody::WorkflowChanged(change) => change.apply(&mut self.workflow),
            EventBody::AgentReported { status } => {
                self.workflow.iter_mut().for_each(|progress| progress.end(*status));
            }
            EventBody::TaskStarted(task) => self.tasks.push(task.clone()),
            EventBody::TaskCompleted { task_id, .. } => {
                self.tasks.retain(|task| task.task_id != *task_id);
            }
            EventBody::SessionForked { .. } => {
                // The source has paid for the copied replies.
                self.usage = Usage::ZERO;
                self.goal.iter_mut().for_each(|goal| goal.earlier_usd = 0.0);
                self.approvals.clear();
                self.last_turn_seq = 0;
                self.transfer = None;
                self.created_at_ms = time_ms;
                self.archived = false;
                self.status = SessionStatus::Idle;
            }
            EventBody::EnvironmentChanged { .. }
            | EventBody::ToolJudged(_)
            | EventBody::HooksStarted(_)
            | EventBody::HooksCompleted(_)
            | EventBody::HooksUpdated
            | EventBody::RequestUnanswered { .. }
            | EventBody::CallbackRequested { .. }
            | EventBody::CallbackWithdrawn { .. }
            | EventBody::TaskStopping { .. }
            | EventBody::TaskReported { .. }
            | EventBody::AgentMessage(_)
            | EventBody::MessageSent { .. }
            | EventBody::NotesUpdated { .. }
            | EventBody::ToolsSummarized { .. }
            | EventBody::SkillCalled { .. }
            | EventBody::CommandCompleted { .. }
            | EventBody::ConnectionDecided { .. }
            | EventBody::ConversationRewound { .. }
            | EventBody::FilesRewound { .. }
            | EventBody::EpochStarted { .. }
            | EventBody::ContextAdded { .. }
            | EventBody::Notice { .. }
            | EventBody::TextDelta { .. }
            | EventBody::ThinkingDelta { .. }
            | EventBody::BlockCompleted { .. }
            | EventBody::BlocksDropped { .. }
            | EventBody::ToolOutput { .. }
            | EventBody::RequestStatus { .. }
            | EventBody::SessionDeleted
            | EventBody::Unknown => {}
        }
    }

    fn change(&mut self, changes: SessionChanges) {
        fn set<T>(field: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *field = value;
            }
        }
        set(&mut self.title, changes.title);
        set(&mut self.model, changes.model);
        set(&mut self.permission_mode, changes.permission_mode);
        set(&mut self.allowed_tools, changes.allowed_tools);
        set(&mut self.archived, changes.archived);
        self.effort = changes.effort.or(self.effort);
        self.fast = changes.fast.or(self.fast);
        self.max_budget_usd = changes.max_budget_usd.or(self.max_budget_usd);
    }

    fn dequeue(&mut self, prompt_id: &PromptId) {
        self.queue.retain(|prompt| prompt.prompt_id != *prompt_id);
    }

    fn in_turn(&mut self, change: impl FnOnce(&mut RunningTurn)) {
        if let Some(turn) = &mut self.turn {
            change(turn);
        }
    }
}
