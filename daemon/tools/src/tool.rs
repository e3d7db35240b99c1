//! What every tool is to the engine.
//!
//! A call goes through four stages: `prepare` checks the input, the engine asks the policy about
//! [`Call::access`], `preview` runs if a person must approve, and `run` acts. Tools hold no session
//! state. They read it from the [`ToolContext`] and change it by returning [`Effect`]s, which the
//! engine stores with the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use clauded_policy::{Access, SandboxPaths};
use clauded_proto::{
    Answers, BlobId, CallId, Env, SessionId, Spend, Task, TaskId, TaskStatus, ToolDetail,
};
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::process::Processes;

pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// Checks the input and resolves its paths. It must be quick, and must neither act nor reveal
    /// anything about a file, since nothing has been allowed yet.
    fn prepare(&self, input: &Value, context: ToolContext) -> Result<Box<dyn Call>, ToolError>;
}

/// One use of a tool, with valid input.
#[async_trait]
pub trait Call: Send + Sync {
    fn access(&self) -> Access;

    /// The call on one line, for the user, without the tool's name.
    fn summary(&self) -> String;

    fn nature(&self) -> Nature {
        Nature::default()
    }

    /// What would change, for the person who approves. An error spares them the question.
    async fn preview(&self) -> Result<Option<ToolDetail>, ToolError> {
        Ok(None)
    }

    /// For an allowed call with no restraint, while its start is being stored. It must not act, and
    /// the call may still be dropped.
    fn get_ready(&mut self) {}

    /// Acts. The engine always awaits the result, also after it has cancelled.
    async fn run(self: Box<Self>, control: Control) -> Result<ToolOutput, ToolError>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct ToolSpec {
    pub name: String,
    /// For the model.
    pub description: String,
    pub input_schema: Value,
    /// Text past this many characters is stored, and the model gets a part and a path. `None` is
    /// for a tool that bounds its own output, since storing it would only lead to reading it again.
    pub result_cap: Option<usize>,
    /// Whether a failed call cancels the reply's later calls of this tool, which may build on it.
    pub failure_cancels_siblings: bool,
    /// Whether few turns need it, so that the model at first gets only its name.
    pub is_deferred: bool,
    /// Words by which ToolSearch finds it, beside those of its name and description.
    pub search_hint: String,
}

impl ToolSpec {
    pub fn new(name: &str, description: &str, input_schema: Value) -> Self {
        Self {
            name: name.to_owned(),
            description: description.trim().to_owned(),
            input_schema,
            result_cap: None,
            failure_cancels_siblings: false,
            is_deferred: false,
            search_hint: String::new(),
        }
    }

    pub fn capped(self, chars: usize) -> Self {
        Self { result_cap: Some(chars), ..self }
    }

    pub fn deferred(self) -> Self {
        Self { is_deferred: true, ..self }
    }

    pub fn hinted(self, words: &str) -> Self {
        Self { search_hint: words.to_owned(), ..self }
    }
}

/// The spec of a tool whose description and schema are files in `config/tools`.
#[macro_export]
macro_rules! tool_spec {
    ($name:literal) => {
        $crate::ToolSpec::new(
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/config/tools/", $name, ".md")),
            // The scripted model refuses a request with a null schema, so the default is never used.
            serde_json::from_str(include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/config/tools/",
                $name,
                ".json"
            )))
            .unwrap_or_default(),
        )
    };
}

/// How a call may be scheduled. The default is the cautious one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Nature {
    /// It changes nothing, so it may start before its reply is stored, and run again after a crash.
    pub read_only: bool,
    /// It may run beside other calls that say so.
    pub parallel_safe: bool,
    /// It discards something whole, which the person who approves is told.
    pub destructive: bool,
}

/// The session as it is when a call is prepared. Cheap to clone.
#[derive(Clone)]
pub struct ToolContext {
    pub session_id: SessionId,
    /// The session at the top of its tree of agents, which is itself unless an agent started it.
    pub root_id: SessionId,
    /// What the others in its tree call it, if it is an agent.
    pub agent_name: Option<String>,
    pub call_id: CallId,
    /// The session's directory, with links resolved.
    pub project: PathBuf,
    /// Where the last command left the shell. Relative paths start here. It may no longer exist.
    pub cwd: PathBuf,
    /// The whole environment of commands. It holds no provider key.
    pub env: Arc<Env>,
    /// For spools. It may not exist yet, and it is removed with the session.
    pub session_folder: PathBuf,
    /// Searches leave this directory out, unless they start inside `session_folder`.
    pub daemon_home: PathBuf,
    /// By resolved path, the hash of each file's content when this session last read or wrote it.
    pub seen_files: Arc<BTreeMap<PathBuf, BlobId>>,
    /// The session's running tasks.
    pub tasks: BTreeMap<TaskId, TaskHandle>,
    pub processes: Arc<Processes>,
}

/// What a running call gets from the engine.
pub struct Control {
    /// Asks the call to stop. One that is about to finish a write does so first.
    pub cancel: CancellationToken,
    /// Asks a command to go on as a background task. Other tools ignore it.
    pub detach: CancellationToken,
    /// Takes the latest lines of output, for clients to show while the call runs.
    pub progress: Box<dyn Fn(String) + Send + Sync>,
    /// Each asks a command for all that it has printed so far. Other tools ignore them.
    pub peeks: Option<Mutex<mpsc::Receiver<Peek>>>,
    /// From the approval, if the call asked questions.
    pub answers: Answers,
    /// What the policy wants a command to run under. Other tools ignore it.
    pub restraint: Restraint,
    /// The session's variables that this command does not get.
    pub withheld: Vec<String>,
    /// Whether a rule keeps a file from searches, given its resolved path. `None` hides nothing.
    pub is_hidden: Option<Arc<IsHidden>>,
}

pub type Peek = oneshot::Sender<String>;

pub type IsHidden = dyn Fn(&Path) -> bool + Send + Sync;

#[derive(Default)]
pub enum Restraint {
    #[default]
    None,
    /// No writing and no network.
    ReadOnly,
    Sandbox(Box<Sandbox>),
}

pub struct Sandbox {
    pub paths: SandboxPaths,
    pub allows_unix_sockets: bool,
    /// Decides on a host and port, and may wait for a person. The error is the reason for a no.
    /// Dropping the future withdraws the question.
    pub may_connect: Arc<MayConnect>,
}

pub type MayConnect = dyn Fn(String, u16) -> BoxFuture<'static, Result<(), String>> + Send + Sync;

#[derive(Default)]
pub struct ToolOutput {
    pub text: String,
    /// The part of `text` to show if that is too large. The default is its start and its end.
    pub excerpt: Option<String>,
    /// They follow the text.
    pub media: Vec<MediaFile>,
    /// It ran and failed, as a command with a non-zero status does.
    pub is_error: bool,
    pub detail: Option<ToolDetail>,
    /// For hooks and the Agent SDKs: what they expect of the result, and `text` does not tell.
    pub fields: serde_json::Value,
    pub effects: Vec<Effect>,
    pub background: Option<BackgroundTask>,
}

/// An image or a PDF that a provider will accept.
#[derive(Debug, Clone, PartialEq)]
pub struct MediaFile {
    pub media_type: &'static str,
    pub bytes: Bytes,
}

/// A change to the session's state. Paths are resolved, and hashes are BLAKE3 in hex.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    FileRead {
        path: PathBuf,
        hash: BlobId,
    },
    /// `before` is the whole earlier content, or `None` for a new file.
    FileWritten {
        path: PathBuf,
        hash: BlobId,
        before: Option<Bytes>,
        after: Bytes,
    },
    CwdChanged(PathBuf),
    /// The model gets this deferred tool whole from now on.
    ToolLoaded(ToolSpec),
    /// The whole session works in `cwd` from now on. `origin` is where it would go back to.
    Moved {
        cwd: PathBuf,
        origin: Option<PathBuf>,
    },
    /// A message for the user.
    UserTold(String),
    /// The call made a request to a model.
    Spent(Spend),
    /// The conversation now holds what this key names, and need not be told it again.
    Shown(String),
}

/// Work that outlives its call. The engine drives `work`, and stores how it ended.
pub struct BackgroundTask {
    pub task: Task,
    /// Makes `work` end soon.
    pub stop: CancellationToken,
    pub work: BoxFuture<'static, TaskEnd>,
    /// For the engine to pass on while it runs.
    pub lines: Option<crate::Lines>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TaskEnd {
    pub status: TaskStatus,
    /// A sentence or two for the model and the user: how it ended, and whether output was lost.
    pub summary: String,
}

#[derive(Debug, Clone)]
pub struct TaskHandle {
    pub stop: CancellationToken,
    /// The engine cancels this once the task's work has returned.
    pub ended: CancellationToken,
}

/// Why a call could not do its work. The model reads the message, so it names the way out.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("Invalid input: {0}")]
    InvalidInput(String),
    #[error("{0}")]
    Failed(String),
}

impl ToolError {
    /// For a call that had changed nothing.
    pub fn cancelled() -> Self {
        Self::Failed("Cancelled before it finished.".into())
    }
}
