//! A pure fold from a session's records to facts and spans. It holds only what is still open.

mod calls;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use clauded_model::ModelReply;
use clauded_proto::{
    ApprovalId, CallId, CompactionLevel, CompactionTrigger, PromptId, Purpose, RequestWork,
    Session, SessionId, SpanWork, Spend, TimeMs, TraceSpan, TurnEnd, TurnOutcome, Usage, one_line,
    plain_text,
};

use super::facts::TurnPlace;
use super::{Detail, Fact, Link, Moment, SpanKey, TypedPrompt};
use crate::log::family::AgentRecord;
use crate::log::record::{Exchanged, Prompt, Record};
use crate::log::sent::Sent;
use crate::telemetry::StoredTelemetry;

const SUMMARY_CHARS: usize = 100;

pub(crate) struct Tracer {
    id: SessionId,
    /// Its name, if the session is an agent.
    agent: Option<String>,
    telemetry: Option<Box<StoredTelemetry>>,
    seq: u64,
    now_ms: TimeMs,
    turns: u32,
    is_closed: bool,
    /// Of the latest reply.
    model: String,
    prompt_id: Option<PromptId>,
    queue: HashMap<PromptId, Queued>,
    /// For an agent's turn that no prompt starts.
    next_parent: Option<Link>,
    turn: Option<Turn>,
    calls: BTreeMap<CallId, calls::OpenCall>,
    approvals: BTreeMap<ApprovalId, Open>,
    /// By the `seq` of their start. They may outlast their turn.
    hooks: BTreeMap<u64, Open>,
    /// The approvals of its agents that wait.
    agents_approvals: HashSet<ApprovalId>,
    /// When the first request of the compaction that is under way was made.
    compacting_since: Option<TimeMs>,
    /// The latest request that has ended.
    ended_request: Option<(u64, TimeMs)>,
    moments: Vec<Moment>,
}

struct Queued {
    prompt: TypedPrompt,
    parent: Option<Link>,
    is_delegated: bool,
    is_headless: bool,
}

struct Turn {
    place: Arc<TurnPlace>,
    span: TraceSpan,
    prompt: Option<TypedPrompt>,
    /// What its session's next turn goes on under.
    handed_on: Option<Link>,
    is_headless: bool,
    idle_ms: i64,
    pause: Option<Open>,
}

/// A span that has begun, with the turn that it belongs to.
struct Open(TraceSpan, Option<Arc<TurnPlace>>);

impl Tracer {
    /// Before the session's first record.
    pub(crate) fn new(session: &Session) -> Self {
        Self {
            id: session.session_id.clone(),
            agent: session.agent.as_ref().map(|agent| agent.name.clone()),
            telemetry: None,
            seq: 0,
            now_ms: 0,
            turns: 0,
            is_closed: false,
            model: session.model.clone(),
            prompt_id: None,
            queue: HashMap::new(),
            next_parent: None,
            turn: None,
            calls: BTreeMap::new(),
            approvals: BTreeMap::new(),
            hooks: BTreeMap::new(),
            agents_approvals: HashSet::new(),
            compacting_since: None,
            ended_request: None,
            moments: Vec::new(),
        }
    }

    pub(crate) fn id(&self) -> &SessionId {
        &self.id
    }

    /// The session's own variables for telemetry, as they are after the last record.
    pub(crate) fn telemetry(&self) -> Option<&StoredTelemetry> {
        self.telemetry.as_deref()
    }

    /// Of the last record that it has taken.
    pub(crate) fn seq(&self) -> u64 {
        self.seq
    }

    pub(crate) fn turns(&self) -> u32 {
        self.turns
    }

    /// Returns what the record has brought to an end.
    pub(crate) fn take(
        &mut self,
        record: Record,
        seq: u64,
        time_ms: TimeMs,
    ) -> impl Iterator<Item = Moment> {
        let has_waited = !self.approvals.is_empty()
            || !self.agents_approvals.is_empty()
            || matches!(record, Record::TurnRecovered { .. });
        if let Some(turn) = self.turn.as_mut().filter(|turn| has_waited || turn.pause.is_some()) {
            turn.idle_ms += (time_ms - self.now_ms).max(0);
        }
        (self.seq, self.now_ms) = (seq, time_ms);
        self.apply(record);
        self.moments.drain(..)
    }

    /// The spans that have no end yet. `request` is the one that is under way, with its model.
    pub(crate) fn into_running(
        mut self,
        request: Option<(String, Sent)>,
    ) -> impl Iterator<Item = Moment> {
        let has_ended = |sent: &Sent| self.ended_request >= Some((sent.after_seq, sent.at_ms));
        if let Some((model, sent)) = request.filter(|(_, sent)| !has_ended(sent)) {
            self.now_ms = crate::now_ms();
            let span = self.request(&sent, request_work(model, Purpose::Conversation));
            self.tell(Fact::Span(span.into(), Detail::None));
        }
        self.tell_running_calls();
        let pause = self.turn.as_mut().and_then(|turn| turn.pause.take());
        let turn = self.turn.take().map(|turn| Open(turn.span, Some(turn.place)));
        let open = self.approvals.into_values().chain(self.hooks.into_values()).chain(pause);
        let running = open.chain(turn).map(|Open(span, turn)| Moment {
            time_ms: span.start_ms,
            prompt_id: None,
            turn,
            fact: Fact::Span(span.into(), Detail::None),
        });
        self.moments.into_iter().chain(running)
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Created { env, .. } => {
                self.telemetry = env.telemetry;
                self.open(false);
            }
            Record::EnvChanged(env) => self.telemetry = env.telemetry,
            Record::Forked { .. } => {
                self.prompt_id = None;
                self.open(false);
            }
            Record::Closed => {
                self.is_closed = true;
                self.tell(Fact::Closed);
            }
            Record::Queued(prompt) => self.queue(prompt),
            Record::TurnStarted { prompt_id, .. } => {
                let queued = self.queue.remove(&prompt_id);
                self.start_turn(prompt_id, queued);
            }
            Record::Steered { prompt_id, .. } => self.tell_prompt(prompt_id),
            Record::TurnCompleted(outcome) if outcome.started => self.end_turn(outcome),
            Record::TurnCompleted(TurnOutcome { prompt_id, reason, .. }) => match reason {
                TurnEnd::Withdrawn => drop(self.queue.remove(&prompt_id)),
                _ => self.tell_prompt(prompt_id),
            },
            Record::TurnPaused(pause) => {
                self.end_pause();
                let work = SpanWork::Pause { cause: pause.cause };
                let pause = self.begin(SpanKey::Event(self.seq), None, work);
                if let Some(turn) = &mut self.turn {
                    turn.pause = Some(pause);
                }
            }
            Record::TurnResumed | Record::TurnTakenOver(_) | Record::TurnStopping(_) => {
                self.end_pause()
            }

            Record::Replied { exchange, reply } => self.take_reply(exchange, reply),
            Record::Unanswered { model, sent, error } => {
                let stop_reason = error.is_none().then(|| "interrupted".to_owned());
                let work = request_work(model, Purpose::Conversation);
                let span = self.request(&sent, RequestWork { error, stop_reason, ..work });
                self.end_request(span, None, Detail::None);
            }
            Record::Spent(Spend { purpose, model, usage, period, served_by, .. }) => {
                let work = RequestWork { served_by, ..request_work(model, purpose) };
                let work = SpanWork::Request(work.into());
                let mut span = self.begin(SpanKey::Event(self.seq), None, work).0;
                if let Some(period) = period {
                    (span.start_ms, span.end_ms) = (period.start_ms, Some(period.end_ms));
                }
                if purpose == Purpose::Compaction {
                    self.compacting_since.get_or_insert(span.start_ms);
                }
                self.end_request(span, Some(usage), Detail::None);
            }
            Record::Compacted { compaction, .. } if compaction.level != CompactionLevel::Undone => {
                let tokens = (compaction.tokens_before, compaction.tokens_after);
                self.tell_compaction(compaction.trigger, Ok(tokens));
            }
            Record::CompactionFailed { cause } => {
                self.tell_compaction(CompactionTrigger::Full, Err(cause));
            }
            Record::Agent(record) => self.apply_agents(record),
            record => self.apply_to_calls(record),
        }
    }

    /// A root's copies of its agents' costs and approvals are no facts, as each agent tells its own.
    fn apply_agents(&mut self, record: AgentRecord) {
        match record {
            AgentRecord::Started { task, .. } => {
                task.agent_id.into_iter().for_each(|agent| self.tell(Fact::Delegated(agent)));
            }
            AgentRecord::Relayed { agent, .. } => self.tell(Fact::Delegated(agent)),
            AgentRecord::Received { work: Some((_, options)), .. } => {
                self.next_parent = options.trace.map(|link| *link);
            }
            AgentRecord::Woken { prompt_id } => self.start_turn(prompt_id, None),
            AgentRecord::Asked { approval_id, .. } => {
                self.agents_approvals.insert(approval_id);
            }
            AgentRecord::Answered(outcome) => {
                self.agents_approvals.remove(&outcome.approval_id);
            }
            _ => {}
        }
    }

    fn open(&mut self, is_resumed: bool) {
        self.is_closed = false;
        if self.agent.is_none() {
            self.tell(Fact::Opened { is_resumed });
        }
    }

    fn queue(&mut self, Prompt { id, content, options, typed, .. }: Prompt) {
        if self.is_closed {
            self.open(true);
        }
        let name = typed.as_deref().and_then(|typed| typed.strip_prefix('/'));
        let prompt = TypedPrompt {
            command: name.and_then(|rest| rest.split_whitespace().next()).map(str::to_owned),
            is_built_in: options.command.is_some(),
            text: typed.unwrap_or_else(|| plain_text(&content)).into(),
        };
        let (is_delegated, is_headless) = (options.is_delegated, options.headless);
        let parent = options.trace.map(|link| *link);
        self.queue.insert(id, Queued { prompt, parent, is_delegated, is_headless });
    }

    /// For a prompt that gets no turn of its own.
    fn tell_prompt(&mut self, id: PromptId) {
        let Some(queued) = self.queue.remove(&id) else { return };
        let running = self.prompt_id.replace(id);
        self.tell(Fact::Prompted(queued.prompt));
        if self.turn.is_some() {
            self.prompt_id = running;
        }
    }

    fn start_turn(&mut self, prompt_id: PromptId, queued: Option<Queued>) {
        let (prompt, parent, is_delegated, is_headless) = match queued {
            Some(it) => (Some(it.prompt), it.parent, it.is_delegated, it.is_headless),
            None => (None, self.next_parent.take(), self.agent.is_some(), false),
        };
        self.turns += 1;
        let link = Link::of_turn(&self.id, &prompt_id, parent.as_ref());
        let parent_id = parent.as_ref().map(|parent| parent.span_id.clone());
        let summary = one_line(prompt.as_ref().map_or("", |it| &it.text), SUMMARY_CHARS);
        let span = TraceSpan {
            span_id: link.span_id.clone(),
            parent_id: parent_id.clone(),
            session_id: self.id.clone(),
            start_ms: self.now_ms,
            end_ms: None,
            usage: None,
            work: SpanWork::Turn { prompt_id, summary, agent: self.agent.clone(), reason: None },
        };
        self.prompt_id.clone_from(&link.prompt_id);
        let prompt = prompt.filter(|_| !is_delegated);
        self.turn = Some(Turn {
            place: Arc::new(TurnPlace { number: self.turns, link, parent_id }),
            span,
            prompt: prompt.clone(),
            handed_on: parent.filter(|_| is_delegated),
            is_headless,
            idle_ms: 0,
            pause: None,
        });
        prompt.into_iter().for_each(|prompt| self.tell(Fact::Prompted(prompt)));
    }

    fn end_turn(&mut self, outcome: TurnOutcome) {
        self.end_pause();
        self.calls.clear();
        self.compacting_since = None;
        let Some(mut turn) = self.turn.take() else { return };
        if let SpanWork::Turn { reason, .. } = &mut turn.span.work {
            *reason = Some(outcome.reason);
        }
        self.next_parent = turn.handed_on;
        let active_ms = (self.now_ms - turn.span.start_ms - turn.idle_ms).max(0);
        let detail = Detail::Turn { prompt: turn.prompt, active_ms, is_headless: turn.is_headless };
        self.end(Open(turn.span, Some(turn.place)), detail);
    }

    fn end_pause(&mut self) {
        if let Some(pause) = self.turn.as_mut().and_then(|turn| turn.pause.take()) {
            self.end(pause, Detail::None);
        }
    }

    fn take_reply(&mut self, exchange: Exchanged, reply: ModelReply) {
        self.model.clone_from(&exchange.model);
        let text = reply.text();
        self.expect_calls(&reply);
        let work = RequestWork {
            request_id: reply.request_id,
            stop_reason: Some(reply.stop_reason),
            ..request_work(exchange.model, Purpose::Conversation)
        };
        let mut span = match &exchange.sent {
            Some(sent) => self.request(sent, work),
            None => self.begin(SpanKey::Event(self.seq), None, SpanWork::Request(work.into())).0,
        };
        if let SpanWork::Request(work) = &mut span.work {
            work.fast = reply.is_fast;
        }
        let detail = Detail::Reply { text, has_calls: !self.calls.is_empty() };
        self.end_request(span, Some(reply.usage), detail);
    }

    /// Tells of the request's retries, and returns its own span.
    fn request(&mut self, sent: &Sent, work: RequestWork) -> TraceSpan {
        let (attempts, fast) = (Some(sent.attempts()), sent.dials.is_fast);
        let (first_token_ms, effort) = (sent.first_token_ms, sent.level);
        let served_by = Some(sent.served_by.clone());
        let work = RequestWork { attempts, first_token_ms, effort, fast, served_by, ..work };
        let key = SpanKey::Request(sent.after_seq, sent.at_ms);
        self.ended_request = Some((sent.after_seq, sent.at_ms));
        for retry in &sent.retries {
            let work = SpanWork::Retry { attempt: retry.attempt, cause: retry.cause.clone() };
            let own = SpanKey::Retry(sent.after_seq, sent.at_ms, retry.attempt);
            let mut open = self.begin(own, Some(key), work);
            (open.0.start_ms, open.0.end_ms) =
                (retry.start_ms, Some(retry.end_ms.min(self.now_ms)));
            self.end(open, Detail::None);
        }
        TraceSpan {
            start_ms: sent.at_ms,
            ..self.begin(key, None, SpanWork::Request(work.into())).0
        }
    }

    fn end_request(&mut self, mut span: TraceSpan, usage: Option<Usage>, detail: Detail) {
        if let SpanWork::Request(work) = &mut span.work {
            work.seq = Some(self.seq);
        }
        self.end(Open(TraceSpan { usage, ..span }, self.place()), detail);
    }

    fn tell_compaction(&mut self, trigger: CompactionTrigger, tokens: Result<(u64, u64), String>) {
        let duration_ms = self.compacting_since.take().map_or(0, |since| self.now_ms - since);
        self.tell(Fact::Compacted { trigger, tokens, duration_ms });
    }

    /// A span that starts now. With no parent, it is the turn's own child.
    fn begin(&self, key: SpanKey<'_>, parent: Option<SpanKey<'_>>, work: SpanWork) -> Open {
        let turns_id = || Some(self.turn.as_ref()?.span.span_id.clone());
        let span = TraceSpan {
            span_id: key.id(&self.id),
            parent_id: parent.map(|parent| parent.id(&self.id)).or_else(turns_id),
            session_id: self.id.clone(),
            start_ms: self.now_ms,
            end_ms: None,
            usage: None,
            work,
        };
        Open(span, self.place())
    }

    /// Ends it now, unless it has its end already.
    fn end(&mut self, Open(mut span, turn): Open, detail: Detail) {
        // The clock may have been set back.
        span.end_ms = Some(span.end_ms.unwrap_or(self.now_ms).max(span.start_ms));
        let (time_ms, prompt_id) = (self.now_ms, self.prompt_id.clone());
        let fact = Fact::Span(span.into(), detail);
        self.moments.push(Moment { time_ms, prompt_id, turn, fact });
    }

    fn tell(&mut self, fact: Fact) {
        let (time_ms, prompt_id) = (self.now_ms, self.prompt_id.clone());
        self.moments.push(Moment { time_ms, prompt_id, turn: self.place(), fact });
    }

    fn place(&self) -> Option<Arc<TurnPlace>> {
        self.turn.as_ref().map(|turn| Arc::clone(&turn.place))
    }
}

fn request_work(model: String, purpose: Purpose) -> RequestWork {
    RequestWork {
        seq: None,
        model,
        served_by: None,
        purpose,
        request_id: None,
        stop_reason: None,
        error: None,
        attempts: None,
        first_token_ms: None,
        effort: None,
        fast: false,
    }
}
