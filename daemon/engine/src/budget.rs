//! Hard limits on what a turn, a session and a day may cost.

use std::sync::Mutex;

use clauded_proto::TimeMs;
use jiff::tz::TimeZone;

use crate::locks::lock;
use crate::log::{Log, State};
use crate::{Engine, EngineError, now_ms};

/// What the whole daemon has spent on one day.
pub(crate) struct Ledger(Mutex<(String, f64)>);

/// What is left of the tightest budget.
#[derive(Debug, Clone)]
pub(crate) struct Allowance {
    left_usd: f64,
    /// Which budget that is, and how to raise it.
    name: String,
    way_out: &'static str,
}

impl Ledger {
    pub(crate) fn new(day: String, spent_usd: f64) -> Self {
        Self(Mutex::new((day, spent_usd)))
    }

    /// Returns today's sum.
    pub(crate) fn add(&self, usd: f64) -> f64 {
        let (today, mut ledger) = (day_of(now_ms()), lock(&self.0));
        if ledger.0 != today {
            *ledger = (today, 0.0);
        }
        ledger.1 += usd;
        ledger.1
    }
}

impl Engine {
    /// `None` if no budget is set.
    pub(crate) fn allowance(&self, log: &Log) -> Option<Allowance> {
        let state = log.state();
        let way_out = "wait for tomorrow, or raise daily_budget_usd in config.toml";
        let day = self.config.model.daily_budget_usd.map(|budget| {
            Allowance::new(budget, Some(self.ledger.add(0.0)), "the daemon's daily", way_out)
        });
        let root = state.session.agent.as_ref().and_then(|agent| self.trees.find(&agent.root_id));
        // A reply whose calls are already done is followed by a request before it is stored.
        let shared = tightest([root.and_then(|tree| tree.allowance()), day]);
        tightest([own_allowance(state), shared.map(|shared| shared.less(log.unstored_usd()))])
    }
}

/// That of the session and its prompt. A root's is also that of all its agents.
fn own_allowance(state: &State) -> Option<Allowance> {
    // Between turns, the last prompt's budget still binds the agents that it started.
    let (options, spent) = match &state.turn {
        Some(turn) => (&turn.options, turn.usage.cost_usd),
        None => (&state.family.next_options, Some(0.0)),
    };
    let turn = options.max_budget_usd.map(|budget| {
        Allowance::new(budget, spent, "this prompt's", "prompt again to go on")
            .less(options.spent_usd)
    });
    let way_out = "raise it with `claudectl --resume ID --max-budget-usd USD`";
    let session = state.session.max_budget_usd.map(|budget| {
        Allowance::new(budget, state.session.usage.cost_usd, "this session's", way_out)
    });
    tightest([turn, session])
}

/// What a root lays on its agents. They can't pause its goal, so they stop at that one's budget.
pub(crate) fn agents_allowance(root: &State) -> Option<Allowance> {
    let goal = root.session.active_goal().zip(root.session.goal_cost_usd()).map(|(goal, usd)| {
        Allowance::new(goal.terms.max_budget_usd, Some(usd), "the goal's", "/goal resume renews it")
    });
    tightest([own_allowance(root), goal])
}

fn tightest(all: impl IntoIterator<Item = Option<Allowance>>) -> Option<Allowance> {
    all.into_iter().flatten().min_by(|a, b| a.left_usd.total_cmp(&b.left_usd))
}

impl Allowance {
    fn new(budget: f64, spent: Option<f64>, whose: &str, way_out: &'static str) -> Self {
        // What is not known can't be shown to be within it.
        let left_usd = spent.map_or(0.0, |spent| budget - spent);
        Self { left_usd, name: format!("{whose} budget of ${budget}"), way_out }
    }

    pub(crate) fn less(self, usd: f64) -> Self {
        Self { left_usd: self.left_usd - usd, ..self }
    }

    /// Says why no request may start, if so.
    pub(crate) fn check(
        &self,
        model: &str,
        is_priced: bool,
        spent_since_usd: f64,
    ) -> Result<(), String> {
        let Self { name, way_out, .. } = self;
        if !is_priced {
            Err(format!(
                "the price of {model} is not known, so {name} can't be kept; give it one under [models] in config.toml"
            ))
        } else if spent_since_usd >= self.left_usd {
            Err(format!("{name} is spent; {way_out}"))
        } else {
            Ok(())
        }
    }
}

pub(crate) fn checked_budget(usd: Option<f64>) -> Result<Option<f64>, EngineError> {
    match usd.is_none_or(|usd| usd > 0.0) {
        true => Ok(usd),
        false => Err(EngineError::invalid("maxBudgetUsd must be above 0")),
    }
}

/// In the daemon's own time zone.
pub(crate) fn day_of(time_ms: TimeMs) -> String {
    let time = jiff::Timestamp::from_millisecond(time_ms).unwrap_or_default();
    time.to_zoned_datetime(TimeZone::system()).date().to_string()
}
