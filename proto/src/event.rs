//! What a session tells its subscribers.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Agent, AgentMessage, Answers, ApprovalId, ApprovalRequest, BlockId, CallId, Compaction,
    ContentBlock, Effort, Judgement, Pause, PermissionMode, PromptId, PromptMode, Reply,
    ReplyBlock, RequestStatus, Resolution, Ruling, Session, SessionId, Spend, Task, TaskId,
    TaskStatus, TimeMs, ToolResult, TurnOutcome,
};

/// One thing that happened in a session.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    #[serde(flatten)]
    pub body: EventBody,
    pub session_id: SessionId,
    /// 1, 2, 3, … without gaps for stored events. Live events omit the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    pub time_ms: TimeMs,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum EventBody {
    /// Always the first event.
    #[serde(rename = "session.created")]
    SessionCreated {
        cwd: PathBuf,
        model: String,
        permission_mode: PermissionMode,
        allowed_tools: Vec<String>,
        /// Present when another session started this one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        agent: Option<Box<Agent>>,
    },
    /// Holds only what changed.
    #[serde(rename = "session.updated")]
    SessionUpdated(SessionChanges),
    /// It works in another directory. `originCwd` is where it was before it entered a worktree,
    /// and null once it is back there.
    #[serde(rename = "session.moved")]
    SessionMoved { cwd: PathBuf, origin_cwd: Option<PathBuf> },
    /// Its processes have ended. A later prompt opens it again.
    #[serde(rename = "session.closed")]
    SessionClosed,
    /// A client brought other variables or another key. Values are never shown.
    #[serde(rename = "environment.changed")]
    EnvironmentChanged { endpoint: String },
    /// The events before this one were copied from another session.
    #[serde(rename = "session.forked")]
    SessionForked { source_session_id: SessionId },
    /// A step of a move to another daemon, or from one.
    #[serde(rename = "transfer.changed")]
    TransferChanged(crate::TransferChange),
    /// The model's view goes back to how it was after `toSeq`. The events between stay in the log.
    #[serde(rename = "conversation.rewound")]
    ConversationRewound { to_seq: u64 },
    /// These files are put back to how they were after `toSeq`.
    #[serde(rename = "files.rewound")]
    FilesRewound { to_seq: u64, paths: Vec<PathBuf> },
    /// It starts a new epoch too.
    #[serde(rename = "conversation.compacted")]
    ConversationCompacted(Compaction),
    /// The model starts afresh. The events before stay in the log.
    #[serde(rename = "conversation.cleared")]
    ConversationCleared,
    /// The running account that a compaction may use. Only with `sessionNotes` in the settings.
    #[serde(rename = "notes.updated")]
    NotesUpdated { text: String },
    /// What a reply's calls did, in a line. Only with `toolSummaries` in the settings.
    #[serde(rename = "tools.summarized")]
    ToolsSummarized { call_ids: Vec<CallId>, text: String },
    /// A slash command's output, as plain text. Its `turn.completed` follows.
    #[serde(rename = "command.completed")]
    CommandCompleted { prompt_id: PromptId, text: String },
    /// From here on, requests have a new prefix.
    #[serde(rename = "epoch.started")]
    EpochStarted { reason: EpochReason, model: String },

    #[serde(rename = "prompt.queued")]
    PromptQueued {
        prompt_id: PromptId,
        mode: PromptMode,
        content: Vec<ContentBlock>,
        /// The slash command that was typed. `content` is then what it sends to the model, if anything.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        command: Option<String>,
        /// Present when a schedule sent it. `command` then holds the schedule's prompt.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trigger: Option<Box<crate::PromptTrigger>>,
        /// The name of the paired device that sent it. Absent for the owner.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        device: Option<String>,
    },
    /// A steering prompt joined the running turn, and gets no turn of its own.
    #[serde(rename = "prompt.steered")]
    PromptSteered { prompt_id: PromptId },
    #[serde(rename = "turn.started")]
    TurnStarted { prompt_id: PromptId },
    /// The turn is being stopped. `turn.completed` follows once its calls have ended.
    #[serde(rename = "turn.interrupting")]
    TurnInterrupting,
    /// The turn waits for `session/continue`.
    #[serde(rename = "turn.paused")]
    TurnPaused(Pause),
    #[serde(rename = "turn.resumed")]
    TurnResumed,
    #[serde(rename = "turn.completed")]
    TurnCompleted(TurnOutcome),

    /// Text that the daemon told the model, as it was sent.
    #[serde(rename = "context.added")]
    ContextAdded { kind: ContextKind, text: String },
    /// One reply of the model. It ends all of its blocks.
    #[serde(rename = "reply.completed")]
    ReplyCompleted(Reply),
    /// A request of the conversation has ended with no reply. With no `error`, it was interrupted.
    #[serde(rename = "request.unanswered")]
    RequestUnanswered { model: String, attempts: u32, error: Option<String> },
    /// A side request has been answered, and counts towards the cost.
    #[serde(rename = "side.completed")]
    SideCompleted(Spend),
    /// The call was allowed, for the given reason, and may act from now on.
    #[serde(rename = "tool.started")]
    ToolStarted { call_id: CallId, name: String, summary: String, ruling: Ruling },
    /// Auto mode's judge has looked at a call. Its verdict is `ask` if it could not decide.
    #[serde(rename = "tool.judged")]
    ToolJudged(Judgement),
    #[serde(rename = "hooks.started")]
    HooksStarted(crate::HooksStarted),
    #[serde(rename = "hooks.completed")]
    HooksCompleted(crate::HooksCompleted),
    /// The files that hooks watch have changed, or an agent has inherited hooks.
    #[serde(rename = "hooks.updated")]
    HooksUpdated,
    /// A sandboxed command asked for a host, and did not have to wait for a person.
    #[serde(rename = "connection.decided")]
    ConnectionDecided { call_id: CallId, host: String, ruling: Ruling },
    /// Every call gets one, also a call that never started.
    #[serde(rename = "tool.completed")]
    ToolCompleted(ToolResult),
    #[serde(rename = "approval.requested")]
    ApprovalRequested {
        approval_id: ApprovalId,
        #[serde(flatten)]
        request: ApprovalRequest,
    },
    #[serde(rename = "approval.resolved")]
    ApprovalResolved(ApprovalOutcome),
    /// For that client alone, which calls `callback/answer`. Those of agents are in the root's stream.
    #[serde(rename = "callback.requested")]
    CallbackRequested {
        callback_id: crate::CallbackId,
        client_id: crate::ClientId,
        callback: crate::Callback,
    },
    /// Its answer is no longer wanted.
    #[serde(rename = "callback.withdrawn")]
    CallbackWithdrawn { callback_id: crate::CallbackId },
    /// The model has called a skill, or an agent starts with it. Its commands follow as calls, and then its text.
    #[serde(rename = "skill.called")]
    SkillCalled { call_id: CallId, name: String },
    #[serde(rename = "task.started")]
    TaskStarted(Task),
    /// In the session of a workflow's run.
    #[serde(rename = "workflow.changed")]
    WorkflowChanged(crate::WorkflowChange),
    #[serde(rename = "goal.changed")]
    GoalChanged(crate::GoalChange),
    /// An agent was told to stop. Its `task.completed` follows.
    #[serde(rename = "task.stopping")]
    TaskStopping { task_id: TaskId },
    /// An agent has ended a turn, and stays: it is a teammate, or it has a message to read.
    #[serde(rename = "task.reported")]
    TaskReported { task_id: TaskId, status: TaskStatus, summary: String },
    /// The model's message for the user. An agent's is in its root's stream too, with its name.
    #[serde(rename = "message.sent")]
    MessageSent { from: Option<String>, text: String },
    /// A message for this session, or for an agent that it started.
    #[serde(rename = "agent.message")]
    AgentMessage(AgentMessage),
    /// This agent has handed its report to its parent.
    #[serde(rename = "agent.reported")]
    AgentReported { status: TaskStatus },
    #[serde(rename = "task.completed")]
    TaskCompleted { task_id: TaskId, status: TaskStatus, summary: String },
    /// Something that the user should know. It is live only when it says that storing fails.
    #[serde(rename = "notice")]
    Notice { text: String },

    /// Live. `offset` counts the UTF-8 bytes of the block that came before `text`.
    #[serde(rename = "text.delta")]
    TextDelta { block_id: BlockId, offset: usize, text: String },
    /// Live, like `text.delta`.
    #[serde(rename = "thinking.delta")]
    ThinkingDelta { block_id: BlockId, offset: usize, text: String },
    /// Live: a block is whole while its reply still streams. `reply.completed` repeats it.
    #[serde(rename = "block.completed")]
    BlockCompleted { request_id: Option<String>, block: ReplyBlock },
    /// Live: these blocks were streamed but will never be stored.
    #[serde(rename = "blocks.dropped")]
    BlocksDropped { block_ids: Vec<BlockId> },
    /// Live: the latest lines of a running call. Each replaces the one before.
    #[serde(rename = "tool.output")]
    ToolOutput { call_id: CallId, tail: String },
    /// Live: what the model request is doing now, or null between requests.
    #[serde(rename = "request.status")]
    RequestStatus { status: Option<RequestStatus> },
    /// Live, and the last event of the subscription.
    #[serde(rename = "session.deleted")]
    SessionDeleted,

    /// A type from a newer daemon. Clients ignore it.
    #[serde(other, rename = "unknown")]
    #[schemars(skip)]
    Unknown,
}

/// What `daemon/subscribe` reports. A slow client gets only each session's latest state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum DaemonEvent {
    #[serde(rename = "session.changed")]
    SessionChanged { session_id: SessionId, session: Box<Session> },
    #[serde(rename = "session.deleted")]
    SessionDeleted { session_id: SessionId },
    #[serde(other, rename = "unknown")]
    #[schemars(skip)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionChanges {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<PermissionMode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_tools: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archived: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fast: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_budget_usd: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EpochReason {
    /// The session's first request.
    Start,
    ModelSwitch,
    /// The model stayed overloaded, and the fallback model or the user's choice finishes the turn.
    Fallback,
    /// The provider refused images or documents, and placeholders stand for them now.
    MediaRemoved,
    /// The provider refused earlier thinking.
    ThinkingRejected,
    /// The model needs a tool that could not be added behind the prefix.
    ToolsChanged,
    /// The provider refused references to deferred tools.
    ReferencesRefused,
    /// `/output-style` changed the system prompt.
    OutputStyle,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ContextKind {
    /// Directory, platform and git state.
    Environment,
    /// CLAUDE.md, AGENTS.md, a rule, or what one of them imports.
    Instructions,
    /// A file or directory that a prompt named with `@`.
    Mention,
    /// A command that the user ran, and its output.
    Shell,
    /// What an MCP server offers, or one of its prompts.
    Mcp,
    /// Files are no longer as the model saw them.
    FilesChanged,
    /// What a language server newly finds wrong after an edit, on lines that start with `- `.
    Diagnostics,
    Date,
    /// The last turn was interrupted.
    Interrupted,
    /// The last reply was cut off.
    Continue,
    /// The model stopped without its structured output.
    OutputWanted,
    /// Background work ended.
    Task,
    /// Another agent's message.
    Message,
    /// The agent types that there are, or what it means to be this agent.
    Agents,
    /// What a monitor has printed, on lines that start with `- `.
    Monitor,
    /// A restart lost secret variables.
    LostVariables,
    /// The session was forked or rewound.
    History,
    /// What stands for the messages that a compaction took out.
    Summary,
    /// The skills that there are, or those that have changed.
    Skills,
    /// The text of a skill that was used, or why it could not be.
    Skill,
    /// A file, a skill or a plan that a compaction carried over.
    Restored,
    /// What a hook printed for the model, or its reason for objecting.
    Hook,
    /// A goal that was set or withdrawn, or why it is not met yet.
    Goal,
    PlanModeBegan,
    PlanModeEnded,
    /// The index of the notes in memory, or a note that a prompt brought up.
    Memory,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalOutcome {
    pub approval_id: ApprovalId,
    pub decision: Resolution,
    /// The name of the paired device that answered. Absent for the owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "Answers::is_empty")]
    pub answers: Answers,
    /// What the call runs with, in place of the model's input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// The plan as the user edited it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// The mode in which an approved plan is carried out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<PermissionMode>,
    /// Present when that mode lasts only as long as this client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_id: Option<crate::ClientId>,
}
