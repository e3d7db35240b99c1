//! What the model knows. A rewind, a compaction and `/clear` each replace it whole.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use clauded_model::History;
use clauded_proto::{BlobId, ContentBlock, ContextKind};
use serde::{Deserialize, Serialize};

use super::gauge::Gauge;
use super::loaded::LoadedTools;
use super::record::Epoch;
use crate::briefing::Unbriefed;
use crate::notes::{self, Note};

/// Of a prompt, for the briefing to look through.
const BRIEFED_BYTES: usize = 64 << 10;
const LONG_TEXT_BYTES: usize = 4000;
const RECENT_FILES: usize = 5;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// `None` until the first request.
    pub(crate) epoch: Option<Epoch>,
    /// Shared with the request in flight, during which it does not change.
    pub(crate) history: Arc<History>,
    /// Prompts that wait for the first epoch, so that they come after the project's context.
    held: Vec<ContentBlock>,
    /// It began elsewhere, and has had no epoch here. Its prompts don't wait for one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_imported: bool,
    pub(crate) prompts: u32,
    pub(crate) gauge: Gauge,
    pub(crate) seen_files: Arc<BTreeMap<PathBuf, BlobId>>,
    /// The keys of the notes that it holds.
    pub(crate) known: Arc<BTreeSet<String>>,
    pub(crate) unbriefed: Unbriefed,
    #[serde(default)]
    pub(crate) loaded: LoadedTools,
    pub(crate) date_note: Option<String>,
    /// Whether it was last told that plan mode is on.
    pub(crate) is_planning: bool,
    pub(crate) lasting: Lasting,
    pub(crate) session_notes: Option<SessionNotes>,
    pub(crate) last_compaction: Option<UndoPoint>,
}

/// What every compaction carries over.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Lasting {
    /// The latest turn's prompt, and those that steered it.
    pub(crate) request: Vec<ContentBlock>,
    /// The message in which that begins.
    pub(crate) request_message: usize,
    /// The one that the user last approved.
    pub(crate) plan: Option<String>,
    /// The newest last.
    pub(crate) recent_files: Vec<PathBuf>,
    /// What the user wrote in messages that are gone, for auto mode's judge.
    pub(crate) earlier_requests: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SessionNotes {
    pub(crate) text: String,
    /// How many messages they cover.
    pub(crate) messages: usize,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct UndoPoint {
    /// The last event before the compaction.
    pub(crate) seq: u64,
    /// How many blocks it left.
    pub(crate) blocks: usize,
}

impl Conversation {
    pub(crate) fn history_mut(&mut self) -> &mut History {
        Arc::make_mut(&mut self.history)
    }

    /// Of the whole request, by our own count.
    pub(crate) fn own_count(&self) -> u64 {
        self.epoch.as_ref().map_or(0, |epoch| epoch.prefix_tokens)
            + self.loaded.tokens()
            + self.history.tokens()
    }

    /// What the provider is likely to count for the next request.
    pub(crate) fn tokens(&self) -> u64 {
        self.gauge.tokens(self.own_count())
    }

    /// No compaction gets below this, since the latest request is never cut.
    pub(crate) fn least_tokens(&self) -> u64 {
        let mut alone = History::default();
        self.lasting.request.iter().cloned().for_each(|block| alone.push_user(block));
        self.gauge.scaled(self.own_count() - self.history.tokens() + alone.tokens())
    }

    pub(crate) fn take_note(&mut self, Note { kind, text, key, file, .. }: Note) {
        match kind {
            ContextKind::Date => self.date_note = Some(text.clone()),
            ContextKind::PlanModeBegan => self.is_planning = true,
            ContextKind::PlanModeEnded => self.is_planning = false,
            _ => {}
        }
        if key.is_some() || file.is_some() {
            Arc::make_mut(&mut self.known).extend(key);
            Arc::make_mut(&mut self.seen_files).extend(file);
        }
        self.history_mut().push_user(ContentBlock::Text { text });
    }

    pub(super) fn take_prompt(
        &mut self,
        content: Vec<ContentBlock>,
        starts_turn: bool,
        is_users: bool,
    ) {
        self.prompts += 1;
        // What is not the user's own word mentions nothing.
        let mut text = notes::own_words(&content);
        text.truncate(text.floor_char_boundary(BRIEFED_BYTES));
        text.shrink_to_fit();
        // Only the user's mentions are followed.
        self.unbriefed.prompts.extend(is_users.then_some(text));
        if starts_turn {
            self.lasting.request = Vec::new();
            self.lasting.request_message = self.history.len()
                - usize::from(!self.history.is_empty() && !self.history.ends_with_reply());
        }
        self.lasting.request.extend(content.iter().cloned());
        self.held.extend(content);
        self.release_held();
    }

    /// A prompt that can never be sent must not force a summary on the prompts that follow it.
    pub(super) fn drop_long_prompt(&mut self) {
        let history = Arc::make_mut(&mut self.history);
        for block in &mut self.lasting.request {
            let is_long =
                !matches!(block, ContentBlock::Text { text } if text.len() < LONG_TEXT_BYTES);
            let stand_in = ContentBlock::text(notes::prompt_dropped().text);
            if is_long && history.replace_unanswered(block.clone(), stand_in.clone()) {
                *block = stand_in;
            }
        }
    }

    pub(super) fn take_file(&mut self, path: PathBuf, hash: BlobId) {
        let recent = &mut self.lasting.recent_files;
        recent.retain(|known| *known != path);
        recent.push(path.clone());
        recent.drain(..recent.len().saturating_sub(RECENT_FILES));
        self.unbriefed.touched.insert(path.clone());
        Arc::make_mut(&mut self.seen_files).insert(path, hash);
    }

    pub(crate) fn begin_epoch(&mut self, epoch: Epoch) {
        // What was measured and cached was another program's request.
        if std::mem::take(&mut self.is_imported) {
            self.gauge = Gauge::default();
        }
        let old = self.epoch.as_ref();
        match old.is_some_and(|old| (&old.model, &old.route) == (&epoch.model, &epoch.route)) {
            true => self.history_mut().remove_signed_thinking(),
            false => drop(self.history_mut().remove_thinking()),
        }
        if !self.loaded.names.is_empty() {
            self.history_mut().remove_references();
        }
        self.loaded.begin_epoch();
        self.epoch = Some(epoch);
        self.release_held();
    }

    /// For another machine, where it opens as a new one does and has read no file.
    pub(super) fn transplanted(&self) -> Self {
        let mut moved = Self {
            history: Arc::clone(&self.history),
            held: self.held.clone(),
            is_imported: true,
            prompts: self.prompts,
            loaded: self.loaded.clone(),
            is_planning: self.is_planning,
            lasting: Lasting { recent_files: Vec::new(), ..self.lasting.clone() },
            ..Self::default()
        };
        moved.release_held();
        moved
    }

    fn release_held(&mut self) {
        if self.epoch.is_some() || self.is_imported {
            for block in std::mem::take(&mut self.held) {
                self.history_mut().push_user(block);
            }
        }
    }
}
