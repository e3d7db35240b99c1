//! A plugin: a folder of skills, agents, hooks and servers, with an optional manifest.

mod discovery;
mod installed;
mod marketplace;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use clauded_proto::{Env, PluginOrigin};
use serde_json::{Map, Value};

pub(crate) use self::discovery::{Plugins, Wanted};
pub use self::installed::{InstalledPlugin, InstalledPlugins};
pub use self::marketplace::{KnownMarketplace, Marketplace, PluginSource};
use crate::SettingsError;
use crate::stamps::Stamps;
use crate::text::read_text;

pub const PLUGIN_MANIFEST: &str = ".claude-plugin/plugin.json";
/// Each with its field in the manifest, and its default file.
const CONFIGS: [(PluginJson, &str, &str); 4] = [
    (PluginJson::Hooks, "hooks", "hooks/hooks.json"),
    (PluginJson::McpServers, "mcpServers", ".mcp.json"),
    (PluginJson::LspServers, "lspServers", ".lsp.json"),
    (PluginJson::Settings, "settings", "settings.json"),
];
/// In one plugin's folder of agents, commands or styles.
const ENTRIES: usize = 1000;
const NAME_BYTES: usize = 100;

pub type JsonObject = Map<String, Value>;

#[derive(Debug, Clone, Hash)]
pub struct Plugin {
    /// `name@marketplace`, as `enabledPlugins` has it.
    pub id: String,
    /// What its skills and agents are prefixed with.
    pub name: String,
    pub origin: PluginOrigin,
    /// With links resolved.
    pub root: PathBuf,
    /// It outlives updates. [`Plugin::variables`] creates it.
    pub data: PathBuf,
    /// With what its marketplace says of it.
    pub manifest: JsonObject,
    /// The values for its `userConfig`.
    pub options: BTreeMap<String, String>,
    /// For the user: the parts that were left out, and why.
    pub problems: Vec<String>,
    project: PathBuf,
    configs: Vec<PluginConfig>,
    paths: Vec<(PluginFiles, PathBuf)>,
}

/// The components that are JSON.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum PluginJson {
    Hooks,
    McpServers,
    LspServers,
    Settings,
}

/// The components that are Markdown files.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub enum PluginFiles {
    Agents,
    Commands,
    OutputStyles,
    Skills,
    Workflows,
}

#[derive(Debug, Clone, Hash)]
pub struct PluginConfig {
    kind: PluginJson,
    /// The manifest, for one that is inline.
    pub file: PathBuf,
    /// By event or by server, with no `hooks` or `mcpServers` around them, and with the plugin's
    /// variables filled in. Other variables are as they were written.
    pub entries: JsonObject,
}

/// Where a plugin is, before it is read.
pub struct PluginPlace<'a> {
    /// The part of its id after the `@`.
    pub marketplace: &'a str,
    /// What its marketplace says of it. The name here is the one in its id.
    pub entry: JsonObject,
    pub origin: PluginOrigin,
    pub root: &'a Path,
    /// Holds the data folders of plugins.
    pub data_folder: &'a Path,
    pub project: &'a Path,
}

/// By plugin id and then by name.
pub(crate) type Options = BTreeMap<String, BTreeMap<String, String>>;

impl Plugin {
    /// Reads one that no session has yet, to show what it holds.
    pub fn inspect(place: PluginPlace<'_>) -> Result<Self, SettingsError> {
        Self::read(place, &Options::new(), &mut Stamps::default())
    }

    /// The default file first, and then what the manifest adds.
    pub fn json(&self, kind: PluginJson) -> impl Iterator<Item = &PluginConfig> {
        self.configs.iter().filter(move |config| config.kind == kind)
    }

    /// The files and folders that hold a component. They need not exist.
    pub fn paths(&self, kind: PluginFiles) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(move |(known, _)| *known == kind).map(|(_, path)| &**path)
    }

    /// The `.md` files in and below [`Plugin::paths`], as they are now. None leads out of the plugin.
    pub fn markdown(&self, kind: PluginFiles) -> Vec<PathBuf> {
        let walks = self.paths(kind).flat_map(|path| {
            let mut walk = ignore::WalkBuilder::new(path);
            walk.standard_filters(false).hidden(true).sort_by_file_path(Path::cmp);
            walk.build().flatten().take(ENTRIES)
        });
        let mut files: Vec<_> = walks.map(ignore::DirEntry::into_path).collect();
        files.retain(|file| {
            file.extension().is_some_and(|end| end.eq_ignore_ascii_case("md"))
                && file.canonicalize().is_ok_and(|file| file.starts_with(&self.root))
        });
        files
    }

    /// For a hook or a server of this plugin.
    pub fn variables(&self) -> Env {
        self.create_data_folder();
        let paths = self.path_variables().map(|(name, path)| (name.into(), path.into_owned()));
        let options = self.options.iter().map(|(key, value)| (option_variable(key), value.clone()));
        paths.into_iter().chain(options).collect()
    }

    /// A process that can't have it fails in its own words.
    pub fn create_data_folder(&self) {
        let _ = std::fs::create_dir_all(&self.data);
    }

    /// Whether it has any of a component.
    pub fn has(&self, kind: PluginFiles) -> bool {
        self.paths(kind).any(Path::exists)
    }

    /// The files that say what it runs.
    pub fn config_files(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.configs.iter().map(|config| config.file.clone());
        let defaults = CONFIGS.iter().map(|(.., file)| *file).chain([PLUGIN_MANIFEST]);
        defaults.map(|file| self.root.join(file)).chain(named)
    }

    /// Fills the variables into a text for the model, which never gets a sensitive option.
    pub fn fill(&self, text: &str) -> String {
        fill_variables(text, |name| self.value_for_model(name))
    }

    pub fn value_for_model(&self, name: &str) -> Option<String> {
        let option = name.strip_prefix("user_config.").and_then(|key| self.user_config()?.get(key));
        self.value_of(name).filter(|_| option.is_none_or(|option| option["sensitive"] != true))
    }

    /// Its programs, for the end of `PATH`.
    pub fn bin(&self) -> Option<PathBuf> {
        Some(self.root.join("bin")).filter(|bin| bin.is_dir())
    }

    /// A field of the manifest, such as `version`.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.manifest.get(field)?.as_str()
    }

    fn read(
        place: PluginPlace<'_>,
        options: &Options,
        stamps: &mut Stamps,
    ) -> Result<Self, SettingsError> {
        let PluginPlace { marketplace, entry, origin, root, data_folder, project } = place;
        stamps.watch(root);
        let root = root
            .canonicalize()
            .and_then(|root| root.read_dir().and(Ok(root)))
            .map_err(|source| SettingsError::File { path: root.to_owned(), source })?;
        let own = read_object(&root.join(PLUGIN_MANIFEST), stamps)?.unwrap_or_default();
        let [named, listed] = [&own, &entry].map(|object| object.get("name")?.as_str());
        let name = named.or(listed).or_else(|| root.file_name()?.to_str()).unwrap_or_default();
        let listed = listed.unwrap_or(name);
        if let Some(bad) = [name, listed].into_iter().find(|name| !is_plugin_name(name)) {
            let cause = format!(
                "a plugin can't be called {bad:?}; give it a `name` of letters, digits and hyphens"
            );
            return Err(SettingsError::Invalid { path: root.join(PLUGIN_MANIFEST), cause });
        }
        let id = format!("{listed}@{marketplace}");
        let mut plugin = Self {
            data: data_folder.join(data_name(&id)),
            name: name.to_owned(),
            manifest: entry.clone().into_iter().chain(own.clone()).collect(),
            options: BTreeMap::new(),
            problems: Vec::new(),
            project: project.to_owned(),
            configs: Vec::new(),
            paths: Vec::new(),
            id,
            origin,
            root,
        };
        let defaults = plugin.user_config().into_iter().flatten();
        let defaults =
            defaults.filter_map(|(key, it)| Some((key.clone(), as_text(&it["default"])?)));
        let chosen = options.get(&plugin.id).cloned().unwrap_or_default();
        plugin.options = defaults.chain(chosen).collect();
        plugin.add_components([&own, &entry], stamps);
        Ok(plugin)
    }

    fn add_components(&mut self, manifests: [&JsonObject; 2], stamps: &mut Stamps) {
        use PluginFiles::{Agents, Commands, OutputStyles, Skills, Workflows};
        let declared = |field: &str| -> Vec<&Value> {
            let values = manifests.iter().filter_map(|manifest| manifest.get(field));
            values.flat_map(|v| v.as_array().map_or(std::slice::from_ref(v), |all| all)).collect()
        };
        for (kind, field, default) in CONFIGS {
            for value in [&Value::from(default)].into_iter().chain(declared(field)) {
                if let Err(problem) = self.add_config(kind, field, value, value == default, stamps)
                {
                    self.problems.push(problem);
                }
            }
        }
        // Plugins that share the root of a marketplace each name their own skills.
        let shares_root = matches!(self.text("source"), Some("." | "./"));
        for (kind, field, default) in [
            (Agents, "agents", "agents"),
            (Commands, "commands", "commands"),
            (OutputStyles, "outputStyles", "output-styles"),
            (Skills, "skills", "skills"),
            (Workflows, "workflows", "workflows"),
        ] {
            let (named, default) = (declared(field), self.root.join(default));
            if named.is_empty()
                && kind == Skills
                && !default.is_dir()
                && self.root.join("SKILL.md").exists()
            {
                self.paths.push((kind, self.root.clone()));
            } else if named.is_empty() || (kind == Skills && !shares_root) {
                self.paths.push((kind, default));
            }
            for value in named {
                match self.inside(field, value) {
                    Ok(path) if self.paths(kind).any(|known| known == path) => {}
                    Ok(path) => self.paths.push((kind, path)),
                    Err(problem) => self.problems.push(problem),
                }
            }
        }
    }

    fn add_config(
        &mut self,
        kind: PluginJson,
        field: &str,
        value: &Value,
        is_default: bool,
        stamps: &mut Stamps,
    ) -> Result<(), String> {
        let (file, mut entries) = match value {
            Value::Object(inline) => (self.root.join(PLUGIN_MANIFEST), inline.clone()),
            Value::String(name) if is_default && !stamps.watch(&self.root.join(name)) => {
                return Ok(());
            }
            _ => {
                let file = self.inside(field, value)?;
                if self.json(kind).any(|config| config.file == file) {
                    return Ok(());
                }
                let read = read_object(&file, stamps).map_err(|error| error.to_string())?;
                (file, read.unwrap_or_default())
            }
        };
        if let Some(Value::Object(inner)) = entries.remove(field) {
            entries = inner;
        }
        entries.values_mut().for_each(|value| self.fill_json(kind, value, false));
        self.configs.push(PluginConfig { kind, file, entries });
        Ok(())
    }

    fn inside(&self, field: &str, value: &Value) -> Result<PathBuf, String> {
        let text = value.as_str().ok_or_else(|| format!("`{field}` must name paths"))?;
        let text = text.strip_prefix("${CLAUDE_PLUGIN_ROOT}/").unwrap_or(text);
        match self.root.join(text).canonicalize() {
            Ok(path) if path.starts_with(&self.root) => Ok(path),
            Ok(_) => Err(format!("`{field}` names {text}, which lies outside the plugin")),
            Err(error) => Err(format!("`{field}` names {text}: {error}")),
        }
    }

    /// A shell gets what a user or a project could have named as a variable, and never as code.
    fn fill_json(&self, kind: PluginJson, value: &mut Value, is_shell: bool) {
        match value {
            Value::String(text) => {
                *text = fill_variables(text, |name| match name.strip_prefix("user_config.") {
                    Some(key) if is_shell => Some(format!("${{{}}}", option_variable(key))),
                    None if is_shell && name == "CLAUDE_PROJECT_DIR" => None,
                    _ => self.value_of(name),
                });
            }
            Value::Array(items) => items.iter_mut().for_each(|it| self.fill_json(kind, it, false)),
            Value::Object(fields) => {
                let is_script = kind == PluginJson::Hooks && !fields.contains_key("args");
                for (name, value) in fields {
                    let is_shell = name == "headersHelper" || (is_script && name == "command");
                    self.fill_json(kind, value, is_shell);
                }
            }
            _ => {}
        }
    }

    fn value_of(&self, name: &str) -> Option<String> {
        match name.strip_prefix("user_config.") {
            Some(key) => self.options.get(key).cloned(),
            None => self.path_variables().into_iter().find(|it| it.0 == name).map(|it| it.1.into()),
        }
    }

    fn path_variables(&self) -> [(&'static str, std::borrow::Cow<'_, str>); 3] {
        [
            ("CLAUDE_PLUGIN_ROOT", self.root.to_string_lossy()),
            ("CLAUDE_PLUGIN_DATA", self.data.to_string_lossy()),
            ("CLAUDE_PROJECT_DIR", self.project.to_string_lossy()),
        ]
    }

    fn user_config(&self) -> Option<&JsonObject> {
        self.manifest.get("userConfig")?.as_object()
    }
}

/// It becomes part of paths, of commands and of tools' names.
pub fn is_plugin_name(name: &str) -> bool {
    name.len() <= NAME_BYTES
        && name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// Replaces each `${NAME}` that has a value. What is put in is not looked at again.
pub fn fill_variables(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split("${");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((value_of(name)?, rest))) {
            Some((value, rest)) => filled.extend([&value, rest]),
            None => filled.extend(["${", piece]),
        }
    }
    filled
}

fn data_name(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

fn option_variable(key: &str) -> String {
    let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("CLAUDE_PLUGIN_OPTION_{}", key.to_ascii_uppercase())
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::Object(_) => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(Vec::from_iter(items.iter().filter_map(as_text)).join(",")),
        other => Some(other.to_string()),
    }
}

/// Whether a relative path stays below where it starts, links aside.
fn stays_below(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Comments and trailing commas are fine. `None` if there is no such file.
pub(crate) fn read_object(
    path: &Path,
    stamps: &mut Stamps,
) -> Result<Option<JsonObject>, SettingsError> {
    stamps.watch(path);
    let Some(text) = read_text(path)? else { return Ok(None) };
    let invalid = |cause| SettingsError::Invalid { path: path.to_owned(), cause };
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default());
    match parsed.map_err(|error| invalid(error.to_string()))?.value.map(Value::from) {
        Some(Value::Object(object)) => Ok(Some(object)),
        None => Ok(Some(JsonObject::new())),
        Some(_) => Err(invalid("it must hold an object".into())),
    }
}

#[cfg(test)]
mod tests;
