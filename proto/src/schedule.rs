//! Prompts that run by themselves: a session's jobs, and routines, which start sessions.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{CreateParams, Env, PermissionMode, ScheduleId, SessionId, TimeMs};

/// The path under which the daemon takes webhooks. A schedule's id follows.
pub const WEBHOOK_PATH: &str = "/hooks/";
const UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

macro_rules! words {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        $item
    )*};
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[serde(deny_unknown_fields)]
pub enum When {
    /// Five fields. The zone is an IANA name: by default `TZ` of the environment, else the daemon's.
    Cron {
        expression: String,
        time_zone: Option<String>,
    },
    /// At least 60.
    Every {
        seconds: u64,
    },
    At {
        time_ms: TimeMs,
    },
    /// In each run, the model chooses the time of the next.
    Paced,
}

/// What starts a run, beside `schedule/run`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Triggers {
    pub when: Option<When>,
    /// Globs, relative to the directory.
    pub watch: Vec<String>,
    /// It takes signed webhooks.
    pub webhook: bool,
    /// Only these of GitHub's, such as `push` or `issues.opened`.
    pub events: Vec<String>,
    /// `OWNER/REPO#NUMBER`, whose comments and checks go to the session.
    pub pull_request: Option<String>,
}

/// Absent ones are those of `[schedules]` in config.toml.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleLimits {
    /// No request starts once a run has cost this much.
    pub run_budget_usd: Option<f64>,
    /// It pauses once its runs have cost this much since it was added or resumed.
    pub total_budget_usd: Option<f64>,
    /// It pauses after this many runs since then.
    pub max_runs: Option<u32>,
    /// The model requests of one run.
    pub max_turns: Option<u32>,
}

words! {
    pub enum ScheduleKind {
        /// Its runs are turns of one session, and it ends when that closes.
        Job,
        /// Likewise, but it then goes on as a routine.
        DurableJob,
        /// Each run is a new session.
        Routine,
        /// It runs nothing, and passes a repository's webhooks on to the sessions that subscribed.
        Repository,
    }

    /// Who wrote a prompt. Only the user's counts as their word.
    pub enum Author {
        User,
        Model,
        /// A `loop.md`.
        File,
    }

    pub enum ScheduleStatus {
        Active,
        Paused,
        /// Its last time has passed.
        Finished,
    }

    pub enum RunCause {
        Time,
        /// Its time passed while the daemon was down, the machine slept, or another run went on.
        CatchUp,
        /// `schedule/run`.
        Manual,
        Webhook,
        Files,
        PullRequest,
    }

    pub enum RunStatus {
        /// For the run before it.
        Waiting,
        Running,
        /// Its turn can't go on by itself. `summary` says why.
        Paused,
        Completed,
        Failed,
        Interrupted,
        /// There was nothing to do.
        Skipped,
    }
}

responses! {
    pub struct Schedule {
        pub schedule_id: ScheduleId,
        pub name: Option<String>,
        pub kind: ScheduleKind,
        pub prompt: String,
        pub author: Author,
        /// For a job.
        pub session_id: Option<SessionId>,
        pub cwd: PathBuf,
        pub triggers: Triggers,
        /// A budget is null where the default does not apply, since the model's price is not known.
        pub limits: ScheduleLimits,
        pub status: ScheduleStatus,
        pub paused_because: Option<String>,
        pub created_at_ms: TimeMs,
        pub next_run_at_ms: Option<TimeMs>,
        /// No run is planned after this.
        pub expires_at_ms: Option<TimeMs>,
        /// These three count from when it was added or resumed.
        pub runs: u32,
        pub spent_usd: f64,
        pub failures_in_a_row: u32,
        /// The one that runs, and those that wait for it.
        pub open_runs: u32,
        /// The latest that has started.
        pub last_run: Option<Run>,
    }

    pub struct Run {
        /// 1, 2, 3, … for each schedule.
        pub number: u32,
        pub cause: RunCause,
        pub status: RunStatus,
        pub queued_at_ms: TimeMs,
        pub ended_at_ms: Option<TimeMs>,
        pub session_id: Option<SessionId>,
        pub cost_usd: Option<f64>,
        /// The start of the answer, or the cause of the failure.
        pub summary: String,
    }

    /// On a prompt that a schedule sent.
    pub struct PromptTrigger {
        pub schedule_id: ScheduleId,
        pub name: Option<String>,
        pub run: u32,
        pub cause: RunCause,
        pub author: Author,
        /// The session was made for this run.
        #[serde(default)]
        pub has_own_session: bool,
        /// The start of the outside data that came with it. The last block of `content` has all.
        pub payload: Option<String>,
    }

    /// How a routine's sessions are set up.
    pub struct RoutineSetup {
        /// Null leaves it to the settings.
        pub model: Option<String>,
        pub permission_mode: PermissionMode,
        pub allowed_tools: Vec<String>,
        pub disallowed_tools: Vec<String>,
        pub worktree: bool,
        /// Whether the daemon would still have a key for it after a reboot.
        pub is_key_saved: bool,
        /// Secret variables that a restart has lost. `schedule/update` with `env` brings them back.
        pub lost_variables: Vec<String>,
    }

    pub struct ScheduleResponse {
        pub schedule: Schedule,
        pub setup: Option<RoutineSetup>,
        /// Up to five.
        pub next_times_ms: Vec<TimeMs>,
        /// The latest 100, the newest first.
        pub runs: Vec<Run>,
        pub webhook_url: Option<String>,
        /// Only in the answer to the call that made it.
        pub secret: Option<String>,
    }

    pub struct ScheduleListResponse {
        pub schedules: Vec<Schedule>,
        pub next_cursor: Option<String>,
    }

    pub struct ScheduleRunResponse {
        pub schedule_id: ScheduleId,
        pub run: u32,
    }

    pub struct ScheduleFileResponse {
        pub path: PathBuf,
        pub tasks: Vec<FileTask>,
    }

    /// A task of a project's `scheduled_tasks.json`, as `schedule/add` takes it.
    pub struct FileTask {
        pub name: String,
        pub prompt: String,
        pub when: Option<When>,
        /// Why it can't be added.
        pub problem: Option<String>,
        pub is_imported: bool,
    }
}

params! {
    /// Give `newSession` for a routine, or `sessionId` for a job.
    #[derive(Default)]
    pub struct ScheduleAddParams {
        /// It may be a slash command. Only a subscription to a pull request needs none.
        #[serde(default)]
        pub prompt: String,
        pub name: Option<String>,
        /// As for `session/create`. With `worktree: ""`, each run gets a worktree of its own.
        pub new_session: Option<CreateParams>,
        pub session_id: Option<SessionId>,
        #[serde(default)]
        pub triggers: Triggers,
        #[serde(default)]
        pub limits: ScheduleLimits,
    }

    pub struct ScheduleParams {
        /// Its id or its name.
        pub schedule: String,
    }

    #[derive(Default)]
    pub struct ScheduleListParams {
        /// Only this session's jobs.
        pub session_id: Option<SessionId>,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    #[derive(Default)]
    pub struct ScheduleUpdateParams {
        /// Its id or its name.
        pub schedule: String,
        /// False resumes it, and its limits count from zero again.
        pub paused: Option<bool>,
        pub prompt: Option<String>,
        pub when: Option<When>,
        /// Changes those that it names.
        pub limits: Option<ScheduleLimits>,
        /// Replaces the variables and the key of a routine's sessions.
        pub env: Option<Env>,
        /// Replaces the webhook's secret.
        #[serde(default)]
        pub new_secret: bool,
    }

    pub struct ScheduleRunParams {
        /// Its id or its name.
        pub schedule: String,
        /// Reaches the model as outside data.
        pub payload: Option<String>,
        /// The same key again starts nothing, and returns the same run.
        pub key: Option<String>,
    }

    pub struct ScheduleRepositoryParams {
        /// `OWNER/REPO`.
        pub repository: String,
    }

    pub struct ScheduleFileParams {
        /// An absolute path.
        pub cwd: PathBuf,
    }
}

impl Schedule {
    /// Its name, or else its id.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.schedule_id.as_str())
    }
}

impl RunStatus {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Running | Self::Paused)
    }
}

impl When {
    /// Reads an interval such as `90s`, `5m`, `2 hours` or `day`.
    pub fn interval(text: &str) -> Option<Self> {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let letter = match &*unit.trim().to_ascii_lowercase() {
            "s" | "sec" | "secs" | "second" | "seconds" => 's',
            "m" | "min" | "mins" | "minute" | "minutes" => 'm',
            "h" | "hr" | "hrs" | "hour" | "hours" => 'h',
            "d" | "day" | "days" => 'd',
            _ => return None,
        };
        let count = if digits.is_empty() && unit.len() > 1 { 1 } else { digits.parse().ok()? };
        let (_, seconds) = UNITS.into_iter().find(|(unit, _)| *unit == letter)?;
        Some(Self::Every { seconds: seconds.saturating_mul(count) })
    }
}

impl fmt::Display for When {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron { expression, time_zone: None } => formatter.write_str(expression),
            Self::Cron { expression, time_zone: Some(zone) } => {
                write!(formatter, "{expression} in {zone}")
            }
            Self::Every { seconds } => {
                let fitting = UNITS.into_iter().find(|(_, length)| seconds % length == 0);
                let (unit, length) = fitting.unwrap_or(('s', 1));
                write!(formatter, "every {}{unit}", seconds / length)
            }
            Self::At { .. } => formatter.write_str("once"),
            Self::Paced => formatter.write_str("when the model chooses"),
        }
    }
}

impl fmt::Display for Triggers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.when.iter().map(When::to_string).collect();
        if !self.watch.is_empty() {
            parts.push(format!("changes to {}", self.watch.join(" ")));
        }
        match (self.webhook, self.events.join(" ")) {
            (true, events) if events.is_empty() => parts.push("webhook".into()),
            (true, events) => parts.push(format!("webhook for {events}")),
            (false, _) => {}
        }
        parts.extend(self.pull_request.clone());
        formatter.write_str(&if parts.is_empty() { "on demand".into() } else { parts.join(", ") })
    }
}

impl fmt::Display for RunCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Time => "on time",
            Self::CatchUp => "catching up",
            Self::Manual => "on demand",
            Self::Webhook => "for a webhook",
            Self::Files => "for changed files",
            Self::PullRequest => "for a pull request",
        })
    }
}

/// The heading under which clients show the prompt.
impl fmt::Display for PromptTrigger {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { schedule_id, name, run, cause, author, .. } = self;
        let label = name.as_deref().unwrap_or(schedule_id.as_str());
        write!(formatter, "Run {run} of the schedule {label}, {cause}")?;
        formatter.write_str(match author {
            _ if *cause == RunCause::PullRequest => "",
            Author::User => "",
            Author::Model => ". The model wrote its prompt",
            Author::File => ". Its prompt is from loop.md",
        })
    }
}
