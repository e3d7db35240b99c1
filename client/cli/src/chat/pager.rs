//! The whole transcript with all output, on the alternate screen, to scroll and to search.

use std::collections::{HashMap, VecDeque};

use clauded_proto::{Event, EventBody, TaskId};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::composer::{Composer, Laid};
use super::keymap::{Action, Keymap, OF_PAGER};
use crate::fullscreen::Size;
use crate::text::theme::{ATTENTION, FAINT, MARKED};
use crate::text::{Paragraph, Row, highlight, without_colours};
use crate::transcript::{Detail, Transcript, output_line};

/// Older ones are left to `claudectl log`.
const LINES: usize = 200_000;
/// A longer line is split, so that laying it out can't hold up a key.
const LINE_BYTES: usize = 16 << 10;
const HIGHLIGHTED_EVENTS: usize = 100;

#[derive(Default)]
pub(super) struct Pager {
    /// `None` until the events are there.
    lines: Option<Vec<Paragraph>>,
    /// The line and its row that are at the top. `None` is the end, wherever that is.
    top: Option<(usize, usize)>,
    size: Size,
    /// While a search is typed.
    typing: Option<Composer>,
    query: String,
    /// The lines that hold it, and which of them was gone to.
    matches: Vec<usize>,
    current: usize,
}

impl Pager {
    /// `unfinished` is what no stored event has yet.
    pub(super) fn take_events(
        &mut self,
        events: &[Event],
        outputs: &HashMap<TaskId, String>,
        unfinished: Vec<Paragraph>,
    ) {
        let mut transcript = Transcript::new(Detail::Whole);
        let mut lines = VecDeque::new();
        let mut is_cut = events.first().is_some_and(|event| event.seq > Some(1));
        // All of a long session would take seconds.
        let highlights = highlight::switch(false);
        for (index, event) in events.iter().enumerate() {
            highlight::switch(highlights && index + HIGHLIGHTED_EVENTS >= events.len());
            transcript.apply(event);
            if let EventBody::TaskStarted(task) = &event.body
                && let Some(output) = outputs.get(&task.task_id)
            {
                transcript.insert(last_output(output));
            }
            lines.extend(
                transcript.take_finished().into_iter().flat_map(|line| line.in_pieces(LINE_BYTES)),
            );
            is_cut |= lines.drain(..lines.len().saturating_sub(LINES)).count() > 0;
        }
        highlight::switch(highlights);
        if is_cut {
            lines.push_front(Paragraph::new("… `claudectl log` has what came before", FAINT));
        }
        lines.extend(unfinished.into_iter().flat_map(|line| line.in_pieces(LINE_BYTES)));
        self.lines = Some(lines.into());
        self.find();
    }

    /// In place of the transcript.
    pub(super) fn take_output(&mut self, output: &str) {
        let lines = last_output(output).into_iter().flat_map(|line| line.in_pieces(LINE_BYTES));
        let nothing =
            output.is_empty().then(|| Paragraph::new("It has printed nothing yet.", FAINT));
        self.lines = Some(lines.chain(nothing).collect());
        self.find();
    }

    /// Returns whether the key was for the search.
    pub(super) fn searches_with(&mut self, key: KeyEvent) -> bool {
        let count = self.matches.len().max(1);
        match (&mut self.typing, key.code) {
            (Some(_), KeyCode::Esc) => self.typing = None,
            (Some(_), KeyCode::Char('c')) if key.modifiers == KeyModifiers::CONTROL => {
                self.typing = None
            }
            (Some(typed), KeyCode::Enter) => {
                (self.query, self.typing) = (typed.take(), None);
                self.find();
            }
            (Some(typed), _) => typed.on_key(key),
            (None, KeyCode::Char('/' | '?')) => self.typing = Some(Composer::default()),
            (None, KeyCode::Char('n')) => self.go_to((self.current + count - 1) % count),
            (None, KeyCode::Char('N')) => self.go_to((self.current + 1) % count),
            _ => return false,
        }
        true
    }

    pub(super) fn on_paste(&mut self, text: &str) {
        self.typing.iter_mut().for_each(|typed| typed.insert(text.trim_end()));
    }

    pub(super) fn scroll(&mut self, action: &Action) {
        let page = self.room();
        self.top = match action {
            Action::First => Some((0, 0)),
            Action::Last => None,
            Action::Next => Some(self.below(self.top(), 1)),
            Action::Previous => Some(self.above(self.top(), 1)),
            Action::PageDown => Some(self.below(self.top(), page)),
            Action::PageUp => Some(self.above(self.top(), page)),
            Action::HalfPageDown => Some(self.below(self.top(), page / 2)),
            Action::HalfPageUp => Some(self.above(self.top(), page / 2)),
            _ => self.top,
        };
    }

    /// Also returns whether the cursor is in use.
    pub(super) fn lay_out(&mut self, size: Size, is_needed: bool, keymap: &Keymap) -> (Laid, bool) {
        self.size = size;
        let (first, skipped) = self.top();
        let rows = self.lines()[first..]
            .iter()
            .flat_map(|line| line.marking(&self.query, MARKED).rows(size.width));
        let mut rows: Vec<Row> = rows.skip(skipped).take(self.room()).collect();
        rows.resize(self.room(), Row::default());
        let bar = match &self.typing {
            Some(typed) => typed.lay_out("/", size.width, 1),
            None => Laid {
                rows: self.bar(first, is_needed, keymap).clipped().rows(size.width),
                ..Laid::default()
            },
        };
        let cursor_row = rows.len();
        rows.extend(bar.rows);
        (Laid { rows, cursor_row, cursor_column: bar.cursor_column }, self.typing.is_some())
    }

    fn bar(&self, first: usize, is_needed: bool, keymap: &Keymap) -> Paragraph {
        let state = match (&self.lines, self.matches.len()) {
            (None, _) => "loading".to_owned(),
            (Some(lines), _) if self.query.is_empty() => {
                format!("line {} of {}", first + 1, lines.len().max(1))
            }
            (_, 0) => format!("no match for {}", self.query),
            (_, count) => format!("match {} of {count}", self.current + 1),
        };
        let keys = if self.matches.is_empty() { "/ searches" } else { "n older · N newer" };
        let closing = keymap.hint(OF_PAGER, &[(Action::Dismiss, "closes")]);
        let paging =
            keymap.hint(OF_PAGER, &[(Action::PageUp, "pages up"), (Action::PageDown, "down")]);
        Paragraph::new(format!(" {state} "), MARKED)
            .then(if is_needed { "  the session needs you" } else { "" }, ATTENTION)
            .then(format!("  {closing} · {keys} · {paging}"), FAINT)
    }

    /// Goes to the last match that is not below the screen, or else to the first.
    fn find(&mut self) {
        let holds = |line: &Paragraph| line.holds(&self.query);
        self.matches = self
            .lines()
            .iter()
            .enumerate()
            .filter(|(_, line)| holds(line))
            .map(|(index, _)| index)
            .collect();
        let bottom = self.below(self.top(), self.room()).0;
        self.go_to(self.matches.iter().rposition(|line| *line <= bottom).unwrap_or(0));
    }

    fn go_to(&mut self, index: usize) {
        let Some(&line) = self.matches.get(index) else { return };
        let rows = self.lines()[line].marking(&self.query, MARKED).rows(self.size.width);
        let is_marked = |row: &Row| {
            row.spans().iter().any(|span| span.style.add_modifier.contains(MARKED.add_modifier))
        };
        let place = (line, rows.iter().position(is_marked).unwrap_or(0));
        (self.current, self.top) = (index, Some(self.above(place, self.room() / 3)));
    }

    fn top(&self) -> (usize, usize) {
        let end = self.above((self.lines().len(), 0), self.room());
        self.top.map_or(end, |top| top.min(end))
    }

    fn above(&self, (mut line, mut row): (usize, usize), rows: usize) -> (usize, usize) {
        while row < rows && line > 0 {
            line -= 1;
            row += self.height_of(line);
        }
        (line, row.saturating_sub(rows))
    }

    fn below(&self, (mut line, row): (usize, usize), rows: usize) -> (usize, usize) {
        let mut row = row + rows;
        while line < self.lines().len() && row >= self.height_of(line) {
            row -= self.height_of(line);
            line += 1;
        }
        (line, row)
    }

    fn height_of(&self, line: usize) -> usize {
        self.lines()[line].rows(self.size.width).len()
    }

    fn lines(&self) -> &[Paragraph] {
        self.lines.as_deref().unwrap_or_default()
    }

    fn room(&self) -> usize {
        self.size.height.saturating_sub(1)
    }
}

pub(super) fn last_output(output: &str) -> Vec<Paragraph> {
    let output = without_colours(output);
    output.lines().skip(output.lines().count().saturating_sub(LINES)).map(output_line).collect()
}
