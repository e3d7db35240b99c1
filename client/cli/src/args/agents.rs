//! The flags that give a session agent types, or make it one.

use serde_json::{Map, Value};

use super::permissions::settings;

#[derive(clap::Args, Default)]
pub(crate) struct AgentFlags {
    /// Run the session as this agent type. `agent-types` lists them
    #[arg(long, value_name = "TYPE")]
    pub agent: Option<String>,
    /// Further agent types, as JSON or in a file: {"NAME": {"description": …, "prompt": …}}
    #[arg(long, value_name = "JSON|FILE", value_parser = object)]
    pub agents: Option<Map<String, Value>>,
    /// The session only directs agents, and has no other tools
    #[arg(long)]
    pub coordinator: bool,
}

impl AgentFlags {
    pub(super) fn given(&self) -> [(&'static str, bool); 3] {
        [
            ("--agent", self.agent.is_some()),
            ("--agents", self.agents.is_some()),
            ("--coordinator", self.coordinator),
        ]
    }
}

/// Takes JSON, or the name of a file with it.
pub(super) fn object(text: &str) -> Result<Map<String, Value>, String> {
    let value = match settings(text)? {
        Value::String(path) => {
            let text =
                std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
            settings(text.trim_start_matches('\u{feff}'))?
        }
        value => value,
    };
    match value {
        Value::Object(object) => Ok(object),
        _ => Err("it must be a JSON object".to_owned()),
    }
}
