//! The tracer's part that follows calls, with their approvals and hooks.

use std::sync::Arc;

use clauded_model::ModelReply;
use clauded_proto::{
    ApprovalId, ApprovalOutcome, ApprovalRequest, CallId, HooksCompleted, HooksStarted, Resolution,
    SpanWork, TimeMs, ToolOutcome, ToolResult, Verdict, one_line,
};
use serde_json::Value;

use super::{Open, SUMMARY_CHARS, Tracer};
use crate::log::hooks::HookRecord;
use crate::log::record::Record;
use crate::trace::{Call, Decider, Detail, Fact, SpanKey};

pub(super) struct OpenCall {
    call: Arc<Call>,
    summary: String,
    /// When it was first looked at. Until then it only waits behind others.
    since_ms: Option<TimeMs>,
    started_ms: Option<TimeMs>,
    /// When the hooks for its result began.
    returned_ms: Option<TimeMs>,
    hooks_verdict: Option<Verdict>,
    answer: Option<Decider>,
    /// The approval that it can't start without.
    awaited: Option<ApprovalId>,
}

impl Tracer {
    pub(super) fn expect_calls(&mut self, reply: &ModelReply) {
        self.calls.clear();
        for call in reply.parts.iter().filter_map(|part| part.tool_use()) {
            let open = OpenCall::new(call.id.into(), call.name, call.input.clone());
            self.calls.insert(call.id.into(), open);
        }
    }

    pub(super) fn apply_to_calls(&mut self, record: Record) {
        match record {
            Record::Asked { approval_id, request, .. } => self.ask(approval_id, request),
            Record::Answered(outcome) => self.answer(outcome),
            Record::CallStarted { call_id, name, summary, .. } => {
                let now_ms = self.now_ms;
                let open = self.look_at(&call_id, &name);
                (open.summary, open.returned_ms) = (summary, None);
                // A read-only call starts again after a restart.
                if open.started_ms.replace(now_ms).is_none() {
                    let (call, by) = (Arc::clone(&open.call), open.decider(Verdict::Allow));
                    self.tell(Fact::Decided { call, is_accepted: true, by });
                }
            }
            Record::CallCompleted { result, .. } => self.complete(result),
            Record::Hooks(record) => match *record {
                HookRecord::Started { running, .. } => self.start_hooks(running.started),
                HookRecord::Ended { completed, changes } => {
                    self.end_hooks(
                        completed,
                        changes.verdict.map(|(verdict, _)| verdict),
                        changes.input,
                    );
                }
                _ => {}
            },
            _ => {}
        }
    }

    pub(super) fn tell_running_calls(&mut self) {
        for open in std::mem::take(&mut self.calls).into_values() {
            let spans = self.spans_of(&open, None).into_iter().flatten();
            for Open(span, _) in spans.filter(|_| open.since_ms.is_some()) {
                self.tell(Fact::Span(span.into(), Detail::None));
            }
        }
    }

    fn look_at(&mut self, id: &CallId, name: &str) -> &mut OpenCall {
        let unannounced = || OpenCall::new(id.clone(), name, Value::Null);
        let open = self.calls.entry(id.clone()).or_insert_with(unannounced);
        open.since_ms.get_or_insert(self.now_ms);
        if open.call.name.is_empty() {
            Arc::make_mut(&mut open.call).name = name.to_owned();
        }
        open
    }

    fn ask(&mut self, id: ApprovalId, request: ApprovalRequest) {
        let call_id = request.call_id;
        // A command or a server may also ask while it runs, even long after its call.
        if request.host.is_none() && request.elicitation.is_none() {
            let open = self.look_at(&call_id, &request.tool_name);
            (open.summary, open.awaited) = (request.summary, Some(id.clone()));
        }
        let parent = self.calls.contains_key(&call_id).then_some(SpanKey::Tool(&call_id));
        let work = SpanWork::Approval { call_id: call_id.clone(), decision: None };
        let open = self.begin(SpanKey::Approval(&id), parent, work);
        self.approvals.insert(id, open);
    }

    fn answer(&mut self, outcome: ApprovalOutcome) {
        let Some(mut open) = self.approvals.remove(&outcome.approval_id) else { return };
        let by = match outcome.decision {
            Resolution::Allow => Decider::UserAllowed,
            Resolution::Deny => Decider::UserDenied,
            Resolution::Cancelled => Decider::UserLeft,
        };
        if let SpanWork::Approval { call_id, decision } = &mut open.0.work {
            *decision = Some(outcome.decision);
            let call = self.calls.get_mut(call_id);
            if let Some(call) = call.filter(|it| it.awaited.as_ref() == Some(&outcome.approval_id))
            {
                call.answer = Some(by);
                call.change_input(outcome.input);
            }
        }
        self.end(open, Detail::Approval(by));
    }

    fn start_hooks(&mut self, HooksStarted { event, call_id, hooks }: HooksStarted) {
        use clauded_proto::HookEvent::{PreSkillShellCommand, PreToolUse};
        let now_ms = self.now_ms;
        // Other hooks may name a call that has ended.
        let is_first = matches!(event, PreToolUse | PreSkillShellCommand);
        let call_id = call_id.filter(|id| is_first || self.calls.contains_key(id));
        let tool = call_id.as_ref().map(|id| {
            let open = self.look_at(id, "");
            open.returned_ms = open.returned_ms.or(open.started_ms.and(Some(now_ms)));
            open.call.name.clone()
        });
        let names = hooks.iter().map(|hook| one_line(&hook.name, SUMMARY_CHARS)).collect();
        let tool = tool.filter(|name| !name.is_empty());
        let work = SpanWork::Hooks { event, tool, names, outcomes: Vec::new() };
        let open = self.begin(SpanKey::Event(self.seq), call_id.as_ref().map(SpanKey::Tool), work);
        self.hooks.insert(self.seq, open);
    }

    fn end_hooks(&mut self, ended: HooksCompleted, verdict: Option<Verdict>, input: Option<Value>) {
        let call = ended.call_id.and_then(|id| self.calls.get_mut(&id));
        if let Some(call) = call.filter(|call| call.started_ms.is_none()) {
            call.hooks_verdict = verdict.or(call.hooks_verdict);
            call.change_input(input);
        }
        let Some(mut open) = self.hooks.remove(&ended.started_seq) else { return };
        if let SpanWork::Hooks { outcomes, .. } = &mut open.0.work {
            *outcomes = ended.runs.iter().map(|run| run.outcome).collect();
        }
        self.end(open, Detail::None);
    }

    fn complete(&mut self, result: ToolResult) {
        self.look_at(&result.call_id, &result.name);
        let Some(mut open) = self.calls.remove(&result.call_id) else { return };
        if let Some(refusal) = &result.refusal {
            open.summary.clone_from(&refusal.summary);
        }
        let has_run = open.started_ms.is_some();
        let is_rejected = !has_run
            && (result.outcome == ToolOutcome::Denied || open.answer == Some(Decider::UserLeft));
        let verdict = if is_rejected { Verdict::Deny } else { Verdict::Allow };
        let by = (has_run || is_rejected).then(|| open.decider(verdict));
        if let Some(by) = by.filter(|_| is_rejected) {
            self.tell(Fact::Decided { call: Arc::clone(&open.call), is_accepted: false, by });
        }
        let [execution, tool] = self.spans_of(&open, Some(&result));
        execution.into_iter().for_each(|execution| self.end(execution, Detail::None));
        let (result, model) = (Box::new(result), self.model.clone());
        if let Some(tool) = tool {
            self.end(tool, Detail::Tool { call: open.call, result, by, has_run, model });
        }
    }

    /// That of its execution, if it has started, and its own.
    fn spans_of(&self, open: &OpenCall, result: Option<&ToolResult>) -> [Option<Open>; 2] {
        let (id, outcome) = (&open.call.id, result.map(|result| result.outcome));
        let execution = open.started_ms.map(|started_ms| {
            let work = SpanWork::Execution { call_id: id.clone(), outcome };
            let mut span = self.begin(SpanKey::Execution(id), Some(SpanKey::Tool(id)), work);
            span.0.end_ms = open.returned_ms.or(result.map(|_| self.now_ms));
            // A read-only call may have begun while its reply still streamed.
            let ran = span.0.end_ms.zip(result).map(|(end, it)| end - it.duration_ms as i64);
            span.0.start_ms = ran.map_or(started_ms, |ran| ran.min(started_ms));
            span
        });
        let (name, summary) = (open.call.name.clone(), open.summary.clone());
        let work = SpanWork::Tool { call_id: id.clone(), name, summary, outcome };
        let mut tool = self.begin(SpanKey::Tool(id), None, work);
        let starts = open.since_ms.into_iter().chain(execution.as_ref().map(|it| it.0.start_ms));
        tool.0.start_ms = starts.min().unwrap_or(self.now_ms);
        [execution, Some(tool)]
    }
}

impl OpenCall {
    fn new(id: CallId, name: &str, input: Value) -> Self {
        Self {
            call: Arc::new(Call { id, name: name.to_owned(), input }),
            summary: String::new(),
            since_ms: None,
            started_ms: None,
            returned_ms: None,
            hooks_verdict: None,
            answer: None,
            awaited: None,
        }
    }

    /// A rule that came since can deny what a person or a hook has allowed.
    fn decider(&self, verdict: Verdict) -> Decider {
        let agrees = |by: &Decider| (*by == Decider::UserAllowed) == (verdict == Verdict::Allow);
        let by_hook = (self.hooks_verdict == Some(verdict)).then_some(Decider::Hook);
        self.answer.filter(agrees).or(by_hook).unwrap_or(Decider::Policy)
    }

    fn change_input(&mut self, input: Option<Value>) {
        if let Some(input) = input {
            Arc::make_mut(&mut self.call).input = input;
        }
    }
}
