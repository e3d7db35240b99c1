//! Which plugins a session has: Claude Code's that its settings enable, ours, and those it names.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clauded_proto::{Home, Layer, PluginOrigin};
use serde_json::Value;

use super::{
    InstalledPlugins, JsonObject, Marketplace, Options, PLUGIN_MANIFEST, Plugin, PluginPlace,
    PluginSource, as_text, is_plugin_name, read_object,
};
use crate::stamps::Stamps;
use crate::{SettingsError, Sources};

const SKILL_FOLDERS: usize = 2000;

/// All but the disk that decides which plugins a session has.
#[derive(Hash)]
pub(crate) struct Wanted {
    project: PathBuf,
    user_folder: Option<PathBuf>,
    /// Whether the user's own layer counts, and with it the plugins that we installed.
    uses_user: bool,
    /// The `.claude` folders that may be believed, the weakest first.
    claude_folders: Vec<PathBuf>,
    directories: Vec<PathBuf>,
    enabled: BTreeMap<String, bool>,
    options: Options,
}

#[derive(Clone)]
pub(crate) struct Plugins {
    /// By name.
    pub(crate) all: Vec<Arc<Plugin>>,
    pub(crate) disabled: Vec<Arc<Plugin>>,
    pub(crate) problems: Vec<String>,
    pub(crate) fingerprint: u64,
}

struct Search<'a> {
    wanted: &'a Wanted,
    stamps: &'a mut Stamps,
    found: BTreeMap<String, Arc<Plugin>>,
    disabled: Vec<Arc<Plugin>>,
    problems: Vec<String>,
}

impl Wanted {
    /// `trusted` is the directories of the project, if it is trusted.
    pub(crate) fn new(sources: &Sources, project: &Path, trusted: &[&Path]) -> Self {
        let uses_user = sources.uses(Layer::User) && !sources.is_bare;
        let users = sources.user_folder.clone().filter(|_| uses_user);
        let projects = trusted.iter().filter(|_| sources.uses(Layer::Project) && !sources.is_bare);
        Self {
            project: project.to_owned(),
            user_folder: sources.user_folder.clone().filter(|_| !sources.is_bare),
            uses_user,
            claude_folders: projects.map(|root| root.join(".claude")).chain(users).collect(),
            directories: sources.plugin_dirs.clone(),
            enabled: BTreeMap::new(),
            options: Options::new(),
        }
    }

    /// Takes in a setting that may be believed, the weakest first. A list comes as its items.
    pub(crate) fn take<'a>(
        &mut self,
        key: &str,
        mut values: impl Iterator<Item = &'a Value>,
        is_projects: bool,
    ) {
        if let Some(id) = key.strip_prefix("enabledPlugins.") {
            self.enabled.insert(id.to_owned(), values.all(|it| it == true || it == "true"));
        } else if let Some(rest) = key.strip_prefix("pluginConfigs.").filter(|_| !is_projects)
            && let Some(((id, name), text)) =
                rest.split_once(".options.").zip(as_text(&values.cloned().collect()))
        {
            self.options.entry(id.to_owned()).or_default().insert(name.to_owned(), text);
        }
    }

    /// Of two plugins with one name, the one that is found later holds.
    pub(crate) fn find(&self, home: Option<&Home>, stamps: &mut Stamps) -> Plugins {
        let mut search = Search {
            wanted: self,
            stamps,
            found: BTreeMap::new(),
            disabled: Vec::new(),
            problems: Vec::new(),
        };
        let theirs = self.user_folder.as_ref().map(|folder| folder.join("plugins"));
        let their_data = theirs.as_ref().map(|folder| folder.join("data"));
        let data = home.map(Home::plugin_data).or(their_data.clone()).unwrap_or_default();
        if let Some(Err(error)) = theirs.map(|folder| search.add_claude_codes(&folder)) {
            search.problems.push(format!("Claude Code's plugins are left out: {error}."));
        }
        for folder in &self.claude_folders {
            search.add_among_skills(&folder.join("skills"), their_data.as_ref().unwrap_or(&data));
        }
        if let Some(Err(error)) = home.filter(|_| self.uses_user).map(|it| search.add_ours(it)) {
            search.problems.push(format!("The installed plugins are left out: {error}."));
        }
        for root in &self.directories {
            search.add_unlisted("inline", PluginOrigin::Directory, root, &data);
        }

        let Search { found, disabled, problems, .. } = search;
        let all: Vec<_> = found.into_values().collect();
        let mut hasher = DefaultHasher::new();
        (&all, &disabled, &problems).hash(&mut hasher);
        Plugins { all, disabled, problems, fingerprint: hasher.finish() }
    }
}

impl Search<'_> {
    fn add(&mut self, place: PluginPlace<'_>, is_on_by_default: bool) {
        let wanted = self.wanted;
        match Plugin::read(place, &wanted.options, self.stamps).map(Arc::new) {
            Ok(plugin) if !*wanted.enabled.get(&plugin.id).unwrap_or(&is_on_by_default) => {
                self.disabled.push(plugin)
            }
            Ok(plugin) => self.disabled.extend(self.found.insert(plugin.name.clone(), plugin)),
            Err(error) => self.problems.push(format!("A plugin is left out: {error}.")),
        }
    }

    fn add_unlisted(&mut self, marketplace: &str, origin: PluginOrigin, root: &Path, data: &Path) {
        let (entry, project) = (JsonObject::new(), &self.wanted.project);
        self.add(
            PluginPlace { marketplace, entry, origin, root, data_folder: data, project },
            true,
        );
    }

    fn add_ours(&mut self, home: &Home) -> Result<(), SettingsError> {
        let data = home.plugin_data();
        for plugin in InstalledPlugins::read(home, self.stamps)?.plugins.into_values() {
            let root = home.plugins().join(&plugin.folder);
            let place = PluginPlace::installed(plugin.entry, &root, &data, &self.wanted.project);
            self.add(place, plugin.enabled);
        }
        Ok(())
    }

    /// A skill's folder that has a manifest is a plugin.
    fn add_among_skills(&mut self, skills: &Path, data: &Path) {
        if !self.stamps.watch(skills) {
            return;
        }
        let entries = skills.read_dir().into_iter().flatten().flatten().take(SKILL_FOLDERS);
        let mut roots: Vec<_> = entries.map(|entry| entry.path()).collect();
        roots.retain(|root| root.join(PLUGIN_MANIFEST).exists());
        roots.sort();
        for root in roots {
            self.add_unlisted("skills-dir", PluginOrigin::SkillsFolder, &root, data);
        }
    }

    fn add_claude_codes(&mut self, folder: &Path) -> Result<(), SettingsError> {
        let wanted = self.wanted;
        let is_theirs = |marketplace: &str| {
            ![InstalledPlugins::MARKETPLACE, "inline", "skills-dir", "builtin", "synced"]
                .contains(&marketplace)
        };
        let ids = wanted.enabled.keys().filter_map(|id| Some((id, id.rsplit_once('@')?)));
        let ids: Vec<_> = ids.filter(|(_, (_, marketplace))| is_theirs(marketplace)).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let mut read = |name: &str| {
            read_object(&folder.join(name), self.stamps)
                .map(|it| Value::from(it.unwrap_or_default()))
        };
        let (installed, known) =
            (read("installed_plugins.json")?, read("known_marketplaces.json")?);
        let (mut marketplaces, data) = (HashMap::new(), folder.join("data"));
        for (id, (name, marketplace)) in ids {
            let listing = marketplaces.entry(marketplace).or_insert_with(|| {
                let location = known[marketplace]["installLocation"].as_str().map(PathBuf::from);
                let cloned = || folder.join("marketplaces").join(marketplace);
                let location = location.filter(|path| path.exists()).unwrap_or_else(cloned);
                Marketplace::read(&location, self.stamps).unwrap_or_else(|error| {
                    self.problems.push(format!("A marketplace is left out: {error}."));
                    None
                })
            });
            let entry = listing.as_ref().and_then(|listing| listing.entry(name));
            let in_marketplace = || match listing.as_ref()?.source_of(entry?) {
                Ok(PluginSource::Folder(root)) if root.is_dir() => Some(root),
                _ => None,
            };
            let cached = || {
                let is_plain = is_plugin_name(name) && is_plugin_name(marketplace);
                is_plain.then(|| newest_in(&folder.join("cache").join(marketplace).join(name)))?
            };
            let (root, declared) = install_of(&installed["plugins"][id], &wanted.project).unzip();
            let Some(root) = root.or_else(cached).or_else(in_marketplace) else {
                self.problems.extend(wanted.enabled[id].then(|| {
                    format!(
                        "Plugin {id} is enabled, but Claude Code has not installed it. Install it \
                     there, or use `claudectl plugin add` and take it out of `enabledPlugins`."
                    )
                }));
                continue;
            };
            let named = || JsonObject::from_iter([("name".into(), name.into())]);
            // What was noted at the install fits its files, whatever has become of the marketplace.
            let mut entry = entry.cloned().unwrap_or_else(named);
            entry.extend(declared.and_then(Value::as_object).cloned().unwrap_or_default());
            let place = PluginPlace {
                marketplace,
                entry,
                origin: PluginOrigin::ClaudeCode,
                root: &root,
                data_folder: &data,
                project: &wanted.project,
            };
            self.add(place, true);
        }
        Ok(())
    }
}

/// Version 1 of the list has one install for each plugin, and version 2 one for each scope.
/// Returns its folder, and what its marketplace declared of it.
fn install_of<'a>(installs: &'a Value, project: &Path) -> Option<(PathBuf, &'a Value)> {
    let installs = installs.as_array().map_or(std::slice::from_ref(installs), |all| all);
    let found = installs.iter().filter_map(|install| {
        let rank = match install["projectPath"].as_str().map(Path::new) {
            Some(path) if path.starts_with(project) => 0,
            None => 1,
            Some(_) => 2,
        };
        let root = PathBuf::from(install["installPath"].as_str()?);
        (root.is_absolute() && root.is_dir())
            .then_some(((rank, root), &install["entryDeclarations"]))
    });
    found.min_by_key(|(place, _)| place.clone()).map(|((_, root), declared)| (root, declared))
}

/// The latest version in the cache that Claude Code has not marked for removal.
fn newest_in(versions: &Path) -> Option<PathBuf> {
    let versions = versions.read_dir().ok()?.flatten().map(|entry| entry.path());
    let live = versions.filter(|root| root.is_dir() && !root.join(".orphaned_at").exists());
    live.max_by_key(|root| root.metadata().and_then(|folder| folder.modified()).ok())
}
