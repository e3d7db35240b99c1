//! One row to type into. Pasted line breaks are kept, and shown as a sign.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui_textarea::{DataCursor, TextArea};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::cell;
use crate::text::theme::{ACCENT, PLAIN};
use crate::text::{Paragraph, printable, with_line_feeds};

#[derive(Default)]
pub(crate) struct Field {
    area: TextArea<'static>,
    is_secret: bool,
}

impl Field {
    pub(crate) fn with(text: &str) -> Self {
        let mut field = Self::default();
        field.insert(text);
        field
    }

    /// It shows a dot for each character.
    pub(crate) fn secret() -> Self {
        Self { is_secret: true, ..Self::default() }
    }

    pub(crate) fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub(crate) fn insert(&mut self, text: &str) {
        self.area.insert_str(with_line_feeds(text));
    }

    pub(crate) fn on_key(&mut self, key: KeyEvent) {
        match (key.code, key.modifiers) {
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => _ = self.area.delete_line_by_head(),
            (KeyCode::Tab | KeyCode::Enter, _) => {}
            // Shift would start a selection, which is not drawn.
            (code, modifiers) => {
                _ = self.area.input(KeyEvent::new(code, modifiers - KeyModifiers::SHIFT))
            }
        }
    }

    /// The label with the text around the cursor, and the cursor's column.
    pub(super) fn lay_out(&self, label: &str, width: usize) -> (Paragraph, usize) {
        let DataCursor(row, column) = self.area.cursor();
        let earlier: usize =
            self.area.lines()[..row].iter().map(|line| line.chars().count() + 1).sum();
        let (text, cursor) = (self.text(), earlier + column);
        let shown = |start: usize, count: usize| {
            let characters =
                text.chars().skip(start).take(count).map(|character| match character {
                    _ if self.is_secret => '•',
                    '\n' => '↵',
                    other => other,
                });
            printable(&characters.collect::<String>())
        };
        let label = cell(label, printable(label).width().min(width / 2));
        let before = shown(cursor.saturating_sub(width), cursor.min(width));
        let mut column = label.width() + before.width();
        let mut visible = before.graphemes(true);
        while column + 2 > width
            && let Some(hidden) = visible.next()
        {
            column -= hidden.width().min(column);
        }
        (
            Paragraph::new(label, ACCENT)
                .then(visible.as_str(), PLAIN)
                .then(shown(cursor, width), PLAIN),
            column,
        )
    }
}
