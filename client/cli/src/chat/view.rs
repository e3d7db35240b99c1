//! The chat's state as rows. From the top: streaming text, running calls and agents, the status,
//! a dialog, waiting prompts, the prompt box or a picker, and the footer.

mod activity;
mod footer;
mod plain;

use clauded_proto::TimeMs;

use super::composer::Laid;
use super::dialog::Dialog;
use super::picker::{Listing, Picker};
use super::screen::Frame;
use super::state::Chat;
use crate::fullscreen::Size;
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, PLAIN, STRONG};
use crate::text::{Paragraph, Row};

const COMPOSER_ROWS: usize = 12;
const TEXT_BOX_ROWS: usize = 3;
const STATUS_ROWS: usize = 5;
const LISTED_ROWS: usize = 8;
const DIALOG_BAR: &str = "┃ ";
const DIALOG_BAR_COLUMNS: usize = 2;
/// A lower window has no rows to spare for rules.
const RULED_HEIGHT: usize = 12;

pub(super) fn draw(chat: &mut Chat, size: Size, now_ms: TimeMs) -> Frame {
    let is_needed = chat.dialog.is_some() || chat.pause().is_some();
    let paged = chat.pager.as_mut().map(|pager| pager.lay_out(size, is_needed, &chat.keymap));
    let is_full_screen = paged.is_some();
    let (live, shows_cursor) = paged.unwrap_or_else(|| match chat.setup.screen_reader {
        true => plain::lay_out(chat, size, now_ms),
        false => lay_out(chat, size, now_ms),
    });
    Frame {
        finished: if is_full_screen { Vec::new() } else { chat.transcript.take_finished() },
        live,
        shows_cursor,
        is_full_screen,
        is_undecorated: chat.setup.screen_reader,
        title: chat.attention.title(&chat.session),
        rings: std::mem::take(&mut chat.attention.rings) && chat.setup.rings_bell,
    }
}

/// Also returns whether the cursor is in use.
fn lay_out(chat: &mut Chat, size: Size, now_ms: TimeMs) -> (Laid, bool) {
    let Size { width, height } = size;
    let mut status = rows(&activity::status(chat, Some(now_ms)), width);
    status.truncate(STATUS_ROWS);
    status.extend(rows(&activity::checklist(chat, height / 3), width));
    let waiting = rows(&activity::waiting_prompts(chat), width);
    let bottom = match &chat.picker {
        Some(picker) => lay_out_picker(
            picker,
            &picker.listing(chat),
            Size { width, height: height.saturating_sub(status.len() + 2) },
        ),
        None => lay_out_box(chat, size),
    };

    let gap = 1;
    let room = height.saturating_sub(status.len() + waiting.len() + bottom.rows.len() + gap);
    let dialog = lay_out_dialog(chat, Size { width, height: room }, now_ms);
    let mut live = rows(&chat.transcript.unfinished(), width);
    live.extend(rows(&activity::work(chat, now_ms), width));
    live.drain(..live.len().saturating_sub(room.saturating_sub(dialog.rows.len())));
    if !live.is_empty() || chat.transcript.ends_in_text() {
        live.push(Row::default());
    }
    live.extend(status);
    let note_cursor = (live.len() + dialog.cursor_row, dialog.cursor_column);
    let is_writing =
        !dialog.rows.is_empty() && chat.dialog.as_ref().is_some_and(Dialog::is_writing);
    live.extend(dialog.rows);
    live.extend(waiting);
    let prompt_cursor = (live.len() + bottom.cursor_row, bottom.cursor_column);
    live.extend(bottom.rows);

    let is_typing = match &chat.picker {
        Some(picker) => picker.query().is_some(),
        None => !chat.dialog.as_ref().is_some_and(|dialog| dialog.has_keys(&chat.composer)),
    };
    let (cursor_row, cursor_column) = if is_writing { note_cursor } else { prompt_cursor };
    // What does not fit is cut from the top, but never the cursor's row.
    let excess = live.len().saturating_sub(height).min(cursor_row);
    let rows = live.into_iter().skip(excess).take(height).collect();
    (Laid { rows, cursor_row: cursor_row - excess, cursor_column }, is_writing || is_typing)
}

fn rows(paragraphs: &[Paragraph], width: usize) -> Vec<Row> {
    paragraphs.iter().flat_map(|paragraph| paragraph.rows(width)).collect()
}

/// A line across the window, with `label` near its end if that fits.
fn rule(label: Paragraph, style: ratatui::style::Style, width: usize) -> Vec<Row> {
    let line = match width.checked_sub(label.width() + 6).filter(|_| !label.is_blank()) {
        Some(spare) => {
            Paragraph::new("─".repeat(spare + 2) + " ", style).followed_by(label).then(" ──", style)
        }
        None => Paragraph::new("─".repeat(width), style),
    };
    line.exact().rows(width)
}

fn lay_out_box(chat: &Chat, Size { width, height }: Size) -> Laid {
    let mut laid = chat.composer.lay_out("> ", width, (height / 3).clamp(1, COMPOSER_ROWS));
    if height >= RULED_HEIGHT {
        let style = if chat.composer.buffer.text().starts_with('!') { ATTENTION } else { FAINT };
        let buddy = chat.setup.buddy.as_ref().filter(|buddy| !buddy.muted).map(|buddy| {
            Paragraph::new(&buddy.face, ACCENT).then(format!(" {}", chat.remark).trim_end(), FAINT)
        });
        laid.rows.splice(..0, rule(buddy.unwrap_or_default(), style, width));
        laid.rows.extend(rule(Paragraph::default(), style, width));
        laid.cursor_row += 1;
    }
    let menu = chat.menu.lines((height / 3).min(LISTED_ROWS));
    let room = Size { width, height: height.saturating_sub(laid.rows.len() + menu.len()) };
    laid.rows.extend(rows(&[menu, footer::lines(chat, room)].concat(), width));
    laid
}

fn lay_out_picker(picker: &Picker, listing: &Listing, Size { width, height }: Size) -> Laid {
    let Listing { heading, entries, details, hint } = listing;
    let selected = picker.selected.min(entries.len().saturating_sub(1));
    let limit = (height / 2).clamp(1, LISTED_ROWS);
    let place = if entries.len() > limit {
        format!("  {} of {}", selected + 1, entries.len())
    } else {
        String::new()
    };
    let mut laid = Laid { rows: rule(Paragraph::default(), ACCENT, width), ..Laid::default() };
    laid.rows.extend(
        Paragraph::new(heading, STRONG).then(place, FAINT).lead("  ", PLAIN).clipped().rows(width),
    );
    if let Some(query) = picker.query().map(|query| query.lay_out("  search: ", width, 1)) {
        (laid.cursor_row, laid.cursor_column) = (laid.rows.len(), query.cursor_column);
        laid.rows.extend(query.rows);
    }
    let listed = entries.iter().enumerate().skip((selected + 1).saturating_sub(limit)).take(limit);
    laid.rows.extend(listed.flat_map(|(index, entry)| match index == selected {
        true => entry.clone().under(ACCENT).lead("› ", ACCENT).clipped().rows(width),
        false => entry.clone().lead("  ", PLAIN).clipped().rows(width),
    }));

    let hint = Paragraph::new(hint, FAINT).lead("  ", PLAIN).rows(width);
    let room = height.saturating_sub(laid.rows.len() + hint.len() + 2);
    let mut details = rows(&details[..details.len().min(room + 1)], width.saturating_sub(2));
    if details.len() > room {
        details.splice(room.saturating_sub(1).., Paragraph::new("…", FAINT).rows(width));
    }
    details.iter_mut().for_each(|row| row.prepend("  ", PLAIN));
    laid.rows.extend((!details.is_empty() && !entries.is_empty()).then(Row::default));
    laid.rows.extend(details.into_iter().chain([Row::default()]).chain(hint));
    laid
}

/// What does not fit in `size` goes to the scrollback, so that all of it can be read.
fn lay_out_dialog(chat: &mut Chat, size: Size, now_ms: TimeMs) -> Laid {
    let Some(dialog) = chat.dialog.as_mut().filter(|_| chat.picker.is_none()) else {
        return Laid::default();
    };
    dialog.mark_shown(now_ms);
    let width = size.width.saturating_sub(DIALOG_BAR_COLUMNS);
    let style = if dialog.has_keys(&chat.composer) { FAINT } else { ATTENTION };
    let hint = Paragraph::new(dialog.hint(&chat.composer, &chat.keymap), style);
    if !dialog.is_in_scrollback() {
        let subject = dialog.subject(&chat.session.cwd);
        // A question's text is in its choices.
        let long_part = if subject.is_empty() { dialog.choices() } else { subject.clone() };
        let whole = [vec![dialog.heading()], subject, dialog.choices()].concat();
        let laid = frame_dialog(dialog, &whole, hint.clone(), width);
        if laid.rows.len() <= size.height {
            return laid;
        }
        chat.transcript.insert([dialog.heading()].into_iter().chain(long_part));
        dialog.mark_in_scrollback();
    }
    let pointer = Paragraph::new("Shown in full above: scroll up.", ATTENTION);
    let short = [dialog.heading(), pointer].into_iter().chain(dialog.choices());
    frame_dialog(dialog, &short.map(Paragraph::clipped).collect::<Vec<_>>(), hint, width)
}

fn frame_dialog(dialog: &Dialog, content: &[Paragraph], hint: Paragraph, width: usize) -> Laid {
    let mut laid = Laid { rows: rows(content, width), ..Laid::default() };
    if let Some((label, text)) = dialog.text_box() {
        let text = text.lay_out(label, width, TEXT_BOX_ROWS);
        laid.cursor_row = laid.rows.len() + text.cursor_row;
        laid.cursor_column = DIALOG_BAR_COLUMNS + text.cursor_column;
        laid.rows.extend(text.rows);
    }
    let error = dialog.error().into_iter().flat_map(str::lines);
    laid.rows.extend(error.flat_map(|line| Paragraph::new(line, BAD).rows(width)));
    laid.rows.extend(hint.rows(width));
    laid.rows.iter_mut().for_each(|row| row.prepend(DIALOG_BAR, ATTENTION));
    laid
}
