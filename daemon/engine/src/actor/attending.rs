//! What a person who watches a turn can do to it, short of stopping it.

use std::sync::Arc;

use clauded_model::{ErrorKind, ModelError};
use clauded_proto::{
    BackgroundParams, BlobId, CallId, CallOutputParams, ContentBlock, ContinueParams, EpochReason,
    ErrorCode, LoginParams, Pause, PauseCause, PromptMode, RequestStatus, RetryParams, Ruling,
    ToolOutcome, UpdateParams, Verdict, plain_text,
};
use clauded_tools::Effect;

use super::calls::{Allowed, Outcome};
use super::request::Exchange;
use super::{Actor, Command, Launch};
use crate::chat::Viewpoint;
use crate::log::PendingCall;
use crate::log::record::{Prompt, Record};
use crate::permissions::Permissions;
use crate::slash::{Invocation, Name};
use crate::{Engine, EngineError};

impl Engine {
    pub async fn move_to_background(
        self: &Arc<Self>,
        BackgroundParams { session_id, call_id }: BackgroundParams,
    ) -> Result<Vec<CallId>, EngineError> {
        self.ask(&session_id, |reply| Command::Background(call_id, reply)).await
    }

    pub async fn call_output(
        self: &Arc<Self>,
        CallOutputParams { session_id, call_id }: CallOutputParams,
    ) -> Result<String, EngineError> {
        let missing =
            || EngineError::new(ErrorCode::NotFound, "the turn waits for no such command");
        // The stored state answers for a session at rest, which so stays out of memory.
        let calls =
            self.session(&session_id).await?.turn.map(|turn| turn.calls).unwrap_or_default();
        if !calls.iter().any(|call| call.call_id == call_id && call.name == "Bash") {
            return Err(missing());
        }
        let find =
            move |actor: &mut Actor| Ok(actor.calls.get(&call_id).and_then(|it| it.peeks.clone()));
        let peeks = self.with_actor(&session_id, find).await?.ok_or_else(missing)?;
        let (peek, text) = tokio::sync::oneshot::channel();
        peeks.send(peek).await.map_err(|_| missing())?;
        text.await.map_err(|_| missing())
    }

    pub async fn retry(self: &Arc<Self>, params: RetryParams) -> Result<(), EngineError> {
        let RetryParams { session_id, model, api_key, env } = params;
        self.with_actor(&session_id, |actor| actor.change_course(model, api_key)).await?;
        self.continue_turn(ContinueParams { session_id, env }).await
    }
}

impl Invocation {
    pub(super) fn of_shell(content: &[ContentBlock]) -> Result<Self, EngineError> {
        match content {
            [ContentBlock::Text { text }] => {
                Ok(Self { name: Name::Shell, argument: text.trim().to_owned() })
            }
            _ => Err(EngineError::invalid("a shell command is one block of text")),
        }
    }
}

impl Actor {
    pub(crate) fn viewpoint(&self) -> Result<Viewpoint, EngineError> {
        let state = self.log.state();
        Ok(Viewpoint {
            session: state.session.clone(),
            setup: state.setup.clone(),
            env: Arc::clone(&self.env),
            permissions: self.read_permissions(&state.setup)?,
            shell_cwd: state.shell_cwd.clone(),
            tally: state.tally,
            access: Ok(*state.env.access.clone()),
        })
    }

    pub(crate) fn count_costs(&mut self, costs: Vec<Effect>) {
        costs.into_iter().for_each(|cost| drop(self.store_effect(cost)));
    }

    /// Returns the prompt's `seq`.
    pub(super) fn take_users_command(
        &mut self,
        mut prompt: Prompt,
        hash: BlobId,
        command: Invocation,
    ) -> u64 {
        prompt.typed = Some(format!("!{}", plain_text(&std::mem::take(&mut prompt.content))));
        (prompt.mode, prompt.options.command) = (PromptMode::Queue, Some(command));
        self.log.append_prompt(prompt, hash)
    }

    /// It is the user's own, as at their terminal, so no rule, sandbox or hook comes between.
    pub(super) fn start_users_command(
        &mut self,
        permissions: &Arc<Permissions>,
        pending: PendingCall,
    ) -> Outcome {
        let call = match self.prepare_call(&pending) {
            Ok(call) => call,
            Err(text) => return self.refuse(&pending.id, ToolOutcome::Error, &text),
        };
        self.log.append(Record::CallStarted {
            call_id: pending.id.clone(),
            name: pending.name,
            summary: call.summary(),
            ruling: Ruling::new(Verdict::Allow, clauded_proto::TYPED_BY_USER),
            read_only: false,
        });
        self.launches.push(Launch::Call(Allowed {
            id: pending.id,
            call,
            answers: Default::default(),
            confinement: None,
            parallel_safe: false,
            permissions: Arc::clone(permissions),
        }));
        Outcome::Blocks
    }

    /// Returns whether the turn now waits for its user, who can mend this or try again.
    pub(super) fn pause_on_failure(&mut self, error: &ModelError, host: &str) -> bool {
        let cause = match error.kind {
            ErrorKind::KeyRefused => PauseCause::KeyRefused,
            kind if kind.may_pass() => PauseCause::RetriesUsedUp,
            _ => return false,
        };
        let pauses =
            self.log.state().turn.as_ref().is_some_and(|turn| turn.options.pauses_on_failure);
        if pauses {
            self.feed.change(|live| live.end_request());
            let message = format!("the request to {host} failed: {error}");
            self.log.append(Record::TurnPaused(Pause { cause, message }));
        }
        pauses
    }

    pub(super) async fn move_to_background(&mut self, wanted: Option<CallId>) -> Vec<CallId> {
        let calls = self.log.pending_calls().iter();
        let named = calls.filter(|call| wanted.as_ref().is_none_or(|id| *id == call.id));
        let mut moved = Vec::new();
        for (id, name) in named.map(|call| (call.id.clone(), call.name.clone())).collect::<Vec<_>>()
        {
            let is_moved = match name.as_str() {
                "Bash" => {
                    let running = self.calls.get(&id).filter(|it| it.finished.is_none());
                    running.inspect(|it| it.detach.cancel()).is_some()
                }
                "Agent" => self.release_agent(&id).await,
                _ => false,
            };
            moved.extend(is_moved.then_some(id));
        }
        moved
    }

    fn change_course(
        &mut self,
        model: Option<String>,
        api_key: Option<String>,
    ) -> Result<(), EngineError> {
        if api_key.is_some() {
            let access = &self.log.state().env.access;
            let is_named = self.engine.catalog.provider_of(self.epoch_model()).is_some();
            let (base_url, kind) = (&access.base_url, access.api.kind());
            if is_named || kind.is_none() {
                return Err(EngineError::invalid(
                    "this provider's key can't be saved; set it in your shell, and run `claudectl continue`",
                ));
            }
            let model = self.engine.logins_model(base_url);
            let base_url = Some(base_url.as_str().to_owned());
            self.engine.login(LoginParams { api_key, base_url, kind, model })?;
        }
        if model.is_none() {
            return Ok(());
        }
        self.update_with_hooks(
            UpdateParams { model, ..UpdateParams::new(self.log.id().clone()) },
            "command",
        )?;
        let is_waiting = matches!(
            self.feed.live().status,
            Some(
                RequestStatus::Retrying { .. }
                    | RequestStatus::Throttled { .. }
                    | RequestStatus::Silent { .. }
            )
        ) && matches!(self.exchange, Some(Exchange::Streaming(_)));
        let state = self.log.state();
        let has_failed =
            state.pause().is_some_and(|pause| pause.cause == PauseCause::RetriesUsedUp);
        let model = state.session.model.clone();
        if (is_waiting || has_failed) && state.turn.as_ref().is_some_and(|turn| turn.model != model)
        {
            self.exchange = None;
            self.discard_early_calls();
            self.feed.change(|live| live.end_request());
            self.start_epoch(EpochReason::Fallback, model);
        }
        Ok(())
    }
}
