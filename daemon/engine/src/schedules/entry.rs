//! The stored form of a schedule and of its runs, and how one follows from the other.

use clauded_proto::{
    ErrorCode, PromptId, PromptTrigger, Run, RunCause, RunStatus, Schedule, ScheduleId,
    ScheduleKind, ScheduleStatus, TimeMs, When,
};
use clauded_store::{NewSchedule, RunRow, SchedulePart, ScheduleRow, ScheduleWrite};
use serde::{Deserialize, Serialize};

use super::template::Restrictions;
use super::{PROMPT_PREFIX, timing};
use crate::EngineError;

/// The topic of those that watch files.
pub(super) const FILES: &str = "files";
pub(super) const PAYLOAD_BYTES: usize = 64 << 10;
pub(super) const PAUSED_BY_MODEL: &str = "the model paused it";
const OPEN_RUNS: u32 = 20;
/// A loop that the model paces is tried again this long after a run that was cut short.
const RETRY_MS: TimeMs = 600_000;
/// Of one that a session made, and that would recur for ever.
const LIFETIME_MS: TimeMs = 90 * 86_400_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) about: Schedule,
    /// Those of the turn that made it.
    pub(super) restrictions: Restrictions,
    /// A session made it, and not a client.
    pub(super) is_sessions_work: bool,
    pub(super) secret: Option<String>,
    /// What the clock said when the next time was worked out.
    pub(super) armed_at_ms: TimeMs,
    pub(super) last_number: u32,
    /// Runs in a row that each began for files that changed during the one before.
    pub(super) chained_runs: u32,
    /// A run has ended since its files were last looked at.
    pub(super) is_after_run: bool,
    /// Nothing more can come for it.
    pub(super) is_ending: bool,
    /// When it last paused itself or could not start a run, by the real clock.
    #[serde(default)]
    pub(super) troubled_at_ms: TimeMs,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredRun {
    pub(super) about: Run,
    /// Dropped when the run ends, since its session has it.
    pub(super) payload: Option<String>,
    pub(super) has_own_session: bool,
    /// Its prompt is known to be stored.
    pub(super) is_delivered: bool,
}

/// On the turn that a run is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Trigger {
    pub(crate) about: PromptTrigger,
    /// What its schedule had left. A job that this turn makes gets no more.
    pub(super) runs_left: u32,
    pub(super) usd_left: Option<f64>,
}

/// What is written with an entry.
#[derive(Default)]
pub(super) struct Change<'a> {
    pub(super) is_new: bool,
    pub(super) run: Option<&'a StoredRun>,
    /// Of the delivery or the call that led to the run.
    pub(super) keys: &'a [String],
    pub(super) parts: Vec<(SchedulePart, String)>,
}

impl Entry {
    pub(super) fn from_row(row: ScheduleRow) -> Result<Self, EngineError> {
        let mut entry: Self = serde_json::from_str(&row.state)?;
        if row.session.is_none() && entry.about.kind == ScheduleKind::DurableJob {
            entry.about.kind = ScheduleKind::Routine;
        }
        entry.about.session_id = row.session;
        Ok(entry)
    }

    pub(super) fn to_write(&self, change: Change<'_>) -> Result<ScheduleWrite<'_>, EngineError> {
        let about = &self.about;
        let due_at = about.next_run_at_ms.filter(|_| self.is_active() && about.open_runs == 0);
        let row = |run: &StoredRun| {
            let Run { number, status, .. } = run.about;
            serde_json::to_string(run).map(|state| RunRow {
                number,
                is_open: status.is_open(),
                state,
            })
        };
        let number = change.run.map_or(self.last_number, |run| run.about.number);
        let watches = (!about.triggers.watch.is_empty()).then(|| FILES.to_owned());
        Ok(ScheduleWrite {
            id: self.id(),
            new: change.is_new.then(|| NewSchedule {
                name: about.name.as_deref(),
                cwd: &about.cwd,
                session: about.session_id.as_ref(),
            }),
            topic: about.triggers.pull_request.clone().or(watches),
            due_at,
            armed_at: due_at.map(|_| self.armed_at_ms),
            state: serde_json::to_string(self)?,
            parts: change.parts,
            run: change.run.map(row).transpose()?,
            deliveries: change.keys.iter().map(|key| (key.clone(), number)).collect(),
        })
    }

    pub(super) fn id(&self) -> &ScheduleId {
        &self.about.schedule_id
    }

    /// By its id or its name, which is stored in lower case.
    pub(super) fn is_called(&self, name: &str) -> bool {
        [self.id().as_str(), self.about.label()].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub(super) fn view(&self) -> Schedule {
        let next_run_at_ms = self.about.next_run_at_ms.filter(|_| self.is_active());
        Schedule { next_run_at_ms, ..self.about.clone() }
    }

    pub(super) fn is_active(&self) -> bool {
        self.about.status == ScheduleStatus::Active
    }

    pub(super) fn is_paused_by_model(&self) -> bool {
        self.about.paused_because.as_deref() == Some(PAUSED_BY_MODEL)
    }

    pub(super) fn is_paced(&self) -> bool {
        self.about.triggers.when == Some(When::Paced)
    }

    pub(super) fn prompt_id(&self, run: u32) -> PromptId {
        format!("{PROMPT_PREFIX}{}-{run}", self.id()).into()
    }

    /// Sets the next time, unless that is past the expiry.
    pub(super) fn arm(&mut self, next: Option<TimeMs>, now: TimeMs) {
        let is_in_time = |next: &TimeMs| self.about.expires_at_ms.is_none_or(|end| *next <= end);
        (self.about.next_run_at_ms, self.armed_at_ms) = (next.filter(is_in_time), now);
    }

    /// For one that is new or has been given other times, which put off no expiry that it has.
    /// `first` takes the place of the first of them.
    pub(super) fn take_times(&mut self, first: Option<TimeMs>, now: TimeMs) {
        let end = self.about.expires_at_ms.take().unwrap_or(TimeMs::MAX).min(now + LIFETIME_MS);
        self.arm_afresh(now);
        let about = &mut self.about;
        let recurs = !matches!(about.triggers.when, None | Some(When::At { .. }));
        about.next_run_at_ms = first.or(about.next_run_at_ms);
        // One that is due only later still gets its first run.
        about.expires_at_ms =
            about.next_run_at_ms.max(Some(end)).filter(|_| self.is_sessions_work && recurs);
    }

    /// Missed times are not made up for.
    fn arm_afresh(&mut self, now: TimeMs) {
        let next = self.about.triggers.when.as_ref().and_then(|when| match when {
            When::At { time_ms } => Some(*time_ms),
            When::Paced => self.about.next_run_at_ms.or(Some(now)),
            when => timing::next_after(when, now, now),
        });
        self.arm(next, now);
    }

    /// A new run, which the caller stores with the entry.
    pub(super) fn queue(
        &mut self,
        cause: RunCause,
        payload: Option<String>,
        now: TimeMs,
    ) -> Result<StoredRun, EngineError> {
        if self.about.open_runs >= OPEN_RUNS {
            let message = format!("{OPEN_RUNS} runs of this schedule wait; let some end first");
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        self.last_number += 1;
        self.about.open_runs += 1;
        let about = Run {
            number: self.last_number,
            cause,
            status: RunStatus::Waiting,
            queued_at_ms: now,
            ended_at_ms: None,
            session_id: None,
            cost_usd: None,
            summary: String::new(),
        };
        let payload = payload.map(cut_to_size);
        Ok(StoredRun { about, payload, has_own_session: false, is_delivered: false })
    }

    /// Counts a run that has ended. Returns why it must now pause, if so.
    pub(super) fn count(&mut self, run: &Run, max_failures: u32, now: TimeMs) -> Option<String> {
        let has_failed = run.status == RunStatus::Failed;
        self.is_after_run = true;
        let was_cut_short = has_failed || run.status == RunStatus::Interrupted;
        if was_cut_short
            && self.is_paced()
            && !self.is_ending
            && self.about.next_run_at_ms.is_none()
        {
            self.arm(Some(now + RETRY_MS), now);
        }
        let about = &mut self.about;
        about.open_runs = about.open_runs.saturating_sub(1);
        about.runs += u32::from(run.status != RunStatus::Skipped);
        about.spent_usd += run.cost_usd.unwrap_or(0.0);
        about.last_run = Some(run.clone());
        match run.status {
            RunStatus::Failed => about.failures_in_a_row += 1,
            RunStatus::Completed => about.failures_in_a_row = 0,
            _ => {}
        }
        let Schedule { runs, spent_usd, failures_in_a_row, limits, .. } = self.about;
        if self.is_over() {
            has_failed.then(|| format!("its last run failed: {}", run.summary))
        } else if let Some(budget) = limits.total_budget_usd.filter(|usd| spent_usd >= *usd) {
            Some(format!("its runs have cost ${spent_usd:.2}, and its budget is ${budget}"))
        } else if has_failed && failures_in_a_row >= max_failures {
            Some(format!("{failures_in_a_row} runs in a row have failed: {}", run.summary))
        } else {
            let most = limits.max_runs.filter(|most| runs >= *most);
            most.map(|most| format!("it has reached its limit of {most} runs"))
        }
    }

    /// Whether it had times or events, and can have no more.
    pub(super) fn is_over(&self) -> bool {
        let Schedule { triggers, next_run_at_ms, open_runs, .. } = &self.about;
        let listens =
            triggers.webhook || !triggers.watch.is_empty() || triggers.pull_request.is_some();
        let has_run_out = triggers.when.is_some() && next_run_at_ms.is_none() && !listens;
        *open_runs == 0 && (self.is_ending || has_run_out)
    }

    /// Returns whether the reason was taken. It replaces the model's, which the model may lift.
    pub(super) fn pause(&mut self, reason: String) -> bool {
        let is_taken = self.is_active() || self.is_paused_by_model();
        if is_taken {
            (self.about.status, self.about.paused_because) = (ScheduleStatus::Paused, Some(reason));
        }
        is_taken
    }

    /// For the user, since it renews the limits.
    pub(super) fn resume(&mut self, now: TimeMs) {
        let about = &mut self.about;
        (about.runs, about.spent_usd, about.failures_in_a_row) = (0, 0.0, 0);
        self.chained_runs = 0;
        self.go_on(now);
    }

    pub(super) fn go_on(&mut self, now: TimeMs) {
        let about = &mut self.about;
        (about.status, about.paused_because) = (ScheduleStatus::Active, None);
        let has_had_its_time = matches!(about.triggers.when, Some(When::At { .. }))
            && about.next_run_at_ms.is_none()
            && about.last_run.as_ref().is_some_and(|run| run.status != RunStatus::Failed);
        if !has_had_its_time {
            self.arm_afresh(now);
        }
    }
}

pub(super) fn cut_to_size(mut payload: String) -> String {
    if payload.len() > PAYLOAD_BYTES {
        payload.truncate(payload.floor_char_boundary(PAYLOAD_BYTES));
        payload += "\n[The rest was cut off.]";
    }
    payload
}
