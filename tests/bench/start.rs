//! What an idle daemon holds, and how soon `claudectl -p` reaches the model.

use std::time::Instant;

use crate::report::Report;
use crate::support::{Reply, json, procfs, wait_until};
use crate::workload::{self, memory, time_to_request, typical};

pub(crate) async fn run(report: &mut Report) {
    let mut world = workload::world();
    world.model.configure(|options| options.record = true);
    world.model.respond_with(|_| Reply::says("Hello."));
    world.write_config("listen = '127.0.0.1:0'");
    world.start_daemon().await;
    report.size("Memory of an idle daemon", memory(&world));
    let reaper = procfs::children(world.endpoint().pid)[0];
    report.size(
        "Memory of its reaper",
        1024 * procfs::counter(reaper, "smaps_rollup", "Pss").unwrap(),
    );

    let warm = typical(async || time_to_request(&world).await).await;
    report.time("`claudectl -p` to its first request", warm).goal_under(25.0);

    // As an Agent SDK does it: the prompt follows the answer to `initialize`.
    let embedded = typical(async || {
        let began = Instant::now();
        let mut process =
            world.spawn_claudectl(&["--output-format=stream-json", "--input-format=stream-json"]);
        let initialize = json!({ "type": "control_request", "request_id": "1", "request": { "subtype": "initialize" } });
        process.write(format!("{initialize}\n")).await;
        process.until_output("control_response").await;
        process
            .write(format!("{}\n", json!({ "type": "user", "message": { "content": "Hi." } })))
            .await;
        assert!(process.finish().await.success().contains("Hello."));
        world.model.last_request().arrived_at - began
    });
    report.time("The same over stream-json, with `initialize` first", embedded.await);
    world.stop_daemon().await;

    let cold = typical(async || {
        let time = time_to_request(&world).await;
        let pid = world.endpoint().pid;
        world.connect().await.call("daemon/stop", json!({})).await;
        wait_until("the daemon to end", async || !crate::support::is_alive(pid)).await;
        time
    });
    report.time("`claudectl -p`, when it must start the daemon", cold.await);
}
