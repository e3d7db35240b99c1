//! The fleet view with a thousand sessions, and what following the fleet adds to a step.

use crate::reading::Reading;
use crate::report::Report;
use crate::support::{Reply, World, json};
use crate::terminal::Terminal;
use crate::workload::{self, add_sessions, median, prose, scaled, timed, typical};

const SESSIONS: usize = 1000;
const STEPS: usize = 20;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.model.respond_with(|_| Reply::says("Done."));
    world.start_daemon().await;
    add_sessions(&world, SESSIONS, |number| prose(60, number)).await;
    world.restart_daemon().await;

    for (what, args, shown) in
        [("fleet view", "agents", "1000 sessions"), ("picker", "--resume", "1000 in")]
    {
        let opening = typical(async || {
            timed(async { Terminal::run(&world, &[args], 100).until_shown(shown).await }).await
        });
        report
            .time(format!("The {what} shows {SESSIONS} sessions"), opening.await)
            .goal_under(100.0);
    }
    let mut terminal = Terminal::run(&world, &["agents"], 100);
    terminal.until_shown("1000 sessions").await;
    terminal.press("/").await;
    let mut typed = "find: ".to_owned();
    let key = typical(async || {
        typed.push('a');
        timed(async {
            terminal.press("a").await;
            terminal.until_shown(&typed).await
        })
        .await
    });
    report.time("A key that filters them", key.await).goal_under(16.0);
    drop(terminal);
    steps(report, &world).await;
}

async fn steps(report: &mut Report, world: &World) {
    world.write("file.txt", "text");
    let reading = Reading::of(world, vec!["file.txt".into(); STEPS]);
    let (mut follower, mut gaps) = (world.connect().await, [Vec::new(), Vec::new()]);
    // In turns, so that other load on the machine falls on both alike.
    for is_followed in [false, true].repeat(scaled(100)) {
        let mut subscription = None;
        if is_followed {
            let id = follower.call("fleet/subscribe", json!({ "limit": 0 })).await;
            follower.next_event(subscription.insert(id)).await;
        }
        world.session().await.run("Read on.").await.answer();
        gaps[usize::from(is_followed)].extend(reading.take_gaps());
        if let Some(id) = subscription {
            follower.call("fleet/unsubscribe", json!({ "subscription": id })).await;
        }
    }
    let [alone, followed] = gaps.map(median);
    report.time("A step while nobody follows the fleet", alone);
    report.time("Added by a follower", followed.saturating_sub(alone)).goal_under(0.2);
}
