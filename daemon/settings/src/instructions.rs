//! Which instruction files a session has, and in what order: CLAUDE.md, AGENTS.md and rules, with
//! what they import. Only named places are looked at, so the size of a project costs nothing.

mod agents;
mod files;
mod patterns;
mod skills;
mod styles;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use clauded_proto::{InstructionFile, InstructionKind, Layer, Loaded};

pub use self::agents::{AgentDefinition, AgentDefinitions};
use self::files::{Files, Owner, Problem, Text};
pub use self::files::{Surroundings, is_instruction_problem};
use self::patterns::{Exclusions, Scope};
pub use self::skills::{
    Piece, Skill, SkillFields, SkillFolders, Skills, is_workflow_name, pieces, plugin_skills,
    workflow_name,
};
pub use self::styles::{Style, Styles};
use crate::markdown::{Reference, references, without_comments};
use crate::{Frontmatter, FrontmatterError};

const CLAUDE_FILES: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];
const IMPORT_DEPTH: usize = 5;
/// For each file. Each costs a look at the disk.
const REFERENCES: usize = 1000;
/// About a third of a common context window.
const TOTAL_BYTES: usize = 256 << 10;
const TOTAL_FILES: usize = 200;

#[derive(Debug, Default)]
pub struct Instructions {
    /// The nearer comes later, and an import before its importer.
    pub files: Vec<Instruction>,
    /// For the user: what was left out, and why.
    pub problems: Vec<String>,
    /// For a trust prompt: the imports and links that lead out of the project.
    pub powers: Vec<String>,
}

#[derive(Debug)]
pub struct Instruction {
    pub about: InstructionFile,
    /// With links resolved.
    pub resolved: PathBuf,
    pub text: String,
}

impl Instructions {
    /// Those for the start, and then those for the `touched` files, whose links are resolved.
    pub fn load(surroundings: &Surroundings<'_>, touched: &BTreeSet<PathBuf>) -> Self {
        let mut chain = Chain::start(surroundings);
        chain.add_rules_for(touched);
        for (directory, owner) in surroundings.subdirectories(touched) {
            chain.add_directory(directory, owner);
            chain.add_rules_for(touched);
        }
        chain.finish()
    }

    /// Those for the start, and then every rule that waits for a file.
    pub fn list(surroundings: &Surroundings<'_>) -> Self {
        let mut chain = Chain::start(surroundings);
        let used_at_start = chain.used;
        for (_, rule) in std::mem::take(&mut chain.waiting) {
            chain.used = used_at_start;
            chain.add(rule);
        }
        chain.finish()
    }
}

impl<'a> Surroundings<'a> {
    /// Those on the way to a touched file that the start has not covered, the outermost first.
    fn subdirectories(&self, touched: &'a BTreeSet<PathBuf>) -> Vec<(&'a Path, Owner<'a>)> {
        let directories: BTreeSet<_> =
            touched.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        let below = directories.into_iter().filter(|directory| !self.cwd.starts_with(directory));
        let owned = below.filter_map(|directory| {
            if directory.starts_with(&self.settings.project) {
                return Some((directory, Owner::new(InstructionKind::Project, directory)));
            }
            let is_around = |added: &&PathBuf| directory.starts_with(added) && directory != *added;
            Some((
                directory,
                Owner::new(InstructionKind::Added, self.added.iter().find(is_around)?),
            ))
        });
        owned.collect()
    }
}

struct Chain<'a> {
    files: Files<'a>,
    exclusions: Exclusions,
    /// No CLAUDE.md lies in or above the session's directory.
    reads_agents_md: bool,
    loaded: Loaded,
    found: Vec<Instruction>,
    /// Resolved paths.
    taken: HashSet<PathBuf>,
    /// The resolved paths of the files whose imports are being followed.
    importers: Vec<PathBuf>,
    /// Rules that are only for some files.
    waiting: Vec<(Scope, Source<'a>)>,
    /// Files and bytes.
    used: (usize, usize),
}

/// A file that has been read, and whose imports have not.
struct Source<'a> {
    owner: Owner<'a>,
    file: Text,
    paths: Vec<String>,
    imported_by: Option<PathBuf>,
}

impl<'a> Chain<'a> {
    fn start(surroundings: &'a Surroundings<'a>) -> Self {
        let mut files = Files::new(surroundings);
        let above = || surroundings.cwd.ancestors();
        let mut chain = Self {
            exclusions: Exclusions::new(surroundings, |problem| files.report(problem)),
            reads_agents_md: above().all(|directory| files.claude_files(directory).is_empty()),
            files,
            loaded: Loaded::AtStart,
            found: Vec::new(),
            taken: HashSet::new(),
            importers: Vec::new(),
            waiting: Vec::new(),
            used: (0, 0),
        };
        let managed =
            surroundings.managed.iter().map(|folder| (InstructionKind::Managed, &**folder));
        let user = surroundings.user_folder().map(|folder| (InstructionKind::User, folder));
        for (kind, folder) in managed.chain(user) {
            let owner = Owner::new(kind, folder);
            chain.add_file(&folder.join("CLAUDE.md"), owner);
            chain.add_rules(&folder.join("rules"), &surroundings.settings.project, owner);
        }
        for directory in above().collect::<Vec<_>>().into_iter().rev() {
            chain.add_directory(directory, Owner::new(InstructionKind::Project, directory));
        }
        for directory in surroundings.added {
            chain.add_directory(directory, Owner::new(InstructionKind::Added, directory));
        }
        chain.loaded = Loaded::OnTouch;
        chain
    }

    fn finish(self) -> Instructions {
        let (problems, powers) = self.files.finish();
        Instructions { files: self.found, problems, powers }
    }

    fn add_directory(&mut self, directory: &Path, owner: Owner<'a>) {
        let sources = self.files.surroundings.sources;
        let mut paths = self.files.claude_files(directory);
        if paths.is_empty() && self.reads_agents_md {
            paths.push(directory.join("AGENTS.md"));
        }
        let local = paths.pop_if(|path| path.ends_with("CLAUDE.local.md"));
        if sources.uses(Layer::Project) {
            paths.iter().for_each(|path| self.add_file(path, owner));
            if let Some(folder) = self.files.claude_folder(directory) {
                let base = self.files.surroundings.settings.in_worktree(directory);
                self.add_rules(&folder.join("rules"), base.as_deref().unwrap_or(directory), owner);
            }
        }
        if let Some(path) = local.filter(|_| sources.uses(Layer::Local)) {
            let is_projects = owner.kind == InstructionKind::Project;
            let kind = if is_projects { InstructionKind::Local } else { owner.kind };
            self.add_file(&path, Owner { kind, ..owner });
        }
    }

    fn add_file(&mut self, path: &Path, owner: Owner<'a>) {
        if let Some(source) = self.read(path, owner, None) {
            self.add(source);
        }
    }

    /// Their patterns start at `base`.
    fn add_rules(&mut self, folder: &Path, base: &Path, owner: Owner<'a>) {
        for path in self.files.markdown_below(folder, owner) {
            let Some(mut rule) = self.read(&path, owner, None) else { continue };
            if let Err(cause) = rule.take_frontmatter() {
                self.files.report(Problem::Frontmatter(path, cause));
            } else if rule.paths.is_empty() {
                self.add(rule);
            } else {
                match Scope::new(base, &rule.paths) {
                    Ok(scope) => self.waiting.push((scope, rule)),
                    Err(cause) => self.files.report(Problem::Paths(path, cause)),
                }
            }
        }
    }

    fn add_rules_for(&mut self, touched: &BTreeSet<PathBuf>) {
        for (scope, rule) in std::mem::take(&mut self.waiting) {
            if scope.covers_any(touched) {
                self.add(rule);
            }
        }
    }

    fn read(&mut self, path: &Path, owner: Owner<'a>, by: Option<&Path>) -> Option<Source<'a>> {
        // A worktree lies below its main checkout, and its own copy of a file takes that one's place.
        let copy = self.files.surroundings.settings.in_worktree(path);
        if by.is_none() && copy.is_some_and(|copy| copy.exists()) {
            return None;
        }
        let resolved = self.files.resolve(path)?;
        if self.importers.contains(&resolved) {
            self.files.report(Problem::Cycle { importer: by?.into(), path: path.into() });
            return None;
        }
        let is_excluded = |name: &Path| self.exclusions.cover(name, owner.kind);
        if self.taken.contains(&resolved) || is_excluded(path) || is_excluded(&resolved) {
            return None;
        }
        if self.importers.len() > IMPORT_DEPTH {
            self.files.report(Problem::TooDeep { importer: by?.into(), path: path.into() });
            return None;
        }
        let file = self.files.read(path, resolved, owner, by)?;
        Some(Source { owner, file, paths: Vec::new(), imported_by: by.map(Path::to_owned) })
    }

    fn add(&mut self, source: Source<'a>) {
        let Source { owner, file: Text { path, resolved, text }, paths, imported_by } = source;
        // In source code, `@` and `<!--` mean something else.
        let is_prose = path.extension().is_none_or(|extension| {
            ["md", "markdown", "mdx", "txt"]
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
        });
        let text = if is_prose { without_comments(&text) } else { text };
        let text = text.trim_start_matches('\n').trim_end().to_owned();
        if text.is_empty() || !self.taken.insert(resolved.clone()) {
            return;
        }
        let used = (self.used.0 + 1, self.used.1 + text.len());
        if used.0 > TOTAL_FILES || used.1 > TOTAL_BYTES {
            return self.files.report(Problem::NoRoom(path));
        }
        self.used = used;

        // A file of the project gains no reach by being imported from outside.
        let project = &self.files.surroundings.settings.project;
        let has_entered = resolved.starts_with(project) && !owner.directory.starts_with(project);
        let reach = if has_entered { Owner::new(InstructionKind::Project, project) } else { owner };
        self.importers.push(resolved.clone());
        let references = if is_prose { references(&text) } else { Vec::new() };
        for reference in references.iter().take(REFERENCES) {
            let target = self.locate(reference, &path, &resolved);
            if let Some(import) = target.and_then(|target| self.read(&target, reach, Some(&path))) {
                self.add(Source { paths: paths.clone(), ..import });
            }
        }
        self.importers.pop();

        let (kind, bytes, loaded) = (owner.kind, text.len() as u64, self.loaded);
        let about = InstructionFile { path, kind, bytes, loaded, paths, imported_by };
        self.found.push(Instruction { about, resolved, text });
    }

    /// A relative import starts beside the importer, or beside the link to it.
    fn locate(&mut self, reference: &Reference, path: &Path, resolved: &Path) -> Option<PathBuf> {
        let home = self.files.surroundings.sources.home.as_deref();
        let names = || reference.spellings().filter_map(|name| name.split('#').next());
        let places = names().flat_map(|name| {
            [resolved, path].map(|importer| match name.strip_prefix("~/") {
                Some(rest) => Some(home?.join(rest)),
                None => Some(importer.parent()?.join(name)),
            })
        });
        if let Some(found) = places.flatten().find(|place| place.symlink_metadata().is_ok()) {
            return (!found.is_dir()).then(|| found.components().collect());
        }
        // Most other words after an `@` are people, packages or a bundler's aliases.
        let name = names().last()?;
        if name.ends_with(".md") || ["./", "../"].iter().any(|start| name.starts_with(start)) {
            self.files.report(Problem::Missing { importer: path.into(), name: name.into() });
        }
        None
    }
}

impl Source<'_> {
    fn take_frontmatter(&mut self) -> Result<(), FrontmatterError> {
        let (fields, body) = Frontmatter::split(&self.file.text)?;
        self.paths = fields.list("paths")?.unwrap_or_default();
        self.file.text = body.to_owned();
        Ok(())
    }
}

#[cfg(test)]
mod tests;
