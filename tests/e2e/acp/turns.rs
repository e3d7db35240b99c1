//! One editor's turns: what they ask, and how they end.

use super::*;

#[tokio::test]
async fn a_retried_reply_is_never_doubled_silently() {
    let world = World::start().await;
    for (second, shown, notes) in
        [("Plums are ripe.", "Plums are ripe.", 0), ("Pears.", "Plums Pears.", 1)]
    {
        let gate = Gate::new();
        world.model.script([Reply::says("Plums ").hold(&gate).cut(), Reply::says(second)]);
        let mut editor = Editor::in_new_session(&world, &[]).await;
        let prompt = editor.prompt("Go.").await;
        editor.until("agent_message_chunk", "Plums").await;
        gate.release();
        assert_eq!(editor.stop_reason(prompt).await, "end_turn");
        let calls = editor.updates("tool_call");
        let dropped =
            calls.iter().filter(|it| it["title"] == "The unfinished text above was dropped.");
        assert_eq!((editor.text("agent_message").as_str(), dropped.count()), (shown, notes));
    }
}

#[tokio::test]
async fn a_daemon_that_dies_in_mid_answer_loses_and_doubles_nothing() {
    let mut world = World::without_daemon();
    // For the daemon that the bridge starts.
    world.write_config("listen = '127.0.0.1:0'");
    world.start_daemon().await;
    world.model.script([Reply::says("One, ").stall(), Reply::new().deltas(["One, ", "two."])]);
    let mut editor = Editor::in_new_session(&world, &[]).await;
    let prompt = editor.prompt("Count.").await;
    editor.until("agent_message_chunk", "One").await;
    world.kill_daemon().await;
    assert_eq!(editor.stop_reason(prompt).await, "end_turn");
    assert_eq!([editor.text("agent_message"), editor.text("user_message")], ["One, two.", ""]);
    editor.quit().await;
}

#[tokio::test]
async fn a_key_that_a_restart_has_lost_is_brought_again() {
    let mut world = World::start().await;
    world.model.script([Reply::says("One, ").stall(), Reply::says("One, two.")]);
    let mut editor = Editor::in_new_session(&world, &[]).await;
    let prompt = editor.prompt("Count.").await;
    editor.until("agent_message_chunk", "One").await;
    world.stop_daemon().await;
    world.start_daemon_with(|daemon| _ = daemon.env_remove("ANTHROPIC_API_KEY")).await;
    assert_eq!(editor.stop_reason(prompt).await, "end_turn");
    let events = world.attach(&editor.id, 0).await.stored_events().await;
    assert!(events.iter().any(|event| event["cause"] == "key_needed"));
    assert!(editor.text("agent_message").ends_with("One, two."));
}

#[tokio::test]
async fn cancelling_ends_the_turn_and_the_prompts_behind_it() {
    let world = World::start().await;
    let gate = world.command_gate();
    let command = format!("echo started; {}", gate.command());
    world
        .model
        .script([call("bash", "Bash", json!({ "command": command })), Reply::says("So,").stall()]);
    let mut editor = Editor::in_new_session(&world, &["--allowedTools", "Bash"]).await;
    let prompts = [editor.prompt("First.").await, editor.prompt("Second.").await];
    editor.until("tool_call_update", r"```\nstarted").await;
    editor.notify("session/cancel", json!({ "sessionId": editor.id })).await;
    for prompt in prompts {
        assert_eq!(editor.stop_reason(prompt).await, "cancelled");
    }
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], "failed");

    let prompt = editor.prompt("Third.").await;
    editor.until("agent_message_chunk", "So,").await;
    editor.notify("$/cancel_request", json!({ "requestId": prompt })).await;
    assert_eq!(editor.stop_reason(prompt).await, "cancelled");
    assert!(!world.model.last_request().all_text().contains("Second."));
}

#[tokio::test]
async fn each_failure_answers_its_prompt() {
    let world = World::start().await;
    world.model.script([
        Reply::says("No.").stop_reason("refusal"),
        Reply::error(400, "the moon is wrong"),
    ]);
    world.model.respond_with(|_| Reply::error(401, "invalid x-api-key"));
    let mut editor = Editor::in_new_session(&world, &[]).await;
    assert_eq!(editor.run("Go.").await, "refusal");
    for (text, code, part) in
        [("Go.", -32603, "moon"), ("Go.", -32000, "key"), ("/nope", -32602, "/help")]
    {
        let prompt = editor.prompt(text).await;
        let error = editor.response(prompt).await["error"].take();
        assert!(
            error["code"] == code && error["message"].as_str().unwrap().contains(part),
            "{error}"
        );
    }
    assert_eq!(editor.text("agent_message"), "No.");
}

#[tokio::test]
async fn bad_lines_get_errors_and_the_next_one_is_served() {
    let world = World::start().await;
    let mut editor = Editor::in_new_session(&world, &[]).await;
    editor.write(b"{\xff\n\r").await;
    let refused = editor.find("a parse error", |it| it["error"]["code"] == -32700).await;
    assert!(refused.to_string().contains("UTF-8"), "{refused}");
    let audio = json!([{ "type": "audio", "data": "", "mimeType": "audio/wav" }]);
    for (method, params, code) in [
        ("session/dance", json!({}), -32601),
        ("session/prompt", json!({ "prompt": audio }), -32602),
        ("session/prompt", json!({ "sessionId": "other", "prompt": [] }), -32002),
        ("session/load", json!({ "sessionId": "other", "cwd": "/", "mcpServers": [] }), -32002),
        ("session/new", json!({ "cwd": "relative", "mcpServers": [] }), -32602),
        ("session/set_mode", json!({ "modeId": "bypassPermissions" }), -32602),
    ] {
        assert_eq!(editor.try_call(method, params).await["error"]["code"], code, "{method}");
    }
    editor.quit().await;
}

#[tokio::test]
async fn without_forms_questions_and_plans_are_buttons() {
    let world = World::start().await;
    world.model.script([
        call("ask", "AskUserQuestion", questions()),
        call("plan", "ExitPlanMode", json!({ "plan": "# Pick\n\n1. Pears" })),
        Reply::says("Done."),
    ]);
    let mut editor = Editor::in_new_session(&world, &["--permission-mode", "plan"]).await;
    let prompt = editor.prompt("Plan it.").await;
    for option in ["2", "2", "1", "done"] {
        editor.choose(option).await;
    }
    let plan = editor.choose("accept_edits").await;
    assert_eq!(
        [&plan["kind"], &plan["content"][0]["content"]["text"]],
        ["switch_mode", "# Pick\n\n1. Pears"]
    );
    assert_eq!(editor.stop_reason(prompt).await, "end_turn");
    assert_eq!(editor.updates("current_mode_update")[0]["currentModeId"], "acceptEdits");
    assert_says(&world.model.last_request().tool_result("ask"), false, &["Pear", "Lime, Fig"]);
}

#[tokio::test]
async fn trust_is_asked_before_the_first_prompt_and_only_a_choice_grants_it() {
    let world = World::start().await;
    world.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash(touch *)"]}}"#);
    world.script_call("Bash", json!({ "command": "touch ran" }));
    let mut editor = Editor::in_new_session(&world, &[]).await;
    let prompt = editor.prompt("First.").await;
    let request = editor.permission().await;
    editor.reply(&request, json!({ "outcome": "cancelled" })).await;
    assert_eq!(editor.stop_reason(prompt).await, "cancelled");
    assert_eq!(world.claudectl(&["trust", "--list", "--json"]).await.json(), json!([]));

    let prompt = editor.prompt("Second.").await;
    assert!(editor.choose("trust").await["content"].to_string().contains("touch *"));
    assert_eq!(editor.stop_reason(prompt).await, "end_turn");
    assert!(world.project.join("ran").exists());
}

#[tokio::test]
async fn a_paused_turn_asks_or_fails_its_prompt_and_never_hangs() {
    let world = World::start().await;
    world.model.script([Reply::error(401, "invalid x-api-key")]);
    world.model.respond_with(|_| Reply::says("Back."));
    let mut session = world.session().await;
    session.prompt_with(json!({ "content": "Go.", "pausesOnFailure": true })).await;
    session.until("turn.paused").await;
    let mut editor = Editor::loading(&world, &session.id).await;
    assert_eq!(editor.choose("continue").await["title"], "The turn is paused");
    assert_eq!(session.until_turn_ends().await.answer(), "Back.");

    world.model.script([Reply::error(401, "invalid x-api-key")]);
    session.prompt_with(json!({ "content": "Again.", "pausesOnFailure": true })).await;
    let request = editor.permission().await;
    let prompt = editor.prompt("/clear").await;
    session.until_event("the editor's prompt", |event| event["command"] == "/clear").await;
    editor.reply(&request, json!({ "outcome": "cancelled" })).await;
    let error = editor.response(prompt).await["error"].to_string();
    assert!(error.contains("claudectl continue"), "{error}");
    assert_eq!(session.call("session/get", json!({})).await["queue"], json!([]));
}
