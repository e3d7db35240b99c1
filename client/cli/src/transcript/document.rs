//! A session as a Markdown document. Whatever a user, a model or a tool wrote stands in a fence or
//! a code span that it can't close, so it can neither forge a heading nor bring in HTML.

use std::collections::HashMap;

use clauded_proto::{
    CallId, Event, EventBody, PromptId, Reply, ReplyBlock, Session, ToolDetail, ToolResult,
    TurnEnd, one_line, plain_text,
};

use super::{as_typed, branch_note, ruling, status, window};
use crate::text::units::wire_name;
use crate::text::{printable, printable_with_tabs, without_colours};

const SPAN_CHARS: usize = 200;

#[derive(Default)]
pub(crate) struct Document {
    /// Prompts that the model does not have yet.
    queued: HashMap<PromptId, String>,
    /// What each running call does, since parallel calls end in any order.
    summaries: HashMap<CallId, String>,
}

impl Document {
    pub(crate) fn heading(session: &Session) -> String {
        let started = jiff::Timestamp::from_millisecond(session.created_at_ms).unwrap_or_default();
        format!(
            "# Session {}\n\n- Title: {}\n- Directory: {}\n- Model: {}\n- Started: {started:.0}\n",
            session.session_id,
            span(&session.title),
            span(&session.cwd.to_string_lossy()),
            span(&session.model),
        )
    }

    /// What the event adds to the document, which may be nothing.
    pub(crate) fn section(&mut self, event: &Event) -> String {
        let seq = event.seq.unwrap_or_default();
        match &event.body {
            EventBody::PromptQueued { prompt_id, content, trigger: Some(trigger), .. } => {
                self.queued
                    .insert(prompt_id.clone(), format!("[{trigger}]\n{}", as_typed(content, None)));
                String::new()
            }
            EventBody::PromptQueued { prompt_id, content, command, device, .. } => {
                let sender = device.as_ref().map(|name| format!("[from {name}]\n"));
                let text = sender.unwrap_or_default() + &as_typed(content, command.as_deref());
                self.queued.insert(prompt_id.clone(), text);
                String::new()
            }
            EventBody::CommandCompleted { prompt_id, text } => {
                format!("{}\nOutput:\n{}", self.command(prompt_id), fence("text", text))
            }
            EventBody::ConversationCompacted(compaction) => {
                let summaries = window::summaries(compaction).map(|text| fence("text", text));
                divider(&window::compaction(compaction)) + &summaries.collect::<String>()
            }
            EventBody::ConversationCleared => divider(window::CLEARED),
            EventBody::ToolsSummarized { text, .. } => format!("\nIn short: {}\n", span(text)),
            EventBody::TurnStarted { prompt_id } | EventBody::PromptSteered { prompt_id } => {
                let text = self.queued.remove(prompt_id).unwrap_or_default();
                format!("\n## Prompt #{seq}\n{}", fence("text", &text))
            }
            EventBody::ReplyCompleted(reply) => {
                let miss = reply.cache_miss.as_ref().map(window::cache_miss);
                let miss = miss.map(|text| fence("text", &text)).unwrap_or_default();
                format!("\n## Reply #{seq}\n{}{miss}", blocks(reply))
            }
            EventBody::ToolStarted { call_id, summary, .. } => {
                self.summaries.insert(call_id.clone(), summary.clone());
                String::new()
            }
            EventBody::ToolCompleted(result) => self.result(result),
            EventBody::ToolJudged(judgement) => {
                format!("\nJudged:\n{}", fence("text", &ruling::judgement(judgement)))
            }
            EventBody::ConnectionDecided { .. } | EventBody::SessionUpdated(_) => {
                ruling::remark(&event.body).map(|text| fence("text", &text)).unwrap_or_default()
            }
            EventBody::ApprovalResolved(outcome) => {
                let note = outcome.note.as_ref().map(|note| fence("text", note));
                format!(
                    "\nApproval: {}{}.\n{}",
                    wire_name(outcome.decision),
                    super::from_device(outcome.device.as_deref().map(span).as_deref()),
                    note.unwrap_or_default()
                )
            }
            EventBody::TaskCompleted { task_id, status, summary } => {
                let text = fence("text", summary);
                format!("\nTask {} {}:\n{text}", span(task_id.as_str()), wire_name(status))
            }
            EventBody::Notice { text } => format!("\nNotice:\n{}", fence("text", text)),
            EventBody::TurnPaused(pause) => format!("\nPaused:\n{}", fence("text", &pause.message)),
            EventBody::TurnCompleted(outcome) => {
                let command = self.command(&outcome.prompt_id);
                match outcome.reason {
                    TurnEnd::Completed | TurnEnd::Withdrawn => String::new(),
                    TurnEnd::Interrupted => "\nInterrupted.\n".to_owned(),
                    _ => format!(
                        "{command}\nFailed:\n{}",
                        fence("text", &status::turn_failure(outcome))
                    ),
                }
            }
            _ => branch_note(event).map(|note| divider(&note)).unwrap_or_default(),
        }
    }

    /// The heading of a command that ran at once, and so had no turn to give it one.
    fn command(&mut self, prompt_id: &PromptId) -> String {
        let typed = self.queued.remove(prompt_id);
        typed.map(|text| format!("\n## Command\n{}", fence("text", &text))).unwrap_or_default()
    }

    fn result(&mut self, result: &ToolResult) -> String {
        let summary = self.summaries.remove(&result.call_id).unwrap_or_default();
        let summary = result.refusal.as_ref().map_or(&summary, |refusal| &refusal.summary);
        let call = span(&format!("{} {summary}", result.name));
        let body = match (&result.refusal, &result.detail) {
            (Some(refusal), _) => fence("text", &ruling::grounds(&refusal.ruling).join("\n")),
            (_, Some(ToolDetail::Diff { hunks, truncated: false, .. })) => fence("diff", hunks),
            _ => fence("text", &without_colours(&plain_text(&result.content))),
        };
        format!("\nResult of {call} ({}):\n{body}", wire_name(result.outcome))
    }
}

/// Only for our own words.
fn divider(note: &str) -> String {
    format!("\n---\n\n**{note}**\n")
}

fn blocks(reply: &Reply) -> String {
    let blocks = reply.blocks.iter().map(|block| match block {
        ReplyBlock::Text { text, .. } => fence("markdown", text),
        ReplyBlock::Thinking { text, .. } if !text.is_empty() => {
            format!("\nThinking:\n{}", fence("text", text))
        }
        ReplyBlock::ToolCall { name, input, .. } => {
            format!("\nCalls {}:\n{}", span(name), fence("json", &format!("{input:#}")))
        }
        ReplyBlock::Thinking { .. } | ReplyBlock::Other => String::new(),
    });
    blocks.collect()
}

pub(crate) fn fence(language: &str, text: &str) -> String {
    let ticks = ticks_around(text, 3);
    let lines: String = text.lines().map(|line| printable_with_tabs(line) + "\n").collect();
    format!("\n{ticks}{language}\n{lines}{ticks}\n")
}

fn span(text: &str) -> String {
    let text = printable(&one_line(text, SPAN_CHARS));
    let ticks = ticks_around(&text, 1);
    let padding = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{ticks}{padding}{text}{padding}{ticks}")
}

/// More backticks than any run in `text` has.
pub(crate) fn ticks_around(text: &str, at_least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}
