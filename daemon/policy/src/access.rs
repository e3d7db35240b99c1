//! What a call would touch, as its tool describes it.

use std::path::PathBuf;

use clauded_proto::Question;

/// What a call would touch.
#[derive(Debug, Clone, PartialEq)]
pub enum Access {
    /// A file, or everything under a directory.
    Read(Target),
    Write(Target),
    /// A shell command, which may do anything.
    Command(Command),
    /// A connection out of the sandbox.
    Network {
        host: String,
        port: u16,
    },
    /// A page on the web.
    Page {
        host: String,
        /// The host is this machine, or an address on its own network.
        is_private: bool,
    },
    /// A search by the provider.
    WebSearch,
    /// The switch to plan mode.
    EnterPlan,
    /// Making or removing a worktree, which changes the repository and none of the user's files.
    Worktree,
    /// The user's approval of this plan, which ends plan mode.
    ExitPlan(String),
    /// Answers from the user.
    Question(Vec<Question>),
    /// Something of an MCP server's.
    Mcp(McpAccess),
    /// The start of an agent, whose own calls are each decided in turn.
    Agent,
    /// A script that starts agents, with its name if it is a saved one.
    Workflow(Option<String>),
    /// The loading of a skill that allows tools or adds hooks.
    Skill {
        name: String,
        /// Completes "the skill …".
        grants: String,
    },
    /// A message to a session outside this one's tree of agents.
    OtherSession,
    /// A message to a session on another machine.
    OtherMachine,
    /// Work that goes on in other sessions, also after this one has closed.
    Routine,
    /// Only the session's own state, such as its tasks.
    Session,
}

#[derive(Debug, Clone, PartialEq)]
pub enum McpAccess {
    Tool {
        /// Rules may name it so, also where the model knows it by a shorter alias.
        full_name: String,
        /// As its server says, if that says anything.
        is_read_only: Option<bool>,
    },
    /// Listing or reading them.
    Resources,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Command {
    pub text: String,
    /// Where it starts, with links resolved.
    pub cwd: PathBuf,
    /// The model asks to run it with no sandbox or other restraint.
    pub unrestrained: bool,
    /// zsh reads some syntax differently from bash.
    pub in_zsh: bool,
    /// The names of the session's variables that look secret.
    pub secrets: Vec<String>,
}

/// What a sandboxed command may do to files. All else can be read and not written. The paths are
/// absolute, with links resolved, and need not exist.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SandboxPaths {
    pub writable: Vec<PathBuf>,
    /// These win over `writable`.
    pub unwritable: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    /// Exceptions inside an unreadable directory. An unreadable path at or below one still wins.
    pub readable: Vec<PathBuf>,
}

/// A path under both of its names. Both are absolute and hold no `..`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// As the model wrote it.
    pub named: PathBuf,
    /// With every link followed. This is what the tool opens.
    pub resolved: PathBuf,
}
