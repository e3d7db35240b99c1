//! The model requests that are held up now. One that goes as it should is never listed here.

use std::collections::BTreeMap;
use std::sync::Arc;

use clauded_proto::{RequestStatus, Session, SessionId};
use dashmap::DashMap;
use tokio::sync::Notify;

use crate::Engine;

/// By the root of their tree, and then by their own session.
#[derive(Default)]
pub(crate) struct Delays(DashMap<SessionId, BTreeMap<SessionId, Held>>);

/// Keeps a request listed until it is dropped.
pub(crate) struct Delay {
    engine: Arc<Engine>,
    root: SessionId,
    session: SessionId,
}

struct Held {
    status: RequestStatus,
    hurry: Arc<Notify>,
}

impl Delays {
    /// The root's own, or else that of one of its agents.
    pub(super) fn of(&self, root: &SessionId) -> Option<RequestStatus> {
        let tree = self.0.get(root)?;
        tree.get(root).or(tree.values().next()).map(|held| held.status.clone())
    }

    /// Has the requests of a session and its agents sent again now.
    pub(crate) fn hurry(&self, root: &SessionId) {
        if let Some(tree) = self.0.get(root) {
            tree.values().for_each(|held| held.hurry.notify_one());
        }
    }
}

impl Delay {
    /// Lists the request in `slot` if `status` says that it is held up, and else takes it off.
    pub(crate) fn follow(
        slot: &mut Option<Self>,
        engine: &Arc<Engine>,
        session: &Session,
        status: &RequestStatus,
        hurry: &Arc<Notify>,
    ) {
        use RequestStatus::{Retrying, Silent, Throttled};
        *slot = None;
        if matches!(status, Retrying { .. } | Silent { .. } | Throttled { .. }) {
            let (root, session) = (session.root_id().clone(), session.session_id.clone());
            let held = Held { status: status.clone(), hurry: Arc::clone(hurry) };
            engine.delays.0.entry(root.clone()).or_default().insert(session.clone(), held);
            engine.watchers.followers.changed(&root);
            *slot = Some(Self { engine: Arc::clone(engine), root, session });
        }
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        self.engine.delays.0.remove_if_mut(&self.root, |_, tree| {
            tree.remove(&self.session);
            tree.is_empty()
        });
        self.engine.watchers.followers.changed(&self.root);
    }
}
