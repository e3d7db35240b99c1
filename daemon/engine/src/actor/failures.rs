//! What is done about a request that retrying could not get through.

use std::sync::Arc;

use clauded_model::{ErrorKind, MediaScope, ModelError};
use clauded_proto::{EpochReason, RequestCause, TurnEnd};

use super::Actor;
use crate::log::record::{Epoch, Record};
use crate::window::{Limits, compacts_by_itself};

impl Actor {
    /// Repairs the history or changes the model where that can help, and else ends the turn.
    pub(super) fn take_failure(&mut self, error: &ModelError, cause: RequestCause, window: u64) {
        let state = self.log.state();
        let model = self.epoch_model().to_owned();
        let access = &state.env.access;
        if self.engine.learn_from(access, &model, error) {
            return;
        }
        let host = self.engine.place(access, &model).0.host().to_owned();
        let is_automatic = self
            .permissions
            .as_ref()
            .is_some_and(|p| compacts_by_itself(state, &p.settings, &self.env));
        // Where the provider names no window, all that is known is that this much is too much.
        let (tokens, named) = error
            .overflow()
            .map_or((state.conversation.tokens(), None), |(tokens, window)| (tokens, Some(window)));
        let may_compact = is_automatic
            && state.turn.as_ref().is_some_and(|turn| !turn.has_overflowed)
            && (named.is_some() || Limits::new(window).below(tokens).can_hold(&state.conversation));
        let was_repaired = cause == RequestCause::RepairedHistory;
        let mut history = Arc::clone(&state.conversation.history);
        let mut remove = |scope| Arc::make_mut(&mut history).remove_media(scope);
        let removed = match error.kind {
            ErrorKind::TooMuchMedia => match remove(MediaScope::Older) {
                0 => remove(MediaScope::Newest),
                removed => removed,
            },
            ErrorKind::BadMedia if was_repaired => {
                remove(MediaScope::Older) + remove(MediaScope::Newest)
            }
            ErrorKind::BadMedia => remove(MediaScope::Newest),
            _ => 0,
        };

        let (reason, text) = match error.kind {
            _ if removed > 0 => (
                EpochReason::MediaRemoved,
                format!(
                    "{host} refused the request ({error}). Images and documents removed from the conversation: {removed}."
                ),
            ),
            ErrorKind::ThinkingRejected if Arc::make_mut(&mut history).remove_thinking() => {
                return self.start_epoch(EpochReason::ThinkingRejected, model);
            }
            _ if self.is_about_references(error) => {
                return self.start_epoch(EpochReason::ReferencesRefused, model);
            }
            ErrorKind::PromptTooLong | ErrorKind::TooMuchMedia if may_compact => {
                self.log.append(Record::Overflowed { tokens, window: named });
                return;
            }
            ErrorKind::Overloaded if self.fall_back() => return,
            _ => return self.give_up(error, was_repaired),
        };
        self.log.append(Record::Notice { text });
        let epoch = self.new_epoch(model);
        self.log.append_snapshot(
            |state| state.conversation.history = history,
            |snapshot| Record::EpochStarted { reason, epoch, snapshot: Some(snapshot) },
        );
    }

    /// Pauses the turn if it has asked for that, and else ends it.
    pub(super) fn give_up(&mut self, error: &ModelError, was_repaired: bool) {
        let (access, model) = (&self.log.state().env.access, self.epoch_model());
        let host = self.engine.place(access, model).0.host().to_owned();
        let own_advice = self.engine.advice(access, model, error);
        if error.kind == ErrorKind::KeyRefused {
            self.engine.forget_helper_key(access, model);
        }
        let mut advised = error.clone();
        advised.message.extend(own_advice.iter().map(|advice| format!(". {advice}")));
        if self.pause_on_failure(&advised, &host) {
            return;
        }
        self.hooks.failure = Some(error.kind);
        let (reason, advice) = advice_on(error.kind, was_repaired);
        let advice = own_advice.as_deref().unwrap_or(advice);
        self.fail_turn(reason, format!("the request to {host} failed: {error}. {advice}"));
    }

    /// Returns whether there is another model to finish the turn.
    pub(super) fn fall_back(&mut self) -> bool {
        let epoch = self.log.state().conversation.epoch.as_ref();
        let Some((Epoch { model, .. }, fallback)) = epoch.zip(self.fallback_model()) else {
            return false;
        };
        let text = format!("{model} is overloaded, so {fallback} finishes this turn.");
        let model = model.clone();
        self.log.append(Record::Notice { text });
        self.fire_fallback(&model, &fallback);
        self.start_epoch(EpochReason::Fallback, fallback);
        true
    }

    pub(super) fn fallback_model(&self) -> Option<String> {
        let state = self.log.state();
        let turn = state.turn.as_ref()?;
        if let Some(named) =
            turn.options.fallback_model.as_ref().or(state.setup.fallback_model.as_ref())
        {
            return Some(named.clone()).filter(|named| *named != turn.model);
        }
        // The settings may name several, which are tried in order.
        let settings = &self.permissions.as_ref()?.settings;
        let names = settings.texts("fallbackModel").map(|name| self.engine.catalog.successor(name));
        let chain: Vec<_> = names
            .filter_map(|name| self.engine.checked_model(name, settings, self.pins()).ok())
            .collect();
        let next =
            chain.iter().rposition(|model| *model == turn.model).map_or(0, |current| current + 1);
        chain.into_iter().nth(next)
    }
}

fn advice_on(kind: ErrorKind, was_repaired: bool) -> (TurnEnd, &'static str) {
    match kind {
        ErrorKind::KeyRefused => {
            (TurnEnd::AuthError, "Check ANTHROPIC_API_KEY, or run `claudectl login`")
        }
        ErrorKind::PromptTooLong | ErrorKind::TooMuchMedia => (
            TurnEnd::PromptTooLong,
            "The conversation is too large: run /compact or /clear, or rewind",
        ),
        ErrorKind::BadMedia if was_repaired => (TurnEnd::ImageError, "No media is left to remove"),
        ErrorKind::Unreachable => (TurnEnd::ModelError, "Check the network and ANTHROPIC_BASE_URL"),
        ErrorKind::RateLimited | ErrorKind::Overloaded | ErrorKind::Passing => {
            (TurnEnd::ModelError, "The retries are used up; prompt again to go on")
        }
        ErrorKind::BadMedia | ErrorKind::ThinkingRejected | ErrorKind::Refused => {
            (TurnEnd::ModelError, "Check the model's name, the account and ANTHROPIC_BASE_URL")
        }
    }
}
