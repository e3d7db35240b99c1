//! Where servers of Chat Completions disagree, and refuse each other's way.

use serde::{Deserialize, Serialize};

use crate::{ErrorKind, ModelError};

const REASONING_WORDS: [&str; 3] = ["reasoning", "reasoning_content", "reasoning_details"];
const UNWANTED: [&str; 6] =
    ["unsupported", "not permitted", "forbidden", "unknown", "unrecognized", "remove"];

/// The numbers are stored with each request.
#[derive(Clone, Copy)]
pub(crate) enum Quirk {
    /// OpenAI's newer models refuse `max_tokens`.
    CompletionTokens = 0,
    /// DeepSeek wants `reasoning_content` in each reply, even in another model's.
    AlwaysReasoning = 1,
    /// Mistral takes ids of nine characters.
    ShortIds = 2,
    /// Groq and Cerebras send reasoning that they may not take back.
    NoReasoning = 3,
    /// Mistral takes no message of the user's right after a tool's.
    ReplyAfterResults = 4,
    /// Gemini wants a signature on each call, even on another model's.
    CallSignatures = 5,
    NoStreamOptions = 6,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Quirks(u32);

impl Quirks {
    pub(crate) fn has(self, quirk: Quirk) -> bool {
        self.0 & (1 << quirk as u32) != 0
    }

    /// Returns whether the refusal names a new one. None is ever dropped, so retries are bounded.
    pub(super) fn learn(&mut self, error: &ModelError) -> bool {
        if !matches!(error.kind, ErrorKind::Refused | ErrorKind::ThinkingRejected) {
            return false;
        }
        let message = error.message.to_ascii_lowercase();
        let says = |words: &str| message.contains(words);
        let mut words = message.split(|c: char| !c.is_ascii_alphabetic() && c != '_');
        // Any other refusal may name a field too, by quoting the request.
        let is_unwanted = UNWANTED.into_iter().any(says);
        let refuses_reasoning =
            is_unwanted && says("message") && words.any(|word| REASONING_WORDS.contains(&word));
        let before = *self;
        for (quirk, is_named) in [
            (Quirk::CompletionTokens, says("max_completion_tokens")),
            (Quirk::AlwaysReasoning, says("reasoning_content") && !refuses_reasoning),
            (Quirk::ShortIds, says("length of 9")),
            (Quirk::NoReasoning, refuses_reasoning),
            (Quirk::ReplyAfterResults, says("'user' after role 'tool'")),
            (Quirk::CallSignatures, says("missing") && says("thought_signature")),
            (Quirk::NoStreamOptions, is_unwanted && says("stream_options")),
        ] {
            self.0 |= u32::from(is_named) << quirk as u32;
        }
        *self != before
    }
}
