//! When a conversation is compacted, and what is stored of that.

use std::sync::Arc;

use clauded_model::ErrorKind;
use clauded_proto::{
    Compaction, CompactionLevel, CompactionTrigger, RequestStatus, Spend, TimeMs, ToldContext,
    TurnEnd,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::request::Exchange;
use super::{Actor, Launch};
use crate::compaction::{Compacted, Failure, Job, with_results_cleared};
use crate::log::record::Record;
use crate::log::{Log, UndoPoint};
use crate::permissions::Permissions;
use crate::window::{Limits, compacts_by_itself, short_count};
use crate::{EngineError, now_ms};

/// After this long, nobody is in the middle of using old results, and no cache is left to lose.
const COLD_AFTER_MS: TimeMs = 3600 * 1000;
const COLD_KEPT_TOKENS: u64 = 20_000;
const COLD_WORTH_TOKENS: u64 = 50_000;

/// With what it cost, also if it failed.
pub(super) type CompactionEnd = (Vec<Spend>, Result<Compacted, Failure>);

impl Actor {
    pub(super) fn limits(&self, permissions: &Permissions) -> Limits {
        let (state, settings) = (self.log.state(), &permissions.settings);
        let model = self.engine.model_now(state, settings);
        let limits = self.engine.limits(state, &model, settings, &self.env);
        if state.owes_compaction() { limits.below(state.conversation.tokens()) } else { limits }
    }

    /// Returns whether the request may go now. If not, a compaction has begun or the turn has ended.
    pub(super) async fn make_room(&mut self, permissions: &Arc<Permissions>) -> bool {
        let (limits, state) = (self.limits(permissions), self.log.state());
        let (conversation, is_automatic) =
            (&state.conversation, compacts_by_itself(state, &permissions.settings, &self.env));
        let tokens = conversation.tokens();
        if tokens < limits.compact_at {
            if is_automatic
                && tokens > COLD_WORTH_TOKENS
                && now_ms() - conversation.gauge.last_reply_ms > COLD_AFTER_MS
                // A hook would have a say, and this is not worth a wait.
                && !self.listens(permissions, clauded_proto::HookEvent::PreCompact)
            {
                self.clear_cold_results();
            }
            return true;
        }
        let can_shrink = limits.can_hold(conversation);
        if is_automatic && can_shrink && !self.is_compaction_blocked() {
            self.start_compaction(permissions, CompactionTrigger::Full, String::new()).await;
            return false;
        }
        if tokens < limits.block_at {
            return true;
        }
        let (size, window) = (short_count(tokens), short_count(limits.window));
        if !can_shrink {
            self.log.append(Record::PromptDropped);
        }
        let (reason, advice) = match can_shrink {
            true => (
                TurnEnd::BlockingLimit,
                "automatic compaction is off or has failed; run /compact or /clear, or rewind",
            ),
            false => (
                TurnEnd::PromptTooLong,
                "the prompt is too long by itself; put it in a file, and name that",
            ),
        };
        self.fail_turn(
            reason,
            format!("about {size} tokens leave no room in a window of {window}, and {advice}"),
        );
        false
    }

    pub(super) async fn start_compaction(
        &mut self,
        permissions: &Arc<Permissions>,
        trigger: CompactionTrigger,
        focus: String,
    ) {
        let Some(focus) = self.fire_before_compaction(permissions, trigger, focus) else { return };
        let request = match self.bare_request(permissions).await {
            Ok(request) => request,
            Err(error) => return self.fail_turn(TurnEnd::InternalError, error.to_string()),
        };
        let state = self.log.state();
        let (old, tasks) = (state.conversation.clone(), state.session.tasks.clone());
        let job = Job {
            trigger,
            focus,
            limits: self.limits(permissions),
            old,
            request,
            brief: self.brief(),
            tasks,
        };
        let line = self.side_line(permissions);
        let work = async move {
            match line.await {
                Ok(Some(mut line)) => {
                    line.is_patient = true;
                    let outcome = job.run(&mut line).await;
                    (line.spent, outcome)
                }
                Ok(None) => (Vec::new(), Err("the daemon no longer has the key".into())),
                Err(error) => (Vec::new(), Err(error.to_string().into())),
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        self.exchange = Some(Exchange::Compacting(trigger, task));
        self.launches.push(Launch::Status(RequestStatus::Compacting));
    }

    pub(super) fn take_compaction(
        &mut self,
        trigger: CompactionTrigger,
        (spent, outcome): CompactionEnd,
    ) {
        self.feed.change(|live| live.status = None);
        self.append_spent(spent);
        match (outcome, trigger == CompactionTrigger::Command) {
            (Ok(compacted), is_command) => {
                let told = compacted.told.clone();
                let text = self.append_compaction(trigger, compacted);
                self.fire_after_compaction(trigger, &told);
                if is_command {
                    self.end_command(Ok(text));
                }
            }
            (Err(Failure { cause, .. }), true) => {
                self.end_command(Err(format!("nothing was compacted: {cause}")));
            }
            (Err(Failure { outage: Some(error), .. }), false)
                if error.kind == ErrorKind::Overloaded && self.fall_back() => {}
            (Err(Failure { outage: Some(error), .. }), false) if error.is_about_the_account() => {
                self.give_up(&error, false)
            }
            // An outage must not switch compaction off for the rest of the session.
            (Err(Failure { cause, outage: Some(_) }), false) => self.fail_turn(
                TurnEnd::ModelError,
                format!("the request for a summary failed: {cause}. Prompt again to go on"),
            ),
            (Err(Failure { cause, .. }), false) => self.append_failure(cause),
        }
    }

    fn append_failure(&mut self, cause: String) {
        let error = format!(
            "the conversation is too long for the model, and {cause}; run /compact or /clear, or rewind"
        );
        self.log.append(Record::CompactionFailed { cause });
        if self.log.state().has_given_up_compacting() {
            let text = "Automatic compaction has stopped, since it keeps failing. It starts again \
                        after /compact, /clear or a rewind.";
            self.log.append(Record::Notice { text: text.into() });
        }
        if self.log.state().owes_compaction() {
            self.fail_turn(TurnEnd::PromptTooLong, error);
        }
    }

    /// Gives the model back what the last compaction took, with all that has come since.
    pub(super) async fn undo_compaction(&mut self) -> Result<String, EngineError> {
        let now = self.log.state().conversation.clone();
        let point = now
            .last_compaction
            .ok_or_else(|| EngineError::invalid("there is no compaction to undo"))?;
        let mut conversation = Log::load(&self.engine.store, self.log.id(), point.seq)
            .await?
            .state()
            .conversation
            .clone();
        conversation.history_mut().append_blocks(&now.history, point.blocks);
        Arc::make_mut(&mut conversation.seen_files)
            .extend(now.seen_files.iter().map(|(path, hash)| (path.clone(), hash.clone())));
        let from_end = now.history.len() - now.lasting.request_message;
        if now.prompts > conversation.prompts {
            conversation.lasting.request_message =
                conversation.history.len().saturating_sub(from_end);
            conversation.lasting.request = now.lasting.request;
        }
        (conversation.prompts, conversation.lasting.plan) = (now.prompts, now.lasting.plan);
        (conversation.epoch, conversation.is_planning) = (now.epoch, now.is_planning);
        (conversation.unbriefed, conversation.date_note) = (now.unbriefed, now.date_note);
        // Or the next request would find the results cold, and clear them again.
        conversation.gauge.last_reply_ms = now_ms();
        conversation.lasting.recent_files = now.lasting.recent_files;
        let compacted =
            Compacted { level: CompactionLevel::Undone, conversation, told: Vec::new() };
        Ok(self.append_compaction(CompactionTrigger::Command, compacted))
    }

    fn clear_cold_results(&mut self) {
        let old = &self.log.state().conversation;
        let conversation = with_results_cleared(old, COLD_KEPT_TOKENS);
        if old.own_count() - conversation.own_count() >= COLD_WORTH_TOKENS {
            let compacted = Compacted {
                level: CompactionLevel::ClearedResults,
                conversation,
                told: Vec::new(),
            };
            self.append_compaction(CompactionTrigger::ColdCache, compacted);
        }
    }

    /// Returns a line for the user.
    fn append_compaction(
        &mut self,
        trigger: CompactionTrigger,
        Compacted { level, mut conversation, told }: Compacted,
    ) -> String {
        let state = self.log.state();
        let (tokens_before, seq) = (state.conversation.tokens(), state.session.last_seq);
        // The cache is lost anyway, so this is the moment to take up new tools and a new prompt.
        let model =
            conversation.epoch.as_ref().map(|epoch| epoch.model.clone()).unwrap_or_default();
        conversation.loaded = state.conversation.loaded.clone();
        conversation.begin_epoch(self.new_epoch(model));
        conversation.gauge.restart(conversation.own_count(), "the conversation was compacted");
        if level != CompactionLevel::Undone {
            conversation.last_compaction =
                Some(UndoPoint { seq, blocks: conversation.history.block_count() });
        }
        let tokens_after = conversation.tokens();
        let context =
            told.into_iter().map(|note| ToldContext { kind: note.kind, text: note.text }).collect();
        let compaction = Compaction { level, trigger, tokens_before, tokens_after, context };
        self.asides.notes_job = None;
        self.log.append_snapshot(
            |state| state.conversation = conversation,
            |snapshot| Record::Compacted { compaction, snapshot },
        );
        format!(
            "The conversation went from about {} to {} tokens.",
            short_count(tokens_before),
            short_count(tokens_after)
        )
    }
}
