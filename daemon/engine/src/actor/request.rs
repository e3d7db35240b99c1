//! The model's half of the loop: preparing a request, following its stream, and taking its end.

use std::sync::Arc;

use clauded_model::{
    ModelError, ModelReply, Patience, Prefix, Progress, ReplyPart, Request, Tuning,
};
use clauded_proto::{
    CallId, CompactionTrigger, Env, EpochReason, ErrorCode, PermissionMode, ReplyBlock,
    RequestCause, RequestStatus, Spend, TurnEnd, Usage,
};
use clauded_store::Blob;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::compacting::CompactionEnd;
use super::{Actor, Launch};
use crate::EngineError;
use crate::briefing::{Brief, Briefing, Unbriefed};
use crate::context::date_note;
use crate::fleet::Delay;
use crate::judge::Finding;
use crate::log::needed_blob;
use crate::log::record::{Ending, Epoch, Exchanged, Record};
use crate::log::sent::{Dials, Sent};
use crate::notes::Note;
use crate::now_ms;
use crate::permissions::Permissions;
use crate::side_call::SideLine;
use crate::tuning::tuning;
use crate::window::Limits;

const OUTPUT_TOKENS: u32 = 32_000;
/// After a reply was cut off.
const RAISED_OUTPUT_TOKENS: u32 = 64_000;
const LEAST_OUTPUT_TOKENS: u64 = 256;
const QUEUED_PROGRESS: usize = 32;

/// Dropping it abandons the work.
pub(super) enum Exchange {
    Preparing(AbortOnDropHandle<Prepared>),
    Streaming(Box<Stream>),
    Consulting(AbortOnDropHandle<crate::mcp::consulting::Consulted>),
    Judging(CallId, AbortOnDropHandle<Finding>),
    Weighing(AbortOnDropHandle<super::goal::Weighed>),
    Compacting(CompactionTrigger, AbortOnDropHandle<CompactionEnd>),
}

pub(super) struct Stream {
    task: AbortOnDropHandle<Result<ModelReply, ModelError>>,
    progress: mpsc::Receiver<Progress>,
    cause: RequestCause,
    window: u64,
    tuning: Tuning,
    began: Instant,
    pub(super) sent: Sent,
    /// What the attempt has cost so far, in case it is interrupted.
    usage: Usage,
    /// Whether every call of this attempt so far has started early, so that the next one may.
    starts_early: bool,
    /// Clients get its text only once it is stored, since a hook may replace it.
    holds_text: bool,
    /// Has a request that is held up sent again now.
    hurry: Arc<Notify>,
    delay: Option<Delay>,
}

/// What a request needs that takes time to get.
/// It holds `None` if the daemon no longer has the key.
pub(super) type Prepared = Result<Option<Box<(SideLine, Briefing)>>, EngineError>;

pub(super) enum News {
    Prepared(Prepared),
    Consulted(crate::mcp::consulting::Consulted),
    Progress(Progress),
    Ended(Result<ModelReply, ModelError>),
    Judged(Finding),
    Weighed(super::goal::Weighed),
    Compacted(Box<CompactionEnd>),
    Panicked,
}

/// Never returns while there is no exchange.
pub(super) async fn next_news(exchange: &mut Option<Exchange>) -> News {
    match exchange {
        None => std::future::pending().await,
        Some(Exchange::Preparing(task)) => task.await.map_or(News::Panicked, News::Prepared),
        Some(Exchange::Consulting(task)) => task.await.map_or(News::Panicked, News::Consulted),
        Some(Exchange::Judging(_, task)) => task.await.map_or(News::Panicked, News::Judged),
        Some(Exchange::Weighing(task)) => task.await.map_or(News::Panicked, News::Weighed),
        Some(Exchange::Compacting(_, task)) => {
            task.await.map_or(News::Panicked, |end| News::Compacted(end.into()))
        }
        Some(Exchange::Streaming(stream)) => match stream.progress.recv().await {
            Some(progress) => News::Progress(progress),
            None => (&mut stream.task).await.map_or(News::Panicked, News::Ended),
        },
    }
}

impl Actor {
    /// Appends what the request needs and plans its launch, or first starts what must come before
    /// it. Returns whether the turn has ended instead.
    pub(super) async fn plan_request(&mut self, cause: RequestCause) -> bool {
        let Some(permissions) = self.permissions_or_pause() else { return false };
        if self.is_goal_too_dear() || self.is_step_too_dear() {
            return true;
        }
        if self.waits_for_runs_budget() || self.fire_before_request(&permissions, cause) {
            return false;
        }
        let state = self.log.state();
        let model = self.engine.model_now(state, &permissions.settings);
        // The server may yet name a price, and this is checked again once it was asked.
        let must_ask = self.engine.must_ask_about(&state.env.access, &model);
        let is_priced = must_ask || self.traits(&model).is_priced();
        if let Some(Err(error)) =
            self.engine.allowance(&self.log).map(|left| left.check(&model, is_priced, 0.0))
        {
            self.endpoint = None;
            self.fail_turn(TurnEnd::MaxBudget, error);
            return true;
        }
        self.note_lost_variables();
        self.follow_servers(&permissions);
        if self.consult_about_prompt(&permissions) {
            return false;
        }
        let state = self.log.state();
        // Most steps have nothing to be briefed on, and skip the preparation.
        let is_routine = state.conversation.unbriefed == Unbriefed::default() && !must_ask;
        let ready = || is_routine.then(|| self.engine.ready_endpoint(&state.env.access, &model));
        // The model may have changed while its endpoint was being prepared.
        let prepared = self.endpoint.take().filter(|(prepared_for, _)| *prepared_for == model);
        let endpoint = prepared.map(|(_, endpoint)| endpoint).or_else(|| ready().flatten());
        let Some(endpoint) = endpoint.filter(|_| state.conversation.epoch.is_some()) else {
            self.prepare(&permissions);
            return false;
        };
        self.follow_model(&permissions);
        self.follow_loaded_tools();
        if cause != RequestCause::PausedReply {
            self.follow_served_tools(&permissions).await;
            self.tell_about_servers(&permissions, &model);
        }
        if !self.make_room(&permissions).await {
            return self.exchange.is_none();
        }
        if cause != RequestCause::PausedReply {
            self.tell_notes(false);
        }
        self.endpoint = Some((model, endpoint));
        self.launches.push(Launch::Request(cause));
        false
    }

    /// Starts an epoch if the next request is for another model, endpoint or set-up than the last.
    pub(super) fn follow_model(&mut self, permissions: &Permissions) {
        let model = self.engine.model_now(self.log.state(), &permissions.settings);
        let state = self.log.state();
        let route = self.engine.route(&state.env.access, &model);
        let differs =
            |old: &Epoch| old.model != model || (old.route != route && !old.route.is_empty());
        if state.conversation.epoch.as_ref().is_some_and(differs) {
            self.start_epoch(EpochReason::ModelSwitch, model);
        }
        self.follow_shape();
    }

    /// Tells the model what has happened since its last request.
    pub(super) fn tell_notes(&mut self, with_date: bool) {
        let state = self.log.state();
        if state.conversation.epoch.is_none() {
            return;
        }
        let date = with_date.then(|| date_note(&self.env));
        let date = date.filter(|date| state.conversation.date_note.as_ref() != Some(&date.text));
        // Between turns the mode is not known yet, as the next prompt may bring its own.
        let is_planning = state.mode() == PermissionMode::Plan;
        let is_news = state.turn.is_some() && is_planning != state.conversation.is_planning;
        let mode = is_news.then(|| state.setup.plan_note(is_planning));
        let found = self.permissions.as_ref().filter(|_| state.turn.is_some());
        let found = found.and_then(|rules| self.engine.diagnostics_note(self.log.id(), rules));
        self.tell(state.notes.iter().cloned().chain(date).chain(mode).chain(found).collect());
    }

    /// The conversation's next request, but for the bytes of its media.
    pub(super) async fn bare_request(
        &mut self,
        permissions: &Permissions,
    ) -> Result<Request, EngineError> {
        let state = self.log.state();
        let epoch = state
            .conversation
            .epoch
            .as_ref()
            .ok_or_else(|| EngineError::invalid("the conversation has not begun"))?;
        let prefix = match &self.prefix {
            Some((id, prefix)) if *id == epoch.prefix => prefix.clone(),
            _ => self.engine.prefixes.shared(Prefix::from_bytes(
                needed_blob(&self.engine.store, self.log.id(), &epoch.prefix).await?,
            )),
        };
        self.prefix = Some((epoch.prefix.clone(), prefix.clone()));
        let (access, traits) = (&state.env.access, self.traits(&epoch.model));
        let was_cut = state.turn.as_ref().is_some_and(|turn| turn.was_cut);
        let wanted =
            number(&self.env, "CLAUDE_CODE_MAX_OUTPUT_TOKENS").filter(|tokens| *tokens > 0);
        let mut max_tokens =
            traits.output_limit(wanted, if was_cut { RAISED_OUTPUT_TOKENS } else { OUTPUT_TOKENS });
        // These servers refuse a limit that the window could not hold, and our count may be low.
        if self.engine.place(access, &epoch.model).1.is_openai() {
            let named = state.named_windows.get(&epoch.model).copied();
            let window = traits.window.min(named.unwrap_or(u64::MAX));
            let room = window.saturating_sub(state.conversation.tokens()) * 2 / 3;
            max_tokens = u64::from(max_tokens).min(room.max(LEAST_OUTPUT_TOKENS)) as u32;
        }
        let dials = Dials::new(
            self.engine.name_to_send(access, permissions, &epoch.model),
            max_tokens,
            traits.form(),
            tuning(state, &epoch.model, &traits, &permissions.settings, &self.env),
        );
        Ok(self.engine.request_from(state, &epoch.model, prefix, &dials))
    }

    pub(super) async fn launch_request(&mut self, cause: RequestCause) -> Result<(), EngineError> {
        let (Some((model, endpoint)), Some(permissions)) =
            (self.endpoint.take(), self.permissions.clone())
        else {
            return Ok(());
        };
        let (engine, mut request) =
            (Arc::clone(&self.engine), self.bare_request(&permissions).await?);
        engine.add_media(self.log.id(), &mut request).await?;
        let served_by = engine.served_by(&endpoint, &model, &request.model);
        let sent = Sent::new(self.log.state().session.last_seq, now_ms(), &request, served_by);
        self.start_asides(&permissions, &request, cause);
        request.traceparent = self.traceparent_for_model(&endpoint.base_url, &sent);
        let Some(turn) = &self.log.state().turn else { return Ok(()) };
        let (window, tuning) = (self.limits(&permissions).window, request.tuning);
        let config = &engine.config.model;
        let patience = Patience {
            max_retries: crate::tuning::max_retries(&self.env, config.max_retries),
            first_delay: config.retry_delay,
            stream_idle: config.stream_idle,
            waits_for_network: !turn.options.headless,
            has_fallback: self.fallback_model().is_some(),
            interactive: !turn.options.headless && self.feed.is_watched(),
        };

        let caller = engine.caller(self.log.id(), &self.env);
        let (sender, progress) = mpsc::channel(QUEUED_PROGRESS);
        let hurry = Arc::<Notify>::default();
        let hurried = Arc::clone(&hurry);
        let work = async move {
            engine
                .provider
                .complete(&endpoint, &caller, &request, patience, &sender, &hurried)
                .await
        };
        self.exchange = Some(Exchange::Streaming(Box::new(Stream {
            task: AbortOnDropHandle::new(tokio::spawn(work.in_current_span())),
            progress,
            cause,
            window,
            tuning,
            began: Instant::now(),
            sent,
            usage: Usage::ZERO,
            starts_early: true,
            holds_text: self.holds_text_back(&permissions),
            hurry,
            delay: None,
        })));
        Ok(())
    }

    pub(super) fn take_news(&mut self, news: News) {
        match (news, self.exchange.take()) {
            (News::Progress(progress), Some(Exchange::Streaming(mut stream))) => {
                self.take_progress(progress, &mut stream);
                self.exchange = Some(Exchange::Streaming(stream));
            }
            (News::Ended(Ok(reply)), Some(Exchange::Streaming(stream))) => {
                self.append_reply(reply, &stream);
            }
            (News::Ended(Err(error)), Some(Exchange::Streaming(stream))) => {
                self.discard_early_calls();
                self.append_unanswered(&stream, Some(error.to_string()));
                self.take_failure(&error, stream.cause, stream.window);
            }
            (News::Judged(finding), Some(Exchange::Judging(call_id, _))) => {
                self.take_finding(call_id, finding)
            }
            (News::Compacted(end), Some(Exchange::Compacting(trigger, _))) => {
                self.take_compaction(trigger, *end)
            }
            (News::Weighed(weighed), _) => self.take_weighed(weighed),
            (News::Consulted(consulted), _) => self.take_consulted(consulted),
            (News::Prepared(prepared), _) => self.take_prepared(prepared),
            _ => self.stop_turn(Ending::panicked()),
        }
    }

    /// Ends the request. The text that the user has already seen is kept.
    pub(super) fn abandon_exchange(&mut self) {
        self.endpoint = None;
        let Some(Exchange::Streaming(stream)) = self.exchange.take() else { return };
        let live = self.feed.live();
        let texts = live.blocks.iter().filter_map(|live| match &live.block {
            ReplyBlock::Text { block_id, text } => Some(ReplyPart::text(block_id.clone(), text)),
            _ => None,
        });
        let reply = ModelReply {
            request_id: live.request_id.clone(),
            parts: texts.filter(|part| !part.is_blank()).collect(),
            stop_reason: "interrupted".into(),
            usage: stream.usage,
            ..ModelReply::default()
        };
        drop(live);
        if !reply.parts.is_empty() || reply.usage.total_tokens() > 0 {
            self.append_reply(reply, &stream);
        } else {
            self.append_unanswered(&stream, None);
        }
    }

    fn append_unanswered(&mut self, stream: &Stream, error: Option<String>) {
        let (model, sent) = (self.epoch_model().to_owned(), Box::new(stream.sent.clone()));
        self.log.append(Record::Unanswered { model, sent, error });
    }

    /// Finding the key may run a helper program, so it is done beside the actor.
    pub(crate) fn side_line(
        &self,
        permissions: &Arc<Permissions>,
    ) -> impl Future<Output = Result<Option<SideLine>, EngineError>> + use<> {
        let (engine, permissions, env) =
            (Arc::clone(&self.engine), Arc::clone(permissions), Arc::clone(&self.env));
        let (id, state) = (self.log.id().clone(), self.log.state());
        let access = state.env.access.clone();
        let (model, allowance) =
            (engine.model_now(state, &permissions.settings), engine.allowance(&self.log));
        async move {
            let endpoint =
                engine.endpoint(&id, &access, &model, &env, &permissions.settings).await?;
            Ok(endpoint.map(|endpoint| SideLine {
                caller: engine.caller(&id, &env),
                session: id,
                access,
                engine,
                endpoint,
                permissions,
                model,
                allowance,
                is_patient: false,
                spent: Vec::new(),
            }))
        }
    }

    pub(super) fn append_spent(&mut self, spent: Vec<Spend>) {
        for spend in spent {
            self.log.append(Record::Spent(spend));
        }
    }

    pub(super) fn brief(&self) -> Brief {
        let state = self.log.state();
        Brief {
            session: self.log.id().clone(),
            cwd: state.session.cwd.clone(),
            shell_cwd: state.shell_cwd.clone(),
            setup: state.setup.clone(),
            mode: state.mode(),
            env: Arc::clone(&self.env),
            window: self.permissions.as_ref().map_or(0, |known| self.limits(known).window),
            ultracode: self.permissions.as_ref().and_then(|known| {
                let settings = &known.settings;
                let has_tool = state.setup.offers(crate::workflows::tool::NAME)
                    && crate::workflows::is_on(settings, &self.env);
                let effort = crate::tuning::wanted_effort(state, settings, &self.env);
                has_tool.then_some(effort == clauded_proto::Effort::Ultracode)
            }),
            is_opening: state.conversation.epoch.is_none(),
            unbriefed: state.conversation.unbriefed.clone(),
            known: Arc::clone(&state.conversation.known),
            seen_files: Arc::clone(&state.conversation.seen_files),
            instruction_problems: Arc::clone(&state.instruction_problems),
        }
    }

    fn prepare(&mut self, permissions: &Arc<Permissions>) {
        let (mut brief, line) = (self.brief(), self.side_line(permissions));
        let work = async move {
            let Some(mut line) = line.await? else { return Ok(None) };
            line.engine
                .ask_about(&line.access, &line.model, &line.endpoint, &line.caller.env)
                .await;
            // What it may hold depends on a window that may only now be known.
            brief.window = brief.window.min(line.traits(&line.model).window);
            let briefing = brief.gather(&mut line).await;
            Ok(Some(Box::new((line, briefing))))
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        self.exchange = Some(Exchange::Preparing(task));
    }

    fn take_prepared(&mut self, prepared: Prepared) {
        let (line, Briefing { notes, problems }) = match prepared {
            Ok(Some(prepared)) => *prepared,
            Ok(None) => return self.pause_for_key(),
            Err(error) if error.0.code == ErrorCode::MissingKey => {
                return self.fail_turn(TurnEnd::AuthError, error.to_string());
            }
            Err(error) => return self.fail_turn(TurnEnd::ModelError, error.to_string()),
        };
        self.endpoint = Some((line.model.clone(), line.endpoint));
        self.append_spent(line.spent);
        for text in problems {
            self.log.append(Record::Notice { text });
        }
        self.tell(notes);
        if self.log.state().conversation.epoch.is_some() {
            return;
        }
        self.tell(vec![date_note(&self.env)]);
        self.follow_servers(&line.permissions);
        self.tell_about_servers(&line.permissions, &line.model);
        self.start_epoch(EpochReason::Start, line.model);
    }

    fn take_progress(&mut self, progress: Progress, stream: &mut Stream) {
        stream.sent.follow(&progress);
        match progress {
            Progress::Status(status) => {
                let session = &self.log.state().session;
                Delay::follow(&mut stream.delay, &self.engine, session, &status, &stream.hurry);
                if matches!(status, RequestStatus::Retrying { .. }) {
                    self.discard_early_calls();
                    (stream.usage, stream.starts_early) = (Usage::ZERO, true);
                    self.feed.change(|live| live.end_request());
                }
                self.feed.change(|live| live.status = Some(status));
            }
            Progress::Started { request_id, usage } => {
                stream.usage = usage;
                self.feed.change(|live| live.request_id = request_id);
            }
            Progress::Text { .. } if stream.holds_text => {}
            // No call may start early either, as the turn will wait for the hooks.
            Progress::Block(part) if stream.holds_text && part.kind() != "thinking" => {}
            Progress::Text { id, text } => self.feed.change(|live| {
                live.extend_block(id.clone(), ReplyBlock::Text { block_id: id, text });
            }),
            Progress::Thinking { id, text } => self.feed.change(|live| {
                live.extend_block(id.clone(), ReplyBlock::Thinking { block_id: id, text });
            }),
            Progress::Block(part) => {
                if part.tool_use().is_some() && stream.starts_early {
                    stream.starts_early = self.start_early(&part);
                }
                match part.view() {
                    ReplyBlock::Other => {}
                    block => self.feed.change(|live| live.finish_block(part.id, block)),
                }
            }
        }
    }

    fn append_reply(&mut self, mut reply: ModelReply, stream: &Stream) {
        let conversation = &self.log.state().conversation;
        let model = self.epoch_model().to_owned();
        let traits = self.traits(&model);
        reply.usage = traits.priced(reply.usage, reply.is_fast);
        let input_cost_usd =
            traits.priced(Usage { output_tokens: 0, ..reply.usage }, reply.is_fast).cost_usd;
        let duration_ms = stream.began.elapsed().as_millis() as u64;
        let tuning = if stream.tuning == Tuning::PLAIN {
            String::new()
        } else {
            format!("{:?}", stream.tuning)
        };
        let cache_miss =
            conversation.gauge.cache_miss(&reply.usage, &tuning, now_ms() - duration_ms as i64);
        let (cause, window, before) =
            (stream.cause, stream.window, self.log.state().session.context_tokens);
        let (limits, after) = (Limits::new(window), reply.usage.total_tokens());
        let sent = Some(Box::new(stream.sent.clone()));
        let exchange = Exchanged {
            model,
            cause,
            duration_ms,
            window,
            input_cost_usd,
            tuning,
            cache_miss,
            sent,
            awaits_display: stream.holds_text
                && reply.parts.iter().any(|part| part.kind() == "text" && !part.is_blank()),
        };
        self.log.append(Record::Replied { exchange, reply });
        if before < limits.warn_at && (limits.warn_at..limits.compact_at).contains(&after) {
            let text = format!(
                "The context window is {}% full. /context shows why, and /compact makes room now.",
                after * 100 / window
            );
            self.log.append(Record::Notice { text });
        }
        self.discard_early_calls();
    }

    /// For a change that the fold can repeat, and that so needs no copy of the history.
    pub(super) fn start_epoch(&mut self, reason: EpochReason, model: String) {
        let epoch = self.new_epoch(model);
        self.log.append(Record::EpochStarted { reason, epoch, snapshot: None });
    }

    pub(super) fn new_epoch(&mut self, model: String) -> Epoch {
        // One prompt's deny rules must not hide a tool from those that follow it.
        let setup = &self.log.state().setup;
        let prefix = self.engine.prefix(
            setup,
            self.read_permissions(setup).ok().as_ref(),
            &self.env,
            self.extras(&model),
        );
        let (prefix, made_from) = (self.engine.prefixes.shared(prefix), Some(setup.prefix_key()));
        let prefix_tokens = prefix.bytes().len() as u64 / 4;
        let id = self.log.attach(Blob::new(prefix.bytes().clone()));
        self.prefix = Some((id.clone(), prefix));
        let route = self.engine.route(&self.log.state().env.access, &model);
        Epoch { model, route, prefix: id, prefix_tokens, made_from }
    }

    /// For use between requests, when no call is open.
    pub(super) fn fail_turn(&mut self, reason: TurnEnd, error: String) {
        self.log.complete_turn(Ending::failed(reason, error));
    }

    fn tell(&mut self, notes: Vec<Note>) {
        for note in notes {
            self.fire_instructions_loaded(&note, false);
            self.log.append(Record::Told(note));
        }
    }
}

fn number(env: &Env, name: &str) -> Option<u32> {
    env.get(name)?.trim().parse().ok()
}
