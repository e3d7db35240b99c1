//! A thousand turns in flight on one connection, all in the middle of a streamed reply.

use std::time::{Duration, Instant};

use crate::report::Report;
use crate::support::{Gate, Reply};
use crate::workload::{self, call_all, create_sessions, memory, prompt, prose, scaled};

/// The size of one earlier turn, of which half is the prompt and half the reply.
const TURN_KILOBYTES: usize = 20;
/// The daemon hands memory back a second after the last session has left it.
const SETTLING: Duration = Duration::from_secs(3);

pub(crate) async fn run(report: &mut Report, history_kilobytes: usize) {
    let (turns, mut world) = (scaled(1000), workload::world());
    world.start_daemon().await;
    let mut client = world.connect().await;
    let sessions = create_sessions(&world, &mut client, turns).await;
    call_all(&mut client, "session/subscribe", sessions.clone()).await;
    for round in 0..history_kilobytes / TURN_KILOBYTES {
        let text = prose(TURN_KILOBYTES * 500, round as u64);
        let prompts = sessions.iter().map(|id| prompt(id, &round.to_string(), text.clone()));
        let reply = Reply::says(&text);
        world.model.respond_with(move |_| reply.clone());
        call_all(&mut client, "session/prompt", prompts).await;
        workload::until_turns_complete(&mut client, turns).await;
    }

    let gate = Gate::new();
    let reply = Reply::says(prose(1000, 0)).hold(&gate).more("Done.");
    world.model.respond_with(move |_| reply.clone());
    let began = Instant::now();
    let prompts = sessions.iter().map(|id| prompt(id, "last", "Go on.".into()));
    call_all(&mut client, "session/prompt", prompts).await;
    let mut streaming = 0;
    while streaming < turns {
        let message = client.next_message().await;
        streaming += usize::from(message["params"]["result"]["type"] == "text.delta");
    }
    gate.reached_by(turns).await;
    let (time_to_stream, in_flight) = (began.elapsed(), memory(&world));
    gate.release();
    workload::until_turns_complete(&mut client, turns).await;
    let peak = workload::peak_memory(&world);
    drop(client);
    world.until_unloaded().await;
    tokio::time::sleep(SETTLING).await;

    let measure =
        format!("Memory with {turns} turns in flight, {history_kilobytes} kB of history each");
    report.size(measure, in_flight).goal_under(300.0);
    report.size("Peak resident memory", peak);
    report.size("Memory once all have unloaded", memory(&world));
    report.time("From the first prompt until all replies stream", time_to_stream);
}
