//! The records that end calls, turns and prompts. Whatever ends a turn goes through here, so no
//! call is ever left without its result.

use clauded_proto::{
    Approval, ApprovalOutcome, CallId, ContentBlock, PromptId, Refusal, Resolution, Task,
    TaskStatus, ToolOutcome, ToolResult, TurnEnd, TurnOutcome,
};

use super::record::{Ending, Record};
use super::turn::Stage;
use super::{Log, PendingCall, Step};
use crate::notes;

impl Log {
    pub(crate) fn pending_calls(&self) -> &[PendingCall] {
        self.state.turn.as_ref().map_or(&[], |turn| &turn.calls)
    }

    /// Gives a call a result that no tool produced, and withdraws its approvals.
    pub(crate) fn close_call(&mut self, call_id: &CallId, outcome: ToolOutcome, text: &str) {
        self.append_result(call_id, outcome, None, text);
    }

    pub(crate) fn deny_call(&mut self, call_id: &CallId, refusal: Refusal, text: &str) {
        self.append_result(call_id, ToolOutcome::Denied, Some(refusal), text);
    }

    pub(crate) fn withdraw_approvals(&mut self, select: impl Fn(&Approval) -> bool) {
        let selected = self.state.session.own_approvals().filter(|approval| select(approval));
        for approval_id in selected.map(|approval| approval.approval_id.clone()).collect::<Vec<_>>()
        {
            self.append(Record::Answered(ApprovalOutcome {
                approval_id,
                decision: Resolution::Cancelled,
                device: None,
                note: None,
                answers: Default::default(),
                input: None,
                plan: None,
                permission_mode: None,
                client_id: None,
            }));
        }
    }

    fn append_result(
        &mut self,
        call_id: &CallId,
        outcome: ToolOutcome,
        refusal: Option<Refusal>,
        text: &str,
    ) {
        let Some(call) = self.state.turn.as_ref().and_then(|turn| turn.call(call_id)) else {
            return;
        };
        let result = ToolResult {
            call_id: call_id.clone(),
            name: call.name.clone(),
            outcome,
            content: vec![ContentBlock::text(text)],
            full_result: None,
            output: None,
            detail: None,
            refusal,
            duration_ms: 0,
        };
        self.withdraw_approvals(|approval| approval.request.call_id == *call_id);
        self.append(Record::CallCompleted { result, effects: Vec::new() });
    }

    /// Closes each unfinished call that `select` picks.
    pub(crate) fn close_calls(
        &mut self,
        select: impl Fn(&PendingCall) -> bool,
        outcome: ToolOutcome,
        text: &str,
    ) {
        let open = self.pending_calls().iter().filter(|c| !matches!(c.stage, Stage::Done { .. }));
        let ids: Vec<_> = open.filter(|call| select(call)).map(|call| call.id.clone()).collect();
        for id in ids {
            self.close_call(&id, outcome, text);
        }
    }

    /// The turn must have no call left without a result.
    pub(crate) fn complete_turn(&mut self, ending: Ending) {
        let (Some(turn), Some(shown)) = (&self.state.turn, &self.state.session.turn) else {
            return;
        };
        let call = turn.output_call.as_ref().filter(|_| ending.reason == TurnEnd::Completed);
        let answered = self.state.setup.output_schema.as_ref().zip(call);
        self.append(Record::TurnCompleted(TurnOutcome {
            prompt_id: shown.prompt_id.clone(),
            structured_output: answered.and_then(|(schema, call)| schema.answer_in(call).ok()),
            reason: ending.reason,
            started: true,
            error: ending.error,
            steered_prompt_ids: turn.steered.clone(),
            denials: turn.denials.clone(),
            replies: turn.replies,
            usage: turn.usage,
            duration_ms: (self.time_ms() - shown.started_at_ms).max(0) as u64,
            model_duration_ms: turn.model_duration_ms,
        }));
    }

    pub(crate) fn withdraw(&mut self, prompt_id: PromptId) {
        self.end_unstarted(prompt_id, Ending { reason: TurnEnd::Withdrawn, error: None });
    }

    /// For a prompt that is still in the queue.
    pub(crate) fn end_unstarted(&mut self, prompt_id: PromptId, ending: Ending) {
        let outcome = TurnOutcome::unstarted(prompt_id, ending.reason, ending.error);
        self.append(Record::TurnCompleted(outcome));
    }

    pub(crate) fn withdraw_queue(&mut self) {
        while let Some(prompt) = self.state.queue.first() {
            self.withdraw(prompt.id.clone());
        }
    }

    /// Ends all that was under way, in a copy of the log that no actor runs.
    pub(crate) fn settle(&mut self) {
        self.withdraw_queue();
        self.close_tasks(|_| true, notes::TASK_NOT_FORKED);
        self.drop_hooks();
        // A turn that has had its last reply was not interrupted, and the model must not hear so.
        let ending = match self.state.next_step() {
            Step::End(ending) => ending,
            Step::Rest if self.state.pause().is_none() => Ending::COMPLETED,
            _ => Ending::INTERRUPTED,
        };
        self.close_calls(|_| true, ToolOutcome::Unknown, notes::BRANCHED_OFF);
        self.complete_turn(ending);
    }

    /// For work that this log's actor does not hold.
    pub(crate) fn close_tasks(&mut self, select: impl Fn(&Task) -> bool, summary: &str) {
        self.withdraw_approvals(|approval| approval.request.host.is_some());
        while let Some(task) = self.state.session.tasks.iter().find(|task| select(task)) {
            let (task_id, summary) = (task.task_id.clone(), summary.to_owned());
            self.append(Record::TaskCompleted {
                task_id,
                status: TaskStatus::Stopped,
                summary,
                wakes: false,
            });
        }
    }
}
