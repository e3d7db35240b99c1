//! The model's text and thinking as chunks. A chunk can't be taken back, so a reply that is tried
//! again either goes on where it repeats the first attempt, or follows a note that says so.

use std::collections::HashMap;

use agent_client_protocol::v1::schema as acp;
use clauded_proto::{BlockId, Reply, ReplyBlock};

use super::notes;
use crate::transcript::remark::DROPPED;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Voice {
    Answer,
    Thinking,
}

#[derive(Default)]
pub(super) struct Speech {
    /// How many bytes of each block of this attempt were taken in.
    received: HashMap<BlockId, usize>,
    /// All of this attempt. Neighbouring blocks of one voice are one message.
    attempt: Vec<Message>,
    /// What the editor shows of a dropped attempt, while this one has only repeated it.
    dropped: Vec<Message>,
    /// The message that a reply was cut off in, and that the next one goes on with.
    cut: Option<(Voice, BlockId)>,
}

struct Message {
    id: BlockId,
    voice: Voice,
    text: String,
}

type Updates = Vec<acp::SessionUpdate>;

impl Speech {
    /// `text` starts `offset` bytes into its block.
    pub(super) fn add(&mut self, id: &BlockId, voice: Voice, offset: usize, text: &str) -> Updates {
        let received = self.received.entry(id.clone()).or_default();
        let text = text.get(received.saturating_sub(offset)..).unwrap_or_default();
        if text.is_empty() {
            return Vec::new();
        }
        *received += text.len();
        if self.attempt.last().is_none_or(|last| last.voice != voice) {
            let cut = self.cut.take().filter(|(cut, _)| *cut == voice);
            let id = cut.map_or_else(|| id.clone(), |(_, id)| id);
            self.attempt.push(Message { id, voice, text: String::new() });
        }
        let place = self.attempt.len() - 1;
        self.attempt[place].text += text;
        let message = &mut self.attempt[place];
        if self.dropped.is_empty() {
            return vec![message.chunk(text)];
        }
        let goes_on = place + 1 == self.dropped.len();
        let rest = match self.dropped.get(place).filter(|old| old.voice == voice) {
            Some(old) if goes_on && message.text.starts_with(&old.text) => {
                message.id.clone_from(&old.id);
                Some(message.text[old.text.len()..].to_owned())
            }
            Some(old) if old.text.starts_with(&message.text) => return Vec::new(),
            _ => None,
        };
        let repeats =
            self.attempt[..place].iter().zip(&self.dropped).all(|(a, b)| a.text == b.text);
        let Some(rest) = rest.filter(|_| repeats) else { return self.start_over() };
        self.dropped.clear();
        Vec::from_iter((!rest.is_empty()).then(|| self.attempt[place].chunk(&rest)))
    }

    pub(super) fn drop_blocks(&mut self, ids: &[BlockId]) -> Updates {
        let shown = |(_, bytes): (&BlockId, &usize)| *bytes > 0;
        let before = self.received.iter().filter(|it| shown(*it)).count();
        self.received.retain(|id, _| !ids.contains(id));
        match self.received.iter().filter(|it| shown(*it)).count() {
            left if left == before => Vec::new(),
            0 => {
                let attempt = std::mem::take(&mut self.attempt);
                if self.dropped.is_empty() {
                    self.dropped = attempt;
                }
                Vec::new()
            }
            _ => vec![notes::remark(DROPPED)],
        }
    }

    /// Adds what the deltas have not brought.
    pub(super) fn complete(&mut self, reply: &Reply) -> Updates {
        let mut updates = Vec::new();
        for block in &reply.blocks {
            updates.extend(match block {
                ReplyBlock::Text { block_id, text } => self.add(block_id, Voice::Answer, 0, text),
                ReplyBlock::Thinking { block_id, text } => {
                    self.add(block_id, Voice::Thinking, 0, text)
                }
                ReplyBlock::ToolCall { .. } | ReplyBlock::Other => Vec::new(),
            });
        }
        let last = self.attempt.last().filter(|_| reply.stop_reason == "max_tokens");
        let cut = last.map(|message| (message.voice, message.id.clone()));
        updates.extend(self.end());
        self.cut = cut;
        updates
    }

    /// No further attempt follows.
    pub(super) fn end(&mut self) -> Updates {
        let updates = if self.dropped.is_empty() { Vec::new() } else { self.start_over() };
        *self = Self::default();
        updates
    }

    fn start_over(&mut self) -> Updates {
        self.dropped.clear();
        let held = self.attempt.iter().map(|message| message.chunk(&message.text));
        [notes::remark(DROPPED)].into_iter().chain(held).collect()
    }
}

impl Message {
    fn chunk(&self, text: &str) -> acp::SessionUpdate {
        let id = acp::MessageId::new(self.id.as_str());
        let chunk = acp::ContentChunk::new(text.into()).message_id(id);
        match self.voice {
            Voice::Answer => acp::SessionUpdate::AgentMessageChunk(chunk),
            Voice::Thinking => acp::SessionUpdate::AgentThoughtChunk(chunk),
        }
    }
}
