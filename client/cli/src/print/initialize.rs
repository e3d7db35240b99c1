//! The `initialize` request, in which an SDK sends what does not fit on a command line.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::opening::Wishes;
use super::wire::{Incoming, read};
use crate::args::Args;
use crate::error::{Error, Result};

/// Marks where a system prompt stops being the same for all. Ours has one cache marker, at its end.
const BOUNDARY: &str = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__";
const UNSUPPORTED: [&str; 4] =
    ["agentProgressSummaries", "planModeInstructions", "promptSuggestions", "toolAliases"];
const UNSUPPORTED_OF_AGENTS: [&str; 3] =
    ["autoCompactWindow", "criticalSystemReminder_EXPERIMENTAL", "observer"];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Initialize {
    hooks: Option<BTreeMap<String, Vec<Matcher>>>,
    sdk_mcp_servers: Vec<String>,
    sdk_mcp_server_configs: Map<String, Value>,
    mcp_servers: Map<String, Value>,
    json_schema: Option<Value>,
    system_prompt: Option<Vec<String>>,
    append_system_prompt: Option<String>,
    system_prompt_snapshot: Option<bool>,
    agents: Option<Map<String, Value>>,
    title: Option<String>,
    skills: Option<Vec<String>>,
    forward_subagent_text: bool,
    plugins: Vec<Plugin>,
    settings: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Matcher {
    matcher: Option<String>,
    hook_callback_ids: Vec<String>,
    timeout: Option<f64>,
    on_failure: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Plugin {
    path: PathBuf,
    #[serde(default)]
    skip_mcp_discovery: bool,
}

impl Wishes {
    /// Takes in the first line of input, if that is `initialize`.
    pub(super) fn take_first(&mut self, args: &Args, first: Option<&Incoming>) -> Result<()> {
        let request = match first {
            Some(Incoming::ControlRequest { request, .. })
                if request["subtype"] == "initialize" =>
            {
                request
            }
            _ if args.headless.await_initialize => {
                return Err(Error::usage(
                    "--await-initialize needs `initialize` as the first line",
                ));
            }
            _ => return Ok(()),
        };
        if let Some(name) = args.headless.initialize_fields.iter().find(|it| request[it].is_null())
        {
            return Err(Error::usage(format!(
                "`initialize` lacks `{name}`, which a flag announces"
            )));
        }
        let is_given = |value: &Value| !value.is_null() && *value != false;
        let agents = || request["agents"].as_object().into_iter().flat_map(Map::values);
        let own = UNSUPPORTED.iter().find(|it| is_given(&request[it]));
        let of_agent =
            UNSUPPORTED_OF_AGENTS.iter().find(|it| agents().any(|one| is_given(&one[it])));
        if let Some(name) = own.or(of_agent) {
            return Err(Error::usage(format!("the option {name} is not supported; leave it out")));
        }
        self.initialize(read(request)?)
    }

    pub(super) fn add_plugins(&mut self, plugins: Vec<Plugin>) -> Result<()> {
        if plugins.iter().any(|plugin| plugin.skip_mcp_discovery) {
            return Err(Error::usage("skipMcpDiscovery is not supported; use strictMcpConfig"));
        }
        for Plugin { path, .. } in plugins {
            let path = crate::host::absolute(&path).map_err(Error::file(&path))?;
            let known = self.shape.plugin_dirs.get_or_insert_default();
            known.retain(|it| *it != path);
            known.push(path);
        }
        Ok(())
    }

    fn initialize(&mut self, given: Initialize) -> Result<()> {
        self.add_plugins(given.plugins)?;
        self.title = given.title.or(self.title.take());
        self.skills = given.skills;
        self.run.output_schema = given.json_schema.or(self.run.output_schema.take());
        self.keeps_system_prompt = given.system_prompt_snapshot == Some(true);
        self.forwards_agents_text |= given.forward_subagent_text;

        let shape = &mut self.shape;
        let system_prompt = given.system_prompt.map(|mut parts| {
            parts.retain(|part| part != BOUNDARY);
            parts.join("\n\n")
        });
        shape.system_prompt = system_prompt.or(shape.system_prompt.take());
        shape.append_system_prompt =
            given.append_system_prompt.or(shape.append_system_prompt.take());
        shape.settings = given.settings.or(shape.settings.take());
        if let Some(agents) = given.agents {
            shape.agents.get_or_insert_default().extend(agents);
        }
        if let Some((client, hooks)) = shape.client.as_mut().zip(given.hooks) {
            let groups =
                |(event, all): (_, Vec<_>)| (event, all.iter().map(Matcher::group).collect());
            client.hooks = hooks.into_iter().map(groups).collect();
        }

        let mut servers = given.mcp_servers;
        for name in given.sdk_mcp_servers {
            let config = given.sdk_mcp_server_configs.get(&name).unwrap_or(&Value::Null);
            if config["tools"].as_array().is_some_and(|policies| !policies.is_empty()) {
                let advice = "use allowedTools and disallowedTools";
                return Err(Error::usage(format!(
                    "`tools` of the server {name} is not supported; {advice}"
                )));
            }
            servers.insert(name, json!({ "type": "sdk", "timeout": config["timeout"] }));
        }
        if !servers.is_empty() {
            shape.mcp.get_or_insert_default().configs.push(json!({ "mcpServers": servers }));
        }
        Ok(())
    }
}

impl Matcher {
    /// As a settings file would have it.
    fn group(&self) -> Value {
        let handlers = self.hook_callback_ids.iter().map(|id| {
            json!({ "type": "callback", "id": id, "timeout": self.timeout, "onFailure": self.on_failure })
        });
        json!({ "matcher": self.matcher, "hooks": handlers.collect::<Vec<_>>() })
    }
}
