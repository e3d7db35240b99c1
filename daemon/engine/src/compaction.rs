//! Makes a conversation smaller, by the cheapest means that frees enough.
//!
//! Each level voids the prompt cache, so it must free much at once. Whatever a level takes out stays
//! in the log, where the model can search it.

pub(crate) mod carried;
pub(crate) mod outline;

use std::collections::HashMap;
use std::sync::Arc;

use clauded_model::{ErrorKind, History, MediaScope, ModelError, Prefix, Request};
use clauded_proto::{CompactionLevel, CompactionTrigger, ContentBlock, Purpose, Task};

use crate::briefing::{Brief, Unbriefed};
use crate::log::Conversation;
use crate::notes::{self, Note};
use crate::side_call::{SideLine, whole_text};
use crate::window::Limits;
use carried::Carried;

const SUMMARY_PROMPT: &str = include_str!("../config/prompts/summary.md");
const SUMMARY_TOKENS: u64 = 20_000;
const SHORTER_TRIES: u32 = 3;
// The rest are percentages of the threshold for compaction.
/// A cheaper level must get down to this.
const TARGET: u64 = 60;
/// A summary must at least leave room to go on.
const MOST_AFTER_SUMMARY: u64 = 95;
const KEPT_RESULTS: u64 = 15;
const KEPT_TAIL: u64 = 20;
const LONGEST_OUTLINE: u64 = 15;

pub(crate) struct Job {
    pub(crate) trigger: CompactionTrigger,
    /// What the user wants the summary to dwell on.
    pub(crate) focus: String,
    pub(crate) limits: Limits,
    pub(crate) old: Conversation,
    /// The conversation's own, without its media. A summary request starts with the same bytes.
    pub(crate) request: Request,
    pub(crate) brief: Brief,
    pub(crate) tasks: Vec<Task>,
}

pub(crate) struct Compacted {
    pub(crate) level: CompactionLevel,
    pub(crate) conversation: Conversation,
    pub(crate) told: Vec<Note>,
}

/// Why nothing could be done.
pub(crate) struct Failure {
    pub(crate) cause: String,
    /// The provider would serve no request now, which says nothing about the conversation.
    pub(crate) outage: Option<ModelError>,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), outage: None }
    }
}

impl Job {
    pub(crate) async fn run(&self, line: &mut SideLine) -> Result<Compacted, Failure> {
        let is_asked = self.trigger == CompactionTrigger::Command;
        let cleared = with_results_cleared(&self.old, self.budget(KEPT_RESULTS));
        if !is_asked && self.is_enough(&cleared) {
            return Ok(Compacted {
                level: CompactionLevel::ClearedResults,
                conversation: cleared,
                told: Vec::new(),
            });
        }
        let carried = Carried::gather(self, line).await;
        if !is_asked {
            let cheaper = [Self::collapsed, Self::by_notes].into_iter();
            let mut outcomes = cheaper.filter_map(|level| level(self, &carried, &cleared));
            if let Some(compacted) =
                outcomes.find(|compacted| self.is_enough(&compacted.conversation))
            {
                return Ok(compacted);
            }
        }
        let summary = self.summary(line).await?;
        let end = self.old.history.len();
        let compacted =
            carried.rebuild(CompactionLevel::Summary, &self.old, notes::summary(&summary), end);
        if self.old.gauge.scaled(compacted.conversation.own_count())
            > self.limits.percent(MOST_AFTER_SUMMARY)
        {
            return Err("the summary, with all that must be kept, does not make room".into());
        }
        Ok(compacted)
    }

    fn collapsed(&self, carried: &Carried, cleared: &Conversation) -> Option<Compacted> {
        let tail = self.old.history.tail_start(self.budget(KEPT_TAIL));
        let outline = outline::outline(&cleared.history, tail);
        let fits = tail < self.old.history.len()
            && outline.len() as u64 / 4 <= self.budget(LONGEST_OUTLINE);
        fits.then(|| {
            carried.rebuild(CompactionLevel::Collapsed, &self.old, notes::outline(&outline), tail)
        })
    }

    fn by_notes(&self, carried: &Carried, cleared: &Conversation) -> Option<Compacted> {
        let kept = self.old.session_notes.as_ref()?;
        Some(carried.rebuild(
            CompactionLevel::Notes,
            cleared,
            notes::summary(&kept.text),
            kept.messages,
        ))
    }

    async fn summary(&self, line: &mut SideLine) -> Result<String, Failure> {
        let focus = Some(&self.focus).filter(|focus| !focus.is_empty());
        let focus =
            focus.map(|focus| format!("\nThe user wants the summary to dwell on this: {focus}"));
        let instruction = format!("{SUMMARY_PROMPT}{}", focus.unwrap_or_default());
        let max_tokens = self
            .request
            .traits
            .output_limit(None, SUMMARY_TOKENS.min(self.limits.window / 10) as u32);
        let room = self.limits.window.saturating_sub(max_tokens.into());

        // The conversation as it is reads from the cache. Once that is too long, a transcript of its
        // newest part stands in, and is halved each time.
        let whole = (self.old.tokens() < room).then(|| fork(&self.request, &instruction));
        let first_bytes =
            self.old.gauge.unscaled(room * 3 / 4).min(self.old.history.tokens() * 3 / 4) * 4;
        let shorter = (0..SHORTER_TRIES).map(|halvings| {
            let mut history = History::default();
            let transcript =
                outline::transcript(&self.old.history, (first_bytes >> halvings) as usize);
            history.push_user(ContentBlock::text(format!("{transcript}\n\n{instruction}")));
            Request {
                prefix: Prefix::new(std::iter::empty(), ""),
                history: Arc::new(history),
                ..self.request.clone()
            }
        });
        for request in whole.into_iter().chain(shorter) {
            let model = self.old.epoch.as_ref().map_or(&line.model, |it| &it.model).clone();
            match line.send(Purpose::Compaction, model, &Request { max_tokens, ..request }).await {
                // Only the first request has tools.
                Ok(reply) if reply.stop_reason == "tool_use" => {}
                Ok(reply) => return Ok(summary_in(&whole_text(&reply)?)?),
                Err(error)
                    if matches!(
                        error.kind,
                        ErrorKind::PromptTooLong
                            | ErrorKind::TooMuchMedia
                            | ErrorKind::ThinkingRejected
                    ) => {}
                Err(error) => {
                    let is_outage = error.kind.may_pass() || error.is_about_the_account();
                    let cause = error.to_string();
                    return Err(Failure { cause, outage: is_outage.then_some(error) });
                }
            }
        }
        Err("even a small part of the conversation is too long to summarise".into())
    }

    /// In our own count.
    fn budget(&self, percent: u64) -> u64 {
        self.old.gauge.unscaled(self.limits.percent(percent))
    }

    /// Tokens that the provider counts and we can't explain are taken to shrink with the rest.
    fn is_enough(&self, new: &Conversation) -> bool {
        let share = new.own_count() as f64 / self.old.own_count().max(1) as f64;
        self.old.tokens() as f64 * share <= self.limits.percent(TARGET) as f64
    }
}

/// Keeps the newest results, up to this many tokens by our own count.
pub(crate) fn with_results_cleared(old: &Conversation, keep_tokens: u64) -> Conversation {
    let mut cleared = old.clone();
    cleared.history_mut().remove_thinking();
    let answers = outline::calls_to_the_user(&old.history);
    let placeholder = |id: &str| (!answers.contains(id)).then(|| notes::result_cleared(id));
    cleared.history_mut().clear_results(keep_tokens, placeholder);
    // The briefing came first, and would repeat its notices.
    cleared.unbriefed = Unbriefed::default();
    cleared
}

/// The conversation with one more thing to do. Media is left out, as it costs much and adds little.
pub(crate) fn fork(request: &Request, instruction: &str) -> Request {
    let mut history = History::clone(&request.history);
    if history.remove_media(MediaScope::Older) + history.remove_media(MediaScope::Newest) > 0 {
        history.remove_thinking();
    }
    history.push_user(ContentBlock::text(
        Note::new(clauded_proto::ContextKind::Other, instruction).text,
    ));
    Request { history: Arc::new(history), media: HashMap::new(), ..request.clone() }
}

/// What is between the tags, or the whole reply if it has none.
pub(crate) fn summary_in(reply: &str) -> Result<String, String> {
    let opened = reply.split_once("<summary>").map_or(reply, |(_, rest)| rest);
    let summary = opened.rsplit_once("</summary>").map_or(opened, |(summary, _)| summary).trim();
    if summary.is_empty() {
        Err("the summary came back empty".into())
    } else {
        Ok(summary.to_owned())
    }
}
