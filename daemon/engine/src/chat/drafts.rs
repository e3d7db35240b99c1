//! A subscription to one draft. A save only names its place, and each watcher reads the store, so
//! saves merge by themselves for a slow client.

use std::sync::Arc;

use clauded_proto::{DraftEvent, DraftPlace};
use tokio::sync::broadcast;

use crate::{Engine, EngineError};

/// A watcher that falls further behind reads its draft to be sure.
const UNREAD_SAVES: usize = 16;

pub(crate) struct DraftSaves(broadcast::Sender<DraftPlace>);

pub struct DraftWatcher {
    engine: Arc<Engine>,
    place: DraftPlace,
    saves: broadcast::Receiver<DraftPlace>,
    has_begun: bool,
}

impl Engine {
    pub fn watch_draft(self: &Arc<Self>, place: DraftPlace) -> DraftWatcher {
        let saves = self.watchers.draft_saves.0.subscribe();
        DraftWatcher { engine: Arc::clone(self), place, saves, has_begun: false }
    }
}

impl DraftSaves {
    /// The draft must be in the store.
    pub(super) fn tell(&self, place: DraftPlace) {
        // It fails only if nobody watches.
        let _ = self.0.send(place);
    }
}

impl Default for DraftSaves {
    fn default() -> Self {
        Self(broadcast::Sender::new(UNREAD_SAVES))
    }
}

impl DraftWatcher {
    pub async fn next(&mut self) -> Result<DraftEvent, EngineError> {
        if std::mem::replace(&mut self.has_begun, true) {
            while self.saves.recv().await.is_ok_and(|place| place != self.place) {}
        }
        // This read covers every save so far.
        self.saves = self.saves.resubscribe();
        Ok(DraftEvent { text: self.engine.saved_draft(&self.place).await?.text })
    }
}
