//! The fleet view's screen: a heading, the list, a peek at one session, and the keys or a text box.

use clauded_proto::{FleetRow, FleetState, SessionId, TimeMs};
use unicode_width::UnicodeWidthStr;

use super::board::Line;
use super::keys::HELP;
use super::machines::OWN;
use super::state::{Fleet, Mode};
use super::wording;
use crate::fullscreen::{Frame, Size, cell, hints, scrolled};
use crate::sessions::short_id;
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, GOOD, PLAIN, STRONG};
use crate::text::units::{self, count};
use crate::text::{Paragraph, Row};
use crate::transcript::status;

/// Below this, a row leaves its directory out.
const WIDE: usize = 64;
const MESSAGE_ROWS: usize = 4;
const OUTAGE_ROWS: usize = 3;
const HOST_WIDTH: usize = 12;
const INDENT: &str = "  ";

pub(super) fn draw(fleet: &mut Fleet, Size { width, height }: Size) -> Frame {
    let is_fresh = |row: &&FleetRow| fleet.board.outage_of(&row.session_id).is_none();
    let needing = fleet.board.rows().filter(|row| row.state.needs_user()).filter(is_fresh).count();
    let title =
        if needing > 0 { format!("({needing}) waiting on you") } else { "sessions".to_owned() };
    let mut frame = Frame { title: format!("{title} - claudectl"), ..Frame::default() };
    frame.line(header(fleet, width), width);
    outages(fleet, &mut frame, width);
    let foot = foot(fleet, width);
    let end = height.saturating_sub(foot.rows.len());
    if let Mode::Help = fleet.mode {
        for (keys, meaning) in HELP {
            frame.line(Paragraph::new(cell(keys, 8), ACCENT).then(*meaning, PLAIN), width);
        }
    } else {
        // The list's height does not depend on the peek, so that choosing a row moves no other.
        list(
            fleet,
            &mut frame,
            width,
            if fleet.peek.is_whole { 1 } else { (height.saturating_sub(2) / 2).max(1) },
        );
        peek(fleet, &mut frame, width, end);
    }
    frame.rows.resize(end, Row::default());
    frame.cursor = foot.cursor.map(|(row, column)| (end + row, column));
    frame.rows.extend(foot.rows);
    frame
}

/// Title, directory and age, in columns. The picker's rows begin the same.
pub(super) fn columns(
    title: &str,
    place: Option<String>,
    age_ms: i64,
    title_width: usize,
) -> [String; 2] {
    let place = place.map(|place| place + " ").unwrap_or_default();
    [cell(wording::title(title), title_width), format!(" {place}{:>4}  ", wording::age(age_ms))]
}

/// The cell for a directory. It is wider by `host_width`, and keeps the host when the directory is cut.
pub(super) fn place(
    cwd: &std::path::Path,
    host: Option<&str>,
    host_width: usize,
    width: usize,
) -> Option<String> {
    let host = cell(&wording::at_host(host), host_width);
    if width < WIDE {
        return (host_width > 0).then_some(host);
    }
    let (host, room) = (host.trim_end(), (width / 7).min(24) + host_width);
    let directory = cell(&wording::place(cwd), room.saturating_sub(host.width()));
    Some(cell(&format!("{}{host}", directory.trim_end()), room))
}

/// A rule across the screen, with a label in it.
pub(super) fn divider(label: &str, note: &str, width: usize) -> Paragraph {
    let room = width.saturating_sub(note.width() + 6).max(2);
    let label = cell(label, room).trim_end().to_owned();
    let rest = width.saturating_sub(label.width() + note.width() + 4);
    Paragraph::new("── ", FAINT)
        .then(label, STRONG)
        .then(format!(" {}{note}", "─".repeat(rest)), FAINT)
}

fn header(fleet: &Fleet, width: usize) -> Paragraph {
    if let Some(outage) = status::outage(&fleet.connection) {
        return Paragraph::new(outage, BAD);
    }
    let board = &fleet.board;
    let mut text = match board.is_loaded {
        true => format!(
            "{}, {} today",
            count(board.rows().count(), "session"),
            units::cost(Some(board.today_usd()))
        ),
        false => String::new(),
    };
    if !board.filter().is_empty() {
        text = format!("with “{}”, of {text}", cell(board.filter(), 16).trim_end());
    }
    let keys =
        hints(&["? keys", "/ find", "n new", "Esc leave"], width.saturating_sub(text.width() + 2))
            .plain();
    let gap = " ".repeat(width.saturating_sub(text.width() + keys.width()));
    Paragraph::new(text, STRONG).then(gap + &keys, FAINT)
}

/// A line for each machine that is out of reach, since it may have no row to say so.
fn outages(fleet: &Fleet, frame: &mut Frame, width: usize) {
    let others = fleet.board.machines.iter().skip(OWN + 1);
    let mut lines: Vec<_> = others
        .filter_map(|machine| Some(wording::out_of_reach(&machine.name, machine.outage.as_ref()?)))
        .collect();
    if lines.len() > OUTAGE_ROWS {
        let more = lines.drain(OUTAGE_ROWS - 1..).count();
        lines.push(format!("{more} more hosts are out of reach"));
    }
    lines.into_iter().for_each(|line| frame.line(Paragraph::new(line, ATTENTION), width));
}

fn list(fleet: &mut Fleet, frame: &mut Frame, width: usize, height: usize) {
    let (board, now_ms) = (&fleet.board, units::now_ms());
    let selected = board.position().unwrap_or(0);
    // A group's first row brings its heading into view.
    let has_heading = selected > 0 && matches!(board.lines[selected - 1], Line::Heading(_));
    let top = scrolled(
        fleet.top.min(selected - usize::from(has_heading)),
        selected,
        board.lines.len(),
        height,
    );
    let mut visible = Vec::new();
    for (index, line) in board.lines.iter().enumerate().skip(top).take(height) {
        match line {
            Line::Heading(heading) => frame.line(Paragraph::new(*heading, FAINT), width),
            Line::Session(id) => {
                let shown =
                    board.row(id).map(|row| row_line(fleet, row, index == selected, width, now_ms));
                frame.line(shown.unwrap_or_default(), width);
                visible.push(id.clone());
            }
        }
    }
    if board.is_loaded && board.lines.is_empty() {
        let text = if board.filter().is_empty() {
            "No sessions yet. n starts one."
        } else {
            "Nothing matches."
        };
        frame.line(Paragraph::new(text, PLAIN), width);
    }
    fleet.visible = visible;
    if !fleet.peek.is_whole {
        fleet.top = top;
    }
}

fn row_line(
    fleet: &Fleet,
    row: &FleetRow,
    is_selected: bool,
    width: usize,
    now_ms: TimeMs,
) -> Paragraph {
    let named = fleet.board.machines.iter().filter(|machine| machine.is_named_in_rows);
    let host_width =
        named.map(|machine| HOST_WIDTH.min(machine.name.width() + 1)).max().unwrap_or(0);
    let place = place(&row.cwd, fleet.board.host_of(&row.session_id), host_width, width);
    let [title, rest] =
        columns(&row.title, place, now_ms - row.since_ms, (width * 3 / 10).clamp(8, 50));
    let outage = fleet.board.outage_of(&row.session_id);
    let doing = outage.map_or_else(
        || wording::doing(row, fleet.recap(row), now_ms),
        |outage| format!("stale: {outage}"),
    );
    let style = match row.state {
        _ if outage.is_some() => FAINT,
        FleetState::Waiting | FleetState::Paused | FleetState::Retrying | FleetState::Silent => {
            ATTENTION
        }
        FleetState::Running => PLAIN,
        FleetState::Failed => BAD,
        FleetState::Done => GOOD,
        FleetState::Idle => FAINT,
    };
    let is_current = fleet.current.as_ref() == Some(&row.session_id);
    Paragraph::new(
        if is_selected {
            "> "
        } else if is_current {
            "· "
        } else {
            INDENT
        },
        ACCENT,
    )
    .then(title, if is_selected { STRONG } else { PLAIN })
    .then(rest, FAINT)
    .then(doing, style)
}

/// Fills the rows up to `end`.
fn peek(fleet: &mut Fleet, frame: &mut Frame, width: usize, end: usize) {
    let Some(row) = fleet.board.selected() else { return };
    let inner = width.saturating_sub(INDENT.len());
    let mut below = Frame::default();
    let tail: Vec<Row>;
    let recap = fleet.recap(row).map(wording::since_you_left);
    let (rows, natural_start) = match &mut fleet.answer {
        Some(answer) => {
            if !answer.words.is_empty() {
                below.line(Paragraph::new("  note: ", FAINT).then(&answer.words, PLAIN), width);
            }
            below.rows.extend(answer.choice_line().rows(width));
            (answer.rows(row, inner), 0)
        }
        None => {
            let now_ms = units::now_ms();
            let delay = row.delay.as_ref().and_then(|delay| status::delay(delay, now_ms));
            let calls = row.calls.iter().map(|call| {
                Paragraph::new(
                    format!(
                        "{} {}, {}",
                        call.name,
                        call.summary,
                        units::duration(now_ms - call.started_at_ms)
                    ),
                    ACCENT,
                )
            });
            let shared = row
                .shares_checkout_with
                .as_ref()
                .map(|other| format!("shares a checkout with {}", wording::title(&other.title)));
            let stale = fleet.board.outage_of(&row.session_id).map(|outage| {
                format!("stale, and last seen as: {}. {outage}", wording::doing(row, None, now_ms))
            });
            let remarks = delay
                .into_iter()
                .chain(shared)
                .chain(stale)
                .map(|text| Paragraph::new(text, ATTENTION));
            let present: Vec<_> =
                calls.chain(remarks).chain(recap.map(|text| Paragraph::new(text, FAINT))).collect();
            // A long reply is laid out only as far back as could be shown.
            let kept = if fleet.peek.is_whole { usize::MAX } else { end };
            let past = &fleet.peek.tail[fleet.peek.tail.len().saturating_sub(kept)..];
            tail = past.iter().chain(&present).flat_map(|line| line.rows(inner)).collect();
            (&tail[..], usize::MAX)
        }
    };
    let room = end.saturating_sub(frame.rows.len() + 1 + below.rows.len());
    let start = fleet.peek.scroll.unwrap_or(natural_start).min(rows.len().saturating_sub(room));
    let unshown = rows.len().saturating_sub(start + room);
    let note = match (unshown, fleet.peek.is_whole) {
        (0, _) => format!(" {}", short_id(&row.session_id)),
        (_, true) => format!(" {} ↓", count(unshown, "more row")),
        (_, false) => format!(" {} →", count(unshown, "more row")),
    };
    let note =
        note + &wording::at_host(fleet.board.host_of(&row.session_id).filter(|_| unshown == 0));
    frame.line(divider(wording::title(&row.title), &note, width), width);
    frame.rows.extend(rows.iter().skip(start).take(room).cloned().map(|mut row| {
        row.prepend(INDENT, PLAIN);
        row
    }));
    frame.rows.extend(below.rows);
    fleet.peek.shown = (start, room);
    if let Some(answer) = &mut fleet.answer {
        answer.was_read |= unshown == 0 && room > 0;
    }
}

fn foot(fleet: &Fleet, width: usize) -> Frame {
    let mut foot = Frame::default();
    foot.rows
        .extend(fleet.message.iter().flat_map(|message| message.rows(width)).take(MESSAGE_ROWS));
    let named = |id: &SessionId| fleet.board.row(id).map_or("", |row| wording::title(&row.title));
    let is_question = fleet.answer.as_ref().is_some_and(|answer| answer.question().is_some());
    let (label, keys): (String, &[&str]) = match &fleet.mode {
        Mode::Browsing if fleet.message.is_some() => return foot,
        Mode::Browsing => (String::new(), &browsing_keys(fleet)),
        Mode::Help => (String::new(), &["any key goes back"]),
        Mode::Finding => ("find: ".into(), &["Enter keeps it", "Esc clears it"]),
        Mode::Replying(id) => {
            (format!("to {}: ", cell(named(id), 12).trim_end()), &["Enter sends", "Esc cancels"])
        }
        Mode::Noting(_) if is_question => ("answer: ".into(), &["Enter answers", "Esc cancels"]),
        Mode::Noting(_) => ("note: ".into(), &["Enter keeps it", "Esc cancels"]),
        Mode::Starting(cwd) => {
            foot.line(
                Paragraph::new(format!("New session in {}", units::directory(cwd)), STRONG),
                width,
            );
            ("prompt: ".into(), &["Enter starts", "Tab directory", "Esc cancels"])
        }
        Mode::Placing { other, has_repository, .. } => {
            let warning = format!("“{other}” is at work there too, and their edits may collide.");
            foot.rows.extend(Paragraph::new(warning, ATTENTION).rows(width));
            let keys: &[&str] = if *has_repository {
                &["Enter own worktree", "h here", "Esc back"]
            } else {
                &["Enter starts anyway", "Esc back"]
            };
            (String::new(), keys)
        }
        Mode::Stopping(id) => {
            foot.line(
                Paragraph::new(format!("Stop “{}”?", cell(named(id), 30).trim_end()), ATTENTION),
                width,
            );
            (String::new(), &["Enter stops", "Esc cancels"])
        }
    };
    if !label.is_empty() {
        foot.field(&label, &fleet.field, width);
    }
    foot.line(hints(keys, width), width);
    foot
}

fn browsing_keys(fleet: &Fleet) -> Vec<&'static str> {
    let Some(row) = fleet.board.selected() else { return Vec::new() };
    let words = |is_question| if is_question { "Tab own words" } else { "Tab note" };
    let mut keys = match &fleet.answer {
        Some(answer) if answer.has_choice() => {
            return vec!["Enter confirms", words(answer.question().is_some()), "Esc cancels"];
        }
        Some(answer) if answer.is_ready() => {
            vec!["number, then Enter", words(answer.question().is_some())]
        }
        _ => Vec::new(),
    };
    if fleet.peek.is_whole {
        keys.extend(["↑↓ End scroll", "← back"]);
    }
    keys.extend(
        row.pause.as_ref().map(|_| "r go on").or(row.delay.as_ref().map(|_| "r retry now")),
    );
    keys.extend(["Enter attach", "Space reply"]);
    keys.extend(row.state.is_at_work().then_some("x stop").or(row.unread.then_some("m mark read")));
    keys
}
