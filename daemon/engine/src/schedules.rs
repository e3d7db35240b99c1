//! Prompts that run by themselves: a session's jobs, and routines, which start sessions.
//!
//! Every occasion, be it a time, a call, a changed file or a webhook, becomes a stored run in the
//! transaction that takes it. A schedule's runs are then carried out one after another, each under
//! a prompt id of its own, so a restart that takes one up again can't send it twice.

mod adding;
mod entry;
mod files;
mod github;
pub(crate) mod looping;
mod methods;
pub(crate) mod remote_trigger;
mod running;
pub(crate) mod template;
mod timer;
mod timing;
pub(crate) mod tools;
mod webhooks;
mod wording;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use clauded_proto::{Env, ErrorCode, RunStatus, ScheduleId, SessionId, limits, one_line};
use clauded_store::{ScheduleFilter, Store};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, Notify};

pub(crate) use self::entry::Trigger;
use self::entry::{Change, Entry, StoredRun};
pub use self::webhooks::{Delivery, Receipt};
use crate::{Engine, EngineError};

/// Of the id of a prompt that a schedule sends.
pub(crate) const PROMPT_PREFIX: &str = "schedule-";

pub(crate) struct Schedules {
    clock: timer::Clock,
    /// Held from reading a schedule until writing it, and never while waiting for an actor. It has
    /// those whose runs a task is carrying out.
    changing: Mutex<HashSet<ScheduleId>>,
    /// Wakes the timer.
    changed: Notify,
    files: files::Watches,
    /// Where webhooks reach the daemon, without a path.
    webhook_origin: OnceLock<String>,
}

/// The right to change schedules.
struct Changing<'a> {
    engine: &'a Arc<Engine>,
    driven: MutexGuard<'a, HashSet<ScheduleId>>,
}

impl Schedules {
    pub(crate) fn new(daemon_env: &Env) -> Self {
        Self {
            clock: timer::Clock::new(daemon_env),
            changing: Default::default(),
            changed: Default::default(),
            files: Default::default(),
            webhook_origin: Default::default(),
        }
    }
}

impl Engine {
    /// Such as `http://127.0.0.1:7420`.
    pub fn take_webhooks_at(&self, origin: String) {
        let _ = self.schedules.webhook_origin.set(origin);
    }

    /// A session's jobs, as a Stop hook gets them.
    pub(crate) async fn session_crons(&self, session: &SessionId) -> Vec<Value> {
        let jobs = entries(&self.store, ScheduleFilter::OfSession(session)).await;
        jobs.unwrap_or_default().iter().filter_map(wording::for_hooks).collect()
    }

    async fn changing<'a>(self: &'a Arc<Self>) -> Changing<'a> {
        Changing { engine: self, driven: self.schedules.changing.lock().await }
    }

    /// By its id or its name.
    async fn find_entry(&self, name: &str) -> Result<Option<Entry>, EngineError> {
        let name = name.to_ascii_lowercase();
        let rows = self.store.schedules(ScheduleFilter::Called(&name), "", 1).await?;
        rows.into_iter().next().map(Entry::from_row).transpose()
    }

    async fn entry(&self, name: &str) -> Result<Entry, EngineError> {
        self.find_entry(name).await?.ok_or_else(|| {
            let name = one_line(name, 80);
            let message =
                format!("there is no schedule `{name}`; `claudectl schedule ls` lists them");
            EngineError::new(ErrorCode::NotFound, message)
        })
    }
}

impl Changing<'_> {
    /// Stores the entry, and has the timer and the entry's runs go on from there.
    async fn save(&mut self, entry: &Entry, change: Change<'_>) -> Result<(), EngineError> {
        self.engine.store.save_schedule(entry.to_write(change)?).await?;
        self.engine.schedules.changed.notify_one();
        self.drive(entry);
        Ok(())
    }

    fn drive(&mut self, entry: &Entry) {
        if entry.about.open_runs > 0 && self.driven.insert(entry.id().clone()) {
            self.engine.spawn_upkeep(Arc::clone(self.engine).carry_out_runs(entry.id().clone()));
        }
    }

    async fn remove(&mut self, entry: &Entry) -> Result<(), EngineError> {
        let engine = self.engine;
        engine.store.delete_schedule(entry.id()).await?;
        engine.keys.set_secrets(&template::holder_of_secrets(entry.id()), Env::new());
        engine.schedules.changed.notify_one();
        engine.look_at_files(entry);
        Ok(())
    }
}

/// Runs that came after the backup would otherwise be made again.
pub(crate) async fn pause_restored(store: &Store) -> Result<(), EngineError> {
    for mut entry in entries(store, ScheduleFilter::All).await? {
        entry.pause("it was restored from a backup, and may have run since that was made".into());
        store.save_schedule(entry.to_write(Change::default())?).await?;
        // A pause does not hold back runs that were asked for by hand.
        for state in store.runs(entry.id(), true).await? {
            let mut run: StoredRun = serde_json::from_str(&state)?;
            if run.about.status == RunStatus::Waiting {
                run.about.status = RunStatus::Skipped;
                run.about.summary = "It may have run after the restored backup was made.".into();
                entry.about.open_runs = entry.about.open_runs.saturating_sub(1);
                let change = Change { run: Some(&run), ..Change::default() };
                store.save_schedule(entry.to_write(change)?).await?;
            }
        }
    }
    Ok(())
}

/// One that can't be read is left out, so that it does not hold up the rest.
async fn entries(store: &Store, filter: ScheduleFilter<'_>) -> Result<Vec<Entry>, EngineError> {
    let rows = store.schedules(filter, "", limits::SCHEDULES).await?;
    let read = |row| {
        Entry::from_row(row).inspect_err(|error| tracing::error!("a schedule is skipped: {error}"))
    };
    Ok(rows.into_iter().flat_map(read).collect())
}
