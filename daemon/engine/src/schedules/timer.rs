//! The one timer. It turns the times that have come into runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{Env, RunCause, TimeMs, When};
use clauded_store::ScheduleFilter;

use super::entry::{Change, Entry, FILES};
use super::{entries, timing};
use crate::{Engine, EngineError, now_ms};

/// Names a file that holds the time, for tests.
const FAKE_CLOCK: &str = "CLAUDED_FAKE_CLOCK";
/// Timers stand still while the machine sleeps, and miss a clock that is set. So the wall clock is
/// read this often while something waits for it.
const GLANCE: Duration = Duration::from_secs(30);
const FAKE_GLANCE: Duration = Duration::from_millis(10);
/// A run that starts later than this is catching up.
const LATE_MS: TimeMs = 120_000;
/// A clock that goes back by less than this is only being trimmed.
const TRIM_MS: TimeMs = 60_000;
/// A clock that goes back by more than this was wrong, and so were the times worked out from it.
const WRONG_MS: TimeMs = 2 * 86_400_000;

pub(super) struct Clock {
    fake: Option<PathBuf>,
}

impl Clock {
    pub(super) fn new(daemon_env: &Env) -> Self {
        Self { fake: daemon_env.get(FAKE_CLOCK).map(PathBuf::from) }
    }

    pub(super) fn now(&self) -> TimeMs {
        let read = |path| std::fs::read_to_string(path).ok()?.trim().parse().ok();
        self.fake.as_ref().and_then(read).map_or_else(now_ms, jiff::Timestamp::as_millisecond)
    }

    fn glance(&self) -> Duration {
        if self.fake.is_some() { FAKE_GLANCE } else { GLANCE }
    }

    /// Also returns when the clock has been set back from `began`.
    async fn until(&self, due: Option<TimeMs>, began: TimeMs) {
        let Some(due) = due else { return std::future::pending().await };
        let mut latest = began;
        loop {
            let now = self.now();
            if now >= due || now < latest - TRIM_MS {
                return;
            }
            latest = latest.max(now);
            tokio::time::sleep(self.glance().min(Duration::from_millis(due.abs_diff(now)))).await;
        }
    }
}

impl Engine {
    pub(crate) async fn keep_schedules(self: Arc<Self>) {
        let (clock, mut has_taken_up) = (&self.schedules.clock, false);
        loop {
            let now = clock.now();
            let pass = async {
                if !has_taken_up {
                    self.take_up_schedules().await?;
                    has_taken_up = true;
                }
                self.queue_due_runs(now).await
            };
            match pass.await {
                // One that is still due can't be read, and must not keep the timer spinning.
                Ok(due) => tokio::select! {
                    () = clock.until(due.map(|due| if due > now { due } else { now + LATE_MS }), now) => {}
                    () = self.schedules.changed.notified() => {}
                },
                Err(error) => {
                    tracing::error!("could not look at the schedules: {error}");
                    tokio::time::sleep(GLANCE).await;
                }
            }
        }
    }

    /// Goes on with the runs and the watches that the last daemon left.
    async fn take_up_schedules(self: &Arc<Self>) -> Result<(), EngineError> {
        for entry in entries(&self.store, ScheduleFilter::WithOpenRuns).await? {
            self.changing().await.drive(&entry);
        }
        for entry in entries(&self.store, ScheduleFilter::Topic(FILES)).await? {
            self.look_at_files(&entry);
        }
        Ok(())
    }

    /// Returns when the next one is due.
    async fn queue_due_runs(self: &Arc<Self>, now: TimeMs) -> Result<Option<TimeMs>, EngineError> {
        for filter in [ScheduleFilter::ArmedAfter(now + TRIM_MS), ScheduleFilter::DueBy(now)] {
            for found in entries(&self.store, filter).await? {
                let mut changing = self.changing().await;
                let entry = self.find_entry(found.id().as_str()).await?;
                let is_free = |entry: &Entry| entry.is_active() && entry.about.open_runs == 0;
                let Some(mut entry) = entry.filter(is_free) else { continue };
                let now = self.schedules.clock.now();
                let (Some(due), Some(when)) =
                    (entry.about.next_run_at_ms, entry.about.triggers.when.clone())
                else {
                    continue;
                };
                if due <= now {
                    let cause =
                        if now - due > LATE_MS { RunCause::CatchUp } else { RunCause::Time };
                    let run = entry.queue(cause, None, now)?;
                    entry.arm(timing::next_after(&when, due, now), now);
                    changing.save(&entry, Change { run: Some(&run), ..Change::default() }).await?;
                } else if let Some(next) = after_setback(&when, due, entry.armed_at_ms - now, now) {
                    entry.arm(Some(next), now);
                    changing.save(&entry, Change::default()).await?;
                }
            }
        }
        Ok(self.store.next_due().await?)
    }
}

/// The new time, if it changes. A wait keeps its length, and a time of day stays where it is.
fn after_setback(when: &When, due: TimeMs, setback: TimeMs, now: TimeMs) -> Option<TimeMs> {
    match when {
        When::Every { .. } | When::Paced if setback > TRIM_MS => Some(due - setback),
        When::Cron { .. } if setback > WRONG_MS => timing::next_after(when, now, now),
        _ => None,
    }
}
