//! The flags that say what a session may do, and those of the commands that explain or widen it.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::ValueEnum;
use clauded_proto::{Layer, McpSetup, PermissionMode};
use jsonc_parser::ast;
use serde_json::Value;

use super::cost::one_of;
use super::split_tools;

const MODES: &[&str] =
    &["default", "manual", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions"];

#[derive(clap::Args, Default)]
pub(crate) struct PermissionFlags {
    /// What runs without asking. `manual` is `default`
    #[arg(long, value_name = "MODE", value_parser = one_of::<PermissionMode>(MODES))]
    permission_mode: Option<PermissionMode>,
    /// The same as --permission-mode bypassPermissions
    #[arg(long, conflicts_with = "permission_mode")]
    dangerously_skip_permissions: bool,
    /// Allow rules, such as Edit or 'Bash(npm test *)', separated by commas or spaces
    #[arg(long = "allowedTools", visible_alias = "allowed-tools", value_name = "RULES", num_args = 1..)]
    allowed_tools: Option<Vec<String>>,
    /// Deny rules
    #[arg(long = "disallowedTools", visible_alias = "disallowed-tools", value_name = "RULES", num_args = 1..)]
    disallowed_tools: Option<Vec<String>>,
    /// Directories that count as part of the project
    #[arg(long = "add-dir", value_name = "DIR", num_args = 1.., value_parser = absolute)]
    pub directories: Option<Vec<PathBuf>>,
    /// Further settings: a file, or a JSON object
    #[arg(long, value_name = "FILE|JSON", value_parser = settings)]
    pub settings: Option<Value>,
    /// Which of user, project and local to read, separated by commas. Naming project trusts it
    #[arg(long, value_name = "SOURCES", value_parser = sources)]
    setting_sources: Option<Sources>,
    /// Load the plugin in this directory. It may be repeated
    #[arg(long = "plugin-dir", value_name = "DIR", value_parser = absolute)]
    pub plugin_dirs: Option<Vec<PathBuf>>,
    /// Further MCP servers: files, or JSON objects, with `mcpServers`
    #[arg(long, value_name = "FILE|JSON", num_args = 1.., value_parser = settings)]
    mcp_config: Vec<Value>,
    /// Use no MCP servers but those of --mcp-config
    #[arg(long)]
    strict_mcp_config: bool,
    /// MCP servers that this session does not share with others
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    isolate_mcp: Vec<String>,
    /// MCP servers whose messages start turns: server:NAME or plugin:NAME@MARKETPLACE
    #[arg(long, alias = "dangerously-load-development-channels", value_name = "SERVERS", num_args = 1..)]
    channels: Vec<String>,
    /// Run commands in the sandbox
    #[arg(long)]
    pub sandbox: bool,
}

/// Whose settings a command looks at: a session's, or those that a new one here would get.
#[derive(clap::Args)]
pub(crate) struct SubjectFlags {
    /// Look at this session, and not at a new one in this directory
    #[arg(long, value_name = "ID", conflicts_with = "PermissionFlags")]
    pub session: Option<String>,
    #[command(flatten)]
    pub permissions: PermissionFlags,
}

#[derive(clap::Args)]
pub(crate) struct ApproveFlags {
    /// The approval's id, or a unique prefix
    pub id: String,
    /// One for each question: an option's number, or your own words
    pub answers: Vec<String>,
    /// Passed on to the model
    #[arg(long)]
    pub note: Option<String>,
    /// Also save the rules that `approvals` suggests [default scope: local]
    #[arg(long, value_name = "SCOPE", num_args = 0..=1, require_equals = true)]
    always: Option<Option<Scope>>,
    /// Save this rule in place of those. It may be repeated
    #[arg(long = "rule", value_name = "RULE")]
    pub rules: Vec<String>,
    /// For a plan: approve this file's text in its place
    #[arg(long, value_name = "FILE")]
    pub plan_file: Option<PathBuf>,
    /// For a plan: the mode to go on in [default: the one before plan mode]
    #[arg(long, value_name = "MODE", value_parser = one_of::<PermissionMode>(MODES))]
    pub permission_mode: Option<PermissionMode>,
}

#[derive(clap::Args)]
pub(crate) struct TrustFlags {
    /// Any directory of the project
    #[arg(default_value = ".", value_parser = absolute)]
    pub dir: PathBuf,
    /// List the trusted projects, and change nothing
    #[arg(long, conflicts_with_all = ["dir", "revoke"])]
    pub list: bool,
    /// Take the trust back
    #[arg(long)]
    pub revoke: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scope {
    /// Until this session is deleted
    Session,
    /// .claude/settings.local.json
    Local,
    /// .claude/settings.json
    Project,
    /// ~/.claude/settings.json
    User,
}

/// One value, so that an empty list differs from none.
#[derive(Clone)]
struct Sources(Vec<Layer>);

impl PermissionFlags {
    /// `None` leaves the mode to the settings.
    pub(crate) fn mode(&self) -> Option<PermissionMode> {
        let bypass = self.dangerously_skip_permissions.then_some(PermissionMode::BypassPermissions);
        bypass.or(self.permission_mode)
    }

    pub(crate) fn allowed_tools(&self) -> Option<Vec<String>> {
        self.allowed_tools.as_deref().map(split_tools)
    }

    pub(crate) fn disallowed_tools(&self) -> Option<Vec<String>> {
        self.disallowed_tools.as_deref().map(split_tools)
    }

    pub(crate) fn mcp(&self) -> Option<McpSetup> {
        let setup = McpSetup {
            configs: self.mcp_config.clone(),
            strict: self.strict_mcp_config,
            isolated: self.isolate_mcp.clone(),
            channels: split_tools(&self.channels),
            disabled: Vec::new(),
        };
        Some(setup).filter(|setup| *setup != McpSetup::default())
    }

    pub(crate) fn setting_sources(&self) -> Option<Vec<Layer>> {
        self.setting_sources.clone().map(|Sources(layers)| layers)
    }
}

impl ApproveFlags {
    /// Where to save rules, if any are to be saved.
    pub(crate) fn scope(&self) -> Option<Layer> {
        let layer = match self.always.flatten() {
            Some(Scope::Session) => Layer::Session,
            Some(Scope::Local) | None => Layer::Local,
            Some(Scope::Project) => Layer::Project,
            Some(Scope::User) => Layer::User,
        };
        (self.always.is_some() || !self.rules.is_empty()).then_some(layer)
    }
}

fn absolute(path: &str) -> std::io::Result<PathBuf> {
    crate::host::absolute(path.as_ref())
}

fn sources(list: &str) -> Result<Sources, String> {
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    let layers = names.map(|name| match name {
        "user" => Ok(Layer::User),
        "project" => Ok(Layer::Project),
        "local" => Ok(Layer::Local),
        _ => Err(format!("`{name}` is none of user, project and local")),
    });
    layers.collect::<Result<_, _>>().map(Sources)
}

pub(super) fn settings(text: &str) -> Result<Value, String> {
    let start = text.trim_start();
    let is_json = start.contains('{') && ["{", "//", "/*"].iter().any(|s| start.starts_with(s));
    if !is_json {
        let path = absolute(text).map_err(|error| error.to_string())?;
        return Ok(path.to_string_lossy().into());
    }
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    match parsed.map_err(|error| error.to_string())?.value {
        Some(ast::Value::Object(object)) => match repeated_key(&object) {
            Some(key) => Err(format!("`{key}` is there twice; join the two")),
            None => Ok(ast::Value::Object(object).into()),
        },
        _ => Err("it must be a JSON object".to_owned()),
    }
}

/// Only the last of two equal keys would reach the daemon, and the first may hold deny rules.
fn repeated_key<'a>(object: &'a ast::Object<'_>) -> Option<&'a str> {
    let mut seen = HashSet::new();
    object.properties.iter().find_map(|property| match (property.name.as_str(), &property.value) {
        (name, _) if !seen.insert(name) => Some(name),
        (_, ast::Value::Object(inner)) => repeated_key(inner),
        _ => None,
    })
}
