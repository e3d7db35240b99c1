//! The files that hold `mcpServers`: `.mcp.json`, and `~/.claude.json` with its part for each project.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use clauded_proto::McpScope;
use jsonc_parser::cst::{CstInputValue, CstObject};
use serde::Deserialize;
use serde_json::Value;

use crate::layers::edit_json;
use crate::text::{MOST_MIB, read_exact_text};
use crate::{JsonObject, SettingsError, Sources, project_root};

const USER_FILE: &str = ".claude.json";
/// Other programs keep their history in it.
const USER_FILE_MIB: u64 = 128;

#[derive(Default)]
pub(super) struct ServerFile {
    pub(super) own: Declarations,
    projects: HashMap<PathBuf, Declarations>,
    /// For the user, if it seems to have servers in another place than `mcpServers`.
    pub(super) problem: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Declarations {
    pub(super) mcp_servers: JsonObject,
    pub(super) enabled_mcpjson_servers: Vec<String>,
    pub(super) disabled_mcpjson_servers: Vec<String>,
    pub(super) disabled_mcp_servers: Vec<String>,
    projects: HashMap<PathBuf, Declarations>,
    /// These two may be of any type, since a wrong one must not cost the user their servers.
    theme: Value,
    editor_mode: Value,
}

/// What the user's file says of the chat. Settings win over it.
#[derive(Default)]
pub struct Preferences {
    pub theme: Option<String>,
    pub editor_mode: Option<String>,
}

impl ServerFile {
    pub(super) fn read(path: &Path) -> Result<Self, SettingsError> {
        let invalid = |cause| SettingsError::Invalid { path: path.to_owned(), cause };
        let is_users = path.ends_with(USER_FILE);
        let mib = if is_users { USER_FILE_MIB } else { MOST_MIB };
        // While a sandboxed command runs, a directory holds the name of a file that is not there.
        let text = if path.is_dir() { None } else { read_exact_text(path, mib)? };
        let text = text.unwrap_or_default();
        // Strict JSON is read without building the megabytes that are skipped.
        let mut own: Declarations = serde_json::from_str(&text).or_else(|_| {
            let parsed =
                jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default());
            let Some(value) = parsed.map_err(|error| invalid(error.to_string()))?.value else {
                return Ok(Declarations::default());
            };
            let expected = "it must be an object whose `mcpServers` is one too";
            serde_json::from_value(value.into()).map_err(|_| invalid(expected.into()))
        })?;
        let problem = (!is_users && own.mcp_servers.is_empty() && has_stray_servers(&text))
            .then(|| format!("{}: its servers must stand under `mcpServers`.", path.display()));
        Ok(Self { projects: std::mem::take(&mut own.projects), own, problem })
    }

    pub(super) fn preferences(&self) -> Preferences {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Preferences { theme: text(&self.own.theme), editor_mode: text(&self.own.editor_mode) }
    }

    pub(super) fn of_project(&self, cwd: &Path, project: &Path) -> Option<&Declarations> {
        self.projects.get(self.key_of(cwd, project))
    }

    /// Servers belong to the repository and its worktrees, unless the directory has its own.
    fn key_of<'a>(&self, cwd: &'a Path, project: &'a Path) -> &'a Path {
        let has_own = self.projects.get(cwd).is_some_and(|own| !own.mcp_servers.is_empty());
        if has_own { cwd } else { crate::host_checkout(project).unwrap_or(project) }
    }
}

pub(super) fn user_file(sources: &Sources) -> Option<PathBuf> {
    let moved = sources.user_folder.as_ref()?.join(USER_FILE);
    let usual = sources.home.as_ref().filter(|home| moved.starts_with(home.join(".claude")));
    Some(usual.filter(|_| !moved.exists()).map_or(moved, |home| home.join(USER_FILE)))
}

/// Those of the three that users write in which a server has this name.
pub fn mcp_scopes_with(
    sources: &Sources,
    cwd: &Path,
    name: &str,
) -> Result<Vec<McpScope>, SettingsError> {
    let mut scopes = Vec::new();
    let project = project_root(cwd, sources.home.as_deref());
    for scope in [McpScope::Local, McpScope::Project, McpScope::User] {
        let Some(path) = file_of(sources, project, scope) else { continue };
        let file = ServerFile::read(&path)?;
        let declared =
            if scope == McpScope::Local { file.of_project(cwd, project) } else { Some(&file.own) };
        scopes.extend(declared.filter(|it| it.mcp_servers.contains_key(name)).map(|_| scope));
    }
    Ok(scopes)
}

/// Adds an entry, or without one removes it. All else in the file stays. Returns the file.
pub fn save_mcp_server(
    sources: &Sources,
    cwd: &Path,
    scope: McpScope,
    name: &str,
    entry: Option<&Value>,
) -> Result<PathBuf, SettingsError> {
    let project = project_root(cwd, sources.home.as_deref());
    let path = file_of(sources, project, scope).ok_or_else(|| SettingsError::Invalid {
        path: "the scope".into(),
        cause: "it must be project, or with a HOME, local or user".into(),
    })?;
    let key = ServerFile::read(&path)?.key_of(cwd, project).to_string_lossy();
    let is_shared = scope == McpScope::Project;
    let is_new = !path.exists();
    edit_json(&path, is_shared.then_some(project), |root| {
        let inside = |object: &CstObject, key: &str| object.object_value_or_set(key);
        let holder = match scope {
            McpScope::Local => inside(&inside(root, "projects"), &key),
            _ => root.clone(),
        };
        let servers = inside(&holder, "mcpServers");
        while let Some(old) = servers.get(name) {
            old.remove();
        }
        entry.map(|entry| servers.append(name, written(entry)));
        Ok(())
    })?;
    if is_shared && is_new {
        // New files are private, which the user's must be and a repository's must not.
        let _ =
            std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o644));
    }
    Ok(path)
}

/// Other programs take them at the top level, or under a key such as `servers`.
fn has_stray_servers(text: &str) -> bool {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    let root = parsed.ok().and_then(|parsed| parsed.value).map(Value::from).unwrap_or_default();
    let mut values = root.as_object().into_iter().flat_map(JsonObject::values);
    values.any(|value| value.as_object().is_some_and(|fields| !fields.is_empty()))
}

fn file_of(sources: &Sources, project: &Path, scope: McpScope) -> Option<PathBuf> {
    match scope {
        McpScope::Project => Some(project.join(".mcp.json")),
        McpScope::Local | McpScope::User => user_file(sources),
        _ => None,
    }
}

fn written(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(written).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(k, v)| (k.clone(), written(v))).collect())
        }
    }
}
