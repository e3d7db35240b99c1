//! The MCP servers that a session's files, plugins and flags declare, and which of them may run.

mod files;
mod policy;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clauded_proto::{Env, Layer, McpConfig, McpScope, McpSetup, McpTransport, mcp_prefix};
use serde_json::Value;

use self::files::{Declarations, ServerFile};
pub use self::files::{Preferences, mcp_scopes_with, save_mcp_server};
use crate::stamps::Cache;
use crate::text::whole_number;
use crate::{Plugin, PluginJson, Settings, Sources, fill_variables, looks_secret};

const SERVERS: usize = 100;
const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";

#[derive(Clone)]
pub struct DeclaredServer {
    pub name: String,
    pub scope: McpScope,
    pub file: Option<PathBuf>,
    pub plugin: Option<Arc<Plugin>>,
    /// With its variables filled in.
    pub config: McpConfig,
    /// The command or address as it was written, without secrets.
    pub target: String,
    /// Why it must not run.
    pub held_back: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct DeclaredServers {
    /// By name.
    pub servers: Vec<DeclaredServer>,
    pub problems: Vec<String>,
}

/// All that a session's servers depend on.
#[derive(Clone, Copy)]
pub struct McpSources<'a> {
    pub sources: &'a Sources,
    pub cwd: &'a Path,
    pub settings: &'a Settings,
    pub managed_folders: &'a [PathBuf],
    pub setup: &'a McpSetup,
    /// The `mcpServers` of an agent's definition.
    pub agents_own: Option<&'a Value>,
    pub env: &'a Env,
}

pub struct McpReader(Cache<Result<ServerFile, String>>);

struct Collector<'a> {
    from: McpSources<'a>,
    /// By the prefix of their tools, which two names can share.
    servers: BTreeMap<String, DeclaredServer>,
    problems: Vec<String>,
    /// Why none but the administrator's may run.
    exclusive: Option<String>,
    /// What the user's file says of this project.
    local: Declarations,
}

impl DeclaredServer {
    /// The user named it for this project or this session, and so for the code that is here.
    pub fn is_chosen_here(&self) -> bool {
        matches!(self.scope, McpScope::Local | McpScope::Flag)
    }

    pub fn runs_a_program(&self) -> bool {
        self.config.transport == McpTransport::Stdio || self.config.headers_helper.is_some()
    }
}

impl Default for McpReader {
    fn default() -> Self {
        Self(Cache::new(std::time::Duration::from_secs(30)))
    }
}

impl McpReader {
    pub fn read(&self, from: McpSources<'_>) -> DeclaredServers {
        let McpSources { sources, cwd, settings, setup, .. } = from;
        let is_strict = setup.strict || sources.is_bare;
        let mut problems = Vec::new();
        let mut read = |path: PathBuf| {
            let file = self.file(&path);
            problems.extend(match &*file {
                Ok(file) => file.problem.clone(),
                Err(error) => Some(error.clone()),
            });
            (path, file)
        };
        let mut files = Vec::new();
        let user_file = files::user_file(sources).map(&mut read);
        let user = user_file.as_ref().and_then(|(_, file)| file.as_ref().as_ref().ok());
        let local = user.and_then(|file| file.of_project(cwd, &settings.project));
        if !is_strict && sources.uses(Layer::Project) {
            let folders = sources.directories(cwd).into_iter();
            files.extend(folders.map(|it| (McpScope::Project, read(it.join(".mcp.json")))));
        }
        let named = setup.configs.iter().filter_map(Value::as_str);
        files.extend(named.map(|path| (McpScope::Flag, read(path.into()))));
        let managed = from.managed_folders.iter().map(|folder| folder.join("managed-mcp.json"));
        // One that can't be read still shuts the others out.
        let managed = managed.rev().find(|path| path.symlink_metadata().is_ok());
        files.extend(managed.clone().map(|path| (McpScope::Managed, read(path))));

        let mut all = Collector {
            from,
            servers: BTreeMap::new(),
            problems,
            exclusive: managed.map(|path| format!("only those in {} may run", path.display())),
            local: local.cloned().unwrap_or_default(),
        };
        for plugin in settings.plugins.iter().filter(|_| !is_strict) {
            for config in plugin.json(PluginJson::McpServers) {
                for (name, entry) in &config.entries {
                    let name = format!("plugin:{}:{name}", plugin.name);
                    all.add(&name, entry, McpScope::Plugin, Some(&config.file), Some(plugin));
                }
            }
        }
        let user_path = user_file.as_ref().map(|(path, _)| path.as_path());
        let users = user.map(|file| &file.own).filter(|_| sources.uses(Layer::User));
        let locals = local.filter(|_| sources.uses(Layer::Local));
        for (scope, declared) in [(McpScope::User, users), (McpScope::Local, locals)] {
            for (name, entry) in declared.iter().flat_map(|declared| &declared.mcp_servers) {
                if !is_strict {
                    all.add(name, entry, scope, user_path, None);
                }
            }
        }
        for (scope, (path, file)) in &files {
            for (name, entry) in file.iter().flat_map(|file| &file.own.mcp_servers) {
                all.add(name, entry, *scope, Some(path), None);
            }
        }
        let inline = setup.configs.iter().filter_map(|config| config["mcpServers"].as_object());
        for (name, entry) in inline.flatten() {
            all.add(name, entry, McpScope::Flag, None, None);
        }
        for (name, entry) in from.agents_own.into_iter().flat_map(agents_servers) {
            match entry.filter(|_| !is_strict) {
                Some(entry) => all.add(name, entry, McpScope::Agent, None, None),
                None if all.servers.contains_key(&mcp_prefix(name)) => {}
                None => all.problems.push(format!("the agent's MCP server {name:?} is not there.")),
            }
        }
        DeclaredServers { servers: all.servers.into_values().collect(), problems: all.problems }
    }

    /// They share a file with the user's servers, which is large and so is read once for both.
    pub fn preferences(&self, sources: &Sources) -> Preferences {
        let path = files::user_file(sources).filter(|_| sources.uses(Layer::User));
        let read = |path: PathBuf| Some(self.file(&path).as_ref().as_ref().ok()?.preferences());
        path.and_then(read).unwrap_or_default()
    }

    /// Says why a file of servers can't be used, if it can't.
    pub fn check_file(&self, path: &Path) -> Result<(), String> {
        path.metadata().map_err(|error| format!("could not use {}: {error}", path.display()))?;
        self.file(path).as_ref().as_ref().map(drop).map_err(Clone::clone)
    }

    fn file(&self, path: &Path) -> Arc<Result<ServerFile, String>> {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        self.0.get(BuildHasherDefault::<DefaultHasher>::default().hash_one(path), |stamps| {
            match stamps.watch(path) {
                true => ServerFile::read(path).map_err(|error| error.to_string()),
                false => Ok(ServerFile::default()),
            }
        })
    }
}

impl Collector<'_> {
    fn add(
        &mut self,
        name: &str,
        entry: &Value,
        scope: McpScope,
        file: Option<&Path>,
        plugin: Option<&Arc<Plugin>>,
    ) {
        let place = file.map(|file| format!("{}: ", file.display())).unwrap_or_default();
        let written = match parse_mcp_config(entry) {
            // Each scope has its own count, so that a project's file can't crowd out the user's.
            Ok(_) if self.servers.values().filter(|it| it.scope == scope).count() >= SERVERS => {
                Err(format!("there are {SERVERS} already"))
            }
            parsed => parsed,
        };
        let mut config = match written {
            Ok(config) => config,
            Err(cause) => {
                let problem = format!("{place}the MCP server {name:?} is left out: {cause}.");
                return self.problems.push(problem);
            }
        };
        let target = target_of(&config);
        let mut env = Cow::Borrowed(self.from.env);
        if entry.to_string().contains(PROJECT_VARIABLE) {
            env.to_mut().insert(PROJECT_VARIABLE.into(), self.from.cwd.to_string_lossy().into());
        }
        let warnings = fill_mcp_config(&mut config, &env);
        let server = DeclaredServer {
            held_back: self.held_back(name, scope, &config),
            name: name.to_owned(),
            file: file.map(Path::to_owned),
            plugin: plugin.cloned(),
            scope,
            config,
            target,
            warnings,
        };
        // One that may not run must not put out one of the same name that may.
        let rank = |server: &DeclaredServer| (server.held_back.is_none(), server.scope as u8);
        let prefix = mcp_prefix(name);
        if self.servers.get(&prefix).is_none_or(|known| rank(known) <= rank(&server)) {
            self.servers.insert(prefix, server);
        }
    }

    fn held_back(&self, name: &str, scope: McpScope, config: &McpConfig) -> Option<String> {
        let (settings, local) = (self.from.settings, &self.local);
        if let Some(exclusive) = self.exclusive.as_ref().filter(|_| scope != McpScope::Managed) {
            return Some(exclusive.clone());
        }
        let names = |key, own: &[String]| -> Vec<String> {
            settings.texts(key).map(str::to_owned).chain(own.iter().cloned()).collect()
        };
        let enabled = names("enabledMcpjsonServers", &local.enabled_mcpjson_servers);
        let enables_all = settings.flag("enableAllProjectMcpServers").unwrap_or(enabled.is_empty());
        let is_in = |names: &[String]| names.iter().any(|listed| listed == name);
        let reason = match scope {
            _ if config.disabled => "its entry says `disabled`",
            _ if is_in(&self.from.setup.disabled) => "the session has switched it off",
            McpScope::Project if !settings.is_trusted => {
                "the project is not trusted; `claudectl trust` grants that"
            }
            McpScope::Project
                if is_in(&names("disabledMcpjsonServers", &local.disabled_mcpjson_servers)) =>
            {
                "it is in disabledMcpjsonServers"
            }
            McpScope::Project if !enables_all && !is_in(&enabled) => {
                "it is not in enabledMcpjsonServers"
            }
            _ if is_in(&local.disabled_mcp_servers) => "it is in disabledMcpServers",
            _ => return policy::refusal(settings, name, config),
        };
        Some(reason.to_owned())
    }
}

/// Each name in an agent's `mcpServers`, with its entry if that is given inline.
pub fn agents_servers(field: &Value) -> Vec<(&str, Option<&Value>)> {
    match field {
        Value::Array(items) => items.iter().flat_map(agents_servers).collect(),
        Value::Object(inline) => {
            inline.iter().map(|(name, it)| (&**name, Some(it).filter(|it| !it.is_null()))).collect()
        }
        Value::String(names) => {
            let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| (name, None)).collect()
        }
        _ => Vec::new(),
    }
}

/// The error completes "it is left out: …", and quotes no value.
pub fn parse_mcp_config(entry: &Value) -> Result<McpConfig, String> {
    let mut fields = entry.as_object().cloned().ok_or("it must be an object")?;
    fields.retain(|_, value| !value.is_null());
    // People leave numbers and booleans unquoted.
    for (_, value) in
        fields.iter_mut().filter(|(key, _)| ["args", "env", "headers"].contains(&&***key))
    {
        let items: Vec<_> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(named) => {
                named.retain(|_, value| !value.is_null());
                named.values_mut().collect()
            }
            _ => Vec::new(),
        };
        for item in items.into_iter().filter(|item| item.is_number() || item.is_boolean()) {
            *item = item.to_string().into();
        }
    }
    if let Some(timeout) = fields.get("timeout").and_then(whole_number) {
        fields.insert("timeout".into(), timeout.into());
    }
    if !fields.contains_key("type") && !fields.contains_key("command") {
        fields.insert("type".into(), "http".into());
    }
    let is_wrong = |(key, value): &(&String, &Value)| {
        serde_json::from_value::<McpConfig>(serde_json::json!({ *key: value })).is_err()
    };
    match fields.iter().find(is_wrong).map(|(key, _)| key.as_str()) {
        Some("type") => return Err("`type` must be stdio, http, sse or ws".into()),
        Some(key) => return Err(format!("`{key}` has the wrong form")),
        None => {}
    }
    let config: McpConfig = serde_json::from_value(fields.into()).unwrap_or_default();
    let target =
        if config.transport == McpTransport::Stdio { &config.command } else { &config.url };
    match target.trim().is_empty() && config.transport != McpTransport::Sdk {
        true => Err("it needs a `command`, or a `type` and a `url`".into()),
        false => Ok(config),
    }
}

/// Fills in `${NAME}` and `${NAME:-default}`. Returns a warning for each variable that is not set.
pub fn fill_mcp_config(config: &mut McpConfig, env: &Env) -> Vec<String> {
    let unset = std::cell::RefCell::new(std::collections::BTreeSet::new());
    let McpConfig { command, args, env: variables, url, headers, .. } = config;
    let named = variables.values_mut().chain(headers.values_mut());
    for text in [command, url].into_iter().chain(args).chain(named) {
        *text = fill_variables(text, |written| match written.split_once(":-") {
            Some((name, default)) => {
                Some(env.get(name).filter(|it| !it.is_empty()).map_or(default, |it| it).to_owned())
            }
            None => env.get(written).cloned().or_else(|| {
                unset.borrow_mut().insert(written.to_owned());
                None
            }),
        });
    }
    let warning = |name| format!("${{{name}}} is not set, and stays as it is written");
    unset.into_inner().into_iter().map(warning).collect()
}

fn target_of(config: &McpConfig) -> String {
    if config.transport != McpTransport::Stdio {
        let url = config.url.split(['?', '#']).next().unwrap_or_default();
        return if looks_secret("", url) { "[secret]" } else { url }.to_owned();
    }
    let words = || [&config.command].into_iter().chain(&config.args).map(String::as_str);
    let shown = words().zip([""].into_iter().chain(words())).map(|(word, before)| {
        let flag = if before.starts_with('-') { before } else { "" };
        let (name, value) = word.split_once('=').unwrap_or((flag, word));
        let is_secret = looks_secret(name, value) || looks_secret("", word);
        if is_secret && !word.contains("${") { "[secret]" } else { word }
    });
    shown.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn an_agent_names_servers_or_gives_them_inline() {
        let entry = json!({ "command": "db" });
        let field = json!(["a, b", { "c": entry, "d": null }, 7]);
        let expected = [("a", None), ("b", None), ("c", Some(&entry)), ("d", None)];
        assert_eq!(super::agents_servers(&field), expected);
    }
}
