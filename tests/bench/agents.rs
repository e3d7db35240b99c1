//! What an agent costs: the time until it works, and memory while it does.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::report::Report;
use crate::support::{Gate, Reply, Value, World, json};
use crate::workload::{self, memory, prose, scaled, typical};

const TASK: &str = "Look into it.";

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.start_daemon().await;
    let kinds = [("an agent", json!("general-purpose")), ("a fork of 100 kB", Value::Null)];
    for (what, kind) in kinds {
        let time = start_time(&world, kind).await;
        report
            .time(format!("From the Agent call to the first request of {what}"), time)
            .goal_under(10.0);
    }
    world.write("a.txt", "one\n");
    workload::commit_all(&world);
    let time = start_time(&world, json!("general-purpose")).await;
    report.time("The same for an agent in a git repository", time).goal_under(10.0);
    crowd(report).await;
}

fn call(kind: &Value) -> Value {
    json!({ "description": "Look", "prompt": TASK, "subagent_type": kind })
}

async fn start_time(world: &World, kind: Value) -> Duration {
    let times = Arc::new(Mutex::new((Instant::now(), Instant::now())));
    let seen = Arc::clone(&times);
    world.model.respond_with(move |request| {
        let last = request.messages().last().unwrap().to_string();
        if last.contains(TASK) {
            seen.lock().unwrap().1 = request.arrived_at;
        } else if last.contains("Delegate.") {
            seen.lock().unwrap().0 = Instant::now();
            return Reply::calls("Agent", call(&kind));
        }
        Reply::says("Done.")
    });
    let mut session = world.session().await;
    session.run(&prose(100_000, 0)).await;
    typical(async || {
        session.prompt_with(json!({ "content": "Delegate.", "headless": true })).await;
        session.until_turn_ends().await;
        let (called, asked) = *times.lock().unwrap();
        asked - called
    })
    .await
}

async fn crowd(report: &mut Report) {
    let (count, mut world, gate) = (scaled(500), workload::world(), Gate::new());
    world.start_daemon().await;
    let mut session = world.session().await;
    world.model.script([Reply::says("Ready.")]);
    session.run("Hello.").await;
    let before = memory(&world);

    let calls = (0..count).map(|_| call(&json!("general-purpose")));
    world.model.script([calls.fold(Reply::new(), |reply, input| reply.call("Agent", input))]);
    let reply = Reply::says(prose(1000, 0)).hold(&gate);
    world.model.respond_with(move |_| reply.clone());
    let began = Instant::now();
    session.prompt("Delegate.").await;
    gate.reached_by(count).await;
    let (to_start, live) = (began.elapsed(), memory(&world));
    gate.release();
    let to_end = workload::timed(session.until_turn_ends()).await;

    let each = live.saturating_sub(before) as f64 / count as f64 / 1e3;
    report.add(format!("Memory for each of {count} live agents"), each, "kB").goal_under(300.0);
    report.time("Until all of them stream", to_start);
    report.time("From their last words until their parent's turn ends", to_end);
}
