//! What is known of a run's latest turn, and what the user is told of it on standard error.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use clauded_proto::{
    CallId, DeferredCall, Event, EventBody, HookOutcome, HookRun, PromptId, Purpose, Reply,
    ReplyBlock, SessionId, Spend, ToolResult, TurnEnd, TurnOutcome, Usage, Verdict,
};

use crate::args::{Args, OutputFormat};
use crate::output;
use crate::text::units::now_ms;
use crate::transcript::{hooks, ruling, status, title, title_from_input};

pub(super) struct Progress {
    pub session_id: Option<SessionId>,
    /// Whether the session has had a prompt during the run, from whichever client.
    pub has_prompted: bool,
    /// Of all the turns that have ended.
    pub total: Usage,
    pub total_model_duration_ms: u64,
    pub run_began: Instant,
    /// Of the whole run too.
    pub by_model: BTreeMap<String, Spend>,
    /// Notices that were printed before the first turn began.
    pub told: Vec<String>,

    pub prompt_id: Option<PromptId>,
    /// The turn has begun or is queued, and was not seen to end.
    pub is_open: bool,
    pub began: Instant,
    /// The text of the last reply, and of those that it continues. Or a slash command's output.
    pub answer: String,
    pub stop_reason: Option<String>,
    pub replies: u32,
    pub usage: Usage,
    pub outcome: Option<TurnOutcome>,
    /// The first call that a hook has put off.
    pub deferred_call: Option<Box<DeferredCall>>,
    /// The turn has paused for that, and `outcome` only stands in for its end.
    pub is_deferred: bool,
    /// The turn began before a deferral, and that part has had its own result.
    pub is_taken_up: bool,
    model_duration_ms: u64,
    /// The calls of the last reply, to name one that is judged.
    calls: HashMap<CallId, String>,

    /// Whether a hook is reported even when it has nothing to say.
    shows_all_hooks: bool,
    shows_calls: bool,
}

impl Progress {
    pub(super) fn new(args: &Args) -> Self {
        // The stream has these as messages.
        let is_plain = args.output_format != Some(OutputFormat::StreamJson);
        Self {
            session_id: None,
            has_prompted: false,
            total: Usage::ZERO,
            by_model: BTreeMap::new(),
            told: Vec::new(),
            prompt_id: None,
            is_open: false,
            began: Instant::now(),
            answer: String::new(),
            stop_reason: None,
            replies: 0,
            usage: Usage::ZERO,
            outcome: None,
            deferred_call: None,
            is_deferred: false,
            is_taken_up: false,
            model_duration_ms: 0,
            total_model_duration_ms: 0,
            run_began: Instant::now(),
            calls: HashMap::new(),
            shows_all_hooks: is_plain && args.session.hooks.include_hook_events,
            shows_calls: is_plain && args.headless.verbose,
        }
    }

    pub(super) fn begin(&mut self, prompt_id: PromptId) {
        if self.prompt_id.as_ref() == Some(&prompt_id) && self.is_open {
            return;
        }
        // The first counts from the start of the process.
        if self.prompt_id.replace(prompt_id).is_some() {
            self.began = Instant::now();
        }
        (self.is_open, self.outcome, self.stop_reason) = (true, None, None);
        (self.answer, self.replies, self.usage) = (String::new(), 0, Usage::ZERO);
        (self.deferred_call, self.is_deferred, self.is_taken_up) = (None, false, false);
        self.model_duration_ms = 0;
    }

    pub(super) fn end(&mut self, outcome: &TurnOutcome) {
        self.begin(outcome.prompt_id.clone());
        let mut outcome = outcome.clone();
        if self.is_deferred || self.is_taken_up {
            (outcome.usage, outcome.replies) = (self.usage, self.replies);
            outcome.model_duration_ms = self.model_duration_ms;
        }
        self.total += outcome.usage;
        self.total_model_duration_ms += outcome.model_duration_ms;
        (self.is_open, self.outcome) = (false, Some(outcome));
    }

    /// Of a prompt that ended with no turn, while another's goes on.
    pub(super) fn aside(&self, outcome: &TurnOutcome, answer: String) -> Self {
        let (session_id, by_model) = (self.session_id.clone(), self.by_model.clone());
        let (told, calls) = Default::default();
        let mut aside = Self {
            session_id,
            by_model,
            told,
            calls,
            prompt_id: None,
            answer: String::new(),
            stop_reason: None,
            outcome: None,
            deferred_call: None,
            began: Instant::now(),
            ..*self
        };
        aside.end(outcome);
        Self { answer, ..aside }
    }

    pub(super) fn failure(&self) -> Option<String> {
        let outcome = self.outcome.as_ref().filter(|it| it.reason != TurnEnd::Completed)?;
        Some(status::turn_failure(outcome))
    }

    /// `is_ours` says whether the event belongs to a turn that the run shows.
    pub(super) fn take_in(&mut self, event: &Event, is_ours: bool) {
        match &event.body {
            EventBody::PromptQueued { .. } => self.has_prompted = true,
            EventBody::MessageSent { from, text } => {
                // The bar keeps its lines from passing for our own.
                let lines: String = text.lines().flat_map(|line| ["\n  │ ", line]).collect();
                output::note(crate::transcript::message_heading(from.as_deref()) + &lines);
            }
            EventBody::Notice { text } => {
                let is_new = |line: &&str| !self.told.iter().any(|told| told == line);
                text.lines().filter(is_new).for_each(output::note);
            }
            EventBody::RequestStatus { status: Some(request) } => {
                status::delay(request, now_ms()).inspect(|delay| output::note(delay));
            }
            EventBody::ApprovalRequested { .. } if !is_ours => {
                let claudectl = crate::host::claudectl();
                output::note(format!("the turn before this one waits for `{claudectl} approvals`"));
            }
            EventBody::HooksCompleted(completed) => {
                self.deferred_call = self.deferred_call.take().or(completed.deferred.clone());
                let is_shown = |run: &&HookRun| {
                    self.shows_all_hooks
                        || run.outcome != HookOutcome::Ok
                        || !run.message.is_empty()
                };
                completed.runs.iter().filter(is_shown).map(hooks::line).for_each(output::note);
            }
            _ if !is_ours => {}
            EventBody::ReplyCompleted(reply) => self.add_reply(reply),
            EventBody::SideCompleted(spend) => self.add_spend(spend),
            EventBody::ToolStarted { name, summary, .. } if self.shows_calls => {
                output::note(title(name, summary));
            }
            // With nobody to ask, the other verdicts end in a denial that quotes them.
            EventBody::ToolJudged(judgement) if judgement.verdict == Verdict::Allow => {
                let call = self.calls.remove(&judgement.call_id).unwrap_or_default();
                output::note(format!("{call}: {}", ruling::judgement(judgement)));
            }
            EventBody::ToolCompleted(ToolResult { name, refusal: Some(refusal), .. }) => {
                let grounds = ruling::grounds(&refusal.ruling).join("; ");
                output::note(format!("denied {}: {grounds}", title(name, &refusal.summary)));
            }
            other => ruling::remark(other).into_iter().for_each(output::note),
        }
    }

    fn add_spend(&mut self, spend: &Spend) {
        let sum = self.by_model.entry(spend.model.clone());
        sum.and_modify(|sum| sum.add(spend)).or_insert_with(|| spend.clone());
        self.usage += spend.usage;
    }

    fn add_reply(&mut self, reply: &Reply) {
        self.calls.clear();
        for block in &reply.blocks {
            if let ReplyBlock::ToolCall { call_id, name, input, .. } = block {
                self.calls.insert(call_id.clone(), title_from_input(name, input));
            }
        }
        reply.update_answer(&mut self.answer);
        self.stop_reason = Some(reply.stop_reason.clone());
        self.replies += 1;
        self.model_duration_ms += reply.duration_ms;
        self.add_spend(&Spend {
            purpose: Purpose::Conversation,
            model: reply.model.clone(),
            usage: reply.usage,
            web_searches: 0,
            context_window: reply.context_window,
            max_output_tokens: reply.max_output_tokens,
            period: None,
            served_by: None,
        });
    }
}
