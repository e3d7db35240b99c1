//! Twenty thousand stored sessions beside ten: starting, listing, resuming and searching.

use std::time::Duration;

use crate::report::Report;
use crate::support::{Reply, World, json};
use crate::workload::{self, add_sessions, prose, scaled, time_to_listen, timed, typical};

const FEW: usize = 10;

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
    add_sessions(&world, sessions, |it| format!("{} needle{it}x", prose(200, it))).await;
    world.restart_daemon().await;
    world
}

async fn time_to_run(world: &World, args: &[&str]) -> Duration {
    typical(async || timed(async { world.claudectl(args).await.success().len() }).await).await
}

async fn time_to_start(world: &mut World) -> Duration {
    world.stop_daemon().await;
    typical(async || time_to_listen(world).await.0).await
}
