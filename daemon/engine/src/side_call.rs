//! A question to a model that is no part of the conversation.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use clauded_model::{
    Caller, Endpoint, History, ModelError, ModelReply, ModelTraits, Patience, Prefix, Request,
    Thinking, Tuning,
};
use clauded_proto::{ContentBlock, Period, Purpose, SessionId, Spend};
use clauded_tools::{Effect, ToolError};
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::Engine;
use crate::budget::Allowance;
use crate::log::record::ProviderAccess;
use crate::permissions::Permissions;
use crate::tuning::{is_uncached, max_retries};

const RETRIES: u32 = 2;

/// What a session's side calls go through. It keeps their costs, for the caller to store.
pub(crate) struct SideLine {
    pub(crate) engine: Arc<Engine>,
    pub(crate) session: SessionId,
    pub(crate) access: Box<ProviderAccess>,
    pub(crate) caller: Caller,
    /// That of the session's model, as the line was opened.
    pub(crate) endpoint: Endpoint,
    pub(crate) permissions: Arc<Permissions>,
    /// The session's.
    pub(crate) model: String,
    pub(crate) allowance: Option<Allowance>,
    /// Whether the turn can't go on without it, so that it is retried as a reply would be.
    pub(crate) is_patient: bool,
    pub(crate) spent: Vec<Spend>,
}

pub(crate) struct Question<'a> {
    pub(crate) purpose: Purpose,
    /// Whether a small model that does not think will do, where there is one.
    pub(crate) is_quick: bool,
    pub(crate) max_tokens: u32,
    pub(crate) system: &'a str,
    pub(crate) text: String,
}

impl Engine {
    /// For a tool that asks a model, with the session's key and within its budgets. The call must
    /// return the effects whatever the outcome, so that the cost is stored with its result.
    pub(crate) async fn on_side_line<T>(
        self: &Arc<Self>,
        session: &SessionId,
        cancel: &CancellationToken,
        work: impl for<'a> FnOnce(&'a mut SideLine) -> BoxFuture<'a, Result<T, String>>,
    ) -> (Result<T, String>, Vec<Effect>) {
        let mut line = None;
        let outcome = cancel.run_until_cancelled(async {
            let opening = self.with_actor(session, |actor| {
                let permissions = actor.reload_permissions()?;
                // Finding the key may take a while, so it happens beside the actor.
                Ok(AbortOnDropHandle::new(tokio::spawn(actor.side_line(&permissions))))
            });
            let opening = opening.await.map_err(|error| error.to_string())?;
            let opened = opening.await.map_err(|error| error.to_string())?;
            let opened = opened.map_err(|error| error.to_string())?;
            work(line.insert(opened.ok_or("The daemon no longer has the key.")?)).await
        });
        let outcome = outcome.await.unwrap_or_else(|| Err(ToolError::cancelled().to_string()));
        (outcome, line.into_iter().flat_map(|line| line.spent).map(Effect::Spent).collect())
    }
}

impl SideLine {
    /// The text of a whole reply, or why there is none.
    pub(crate) async fn ask(&mut self, question: Question<'_>) -> Result<String, String> {
        let purpose = question.purpose;
        let (model, request) = self.request(question);
        let reply = self.send(purpose, model, &request).await;
        whole_text(&reply.map_err(|error| error.to_string())?)
    }

    /// Also returns the model that it is for.
    pub(crate) fn request(&self, question: Question<'_>) -> (String, Request) {
        let quick = self.quick_model().filter(|_| question.is_quick);
        let (is_quick, model) = (quick.is_some(), quick.unwrap_or_else(|| self.model.clone()));
        let traits = if is_quick { self.quick_traits(&model) } else { self.traits(&model) };
        let mut history = History::default();
        history.push_user(ContentBlock::text(question.text));
        let request = Request {
            model: self.name_to_send(&model),
            traits,
            max_tokens: question.max_tokens,
            tuning: Tuning { is_one_off: true, ..Tuning::PLAIN },
            options: Default::default(),
            prefix: Prefix::new(std::iter::empty(), question.system),
            history: Arc::new(history),
            media: HashMap::new(),
            traceparent: None,
        };
        (model, request)
    }

    pub(crate) fn quick_model(&self) -> Option<String> {
        let quick = self.engine.quick_model(&self.access, &self.model);
        quick.filter(|it| {
            self.engine.is_available(it, &self.permissions.settings, &self.access.pins)
        })
    }

    pub(crate) fn traits(&self, model: &str) -> ModelTraits {
        self.engine.traits(&self.access, model)
    }

    /// A model that the user has put in Haiku's place may be unable to stop thinking.
    pub(crate) fn quick_traits(&self, model: &str) -> ModelTraits {
        let mut traits = self.traits(model);
        if self.engine.catalog.covers("haiku", model) {
            traits.thinking = Thinking::Off;
        }
        traits
    }

    pub(crate) fn name_to_send(&self, model: &str) -> String {
        self.engine.name_to_send(&self.access, &self.permissions, model)
    }

    /// The request goes to the provider of `model`, which need not be the session's.
    pub(crate) async fn send(
        &mut self,
        purpose: Purpose,
        model: String,
        request: &Request,
    ) -> Result<ModelReply, ModelError> {
        if let Some(allowance) = &self.allowance {
            let spent = self.spent.iter().filter_map(|spend| spend.usage.cost_usd).sum();
            allowance
                .check(&model, request.traits.is_priced(), spent)
                .map_err(ModelError::refused)?;
        }
        let config = &self.engine.config.model;
        let most = max_retries(&self.caller.env, config.max_retries);
        let patience = Patience {
            max_retries: if self.is_patient { most } else { RETRIES.min(most) },
            first_delay: config.retry_delay,
            stream_idle: config.stream_idle,
            waits_for_network: false,
            has_fallback: false,
            interactive: true,
        };
        // Nobody follows this stream.
        let (progress, _) = mpsc::channel(1);
        let (engine, access, settings) = (&self.engine, &self.access, &self.permissions.settings);
        let endpoint = engine.endpoint(&self.session, access, &model, &self.caller.env, settings);
        let endpoint =
            endpoint.await.and_then(|it| it.ok_or_else(|| engine.missing_key(access, &model)));
        let endpoint = endpoint.map_err(|error| ModelError::refused(error.to_string()))?;
        let (mut request, hurry) = (Cow::Borrowed(request), Default::default());
        if is_uncached(&model, &self.caller.env) {
            request.to_mut().tuning.is_uncached = true;
        }
        let start_ms = crate::now_ms();
        let reply = loop {
            let sent = engine.provider.complete(
                &endpoint,
                &self.caller,
                &request,
                patience,
                &progress,
                &hurry,
            );
            match sent.await {
                Err(error) if engine.learn_from(access, &model, &error) => {
                    request.to_mut().traits = self.traits(&model);
                }
                outcome => break outcome?,
            }
        };
        let mut usage = request.traits.priced(reply.usage, reply.is_fast);
        let web_searches = reply.web_searches.unwrap_or(0);
        let searches_usd = web_searches as f64 * self.engine.catalog.web_search_usd;
        usage.cost_usd = usage.cost_usd.map(|usd| usd + searches_usd);
        let period = Some(Period { start_ms, end_ms: crate::now_ms() });
        let served_by = Some(engine.served_by(&endpoint, &model, &request.model));
        self.spent.push(Spend {
            purpose,
            model,
            usage,
            web_searches,
            context_window: request.traits.window,
            max_output_tokens: Some(request.max_tokens),
            period,
            served_by,
        });
        Ok(reply)
    }
}

pub(crate) fn whole_text(reply: &ModelReply) -> Result<String, String> {
    if reply.stop_reason != "end_turn" {
        return Err(format!("its reply ended with {}", reply.stop_reason));
    }
    Ok(reply.text())
}

/// Those that stand anywhere in a reply's text, the last first. One inside another is part of that.
pub(crate) fn json_objects(text: &str) -> impl Iterator<Item = serde_json::Value> {
    let (mut rest, mut found) = (text, Vec::new());
    while let Some(start) = rest.find('{') {
        let mut values =
            serde_json::Deserializer::from_str(&rest[start..]).into_iter::<serde_json::Value>();
        let object = values.next().and_then(Result::ok);
        let length = if object.is_some() { values.byte_offset() } else { 1 };
        found.extend(object);
        rest = &rest[start + length..];
    }
    found.into_iter().rev()
}
