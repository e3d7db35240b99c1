//! How goals and workflows read in a transcript.

use clauded_proto::{GoalChange, TaskStatus, WorkflowChange, WorkflowScript, one_line};
use ratatui::style::Style;

use crate::text::theme::{ACCENT, ATTENTION, BAD, FAINT, GOOD, PLAIN, STRONG};
use crate::text::{Paragraph, revealed};

const LINE_CHARS: usize = 300;

/// A goal that is impossible or paused ends its turn, whose error says so.
pub(super) fn goal(change: &GoalChange) -> Option<(String, Style)> {
    Some(match change {
        GoalChange::Set(terms) => (
            format!(
                "Goal set, for up to {} rounds and ${}: {}",
                terms.max_rounds,
                terms.max_budget_usd,
                one_line(&terms.condition, LINE_CHARS)
            ),
            ACCENT,
        ),
        GoalChange::Unmet { reason } => {
            let reason = reason.lines().next().unwrap_or_default().trim_end_matches(':');
            (format!("Goal not met yet: {reason}"), ATTENTION)
        }
        GoalChange::Met { reason } => (format!("Goal met: {reason}"), GOOD),
        GoalChange::Cleared => ("The goal was withdrawn.".into(), FAINT),
        _ => return None,
    })
}

pub(super) fn workflow(change: &WorkflowChange) -> Option<(String, Style)> {
    Some(match change {
        WorkflowChange::Started(plan) => {
            (format!("Workflow {}: {}", plan.script.name, plan.script.description), STRONG)
        }
        WorkflowChange::StepStarted { step, .. } => {
            (format!("step {} started: {}", step.number, step.label), FAINT)
        }
        WorkflowChange::StepEnded { number, outcome } => {
            let value = outcome.value.as_str().map(str::to_owned);
            let said = outcome.error.clone().or(value).unwrap_or_else(|| outcome.value.to_string());
            let (word, style) = match outcome.status {
                TaskStatus::Completed => ("done", PLAIN),
                TaskStatus::Failed => ("failed", BAD),
                TaskStatus::Stopped => ("stopped", ATTENTION),
            };
            (format!("step {number} {word}: {}", one_line(&said, LINE_CHARS)), style)
        }
        WorkflowChange::Logged { text, is_phase: true } => (format!("— {text} —"), ACCENT),
        WorkflowChange::Logged { text, .. } => (text.clone(), PLAIN),
        WorkflowChange::Remarked { text } => (text.clone(), ATTENTION),
        WorkflowChange::Paused { reason } => (format!("Paused, as {reason}."), ATTENTION),
        WorkflowChange::Resumed => ("Resumed.".into(), ATTENTION),
        WorkflowChange::Returned { result } => (format!("It returned:\n{result}"), PLAIN),
        WorkflowChange::Other => return None,
    })
}

/// For an approval: all of the script, after what it says of itself.
pub(super) fn script(script: &WorkflowScript) -> Vec<Paragraph> {
    let about = Paragraph::new(revealed(&script.name), STRONG)
        .then(format!("  {}", revealed(&script.description)), PLAIN);
    let phases = (!script.phases.is_empty())
        .then(|| Paragraph::new(revealed(&script.phases.join(" → ")), FAINT));
    let lines = script.text.trim_end().lines();
    let lines = lines.map(|line| Paragraph::new("  ", FAINT).then(revealed(line), PLAIN).exact());
    [about].into_iter().chain(phases).chain(lines).collect()
}
