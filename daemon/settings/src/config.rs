//! `config.toml`, the settings of the daemon itself.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::Path;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::SettingsError;
use crate::text::{MOST_MIB, read_exact_text};

/// Every key with its default, commented out. A new home starts with a copy.
pub const CONFIG_TEMPLATE: &str = include_str!("../config/config.toml");
const MAX_SECONDS: f64 = 86_400.0;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<SocketAddr>,
    pub log_level: LogLevel,
    pub lsp: crate::LspConfig,
    pub mcp: McpPoolConfig,
    pub agents: AgentsConfig,
    pub goals: GoalsConfig,
    pub workflows: WorkflowsConfig,
    pub memory: MemoryConfig,
    pub model: ModelConfig,
    pub notify: crate::NotifyConfig,
    pub schedules: SchedulesConfig,
    pub sessions: SessionsConfig,
    /// The user's own descriptions of models, in the form of the catalog.
    pub models: toml::Table,
    /// Endpoints by name. The catalog reads these too.
    pub providers: toml::Table,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub default: String,
    pub max_retries: u32,
    #[serde(rename = "retry_delay_seconds", deserialize_with = "seconds")]
    pub retry_delay: Duration,
    #[serde(rename = "stream_idle_seconds", deserialize_with = "seconds")]
    pub stream_idle: Duration,
    /// `None` is no limit, which the file writes as 0.
    #[serde(deserialize_with = "budget")]
    pub daily_budget_usd: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SessionsConfig {
    #[serde(rename = "unload_after_seconds", deserialize_with = "seconds")]
    pub unload_after: Duration,
    #[serde(rename = "stop_grace_seconds", deserialize_with = "seconds")]
    pub stop_grace: Duration,
    pub retention_days: u16,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryConfig {
    pub recall: Recall,
    #[serde(rename = "recall_wait_seconds", deserialize_with = "seconds")]
    pub recall_wait: Duration,
    pub dream: bool,
    pub dream_after_hours: u16,
    pub dream_after_sessions: u16,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpPoolConfig {
    #[serde(rename = "idle_seconds", deserialize_with = "seconds")]
    pub idle: Duration,
}

impl Default for McpPoolConfig {
    fn default() -> Self {
        Self { idle: Duration::from_secs(1800) }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentsConfig {
    pub max_depth: u32,
    pub max_agents: u32,
    pub max_messages: u32,
}

impl Default for AgentsConfig {
    fn default() -> Self {
        Self { max_depth: 5, max_agents: 1000, max_messages: 50 }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GoalsConfig {
    pub max_rounds: NonZeroU16,
    #[serde(deserialize_with = "dollars")]
    pub budget_usd: f64,
    /// Empty picks one.
    pub judge_model: String,
}

impl Default for GoalsConfig {
    fn default() -> Self {
        Self { max_rounds: count(20), budget_usd: 25.0, judge_model: String::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkflowsConfig {
    pub max_concurrent: NonZeroU16,
    pub max_agents: NonZeroU16,
    #[serde(deserialize_with = "budget")]
    pub budget_usd: Option<f64>,
    #[serde(rename = "script_seconds", deserialize_with = "seconds")]
    pub script_time: Duration,
    pub script_memory_mb: NonZeroU16,
}

impl Default for WorkflowsConfig {
    fn default() -> Self {
        Self {
            max_concurrent: count(16),
            max_agents: count(1000),
            budget_usd: Some(50.0),
            script_time: Duration::from_secs(5),
            script_memory_mb: count(64),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchedulesConfig {
    #[serde(deserialize_with = "budget")]
    pub run_budget_usd: Option<f64>,
    #[serde(deserialize_with = "budget")]
    pub total_budget_usd: Option<f64>,
    pub max_runs: NonZeroU16,
    pub max_turns: NonZeroU16,
    pub max_failures: NonZeroU16,
    /// On loopback, for webhooks alone. The file writes none as 0.
    pub webhook_port: u16,
}

impl Default for SchedulesConfig {
    fn default() -> Self {
        Self {
            run_budget_usd: Some(5.0),
            total_budget_usd: Some(50.0),
            max_runs: count(1000),
            max_turns: count(200),
            max_failures: count(3),
            webhook_port: 0,
        }
    }
}

fn count(number: u16) -> NonZeroU16 {
    NonZeroU16::new(number).unwrap_or(NonZeroU16::MIN)
}

/// How the notes that fit a prompt are picked.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recall {
    Search,
    Model,
    Off,
}

impl Default for MemoryConfig {
    fn default() -> Self {
        Self {
            recall: Recall::Search,
            recall_wait: Duration::from_secs(2),
            dream: false,
            dream_after_hours: 24,
            dream_after_sessions: 5,
        }
    }
}

impl Config {
    /// The defaults if there is no file.
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        toml::from_str(&read_exact_text(path, MOST_MIB)?.unwrap_or_default()).map_err(|error| {
            SettingsError::Invalid { path: path.to_owned(), cause: error.to_string() }
        })
    }
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            default: "sonnet".into(),
            max_retries: 8,
            retry_delay: Duration::from_millis(500),
            stream_idle: Duration::from_secs(300),
            daily_budget_usd: None,
        }
    }
}

impl Default for SessionsConfig {
    fn default() -> Self {
        Self {
            unload_after: Duration::from_secs(10),
            stop_grace: Duration::from_secs(5),
            retention_days: 0,
        }
    }
}

pub(crate) fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match f64::deserialize(deserializer)? {
        seconds if seconds > 0.0 && seconds <= MAX_SECONDS => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(D::Error::custom(format!("expected seconds above 0 and at most {MAX_SECONDS}"))),
    }
}

fn budget<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer)? {
        usd if usd >= 0.0 => Ok((usd > 0.0).then_some(usd)),
        _ => Err(D::Error::custom("expected dollars, or 0 for no limit")),
    }
}

fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    budget(deserializer).ok().flatten().ok_or_else(|| D::Error::custom("expected dollars above 0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(bytes: impl AsRef<[u8]>) -> Result<Config, SettingsError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Config::load(file.path())
    }

    #[test]
    fn the_template_shows_the_real_defaults() {
        let lines = CONFIG_TEMPLATE.lines();
        let active = lines.map(|line| if line.contains(" = ") { &line[2..] } else { line });
        let config = load(active.collect::<Vec<_>>().join("\n")).unwrap();
        let listen = Some("127.0.0.1:7420".parse().unwrap());
        assert_eq!(config, Config { listen, ..Config::default() });
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, expected) in [
            ("[model]\n\nmax_retrys = 1", ["line 3", "max_retrys"]),
            ("[model]\nstream_idle_seconds = -1", ["line 2", "above 0"]),
            ("log_level = \"loud\"", ["line 1", "debug"]),
        ] {
            let message = load(text).unwrap_err().to_string();
            assert!(expected.iter().all(|part| message.contains(part)), "{message}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let config = load("\u{feff}[model]\r\ndefault = \"opus\"\r\n").unwrap();
        assert_eq!(config.model.default, "opus");
    }
}
