//! Hooks on a prompt, at a turn's end, and around a compaction.

use super::*;

#[tokio::test]
async fn a_prompt_gets_context_or_is_kept_from_the_model_for_good() {
    let guard = format!(
        "{RECORD}; tail -1 ~/inputs | grep -q '\"prompt\":\"Key' && {{ echo No keys. >&2; exit 2; }}; echo It is Friday."
    );
    let title = print(&json!({ "hookSpecificOutput": { "sessionTitle": "Named by a hook" } }));
    let (world, mut session) = start(&[
        ("UserPromptSubmit", "ignored", command(&guard)),
        ("UserPromptSubmit", "", command(&title)),
    ])
    .await;
    let blocked = session.run("Key hunter2").await;
    assert_has(
        blocked.outcome(),
        json!({ "reason": "prompt_blocked", "error": "a UserPromptSubmit hook blocked the prompt: No keys." }),
    );
    assert_has(
        &inputs(&world)[0],
        json!({ "hook_event_name": "UserPromptSubmit", "prompt": "Key hunter2", "source": "user" }),
    );

    let gate = Gate::new();
    world.model.script([Reply::says("Half").hold(&gate), Reply::says("Steered.")]);
    session.prompt("Hello.").await;
    session.until("text.delta").await;
    for content in ["Key hunter3", "Turn left."] {
        session.prompt_with(json!({ "content": content, "mode": "steer" })).await;
    }
    gate.release();
    assert_eq!(session.until_turn_ends().await.answer(), "Steered.");
    let sent = world.model.last_request().all_text();
    assert!(!sent.contains("hunter") && sent.contains("Turn left."), "{sent}");
    assert_eq!(sent.matches("It is Friday.").count(), 2);
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json()[0]["title"], "Named by a hook");

    act(&world, &mut session, Reply::calls("Transcript", json!({ "query": "hunter" }))).await;
    assert!(world.last_result().text.starts_with("Nothing"), "{}", world.last_result().text);
    let transcript = world.read(inputs(&world)[0]["transcript_path"].as_str().unwrap());
    assert!(transcript.contains("Turn left.") && !transcript.contains("hunter"));
}

#[tokio::test]
async fn a_stop_hook_that_always_blocks_is_told_so_and_overruled_in_the_end() {
    let (world, mut session) = start(&[("Stop", "", objecting("Run the tests."))]).await;
    world.model.respond_with(|_| Reply::says("I am done."));
    let turn = session.run("Go.").await;
    assert_eq!((turn.reason(), &turn.outcome()["replies"]), ("completed", &json!(9)));
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().contains("going 8 times"));
    assert!(world.model.last_request().last_user_text().contains("Run the tests."));
    let active: Vec<_> =
        inputs(&world).iter().map(|input| input["stop_hook_active"] == true).collect();
    assert_eq!(active, [false, true, true, true, true, true, true, true, true]);
    assert_has(
        &inputs(&world)[0],
        json!({ "hook_event_name": "Stop", "last_assistant_message": "I am done.", "background_tasks": [] }),
    );

    set_hooks(&world, &[("Stop", "", with(command("exit 1"), "onFailure", "block"))]);
    assert_eq!(session.run("Again.").await.outcome()["replies"], 1);
}

#[tokio::test]
async fn continue_false_ends_the_turn_before_the_call_runs() {
    let stop = print(&json!({ "continue": false, "stopReason": "Out of hours." }));
    let (world, mut session) =
        start(&[("PreToolUse", "", command(&stop)), ("Stop", "", command(RECORD))]).await;
    world.model.script([bash("touch a")]);
    assert_has(
        session.run("Go.").await.outcome(),
        json!({ "reason": "hook_stopped", "error": "a PreToolUse hook ended the turn: Out of hours." }),
    );
    assert!(!exists(&world, "a") && inputs(&world).is_empty());
}

#[tokio::test]
async fn a_failed_request_fires_stop_failure_and_an_interrupt_fires_interrupt_and_neither_stop() {
    let world = World::with_config("[model]\nmax_retries = 0\n").await;
    let events = [
        ("Stop", ""),
        ("StopFailure", "server_error"),
        ("Interrupt", ""),
        ("PostToolUseFailure", ""),
    ];
    set_hooks(&world, &events.map(|(event, matcher)| (event, matcher, command(RECORD))));
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    world.model.script([Reply::error(500, "It broke.")]);
    session.run("Go.").await;
    let failure = &until_inputs(&world, 1).await[0];
    assert_has(failure, json!({ "hook_event_name": "StopFailure", "error": "server_error" }));
    assert!(failure["error_details"].as_str().unwrap().contains("It broke."));

    let gate = world.command_gate();
    world.model.script([bash(&gate.command())]);
    session.prompt("Go.").await;
    gate.reached().await;
    session.call("session/interrupt", json!({})).await;
    // A turn waits for its Stop hooks, so one that had fired would be counted.
    session.until_turn_ends().await;
    let mut later = until_inputs(&world, 3).await.split_off(1);
    assert_eq!(later.len(), 2, "{later:?}");
    later.sort_by_key(|input| input["hook_event_name"].to_string());
    assert_has(
        &later[0],
        json!({ "hook_event_name": "Interrupt", "source": "user", "reason": "stop" }),
    );
    assert_has(&later[1], json!({ "hook_event_name": "PostToolUseFailure", "is_interrupt": true }));
}

#[tokio::test]
async fn a_compaction_can_be_blocked_or_steered_and_is_followed_by_session_start() {
    let (world, mut session) = start(&[("PreCompact", "manual", objecting("Not now."))]).await;
    world.write("CLAUDE.md", "Tabs.");
    chat(&world, &mut session, "Hello.").await;
    assert_eq!(
        session.run("/compact").await.outcome()["error"],
        "a PreCompact hook blocked the compaction: Not now."
    );

    set_hooks(
        &world,
        &[
            ("PreCompact", "", command(&format!("{RECORD}; echo Keep the port numbers."))),
            ("SessionStart", "compact", command(&format!("{RECORD}; echo Use pnpm."))),
            ("PostCompact", "", command(RECORD)),
            ("InstructionsLoaded", "compact", command("cat > ~/loaded")),
        ],
    );
    world.model.script([Reply::says("<summary>We said hello.</summary>")]);
    assert_eq!(session.run("/compact the parser").await.reason(), "completed");
    assert!(
        world.model.last_request().last_user_text().contains("the parser\nKeep the port numbers.")
    );
    chat(&world, &mut session, "Next.").await;
    assert!(world.model.last_request().all_text().contains("Use pnpm."));
    let [blocked, before, start, after] = &inputs(&world)[..] else {
        panic!("{:?}", inputs(&world))
    };
    assert_has(
        blocked,
        json!({ "hook_event_name": "PreCompact", "trigger": "manual", "custom_instructions": null }),
    );
    assert_has(before, json!({ "custom_instructions": "the parser" }));
    assert_has(start, json!({ "hook_event_name": "SessionStart", "source": "compact" }));
    assert_has(
        after,
        json!({ "hook_event_name": "PostCompact", "trigger": "manual", "compact_summary": "We said hello." }),
    );
    wait_until("the instructions to be reported", async || exists(&world, "../home/loaded")).await;
}

#[tokio::test]
async fn a_blocked_automatic_compaction_lets_the_turn_go_on_while_there_is_room() {
    let mut world = World::start().await;
    world.env.insert("CLAUDE_CODE_AUTO_COMPACT_WINDOW".into(), "40000".into());
    set_hooks(&world, &[("PreCompact", "auto", objecting("Not now."))]);
    let mut session = world.session().await;
    world.model.respond_with(|_| Reply::says("word ".repeat(700)));
    let turn = loop {
        let turn = session.run("More.").await;
        if turn.reason() != "completed" {
            break turn;
        }
    };
    assert_eq!(turn.reason(), "blocking_limit");
    assert!(inputs(&world).len() > 1 && inputs(&world)[0]["trigger"] == "auto");
}

#[tokio::test]
async fn the_transcript_has_the_usual_lines_and_grows_only_by_what_is_new() {
    let (mut world, mut session) = start(&[("Stop", "", command(RECORD))]).await;
    act(
        &world,
        &mut session,
        Reply::says("Looking.").call_with_id("c1", "Bash", json!({ "command": "echo hi" })),
    )
    .await;
    let path = inputs(&world)[0]["transcript_path"].as_str().unwrap().to_owned();
    let text = world.read(&path);
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let contents: Vec<_> =
        lines.iter().map(|line| json!([line["type"], line["message"]["content"]])).collect();
    assert_eq!(
        json!(contents),
        json!([
            ["user", "Go."],
            ["assistant", [{ "type": "text", "text": "Looking." }]],
            ["assistant", [{ "type": "tool_use", "id": "c1", "name": "Bash", "input": { "command": "echo hi" } }]],
            ["user", [{ "tool_use_id": "c1", "type": "tool_result", "content": "hi\n", "is_error": false }]],
            ["assistant", [{ "type": "text", "text": "Done." }]],
        ])
    );
    assert_has(
        &lines[1],
        json!({ "parentUuid": lines[0]["uuid"], "sessionId": session.id, "cwd": world.project, "isSidechain": false }),
    );
    assert!(
        lines[1]["message"]["usage"]["output_tokens"].is_u64()
            && text.contains(r#""role":"assistant""#)
    );

    // A mark in the old part survives, so that part is not written again. A torn end is.
    let marked = text.replace("Looking.", "LOOKING.");
    world.write(&path, format!("{marked}{{\"torn"));
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    chat(&world, &mut session, "More.").await;
    let added = world.read(&path).strip_prefix(&marked).unwrap().to_owned();
    assert!(added.lines().count() == 2 && !added.contains("torn"), "{added}");

    std::fs::remove_file(&path).unwrap();
    chat(&world, &mut session, "More.").await;
    assert!(world.read(&path).starts_with(&format!("{text}{added}")));
}

#[tokio::test]
async fn a_command_that_fails_beside_a_turn_leaves_its_prompt_in_the_transcript() {
    let (world, mut session) = start(&[("Stop", "", command(RECORD))]).await;
    let gate = Gate::new();
    world.model.script([Reply::says("Done.").hold(&gate)]);
    session.prompt("The real prompt.").await;
    gate.reached().await;
    assert_eq!(session.run("/effort bogus").await.reason(), "command_error");
    gate.release();
    session.until_turn_ends().await.answer();
    let path = inputs(&world)[0]["transcript_path"].as_str().unwrap().to_owned();
    assert!(world.read(&path).contains("The real prompt."));
}
