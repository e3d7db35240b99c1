//! What a session has to show right now. The actor writes it without ever waiting, and each
//! subscriber reads at its own pace, so a slow one costs the session nothing.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use clauded_proto::{BlockId, CallId, Event, EventBody, ReplyBlock, RequestStatus, SessionId};
use dashmap::DashMap;
use tokio::sync::{Notify, broadcast, watch};

/// A subscriber that falls further behind than this reads from the store.
const RECENT_EVENTS: usize = 64;

/// The feeds that an actor or a subscriber holds.
#[derive(Default)]
pub(crate) struct Feeds(Arc<DashMap<SessionId, Weak<Feed>>>);

pub(crate) struct Feed {
    id: SessionId,
    feeds: Arc<DashMap<SessionId, Weak<Feed>>>,
    events: broadcast::Sender<Arc<Event>>,
    live: watch::Sender<Live>,
    /// How many of its listeners are the daemon's own, and so stand for no client.
    own_listeners: AtomicUsize,
    /// For an actor that is closing, and so reads no commands: a letter has come.
    pub(crate) mail: Notify,
}

/// While it is held, one listener does not count as a client that watches.
pub(crate) struct Unwatched(Arc<Feed>);

/// What has happened since the stored event `last_seq`.
#[derive(Default)]
pub(crate) struct Live {
    pub(crate) last_seq: u64,
    /// Of the reply that streams.
    pub(crate) blocks: Vec<LiveBlock>,
    pub(crate) request_id: Option<String>,
    pub(crate) status: Option<RequestStatus>,
    pub(crate) tails: Vec<(CallId, String)>,
    /// Why nothing can be stored at the moment.
    pub(crate) trouble: Option<String>,
    pub(crate) deleted: bool,
}

pub(crate) struct LiveBlock {
    pub(crate) id: BlockId,
    pub(crate) block: ReplyBlock,
    pub(crate) finished: bool,
}

impl Feeds {
    pub(crate) fn get(&self, id: &SessionId) -> Arc<Feed> {
        let mut slot = self.0.entry(id.clone()).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let feed = Arc::new(Feed {
                id: id.clone(),
                feeds: Arc::clone(&self.0),
                events: broadcast::Sender::new(RECENT_EVENTS),
                live: watch::Sender::default(),
                own_listeners: AtomicUsize::new(0),
                mail: Notify::new(),
            });
            *slot = Arc::downgrade(&feed);
            feed
        })
    }
}

impl Feed {
    pub(crate) fn listen(&self) -> (broadcast::Receiver<Arc<Event>>, watch::Receiver<Live>) {
        (self.events.subscribe(), self.live.subscribe())
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.live.receiver_count() > self.own_listeners.load(Ordering::Relaxed)
    }

    /// For a subscription of the daemon's own, which it must outlive.
    pub(crate) fn unwatched(self: Arc<Self>) -> Unwatched {
        self.own_listeners.fetch_add(1, Ordering::Relaxed);
        Unwatched(self)
    }

    pub(crate) fn live(&self) -> watch::Ref<'_, Live> {
        self.live.borrow()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Live)) {
        self.live.send_modify(change);
    }

    /// The events must be on disk. What they end leaves the live state in the same step.
    pub(crate) fn publish(&self, events: &[Arc<Event>]) {
        self.change(|live| {
            live.trouble = None;
            for event in events {
                // This fails only when nobody listens.
                let _ = self.events.send(Arc::clone(event));
                live.last_seq = event.seq.unwrap_or(live.last_seq);
                match &event.body {
                    EventBody::ToolCompleted(result) => {
                        live.tails.retain(|(call_id, _)| *call_id != result.call_id);
                    }
                    body if ends_request(body) => live.end_request(),
                    _ => {}
                }
            }
        });
    }
}

impl Drop for Unwatched {
    fn drop(&mut self) {
        self.0.own_listeners.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.feeds.remove_if(&self.id, |_, feed| feed.strong_count() == 0);
    }
}

impl Live {
    pub(crate) fn end_request(&mut self) {
        (self.blocks, self.request_id, self.status) = (Vec::new(), None, None);
    }

    /// Takes a text or thinking block that holds only the new text.
    pub(crate) fn extend_block(&mut self, id: BlockId, more: ReplyBlock) {
        match (self.blocks.iter_mut().rfind(|live| live.id == id).map(|live| &mut live.block), more)
        {
            (
                Some(ReplyBlock::Text { text, .. } | ReplyBlock::Thinking { text, .. }),
                ReplyBlock::Text { text: more, .. } | ReplyBlock::Thinking { text: more, .. },
            ) => text.push_str(&more),
            (_, block) => self.blocks.push(LiveBlock { id, block, finished: false }),
        }
    }

    pub(crate) fn finish_block(&mut self, id: BlockId, block: ReplyBlock) {
        match self.blocks.iter_mut().rfind(|live| live.id == id) {
            Some(live) => live.finished = true,
            None => self.blocks.push(LiveBlock { id, block, finished: true }),
        }
    }

    pub(crate) fn set_tail(&mut self, call_id: &CallId, tail: String) {
        self.tails.retain(|(id, _)| id != call_id);
        self.tails.push((call_id.clone(), tail));
    }
}

/// Whether no block that streamed before this event can still be stored after it.
pub(crate) fn ends_request(body: &EventBody) -> bool {
    match body {
        EventBody::ReplyCompleted(_) | EventBody::EpochStarted { .. } => true,
        EventBody::TurnCompleted(outcome) => outcome.started,
        _ => false,
    }
}
