//! A reply as the provider sent it.

use clauded_proto::{BlockId, CallId, ReplyBlock, RequestStatus, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// It holds only blocks that may go back to the provider.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelReply {
    pub message_id: Option<String>,
    pub request_id: Option<String>,
    pub parts: Vec<ReplyPart>,
    pub stop_reason: String,
    pub usage: Usage,
    /// Whether the provider says that it ran in fast mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fast: bool,
    /// How many the provider charges for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub web_searches: Option<u64>,
    /// The tool whose call the output limit cut. That call is not among the parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_call: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplyPart {
    pub id: BlockId,
    /// In the form of the Messages API, with whatever keys it came with.
    pub block: Value,
    /// Why a call's input could not be read. The block then has an empty one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed: Option<String>,
}

/// A `tool_use` block.
#[derive(Debug, Clone, Copy)]
pub struct ToolUse<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub input: &'a Value,
}

/// What happens before a reply is whole.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// `Retrying` also withdraws all that came before.
    Status(RequestStatus),
    Started {
        request_id: Option<String>,
        usage: Usage,
    },
    Text {
        id: BlockId,
        text: String,
    },
    Thinking {
        id: BlockId,
        text: String,
    },
    Block(ReplyPart),
}

impl ModelReply {
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter(|part| part.kind() == "text");
        texts.map(|part| part.field("text")).collect()
    }

    pub fn was_cut(&self) -> bool {
        matches!(self.stop_reason.as_str(), "max_tokens" | "model_context_window_exceeded")
    }

    pub fn was_paused(&self) -> bool {
        self.stop_reason == "pause_turn"
    }

    /// Unlike a paused reply, it can't be sent back as the last message.
    pub fn timed_out(&self) -> bool {
        self.stop_reason == "server_timeout"
    }

    pub fn was_refused(&self) -> bool {
        self.stop_reason == "refusal"
    }
}

impl ReplyPart {
    pub fn text(id: BlockId, text: &str) -> Self {
        Self { id, block: serde_json::json!({ "type": "text", "text": text }), malformed: None }
    }

    pub fn kind(&self) -> &str {
        self.field("type")
    }

    pub fn is_thinking(&self) -> bool {
        matches!(self.kind(), "thinking" | "redacted_thinking")
    }

    /// The API sends such blocks, and refuses to take them back.
    pub fn is_blank(&self) -> bool {
        self.kind() == "text" && self.field("text").trim().is_empty()
    }

    pub fn tool_use(&self) -> Option<ToolUse<'_>> {
        let (id, name, input) = (self.field("id"), self.field("name"), &self.block["input"]);
        (self.kind() == "tool_use").then_some(ToolUse { id, name, input })
    }

    pub fn view(&self) -> ReplyBlock {
        let block_id = self.id.clone();
        match self.tool_use() {
            Some(ToolUse { id, name, input }) => ReplyBlock::ToolCall {
                block_id,
                call_id: CallId::from(id),
                name: name.to_owned(),
                input: input.clone(),
            },
            None if self.kind() == "text" => {
                ReplyBlock::Text { block_id, text: self.field("text").to_owned() }
            }
            None if self.is_thinking() => {
                ReplyBlock::Thinking { block_id, text: self.field("thinking").to_owned() }
            }
            None => ReplyBlock::Other,
        }
    }

    fn field(&self, name: &str) -> &str {
        self.block[name].as_str().unwrap_or_default()
    }
}
