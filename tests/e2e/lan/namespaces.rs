//! Two machines on a network of their own. Only here does anything listen beyond loopback.

use std::collections::BTreeMap;
use std::time::Duration;

use clauded_connection::{Connection, ConnectionState, Hosts, Options, SessionEvents, Target};
use clauded_proto::Home;
use futures_util::StreamExt;
use tokio::net::TcpStream;

use super::{host_add, invite};
use crate::sandbox::leave_out;
use crate::support::*;

const SESSION: &str = "7b0e6f0c-5d0a-4c55-9d55-0a8a5f1c2e11";

/// `None` means that the test is left out.
pub(crate) fn network() -> Option<Network> {
    Network::new().inspect_err(|reason| leave_out(reason)).ok()
}

/// The desk's world, whose daemon listens as `remote enable` with these flags has it.
pub(crate) async fn desk_on(network: &Network, flags: &[&str]) -> World {
    let desk = network.desk.run(World::start()).await;
    desk.claudectl(&[&["remote", "enable"], flags].concat()).await.success();
    desk
}

/// Reads up to and with the first event that has these fields.
async fn read_until(events: &mut SessionEvents, seen: &mut Vec<Value>, wanted: Value) {
    loop {
        let event = json!(in_time(&wanted.to_string(), events.next()).await.unwrap().unwrap());
        let is_wanted = wanted.as_object().unwrap().iter().all(|(key, value)| event[key] == *value);
        seen.push(event);
        if is_wanted {
            return;
        }
    }
}

#[tokio::test]
async fn the_network_reaches_only_the_tls_listener_and_only_while_it_is_enabled() {
    let Some(network) = network() else { return };
    let desk = network.desk.run(World::start()).await;
    let _on_laptop = network.laptop.enter();
    let is_open = async |port| TcpStream::connect((network.desk.ip, port)).await.is_ok();
    let plain = desk.endpoint().address().rsplit_once(':').unwrap().1.parse().unwrap();
    assert!(!is_open(plain).await && !is_open(7421).await);

    let enabled = desk.claudectl(&["remote", "enable"]).await;
    assert!(enabled.success().contains("addresses    192.0.2.1:7421\n"), "{enabled:#?}");
    assert!(!is_open(plain).await && is_open(7421).await);
    let laptop = World::without_daemon();
    laptop.claudectl(&host_add(&invite(&desk, "watch").await)).await.success();
    assert_eq!(laptop.claudectl(&["--host", "desk", "ls", "--json"]).await.json(), json!([]));
    assert!(desk.logs().contains("paired the device `laptop` from 192.0.2.2"));

    desk.claudectl(&["remote", "disable"]).await.success();
    assert!(!is_open(7421).await);
}

#[tokio::test]
async fn a_link_that_is_cut_in_mid_turn_loses_and_doubles_nothing() {
    let Some(network) = network() else { return };
    let desk = desk_on(&network, &[]).await;
    let _on_laptop = network.laptop.enter();
    let laptop = World::without_daemon();
    laptop.claudectl(&host_add(&invite(&desk, "control").await)).await.success();
    let [before_cut, during_cut] = [Gate::new(), Gate::new()];
    let count = json!({ "command": "echo ran >> runs" });
    desk.model.script([
        Reply::says("One, ").hold(&before_cut).more("two.").call("Bash", count),
        Reply::says("Three, ").hold(&during_cut).more("four."),
    ]);

    // claudectl's socket outlasts a cut this short. The follower's does not, and it must resume.
    let place = ["--host", "desk", "--cwd", desk.project.to_str().unwrap()];
    let prompt = ["-p", "Count.", "--session-id", SESSION, "--allowedTools", "Bash"];
    let mut prompter = laptop.spawn_claudectl(&[&place[..], &prompt].concat());
    drop(prompter.child.stdin.take());
    before_cut.reached().await;
    let host = Hosts::of(&Home::new(laptop.state.clone())).get("desk").unwrap();
    let ping_interval = Duration::from_millis(250);
    let options = Options { patience: None, ping_interval, ..Options::default() };
    let target = Target::Host { host, sends_env: false };
    let mut follower = Connection::open(target, options).await.unwrap();
    let (mut events, mut seen) = (follower.session_events_after(SESSION.into(), 0), Vec::new());
    read_until(&mut events, &mut seen, json!({ "type": "text.delta", "text": "One, " })).await;

    network.cut();
    before_cut.release();
    during_cut.reached().await;
    while follower.state() == ConnectionState::Connected {
        in_time("the follower to notice", follower.state_changed()).await;
    }
    network.restore();
    read_until(&mut events, &mut seen, json!({ "type": "text.delta", "text": "Three, " })).await;
    during_cut.release();
    read_until(&mut events, &mut seen, json!({ "type": "turn.completed" })).await;

    assert_eq!(prompter.finish().await.success(), "Three, four.\n");
    assert_eq!((desk.read("runs"), desk.model.requests().len()), ("ran\n".into(), 2));
    let log = network.desk.run(async { desk.attach(SESSION, 0).await.stored_events().await }).await;
    let stored: Vec<_> = seen.iter().filter(|event| event["seq"].is_u64()).cloned().collect();
    assert_eq!(stored, log[..stored.len()]);
    let mut blocks = BTreeMap::<_, String>::new();
    for delta in seen.iter().filter(|event| event["type"] == "text.delta") {
        let text = blocks.entry(delta["blockId"].to_string()).or_default();
        assert_eq!(delta["offset"], text.len(), "{seen:#?}");
        text.push_str(delta["text"].as_str().unwrap());
    }
    assert_eq!(blocks.len(), 2);
}

#[tokio::test]
async fn an_address_that_comes_after_the_start_is_taken_up() {
    let Some(network) = network() else { return };
    network.desk.ip("address add 192.0.2.9/24 dev wire");
    let mut desk = desk_on(&network, &["--listen", "192.0.2.9"]).await;
    desk.stop_daemon().await;
    network.desk.ip("address del 192.0.2.9/24 dev wire");

    network.desk.run(desk.start_daemon()).await;
    let status = desk.claudectl(&["remote", "status"]).await;
    assert!(status.stdout.contains("could not listen on 192.0.2.9:7421"), "{status:#?}");
    network.desk.ip("address add 192.0.2.9/24 dev wire");
    let is_open = async || TcpStream::connect("192.0.2.9:7421").await.is_ok();
    network.laptop.run(wait_until("the listener", is_open)).await;
}

#[tokio::test]
async fn a_daemon_is_discovered_only_if_it_was_told_to_announce_itself() {
    let Some(network) = network() else { return };
    let desk = desk_on(&network, &[]).await;
    let _on_laptop = network.laptop.enter();
    let laptop = World::without_daemon();
    let discover = async || {
        let found = laptop.claudectl(&["host", "discover", "--wait", "1", "--json"]).await.json();
        found.as_array().unwrap().iter().map(|it| it["address"].clone()).collect::<Vec<_>>()
    };
    let udp_sockets = || {
        let table = std::fs::read_to_string(format!("/proc/{}/net/udp", desk.endpoint().pid));
        table.unwrap().lines().count() - 1
    };
    assert_eq!(udp_sockets(), 0);

    desk.claudectl(&["remote", "enable", "--mdns"]).await.success();
    wait_until("the announcement", async || discover().await == ["192.0.2.1:7421"]).await;

    desk.claudectl(&["remote", "enable"]).await.success();
    wait_until("the responder to end", async || udp_sockets() == 0).await;
}
