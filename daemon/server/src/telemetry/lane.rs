//! The task that exports one signal of one destination, and the bounded queue before it. Nothing
//! that fills a queue ever waits for the task.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use opentelemetry_sdk::Resource;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::config::Route;
use super::exporters::{Batch, Exporter};

const QUEUED_ITEMS: usize = 16_384;
const QUEUED_BYTES: usize = 16 << 20;
const BATCH_ITEMS: usize = 512;
/// A gRPC server takes 4 MiB by default.
const BATCH_BYTES: usize = 1 << 20;
/// Between exports that were asked for, so that a crowd of short runs shares them.
const BREATHER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Lane {
    flush: Notify,
    /// Items that were dropped, and exports that failed.
    pub(super) dropped: AtomicU64,
    pub(super) failures: AtomicU64,
}

/// Events or spans that wait for their export, each with its rough size.
pub(super) struct Queue<T> {
    pub(super) lane: Arc<Lane>,
    waiting: Mutex<(Vec<(T, usize)>, usize)>,
}

impl Lane {
    /// Has what waits sent now, and not at the end of the interval.
    pub(super) fn flush(&self) {
        self.flush.notify_one();
    }

    /// Runs until `closing` is cancelled, and then exports once more. `collect` gives what is due.
    pub(super) async fn run<F: Future<Output = Vec<Batch>>>(
        self: Arc<Self>,
        route: Route,
        resource: Resource,
        closing: CancellationToken,
        mut collect: impl FnMut() -> F,
    ) {
        let (name, period) = (route.to_string(), route.interval);
        let exporter = Exporter::new(route, resource).await;
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_failing = false;
        loop {
            let (is_last, was_asked) = tokio::select! {
                biased;
                () = closing.cancelled() => (true, false),
                _ = ticks.tick() => (false, false),
                () = self.flush.notified() => (false, true),
            };
            for batch in collect().await {
                let sending = async { exporter.as_ref().map_err(String::clone)?.send(batch).await };
                // A collector that is known to fail holds up no stop.
                let sent = match is_failing {
                    true => closing.run_until_cancelled(sending).await,
                    false => Some(sending.await),
                };
                match &sent {
                    None => return,
                    Some(Ok(())) if is_failing => {
                        tracing::info!("the export of {name} works again")
                    }
                    Some(Err(cause)) if !is_failing => {
                        tracing::warn!("the export of {name} fails, and its data is lost: {cause}");
                    }
                    Some(_) => {}
                }
                is_failing = matches!(sent, Some(Err(_)));
                self.failures.fetch_add(is_failing.into(), Relaxed);
            }
            if is_last {
                return;
            }
            if was_asked {
                closing.run_until_cancelled(tokio::time::sleep(BREATHER)).await;
            }
        }
    }
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        Self { lane: Arc::default(), waiting: Mutex::default() }
    }

    pub(super) fn push(&self, item: T, bytes: usize) {
        let (items, total) = &mut *self.lock();
        if items.len() >= QUEUED_ITEMS || *total + bytes > QUEUED_BYTES {
            self.lane.dropped.fetch_add(1, Relaxed);
            return;
        }
        items.push((item, bytes));
        *total += bytes;
        if items.len() >= QUEUED_ITEMS / 8 || *total >= QUEUED_BYTES / 8 {
            self.lane.flush();
        }
    }

    /// All that waits, in the sizes of an export.
    pub(super) fn take(&self) -> Vec<Vec<T>> {
        let (items, _) = std::mem::take(&mut *self.lock());
        let (mut batches, mut total) = (Vec::<Vec<T>>::new(), 0);
        for (item, bytes) in items {
            total += bytes;
            match batches.last_mut() {
                Some(batch) if batch.len() < BATCH_ITEMS && total <= BATCH_BYTES => {
                    batch.push(item)
                }
                _ => {
                    total = bytes;
                    batches.push(vec![item]);
                }
            }
        }
        batches
    }

    fn lock(&self) -> MutexGuard<'_, (Vec<(T, usize)>, usize)> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_nobody_empties_stays_bounded_and_counts_its_losses() {
        for (bytes, kept, batches) in [(10, QUEUED_ITEMS, 32), (400 << 10, 40, 20)] {
            let queue = Queue::new();
            (0..20_000).for_each(|item| queue.push(item, bytes));
            assert_eq!(queue.lane.dropped.load(Relaxed), 20_000 - kept as u64);
            let taken = queue.take();
            assert_eq!((taken.len(), taken.concat()), (batches, (0..kept).collect()));
        }
    }
}
