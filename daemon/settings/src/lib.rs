//! Reads what users write: the daemon's config, their `.claude` settings, instructions, saved
//! logins and environments. It runs no programs.

mod config;
mod environment;
mod frontmatter;
mod hooks;
mod instructions;
mod language_servers;
mod layers;
mod login;
mod markdown;
mod mcp;
mod notify;
mod plugins;
mod project;
mod reach;
mod scheduled;
mod stamps;
mod telemetry;
mod text;

use std::path::PathBuf;

pub use config::*;
pub use environment::*;
pub use frontmatter::*;
pub use hooks::*;
pub use instructions::*;
pub use language_servers::*;
pub use layers::*;
pub use login::*;
pub use markdown::{Reference, references};
pub use mcp::*;
pub use notify::*;
pub use plugins::*;
pub use project::*;
pub use reach::definitions_elsewhere;
pub use scheduled::*;
pub use stamps::{Cache, Stamps};
pub use telemetry::*;
pub use text::{read_text, write_private};

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("could not use {path}: {source}")]
    File { path: PathBuf, source: std::io::Error },
    /// The cause names the line.
    #[error("{path} is not valid: {cause}")]
    Invalid { path: PathBuf, cause: String },
}
