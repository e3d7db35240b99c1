//! What telemetry adds to a step: the gap from a reply with one Read to the next request.

use std::time::Duration;

use crate::collector::{Collector, Mood};
use crate::reading::Reading;
use crate::report::Report;
use crate::support::{Session, World, json};
use crate::workload::{self, median, memory, scaled, timed};

const STEPS: usize = 10;

/// Each has a daemon of its own, so that the one with telemetry off pays nothing for the others.
struct Subject {
    world: World,
    session: Session,
    reading: Reading,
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
        let mut world = workload::world();
        world.write("file.txt", "text");
        let reading = Reading::of(&world, vec!["file.txt".into(); STEPS]);
        world.start_daemon().await;
        world.env.extend(variables);
        subjects.push(Subject { session: world.session().await, world, reading, gaps: Vec::new() });
    }
    // In turns, so that other load on the machine falls on all alike.
    let turns = scaled(100);
    for _ in 0..turns {
        for Subject { session, reading, gaps, .. } in &mut subjects {
            session.run("Read on.").await.answer();
            session.seen.clear();
            gaps.extend(reading.take_gaps());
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
