//! A goal: a condition that keeps a session's turn going until a judge finds it met.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{CallId, Session, TimeMs};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "change", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum GoalChange {
    /// It replaces any earlier goal.
    Set(GoalTerms),
    /// The goal's command runs as this call.
    Checking {
        call_id: CallId,
    },
    /// The turn goes on.
    Unmet {
        reason: String,
    },
    Met {
        reason: String,
    },
    Impossible {
        reason: String,
    },
    /// It has reached a limit, or can't be judged.
    Paused {
        reason: String,
    },
    Cleared,
    #[serde(other)]
    Other,
}

responses! {
    pub struct GoalTerms {
        pub condition: String,
        /// It must succeed before the judge is asked.
        pub command: Option<String>,
        pub max_rounds: u32,
        pub max_budget_usd: f64,
    }

    pub struct Goal {
        #[serde(flatten)]
        pub terms: GoalTerms,
        pub state: GoalState,
        /// The latest that was given.
        pub reason: Option<String>,
        /// How often it was found unmet.
        pub rounds: u32,
        pub set_at_ms: TimeMs,
        /// What the session had cost by then.
        pub earlier_usd: f64,
    }

    #[derive(Copy, Eq)]
    pub enum GoalState {
        Active,
        Met,
        Impossible,
        #[serde(other)]
        Paused,
    }
}

params! {
    /// Makes a prompt's text the session's goal.
    #[derive(Default)]
    pub struct GoalParams {
        /// A shell command that must succeed before the judge is asked. Permission rules apply.
        pub command: Option<String>,
        /// It pauses once it was found unmet this often. The default is in `config.toml`.
        pub max_rounds: Option<u32>,
        /// It pauses once it has cost this much. The default is in `config.toml`.
        pub max_budget_usd: Option<f64>,
    }
}

impl Session {
    pub fn active_goal(&self) -> Option<&Goal> {
        self.goal.as_deref().filter(|goal| goal.state == GoalState::Active)
    }

    /// What the session has cost since its goal was set, if that is known.
    pub fn goal_cost_usd(&self) -> Option<f64> {
        Some(self.usage.cost_usd? - self.goal.as_ref()?.earlier_usd)
    }

    /// A few lines for the user.
    pub fn goal_report(&self) -> String {
        let Some(goal) = &self.goal else {
            return "There is no goal. /goal CONDITION sets one.".into();
        };
        let GoalTerms { condition, command, max_rounds, max_budget_usd } = &goal.terms;
        let state = match goal.state {
            GoalState::Active => "active; /goal clear ends it",
            GoalState::Paused => "paused; /goal resume goes on",
            GoalState::Met => "met",
            GoalState::Impossible => "impossible",
        };
        let mut lines = vec![format!("Goal: {condition}"), format!("State: {state}")];
        lines.extend(command.as_ref().map(|command| format!("Check: {command}")));
        lines.extend(goal.reason.as_ref().map(|reason| format!("Reason: {reason}")));
        lines.push(format!("Rounds: {} of {max_rounds}", goal.rounds));
        let cost = self.goal_cost_usd().filter(|_| goal.state == GoalState::Active);
        lines.extend(cost.map(|usd| format!("Cost: ${usd:.2} of ${max_budget_usd}")));
        lines.join("\n")
    }

    pub(crate) fn change_goal(&mut self, change: &GoalChange, time_ms: TimeMs) {
        let (state, reason) = match change {
            GoalChange::Set(terms) => {
                self.goal = Some(Box::new(Goal {
                    terms: terms.clone(),
                    state: GoalState::Active,
                    reason: None,
                    rounds: 0,
                    set_at_ms: time_ms,
                    earlier_usd: self.usage.cost_usd.unwrap_or(0.0),
                }));
                return;
            }
            GoalChange::Cleared => return self.goal = None,
            GoalChange::Checking { .. } | GoalChange::Other => return,
            GoalChange::Unmet { reason } => (GoalState::Active, reason),
            GoalChange::Met { reason } => (GoalState::Met, reason),
            GoalChange::Impossible { reason } => (GoalState::Impossible, reason),
            GoalChange::Paused { reason } => (GoalState::Paused, reason),
        };
        if let Some(goal) = &mut self.goal {
            goal.rounds += u32::from(state == GoalState::Active);
            (goal.state, goal.reason) = (state, Some(reason.clone()));
        }
    }
}
