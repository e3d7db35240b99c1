//! The command line. Flags keep the names that users' scripts know.

mod acp;
mod agents;
mod cost;
mod fleet;
mod headless;
mod hooks;
mod lsp;
mod machines;
mod mcp;
mod memory;
mod permissions;
mod plugin;
mod remote;
mod schedule;
mod system_prompt;
mod tasks;
mod workflow;
mod worktree;

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

pub(crate) use self::acp::AcpFlags;
use self::agents::AgentFlags;
pub(crate) use self::cost::{CostFlags, SpendingFlags};
pub(crate) use self::fleet::NotifyCommand;
pub(crate) use self::headless::{Approver, HeadlessFlags};
pub(crate) use self::lsp::{LspCommand, LspFlags};
pub(crate) use self::machines::MoveFlags;
pub(crate) use self::mcp::{AddFlags, McpCommand, ServerFlags};
pub(crate) use self::memory::{MemoryCommand, MemoryFlags};
pub(crate) use self::permissions::{ApproveFlags, PermissionFlags, SubjectFlags, TrustFlags};
pub(crate) use self::plugin::PluginCommand;
pub(crate) use self::remote::{
    DeviceCommand, EnableFlags, HostAddFlags, HostCommand, HostFlags, PairFlags, RemoteCommand,
    WebFlags,
};
pub(crate) use self::schedule::{
    KeyFlags, RoutineFlags, ScheduleAddFlags, ScheduleCommand, TimeFlags,
};
use self::system_prompt::SystemPromptFlags;
pub(crate) use self::tasks::{TasksCommand, TasksFlags};
pub(crate) use self::workflow::{GoalFlags, WorkflowCommand};
pub(crate) use self::worktree::{WorktreeCommand, WorktreeScope};

/// Chat with a coding agent that runs in the clauded daemon, and manage its sessions.
///
/// Without a command, this opens a chat. A session's id may be cut to any unique prefix.
#[derive(Parser)]
#[command(name = "claudectl", version, args_conflicts_with_subcommands = true)]
#[command(disable_version_flag = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// The first prompt. Piped input is added to it
    pub prompt: Option<String>,
    /// Print the answer and exit. Calls that would ask are denied
    #[arg(short, long)]
    pub print: bool,
    /// Start the turn, print the session's id, and return. Calls that would ask wait for you
    #[arg(long = "bg", visible_alias = "background", conflicts_with_all = ["print", "output_format"])]
    pub background: bool,

    /// What --print prints [default: text]
    #[arg(long, value_name = "FORMAT", help_heading = headless::HEADING)]
    pub output_format: Option<OutputFormat>,
    #[command(flatten)]
    pub session: SessionFlags,
    #[command(flatten)]
    pub headless: HeadlessFlags,
    #[command(flatten)]
    pub host: HostFlags,
    /// Print the version
    #[arg(short, long, short_alias = 'V', action = clap::ArgAction::Version, help_heading = None)]
    version: (),
    /// A flag that was given, and that the chat has no use for.
    #[arg(skip)]
    print_only: Option<String>,
}

/// Which session to talk to, and how it is set up.
#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("source").args(["resume", "latest"]))]
pub(crate) struct SessionFlags {
    /// Go on with this session. Without an id, or with words to look for, pick one from a list
    #[arg(short, long, value_name = "ID", num_args = 0..=1, default_missing_value = fleet::NO_ID)]
    pub resume: Option<String>,
    /// Go on with the latest session in this directory
    #[arg(short = 'c', long = "continue")]
    pub latest: bool,
    /// With --resume or --continue: go on in a copy, and leave that session as it is
    #[arg(long, requires = "source")]
    pub fork_session: bool,
    /// Give the new session this id
    #[arg(long, value_name = "UUID")]
    pub session_id: Option<String>,
    /// Work in a git worktree of this name, on its own branch. Without a name, put the prompt first
    #[arg(short, long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    pub worktree: Option<String>,
    /// Draw the chat for a screen reader: no lines, and each change said once
    #[arg(long)]
    pub ax_screen_reader: bool,
    /// A model's id, or an alias such as `opus`
    #[arg(long)]
    pub model: Option<String>,
    /// The model that finishes a turn when the first one stays overloaded
    #[arg(long, value_name = "MODEL")]
    pub fallback_model: Option<String>,
    #[command(flatten)]
    pub spending: SpendingFlags,
    #[command(flatten)]
    pub permissions: PermissionFlags,
    /// The only tools that the model is offered: "" for none, `default` for all
    #[arg(long, num_args = 1..)]
    tools: Option<Vec<String>>,
    #[command(flatten)]
    pub hooks: hooks::HookFlags,
    /// Answer with JSON that fits this JSON Schema: the text, or a file
    #[arg(long, value_name = "JSON|FILE", value_parser = agents::object, help_heading = headless::HEADING)]
    pub json_schema: Option<serde_json::Map<String, serde_json::Value>>,
    /// End a turn after this many model requests
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_turns: Option<u32>,
    #[command(flatten)]
    pub agents: AgentFlags,
    #[command(flatten)]
    pub system_prompt: SystemPromptFlags,
    #[command(flatten)]
    pub requests: headless::RequestFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum OutputFormat {
    Text,
    Json,
    StreamJson,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum ExportFormat {
    Markdown,
    Jsonl,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Manager {
    Systemd,
    Launchd,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Open a session in the chat [default: the latest in this directory]
    Attach { id: Option<String> },
    /// Serve an editor over the Agent Client Protocol, on standard input and output
    Acp(Box<AcpFlags>),
    /// Show all sessions by what they need, and answer, stop, start and attach from there
    Agents {
        /// Print a JSON array, the most pressing first
        #[arg(long)]
        json: bool,
    },
    /// List sessions, the most recently active first
    Ls {
        /// List all, and not only the latest 50 that are not archived
        #[arg(short, long)]
        all: bool,
        /// Print a JSON array of all sessions
        #[arg(long)]
        json: bool,
    },
    /// Show a session's agents, and what each does and costs. A terminal follows until they rest
    Tree {
        id: String,
        /// Keep following, and print each change
        #[arg(short, long)]
        watch: bool,
        /// Print a JSON object with `root` and `agents`
        #[arg(long)]
        json: bool,
    },
    /// List the chat's keys, and what is wrong with keybindings.json
    Keys {
        /// Read this file in place of your own
        file: Option<PathBuf>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Open a tmux pane for a session and for each of its teammates
    Panes { id: String },
    /// List the types of agent, and what is wrong with their definitions
    AgentTypes {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// Add a prompt to a session, without waiting for the answer
    Send {
        id: String,
        text: String,
        /// Join the running turn instead of waiting for its end
        #[arg(long)]
        steer: bool,
    },
    /// Show the calls and questions that wait for an answer
    Approvals {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Allow a waiting call, approve a plan, or answer questions
    Approve(ApproveFlags),
    /// Deny a waiting call
    Deny {
        /// The approval's id, or a unique prefix
        id: String,
        /// Passed on to the model
        #[arg(long)]
        note: Option<String>,
    },
    /// Show each setting and where it comes from. Exits with 1 if a file can't be read
    Config {
        /// Only this key and those below it, such as `permissions`
        key: Option<String>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// List the hooks, where each comes from, and those that can't be used
    Hooks {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// List the instruction files and output styles, and what is wrong with them
    Instructions {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// List the skills and custom commands, and what is wrong with them
    Skills {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// List the language servers, with the cause of any failure, or stop them
    Lsp(LspFlags),
    /// Add, list, update and remove plugins
    #[command(subcommand)]
    Plugin(PluginCommand),
    /// Say what would become of a call. Exits with 0 for allow, 3 for ask or judge, 4 for deny
    Check {
        /// Such as 'Bash(git push)', 'Edit(src/main.rs)' or 'WebFetch(https://example.com)'
        call: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// Show how a session's calls were decided
    Why {
        id: String,
        /// Only this call: any part of its id, which `log` and `approvals` show
        call: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Let a project's own settings take effect, and print what they may do
    Trust(TrustFlags),
    /// Stop a session's running turn
    Interrupt { id: String },
    /// Let a paused turn go on with this shell's environment, or retry a request now
    Continue { id: String },
    /// End a session's turn, queue and processes. A later prompt opens it again
    Close { id: String },
    /// Delete sessions and all that is stored for them
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Give a session a title
    Rename { id: String, title: String },
    /// Hide a session from `ls`
    Archive { id: String },
    /// Show an archived session in `ls` again
    Unarchive { id: String },
    /// Print a session's transcript
    Log {
        id: String,
        /// Print the stored events, one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show the tokens and money that were spent
    Cost(CostFlags),
    /// Draw a turn as a waterfall of time and cost
    Trace {
        id: String,
        /// Which turn, counted from 1. Without it, the latest
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        turn: Option<u32>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print exactly what the model was sent
    Request {
        id: String,
        /// The last request that had ended by this event, as `trace` numbers them. Without it, the latest
        #[arg(long, value_name = "SEQ")]
        at: Option<u64>,
    },
    /// Show what fills a session's context window
    Context {
        id: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a line whenever a session's state changes
    Watch {
        /// Print each change as a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Try the notices that tell you when a session needs you
    #[command(subcommand)]
    Notify(NotifyCommand),
    /// Copy a session, and print the copy's id
    Fork {
        id: String,
        /// Copy only up to and with this event. `log` shows the numbers
        #[arg(long, value_name = "SEQ")]
        at: Option<u64>,
    },
    /// Move a session to another machine, without its files
    Move(MoveFlags),
    /// Join standard input and output to the daemon's socket. ssh:// hosts run this
    #[command(hide = true)]
    Relay {
        #[arg(long)]
        unless_stopped: bool,
    },
    /// Take the conversation and the edited files back to before a prompt
    Rewind(RewindFlags),
    /// Show what a session's edits changed. When piped, it is a patch for `git apply`
    Diff {
        id: String,
        /// Only the edits after this event
        #[arg(long, value_name = "SEQ", default_value_t = 0, hide_default_value = true)]
        after: u64,
        /// Print a JSON array of the files
        #[arg(long)]
        json: bool,
    },
    /// Show and change the task list of a session, or a shared one
    Tasks(TasksFlags),
    /// Show, set or withdraw a condition that keeps a session working until it is met
    Goal(GoalFlags),
    /// List, follow, pause, stop and save the runs of workflows
    #[command(subcommand)]
    Workflow(WorkflowCommand),
    /// List, compare, merge and prune the git worktrees of sessions and agents
    #[command(subcommand)]
    Worktree(WorktreeCommand),
    /// Run prompts by themselves: at set times, for changed files, or for webhooks
    #[command(subcommand, visible_alias = "routine")]
    Schedule(ScheduleCommand),
    /// Search the prompts, replies and tool calls of all sessions
    Search(SearchFlags),
    /// Bring Claude Code's transcripts in, to search and resume. It can be run again
    Import {
        /// Transcripts, or folders of them [default: ~/.claude/projects]
        paths: Vec<PathBuf>,
        /// Print a JSON object for each file
        #[arg(long)]
        json: bool,
    },
    /// Write a session as Markdown or as JSON lines
    Export {
        id: String,
        /// A document to read, or the stored events
        #[arg(long, default_value = "markdown")]
        format: ExportFormat,
        /// Write to this file instead of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Add, list, log in to and remove MCP servers
    #[command(subcommand)]
    Mcp(McpCommand),
    /// Look after the notes that the model keeps between sessions
    Memory(MemoryFlags),
    /// Stop a session's background command, or one of its agents
    Kill { id: String, task: String },
    /// Save an API key, typed at a prompt or piped in
    Login {
        /// The only endpoint that the key is sent to. A local server may need no key
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
        /// That endpoint's API: Anthropic's Messages, or OpenAI's Chat Completions or Responses
        #[arg(long, requires = "base_url", value_parser = ["messages", "chat", "responses"])]
        kind: Option<String>,
        /// The model for sessions on that endpoint, unless --model or ANTHROPIC_MODEL names one
        #[arg(long)]
        model: Option<String>,
    },
    /// Remove the saved key
    Logout,
    /// List the models of each provider, with their windows and prices
    Models {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        subject: SubjectFlags,
    },
    /// Open the console in a browser, with a link that logs in once
    Web(WebFlags),
    /// Let other machines connect over TLS, or stop that
    #[command(subcommand)]
    Remote(RemoteCommand),
    /// Show a code with which one other machine or phone can pair
    Pair(PairFlags),
    /// List and revoke the machines and browsers that are paired with this daemon
    #[command(subcommand)]
    Device(DeviceCommand),
    /// Add, list, find and remove the other machines that --host can name
    #[command(subcommand)]
    Host(HostCommand),
    /// Copy all sessions to a new file, while they go on
    Backup { file: PathBuf },
    /// Replace all sessions with those in a backup
    Restore {
        file: PathBuf,
        /// Don't ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Check the installation, the database and the key. Exits with 1 on a problem
    Doctor {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print the script that completes claudectl's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, as roff
    Man {
        /// Write a page for each command to this directory instead
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
    },
    /// Look at, start, restart or stop the daemon
    #[command(subcommand)]
    Daemon(DaemonCommand),
    /// Have the daemon start at login, and again after a crash
    Service {
        #[command(subcommand)]
        command: ServiceCommand,
        /// The service manager
        #[arg(long, global = true)]
        #[arg(default_value = if cfg!(target_os = "macos") { "launchd" } else { "systemd" })]
        manager: Manager,
    },
}

#[derive(clap::Args)]
pub(crate) struct RewindFlags {
    pub id: String,
    /// The first event to take back. Without it, the prompts are listed with their numbers
    pub seq: Option<u64>,
    /// Print the list as a JSON array
    #[arg(long, conflicts_with = "seq")]
    pub json: bool,
    /// Only the conversation
    #[arg(long, requires = "seq")]
    pub conversation: bool,
    /// Only the files
    #[arg(long, requires = "seq")]
    pub files: bool,
    /// Show what would happen, and change nothing
    #[arg(long, requires = "seq")]
    pub dry_run: bool,
    /// Don't ask first
    #[arg(short, long, requires = "seq")]
    pub yes: bool,
}

#[derive(clap::Args)]
pub(crate) struct SearchFlags {
    /// All must occur in one prompt or reply. For a phrase, keep double quotes: '"two words"'
    #[arg(required = true)]
    pub words: Vec<String>,
    /// Only in this session
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// How many hits to print, the newest first
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    pub limit: u32,
    /// Go on where the page before ended
    #[arg(long)]
    pub cursor: Option<String>,
    /// Print a JSON object with `hits` and `nextCursor`
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Install and start a user service, which takes over from a running daemon
    Install(InstallFlags),
    /// Stop and remove the service. Sessions are kept
    Uninstall,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct InstallFlags {
    /// Print the service's definition, and change nothing
    #[arg(long)]
    pub print: bool,
    /// Save ANTHROPIC_API_KEY as `login` does, so that turns can go on after a reboot
    #[arg(long)]
    pub save_key: bool,
    /// Don't save the key, and don't ask
    #[arg(long)]
    pub no_save_key: bool,
}

#[derive(Subcommand)]
pub(crate) enum DaemonCommand {
    /// Say whether the daemon runs. Exits with 1 if it does not
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Start the daemon, unless it runs
    Start,
    /// Run the daemon's binary anew, as after an upgrade. Turns, keys and clients carry on
    Restart,
    /// Stop the daemon and wait until it has gone. Running turns go on at the next start
    Stop,
    /// Print the end of the daemon's log
    Logs {
        /// Keep printing as the log grows
        #[arg(short, long)]
        follow: bool,
        /// How many lines to print
        #[arg(short = 'n', long, default_value_t = 100)]
        lines: usize,
    },
}

impl SessionFlags {
    /// This session, or without an id the latest in this directory.
    pub(crate) fn resuming(id: Option<String>) -> Self {
        Self { latest: id.is_none(), resume: id, ..Self::default() }
    }

    pub(crate) fn tools(&self) -> Option<Vec<String>> {
        self.tools.as_deref().map(split_tools).filter(|tools| *tools != ["default"])
    }

    /// `--tools default` as an update, which lifts an earlier choice.
    pub(crate) fn all_tools(&self) -> Option<Vec<String>> {
        self.tools.as_deref().map(split_tools).filter(|tools| *tools == ["default"])
    }

    /// A flag that was given and only has a meaning for a new session.
    pub(crate) fn creation_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--session-id", self.session_id.is_some() && !self.fork_session),
            ("--coordinator", self.agents.coordinator),
            ("--worktree", self.worktree.is_some()),
        ];
        flags.into_iter().find_map(|(name, given)| given.then_some(name))
    }
}

/// Splits at commas and spaces, but not inside the parentheses of a rule.
fn split_tools(values: &[String]) -> Vec<String> {
    let names = values.iter().flat_map(|value| {
        let mut depth = 0_usize;
        value.split(move |character: char| {
            match character {
                '(' => depth += 1,
                ')' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth == 0 && (character == ',' || character.is_whitespace())
        })
    });
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[&str]) -> Args {
        Args::try_parse_from(["claudectl"].iter().chain(words)).unwrap()
    }

    #[test]
    fn a_command_name_after_a_flag_is_the_prompt() {
        let args = parse(&["-p", "ls"]);
        assert_eq!((args.prompt.as_deref(), args.command.is_some()), (Some("ls"), false));
        assert!(matches!(parse(&["ls"]).command, Some(Command::Ls { .. })));
    }

    #[test]
    fn tools_split_at_commas_and_spaces_outside_parentheses() {
        let args =
            parse(&["--allowedTools", "Read, Bash(git log, x) Edit", "--allowed-tools=Grep"]);
        assert_eq!(
            args.session.permissions.allowed_tools().unwrap(),
            ["Read", "Bash(git log, x)", "Edit", "Grep"]
        );
    }

    #[test]
    fn tools_may_be_none_or_all() {
        assert_eq!(parse(&["--tools", ""]).session.tools(), Some(Vec::new()));
        assert_eq!(parse(&["--tools", "default"]).session.tools(), None);
    }
}
