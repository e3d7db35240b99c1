//! All three signals under one set of variables.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use clauded_engine::trace::{Detail, Fact};
use clauded_engine::{Engine, Report};
use clauded_proto::Env;
use opentelemetry::KeyValue;
use opentelemetry_sdk::logs::SdkLogRecord;
use opentelemetry_sdk::trace::SpanData;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::config::{Config, Route, Signal};
use super::counters::Counters;
use super::events::Events;
use super::exporters::Batch;
use super::lane::{Lane, Queue};
use super::spans;
use super::wording::Teller;

/// Dropping it has each signal exported once more.
pub(super) struct Destination {
    config: Config,
    counters: Option<(Arc<Counters>, Arc<Lane>)>,
    events: Option<(Events, Arc<Queue<SdkLogRecord>>)>,
    spans: Option<Arc<Queue<SpanData>>>,
    _closing: DropGuard,
}

impl Destination {
    pub(super) fn start(
        variables: &Env,
        installation_id: &str,
        engine: Arc<OnceLock<Weak<Engine>>>,
        tasks: &TaskTracker,
    ) -> Self {
        let (config, closing) =
            (Config::read(variables, installation_id), CancellationToken::new());
        config.problems.iter().for_each(|problem| tracing::warn!("telemetry: {problem}"));
        let counters = config.route(Signal::Metrics).map(|route| {
            let (counters, lane) = (Arc::new(Counters::new(&config)), Arc::<Lane>::default());
            let read = Arc::clone(&counters);
            let collect = move || {
                let (counters, engine) = (Arc::clone(&read), engine.get().and_then(Weak::upgrade));
                async move { Vec::from_iter(counters.collect(engine).await.map(Batch::Metrics)) }
            };
            let resource = config.resource.clone();
            tasks.spawn(Arc::clone(&lane).run(route, resource, closing.clone(), collect));
            (counters, lane)
        });
        let events = config.route(Signal::Logs).map(|route| {
            (Events::new(), start_queue(route, Batch::Logs, &config, &closing, tasks))
        });
        let spans = config
            .route(Signal::Traces)
            .map(|route| start_queue(route, Batch::Traces, &config, &closing, tasks));
        Self { config, counters, events, spans, _closing: closing.drop_guard() }
    }

    pub(super) fn take(&self, report: Report<'_>) {
        let Config { labels, content, .. } = &self.config;
        let teller = Teller { session: report.session, labels, content: *content };
        if let Some(((counters, _), time)) = self.counters.as_ref().zip(report.commit_time) {
            counters.add_commit(time);
        }
        for moment in &report.moments {
            if let Some((counters, _)) = &self.counters {
                counters.add(&teller, &moment.fact);
            }
            if let Some((events, queue)) = &self.events {
                events.of(&teller, moment).for_each(|(event, bytes)| queue.push(event, bytes));
            }
            if let Some(queue) = &self.spans
                && let Some(span) = spans::of(&teller, moment)
            {
                let of_events = span.events.iter().map(|event| size_of(&event.attributes));
                let bytes = size_of(&span.attributes) + of_events.sum::<usize>();
                queue.push(span, bytes);
            }
        }
        // The machine of a short run may be gone long before the interval is over.
        let ends_run = |fact: &Fact| {
            matches!(fact, Fact::Closed | Fact::Span(_, Detail::Turn { is_headless: true, .. }))
        };
        if report.session.agent.is_none() && report.moments.iter().any(|it| ends_run(&it.fact)) {
            self.lanes().for_each(|lane| lane.flush());
        }
    }

    /// The events and spans that found their queue full, and the exports that failed.
    pub(super) fn losses(&self) -> (u64, u64) {
        let dropped = self.lanes().map(|lane| lane.dropped.load(Relaxed)).sum();
        (dropped, self.lanes().map(|lane| lane.failures.load(Relaxed)).sum())
    }

    fn lanes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        let counters = self.counters.iter().map(|(_, lane)| lane);
        let events = self.events.iter().map(|(_, queue)| &queue.lane);
        counters.chain(events).chain(self.spans.iter().map(|queue| &queue.lane))
    }
}

/// Roughly what they take in memory.
pub(super) fn size_of(attributes: &[KeyValue]) -> usize {
    let text = |it: &KeyValue| match &it.value {
        opentelemetry::Value::String(text) => text.as_str().len(),
        _ => 0,
    };
    size_of_val(attributes) + attributes.iter().map(text).sum::<usize>()
}

fn start_queue<T: Send + 'static>(
    route: Route,
    batch: fn(Vec<T>) -> Batch,
    config: &Config,
    closing: &CancellationToken,
    tasks: &TaskTracker,
) -> Arc<Queue<T>> {
    let queue = Arc::new(Queue::new());
    let (lane, read) = (Arc::clone(&queue.lane), Arc::clone(&queue));
    let collect = move || std::future::ready(read.take().into_iter().map(batch).collect());
    tasks.spawn(lane.run(route, config.resource.clone(), closing.clone(), collect));
    queue
}
