//! The second pass over a transcript, which turns its lines into records.
//!
//! A reply has a line for each block, and results and notes may lie between them. So a reply is
//! gathered with all that follows it, and then appended in the order that a provider wants.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use clauded_model::{ModelReply, ReplyPart};
use clauded_proto::{
    CallId, Compaction, CompactionLevel, CompactionTrigger, ContentBlock, PromptId, PromptMode,
    RequestCause, TaskStatus, TimeMs, ToldContext, ToolOutcome, ToolResult, TurnEnd, one_line,
    plain_text,
};
use clauded_store::{Blob, content_hash};
use clauded_tools::diff_versions;
use serde_json::Value;

use super::content::{self, Content, RESULT_BYTES, Said, blocks, kind, string};
use super::edits::{Change, Edits};
use super::lines::{Line, Lines};
use super::side_files::SideFiles;
use super::survey::{Step, Survey, hash, time_ms};
use crate::compaction::outline::{outline, shortened};
use crate::log::family::AgentRecord;
use crate::log::record::{CallEffect, Ending, Exchanged, FileWrite, Prompt, Record, TurnOptions};
use crate::log::{Conversation, Log};
use crate::notes::{self, Note};
use crate::{now_ms, results};

/// A batch ends with the first turn that ends after this many bytes of lines.
const BATCH_BYTES: u64 = 1 << 20;
/// Past this it ends in the midst of a turn, which then goes on as a new one.
const LARGEST_BATCH_BYTES: u64 = 4 << 20;
/// No reply waits for its results past this.
const GATHERED_BYTES: u64 = 64 << 20;
/// A conversation that outgrows this is cut to its end, with an outline of the rest.
const HISTORY_TOKENS: u64 = 700_000;
const KEPT_TOKENS: u64 = 100_000;
const OUTLINE_BYTES: usize = 60_000;
const NO_RESULT: &str = "No result: the imported transcript has none for this call. Whether it had any effect is unknown.";

pub(super) struct Converter {
    pub(super) log: Log,
    /// The latest reply had a call without a result.
    pub(super) ends_in_call: bool,
    /// That of the session's model.
    window: u64,
    lines: Lines,
    survey: Survey,
    side_files: SideFiles,
    edits: Edits,
    /// Where the session's tools will find its large results.
    results_folder: PathBuf,
    /// The next step to take.
    step: usize,
    batch_bytes: u64,
    reply: Option<Gathered>,
    /// It counts as a prompt only if the model hears of it.
    command: Option<String>,
    /// Of the compaction whose summary comes next.
    boundary: Value,
    /// The place in the history of each reply's lines, for the messages that a compaction keeps.
    places: HashMap<u64, usize>,
}

#[derive(Default)]
struct Gathered {
    id: Option<String>,
    model: String,
    time_ms: TimeMs,
    lines: Vec<u64>,
    blocks: Vec<Value>,
    usage: clauded_proto::Usage,
    /// By the id of each of its calls.
    results: HashMap<String, Option<Answer>>,
    after: Vec<(Said, TimeMs)>,
}

/// A call's result.
struct Answer {
    outcome: ToolOutcome,
    content: Content,
    time_ms: TimeMs,
    change: Option<Change>,
}

impl Converter {
    pub(super) fn new(
        log: Log,
        path: &Path,
        survey: Survey,
        step: usize,
        window: u64,
        results_folder: PathBuf,
    ) -> io::Result<Self> {
        Ok(Self {
            side_files: SideFiles::beside(path),
            edits: Edits::new(log.state().session.cwd.clone()),
            results_folder,
            log,
            ends_in_call: false,
            window,
            lines: Lines::open(path)?,
            survey,
            step,
            batch_bytes: 0,
            reply: None,
            command: None,
            boundary: Value::Null,
            places: HashMap::new(),
        })
    }

    /// How many steps are in the log, and their fingerprint.
    pub(super) fn position(&self) -> (usize, u64) {
        (self.step, self.survey.fingerprint(self.step).unwrap_or(0))
    }

    /// Appends the records of some lines, and leaves the session closed.
    pub(super) fn next_batch(&mut self) -> io::Result<()> {
        self.batch_bytes = 0;
        while let Some(step) = self.survey.steps.get(self.step).copied() {
            self.lines.skip_to(step.offset)?;
            if let Some(Line::Read(line)) = self.lines.read::<Value>()? {
                if self.is_end_of_batch(&line) {
                    self.lines.skip_to(step.offset)?;
                    break;
                }
                self.take_line(step, &line);
            }
            self.batch_bytes += self.lines.offset - step.offset;
            self.take_checkpoint(step)?;
            self.step += 1;
        }
        self.append_reply();
        self.log.complete_turn(Ending::COMPLETED);
        if self.log.state().setup.member.is_some() {
            // It reported long ago, and must not do so again.
            self.log.append(Record::Agent(AgentRecord::Handed {
                status: TaskStatus::Completed,
                closes: true,
            }));
        }
        self.log.append(Record::Closed);
        self.log.mark_seen();
        Ok(())
    }

    /// Its lines may stand anywhere in the file, also before its prompt.
    fn take_checkpoint(&mut self, step: Step) -> io::Result<()> {
        let Some(offsets) = self.survey.checkpoints.remove(&step.id) else { return Ok(()) };
        let mut lines = Vec::new();
        for offset in offsets {
            self.lines.skip_to(offset)?;
            if let Some(Line::Read(line)) = self.lines.read()? {
                lines.push(line);
            }
        }
        self.edits.begin_turn(&lines);
        Ok(())
    }

    /// Whether the batch ends before this line.
    fn is_end_of_batch(&self, line: &Value) -> bool {
        let is_new_reply = kind(line) == "assistant" && !self.continues_reply(line);
        let waits = self.reply.as_ref().is_some_and(Gathered::waits);
        match self.batch_bytes {
            ..BATCH_BYTES => false,
            BATCH_BYTES..LARGEST_BATCH_BYTES => {
                let is_over = self.reply.as_ref().is_some_and(|reply| reply.results.is_empty());
                is_over && kind(line) == "user"
            }
            LARGEST_BATCH_BYTES..GATHERED_BYTES => is_new_reply || !waits && kind(line) == "user",
            _ => true,
        }
    }

    fn continues_reply(&self, line: &Value) -> bool {
        self.reply
            .as_ref()
            .is_some_and(|reply| reply.id.as_deref() == line["message"]["id"].as_str())
    }

    fn take_line(&mut self, step: Step, line: &Value) {
        let latest = self.log.state().session.updated_at_ms;
        let time_ms = time_ms(string(&line["timestamp"])).unwrap_or(latest).min(now_ms());
        let message = &line["message"];
        // The result of a parallel call hangs from that call's line, and so is beside the path.
        for block in blocks(&message["content"]).iter().filter(|block| kind(block) == "tool_result")
        {
            let slot = self
                .reply
                .as_mut()
                .and_then(|reply| reply.results.get_mut(string(&block["tool_use_id"])));
            if let Some(slot @ None) = slot {
                let outcome =
                    if block["is_error"] == true { ToolOutcome::Error } else { ToolOutcome::Ok };
                let account = Some(&line["toolUseResult"]).filter(|_| outcome == ToolOutcome::Ok);
                let change = account.and_then(|it| self.edits.take(it, &self.side_files));
                let before = change.as_ref().and_then(|change| change.before.as_ref());
                self.batch_bytes += before.map_or(0, |content| content.len() as u64);
                let content = Content::of(blocks(&block["content"]), RESULT_BYTES);
                *slot = Some(Answer { outcome, content, time_ms, change });
            }
        }
        let text = || shortened(&content::whole_text(&message["content"]), RESULT_BYTES);
        let said = match (kind(line), step.is_kept) {
            ("assistant", true) if line["isApiErrorMessage"] == true => vec![Said::Failure(text())],
            ("assistant", _) if message["model"] == "<synthetic>" => return,
            ("assistant", true) => return self.gather(step, line, time_ms),
            ("assistant", false) => vec![Said::Aside(text())],
            ("system", true) => return self.boundary = line["compactMetadata"].clone(),
            (_, true) => Said::in_line(line),
            (_, false) => {
                let prompts = Said::in_line(line).into_iter().filter_map(|said| match said {
                    Said::Prompt(prompt) => {
                        Some(Said::Aside(format!("> {}", plain_text(&prompt.blocks))))
                    }
                    _ => None,
                });
                prompts.collect()
            }
        };
        for said in said {
            match &mut self.reply {
                Some(reply) if reply.waits() => reply.after.push((said, time_ms)),
                _ => {
                    self.append_reply();
                    self.append_said(said, time_ms);
                }
            }
        }
    }

    fn gather(&mut self, step: Step, line: &Value, time_ms: TimeMs) {
        // Without an id, only the results tell where a reply ends.
        let is_answered = self
            .reply
            .as_ref()
            .is_some_and(|it| it.id.is_none() && it.results.values().any(Option::is_some));
        if !self.continues_reply(line) || is_answered {
            self.append_reply();
        }
        let (reply, message) = (self.reply.get_or_insert_default(), &line["message"]);
        (reply.id, reply.time_ms) = (message["id"].as_str().map(str::to_owned), time_ms);
        (reply.model, reply.usage) =
            (one_line(string(&message["model"]), 100), content::usage(message));
        reply.lines.push(step.id);
        for block in blocks(&message["content"]).iter().filter_map(content::reply_block) {
            if kind(&block) == "tool_use" {
                reply.results.entry(string(&block["id"]).to_owned()).or_default();
            }
            reply.blocks.push(block);
        }
    }

    fn append_reply(&mut self) {
        let Some(mut gathered) = self.reply.take() else { return };
        self.deliver_command();
        self.log.backdate(gathered.time_ms);
        self.tell_notes();
        if self.log.state().conversation.history.is_empty() {
            self.log.append(Record::Told(notes::transcript_begins_late()));
        }
        if self.log.state().turn.is_none() {
            self.log.append(Record::Agent(AgentRecord::Woken { prompt_id: self.prompt_id() }));
        }
        let (history, seq) =
            (&self.log.state().conversation.history, self.log.state().session.last_seq);
        self.places.extend(
            gathered
                .lines
                .iter()
                .map(|line| (*line, history.len() - usize::from(history.ends_with_reply()))),
        );
        let (mut parts, mut calls, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, mut block) in gathered.blocks.into_iter().enumerate() {
            let written = string(&block["id"]).to_owned();
            if let Some(call) = block.as_object_mut().filter(|block| block["type"] == "tool_use") {
                clauded_model::make_acceptable(call, history, &mut ids);
                let result = gathered.results.remove(&written).flatten();
                calls.push((
                    CallId::from(string(&call["id"])),
                    string(&call["name"]).to_owned(),
                    result,
                ));
            }
            parts.push(ReplyPart {
                id: format!("imported-{seq}-{index}").into(),
                block,
                malformed: None,
            });
        }
        let stop_reason = if calls.is_empty() { "end_turn" } else { "tool_use" }.to_owned();
        let cause = self
            .log
            .state()
            .turn
            .as_ref()
            .and_then(|turn| turn.owed)
            .unwrap_or(RequestCause::Other);
        self.log.append(Record::Replied {
            exchange: Exchanged {
                model: gathered.model,
                cause,
                duration_ms: 0,
                window: self.window,
                input_cost_usd: Some(0.0),
                tuning: String::new(),
                cache_miss: None,
                sent: None,
                awaits_display: false,
            },
            reply: ModelReply {
                message_id: gathered.id,
                parts,
                stop_reason,
                usage: gathered.usage,
                ..Default::default()
            },
        });
        self.ends_in_call = calls.iter().any(|(.., result)| result.is_none());
        for (call_id, name, result) in calls {
            match result {
                Some(result) => self.append_result(call_id, name, result),
                None => self.log.close_call(&call_id, ToolOutcome::Unknown, NO_RESULT),
            }
        }
        self.bound_history();
        gathered.after.into_iter().for_each(|(said, time_ms)| self.append_said(said, time_ms));
    }

    fn append_result(
        &mut self,
        call_id: CallId,
        name: String,
        Answer { outcome, content, time_ms, change }: Answer,
    ) {
        let duration_ms = (time_ms - self.log.state().session.updated_at_ms).max(0) as u64;
        self.log.backdate(time_ms);
        let mut content = self.attach(content);
        content.extend(content.is_empty().then(|| ContentBlock::text("(no output)")));
        let mut full_result = None;
        if let Some(ContentBlock::Text { text }) = content.first_mut()
            && let Some(whole) = self.side_files.whole_result(text)
        {
            *text =
                results::excerpt(&whole, None, &results::path_in(&self.results_folder, &call_id));
            self.batch_bytes += whole.len() as u64;
            full_result = Some(self.log.attach(Blob::new(whole)));
        }
        let (mut detail, mut effects) = (None, Vec::new());
        if let Some(Change { path, before, after }) = change {
            detail = Some(diff_versions(&path, before.as_deref(), Some(&after)).0);
            let before = before.map(|content| self.log.attach(Blob::new(content)));
            let after = Some(content_hash(&after));
            effects.push(CallEffect::Wrote(FileWrite { path, before, after }));
        }
        let result = ToolResult {
            call_id,
            name,
            outcome,
            content,
            full_result,
            output: None,
            detail,
            refusal: None,
            duration_ms,
        };
        self.log.append(Record::CallCompleted { result, effects });
    }

    fn append_said(&mut self, said: Said, time_ms: TimeMs) {
        if matches!(said, Said::Prompt(_) | Said::Command(_))
            && self.log.state().turn.as_ref().is_some_and(|turn| turn.owed.is_none())
        {
            self.log.complete_turn(Ending::COMPLETED);
        }
        self.log.backdate(time_ms);
        match said {
            Said::Prompt(content) => {
                self.command = None;
                self.append_prompt(content);
            }
            Said::Command(typed) => self.command = Some(typed),
            Said::CommandOutput => self.command = None,
            Said::Note(note) => {
                self.deliver_command();
                self.log.append(Record::Told(note));
            }
            Said::Interruption => self.log.complete_turn(Ending::INTERRUPTED),
            Said::Failure(error) => {
                self.log.complete_turn(Ending::failed(TurnEnd::ModelError, error))
            }
            Said::Aside(text) if text.is_empty() => {}
            Said::Aside(text) => drop(self.log.append(Record::Aside { text })),
            Said::Summary(text) => {
                let boundary = std::mem::take(&mut self.boundary);
                let head = hash(string(&boundary["preservedSegment"]["headUuid"]));
                // What is kept must start with a reply, or it could start with a call's result.
                let from_head = self.survey.steps[..self.step]
                    .rsplit(|step| step.id == head)
                    .next()
                    .unwrap_or_default();
                let is_found = from_head.len() < self.step;
                let ids = [head].into_iter().chain(from_head.iter().map(|step| step.id));
                let tail = ids.filter(|_| is_found).find_map(|id| self.places.get(&id).copied());
                self.compact(
                    CompactionLevel::Summary,
                    notes::summary(&text),
                    tail.unwrap_or(usize::MAX),
                );
            }
        }
        self.bound_history();
    }

    fn deliver_command(&mut self) {
        if let Some(typed) = self.command.take() {
            self.append_prompt(Content {
                blocks: vec![ContentBlock::text(typed)],
                blobs: Vec::new(),
            });
        }
    }

    /// It joins a turn that has not had its last word.
    fn append_prompt(&mut self, content: Content) {
        self.tell_notes();
        let (state, prompt_id) = (self.log.state(), self.prompt_id());
        let steers = state.turn.is_some();
        let options =
            TurnOptions { is_delegated: state.setup.member.is_some(), ..TurnOptions::default() };
        let (mode, content) =
            (if steers { PromptMode::Steer } else { PromptMode::Queue }, self.attach(content));
        self.log.append(Record::Queued(Prompt {
            id: prompt_id.clone(),
            mode,
            content,
            options,
            typed: None,
            device: None,
            env: None,
        }));
        self.log.append(match steers {
            true => Record::Steered { prompt_id, is_held: false },
            false => Record::TurnStarted { prompt_id, is_held: false },
        });
    }

    /// Such as that of an interruption.
    fn tell_notes(&mut self) {
        for note in self.log.state().notes.clone() {
            self.log.append(Record::Told(note));
        }
    }

    fn bound_history(&mut self) {
        let history = &self.log.state().conversation.history;
        if history.tokens() > HISTORY_TOKENS {
            let tail = history.tail_start(KEPT_TOKENS);
            let account = notes::outline(&shortened(&outline(history, tail), OUTLINE_BYTES));
            self.compact(CompactionLevel::Collapsed, account, tail);
        }
    }

    /// Puts `account` in place of the messages before `tail`.
    fn compact(&mut self, level: CompactionLevel, account: Note, tail: usize) {
        let old = &self.log.state().conversation;
        let context = vec![ToldContext { kind: account.kind, text: account.text.clone() }];
        let mut new = Conversation::default();
        (new.is_imported, new.prompts) = (true, old.prompts);
        new.take_note(account);
        new.history_mut().append_messages(&old.history, tail.min(old.history.len()));
        let (tokens_before, tokens_after) = (old.tokens(), new.tokens());
        let compaction = Compaction {
            level,
            trigger: CompactionTrigger::Other,
            tokens_before,
            tokens_after,
            context,
        };
        self.places.clear();
        self.log.append_snapshot(
            |state| state.conversation = new,
            |snapshot| Record::Compacted { compaction, snapshot },
        );
    }

    fn attach(&mut self, content: Content) -> Vec<ContentBlock> {
        content.blobs.into_iter().for_each(|blob| drop(self.log.attach(blob)));
        content.blocks
    }

    fn prompt_id(&self) -> PromptId {
        format!("imported-{}", self.log.state().session.last_seq).into()
    }
}

impl Gathered {
    fn waits(&self) -> bool {
        self.results.values().any(Option::is_none)
    }
}
