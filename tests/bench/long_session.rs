//! One very long session: attaching to it, loading it, and the gap between its steps.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use clauded_scripted_model::Usage;

use crate::report::Report;
use crate::support::{Reply, Session, World, json};
use crate::terminal::Terminal;
use crate::workload::{self, median, memory, prose, scaled, timed, typical};

pub(crate) const LAST_WORDS: &str = "That was the last step.";
/// The steps up to a reported one whose median is taken.
const WINDOW: usize = 15;

/// One request, as the model saw it.
pub(crate) struct Step {
    arrived_at: Instant,
    answered_at: Instant,
    bytes: usize,
}

type Steps = Arc<Mutex<Vec<Step>>>;

pub(crate) async fn attach(report: &mut Report) {
    // Each call makes two events.
    let (mut world, session, steps) = long_turn(scaled(250), 100, 20).await;
    let events = session.last_seq;
    world.restart_daemon().await;

    let shown = typical(async || {
        let began = Instant::now();
        let mut terminal = Terminal::run(&world, &["attach", &session.id], 100);
        terminal.until_shown(LAST_WORDS).await;
        let time = began.elapsed();
        terminal.hang_up().await;
        time
    });
    let measure = format!("`claudectl attach` shows the end of {events} events");
    report.time(measure, shown.await).goal_under(100.0);

    let loaded = typical(async || {
        world.restart_daemon().await;
        let mut client = world.connect().await;
        // An update that changes nothing only loads the session.
        timed(client.call("session/update", session.params(json!({})))).await
    });
    report.time("Loading that session, which a prompt waits for", loaded.await);
    report.size("Memory with it loaded", memory(&world));
    report.size("Its last request", steps.lock().unwrap().last().unwrap().bytes as u64);
}

pub(crate) async fn steps(report: &mut Report) {
    let last = scaled(2000);
    let (_world, _session, steps) = long_turn(last, 1, 500).await;
    let steps = steps.lock().unwrap();
    let gap_at = |step: usize| -> Duration {
        let pairs = steps[step - WINDOW..=step].windows(2);
        median(pairs.map(|pair| pair[1].arrived_at - pair[0].answered_at).collect())
    };
    for step in [20, 200, 2000].into_iter().filter(|step| *step <= last) {
        let kilobytes = steps[step].bytes / 1000;
        report.time(format!("Gap at step {step}, with a request of {kilobytes} kB"), gap_at(step));
    }
    let megabytes = (steps[last].bytes - steps[20].bytes) as f64 / 1e6;
    let growth_ms = (gap_at(last).as_secs_f64() - gap_at(20).as_secs_f64()) * 1e3;
    report.add("Growth of the gap for each MB of request", growth_ms / megabytes, "ms");
}

/// Runs one turn of `replies` replies, each of which reads a file `calls` times.
pub(crate) async fn long_turn(
    replies: usize,
    calls: usize,
    file_bytes: usize,
) -> (World, Session, Steps) {
    let (mut world, steps) = (workload::world(), Steps::default());
    world.write("file.txt", prose(file_bytes, 0));
    let read = |reply: Reply, _| reply.call("Read", json!({ "file_path": "file.txt" }));
    let (reading, recorded) = ((0..calls).fold(Reply::says("Reading on."), read), steps.clone());
    world.model.respond_with(move |request| {
        let mut steps = recorded.lock().unwrap();
        let reply = if steps.len() < replies { reading.clone() } else { Reply::says(LAST_WORDS) };
        let (arrived_at, bytes) = (request.arrived_at, request.raw_body.len());
        steps.push(Step { arrived_at, answered_at: Instant::now(), bytes });
        // Else the model would walk the whole request for an estimate, inside the measured gap.
        reply.usage(Usage { input: 100, output: 10, ..Usage::default() })
    });
    world.start_daemon().await;
    let mut session = world.session().await;
    session.prompt("Read on.").await;
    for _ in 0..replies {
        session.until("reply.completed").await;
        session.seen.clear();
    }
    assert_eq!(session.until_turn_ends().await.answer(), LAST_WORDS);
    (world, session, steps)
}
