//! The stored form of events. It is private, and each record has exactly one view on the wire.
//!
//! A change here, or to a type that a record or snapshot holds, changes the database's format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clauded_model::{Api, BaseUrl, ModelReply, Pins};
use clauded_policy::Access;
use clauded_proto::{
    ApprovalId, ApprovalOutcome, ApprovalRequest, BlobId, CacheMiss, CallId, Compaction,
    Confinement, ContentBlock, EpochReason, Judgement, Pause, PermissionMode, PromptId, PromptMode,
    Purpose, RequestCause, Ruling, SessionChanges, SessionId, Spend, Task, TaskId, TaskStatus,
    TimeMs, ToolResult, TurnEnd, TurnOutcome,
};
use clauded_settings::Sources;
use clauded_store::{EventRow, Mark};
use serde::{Deserialize, Serialize};

use super::family::AgentRecord;
use super::run_options::{RunOptions, StandIn};
use super::sent::Sent;
use super::skills::{SkillUse, TurnSkills};
use crate::EngineError;
use crate::agents::role::{Member, Role};
use crate::notes::Note;
use crate::slash::Invocation;

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Created {
        cwd: PathBuf,
        model: String,
        permission_mode: PermissionMode,
        allowed_tools: Vec<String>,
        setup: Setup,
        env: StoredEnv,
    },
    Updated(SessionChanges),
    SetupChanged(Setup),
    /// Into a worktree, or out of one.
    Moved {
        cwd: PathBuf,
        origin: Option<PathBuf>,
    },
    /// All that is wrong with the settings now. The user has been told of the `known` part.
    SettingsChecked {
        known: Vec<String>,
        new: Vec<String>,
    },
    Closed,
    EnvChanged(StoredEnv),
    /// A restart lost the values of the secret variables.
    VariablesLost {
        names: Vec<String>,
    },
    Forked {
        source: SessionId,
        source_folder: PathBuf,
        folder: PathBuf,
    },
    /// An arrival has a snapshot, which holds the state that the session was given here.
    Transfer {
        change: clauded_proto::TransferChange,
        snapshot: Option<BlobId>,
    },
    /// The conversation that follows comes from this transcript, and has no epoch yet.
    Imported {
        path: String,
    },
    /// What was said on a branch of that transcript that was left. It is only shown and searched.
    Aside {
        text: String,
    },
    /// It drops all thinking. `snapshot` holds the state to which it applies, if more has changed.
    EpochStarted {
        reason: EpochReason,
        epoch: Epoch,
        snapshot: Option<BlobId>,
    },
    ConversationRewound {
        to_seq: u64,
        snapshot: BlobId,
        files_kept: bool,
    },
    FilesRewound {
        to_seq: u64,
        changes: Vec<FileWrite>,
        conversation_kept: bool,
    },

    Compacted {
        compaction: Compaction,
        snapshot: BlobId,
    },
    CompactionFailed {
        cause: String,
    },
    /// The latest prompt is too long by itself, and leaves the conversation.
    PromptDropped,
    /// The provider refused the request as too long. It may have named the window.
    Overflowed {
        tokens: u64,
        window: Option<u64>,
    },
    Cleared {
        snapshot: BlobId,
    },
    NotesUpdated {
        text: String,
        messages: usize,
    },
    ToolsSummarized {
        call_ids: Vec<CallId>,
        text: String,
    },
    CommandCompleted {
        prompt_id: PromptId,
        text: String,
    },

    Queued(Prompt),
    Steered {
        prompt_id: PromptId,
        /// The model gets it only once hooks have let it pass.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_held: bool,
    },
    TurnStarted {
        prompt_id: PromptId,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_held: bool,
    },
    /// Stored before anything is cancelled, so that a crash can't bring the turn back.
    TurnStopping(Ending),
    TurnPaused(Pause),
    TurnResumed,
    /// A turn whose call was deferred goes on, for another run.
    TurnTakenOver(Box<TurnOptions>),
    /// The daemon stopped in good order during the turn.
    TurnSuspended,
    /// The turn goes on in a new actor.
    TurnRecovered {
        crashed: bool,
    },
    TurnCompleted(TurnOutcome),

    Told(Note),
    /// A client vouches that the model knows this content.
    FileSeen {
        path: PathBuf,
        hash: BlobId,
    },
    Spent(Spend),
    Replied {
        exchange: Exchanged,
        reply: ModelReply,
    },
    /// With no error, it was interrupted.
    Unanswered {
        model: String,
        sent: Box<Sent>,
        error: Option<String>,
    },
    CallStarted {
        call_id: CallId,
        name: String,
        summary: String,
        ruling: Ruling,
        read_only: bool,
    },
    CallCompleted {
        result: ToolResult,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        effects: Vec<CallEffect>,
    },
    Judged(Judgement),
    Hooks(Box<super::hooks::HookRecord>),
    ConnectionDecided {
        call_id: CallId,
        host: String,
        ruling: Ruling,
    },
    Asked {
        approval_id: ApprovalId,
        request: ApprovalRequest,
        shown: Shown,
        parallel_safe: bool,
    },
    Answered(ApprovalOutcome),
    CalledBack {
        callback_id: clauded_proto::CallbackId,
        client_id: clauded_proto::ClientId,
        callback: clauded_proto::Callback,
    },
    CallbackWithdrawn {
        callback_id: clauded_proto::CallbackId,
    },

    SkillCalled(Box<SkillUse>),
    Agent(AgentRecord),
    Workflow(clauded_proto::WorkflowChange),
    Goal(clauded_proto::GoalChange),
    TaskStarted(Task),
    TaskCompleted {
        task_id: TaskId,
        status: TaskStatus,
        summary: String,
        /// The model must hear of it, if need be in a turn of its own.
        #[serde(default)]
        wakes: bool,
    },
    /// `from` names the agent, in its root's log.
    UserTold {
        from: Option<String>,
        text: String,
    },
    Notice {
        text: String,
    },
}

/// The parameters of a session that clients don't see in its state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    /// `None` offers every tool, also those of later versions.
    pub(crate) tools: Option<Vec<String>>,
    pub(crate) disallowed_tools: Vec<String>,
    pub(crate) system_prompt: Option<String>,
    pub(crate) append_system_prompt: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) output_schema: Option<crate::structured::OutputSchema>,
    pub(crate) fallback_model: Option<String>,
    pub(crate) sources: Sources,
    /// Those of the skills that were used, which tools may read. The latest comes last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) skill_folders: Vec<PathBuf>,
    pub(crate) directories: Vec<PathBuf>,
    pub(crate) sandbox: bool,
    #[serde(default)]
    pub(crate) mcp: clauded_proto::McpSetup,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) client: Option<Box<clauded_proto::ClientSetup>>,
    /// A client has joined the session, so not all of its set-up is a client's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) was_joined: bool,
    /// The session's own mode, while the present one is its client's choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) own_mode: Option<PermissionMode>,
    #[serde(default, skip_serializing_if = "clauded_proto::RequestOptions::is_plain")]
    pub(crate) request_options: clauded_proto::RequestOptions,
    /// Those of the script or program that has the session between turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<std::sync::Arc<RunOptions>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stand_in: Option<Box<StandIn>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) agent_teams: bool,
    /// Agent types that came as a parameter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) agents: Option<std::sync::Arc<serde_json::Map<String, serde_json::Value>>>,
    #[serde(default, skip_serializing_if = "Role::is_plain")]
    pub(crate) role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) member: Option<Box<Member>>,
}

/// What there is to know of a request beside its reply.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Exchanged {
    pub(crate) model: String,
    pub(crate) cause: RequestCause,
    pub(crate) duration_ms: u64,
    pub(crate) window: u64,
    pub(crate) input_cost_usd: Option<f64>,
    /// The effort and speed, unless they were the model's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) tuning: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cache_miss: Option<CacheMiss>,
    /// An imported reply has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sent: Option<Box<Sent>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_display: bool,
}

/// What a person was asked about, as far as it can change before the call runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shown {
    /// With links resolved.
    path: Option<String>,
    confinement: Option<Confinement>,
}

/// All of an environment that may be written down.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredEnv {
    /// The variables that don't look secret, as JSON.
    pub(crate) plain: BlobId,
    pub(crate) secret_names: Vec<String>,
    pub(crate) access: Box<ProviderAccess>,
    /// With none, the daemon's own variables decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) telemetry: Option<Box<crate::telemetry::StoredTelemetry>>,
}

/// A session's own endpoint, and how its keys are found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProviderAccess {
    pub(crate) base_url: BaseUrl,
    #[serde(default, skip_serializing_if = "Api::is_messages")]
    pub(crate) api: Api,
    pub(crate) key: KeyRef,
    /// If credentials come from a cloud's chain, the plain variables that steer it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) chain: Option<clauded_proto::Env>,
    /// The fingerprint of the custom headers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) headers: Option<String>,
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub(crate) pins: Pins,
    /// The fingerprint of its key for each provider of the config.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) named_keys: BTreeMap<String, String>,
    /// All that the config has named in its time, so that one which is gone can be missed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) providers: Vec<String>,
}

/// Fingerprints are salted, and cover the endpoint too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyRef {
    None,
    /// The fingerprint of a key.
    Key(String),
    /// The fingerprint of an `apiKeyHelper` command, whose keys may rotate.
    Helper(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub(crate) model: String,
    /// The API and the address that its requests go to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) route: String,
    /// The tools and the system prompt, as they are sent.
    pub(crate) prefix: BlobId,
    pub(crate) prefix_tokens: u64,
    /// [`Setup::prefix_key`] of the set-up that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) made_from: Option<BlobId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub(crate) id: PromptId,
    pub(crate) mode: PromptMode,
    pub(crate) content: Vec<ContentBlock>,
    pub(crate) options: TurnOptions,
    /// The slash command that it came from.
    pub(crate) typed: Option<String>,
    /// The paired device that sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) device: Option<String>,
    /// For its own turn, if it came while another ran.
    pub(crate) env: Option<StoredEnv>,
}

impl Prompt {
    /// Whether hooks may see it before the model does.
    pub(crate) fn is_for_hooks(&self) -> bool {
        !self.content.is_empty() && !self.options.is_delegated
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct TurnOptions {
    /// The turn runs this, and makes no request for a reply.
    pub(crate) command: Option<Invocation>,
    #[serde(default, skip_serializing_if = "TurnSkills::is_empty")]
    pub(crate) skills: TurnSkills,
    /// The prompt is this command of an MCP server, which the turn has that server expand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mcp_prompt: Option<String>,
    /// It is set when the model gets the prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) goal: Option<Box<clauded_proto::GoalTerms>>,
    pub(crate) max_turns: Option<u32>,
    pub(crate) max_budget_usd: Option<f64>,
    /// What earlier turns have used of that budget, for a turn that continues a prompt's work.
    #[serde(default)]
    pub(crate) spent_usd: f64,
    pub(crate) headless: bool,
    /// Though it is headless.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) answers_approvals: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) pauses_on_failure: bool,
    /// It comes from another agent, and not from the user.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_delegated: bool,
    /// The span that its turn goes under: a caller's, or that of the agent which hands it the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trace: Option<Box<crate::trace::Link>>,
    /// A schedule sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trigger: Option<Box<crate::schedules::Trigger>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<std::sync::Arc<RunOptions>>,
    pub(crate) permission_mode: Option<PermissionMode>,
    pub(crate) allowed_tools: Vec<String>,
    pub(crate) disallowed_tools: Vec<String>,
    pub(crate) directories: Vec<PathBuf>,
    pub(crate) sandbox: bool,
    pub(crate) fallback_model: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) reason: TurnEnd,
    pub(crate) error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallEffect {
    Read {
        path: PathBuf,
        hash: BlobId,
    },
    Wrote(FileWrite),
    /// By the call's hooks, so the model has not seen it.
    Reworked(FileWrite),
    Cwd(PathBuf),
    /// `definition` is as it is sent, if the result refers to the tool.
    Loaded {
        name: String,
        definition: Option<String>,
    },
    Shown(String),
}

/// `None` stands for no file. `before` is a stored blob, and `after` only a hash.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FileWrite {
    pub(crate) path: PathBuf,
    pub(crate) before: Option<BlobId>,
    pub(crate) after: Option<BlobId>,
}

impl Setup {
    /// Whether the session may have this tool at all. `mcp__git` and `mcp__git__*` name all of
    /// that server's tools, and `mcp__*` those of every server.
    pub(crate) fn offers(&self, tool_name: &str) -> bool {
        let names = |entry: &String| match tool_name.strip_prefix(entry.trim_end_matches('*')) {
            Some("") => true,
            Some(rest) if entry.starts_with("mcp__") => {
                entry.ends_with('*') || rest.starts_with("__")
            }
            _ => false,
        };
        !(self.sources.is_bare && tool_name == "Skill")
            && self.role_offers(tool_name)
            && self.tools.as_ref().is_none_or(|only| only.iter().any(names))
    }
}

impl TurnOptions {
    pub(crate) fn has_nobody_to_ask(&self) -> bool {
        self.headless && !self.answers_approvals
    }
}

impl Shown {
    pub(crate) fn new(access: &Access, confinement: Option<Confinement>) -> Self {
        let path = match access {
            Access::Read(target) | Access::Write(target) => Some(&target.resolved),
            Access::Command(command) => Some(&command.cwd),
            _ => None,
        };
        Self { path: path.map(|path| path.to_string_lossy().into_owned()), confinement }
    }
}

impl Ending {
    pub(crate) const COMPLETED: Self = Self { reason: TurnEnd::Completed, error: None };
    pub(crate) const INTERRUPTED: Self = Self { reason: TurnEnd::Interrupted, error: None };

    pub(crate) fn failed(reason: TurnEnd, error: impl Into<String>) -> Self {
        Self { reason, error: Some(error.into()) }
    }

    pub(crate) fn panicked() -> Self {
        let error = "a fault in the daemon ended this turn; `claudectl daemon logs` has the details, \
                     and the session can take a new prompt";
        Self::failed(TurnEnd::InternalError, error)
    }
}

impl Record {
    pub(crate) fn from_row(row: &EventRow) -> Result<Self, EngineError> {
        if row.version != FORMAT_VERSION {
            return Err(EngineError::damaged(format_args!("an event has format {}", row.version)));
        }
        Ok(serde_json::from_str(&row.payload)?)
    }

    pub(crate) fn to_row(&self, seq: u64, time_ms: TimeMs) -> Result<EventRow, EngineError> {
        let mark = match self {
            _ if self.snapshot().is_some() => Mark::Snapshot,
            Self::Queued(_) | Self::Replied { .. } | Self::Aside { .. } => Mark::Searchable,
            _ => Mark::None,
        };
        let payload = serde_json::to_string(self)?;
        Ok(EventRow { seq, time_ms, mark, version: FORMAT_VERSION, payload })
    }

    pub(crate) fn snapshot(&self) -> Option<&BlobId> {
        match self {
            Self::EpochStarted { snapshot, .. } | Self::Transfer { snapshot, .. } => {
                snapshot.as_ref()
            }
            Self::ConversationRewound { snapshot, .. }
            | Self::Compacted { snapshot, .. }
            | Self::Cleared { snapshot } => Some(snapshot),
            _ => None,
        }
    }

    pub(crate) fn snapshot_mut(&mut self) -> Option<&mut BlobId> {
        match self {
            Self::EpochStarted { snapshot, .. } | Self::Transfer { snapshot, .. } => {
                snapshot.as_mut()
            }
            Self::ConversationRewound { snapshot, .. }
            | Self::Compacted { snapshot, .. }
            | Self::Cleared { snapshot } => Some(snapshot),
            _ => None,
        }
    }

    pub(crate) fn spend(&self) -> Option<Spend> {
        match self {
            Self::Spent(spend) => Some(spend.clone()),
            Self::Replied { exchange, reply } => Some(Spend {
                purpose: Purpose::Conversation,
                model: exchange.model.clone(),
                usage: reply.usage,
                web_searches: 0,
                context_window: exchange.window,
                max_output_tokens: exchange.sent.as_ref().map(|sent| sent.dials.max_tokens),
                period: None,
                served_by: None,
            }),
            _ => None,
        }
    }

    pub(crate) fn file_writes(&self) -> Vec<&FileWrite> {
        match self {
            Self::FilesRewound { changes, .. } => changes.iter().collect(),
            Self::CallCompleted { effects, .. } => {
                effects.iter().filter_map(CallEffect::write).collect()
            }
            Self::Hooks(record) => record.effects().iter().filter_map(CallEffect::write).collect(),
            _ => Vec::new(),
        }
    }
}

impl CallEffect {
    fn write(&self) -> Option<&FileWrite> {
        if let Self::Wrote(write) | Self::Reworked(write) = self { Some(write) } else { None }
    }
}
