//! What an idle daemon holds, and how soon `claudectl -p` reaches the model.

use std::time::Instant;

use crate::report::Report;
use crate::support::{Reply, World, json, procfs, wait_until};
use crate::workload::{self, memory, typical};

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

    let time_to_request = async |world: &World| {
        let began = Instant::now();
        assert_eq!(world.claudectl(&["-p", "Hi."]).await.success(), "Hello.\n");
        world.model.last_request().arrived_at - began
    };
    let warm = typical(async || time_to_request(&world).await).await;
    report.time("`claudectl -p` to its first request", warm);
    world.stop_daemon().await;

    let cold = typical(async || {
        let time = time_to_request(&world).await;
        let pid = world.endpoint().pid;
        world.connect().await.call("daemon/stop", json!({})).await;
        wait_until("the daemon to end", async || !crate::support::is_alive(pid)).await;
        time
    });
    report.time("The same, when it must start the daemon", cold.await);
}
