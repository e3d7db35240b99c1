//! A call that a PreToolUse hook puts off. Its turn pauses, so that the script or program can end,
//! and a later one takes the turn up.

use clauded_proto::{Env, ErrorCode, Pause, PauseCause};
use clauded_settings::Settings;

use super::Actor;
use crate::EngineError;
use crate::log::record::{Record, TurnOptions};
use crate::log::{PendingCall, Stage};

impl Actor {
    /// Elsewhere the call asks instead: nobody would take the turn of an agent or a routine up,
    /// and a person can answer at once.
    pub(super) fn may_defer(&self) -> bool {
        let state = self.log.state();
        let is_a_runs = |options: &TurnOptions| options.headless && options.trigger.is_none();
        state.setup.member.is_none() && state.turn.as_ref().is_some_and(|it| is_a_runs(&it.options))
    }

    /// Not while another call is under way, which may need the program that is about to end.
    pub(super) fn pause_if_deferred(&mut self) {
        let (calls, hooks) = (self.log.pending_calls(), &self.log.state().hooks);
        let waits =
            |call: &&PendingCall| call.hooks.is_deferred && matches!(call.stage, Stage::Ready);
        let Some(deferred) = calls.iter().find(waits) else { return };
        let is_under_way = |call: &PendingCall| {
            matches!(call.stage, Stage::Started { .. } | Stage::Asked { .. })
                || hooks.hold_call(&call.id)
        };
        if self.exchange.is_none() && !calls.iter().any(is_under_way) {
            let message = format!(
                "a PreToolUse hook has deferred a call of {}; `claudectl -p --resume` or \
                 `claudectl continue` asks it again, and `claudectl interrupt` drops the call",
                deferred.name
            );
            self.log.append(Record::TurnPaused(Pause { cause: PauseCause::Deferred, message }));
        }
    }

    /// Returns the `seq` of the turn's resumption.
    pub(super) fn resume_deferred(
        &mut self,
        options: TurnOptions,
        env: Option<Env>,
        settings: &Settings,
    ) -> Result<u64, EngineError> {
        if self.log.state().pause().is_none_or(|pause| pause.cause != PauseCause::Deferred) {
            let message = "no call is deferred; another client may have taken its turn up";
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        if let Some(admitted) = self.admit(env, settings)? {
            self.change_env(admitted);
        }
        self.log.append(Record::TurnTakenOver(options.into()));
        Ok(self.log.state().session.last_seq)
    }
}
