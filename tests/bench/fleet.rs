//! The fleet view with a thousand sessions, and what following the fleet adds to a step.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use clauded_scripted_model::Usage;

use crate::report::Report;
use crate::support::{Reply, World, json};
use crate::terminal::Terminal;
use crate::workload::{
    self, call_all, create_sessions, median, prompt, prose, scaled, timed, typical,
};

const SESSIONS: usize = 1000;
const STEPS: usize = 20;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.model.respond_with(|_| Reply::says("Done."));
    world.start_daemon().await;
    let mut client = world.connect().await;
    let ids = create_sessions(&world, &mut client, SESSIONS).await;
    call_all(&mut client, "session/subscribe", ids.clone()).await;
    let prompts = ids.iter().zip(0..).map(|(id, number)| prompt(id, "only", prose(60, number)));
    call_all(&mut client, "session/prompt", prompts).await;
    workload::until_turns_complete(&mut client, SESSIONS).await;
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
    let times = Arc::new(Mutex::new(Vec::new()));
    let recorded = Arc::clone(&times);
    world.model.respond_with(move |request| {
        let mut times = recorded.lock().unwrap();
        times.push((request.arrived_at, Instant::now()));
        let read = Reply::calls("Read", json!({ "file_path": "file.txt" }));
        let reply = if times.len() <= STEPS { read } else { Reply::says("Done.") };
        reply.usage(Usage { input: 100, output: 10, ..Usage::default() })
    });
    let (mut follower, mut gaps) = (world.connect().await, [Vec::new(), Vec::new()]);
    // In turns, so that other load on the machine falls on both alike.
    for is_followed in [false, true].repeat(scaled(100)) {
        let mut subscription = None;
        if is_followed {
            let id = follower.call("fleet/subscribe", json!({ "limit": 0 })).await;
            follower.next_event(subscription.insert(id)).await;
        }
        world.session().await.run("Read on.").await.answer();
        let times = std::mem::take(&mut *times.lock().unwrap());
        gaps[usize::from(is_followed)].extend(times.windows(2).map(|pair| pair[1].0 - pair[0].1));
        if let Some(id) = subscription {
            follower.call("fleet/unsubscribe", json!({ "subscription": id })).await;
        }
    }
    let [alone, followed] = gaps.map(median);
    report.time("A step while nobody follows the fleet", alone);
    report.time("Added by a follower", followed.saturating_sub(alone)).goal_under(0.2);
}
