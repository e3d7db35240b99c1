//! The sessions that are in memory. Each has one actor, which a command starts if need be.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use clauded_proto::{ErrorCode, SessionId};
use dashmap::{DashMap, Entry};
use futures_util::FutureExt;
use tokio::sync::{Notify, mpsc, oneshot};
use tracing::Instrument;

use crate::actor::{Actor, Command, Mailbox, Reply, Start};
use crate::{Engine, EngineError};

const MAILBOX_COMMANDS: usize = 4096;
/// An actor that panics this often leaves its session alone until the next command.
const RESTARTS: u32 = 3;
const LEAVING_POLL: std::time::Duration = std::time::Duration::from_millis(10);
const LEAVING_POLLS: u32 = 500;

#[derive(Default)]
pub(crate) struct Registry {
    actors: DashMap<SessionId, mpsc::Sender<Box<Command>>>,
    left: Notify,
}

/// Keeps a session's actor from starting. Commands wait, and are passed on when this is dropped.
pub(crate) struct Hold {
    engine: Arc<Engine>,
    id: SessionId,
    mailbox: Mailbox,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.engine.registry.actors.remove(&self.id);
        while let Ok(command) = self.mailbox.try_recv() {
            // If this fails, its caller hears that the call has ended.
            let _ = self.engine.send(&self.id, *command);
        }
        self.engine.registry.left.notify_one();
    }
}

impl Registry {
    pub(crate) fn len(&self) -> usize {
        self.actors.len()
    }

    /// Takes the actor off the register, unless a command has just come. Senders hold the same
    /// lock, so no command can be left in a mailbox that nobody reads.
    pub(crate) fn retire(&self, id: &SessionId, mailbox: &Mailbox) -> bool {
        let removed = self.actors.remove_if(id, |_, _| mailbox.is_empty());
        removed.inspect(|_| self.left.notify_one()).is_some()
    }

    /// Returns once an actor has retired since the last call.
    pub(crate) async fn someone_left(&self) {
        self.left.notified().await;
    }
}

impl Engine {
    /// The command is in the mailbox when this returns, so commands keep the order of the calls.
    pub(crate) fn ask<T, F: FnOnce(Reply<T>) -> Command>(
        self: &Arc<Self>,
        id: &SessionId,
        command: F,
    ) -> impl Future<Output = Result<T, EngineError>> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        let sent = self.send(id, command(reply));
        let stopping = self.stopping.clone();
        async move {
            sent?;
            answer.await.unwrap_or_else(|_| match stopping.is_cancelled() {
                true => Err(EngineError::stopping()),
                false => Err(EngineError::new(
                    ErrorCode::Internal,
                    "a fault in the daemon ended the call; `claudectl daemon logs` has the details",
                )),
            })
        }
    }

    /// For writing to a session's log from outside. It waits a moment for an actor that is leaving.
    pub(crate) async fn hold(self: &Arc<Self>, id: &SessionId) -> Result<Hold, EngineError> {
        for _ in 0..LEAVING_POLLS {
            if let Entry::Vacant(entry) = self.registry.actors.entry(id.clone()) {
                let (sender, mailbox) = mpsc::channel(MAILBOX_COMMANDS);
                entry.insert(sender);
                return Ok(Hold { engine: Arc::clone(self), id: id.clone(), mailbox });
            }
            tokio::time::sleep(LEAVING_POLL).await;
        }
        Err(EngineError::new(
            ErrorCode::Conflict,
            format!("the session {id} is in use; try again later"),
        ))
    }

    pub(crate) fn send(
        self: &Arc<Self>,
        id: &SessionId,
        command: Command,
    ) -> Result<(), EngineError> {
        let sender = match self.registry.actors.entry(id.clone()) {
            Entry::Occupied(entry) => entry.into_ref(),
            Entry::Vacant(_) if self.stopping.is_cancelled() => return Err(EngineError::stopping()),
            Entry::Vacant(entry) => {
                let (sender, mailbox) = mpsc::channel(MAILBOX_COMMANDS);
                let span = tracing::info_span!("session", %id);
                self.tasks.spawn(supervise(Arc::clone(self), id.clone(), mailbox).instrument(span));
                entry.insert(sender)
            }
        };
        sender.try_send(Box::new(command)).map_err(|error| match error {
            mpsc::error::TrySendError::Closed(_) => EngineError::stopping(),
            mpsc::error::TrySendError::Full(_) => EngineError::new(
                ErrorCode::LimitExceeded,
                format!("{MAILBOX_COMMANDS} calls wait for this session; let some finish first"),
            ),
        })
    }
}

/// Runs actors for one session until it leaves the register.
async fn supervise(engine: Arc<Engine>, id: SessionId, mut mailbox: Mailbox) {
    let (mut start, mut panics) = (Start::Normal, 0);
    while !engine.stopping.is_cancelled() {
        // The actor is large, and most of this task's life is spent inside it.
        let actor = Box::pin(Actor::run(&engine, &id, &mut mailbox, start));
        let error = match AssertUnwindSafe(actor).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error,
            Err(_) if panics < RESTARTS => {
                (start, panics) = (Start::AfterPanic, panics + 1);
                continue;
            }
            Err(_) => EngineError::new(
                ErrorCode::Internal,
                "a fault in the daemon recurs in this session",
            ),
        };
        if error.code() != ErrorCode::NotFound {
            tracing::error!("the session is unloaded: {error}");
            if !engine.stopping.is_cancelled() {
                engine.report_lost(&id, &error).await;
            }
        }
        while let Ok(command) = mailbox.try_recv() {
            command.refuse(error.clone());
        }
        if engine.registry.retire(&id, &mailbox) {
            return;
        }
    }
}
