//! What telemetry adds to a step: the gap from a reply with one Read to the next request.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clauded_scripted_model::Usage;

use crate::collector::{Collector, Mood};
use crate::report::Report;
use crate::support::{Reply, Session, World, json};
use crate::workload::{self, median, memory, scaled, timed};

const STEPS: usize = 10;

/// Each has a daemon of its own, so that the one with telemetry off pays nothing for the others.
struct Subject {
    world: World,
    session: Session,
    /// When each request arrived, and when it was answered.
    times: Arc<Mutex<Vec<(Instant, Instant)>>>,
    gaps: Vec<Duration>,
}

pub(crate) async fn run(report: &mut Report) {
    let (live, stalled) = (Collector::start("grpc").await, Collector::start("grpc").await);
    stalled.set_mood(Mood::Stalling);
    // Bound, so that nothing else can take the port, and not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut dead = live.variables();
    let address = format!("http://{}", closed.local_addr().unwrap());
    dead.insert("OTEL_EXPORTER_OTLP_ENDPOINT".into(), address);

    let mut subjects = Vec::new();
    for variables in [Default::default(), live.variables(), dead, stalled.variables()] {
        let (mut world, times) = (workload::world(), Arc::new(Mutex::new(Vec::new())));
        world.write("file.txt", "text");
        let recorded = Arc::clone(&times);
        world.model.respond_with(move |request| {
            let mut times = recorded.lock().unwrap();
            times.push((request.arrived_at, Instant::now()));
            let reply = match times.len() {
                ..=STEPS => Reply::calls("Read", json!({ "file_path": "file.txt" })),
                _ => Reply::says("Done."),
            };
            reply.usage(Usage { input: 100, output: 10, ..Usage::default() })
        });
        world.start_daemon().await;
        world.env.extend(variables);
        subjects.push(Subject { session: world.session().await, world, times, gaps: Vec::new() });
    }
    // In turns, so that other load on the machine falls on all alike.
    let turns = scaled(100);
    for _ in 0..turns {
        for Subject { session, times, gaps, .. } in &mut subjects {
            session.run("Read on.").await.answer();
            session.seen.clear();
            let times = std::mem::take(&mut *times.lock().unwrap());
            gaps.extend(times.windows(2).map(|pair| pair[1].0 - pair[0].1));
        }
    }
    live.until("every trace", |got| got.spans("interaction", json!({})).len() == turns).await;

    let [off, others @ ..] = &mut subjects[..] else { return };
    let (gap, size) = (median(off.gaps.clone()), memory(&off.world));
    report.time("A step with telemetry off", gap);
    let names = ["a collector", "a dead collector", "a collector that never answers"];
    for (name, subject) in names.into_iter().zip(others) {
        let more = median(subject.gaps.clone()).as_secs_f64() / gap.as_secs_f64() - 1.0;
        report.add(format!("Added with {name}"), more * 100.0, "%").goal_under(5.0);
        let more = memory(&subject.world).saturating_sub(size);
        report.size(format!("Memory added with {name}"), more);
        report.time(format!("A stop with {name}"), timed(subject.world.stop_daemon()).await);
    }
}
