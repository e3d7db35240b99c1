//! Calls that a PreToolUse hook puts off.

use super::*;
use crate::agents::{Cast, last_of, start};

/// Its hook defers each Write until there is a file `ready`, and then has no opinion.
async fn deferring_world() -> World {
    let world = World::start().await;
    let defer = json!({ "hookSpecificOutput": { "permissionDecision": "defer" } });
    let hook = json!({ "command": format!("[ -e ready ] || echo '{defer}'") });
    let hooks = json!({ "PreToolUse": [{ "matcher": "Write", "hooks": [hook] }] });
    world.write("../home/.claude/settings.json", json!({ "hooks": hooks }).to_string());
    world
}

async fn result_of(world: &World, flags: &[&str]) -> Value {
    let output = world.claudectl(&[&["--output-format=json", "-p"], flags].concat()).await;
    output.success();
    output.json()
}

#[tokio::test]
async fn a_deferred_call_waits_through_a_crash_and_keeps_the_prompts_that_came_meanwhile() {
    let mut world = deferring_world().await;
    let calls = Reply::calls("Bash", json!({ "command": "echo once >> count" }));
    let input = json!({ "file_path": "a", "content": "x" });
    world.model.script([calls.call_with_id("a", "Write", input.clone()), Reply::says("Done.")]);
    let first = result_of(&world, &["Go.", "--allowedTools=Bash"]).await;
    assert_eq!(first["deferred_tool_use"], json!({ "id": "a", "name": "Write", "input": input }));
    assert_eq!([&first["subtype"], &first["stop_reason"]], ["success", "tool_deferred"]);

    world.crash_and_restart().await;
    let second = result_of(&world, &["And hurry.", "-c"]).await;
    assert_eq!(
        [&second["deferred_tool_use"]["id"], &second["num_turns"]],
        [&json!("a"), &json!(0)]
    );
    world.write("ready", "");
    let last = result_of(&world, &["-c", "--allowedTools=Write"]).await;
    assert_eq!([&last["result"], &last["num_turns"]], [&json!("Done."), &json!(1)]);
    assert_eq!([world.read("a"), world.read("count")], ["x", "once\n"]);
    assert!(world.model.last_request().all_text().contains("And hurry."));

    let cost = |result: &Value| result["total_cost_usd"].as_f64().unwrap();
    let whole = world.claudectl(&["ls", "--json"]).await.json()[0]["usage"]["costUsd"].as_f64();
    assert!((cost(&first) + cost(&second) + cost(&last) - whole.unwrap()).abs() < 1e-9);
    assert!(world.claudectl(&["-p", "-c"]).await.failure().contains("there is no prompt"));
}

#[tokio::test]
async fn the_rules_of_the_run_that_takes_a_call_up_decide_it() {
    let world = deferring_world().await;
    world.model.script([write("a"), Reply::says("Done.")]);
    let output = world.claudectl(&["-p", "Go.", "--allowedTools=Write"]).await;
    assert!(output.success().is_empty() && output.stderr.contains("has deferred"), "{output:?}");
    world.write("ready", "");
    assert_eq!(result_of(&world, &["-c"]).await["permission_denials"][0]["tool_use_id"], "a");
    assert!(!world.project.join("a").exists());
}

#[tokio::test]
async fn a_program_goes_on_with_its_next_prompt_and_sees_a_turn_that_another_client_continues() {
    let world = deferring_world().await;
    world.model.script([write("a"), Reply::says("Done.")]);
    let mut host = Host::spawn(&world, &["--allowedTools=Write"]);
    let mut result = Value::Null;
    for prompt in ["Go.", "", "Again."] {
        host.say(prompt).await;
        result = host.until("result").await;
        assert_eq!(result["deferred_tool_use"]["id"], "a");
    }
    world.write("ready", "");
    world.claudectl(&["continue", result["session_id"].as_str().unwrap()]).await.success();
    assert_eq!(host.until("user").await["tool_use_result"]["type"], "create");
    assert_eq!(host.until("result").await["result"], "Done.");
    assert_eq!(host.finish().await, Some(0));
}

#[tokio::test]
async fn for_a_person_or_an_agent_it_asks_and_an_interrupt_drops_a_deferred_call() {
    let world = deferring_world().await;
    let cast = Cast::new(&world);
    cast.script("root", [start("job", json!({})), write("b")]);
    cast.script("job", [write("a")]);
    let result = result_of(&world, &["Go.", "--allowedTools=Write"]).await;
    assert_says(&last_of(&world, "job").tool_result("a"), true, &["hook asks"]);
    let id = result["session_id"].as_str().unwrap();
    let mut session = world.attach(id, 0).await;
    world.claudectl(&["interrupt", id]).await.success();
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");

    cast.script("root", [write("c")]);
    session.prompt("More.").await;
    session.answer_next("allow").await;
    session.until_turn_ends().await.answer();
    assert_eq!(["a", "b", "c"].map(|it| world.project.join(it).exists()), [false, false, true]);
}

#[tokio::test]
async fn a_trace_shows_the_pause_as_over_once_a_run_has_taken_the_call_up() {
    let world = deferring_world().await;
    let gate = Gate::new();
    world.model.script([write("a"), Reply::says("Done.").hold(&gate)]);
    let first = result_of(&world, &["Go."]).await;
    world.write("ready", "");
    let look = async {
        gate.reached().await;
        let trace =
            world.claudectl(&["trace", first["session_id"].as_str().unwrap(), "--json"]).await;
        gate.release();
        trace.json()
    };
    let (_, trace) = tokio::join!(result_of(&world, &["-c", "--allowedTools=Write"]), look);
    let pause = trace["spans"].as_array().unwrap().iter().find(|span| span["kind"] == "pause");
    assert!(pause.unwrap()["endMs"].is_number(), "{trace:#}");
}
