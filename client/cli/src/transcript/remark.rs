//! Plain words for what happens beside the prompts, replies and calls.

use clauded_proto::{CompactionTrigger, Event, EventBody, HookOutcome, HookRun, TaskStatus};

use super::{autonomy, branch_note, hooks, ruling, window};

pub(crate) const DROPPED: &str = "The unfinished text above was dropped.";

/// For a reader who has no room for what goes as it should.
pub(crate) fn remark(event: &Event) -> Option<String> {
    match &event.body {
        // A command's own output says as much.
        EventBody::ConversationCompacted(compaction) => (compaction.trigger
            != CompactionTrigger::Command)
            .then(|| window::compaction(compaction)),
        EventBody::ConnectionDecided { .. } => ruling::remark(&event.body),
        EventBody::GoalChanged(change) => autonomy::goal(change).map(|(text, _)| text),
        EventBody::HooksCompleted(completed) => {
            let is_news =
                |run: &&HookRun| run.outcome != HookOutcome::Ok || !run.message.is_empty();
            let lines: Vec<_> = completed.runs.iter().filter(is_news).map(hooks::line).collect();
            (!lines.is_empty()).then(|| lines.join("\n"))
        }
        EventBody::SessionMoved { cwd, .. } => Some(format!("Now working in {}.", cwd.display())),
        EventBody::TaskCompleted { task_id, status: TaskStatus::Failed, summary } => {
            Some(format!("Task {task_id} failed: {summary}"))
        }
        _ => branch_note(event),
    }
}
