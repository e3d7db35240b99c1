//! Callbacks into the one client that a session may have. A request is an event of the tree's root,
//! so that it comes in order with the rest and outlasts a lost connection. Its answer is not stored
//! itself, but as what comes of it: a hook's decision, or a call's result.

use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{
    Callback, CallbackAnswer, CallbackAnswerParams, CallbackId, ClientId, ClientParams, ErrorCode,
    SessionId,
};
use dashmap::DashMap;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::log::record::Record;
use crate::{Engine, EngineError};

/// How long a client may take to connect again before it counts as gone.
const GRACE: Duration = Duration::from_secs(5);
/// One that is forgotten gets its grace anew.
const REMEMBERED: Duration = Duration::from_secs(600);
const GONE: &str = "the program that was to answer has gone";

#[derive(Default)]
pub(crate) struct Callbacks {
    clients: DashMap<(SessionId, ClientId), watch::Sender<Presence>>,
    waiting: DashMap<CallbackId, oneshot::Sender<CallbackAnswer>>,
}

#[derive(Clone, Copy)]
struct Presence {
    subscriptions: usize,
    since: Instant,
}

/// A client counts as there for as long as this is held.
pub struct Attendance(watch::Sender<Presence>);

/// Tells the client if a request is given up.
struct Request {
    engine: Arc<Engine>,
    root: SessionId,
    id: CallbackId,
}

impl Engine {
    pub async fn attend(&self, params: ClientParams) -> Result<Attendance, EngineError> {
        self.session(&params.session_id).await?;
        let presence = self.callbacks.presence(&params.session_id, &params.client_id);
        presence.send_modify(|presence| presence.subscriptions += 1);
        Ok(Attendance(presence))
    }

    pub fn answer_callback(&self, params: CallbackAnswerParams) -> Result<(), EngineError> {
        let (_, waiter) = self.callbacks.waiting.remove(&params.callback_id).ok_or_else(|| {
            EngineError::new(ErrorCode::AlreadyAnswered, "nothing waits for that callback any more")
        })?;
        let _ = waiter.send(params.answer);
        Ok(())
    }

    /// Dropping the future withdraws the request. No actor may await this.
    pub(crate) async fn call_back(
        self: &Arc<Self>,
        root: &SessionId,
        client: &ClientId,
        callback: Callback,
    ) -> CallbackAnswer {
        let presence = self.callbacks.presence(root, client);
        let asking = async {
            let id = CallbackId::from(uuid::Uuid::new_v4().to_string());
            let (waiter, answer) = oneshot::channel();
            self.callbacks.waiting.insert(id.clone(), waiter);
            let _request = Request { engine: Arc::clone(self), root: root.clone(), id: id.clone() };
            let record =
                Record::CalledBack { callback_id: id, client_id: client.clone(), callback };
            self.with_actor(root, |actor| actor.note_callback(record)).await?;
            answer.await.map_err(|_| EngineError::stopping())
        };
        let Presence { subscriptions, since } = *presence.borrow();
        if subscriptions == 0 && since.elapsed() >= GRACE {
            return CallbackAnswer::Unreachable(GONE.into());
        }
        tokio::select! {
            answer = asking => {
                answer.unwrap_or_else(|error| CallbackAnswer::Unreachable(error.to_string()))
            }
            () = until_gone(presence.subscribe()) => CallbackAnswer::Unreachable(GONE.into()),
            // No answer is taken from here on, so waiting would only hold the stop up.
            () = self.stopping.cancelled() => {
                CallbackAnswer::Unreachable("the daemon stopped before the answer came".into())
            }
        }
    }
}

impl Callbacks {
    pub(crate) fn is_attended(&self, root: &SessionId, client: &ClientId) -> bool {
        let presence = self.clients.get(&(root.clone(), client.clone()));
        presence.is_some_and(|presence| presence.borrow().subscriptions > 0)
    }

    fn presence(&self, root: &SessionId, client: &ClientId) -> watch::Sender<Presence> {
        let key = (root.clone(), client.clone());
        if !self.clients.contains_key(&key) {
            self.clients
                .retain(|_, it| it.sender_count() > 1 || it.borrow().since.elapsed() < REMEMBERED);
        }
        let fresh = || watch::Sender::new(Presence { subscriptions: 0, since: Instant::now() });
        self.clients.entry(key).or_insert_with(fresh).clone()
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.send_modify(|presence| {
            *presence =
                Presence { subscriptions: presence.subscriptions - 1, since: Instant::now() }
        });
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some((callback_id, _)) = self.engine.callbacks.waiting.remove(&self.id) {
            let (engine, root) = (Arc::clone(&self.engine), self.root.clone());
            let record = Record::CallbackWithdrawn { callback_id };
            self.engine.spawn_upkeep(async move {
                // A session that has gone has no client left to tell.
                let _ = engine.with_actor(&root, |actor| actor.note_callback(record)).await;
            });
        }
    }
}

async fn until_gone(mut presence: watch::Receiver<Presence>) {
    while let Ok(since) = presence.wait_for(|it| it.subscriptions == 0).await.map(|it| it.since) {
        if timeout_at(since + GRACE, presence.changed()).await.is_err() {
            return;
        }
    }
}
