//! The text of one reply, whether it comes in deltas, whole, or some of each.

use std::collections::HashMap;

use clauded_proto::{BlockId, ReplyBlock};

use super::{Kind, Page};
use crate::text::theme::{EMPHASIS, FAINT};
use crate::text::{Markdown, Paragraph, grid, table};

/// The unfinished line is laid out again for every frame, so it is broken when it gets this long.
const LONGEST_LINE_BYTES: usize = 4096;
/// So is a table, which is held back until its columns are known.
const TABLE_BYTES: usize = 16 << 10;
const TABLE_COLUMNS_IN_A_PIPE: usize = 120;

#[derive(Default)]
pub(super) struct Streamed {
    /// How many bytes of each block were taken in.
    received: HashMap<BlockId, usize>,
    open: Option<OpenBlock>,
}

#[derive(Clone, Copy)]
pub(super) enum Voice {
    Answer,
    Thinking,
}

#[derive(Clone)]
struct OpenBlock {
    id: BlockId,
    voice: Voice,
    markdown: Markdown,
    table: Vec<String>,
    unfinished: String,
    /// Columns of the window that a table must leave free.
    margin: usize,
}

/// Markdown that is all there, as a reply would show it.
pub(super) fn whole(lines: impl Iterator<Item = String>, margin: usize) -> Vec<Paragraph> {
    let mut block = OpenBlock { margin, ..OpenBlock::new("".into(), Voice::Answer) };
    let mut paragraphs: Vec<_> = lines.flat_map(|line| block.line(&line)).collect();
    paragraphs.extend(block.finish());
    paragraphs
}

impl Streamed {
    pub(super) fn append(&mut self, page: &mut Page, id: &BlockId, voice: Voice, text: &str) {
        if text.is_empty() {
            return;
        }
        *self.received.entry(id.clone()).or_default() += text.len();
        if self.open.as_ref().is_none_or(|open| open.id != *id) {
            self.end_block(page);
            page.separate();
        }
        page.begin(Kind::Reply);
        let open = self.open.get_or_insert_with(|| OpenBlock::new(id.clone(), voice));
        let text = std::mem::take(&mut open.unfinished) + text;
        let mut rest = text.as_str();
        while let Some((line, after)) = first_line(rest) {
            page.add(Kind::Reply, open.line(line));
            rest = after;
        }
        open.unfinished = rest.to_owned();
    }

    /// Adds what the deltas have not brought, and ends the block.
    pub(super) fn complete(&mut self, page: &mut Page, block: &ReplyBlock) {
        let (id, voice, text) = match block {
            ReplyBlock::Text { block_id, text } => (block_id, Voice::Answer, text),
            ReplyBlock::Thinking { block_id, text } => (block_id, Voice::Thinking, text),
            ReplyBlock::ToolCall { .. } | ReplyBlock::Other => return,
        };
        let received = self.received.get(id).copied().unwrap_or(0);
        self.append(page, id, voice, text.get(received..).unwrap_or_default());
        if self.open.as_ref().is_some_and(|open| open.id == *id) {
            self.end_block(page);
        }
    }

    /// Returns whether any text of these blocks was shown.
    pub(super) fn forget(&mut self, page: &mut Page, ids: &[BlockId]) -> bool {
        let known = self.received.len();
        self.received.retain(|id, _| !ids.contains(id));
        if self.open.as_ref().is_some_and(|open| ids.contains(&open.id)) {
            self.end_block(page);
        }
        self.received.len() < known
    }

    pub(super) fn end_block(&mut self, page: &mut Page) {
        if let Some(open) = self.open.take() {
            page.add(Kind::Reply, open.finish());
        }
    }

    pub(super) fn unfinished(&self) -> Vec<Paragraph> {
        self.open.clone().map(OpenBlock::finish).unwrap_or_default()
    }
}

impl OpenBlock {
    fn new(id: BlockId, voice: Voice) -> Self {
        let (markdown, table, unfinished) = Default::default();
        Self { id, voice, markdown, table, unfinished, margin: 0 }
    }

    /// The paragraphs that this line finishes.
    fn line(&mut self, line: &str) -> Vec<Paragraph> {
        let line = line.trim_end_matches('\r');
        if let Voice::Thinking = self.voice {
            return vec![Paragraph::new(line, FAINT.patch(EMPHASIS)).bar("┆ ", FAINT)];
        }
        let has_room = self.table.iter().map(String::len).sum::<usize>() < TABLE_BYTES;
        if grid::is_row(line) && !self.markdown.is_in_code() && has_room {
            self.table.push(line.to_owned());
            return Vec::new();
        }
        let mut paragraphs = self.take_table();
        paragraphs.push(self.markdown.line(line));
        paragraphs
    }

    fn take_table(&mut self) -> Vec<Paragraph> {
        let lines = std::mem::take(&mut self.table);
        if lines.is_empty() {
            return Vec::new();
        }
        let width = table::terminal_width().unwrap_or(TABLE_COLUMNS_IN_A_PIPE);
        let laid = grid::lay_out(&lines, width.saturating_sub(self.margin));
        laid.unwrap_or_else(|| lines.iter().map(|line| self.markdown.line(line)).collect())
    }

    fn finish(mut self) -> Vec<Paragraph> {
        let last = std::mem::take(&mut self.unfinished);
        let lines = if last.is_empty() { Vec::new() } else { self.line(&last) };
        [lines, self.take_table()].concat()
    }
}

/// The first line and the rest, if that line is finished or too long to wait for.
fn first_line(text: &str) -> Option<(&str, &str)> {
    let head = &text[..text.floor_char_boundary(LONGEST_LINE_BYTES)];
    let end = match head.find('\n') {
        Some(end) => end,
        None if head.len() == text.len() => return None,
        None => match head.rfind(' ') {
            Some(end) => end,
            None => return Some(text.split_at(head.len())),
        },
    };
    Some((&text[..end], &text[end + 1..]))
}
