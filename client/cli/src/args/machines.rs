//! The flags of a move to another machine.

use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct MoveFlags {
    pub id: String,
    /// A host's name, an ssh:// address, or `local`. --cwd names the directory there
    #[arg(long, value_name = "HOST", required_unless_present = "cancel")]
    pub to: Option<String>,
    /// End its turn, agents, tasks and scheduled jobs first
    #[arg(long)]
    pub stop: bool,
    /// Keep a session whose move was interrupted where it is
    #[arg(long, conflicts_with_all = ["to", "stop"])]
    pub cancel: bool,
    #[arg(from_global, id = "host_cwd")]
    pub cwd: Option<PathBuf>,
    #[arg(from_global)]
    pub send_env: bool,
}
