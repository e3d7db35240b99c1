//! A session in a few words.

use std::path::Path;

use clauded_proto::{
    ApprovalRequest, FleetRow, FleetState, PauseCause, Recap, RequestStatus, SessionId, TimeMs,
    ToolDetail, TurnEnd, WORKTREES_FOLDER, one_line,
};

use crate::text::revealed;
use crate::text::units::{self, count, duration};

pub(super) const STALE: &str = "OUT OF REACH";

pub(super) fn heading(state: FleetState) -> &'static str {
    match state {
        FleetState::Waiting => "WAITING ON YOU",
        FleetState::Paused | FleetState::Retrying | FleetState::Silent => "HELD UP",
        FleetState::Running => "RUNNING",
        FleetState::Failed | FleetState::Done => "DONE, UNREAD",
        FleetState::Idle => "EARLIER",
    }
}

pub(super) fn title(title: &str) -> &str {
    if title.is_empty() { "(no prompt yet)" } else { title }
}

/// The directory's name, or for a worktree `project:worktree`.
pub(super) fn place(cwd: &Path) -> String {
    let path = units::directory(cwd);
    let last =
        |path: &str| path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/").to_owned();
    match path.split_once(WORKTREES_FOLDER) {
        Some((project, worktree)) => format!("{}:{}", last(project), last(worktree)),
        None => last(&path),
    }
}

/// What follows the place of a session on another machine.
pub(super) fn at_host(host: Option<&str>) -> String {
    host.map(|host| format!("@{host}")).unwrap_or_default()
}

pub(super) fn out_of_reach(machine: &str, outage: &str) -> String {
    format!("{machine} is out of reach: {outage}")
}

/// In at most four characters.
pub(super) fn age(ms: i64) -> String {
    match ms.max(0) / 1000 {
        ..60 => "now".to_owned(),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds @ ..86_400_000 => format!("{}d", seconds / 86_400),
        seconds => format!("{}y", seconds / 31_536_000),
    }
}

/// Whether each word of the query is in the title or the directory, or starts the id.
pub(super) fn matches(query: &str, id: &SessionId, title: &str, cwd: &Path) -> bool {
    query.is_empty() || {
        let text = format!("{title} {}", units::directory(cwd)).to_lowercase();
        let is_id = |word: &str| word.len() >= 4 && id.as_str().starts_with(word);
        query.to_lowercase().split_whitespace().all(|word| text.contains(word) || is_id(word))
    }
}

/// What the session waits for, does or has done.
pub(super) fn doing(row: &FleetRow, recap: Option<&Recap>, now_ms: TimeMs) -> String {
    if let Some(approval) = &row.approval {
        let more = (row.approvals > 1).then(|| format!(" (and {} more)", row.approvals - 1));
        return revealed(&asking(&approval.request)) + &more.unwrap_or_default();
    }
    // A countdown is rounded up, so that it reaches zero when the wait ends.
    let until = |time_ms: &TimeMs| duration(time_ms - now_ms + 999);
    match (&row.pause, &row.delay) {
        (Some(pause), _) if pause.cause == PauseCause::KeyNeeded => "needs its API key".to_owned(),
        (Some(pause), _) => format!("paused: {}", one_line(&pause.message, 200)),
        (_, Some(RequestStatus::Retrying { cause, attempt, retry_at_ms, .. })) => {
            format!("{}, try {attempt} in {}", trouble(cause), until(retry_at_ms))
        }
        (_, Some(RequestStatus::Throttled { cause, until_ms, .. })) => {
            format!("{}, sending in {}", trouble(cause), until(until_ms))
        }
        (_, Some(RequestStatus::Silent { host, since_ms })) => {
            format!("silent for {}: {host}", duration(now_ms - since_ms))
        }
        _ if row.state == FleetState::Running => running(row),
        _ => ended(row, recap.filter(|_| row.unread)),
    }
}

/// Such as `since you left, 14 min: 1 file, 1 failure, $0.08`.
pub(super) fn since_you_left(recap: &Recap) -> String {
    let mut parts = changes(recap);
    parts.push(units::cost(recap.cost_usd));
    let since = if recap.seen_seq == 0 { "since it began" } else { "since you left" };
    format!("{since}, {}: {}", duration(recap.away_ms), parts.join(", "))
}

fn asking(request: &ApprovalRequest) -> String {
    match (request.questions.first(), &request.host, &request.preview) {
        (Some(asked), ..) => format!("asks: {}", one_line(&asked.question, 200)),
        _ if request.plan.is_some() => "has a plan".to_owned(),
        (_, Some(host), _) => format!("connect: {host}"),
        (.., Some(ToolDetail::Diff { path, created, added, removed, .. })) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            format!("{}: {name} +{added} -{removed}", if *created { "create" } else { "edit" })
        }
        _ if request.tool_name == "Bash" => format!("run: {}", request.summary),
        _ => format!("{}: {}", request.tool_name, request.summary),
    }
}

fn trouble(cause: &str) -> String {
    match cause {
        _ if cause.starts_with("HTTP 429") || cause.contains("rate limit") => {
            "rate limit".to_owned()
        }
        _ if cause.starts_with("HTTP 529") => "overloaded".to_owned(),
        _ => one_line(cause, 24),
    }
}

fn running(row: &FleetRow) -> String {
    let mut text = match (row.calls.first(), row.agents) {
        (Some(call), _) if call.name == "Bash" => call.summary.clone(),
        (_, agents @ 1..) => format!("{} at work", count(agents, "agent")),
        (Some(call), _) => format!("{} {}", call.name, call.summary),
        (None, _) => "thinking".to_owned(),
    };
    if row.queued_prompts > 0 {
        text += &format!(", {} queued", row.queued_prompts);
    }
    if let Some(other) = &row.shares_checkout_with {
        text += &format!(" (shares a checkout with {})", one_line(title(&other.title), 24));
    }
    text
}

fn ended(row: &FleetRow, recap: Option<&Recap>) -> String {
    let mut parts = match row.last_turn_reason {
        Some(TurnEnd::Interrupted) => vec!["stopped".to_owned()],
        Some(reason) if reason.is_failure() => {
            let error = recap.and_then(|recap| recap.error.as_deref());
            // A row has room for the cause, but not for the host before it.
            let error =
                error.map(|it| one_line(it.split_once(" failed: ").map_or(it, |it| it.1), 200));
            return format!(
                "failed: {}",
                error.unwrap_or(units::wire_name(reason).replace('_', " "))
            );
        }
        _ => Vec::new(),
    };
    parts.extend(recap.map(changes).unwrap_or_default());
    parts.extend(recap.and_then(|recap| recap.last_command_passed).map(|has_passed| {
        format!("last command {}", if has_passed { "passed" } else { "failed" })
    }));
    parts.extend((row.tasks > 0).then(|| format!("{} running", count(row.tasks, "task"))));
    match parts.is_empty() {
        true if row.unread => "finished".to_owned(),
        true => units::cost(row.cost_usd),
        false => parts.join(", "),
    }
}

fn changes(recap: &Recap) -> Vec<String> {
    let counts = [(recap.file_count, "file"), (recap.failures as usize, "failure")];
    counts
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, noun)| count(number, noun))
        .collect()
}
