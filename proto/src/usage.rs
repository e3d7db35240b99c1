//! Tokens and what they cost.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Token counts as the provider reported them. The four do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Null once any of the tokens came from a model whose price is not known.
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// No tokens, at no cost: where a sum starts.
    pub const ZERO: Self = Self {
        input_tokens: 0,
        output_tokens: 0,
        cache_read_tokens: 0,
        cache_write_tokens: 0,
        cost_usd: Some(0.0),
    };

    /// All that was sent.
    pub fn prompt_tokens(&self) -> u64 {
        self.total_tokens() - self.output_tokens
    }

    /// A fraction of each count, and of the cost.
    pub fn share(&self, fraction: f64) -> Self {
        let part = |tokens: u64| (tokens as f64 * fraction).round() as u64;
        Self {
            input_tokens: part(self.input_tokens),
            output_tokens: part(self.output_tokens),
            cache_read_tokens: part(self.cache_read_tokens),
            cache_write_tokens: part(self.cache_write_tokens),
            cost_usd: self.cost_usd.map(|usd| usd * fraction),
        }
    }

    pub fn total_tokens(&self) -> u64 {
        [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(0, u64::saturating_add)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.cost_usd = self.cost_usd.zip(other.cost_usd).map(|(ours, theirs)| ours + theirs);
    }
}

/// A request that was no part of the conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spend {
    pub purpose: Purpose,
    pub model: String,
    pub usage: Usage,
    /// Those that the provider made for it. Their price is part of the cost.
    #[serde(default)]
    pub web_searches: u64,
    /// The size of the model's window. A sum of several has the largest.
    #[serde(default)]
    pub context_window: u64,
    /// The limit that the request set on the reply. A sum of several has the highest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// When the request was under way. A sum of several has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    /// A sum of several has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served_by: Option<Box<ServedBy>>,
}

impl Spend {
    /// Adds a further request to the same model.
    pub fn add(&mut self, other: &Self) {
        self.usage += other.usage;
        self.web_searches = self.web_searches.saturating_add(other.web_searches);
        self.context_window = self.context_window.max(other.context_window);
        self.max_output_tokens = self.max_output_tokens.max(other.max_output_tokens);
    }
}

/// Where a request went.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServedBy {
    /// Its name in the config, or else whose API it has, such as `anthropic` or `aws.bedrock`.
    pub provider: String,
    /// With the port, if the address has one.
    pub host: String,
    /// By the name that it has there.
    pub model: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    pub start_ms: crate::TimeMs,
    pub end_ms: crate::TimeMs,
}

/// What a request was for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Conversation,
    /// Auto mode's.
    Judge,
    /// The judge of a goal.
    Goal,
    Compaction,
    SessionNotes,
    ToolSummary,
    /// A hook of the type `prompt` or `agent`.
    Hook,
    /// Picking the notes from memory that fit a prompt.
    Recall,
    /// Naming the companion of `/buddy`.
    Buddy,
    WebSearch,
    /// Answering a prompt about a fetched page.
    WebFetch,
    /// Requests that the session's agents made. Each agent's own events tell them apart.
    Agent,
    #[serde(other)]
    Other,
}

impl Purpose {
    /// As on the wire.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}
