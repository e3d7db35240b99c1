//! The chat's state as rows. From the top: streaming text, running calls, the status, a dialog,
//! waiting prompts, the prompt box and the footer.

use clauded_proto::{
    Effort, PauseCause, PermissionMode, PromptMode, RequestStatus, RunningCall, TimeMs, one_line,
};

use super::composer::{Composer, Laid};
use super::dialog::Dialog;
use super::screen::{Frame, Size};
use super::state::Chat;
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, PLAIN};
use crate::text::{Paragraph, Row, units};
use crate::transcript::{self, status};

const COMPOSER_ROWS: usize = 10;
const TEXT_BOX_ROWS: usize = 3;
const STATUS_ROWS: usize = 4;
const TAIL_ROWS: usize = 5;
const MENU_ROWS: usize = 8;
const LISTED_PROMPTS: usize = 3;
const PREVIEW_CHARS: usize = 200;
const DIALOG_BAR: &str = "┃ ";
const DIALOG_BAR_COLUMNS: usize = 2;

pub(super) fn draw(chat: &mut Chat, size: Size, now_ms: TimeMs) -> Frame {
    let Size { width, height } = size;
    let composer = chat.composer.lay_out("> ", width, (height / 4).clamp(1, COMPOSER_ROWS));
    let mut status = rows(&status_line(chat, now_ms), width);
    status.truncate(STATUS_ROWS);
    let waiting = rows(&waiting_prompts(chat), width);
    let menu = chat.menu.lines(&chat.composer.text(), (height / 3).min(MENU_ROWS));
    let footer = rows(&[menu, footer(chat)].concat(), width);

    let gaps = 2;
    let fixed = status.len() + waiting.len() + composer.rows.len() + footer.len() + gaps;
    let room = height.saturating_sub(fixed);
    let dialog = lay_out_dialog(chat, Size { width, height: room }, now_ms);

    let mut live = rows(chat.transcript.unfinished().as_slice(), width);
    for call in chat.session.turn.iter().flat_map(|turn| &turn.calls) {
        live.extend(rows(&running_call(chat, call, now_ms), width));
    }
    live.drain(..live.len().saturating_sub(room.saturating_sub(dialog.rows.len())));
    if !live.is_empty() || chat.transcript.ends_in_text() {
        live.push(Row::default());
    }
    let has_panel = !status.is_empty() || !dialog.rows.is_empty() || !waiting.is_empty();
    live.extend(status);
    let note_cursor = (live.len() + dialog.cursor_row, dialog.cursor_column);
    live.extend(dialog.rows);
    live.extend(waiting);
    live.extend(has_panel.then(Row::default));
    let prompt_cursor = (live.len() + composer.cursor_row, composer.cursor_column);
    live.extend(composer.rows);
    live.extend(footer);

    let is_writing = chat.dialog.as_ref().is_some_and(Dialog::is_writing);
    let is_choosing = chat.dialog.as_ref().is_some_and(|dialog| dialog.has_keys(&chat.composer));
    let (cursor_row, cursor_column) = if is_writing { note_cursor } else { prompt_cursor };
    let excess = live.len().saturating_sub(height);
    Frame {
        finished: chat.transcript.take_finished(),
        live: Laid {
            rows: live.split_off(excess),
            cursor_row: cursor_row.saturating_sub(excess),
            cursor_column,
        },
        shows_cursor: is_writing || !is_choosing,
    }
}

fn rows(paragraphs: &[Paragraph], width: usize) -> Vec<Row> {
    paragraphs.iter().flat_map(|paragraph| paragraph.rows(width)).collect()
}

/// What does not fit in `size` goes to the scrollback, so that all of it can be read.
fn lay_out_dialog(chat: &mut Chat, size: Size, now_ms: TimeMs) -> Laid {
    let Some(dialog) = &mut chat.dialog else { return Laid::default() };
    dialog.mark_shown(now_ms);
    let width = size.width.saturating_sub(DIALOG_BAR_COLUMNS);
    if !dialog.is_in_scrollback() {
        let subject = dialog.subject(&chat.session.cwd);
        // A question's text is in its choices.
        let long_part = if subject.is_empty() { dialog.choices() } else { subject.clone() };
        let whole = [vec![dialog.heading()], subject, dialog.choices()].concat();
        let laid = frame_dialog(dialog, &whole, &chat.composer, width);
        if laid.rows.len() <= size.height {
            return laid;
        }
        chat.transcript.insert([dialog.heading()].into_iter().chain(long_part));
        dialog.mark_in_scrollback();
    }
    let pointer = Paragraph::new("Shown in full above: scroll up.", ATTENTION);
    let short = [dialog.heading(), pointer].into_iter().chain(dialog.choices());
    frame_dialog(dialog, &short.map(Paragraph::clipped).collect::<Vec<_>>(), &chat.composer, width)
}

fn frame_dialog(dialog: &Dialog, content: &[Paragraph], draft: &Composer, width: usize) -> Laid {
    let mut laid = Laid { rows: rows(content, width), ..Laid::default() };
    if let Some((label, text)) = dialog.text_box() {
        let text = text.lay_out(label, width, TEXT_BOX_ROWS);
        laid.cursor_row = laid.rows.len() + text.cursor_row;
        laid.cursor_column = DIALOG_BAR_COLUMNS + text.cursor_column;
        laid.rows.extend(text.rows);
    }
    let error = dialog.error().into_iter().flat_map(str::lines);
    laid.rows.extend(error.flat_map(|line| Paragraph::new(line, BAD).rows(width)));
    let style = if dialog.has_keys(draft) { FAINT } else { ATTENTION };
    laid.rows.extend(Paragraph::new(dialog.hint(draft), style).rows(width));
    laid.rows.iter_mut().for_each(|row| row.prepend(DIALOG_BAR, ATTENTION));
    laid
}

fn running_call(chat: &Chat, call: &RunningCall, now_ms: TimeMs) -> Vec<Paragraph> {
    let mut heading = Paragraph::new(transcript::title(&call.name, &call.summary), PLAIN);
    if chat.shows_a_clock() {
        heading =
            heading.then(format!("  {}", units::duration(now_ms - call.started_at_ms)), FAINT);
    }
    let tail = chat.tails.get(&call.call_id).map_or("", String::as_str);
    let lines = [heading.lead("  run  ", ACCENT)].into_iter();
    lines.chain(transcript::last_lines(tail, TAIL_ROWS)).map(Paragraph::clipped).collect()
}

/// What the chat is waiting for, unless a dialog says so.
fn status_line(chat: &Chat, now_ms: TimeMs) -> Vec<Paragraph> {
    let held_up = |text: String| vec![Paragraph::new(text, ATTENTION).lead("! ", ATTENTION)];
    if let Some(outage) = status::outage(&chat.connection) {
        return held_up(outage);
    }
    let Some(turn) = &chat.session.turn else { return Vec::new() };
    if let Some(pause) = &turn.pause {
        let is_unreadable = pause.cause == PauseCause::SettingsUnreadable;
        let first = if is_unreadable { "mend the settings file, then " } else { "" };
        return held_up(format!("paused: {first}Enter continues, Esc ends the turn"));
    }
    let request = chat.request_status.as_ref();
    if let Some(delay) = request.and_then(|request| status::delay(request, now_ms)) {
        return held_up(delay);
    }
    let activity = match request {
        _ if turn.interrupting => "stopping".to_owned(),
        _ if chat.dialog.is_some() => return Vec::new(),
        Some(RequestStatus::Sent { host }) => format!("waiting for {host}"),
        Some(RequestStatus::Streaming { drafting: Some(tool) }) => {
            format!("writing a call to {tool}")
        }
        Some(RequestStatus::Streaming { drafting: None }) => "answering".to_owned(),
        Some(RequestStatus::Hooks { message }) => clauded_proto::one_line(message, 80),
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
    };
    let clock = format!(" · {} · Esc interrupts", units::duration(now_ms - turn.started_at_ms));
    vec![Paragraph::new(activity, ACCENT).then(clock, FAINT).lead("• ", ACCENT).clipped()]
}

fn waiting_prompts(chat: &Chat) -> Vec<Paragraph> {
    // With no turn running, a queued prompt is about to start.
    let queue = chat.session.queue.iter().filter(|_| chat.session.turn.is_some());
    let queued = queue.map(|prompt| match prompt.mode {
        PromptMode::Steer => ("at the next step", &prompt.preview),
        PromptMode::Queue => ("after this turn", &prompt.preview),
    });
    let unsent = if chat.asks_for_trust() { "once you answer" } else { "sending" };
    let all: Vec<_> = queued.chain(chat.unsent.iter().map(|text| (unsent, text))).collect();
    let hidden = all.len().saturating_sub(LISTED_PROMPTS);
    let more = (hidden > 0).then(|| Paragraph::new(format!("  … {hidden} more waiting"), FAINT));
    let listed = all[hidden..].iter().map(|(when, text)| {
        Paragraph::new(format!("  {when}: "), FAINT).then(one_line(text, PREVIEW_CHARS), PLAIN)
    });
    more.into_iter().chain(listed).map(Paragraph::clipped).collect()
}

fn footer(chat: &Chat) -> Vec<Paragraph> {
    let session = &chat.session;
    let mode_style =
        if session.permission_mode == PermissionMode::Default { FAINT } else { ATTENTION };
    let mut facts = Vec::new();
    facts.extend((!session.model.is_empty()).then(|| session.model.clone()));
    let effort = session.effort.filter(|effort| *effort != Effort::Auto);
    facts.extend(effort.map(|effort| format!("{} effort", units::wire_name(effort))));
    facts.extend((session.fast == Some(true)).then(|| "fast".to_owned()));
    if session.context_tokens > 0 && session.context_window > 0 {
        let percent = session.context_tokens.saturating_mul(100).div_ceil(session.context_window);
        facts.push(format!("context {percent}%"));
    }
    if session.usage.total_tokens() > 0 {
        facts.push(units::cost_within(session.usage.cost_usd, session.max_budget_usd));
    }
    let agents = session.tasks.iter().filter(|task| task.agent_id.is_some()).count();
    let counts = [(agents, "agent"), (session.tasks.len() - agents, "task")];
    facts.extend(
        counts
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| units::count(count, noun)),
    );
    facts.splice(..0, session.agent.as_ref().map(|agent| format!("agent {}", agent.name)));
    let mode = Paragraph::new(units::wire_name(session.permission_mode), mode_style);
    let line = facts.iter().fold(mode, |line, fact| line.then(format!(" · {fact}"), FAINT));
    let hint = hint(chat).map(|hint| Paragraph::new(hint, FAINT));
    [line].into_iter().chain(hint).map(|line| line.lead("  ", PLAIN)).collect()
}

fn hint(chat: &Chat) -> Option<String> {
    let is_typing = !chat.composer.is_empty();
    let keys = match chat.session.turn {
        _ if chat.is_about_to_leave => "Ctrl+C again leaves",
        _ if chat.menu.complete(&chat.composer.text()).is_some() => "Tab completes",
        Some(_) if is_typing => "Enter steers · Tab queues",
        Some(_) if !chat.session.queue.is_empty() && chat.dialog.is_none() => {
            "Up takes the last back"
        }
        None if chat.composer.line_count() > 1 => "Enter sends",
        None if chat.session_id().is_none() => {
            "/ commands · Ctrl+J new line · Shift+Tab mode · Ctrl+D leaves"
        }
        _ => return None,
    };
    Some(match chat.composer.line_count() {
        1 => keys.to_owned(),
        lines => format!("{lines} lines · {keys}"),
    })
}
