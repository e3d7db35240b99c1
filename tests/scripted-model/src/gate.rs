//! Holds a reply at a chosen point, so that a test can act at exactly that moment.

use tokio::sync::watch;

use crate::PATIENCE;

/// See [`Reply::hold`](crate::Reply::hold). Clones are the same gate.
#[derive(Debug, Clone, Default)]
pub struct Gate(watch::Sender<Passage>);

#[derive(Debug, Default)]
struct Passage {
    arrivals: usize,
    released: bool,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits until a reply has written all that comes before the gate.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// Waits until `count` replies have reached the gate.
    pub async fn reached_by(&self, count: usize) {
        let arrived = self.wait_for(|passage| passage.arrivals >= count);
        if tokio::time::timeout(PATIENCE, arrived).await.is_err() {
            panic!("{} of {count} replies reached the gate", self.0.borrow().arrivals);
        }
    }

    /// Lets every reply through, now and later.
    pub fn release(&self) {
        self.0.send_modify(|passage| passage.released = true);
    }

    pub(crate) async fn pass(&self) {
        self.0.send_modify(|passage| passage.arrivals += 1);
        self.wait_for(|passage| passage.released).await;
    }

    async fn wait_for(&self, condition: impl FnMut(&Passage) -> bool) {
        // This fails only without a sender, and `self` is one.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}
