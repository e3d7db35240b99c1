//! What the session is doing, and what it or the user's prompts wait for.

use clauded_proto::{
    ItemStatus, PauseCause, PromptMode, RequestStatus, RunningCall, RunningTurn, TimeMs, one_line,
};

use super::footer::keys;
use crate::chat::keymap::Action;
use crate::chat::state::Chat;
use crate::text::theme::{ACCENT, ATTENTION, FAINT, PLAIN};
use crate::text::{Paragraph, table, units};
use crate::transcript::{self, status};

const TAIL_ROWS: usize = 5;
const AGENT_ROWS: usize = 6;
const LISTED_PROMPTS: usize = 3;
const PREVIEW_CHARS: usize = 200;
const SPINNER: [&str; 4] = ["• ", "● ", "• ", "· "];

/// The running calls with their latest output, and the agents that have not ended.
pub(super) fn work(chat: &Chat, now_ms: TimeMs) -> Vec<Paragraph> {
    let calls = chat.session.turn.iter().flat_map(|turn| &turn.calls);
    let mut lines: Vec<_> = calls.flat_map(|call| running_call(chat, call, now_ms)).collect();
    let has_agents = chat.session.tasks.iter().any(|task| task.agent_id.is_some());
    let agents =
        chat.tree.as_ref().filter(|_| has_agents).map(|tree| tree.rows(true)).unwrap_or_default();
    let cells = agents
        .iter()
        .skip(1)
        .take(AGENT_ROWS)
        .map(|(_, row)| [0, 2, 3, 4, 5].map(|column| row[column].clone()));
    let shown = table::lines(cells, 2..4).into_iter().map(|line| Paragraph::new(line, FAINT));
    let more = agents.len().saturating_sub(1 + AGENT_ROWS);
    let more = (more > 0).then(|| Paragraph::new(format!("… {more} more"), FAINT));
    lines.extend(shown.chain(more).map(|line| line.lead("       ", PLAIN).clipped()));
    lines
}

/// What the chat is waiting for, unless a dialog says so. Without a time, nothing in it ticks.
pub(super) fn status(chat: &Chat, now_ms: Option<TimeMs>) -> Vec<Paragraph> {
    let held_up = |text: String| Paragraph::new(text, ATTENTION).lead("! ", ATTENTION);
    let with_ways_out = |text: String, first: &str| {
        let ways = [
            (Action::Submit, first),
            (Action::ModelPicker, "changes the model"),
            (Action::Cancel, "stops"),
        ];
        vec![held_up(text), Paragraph::new(keys(chat, &ways), FAINT).lead("  ", PLAIN)]
    };
    if let Some(outage) = status::outage(&chat.connection) {
        return vec![held_up(outage)];
    }
    if chat.is_ending {
        return vec![held_up("ending the session".to_owned())];
    }
    let Some(turn) = &chat.session.turn else { return Vec::new() };
    if let Some(pause) = &turn.pause {
        let (first, goes_on) = match pause.cause {
            PauseCause::RetriesUsedUp => {
                return with_ways_out("paused: the retries are used up".into(), "tries again");
            }
            PauseCause::KeyRefused => ("the key was refused; ", "asks for another"),
            PauseCause::SettingsUnreadable => ("mend the settings file, then ", "continues"),
            _ => ("", "continues"),
        };
        let ways = keys(chat, &[(Action::Submit, goes_on), (Action::Cancel, "ends the turn")]);
        return vec![held_up(format!("paused: {first}{ways}"))];
    }
    let request = chat.request_status.as_ref();
    match request.and_then(|request| status::delay(request, now_ms.unwrap_or_else(units::now_ms))) {
        Some(delay) if chat.is_held_up() => return with_ways_out(delay, "retries now"),
        Some(delay) => return vec![held_up(delay)],
        None if chat.dialog.is_some() && !turn.interrupting => return Vec::new(),
        None => {}
    }
    let Some(now_ms) = now_ms else { return vec![Paragraph::new("working", PLAIN)] };
    let mut ways = vec![(Action::Cancel, "interrupts")];
    ways.extend(chat.can_background().then_some((Action::Background, "backgrounds it")));
    let clock =
        format!(" · {} · {}", units::duration(now_ms - turn.started_at_ms), keys(chat, &ways));
    let spinner = SPINNER
        [if chat.setup.reduced_motion { 0 } else { (now_ms / 200) as usize % SPINNER.len() }];
    let task = current_task(chat).map(|task| format!("{task} · ")).unwrap_or_default();
    vec![
        Paragraph::new(task + &activity(chat, turn), ACCENT)
            .then(clock, FAINT)
            .lead(spinner, ACCENT)
            .clipped(),
    ]
}

/// Finished items give way first.
pub(super) fn checklist(chat: &Chat, limit: usize) -> Vec<Paragraph> {
    let Some(list) = chat.checklist.as_ref().filter(|_| chat.shows_checklist) else {
        return Vec::new();
    };
    let shown =
        list.items.iter().filter(|item| item.is_open() || list.items.len() <= limit).take(limit);
    let lines = shown.map(|item| {
        transcript::checklist::line(&list.line(item, Some(chat.session.root_id())), "  ")
    });
    let done = list.items.iter().filter(|item| !item.is_open()).count();
    let sum = if list.items.is_empty() {
        "  The task list is empty.".to_owned()
    } else {
        format!("  {done} of {} done", list.items.len())
    };
    lines.chain([Paragraph::new(sum, FAINT)]).map(Paragraph::clipped).collect()
}

pub(super) fn waiting_prompts(chat: &Chat) -> Vec<Paragraph> {
    // With no turn running, a queued prompt is about to start.
    let queue = chat.session.queue.iter().filter(|_| chat.session.turn.is_some());
    let queued = queue.map(|prompt| match prompt.mode {
        PromptMode::Steer => ("at the next step", &prompt.preview),
        PromptMode::Queue => ("after this turn", &prompt.preview),
    });
    let unsent = if chat.asks_for_trust() { "once you answer" } else { "sending" };
    let unsent = chat.unsent.iter().map(|draft| (unsent, &draft.text));
    let all: Vec<_> = queued
        .chain(unsent)
        .chain(chat.stash.iter().map(|draft| ("stashed", &draft.text)))
        .collect();
    let hidden = all.len().saturating_sub(LISTED_PROMPTS);
    let more = (hidden > 0).then(|| Paragraph::new(format!("  … {hidden} more waiting"), FAINT));
    let listed = all[hidden..].iter().map(|(when, text)| {
        Paragraph::new(format!("  {when}: "), FAINT).then(one_line(text, PREVIEW_CHARS), PLAIN)
    });
    more.into_iter().chain(listed).map(Paragraph::clipped).collect()
}

fn running_call(chat: &Chat, call: &RunningCall, now_ms: TimeMs) -> Vec<Paragraph> {
    let mut heading = transcript::styled_title(&transcript::title(&call.name, &call.summary));
    if chat.shows_a_clock() {
        heading =
            heading.then(format!("  {}", units::duration(now_ms - call.started_at_ms)), FAINT);
    }
    let tail = chat.tails.get(&call.call_id).map_or("", String::as_str);
    let lines = [heading.lead("  run  ", ACCENT)].into_iter();
    lines.chain(transcript::last_lines(tail, TAIL_ROWS)).map(Paragraph::clipped).collect()
}

fn current_task(chat: &Chat) -> Option<String> {
    let list = chat.checklist.as_ref()?;
    let item = list.items.iter().find(|item| item.status == ItemStatus::InProgress)?;
    Some(one_line(&list.line(item, None).text, 40))
}

fn activity(chat: &Chat, turn: &RunningTurn) -> String {
    match &chat.request_status {
        _ if turn.interrupting => "stopping".to_owned(),
        Some(RequestStatus::Sent { host }) => format!("waiting for {host}"),
        Some(RequestStatus::Streaming { drafting: Some(tool) }) => {
            format!("writing a call to {tool}")
        }
        Some(RequestStatus::Streaming { drafting: None }) if chat.is_thinking => {
            "thinking".to_owned()
        }
        Some(RequestStatus::Streaming { drafting: None }) => "answering".to_owned(),
        Some(RequestStatus::Hooks { message }) => one_line(message, 80),
        Some(RequestStatus::Compacting) => "compacting".to_owned(),
        Some(RequestStatus::JudgingGoal) => "a judge is checking the goal".to_owned(),
        Some(RequestStatus::Judging { .. }) => "auto mode is judging a call".to_owned(),
        None if turn.calls.is_empty()
            && chat.session.agent.is_some()
            && !chat.session.tasks.is_empty() =>
        {
            "waiting for its agents".to_owned()
        }
        _ if turn.calls.is_empty() => "working".to_owned(),
        _ => format!("running {}", units::count(turn.calls.len(), "call")),
    }
}
