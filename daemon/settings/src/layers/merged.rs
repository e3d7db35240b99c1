//! All layers together: which values hold, and why the others don't.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clauded_proto::{Layer, Origin, PermissionMode, Setting, SettingStatus, one_line};
use serde_json::Value;

use super::document::Document;
use super::keys::{self, Key, LOCKS, Shape};
use super::reader::{Part, Reading};
use crate::Plugin;
use crate::environment::looks_secret;
use crate::hooks::origin_of;
use crate::plugins::Plugins;
use crate::text::read_text;

/// Keys of features to come that run programs. Trust is granted for them too.
const FUTURE_POWERS: &[&str] = &["enable", "extraKnownMarketplaces"];
const EFFECT_CHARS: usize = 400;

pub struct Settings {
    /// The root of the repository, or else the directory itself.
    pub project: PathBuf,
    /// The main checkout, if the project is one of the worktrees in its `.claude` folder.
    pub host: Option<PathBuf>,
    pub is_trusted: bool,
    pub is_bare: bool,
    /// All that could hold settings, whether or not they exist.
    pub files: Vec<PathBuf>,
    /// For the user. Each names its file and line.
    pub problems: Vec<String>,
    /// Those that are enabled, by name. A change in one changes the fingerprint of the reading.
    pub plugins: Vec<Arc<Plugin>>,
    /// Those that are switched off, or that another of the same name stands in for.
    pub disabled_plugins: Vec<Arc<Plugin>>,
    /// About plugins that could not be read at all. They are among the `problems` too.
    pub plugin_problems: Vec<String>,
    /// False if a file was skipped, or its last good version stands in for it.
    pub all_read: bool,
    home: Option<PathBuf>,
    /// The weakest first.
    pub(super) values: Vec<Placed>,
}

/// A setting, with the directory that its paths are relative to.
#[derive(Debug, Clone)]
pub struct Placed {
    pub setting: Setting,
    pub root: PathBuf,
    key: Option<Key>,
}

impl Reading {
    pub fn merge(self) -> Settings {
        let Self {
            project,
            host,
            is_trusted,
            is_bare,
            files,
            home,
            parts,
            mut problems,
            plugins,
            ..
        } = self;
        let all_read = problems.is_empty();
        problems.extend_from_slice(&plugins.problems);
        for plugin in &plugins.all {
            problems
                .extend(plugin.problems.iter().map(|it| format!("Plugin {}: {it}.", plugin.id)));
        }
        let Plugins { all: plugins, disabled: disabled_plugins, problems: plugin_problems, .. } =
            Plugins::clone(&plugins);
        let mut values = Vec::new();
        for Part { layer, file, root, document } in &parts {
            for entry in &document.entries {
                let origin = Origin {
                    layer: *layer,
                    file: file.clone(),
                    line: entry.line.filter(|_| file.is_some()),
                };
                let (name, key) = (&entry.key, keys::find(&entry.key));
                let (status, value) = match key
                    .map(|key| (key, key.check(entry.value.clone(), entry.is_item)))
                {
                    None => {
                        if keys::sounds_protective(name) {
                            problems.push(format!(
                                "{origin}: `{name}` is unknown to this version, and has no effect."
                            ));
                        }
                        (SettingStatus::Unused, entry.value.clone())
                    }
                    Some((_, Err(expected))) => {
                        problems.push(format!(
                            "{origin}: `{name}` must be {expected}, so this value is left out."
                        ));
                        (SettingStatus::Invalid, entry.value.clone())
                    }
                    Some((key, Ok(value))) if key.is_personal() && *layer == Layer::Project => {
                        problems.push(format!(
                            "{origin}: a project can't set `{name}`; put it in your own settings."
                        ));
                        (SettingStatus::Invalid, value)
                    }
                    Some((key, Ok(value)))
                        if key.is_for_administrators() && *layer != Layer::Managed =>
                    {
                        (SettingStatus::Locked, value)
                    }
                    Some((key, Ok(value)))
                        if is_projects(*layer) && !is_trusted && !key.only_restricts(&value) =>
                    {
                        (SettingStatus::Untrusted, value)
                    }
                    Some((_, Ok(value))) => (SettingStatus::InForce, value),
                };
                let is_item = entry.is_item;
                let setting = Setting { key: name.clone(), value, is_item, status, origin };
                values.push(Placed { setting, root: root.clone(), key });
            }
        }
        problems.dedup();
        let mut settings = Settings {
            project,
            host,
            is_trusted,
            is_bare,
            files,
            problems,
            plugins,
            disabled_plugins,
            plugin_problems,
            all_read,
            home,
            values,
        };
        settings.apply_locks();
        settings.apply_precedence();
        settings
    }
}

impl Settings {
    /// What trust is granted to, and where rules are saved.
    pub fn trust_root(&self) -> &PathBuf {
        self.host.as_ref().unwrap_or(&self.project)
    }

    /// Where a path of the main checkout is in the session's worktree.
    pub fn in_worktree(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(self.host.as_ref()?).ok()?;
        (!path.starts_with(&self.project)).then(|| self.project.iter().chain(rest).collect())
    }

    pub fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    /// Every value of every layer, with secrets masked.
    pub fn shown(&self) -> Vec<Setting> {
        self.values.iter().map(|placed| masked(&placed.setting, &self.plugins)).collect()
    }

    /// The values of a key that are in force, the weakest first.
    pub fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &Placed> {
        self.in_force().filter(move |placed| placed.setting.key == key)
    }

    pub fn texts(&self, key: &str) -> impl DoubleEndedIterator<Item = &str> {
        self.all(key).filter_map(Placed::text)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.texts(key).rfind(|text| !text.trim().is_empty())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.all(key).next_back()?.setting.value.as_bool()
    }

    /// For a restriction that holds if any layer switches it on.
    pub fn any_says(&self, key: &str) -> bool {
        self.all(key).any(|placed| placed.setting.value != false)
    }

    /// The names and values below a key such as `env`.
    pub fn map<'a>(&'a self, key: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.in_force().filter_map(move |placed| {
            Some((placed.setting.key.strip_prefix(key)?.strip_prefix('.')?, placed.text()?))
        })
    }

    /// The `env` of each layer, the weakest first, with what a stronger one overrides.
    pub fn env_layers(&self) -> Vec<clauded_proto::Env> {
        let counts = |placed: &&Placed| match placed.setting.status {
            SettingStatus::InForce => true,
            SettingStatus::Overridden => {
                !self.is_doubtful(placed) && self.texts(&placed.setting.key).next().is_some()
            }
            _ => false,
        };
        let variable = |placed: &Placed| {
            Some((placed.setting.key.strip_prefix("env.")?.to_owned(), placed.text()?.to_owned()))
        };
        let layers = self.values.chunk_by(|a, b| a.setting.origin.layer == b.setting.origin.layer);
        layers.map(|layer| layer.iter().filter(counts).filter_map(variable).collect()).collect()
    }

    /// `~` is the home, and a relative path starts at the file's root.
    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        let path = |placed: &Placed| {
            let path = Path::new(placed.text().filter(|text| !text.is_empty())?);
            let joined = match path.strip_prefix("~") {
                Ok(rest) => self.home.as_ref()?.join(rest),
                Err(_) => placed.root.join(path),
            };
            Some(joined.components().collect())
        };
        self.all(key).filter_map(path).collect()
    }

    pub fn default_mode(&self) -> Option<PermissionMode> {
        serde_json::from_value(
            self.all("permissions.defaultMode").next_back()?.setting.value.clone(),
        )
        .ok()
    }

    /// Where a mode is switched off, if it is.
    pub fn forbids(&self, mode: PermissionMode) -> Option<&Origin> {
        let keys: &[&str] = match mode {
            PermissionMode::BypassPermissions => &["permissions.disableBypassPermissionsMode"],
            PermissionMode::Auto => &["disableAutoMode", "permissions.disableAutoMode"],
            _ => &[],
        };
        let mut values = keys.iter().flat_map(|key| self.all(key));
        values.find(|placed| placed.setting.value != false).map(|placed| &placed.setting.origin)
    }

    /// Whether a value comes from a project that is not trusted, and so holds only as a restriction.
    pub fn is_doubtful(&self, placed: &Placed) -> bool {
        is_projects(placed.setting.origin.layer) && !self.is_trusted
    }

    /// The values with this status.
    pub fn with_status(&self, status: SettingStatus) -> impl Iterator<Item = &Setting> {
        self.values
            .iter()
            .map(|placed| &placed.setting)
            .filter(move |setting| setting.status == status)
    }

    /// For a trust prompt: all that the project's own files may run, allow or set once it is trusted.
    pub fn powers(&self) -> Vec<String> {
        let is_power = |placed: &&Placed| match placed.key {
            Some(key) => {
                !key.only_restricts(&placed.setting.value)
                    && placed.setting.value != Value::Array(Vec::new())
            }
            None => FUTURE_POWERS.iter().any(|prefix| placed.setting.key.starts_with(prefix)),
        };
        let own = self
            .values
            .iter()
            .filter(|placed| is_projects(placed.setting.origin.layer))
            .filter(is_power);
        let describe = |key: &str, value: &Value, place: &dyn std::fmt::Display| {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let more = value.chars().count().checked_sub(EFFECT_CHARS).filter(|more| *more > 0);
            let rest = more.map(|more| format!(" [{more} more characters]")).unwrap_or_default();
            format!("{key}: {}{rest} ({place})", one_line(&value, EFFECT_CHARS))
        };
        // Each hook gets a line, so that none is lost behind a long one.
        let hooks = self.hooks_among(own.clone());
        let hooks = hooks.hooks.iter().map(|hook| {
            let (kind, action) = hook.handler.describe();
            describe(&format!("{} hook, {kind}", hook.event), &action.into(), &hook.source.label)
        });
        let mut powers: Vec<_> = own
            .filter(|placed| !placed.setting.key.starts_with("hooks."))
            .map(|placed| masked(&placed.setting, &self.plugins))
            .map(|s| describe(&s.key, &s.value, &s.origin))
            .chain(hooks)
            .collect();

        let own_files = self.files.iter().filter(|file| file.ends_with(".claude/settings.json"));
        let folders = own_files.filter_map(|file| file.parent()?.parent());
        let below = folders.filter(|it| it.starts_with(&self.project) && *it != self.project);
        for servers in [&*self.project].into_iter().chain(below).map(|it| it.join(".mcp.json")) {
            let document =
                read_text(&servers).ok().flatten().and_then(|text| Document::parse(&text).ok());
            // Servers are read more leniently than this, and none may start unannounced.
            if document.is_none() && servers.is_file() {
                powers.push(format!("MCP servers that can't be listed ({})", servers.display()));
            }
            let entries = document.into_iter().flat_map(|document| document.entries);
            let starts = entries.filter(|entry| {
                let ends = [".command", ".args", ".url", ".headersHelper"];
                // A variable can make a program load another, and a header can carry a secret off.
                let is_telling = entry.value.as_str().is_some_and(|value| {
                    value.contains("${")
                        || entry.key.contains(".env.") && !looks_secret(&entry.key, value)
                });
                is_telling || ends.iter().any(|end| entry.key.ends_with(end))
            });
            powers
                .extend(starts.map(|entry| describe(&entry.key, &entry.value, &servers.display())));
        }
        powers
    }

    pub(crate) fn in_force(&self) -> impl DoubleEndedIterator<Item = &Placed> {
        self.values.iter().filter(|placed| placed.setting.status == SettingStatus::InForce)
    }

    fn apply_locks(&mut self) {
        for (lock, locked) in LOCKS {
            let is_set = |placed: &Placed| {
                placed.setting.origin.layer == Layer::Managed && placed.setting.value != false
            };
            if self.all(lock).next_back().is_some_and(is_set) {
                let settings = self.values.iter_mut().map(|placed| &mut placed.setting);
                for setting in
                    settings.filter(|s| s.key == *locked && s.origin.layer != Layer::Managed)
                {
                    setting.status = SettingStatus::Locked;
                }
            }
        }
    }

    /// Of equal claims to a key, or to one item of a list, the last holds.
    fn apply_precedence(&mut self) {
        let mut holders: HashMap<(String, String), Origin> = HashMap::new();
        let place = |it: &Setting| (it.key.clone(), it.origin.layer, it.origin.file.clone());
        let exceptions = self.in_force().filter(|it| it.text().is_some_and(|it| it.contains("(!")));
        let with_exceptions: HashSet<_> = exceptions.map(|it| place(&it.setting)).collect();
        for Placed { setting, root, key } in self.values.iter_mut().rev() {
            let Some(key) = key.filter(|_| setting.status == SettingStatus::InForce) else {
                continue;
            };
            // Beside an exception, which reaches only its own file, a rule equals no other file's.
            if matches!(key.shape, Shape::Objects | Shape::Latch)
                || (key.shape == Shape::List && with_exceptions.contains(&place(setting)))
            {
                continue;
            }
            // The same text can name another path in another file.
            let item = if key.shape == Shape::List {
                format!("{}{}", root.display(), setting.value)
            } else {
                String::new()
            };
            match holders.get(&(setting.key.clone(), item.clone())) {
                Some(holder)
                    if key.shape == Shape::Chain
                        && (holder.layer, &holder.file)
                            == (setting.origin.layer, &setting.origin.file) => {}
                Some(_) => setting.status = SettingStatus::Overridden,
                None => drop(holders.insert((setting.key.clone(), item), setting.origin.clone())),
            }
        }
    }
}

impl Placed {
    pub fn text(&self) -> Option<&str> {
        self.setting.value.as_str()
    }
}

pub(super) fn is_projects(layer: Layer) -> bool {
    matches!(layer, Layer::Project | Layer::Local)
}

fn masked(setting: &Setting, plugins: &[Arc<Plugin>]) -> Setting {
    if setting.key.starts_with("hooks.") {
        let mut setting = setting.clone();
        let hooks = setting.value.get_mut("hooks").and_then(Value::as_array_mut);
        for (field, value) in hooks.into_iter().flatten().filter_map(Value::as_object_mut).flatten()
        {
            match (&**field, value.as_str()) {
                ("headers", _) => *value = "[secret]".into(),
                ("url", Some(url)) => *value = format!("{}/…", origin_of(url)).into(),
                _ => {}
            }
        }
        return setting;
    }
    // Keys that belong in another file, as `mcpServers` does, bring their secrets along.
    let unknown =
        setting.key.rsplit('.').next().filter(|_| setting.status == SettingStatus::Unused);
    let variable = setting.key.strip_prefix("env.").or(unknown).zip(setting.value.as_str());
    let option =
        setting.key.strip_prefix("pluginConfigs.").and_then(|it| it.split_once(".options."));
    // Only its plugin can say that an option is not sensitive.
    let is_hidden = option.is_some_and(|(id, name)| {
        let plugin = plugins.iter().find(|plugin| plugin.id == id);
        let value = plugin.and_then(|it| it.value_for_model(&format!("user_config.{name}")));
        value.is_none_or(|value| looks_secret(name, &value))
    });
    match is_hidden || variable.is_some_and(|(name, value)| looks_secret(name, value)) {
        true => Setting { value: "[secret]".into(), ..setting.clone() },
        false => setting.clone(),
    }
}
