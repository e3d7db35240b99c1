//! Several machines: each is a daemon with a home of its own, reached over loopback.

mod archives;
mod fleet;
mod messages;
mod moving;
mod ssh;

use std::sync::atomic::{AtomicU8, Ordering};

use crate::history::{bash, trusted_session};
use crate::lan::{host_add, invite};
use crate::support::*;

/// A laptop whose daemon runs, and the host `desk` that it knows.
pub(crate) async fn laptop_and_desk(scope: &str) -> (World, World) {
    let (laptop, desk) = tokio::join!(World::start(), listening());
    pair(&laptop, &desk, "desk", scope).await;
    (laptop, desk)
}

/// On a loopback address of its own, so that no other test can take its port while it is down.
/// Those in 127.0.10.x belong to the tests of `lan`.
async fn listening() -> World {
    static LAST: AtomicU8 = AtomicU8::new(1);
    let address = format!("127.0.11.{}:0", LAST.fetch_add(1, Ordering::Relaxed));
    let world = World::start().await;
    world.claudectl(&["remote", "enable", "--listen", &address]).await.success();
    world
}

async fn pair(client: &World, server: &World, name: &str, scope: &str) {
    let invitation = invite(server, scope).await;
    let mut args = host_add(&invitation);
    args[2] = name;
    client.claudectl(&args).await.success();
}

fn project(world: &World) -> &str {
    world.project.to_str().unwrap()
}

/// Has a session of the laptop try on `host` what it may not do at home.
async fn assert_commands_are_held_back(laptop: &World, host: &str, there: &World) {
    there.model.script([bash("touch made")]);
    let mut waiting = there.session().await;
    waiting.prompt("Make it.").await;
    let approval = waiting.until("approval.requested").await["approvalId"].clone();

    let (cwd, id) = (project(there), &waiting.id);
    let mut session = trusted_session(laptop).await;
    for (arguments, is_refused, words) in [
        (format!("approve {approval}"), true, "may not answer approvals"),
        (format!("--cwd {cwd} -p Hi --dangerously-skip-permissions"), true, "widen permissions"),
        (format!("move {id} --stop --to local --cwd ."), true, "may not move sessions"),
        (format!("host rm {host}"), true, "may not add or remove hosts"),
        ("ls".into(), false, "waiting"),
    ] {
        let command = format!("'{}' --host {host} {arguments}", env!("CARGO_BIN_EXE_claudectl"));
        let result = laptop.use_tool(&mut session, "Bash", json!({ "command": command })).await;
        assert_says(&result, is_refused, &[words]);
    }
}

/// Follows a session from its present end.
async fn join(world: &World, id: &str) -> Session {
    let state = world.connect().await.call("session/get", json!({ "sessionId": id })).await;
    world.attach(id, state["lastSeq"].as_u64().unwrap()).await
}
