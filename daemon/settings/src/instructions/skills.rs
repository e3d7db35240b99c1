//! Skills and commands: where they are, and which one of a name holds.

mod fields;
mod folder;
mod template;
mod workflow;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use clauded_proto::{InstructionKind, Layer, SkillInfo, SkillSource, one_line};

pub use self::fields::SkillFields;
pub use self::folder::SkillFolders;
use self::folder::{Entry, Layout};
pub use self::template::{Piece, pieces};
pub use self::workflow::{is_workflow_name, workflow_name};
use super::files::{Files, Owner, Problem, Surroundings, decode};
use super::patterns::Scope;
use super::styles::folders;
use crate::{Plugin, PluginFiles};

const BUNDLED: [(&str, &str); 4] = [
    ("commit", include_str!("../../config/skills/commit.md")),
    ("review", include_str!("../../config/skills/review.md")),
    ("simplify", include_str!("../../config/skills/simplify.md")),
    ("statusline", include_str!("../../config/skills/statusline.md")),
];
const DEEP_RESEARCH: &str = include_str!("../../config/workflows/deep-research.js");
const NAME_CHARS: usize = 100;

#[derive(Debug, Default)]
pub struct Skills {
    /// By name.
    pub all: BTreeMap<String, Skill>,
    /// Those that can't be used, each with the cause. No weaker one stands in.
    pub broken: BTreeMap<String, String>,
    /// For the user.
    pub problems: Vec<String>,
    /// For a trust prompt.
    pub powers: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Skill {
    pub name: String,
    pub source: SkillSource,
    /// As they were when its folder was read. [`Skill::load`] gives them with the body.
    pub fields: Arc<SkillFields>,
    pub plugin: Option<Arc<Plugin>>,
    /// The project that must be trusted before it may do more than give text and restrictions.
    pub project: Option<PathBuf>,
    pub is_distrusted: bool,
    pub is_for_user: bool,
    pub is_for_model: bool,
    pub is_named_only: bool,
    /// It has `paths`, and no touched file matches.
    pub is_waiting: bool,
    /// The subdirectory that it belongs to, from the project's root.
    pub within: Option<PathBuf>,
    file: Option<Arc<Entry>>,
}

/// One folder of skills or commands.
#[derive(Clone, Copy)]
struct Place<'a> {
    source: SkillSource,
    owner: Owner<'a>,
    plugin: Option<&'a Arc<Plugin>>,
    is_nested: bool,
}

struct Search<'a> {
    files: Files<'a>,
    cache: &'a SkillFolders,
    touched: &'a BTreeSet<PathBuf>,
    found: Skills,
}

impl Skills {
    /// `touched` files, whose links are resolved, bring the skills of their directories.
    pub fn load(
        around: &Surroundings<'_>,
        cache: &SkillFolders,
        touched: &BTreeSet<PathBuf>,
    ) -> Self {
        let mut search =
            Search { files: Files::new(around), cache, touched, found: Self::default() };
        if around.settings.flag("disableBundledSkills") != Some(true) {
            search.add_bundled();
        }
        around.settings.plugins.iter().for_each(|plugin| search.add_plugin(plugin));
        let uses_project = around.sources.uses(Layer::Project);
        for directory in around.added.iter().filter(|_| uses_project) {
            search.add_directory(directory, Owner::new(InstructionKind::Added, directory), false);
        }
        // A cloned repository can't put its own skill in the place of one of the user's.
        let mut own = folders(&search.files);
        own.sort_by_key(|(_, owner)| owner.kind == InstructionKind::User);
        own.iter().for_each(|(folder, owner)| search.add_claude_folder(folder, *owner, false));
        for managed in around.managed.iter().filter(|folder| folder.is_dir()) {
            let owner = Owner::new(InstructionKind::Managed, managed);
            search.add_claude_folder(&managed.join(".claude"), owner, false);
        }
        for (directory, owner) in
            around.subdirectories(touched).into_iter().filter(|_| uses_project)
        {
            search.add_directory(directory, owner, true);
        }
        search.finish()
    }

    /// By its name, or else by the short name that only it has.
    pub fn find(&self, name: &str) -> Option<&Skill> {
        let mut short = self.all.values().filter(|skill| {
            skill.name.rsplit(':').next() == Some(name)
                || skill.fields.name.as_deref() == Some(name)
        });
        let only = || short.next().filter(|_| short.next().is_none());
        self.all.get(name).or_else(only).filter(|_| !self.broken.contains_key(name))
    }

    /// Takes one out for a cause that only the caller can see.
    pub fn reject(&mut self, name: &str, cause: String) {
        if let Some(file) = self.all.remove(name).and_then(|skill| skill.file) {
            let problem = Problem::Skill(file.path.clone(), cause).to_string();
            self.problems.push(format!("{}{problem}", super::files::PROBLEM_PREFIX));
            self.broken.insert(name.to_owned(), problem);
        }
    }
}

impl Skill {
    /// Reads the file anew, so that the restrictions and the body are of one version.
    pub fn load(&self) -> Result<(SkillFields, String), String> {
        let text = self.text()?;
        if self.fields.is_workflow {
            let fields = SkillFields::of_workflow(&text)?;
            let body = workflow::body(&self.name, &fields.description);
            return Ok((fields, body));
        }
        let (fields, body) = SkillFields::split(&text)?;
        Ok((fields, body.trim().to_owned()))
    }

    /// All of its file.
    pub fn text(&self) -> Result<String, String> {
        Ok(match &self.file {
            Some(file) => decode(&file.path, &file.resolved).map_err(|it| it.to_string())?,
            None if self.fields.is_workflow => DEEP_RESEARCH.to_owned(),
            None => BUNDLED.iter().find(|it| it.0 == self.name).map_or("", |it| it.1).to_owned(),
        })
    }

    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| &*file.path)
    }

    /// The folder that its file is in, with links resolved.
    pub fn directory(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| &*file.directory)
    }

    /// The folder whose files belong to it. A command has none, unless it is a plugin's.
    pub fn resources(&self) -> Option<&Path> {
        let own = self.directory().filter(|_| self.file.as_ref().is_some_and(|it| it.has_folder));
        let root = self.plugin.as_ref().map(|plugin| &*plugin.root);
        root.filter(|root| own.is_none_or(|own| own.starts_with(root))).or(own)
    }

    pub fn about(&self) -> SkillInfo {
        SkillInfo {
            name: self.name.clone(),
            description: self.fields.description.clone(),
            argument_hint: self.fields.argument_hint.clone(),
            source: self.source,
            path: self.path().map(Path::to_owned),
            paths: self.fields.paths.clone(),
            user_invocable: self.is_for_user,
            model_invocable: self.is_for_model,
            withheld: if self.is_distrusted { self.fields.powers() } else { Vec::new() },
        }
    }

    fn new(name: String, source: SkillSource, fields: Arc<SkillFields>) -> Self {
        Self {
            name,
            source,
            plugin: None,
            project: None,
            is_distrusted: false,
            is_for_user: fields.is_for_user,
            is_for_model: fields.is_for_model,
            is_named_only: false,
            is_waiting: false,
            within: None,
            file: None,
            fields,
        }
    }
}

impl<'a> Search<'a> {
    fn add_bundled(&mut self) {
        static SKILLS: LazyLock<Vec<Skill>> = LazyLock::new(|| {
            let skills = BUNDLED.iter().filter_map(|(name, text)| {
                let fields = Arc::new(SkillFields::split(text).ok()?.0);
                Some(Skill::new((*name).into(), SkillSource::Bundled, fields))
            });
            // The Workflow tool's description names it, so the listing of skills need not.
            let workflow = SkillFields::of_workflow(DEEP_RESEARCH).ok().and_then(|fields| {
                let skill = Skill::new(fields.name.clone()?, SkillSource::Bundled, fields.into());
                Some(Skill { is_for_model: false, ..skill })
            });
            skills.chain(workflow).collect()
        });
        self.found.all.extend(SKILLS.iter().map(|skill| (skill.name.clone(), skill.clone())));
    }

    fn add_plugin(&mut self, plugin: &Arc<Plugin>) {
        let owner = Owner::new(InstructionKind::User, &plugin.root);
        let place =
            Place { source: SkillSource::Plugin, owner, plugin: Some(plugin), is_nested: false };
        folders_of(plugin).for_each(|(folder, layout)| self.add_folder(folder, layout, place));
    }

    fn add_directory(&mut self, directory: &Path, owner: Owner<'_>, is_nested: bool) {
        if let Some(folder) = self.files.claude_folder(directory) {
            self.add_claude_folder(&folder, owner, is_nested);
        }
    }

    fn add_claude_folder(&mut self, folder: &Path, owner: Owner<'_>, is_nested: bool) {
        let source = match owner.kind {
            InstructionKind::Managed => SkillSource::Managed,
            InstructionKind::User => SkillSource::User,
            InstructionKind::Added => SkillSource::Added,
            InstructionKind::Project | InstructionKind::Local => SkillSource::Project,
        };
        let place = Place { source, owner, plugin: None, is_nested };
        if !is_nested {
            self.add_folder(&folder.join("workflows"), Layout::Workflows, place);
            self.add_folder(&folder.join("commands"), Layout::Commands, place);
        }
        self.add_folder(&folder.join("skills"), Layout::Skills, place);
    }

    fn add_folder(&mut self, folder: &Path, layout: Layout, place: Place<'_>) {
        let Some(resolved) = self.files.resolve(folder) else { return };
        if let Err(problem) = self.files.admit(folder, &resolved, place.owner, None) {
            return self.files.report(problem);
        }
        let contents = self.cache.read(folder, layout);
        if contents.is_crowded {
            self.files.report(Problem::Crowded(folder.into()));
        }
        let around = self.files.surroundings;
        let is_projects = matches!(place.source, SkillSource::Project | SkillSource::Added);
        let trust = is_projects.then(|| around.trust_of(place.owner));
        for entry in &contents.entries {
            let name = self.name_of(entry, place);
            // A rule that the user wrote for the built-in workflow would allow this one unseen.
            if layout == Layout::Workflows
                && trust.is_some_and(|it| !it.1)
                && workflow_name(DEEP_RESEARCH).as_ref() == Some(&name)
            {
                let cause = "only a trusted project may replace a built-in workflow".to_owned();
                self.files.report(Problem::Skill(entry.path.clone(), cause));
                continue;
            }
            match self.admitted(entry, &name, place) {
                Ok(skill) => {
                    if trust.is_some_and(|(project, _)| project == around.settings.project) {
                        let powers = entry.powers(&skill.fields).into_iter();
                        self.found.powers.extend(powers.map(|it| format!("/{name} {it}")));
                    }
                    let project = trust.map(|(project, _)| project.to_owned());
                    let is_distrusted = trust.is_some_and(|(_, is_trusted)| !is_trusted);
                    self.found.broken.remove(&name);
                    self.found.all.insert(name, Skill { project, is_distrusted, ..skill });
                }
                Err(problem) => {
                    self.found.all.remove(&name);
                    self.found.broken.insert(name, problem.to_string());
                    self.files.report(problem);
                }
            }
        }
    }

    fn name_of(&self, entry: &Entry, place: Place<'_>) -> String {
        let name = place.plugin.map_or_else(|| entry.name.clone(), |it| name_in(it, entry));
        let is_taken = self.found.all.contains_key(&name) || self.found.broken.contains_key(&name);
        let name = match self.within(place).filter(|_| is_taken) {
            Some(directory) => format!("{}:{name}", directory.display()),
            None => name,
        };
        one_line(&name, NAME_CHARS).replace(' ', "-")
    }

    fn within(&self, place: Place<'_>) -> Option<PathBuf> {
        let (directory, project) =
            (place.owner.directory, &self.files.surroundings.settings.project);
        place.is_nested.then(|| directory.strip_prefix(project).unwrap_or(directory).to_owned())
    }

    fn admitted(
        &mut self,
        entry: &Arc<Entry>,
        name: &str,
        place: Place<'_>,
    ) -> Result<Skill, Problem> {
        let path = &entry.path;
        self.files.admit(path, &entry.resolved, place.owner, None)?;
        if entry.resolved.parent() != Some(&entry.directory) {
            self.files.admit(path, &entry.directory, place.owner, None)?;
        }
        let fields = entry.fields.clone().map_err(|cause| Problem::Skill(path.clone(), cause))?;
        if entry.is_garbled {
            self.files.report(Problem::Garbled(path.clone()));
        }
        let is_waiting = entry.has_folder && !fields.paths.is_empty() && {
            let base = match place.source {
                SkillSource::Project | SkillSource::Added => place.owner.directory,
                _ => &self.files.surroundings.settings.project,
            };
            let scope = Scope::new(base, &fields.paths);
            !scope.map_err(|cause| Problem::Paths(path.clone(), cause))?.covers_any(self.touched)
        };
        Ok(Skill {
            plugin: place.plugin.cloned(),
            is_waiting,
            within: self.within(place),
            file: Some(Arc::clone(entry)),
            ..Skill::new(name.to_owned(), place.source, fields)
        })
    }

    fn finish(self) -> Skills {
        let Self { files, mut found, .. } = self;
        // A file that is reached twice, as through a link, keeps the name of its strongest source.
        let mut reached: Vec<_> = found.all.values().filter(|skill| skill.file.is_some()).collect();
        reached.sort_by_key(|skill| std::cmp::Reverse(skill.source as u8));
        let mut seen = HashSet::new();
        reached.retain(|skill| {
            let is_new = seen.insert(skill.file.as_ref().map(|file| &file.resolved));
            !is_new && skill.file.as_ref().is_some_and(|file| file.has_folder)
        });
        for name in reached.into_iter().map(|skill| skill.name.clone()).collect::<Vec<_>>() {
            found.all.remove(&name);
        }

        if files.surroundings.settings.flag("disableWorkflows") == Some(true) {
            found.all.retain(|_, skill| !skill.fields.is_workflow);
        }
        for (name, state) in files.surroundings.settings.map("skillOverrides") {
            let Some(skill) = found.all.get_mut(name) else { continue };
            match state {
                "name-only" => skill.is_named_only = true,
                "user-invocable-only" => skill.is_for_model = false,
                "off" => (skill.is_for_model, skill.is_for_user) = (false, false),
                _ => {}
            }
        }
        let (problems, powers) = files.finish();
        found.powers.extend(powers);
        Skills { problems, ..found }
    }
}

/// For a plugin that no session need have: each name, with its fields or why it can't be used.
pub fn plugin_skills(plugin: &Plugin) -> BTreeMap<String, Result<Arc<SkillFields>, String>> {
    let cache = SkillFolders::default();
    let folders: Vec<_> =
        folders_of(plugin).map(|(path, layout)| cache.read(path, layout)).collect();
    let entries = folders.iter().flat_map(|contents| &contents.entries);
    entries.map(|entry| (name_in(plugin, entry), entry.fields.clone())).collect()
}

/// The weakest first.
fn folders_of(plugin: &Plugin) -> impl Iterator<Item = (&Path, Layout)> {
    let workflows = plugin.paths(PluginFiles::Workflows).map(|path| (path, Layout::Workflows));
    let commands = plugin.paths(PluginFiles::Commands).map(|path| (path, Layout::Commands));
    let skills = plugin.paths(PluginFiles::Skills).map(|path| (path, Layout::PluginSkills));
    workflows.chain(commands).chain(skills)
}

fn name_in(plugin: &Plugin, entry: &Entry) -> String {
    let declared = entry.fields.as_ref().ok().and_then(|fields| fields.name.as_deref());
    // The root folder of an installed plugin is named after its version.
    let by_place =
        if entry.directory == plugin.root && entry.has_folder { &plugin.name } else { &entry.name };
    let (own, prefix) =
        (declared.filter(|_| entry.has_folder).unwrap_or(by_place), format!("{}:", plugin.name));
    format!("{prefix}{}", own.strip_prefix(&prefix).unwrap_or(own))
}
