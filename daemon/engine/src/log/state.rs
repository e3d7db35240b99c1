//! A session's state: a pure fold over its records. A snapshot is this state, serialised.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use clauded_model::ModelReply;
use clauded_proto::{
    BlobId, CallId, CompactionTrigger, ContextKind, EpochReason, Event, PermissionMode, PromptId,
    RequestCause, Resolution, Session, TimeMs, ToolDetail, ToolOutcome, ToolResult, TurnEnd,
};
use serde::{Deserialize, Serialize};

use super::blocks::Blocks;
use super::conversation::{Conversation, SessionNotes};
use super::family::Family;
use super::hooks::{HeldPrompt, SessionHooks};
use super::record::{CallEffect, Epoch, Exchanged, FileWrite, Prompt, Record, Setup, StoredEnv};
use super::turn::{Stage, Turn};
use crate::briefing::Unbriefed;
use crate::notes::{self, Note};
use crate::tuning::asks_for_deepest;
use crate::window::Limits;

const COMPACTION_FAILURES: u32 = 3;
const MCP_PROBLEMS: usize = 200;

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
    #[serde(default)]
    pub(crate) tally: super::tally::Tally,
    /// What the model is to be told before its next request.
    pub(crate) notes: Vec<Note>,
    /// Results of which the model got only a part, and a path to the rest.
    pub(crate) stored_results: BTreeMap<CallId, BlobId>,
    /// Those that the user has been told of.
    pub(crate) settings_problems: Vec<String>,
    /// Likewise.
    #[serde(default)]
    pub(crate) instruction_problems: Arc<BTreeSet<String>>,
    /// Likewise.
    #[serde(default)]
    mcp_problems: BTreeSet<String>,
    mode_before_plan: PermissionMode,
    pub(crate) blocks: Blocks,
    #[serde(default)]
    pub(crate) hooks: SessionHooks,
    /// By model: a window that the provider named when it refused a request.
    pub(crate) named_windows: BTreeMap<String, u64>,
    /// The endpoint has refused references to deferred tools.
    #[serde(default)]
    pub(crate) refuses_references: bool,
    /// In a row. One after which the window was still full counts too.
    compaction_failures: u32,
    /// Whether no reply has come since the last automatic compaction.
    is_freshly_compacted: bool,
    #[serde(default)]
    pub(crate) family: Family,
    /// Present if the session is the run of a workflow.
    #[serde(default)]
    pub(crate) run: Option<Box<super::workflow::Run>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) arrival: Option<super::transfer::Arrival>,
    pub(crate) queue: Vec<Prompt>,
    pub(crate) turn: Option<Turn>,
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
            tally: Default::default(),
            notes: Vec::new(),
            stored_results: BTreeMap::new(),
            settings_problems: Vec::new(),
            instruction_problems: Arc::default(),
            mcp_problems: BTreeSet::new(),
            mode_before_plan: PermissionMode::Default,
            blocks: Blocks::default(),
            hooks: SessionHooks::default(),
            named_windows: BTreeMap::new(),
            refuses_references: false,
            compaction_failures: 0,
            is_freshly_compacted: false,
            family: Family::default(),
            run: None,
            arrival: None,
            queue: Vec::new(),
            turn: None,
        })
    }

    /// That of the running prompt, or else the session's.
    pub(crate) fn mode(&self) -> PermissionMode {
        let prompts_own = self.turn.as_ref().and_then(|turn| turn.options.permission_mode);
        match &self.setup.member {
            Some(member) => self.setup.role.mode_under(prompts_own.unwrap_or(member.root_mode)),
            None => prompts_own.unwrap_or(self.session.permission_mode),
        }
    }

    pub(crate) fn mode_after_plan(&self) -> PermissionMode {
        match self.session.permission_mode {
            PermissionMode::Plan => self.mode_before_plan,
            mode => mode,
        }
    }

    pub(crate) fn is_new_mcp_problem(&self, notice: &str) -> bool {
        self.mcp_problems.len() < MCP_PROBLEMS && !self.mcp_problems.contains(notice)
    }

    pub(crate) fn has_given_up_compacting(&self) -> bool {
        self.compaction_failures >= COMPACTION_FAILURES
    }

    /// The provider has refused the request as too long, and nothing was done about that yet.
    pub(crate) fn owes_compaction(&self) -> bool {
        !self.is_freshly_compacted && self.turn.as_ref().is_some_and(|turn| turn.has_overflowed)
    }

    /// `view` is the record's own view.
    pub(super) fn apply(&mut self, record: Record, view: &Event) {
        self.follow_for_hooks(&record);
        self.tally.count(&record);
        self.follow_family(&record, view.time_ms);
        self.follow_run(&record);
        self.apply_record(record, view.time_ms);
        self.settle_run();
        self.session.apply(view);
    }

    fn apply_record(&mut self, record: Record, time_ms: TimeMs) {
        match record {
            Record::Notice { text } if clauded_settings::is_instruction_problem(&text) => {
                Arc::make_mut(&mut self.instruction_problems).insert(text);
            }
            Record::Notice { text } if text.starts_with(crate::mcp::wording::NOTICE) => {
                self.mcp_problems.insert(text);
            }
            Record::Created { .. }
            | Record::Aside { .. }
            | Record::Transfer { .. }
            | Record::Unanswered { .. }
            | Record::ConnectionDecided { .. }
            | Record::CalledBack { .. }
            | Record::CallbackWithdrawn { .. }
            | Record::ToolsSummarized { .. }
            | Record::CommandCompleted { .. }
            | Record::Closed
            | Record::TurnPaused(_)
            | Record::TaskStarted(_)
            | Record::UserTold { .. }
            | Record::Notice { .. } => {}
            Record::Updated(changes) => {
                if changes.permission_mode.is_some() && self.setup.member.is_none() {
                    self.mode_before_plan = self.mode_after_plan();
                    self.in_turn(|turn| turn.options.permission_mode = None);
                }
            }
            Record::Agent(record) => self.apply_agent_record(record),
            Record::Workflow(change) => self.apply_workflow(change),
            Record::Goal(change) => self.apply_goal(change),
            Record::SetupChanged(setup) => self.setup = setup,
            Record::Moved { cwd, .. } => self.shell_cwd = cwd,
            Record::SettingsChecked { known, new } => {
                self.settings_problems = [known, new].concat()
            }
            Record::EnvChanged(env) => self.change_env(env),
            Record::VariablesLost { names } => {
                self.env.secret_names.clear();
                self.notes.push(notes::variables_lost(&names));
                self.lost_variables = names;
            }
            Record::Imported { .. } => self.conversation.is_imported = true,
            Record::Forked { source_folder, folder, .. } => {
                if !self.stored_results.is_empty() {
                    self.notes.push(notes::folder_moved(&source_folder, &folder));
                }
            }
            Record::EpochStarted { epoch, reason, .. } => self.begin_epoch(epoch, reason),
            Record::Compacted { compaction, .. } => {
                self.is_freshly_compacted = compaction.trigger == CompactionTrigger::Full;
                if compaction.trigger == CompactionTrigger::Command {
                    self.compaction_failures = 0;
                }
            }
            Record::CompactionFailed { .. } => self.compaction_failures += 1,
            Record::PromptDropped => self.conversation.drop_long_prompt(),
            Record::Overflowed { tokens, window } => {
                let model = self.conversation.epoch.as_ref().map(|epoch| epoch.model.clone());
                self.named_windows.extend(model.zip(window));
                if window.is_some() {
                    self.conversation.gauge.measure(self.conversation.own_count(), tokens);
                }
                self.is_freshly_compacted = false;
                self.in_turn(|turn| turn.has_overflowed = true);
            }
            Record::Cleared { .. } => self.compaction_failures = 0,
            Record::NotesUpdated { text, messages } => {
                self.conversation.session_notes = Some(SessionNotes { text, messages })
            }
            Record::ConversationRewound { files_kept, .. } => {
                self.compaction_failures = 0;
                self.conversation.gauge.break_cache("the conversation was rewound");
                self.notes.extend(files_kept.then(notes::files_kept));
            }
            Record::FilesRewound { changes, conversation_kept, .. } => {
                self.notes.extend(conversation_kept.then(|| notes::files_rewound(&changes)));
            }

            Record::Queued(prompt) => self.queue.push(prompt),
            Record::Steered { prompt_id, is_held } => {
                self.deliver(&prompt_id, is_held);
                self.in_turn(|turn| {
                    turn.owed = if is_held { turn.owed } else { Some(RequestCause::Steering) };
                    turn.steered.push(prompt_id);
                });
            }
            Record::TurnStarted { prompt_id, is_held } => self.deliver(&prompt_id, is_held),
            Record::TurnStopping(ending) => self.in_turn(|turn| turn.ending = Some(ending)),
            Record::TurnResumed => self.in_turn(Turn::resume),
            Record::TurnTakenOver(options) => self.in_turn(|turn| turn.take_over(*options)),
            Record::FileSeen { path, hash } => self.conversation.take_file(path, hash),
            Record::TurnSuspended => self.in_turn(|turn| turn.suspended = true),
            Record::TurnRecovered { crashed } => {
                let waiting = self.session.approvals.clone();
                self.in_turn(|turn| turn.recover(crashed, &waiting));
            }
            Record::TurnCompleted(outcome) if !outcome.started => {
                self.queue.retain(|prompt| prompt.id != outcome.prompt_id);
            }
            Record::TurnCompleted(outcome) => {
                self.run.iter_mut().for_each(|run| run.error.clone_from(&outcome.error));
                let was_the_models = self.turn.take().is_some_and(|turn| {
                    turn.options.command.is_none() && (turn.replies > 0 || !turn.hooks.has_withheld)
                });
                self.notes.retain(|note| note.kind != ContextKind::Continue);
                self.notes.extend(
                    (was_the_models
                        && outcome.reason == TurnEnd::Interrupted
                        && !self.family.is_dismissed)
                        .then(notes::interrupted),
                );
            }

            Record::Spent(spend) => self.in_turn(|turn| turn.usage += spend.usage),
            Record::Told(note) => {
                if note.kind == ContextKind::OutputWanted {
                    self.in_turn(|turn| {
                        turn.output_misses += 1;
                        turn.owed = Some(RequestCause::OutputWanted);
                    });
                }
                if let Some(told) = self.notes.iter().position(|pending| pending.kind == note.kind)
                {
                    self.notes.remove(told);
                    self.note_told();
                }
                self.conversation.take_note(note);
            }
            Record::Replied { exchange, reply } => self.take_reply(exchange, &reply, time_ms),
            Record::CallStarted { call_id, read_only, .. } => {
                self.in_turn(|turn| turn.set_stage(&call_id, Stage::Started { read_only }));
            }
            Record::CallCompleted { result, effects } => self.complete_call(result, effects),
            Record::SkillCalled(skill) => {
                self.begin_skill(*skill);
                self.advance_skills();
            }
            Record::Hooks(record) => self.apply_hooks(*record),
            Record::Judged(judgement) => {
                self.blocks.count(judgement.verdict);
                self.in_turn(|turn| turn.take_judgement(judgement));
            }
            // A command that asks for a host goes on running meanwhile.
            Record::Asked { request, .. } if request.host.is_some() => {}
            Record::Asked { request, .. } if request.elicitation.is_some() => {}
            Record::Asked { approval_id, request, shown, parallel_safe } => self.in_turn(|turn| {
                turn.set_stage(
                    &request.call_id,
                    Stage::Asked { approval_id, shown, parallel_safe },
                );
            }),
            Record::Answered(mut outcome) => {
                if outcome.decision == Resolution::Allow {
                    self.blocks.forgive();
                    let asked = self
                        .session
                        .approvals
                        .iter()
                        .find(|asked| asked.approval_id == outcome.approval_id);
                    let elicitation = asked.and_then(|asked| asked.request.elicitation.as_ref());
                    let resumption = elicitation
                        .and_then(|it| crate::mcp::form::resumption(it, &outcome.answers));
                    outcome
                        .answers
                        .extend(resumption.map(|it| (clauded_tools::mcp::RESUMPTION.into(), it)));
                    if let Some(ToolDetail::Workflow(shown)) =
                        asked.and_then(|asked| asked.request.preview.as_ref())
                    {
                        let key = crate::workflows::tool::SHOWN_SCRIPT.into();
                        outcome.answers.insert(key, shown.text.clone());
                    }
                    let plan = outcome
                        .plan
                        .as_ref()
                        .or(asked.and_then(|asked| asked.request.plan.as_ref()));
                    self.conversation.lasting.plan =
                        plan.cloned().or(self.conversation.lasting.plan.take());
                }
                self.in_turn(|turn| turn.take_answer(outcome));
            }
            Record::TaskCompleted { task_id, summary, wakes, .. } => {
                self.family.is_woken |= wakes;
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
        if env.access != self.env.access {
            self.conversation.gauge.break_cache("the key or the endpoint changed");
            self.named_windows.clear();
            self.refuses_references = false;
        }
        self.env = env;
    }

    fn begin_epoch(&mut self, epoch: Epoch, reason: EpochReason) {
        self.refuses_references |= reason == EpochReason::ReferencesRefused;
        self.in_turn(|turn| match reason {
            EpochReason::Fallback => turn.model.clone_from(&epoch.model),
            EpochReason::MediaRemoved
            | EpochReason::ThinkingRejected
            | EpochReason::ReferencesRefused => turn.owed = Some(RequestCause::RepairedHistory),
            _ => {}
        });
        self.conversation.gauge.restart(
            self.conversation.own_count(),
            match reason {
                EpochReason::OutputStyle => "the output style changed",
                EpochReason::MediaRemoved => "images or documents were removed",
                EpochReason::ThinkingRejected => "earlier thinking was removed",
                EpochReason::ToolsChanged | EpochReason::ReferencesRefused => "the tools changed",
                _ => "the model changed",
            },
        );
        if reason == EpochReason::ThinkingRejected {
            self.conversation.history_mut().remove_thinking();
        }
        self.conversation.begin_epoch(epoch);
    }

    /// Moves a prompt from the queue into the running turn, or else into one of its own.
    fn deliver(&mut self, id: &PromptId, is_held: bool) {
        let Some(place) = self.queue.iter().position(|prompt| prompt.id == *id) else { return };
        let (Prompt { content, mut options, typed, .. }, starts_turn) =
            (self.queue.remove(place), self.turn.is_none());
        let (skills, goal) = (std::mem::take(&mut options.skills.loading), options.goal.take());
        // A prompt's budget binds all agents, and a job's must not stop those that the user started.
        if options.trigger.is_some()
            && !self.family.agents.is_empty()
            && self.family.next_options.max_budget_usd.is_none()
        {
            options.max_budget_usd = None;
        }
        let new_turn = self.new_turn(options);
        let turn = self.turn.get_or_insert(new_turn);
        if is_held {
            turn.hooks.held =
                Some(HeldPrompt { content, typed, skills, goal, starts_turn, is_refused: false });
            return;
        }
        turn.pursuit.wanted = goal;
        if !content.is_empty() {
            self.tell_prompt(content, starts_turn);
        }
        self.begin_typed_skills(skills);
        self.begin_users_command();
    }

    pub(super) fn tell_prompt(
        &mut self,
        content: Vec<clauded_proto::ContentBlock>,
        starts_turn: bool,
    ) {
        // Only the user can steer a turn that another agent began.
        let is_users =
            !starts_turn || self.turn.as_ref().is_none_or(|turn| !turn.options.is_delegated);
        self.in_turn(|turn| {
            turn.thinks_deepest |= is_users && asks_for_deepest(&notes::own_words(&content))
        });
        self.conversation.take_prompt(content, starts_turn, is_users);
    }

    fn take_reply(&mut self, exchange: Exchanged, reply: &ModelReply, time_ms: TimeMs) {
        let conversation = &mut self.conversation;
        conversation.gauge.take_reply(
            conversation.own_count(),
            &reply.usage,
            exchange.tuning,
            time_ms,
        );
        let is_full = conversation.tokens() >= Limits::new(exchange.window).compact_at;
        if std::mem::take(&mut self.is_freshly_compacted) {
            self.compaction_failures = if is_full { self.compaction_failures + 1 } else { 0 };
        }
        conversation.unbriefed = Unbriefed::default();
        let before = conversation.own_count();
        conversation.history_mut().push_reply(&reply.parts);
        conversation
            .gauge
            .take_output(conversation.own_count() - before, reply.usage.output_tokens);
        self.notes.extend(reply.was_cut().then(|| notes::cut_off(reply.cut_call.as_deref())));
        self.notes.extend(reply.timed_out().then(notes::timed_out));
        self.in_turn(|turn| turn.take_reply(reply, exchange.duration_ms));
    }

    pub(super) fn take_effects(&mut self, effects: Vec<CallEffect>) {
        for effect in effects {
            match effect {
                CallEffect::Read { path, hash }
                | CallEffect::Wrote(FileWrite { path, after: Some(hash), .. }) => {
                    self.conversation.take_file(path, hash);
                }
                CallEffect::Wrote(_) | CallEffect::Reworked(_) => {}
                CallEffect::Shown(key) => Arc::make_mut(&mut self.conversation.known).extend([key]),
                CallEffect::Cwd(path) => self.shell_cwd = path,
                CallEffect::Loaded { name, definition } => {
                    self.conversation.loaded.add(name, definition)
                }
            }
        }
    }

    fn complete_call(&mut self, result: ToolResult, effects: Vec<CallEffect>) {
        let is_the_goals = self.take_checks_result(&result);
        if !is_the_goals {
            self.take_effects(effects);
        }
        self.commands += u32::from(matches!(result.detail, Some(ToolDetail::Command { .. })));
        if let Some(blob) = &result.full_result {
            self.stored_results.insert(result.call_id.clone(), blob.clone());
        }
        let is_ours =
            is_the_goals || self.take_skills_result(&result) || self.take_users_result(&result);
        let Some(turn) = &mut self.turn else { return };
        for call in turn.take_result(result).into_iter().filter(|_| !is_ours) {
            if let Stage::Done { outcome, content, .. } = call.stage {
                let is_error = outcome != ToolOutcome::Ok;
                self.conversation.history_mut().push_result(call.id, is_error, content);
            }
        }
        self.advance_skills();
    }

    pub(super) fn in_turn(&mut self, change: impl FnOnce(&mut Turn)) {
        if let Some(turn) = &mut self.turn {
            change(turn);
        }
    }
}
