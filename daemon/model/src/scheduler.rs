//! Holds back every request with one key and model while the provider wants a pause, and then lets
//! them go one at a time, so that they don't all hit the limit again at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use dashmap::DashMap;
use reqwest::header::HeaderMap;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::Endpoint;
use crate::error::{header, wait_until};

/// The gap between requests that waited. It narrows so that any crowd is through in seconds.
const WIDEST_GAP: Duration = Duration::from_millis(50);
const RELEASE_SPAN: Duration = Duration::from_secs(2);
/// Limits are per minute, so a later reset means that a clock is wrong.
const LONGEST_RESET: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Scheduler {
    lanes: DashMap<(Endpoint, String), Arc<Lane>>,
}

pub(crate) struct Lane {
    hold: watch::Sender<Hold>,
    /// Its holder goes next, at this time. Tokio's mutex is fair, so it is also the queue.
    front: Mutex<Instant>,
    /// Background requests queue here first, so that only one of them is ever in the way.
    back: Mutex<()>,
    waiting_interactive: AtomicU32,
    waiting_background: AtomicU32,
}

#[derive(Clone)]
pub(crate) struct Hold {
    pub(crate) until: Instant,
    pub(crate) cause: String,
}

/// Counts a request as waiting, also if it is dropped midway.
struct Waiting<'a>(&'a AtomicU32);

impl Scheduler {
    pub(crate) fn lane(&self, endpoint: &Endpoint, model: &str) -> Arc<Lane> {
        let key = (endpoint.clone(), model.to_owned());
        if let Some(lane) = self.lanes.get(&key) {
            return Arc::clone(&lane);
        }
        // Keys rotate, so lanes that are neither used nor held must not pile up.
        self.lanes.retain(|_, lane| Arc::strong_count(lane) > 1 || lane.hold().is_some());
        Arc::clone(&self.lanes.entry(key).or_default())
    }
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            hold: watch::Sender::new(Hold { until: Instant::now(), cause: String::new() }),
            front: Mutex::new(Instant::now()),
            back: Mutex::new(()),
            waiting_interactive: AtomicU32::new(0),
            waiting_background: AtomicU32::new(0),
        }
    }
}

impl Lane {
    pub(crate) fn hold(&self) -> Option<Hold> {
        let hold = self.hold.borrow();
        (hold.until > Instant::now()).then(|| hold.clone())
    }

    pub(crate) fn hold_for(&self, wait: Duration, cause: &str) {
        let until = Instant::now() + wait;
        self.hold.send_modify(|hold| {
            if until > hold.until {
                *hold = Hold { until, cause: cause.to_owned() };
            }
        });
    }

    /// Ends a hold that a request has passed in spite of it, unless a longer one has come since.
    pub(crate) fn lift(&self, passed: &Hold) {
        self.hold.send_modify(|hold| {
            if hold.until == passed.until {
                hold.until = Instant::now();
            }
        });
    }

    /// Holds the lane when a response says that one of the limits is used up.
    pub(crate) fn observe(&self, headers: &HeaderMap) {
        for limit in ["requests", "tokens", "input-tokens", "output-tokens"] {
            let field = |name| header(headers, &format!("anthropic-ratelimit-{limit}-{name}"));
            if field("remaining") == Some("0")
                && let Some(reset) = field("reset").and_then(|time| time.parse().ok())
            {
                let cause = format!("the rate limit on {limit} is used up");
                self.hold_for(wait_until(reset).min(LONGEST_RESET), &cause);
            }
        }
    }

    /// Returns when the request may be sent.
    pub(crate) async fn admit(&self, interactive: bool) {
        // Only those that were held are spaced out. If newcomers joined them, a busy lane's queue
        // would never drain.
        if self.hold().is_none() {
            return;
        }
        let count = if interactive { &self.waiting_interactive } else { &self.waiting_background };
        let _waiting = Waiting::new(count);
        let _back = if interactive { None } else { Some(self.back.lock().await) };
        loop {
            let mut turn = self.front.lock().await;
            tokio::time::sleep_until(*turn).await;
            let mut changes = self.hold.subscribe();
            while let Some(hold) = self.hold() {
                let _ = tokio::time::timeout_at(hold.until, changes.changed()).await;
            }
            if interactive || self.waiting_interactive.load(Ordering::Relaxed) == 0 {
                *turn = Instant::now() + WIDEST_GAP.min(RELEASE_SPAN / self.waiting().max(1));
                return;
            }
        }
    }

    fn waiting(&self) -> u32 {
        let counts = [&self.waiting_interactive, &self.waiting_background];
        counts.iter().map(|count| count.load(Ordering::Relaxed)).sum()
    }
}

impl<'a> Waiting<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn held_requests_leave_spaced_out_and_interactive_ones_first() {
        let (lane, began) = (Lane::default(), Instant::now());
        lane.hold_for(Duration::from_secs(1), "rate limit");
        let admitted = [false, false, true, true].map(async |interactive| {
            lane.admit(interactive).await;
            began.elapsed().as_millis()
        });
        assert_eq!(join_all(admitted).await, [1100, 1150, 1000, 1050]);
        lane.admit(false).await;
        assert_eq!(began.elapsed().as_millis(), 1150);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_comes_after_the_hold_does_not_queue() {
        let (lane, began) = (Lane::default(), Instant::now());
        lane.hold_for(Duration::from_secs(1), "rate limit");
        let newcomer = async {
            tokio::time::sleep(Duration::from_millis(1010)).await;
            lane.admit(true).await;
            began.elapsed().as_millis()
        };
        assert_eq!(
            tokio::join!(join_all([true; 10].map(|watched| lane.admit(watched))), newcomer).1,
            1010
        );
    }

    #[tokio::test(start_paused = true)]
    async fn lifting_a_hold_lets_those_go_that_wait_but_leaves_a_later_hold() {
        let (lane, began) = (Lane::default(), Instant::now());
        lane.hold_for(Duration::from_secs(30), "rate limit");
        let first = lane.hold().unwrap();
        lane.hold_for(Duration::from_secs(50), "rate limit");
        lane.lift(&first);
        let lifting = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            lane.lift(&lane.hold().unwrap());
        };
        tokio::join!(lane.admit(true), lifting);
        assert_eq!(began.elapsed().as_secs(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_used_up_limit_holds_the_lane() {
        let lane = Lane::default();
        let mut headers = HeaderMap::new();
        headers.insert("anthropic-ratelimit-tokens-reset", "2099-01-01T00:00:00Z".parse().unwrap());
        for (remaining, expected) in [("5", None), ("0", Some(LONGEST_RESET))] {
            headers.insert("anthropic-ratelimit-tokens-remaining", remaining.parse().unwrap());
            lane.observe(&headers);
            assert_eq!(lane.hold().map(|hold| hold.until - Instant::now()), expected);
        }
    }
}
