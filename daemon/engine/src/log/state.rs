//! A session's state: a pure fold over its records. A snapshot is this state, serialised.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use clauded_model::History;
use clauded_proto::{
    BlobId, CallId, ContentBlock, ContextKind, Event, PermissionMode, PromptId, RequestCause,
    Resolution, Session, ToolDetail, ToolOutcome, ToolResult, TurnEnd, plain_text,
};
use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::record::{CallEffect, Epoch, FileWrite, Prompt, Record, Setup, StoredEnv};
use super::turn::{Stage, Turn};
use crate::briefing::Unbriefed;
use crate::notes::{self, Note};

/// Of a prompt, for the briefing to look through.
const BRIEFED_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct State {
    /// What clients see, kept by the same fold that they use.
    pub(crate) session: Session,
    pub(crate) setup: Setup,
    pub(crate) env: StoredEnv,
    /// Secret variables that the model was told it has lost.
    pub(crate) lost_variables: Vec<String>,
    pub(crate) conversation: Conversation,
    /// Where the last command left the shell.
    pub(crate) shell_cwd: PathBuf,
    /// How many have run. A rewind can't undo them, and says so.
    pub(crate) commands: u32,
    /// What the model is to be told before its next request.
    pub(crate) notes: Vec<Note>,
    /// Results of which the model got only a part, and a path to the rest.
    pub(crate) stored_results: BTreeMap<CallId, BlobId>,
    /// Those that the user has been told of.
    pub(crate) settings_problems: Vec<String>,
    mode_before_plan: PermissionMode,
    pub(crate) blocks: Blocks,
    pub(crate) queue: Vec<Prompt>,
    pub(crate) turn: Option<Turn>,
}

/// What the model knows. A rewind replaces it whole.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// `None` until the first request.
    pub(crate) epoch: Option<Epoch>,
    /// Shared with the request in flight, during which it does not change.
    pub(crate) history: Arc<History>,
    /// Prompts that wait for the first epoch, so that they come after the project's context.
    pub(crate) held: Vec<ContentBlock>,
    pub(crate) prompts: u32,
    pub(crate) seen_files: Arc<BTreeMap<PathBuf, BlobId>>,
    /// The keys of the notes that it holds.
    pub(crate) known: Arc<BTreeSet<String>>,
    pub(crate) unbriefed: Unbriefed,
    pub(crate) date_note: Option<String>,
    /// Whether it was last told that plan mode is on.
    pub(crate) is_planning: bool,
}

impl State {
    /// The state to which a log's first record applies, if that is a `Created`.
    pub(super) fn before(first: &Record, session: Session) -> Option<Self> {
        let Record::Created { cwd, setup, env, .. } = first else { return None };
        Some(Self {
            session,
            setup: setup.clone(),
            env: env.clone(),
            lost_variables: Vec::new(),
            conversation: Conversation::default(),
            shell_cwd: cwd.clone(),
            commands: 0,
            notes: Vec::new(),
            stored_results: BTreeMap::new(),
            settings_problems: Vec::new(),
            mode_before_plan: PermissionMode::Default,
            blocks: Blocks::default(),
            queue: Vec::new(),
            turn: None,
        })
    }

    /// That of the running prompt, or else the session's.
    pub(crate) fn mode(&self) -> PermissionMode {
        let prompts_own = self.turn.as_ref().and_then(|turn| turn.options.permission_mode);
        prompts_own.unwrap_or(self.session.permission_mode)
    }

    pub(crate) fn mode_after_plan(&self) -> PermissionMode {
        match self.session.permission_mode {
            PermissionMode::Plan => self.mode_before_plan,
            mode => mode,
        }
    }

    /// `view` is the record's own view.
    pub(super) fn apply(&mut self, record: Record, view: &Event) {
        self.apply_record(record);
        self.session.apply(view);
    }

    fn apply_record(&mut self, record: Record) {
        match record {
            Record::Created { .. }
            | Record::ConnectionDecided { .. }
            | Record::Closed
            | Record::TurnPaused(_)
            | Record::TaskStarted(_)
            | Record::Notice { .. } => {}
            Record::Updated(changes) => {
                if changes.permission_mode.is_some() {
                    self.mode_before_plan = self.mode_after_plan();
                    self.in_turn(|turn| turn.options.permission_mode = None);
                }
            }
            Record::SetupChanged(setup) => self.setup = setup,
            Record::SettingsChecked { known, new } => {
                self.settings_problems = [known, new].concat()
            }
            Record::EnvChanged(env) => self.change_env(env),
            Record::VariablesLost { names } => {
                self.env.secret_names.clear();
                self.notes.push(notes::variables_lost(&names));
                self.lost_variables = names;
            }
            Record::Forked { source_folder, folder, .. } => {
                if !self.stored_results.is_empty() {
                    self.notes.push(notes::folder_moved(&source_folder, &folder));
                }
            }
            Record::EpochStarted { epoch, .. } => {
                self.in_turn(|turn| turn.model.clone_from(&epoch.model));
                self.conversation.epoch = Some(epoch);
                let held = std::mem::take(&mut self.conversation.held);
                self.conversation.tell(held);
            }
            Record::ConversationRewound { files_kept, .. } => {
                self.notes.extend(files_kept.then(notes::files_kept));
            }
            Record::FilesRewound { changes, conversation_kept, .. } => {
                self.notes.extend(conversation_kept.then(|| notes::files_rewound(&changes)));
            }

            Record::Queued(prompt) => self.queue.push(prompt),
            Record::Steered { prompt_id } => {
                self.deliver(&prompt_id);
                self.in_turn(|turn| {
                    turn.owed = Some(RequestCause::Steering);
                    turn.steered.push(prompt_id);
                });
            }
            Record::TurnStarted { prompt_id } => {
                let model = self.session.model.clone();
                self.turn = self.deliver(&prompt_id).map(|prompt| Turn::new(prompt.options, model));
            }
            Record::TurnStopping(ending) => self.in_turn(|turn| turn.ending = Some(ending)),
            Record::TurnResumed => self.in_turn(|turn| turn.streaks.crashes = 0),
            Record::TurnSuspended => self.in_turn(|turn| turn.suspended = true),
            Record::TurnRecovered { crashed } => self.in_turn(|turn| turn.recover(crashed)),
            Record::TurnCompleted(outcome) if outcome.reason == TurnEnd::Withdrawn => {
                self.queue.retain(|prompt| prompt.id != outcome.prompt_id);
            }
            Record::TurnCompleted(outcome) => {
                self.turn = None;
                self.notes.retain(|note| note.kind != ContextKind::Continue);
                self.notes
                    .extend((outcome.reason == TurnEnd::Interrupted).then(notes::interrupted));
            }

            Record::Spent(spend) => self.in_turn(|turn| turn.usage += spend.usage),
            Record::Told(Note { kind, text, key, file }) => {
                if key.is_some() || file.is_some() {
                    Arc::make_mut(&mut self.conversation.known).extend(key);
                    Arc::make_mut(&mut self.conversation.seen_files).extend(file);
                }
                if let Some(told) = self.notes.iter().position(|note| note.kind == kind) {
                    self.notes.remove(told);
                }
                match kind {
                    ContextKind::Date => self.conversation.date_note = Some(text.clone()),
                    ContextKind::PlanModeBegan => self.conversation.is_planning = true,
                    ContextKind::PlanModeEnded => self.conversation.is_planning = false,
                    _ => {}
                }
                self.conversation.history_mut().push_user(ContentBlock::Text { text });
            }
            Record::Replied { reply, duration_ms, .. } => {
                self.conversation.unbriefed = Unbriefed::default();
                self.conversation.history_mut().push_reply(&reply.parts);
                self.notes
                    .extend(reply.was_cut().then(|| notes::cut_off(reply.cut_call.as_deref())));
                self.in_turn(|turn| turn.take_reply(&reply, duration_ms));
            }
            Record::CallStarted { call_id, read_only, .. } => {
                self.in_turn(|turn| turn.set_stage(&call_id, Stage::Started { read_only }));
            }
            Record::CallCompleted { result, effects } => self.complete_call(result, effects),
            Record::Judged(judgement) => {
                self.blocks.count(judgement.verdict);
                self.in_turn(|turn| turn.take_judgement(judgement));
            }
            // A command that asks for a host goes on running meanwhile.
            Record::Asked { request, .. } if request.host.is_some() => {}
            Record::Asked { approval_id, request, shown, parallel_safe } => self.in_turn(|turn| {
                turn.set_stage(
                    &request.call_id,
                    Stage::Asked { approval_id, shown, parallel_safe },
                );
            }),
            Record::Answered(outcome) => {
                if outcome.decision == Resolution::Allow {
                    self.blocks.forgive();
                }
                self.in_turn(|turn| turn.take_answer(outcome));
            }
            Record::TaskCompleted { task_id, summary, .. } => {
                let task = self.session.tasks.iter().find(|task| task.task_id == task_id);
                self.notes.extend(task.map(|task| notes::task_ended(task, &summary)));
            }
        }
    }

    fn change_env(&mut self, env: StoredEnv) {
        let lost = std::mem::take(&mut self.lost_variables);
        let (back, still_lost): (Vec<_>, _) =
            lost.into_iter().partition(|name| env.secret_names.contains(name));
        self.notes.extend((!back.is_empty()).then(|| notes::variables_back(&back)));
        self.lost_variables = still_lost;
        self.env = env;
    }

    /// Moves a prompt from the queue into the conversation, and returns what is left of it.
    fn deliver(&mut self, id: &PromptId) -> Option<Prompt> {
        let mut prompt = self.queue.remove(self.queue.iter().position(|prompt| prompt.id == *id)?);
        self.conversation.prompts += 1;
        let mut text = plain_text(&prompt.content);
        text.truncate(text.floor_char_boundary(BRIEFED_BYTES));
        text.shrink_to_fit();
        self.conversation.unbriefed.prompts.push(text);
        self.conversation.tell(std::mem::take(&mut prompt.content));
        Some(prompt)
    }

    fn complete_call(&mut self, result: ToolResult, effects: Vec<CallEffect>) {
        for effect in effects {
            match effect {
                CallEffect::Read { path, hash }
                | CallEffect::Wrote(FileWrite { path, after: Some(hash), .. }) => {
                    self.conversation.unbriefed.touched.insert(path.clone());
                    Arc::make_mut(&mut self.conversation.seen_files).insert(path, hash);
                }
                CallEffect::Wrote(_) => {}
                CallEffect::Shown(key) => Arc::make_mut(&mut self.conversation.known).extend([key]),
                CallEffect::Cwd(path) => self.shell_cwd = path,
            }
        }
        self.commands += u32::from(matches!(result.detail, Some(ToolDetail::Command { .. })));
        if let Some(blob) = &result.full_result {
            self.stored_results.insert(result.call_id.clone(), blob.clone());
        }
        let Some(turn) = &mut self.turn else { return };
        for call in turn.take_result(result) {
            if let Stage::Done { outcome, content, .. } = call.stage {
                let is_error = outcome != ToolOutcome::Ok;
                self.conversation.history_mut().push_result(call.id, is_error, content);
            }
        }
    }

    fn in_turn(&mut self, change: impl FnOnce(&mut Turn)) {
        if let Some(turn) = &mut self.turn {
            change(turn);
        }
    }
}

impl Conversation {
    pub(crate) fn history_mut(&mut self) -> &mut History {
        Arc::make_mut(&mut self.history)
    }

    fn tell(&mut self, content: Vec<ContentBlock>) {
        match self.epoch {
            Some(_) => content.into_iter().for_each(|block| self.history_mut().push_user(block)),
            None => self.held.extend(content),
        }
    }
}
