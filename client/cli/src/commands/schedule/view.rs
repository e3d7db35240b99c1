//! Schedules and their runs as text.

use clauded_proto::{
    Author, FileTask, RoutineSetup, Run, RunStatus, Schedule, ScheduleKind, ScheduleLimits,
    ScheduleResponse, ScheduleStatus, When, one_line,
};

use super::time::shown;
use crate::host::claudectl;
use crate::sessions::short_id;
use crate::text::table;
use crate::text::units::{cost, cost_within, count, directory, wire_name};

const HEADINGS: [&str; 7] = ["NAME", "WHEN", "NEXT", "LAST", "RUNS", "IN", "PROMPT"];
const RUN_HEADINGS: [&str; 7] = ["RUN", "QUEUED", "WHY", "STATUS", "COST", "SESSION", "SUMMARY"];
const SHOWN_RUNS: usize = 20;
const GITHUB_EVENTS: &str = "issue comments, pull requests, pull request reviews, pull request \
                             review comments, check runs and check suites";

pub(super) fn list(all: &[Schedule]) -> String {
    let cells = all.iter().map(|it| {
        let next = match (it.status, it.next_run_at_ms) {
            (ScheduleStatus::Active, Some(time)) => shown(time, Some(it)),
            (ScheduleStatus::Active, None) => "-".into(),
            (status, _) => wire_name(status),
        };
        let last = it.last_run.as_ref().map_or("-".into(), |run| wire_name(run.status));
        let (name, prompt) = (it.label().to_owned(), one_line(&it.prompt, 60));
        [name, it.triggers.to_string(), next, last, it.runs.to_string(), place(it), prompt]
    });
    let pauses = all.iter().filter_map(|it| {
        Some(format!("\n{} is paused, since {}", it.label(), it.paused_because.as_ref()?))
    });
    let held = all.iter().filter_map(|it| {
        let run = it.last_run.as_ref().filter(|run| run.status == RunStatus::Paused)?;
        let session = short_id(run.session_id.as_ref()?);
        Some(format!("\nA run of {} is paused in session {session}: {}", it.label(), run.summary))
    });
    table::render(HEADINGS, cells, table::terminal_width())
        + &pauses.chain(held).collect::<String>()
}

/// After a change. `done` is its verb.
pub(super) fn outcome(done: &str, found: &ScheduleResponse) -> String {
    let mut text = format!("{done} {}.\n{}", found.schedule.label(), facts(found));
    if found.secret.is_some() {
        text += "\nThe secret is shown only now. GitHub reaches that address through a tunnel or a \
                 proxy to webhook_port, which config.toml sets.";
        if found.schedule.kind == ScheduleKind::Repository {
            text += &format!("\nHave the webhook send {GITHUB_EVENTS}.");
        }
    }
    text
}

pub(super) fn details(found: &ScheduleResponse) -> String {
    let ScheduleResponse { schedule, runs, .. } = found;
    let mut text = format!("{}\n{}", schedule.label(), facts(found));
    if !schedule.prompt.is_empty() {
        text += match schedule.author {
            Author::User => "\n\nPrompt:",
            Author::Model => "\n\nPrompt, which the model wrote:",
            Author::File => "\n\nPrompt, from loop.md:",
        };
        text += &barred(&schedule.prompt);
    }
    let cells = runs.iter().take(SHOWN_RUNS).map(|run| {
        [
            run.number.to_string(),
            shown(run.queued_at_ms, Some(schedule)),
            run.cause.to_string(),
            wire_name(run.status),
            run.cost_usd.map_or("-".into(), |usd| cost(Some(usd))),
            run.session_id.as_ref().map_or("-".into(), short_id),
            run.summary.clone(),
        ]
    });
    if !runs.is_empty() {
        text += &format!("\n\n{}", table::render(RUN_HEADINGS, cells, table::terminal_width()));
    }
    text
}

pub(super) fn run_in_full(run: &Run) -> String {
    let log = run
        .session_id
        .iter()
        .map(|id| format!("\n`{} log {}` has all.", claudectl(), short_id(id)));
    let (status, log) = (wire_name(run.status), log.collect::<String>());
    format!("Run {} {status}: {}{log}", run.number, run.summary)
}

/// Whole, since the user is about to take it for their own.
pub(super) fn task(task: &FileTask) -> String {
    let when = match &task.when {
        Some(When::At { time_ms }) => format!("once, at {}", shown(*time_ms, None)),
        when => when.as_ref().map(When::to_string).unwrap_or_default(),
    };
    format!("{}, {when}:{}", task.name, barred(&task.prompt))
}

fn facts(found: &ScheduleResponse) -> String {
    let ScheduleResponse { schedule: it, setup, next_times_ms, webhook_url, secret, .. } = found;
    let mut rows = Vec::new();
    let mut add = |name: &str, value: Option<String>| {
        rows.extend(value.map(|value| [format!("  {name}"), value]));
    };
    add("Id", it.name.as_ref().map(|_| it.schedule_id.to_string()));
    add("Paused", it.paused_because.as_ref().map(|reason| format!("since {reason}")));
    add("When", Some(it.triggers.to_string()));
    for (index, time) in next_times_ms.iter().enumerate() {
        add(if index == 0 { "Next" } else { "" }, Some(shown(*time, Some(it))));
    }
    add("Expires", it.expires_at_ms.map(|time| shown(time, Some(it))));
    if it.kind != ScheduleKind::Repository {
        add("In", Some(place(it)));
        add("Sessions", setup.as_ref().map(sessions));
        let ScheduleLimits { run_budget_usd, total_budget_usd, max_runs, max_turns } = it.limits;
        let each = max_turns.map(|turns| count(turns as usize, "request")).into_iter();
        let each: Vec<_> = each.chain(run_budget_usd.map(|usd| cost(Some(usd)))).collect();
        add("Each run", Some(format!("at most {}", each.join(" and "))));
        let (most, spent) = (max_runs.unwrap_or_default(), Some(it.spent_usd));
        add(
            "Used",
            Some(format!("{} of {most} runs, {}", it.runs, cost_within(spent, total_budget_usd))),
        );
    }
    let lost = setup.as_ref().map(|setup| setup.lost_variables.join(", "));
    let advice = |names| {
        format!("{names}; `{} schedule edit {} --env` brings them", claudectl(), it.label())
    };
    add("Lost variables", lost.filter(|names| !names.is_empty()).map(advice));
    add("Webhook", webhook_url.clone());
    add("Secret", secret.clone());
    table::lines(rows, 0..0).join("\n")
}

fn sessions(setup: &RoutineSetup) -> String {
    let mut parts = vec![format!("{} mode", wire_name(setup.permission_mode))];
    parts.extend(setup.model.clone());
    for (verb, rules) in [("allows", &setup.allowed_tools), ("denies", &setup.disallowed_tools)] {
        parts.extend((!rules.is_empty()).then(|| format!("{verb} {}", rules.join(" "))));
    }
    parts.extend(setup.worktree.then(|| "each in a worktree".to_owned()));
    parts.join(", ")
}

fn place(schedule: &Schedule) -> String {
    match (&schedule.session_id, schedule.kind) {
        (Some(id), ScheduleKind::DurableJob) => format!("session {}, durable", short_id(id)),
        (Some(id), _) => format!("session {}", short_id(id)),
        (None, ScheduleKind::Repository) => "subscribed sessions".into(),
        (None, _) => directory(&schedule.cwd),
    }
}

fn barred(text: &str) -> String {
    text.lines().map(|line| format!("\n  │ {line}")).collect()
}
