//! A thousand routines on the real clock: what they cost while they wait, and when all are due at once.

use std::time::{Duration, Instant};

use crate::report::Report;
use crate::support::{Reply, World, json, procfs, wait_until};
use crate::workload::{self, call_all, memory, scaled, timed, typical};

/// Lets the threads of the start retire.
const SETTLING: Duration = Duration::from_secs(15);
/// Holds two of the timer's looks at the clock.
const WINDOW: Duration = Duration::from_secs(60);

pub(crate) async fn run(report: &mut Report) {
    let (count, mut world) = (scaled(1000), workload::world());
    world.model.respond_with(|_| Reply::says("Done."));
    world.start_daemon().await;
    let session = json!({ "cwd": world.project, "env": world.env });
    let routines = (0..count).map(|number| {
        let when = json!({ "type": "cron", "expression": format!("{} 3 29 2 *", number % 60) });
        json!({ "prompt": "Tidy up.", "newSession": session, "triggers": { "when": when } })
    });
    call_all(&mut world.connect().await, "schedule/add", routines).await;
    world.restart_daemon().await;

    tokio::time::sleep(SETTLING).await;
    let pid = world.endpoint().pid;
    let (busy, wakeups) = (processor_time(pid), procfs::wakeups(pid));
    tokio::time::sleep(WINDOW).await;
    let (busy, wakeups) =
        (processor_time(pid).saturating_sub(busy), procfs::wakeups(pid).saturating_sub(wakeups));
    report.time(format!("CPU in a minute with {count} idle schedules"), busy).goal_under(10.0);
    report.add("Wake-ups of its threads in that minute", wakeups as f64, "");
    report.size("Memory with them", memory(&world));
    let listing = typical(async || {
        timed(async { world.claudectl(&["schedule", "ls"]).await.success().len() }).await
    });
    report.time("`claudectl schedule ls`", listing.await);
    report.time(
        format!("{count} due at once, until the last run has ended"),
        all_at_once(&mut world).await,
    );
}

async fn all_at_once(world: &mut World) -> Duration {
    world.stop_daemon().await;
    let clock = world.write("clock", "2100-01-01T00:00:00Z");
    let began = Instant::now();
    world.start_daemon_with(|daemon| _ = daemon.env("CLAUDED_FAKE_CLOCK", clock)).await;
    let mut client = world.connect().await;
    wait_until("all runs to end", async || {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let listed = client.call("schedule/list", json!({ "limit": 1000 })).await;
        listed["schedules"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["lastRun"]["status"] == "completed")
    })
    .await;
    began.elapsed()
}

/// Of the threads that it has now, from the kernel's count in nanoseconds.
fn processor_time(pid: u32) -> Duration {
    let of_thread = |thread: std::fs::DirEntry| {
        let text = std::fs::read_to_string(thread.path().join("schedstat")).unwrap();
        Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap())
    };
    std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(of_thread).sum()
}
