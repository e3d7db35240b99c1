//! `claudectl workflow` and `claudectl goal`, and their flags.

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub(crate) enum WorkflowCommand {
    /// List runs, the newest first
    #[command(alias = "list")]
    Ls {
        /// Only those that this session started
        #[arg(long, value_name = "ID")]
        session: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a run's steps and its result. A workflow's name means its latest run
    Show {
        run: String,
        /// Print only its script
        #[arg(long, conflicts_with = "json")]
        script: bool,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Follow a run until it ends. The exit code is 0 if it completed
    Watch { run: String },
    /// Let a run's steps finish, and start no more
    Pause { run: String },
    /// Let a paused run go on, with its budget renewed
    Resume { run: String },
    /// Stop a run and its agents
    Stop { run: String },
    /// Save a run's script as a command, in the project's .claude/workflows
    Save {
        run: String,
        /// Save it for all your projects
        #[arg(long)]
        user: bool,
        /// Replace a saved workflow of that name
        #[arg(long)]
        replace: bool,
    },
}

#[derive(Args)]
pub(crate) struct GoalFlags {
    pub id: String,
    /// What must hold. Without it, the goal is shown
    pub condition: Option<String>,
    /// A shell command that must succeed before the judge is asked
    #[arg(long, value_name = "COMMAND", requires = "condition")]
    pub check: Option<String>,
    /// Pause once it was found unmet this often
    #[arg(long, value_name = "N", requires = "condition")]
    pub max_rounds: Option<u32>,
    /// Pause once it has cost this much
    #[arg(long, value_name = "USD", requires = "condition")]
    pub max_budget_usd: Option<f64>,
    /// Withdraw the goal
    #[arg(long, conflicts_with = "condition")]
    pub clear: bool,
    /// Print the goal as JSON
    #[arg(long, conflicts_with_all = ["condition", "clear"])]
    pub json: bool,
}
