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
    /// An agent that the model gives a name is a teammate, with no team formed first
    #[arg(long)]
    pub agent_teams: bool,
    /// Only what is always so passes
    #[arg(long, hide = true, value_name = "MODE", value_parser = teammate_mode)]
    teammate_mode: Option<()>,
}

fn teammate_mode(mode: &str) -> Result<(), &'static str> {
    match mode {
        "auto" | "in-process" => Ok(()),
        _ => Err(
            "teammates always run in the daemon, as with `in-process`; `claudectl panes` shows each in a tmux pane",
        ),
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
