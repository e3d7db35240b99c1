//! The `[notify]` table of `config.toml`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::config::seconds;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NotifyConfig {
    pub desktop: bool,
    /// Empty for none.
    pub command: String,
    /// Empty for none.
    #[serde(deserialize_with = "web_address")]
    pub url: String,
    pub format: WebhookFormat,
    pub headers: BTreeMap<String, String>,
    pub on: Vec<Occasion>,
    pub details: bool,
    #[serde(rename = "delay_seconds", deserialize_with = "seconds")]
    pub delay: Duration,
    #[serde(rename = "interval_seconds", deserialize_with = "seconds")]
    pub interval: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    Ntfy,
    Json,
}

/// The most pressing comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Approval,
    Paused,
    Failed,
    Finished,
}

impl NotifyConfig {
    pub fn is_on(&self) -> bool {
        self.desktop || !self.command.is_empty() || !self.url.is_empty()
    }
}

impl Default for NotifyConfig {
    fn default() -> Self {
        Self {
            desktop: false,
            command: String::new(),
            url: String::new(),
            format: WebhookFormat::Ntfy,
            headers: BTreeMap::new(),
            on: vec![Occasion::Approval, Occasion::Paused, Occasion::Failed, Occasion::Finished],
            details: false,
            delay: Duration::from_secs(2),
            interval: Duration::from_secs(30),
        }
    }
}

fn web_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match String::deserialize(deserializer)? {
        url if url.is_empty() || url.starts_with("http://") || url.starts_with("https://") => {
            Ok(url)
        }
        _ => Err(D::Error::custom("expected an address that starts with https:// or http://")),
    }
}
