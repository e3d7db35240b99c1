//! What each model can do and costs.

use std::collections::HashMap;

use clauded_proto::{Effort, Usage};
use serde::Deserialize;

const FAST_FACTOR: f64 = 2.0;
const CACHE_WRITE_FACTOR: f64 = 1.25;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    quick: String,
    pub web_search_usd: f64,
    aliases: HashMap<String, String>,
    retired: HashMap<String, String>,
    models: HashMap<String, ModelTraits>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelTraits {
    pub window: u64,
    max_output: u32,
    pub thinking: Thinking,
    efforts: Efforts,
    pub has_fast_mode: bool,
    pub has_tool_references: bool,
    price: Option<Price>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    Adaptive,
    Budget,
    /// Asks a model that would think not to.
    Off,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Efforts {
    All,
    NoXhigh,
    None,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Price {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    long_prompt: Option<LongPrompt>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct LongPrompt {
    over: u64,
    factor: f64,
}

impl Catalog {
    pub fn built_in() -> Result<Self, toml::de::Error> {
        toml::from_str(include_str!("../config/models.toml"))
    }

    /// Adds the user's own descriptions, which replace ours.
    pub fn with_models(mut self, models: toml::Table) -> Result<Self, toml::de::Error> {
        self.models.extend(models.try_into::<HashMap<String, ModelTraits>>()?);
        Ok(self)
    }

    /// The id to send for a name that a user gave. Every model that has the large window uses it,
    /// so the `[1m]` suffix of existing settings asks for nothing more.
    pub fn model_id(&self, name: &str) -> String {
        let name = name.trim().trim_end_matches("[1m]");
        self.aliases.get(name).map_or(name, String::as_str).to_owned()
    }

    /// Each with its model's id.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.aliases.iter().map(|(alias, id)| (alias.as_str(), id.as_str()))
    }

    /// The name itself, unless its model is retired.
    pub fn successor<'a>(&'a self, name: &'a str) -> &'a str {
        self.retired.iter().find(|(old, _)| name.starts_with(*old)).map_or(name, |(_, alias)| alias)
    }

    /// Whether an entry of an allow list means this model. An alias means its whole family.
    pub fn covers(&self, entry: &str, id: &str) -> bool {
        let is_start = |start: &str| {
            id.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        is_start(&self.model_id(entry)) || is_start(&format!("claude-{entry}"))
    }

    /// `None` beside a model that is not listed, whose server can't be expected to have ours.
    pub fn quick_model_beside(&self, id: &str) -> Option<&str> {
        (id.starts_with("claude-") && self.traits(id).is_priced()).then_some(&self.quick)
    }

    pub fn traits(&self, id: &str) -> ModelTraits {
        let is_date = |part: &str| part.len() == 8 && part.bytes().all(|b| b.is_ascii_digit());
        let undated =
            id.rsplit_once('-').filter(|(_, last)| is_date(last)).map_or(id, |(id, _)| id);
        self.models.get(id).or(self.models.get(undated)).copied().unwrap_or_default()
    }
}

impl Default for ModelTraits {
    /// Cautious, for a model of which nothing is known.
    fn default() -> Self {
        Self {
            window: 128_000,
            max_output: 16_000,
            thinking: Thinking::None,
            efforts: Efforts::None,
            has_fast_mode: false,
            has_tool_references: false,
            price: None,
        }
    }
}

impl ModelTraits {
    /// USD for a million tokens of input and of output.
    pub fn list_price(&self) -> Option<(f64, f64)> {
        self.price.map(|price| (price.input, price.output))
    }

    pub fn is_priced(&self) -> bool {
        self.price.is_some()
    }

    /// The level to send, if any. One that the model lacks becomes `high`.
    pub fn effort(&self, wanted: Effort) -> Option<Effort> {
        match (self.efforts, wanted) {
            (Efforts::None, _) | (_, Effort::Auto) => None,
            (_, Effort::Ultracode) => self.effort(Effort::Xhigh),
            (Efforts::NoXhigh, Effort::Xhigh) => Some(Effort::High),
            _ => Some(wanted),
        }
    }

    /// The `max_tokens` to send. For a model that is not listed, the user's wish has no ceiling.
    pub fn output_limit(&self, wanted: Option<u32>, usual: u32) -> u32 {
        match wanted {
            Some(wanted) if self.price.is_none() => wanted,
            wanted => wanted.unwrap_or(usual).min(self.max_output),
        }
    }

    /// `is_fast` is what the reply reports, which need not be what was asked for.
    pub fn priced(&self, usage: Usage, is_fast: bool) -> Usage {
        let cost_usd = self.price.map(|price| {
            let long_prompt = price.long_prompt.filter(|tier| usage.prompt_tokens() > tier.over);
            let per_million = usage.input_tokens as f64 * price.input
                + usage.cache_write_tokens as f64 * price.input * CACHE_WRITE_FACTOR
                + usage.cache_read_tokens as f64 * price.cache_read.unwrap_or(price.input)
                + usage.output_tokens as f64 * price.output;
            per_million
                * long_prompt.map_or(1.0, |tier| tier.factor)
                * if is_fast { FAST_FACTOR } else { 1.0 }
                / 1e6
        });
        Usage { cost_usd, ..usage }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(model: &str, [input, output, read, write]: [u64; 4]) -> Option<f64> {
        let catalog = Catalog::built_in().unwrap();
        let usage = Usage {
            input_tokens: input,
            output_tokens: output,
            cache_read_tokens: read,
            cache_write_tokens: write,
            cost_usd: None,
        };
        catalog.traits(&catalog.model_id(model)).priced(usage, false).cost_usd
    }

    #[test]
    fn costs_follow_the_price_list() {
        assert_eq!(cost("sonnet[1m]", [1_000_000; 4]), Some(2.0 + 10.0 + 0.1 + 2.5));
        assert_eq!(cost("claude-haiku-4-5-20251001", [1_000_000, 0, 0, 0]), Some(1.0));
        assert_eq!(cost("haiku", [100_000, 0, 0, 0]), Some(0.01));
        assert_eq!(cost("haiku", [200_000, 0, 0, 0]), Some(0.1));
        assert_eq!(cost("claude-sonnet-5-9", [1; 4]), None);
    }

    #[test]
    fn every_alias_names_a_listed_model() {
        let catalog = Catalog::built_in().unwrap();
        assert!(catalog.aliases.values().all(|id| catalog.models.contains_key(id)));
    }
}
