//! The providers that `config.toml` names, whose models are called `provider/model`.

use std::collections::BTreeMap;

use clauded_proto::ApiKind;
use serde::Deserialize;

use super::{Catalog, ModelTraits, read_descriptions};
use crate::{Api, BaseUrl, Key};

pub struct NamedProvider {
    pub name: String,
    pub base_url: BaseUrl,
    pub api: Api,
    /// The session's variable that holds the key.
    pub key_variable: Option<String>,
    /// A shell command that prints it.
    pub key_command: Option<String>,
    pub headers: Vec<(String, String)>,
    pub(super) models: BTreeMap<String, ModelTraits>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    kind: ApiKind,
    url: String,
    key_variable: Option<String>,
    key_command: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    models: toml::Table,
}

impl Catalog {
    /// The error names the table and what is wrong with it.
    pub fn with_providers(mut self, tables: toml::Table) -> Result<Self, String> {
        for (name, table) in tables {
            let provider = NamedProvider::read(&name, table);
            let provider = provider.map_err(|cause| format!("[providers.{name}]: {cause}"))?;
            self.providers.insert(name, provider);
        }
        Ok(self)
    }

    pub fn providers(&self) -> impl Iterator<Item = &NamedProvider> {
        self.providers.values()
    }

    /// With the provider's own name for the model. Other names may hold a slash too.
    pub fn provider_of<'a>(&self, id: &'a str) -> Option<(&NamedProvider, &'a str)> {
        let (provider, model) = id.split_once('/')?;
        Some((self.providers.get(provider)?, model))
    }
}

impl NamedProvider {
    /// Those that the config describes, by the provider's own names.
    pub fn described(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    fn read(name: &str, table: toml::Value) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if name.is_empty() || !name.chars().all(|c| is_plain(c) || c == '-') {
            return Err("a provider's name has only letters, digits, - and _".into());
        }
        let explain = |error: toml::de::Error| error.to_string().replace('\n', " ");
        let Table { kind, url, key_variable, key_command, headers, models } =
            table.try_into().map_err(explain)?;
        if key_variable.is_some() && key_command.is_some() {
            return Err("set key_variable or key_command, and not both".into());
        }
        // The value is not repeated, as it may be the key itself.
        if key_variable.as_ref().is_some_and(|it| it.is_empty() || !it.chars().all(is_plain)) {
            return Err("key_variable is the name of a variable, such as OPENAI_API_KEY".into());
        }
        let api = Api::from(kind);
        Ok(Self {
            name: name.to_owned(),
            base_url: BaseUrl::for_api(&url, &api).map_err(|error| format!("url: {error}"))?,
            api,
            key_variable,
            key_command,
            headers: Key::checked_headers(headers).map_err(|error| error.to_string())?,
            models: read_descriptions(models).map_err(explain)?,
        })
    }
}
