//! The text of one reply, whether it comes in deltas, whole, or some of each.

use std::collections::HashMap;

use clauded_proto::{BlockId, ReplyBlock};

use super::{Kind, Page};
use crate::text::theme::{EMPHASIS, FAINT};
use crate::text::{Markdown, Paragraph};

/// The unfinished line is laid out again for every frame, so it is broken when it gets this long.
const LONGEST_LINE_BYTES: usize = 4096;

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

struct OpenBlock {
    id: BlockId,
    voice: Voice,
    markdown: Markdown,
    unfinished: String,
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
        let open = self.open.get_or_insert_with(|| OpenBlock {
            id: id.clone(),
            voice,
            markdown: Markdown::default(),
            unfinished: String::new(),
        });
        open.unfinished.push_str(text);
        let mut rest = open.unfinished.as_str();
        while let Some((line, after)) = first_line(rest) {
            page.add(Kind::Reply, [render(voice, &mut open.markdown, line)]);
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
        if let Some(line) = self.unfinished() {
            page.add(Kind::Reply, [line]);
        }
        self.open = None;
    }

    pub(super) fn unfinished(&self) -> Option<Paragraph> {
        let open = self.open.as_ref().filter(|open| !open.unfinished.is_empty())?;
        Some(render(open.voice, &mut open.markdown.clone(), &open.unfinished))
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

fn render(voice: Voice, markdown: &mut Markdown, line: &str) -> Paragraph {
    let line = line.trim_end_matches('\r');
    match voice {
        Voice::Answer => markdown.line(line),
        Voice::Thinking => Paragraph::new(line, FAINT.patch(EMPHASIS)).bar("┆ ", FAINT),
    }
}
