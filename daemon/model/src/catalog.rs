//! What each model can do and costs.

mod learned;
mod names;
mod providers;
mod quirks;

use std::collections::{BTreeMap, HashMap};

use clauded_proto::{Effort, Usage};
use serde::{Deserialize, Serialize};

pub use self::learned::Listed;
use self::learned::Servers;
pub use self::names::Pins;
use self::names::{geography_in, undated, without_cloud};
pub use self::providers::NamedProvider;
pub(crate) use self::quirks::{Quirk, Quirks};
use crate::{Api, BaseUrl, Dialect};

const BUILT_IN: &str = include_str!("../config/models.toml");
const FAST_FACTOR: f64 = 2.0;
/// What a cloud charges where a request must stay in a region or a geography.
const REGIONAL_FACTOR: f64 = 1.1;
/// Cautious, for a model of which nothing is known.
const UNKNOWN_WINDOW: u64 = 128_000;
const UNKNOWN_OUTPUT: u32 = 16_000;
const CACHE_WRITE_FACTOR: f64 = 1.25;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    quick: String,
    pub web_search_usd: f64,
    aliases: HashMap<String, String>,
    retired: HashMap<String, String>,
    bedrock_ids: BTreeMap<String, String>,
    vertex_ids: BTreeMap<String, String>,
    models: HashMap<String, ModelTraits>,
    #[serde(skip)]
    providers: BTreeMap<String, NamedProvider>,
    #[serde(skip)]
    servers: Servers,
}

/// In a description, a window or an output limit of 0 is one that was left out.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelTraits {
    pub window: u64,
    max_output: u32,
    pub thinking: Thinking,
    stops_thinking: StopsThinking,
    efforts: Efforts,
    pub has_fast_mode: bool,
    pub has_tool_references: bool,
    price: Option<Price>,
    #[serde(skip)]
    is_priced_by_user: bool,
    /// This and the rest depend on where the model is served.
    #[serde(skip)]
    pub(crate) dialect: Dialect,
    #[serde(skip)]
    pub(crate) quirks: Quirks,
}

/// Those of a model's traits that shape a request's body. They are stored with the request, since
/// the config and what a server has taught us may be different by the time it is looked at.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Form(Dialect, Thinking, StopsThinking, Efforts, Quirks);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    Adaptive,
    Budget,
    /// Asks a model that would think not to.
    Off,
    #[default]
    None,
}

/// At which levels of effort a model takes `disabled`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StopsThinking {
    #[default]
    Always,
    UpToHigh,
    Never,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Efforts {
    All,
    NoXhigh,
    #[default]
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
        toml::from_str(BUILT_IN)
    }

    /// Adds the user's own descriptions.
    pub fn with_models(mut self, models: toml::Table) -> Result<Self, toml::de::Error> {
        self.models.extend(read_descriptions(models)?);
        Ok(self)
    }

    /// The id to send for a name that a user gave. Every model that has the large window uses it,
    /// so the `[1m]` suffix of existing settings asks for nothing more.
    pub fn model_id(&self, name: &str) -> String {
        let name = name.trim().trim_end_matches("[1m]");
        self.aliases.get(&name.to_ascii_lowercase()).map_or(name, String::as_str).to_owned()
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
        let plain = self.plain_id(id);
        let is_start = |start: &str| {
            plain.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        let entry_id = self.model_id(entry);
        entry_id == id || is_start(&entry_id) || is_start(&format!("claude-{entry}"))
    }

    /// `None` beside a model that is not listed, whose server can't be expected to have ours.
    pub fn quick_model_beside(&self, id: &str) -> Option<&str> {
        (self.plain_id(id).starts_with("claude-") && self.traits(id).is_priced())
            .then_some(&self.quick)
    }

    /// Without what depends on the session's own endpoint.
    pub fn traits(&self, id: &str) -> ModelTraits {
        match self.provider_of(id) {
            Some((provider, _)) => self.traits_at(&provider.base_url, &provider.api, id),
            None => self.described(id).with_limits(),
        }
    }

    /// As this endpoint serves it.
    pub fn traits_at(&self, url: &BaseUrl, api: &Api, id: &str) -> ModelTraits {
        let name = self.provider_of(id).map_or(id, |(_, name)| name);
        let mut traits = ModelTraits { dialect: api.dialect(), ..self.described(id) };
        self.servers.complete(url, name, &mut traits);
        traits.has_fast_mode &= api.is_messages();
        traits.has_tool_references &= !api.is_openai();
        let is_regional = match api {
            Api::Bedrock { geography, .. } if id.starts_with("claude-") => geography != "global",
            Api::Bedrock { .. } => geography_in(id) != Some("global"),
            Api::Vertex { .. } => api.vertex_region(id).is_some_and(|region| region != "global"),
            _ => false,
        };
        // A price that the user gave for a cloud's own name is the whole price.
        let is_ours = id.starts_with("claude-") || !traits.is_priced_by_user;
        if let Some(price) = traits.price.as_mut().filter(|_| is_regional && is_ours) {
            price.input *= REGIONAL_FACTOR;
            price.output *= REGIONAL_FACTOR;
            price.cache_read = price.cache_read.map(|usd| usd * REGIONAL_FACTOR);
        }
        traits.with_limits()
    }

    /// Whether only its server could tell the model's window.
    pub fn lacks_window(&self, id: &str) -> bool {
        self.described(id).window == 0
    }

    fn described(&self, id: &str) -> ModelTraits {
        let named = self.provider_of(id);
        let own = named.and_then(|(provider, name)| provider.models.get(name));
        let name = named.map_or(id, |(_, name)| name);
        let listed = || self.models.get(name).or(self.models.get(undated(without_cloud(name))));
        own.or_else(|| self.models.get(id)).or_else(listed).copied().unwrap_or_default()
    }
}

impl ModelTraits {
    fn with_limits(self) -> Self {
        Self {
            window: if self.window == 0 { UNKNOWN_WINDOW } else { self.window },
            max_output: if self.max_output == 0 { UNKNOWN_OUTPUT } else { self.max_output },
            ..self
        }
    }

    pub fn form(&self) -> Form {
        Form(self.dialect, self.thinking, self.stops_thinking, self.efforts, self.quirks)
    }

    pub fn in_form(self, Form(dialect, thinking, stops_thinking, efforts, quirks): Form) -> Self {
        Self { dialect, thinking, stops_thinking, efforts, quirks, ..self }
    }

    /// USD for a million tokens of input and of output.
    pub fn list_price(&self) -> Option<(f64, f64)> {
        let round = |usd: f64| (usd * 1e6).round() / 1e6;
        self.price.map(|price| (round(price.input), round(price.output)))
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

    pub(crate) fn can_stop_thinking(&self, effort: Effort) -> bool {
        match self.stops_thinking {
            StopsThinking::Always => true,
            StopsThinking::UpToHigh => effort <= Effort::High,
            StopsThinking::Never => false,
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

/// What a description of a listed model leaves out stays as it is listed.
fn read_descriptions(
    tables: toml::Table,
) -> Result<BTreeMap<String, ModelTraits>, toml::de::Error> {
    if tables.is_empty() {
        return Ok(BTreeMap::new());
    }
    let built_in: toml::Table = toml::from_str(BUILT_IN)?;
    let mut completed = tables.clone();
    for (name, own) in completed.iter_mut() {
        let listed = built_in.get("models").and_then(|all| all.get(undated(without_cloud(name))));
        if let (Some(toml::Value::Table(listed)), toml::Value::Table(own)) = (listed, own) {
            *own = listed.clone().into_iter().chain(std::mem::take(own)).collect();
        }
    }
    let mut models: BTreeMap<String, ModelTraits> = completed.try_into()?;
    for (name, traits) in &mut models {
        traits.is_priced_by_user = tables[name].get("price").is_some();
    }
    Ok(models)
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
    fn a_clouds_name_means_the_catalogs_model() {
        for name in [
            "eu.anthropic.claude-haiku-4-5-20251001-v1:0",
            "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-haiku-4-5-20251001-v1:0",
            "anthropic.claude-haiku-4-5",
            "claude-haiku-4-5@20251001",
        ] {
            assert_eq!(cost(name, [1_000_000, 0, 0, 0]), Some(1.0), "{name}");
        }
    }

    #[test]
    fn a_description_of_a_listed_model_changes_only_what_it_names() {
        let (priced, sized) = ("us.anthropic.claude-sonnet-5-6", "eu.anthropic.claude-sonnet-5-6");
        let own =
            format!("'{priced}'.price = {{ input = 1, output = 5 }}\n'{sized}'.window = 9000");
        let catalog = Catalog::built_in().unwrap().with_models(own.parse().unwrap()).unwrap();
        let api = Api::Bedrock { region: String::new(), geography: String::new() };
        let traits = [priced, sized].map(|id| catalog.traits_at(&BaseUrl::anthropic(), &api, id));
        assert_eq!(
            traits.map(|it| (it.window, it.thinking, it.list_price())),
            [
                (1_000_000, Thinking::Adaptive, Some((1.0, 5.0))),
                (9000, Thinking::Adaptive, Some((2.2, 11.0)))
            ]
        );
    }

    #[test]
    fn every_alias_names_a_listed_model() {
        let catalog = Catalog::built_in().unwrap();
        assert!(catalog.aliases.values().all(|id| catalog.models.contains_key(id)));
    }
}
