//! The state of a running turn.

use clauded_model::{ModelReply, ReplyPart};
use clauded_proto::{
    Answers, ApprovalId, ApprovalOutcome, CallId, ContentBlock, Denial, Judgement, PermissionMode,
    PromptId, RequestCause, Resolution, ToolOutcome, ToolResult, Usage, Verdict,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hooks::{CallHooks, TurnHooks};
use super::record::{Ending, Shown, TurnOptions};
use crate::structured;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) options: TurnOptions,
    pub(crate) model: String,
    /// Why the model must be asked again. `None` once it has had the last word.
    pub(crate) owed: Option<RequestCause>,
    /// Those of the last reply, until all have results.
    pub(crate) calls: Vec<PendingCall>,
    /// Set once the turn is only winding down.
    pub(crate) ending: Option<Ending>,
    pub(crate) streaks: Streaks,
    pub(crate) refused: bool,
    /// A reply was cut off, so the rest of the turn gets the higher output limit.
    pub(crate) was_cut: bool,
    /// The provider has refused the request that is owed as too long. That is mended only once.
    pub(crate) has_overflowed: bool,
    pub(crate) thinks_deepest: bool,
    pub(crate) suspended: bool,
    pub(crate) steered: Vec<PromptId>,
    pub(crate) denials: Vec<Denial>,
    #[serde(default)]
    pub(crate) hooks: TurnHooks,
    /// The input of the call that handed in the structured output, until another reply comes.
    #[serde(default)]
    pub(crate) output_call: Option<Value>,
    /// Invalid attempts at that, and reminders of it.
    #[serde(default)]
    pub(crate) output_misses: u32,
    #[serde(default)]
    pub(crate) pursuit: super::goal::Pursuit,
    pub(crate) replies: u32,
    pub(crate) usage: Usage,
    pub(crate) model_duration_ms: u64,
}

/// How often in a row things have gone a way that could go on for ever.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Streaks {
    pub(crate) cut_replies: u32,
    pub(crate) cut_calls: u32,
    pub(crate) paused_replies: u32,
    pub(crate) crashes: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PendingCall {
    pub(crate) id: CallId,
    pub(crate) name: String,
    pub(crate) input: Value,
    pub(crate) malformed: Option<String>,
    pub(crate) stage: Stage,
    /// It waits for an agent's report. Nothing runs for it, so it lasts through a restart.
    #[serde(default)]
    pub(crate) is_delegated: bool,
    pub(crate) grant: Option<Grant>,
    /// What auto mode's judge found, and why.
    pub(crate) judgement: Option<(Verdict, String)>,
    #[serde(default)]
    pub(crate) hooks: CallHooks,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Stage {
    Ready,
    Asked {
        approval_id: ApprovalId,
        shown: Shown,
        parallel_safe: bool,
    },
    Started {
        read_only: bool,
    },
    /// `ran` tells a call that failed from one that never started.
    Done {
        outcome: ToolOutcome,
        ran: bool,
        content: Vec<ContentBlock>,
    },
}

/// A person's yes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) shown: Shown,
    /// The call is the answerer's own, and so not the one that was shown.
    #[serde(default)]
    pub(crate) gave_input: bool,
    pub(crate) note: Option<String>,
    pub(crate) answers: Answers,
    pub(crate) plan: Option<String>,
    pub(crate) mode: Option<PermissionMode>,
    /// A program chose that mode, for as long as it has the session.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_clients_mode: bool,
}

impl Turn {
    pub(super) fn new(options: TurnOptions, model: String) -> Self {
        Self {
            options,
            model,
            owed: Some(RequestCause::Prompt),
            calls: Vec::new(),
            ending: None,
            streaks: Streaks::default(),
            refused: false,
            was_cut: false,
            has_overflowed: false,
            thinks_deepest: false,
            suspended: false,
            steered: Vec::new(),
            denials: Vec::new(),
            hooks: TurnHooks::default(),
            output_call: None,
            output_misses: 0,
            pursuit: Default::default(),
            replies: 0,
            usage: Usage::ZERO,
            model_duration_ms: 0,
        }
    }

    pub(crate) fn call(&self, id: &CallId) -> Option<&PendingCall> {
        self.calls.iter().find(|call| call.id == *id)
    }

    pub(super) fn take_reply(&mut self, reply: &ModelReply, duration_ms: u64) {
        self.replies += 1;
        self.output_call = None;
        self.has_overflowed = false;
        self.usage += reply.usage;
        self.model_duration_ms += duration_ms;
        self.refused = reply.was_refused();
        self.was_cut |= reply.was_cut();
        self.calls = reply.parts.iter().filter_map(PendingCall::new).collect();
        self.pursuit.has_called |= !self.calls.is_empty();
        self.pursuit.check.forget();
        let count = |streak: u32, goes_on: bool| if goes_on { streak + 1 } else { 0 };
        self.streaks = Streaks {
            cut_replies: count(self.streaks.cut_replies, reply.was_cut()),
            cut_calls: count(self.streaks.cut_calls, reply.cut_call.is_some()),
            paused_replies: count(
                self.streaks.paused_replies,
                reply.was_paused() || reply.timed_out(),
            ),
            crashes: 0,
        };
        self.owed = if !self.calls.is_empty() {
            Some(RequestCause::ToolResults)
        } else if reply.was_cut() {
            Some(RequestCause::OutputLimit)
        } else if reply.timed_out() {
            Some(RequestCause::ServerTimeout)
        } else {
            reply.was_paused().then_some(RequestCause::PausedReply)
        };
    }

    pub(super) fn set_stage(&mut self, id: &CallId, stage: Stage) {
        if let Some(call) = self.calls.iter_mut().find(|call| call.id == *id) {
            call.stage = stage;
        }
    }

    pub(super) fn take_judgement(&mut self, judgement: Judgement) {
        if let Some(call) = self.calls.iter_mut().find(|call| call.id == judgement.call_id) {
            call.judgement = Some((judgement.verdict, judgement.reason));
        }
    }

    pub(super) fn take_answer(&mut self, answer: ApprovalOutcome) {
        for call in &mut self.calls {
            if let Stage::Asked { approval_id, shown, .. } = &call.stage
                && *approval_id == answer.approval_id
            {
                let grant = Grant {
                    shown: shown.clone(),
                    gave_input: answer.input.is_some(),
                    note: answer.note,
                    answers: answer.answers,
                    plan: answer.plan,
                    mode: answer.permission_mode,
                    is_clients_mode: answer.client_id.is_some(),
                };
                if let Some(input) = answer.input {
                    call.input = input;
                }
                call.grant = (answer.decision == Resolution::Allow).then_some(grant);
                call.stage = Stage::Ready;
                return;
            }
        }
    }

    /// Returns all calls, in the reply's order, once this result was the last one missing.
    pub(super) fn take_result(&mut self, result: ToolResult) -> Vec<PendingCall> {
        if let Some(call) = self.calls.iter_mut().find(|call| call.id == result.call_id) {
            match result.outcome {
                _ if result.name != structured::TOOL => {}
                ToolOutcome::Ok => self.output_call = Some(call.input.clone()),
                _ => self.output_misses += 1,
            }
            if result.outcome == ToolOutcome::Denied {
                let (call_id, tool_name) = (result.call_id, result.name);
                self.denials.push(Denial { call_id, tool_name, input: call.input.clone() });
            }
            let ran = matches!(call.stage, Stage::Started { .. });
            call.stage = Stage::Done { outcome: result.outcome, ran, content: result.content };
        }
        let all_done = self.calls.iter().all(|call| matches!(call.stage, Stage::Done { .. }));
        // A valid answer is the last word, unless the model has yet to hear of a failure beside it.
        let went_well =
            |call: &PendingCall| matches!(call.stage, Stage::Done { outcome: ToolOutcome::Ok, .. });
        if self.output_call.is_some() && self.calls.iter().all(went_well) {
            self.owed = None;
        }
        if all_done { std::mem::take(&mut self.calls) } else { Vec::new() }
    }

    /// A call that was deferred goes to its hooks anew.
    pub(super) fn resume(&mut self) {
        self.streaks.crashes = 0;
        for call in self.calls.iter_mut().filter(|call| call.hooks.is_deferred) {
            call.hooks = CallHooks::default();
        }
    }

    /// The limits count from here.
    pub(super) fn take_over(&mut self, options: TurnOptions) {
        let (own, spent_usd) = (std::mem::take(&mut self.options), self.usage.cost_usd);
        self.options = TurnOptions {
            command: own.command,
            skills: own.skills,
            mcp_prompt: own.mcp_prompt,
            max_turns: options.max_turns.map(|limit| limit.saturating_add(self.replies)),
            max_budget_usd: options.max_budget_usd.map(|usd| usd + spent_usd.unwrap_or(0.0)),
            ..options
        };
        self.resume();
    }

    pub(super) fn recover(&mut self, crashed: bool, waiting: &[clauded_proto::Approval]) {
        for approval in waiting.iter().filter(|approval| approval.request.outlives_its_call()) {
            let (approval_id, shown) = (approval.approval_id.clone(), Shown::default());
            let stage = Stage::Asked { approval_id, shown, parallel_safe: false };
            self.set_stage(&approval.request.call_id, stage);
        }
        self.suspended = false;
        self.streaks.crashes += u32::from(crashed);
        for call in &mut self.calls {
            if matches!(call.stage, Stage::Started { read_only: true }) {
                call.stage = Stage::Ready;
            }
        }
    }
}

impl PendingCall {
    pub(crate) fn new(part: &ReplyPart) -> Option<Self> {
        let call = part.tool_use()?;
        let malformed = part.malformed.clone();
        Some(Self { malformed, ..Self::named(call.id.into(), call.name, call.input.clone()) })
    }

    /// Whether it has started, and needs its actor to stay.
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Started { .. }) && !self.is_delegated
    }

    pub(crate) fn named(id: CallId, name: &str, input: Value) -> Self {
        let name = name.to_owned();
        Self {
            id,
            name,
            input,
            malformed: None,
            stage: Stage::Ready,
            is_delegated: false,
            grant: None,
            judgement: None,
            hooks: CallHooks::default(),
        }
    }
}
