//! `claudectl memory` and its flags.

use std::path::PathBuf;

use clap::Subcommand;
use clauded_proto::MemoryScope;

#[derive(clap::Args)]
pub(crate) struct MemoryFlags {
    #[command(subcommand)]
    pub command: MemoryCommand,
    /// project, user or team; with --agent, agent-user, agent-project or agent-local
    #[arg(long, global = true)]
    pub scope: Option<MemoryScope>,
    /// The notes of this agent type
    #[arg(long, global = true, value_name = "TYPE")]
    pub agent: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum MemoryCommand {
    /// List the notes that apply here, the most useful first
    Ls {
        /// List those that the model deleted instead
        #[arg(long)]
        deleted: bool,
    },
    /// Print a note
    Show {
        name: String,
        /// With its earlier versions
        #[arg(long)]
        history: bool,
    },
    /// Change a note in your editor, or write a new one
    Edit {
        name: String,
        /// Start from this file's text, such as one that was kept after a conflict
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
    /// Remove notes with their history, for good
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Bring back a note that the model deleted, or an earlier version
    Restore {
        name: String,
        /// As `show --history` numbers them
        version: Option<u32>,
    },
    /// Find notes, the best match first
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        /// Only those that a prompt with these words would bring up
        #[arg(long)]
        recall: bool,
        /// How many to print
        #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
        limit: u32,
    },
    /// Write the notes as Markdown files, into a new or empty folder
    Export { dir: PathBuf },
    /// Save a folder of Markdown files as notes
    Import {
        dir: PathBuf,
        /// Replace notes of the same name. Their text stays in their history
        #[arg(long)]
        overwrite: bool,
    },
    /// Replace an agent type's agent-user notes with this project's snapshot
    Snapshot {
        #[arg(value_name = "TYPE")]
        agent_type: String,
        /// Don't ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Have the model merge, correct and prune the notes, going by the latest sessions
    Dream,
}
