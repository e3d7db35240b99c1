//! Several machines: each is a daemon with a home of its own, reached over loopback.

mod archives;
mod fleet;
mod messages;
mod moving;
mod ssh;

use std::sync::atomic::{AtomicU8, Ordering};

use crate::lan::{host_add, invite};
use crate::support::*;

/// A laptop whose daemon runs, and the host `desk` that it knows.
pub(crate) async fn laptop_and_desk(scope: &str) -> (World, World) {
    let (laptop, desk) = tokio::join!(World::start(), listening());
    pair(&laptop, &desk, "desk", scope).await;
    (laptop, desk)
}

/// On a loopback address of its own, so that no other test can take its port while it is down.
async fn listening() -> World {
    static LAST: AtomicU8 = AtomicU8::new(1);
    let address = format!("127.0.10.{}:0", LAST.fetch_add(1, Ordering::Relaxed));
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

/// Follows a session from its present end.
async fn join(world: &World, id: &str) -> Session {
    let state = world.connect().await.call("session/get", json!({ "sessionId": id })).await;
    world.attach(id, state["lastSeq"].as_u64().unwrap()).await
}
