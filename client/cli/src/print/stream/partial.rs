//! A reply's deltas as the streaming events of the Messages API.

use std::collections::HashSet;

use clauded_proto::{BlockId, EventBody, Reply, ReplyBlock, Usage};
use serde_json::{Value, json};

use super::api_block;
use crate::print::result::usage;

#[derive(Default)]
pub(super) struct Partial {
    /// Of the reply that streams. The provider's is not known until its end, so it is our own.
    pub message_id: Option<String>,
    /// With the bytes of its text so far.
    open: Option<(BlockId, usize)>,
    closed: HashSet<BlockId>,
    pieces: Vec<Value>,
}

impl Partial {
    /// After a whole reply, [`Self::end`] is still to come.
    pub(super) fn take(&mut self, body: &EventBody, model: &str) -> Vec<Value> {
        match body.clone() {
            EventBody::TextDelta { block_id, offset, text } => {
                self.extend(&ReplyBlock::Text { block_id, text }, offset, model)
            }
            EventBody::ThinkingDelta { block_id, offset, text } => {
                self.extend(&ReplyBlock::Thinking { block_id, text }, offset, model);
            }
            EventBody::BlockCompleted { block, .. } => self.complete(&block, model),
            EventBody::ReplyCompleted(reply) => {
                reply.blocks.iter().for_each(|it| self.complete(it, &reply.model))
            }
            EventBody::BlocksDropped { .. } => return self.end(None),
            _ => {}
        }
        std::mem::take(&mut self.pieces)
    }

    /// Without a reply, the message was given up, and has no reason for its stop.
    pub(super) fn end(&mut self, reply: Option<&Reply>) -> Vec<Value> {
        if self.message_id.is_some() {
            self.close();
            self.pieces.extend(reply.map(|reply| {
                let delta = json!({ "stop_reason": reply.stop_reason, "stop_sequence": null });
                json!({ "type": "message_delta", "delta": delta, "usage": usage(reply.usage) })
            }));
            self.pieces.push(json!({ "type": "message_stop" }));
        }
        std::mem::take(self).pieces
    }

    fn complete(&mut self, block: &ReplyBlock, model: &str) {
        if block.id().is_some_and(|id| !self.closed.contains(id)) {
            self.extend(block, 0, model);
            self.close();
        }
    }

    /// `part` holds the block's text from `offset` on, of which some may have been sent.
    fn extend(&mut self, part: &ReplyBlock, offset: usize, model: &str) {
        let mut start = api_block(part);
        let (id, kind, field, text) = match part {
            ReplyBlock::Text { block_id, text } => (block_id, "text_delta", "text", text.clone()),
            ReplyBlock::Thinking { block_id, text } => {
                (block_id, "thinking_delta", "thinking", text.clone())
            }
            ReplyBlock::ToolCall { block_id, input, .. } => {
                (block_id, "input_json_delta", "partial_json", input.to_string())
            }
            ReplyBlock::Other => return,
        };
        if self.message_id.is_none() {
            let id = self.message_id.insert(format!("msg_{}", uuid::Uuid::new_v4().simple()));
            let message = json!({
                "id": id,
                "type": "message",
                "role": "assistant",
                "model": model,
                "content": [],
                "stop_reason": null,
                "stop_sequence": null,
                "usage": usage(Usage::ZERO),
            });
            self.pieces.push(json!({ "type": "message_start", "message": message }));
        }
        if self.open.as_ref().is_none_or(|(open, _)| open != id) {
            self.close();
            match part {
                ReplyBlock::ToolCall { .. } => start["input"] = json!({}),
                _ => start[field] = json!(""),
            }
            let index = self.closed.len();
            self.pieces.push(
                json!({ "type": "content_block_start", "index": index, "content_block": start }),
            );
        }
        let sent =
            self.open.replace((id.clone(), offset + text.len())).map_or(0, |(_, bytes)| bytes);
        if let Some(new) = text.get(sent.saturating_sub(offset)..).filter(|new| !new.is_empty()) {
            let (index, delta) = (self.closed.len(), json!({ "type": kind, field: new }));
            self.pieces
                .push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        }
    }

    fn close(&mut self) {
        if let Some((id, _)) = self.open.take() {
            self.pieces.push(json!({ "type": "content_block_stop", "index": self.closed.len() }));
            self.closed.insert(id);
        }
    }
}
