//! A disk that takes no more: nothing is acknowledged that was not stored, and no work is lost.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{bash, trusting_session};
use crate::invariants::{assert_view_of_log, of_type, settled_log};
use crate::support::{Gate, Reply, Session, Value, World, json};

/// With a limit of 0 on file sizes, the kernel fails each of the daemon's writes to any file.
fn set_writable(world: &World, is_writable: bool) {
    let usual = getrlimit(Resource::Fsize);
    let limit = if is_writable { usual } else { Rlimit { current: Some(0), ..usual } };
    prlimit(Pid::from_raw(world.endpoint().pid as i32), Resource::Fsize, limit).unwrap();
}

async fn until_told_of_the_trouble(session: &mut Session) {
    let is_trouble = |event: &Value| event["type"] == "notice" && event.get("seq").is_none();
    let notice = session.until_event("a live notice", is_trouble).await;
    assert!(notice["text"].as_str().unwrap().contains("free space"), "{notice}");
}

#[tokio::test]
async fn what_could_not_be_stored_is_refused_and_may_be_sent_again() {
    let mut world = World::start().await;
    world.model.script([bash("call", "echo ran >> effects"), Reply::says("1"), Reply::says("2")]);
    let mut session = world.session().await;
    session.prompt("First.").await;
    let approval = session.until("approval.requested").await;
    let stored = session.stored_events().await;
    let calls = [
        ("session/prompt", session.params(json!({ "promptId": "p", "content": "Second." }))),
        ("approval/answer", json!({ "approvalId": approval["approvalId"], "decision": "allow" })),
    ];
    let others = [
        ("session/interrupt", session.params(json!({}))),
        ("session/close", session.params(json!({}))),
        ("session/update", session.params(json!({ "title": "Renamed" }))),
        ("session/create", json!({ "cwd": world.project, "env": world.env })),
    ];

    set_writable(&world, false);
    for (method, params) in calls.iter().chain(&others) {
        assert_eq!(session.client.error(method, params.clone()).await.kind, "storage", "{method}");
    }
    assert_eq!(session.stored_events().await, stored);
    assert!(!world.project.join("effects").exists());

    set_writable(&world, true);
    for (method, params) in calls {
        session.client.call(method, params).await;
    }
    assert_eq!(session.until_turn_ends().await.answer(), "1");
    assert_eq!(session.until_turn_ends().await.answer(), "2");
    world.crash_and_restart().await;
    let mut reopened = world.attach(&session.id, 0).await;
    assert_view_of_log(&session.seen, &settled_log(&mut reopened).await);
    let listed = reopened.client.call("session/list", json!({})).await;
    assert_eq!(listed["sessions"].as_array().unwrap().len(), 1);
    assert_eq!(listed["sessions"][0]["title"], "First.");
    assert_eq!(world.read("effects"), "ran\n");
}

#[tokio::test]
async fn a_running_turn_keeps_its_reply_and_its_result_until_writes_work_again() {
    let world = World::start().await;
    let (reply_gate, command_gate) = (Gate::new(), world.command_gate());
    let command = format!("{}; echo precious", command_gate.command());
    world.model.script([bash("call", &command).hold(&reply_gate), Reply::says("Done.")]);
    let mut session = trusting_session(&world).await;
    session.prompt("Go.").await;

    reply_gate.reached().await;
    set_writable(&world, false);
    reply_gate.release();
    until_told_of_the_trouble(&mut session).await;
    assert!(command_gate.arrivals().is_empty(), "the command ran before it was stored");
    set_writable(&world, true);

    command_gate.reached().await;
    set_writable(&world, false);
    command_gate.release();
    until_told_of_the_trouble(&mut session).await;
    until_told_of_the_trouble(&mut world.attach(&session.id, 0).await).await;
    let prompt = session.params(json!({ "promptId": "p", "content": "More." }));
    assert_eq!(session.client.error("session/prompt", prompt).await.kind, "storage");
    set_writable(&world, true);

    assert_eq!(session.until_turn_ends().await.answer(), "Done.");
    assert_eq!(world.model.last_request().tool_result("call").text.trim(), "precious");
    assert_eq!((world.model.requests().len(), command_gate.arrivals().len()), (2, 1));
    let log = settled_log(&mut session).await;
    assert_view_of_log(&session.seen, &log);
    assert_eq!(of_type(&log, "prompt.queued").len(), 1);
}

#[tokio::test]
async fn a_stop_does_not_wait_for_the_disk_and_the_turn_goes_on_at_the_next_start() {
    let mut world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Lost.").hold(&gate), Reply::says("Stored.")]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    gate.reached().await;
    set_writable(&world, false);
    gate.release();
    until_told_of_the_trouble(&mut session).await;
    world.restart_daemon().await;
    assert_eq!(world.attach(&session.id, 0).await.until_turn_ends().await.answer(), "Stored.");
}
