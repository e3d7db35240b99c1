//! The types of handler, and the options that all share.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;

/// Answers one request, and returns its head and its body.
async fn serve(listener: &TcpListener, status: &str, body: &str) -> (String, Value) {
    let (mut stream, _) = in_time("a hook's request", listener.accept()).await.unwrap();
    let mut bytes = Vec::new();
    let request = loop {
        assert!(stream.read_buf(&mut bytes).await.unwrap() > 0);
        let text = String::from_utf8_lossy(&bytes);
        let Some((head, json)) = text.split_once("\r\n\r\n") else { continue };
        if let Ok(json) = serde_json::from_str(json) {
            break (head.to_owned(), json);
        }
    };
    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    request
}

#[tokio::test]
async fn an_http_hook_posts_its_input_with_only_the_variables_that_it_names() {
    let mut world = World::start().await;
    world.env.extend([("TEAM", "blue"), ("OTHER", "red")].map(|(a, b)| (a.into(), b.into())));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/private-path", listener.local_addr().unwrap());
    let hook = json!({ "type": "http", "url": url, "headers": { "X-Who": "$TEAM/${OTHER}/" }, "allowedEnvVars": ["TEAM"] });
    let hooks = settings(&[("PreToolUse", "", hook)]);
    write_settings(&world, &hooks);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;

    let deny =
        r#"{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny"}}"#;
    let (turn, (head, input)) =
        tokio::join!(act(&world, &mut session, bash("touch a")), serve(&listener, "200 OK", deny));
    assert!(head.starts_with("POST /private-path ") && head.contains("x-who: blue//"), "{head}");
    assert!(input["tool_name"] == "Bash" && !exists(&world, "a"));
    assert!(!runs(&turn)[0].to_string().contains("private-path"));

    let (turn, _) = tokio::join!(
        act(&world, &mut session, bash("touch a")),
        serve(&listener, "503 Busy", deny)
    );
    assert!(exists(&world, "a") && runs(&turn)[0]["detail"].as_str().unwrap().contains("503"));

    write_settings(&world, &with(hooks.clone(), "httpHookAllowedEnvVars", json!([])));
    let (_, (head, _)) =
        tokio::join!(act(&world, &mut session, bash("true")), serve(&listener, "200 OK", ""));
    assert!(head.contains("x-who: //"), "{head}");

    write_settings(
        &world,
        &with(hooks, "allowedHttpHookUrls", json!(["http://127.0.0.1:*/public/*"])),
    );
    let turn = act(&world, &mut session, bash("true")).await;
    assert!(runs(&turn)[0]["detail"].as_str().unwrap().contains("allowedHttpHookUrls"));
}

#[tokio::test]
async fn a_prompt_hook_asks_a_small_model_and_its_cost_is_the_turns() {
    let (world, mut session) =
        start(&[("Stop", "", json!({ "type": "prompt", "prompt": "Is it tested? $ARGUMENTS" }))])
            .await;
    let no = Reply::says("```json\n{\"ok\": false, \"reason\": \"Test {it}.\"}\n```");
    world.model.script([
        Reply::says("Built."),
        no,
        Reply::says("Tested."),
        Reply::says(r#"{"ok": true}"#),
    ]);
    let turn = session.run("Build the shed.").await;
    assert_eq!((&*turn.answer(), outcomes(&turn)), ("Tested.", vec!["blocked", "ok"]));
    assert_eq!(turn.of_type("side.completed")[0]["purpose"], "hook");
    assert_eq!(turn.outcome()["usage"]["outputTokens"], world.model.total_usage().output);
    let requests = world.model.requests();
    let asked = requests[1].last_user_text();
    assert!(
        requests[1].model().contains("haiku")
            && requests[2].last_user_text().contains("Test {it}.")
    );
    assert!(
        asked.contains("User: Build the shed.")
            && asked.contains("Is it tested? {")
            && asked.contains("\"hook_event_name\":\"Stop\""),
        "{asked}"
    );

    let guard = json!({ "type": "prompt", "prompt": "Safe?", "model": "opus" });
    let no = || Reply::says(r#"{"ok": false, "reason": "No."}"#);
    set_hooks(&world, &[("PreToolUse", "", guard.clone())]);
    world.model.script([bash("touch a"), no()]);
    assert_eq!(session.run("Go.").await.reason(), "hook_stopped");
    assert!(world.model.last_request().model().contains("opus"));
    set_hooks(&world, &[("PreToolUse", "", with(guard, "continueOnBlock", true))]);
    world.model.script([
        bash("touch a"),
        no(),
        bash("touch b"),
        Reply::says("Perhaps."),
        Reply::says("Done."),
    ]);
    assert_eq!(outcomes(&session.run("Go.").await), ["blocked", "failed"]);
    assert_eq!((exists(&world, "a"), exists(&world, "b")), (false, true));
}

#[tokio::test]
async fn an_agent_hook_reads_what_the_session_may_read_and_changes_nothing() {
    let world = World::start().await;
    world.write("report", "3 tests fail");
    world.write(".env", "hunter2");
    let hooks = settings(&[(
        "UserPromptSubmit",
        "",
        json!({ "type": "agent", "prompt": "Is the build green?" }),
    )]);
    write_settings(
        &world,
        &with(hooks, "permissions", json!({ "deny": ["Read(.env)"], "allow": ["Bash"] })),
    );
    let looks = bash("touch a")
        .call("Read", json!({ "file_path": "report" }))
        .call("Read", json!({ "file_path": ".env" }))
        .call("Grep", json!({ "pattern": "hunter", "output_mode": "content" }));
    world.model.script([looks, Reply::says(r#"{"ok": false, "reason": "It is red."}"#)]);
    assert_eq!(world.session().await.run("Ship it.").await.reason(), "prompt_blocked");
    let request = world.model.last_request();
    assert_eq!(request.tool_names(), ["Glob", "Grep", "Read"]);
    assert!(request.tool_results()[1].text.contains("3 tests fail") && !exists(&world, "a"));
    assert!(!request.body.to_string().contains("hunter2"));
}

#[tokio::test]
async fn arguments_reach_a_program_without_a_shell() {
    let args = json!(["${CLAUDE_PROJECT_DIR}/a b; $(id)"]);
    let (world, mut session) = start(&[("Stop", "", with(command("touch"), "args", args))]).await;
    chat(&world, &mut session, "Hello.").await;
    assert!(exists(&world, "a b; $(id)"));
}

#[tokio::test]
async fn hooks_run_side_by_side_a_duplicate_runs_once_and_once_lasts_through_a_restart() {
    let mut world = World::start().await;
    let gate = world.command_gate();
    let hooks = [
        ("Stop", "", command(&gate.command())),
        ("Stop", "", command(&format!("{}; true", gate.command()))),
    ];
    set_hooks(&world, &hooks);
    let mut session = world.session_with(json!({ "settings": settings(&hooks) })).await;
    world.model.script([Reply::says("Done.")]);
    session.prompt("Go.").await;
    wait_until("both to run", async || gate.arrivals().len() == 2).await;
    (0..2).for_each(|_| gate.release());
    assert_eq!(outcomes(&session.until_turn_ends().await), ["ok", "ok"]);

    set_hooks(&world, &[("UserPromptSubmit", "", with(command("test -e ready"), "once", true))]);
    let mut session = world.session().await;
    assert_eq!(outcomes(&chat(&world, &mut session, "One.").await), ["failed"]);
    world.write("ready", "");
    assert_eq!(outcomes(&chat(&world, &mut session, "Two.").await), ["ok"]);
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert!(runs(&chat(&world, &mut session, "Three.").await).is_empty());
}

#[tokio::test]
async fn an_async_hook_holds_nothing_up_decides_nothing_and_is_heard_later() {
    let world = World::start().await;
    let gate = world.command_gate();
    let specific = json!({ "permissionDecision": "deny", "additionalContext": "The tests pass." });
    let slow = format!("{}; {}", gate.command(), print(&json!({ "hookSpecificOutput": specific })));
    set_hooks(&world, &[("PreToolUse", "", with(command(&slow), "async", true))]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    assert!(
        runs(&act(&world, &mut session, bash("touch a")).await).is_empty() && exists(&world, "a")
    );
    gate.release();
    session.until("hooks.completed").await;
    chat(&world, &mut session, "And?").await;
    assert!(world.model.last_request().last_user_text().contains("The tests pass."));
}

#[tokio::test]
async fn a_call_that_is_too_long_for_a_prompt_guard_is_denied() {
    let world = World::start().await;
    let guard =
        json!({ "PreToolUse": [{ "hooks": [{ "type": "prompt", "prompt": "Is it safe?" }] }] });
    let params = json!({ "permissionMode": "acceptEdits", "settings": { "hooks": guard } });
    let write = json!({ "file_path": "long.txt", "content": "x ".repeat(110_000) });
    world.model.script([Reply::calls("Write", write), Reply::says("Refused.")]);
    let turn = world.session_with(params).await.run("Write it.").await;
    assert_eq!(turn.of_type("tool.completed")[0]["outcome"], "denied");
    assert!(!world.project.join("long.txt").exists());
}
