//! Agent definitions: where they are, which one of a name holds, and what their fields mean.

use std::path::{Path, PathBuf};

use clauded_proto::{
    AgentSource, AgentType, Effort, InstructionKind, MemoryScope, PermissionMode, one_line,
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::files::{Files, Owner, Problem, Surroundings};
use super::styles::folders;
use crate::{Frontmatter, FrontmatterError, Plugin, PluginFiles, agents_servers};

const BUILT_IN: [&str; 6] = [
    include_str!("../../config/agents/general-purpose.md"),
    include_str!("../../config/agents/Explore.md"),
    include_str!("../../config/agents/Plan.md"),
    include_str!("../../config/agents/verification.md"),
    include_str!("../../config/agents/guide.md"),
    include_str!("../../config/agents/statusline-setup.md"),
];
const NAME_CHARS: usize = 100;
const DESCRIPTION_CHARS: usize = 2000;

#[derive(Debug, Default)]
pub struct AgentDefinitions {
    /// One of each name, the weakest source first.
    pub all: Vec<AgentDefinition>,
    /// The names of those that can't be read, each with the cause. No weaker one stands in.
    pub broken: Vec<(String, String)>,
    /// For the user.
    pub problems: Vec<String>,
    /// For a trust prompt.
    pub powers: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct AgentDefinition {
    pub about: AgentType,
    pub prompt: String,
    pub disallowed_tools: Vec<String>,
    pub permission_mode: Option<PermissionMode>,
    pub is_read_only: bool,
    pub max_turns: Option<u32>,
    pub effort: Option<Effort>,
    pub skills: Vec<String>,
    pub mcp_servers: Option<Value>,
    pub hooks: Option<Value>,
    /// It has its hooks and servers because the session's project is trusted.
    pub needs_trust: bool,
    /// It comes from a project that is not trusted.
    pub is_distrusted: bool,
    pub memory: Option<MemoryScope>,
    pub is_isolated: bool,
    pub is_background: bool,
    pub omits_instructions: bool,
    pub color: Option<String>,
    pub initial_prompt: Option<String>,
}

impl AgentDefinitions {
    /// `given` is the `agents` parameter, which [`AgentDefinition::given`] has accepted.
    pub fn load(surroundings: &Surroundings<'_>, given: Option<&Map<String, Value>>) -> Self {
        let (mut found, mut files) = (Self::default(), Files::new(surroundings));
        for (fields, body) in BUILT_IN.iter().filter_map(|text| Frontmatter::split(text).ok()) {
            found.all.extend(AgentDefinition::new(&fields, body, AgentSource::BuiltIn, None).ok());
        }
        for plugin in &surroundings.settings.plugins {
            found.add_plugin(&mut files, plugin);
        }
        let mut folders = folders(&files);
        let projects = folders.partition_point(|(_, owner)| owner.kind == InstructionKind::User);
        let added = surroundings.added.iter().filter_map(|directory| {
            Some((files.claude_folder(directory)?, Owner::new(InstructionKind::Added, directory)))
        });
        folders.splice(projects..projects, added);
        for (folder, owner) in folders {
            found.add_folder(&mut files, &folder, owner);
        }
        for (name, fields) in given.into_iter().flatten() {
            AgentDefinition::given(name, fields).into_iter().for_each(|agent| found.add(agent));
        }
        for managed in surroundings.managed {
            for folder in [managed.join(".claude"), managed.clone()] {
                found.add_folder(
                    &mut files,
                    &folder,
                    Owner::new(InstructionKind::Managed, managed),
                );
            }
        }
        let (problems, powers) = files.finish();
        found.powers.extend(powers);
        Self { problems, ..found }
    }

    /// The error names the ones that there are.
    pub fn find(&self, name: &str) -> Result<&AgentDefinition, String> {
        if let Some((_, cause)) = self.broken.iter().find(|(broken, _)| broken == name) {
            return Err(format!("the agent type `{name}` can't run, as {cause}"));
        }
        self.all.iter().find(|agent| agent.about.name == name).ok_or_else(|| {
            let names: Vec<_> = self.all.iter().map(|agent| &*agent.about.name).collect();
            let name = one_line(name, NAME_CHARS);
            format!("there is no agent type `{name}`; the types are {}", names.join(", "))
        })
    }

    /// A plugin's hooks and servers are in its own files, where the user saw them as they added it.
    fn add_plugin(&mut self, files: &mut Files<'_>, plugin: &Plugin) {
        let (mut own, owner) = (Self::default(), Owner::new(InstructionKind::User, &plugin.root));
        let prefixed = |name: &str| format!("{}:{name}", plugin.name);
        for path in plugin.markdown(PluginFiles::Agents) {
            let Some(mut agent) = own.read(files, path, owner, AgentSource::Plugin) else {
                continue;
            };
            (agent.about.name, agent.prompt) =
                (prefixed(&agent.about.name), plugin.fill(&agent.prompt));
            agent.permission_mode.take_if(|mode| widens(*mode));
            agent.drop_programs();
            self.add(agent);
        }
        own.broken.into_iter().for_each(|(name, cause)| self.add_broken(prefixed(&name), cause));
    }

    fn add_folder(&mut self, files: &mut Files<'_>, folder: &Path, owner: Owner<'_>) {
        let source = match owner.kind {
            InstructionKind::Managed => AgentSource::Managed,
            InstructionKind::User => AgentSource::User,
            _ => AgentSource::Project,
        };
        for path in files.markdown_below(&folder.join("agents"), owner) {
            let Some(mut agent) = self.read(files, path, owner, source) else { continue };
            agent.is_distrusted =
                source == AgentSource::Project && !files.surroundings.trust_of(owner).1;
            let powers = agent.powers();
            if source == AgentSource::Project && !powers.is_empty() {
                let (project, is_trusted) = files.surroundings.trust_of(owner);
                let (name, powers) = (agent.about.name.clone(), powers.join("; "));
                self.powers.push(format!("the agent {name}: {powers}"));
                agent.needs_trust = is_trusted && project == files.surroundings.settings.project;
                if !is_trusted {
                    files.report(Problem::UntrustedAgent(name, project.into()));
                    agent.drop_powers();
                }
            }
            self.add(agent);
        }
    }

    fn read(
        &mut self,
        files: &mut Files<'_>,
        path: PathBuf,
        owner: Owner<'_>,
        source: AgentSource,
    ) -> Option<AgentDefinition> {
        let stem = path.file_stem()?.to_string_lossy().into_owned();
        let text =
            files.resolve(&path).and_then(|resolved| files.read(&path, resolved, owner, None));
        let Some(text) = text.map(|file| file.text) else {
            self.add_broken(stem, format!("{} can't be read", path.display()));
            return None;
        };
        let agent = Frontmatter::split(&text).and_then(|(fields, body)| match fields.is_empty() {
            true => Ok(None),
            false => AgentDefinition::new(&fields, body, source, Some(&path)).map(Some),
        });
        match agent {
            Ok(Some(agent)) => return Some(agent),
            Ok(None) if stem.eq_ignore_ascii_case("readme") => {}
            Ok(None) => files.report(Problem::NoDefinition(path)),
            Err(cause) => {
                let named = text.lines().find_map(|line| line.strip_prefix("name:"));
                let name = named.map_or(stem, |name| name.trim().trim_matches(['"', '\'']).into());
                self.add_broken(name, format!("{} can't be read: {cause}", path.display()));
                files.report(Problem::Frontmatter(path, cause));
            }
        }
        None
    }

    fn add(&mut self, agent: AgentDefinition) {
        self.forget(&agent.about.name);
        self.all.push(agent);
    }

    fn add_broken(&mut self, name: String, cause: String) {
        self.forget(&name);
        self.broken.push((name, cause));
    }

    fn forget(&mut self, name: &str) {
        self.all.retain(|known| known.about.name != name);
        self.broken.retain(|(known, _)| known != name);
    }
}

impl AgentDefinition {
    /// One entry of the `agents` parameter.
    pub fn given(name: &str, fields: &Value) -> Result<Self, FrontmatterError> {
        let shape = |name: &str, what| FrontmatterError::Shape(name.to_owned(), what);
        let mut fields = fields.as_object().ok_or_else(|| shape(name, "an object"))?.clone();
        fields.insert("name".into(), name.into());
        let fields = Frontmatter::from_json(fields);
        let prompt = fields.text("prompt").ok_or_else(|| shape("prompt", "the agent's prompt"))?;
        Self::new(&fields, prompt, AgentSource::Flag, None)
    }

    fn new(
        fields: &Frontmatter,
        body: &str,
        source: AgentSource,
        path: Option<&Path>,
    ) -> Result<Self, FrontmatterError> {
        let key = |name: &'static str| fields.spelling_of(name);
        let text = |name| fields.text(key(name)).filter(|text| !text.is_empty());
        let flag = |name| fields.flag(key(name)).map(|flag| flag == Some(true));
        let shape = |name: &str, what| FrontmatterError::Shape(name.to_owned(), what);
        let stem = path.and_then(|path| path.file_stem()?.to_str());
        let tools = match fields.words(key("tools"))? {
            None => fields.words(key("allowedtools"))?,
            tools => tools,
        };
        let means_all = |tool: &String| tool == "*" || tool.eq_ignore_ascii_case("all");
        let about = AgentType {
            name: one_line(text("name").or(stem).unwrap_or_default(), NAME_CHARS),
            description: one_line(text("description").unwrap_or(body), DESCRIPTION_CHARS),
            source,
            path: path.map(Path::to_owned),
            model: text("model")
                .filter(|name| !name.eq_ignore_ascii_case("inherit"))
                .map(Into::into),
            tools: tools.filter(|tools| !tools.iter().any(means_all)),
        };
        let modes = "default, acceptEdits, plan, auto, dontAsk or bypassPermissions";
        // Every agent's approvals go to the user, which is all that `bubble` asks for.
        let mode = text("permissionmode").filter(|mode| *mode != "bubble");
        let max_turns = text("maxturns").map(|turns| turns.parse().ok().filter(|turns| *turns > 0));
        let memory = text("memory").map(|scope| word(&format!("agent-{}", scope.to_lowercase())));
        Ok(Self {
            about,
            prompt: body.trim().to_owned(),
            disallowed_tools: fields.words(key("disallowedtools"))?.unwrap_or_default(),
            permission_mode: mode
                .map(|mode| word(mode).ok_or_else(|| shape("permissionMode", modes)))
                .transpose()?,
            is_read_only: flag("readonly")?,
            max_turns: max_turns
                .map(|turns| turns.ok_or_else(|| shape("maxTurns", "a whole number above 0")))
                .transpose()?,
            effort: text("effort").and_then(|level| word(&level.to_lowercase())),
            skills: fields.list(key("skills"))?.unwrap_or_default(),
            mcp_servers: fields.value(key("mcpservers")).cloned(),
            hooks: fields.value(key("hooks")).cloned(),
            needs_trust: false,
            is_distrusted: false,
            memory: memory.flatten(),
            is_isolated: match text("isolation").map(str::to_lowercase).as_deref() {
                None | Some("none" | "false") => false,
                Some("worktree") => true,
                Some(_) => return Err(shape("isolation", "worktree")),
            },
            is_background: flag("background")?,
            omits_instructions: flag("omitclaudemd")?,
            color: text("color").map(|color| one_line(&color.to_lowercase(), 20)),
            initial_prompt: text("initialprompt").map(Into::into),
        })
    }

    /// What it does beyond giving text and restrictions.
    fn powers(&self) -> Vec<String> {
        let shown = |name, value: &Value| format!("{name} {}", one_line(&value.to_string(), 400));
        let mode = self.permission_mode.filter(|mode| widens(*mode));
        let memory = self.memory.filter(|scope| *scope == MemoryScope::AgentUser);
        let is_inline =
            |servers: &&Value| agents_servers(servers).iter().any(|(_, it)| it.is_some());
        let powers = [
            mode.map(|mode| shown("permissionMode", &serde_json::json!(mode))),
            memory.map(|_| "memory that all projects share".to_owned()),
            self.hooks.as_ref().map(|hooks| shown("hooks", hooks)),
            self.mcp_servers.as_ref().filter(is_inline).map(|servers| shown("mcpServers", servers)),
        ];
        powers.into_iter().flatten().collect()
    }

    fn drop_powers(&mut self) {
        self.permission_mode.take_if(|mode| widens(*mode));
        self.memory.take_if(|scope| *scope == MemoryScope::AgentUser);
        self.drop_programs();
    }

    /// A server that it only names is one that the session has anyway.
    fn drop_programs(&mut self) {
        let servers = self.mcp_servers.iter().flat_map(agents_servers);
        let named =
            servers.filter(|(_, inline)| inline.is_none()).map(|(name, _)| Value::from(name));
        self.mcp_servers =
            Some(named.collect::<Vec<_>>()).filter(|names| !names.is_empty()).map(Value::Array);
        self.hooks = None;
    }
}

fn widens(mode: PermissionMode) -> bool {
    !matches!(mode, PermissionMode::Default | PermissionMode::Plan | PermissionMode::DontAsk)
}

fn word<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_value(text.into()).ok()
}
