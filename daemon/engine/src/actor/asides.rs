//! Side calls that run while the turn goes on. Each is made only if the settings ask for it.

use std::sync::Arc;

use clauded_model::{Entry, Request};
use clauded_proto::{CallId, Purpose, RequestCause, Spend, one_line};

use super::{Actor, Done};
use crate::compaction::{fork, summary_in};
use crate::log::record::Record;
use crate::permissions::Permissions;
use crate::side_call::{Question, SideLine, whole_text};

const NOTES_PROMPT: &str = include_str!("../../config/prompts/session-notes.md");
const SUMMARY_PROMPT: &str = include_str!("../../config/prompts/tool-summary.md");
const NOTES_TOKENS: u32 = 4000;
/// Notes are written again after this much is new: so many tokens, or this percentage of the
/// threshold for compaction if that is less.
const NEW_TOKENS: u64 = 30_000;
const NEW_PERCENT: u64 = 15;
/// In the middle of a turn, this many replies must be new as well.
const NEW_REPLIES: usize = 3;
const SUMMARY_TOKENS: u32 = 64;
const SUMMARY_CHARS: usize = 100;
const SHOWN_CHARS: usize = 300;
const SHOWN_CALLS: usize = 20;

/// One of each kind runs at a time.
#[derive(Default)]
pub(super) struct Asides {
    /// Whatever replaces the conversation takes this away, and the notes are then thrown out.
    pub(super) notes_job: Option<u64>,
    /// Our own count when notes were last asked for, so that a failure is not repeated at each step.
    notes_asked_at: u64,
    is_summarising: bool,
}

pub(super) enum Aside {
    Notes { job: u64, messages: usize },
    ToolSummary(Vec<CallId>),
}

/// What it cost, and its text if it has one.
pub(super) type AsideEnd = (Vec<Spend>, Option<String>);

impl Actor {
    /// `request` is about to be sent.
    pub(super) fn start_asides(
        &mut self,
        permissions: &Arc<Permissions>,
        request: &Request,
        cause: RequestCause,
    ) {
        let is_on = |key| permissions.settings.flag(key) == Some(true);
        if is_on("sessionNotes") && self.asides.notes_job.is_none() {
            self.start_notes(permissions, request, cause);
        }
        if is_on("toolSummaries")
            && cause == RequestCause::ToolResults
            && !self.asides.is_summarising
        {
            self.start_tool_summary(permissions, request);
        }
    }

    pub(super) fn take_aside(&mut self, aside: Aside, end: Option<AsideEnd>) {
        let (spent, text) = end.unwrap_or_default();
        self.append_spent(spent);
        let record = match aside {
            Aside::Notes { job, messages } => {
                let is_current = self.asides.notes_job.take_if(|current| *current == job).is_some();
                text.filter(|_| is_current).map(|text| Record::NotesUpdated { text, messages })
            }
            Aside::ToolSummary(call_ids) => {
                self.asides.is_summarising = false;
                text.map(|text| Record::ToolsSummarized {
                    call_ids,
                    text: one_line(&text, SUMMARY_CHARS),
                })
            }
        };
        if let Some(record) = record {
            self.log.append(record);
        }
    }

    fn start_notes(
        &mut self,
        permissions: &Arc<Permissions>,
        request: &Request,
        cause: RequestCause,
    ) {
        let conversation = &self.log.state().conversation;
        let (messages, own_count) = (request.history.len(), conversation.own_count());
        let covered = conversation.session_notes.as_ref().map_or(0, |notes| notes.messages);
        let enough = NEW_TOKENS.min(self.limits(permissions).percent(NEW_PERCENT));
        let is_at_a_break = cause == RequestCause::Prompt || messages - covered > 2 * NEW_REPLIES;
        if request.history.tokens_from(covered) < enough
            || own_count.abs_diff(self.asides.notes_asked_at) < enough
            || !is_at_a_break
            || request.history.ends_with_reply()
        {
            return;
        }
        self.jobs_started += 1;
        (self.asides.notes_job, self.asides.notes_asked_at) = (Some(self.jobs_started), own_count);
        let request = Request { max_tokens: NOTES_TOKENS, ..fork(request, NOTES_PROMPT) };
        let model = self.epoch_model().to_owned();
        self.spawn_aside(
            permissions,
            Aside::Notes { job: self.jobs_started, messages },
            |mut line| async move {
                let reply = line.send(Purpose::SessionNotes, model, &request).await;
                (
                    line.spent,
                    reply.ok().and_then(|reply| summary_in(&whole_text(&reply).ok()?).ok()),
                )
            },
        );
    }

    fn start_tool_summary(&mut self, permissions: &Arc<Permissions>, request: &Request) {
        let (mut call_ids, mut lines, count) = (Vec::new(), Vec::new(), request.history.len());
        for (entry, _) in request.history.entries(count.saturating_sub(2)..count) {
            match entry {
                Entry::Call { id, name, input } => {
                    call_ids.push(CallId::from(id));
                    lines.push(format!(
                        "Call of {name}: {}",
                        one_line(&input.to_string(), SHOWN_CHARS)
                    ));
                }
                Entry::Result { is_error, text, .. } => {
                    lines.push(format!(
                        "{}: {}",
                        if is_error { "Failure" } else { "Result" },
                        one_line(&text, SHOWN_CHARS)
                    ));
                }
                _ => {}
            }
        }
        lines.truncate(2 * SHOWN_CALLS);
        self.asides.is_summarising = true;
        let (purpose, text) = (Purpose::ToolSummary, lines.join("\n"));
        self.spawn_aside(permissions, Aside::ToolSummary(call_ids), move |mut line| async move {
            let text = line
                .ask(Question {
                    purpose,
                    is_quick: true,
                    max_tokens: SUMMARY_TOKENS,
                    system: SUMMARY_PROMPT,
                    text,
                })
                .await;
            (line.spent, text.ok().filter(|text| !text.trim().is_empty()))
        });
    }

    fn spawn_aside<F: Future<Output = AsideEnd> + Send>(
        &mut self,
        permissions: &Arc<Permissions>,
        aside: Aside,
        work: impl FnOnce(SideLine) -> F + Send + 'static,
    ) {
        let line = self.side_line(permissions);
        let work = async move { Some(work(line.await.ok()??).await) };
        // No stop waits for these.
        let work = self.engine.stopping.clone().run_until_cancelled_owned(work);
        self.spawn_job(work, |end| Done::Aside(aside, end.flatten().flatten()));
    }
}
