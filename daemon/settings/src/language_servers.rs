//! Which language servers there are: those of `config.toml`, and then those of plugins.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clauded_proto::Env;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::config::seconds;
use crate::text::whole_number;
use crate::{Plugin, PluginJson};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LspConfig {
    #[serde(rename = "idle_seconds", deserialize_with = "seconds")]
    pub idle: Duration,
    #[serde(rename = "request_seconds", deserialize_with = "seconds")]
    pub request: Duration,
    pub diagnostics_wait_ms: u32,
    pub servers: BTreeMap<String, ServerConfig>,
}

/// In the form of a plugin's `.lsp.json`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerConfig {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    pub extension_to_language: BTreeMap<String, String>,
    #[serde(default)]
    pub env: Env,
    #[serde(default)]
    pub initialization_options: Value,
    #[serde(default)]
    pub settings: Value,
    pub workspace_folder: Option<String>,
    /// In milliseconds.
    #[serde(default, deserialize_with = "count")]
    pub startup_timeout: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    pub shutdown_timeout: Option<u64>,
    pub restart_on_crash: Option<bool>,
    #[serde(default, deserialize_with = "count")]
    pub max_restarts: Option<u64>,
    pub diagnostics: Option<bool>,
    /// Reported, since a misspelled key would otherwise do nothing in silence.
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

pub struct LanguageServer<'a> {
    pub name: String,
    pub plugin: Option<&'a Plugin>,
    pub config: ServerConfig,
}

impl Default for LspConfig {
    fn default() -> Self {
        Self {
            idle: Duration::from_secs(600),
            request: Duration::from_secs(60),
            diagnostics_wait_ms: 500,
            servers: BTreeMap::new(),
        }
    }
}

impl LspConfig {
    /// The first that takes a file gets it. Also returns what is wrong with them.
    pub fn all<'a>(&self, plugins: &'a [Arc<Plugin>]) -> (Vec<LanguageServer<'a>>, Vec<String>) {
        let own = self.servers.iter().map(|(name, config)| {
            (name.clone(), None, Path::new("config.toml"), Ok(config.clone()))
        });
        let of_plugins = plugins.iter().flat_map(|plugin| {
            plugin.json(PluginJson::LspServers).flat_map(move |file| {
                file.entries.iter().map(move |(name, entry)| {
                    let name = format!("{}:{name}", plugin.name);
                    (name, Some(&**plugin), &*file.file, ServerConfig::deserialize(entry))
                })
            })
        });
        let unread = plugins.iter().flat_map(|plugin| &plugin.problems);
        let unread = unread.filter(|it| it.contains(".lsp.json") || it.contains("lspServers"));
        let (mut servers, mut problems) = (Vec::new(), Vec::from_iter(unread.cloned()));
        for (name, plugin, file, config) in own.chain(of_plugins) {
            let mut report = |what: String| {
                problems.push(format!("{}: the language server {name} {what}", file.display()));
            };
            match config {
                Err(error) => report(format!("is left out: {error}")),
                Ok(config) if config.others.get("transport").is_some_and(|way| way != "stdio") => {
                    report("is left out: the only transport is stdio".into());
                }
                Ok(config) => {
                    let unknown = config.others.keys().filter(|key| *key != "transport");
                    unknown.for_each(|key| report(format!("has `{key}`, which is not used")));
                    servers.push(LanguageServer { name, plugin, config });
                }
            }
        }
        (servers, problems)
    }
}

impl ServerConfig {
    /// By the longest ending that fits. One without a dot may be a whole name, as `Dockerfile` is.
    pub fn language_of(&self, path: &Path) -> Option<&str> {
        let name = format!(".{}", path.file_name()?.to_str()?.to_lowercase());
        let fits = |ending: &str| {
            name.ends_with(&format!(".{}", ending.trim_start_matches('.').to_lowercase()))
        };
        let fitting = self.extension_to_language.iter().filter(|(ending, _)| fits(ending));
        fitting.max_by_key(|(ending, _)| ending.len()).map(|(_, language)| language.as_str())
    }
}

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    match whole_number(&value) {
        None if !value.is_null() => Err(D::Error::custom(format!("{value} is not a whole number"))),
        number => Ok(number),
    }
}
