//! A subscription to the fleet. A session only leaves its id with each follower, who reads the rows
//! at its own pace. So changes merge by themselves, and a slow client costs a session nothing.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use clauded_proto::{FleetEvent, FleetParams, FleetRow, SessionId, limits};
use clauded_store::Glances;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Workers, latest_count};
use crate::locks::lock;
use crate::{Engine, EngineError};

/// A follower that falls further behind than this starts afresh.
const CHANGED_SESSIONS: usize = 4096;
const SHORTEST_REST: Duration = Duration::from_millis(40);
const LONGEST_REST: Duration = Duration::from_secs(1);
/// A follower rests this many times as long as it has worked, which bounds its share of a core.
const REST_FACTOR: u32 = 20;

#[derive(Default)]
pub(crate) struct Followers {
    /// Spares a step the lock.
    any: AtomicBool,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
}

pub struct Follower {
    engine: Arc<Engine>,
    inbox: Arc<Inbox>,
    latest: u32,
    workers: Workers,
    rests_until: Instant,
}

#[derive(Default)]
struct Inbox {
    /// `None` stands for all.
    changed: Mutex<Option<HashSet<SessionId>>>,
    filled: Notify,
}

impl Engine {
    pub fn follow_fleet(self: &Arc<Self>, params: FleetParams) -> Follower {
        let (inbox, followers) = (Arc::<Inbox>::default(), &self.watchers.followers);
        inbox.filled.notify_one();
        let mut inboxes = lock(&followers.inboxes);
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(Arc::downgrade(&inbox));
        followers.any.store(true, Ordering::SeqCst);
        Follower {
            engine: Arc::clone(self),
            inbox,
            latest: latest_count(params.limit),
            workers: Workers::default(),
            rests_until: Instant::now(),
        }
    }
}

impl Followers {
    /// The change must be in the store.
    pub(crate) fn changed(&self, root: &SessionId) {
        if !self.any.load(Ordering::SeqCst) {
            return;
        }
        let mut inboxes = lock(&self.inboxes);
        inboxes.retain(|inbox| {
            let Some(inbox) = inbox.upgrade() else { return false };
            lock(&inbox.changed)
                .take_if(|ids| ids.insert(root.clone()) && ids.len() > CHANGED_SESSIONS);
            inbox.filled.notify_one();
            true
        });
        self.any.store(!inboxes.is_empty(), Ordering::SeqCst);
    }
}

impl Follower {
    pub async fn next(&mut self) -> Result<Vec<Arc<FleetEvent>>, EngineError> {
        loop {
            self.inbox.filled.notified().await;
            tokio::time::sleep_until(self.rests_until).await;
            let began = Instant::now();
            let event = self.read().await?;
            let rest = (began.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
            self.rests_until = Instant::now() + rest;
            if event.reset || !event.sessions.is_empty() || !event.removed.is_empty() {
                return Ok(pages(event));
            }
        }
    }

    async fn read(&mut self) -> Result<FleetEvent, EngineError> {
        let changed = lock(&self.inbox.changed).replace(HashSet::new());
        let reset = changed.is_none();
        let mut removed = Vec::from_iter(changed.unwrap_or_default());
        let which = if reset { Glances::Latest(self.latest) } else { Glances::Of(&removed) };
        let rows = self.engine.rows(which).await?;
        let found: HashSet<_> = rows.iter().map(|row| &row.session_id).collect();
        removed.retain(|id| !found.contains(id));
        self.workers.0.retain(|id, _| !reset && !removed.contains(id));
        let sessions = self.workers.update(&self.engine, rows);
        Ok(FleetEvent {
            reset,
            sessions,
            removed,
            more: false,
            today_usd: self.engine.ledger.add(0.0),
        })
    }
}

/// Approvals hold whole files, so many rows may not fit in one message.
fn pages(mut whole: FleetEvent) -> Vec<Arc<FleetEvent>> {
    let size = |row: &FleetRow| serde_json::to_vec(&row.approval).map_or(0, |json| json.len());
    let (mut pages, mut bytes) = (Vec::new(), 0);
    for row in std::mem::take(&mut whole.sessions) {
        if bytes > limits::PAGE_BYTES || whole.sessions.len() == limits::PAGE_ITEMS as usize {
            let next = FleetEvent { today_usd: whole.today_usd, ..FleetEvent::default() };
            pages.push(Arc::new(FleetEvent { more: true, ..std::mem::replace(&mut whole, next) }));
            bytes = 0;
        }
        bytes += size(&row);
        whole.sessions.push(row);
    }
    pages.push(Arc::new(whole));
    pages
}
