//! Gathers what the model should be told before a request: what a conversation opens with, and
//! whatever its latest prompts and calls have made relevant. It runs beside the actor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{BlobId, Env, PermissionMode, SessionId};
use serde::{Deserialize, Serialize};

use crate::log::record::Setup;
use crate::notes::Note;
use crate::side_call::SideLine;
use crate::workflows::wording::ultracode;

/// What has happened since the last reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unbriefed {
    /// The text of each, cut short if it is very long.
    pub(crate) prompts: Vec<String>,
    /// The `@` references in the skills that were loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) mentions: Vec<String>,
    /// Files that a tool read or wrote, with links resolved.
    pub(crate) touched: BTreeSet<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct Brief {
    pub(crate) session: SessionId,
    pub(crate) cwd: PathBuf,
    pub(crate) shell_cwd: PathBuf,
    pub(crate) setup: Setup,
    pub(crate) mode: PermissionMode,
    pub(crate) env: Arc<Env>,
    /// The model's, in tokens.
    pub(crate) window: u64,
    /// Whether the effort is ultracode. `None` if the session can start no workflow.
    pub(crate) ultracode: Option<bool>,
    /// The conversation is new, or is being rebuilt by a compaction.
    pub(crate) is_opening: bool,
    pub(crate) unbriefed: Unbriefed,
    /// The keys of the notes that the conversation holds. A briefing may be repeated after a crash.
    pub(crate) known: Arc<BTreeSet<String>>,
    pub(crate) seen_files: Arc<BTreeMap<PathBuf, BlobId>>,
    /// Those that the user has been told of.
    pub(crate) instruction_problems: Arc<BTreeSet<String>>,
}

#[derive(Default)]
pub(crate) struct Briefing {
    pub(crate) notes: Vec<Note>,
    /// For the user.
    pub(crate) problems: Vec<String>,
}

impl Brief {
    pub(crate) async fn gather(&self, line: &mut SideLine) -> Briefing {
        let (engine, permissions) = (Arc::clone(&line.engine), Arc::clone(&line.permissions));
        let (mut briefing, remembered) =
            tokio::join!(engine.project_briefing(self, &permissions), self.remembered(line));
        engine.language_servers.settled(&self.session).await;
        briefing.notes.extend(remembered.notes);
        let prompts = &self.unbriefed.prompts;
        briefing.notes.extend(self.ultracode.and_then(|is_on| ultracode(prompts, is_on)));
        briefing.problems.extend(remembered.problems);
        briefing.notes.retain(|note| note.key.as_ref().is_none_or(|key| !self.known.contains(key)));
        briefing
    }
}
