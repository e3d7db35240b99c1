//! The model's half of the loop: preparing a request, following its stream, and taking its end.

use std::collections::HashMap;
use std::sync::Arc;

use clauded_model::{
    ErrorKind, MediaScope, ModelError, ModelReply, Patience, Prefix, Progress, ReplyPart, Request,
};
use clauded_proto::{
    CallId, EpochReason, Pause, PauseCause, PermissionMode, ReplyBlock, RequestCause,
    RequestStatus, Spend, TurnEnd, Usage,
};
use clauded_store::Blob;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Actor, Launch};
use crate::EngineError;
use crate::briefing::{Brief, Briefing, Unbriefed};
use crate::context::date_note;
use crate::judge::Finding;
use crate::log::record::{Ending, Epoch, Record};
use crate::log::{State, needed_blob};
use crate::notes::{self, Note};
use crate::permissions::Permissions;
use crate::side_call::SideLine;

const OUTPUT_TOKENS: u32 = 32_000;
/// After a reply was cut off.
const RAISED_OUTPUT_TOKENS: u32 = 64_000;
const QUEUED_PROGRESS: usize = 32;

/// Dropping it abandons the work.
pub(super) enum Exchange {
    Preparing(AbortOnDropHandle<Prepared>),
    Streaming(Box<Stream>),
    Judging(CallId, AbortOnDropHandle<Finding>),
}

pub(super) struct Stream {
    task: AbortOnDropHandle<Result<ModelReply, ModelError>>,
    progress: mpsc::Receiver<Progress>,
    cause: RequestCause,
    began: Instant,
    /// What the attempt has cost so far, in case it is interrupted.
    usage: Usage,
    /// Whether every call of this attempt so far has started early, so that the next one may.
    starts_early: bool,
}

/// What a request needs that takes time to get.
/// It holds `None` if the daemon no longer has the key.
pub(super) type Prepared = Result<Option<(SideLine, Briefing)>, EngineError>;

pub(super) enum News {
    Prepared(Prepared),
    Progress(Progress),
    Ended(Result<ModelReply, ModelError>),
    Judged(Finding),
    Panicked,
}

/// Never returns while there is no exchange.
pub(super) async fn next_news(exchange: &mut Option<Exchange>) -> News {
    match exchange {
        None => std::future::pending().await,
        Some(Exchange::Preparing(task)) => task.await.map_or(News::Panicked, News::Prepared),
        Some(Exchange::Judging(_, task)) => task.await.map_or(News::Panicked, News::Judged),
        Some(Exchange::Streaming(stream)) => match stream.progress.recv().await {
            Some(progress) => News::Progress(progress),
            None => (&mut stream.task).await.map_or(News::Panicked, News::Ended),
        },
    }
}

impl Actor {
    /// Appends what the request needs and plans its launch, or first starts to prepare it.
    pub(super) fn plan_request(&mut self, cause: RequestCause) {
        let Some(permissions) = self.permissions_or_pause() else { return };
        self.note_lost_variables();
        let state = self.log.state();
        // Most steps have nothing to be briefed on, and skip the preparation.
        let is_routine = state.conversation.unbriefed == Unbriefed::default();
        let ready = || is_routine.then(|| self.engine.ready_endpoint(&state.env.access)).flatten();
        let endpoint = self.endpoint.take().or_else(ready);
        let (Some(endpoint), Some(epoch), Some(turn)) =
            (endpoint, &state.conversation.epoch, &state.turn)
        else {
            return self.prepare(&permissions);
        };
        if epoch.model != turn.model {
            self.start_epoch(EpochReason::ModelSwitch, turn.model.clone(), |_| {});
        }
        if cause != RequestCause::PausedReply {
            self.tell_notes(false);
        }
        self.endpoint = Some(endpoint);
        self.launches.push(Launch::Request(cause));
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
        let mode = is_news.then(|| notes::plan_mode(is_planning));
        self.tell(state.notes.iter().cloned().chain(date).chain(mode).collect());
    }

    pub(super) async fn launch_request(&mut self, cause: RequestCause) -> Result<(), EngineError> {
        let (engine, state) = (Arc::clone(&self.engine), self.log.state());
        let (Some(endpoint), Some(epoch), Some(turn)) =
            (self.endpoint.take(), &state.conversation.epoch, &state.turn)
        else {
            return Ok(());
        };
        let prefix = match &self.prefix {
            Some((id, prefix)) if *id == epoch.prefix => prefix.clone(),
            _ => {
                Prefix::from_bytes(needed_blob(&engine.store, self.log.id(), &epoch.prefix).await?)
            }
        };
        self.prefix = Some((epoch.prefix.clone(), prefix.clone()));
        let history = Arc::clone(&state.conversation.history);
        let mut media = HashMap::new();
        for id in history.media().map(|media| media.blob_id.clone()).collect::<Vec<_>>() {
            media.insert(id.clone(), needed_blob(&engine.store, self.log.id(), &id).await?);
        }

        let number = |name| self.env.get(name).and_then(|value| value.trim().parse::<u32>().ok());
        let traits = engine.catalog.traits(&epoch.model);
        let usual = if turn.was_cut { RAISED_OUTPUT_TOKENS } else { OUTPUT_TOKENS };
        let wanted = number("CLAUDE_CODE_MAX_OUTPUT_TOKENS").filter(|tokens| *tokens > 0);
        let max_tokens = traits.output_limit(wanted, usual);
        let model =
            self.permissions.as_ref().map_or(epoch.model.clone(), |p| p.name_to_send(&epoch.model));
        let request = Request { model, traits, max_tokens, prefix, history, media };
        let config = &engine.config.model;
        let patience = Patience {
            max_retries: number("CLAUDE_CODE_MAX_RETRIES").unwrap_or(config.max_retries),
            first_delay: config.retry_delay,
            stream_idle: config.stream_idle,
            waits_for_network: !turn.options.headless,
            has_fallback: self.fallback_model().is_some(),
            interactive: !turn.options.headless && self.feed.is_watched(),
        };

        let (sender, progress) = mpsc::channel(QUEUED_PROGRESS);
        let work =
            async move { engine.provider.complete(&endpoint, &request, patience, &sender).await };
        self.exchange = Some(Exchange::Streaming(Box::new(Stream {
            task: AbortOnDropHandle::new(tokio::spawn(work.in_current_span())),
            progress,
            cause,
            began: Instant::now(),
            usage: Usage::ZERO,
            starts_early: true,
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
                self.take_failure(&error, stream.cause);
            }
            (News::Judged(finding), Some(Exchange::Judging(call_id, _))) => {
                self.take_finding(call_id, finding)
            }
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
        }
    }

    /// Finding the key may run a helper program, so it is done beside the actor.
    pub(super) fn side_line(
        &self,
        permissions: &Arc<Permissions>,
    ) -> impl Future<Output = Result<Option<SideLine>, EngineError>> + use<> {
        let (engine, permissions, env) =
            (Arc::clone(&self.engine), Arc::clone(permissions), Arc::clone(&self.env));
        let (id, state) = (self.log.id().clone(), self.log.state());
        let access = state.env.access.clone();
        let model = state.turn.as_ref().map_or(&state.session.model, |turn| &turn.model).clone();
        async move {
            let endpoint = engine.endpoint(&id, &access, &env, &permissions.settings).await?;
            Ok(endpoint.map(|endpoint| SideLine {
                engine,
                endpoint,
                permissions,
                model,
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
            setup: state.setup.clone(),
            mode: state.mode(),
            env: Arc::clone(&self.env),
            is_opening: state.conversation.epoch.is_none(),
            unbriefed: state.conversation.unbriefed.clone(),
            known: Arc::clone(&state.conversation.known),
            seen_files: Arc::clone(&state.conversation.seen_files),
        }
    }

    fn prepare(&mut self, permissions: &Arc<Permissions>) {
        let (brief, line) = (self.brief(), self.side_line(permissions));
        let work = async move {
            let Some(mut line) = line.await? else { return Ok(None) };
            let briefing = brief.gather(&mut line).await;
            Ok(Some((line, briefing)))
        };
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        self.exchange = Some(Exchange::Preparing(task));
    }

    fn take_prepared(&mut self, prepared: Prepared) {
        let (line, Briefing { notes, problems }) = match prepared {
            Ok(Some(prepared)) => prepared,
            Ok(None) => {
                let message = self.log.state().env.access.missing_key().to_string();
                self.log
                    .append(Record::TurnPaused(Pause { cause: PauseCause::KeyNeeded, message }));
                return;
            }
            Err(error) => return self.fail_turn(TurnEnd::AuthError, error.to_string()),
        };
        self.endpoint = Some(line.endpoint);
        self.append_spent(line.spent);
        for text in problems {
            self.log.append(Record::Notice { text });
        }
        self.tell(notes);
        if self.log.state().conversation.epoch.is_some() {
            return;
        }
        self.tell(vec![date_note(&self.env)]);
        let model =
            self.log.state().turn.as_ref().map(|turn| turn.model.clone()).unwrap_or_default();
        let epoch = self.new_epoch(model);
        self.log.append(Record::EpochStarted { reason: EpochReason::Start, epoch, snapshot: None });
    }

    fn take_progress(&mut self, progress: Progress, stream: &mut Stream) {
        match progress {
            Progress::Status(status) => {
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
        let epoch = self.log.state().conversation.epoch.as_ref();
        let model = epoch.map(|epoch| epoch.model.clone()).unwrap_or_default();
        reply.usage = self.engine.catalog.traits(&model).priced(reply.usage);
        let duration_ms = stream.began.elapsed().as_millis() as u64;
        self.log.append(Record::Replied { model, cause: stream.cause, duration_ms, reply });
        self.discard_early_calls();
    }

    /// Repairs the history or changes the model where that can help, and else ends the turn.
    fn take_failure(&mut self, error: &ModelError, cause: RequestCause) {
        let state = self.log.state();
        let model = state.turn.as_ref().map(|turn| turn.model.clone()).unwrap_or_default();
        let host = state.env.access.base_url.host().to_owned();
        let was_repaired = cause == RequestCause::RepairedHistory;
        let mut history = Arc::clone(&state.conversation.history);
        let mut remove = |scope| Arc::make_mut(&mut history).remove_media(scope);
        let removed = match error.kind {
            ErrorKind::TooMuchMedia => match remove(MediaScope::Older) {
                0 => remove(MediaScope::Newest),
                removed => removed,
            },
            ErrorKind::BadMedia if was_repaired => {
                remove(MediaScope::Older) + remove(MediaScope::Newest)
            }
            ErrorKind::BadMedia => remove(MediaScope::Newest),
            _ => 0,
        };

        let (reason, text) = match (error.kind, self.fallback_model()) {
            _ if removed > 0 => (
                EpochReason::MediaRemoved,
                format!(
                    "{host} refused the request ({error}). Images and documents removed from the conversation: {removed}."
                ),
            ),
            (ErrorKind::ThinkingRejected, _) if Arc::make_mut(&mut history).remove_thinking() => {
                return self.repair(EpochReason::ThinkingRejected, model, history);
            }
            (ErrorKind::Overloaded, Some(fallback)) => {
                let text = format!("{model} is overloaded, so {fallback} finishes this turn.");
                self.log.append(Record::Notice { text });
                return self.start_epoch(EpochReason::Fallback, fallback, |_| {});
            }
            (kind, _) => {
                if kind == ErrorKind::KeyRefused {
                    self.engine.keys.forget_helper_key(&self.log.state().env.access);
                }
                let (reason, advice) = advice_on(kind, was_repaired);
                return self
                    .fail_turn(reason, format!("the request to {host} failed: {error}. {advice}"));
            }
        };
        self.log.append(Record::Notice { text });
        self.repair(reason, model, history);
    }

    fn repair(&mut self, reason: EpochReason, model: String, history: Arc<clauded_model::History>) {
        self.start_epoch(reason, model, |state| {
            state.conversation.history = history;
            if let Some(turn) = &mut state.turn {
                turn.owed = Some(RequestCause::RepairedHistory);
            }
        });
    }

    /// Changes the prefix, and drops the thinking that was bound to the old one.
    fn start_epoch(&mut self, reason: EpochReason, model: String, change: impl FnOnce(&mut State)) {
        let epoch = self.new_epoch(model);
        self.log.append_snapshot(
            |state| {
                change(state);
                state.conversation.history_mut().remove_thinking();
            },
            |snapshot| Record::EpochStarted { reason, epoch, snapshot: Some(snapshot) },
        );
    }

    fn new_epoch(&mut self, model: String) -> Epoch {
        // One prompt's deny rules must not hide a tool from those that follow it.
        let setup = &self.log.state().setup;
        let (permissions, no_rules) = (self.read_permissions(setup), Default::default());
        let has_memory =
            permissions.as_ref().is_ok_and(|p| crate::memory::is_on(&p.settings, &self.env));
        let rules = permissions.as_ref().map_or(&no_rules, |p| &p.rules);
        let prefix = self.engine.prefix(setup, rules, has_memory);
        let id = self.log.attach(Blob::new(prefix.bytes().clone()));
        self.prefix = Some((id.clone(), prefix));
        Epoch { model, prefix: id }
    }

    fn fallback_model(&self) -> Option<String> {
        let state = self.log.state();
        let turn = state.turn.as_ref()?;
        if let Some(named) =
            turn.options.fallback_model.as_ref().or(state.setup.fallback_model.as_ref())
        {
            return Some(named.clone()).filter(|named| *named != turn.model);
        }
        // The settings may name several, which are tried in order.
        let settings = &self.permissions.as_ref()?.settings;
        let names = settings.texts("fallbackModel").map(|name| self.engine.catalog.successor(name));
        let chain: Vec<_> =
            names.filter_map(|name| self.engine.checked_model(name, settings).ok()).collect();
        let next =
            chain.iter().rposition(|model| *model == turn.model).map_or(0, |current| current + 1);
        chain.into_iter().nth(next)
    }

    /// For use between requests, when no call is open.
    fn fail_turn(&mut self, reason: TurnEnd, error: String) {
        self.log.complete_turn(Ending::failed(reason, error));
    }

    fn tell(&mut self, notes: Vec<Note>) {
        for note in notes {
            self.log.append(Record::Told(note));
        }
    }
}

fn advice_on(kind: ErrorKind, was_repaired: bool) -> (TurnEnd, &'static str) {
    match kind {
        ErrorKind::KeyRefused => {
            (TurnEnd::AuthError, "Check ANTHROPIC_API_KEY, or run `claudectl login`")
        }
        ErrorKind::PromptTooLong | ErrorKind::TooMuchMedia => (
            TurnEnd::PromptTooLong,
            "The conversation is too large: go back with `claudectl rewind`, or start a new session",
        ),
        ErrorKind::BadMedia if was_repaired => (TurnEnd::ImageError, "No media is left to remove"),
        ErrorKind::Unreachable => (TurnEnd::ModelError, "Check the network and ANTHROPIC_BASE_URL"),
        ErrorKind::RateLimited | ErrorKind::Overloaded | ErrorKind::Passing => {
            (TurnEnd::ModelError, "The retries are used up; prompt again to go on")
        }
        ErrorKind::BadMedia | ErrorKind::ThinkingRejected | ErrorKind::Refused => {
            (TurnEnd::ModelError, "Check the model's name, the account and ANTHROPIC_BASE_URL")
        }
    }
}
