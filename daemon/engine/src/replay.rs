//! A request of the conversation, built from a state. The loop sends it, and `session/request`
//! builds it again from the log.

use std::collections::HashMap;
use std::sync::Arc;

use clauded_model::{Prefix, Request};
use clauded_proto::{
    ErrorCode, RequestParams, RequestResponse, Session, SessionId, SessionStatus, limits,
};
use clauded_store::Cursor;

use crate::log::record::{Exchanged, Record};
use crate::log::sent::{Dials, Sent};
use crate::log::{Log, State, needed_blob};
use crate::{Engine, EngineError, blocking};

impl Engine {
    /// All but the bytes of its media. `model` and `prefix` are the epoch's.
    pub(crate) fn request_from(
        &self,
        state: &State,
        model: &str,
        prefix: Prefix,
        dials: &Dials,
    ) -> Request {
        Request {
            model: dials.name.clone(),
            max_tokens: dials.max_tokens,
            tuning: dials.tuning(),
            traits: self.traits(&state.env.access, model).in_form(dials.form),
            options: state.setup.request_options.clone(),
            prefix: prefix.with_deferred(&state.conversation.loaded.definitions),
            history: Arc::clone(&state.conversation.history),
            media: HashMap::new(),
            traceparent: None,
        }
    }

    pub(crate) async fn add_media(
        &self,
        session: &SessionId,
        request: &mut Request,
    ) -> Result<(), EngineError> {
        for id in request.history.media().map(|media| media.blob_id.clone()).collect::<Vec<_>>() {
            request.media.insert(id.clone(), needed_blob(&self.store, session, &id).await?);
        }
        Ok(())
    }

    pub async fn sent_request(
        self: &Arc<Self>,
        params: RequestParams,
    ) -> Result<RequestResponse, EngineError> {
        let RequestParams { session_id: id, at_seq } = params;
        let session = self.session(&id).await?;
        if let Some(seq) = at_seq.filter(|seq| *seq > session.last_seq) {
            return Err(EngineError::past_the_end(seq, session.last_seq));
        }
        let under_way = match at_seq {
            None => self.request_under_way(&session).await,
            Some(_) => None,
        };
        let (seq, sent) = match under_way {
            Some((_, sent)) => (None, sent),
            None => {
                self.last_ended_request(&id, at_seq).await.map(|(seq, sent)| (Some(seq), sent))?
            }
        };

        let arrival = Log::load(&self.store, &id, u64::MAX).await?.state().arrival.clone();
        if arrival.is_some_and(|arrival| sent.after_seq < arrival.last_foreign_seq) {
            let message = "that request was made before the session moved here, and can't be built \
                           again without its endpoint; ask the machine that it left";
            return Err(EngineError::new(ErrorCode::NotFound, message));
        }
        let log = Log::load(&self.store, &id, sent.after_seq).await?;
        let epoch = log.state().conversation.epoch.as_ref();
        let epoch = epoch.ok_or_else(|| EngineError::damaged("a request has no epoch"))?;
        let prefix = Prefix::from_bytes(needed_blob(&self.store, &id, &epoch.prefix).await?);
        let mut request = self.request_from(log.state(), &epoch.model, prefix, &sent.dials);
        self.add_media(&id, &mut request).await?;
        let body = String::from_utf8(blocking(move || request.whole_body()).await);
        let body = body.map_err(EngineError::damaged)?;
        Ok(RequestResponse { seq, sent_at_ms: sent.at_ms, model: epoch.model.clone(), body })
    }

    /// With its model. Only the actor knows of it, and one that can't be asked has none.
    pub(crate) async fn request_under_way(
        self: &Arc<Self>,
        session: &Session,
    ) -> Option<(String, Sent)> {
        if session.turn.is_none() || session.status == SessionStatus::Paused {
            return None;
        }
        self.with_actor(&session.session_id, |actor| Ok(actor.request_under_way())).await.ok()?
    }

    async fn last_ended_request(
        &self,
        id: &SessionId,
        at_seq: Option<u64>,
    ) -> Result<(u64, Sent), EngineError> {
        let missing = |message: &str| EngineError::new(ErrorCode::NotFound, message);
        let mut before = at_seq.map_or(u64::MAX, |seq| seq + 1);
        loop {
            let limit = limits::DEFAULT_PAGE_ITEMS;
            let page = self.store.events(id, Cursor::Before(before), limit).await?;
            before = page.first().map(|row| row.seq).ok_or_else(|| {
                missing(match at_seq {
                    None => "the session has sent the model nothing yet",
                    Some(_) => "no request had ended by that event; `claudectl trace` shows theirs",
                })
            })?;
            for row in page.iter().rev() {
                match Record::from_row(row)? {
                    Record::Replied { exchange: Exchanged { sent: Some(sent), .. }, .. }
                    | Record::Unanswered { sent, .. } => return Ok((row.seq, *sent)),
                    Record::Replied { .. } => {
                        return Err(missing(
                            "that reply was imported, so its request is not known",
                        ));
                    }
                    _ => {}
                }
            }
        }
    }
}
