//! What stream-json prints, and what it makes of its input.

use clauded_scripted_model::Usage;

use super::*;
use crate::agents::{cast_world, start};
use crate::budgets::{cents, dear};

#[tokio::test]
async fn one_prompt_prints_its_turn_in_order_and_a_dropped_attempt_is_closed() {
    let world = World::with_config("[model]\nretry_delay_seconds = 0.001").await;
    let gate = Gate::new();
    let lost = Reply::says("Lost").hold(&gate).cut();
    world.model.script([
        lost,
        Reply::says("Trying.").call("Write", json!({ "file_path": "a", "content": "" })),
        Reply::says("No."),
    ]);
    let flags =
        ["-p", "Go.", "--verbose", "--output-format=stream-json", "--include-partial-messages"];
    let mut process = world.spawn_claudectl(&flags);
    drop(process.child.stdin.take());
    process.until_output("Lost").await;
    gate.release();
    let all = json_lines(process.finish().await.success());

    let kind = |it: &Value| it["subtype"].as_str().or(it["type"].as_str()).unwrap().to_owned();
    let mut kinds: Vec<_> = all.iter().map(kind).collect();
    kinds.retain(|it| it != "stream_event" && it != "api_retry");
    assert_eq!(
        kinds,
        ["init", "assistant", "assistant", "permission_denied", "user", "assistant", "success"]
    );
    let pieces = of_type(&all, "stream_event");
    let pieces: Vec<_> = pieces.iter().map(|it| it["event"]["type"].as_str().unwrap()).collect();
    let block = "content_block_start content_block_delta content_block_stop";
    let expected = format!(
        "message_start {block} message_stop message_start {block} {block} message_delta message_stop \
         message_start {block} message_delta message_stop"
    );
    assert_eq!(pieces.join(" "), expected);
    let uuids: std::collections::HashSet<_> =
        all.iter().map(|it| it["uuid"].as_str().unwrap()).collect();
    assert_eq!(uuids.len(), all.len());
}

#[tokio::test]
async fn piped_prompts_each_get_a_result_and_share_one_budget() {
    let world = World::start().await;
    world.model.respond_with(|_| dear(Reply::says("Yes.")));
    let mut named = user("One.");
    named["uuid"] = json!("mine");
    let lines = [
        named.clone(),
        json!({ "type": "keep_alive" }),
        named,
        user("/cost"),
        user("Two."),
        user("Three."),
    ];
    let input = format!("\u{feff}{}", lines.map(|line| format!("{line}\r\n\r\n")).concat());
    let output = world
        .claudectl_with_input(&[&DUPLEX[..], &["--max-budget-usd=0.5"]].concat(), &input)
        .await;

    let all = json_lines(&output.stdout);
    let results = of_type(&all, "result");
    let subtypes: Vec<_> = results.iter().map(|it| it["subtype"].as_str().unwrap()).collect();
    assert_eq!(
        subtypes,
        ["success", "error_during_execution", "success", "success", "error_max_budget_usd"]
    );
    assert_eq!(results[0]["user_message_uuids"], json!(["mine"]));
    assert!(results[2]["result"].as_str().unwrap().contains("0.30"));
    assert_eq!(cents(&results[3]["total_cost_usd"]), 60);
    assert_eq!(
        (output.code, of_type(&all, "init").len(), world.model.requests().len()),
        (Some(1), 5, 2)
    );
}

#[tokio::test]
async fn a_line_that_is_no_message_ends_the_run_and_no_input_leaves_no_session() {
    let world = World::start().await;
    assert_eq!(world.claudectl(&DUPLEX).await.success(), "");
    for line in ["{\"type\": \"user\"", "{\"type\": \"user\", \"message\": 3}"] {
        let output = world.claudectl_with_input(&DUPLEX, &format!("\n{line}\n")).await;
        assert!(output.failure().contains("line 2"), "{output:?}");
        assert_eq!(output.json()["subtype"], "error_during_execution");
    }
    let mut host = Host::spawn(&world, &[]);
    assert_eq!(host.control(json!({ "subtype": "initialize" })).await["subtype"], "success");
    assert_eq!(
        host.control(json!({ "subtype": "set_model", "model": 7 })).await["subtype"],
        "error"
    );
    assert_eq!(host.finish().await, Some(0));
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));

    let mut host = Host::spawn(&world, &[]);
    let hooks = json!({ "PreToolUse": [{ "matcher": "(", "hookCallbackIds": ["a"] }] });
    let refusal = host.control(json!({ "subtype": "initialize", "hooks": hooks })).await;
    assert!(refusal["error"].as_str().unwrap().contains("not a valid regex"), "{refusal}");
    assert_eq!(host.finish().await, Some(1));
}

#[tokio::test]
async fn prompts_wait_join_or_interrupt_as_their_priority_says() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([
        Reply::says("First.").hold(&gate),
        Reply::says("Joined."),
        Reply::says("Well,").stall(),
    ]);
    world.model.respond_with(|request| Reply::says(request.last_user_text()));
    let mut host = Host::spawn(&world, &[]);
    let prompt = |id: &str, priority: &str| {
        let mut message = user(id);
        (message["uuid"], message["priority"]) = (json!(id), json!(priority));
        message
    };
    host.send(prompt("a", "later")).await;
    gate.reached().await;
    for (id, priority) in [("b", "next"), ("c", "later"), ("dropped", "later"), ("e", "later")] {
        host.send(prompt(id, priority)).await;
    }
    let cancelled =
        host.control(json!({ "subtype": "cancel_async_message", "message_uuid": "dropped" })).await;
    assert_eq!(cancelled["response"]["cancelled"], true);
    gate.release();
    assert_eq!(host.until("result").await["user_message_uuids"], json!(["a", "b"]));
    world.model.wait_for_requests(3).await;
    host.send(prompt("urgent", "now")).await;
    for (id, is_error) in [("c", true), ("urgent", false), ("e", false)] {
        let result = host.until("result").await;
        assert_eq!(
            (&result["user_message_uuids"][0], &result["is_error"]),
            (&json!(id), &json!(is_error))
        );
    }
    assert_eq!(host.finish().await, Some(0));
}

#[tokio::test]
async fn a_prompt_that_should_not_query_reaches_the_model_with_a_later_one() {
    let world = World::start().await;
    let hooks = json!({
        "UserPromptSubmit": [{ "hooks": [{ "command": "! grep -q Secret || exit 2" }] }],
        "Stop": [{ "hooks": [{ "command": "echo >> stops" }] }],
    });
    world.write("../home/.claude/settings.json", json!({ "hooks": hooks }).to_string());
    world.model.respond_with(|_| Reply::says("Noted."));
    let mut host = Host::spawn(&world, &[]);
    let mut send = async |text: &str, should_query: bool| {
        let mut message = user(text);
        message["shouldQuery"] = should_query.into();
        host.send(message).await;
        let result = host.until("result").await;
        json!([result["is_error"], result["num_turns"], result["result"]])
    };
    assert_eq!(send("/clear First.", false).await, json!([false, 0, ""]));
    assert_eq!(send("Secret.", false).await, json!([true, 0, ""]));
    assert!(world.model.requests().is_empty());
    assert_eq!(send("Second.", true).await, json!([false, 1, "Noted."]));
    assert_eq!(send("Third.", false).await, json!([false, 0, ""]));
    assert_eq!(host.finish().await, Some(0));
    assert_eq!(world.read("stops"), "\n");

    world.claudectl(&["-p", "Fourth.", "-c"]).await.success();
    let requests = world.model.requests();
    assert_eq!(requests.len(), 2);
    requests[0].assert_prefix_of(&requests[1]);
    let text = requests[1].all_text();
    let places =
        ["/clear First.", "Second.", "Noted.", "Third.", "Fourth."].map(|it| text.find(it));
    assert!(places[0].is_some() && places.is_sorted() && !text.contains("Secret."), "{text}");
}

#[tokio::test]
async fn a_result_waits_for_background_agents_and_a_task_can_be_read_and_stopped() {
    let (world, cast) = cast_world().await;
    let (gate, command) = (Gate::new(), world.command_gate());
    let server =
        json!({ "command": format!("echo up; {}", command.command()), "run_in_background": true });
    let replies = [
        Reply::new().call_with_id("sh", "Bash", server),
        start("a", json!({ "run_in_background": true })),
    ];
    cast.script(
        "root",
        replies.into_iter().chain([Reply::says("Waiting."), Reply::says("All in.")]),
    );
    cast.script("a", [Reply::says("Report.").hold(&gate)]);
    let mut host = Host::spawn(&world, &["--allowedTools=Bash", "--permission-prompt-tool=stdio"]);
    host.say("Go.").await;
    let shell = host.until("task_started").await;
    assert_eq!([&shell["task_type"], &shell["tool_use_id"]], ["local_bash", "sh"]);
    assert_eq!(host.until("task_started").await["task_type"], "local_agent");
    while host.until("assistant").await["message"]["content"][0]["text"] != "Waiting." {}
    gate.release();
    assert_eq!(host.until("result").await["result"], "All in.");

    let pid = command.reached().await;
    let read = json!({ "subtype": "get_task_output", "task_id": shell["task_id"] });
    wait_until("its output", async || {
        host.control(read.clone()).await["response"]["output"] == "up\n"
    })
    .await;
    host.control(json!({ "subtype": "stop_task", "task_id": shell["task_id"] })).await;
    assert_eq!(host.until("task_notification").await["status"], "stopped");
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn an_agents_call_and_its_parents_each_get_a_result_though_their_ids_are_equal() {
    let (world, cast) = cast_world().await;
    cast.script("root", [start("a", json!({}))]);
    cast.script("a", [Reply::new().call_with_id("a", "Glob", json!({ "pattern": "*" }))]);
    let output = world.claudectl(&["-p", "Go.", "--output-format=stream-json"]).await;
    let results = of_type(&json_lines(output.success()), "user");
    let parents: Vec<_> = results.iter().map(|it| &it["parent_tool_use_id"]).collect();
    assert_eq!(parents, [&json!("a"), &Value::Null]);
}

#[tokio::test]
async fn no_line_is_over_a_mebibyte_and_a_request_that_would_be_is_denied() {
    let world = World::start().await;
    let large = Reply::calls("Write", json!({ "file_path": "a", "content": "é".repeat(600_000) }));
    world.model.script([
        large.usage(Usage { input: 10, output: 10, ..Usage::default() }),
        Reply::says("Done."),
    ]);
    let mut host = Host::spawn(&world, &["--permission-prompt-tool=stdio"]);
    host.say("Go.").await;
    assert_eq!(host.until("result").await["permission_denials"][0]["tool_name"], "Write");
    assert!(
        host.seen
            .iter()
            .all(|it| it.to_string().len() < 1 << 20 && it["type"] != "control_request")
    );
    assert_says(&world.last_result(), true, &["1 MiB"]);
}

#[tokio::test]
async fn a_resume_at_a_message_takes_back_only_the_turn_that_it_names() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    let input = format!("{}\n{}\n", user("One."), user("Two."));
    let all = json_lines(world.claudectl_with_input(&DUPLEX, &input).await.success());
    let at =
        format!("--resume-session-at={}", of_type(&all, "assistant")[0]["uuid"].as_str().unwrap());
    let second = of_type(&all, "result")[1]["user_message_uuids"][0].clone();

    let refused = world.claudectl(&["-p", "Again.", "-c", &at, "--resume-drops-turn=other"]).await;
    assert!(refused.failure().contains("Resume rejected by --resume-drops-turn:"));
    let unknown = world.claudectl(&["-p", "Again.", "-c", "--resume-session-at=nothing"]).await;
    assert!(unknown.failure().contains("no message `nothing`"));
    world
        .claudectl(&["-p", "Again.", "-c", &at, "--resume-drops-turn", second.as_str().unwrap()])
        .await
        .success();
    let heard = world.model.last_request().all_text();
    assert!(heard.contains("One.") && !heard.contains("Two."), "{heard}");
}

#[tokio::test]
async fn sigterm_interrupts_the_turn_and_still_prints_its_result() {
    let world = World::start().await;
    world.model.script([Reply::says("Well,").stall()]);
    let mut host = Host::spawn(&world, &[]);
    host.say("Go.").await;
    host.say("Never.").await;
    host.until("init").await;
    host.process.signal(Signal::TERM);
    assert_eq!(host.until("result").await["terminal_reason"], "aborted_streaming");
    assert_eq!(host.finish().await, Some(143));
    assert!(world.model.requests().iter().all(|it| !it.all_text().contains("Never.")));
}
