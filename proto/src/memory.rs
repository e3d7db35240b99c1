//! The notes that the model keeps between sessions, and the `memory/` methods' payloads.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::params::{params, responses};
use crate::{Env, SessionId, TimeMs};

/// Where a note applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryScope {
    /// One repository, with its worktrees and subdirectories.
    Project,
    /// All projects.
    User,
    /// One repository, and fit for colleagues to read.
    Team,
    /// One agent type, in all projects.
    AgentUser,
    /// One agent type in one repository, as files that are shared through git.
    AgentProject,
    /// One agent type in one repository, privately.
    AgentLocal,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoteType {
    /// Who the user is.
    User,
    /// How the user wants the work done.
    Feedback,
    /// Goals, decisions and dates.
    #[default]
    Project,
    /// Where something is found.
    Reference,
}

params! {
    /// Whose notes a call is about. Give `sessionId` or `cwd`.
    #[derive(Default)]
    pub struct MemoryPlace {
        pub session_id: Option<SessionId>,
        /// Any directory of the project.
        pub cwd: Option<PathBuf>,
        /// With `cwd`: says where the user's settings and note files are.
        pub env: Option<Env>,
        /// By default project, user and team, or with `agent` that agent type's three.
        pub scope: Option<MemoryScope>,
        /// An agent type, which the agent scopes need.
        pub agent: Option<String>,
    }

    #[derive(Default)]
    pub struct MemoryListParams {
        pub place: MemoryPlace,
        /// Lists the deleted notes instead.
        #[serde(default)]
        pub deleted: bool,
        /// The `nextCursor` of the page before.
        pub cursor: Option<String>,
        pub limit: Option<u32>,
    }

    pub struct MemoryNameParams {
        pub place: MemoryPlace,
        pub name: String,
    }

    pub struct MemorySearchParams {
        pub place: MemoryPlace,
        pub query: String,
        /// Only the notes that a prompt with this text would bring up by itself.
        #[serde(default)]
        pub recall: bool,
        pub limit: Option<u32>,
    }

    pub struct MemorySaveParams {
        pub place: MemoryPlace,
        pub name: String,
        /// Markdown, with `description` and `type` in its frontmatter.
        pub text: String,
        /// That of the note that this replaces. Any other is a conflict.
        pub revision: Option<String>,
    }

    pub struct MemoryImportParams {
        pub place: MemoryPlace,
        /// Each file's name, without `.md`, and its text.
        pub files: Vec<(String, String)>,
        /// Replaces notes that differ. Their earlier text stays in their history.
        #[serde(default)]
        pub overwrite: bool,
    }

    pub struct MemoryPlaceParams {
        pub place: MemoryPlace,
    }
}

responses! {
    /// One version of a note.
    pub struct MemoryNote {
        pub scope: MemoryScope,
        pub name: String,
        pub description: String,
        #[serde(rename = "type")]
        pub kind: NoteType,
        pub body: String,
        /// The names that the body has in `[[double brackets]]`.
        pub links: Vec<String>,
        /// Stands for this text. A write must name the one that it replaces.
        pub revision: String,
        /// 1, 2, 3, … Null for a file.
        pub version: Option<u32>,
        pub time_ms: TimeMs,
        /// The session that wrote it, which may be gone. Null if none did.
        pub session_id: Option<SessionId>,
        /// Where it was written.
        pub project: PathBuf,
        /// The file that it is read from, if any.
        pub file: Option<PathBuf>,
        pub deleted: bool,
    }

    pub struct MemoryListResponse {
        /// The most useful first.
        pub notes: Vec<MemoryNote>,
        pub next_cursor: Option<String>,
        /// For the user, such as files that were left out.
        pub problems: Vec<String>,
    }

    pub struct MemoryGetResponse {
        pub note: MemoryNote,
        /// The newest first.
        pub earlier: Vec<MemoryNote>,
    }

    pub struct MemoryDeleteResponse {
        /// A file of that name, which counts again now.
        pub uncovered: Option<PathBuf>,
    }

    #[derive(Default)]
    pub struct MemoryImportResponse {
        pub saved: usize,
        pub unchanged: usize,
        /// One for each file that was left out.
        pub problems: Vec<String>,
    }

    pub struct MemoryDreamResponse {
        /// A new session, whose one turn has been started.
        pub session_id: SessionId,
    }
}

impl MemoryScope {
    pub const ALL: [Self; 6] = [
        Self::Project,
        Self::User,
        Self::Team,
        Self::AgentLocal,
        Self::AgentProject,
        Self::AgentUser,
    ];

    pub fn is_agents(self) -> bool {
        matches!(self, Self::AgentUser | Self::AgentProject | Self::AgentLocal)
    }

    /// Whether other people may come to read it.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Team | Self::AgentProject)
    }

    pub fn spans_projects(self) -> bool {
        matches!(self, Self::User | Self::AgentUser)
    }
}

impl MemoryNote {
    /// As a file, which `memory/save` and `memory/import` read back to the same note.
    pub fn to_markdown(&self) -> String {
        let Self { name, description, kind, body, project, .. } = self;
        // A JSON string is valid YAML, whatever it holds.
        let (name, description) = (json!(name), json!(description));
        let origin = match self.scope.spans_projects() {
            true => format!("project: {}\n", json!(project.to_string_lossy())),
            false => String::new(),
        };
        format!(
            "---\nname: {name}\ndescription: {description}\ntype: {kind}\n{origin}---\n\n{body}\n"
        )
    }
}

/// Their text is their name on the wire.
macro_rules! by_wire_name {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(json!(self).as_str().unwrap_or_default())
            }
        }

        impl FromStr for $name {
            type Err = serde_json::Error;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                serde_json::from_value(name.into())
            }
        }
    )*};
}

by_wire_name!(MemoryScope, NoteType);
