//! `claudectl schedule` and its flags.

use clap::Subcommand;
use clauded_proto::{Effort, ScheduleLimits, When};

use super::PermissionFlags;
use super::cost::{EFFORTS, dollars, one_of};

#[derive(Subcommand)]
pub(crate) enum ScheduleCommand {
    /// Save a prompt that starts a new session in this directory each time. Put the prompt first
    Add(Box<ScheduleAddFlags>),
    /// List the routines, and the jobs and subscriptions of sessions
    Ls {
        /// Only this session's
        #[arg(long, value_name = "ID")]
        session: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show one with its limits, its next times and its runs
    Show {
        /// Its name or id
        name: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Run one now, or after the run that is under way
    Run {
        name: String,
        /// Outside data for the model. `-` reads standard input
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        payload: Option<String>,
        /// The same key again starts nothing
        #[arg(long)]
        key: Option<String>,
        /// Wait for the end, and say how it went. Exits with 1 if it failed
        #[arg(long)]
        wait: bool,
    },
    /// Start no more runs of one
    Pause { name: String },
    /// Let one go on. Its limits count from zero again
    Resume { name: String },
    /// Change one
    #[command(arg_required_else_help = true)]
    Edit {
        name: String,
        /// Its new prompt
        #[arg(long)]
        prompt: Option<String>,
        #[command(flatten)]
        time: TimeFlags,
        #[command(flatten)]
        limits: LimitFlags,
        /// Give its sessions this shell's variables and key
        #[arg(long)]
        env: bool,
        /// Replace its webhook's secret, and print the new one
        #[arg(long)]
        new_secret: bool,
    },
    /// Remove schedules with their history. Their sessions are kept
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Make the webhook through which sessions hear of a repository's pull requests
    Github {
        #[arg(value_name = "OWNER/REPO")]
        repository: String,
    },
    /// Make routines of the tasks in this project's .claude/scheduled_tasks.json
    Import {
        /// Don't ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        routine: Box<RoutineFlags>,
        #[command(flatten)]
        limits: LimitFlags,
        #[command(flatten)]
        key: KeyFlags,
    },
}

#[derive(clap::Args)]
pub(crate) struct ScheduleAddFlags {
    /// What to do. It may be a slash command, and `-` reads standard input
    #[arg(required_unless_present = "pull_request")]
    pub prompt: Option<String>,
    /// What to call it, in place of its id
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub time: TimeFlags,
    /// Run when a file that matches this changes. It may be repeated
    #[arg(long, value_name = "GLOB")]
    pub watch: Vec<String>,
    /// Run for signed webhooks, and print the address and the secret
    #[arg(long)]
    pub webhook: bool,
    /// Only for these of GitHub's events, such as push,issues.opened. Implies --webhook
    #[arg(long = "event", value_name = "EVENTS", value_delimiter = ',')]
    pub events: Vec<String>,
    /// Prompt this session each time, until it is closed
    #[arg(long, value_name = "ID", conflicts_with_all = ["model", "effort", "worktree", "agent", "PermissionFlags"])]
    pub session: Option<String>,
    /// With --session: bring it this pull request's comments and checks
    #[arg(long, value_name = "OWNER/REPO#N", requires = "session")]
    pub pull_request: Option<String>,
    #[command(flatten)]
    pub routine: RoutineFlags,
    #[command(flatten)]
    pub limits: LimitFlags,
    #[command(flatten)]
    pub key: KeyFlags,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("time").args(["cron", "every", "at"]))]
pub(crate) struct TimeFlags {
    /// Run at these times: minute, hour, day of month, month and day of week
    #[arg(long, value_name = "EXPRESSION")]
    pub cron: Option<String>,
    /// Run at this interval, such as 30m, 2h or 1d
    #[arg(long, value_name = "INTERVAL", value_parser = interval)]
    pub every: Option<When>,
    /// Run once: at 17:30, at '2027-03-01 09:00', or after an interval such as 2h
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// The time zone of --cron or --at, such as Europe/Berlin [default: the local one]
    #[arg(long, value_name = "ZONE", requires = "time", conflicts_with = "every")]
    pub tz: Option<String>,
}

/// How a routine's sessions are set up.
#[derive(clap::Args)]
pub(crate) struct RoutineFlags {
    /// A model's id, or an alias such as `opus`
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model works on a reply
    #[arg(long, value_name = "LEVEL", value_parser = one_of::<Effort>(EFFORTS))]
    pub effort: Option<Effort>,
    /// Run as this type of agent
    #[arg(long, value_name = "TYPE")]
    pub agent: Option<String>,
    /// Give each run a git worktree of its own
    #[arg(short, long)]
    pub worktree: bool,
    #[command(flatten)]
    pub permissions: PermissionFlags,
}

#[derive(clap::Args)]
pub(crate) struct LimitFlags {
    /// Stop a run once it has cost this much
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_budget_usd: Option<f64>,
    /// Stop a run after this many model requests
    #[arg(long, value_name = "N")]
    max_turns: Option<u32>,
    /// Pause once the runs together have cost this much
    #[arg(long, value_name = "USD", value_parser = dollars)]
    total_budget_usd: Option<f64>,
    /// Pause after this many runs
    #[arg(long, value_name = "N")]
    max_runs: Option<u32>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct KeyFlags {
    /// Save ANTHROPIC_API_KEY as `login` does, so that runs have it after a reboot
    #[arg(long)]
    pub save_key: bool,
    /// Don't save the key, and don't ask
    #[arg(long)]
    pub no_save_key: bool,
}

impl LimitFlags {
    pub(crate) fn named(&self) -> ScheduleLimits {
        let Self { max_budget_usd: run_budget_usd, max_turns, total_budget_usd, max_runs } = *self;
        ScheduleLimits { run_budget_usd, total_budget_usd, max_runs, max_turns }
    }
}

fn interval(text: &str) -> Result<When, &'static str> {
    When::interval(text.trim()).ok_or("expected a number and a unit, such as 30m, 2h or 1d")
}
