//! The notes that the model keeps between sessions.
//!
//! A [`Library`] is the notes that one caller can reach: a shelf for each scope, made of rows in
//! the store and of files that are read in place. The tool, the briefing and the RPC methods all go
//! through it.

mod briefing;
mod dream;
mod files;
mod format;
mod library;
mod methods;
mod relevance;
mod secrets;
mod shelf;
mod snapshot;
mod terms;
mod tool;
mod wording;
mod writing;

use clauded_proto::Env;
use clauded_settings::Settings;
pub(crate) use dream::DREAM_PROMPT_ID;
use tokio::sync::Mutex;
pub(crate) use tool::prepare;

pub(crate) const TOOL: &str = "Memory";

#[derive(Default)]
pub(crate) struct Locks {
    /// Held from reading the note that a write replaces until the write is done.
    writing: Mutex<()>,
    /// Held from seeing that no dream runs until one does.
    dreaming: Mutex<()>,
}

pub(crate) fn is_on(settings: &Settings, env: &Env) -> bool {
    let switch =
        env.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY").map(|value| value.trim().to_lowercase());
    matches!(switch.as_deref(), None | Some("" | "0" | "false" | "no" | "off"))
        && settings.flag("autoMemoryEnabled") != Some(false)
        && !settings.is_bare
}
