//! What prompts, replies and tool results are made of.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{BlobId, BlockId, CallId};

/// A prompt as a client sends it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or an array of text, image and document blocks")]
pub enum PromptContent {
    Text(String),
    Blocks(Vec<PromptBlock>),
}

/// One block of a prompt, in the shape that the Messages API uses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PromptBlock {
    Text {
        text: String,
    },
    /// A PNG, JPEG, GIF or WebP image.
    Image {
        source: Base64Source,
    },
    /// A PDF.
    Document {
        source: Base64Source,
    },
}

/// Bytes inside a prompt. The media type is taken from the bytes, so other keys are ignored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Base64Source {
    pub data: String,
}

/// One block of a stored prompt or tool result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ContentBlock {
    Text {
        text: String,
    },
    Image(Media),
    Document(Media),
    /// In ToolSearch's result. The provider puts the tool's definition in its place.
    #[serde(rename_all = "camelCase")]
    ToolReference {
        tool_name: String,
    },
}

/// Bytes that `blob/get` returns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Media {
    pub blob_id: BlobId,
    pub media_type: String,
    pub bytes: u64,
}

/// One block of the model's reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum ReplyBlock {
    Text {
        block_id: BlockId,
        text: String,
    },
    /// The text may be empty: some models keep their thinking to themselves.
    Thinking {
        block_id: BlockId,
        text: String,
    },
    ToolCall {
        block_id: BlockId,
        call_id: CallId,
        name: String,
        input: Value,
    },
    /// A kind that goes back to the provider untouched and has nothing to show.
    #[serde(other)]
    Other,
}

/// What a client can show for a call, beyond the text that the model gets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum ToolDetail {
    /// A change to one file.
    Diff {
        path: PathBuf,
        /// Whether the file is new.
        created: bool,
        added: u64,
        removed: u64,
        /// Unified hunks without a file header.
        hunks: String,
        /// Whether `hunks` was cut short. The counts are still whole.
        truncated: bool,
    },
    /// The part of a list of tasks that a call is about, and the counts of the whole.
    Checklist { lines: Vec<crate::ChecklistLine>, completed: usize, total: usize },
    /// The agent that the call started or stopped. The counts are of its work since it last reported.
    Agent { session_id: crate::SessionId, name: String, calls: u32, usage: crate::Usage },
    /// The script that would run.
    Workflow(crate::WorkflowScript),
    /// How a command ended. There is no exit code if a signal or the timeout ended it.
    Command { exit_code: Option<i32>, timed_out: bool },
    #[serde(other)]
    Other,
}

impl ReplyBlock {
    pub fn id(&self) -> Option<&BlockId> {
        match self {
            Self::Text { block_id, .. }
            | Self::Thinking { block_id, .. }
            | Self::ToolCall { block_id, .. } => Some(block_id),
            Self::Other => None,
        }
    }
}

impl ContentBlock {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    pub fn media(&self) -> Option<&Media> {
        match self {
            Self::Text { .. } | Self::ToolReference { .. } => None,
            Self::Image(media) | Self::Document(media) => Some(media),
        }
    }
}

/// The blocks as one text, with a short tag for each image and document.
pub fn plain_text(content: &[ContentBlock]) -> String {
    let parts = content.iter().map(|block| match block {
        ContentBlock::Text { text } => text.as_str(),
        ContentBlock::Image(_) => "[image]",
        ContentBlock::Document(_) => "[document]",
        ContentBlock::ToolReference { tool_name } => tool_name,
    });
    parts.collect::<Vec<_>>().join("\n")
}

/// The start of `text` on one line, with an ellipsis if more than `max_chars` were there.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    let mut chars = words.skip(1);
    let mut line: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// Whether its script does not mark where words end.
pub fn is_unspaced(character: char) -> bool {
    matches!(
        character,
        '\u{0e00}'..='\u{0eff}' // Thai and Lao
        | '\u{2e80}'..='\u{9fff}' // Kana and Han
        | '\u{ac00}'..='\u{d7af}' // Hangul, whose particles cling to their words
        | '\u{f900}'..='\u{faff}'
        | '\u{ff66}'..='\u{ff9f}'
        | '\u{20000}'..='\u{3ffff}'
    )
}

#[cfg(test)]
mod tests {
    use super::one_line;

    #[test]
    fn one_line_folds_white_space_and_cuts_between_characters() {
        assert_eq!(one_line("  fix\n\tthe test ", 12), "fix the test");
        assert_eq!(one_line("日本語のテスト", 4), "日本語…");
        assert_eq!(one_line(" \n", 4), "");
    }
}
