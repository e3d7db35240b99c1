//! Where each scope's notes are, for one project.

use std::path::{Path, PathBuf};

use clauded_proto::MemoryScope;
pub(super) use clauded_settings::main_checkout;
use clauded_settings::{Settings, Sources};

#[derive(Debug, Clone)]
pub(super) struct Shelf {
    pub(super) scope: MemoryScope,
    /// Names its rows in the store.
    pub(super) key: String,
    /// Its files.
    pub(super) folder: Option<PathBuf>,
    /// A cloned repository must not get a file of the user's read through a link, so files that
    /// came with one must lie below this.
    pub(super) boundary: Option<PathBuf>,
}

impl Shelf {
    /// `agent` is a checked name, and only matters to the agent scopes.
    pub(super) fn new(
        scope: MemoryScope,
        agent: &str,
        project: &Path,
        settings: &Settings,
        sources: &Sources,
    ) -> Self {
        let (checkout, user_folder) = (&settings.project, sources.user_folder.as_ref());
        // Local notes are not committed, so a worktree has no copy of them.
        let holder = if scope == MemoryScope::AgentLocal { project } else { checkout };
        let own_folder = || {
            let usual = || Some(user_folder?.join("projects").join(slug(project)).join("memory"));
            settings.paths("autoMemoryDirectory").pop().or_else(usual)
        };
        let folder = match scope {
            MemoryScope::Project => own_folder(),
            MemoryScope::Team => own_folder().map(|folder| folder.join("team")),
            MemoryScope::User => None,
            MemoryScope::AgentUser => user_folder.map(|user| user.join("agent-memory").join(agent)),
            MemoryScope::AgentProject => Some(shared_folder(checkout, agent)),
            MemoryScope::AgentLocal => Some(holder.join(".claude/agent-memory-local").join(agent)),
        };
        let agent = if scope.is_agents() { agent } else { "" };
        let owner = if scope.spans_projects() { Path::new("") } else { project };
        let is_in_checkout = scope.is_agents() && !scope.spans_projects();
        Self {
            scope,
            key: format!("{scope}:{agent}:{}", owner.display()),
            folder,
            boundary: is_in_checkout.then(|| holder.to_owned()),
        }
    }

    /// Whether its files are the notes and get written. Its rows are then only their history.
    pub(super) fn lives_in_files(&self) -> bool {
        self.scope == MemoryScope::AgentProject
    }

    pub(super) fn file(&self, name: &str) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| note_file(folder, name))
    }
}

pub(super) fn shared_folder(checkout: &Path, agent: &str) -> PathBuf {
    checkout.join(".claude/agent-memory").join(agent)
}

pub(super) fn note_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.md"))
}

/// The name of a project's folder under `~/.claude/projects`.
fn slug(project: &Path) -> String {
    let plain = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
    project
        .to_string_lossy()
        .encode_utf16()
        .map(|unit| plain(unit).map_or('-', char::from))
        .collect()
}
