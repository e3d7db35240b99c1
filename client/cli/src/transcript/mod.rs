//! A session's events as text to read. Finished paragraphs never change, since the terminal's
//! scrollback can't.

pub(crate) mod approval;
mod autonomy;
mod calls;
pub(crate) mod checklist;
mod diff;
pub(crate) mod document;
mod held;
pub(crate) mod hooks;
pub(crate) mod remark;
mod reply;
pub(crate) mod ruling;
mod scheduled;
pub(crate) mod status;
mod window;

use std::collections::HashMap;

use clauded_proto::{
    AgentMessage, ApprovalId, BlockId, CallId, Compaction, CompactionTrigger, ContentBlock,
    ContextKind, Event, EventBody, Judgement, MessageKind, PromptId, PromptTrigger, Reply,
    ReplyBlock, Resolution, Task, TaskId, TaskStatus, TurnEnd, plain_text,
};
use ratatui::style::Style;

pub(crate) use self::calls::{
    changed_file, diff_line, last_lines, output_line, styled_title, title, title_from_input,
};
pub(crate) use self::diff::tinted_diff;
use self::reply::{Streamed, Voice};
use crate::sessions::short_id;
use crate::text::Paragraph;
use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, PLAIN, STRONG};
use crate::text::units::{count, wire_name};

/// Lines of a prompt that are shown where output is folded.
const PROMPT_LINES: usize = 20;
const MESSAGE_LINES: usize = 6;
/// Of a line's indent, so much is repeated before its further rows.
const HANGING_COLUMNS: usize = 8;
/// A smaller cache miss is not worth a line where output is folded.
const LARGE_MISS_TOKENS: u64 = 10_000;

pub(crate) struct Transcript {
    /// What shows the output that is left out, where a key does.
    pub pager_key: Option<String>,
    page: Page,
    detail: Detail,
    /// Prompts that the model does not have yet. They join the transcript when it gets them.
    queued: HashMap<PromptId, String>,
    /// Of their events.
    queued_seqs: HashMap<PromptId, u64>,
    /// For those of them that a schedule sent.
    triggers: HashMap<PromptId, PromptTrigger>,
    /// The paired device that each of those came from, if any.
    devices: HashMap<PromptId, String>,
    /// What to call each call that has not ended.
    calls: HashMap<CallId, String>,
    /// What auto mode made of each call that has not ended.
    judgements: HashMap<CallId, Judgement>,
    /// The questions that wait, in their order.
    questions: HashMap<ApprovalId, Vec<String>>,
    /// What to call each task that is an agent or a workflow.
    task_kinds: HashMap<TaskId, &'static str>,
    /// The running turn is a command that the user typed after `!`.
    is_users_command: bool,
    reply: Streamed,
    held: Option<held::Held>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// Successes take a line, and long output is cut.
    Folded,
    /// Nothing is cut, and prompts and replies have their numbers.
    Whole,
}

/// Finished paragraphs, with a blank line between things of different kinds.
#[derive(Default)]
struct Page {
    finished: Vec<Paragraph>,
    last_kind: Option<Kind>,
    ends_in_text: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Prompt,
    Reply,
    Call,
    Note,
}

impl Transcript {
    pub(crate) fn new(detail: Detail) -> Self {
        Self {
            pager_key: None,
            page: Page::default(),
            detail,
            queued: HashMap::new(),
            queued_seqs: HashMap::new(),
            triggers: HashMap::new(),
            devices: HashMap::new(),
            calls: HashMap::new(),
            judgements: HashMap::new(),
            questions: HashMap::new(),
            task_kinds: HashMap::new(),
            is_users_command: false,
            reply: Streamed::default(),
            held: None,
        }
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        if self.holds_back(event) {
            return;
        }
        match &event.body {
            EventBody::PromptQueued { prompt_id, content, command, trigger, device, .. } => {
                self.devices.extend(device.clone().map(|device| (prompt_id.clone(), device)));
                self.triggers.extend(trigger.clone().map(|trigger| (prompt_id.clone(), *trigger)));
                self.queued.insert(prompt_id.clone(), as_typed(content, command.as_deref()));
                self.queued_seqs.extend(event.seq.map(|seq| (prompt_id.clone(), seq)));
            }
            EventBody::CommandCompleted { prompt_id, text } => {
                self.show_prompt(prompt_id);
                let lines = text.lines().map(|line| {
                    let indent = line.len() - line.trim_start_matches(' ').len();
                    let (indent, words) = line.split_at(indent.min(HANGING_COLUMNS));
                    Paragraph::new(words, PLAIN).lead(indent, PLAIN)
                });
                self.page.add(Kind::Prompt, lines);
            }
            EventBody::ConversationCompacted(compaction) => self.show_compaction(compaction),
            EventBody::SessionMoved { cwd, origin_cwd } => {
                let place = if origin_cwd.is_some() { "In the worktree" } else { "Back in" };
                self.note(&format!("{place} {}.", crate::text::units::directory(cwd)), ATTENTION);
            }
            EventBody::TransferChanged(change) => {
                status::transfer(change).iter().for_each(|text| self.note(text, ATTENTION))
            }
            EventBody::ConversationCleared => self.note(window::CLEARED, ATTENTION),
            EventBody::ToolsSummarized { text, .. } => {
                let lines = text.lines().map(|line| Paragraph::new(line, FAINT).lead("  ", FAINT));
                self.page.add(Kind::Call, lines);
            }
            EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } => {
                self.show_number(Kind::Prompt, "prompt", event);
                self.show_prompt(prompt_id);
            }
            EventBody::TextDelta { block_id, text, .. } => {
                self.reply.append(&mut self.page, block_id, Voice::Answer, text);
            }
            EventBody::ThinkingDelta { block_id, text, .. } => {
                self.reply.append(&mut self.page, block_id, Voice::Thinking, text);
            }
            EventBody::BlockCompleted { block, .. } => self.reply.complete(&mut self.page, block),
            EventBody::BlocksDropped { block_ids } => self.drop_blocks(block_ids),
            EventBody::ReplyCompleted(reply) => {
                self.show_number(Kind::Reply, "reply", event);
                self.complete_reply(reply);
            }
            EventBody::ToolStarted { call_id, name, summary, ruling } => {
                self.is_users_command = ruling.reason == clauded_proto::TYPED_BY_USER;
                self.calls.insert(call_id.clone(), title(name, summary));
            }
            EventBody::HooksCompleted(completed) => {
                let runs = completed.runs.iter();
                self.page.add(Kind::Call, runs.flat_map(|run| hooks::paragraphs(run, self.detail)));
            }
            EventBody::ToolJudged(judgement) => {
                self.judgements.insert(judgement.call_id.clone(), judgement.clone());
            }
            EventBody::ConnectionDecided { .. } | EventBody::SessionUpdated(_) => {
                ruling::remark(&event.body).iter().for_each(|remark| self.note(remark, ATTENTION));
            }
            EventBody::ApprovalRequested { approval_id, request }
                if request.host.is_none() && request.elicitation.is_none() =>
            {
                let title = title(&request.tool_name, &request.summary);
                self.calls.insert(request.call_id.clone(), title);
                let questions = request.questions.iter().map(|asked| asked.question.clone());
                self.questions.insert(approval_id.clone(), questions.collect());
            }
            EventBody::ApprovalResolved(outcome) => {
                let asked = self.questions.remove(&outcome.approval_id).unwrap_or_default();
                let mut answers: Vec<_> = outcome.answers.iter().collect();
                answers.sort_by_key(|(question, _)| asked.iter().position(|it| it == *question));
                for (question, answer) in answers {
                    self.note(&format!("{question} → {answer}"), FAINT);
                }
                let verb = if outcome.decision == Resolution::Allow { "Allowed" } else { "Denied" };
                let sender = from_device(outcome.device.as_deref());
                match &outcome.note {
                    Some(note) => self.note(&format!("{verb}{sender}, with a note: {note}"), FAINT),
                    None if !sender.is_empty() => self.note(&format!("{verb}{sender}."), FAINT),
                    None => {}
                }
            }
            EventBody::ToolCompleted(result) => {
                let title = self.calls.remove(&result.call_id);
                let refused = result.refusal.as_ref();
                let title = refused.map(|call| calls::title(&result.name, &call.summary)).or(title);
                let title = title.as_deref().unwrap_or(&result.name);
                let judgement = self.judgements.remove(&result.call_id);
                let ended = calls::ended(
                    title,
                    result,
                    judgement.as_ref(),
                    std::mem::take(&mut self.is_users_command),
                    self.detail,
                    self.pager_key.as_deref(),
                );
                self.page.add(Kind::Call, ended);
            }
            EventBody::ContextAdded {
                kind: ContextKind::Diagnostics | ContextKind::Monitor,
                text,
            } => {
                let found = text.lines().filter_map(|line| line.strip_prefix("- "));
                self.page.add(Kind::Call, found.map(calls::output_line));
            }
            EventBody::GoalChanged(change) => {
                autonomy::goal(change).iter().for_each(|(text, style)| self.note(text, *style));
            }
            EventBody::WorkflowChanged(change) => {
                autonomy::workflow(change).iter().for_each(|(text, style)| self.note(text, *style));
            }
            EventBody::TaskStarted(Task { task_id, description, workflow: Some(_), .. }) => {
                self.task_kinds.insert(task_id.clone(), "Workflow");
                let text =
                    format!("Workflow {task_id} started: {description}. /workflows follows it.");
                self.note(&text, FAINT);
            }
            EventBody::TaskStarted(Task {
                task_id, description, agent_id: Some(agent), ..
            }) => {
                self.task_kinds.insert(task_id.clone(), "Agent");
                self.note(
                    &format!("Agent {task_id} ({}) started: {description}", short_id(agent)),
                    FAINT,
                );
            }
            EventBody::TaskReported { task_id, status, summary }
            | EventBody::TaskCompleted { task_id, status, summary }
                if self.task_kinds.contains_key(task_id) || is_an_agents(summary) =>
            {
                let kind = self.task_kinds.get(task_id).copied().unwrap_or("Task");
                let stays = matches!(event.body, EventBody::TaskReported { .. });
                let news = match status {
                    TaskStatus::Completed if stays => "is idle.".to_owned(),
                    _ => summary
                        .trim_start_matches("It ")
                        .replace("The user stopped it", "was stopped"),
                };
                let style = if *status == TaskStatus::Failed { BAD } else { FAINT };
                self.note(&format!("{kind} {task_id} {news}"), style);
            }
            EventBody::MessageSent { from, text } => {
                self.note(&message_heading(from.as_deref()), ACCENT);
                let mut markdown = crate::text::Markdown::default();
                self.insert(text.lines().map(|line| markdown.line(line).bar("  │ ", ACCENT)));
            }
            EventBody::AgentMessage(message) => self.show_message(message),
            EventBody::TaskStarted(task) => {
                self.note(&format!("Task {} started: {}", task.task_id, task.description), FAINT);
            }
            EventBody::TaskCompleted { task_id, status, summary } => {
                let style = if *status == TaskStatus::Failed { BAD } else { FAINT };
                self.note(&format!("Task {task_id} {}: {summary}", wire_name(status)), style);
            }
            EventBody::TurnPaused(pause) => {
                self.note(&format!("Paused: {}", pause.message), ATTENTION);
            }
            EventBody::TurnCompleted(outcome) => {
                if outcome.reason == TurnEnd::CommandError {
                    self.show_prompt(&outcome.prompt_id);
                }
                self.queued.remove(&outcome.prompt_id);
                self.devices.remove(&outcome.prompt_id);
                self.triggers.remove(&outcome.prompt_id);
                self.queued_seqs.remove(&outcome.prompt_id);
                match outcome.reason {
                    TurnEnd::Completed | TurnEnd::Withdrawn => {}
                    TurnEnd::Interrupted => self.note("Interrupted.", ATTENTION),
                    _ => self.note(&status::turn_failure(outcome), BAD),
                }
            }
            // Without the numbers, which only the whole transcript has.
            EventBody::ConversationRewound { .. } if self.detail == Detail::Folded => {
                self.note("The conversation was rewound.", ATTENTION);
            }
            EventBody::FilesRewound { paths, .. } if self.detail == Detail::Folded => {
                self.note(&format!("Put {} back.", count(paths.len(), "file")), ATTENTION);
            }
            EventBody::Notice { text } => self.note(text, ATTENTION),
            _ => branch_note(event).iter().for_each(|note| self.note(note, ATTENTION)),
        }
    }

    /// Adds something that is not the model's or the user's text.
    pub(crate) fn note(&mut self, text: &str, style: Style) {
        self.insert(text.lines().map(|line| Paragraph::new(line, style).lead("  ", style)));
    }

    pub(crate) fn insert(&mut self, paragraphs: impl IntoIterator<Item = Paragraph>) {
        self.page.add(Kind::Note, paragraphs);
    }

    /// The paragraphs that were finished since the last call.
    pub(crate) fn take_finished(&mut self) -> Vec<Paragraph> {
        std::mem::take(&mut self.page.finished)
    }

    /// The line or table that is still being streamed.
    pub(crate) fn unfinished(&self) -> Vec<Paragraph> {
        self.reply.unfinished()
    }

    /// Finishes the streamed line as it stands, for a reader who is leaving.
    pub(crate) fn flush(&mut self) {
        self.reply.end_block(&mut self.page);
    }

    /// Whether a blank line is needed to set something off from the finished paragraphs.
    pub(crate) fn ends_in_text(&self) -> bool {
        self.page.ends_in_text
    }

    pub(crate) fn queued_seq(&self, prompt_id: &PromptId) -> Option<u64> {
        self.queued_seqs.get(prompt_id).copied()
    }

    /// Stands in for a waiting prompt whose event is older than those that were applied.
    pub(crate) fn assume_queued(&mut self, prompt_id: PromptId, text: String) {
        self.queued.entry(prompt_id).or_insert(text);
    }

    /// The number that `fork` and `rewind` take. What follows it needs no blank line.
    fn show_number(&mut self, kind: Kind, noun: &str, event: &Event) {
        if let (Detail::Whole, Some(seq)) = (self.detail, event.seq) {
            self.page.separate();
            self.page.add(kind, [Paragraph::new(format!("#{seq} {noun}"), FAINT)]);
            self.page.ends_in_text = false;
        }
    }

    fn show_prompt(&mut self, prompt_id: &PromptId) {
        self.queued_seqs.remove(prompt_id);
        let Some(text) = self.queued.remove(prompt_id) else { return };
        let limit = if self.detail == Detail::Whole { usize::MAX } else { PROMPT_LINES };
        if let Some(trigger) = self.triggers.remove(prompt_id) {
            self.page.separate();
            return self.page.add(Kind::Prompt, scheduled::paragraphs(&trigger, &text, limit));
        }
        let lines = text.lines().take(limit).enumerate().map(|(index, line)| {
            Paragraph::new(line, STRONG).lead(if index == 0 { "> " } else { "  " }, ACCENT)
        });
        self.page.separate();
        // Above it, where no line of the prompt itself can stand.
        let sender = self.devices.remove(prompt_id).map(|name| format!("From {name}:"));
        self.page
            .add(Kind::Prompt, sender.map(|it| Paragraph::new(it, FAINT)).into_iter().chain(lines));
        if let hidden @ 1.. = text.lines().count().saturating_sub(limit) {
            let more = format!("  … {}", count(hidden, "more line"));
            self.page.add(Kind::Prompt, [Paragraph::new(more, FAINT)]);
        }
    }

    /// Its lines are barred, so that none can pass for the user's or the daemon's.
    fn show_message(&mut self, AgentMessage { from, to, kind, text }: &AgentMessage) {
        let kind = Some(wire_name(kind).replace('_', " ")).filter(|_| *kind != MessageKind::Text);
        let kind = kind.map(|kind| format!(": {kind}")).unwrap_or_default();
        self.note(&format!("{from} → {to}{kind}"), ACCENT);
        let limit = if self.detail == Detail::Whole { usize::MAX } else { MESSAGE_LINES };
        let more = text.lines().nth(limit).map(|_| "…");
        let lines = text.lines().take(limit).chain(more);
        self.insert(lines.map(|line| Paragraph::new(line, FAINT).bar("  │ ", FAINT)));
    }

    fn show_compaction(&mut self, compaction: &Compaction) {
        // A command's own output follows, and says as much.
        if self.detail == Detail::Whole || compaction.trigger != CompactionTrigger::Command {
            self.note(&window::compaction(compaction), ATTENTION);
        }
        if self.detail == Detail::Whole {
            let lines = window::summaries(compaction).flat_map(str::lines);
            self.insert(lines.map(|line| Paragraph::new(line, FAINT).bar("  │ ", FAINT)));
        }
    }

    fn drop_blocks(&mut self, block_ids: &[BlockId]) {
        if self.reply.forget(&mut self.page, block_ids) {
            self.note(remark::DROPPED, ATTENTION);
        }
    }

    fn complete_reply(&mut self, reply: &Reply) {
        for block in &reply.blocks {
            self.reply.complete(&mut self.page, block);
            if let ReplyBlock::ToolCall { call_id, name, input, .. } = block {
                let from_input = || title_from_input(name, input);
                self.calls.entry(call_id.clone()).or_insert_with(from_input);
            }
        }
        self.reply = Streamed::default();
        if let Some(miss) = &reply.cache_miss
            && (self.detail == Detail::Whole || miss.tokens >= LARGE_MISS_TOKENS)
        {
            self.note(&window::cache_miss(miss), FAINT);
        }
    }
}

/// A prompt as the user wrote it, and not what a slash command made of it. Words for the model
/// that begin with `!` get a space first, since they may go back to the prompt box.
pub(crate) fn as_typed(content: &[ContentBlock], command: Option<&str>) -> String {
    // The chat's labels stand for its images already.
    let said = match content {
        [ContentBlock::Text { text }, rest @ ..]
            if text.contains("[Image #") && rest.iter().all(|it| it.media().is_some()) =>
        {
            &content[..1]
        }
        _ => content,
    };
    let text = command.map_or_else(|| plain_text(said), str::to_owned);
    if command.is_none() && text.starts_with('!') { format!(" {text}") } else { text }
}

/// For a task that started before the first event that was applied. A command's names the command.
fn is_an_agents(summary: &str) -> bool {
    summary.starts_with("It ") || summary.starts_with("The user stopped it")
}

pub(crate) fn message_heading(from: Option<&str>) -> String {
    from.map_or("A message for you:".into(), |agent| format!("A message from {agent}:"))
}

/// Words for a fork or a rewind. They hold nothing that a model or a tool wrote.
fn branch_note(event: &Event) -> Option<String> {
    let (what, to_seq) = match &event.body {
        EventBody::SessionForked { source_session_id } => {
            return Some(format!("Forked from session {source_session_id}."));
        }
        EventBody::ConversationRewound { to_seq } => ("the conversation".to_owned(), to_seq),
        EventBody::FilesRewound { to_seq, paths } => (count(paths.len(), "file"), to_seq),
        _ => return None,
    };
    Some(format!("#{} rewound {what} to before #{}.", event.seq?, to_seq + 1))
}

impl Page {
    fn add(&mut self, kind: Kind, paragraphs: impl IntoIterator<Item = Paragraph>) {
        self.begin(kind);
        for paragraph in paragraphs {
            self.ends_in_text = !paragraph.is_blank();
            self.finished.push(paragraph);
        }
    }

    fn begin(&mut self, kind: Kind) {
        if self.last_kind.replace(kind) != Some(kind) {
            self.separate();
        }
    }

    fn separate(&mut self) {
        if std::mem::take(&mut self.ends_in_text) {
            self.finished.push(Paragraph::default());
        }
    }
}

/// Nothing for the owner.
fn from_device(name: Option<&str>) -> String {
    name.map(|name| format!(" from {name}")).unwrap_or_default()
}

#[cfg(test)]
mod tests;
