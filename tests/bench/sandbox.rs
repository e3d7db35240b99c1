//! What a restraint adds to a command, from `tool.started` to `tool.completed`.

use std::time::{Duration, Instant};

use crate::report::Report;
use crate::support::{Reply, Session, World, json};
use crate::workload;

const ROUNDS: usize = 101;

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.start_daemon().await;
    for name in ["HEAD", "config", "hooks/none"] {
        world.write(&format!(".git/{name}"), "");
    }
    let mut sessions = [
        (world.session_with(json!({ "allowedTools": ["Bash"] })).await, None),
        (world.session().await, Some("read_only")),
        (world.session_with(json!({ "sandbox": true })).await, Some("sandbox")),
    ];
    let mut times = [const { Vec::new() }; 3];
    // In turns, so that other load on the machine falls on all alike.
    for _ in 0..ROUNDS {
        for ((session, confinement), times) in sessions.iter_mut().zip(&mut times) {
            times.push(time(&world, session, *confinement).await);
        }
    }
    let [plain, read_only, sandboxed] = times.map(workload::median);
    report.time("A command that does nothing", plain);
    report.time("Added by holding it to reading", read_only.saturating_sub(plain));
    report.time("Added by the sandbox", sandboxed.saturating_sub(plain)).goal_under(10.0);
}

async fn time(world: &World, session: &mut Session, confinement: Option<&str>) -> Duration {
    let input = json!({ "command": "pwd", "dangerouslyDisableSandbox": confinement.is_none() });
    world.model.script([Reply::calls("Bash", input), Reply::says("Done.")]);
    session.prompt("Go.").await;
    let started = session.until("tool.started").await;
    let began = Instant::now();
    let completed = session.until("tool.completed").await;
    let time = began.elapsed();
    assert_eq!(started["ruling"]["confinement"].as_str(), confinement);
    assert_eq!(completed["detail"]["exitCode"], 0, "{completed}");
    session.until_turn_ends().await;
    time
}
