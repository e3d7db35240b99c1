//! The commands for many sessions.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum NotifyCommand {
    /// Send a notice in each way that config.toml names. Exits with 1 if one fails
    Test,
}
