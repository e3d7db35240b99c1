//! The box that text is typed into, with its history.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui_textarea::{CursorMove, DataCursor, TextArea};
use unicode_width::UnicodeWidthStr;

use crate::text::theme::{ACCENT, PLAIN};
use crate::text::{Paragraph, Row};

const HISTORY_ENTRIES: usize = 200;

#[derive(Default)]
pub(super) struct Composer {
    area: TextArea<'static>,
    /// The oldest first.
    history: Vec<String>,
    /// The entry that is shown, and the draft that it stands in for.
    browsing: Option<(usize, String)>,
}

/// Rows, and the cursor's place in them.
#[derive(Default, PartialEq)]
pub(super) struct Laid {
    pub rows: Vec<Row>,
    pub cursor_row: usize,
    pub cursor_column: usize,
}

impl Composer {
    pub(super) fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub(super) fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub(super) fn take(&mut self) -> String {
        self.browsing = None;
        self.replace("")
    }

    pub(super) fn insert(&mut self, text: &str) {
        // Terminals paste a line end as a carriage return.
        self.area.insert_str(text.replace("\r\n", "\n").replace('\r', "\n"));
    }

    /// Puts `text` before whatever has been typed since.
    pub(super) fn put_back(&mut self, text: &str) {
        match self.take() {
            draft if draft.is_empty() => self.insert(text),
            draft => self.insert(&format!("{text}\n{draft}")),
        }
    }

    pub(super) fn remember(&mut self, text: String) {
        if !text.trim().is_empty() && self.history.last() != Some(&text) {
            self.history.push(text);
            self.history.drain(..self.history.len().saturating_sub(HISTORY_ENTRIES));
        }
    }

    /// Turns a backslash before the cursor into a line break, and says whether there was one.
    pub(super) fn continue_line(&mut self) -> bool {
        let has_backslash = self.before_cursor().ends_with('\\');
        if has_backslash {
            self.area.delete_char();
            self.area.insert_newline();
        }
        has_backslash
    }

    pub(super) fn on_key(&mut self, key: KeyEvent) {
        let DataCursor(row, _) = self.area.cursor();
        match (key.code, key.modifiers) {
            (KeyCode::Up, KeyModifiers::NONE) if row == 0 => self.show_older(),
            (KeyCode::Down, KeyModifiers::NONE) if row + 1 == self.area.lines().len() => {
                self.show_newer();
            }
            (KeyCode::Char('j'), KeyModifiers::CONTROL) => self.area.insert_newline(),
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => drop(self.area.delete_line_by_head()),
            (KeyCode::Char('z'), KeyModifiers::CONTROL) => drop(self.area.undo()),
            // Shift would start a selection, which is not drawn.
            (code, modifiers) => {
                self.area.input(KeyEvent::new(code, modifiers - KeyModifiers::SHIFT));
            }
        }
    }

    /// The `height` rows or fewer that hold the cursor, with `lead` before the first line.
    pub(super) fn lay_out(&self, lead: &str, width: usize, height: usize) -> Laid {
        let DataCursor(cursor_line, _) = self.area.cursor();
        let indent = " ".repeat(lead.width());
        let rows_of = |index: usize, text: &str| {
            let lead = if index == 0 { lead } else { &indent };
            // The last column is kept free for the cursor.
            Paragraph::new(text, PLAIN).exact().lead(lead, ACCENT).rows(width.saturating_sub(1))
        };
        let mut laid = Laid::default();
        let nearby = self.area.lines().iter().enumerate().take(cursor_line + height);
        for (index, line) in nearby.skip(cursor_line.saturating_sub(height)) {
            if index == cursor_line {
                let before = rows_of(index, self.before_cursor());
                laid.cursor_row = laid.rows.len() + before.len() - 1;
                laid.cursor_column = before.last().map_or(0, Row::width);
            }
            laid.rows.extend(rows_of(index, line));
        }
        let first = (laid.cursor_row + 1).saturating_sub(height);
        laid.rows.drain(..first);
        laid.rows.truncate(height);
        laid.cursor_row -= first;
        laid
    }

    pub(super) fn line_count(&self) -> usize {
        self.area.lines().len()
    }

    fn before_cursor(&self) -> &str {
        let DataCursor(row, column) = self.area.cursor();
        let line = &self.area.lines()[row];
        &line[..line.char_indices().nth(column).map_or(line.len(), |(index, _)| index)]
    }

    fn show_older(&mut self) {
        let shown = self.browsing.as_ref().map_or(self.history.len(), |(index, _)| *index);
        let Some(index) = shown.checked_sub(1) else { return };
        let replaced = self.replace(&self.history[index].clone());
        self.browsing = Some((index, self.browsing.take().map_or(replaced, |(_, draft)| draft)));
        self.area.move_cursor(CursorMove::Top);
        self.area.move_cursor(CursorMove::End);
    }

    fn show_newer(&mut self) {
        let Some((index, draft)) = self.browsing.take() else { return };
        match self.history.get(index + 1).cloned() {
            Some(entry) => {
                self.replace(&entry);
                self.browsing = Some((index + 1, draft));
            }
            None => drop(self.replace(&draft)),
        }
    }

    fn replace(&mut self, text: &str) -> String {
        let old = std::mem::take(&mut self.area).into_lines().join("\n");
        self.insert(text);
        old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursor_follows_wide_characters_across_rows() {
        let mut composer = Composer::default();
        composer.insert("one\r日本語です");
        composer.on_key(KeyCode::Left.into());
        let laid = composer.lay_out("> ", 10, 2);
        let rows: Vec<_> = laid.rows.iter().map(Row::to_string).collect();
        assert_eq!(rows, ["  日本語", "  です"]);
        assert_eq!((laid.cursor_row, laid.cursor_column), (1, 4));
    }

    #[test]
    fn browsing_the_history_keeps_the_draft() {
        let mut composer = Composer::default();
        composer.remember("first".to_owned());
        composer.remember("second".to_owned());
        composer.insert("draft");
        let shown =
            [KeyCode::Up, KeyCode::Up, KeyCode::Up, KeyCode::Down, KeyCode::Down].map(|key| {
                composer.on_key(key.into());
                composer.area.lines().concat()
            });
        assert_eq!(shown, ["second", "first", "first", "second", "draft"]);
    }
}
