//! The body of a Messages request.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use clauded_proto::{BlobId, Media};
use serde_json::{Value, json};

use crate::history::{Block, Role};
use crate::{History, ModelTraits, Thinking};

const CACHE_MARKER: &str = r#""cache_control":{"type":"ephemeral"}"#;
const THINKING_BUDGET: u32 = 8000;
const SMALLEST_THINKING_BUDGET: u32 = 1024;

/// The tools and the system prompt, serialised. Sessions with the same set-up share one.
#[derive(Debug, Clone, PartialEq)]
pub struct Prefix(Bytes);

#[derive(Debug, Clone, Copy)]
pub struct ToolDefinition<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub input_schema: &'a Value,
}

pub struct Request {
    pub model: String,
    pub traits: ModelTraits,
    pub max_tokens: u32,
    pub prefix: Prefix,
    pub history: Arc<History>,
    /// The bytes of every image and document in the history.
    pub media: HashMap<BlobId, Bytes>,
}

impl Prefix {
    pub fn new<'a>(tools: impl Iterator<Item = ToolDefinition<'a>>, system: &str) -> Self {
        let tools: Vec<Value> = tools
            .map(|ToolDefinition { name, description, input_schema }| {
                json!({ "name": name, "description": description, "input_schema": input_schema })
            })
            .collect();
        let mut prefix = json!({});
        if !tools.is_empty() {
            prefix["tools"] = tools.into();
        }
        if !system.trim().is_empty() {
            // A marker here lets one session warm the cache for all.
            let marker = json!({ "type": "ephemeral" });
            prefix["system"] = json!([{ "type": "text", "text": system, "cache_control": marker }]);
        }
        Self(prefix.to_string().into())
    }

    /// Takes back what [`Prefix::bytes`] gave.
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The JSON object without its braces.
    fn members(&self) -> &[u8] {
        self.0.get(1..self.0.len().saturating_sub(1)).unwrap_or_default()
    }
}

impl Request {
    pub(crate) fn body(&self) -> Bytes {
        let settings = self.settings().to_string();
        let mut pieces: Vec<Cow<'_, [u8]>> =
            Vec::with_capacity(self.history.messages.len() * 4 + 8);
        pieces.push(settings.as_bytes()[..settings.len() - 1].into());
        if !self.prefix.members().is_empty() {
            pieces.extend([b",".into(), self.prefix.members().into()]);
        }
        pieces.push(br#","messages":["#.into());
        self.messages(&mut pieces);
        pieces.push(b"]}".into());
        pieces.concat().into()
    }

    fn settings(&self) -> Value {
        let mut settings =
            json!({ "model": self.model, "max_tokens": self.max_tokens, "stream": true });
        let budget = THINKING_BUDGET.min(self.max_tokens / 2);
        match self.traits.thinking {
            // New models send empty thinking unless a summary is asked for.
            Thinking::Adaptive => {
                settings["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
            }
            Thinking::Budget if budget >= SMALLEST_THINKING_BUDGET => {
                settings["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
            }
            Thinking::Off => settings["thinking"] = json!({ "type": "disabled" }),
            Thinking::Budget | Thinking::None => {}
        }
        settings
    }

    fn messages<'a>(&'a self, pieces: &mut Vec<Cow<'a, [u8]>>) {
        let messages = &self.history.messages;
        // The cache looks back only 20 blocks from a marker, so the place where the last request
        // ended keeps its marker too. Roles alternate, so both are among the last four messages.
        let is_marked =
            |index: usize| messages[index].role == Role::User && index + 4 >= messages.len();
        for (index, message) in messages.iter().enumerate() {
            let head: &[u8] = match message.role {
                Role::User => br#",{"role":"user","content":["#,
                Role::Assistant => br#",{"role":"assistant","content":["#,
            };
            pieces.push(head[usize::from(index == 0)..].into());
            for (position, block) in message.blocks.iter().enumerate() {
                if position > 0 {
                    pieces.push(b",".into());
                }
                let mut json = self.block(block);
                if is_marked(index) && position + 1 == message.blocks.len() {
                    let open = &json[..json.len() - 1];
                    json = [open, b",", CACHE_MARKER.as_bytes(), b"}"].concat().into();
                }
                pieces.push(json);
            }
            pieces.push(b"]}".into());
        }
    }

    fn block<'a>(&self, block: &'a Block) -> Cow<'a, [u8]> {
        let base64_of = |media: &Media| {
            BASE64_STANDARD.encode(self.media.get(&media.blob_id).map_or(&[][..], |bytes| bytes))
        };
        match block {
            Block::Json(json) | Block::Thinking(json) => json.as_bytes().into(),
            Block::WithMedia(block) => block.to_json(&base64_of).into_bytes().into(),
        }
    }
}
