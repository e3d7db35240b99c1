//! Turns one JSON-RPC message into calls of jsonrpsee's methods, and their results into an answer.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};

use clauded_proto::{ErrorCode, limits, one_line, parse_params};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};
use jsonrpsee::core::server::{
    BatchResponseBuilder, BoundedSubscriptions, MethodCallback, MethodResponse, MethodSink,
    SubscriptionState,
};
use jsonrpsee::core::traits::IdProvider;
use jsonrpsee::types::{Id, Params, SubscriptionId};
use jsonrpsee::{ConnectionId, Extensions, Methods};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::guard::Peer;

/// Numbers connections and subscriptions.
static SERIAL: AtomicU64 = AtomicU64::new(1);

/// For one connection.
pub(crate) struct Dispatcher {
    methods: Methods,
    id: ConnectionId,
    peer: Peer,
    /// Where notifications go. A POST has no such place.
    sink: Option<MethodSink>,
    subscriptions: BoundedSubscriptions,
}

#[derive(Deserialize)]
struct Call<'a> {
    jsonrpc: Option<String>,
    /// Absent in a notification, which is not the same as null.
    #[serde(default, borrow, deserialize_with = "present")]
    id: Option<Id<'a>>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unsubscribe {
    subscription: u64,
}

/// `None` if there is nothing to send.
type Answer = BoxFuture<'static, Option<MethodResponse>>;

#[derive(Debug)]
struct SerialIds;

impl Dispatcher {
    pub(crate) fn new(methods: Methods, peer: Peer) -> Self {
        let id = ConnectionId(SERIAL.fetch_add(1, Ordering::Relaxed) as usize);
        Self {
            methods,
            id,
            peer,
            sink: None,
            subscriptions: BoundedSubscriptions::new(limits::SUBSCRIPTIONS),
        }
    }

    pub(crate) fn with_sink(self, sink: MethodSink) -> Self {
        Self { sink: Some(sink), ..self }
    }

    /// A batch's calls begin in order, at the future's first poll.
    pub(crate) fn dispatch(&self, message: &[u8]) -> BoxFuture<'static, Option<Box<RawValue>>> {
        let answer = if message.trim_ascii_start().starts_with(b"[") {
            self.batch(message)
        } else {
            self.call(message, true)
        };
        answer.map(|response| response.map(MethodResponse::into_json)).boxed()
    }

    fn batch(&self, message: &[u8]) -> Answer {
        let calls = match serde_json::from_slice::<Vec<&RawValue>>(message) {
            Ok(calls) if (1..=limits::BATCH_CALLS).contains(&calls.len()) => calls,
            Ok(_) => {
                let cause = format!("a batch must hold 1 to {} calls", limits::BATCH_CALLS);
                return refuse(Id::Null, ErrorCode::InvalidRequest, cause);
            }
            Err(error) => return refuse_unreadable(&error),
        };
        let mut answers: Vec<_> =
            calls.iter().map(|call| self.call(call.get().as_bytes(), false)).collect();
        Box::pin(async move {
            for answer in &mut answers {
                if let Some(response) = answer.as_mut().now_or_never() {
                    *answer = ready(response).boxed();
                }
            }
            let mut batch = BatchResponseBuilder::new_with_limit(limits::MESSAGE_BYTES);
            for response in join_all(answers).await.into_iter().flatten() {
                if let Err(too_large) = batch.append(response) {
                    return Some(too_large);
                }
            }
            (!batch.is_empty()).then(|| MethodResponse::from_batch(batch.finish()))
        })
    }

    fn call(&self, message: &[u8], may_subscribe: bool) -> Answer {
        let call: Call<'_> = match serde_json::from_slice(message) {
            Ok(call) => call,
            // The shape can fail before the parser has seen that the rest is no JSON at all.
            Err(error) => {
                return refuse_unreadable(
                    &serde_json::from_slice::<&RawValue>(message).err().unwrap_or(error),
                );
            }
        };
        let is_notification = call.id.is_none();
        let id = call.id.map_or(Id::Null, Id::into_owned);
        let (Some("2.0"), Some(method)) = (call.jsonrpc.as_deref(), call.method) else {
            return refuse(
                id,
                ErrorCode::InvalidRequest,
                r#"a call needs "jsonrpc": "2.0" and a "method""#.into(),
            );
        };
        let params = Params::new(call.params.map(RawValue::get));
        let answer = self.invoke(id.clone(), &method, params, may_subscribe && !is_notification);
        Box::pin(AssertUnwindSafe(answer).catch_unwind().map(move |outcome| {
            let fault =
                "a fault in the daemon ended the call; `claudectl daemon logs` has the details";
            let response = outcome.unwrap_or_else(|_| {
                Some(MethodResponse::error(id, ErrorCode::Internal.with(fault)))
            });
            response.filter(|_| !is_notification)
        }))
    }

    fn invoke(
        &self,
        id: Id<'static>,
        method: &str,
        params: Params<'_>,
        may_subscribe: bool,
    ) -> Answer {
        let (sender, size) = (Extensions::new(), limits::MESSAGE_BYTES);
        let callback = self.methods.method(method);
        if callback.is_some()
            && let Err(error) = self.peer.may_call(method, &params)
        {
            return refuse(id, error.code, error.message);
        }
        match callback {
            Some(MethodCallback::Async(run)) => {
                let response = run(id, params.into_owned(), self.id, size, sender);
                self.peer.calling(response).map(Some).boxed()
            }
            Some(MethodCallback::Sync(run)) => ready(Some(run(id, params, size, sender))).boxed(),
            Some(MethodCallback::Unsubscription(run)) => {
                // jsonrpsee reads the id by position, and our parameters go by name.
                let by_name = || parse_params(&params).map(|named: Unsubscribe| named.subscription);
                match params.one::<u64>().or_else(|_| by_name()) {
                    Ok(subscription) => {
                        let params = format!("[{subscription}]");
                        ready(Some(run(id, Params::new(Some(&params)), self.id, size, sender)))
                            .boxed()
                    }
                    Err(error) => refuse(id, error.code, error.message),
                }
            }
            Some(MethodCallback::Subscription(run)) => {
                let Some(sink) = self.sink.clone().filter(|_| may_subscribe) else {
                    let cause = "subscribe over WebSocket, with an id and outside a batch; \
                                 or page with session/events";
                    return refuse(id, ErrorCode::InvalidRequest, cause.into());
                };
                let Some(subscription_permit) = self.subscriptions.acquire() else {
                    let cause = format!(
                        "a connection may have {} subscriptions; end some",
                        limits::SUBSCRIPTIONS
                    );
                    return refuse(id, ErrorCode::LimitExceeded, cause);
                };
                let state = SubscriptionState {
                    conn_id: self.id,
                    id_provider: &SerialIds,
                    subscription_permit,
                };
                // Accepting and rejecting both answer through the sink, ahead of any notification.
                let response = run(id, params, sink, state, sender);
                response.map(|response| Some(response).filter(|r| !r.is_subscription())).boxed()
            }
            None => {
                let cause = format!(
                    "there is no method `{}`; rpc.discover lists them",
                    one_line(method, 80)
                );
                refuse(id, ErrorCode::MethodNotFound, cause)
            }
        }
    }
}

impl IdProvider for SerialIds {
    fn next_id(&self) -> SubscriptionId<'static> {
        SERIAL.fetch_add(1, Ordering::Relaxed).into()
    }
}

fn refuse(id: Id<'static>, code: ErrorCode, cause: String) -> Answer {
    ready(Some(MethodResponse::error(id, code.with(cause)))).boxed()
}

fn refuse_unreadable(error: &serde_json::Error) -> Answer {
    let cause = one_line(&error.to_string(), 300);
    match error.is_data() {
        true => refuse(
            Id::Null,
            ErrorCode::InvalidRequest,
            format!("this is no JSON-RPC 2.0 call: {cause}"),
        ),
        false => refuse(Id::Null, ErrorCode::ParseError, format!("this is not JSON: {cause}")),
    }
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Id<'de>>, D::Error> {
    Id::deserialize(value).map(Some)
}
