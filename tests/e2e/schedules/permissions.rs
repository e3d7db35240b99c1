//! No schedule gives a model or its commands more than their session has.

use super::*;

fn write() -> Reply {
    Reply::calls("Write", json!({ "file_path": "made", "content": "" }))
}

#[tokio::test]
async fn a_job_keeps_its_prompts_restrictions_and_none_of_its_grants() {
    let world = world_at(START).await;
    let job = json!({ "cron": "0 * * * *", "prompt": "Write.", "durable": true });
    for (hour, mode, prompt) in [
        (9, "dontAsk", json!({ "permissionMode": "bypassPermissions", "allowedTools": ["Write"] })),
        (11, "bypassPermissions", json!({ "disallowedTools": ["Write"] })),
        (
            13,
            "bypassPermissions",
            json!({ "permissionMode": "dontAsk", "allowedTools": ["CronCreate"] }),
        ),
    ] {
        let mut session = world.session_with(json!({ "permissionMode": mode })).await;
        world.script_call("CronCreate", job.clone());
        let mut params = prompt.clone();
        params["content"] = json!("Go.");
        session.prompt_with(params).await;
        session.until_turn_ends().await.answer();
        let id = list(&world).await[0]["scheduleId"].as_str().unwrap().to_owned();
        // First in the session itself, and then in a new one.
        for count in [1, 2] {
            world.model.script([write()]);
            set_clock(&world, &format!("2027-01-04T{:02}:00:00Z", hour + count - 1));
            until_runs(&world, &id, count).await;
            assert!(
                world.last_result().is_error && !world.project.join("made").exists(),
                "{prompt}"
            );
            session.call("session/close", json!({})).await;
        }
        call(&world, "schedule/delete", json!({ "schedule": id })).await;
    }
}

#[tokio::test]
async fn the_model_makes_routines_like_its_session_and_runs_none_that_has_more() {
    let world = world_at(START).await;
    add(&world, json!({}), json!({})).await;
    for (name, wider) in [
        ("mode", json!({ "permissionMode": "acceptEdits" })),
        ("rules", json!({ "allowedTools": ["Bash"] })),
        ("folders", json!({ "additionalDirectories": [world.home] })),
        ("settings", json!({ "settings": { "permissions": { "allow": ["Bash"] } } })),
    ] {
        add(&world, json!({}), json!({ "name": name, "newSession": wider })).await;
    }
    let mut session = world.session_with(json!({ "allowedTools": ["RemoteTrigger"] })).await;
    let mut act = async |input| world.use_tool(&mut session, "RemoteTrigger", input).await;
    for name in ["mode", "rules", "folders", "settings"] {
        for (action, body) in [("run", json!({})), ("update", json!({ "prompt": "Mine." }))] {
            let result = act(json!({ "action": action, "trigger_id": name, "body": body })).await;
            assert_says(&result, true, &["permissions that this session lacks"]);
        }
    }
    let wide = json!({ "prompt": "x", "permissionMode": "bypassPermissions" });
    assert_says(&act(json!({ "action": "create", "body": wide })).await, true, &["unknown field"]);
    let body = json!({ "name": "Own", "prompt": "Look.", "cron": "0 9 * * *" });
    assert_says(&act(json!({ "action": "create", "body": body })).await, false, &["Scheduled own"]);
    assert_says(&act(json!({ "action": "get", "trigger_id": "Own" })).await, false, &["Look."]);
    let setup = &until(&world, "own", |_| true).await["setup"];
    assert_eq!(
        (&setup["permissionMode"], &setup["allowedTools"]),
        (&json!("default"), &json!(["RemoteTrigger"]))
    );
    assert_says(&act(json!({ "action": "list" })).await, false, &["own (0 9", "it (on demand"]);

    // The user's pause holds, and a prompt that the model has changed is no longer their word.
    call(&world, "schedule/update", json!({ "schedule": "own", "paused": true })).await;
    let resume = json!({ "action": "update", "trigger_id": "own", "body": { "enabled": true } });
    assert_says(&act(resume).await, true, &["is not active"]);
    act(json!({ "action": "update", "trigger_id": "it", "body": { "prompt": "Mine." } })).await;
    world
        .model
        .script([Reply::calls("RemoteTrigger", json!({ "action": "run", "trigger_id": "it" }))]);
    session.run("Go.").await.answer();
    assert_eq!(until_runs(&world, "it", 1).await["schedule"]["author"], "model");
    let result = world
        .use_tool(&mut session, "RemoteTrigger", json!({ "action": "get", "trigger_id": "it" }))
        .await;
    assert_says(&result, false, &["Run 1, on demand", "completed", "Done."]);

    for mode in ["plan", "dontAsk"] {
        let mut session = world.session_with(json!({ "permissionMode": mode })).await;
        let run = json!({ "action": "run", "trigger_id": "it" });
        assert_says(&world.use_tool(&mut session, "RemoteTrigger", run).await, true, &[mode]);
    }
}

#[tokio::test]
async fn a_sessions_command_can_only_look() {
    let world = world_at(START).await;
    let secret = add(&world, json!({ "webhook": true }), json!({})).await["secret"].clone();
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let mut run = async |words: &str| {
        let command = format!("{} schedule {words}", env!("CARGO_BIN_EXE_claudectl"));
        world.use_tool(&mut session, "Bash", json!({ "command": command })).await
    };
    for words in
        ["add x --every 1h", "run it", "edit it --new-secret", "resume it", "rm it", "github a/b"]
    {
        assert_says(&run(words).await, true, &["may not run or change schedules"]);
    }
    let shown = run("show it --json").await;
    assert_says(&shown, false, &["Tidy up."]);
    assert!(!shown.text.contains(secret.as_str().unwrap()));
}

#[tokio::test]
async fn of_all_agents_only_a_teammate_has_jobs_and_they_end_with_the_team() {
    let world = world_at(START).await;
    let job = |is_durable| json!({ "cron": "0 * * * *", "prompt": "Poll.", "durable": is_durable });
    let mut session = world.session_with(json!({ "allowedTools": ["CronCreate"] })).await;
    let agent = json!({ "description": "d", "prompt": "HELP", "subagent_type": "general-purpose" });
    world.model.script([Reply::calls("Agent", agent), Reply::calls("CronCreate", job(false))]);
    session.run("Go.").await.answer();
    assert!(world.model.requests()[2].tool_results()[0].is_error);

    world.use_tool(&mut session, "TeamCreate", json!({ "team_name": "t" })).await;
    world.model.respond_with(move |request| match request.last_user_text() {
        text if text.contains("MATE") && request.messages().len() == 1 => {
            Reply::calls("CronCreate", job(true)).call("CronCreate", job(false))
        }
        _ => Reply::says("Done."),
    });
    world.model.script([Reply::calls(
        "Agent",
        json!({ "description": "d", "prompt": "MATE", "name": "mate" }),
    )]);
    session.prompt("Go.").await;
    wait_until("the teammate's job", async || !list(&world).await.is_empty()).await;
    let [job] = &list(&world).await[..] else { panic!() };
    assert!(job["kind"] == "job" && job["sessionId"] != session.id);
    set_clock(&world, "2027-01-04T09:00:00Z");
    let found = until_runs(&world, job["scheduleId"].as_str().unwrap(), 1).await;
    assert_eq!(of_runs(&found, "status"), ["completed"]);
    session.call("session/close", json!({})).await;
    wait_until("the job to end", async || list(&world).await.is_empty()).await;
}
