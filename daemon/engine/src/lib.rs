//! Session actors and the agent loop.
//!
//! Each session has an append-only log, and its state is a fold over that log. An actor asks the
//! state what comes next, stores that it is doing it, and only then does it. Starting after a
//! crash is therefore the same code as starting at all.

mod actor;
mod agents;
mod briefing;
mod budget;
mod callbacks;
mod care;
mod chat;
mod checklists;
mod compaction;
mod context;
mod cost;
mod engine;
mod error;
mod explain;
mod feed;
mod file_history;
mod fleet;
mod fork;
mod goal;
mod heap;
mod hooks;
mod import;
mod intake;
mod judge;
mod keys;
mod locks;
mod log;
mod login;
mod lsp;
mod mcp;
mod memory;
mod notes;
mod notify;
mod own_tools;
mod permissions;
mod plan;
mod plugins;
mod prefixes;
mod providers;
mod queries;
mod registry;
mod replay;
mod results;
mod schedules;
mod search;
mod setup;
mod side_call;
mod skills;
mod slash;
mod sleep;
mod structured;
mod subscription;
mod telemetry;
mod tool_search;
mod toolbox;
pub mod trace;
mod transcript_tool;
mod transfer;
mod trust;
mod tuning;
mod watchers;
mod web;
mod window;
mod workflows;
mod worktrees;

use std::sync::Arc;

pub use agents::peers::{Machines, Outgoing};
pub use callbacks::Attendance;
pub use care::pause_restored_turns;
pub use chat::DraftWatcher;
pub use checklists::ChecklistWatcher;
use clauded_model::{Catalog, Provider};
use clauded_proto::{Home, TimeMs};
use clauded_settings::Config;
use clauded_store::Store;
use clauded_tools::Tool;
use clauded_tools::process::Processes;
pub use engine::{EngineParts, catalog};
pub use error::EngineError;
pub use fleet::Follower;
pub use keys::Handover;
pub use schedules::{Delivery, Receipt};
pub use subscription::Subscription;
pub use telemetry::{Load, Observer, Report, switches_telemetry_on};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use watchers::Watcher;
pub use workflows::machine::run_script;

/// What all sessions share.
pub struct Engine {
    home: Home,
    config: Config,
    store: Store,
    catalog: Catalog,
    provider: Provider,
    /// Sorted by name, so that every session lists them alike.
    tools: Vec<Arc<dyn Tool>>,
    processes: Arc<Processes>,
    language_servers: Arc<clauded_tools::lsp::Pool>,
    keys: keys::Keyring,
    inquiries: providers::Inquiries,
    hooks: hooks::Shared,
    callbacks: callbacks::Callbacks,
    mcp: mcp::Mcp,
    memory: memory::Locks,
    permissions: permissions::PermissionSources,
    checklists: checklists::Checklists,
    ledger: budget::Ledger,
    file_hashes: context::FileHashes,
    git_configs: context::GitConfigs,
    file_indexes: chat::FileIndexes,
    skill_folders: Arc<clauded_settings::SkillFolders>,
    /// Held while the list of installed plugins changes.
    plugin_changes: tokio::sync::Mutex<()>,
    registry: registry::Registry,
    schedules: schedules::Schedules,
    feeds: feed::Feeds,
    delays: fleet::Delays,
    notifier: notify::Notifier,
    imports: import::Imports,
    /// Held during each step of a session's move.
    transfers: locks::Locks<clauded_proto::SessionId>,
    machines: Option<Box<dyn Machines>>,
    prefixes: prefixes::Prefixes,
    telemetry: telemetry::Telemetry,
    trees: agents::tree::Trees,
    watchers: watchers::Watchers,
    worktrees: worktrees::Worktrees,
    /// Wakes the task that keeps the search index up to date.
    turn_ended: Notify,
    session_deleted: Notify,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

pub fn now_ms() -> TimeMs {
    jiff::Timestamp::now().as_millisecond()
}

/// What the protocol calls a variant of a plain enum.
fn wire_name(value: &impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

/// Runs work that would stall other sessions on a thread of its own. A panic comes back here.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests;
