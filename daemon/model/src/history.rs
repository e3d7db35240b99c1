//! The conversation as the provider gets it. Each block is serialised once, when it is added, so a
//! request is a copy of bytes and the prefix can't drift.

mod entries;
mod references;

use std::collections::BTreeSet;

use clauded_proto::{CallId, ContentBlock, Media};
pub use entries::Entry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ReplyPart;
use crate::openai::UNSIGNED_THINKING;

/// Of an image at the largest size that we send.
const IMAGE_TOKENS: u64 = 2500;
const PDF_BYTES_PER_TOKEN: u64 = 40;
const MEDIA_PLACEHOLDER: &str = "[An image or document was here, and had to be left out of the \
    request. Read the file again only if you still need it.]";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub(crate) messages: Vec<Message>,
    call_ids: BTreeSet<String>,
    /// The sum over all blocks.
    tokens: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) role: Role,
    pub(crate) blocks: Vec<Block>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    User,
    Assistant,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Block {
    Json(Box<str>),
    Thinking(Box<str>),
    /// Media stays in the store, and is serialised for each request.
    WithMedia(Box<UserBlock>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum UserBlock {
    Content(ContentBlock),
    Result { call_id: CallId, is_error: bool, content: Vec<ContentBlock> },
}

/// Which images and documents to give up.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MediaScope {
    /// Those of the last message that has any.
    Newest,
    Older,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// In messages.
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// A rough count: bytes over four, and a guess for media.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    pub fn tokens_from(&self, message: usize) -> u64 {
        self.messages.iter().skip(message).map(Message::tokens).sum()
    }

    pub fn ends_with_reply(&self) -> bool {
        self.messages.last().is_some_and(|message| message.role == Role::Assistant)
    }

    pub fn push_user(&mut self, block: ContentBlock) {
        self.push(Role::User, UserBlock::Content(block).into());
    }

    /// The caller adds one for each call, right after the reply that made them.
    pub fn push_result(&mut self, call_id: CallId, is_error: bool, content: Vec<ContentBlock>) {
        self.push(Role::User, UserBlock::Result { call_id, is_error, content }.into());
    }

    pub fn push_reply(&mut self, parts: &[ReplyPart]) {
        // The API refuses a message that ends in thinking.
        let end = parts.iter().rposition(|part| !part.is_thinking()).map_or(0, |last| last + 1);
        for part in &parts[..end] {
            self.call_ids.extend(part.tool_use().map(|call| call.id.to_owned()));
            let json = part.block.to_string().into();
            let block = if part.is_thinking() { Block::Thinking(json) } else { Block::Json(json) };
            self.push(Role::Assistant, block);
        }
    }

    pub fn media(&self) -> impl Iterator<Item = &Media> {
        self.messages.iter().flat_map(Message::media)
    }

    /// A signature holds only under the prefix that it was made for. Returns whether any went.
    pub fn remove_thinking(&mut self) -> bool {
        self.remove_thinking_but(|_| false)
    }

    /// Leaves the reasoning that no signature binds, which its provider may insist on.
    pub fn remove_signed_thinking(&mut self) {
        self.remove_thinking_but(|json| json.starts_with(UNSIGNED_THINKING));
    }

    fn remove_thinking_but(&mut self, stays: impl Fn(&str) -> bool) -> bool {
        let mut removed = false;
        for message in &mut self.messages {
            let before = message.blocks.len();
            message.blocks.retain(|block| !matches!(block, Block::Thinking(json) if !stays(json)));
            removed |= message.blocks.len() < before;
        }
        self.recount();
        removed
    }

    /// Puts placeholders in place of media, and returns how many.
    pub fn remove_media(&mut self, scope: MediaScope) -> usize {
        let has_media = |message: &Message| message.media().next().is_some();
        let Some(newest) = self.messages.iter().rposition(has_media) else { return 0 };
        let messages = match scope {
            MediaScope::Newest => &mut self.messages[newest..],
            MediaScope::Older => &mut self.messages[..newest],
        };
        let mut removed = 0;
        for block in messages.iter_mut().flat_map(|message| &mut message.blocks) {
            let Block::WithMedia(user_block) = block else { continue };
            for content in user_block.content_mut().iter_mut().filter(|c| c.media().is_some()) {
                *content = ContentBlock::text(MEDIA_PLACEHOLDER);
                removed += 1;
            }
            *block = UserBlock::clone(user_block).into();
        }
        self.recount();
        removed
    }

    /// Changes a block that has had no reply. Returns whether there was one.
    pub fn replace_unanswered(&mut self, old: ContentBlock, new: ContentBlock) -> bool {
        let old = Block::from(UserBlock::Content(old));
        let last = self.messages.last_mut().filter(|message| message.role == Role::User);
        let found =
            last.and_then(|message| message.blocks.iter_mut().rfind(|block| **block == old));
        let Some(block) = found else { return false };
        *block = UserBlock::Content(new).into();
        self.recount();
        true
    }

    pub(crate) fn has_call(&self, id: &str) -> bool {
        self.call_ids.contains(id)
    }

    fn recount(&mut self) {
        self.tokens = self.tokens_from(0);
    }

    /// Blocks of one role in a row share a message, since some servers insist on alternation.
    fn push(&mut self, role: Role, block: Block) {
        self.tokens += block.tokens();
        match self.messages.last_mut() {
            Some(message) if message.role == role => message.blocks.push(block),
            _ => self.messages.push(Message { role, blocks: vec![block] }),
        }
    }
}

impl Block {
    fn tokens(&self) -> u64 {
        let of_content = |block: &ContentBlock| match block {
            ContentBlock::Text { text } => text.len() as u64 / 4,
            ContentBlock::Image(_) => IMAGE_TOKENS,
            ContentBlock::ToolReference { .. } => 0,
            ContentBlock::Document(media) => IMAGE_TOKENS.max(media.bytes / PDF_BYTES_PER_TOKEN),
        };
        match self {
            Self::Json(json) | Self::Thinking(json) => json.len() as u64 / 4,
            Self::WithMedia(block) => block.content().iter().map(of_content).sum(),
        }
    }
}

impl Message {
    fn tokens(&self) -> u64 {
        self.blocks.iter().map(Block::tokens).sum()
    }

    fn media(&self) -> impl Iterator<Item = &Media> {
        let contents = self.blocks.iter().flat_map(|block| match block {
            Block::WithMedia(block) => block.content(),
            Block::Json(_) | Block::Thinking(_) => &[],
        });
        contents.filter_map(ContentBlock::media)
    }
}

impl UserBlock {
    pub(crate) fn to_json(&self, base64_of: &dyn Fn(&Media) -> String) -> String {
        let encode = |block: &ContentBlock| {
            let (kind, media) = match block {
                ContentBlock::Text { text } => return json!({ "type": "text", "text": text }),
                ContentBlock::Image(media) => ("image", media),
                ContentBlock::Document(media) => ("document", media),
                ContentBlock::ToolReference { tool_name } => {
                    return json!({ "type": "tool_reference", "tool_name": tool_name });
                }
            };
            let source = json!({ "type": "base64", "media_type": media.media_type, "data": base64_of(media) });
            json!({ "type": kind, "source": source })
        };
        let value = match self {
            Self::Content(block) => encode(block),
            Self::Result { call_id, is_error, content } => {
                let content: Value = match &content[..] {
                    [ContentBlock::Text { text }] => text.as_str().into(),
                    blocks => blocks.iter().map(encode).collect(),
                };
                let mut result =
                    json!({ "type": "tool_result", "tool_use_id": call_id, "content": content });
                if *is_error {
                    result["is_error"] = true.into();
                }
                result
            }
        };
        value.to_string()
    }

    pub(crate) fn content(&self) -> &[ContentBlock] {
        match self {
            Self::Content(block) => std::slice::from_ref(block),
            Self::Result { content, .. } => content,
        }
    }

    fn content_mut(&mut self) -> &mut [ContentBlock] {
        match self {
            Self::Content(block) => std::slice::from_mut(block),
            Self::Result { content, .. } => content,
        }
    }
}

impl From<UserBlock> for Block {
    fn from(block: UserBlock) -> Self {
        if block.content().iter().any(|content| content.media().is_some()) {
            return Self::WithMedia(Box::new(block));
        }
        Self::Json(block.to_json(&|_| String::new()).into())
    }
}
