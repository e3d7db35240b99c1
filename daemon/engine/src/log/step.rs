//! What the loop does next. It follows from the state alone.

use clauded_proto::{
    Pause, PauseCause, PermissionMode, PromptId, PromptMode, RequestCause, TurnEnd,
};

use super::record::{Ending, Prompt};
use super::state::State;
use super::turn::{PendingCall, Turn};
use crate::slash::Invocation;
use crate::structured::ATTEMPTS;

const CONTINUATIONS: u32 = 3;
const CUT_CALLS: u32 = 3;
const PAUSED_REPLIES: u32 = 20;
const CRASHES: u32 = 3;

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// Nothing happens until a client acts.
    Rest,
    StartTurn(PromptId),
    /// A turn starts for a report or a message.
    Wake,
    /// An agent tells its parent how its work has ended.
    Report,
    Steer(PromptId),
    /// Hooks have yet to see the latest prompt.
    CheckPrompt,
    Request(RequestCause),
    RunCalls,
    /// The model has stopped without its structured output.
    AskForOutput,
    /// The turn is a workflow's.
    Script,
    Command(Invocation),
    Pause(Pause),
    /// Calls may still have to be cancelled first.
    End(Ending),
}

impl State {
    pub(crate) fn next_step(&self) -> Step {
        let Some(turn) = &self.turn else {
            return match self.queue.first() {
                _ if self.family.is_dismissed => Step::Report,
                Some(prompt) => Step::StartTurn(prompt.id.clone()),
                None if self.is_woken() => Step::Wake,
                None if self.family.progress.is_some() => Step::Report,
                None => Step::Rest,
            };
        };
        if let Some(ending) = &turn.ending {
            return Step::End(ending.clone());
        }
        if self.pause().is_some() || self.hooks.hold_turn() {
            return Step::Rest;
        }
        if turn.streaks.crashes >= CRASHES {
            let message = format!(
                "the daemon died {CRASHES} times in this turn, which may be the cause; \
                 `claudectl continue` goes on, and `claudectl interrupt` ends it"
            );
            return Step::Pause(Pause { cause: PauseCause::RepeatedCrashes, message });
        }
        if self.run.is_some() {
            return Step::Script;
        }
        if turn.hooks.held.is_some() {
            return Step::CheckPrompt;
        }
        if let Some(command) = turn.options.command.as_ref().filter(|_| turn.calls.is_empty()) {
            return Step::Command(command.clone());
        }
        if !turn.calls.is_empty() {
            return Step::RunCalls;
        }
        if let Some(ending) = dead_end(turn) {
            return Step::End(ending);
        }
        let lacks_output =
            self.setup.output_schema.is_some() && turn.replies > 0 && turn.output_call.is_none();
        if lacks_output && turn.output_misses >= ATTEMPTS {
            return Step::End(no_output());
        }
        let at_limit = turn.options.max_turns.is_some_and(|limit| turn.replies >= limit);
        let steering = self.steering();
        match (turn.owed.or(self.is_woken().then_some(RequestCause::Notification)), steering) {
            // A paused reply must go back as it is, with nothing after it.
            (owed, Some(prompt)) if !at_limit && owed != Some(RequestCause::PausedReply) => {
                Step::Steer(prompt.id.clone())
            }
            (None, _) if self.family.agents.values().any(|agent| self.awaits(agent)) => Step::Rest,
            (None, _) if lacks_output && turn.output_misses + 1 >= ATTEMPTS => {
                Step::End(no_output())
            }
            (None, _) if lacks_output => Step::AskForOutput,
            (None, _) => Step::End(Ending::COMPLETED),
            (Some(_), _) if at_limit => {
                let error = format!(
                    "the turn reached its limit of {} replies; prompt again to go on",
                    turn.replies
                );
                Step::End(Ending::failed(TurnEnd::MaxTurns, error))
            }
            (Some(cause), _) => Step::Request(cause),
        }
    }

    /// The next prompt that joins the running turn.
    pub(crate) fn steering(&self) -> Option<&Prompt> {
        self.turn.as_ref()?;
        self.queue.iter().find(|it| it.mode == PromptMode::Steer && !self.needs_own_turn(it))
    }

    /// Whether it forbids more than a running turn does.
    pub(super) fn needs_own_turn(&self, Prompt { options, .. }: &Prompt) -> bool {
        let Some(Turn { options: running, .. }) = self.turn.as_ref() else { return false };
        let plans = options.permission_mode == Some(PermissionMode::Plan);
        (plans && self.mode() != PermissionMode::Plan)
            || (options.sandbox && !running.sandbox)
            || options.disallowed_tools.iter().any(|it| !running.disallowed_tools.contains(it))
    }

    /// Whether all that its turn is doing is to wait for a person or for agents, which needs no
    /// actor and so loses nothing in a crash.
    pub(crate) fn only_waits(&self) -> bool {
        let calls = self.turn.as_ref().map_or(&[][..], |turn| &turn.calls);
        let waits = self.session.own_approvals().next().is_some()
            || calls.iter().any(|call| call.is_delegated)
            || self.run.as_ref().is_some_and(|run| !run.running.is_empty())
            || self.session.workflow.as_ref().is_some_and(|run| run.reason.is_some())
            || self.next_step() == Step::Rest;
        waits && !calls.iter().any(PendingCall::is_running)
    }

    pub(crate) fn pause(&self) -> Option<&Pause> {
        self.session.turn.as_ref()?.pause.as_ref()
    }
}

fn no_output() -> Ending {
    let error =
        format!("the model gave no answer that fits the JSON Schema in {ATTEMPTS} attempts");
    Ending::failed(TurnEnd::NoStructuredOutput, error)
}

fn dead_end(turn: &Turn) -> Option<Ending> {
    let streaks = &turn.streaks;
    let (reason, error) = if turn.refused {
        (TurnEnd::Refusal, "the model declined to go on; put the request another way, or rewind")
    } else if streaks.cut_calls >= CUT_CALLS || streaks.cut_replies > CONTINUATIONS {
        (
            TurnEnd::OutputLimit,
            "the output limit kept cutting the reply off; ask for smaller pieces",
        )
    } else if streaks.paused_replies > PAUSED_REPLIES {
        (TurnEnd::ModelError, "the provider kept pausing the reply; prompt again to go on")
    } else {
        return None;
    };
    Some(Ending::failed(reason, error))
}
