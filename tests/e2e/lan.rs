//! Other machines: the TLS listener, pairing, and `--host`. Here the listener is bound to loopback;
//! `namespaces` has the tests over a network.

use crate::support::*;

/// A daemon that listens with TLS on loopback.
pub(crate) async fn listening() -> World {
    let world = World::start().await;
    world.claudectl(&["remote", "enable", "--listen", "127.0.0.1:0"]).await.success();
    world
}

/// What `claudectl pair` gives.
pub(crate) async fn invite(server: &World, scope: &str) -> Value {
    server.claudectl(&["pair", "--scope", scope, "--name", "laptop", "--json"]).await.json()
}

/// The arguments of the `host add` that takes up an invitation, and calls its host `desk`.
pub(crate) fn host_add(invitation: &Value) -> [&str; 8] {
    let text = |pointer| invitation.pointer(pointer).and_then(Value::as_str).unwrap();
    let [address, code, fingerprint] = ["/addresses/0", "/code", "/fingerprint"].map(text);
    ["host", "add", "desk", address, "--code", code, "--fingerprint", fingerprint]
}

/// Another machine, on which `server` is the host `desk`. There it is the device `laptop`.
pub(crate) async fn paired_with(server: &World, scope: &str) -> World {
    let client = World::without_daemon();
    client.claudectl(&host_add(&invite(server, scope).await)).await.success();
    client
}

#[tokio::test]
async fn a_paired_machine_runs_a_prompt_until_it_is_revoked() {
    let desk = listening().await;
    let laptop = paired_with(&desk, "control").await;
    desk.model.script([Reply::says("Hello from the desk.")]);
    let cwd = desk.project.to_str().unwrap();

    let answer = laptop.claudectl(&["--host", "desk", "--cwd", cwd, "-p", "Hello?"]).await;
    assert_eq!(answer.success(), "Hello from the desk.\n");
    let sessions = laptop.claudectl(&["--host", "desk", "ls", "--json"]).await.json();
    let id = sessions[0]["sessionId"].as_str().unwrap();
    let log = laptop.claudectl(&["log", id, "--host", "desk"]).await;
    assert!(log.success().contains("From laptop:\n> Hello?"), "{log:#?}");
    assert!(!laptop.state.join("clauded.db").exists(), "it started a daemon of its own");

    desk.claudectl(&["device", "revoke", "laptop"]).await.success();
    let refused = laptop.claudectl(&["--host", "desk", "ls"]).await;
    assert!(refused.failure().contains("this device was revoked"), "{refused:#?}");
}
