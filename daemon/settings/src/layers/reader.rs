//! Finds and reads a session's settings files. They are read again for each use, which takes
//! microseconds, needs no watcher, and can't miss a change.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use clauded_proto::{Env, Home, Layer};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{Document, Entry};
use super::merged::is_projects;
use crate::plugins::{Plugins, Wanted};
use crate::stamps::Cache;
use crate::text::{MOST_MIB, read_exact_text};
use crate::{PluginJson, SettingsError, host_checkout, project_root};

#[cfg(target_os = "macos")]
const MANAGED_FOLDER: &str = "/Library/Application Support/ClaudeCode";
#[cfg(not(target_os = "macos"))]
const MANAGED_FOLDER: &str = "/etc/claude-code";
const PROJECT_FILES: [(Layer, &str); 2] =
    [(Layer::Project, ".claude/settings.json"), (Layer::Local, ".claude/settings.local.json")];
/// A manifest that turns up in a skill's folder changes no stamp.
const PLUGINS_LIFETIME: Duration = Duration::from_secs(3);
/// All that a plugin's own settings may set.
const PLUGIN_KEYS: [&str; 1] = ["agent"];
/// Past this many, the files that were longest unused are forgotten.
const REMEMBERED_FILES: usize = 512;

/// Where a session's settings come from. It is stored with the session.
#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Sources {
    pub home: Option<PathBuf>,
    pub user_folder: Option<PathBuf>,
    /// Of user, project and local. `None` is all three. Naming `project` also trusts it.
    pub layers: Option<Vec<Layer>>,
    pub flag: Option<FlagSettings>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugin_dirs: Vec<PathBuf>,
    /// Nothing is picked up from the user's or the project's folders but settings and agent types.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare: bool,
}

#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlagSettings {
    File(PathBuf),
    Json(String),
}

/// A value that comes from a parameter and not from a file.
#[derive(Debug, Clone, Hash)]
pub struct Given {
    pub layer: Layer,
    pub key: &'static str,
    pub value: String,
    /// That of the skill that gave it.
    pub file: Option<PathBuf>,
}

/// What to do about a file that can't be read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnBroken {
    /// For a new session.
    Fail,
    /// For a session that may have used it. It fails too if no good version is remembered.
    UseLastGood,
    /// Only for showing settings.
    Skip,
}

pub struct SettingsReader {
    /// The weakest first.
    managed_folders: Vec<PathBuf>,
    hasher: RandomState,
    last_good: Mutex<Memory>,
    daemon_home: Option<Home>,
    plugins: Cache<Plugins>,
}

/// The files as they are now, not yet merged.
pub struct Reading {
    /// Equal for two readings only if they would merge to the same settings.
    pub fingerprint: u64,
    pub(super) is_trusted: bool,
    pub(super) is_bare: bool,
    pub(super) project: PathBuf,
    pub(super) host: Option<PathBuf>,
    pub(super) home: Option<PathBuf>,
    /// The weakest first.
    pub(super) parts: Vec<Part>,
    /// All that could hold settings, whether or not they exist.
    pub(super) files: Vec<PathBuf>,
    pub(super) problems: Vec<String>,
    pub(super) plugins: Arc<Plugins>,
}

pub(super) struct Part {
    pub(super) layer: Layer,
    pub(super) file: Option<PathBuf>,
    /// What its paths are relative to.
    pub(super) root: PathBuf,
    pub(super) document: Arc<Document>,
}

#[derive(Default)]
struct Memory {
    files: HashMap<PathBuf, Remembered>,
    uses: u64,
}

struct Remembered {
    hash: u64,
    document: Arc<Document>,
    last_use: u64,
}

impl Sources {
    pub fn new(env: &Env) -> Self {
        let variable = |name| env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = variable("HOME");
        let user_folder =
            variable("CLAUDE_CONFIG_DIR").or_else(|| Some(home.as_ref()?.join(".claude")));
        Self { home, user_folder, ..Self::default() }
    }

    /// The file that a rule is saved to. A worktree may go, so it uses its main checkout's.
    pub fn file_of(&self, layer: Layer, cwd: &Path) -> Option<PathBuf> {
        if layer == Layer::User {
            return Some(self.user_folder.as_ref()?.join("settings.json"));
        }
        let (_, name) = PROJECT_FILES.iter().find(|(known, _)| *known == layer)?;
        let directories = self.directories(cwd);
        let directories = in_host(&directories)
            .unwrap_or_else(|| directories.iter().map(PathBuf::from).collect());
        let nearest = directories.iter().rfind(|directory| directory.join(".claude").is_dir());
        Some(nearest.or(directories.first())?.join(name))
    }

    pub fn uses(&self, layer: Layer) -> bool {
        self.layers.as_ref().is_none_or(|layers| layers.contains(&layer))
    }

    /// From the project's root down, so that its deny rules hold in every subdirectory.
    pub(crate) fn directories<'a>(&self, cwd: &'a Path) -> Vec<&'a Path> {
        let root = project_root(cwd, self.home.as_deref());
        let mut directories: Vec<_> =
            cwd.ancestors().take_while(|dir| dir.starts_with(root)).collect();
        directories.reverse();
        directories
    }
}

impl SettingsReader {
    /// `extra_managed` adds to the system's policy, and can't lift any of it.
    pub fn new(extra_managed: Option<PathBuf>) -> Self {
        let managed_folders = extra_managed.into_iter().chain([MANAGED_FOLDER.into()]).collect();
        Self {
            managed_folders,
            hasher: RandomState::new(),
            last_good: Mutex::default(),
            daemon_home: None,
            plugins: Cache::new(PLUGINS_LIFETIME),
        }
    }

    /// Also finds the plugins that are installed there.
    pub fn with_plugins_of(self, home: Home) -> Self {
        Self { daemon_home: Some(home), ..self }
    }

    /// The weakest first.
    pub fn managed_folders(&self) -> &[PathBuf] {
        &self.managed_folders
    }

    /// `cwd` has its links resolved. `is_trusted` is asked about the project's root.
    pub fn read(
        &self,
        sources: &Sources,
        cwd: &Path,
        given: &[Given],
        is_trusted: impl FnOnce(&Path) -> bool,
        on_broken: OnBroken,
    ) -> Result<Reading, SettingsError> {
        let directories = sources.directories(cwd);
        let project = directories.first().copied().unwrap_or(cwd).to_owned();
        let is_named =
            sources.layers.as_ref().is_some_and(|layers| layers.contains(&Layer::Project));
        let host = host_checkout(&project).map(Path::to_owned);
        let is_trusted = is_named || is_trusted(host.as_ref().unwrap_or(&project));

        let (mut parts, mut files, mut problems, mut hashes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (layer, file, root) in self.candidates(sources, cwd, &directories)? {
            let (found, problem) = self.read_file(&file, layer == Layer::Flag, on_broken)?;
            problems.extend(problem);
            let hash = found.as_ref().map(|(hash, _)| *hash);
            // A worktree's file that equals its main checkout's must not count twice.
            let is_repeat = host.is_some()
                && hashes.last() == Some(&hash)
                && parts.last().is_some_and(|last: &Part| last.layer == layer && last.root == root);
            hashes.push(hash);
            let found = found.filter(|_| !is_repeat);
            parts.extend(found.map(|(_, document)| Part {
                layer,
                file: Some(file.clone()),
                root,
                document,
            }));
            files.push(file);
        }
        let mut push = |layer, file, document| {
            parts.push(Part { layer, file, root: cwd.to_owned(), document: Arc::new(document) });
        };
        if let Some(FlagSettings::Json(json)) = &sources.flag {
            let invalid = |cause| SettingsError::Invalid { path: "--settings".into(), cause };
            push(Layer::Flag, None, Document::parse(json).map_err(invalid)?);
        }
        for group in given.chunk_by(|a, b| (a.layer, &a.file) == (b.layer, &b.file)) {
            let entry = |given: &Given| Entry {
                key: given.key.into(),
                value: Value::from(&*given.value),
                is_item: false,
                line: None,
            };
            push(
                group[0].layer,
                group[0].file.clone(),
                Document { entries: group.iter().map(entry).collect() },
            );
        }
        parts.sort_by_key(|part| part.layer);

        let trusted = if is_trusted { &directories[..] } else { &[] };
        let plugins = self.plugins(sources, &project, trusted, &parts);
        parts.splice(..0, plugin_defaults(&plugins));

        let read = (&files, hashes, &problems, plugins.fingerprint);
        let fingerprint = self.hasher.hash_one((sources, cwd, given, is_trusted, read));
        Ok(Reading {
            fingerprint,
            is_bare: sources.is_bare,
            is_trusted,
            project,
            host,
            home: sources.home.clone(),
            parts,
            files,
            problems,
            plugins,
        })
    }

    /// `trusted` is the project's directories, or none of them.
    fn plugins(
        &self,
        sources: &Sources,
        project: &Path,
        trusted: &[&Path],
        parts: &[Part],
    ) -> Arc<Plugins> {
        let mut wanted = Wanted::new(sources, project, trusted);
        for part in parts.iter().filter(|part| !is_projects(part.layer) || !trusted.is_empty()) {
            for items in part.document.entries.chunk_by(|a, b| b.is_item && a.key == b.key) {
                let values = items.iter().map(|item| &item.value);
                wanted.take(&items[0].key, values, part.layer == Layer::Project);
            }
        }
        let find = |stamps: &mut _| wanted.find(self.daemon_home.as_ref(), stamps);
        self.plugins.get(self.hasher.hash_one(&wanted), find)
    }

    /// Each file with its layer and the root of its paths.
    fn candidates(
        &self,
        sources: &Sources,
        cwd: &Path,
        directories: &[&Path],
    ) -> Result<Vec<(Layer, PathBuf, PathBuf)>, SettingsError> {
        let mut files = Vec::new();
        let user_file = sources.file_of(Layer::User, cwd);
        files.extend(
            user_file
                .clone()
                .zip(sources.user_folder.clone())
                .map(|(file, root)| (Layer::User, file, root)),
        );
        let hosts = in_host(directories).unwrap_or_default();
        for (layer, name) in PROJECT_FILES {
            // A worktree lacks what is not committed. Its main checkout's files stand for its own.
            let found = directories.iter().enumerate().flat_map(|(index, root)| {
                let folders = hosts.get(index).map(PathBuf::as_path).into_iter().chain([*root]);
                folders.map(move |folder| (layer, folder.join(name), root.to_path_buf()))
            });
            // In the home directory, the project's file is the user's own.
            files.extend(found.filter(|(_, file, _)| Some(file) != user_file.as_ref()));
        }
        files.retain(|(layer, ..)| sources.uses(*layer));
        if let Some(FlagSettings::File(file)) = &sources.flag {
            files.push((Layer::Flag, file.clone(), file.parent().unwrap_or(cwd).to_owned()));
        }
        for folder in &self.managed_folders {
            let managed =
                [folder.join("managed-settings.json")].into_iter().chain(drop_ins(folder)?);
            files.extend(managed.map(|file| (Layer::Managed, file, cwd.to_owned())));
        }
        Ok(files)
    }

    /// The document with its hash, and what to tell the user.
    #[expect(clippy::type_complexity, reason = "it has one caller, which takes it apart")]
    fn read_file(
        &self,
        path: &Path,
        must_exist: bool,
        on_broken: OnBroken,
    ) -> Result<(Option<(u64, Arc<Document>)>, Option<String>), SettingsError> {
        // Most are not there, and this runs twice a step.
        let is_there = path.symlink_metadata().map_err(|error| error.kind());
        let text = match is_there {
            Err(io::ErrorKind::NotFound) => Ok(None),
            _ => read_exact_text(path, MOST_MIB),
        };
        let mut memory = self.last_good.lock().unwrap_or_else(PoisonError::into_inner);
        let last_good = memory.recall(path);
        let invalid =
            |cause: &str| SettingsError::Invalid { path: path.to_owned(), cause: cause.to_owned() };
        let error = match text {
            // A link whose target has gone is a file that can't be read, and not one that was removed.
            Ok(None) if must_exist || is_there.is_ok_and(|it| it.is_symlink()) => {
                invalid("there is no such file")
            }
            Ok(None) => {
                memory.files.remove(path);
                return Ok((None, None));
            }
            // Editors empty a file before they write it.
            Ok(Some(text))
                if text.is_empty() && last_good.is_some() && on_broken == OnBroken::UseLastGood =>
            {
                return Ok((last_good, None));
            }
            Ok(Some(text)) => {
                let hash = self.hasher.hash_one(&text);
                if last_good.as_ref().is_some_and(|(known, _)| *known == hash) {
                    return Ok((last_good, None));
                }
                match Document::parse(&text) {
                    Ok(document) => return Ok((Some(memory.keep(path, hash, document)), None)),
                    Err(cause) => invalid(&cause),
                }
            }
            Err(error) => error,
        };
        match (on_broken, last_good) {
            (OnBroken::Skip, _) => Ok((None, Some(error.to_string()))),
            (OnBroken::UseLastGood, Some(last_good)) => Ok((
                Some(last_good),
                Some(format!("{error}. Its last good settings stay in force.")),
            )),
            (OnBroken::Fail | OnBroken::UseLastGood, _) => Err(error),
        }
    }
}

impl Memory {
    fn recall(&mut self, path: &Path) -> Option<(u64, Arc<Document>)> {
        self.uses += 1;
        let remembered = self.files.get_mut(path)?;
        remembered.last_use = self.uses;
        Some((remembered.hash, Arc::clone(&remembered.document)))
    }

    fn keep(&mut self, path: &Path, hash: u64, document: Document) -> (u64, Arc<Document>) {
        if self.files.len() >= REMEMBERED_FILES {
            let oldest = self.files.values().map(|file| file.last_use).min();
            self.files.retain(|_, file| Some(file.last_use) != oldest);
        }
        let document = Arc::new(document);
        let remembered = Remembered { hash, document: Arc::clone(&document), last_use: self.uses };
        self.files.insert(path.to_owned(), remembered);
        (hash, document)
    }
}

/// They count as the user's, and are weaker than the user's own file.
fn plugin_defaults(plugins: &Plugins) -> Vec<Part> {
    let configs = plugins.all.iter().flat_map(|plugin| {
        let configs: Vec<_> = plugin.json(PluginJson::Settings).collect();
        configs.into_iter().rev().map(move |config| (plugin, config))
    });
    let parts = configs.map(|(plugin, config)| {
        let entries = PLUGIN_KEYS.iter().filter_map(|key| {
            let value = config.entries.get(*key)?.clone();
            Some(Entry { key: (*key).into(), value, is_item: false, line: None })
        });
        let (file, root) = (Some(config.file.clone()), plugin.root.clone());
        let document = Arc::new(Document { entries: entries.collect() });
        Part { layer: Layer::User, file, root, document }
    });
    parts.collect()
}

/// The same directories in the main checkout, if the first is the root of one of its worktrees.
fn in_host(directories: &[&Path]) -> Option<Vec<PathBuf>> {
    let root = directories.first()?;
    let host = host_checkout(root)?;
    let moved = |path: &&Path| Some(host.iter().chain(path.strip_prefix(root).ok()?).collect());
    directories.iter().map(moved).collect()
}

/// In the order of their names.
fn drop_ins(folder: &Path) -> Result<Vec<PathBuf>, SettingsError> {
    let path = folder.join("managed-settings.d");
    let listed = std::fs::read_dir(&path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = match listed {
        Ok(files) => files,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        Err(source) => return Err(SettingsError::File { path, source }),
    };
    let is_hidden = |file: &Path| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    files.retain(|file| {
        file.extension().is_some_and(|extension| extension == "json") && !is_hidden(file)
    });
    files.sort();
    Ok(files)
}
