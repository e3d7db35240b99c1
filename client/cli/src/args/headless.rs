//! The flags for scripts and the Agent SDKs, and those of theirs that can't be honoured.

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, ValueEnum};
use clauded_proto::RequestOptions;

use super::Args;

pub(super) const HEADING: &str = "With --print";

/// Each with what to say of it.
const REFUSED: &[(&str, &str)] = &[
    (
        "--bridge",
        "there is no relay; from another machine, reach the daemon with `claudectl pair` or through SSH",
    ),
    ("--debug-file", "use --debug and redirect standard error, or `claudectl daemon logs`"),
    ("--managed-settings", "policy comes only from the administrator's files; use --settings"),
    ("--plugin-dir-no-mcp", "use --plugin-dir, with --strict-mcp-config to leave its servers out"),
    ("--project-config-root", "a project's settings are read where it is; use --settings"),
    ("--server", "the daemon is the server already; `claudectl daemon status` gives its address"),
];

#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
pub(crate) struct HeadlessFlags {
    /// With stream-json, standard input carries prompts and control messages, one a line
    #[arg(long, value_name = "FORMAT")]
    pub input_format: Option<InputFormat>,
    /// Name each call on standard error. stream-json has them all anyway
    #[arg(long)]
    pub verbose: bool,
    /// Print each of the session's events on standard error
    #[arg(long, alias = "debug-to-stderr")]
    pub debug: bool,
    /// With stream-json: print replies piece by piece too
    #[arg(long)]
    pub include_partial_messages: bool,
    /// With stream-json: print what agents say, and not only their calls
    #[arg(long)]
    pub forward_subagent_text: bool,
    /// With stream-json: print each prompt as the model gets it
    #[arg(long)]
    pub replay_user_messages: bool,
    /// Who answers approvals: `stdio`, or a tool such as mcp__server__approve
    #[arg(long, value_name = "TOOL", value_parser = approver)]
    permission_prompt_tool: Option<Approver>,
    /// `none` denies what would ask, in spite of --permission-prompt-tool
    #[arg(long, value_name = "WHO", value_parser = ["host", "none"])]
    permission_prompts: Option<String>,
    /// Let a control message switch to bypassPermissions
    #[arg(long)]
    pub allow_dangerously_skip_permissions: bool,
    /// Go on from this message, and take back all after it
    #[arg(long, value_name = "UUID", requires = "source")]
    pub resume_session_at: Option<String>,
    /// Refuse that if it would take back any other prompt than this
    #[arg(long, value_name = "UUID", requires = "resume_session_at")]
    pub resume_drops_turn: Option<String>,
    /// The session's title
    #[arg(short, long, value_name = "TITLE")]
    pub name: Option<String>,
    /// Delete the session at the end
    #[arg(long)]
    pub no_session_persistence: bool,
    /// Keep a transcript in ~/.claude/projects too, where the Agent SDKs' session helpers look
    #[arg(long, conflicts_with = "no_session_persistence")]
    pub session_files: bool,
    /// With stream-json: print the transcript's lines, for an Agent SDK's session store
    #[arg(long, conflicts_with = "no_session_persistence")]
    pub session_mirror: bool,
    /// The first line of input must be `initialize`
    #[arg(long, hide = true)]
    pub await_initialize: bool,
    /// It must bring these fields
    #[arg(long, hide = true, value_delimiter = ',', requires = "await_initialize")]
    pub initialize_fields: Vec<String>,
}

/// What a session takes in, and how it asks the model.
#[derive(clap::Args, Default)]
pub(crate) struct RequestFlags {
    /// Do without hooks, skills, plugins, MCP servers, instruction files and memory, but for the
    /// servers and plugins that flags name
    #[arg(long)]
    pub bare: bool,
    /// Whether the model thinks. Some models can't do without
    #[arg(long, value_name = "MODE", value_parser = ["adaptive", "enabled", "disabled"])]
    thinking: Option<String>,
    /// Whether it sends a summary of its thinking
    #[arg(long, value_name = "FORM", value_parser = ["summarized", "omitted"])]
    thinking_display: Option<String>,
    /// For a model that takes a budget for thinking. 0 switches thinking off
    #[arg(long, value_name = "N")]
    max_thinking_tokens: Option<u32>,
    /// Tell the model how many tokens it has for the whole task
    #[arg(long, value_name = "TOKENS")]
    task_budget: Option<u64>,
    /// The provider's beta features to ask for
    #[arg(long, value_name = "NAMES", num_args = 1..)]
    betas: Vec<String>,
    /// Always so: the directory, the date and git's state go in the first message
    #[arg(long, hide = true)]
    exclude_dynamic_system_prompt_sections: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum InputFormat {
    Text,
    StreamJson,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Approver {
    /// Whoever writes our standard input.
    Host,
    Tool(String),
}

impl HeadlessFlags {
    pub(crate) fn is_duplex(&self) -> bool {
        self.input_format == Some(InputFormat::StreamJson)
    }

    pub(crate) fn approver(&self) -> Option<&Approver> {
        let is_off = self.permission_prompts.as_deref() == Some("none");
        self.permission_prompt_tool.as_ref().filter(|_| !is_off)
    }
}

impl RequestFlags {
    pub(crate) fn options(&self) -> Option<RequestOptions> {
        let is_off = self.thinking.as_deref() == Some("disabled");
        let options = RequestOptions {
            thinking_tokens: if is_off { Some(0) } else { self.max_thinking_tokens },
            omits_thinking: self.thinking_display.as_deref() == Some("omitted"),
            betas: super::split_tools(&self.betas),
            task_budget: self.task_budget,
        };
        let is_given = self.thinking.is_some() || self.thinking_display.is_some();
        Some(options).filter(|options| is_given || !options.is_plain())
    }
}

impl Args {
    /// For the chat and `--bg`.
    pub(crate) fn refuse_print_flags(&self) -> crate::error::Result<()> {
        let Some(flag) = &self.print_only else { return Ok(()) };
        Err(crate::error::Error::usage(format!("{flag} is for --print; add -p, or leave it out")))
    }

    /// Reads the process's arguments, or exits with the reason why they are wrong.
    pub(crate) fn read() -> Self {
        let mut command = Self::command();
        let words = super::remote::command_first(&command, std::env::args_os().collect());
        let parsed = command.try_get_matches_from_mut(words).and_then(|matches| {
            let mut args = Self::from_arg_matches(&matches)?;
            args.print_only = print_only(&command, &matches);
            Ok(args)
        });
        parsed.unwrap_or_else(|error| explained(error).exit())
    }
}

fn print_only(command: &clap::Command, matches: &ArgMatches) -> Option<String> {
    let mut flags = command.get_arguments().filter(|it| it.get_help_heading() == Some(HEADING));
    let given = flags
        .find(|it| matches.value_source(it.get_id().as_str()) == Some(ValueSource::CommandLine));
    Some(format!("--{}", given?.get_long()?))
}

fn explained(error: clap::Error) -> clap::Error {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    match REFUSED.iter().find(|(refused, _)| *refused == flag) {
        Some((flag, why)) => clap::Error::raw(
            ErrorKind::UnknownArgument,
            format!("{flag} is not supported: {why}\n"),
        ),
        None => error,
    }
}

fn approver(name: &str) -> Result<Approver, &'static str> {
    match name {
        "stdio" => Ok(Approver::Host),
        _ if name.starts_with("mcp__") => Ok(Approver::Tool(name.to_owned())),
        _ => Err("give stdio, or an MCP server's tool as mcp__SERVER__TOOL"),
    }
}
