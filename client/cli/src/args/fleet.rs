//! The commands for many sessions.

use clap::Subcommand;

use super::SessionFlags;

/// For a bare `--resume`. No argument can hold it, so an empty shell variable stays an error.
pub(super) const NO_ID: &str = "\0";

#[derive(Subcommand)]
pub(crate) enum NotifyCommand {
    /// Send a notice in each way that config.toml names. Exits with 1 if one fails
    Test,
}

impl SessionFlags {
    /// What to look for, if `--resume` has something that need not be the start of an id.
    pub(crate) fn resume_query(&self) -> Option<&str> {
        // Such as `face` or `db`. The search covers ids too.
        let is_word =
            |text: &str| (1..8).contains(&text.len()) && text.chars().all(char::is_alphabetic);
        let is_id = |text: &&str| {
            !is_word(text) && text.chars().all(|it| it.is_ascii_hexdigit() || it == '-')
        };
        self.resume
            .as_deref()
            .filter(|text| !is_id(text))
            .map(|text| text.trim_start_matches(NO_ID))
    }
}
