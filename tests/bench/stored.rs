//! Twenty thousand stored sessions beside ten: starting, listing, resuming and searching.

use std::time::Duration;

use crate::report::Report;
use crate::support::{Process, Reply, Signal, World, json};
use crate::workload::{self, call_all, create_sessions, prompt, prose, scaled, timed, typical};

const FEW: usize = 10;
const AT_ONCE: usize = 250;

pub(crate) async fn run(report: &mut Report) {
    let many = scaled(20_000);
    let (mut small, mut large) = (world_with(FEW).await, world_with(many).await);

    let mut client = large.connect().await;
    let common_word = prose(2000, 0).split(' ').find(|word| word.len() == 2).unwrap().to_owned();
    for (kind, query, hits) in [("rare", "needle7x", 1), ("common", &common_word, 20)] {
        let search = typical(async || {
            let params = json!({ "query": query, "limit": 20 });
            timed(async {
                let found = client.call("session/search", params).await;
                assert_eq!(found["hits"].as_array().unwrap().len(), hits);
            })
            .await
        });
        report
            .time(format!("Search of {many} sessions for a {kind} word"), search.await)
            .goal_under(100.0);
    }

    let listings = [time_to_run(&small, &["ls"]).await, time_to_run(&large, &["ls"]).await];
    let resume = ["-c", "-p", "Go on."];
    let resumed = [time_to_run(&small, &resume).await, time_to_run(&large, &resume).await];
    let costs = time_to_run(&large, &["cost", "--by", "session"]).await;
    let export = time_to_run(&large, &["ls", "--json"]).await;
    let starts = [time_to_start(&mut small).await, time_to_start(&mut large).await];
    let pairs =
        [("Start-up", starts), ("`claudectl ls`", listings), ("`claudectl -c -p`", resumed)];
    for (what, [with_few, with_many]) in pairs {
        report.time(format!("{what} with {FEW} sessions"), with_few);
        let ratio = with_many.div_duration_f64(with_few);
        report.add(format!("{what} with {many}, relative to that"), ratio, "×").goal_under(2.0);
    }
    report.time(format!("`claudectl ls --json`, which prints all {many}"), export);
    report.time("`claudectl cost --by session`, which does too", costs);
    let database = large.state.join("clauded.db").metadata().unwrap().len();
    report.size("The database, with 2 kB of text in each session", database);
}

/// Each session has had one turn.
async fn world_with(sessions: usize) -> World {
    let mut world = workload::world();
    world.model.respond_with(|_| Reply::says(prose(1800, fastrand::u64(..))));
    world.start_daemon().await;
    for first in (0..sessions).step_by(AT_ONCE) {
        let mut client = world.connect().await;
        let ids = create_sessions(&world, &mut client, AT_ONCE.min(sessions - first)).await;
        call_all(&mut client, "session/subscribe", ids.clone()).await;
        let text = |number| format!("{} needle{number}x", prose(200, number as u64));
        let prompts = ids.iter().zip(first..).map(|(id, number)| prompt(id, "only", text(number)));
        call_all(&mut client, "session/prompt", prompts).await;
        workload::until_turns_complete(&mut client, ids.len()).await;
    }
    world.restart_daemon().await;
    world
}

async fn time_to_run(world: &World, args: &[&str]) -> Duration {
    typical(async || timed(async { world.claudectl(args).await.success().len() }).await).await
}

/// The daemon prints its address once it accepts connections, so no polling blurs the time.
async fn time_to_start(world: &mut World) -> Duration {
    world.stop_daemon().await;
    typical(async || {
        let began = std::time::Instant::now();
        let mut daemon = Process::spawn(&mut world.clauded_command(&["--listen", "127.0.0.1:0"]));
        daemon.until_output("listens on").await;
        let time = began.elapsed();
        daemon.signal(Signal::TERM);
        daemon.finish().await.success();
        time
    })
    .await
}
