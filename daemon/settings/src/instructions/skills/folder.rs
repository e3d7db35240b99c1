//! Reads one folder of skills or commands. What it finds is kept, without the bodies, until a file
//! in it changes.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::super::files::{ENTRIES, Problem, decode};
use super::SkillFields;
use crate::PLUGIN_MANIFEST;
use crate::stamps::{Cache, Stamps};

const SKILL_FILES: [&str; 2] = ["SKILL.md", "skill.md"];
const LIFETIME: Duration = Duration::from_secs(60);

/// Shared by all sessions.
pub struct SkillFolders(Cache<Contents>);

#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Layout {
    /// `NAME/SKILL.md`.
    Skills,
    /// The same, or one skill's own folder.
    PluginSkills,
    /// `**/NAME.md`, or one such file.
    Commands,
    /// `**/*.js`, or one such file.
    Workflows,
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) entries: Vec<Arc<Entry>>,
    pub(super) is_crowded: bool,
}

#[derive(Debug)]
pub(super) struct Entry {
    /// From its path.
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) resolved: PathBuf,
    /// The parent of `path`, with links resolved.
    pub(super) directory: PathBuf,
    pub(super) has_folder: bool,
    pub(super) is_garbled: bool,
    /// The error says why it can't be used.
    pub(super) fields: Result<Arc<SkillFields>, String>,
}

impl Default for SkillFolders {
    fn default() -> Self {
        Self(Cache::new(LIFETIME))
    }
}

impl SkillFolders {
    pub(super) fn read(&self, folder: &Path, layout: Layout) -> Arc<Contents> {
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((folder, layout));
        self.0.get(key, |stamps| {
            stamps.watch(folder);
            let mut files = match layout {
                Layout::Commands => commands_in(folder, "md", stamps),
                Layout::Workflows => commands_in(folder, "js", stamps),
                Layout::Skills | Layout::PluginSkills => skills_in(folder, layout, stamps),
            };
            let is_crowded = files.len() > ENTRIES;
            files.sort();
            let entries = files
                .into_iter()
                .take(ENTRIES)
                .filter_map(|(name, path)| Entry::read(name, path, layout).map(Arc::new));
            Contents { entries: entries.collect(), is_crowded }
        })
    }
}

impl Entry {
    /// What trusting its project would let it do.
    pub(super) fn powers(&self, fields: &SkillFields) -> Vec<String> {
        let is_plugin = self.has_folder && self.directory.join(PLUGIN_MANIFEST).exists();
        let plugin = is_plugin.then(|| "is a plugin, and may bring hooks and servers".to_owned());
        fields.powers().into_iter().chain(plugin).collect()
    }

    /// `None` for a path that events can't hold, as it is not UTF-8.
    fn read(name: String, path: PathBuf, layout: Layout) -> Option<Self> {
        let directory = path.parent()?.canonicalize().ok()?;
        let resolved = match path.is_symlink() {
            true => path.canonicalize().ok()?,
            false => directory.join(path.file_name()?),
        };
        path.to_str().and(resolved.to_str()).and(directory.to_str())?;
        let text = decode(&path, &resolved).map_err(|problem| match problem {
            Problem::Unreadable(_, cause) => cause.to_string(),
            _ => "it is not text; save it as UTF-8".to_owned(),
        });
        let is_garbled = text.as_ref().is_ok_and(|text| text.contains(char::REPLACEMENT_CHARACTER));
        let fields = text.and_then(|text| match layout {
            Layout::Workflows => SkillFields::of_workflow(&text).map(Arc::new),
            _ => Ok(Arc::new(SkillFields::split(&text)?.0)),
        });
        let declared = fields.iter().filter(|it| it.is_workflow).find_map(|it| it.name.clone());
        let has_folder = matches!(layout, Layout::Skills | Layout::PluginSkills);
        let name = declared.unwrap_or(name);
        Some(Self { name, path, resolved, directory, has_folder, is_garbled, fields })
    }
}

fn skills_in(folder: &Path, layout: Layout, stamps: &mut Stamps) -> Vec<(String, PathBuf)> {
    let mut skill_in = |folder: &Path| {
        let name = folder.file_name()?.to_str()?;
        let mut files = SKILL_FILES.iter().map(|file| folder.join(file));
        Some((name.to_owned(), files.find(|file| stamps.watch(file))?))
    };
    if layout == Layout::PluginSkills
        && !folder.ends_with("skills")
        && let Some(only) = skill_in(folder)
    {
        return vec![only];
    }
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.take(2 * ENTRIES).filter_map(|entry| skill_in(&entry.path())).collect()
}

/// `git/sync.md` is `git:sync`.
fn commands_in(top: &Path, extension: &str, stamps: &mut Stamps) -> Vec<(String, PathBuf)> {
    let mut walk = ignore::WalkBuilder::new(top);
    walk.standard_filters(false).hidden(true).follow_links(true);
    let base = if top.is_dir() { top } else { top.parent().unwrap_or(top) };
    let files = walk.build().flatten().take(2 * ENTRIES).filter_map(|entry| {
        let (path, is_folder) = (entry.path(), entry.file_type()?.is_dir());
        let is_command = path.extension().is_some_and(|end| end.eq_ignore_ascii_case(extension));
        let exists = (is_folder || is_command) && stamps.watch(path);
        if is_folder || !exists {
            return None;
        }
        let name = path.strip_prefix(base).ok()?.with_extension("").to_str()?.replace('/', ":");
        Some((name.trim_end_matches(":SKILL").to_owned(), entry.into_path()))
    });
    files.collect()
}
