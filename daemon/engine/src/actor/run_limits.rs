//! The limits of a workflow's run, and its pauses.
//!
//! A step looks at the run's cost before each request. Past the budget it pauses and tells the run,
//! which lets it go on when the user resumes. So no work is lost, and only the requests that were
//! under way can pass the budget.

use clauded_proto::{
    Agent, AgentKind, AgentRef, Pause, PauseCause, TurnEnd, WorkflowChange, WorkflowState,
};

use super::Actor;
use crate::EngineError;
use crate::agents::letter::Letter;
use crate::log::family::AgentRecord;
use crate::log::record::Record;
use crate::workflows::{PAUSED_BY_USER, has_ended, no_run};

const FAILURES_IN_A_ROW: u32 = 5;

impl Actor {
    /// Returns whether this is a step that has alone cost as much as a whole run may, which ends its
    /// turn. Resuming would only let it go round again.
    pub(super) fn is_step_too_dear(&mut self) -> bool {
        let spent = self.as_step().and(self.log.state().turn.as_ref());
        let spent = spent.and_then(|turn| turn.usage.cost_usd);
        let Some(usd) = spent.and_then(|spent| self.budget_used_by(spent)) else { return false };
        let error = format!(
            "it has used a whole run's budget of ${usd} (workflows.budget_usd in config.toml)"
        );
        self.fail_turn(TurnEnd::MaxBudget, error);
        true
    }

    /// Pauses a step whose run has used its budget.
    pub(super) fn waits_for_runs_budget(&mut self) -> bool {
        let Some((step, tree)) = self.as_step().zip(self.tree.as_ref()) else { return false };
        let spent = tree.cost_of_run(&step.parent_id, None) + self.log.unstored_usd();
        let Some(usd) = self.budget_used_by(spent) else { return false };
        let message = format!(
            "a workflow has used its budget of ${usd}; `claudectl workflow resume {:.8}` goes on",
            step.parent_id.as_str()
        );
        self.log.append(Record::TurnPaused(Pause { cause: PauseCause::RunBudget, message }));
        true
    }

    /// The user may have resumed the run since the step looked.
    pub(super) fn take_held_step(&mut self, AgentRef { session_id: agent, name }: AgentRef) {
        if self.goes_on() {
            return self.log.post(&agent, &Letter::Resume);
        }
        let text = format!("{name} waits for the run to be resumed.");
        self.append_agents(AgentRecord::Paused { agent, text, pauses_root: false });
    }

    pub(super) fn has_room_for_step(&mut self) -> bool {
        let most = self.engine.config.workflows.max_concurrent.get().into();
        self.goes_on() && self.log.state().run.as_ref().is_some_and(|run| run.running.len() < most)
    }

    /// Since it began, or was last resumed.
    pub(super) fn cost_of_run(&self) -> f64 {
        let stored = self.log.state().run.as_ref().map_or(0.0, |run| run.spent_usd);
        self.tree.as_ref().map_or(stored, |tree| tree.cost_of_run(self.log.id(), Some(stored)))
    }

    pub(crate) fn pause_workflow(&mut self, is_paused: bool) -> Result<(), EngineError> {
        let session = &self.log.state().session;
        let progress = session.workflow.as_ref().ok_or_else(|| no_run(self.log.id().as_str()))?;
        match (progress.state, is_paused) {
            (WorkflowState::Running, true) => {
                self.append_workflow(WorkflowChange::Paused { reason: PAUSED_BY_USER.into() })
            }
            (WorkflowState::Paused, false) => {
                if let Some(tree) = self.engine.trees.find(session.root_id()) {
                    tree.renew_budget_of(self.log.id());
                }
                self.append_workflow(WorkflowChange::Resumed);
                self.tell_paused_agents(&Letter::Resume);
            }
            (WorkflowState::Running | WorkflowState::Paused, _) => {}
            _ => return Err(has_ended()),
        }
        Ok(())
    }

    /// Pauses the run where it has reached a limit.
    fn goes_on(&mut self) -> bool {
        let state = self.log.state();
        let (Some(run), Some(progress), Some(turn)) =
            (&state.run, &state.session.workflow, &state.turn)
        else {
            return false;
        };
        let reason = if progress.state != WorkflowState::Running || turn.ending.is_some() {
            return false;
        } else if run.failures >= FAILURES_IN_A_ROW {
            let mut ended = run.ended.iter().rev().filter_map(|number| run.steps.get(number));
            let last = ended.find_map(|step| step.outcome.as_ref()?.error.clone());
            format!(
                "{} steps failed in a row, the last so: {}",
                run.failures,
                last.unwrap_or_default()
            )
        } else if let Some(usd) = self.budget_used_by(self.cost_of_run()) {
            format!("it has used its budget of ${usd} (workflows.budget_usd in config.toml)")
        } else {
            return true;
        };
        if turn.options.headless {
            self.fail_workflow(reason);
            return false;
        }
        let name = state.session.agent.as_ref().map_or("", |agent| &agent.name);
        let text = format!(
            "The workflow is paused, as {reason}. `/workflows resume {name}` goes on, and \
             `/workflows stop {name}` ends it."
        );
        self.engine.notify_of_paused_run(&state.session, &reason);
        self.append_workflow(WorkflowChange::Paused { reason });
        self.log.append(Record::UserTold { from: None, text });
        false
    }

    /// Not for a turn that the user has begun with a step's agent.
    fn as_step(&self) -> Option<&Agent> {
        let state = self.log.state();
        let is_delegated = state.turn.as_ref()?.options.is_delegated;
        state.session.agent.as_deref().filter(|it| is_delegated && it.kind == AgentKind::Step)
    }

    fn budget_used_by(&self, spent_usd: f64) -> Option<f64> {
        self.engine.config.workflows.budget_usd.filter(|usd| spent_usd >= *usd)
    }
}
