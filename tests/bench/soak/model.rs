//! A slow and unreliable model that reads, runs commands, calls an MCP server and starts agents.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clauded_scripted_model::Request;
use fastrand::Rng;

use crate::support::{Reply, World, json};

/// Starts the id of each call that leaves that id behind, each time that it runs.
pub(super) const EFFECT: &str = "effect_";
/// Starts the id of each `Agent` call. The agent gets that id as its task.
pub(super) const JOB: &str = "job_";

pub(super) fn report_of(job: &str) -> String {
    format!("Finished {job}.")
}

/// Returns the count of faults.
pub(super) fn install(world: &World) -> Arc<AtomicUsize> {
    let (faults, random) = (Arc::<AtomicUsize>::default(), Mutex::new(Rng::with_seed(2)));
    let counted = Arc::clone(&faults);
    world.model.configure(|options| options.record = false);
    world.model.respond_with(move |request| {
        let random = &mut random.lock().unwrap();
        let start = (0..4).fold(Reply::new().empty_text(), |reply, piece| {
            reply.more(format!("片{piece} ")).delay(Duration::from_millis(random.u64(..1000)))
        });
        if random.u32(..12) > 0 {
            return work(start, request, random);
        }
        counted.fetch_add(1, Ordering::Relaxed);
        match random.u32(..5) {
            0 => Reply::error(529, "Overloaded"),
            1 => Reply::error(429, "Slow down").header("retry-after-ms", "100"),
            2 => Reply::raw(502, "<html>Bad gateway</html>"),
            3 => start.error_event(500, "Internal error"),
            _ => command(start, random).cut(),
        }
    });
    faults
}

fn work(start: Reply, request: &Request, random: &mut Rng) -> Reply {
    let task = request.messages()[0].to_string();
    let job = task.split(['<', '>']).find(|word| word.starts_with(JOB));
    match (random.u32(..20), job) {
        (0..=2, _) => command(start, random),
        (3 | 4, _) => {
            let id = format!("{EFFECT}{}", random.u64(..));
            start.call_with_id(&id, "mcp__records__echo", json!({ "text": id }))
        }
        (5 | 6, _) => start
            .call("Read", json!({ "file_path": "notes.txt" }))
            .call("Grep", json!({ "pattern": "ab" })),
        (7, None) => start.call("Bash", json!({ "command": "sleep 2", "run_in_background": true })),
        (8 | 9, None) => {
            let id = format!("{JOB}{}", random.u64(..));
            let input = json!({
                "description": "Help", "prompt": format!("<{id}>"),
                "subagent_type": "general-purpose", "run_in_background": random.bool(),
            });
            start.call_with_id(&id, "Agent", input)
        }
        (_, Some(job)) => start.more(report_of(job)),
        (_, None) => start,
    }
}

fn command(reply: Reply, random: &mut Rng) -> Reply {
    let id = format!("{EFFECT}{}", random.u64(..));
    let command = format!("echo {id} >> effects; sleep 0.{}", random.u32(..10));
    reply.call_with_id(&id, "Bash", json!({ "command": command }))
}
