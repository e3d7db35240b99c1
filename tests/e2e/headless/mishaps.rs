//! Input and schemas that must not end a run or the daemon, and flags that must not outlast one.

use super::*;

pub(super) fn hands_in(value: Value) -> Reply {
    Reply::calls("StructuredOutput", json!({ "value": value }))
}

/// Each of `length` parts refers to the next `times` times.
fn chain(length: usize, times: usize) -> Value {
    let mut parts = json!({});
    for index in 0..length {
        let next = json!({ "$ref": format!("#/$defs/{}", index + 1) });
        parts[index.to_string()] = json!({ "allOf": vec![next; times] });
    }
    parts[length.to_string()] = json!({ "type": "integer" });
    json!({ "$ref": "#/$defs/0", "$defs": parts })
}

#[tokio::test]
async fn a_schema_can_neither_overflow_the_stack_nor_take_for_ever() {
    let world = World::start().await;
    let nested = (0..100).fold(json!({}), |inner, _| json!({ "items": inner }));
    let output = world.claudectl(&["-p", "Go.", "--json-schema", &nested.to_string()]).await;
    assert!(output.failure().contains("nests over 32 deep"), "{output:?}");

    for schema in [chain(1000, 1), chain(40, 2)] {
        world.model.script([hands_in(json!(1)), Reply::says("No.")]);
        let schema = schema.to_string();
        world.claudectl(&["-p", "Go.", "--max-turns=2", "--json-schema", &schema]).await.failure();
        assert_says(&world.last_result(), true, &["too costly"]);
    }
}

#[tokio::test]
async fn a_schema_may_refer_to_itself_by_pointer_anchor_or_id() {
    let world = World::start().await;
    for reference in ["#/$defs/a%20list", "#list", "tree.json"] {
        let list = json!({ "$anchor": "list", "type": "array", "items": { "$ref": reference } });
        let schema = json!({
            "$id": "https://example.com/tree.json",
            "$ref": "#list",
            "$defs": { "a list": list },
        });
        world.model.script([hands_in(json!([[], [[[]]]]))]);
        let output = world.claudectl(&["-p", "Go.", "--json-schema", &schema.to_string()]).await;
        assert_eq!(output.success(), "[[],[[[]]]]\n");
    }
}

#[tokio::test]
async fn half_of_a_surrogate_pair_is_replaced() {
    let world = World::start().await;
    world.model.script([Reply::says("Yes.")]);
    let line = user("TEXT").to_string().replace("TEXT", r"a\ud83d b\ude00 \ud83d\ude00 \\ud83d");
    world.claudectl_with_input(&DUPLEX, &format!("{line}\n")).await.success();
    let heard = world.model.last_request().all_text();
    assert!(heard.contains("a\u{fffd} b\u{fffd} \u{1f600} \\ud83d"), "{heard}");
}

#[tokio::test]
async fn a_block_that_cannot_be_taken_fails_only_its_own_prompt() {
    let world = World::start().await;
    world.model.script([Reply::says("One."), Reply::says("Three.")]);
    let mut linked = user("");
    linked["message"]["content"] =
        json!([{ "type": "image", "source": { "type": "url", "url": world.model.url() } }]);
    let input = format!("{}\n{linked}\n{}\n", user("First."), user("Third."));
    let all = json_lines(world.claudectl_with_input(&DUPLEX, &input).await.success());
    let results = of_type(&all, "result");
    assert_eq!([&results[0]["result"], &results[2]["result"]], ["One.", "Three."]);
    assert!(results[1]["errors"][0].as_str().unwrap().contains("base64"));
}

#[tokio::test]
async fn a_session_that_is_open_gets_its_hooks_back_and_loses_the_schema_after_a_run() {
    let world = World::start().await;
    let hooks =
        json!({ "UserPromptSubmit": [{ "hooks": [{ "command": "echo From the hook." }] }] });
    let session = world.session_with(json!({ "settings": { "hooks": hooks } })).await;
    world.model.script([hands_in(json!(7)), Reply::says("Plain.")]);
    let args = ["-p", "Count.", "-c", "--bare", r#"--json-schema={"type":"integer"}"#];
    assert_eq!(world.claudectl(&args).await.success(), "7\n");

    let id = session.id.as_str();
    let seq = world.claudectl(&["ls", "--json"]).await.json()[0]["lastSeq"].as_u64().unwrap();
    assert_eq!(world.attach(id, seq).await.run("Talk.").await.answer(), "Plain.");
    let request = world.model.last_request();
    assert!(!request.tool_names().contains(&"StructuredOutput"));
    assert!(request.all_text().contains("From the hook."));
}

#[tokio::test]
async fn a_session_or_fork_whose_flags_are_refused_is_not_left_behind() {
    let world = World::start().await;
    world.model.script([Reply::says("Yes.")]);
    world.claudectl(&["-p", "One."]).await.success();
    let args = ["-p", "Two.", "-c", "--fork-session", "--tools=Nothing"];
    assert!(world.claudectl(&args).await.failure().contains("no tool `Nothing`"));
    assert!(world.claudectl(&["-p", "Three.", "--name= "]).await.failure().contains("title"));
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_reader_that_has_stalled_holds_up_no_signal() {
    let world = World::start().await;
    let long = "plums ".repeat(50_000);
    // More lines than the pipe and the queue before it hold.
    let read = |reply: Reply, _| reply.call("Read", json!({ "file_path": "none" }));
    world.model.script([(0..40).fold(Reply::says(&long), read), Reply::new().stall()]);
    let mut host = Host::spawn(&world, &[]);
    host.say("Go.").await;
    let id = host.until("init").await["session_id"].take();
    world.model.wait_for_requests(2).await;
    let mut session = world.attach(id.as_str().unwrap(), 0).await;
    host.process.signal(Signal::TERM);
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    assert_eq!(host.finish().await, Some(143));

    world.model.script([Reply::says(&long)]);
    let mut run = world.spawn_claudectl(&["-p", "Go."]);
    drop(run.child.stdin.take());
    run.until_output("plums").await;
    run.signal(Signal::TERM);
    assert_eq!(in_time("the run to end", run.child.wait()).await.unwrap().code(), Some(143));
}

#[tokio::test]
async fn pasted_text_follows_the_typed_text_and_mentions_nothing() {
    let world = World::start().await;
    world.write("a.txt", "unasked figs");
    world.model.script([Reply::says("Seen.")]);
    let mut message = user("Look:");
    message["uuid"] = json!("first");
    message["pasted_content"] = json!(["plums @a.txt", [{ "type": "text", "text": "pears" }]]);
    let output = world.claudectl_with_input(&DUPLEX, &format!("{message}\n")).await;
    assert_eq!(of_type(&json_lines(output.success()), "result")[0]["user_message_uuid"], "first");
    let heard = world.model.last_request().all_text();
    let has = ["Look:\n\n```\nplums", "pears", "unasked figs"].map(|it| heard.contains(it));
    assert_eq!(has, [true, true, false], "{heard}");
}

#[tokio::test]
async fn tools_takes_the_former_name_of_agent_and_default_lifts_the_choice() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    let offered =
        || ["Agent", "Write"].map(|it| world.model.last_request().tool_names().contains(&it));
    world.claudectl(&["-p", "One.", "--tools=Read,Task"]).await.success();
    assert_eq!(offered(), [true, false]);
    world.claudectl(&["-p", "Two.", "-c", "--tools=default"]).await.success();
    assert_eq!(offered(), [true, true]);
}

#[tokio::test]
async fn a_background_command_wakes_a_program_that_is_still_there() {
    let world = World::start().await;
    let gate = world.command_gate();
    let waits = json!({ "command": gate.command(), "run_in_background": true });
    let after = Reply::calls("Bash", json!({ "command": "echo made > after.txt" }));
    world.model.script([
        Reply::calls("Bash", waits),
        Reply::says("Begun."),
        after,
        Reply::says("Ended."),
    ]);
    let mut host = Host::spawn(&world, &["--allowedTools=Bash"]);
    host.say("Go.").await;
    assert_eq!(host.until("result").await["result"], "Begun.");
    gate.release();
    assert_eq!(host.until("result").await["result"], "Ended.");
    assert_eq!(world.read("after.txt"), "made\n");
    assert_eq!(host.finish().await, Some(0));
}
