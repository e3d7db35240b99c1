//! Approvals and callbacks, also when the host or the daemon goes away.

use super::*;

const ASKS: &str = "--permission-prompt-tool=stdio";

/// With a PreToolUse hook.
async fn guarding(world: &World, flags: &[&str]) -> Host {
    let mut host = Host::spawn(world, flags);
    let hooks = json!({ "PreToolUse": [{ "matcher": "Write", "hookCallbackIds": ["guard"] }] });
    assert_eq!(
        host.control(json!({ "subtype": "initialize", "hooks": hooks })).await["subtype"],
        "success"
    );
    host
}

/// Plays a server `own` with one tool, up to and with the first call of it, which it returns.
async fn serve_until_called(host: &mut Host) -> Value {
    loop {
        let request = host.until("mcp_message").await;
        let message = &request["request"]["message"];
        let result = match message["method"].as_str().unwrap() {
            "tools/call" => return request,
            "initialize" => json!({
                "protocolVersion": "2025-11-25",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "own", "version": "1" },
            }),
            "tools/list" => {
                json!({ "tools": [{ "name": "work", "inputSchema": { "type": "object" } }] })
            }
            _ => json!({}),
        };
        host.answer(
            &request,
            json!({ "mcp_response": { "jsonrpc": "2.0", "id": message["id"], "result": result } }),
        )
        .await;
    }
}

pub(super) const OWN_SERVER: &str =
    r#"--mcp-config={"mcpServers":{"own":{"type":"sdk","name":"own"}}}"#;

#[tokio::test]
async fn with_its_client_gone_a_tool_fails_and_a_guard_denies_until_someone_else_prompts() {
    let world = World::start().await;
    let work = Reply::new().call_with_id("work", "mcp__own__work", json!({}));
    world.model.script([work, write("a"), Reply::says("Stuck."), write("b"), Reply::says("Free.")]);
    let mut host = Host::spawn(&world, &[OWN_SERVER, "--permission-mode=bypassPermissions"]);
    let hooks = json!({ "PreToolUse": [{ "matcher": "Write", "hookCallbackIds": ["guard"] }] });
    let request = json!({ "subtype": "initialize", "hooks": hooks });
    host.send(json!({ "type": "control_request", "request_id": "r", "request": request })).await;
    host.say("Go.").await;
    serve_until_called(&mut host).await;
    host.process.signal(Signal::KILL);

    let id = world.claudectl(&["ls", "--json"]).await.json()[0]["sessionId"].clone();
    assert_eq!(
        world.attach(id.as_str().unwrap(), 0).await.until_turn_ends().await.answer(),
        "Stuck."
    );
    for call in ["work", "a"] {
        assert_says(&world.model.last_request().tool_result(call), true, &["has gone"]);
    }
    world.claudectl(&["-p", "Again.", "-c", "--allowedTools=Write"]).await.success();
    assert_eq!(["a", "b"].map(|it| world.project.join(it).exists()), [false, true]);
}

#[tokio::test]
async fn a_guard_holds_through_a_crash_a_clear_and_a_setting_that_switches_hooks_off() {
    let mut world = World::start().await;
    world.write(".claude/settings.json", r#"{"disableAllHooks": true}"#);
    world.model.script([write("a"), write("b"), Reply::says("Done.")]);
    let mut host = guarding(&world, &["--allowedTools=Write", "--setting-sources=project"]).await;
    host.say("/clear").await;
    host.until("result").await;
    host.say("Go.").await;
    let lost = host.until("hook_callback").await;
    // The client starts the next daemon.
    world.kill_daemon().await;
    let next = host.until("hook_callback").await;
    assert_eq!([&lost["request"]["tool_use_id"], &next["request"]["tool_use_id"]], ["a", "b"]);
    host.answer(&lost, json!({})).await;
    host.answer(&next, json!({})).await;
    assert_eq!(host.until("result").await["result"], "Done.");
    assert_eq!(["a", "b"].map(|it| world.project.join(it).exists()), [false, true]);
}

#[tokio::test]
async fn an_interrupt_withdraws_a_callback_and_a_second_client_displaces_the_first() {
    let world = World::start().await;
    world.model.script([write("a")]);
    let mut host = guarding(&world, &[]).await;
    host.say("Go.").await;
    let asked = host.until("hook_callback").await;
    host.send(json!({ "type": "control_request", "request_id": "r", "request": { "subtype": "interrupt" } })).await;
    assert_eq!(host.until("control_cancel_request").await["request_id"], asked["request_id"]);
    if of_type(&host.seen, "result").is_empty() {
        host.until("result").await;
    }

    let _second = guarding(&world, &["-c"]).await;
    host.say("More.").await;
    assert!(host.until("result").await["errors"][0].as_str().unwrap().contains("another client"));
}

#[tokio::test]
async fn an_approval_may_be_answered_elsewhere_and_a_rewritten_call_still_meets_deny_rules() {
    let world = World::start().await;
    world
        .model
        .script(["a", "b", "c", "d", "e"].map(write).into_iter().chain([Reply::says("Done.")]));
    let mut host = Host::spawn(&world, &[ASKS, "--disallowedTools=Edit(locked)"]);
    host.say("Go.").await;
    let first = host.until("can_use_tool").await;
    world.claudectl(&["approve", first["request_id"].as_str().unwrap()]).await.success();
    assert_eq!(host.until("control_cancel_request").await["request_id"], first["request_id"]);

    let locked =
        json!({ "behavior": "allow", "updatedInput": { "file_path": "locked", "content": "x" } });
    let rule = json!({ "type": "addRules", "rules": [{ "toolName": "Write" }], "behavior": "allow", "destination": "session" });
    for answer in [
        locked,
        json!({ "behavior": "maybe" }),
        json!({ "behavior": "allow", "updatedPermissions": [rule] }),
    ] {
        let request = host.until("can_use_tool").await;
        host.answer(&request, answer).await;
    }
    host.until("result").await;
    let written = ["a", "b", "locked", "c", "d", "e"].map(|it| world.project.join(it).exists());
    assert_eq!(written, [true, false, false, false, true, true]);
    assert_says(&world.model.last_request().tool_result("c"), true, &["No usable answer"]);
}

#[tokio::test]
async fn questions_and_plans_go_to_the_host_and_the_end_of_its_input_denies() {
    let world = World::start().await;
    let options =
        json!([{ "label": "Red", "description": "" }, { "label": "Green", "description": "" }]);
    let question = json!({ "questions": [{ "question": "Which?", "header": "Colour", "options": options, "multiSelect": false }] });
    world.model.script([
        Reply::new().call_with_id("q", "AskUserQuestion", question),
        Reply::calls("ExitPlanMode", json!({ "plan": "Paint it." })),
        Reply::says("Approved."),
        write("a"),
        Reply::calls("Bash", json!({ "command": "make" })),
        Reply::says("Done."),
    ]);
    let mut host = Host::spawn(&world, &[ASKS, "--permission-mode=plan"]);
    host.say("Go.").await;
    let mode = json!([{ "type": "setMode", "mode": "acceptEdits", "destination": "session" }]);
    for answer in [
        json!({ "behavior": "allow", "updatedInput": { "answers": { "Which?": "Green" } } }),
        json!({ "behavior": "allow", "updatedPermissions": mode }),
    ] {
        let request = host.until("can_use_tool").await;
        host.answer(&request, answer).await;
    }
    host.until("result").await;
    host.say("Do it.").await;
    assert_eq!(host.until("can_use_tool").await["request"]["tool_name"], "Bash");
    assert_eq!(host.finish().await, Some(0));
    assert!(world.project.join("a").exists());
    assert_says(&world.model.last_request().tool_result("q"), false, &["Green"]);
    assert_says(&world.last_result(), true, &["closed its end"]);
}

#[tokio::test]
async fn a_servers_tool_can_answer_approvals() {
    let world = World::start().await;
    world.model.script([write("a"), write("b"), Reply::says("Done.")]);
    let mut host = Host::spawn(&world, &[OWN_SERVER, "--permission-prompt-tool=mcp__own__work"]);
    host.say("Go.").await;
    for (call, verdict) in
        [("a", r#"{"behavior":"allow"}"#), ("b", r#"{"behavior":"deny","message":"Enough."}"#)]
    {
        let request = serve_until_called(&mut host).await;
        let message = &request["request"]["message"];
        assert_eq!(message["params"]["arguments"]["tool_use_id"], call);
        let result = json!({ "content": [{ "type": "text", "text": verdict }] });
        host.answer(
            &request,
            json!({ "mcp_response": { "jsonrpc": "2.0", "id": message["id"], "result": result } }),
        )
        .await;
    }
    host.until("result").await;
    assert!(world.project.join("a").exists());
    assert_says(&world.last_result(), true, &["Enough."]);
}

#[tokio::test]
async fn a_sessions_own_command_cannot_take_the_place_of_its_client() {
    let world = World::start().await;
    let program = env!("CARGO_BIN_EXE_claudectl");
    let command = format!("echo '{}' | {program} -c {} >/dev/null", user("Hi."), DUPLEX.join(" "));
    world.script_call("Bash", json!({ "command": command }));
    let mut host = guarding(&world, &["--allowedTools=Bash"]).await;
    host.say("Go.").await;
    host.until("result").await;
    assert_says(&world.last_result(), true, &["may not answer approvals"]);
}
