//! The state of a workflow's run: all that is needed to bring its script back to where it was.

use std::collections::BTreeMap;

use clauded_proto::{SessionId, TaskStatus, WorkflowChange, WorkflowPlan, WorkflowStep};
use serde::{Deserialize, Serialize};

use super::state::State;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) plan: WorkflowPlan,
    /// Those that have started, by number.
    pub(crate) steps: BTreeMap<u32, WorkflowStep>,
    /// The numbers of those whose agents are at work.
    pub(crate) running: BTreeMap<SessionId, u32>,
    /// In the order in which the script gets their outcomes.
    pub(crate) ended: Vec<u32>,
    /// What the script has logged, phases included.
    pub(crate) lines: Vec<String>,
    /// What the steps' results don't tell, such as worktrees that they left.
    pub(crate) remarks: Vec<String>,
    pub(crate) has_had_agents: bool,
    /// In a row.
    pub(crate) failures: u32,
    /// Since it started, or was last resumed.
    pub(crate) spent_usd: f64,
    pub(crate) result: Option<String>,
    pub(crate) error: Option<String>,
}

impl State {
    pub(super) fn apply_workflow(&mut self, change: WorkflowChange) {
        if let WorkflowChange::Started(plan) = change {
            return self.run = Some(Box::new(Run::new(*plan)));
        }
        let Some(run) = &mut self.run else { return };
        match change {
            WorkflowChange::StepStarted { step, .. } => {
                run.has_had_agents |= step.agent_id.is_some();
                run.running.extend(step.agent_id.clone().map(|agent| (agent, step.number)));
                run.steps.insert(step.number, step);
            }
            WorkflowChange::StepEnded { number, outcome } => {
                run.running.retain(|_, running| *running != number);
                run.ended.push(number);
                run.spent_usd += outcome.usage.cost_usd.unwrap_or(0.0);
                match outcome.status {
                    TaskStatus::Completed => run.failures = 0,
                    TaskStatus::Failed => run.failures += 1,
                    TaskStatus::Stopped => {}
                }
                run.steps.entry(number).and_modify(|step| step.outcome = Some(outcome));
                self.in_turn(|turn| turn.streaks.crashes = 0);
            }
            WorkflowChange::Logged { text, .. } => run.lines.push(text),
            WorkflowChange::Remarked { text } => run.remarks.push(text),
            WorkflowChange::Resumed => (run.failures, run.spent_usd) = (0, 0.0),
            WorkflowChange::Returned { result } => run.result = Some(result),
            _ => {}
        }
    }
}

impl Run {
    fn new(plan: WorkflowPlan) -> Self {
        Self {
            plan,
            steps: BTreeMap::new(),
            running: BTreeMap::new(),
            ended: Vec::new(),
            lines: Vec::new(),
            remarks: Vec::new(),
            has_had_agents: false,
            failures: 0,
            spent_usd: 0.0,
            result: None,
            error: None,
        }
    }
}
