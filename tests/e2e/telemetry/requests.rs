//! `claudectl request`: what the model was sent, byte for byte.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Variables, bash, world_with};
use crate::agents::{Cast, agents_of, requests_of, start};
use crate::history::png;
use crate::support::*;

async fn printed(world: &World, id: &str, more: &[&str]) -> Vec<u8> {
    world.claudectl(&[&["request", id], more].concat()).await.success().into()
}

/// Those of the events that ended a request.
async fn ends(world: &World, id: &str) -> Vec<String> {
    let events = world.attach(id, 0).await.stored_events().await;
    let is_end =
        |it: &&Value| it["type"] == "reply.completed" || it["type"] == "request.unanswered";
    events.iter().filter(is_end).map(|event| event["seq"].to_string()).collect()
}

#[track_caller]
fn assert_same(printed: &[u8], received: &[u8]) {
    let [printed, received] = [printed, received].map(|it| std::str::from_utf8(it).unwrap());
    assert!(printed == received, "{printed}\nis not\n{received}");
}

#[tokio::test]
async fn every_request_comes_back_as_it_was_whatever_has_changed_since() {
    let mut world = world_with(Variables::new()).await;
    let mut session = world.session_with(json!({ "model": "opus" })).await;
    assert!(world.claudectl(&["request", &session.id]).await.failure().contains("nothing yet"));

    let source = json!({ "data": BASE64_STANDARD.encode(png()) });
    world.write("dot.png", png());
    world.model.script([
        Reply::new().thinking("Hm.").call("ToolSearch", json!({ "query": "select:EnterPlanMode" })),
        Reply::calls("Read", json!({ "file_path": "dot.png" })),
        Reply::says("Cut é \u{9b}").stop_reason("max_tokens"),
        Reply::says("Seen."),
    ]);
    let content =
        json!([{ "type": "image", "source": source }, { "type": "text", "text": "Look." }]);
    session.prompt_with(json!({ "content": content })).await;
    session.until_turn_ends().await.answer();

    session.call("session/update", json!({ "effort": "low" })).await;
    world.model.script([Reply::error(400, "No."), Reply::says("<summary>Little.</summary>")]);
    assert_eq!(session.run("Fail.").await.reason(), "model_error");
    session.run("/compact").await;
    let summary = world.model.requests().len() - 1;
    // These are in no event but the request's own.
    super::user_settings(
        &world,
        json!({ "modelOverrides": { world.model.last_request().model(): "claude-opus-5-6-ours" } }),
    );
    let mut env = world.env.clone();
    let more = [
        ("CLAUDE_CODE_EFFORT_LEVEL", "high"),
        ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "9000"),
        ("DISABLE_PROMPT_CACHING", "1"),
    ];
    env.extend(more.map(|(name, value)| (name.into(), value.into())));
    world.model.configure(|options| options.validate = false);
    world.model.script([Reply::says("On."), Reply::says("Other.")]);
    session.prompt_with(json!({ "content": "On.", "env": env })).await;
    session.until_turn_ends().await.answer();
    super::user_settings(&world, json!({}));
    session.call("session/update", json!({ "model": "haiku" })).await;
    session.prompt_with(json!({ "content": "Other.", "env": world.env })).await;
    session.until_turn_ends().await.answer();
    let fork = session.call("session/fork", json!({})).await["sessionId"].take();
    world.restart_daemon().await;

    let mut received = world.model.requests();
    received.remove(summary);
    let effort = |index: usize| received[index].body["output_config"]["effort"].clone();
    assert_eq!([effort(0), effort(4), effort(5)], [Value::Null, json!("low"), json!("high")]);
    assert_eq!(received[2].blocks_of_type("tool_reference").len(), 1);
    for id in [&*session.id, fork.as_str().unwrap()] {
        let ends = ends(&world, id).await;
        assert_eq!((ends.len(), received.len()), (7, 7));
        for (seq, request) in ends.iter().zip(&received) {
            assert_same(&printed(&world, id, &["--at", seq]).await, &request.raw_body);
        }
        assert_same(&printed(&world, id, &[]).await, &received[6].raw_body);
    }
    assert_eq!(world.connect().await.call("daemon/info", json!({})).await["loadedSessions"], 0);
    for (seq, expected) in [("1", "no request had ended"), ("9999", "9999")] {
        let output = world.claudectl(&["request", &session.id, "--at", seq]).await;
        assert!(output.failure().contains(expected), "{output:#?}");
    }
}

#[tokio::test]
async fn a_request_can_be_read_while_it_is_under_way_and_after_it_was_interrupted() {
    let world = world_with(Variables::new()).await;
    let (mut session, gate) = (world.session().await, Gate::new());
    world.model.script([Reply::says("One."), Reply::new().hold(&gate).text("Two.")]);
    session.run("One.").await;
    session.prompt("Two.").await;
    gate.reached().await;
    let held = world.model.last_request();
    let response = session.call("session/request", json!({})).await;
    assert!(response["seq"].is_null() && !response.to_string().contains(API_KEY));
    assert_same(&printed(&world, &session.id, &[]).await, &held.raw_body);
    session.call("session/interrupt", json!({})).await;
    session.until_turn_ends().await;
    assert_same(&printed(&world, &session.id, &[]).await, &held.raw_body);
}

#[tokio::test]
async fn the_requests_of_a_subagent_and_of_a_fork_come_back_too() {
    let mut world = world_with(Variables::new()).await;
    let cast = Cast::new(&world);
    cast.script(
        "root",
        [start("fresh", json!({})), start("copy", json!({ "subagent_type": "fork" }))],
    );
    cast.script("fresh", [bash("list", "ls")]);
    let mut session = world.session().await;
    session.prompt_with(json!({ "content": "Go.", "headless": true })).await;
    session.until_turn_ends().await;
    let agents = agents_of(&mut session).await;
    world.restart_daemon().await;
    for (job, agent, count) in [("fresh", &agents[0], 2), ("copy", &agents[1], 1)] {
        let (id, received) = (agent["sessionId"].as_str().unwrap(), requests_of(&world, job));
        let ends = ends(&world, id).await;
        assert_eq!((ends.len(), received.len()), (count, count));
        for (seq, request) in ends.iter().zip(received) {
            assert_same(&printed(&world, id, &["--at", seq]).await, &request.raw_body);
        }
    }
}
