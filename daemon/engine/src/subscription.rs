//! One client's place in a session's events.
//!
//! Live events are not queued. Each is the difference between the feed and what this client has
//! been sent, so deltas merge by themselves for a slow client and for one that joins late.

use std::collections::HashMap;
use std::sync::Arc;

use clauded_proto::{
    BlockId, CallId, Event, EventBody, ReplyBlock, RequestStatus, SessionId, SubscribeParams,
};
use clauded_store::Cursor;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{broadcast, watch};

use crate::feed::{Feed, Live, Unwatched, ends_request};
use crate::log::view_of;
use crate::{Engine, EngineError, now_ms};

/// A stalled client holds one page, so it is small.
const CATCH_UP_EVENTS: u32 = 64;

pub struct Subscription {
    engine: Arc<Engine>,
    feed: Arc<Feed>,
    recent: broadcast::Receiver<Arc<Event>>,
    live: watch::Receiver<Live>,
    unwatched: Option<Unwatched>,
    /// The last stored event when it began. Replies after that are also sent as deltas.
    joined_at: u64,
    sent: Sent,
}

/// What the client has, and what it gets next.
struct Sent {
    session_id: SessionId,
    seq: u64,
    blocks: HashMap<BlockId, SentBlock>,
    status: Option<RequestStatus>,
    tails: Vec<(CallId, String)>,
    trouble: Option<String>,
    deleted: bool,
    outbox: Vec<Arc<Event>>,
}

#[derive(Default)]
struct SentBlock {
    bytes: usize,
    finished: bool,
}

impl Engine {
    pub async fn subscribe(
        self: &Arc<Self>,
        params: SubscribeParams,
    ) -> Result<Subscription, EngineError> {
        let feed = self.feeds.get(&params.session_id);
        // Listening comes first, so that no event falls between the store and the feed.
        let (recent, live) = feed.listen();
        let joined_at = self.session(&params.session_id).await?.last_seq;
        if params.after_seq > joined_at {
            return Err(EngineError::past_the_end(params.after_seq, joined_at));
        }
        let sent = Sent {
            session_id: params.session_id,
            seq: params.after_seq,
            blocks: HashMap::new(),
            status: None,
            tails: Vec::new(),
            trouble: None,
            deleted: false,
            outbox: Vec::new(),
        };
        Ok(Subscription {
            engine: Arc::clone(self),
            feed,
            recent,
            live,
            unwatched: None,
            joined_at,
            sent,
        })
    }
}

impl Subscription {
    /// For a client that can't act on what it sees, and so must not keep notices from the user.
    pub fn look_on(&mut self) {
        self.unwatched = Some(Arc::clone(&self.feed).unwatched());
    }

    /// Waits for the next events. There are none once the session is deleted.
    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>, EngineError> {
        while self.sent.outbox.is_empty() && !self.sent.deleted {
            let head = {
                let live = self.live.borrow_and_update();
                // The store is ahead of the feed between a commit and its publication.
                let head = live.last_seq.max(self.joined_at);
                if live.deleted {
                    self.sent.deleted = true;
                } else if live.last_seq == head && self.sent.seq == head {
                    self.sent.catch_up_with(&live);
                }
                head
            };
            if self.sent.seq < head {
                self.read_stored().await?;
            } else if self.sent.outbox.is_empty() && !self.sent.deleted {
                self.live.changed().await.map_err(|_| EngineError::stopping())?;
            }
            if self.sent.deleted {
                self.sent.push_live(EventBody::SessionDeleted);
            }
        }
        Ok(std::mem::take(&mut self.sent.outbox))
    }

    async fn read_stored(&mut self) -> Result<(), EngineError> {
        loop {
            match self.recent.try_recv() {
                Ok(event) if event.seq == Some(self.sent.seq + 1) => self.push_stored(event),
                Ok(_) | Err(TryRecvError::Lagged(_)) => {}
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        if self.sent.outbox.is_empty() {
            let (id, cursor) = (self.sent.session_id.clone(), Cursor::After(self.sent.seq));
            let page = self.engine.store.events(&id, cursor, CATCH_UP_EVENTS).await?;
            self.sent.deleted |= page.is_empty();
            for row in page {
                self.push_stored(Arc::new(view_of(&id, &row)?));
            }
        }
        Ok(())
    }

    fn push_stored(&mut self, event: Arc<Event>) {
        let sent = &mut self.sent;
        sent.seq += 1;
        if sent.seq > self.joined_at && ends_request(&event.body) {
            let (blocks, holds_text) = match &event.body {
                EventBody::ReplyCompleted(reply) => (&reply.blocks[..], reply.awaits_display),
                _ => (&[][..], false),
            };
            sent.drop_blocks(|id| blocks.iter().any(|block| block.id() == Some(id)));
            let shown =
                blocks.iter().filter(|it| !holds_text || !matches!(it, ReplyBlock::Text { .. }));
            shown.for_each(|block| sent.push_new_text(block));
            sent.blocks.clear();
        }
        sent.outbox.push(event);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.engine.client_left(&self.sent.session_id);
    }
}

impl Sent {
    fn catch_up_with(&mut self, live: &Live) {
        self.drop_blocks(|id| live.blocks.iter().any(|block| block.id == *id));
        if self.status != live.status {
            self.status.clone_from(&live.status);
            self.push_live(EventBody::RequestStatus { status: live.status.clone() });
        }
        for block in &live.blocks {
            self.push_new_text(&block.block);
            let sent = self.blocks.entry(block.id.clone()).or_default();
            if block.finished && !std::mem::replace(&mut sent.finished, true) {
                let (request_id, block) = (live.request_id.clone(), block.block.clone());
                self.push_live(EventBody::BlockCompleted { request_id, block });
            }
        }
        if self.tails != live.tails {
            let known = std::mem::replace(&mut self.tails, live.tails.clone());
            for (call_id, tail) in live.tails.iter().filter(|tail| !known.contains(tail)).cloned() {
                self.push_live(EventBody::ToolOutput { call_id, tail });
            }
        }
        if self.trouble != live.trouble {
            self.trouble.clone_from(&live.trouble);
            if let Some(text) = live.trouble.clone() {
                self.push_live(EventBody::Notice { text });
            }
        }
    }

    fn drop_blocks(&mut self, is_kept: impl Fn(&BlockId) -> bool) {
        let dropped = self.blocks.extract_if(|id, _| !is_kept(id));
        let block_ids: Vec<_> = dropped.map(|(id, _)| id).collect();
        if !block_ids.is_empty() {
            self.push_live(EventBody::BlocksDropped { block_ids });
        }
    }

    fn push_new_text(&mut self, block: &ReplyBlock) {
        let (ReplyBlock::Text { block_id, text } | ReplyBlock::Thinking { block_id, text }) = block
        else {
            return;
        };
        let sent = self.blocks.entry(block_id.clone()).or_default();
        let offset = std::mem::replace(&mut sent.bytes, text.len());
        let Some(text) = text.get(offset..).filter(|text| !text.is_empty()) else { return };
        let (block_id, text) = (block_id.clone(), text.to_owned());
        self.push_live(match block {
            ReplyBlock::Text { .. } => EventBody::TextDelta { block_id, offset, text },
            _ => EventBody::ThinkingDelta { block_id, offset, text },
        });
    }

    fn push_live(&mut self, body: EventBody) {
        let session_id = self.session_id.clone();
        self.outbox.push(Arc::new(Event { body, session_id, seq: None, time_ms: now_ms() }));
    }
}
