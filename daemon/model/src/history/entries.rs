//! Reading a history back, and making smaller ones from it. All of this parses, and so is slow.

use std::ops::Range;

use clauded_proto::{ContentBlock, plain_text};
use serde_json::Value;

use super::{Block, History, Message, Role, UserBlock};

/// Clearing a shorter result would save next to nothing, and could lose a background task's id.
const SMALL_RESULT_TOKENS: u64 = 150;

/// One block.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    /// From the user, or from the daemon in a user message.
    Told(String),
    Said(String),
    Call {
        id: String,
        name: String,
        input: Value,
    },
    Result {
        id: String,
        is_error: bool,
        text: String,
    },
    Thinking,
    Media,
    Other,
}

impl History {
    /// Each with an estimate of its tokens.
    pub fn entries(&self, messages: Range<usize>) -> impl DoubleEndedIterator<Item = (Entry, u64)> {
        self.messages[messages].iter().flat_map(|message| {
            message.blocks.iter().map(|block| (entry(message.role, block), block.tokens()))
        })
    }

    /// Puts placeholders in place of results, but for the newest ones within this many tokens, those
    /// that the model has yet to see, and those for whose id there is no placeholder.
    pub fn clear_results(
        &mut self,
        keep_tokens: u64,
        placeholder: impl Fn(&str) -> Option<String>,
    ) {
        let seen =
            self.messages.iter().rposition(|message| message.role == Role::Assistant).unwrap_or(0);
        let mut kept = self.tokens_from(seen + 1);
        let told = self.messages[..seen].iter_mut().filter(|message| message.role == Role::User);
        for block in told.flat_map(|message| &mut message.blocks).rev() {
            let tokens = block.tokens();
            if tokens > SMALL_RESULT_TOKENS
                && let Entry::Result { id, is_error, .. } = entry(Role::User, block)
            {
                kept += tokens;
                if kept > keep_tokens
                    && let Some(text) = placeholder(&id)
                {
                    let content = vec![ContentBlock::text(text)];
                    *block = UserBlock::Result { call_id: id.into(), is_error, content }.into();
                }
            }
        }
        self.recount();
    }

    /// The earliest reply from which the rest fits in this many tokens, or else the history's end.
    pub fn tail_start(&self, tokens: u64) -> usize {
        let mut total = 0;
        let fitting = self.messages.iter().enumerate().rev().take_while(|(_, message)| {
            total += message.tokens();
            total <= tokens
        });
        let replies = fitting.filter(|(_, message)| message.role == Role::Assistant);
        replies.last().map_or(self.messages.len(), |(index, _)| index)
    }

    /// Adds another history's messages from `start` on, without their thinking.
    pub fn append_messages(&mut self, other: &Self, start: usize) {
        self.append(other, blocks(&other.messages[start..]));
    }

    /// Likewise, from after the first `count` blocks that are not thinking.
    pub fn append_blocks(&mut self, other: &Self, count: usize) {
        self.append(other, blocks(&other.messages).skip(count));
    }

    /// Of those that are not thinking.
    pub fn block_count(&self) -> usize {
        blocks(&self.messages).count()
    }

    fn append<'a>(&mut self, other: &Self, blocks: impl Iterator<Item = (Role, &'a Block)>) {
        for (role, block) in blocks {
            if let (Role::Assistant, Entry::Call { id, .. }) = (role, entry(role, block)) {
                self.call_ids.extend(other.call_ids.get(&id).cloned());
            }
            self.push(role, block.clone());
        }
    }
}

fn blocks(messages: &[Message]) -> impl Iterator<Item = (Role, &Block)> {
    let all = messages
        .iter()
        .flat_map(|message| message.blocks.iter().map(|block| (message.role, block)));
    all.filter(|(_, block)| !matches!(block, Block::Thinking(_)))
}

fn entry(role: Role, block: &Block) -> Entry {
    let json = match block {
        Block::Json(json) => json,
        Block::Thinking(_) => return Entry::Thinking,
        Block::WithMedia(block) => {
            let UserBlock::Result { call_id, is_error, content } = &**block else {
                return Entry::Media;
            };
            return Entry::Result {
                id: call_id.to_string(),
                is_error: *is_error,
                text: plain_text(content),
            };
        }
    };
    let mut block: Value = serde_json::from_str(json).unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match (role, block["type"].as_str().unwrap_or_default()) {
        (Role::User, "text") => Entry::Told(text(&block["text"])),
        (Role::Assistant, "text") => Entry::Said(text(&block["text"])),
        (Role::Assistant, "tool_use") => Entry::Call {
            id: text(&block["id"]),
            name: text(&block["name"]),
            input: block["input"].take(),
        },
        (Role::User, "tool_result") => {
            let parts =
                block["content"].as_array().into_iter().flatten().map(|part| text(&part["text"]));
            let text = text(&block["content"]) + &parts.collect::<Vec<_>>().join("\n");
            Entry::Result {
                id: block["tool_use_id"].as_str().unwrap_or_default().into(),
                is_error: block["is_error"] == true,
                text,
            }
        }
        _ => Entry::Other,
    }
}
