//! The box that text is typed into: its editing keys, its attachments and its rows.

use std::cell::Cell;
use std::ops::Range;

use clauded_proto::{Attachment, Base64Source, Draft, PromptBlock};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::buffer::Buffer;
use super::draft::{
    as_words, expanded, first_label, label_for, next_number, number_in, replace_labels,
};
use crate::text::theme::{ACCENT, MARKED, PLAIN};
use crate::text::{Paragraph, Row, printable, with_line_feeds};

/// A paste that is longer than either is folded.
const PASTE_LINES: usize = 8;
const PASTE_CHARS: usize = 1000;

#[derive(Default)]
pub(crate) struct Composer {
    pub(super) buffer: Buffer,
    /// Also those whose label was deleted, which undo may bring back.
    attachments: Vec<Attachment>,
    /// The columns that the text had when it was last laid out.
    room: Cell<usize>,
}

/// Rows, and the cursor's place in them.
#[derive(Default, PartialEq)]
pub(crate) struct Laid {
    pub rows: Vec<Row>,
    pub cursor_row: usize,
    pub cursor_column: usize,
}

impl Composer {
    pub(crate) fn is_empty(&self) -> bool {
        self.buffer.text().is_empty()
    }

    pub(crate) fn text(&self) -> String {
        self.buffer.text().to_owned()
    }

    pub(super) fn line_count(&self) -> usize {
        self.buffer.text().split('\n').count()
    }

    /// Those that the text still names.
    pub(super) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments.iter().filter(|it| self.buffer.text().contains(&it.label))
    }

    pub(super) fn draft(&self) -> Draft {
        Draft { text: self.text(), attachments: self.attachments().cloned().collect() }
    }

    pub(crate) fn take(&mut self) -> String {
        expanded(&self.take_draft())
    }

    pub(super) fn take_draft(&mut self) -> Draft {
        let draft = self.draft();
        let Buffer { killed, revision, .. } = std::mem::take(&mut self.buffer);
        self.attachments.retain(|attachment| killed.contains(&attachment.label));
        self.buffer.labels = self.attachments.iter().map(|it| it.label.clone()).collect();
        (self.buffer.killed, self.buffer.revision) = (killed, revision + 1);
        draft
    }

    pub(crate) fn insert(&mut self, text: &str) {
        self.buffer.insert(&with_line_feeds(text));
    }

    /// Undo brings the old text back.
    pub(super) fn set_text(&mut self, text: &str) {
        self.buffer.checkpoint();
        self.buffer.replace(0..self.buffer.text().len(), &with_line_feeds(text));
    }

    /// Puts `draft` in place of the text. Undo brings that back, unless a label now means another thing.
    pub(super) fn show(&mut self, draft: Draft) {
        let is_displaced = |known: &Attachment| {
            draft.text.contains(&known.label) && !draft.attachments.contains(known)
        };
        if self.attachments.iter().any(is_displaced) {
            self.buffer.killed.clear();
            self.take_draft();
        }
        let text = self.adopt(draft);
        self.set_text(&text);
    }

    /// Puts `draft` before whatever has been typed since.
    pub(super) fn put_back(&mut self, draft: Draft) {
        let (text, typed) = (self.adopt(draft), self.text());
        self.set_text(&if typed.is_empty() { text } else { format!("{text}\n{typed}") });
    }

    /// Puts text that was written elsewhere below the draft. It never makes a command.
    pub(super) fn append_words(&mut self, words: String) {
        let typed = self.text();
        self.set_text(&if typed.is_empty() { as_words(words) } else { typed + "\n" + &words });
    }

    /// For text that was edited with its pastes written out. Those that are as they were fold again.
    pub(super) fn set_unfolded(&mut self, mut text: String) {
        for Attachment { label, block } in self.attachments() {
            if let PromptBlock::Text { text: pasted } = block
                && let Some(found) =
                    [pasted, pasted.trim_end()].into_iter().find(|it| text.contains(it))
                && !found.is_empty()
            {
                text = text.replacen(found, label, 1);
            }
        }
        // What a paste begins with must not make a command of the draft.
        let begins_folded = self.buffer.label_at(0).is_some();
        self.set_text(if begins_folded { as_words(text) } else { text }.trim_end());
    }

    /// Where the label is of the last paste that starts before the cursor, or else of the first.
    pub(super) fn nearest_paste(&self) -> Option<(Range<usize>, &str)> {
        let pastes =
            self.attachments.iter().filter_map(|Attachment { label, block }| match block {
                PromptBlock::Text { text } => Some((label.as_str(), text.as_str())),
                _ => None,
            });
        let places = pastes.flat_map(|(label, text)| {
            self.buffer.text().match_indices(label).map(move |(at, _)| (at..at + label.len(), text))
        });
        let cursor = self.buffer.cursor;
        places.min_by_key(|(place, _)| (place.start > cursor, place.start.abs_diff(cursor)))
    }

    /// Undo folds it again. Returns whether there is a paste.
    pub(super) fn unfold(&mut self) -> bool {
        let Some((place, text)) = self.nearest_paste() else { return false };
        let text = if place.start == 0 { as_words(text.to_owned()) } else { text.to_owned() };
        self.buffer.checkpoint();
        self.buffer.replace(place, &text);
        true
    }

    pub(super) fn paste(&mut self, text: &str) {
        let text = with_line_feeds(text);
        if text.lines().count() > PASTE_LINES || text.chars().count() > PASTE_CHARS {
            return self.attach(PromptBlock::Text { text });
        }
        self.buffer.checkpoint();
        self.buffer.insert(&text);
    }

    pub(super) fn attach_image(&mut self, base64: String) {
        self.attach(PromptBlock::Image { source: Base64Source { data: base64 } });
    }

    /// Turns a backslash before the cursor into a line break, and says whether there was one.
    pub(super) fn continue_line(&mut self) -> bool {
        let has_backslash = self.buffer.before_cursor().ends_with('\\');
        if has_backslash {
            self.buffer.replace(self.buffer.cursor - 1..self.buffer.cursor, "\n");
        }
        has_backslash
    }

    /// The keys of a shell's line editor.
    pub(crate) fn on_key(&mut self, key: KeyEvent) {
        use KeyCode::{Backspace, Char, Delete, Down, End, Enter, Home, Left, Right, Up};
        const NONE: KeyModifiers = KeyModifiers::NONE;
        const CONTROL: KeyModifiers = KeyModifiers::CONTROL;
        const ALT: KeyModifiers = KeyModifiers::ALT;
        let buffer = &mut self.buffer;
        let (at, line) = (buffer.cursor, buffer.line(buffer.cursor));
        let (left, right) = (buffer.left(at), buffer.right(at));
        match (key.code, key.modifiers - KeyModifiers::SHIFT) {
            (Char(character), NONE) => {
                if character == ' ' || at == 0 {
                    buffer.checkpoint();
                }
                buffer.insert(character.encode_utf8(&mut [0; 4]));
            }
            (Enter, _) | (Char('j'), CONTROL) => buffer.insert("\n"),
            (Backspace, NONE) | (Char('h'), CONTROL) if buffer.label_at(left).is_some() => {
                buffer.kill(left..at)
            }
            (Backspace, NONE) | (Char('h'), CONTROL) => buffer.replace(left..at, ""),
            (Delete, NONE) | (Char('d'), CONTROL) if buffer.label_at(at).is_some() => {
                buffer.kill(at..right)
            }
            (Delete, NONE) | (Char('d'), CONTROL) => buffer.replace(at..right, ""),
            (Left, NONE) | (Char('b'), CONTROL) => buffer.cursor = left,
            (Right, NONE) | (Char('f'), CONTROL) => buffer.cursor = right,
            (Left, _) | (Char('b'), ALT) => buffer.cursor = buffer.word_start(at),
            (Right, _) | (Char('f'), ALT) => buffer.cursor = buffer.word_end(at),
            (Home, _) | (Char('a'), CONTROL) => buffer.cursor = line.start,
            (End, _) | (Char('e'), CONTROL) => buffer.cursor = line.end,
            (Backspace, _) => buffer.kill(buffer.word_start(at)..at),
            (Delete, _) | (Char('d'), ALT) => buffer.kill(at..buffer.word_end(at)),
            (Char('w'), CONTROL) => {
                let end_of_word = buffer.back_over(at, char::is_whitespace);
                buffer.kill(buffer.back_over(end_of_word, |c| !c.is_whitespace())..at);
            }
            (Char('u'), CONTROL) => buffer.kill(line.start.min(left)..at),
            (Char('k'), CONTROL) => buffer.kill(at..line.end.max(right)),
            (Char('y'), CONTROL) => buffer.insert(&buffer.killed.clone()),
            (Up, _) => drop(self.move_by_row(false)),
            (Down, _) => drop(self.move_by_row(true)),
            _ => {}
        }
    }

    /// Returns whether there is such a row.
    pub(super) fn move_by_row(&mut self, is_down: bool) -> bool {
        let (text, room) = (self.buffer.text(), self.room.get());
        let (rows, current) = self.rows_near_cursor(if room == 0 { usize::MAX } else { room }, 1);
        let wanted = if is_down { Some(current + 1) } else { current.checked_sub(1) };
        let Some(row) = wanted.and_then(|index| rows.get(index)) else { return false };
        let column = columns(&text[rows[current].start..self.buffer.cursor]);
        let starts = text[row.clone()].grapheme_indices(true).map(|(offset, _)| row.start + offset);
        // The end of a row that goes on is the start of the next.
        let end = (self.buffer.line(row.end).end == row.end).then_some(row.end);
        let within = starts.chain(end).take_while(|at| columns(&text[row.start..*at]) <= column);
        let place = within.last().unwrap_or(row.start);
        // A label may span both rows, and must not hold the cursor back.
        self.buffer.cursor = match self.buffer.outside_left(place) {
            start if is_down && start < row.start => self.buffer.outside_right(place),
            start => start,
        };
        true
    }

    /// The `height` rows or fewer that hold the cursor, with `lead` before the first line.
    pub(crate) fn lay_out(&self, lead: &str, width: usize, height: usize) -> Laid {
        // The last column is kept free for the cursor.
        self.room.set(width.saturating_sub(lead.width() + 1).max(2));
        let (text, indent) = (self.buffer.text(), " ".repeat(lead.width()));
        let (rows, current) = self.rows_near_cursor(self.room.get(), height);
        let first = (current + 1).saturating_sub(height);
        let shown = rows.iter().skip(first).take(height).flat_map(|row| {
            let lead = if row.start == 0 { lead } else { &indent };
            self.styled(row.clone()).exact().lead(lead, ACCENT).rows(usize::MAX)
        });
        Laid {
            rows: shown.collect(),
            cursor_row: current - first,
            cursor_column: lead.width() + columns(&text[rows[current].start..self.buffer.cursor]),
        }
    }

    /// The rows of the cursor's line and of `lines` more on either side, and which has the cursor.
    fn rows_near_cursor(&self, room: usize, lines: usize) -> (Vec<Range<usize>>, usize) {
        let (buffer, text) = (&self.buffer, self.buffer.text());
        let Range { mut start, mut end } = buffer.line(buffer.cursor);
        for _ in 0..lines {
            start = buffer.line(buffer.left(start)).start;
            end = buffer.line(buffer.right(end)).end;
        }
        let mut rows = Vec::new();
        for line in text[start..end].split('\n') {
            let (line_start, mut used, mut after_space) = (start, 0, None);
            for (offset, grapheme) in line.grapheme_indices(true) {
                let at = line_start + offset;
                // A space may hang into the cursor's column.
                while used > 0
                    && used + columns(grapheme) > room.saturating_add(usize::from(grapheme == " "))
                {
                    let end = after_space.take().unwrap_or(at);
                    rows.push(start..end);
                    (start, used) = (end, columns(&text[end..at]));
                }
                used += columns(grapheme);
                if grapheme == " " || grapheme.width() > 1 {
                    after_space = Some(at + grapheme.len());
                }
            }
            rows.push(start..line_start + line.len());
            start = line_start + line.len() + 1;
        }
        let current = rows.iter().rposition(|row| row.start <= buffer.cursor).unwrap_or(0);
        (rows, current)
    }

    fn styled(&self, row: Range<usize>) -> Paragraph {
        let Some(selection) = self.buffer.selection() else { return self.labelled(row) };
        let [start, end] = [selection.start, selection.end].map(|at| at.clamp(row.start, row.end));
        let selected = self.labelled(start..end).under(MARKED);
        self.labelled(row.start..start)
            .followed_by(selected)
            .followed_by(self.labelled(end..row.end))
    }

    fn labelled(&self, part: Range<usize>) -> Paragraph {
        let (mut paragraph, mut rest) = (Paragraph::default(), &self.buffer.text()[part]);
        while let Some((at, found)) = first_label(rest, &self.attachments) {
            paragraph = paragraph.then(&rest[..at], PLAIN).then(&found.label, ACCENT);
            rest = &rest[at + found.label.len()..];
        }
        paragraph.then(rest, PLAIN)
    }

    fn attach(&mut self, block: PromptBlock) {
        let label = label_for(&block, next_number(&self.attachments));
        self.buffer.checkpoint();
        self.buffer.insert(&label);
        self.keep(Attachment { label, block });
    }

    fn keep(&mut self, attachment: Attachment) {
        self.buffer.labels.push(attachment.label.clone());
        self.attachments.push(attachment);
        // Images are sent in this order, and found again by it.
        self.attachments.sort_by_key(|attachment| number_in(&attachment.label));
    }

    /// Keeps the attachments of a draft, and returns its text. If a label is taken, all get new ones,
    /// so that its images stay in their order.
    fn adopt(&mut self, draft: Draft) -> String {
        let is_taken = |new: &Attachment| {
            self.attachments.iter().any(|known| known.label == new.label && known != new)
        };
        let offset = draft.attachments.iter().any(is_taken).then(|| next_number(&self.attachments));
        let name = |Attachment { label, block }: &Attachment| match offset {
            Some(offset) => label_for(block, number_in(label).saturating_add(offset)),
            None => label.clone(),
        };
        let text = replace_labels(&draft, |attachment| name(attachment).into());
        for attachment in draft.attachments {
            let renamed = Attachment { label: name(&attachment), ..attachment };
            if !self.attachments.contains(&renamed) {
                self.keep(renamed);
            }
        }
        text
    }
}

fn columns(text: &str) -> usize {
    printable(text).width()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(laid: &Laid) -> Vec<String> {
        laid.rows.iter().map(Row::to_string).collect()
    }

    #[test]
    fn the_cursor_follows_wide_characters_across_rows() {
        let mut composer = Composer::default();
        composer.insert("one\r日本語です");
        composer.on_key(KeyCode::Left.into());
        let laid = composer.lay_out("> ", 10, 2);
        assert_eq!(rows(&laid), ["  日本語", "  です"]);
        assert_eq!((laid.cursor_row, laid.cursor_column), (1, 4));
    }

    #[test]
    fn words_wrap_whole_and_up_goes_by_rows() {
        let mut composer = Composer::default();
        composer.insert("one two three");
        assert_eq!(rows(&composer.lay_out("> ", 10, 5)), ["> one two ", "  three"]);
        assert!(composer.move_by_row(false));
        assert_eq!(composer.buffer.before_cursor(), "one t");
        assert!(!composer.move_by_row(false));
    }

    #[test]
    fn a_draft_that_comes_back_keeps_its_pastes_apart_from_newer_ones() {
        let mut composer = Composer::default();
        let [old, new] = ["old [Pasted #2, 9 lines]\n", "new\n"].map(|line| line.repeat(9));
        composer.paste(&old);
        let sent = composer.take_draft();
        composer.paste(&new);
        composer.put_back(sent);
        assert_eq!(composer.take(), format!("{old}\n{new}"));
    }
}
