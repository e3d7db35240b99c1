//! A model's names: in the catalog, on each cloud, and in the variables that pin an alias.

use std::collections::BTreeMap;

use clauded_proto::Env;
use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::Api;
use crate::cloud::variable;

/// The models that a session's variables put in place of aliases.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins(BTreeMap<String, String>);

impl Pins {
    pub fn of(env: &Env) -> Self {
        let variables = [
            ("quick", "ANTHROPIC_SMALL_FAST_MODEL"),
            ("haiku", "ANTHROPIC_DEFAULT_HAIKU_MODEL"),
            ("sonnet", "ANTHROPIC_DEFAULT_SONNET_MODEL"),
            ("opus", "ANTHROPIC_DEFAULT_OPUS_MODEL"),
            ("fable", "ANTHROPIC_DEFAULT_FABLE_MODEL"),
            ("best", "ANTHROPIC_DEFAULT_FABLE_MODEL"),
        ];
        let pins = variables.into_iter().filter_map(|(alias, name)| {
            Some((alias.to_owned(), variable(env, name)?.trim_end_matches("[1m]").to_owned()))
        });
        Self(pins.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, alias: &str) -> Option<&str> {
        self.0.get(&alias.trim().trim_end_matches("[1m]").to_ascii_lowercase()).map(String::as_str)
    }

    /// The one for side calls.
    pub fn quick(&self) -> Option<&str> {
        self.get("quick").or(self.get("haiku"))
    }

    pub fn aliases_of<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(_, pinned)| *pinned == id).map(|(alias, _)| alias.as_str())
    }
}

impl Catalog {
    /// What an endpoint calls the model. A name that is already a cloud's is sent as it is.
    pub fn name_on(&self, api: &Api, id: &str) -> String {
        if let Some((_, name)) = self.provider_of(id) {
            return name.to_owned();
        }
        if !id.starts_with("claude-") || id.contains('@') {
            return id.to_owned();
        }
        let on =
            |ids: &BTreeMap<String, String>| ids.get(undated(id)).map_or(id, |it| it).to_owned();
        match api {
            Api::Bedrock { geography, .. } => {
                format!("{geography}.anthropic.{}", on(&self.bedrock_ids))
            }
            Api::Mantle { .. } => format!("anthropic.{}", undated(id)),
            Api::Vertex { .. } => on(&self.vertex_ids),
            Api::Messages | Api::Foundry | Api::Chat | Api::Responses => id.to_owned(),
        }
    }

    /// A model that works beside one with a Bedrock geography stays in that geography.
    pub fn beside(&self, main: &str, id: String) -> String {
        match geography_in(main).filter(|_| self.provider_of(main).is_none()) {
            Some(geography) if id.starts_with("claude-") => {
                let api = Api::Bedrock { region: String::new(), geography: geography.to_owned() };
                self.name_on(&api, &id)
            }
            _ => id,
        }
    }

    /// The catalog's id within a cloud's. A named provider's model is never one of ours.
    pub(super) fn plain_id<'a>(&self, id: &'a str) -> &'a str {
        if self.provider_of(id).is_some() { id } else { without_cloud(id) }
    }
}

pub(super) fn without_cloud(id: &str) -> &str {
    match id.rsplit_once("anthropic.") {
        Some((_, rest)) if rest.starts_with("claude-") => {
            let is_version = |end: &str| end.starts_with(|c: char| c.is_ascii_digit());
            rest.rsplit_once("-v").filter(|(_, end)| is_version(end)).map_or(rest, |(id, _)| id)
        }
        _ if id.starts_with("claude-") => id.split('@').next().unwrap_or(id),
        _ => id,
    }
}

pub(super) fn undated(id: &str) -> &str {
    let is_date = |part: &str| part.len() == 8 && part.bytes().all(|byte| byte.is_ascii_digit());
    id.rsplit_once('-').filter(|(_, last)| is_date(last)).map_or(id, |(id, _)| id)
}

/// Such as `eu`, in an inference profile's id or ARN.
pub(super) fn geography_in(id: &str) -> Option<&str> {
    id.split_once(".anthropic.claude-")?.0.rsplit('/').next()
}
