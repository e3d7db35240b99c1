//! Ten thousand notes in memory: picking those that fit a prompt, and what they add to a turn.

use std::time::{Duration, Instant};

use crate::report::Report;
use crate::support::{Reply, World, json};
use crate::workload::{self, prose, timed, typical};

const NOTES: u64 = 10_000;
const AT_ONCE: u64 = 250;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.model.configure(|options| options.record = true);
    world.model.respond_with(|_| Reply::says("Done."));
    world.start_daemon().await;
    report.time(
        "A new session's prompt to its request, with memory off",
        to_request(&world, false).await,
    );
    report.time(
        "A new session's prompt to its request, with no notes",
        to_request(&world, true).await,
    );

    let (mut client, place) =
        (world.connect().await, json!({ "cwd": world.project, "env": world.env }));
    let description = |number| prose(70, NOTES + number);
    for first in (0..NOTES).step_by(AT_ONCE as usize) {
        let text = |number| {
            format!("---\ndescription: {}\n---\n{}", description(number), prose(600, number))
        };
        let files: Vec<_> =
            (first..first + AT_ONCE).map(|n| (format!("note-{n}"), text(n))).collect();
        let imported =
            client.call("memory/import", json!({ "place": place, "files": files })).await;
        assert_eq!(imported["saved"], AT_ONCE, "{imported}");
    }

    for (kind, filler) in [("short", 20), ("long", 2000)] {
        let mut number = 0;
        let recall = typical(async || {
            number += 1;
            let query = format!("{} {}", prose(filler, 2 * NOTES + number), description(number));
            let params = json!({ "place": place, "query": query, "recall": true });
            timed(async {
                let found = client.call("memory/search", params).await;
                let mut names = found["notes"].as_array().unwrap().iter().map(|note| &note["name"]);
                assert!(
                    names.any(|name| *name == format!("note-{number}")),
                    "note-{number} was missed"
                );
            })
            .await
        });
        report
            .time(format!("Recall over {NOTES} notes for a {kind} prompt"), recall.await)
            .goal_under(10.0);
    }
    report.time(
        "A new session's prompt to its request, with their index",
        to_request(&world, true).await,
    );
}

async fn to_request(world: &World, has_memory: bool) -> Duration {
    typical(async || {
        let mut session =
            world.session_with(json!({ "settings": { "autoMemoryEnabled": has_memory } })).await;
        let began = Instant::now();
        session.run(&prose(100, 0)).await.answer();
        world.model.last_request().arrived_at - began
    })
    .await
}
