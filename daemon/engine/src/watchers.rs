//! The daemon-wide subscription. A watcher holds at most one pending event for each session.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use clauded_proto::{DaemonEvent, Session, SessionId};
use tokio::sync::Notify;

use crate::locks::lock;
use crate::{Engine, EngineError};

#[derive(Default)]
pub(crate) struct Watchers {
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    pub(crate) followers: crate::fleet::Followers,
    pub(crate) draft_saves: crate::chat::DraftSaves,
}

pub struct Watcher(Arc<Inbox>);

#[derive(Default)]
struct Inbox {
    latest: Mutex<HashMap<SessionId, Arc<DaemonEvent>>>,
    filled: Notify,
}

impl Engine {
    pub async fn watch(&self) -> Result<Watcher, EngineError> {
        let inbox = Arc::new(Inbox::default());
        lock(&self.watchers.inboxes).push(Arc::downgrade(&inbox));
        for session in self.store.busy_sessions().await? {
            // A change that came in meanwhile is at least as new, or is about to be followed.
            lock(&inbox.latest)
                .entry(session.session_id.clone())
                .or_insert_with(|| changed(&session));
        }
        Ok(Watcher(inbox))
    }
}

impl Watchers {
    pub(crate) fn session_changed(&self, session: &Session) {
        self.tell(&session.session_id, || changed(session));
        self.followers.changed(session.root_id());
    }

    pub(crate) fn session_deleted(&self, id: &SessionId) {
        self.tell(id, || Arc::new(DaemonEvent::SessionDeleted { session_id: id.clone() }));
    }

    fn tell(&self, id: &SessionId, make: impl Fn() -> Arc<DaemonEvent>) {
        let mut event = None;
        lock(&self.inboxes).retain(|inbox| {
            let Some(inbox) = inbox.upgrade() else { return false };
            lock(&inbox.latest).insert(id.clone(), Arc::clone(event.get_or_insert_with(&make)));
            inbox.filled.notify_one();
            true
        });
    }
}

impl Watcher {
    pub async fn next(&mut self) -> Vec<Arc<DaemonEvent>> {
        loop {
            let events = std::mem::take(&mut *lock(&self.0.latest));
            if !events.is_empty() {
                return events.into_values().collect();
            }
            self.0.filled.notified().await;
        }
    }
}

fn changed(session: &Session) -> Arc<DaemonEvent> {
    let (session_id, session) = (session.session_id.clone(), Box::new(session.clone()));
    Arc::new(DaemonEvent::SessionChanged { session_id, session })
}
