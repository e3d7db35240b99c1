//! What models and users are told about workflows.

use std::fmt::Write;

use clauded_proto::{
    ContextKind, Session, Task, TaskStatus, TurnEnd, WorkflowChange, WorkflowProgress, one_line,
};

use crate::log::record::Ending;
use crate::log::workflow::Run;
use crate::notes::Note;
use crate::wire_name;

pub(crate) const STEP_PROMPT: &str = "You are one step of a workflow. Its script gets your last \
    message as it is, so give just what the task asks for.";
const KEYWORD: &str = "ultracode";
const REPORTED_FAILURES: usize = 5;
const REPORTED_LINES: usize = 20;
const LINE_CHARS: usize = 600;

pub(crate) fn started(task: &Task) -> String {
    format!(
        "The workflow has started in the background, as the run {}. Its result will come by itself, \
         so don't wait or poll for it. Its progress is in {}.",
        task.task_id,
        task.output_file.display()
    )
}

/// The status, the summary, and the text for the session that started the run.
pub(crate) fn account(
    run: &Run,
    progress: &WorkflowProgress,
    ending: Option<&Ending>,
) -> (TaskStatus, String, String) {
    let (status, how) = match ending.map(|ending| (ending.reason, &ending.error)) {
        _ if run.result.is_some() => (TaskStatus::Completed, "has finished".to_owned()),
        None | Some((TurnEnd::Interrupted, _)) => (TaskStatus::Stopped, "was stopped".into()),
        Some((_, error)) => {
            (TaskStatus::Failed, format!("failed: {}", error.as_deref().unwrap_or("no cause")))
        }
    };
    let counts = WorkflowProgress { phase: None, reason: None, ..progress.clone() };
    let summary = format!("It {how} ({counts}).");
    let mut text = summary.clone();
    let failures = run.steps.values().filter_map(|step| {
        let outcome = step.outcome.as_ref().filter(|it| it.status == TaskStatus::Failed)?;
        Some(format!("{}: {}", step.label, outcome.error.as_ref()?))
    });
    add_list(&mut text, "Steps that failed", failures, REPORTED_FAILURES);
    let latest = &run.lines[run.lines.len().saturating_sub(REPORTED_LINES)..];
    add_list(&mut text, "The end of its log", latest.iter().cloned(), REPORTED_LINES);
    add_list(&mut text, "Remarks", run.remarks.iter().cloned(), REPORTED_LINES);
    match &run.result {
        Some(result) if result.trim().is_empty() => text += "\n\nIt returned nothing.",
        Some(result) => text.extend(["\n\nIt returned:\n", result]),
        None if progress.completed > 0 => {
            text += "\n\nShould the user want it run again, `resumeFromRunId` keeps the results of \
                     the steps that are done."
        }
        None => {}
    }
    (status, summary, text)
}

fn add_list(
    text: &mut String,
    heading: &str,
    mut items: impl Iterator<Item = String>,
    limit: usize,
) {
    let listed = items.by_ref().take(limit);
    let listed: String =
        listed.map(|item| format!("\n- {}", one_line(&item, LINE_CHARS))).collect();
    if !listed.is_empty() {
        let _ = write!(text, "\n\n{heading}:{listed}");
    }
    let more = items.count();
    if more > 0 {
        let _ = write!(text, "\n… and {more} more, in the file with the run's progress.");
    }
}

/// For the file in which the parent can read how far the run is.
pub(crate) fn progress_line(change: &WorkflowChange) -> Option<String> {
    Some(match change {
        WorkflowChange::Started(plan) => format!("[script]\n{}\n[end of script]", plan.script.text),
        WorkflowChange::StepStarted { step, .. } => {
            format!("[step {}: {}]", step.number, step.label)
        }
        WorkflowChange::StepEnded { number, outcome } => {
            let value = outcome.error.clone().unwrap_or_else(|| outcome.value.to_string());
            format!("[step {number} ended] {value}")
        }
        WorkflowChange::Logged { text, .. } | WorkflowChange::Remarked { text } => text.clone(),
        WorkflowChange::Paused { reason } => format!("[paused, as {reason}]"),
        WorkflowChange::Returned { result } => format!("[returned]\n{result}"),
        WorkflowChange::Resumed | WorkflowChange::Other => return None,
    })
}

/// A run on a line.
pub(crate) fn listed(run: &Session) -> Option<String> {
    let (agent, progress) = (run.agent.as_ref()?, run.workflow.as_ref()?);
    let state = wire_name(&progress.state);
    let cost = progress.usage.cost_usd.map(|usd| format!(", ${usd:.2}")).unwrap_or_default();
    Some(format!("{} ({state}{cost}): {progress}\n", agent.name))
}

/// For prompts that hold the keyword, and for all while the effort is ultracode.
pub(crate) fn ultracode(prompts: &[String], is_on: bool) -> Option<Note> {
    let has_keyword = |prompt: &String| {
        let mut words = prompt.split(|c: char| !(c.is_alphanumeric() || "/_-".contains(c)));
        words.any(|word| word.eq_ignore_ascii_case(KEYWORD))
    };
    let text = match prompts.iter().any(has_keyword) {
        true => "The word ultracode in the user's message asks you to do this task as a workflow.",
        false if is_on && !prompts.is_empty() => {
            "Ultracode is on: the user puts thoroughness before cost. Unless this request is small, \
             do it as one or more workflows, with agents that check each other's results."
        }
        false => return None,
    };
    Some(Note::new(ContextKind::Agents, &format!("{text} The Workflow tool says how.")))
}
