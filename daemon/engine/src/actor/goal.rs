//! Sets a session's goal, and keeps its turn going until that is met, impossible or past a limit.

use std::sync::Arc;

use clauded_proto::{
    BlobId, ContentBlock, GoalChange, GoalParams, GoalState, GoalTerms, RequestStatus, Spend,
    TimeMs, TurnEnd, plain_text,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::request::Exchange;
use super::{Actor, Launch};
use crate::EngineError;
use crate::agents::only_for_roots;
use crate::budget::checked_budget;
use crate::goal::{Case, Wish, judge};
use crate::log::goal::Check;
use crate::log::record::{Ending, Prompt, Record};
use crate::slash::{Invocation, Name};

const CONDITION_CHARS: usize = 4000;
const IDLE_ROUNDS: u32 = 3;

/// What the judge found of the goal that was set at this time, and what that cost. There is no
/// finding if the daemon no longer has the key.
pub(super) type Weighed = (TimeMs, Option<GoalChange>, Vec<Spend>);

impl Actor {
    /// The goal that a prompt sets, by its parameter or as `/goal`.
    pub(super) fn wanted_goal(
        &self,
        params: Option<GoalParams>,
        command: Option<&Invocation>,
        content: &[ContentBlock],
    ) -> Result<Option<GoalTerms>, EngineError> {
        let session = &self.log.state().session;
        let typed = command.filter(|command| command.name == Name::Goal);
        let (condition, params) = match (typed.map(|it| Wish::read(&it.argument)), params) {
            (Some(wish), params) => match wish? {
                Wish::Show | Wish::Clear => return Ok(None),
                Wish::Resume => {
                    let goal = session.goal.as_ref().filter(|goal| goal.state != GoalState::Met);
                    let none = || EngineError::invalid("there is no goal to resume");
                    return Ok(Some(goal.ok_or_else(none)?.terms.clone()));
                }
                Wish::Set { condition, command } => {
                    let params = params.unwrap_or_default();
                    let command = command.or(params.command);
                    (condition.to_owned(), GoalParams { command, ..params })
                }
            },
            (None, Some(_)) if command.is_some() => {
                return Err(EngineError::invalid("a slash command can't be a goal"));
            }
            (None, Some(params)) => (plain_text(content), params),
            (None, None) => return Ok(None),
        };
        if let Some(agent) = &session.agent {
            return Err(only_for_roots("be given a goal", &agent.root_id));
        }
        if !(1..=CONDITION_CHARS).contains(&condition.trim().chars().count()) {
            let message = format!("a goal takes 1 to {CONDITION_CHARS} characters");
            return Err(EngineError::invalid(message));
        }
        if params.max_rounds == Some(0) {
            return Err(EngineError::invalid("maxRounds must be at least 1"));
        }
        let limits = &self.engine.config.goals;
        Ok(Some(GoalTerms {
            condition,
            command: params.command.filter(|command| !command.trim().is_empty()),
            max_rounds: params.max_rounds.unwrap_or(limits.max_rounds.get().into()),
            max_budget_usd: checked_budget(params.max_budget_usd)?.unwrap_or(limits.budget_usd),
        }))
    }

    /// Returns the prompt's `seq`.
    pub(super) fn take_goal(
        &mut self,
        mut prompt: Prompt,
        hash: BlobId,
        terms: GoalTerms,
        is_typed: bool,
    ) -> u64 {
        if is_typed {
            prompt.typed = Some(plain_text(&prompt.content));
            prompt.content = vec![ContentBlock::text(&terms.condition)];
        }
        prompt.options.goal = Some(Box::new(terms));
        self.log.append_prompt(prompt, hash)
    }

    /// A prompt that is still queued, is withdrawn or is blocked by a hook sets no goal.
    pub(super) fn set_delivered_goal(&mut self) {
        let turn = self.log.state().turn.as_ref();
        if let Some(terms) = turn.and_then(|turn| turn.pursuit.wanted.clone()) {
            self.log.append(Record::Goal(GoalChange::Set(*terms)));
        }
    }

    /// For a `/goal` that sets none.
    pub(super) fn goal_command(&mut self, argument: &str) -> String {
        match argument.is_empty() || !self.clear_goal() {
            true => self.log.state().session.goal_report(),
            false => "The goal is cleared.".into(),
        }
    }

    /// Also withdraws the prompts that would set one. Returns whether there was either.
    pub(crate) fn clear_goal(&mut self) -> bool {
        let state = self.log.state();
        let queued = state.queue.iter().filter(|prompt| prompt.options.goal.is_some());
        let queued: Vec<_> = queued.map(|prompt| prompt.id.clone()).collect();
        let (has_goal, has_queued) = (state.session.goal.is_some(), !queued.is_empty());
        for id in queued {
            self.log.withdraw(id);
        }
        if has_goal {
            self.log.append(Record::Goal(GoalChange::Cleared));
        }
        has_goal || has_queued
    }

    /// Whether a turn that would end so must first be held against the goal. Prompts and reports
    /// that are on their way get turns of their own, and the last of those is. A schedule's
    /// prompt waits instead, since the goal would fall under its limits and restrictions.
    pub(super) fn owes_goal(&self, ending: &Ending) -> bool {
        let state = self.log.state();
        state.session.active_goal().is_some()
            && *ending == Ending::COMPLETED
            && state
                .queue
                .iter()
                .all(|it| it.options.command.is_some() || it.options.trigger.is_some())
            && state.family.agents.values().all(|it| it.asked_at.is_none() || it.is_stopping)
    }

    /// Returns whether the loop can go on at once.
    pub(super) fn pursue_goal(&mut self) -> bool {
        let Some(permissions) = self.permissions_or_pause() else { return false };
        let state = self.log.state();
        let (Some(goal), Some(turn)) = (state.session.active_goal(), &state.turn) else {
            return false;
        };
        let output = match (&goal.terms.command, &turn.pursuit.check) {
            (None, _) => None,
            (Some(_), Check::Passed(output)) => Some(output.clone()),
            (Some(command), check) => {
                let change = match check {
                    Check::Failed(output) => {
                        GoalChange::Unmet { reason: format!("`{command}` failed:\n{output}") }
                    }
                    Check::Denied(cause) => {
                        GoalChange::Paused { reason: format!("its check may not run: {cause}") }
                    }
                    _ => {
                        let call_id = format!("goal_{}", state.session.last_seq).into();
                        GoalChange::Checking { call_id }
                    }
                };
                self.change_goal(change);
                return true;
            }
        };
        let history = Arc::clone(&state.conversation.history);
        let case = Case { terms: goal.terms.clone(), history, output };
        let (set_at_ms, line) = (goal.set_at_ms, self.side_line(&permissions));
        let work = async move {
            match line.await {
                Ok(Some(mut line)) => (set_at_ms, Some(judge(case, &mut line).await), line.spent),
                Ok(None) => (set_at_ms, None, Vec::new()),
                Err(error) => {
                    (set_at_ms, Some(GoalChange::Paused { reason: error.to_string() }), Vec::new())
                }
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        self.exchange = Some(Exchange::Weighing(task));
        self.launches.push(Launch::Status(RequestStatus::JudgingGoal));
        false
    }

    pub(super) fn take_weighed(&mut self, (set_at_ms, change, spent): Weighed) {
        self.feed.change(|live| live.status = None);
        self.append_spent(spent);
        let state = self.log.state();
        if state.session.active_goal().is_none_or(|goal| goal.set_at_ms != set_at_ms) {
            return;
        }
        match change {
            Some(change) => self.change_goal(change),
            None => self.pause_for_key(),
        }
    }

    /// Before each request. Returns whether the goal's budget is spent, which ends the turn.
    pub(super) fn is_goal_too_dear(&mut self) -> bool {
        let session = &self.log.state().session;
        let Some(limit) = session.active_goal().map(|goal| goal.terms.max_budget_usd) else {
            return false;
        };
        let is_spent = session.goal_cost_usd().is_some_and(|usd| usd >= limit);
        if is_spent {
            let reason = format!("it has used its budget of ${limit}");
            self.change_goal(GoalChange::Paused { reason });
        }
        is_spent
    }

    fn change_goal(&mut self, change: GoalChange) {
        let ending = match &change {
            GoalChange::Impossible { reason } => Some(format!("the goal can't be met: {reason}")),
            GoalChange::Paused { reason } => {
                Some(format!("the goal is paused, as {reason}; /goal resume goes on"))
            }
            _ => None,
        };
        let is_unmet = matches!(change, GoalChange::Unmet { .. });
        self.log.append(Record::Goal(change));
        if let Some(error) = ending {
            return self.stop_turn(Ending::failed(TurnEnd::GoalUnmet, error));
        }
        let state = self.log.state();
        let (Some(goal), Some(turn), true) = (state.session.active_goal(), &state.turn, is_unmet)
        else {
            return;
        };
        let reason = if goal.rounds >= goal.terms.max_rounds {
            format!("it is still unmet after {} rounds", goal.rounds)
        } else if turn.pursuit.idle_rounds >= IDLE_ROUNDS {
            format!("the model has stopped {IDLE_ROUNDS} times in a row without using a tool")
        } else {
            return;
        };
        self.change_goal(GoalChange::Paused { reason });
    }
}
