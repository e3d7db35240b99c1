//! A session's own jobs: the Cron tools, ScheduleWakeup and `/loop`.

use super::*;

async fn only_job(world: &World) -> (String, Value) {
    let [job] = &list(world).await[..] else { panic!("{:#?}", list(world).await) };
    (job["scheduleId"].as_str().unwrap().to_owned(), job.clone())
}

async fn command(session: &mut Session, text: &str) -> String {
    let id = session.prompt(text).await;
    let is_output = |event: &Value| event["type"] == "command.completed" && event["promptId"] == id;
    let output = session.until_event(text, is_output).await;
    session.until("turn.completed").await;
    output["text"].as_str().unwrap().to_owned()
}

async fn until_notice(session: &mut Session, part: &str) {
    let is_wanted = |event: &Value| {
        event["type"] == "notice" && event["text"].as_str().is_some_and(|text| text.contains(part))
    };
    session.until_event(part, is_wanted).await;
}

#[tokio::test]
async fn a_job_outlasts_a_crash_needs_no_loaded_session_and_ends_with_a_close() {
    let mut world = world_without_daemon(START);
    world.write_config("[sessions]\nunload_after_seconds = 0.01");
    world.start_daemon().await;
    world.write("secret.txt", "SECRET");
    let mut session = world.session().await;
    let job = json!({ "cron": "*/5 * * * *", "prompt": "/clear and read @secret.txt" });
    let result = world.use_tool(&mut session, "CronCreate", job).await;
    assert_says(
        &result,
        false,
        &["next at Mon 2027-01-04 08:05 UTC", "at Sun 2027-04-04", "1000 runs or $50"],
    );
    let (id, _) = only_job(&world).await;
    assert_says(&world.use_tool(&mut session, "CronList", json!({})).await, false, &[&id, "*/5"]);

    world.crash_and_restart().await;
    world.until_unloaded().await;
    set_clock(&world, "2027-01-04T08:05:00Z");
    let mut session = world.attach(&session.id, session.last_seq).await;
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.answer(), "Done.");
    let trigger = &turn.of_type("prompt.queued")[0]["trigger"];
    assert_eq!((&trigger["author"], &trigger["cause"]), (&json!("model"), &json!("time")));
    // What the model wrote is neither a command nor a mention.
    let request = world.model.last_request();
    assert_has(&request.all_text(), &["not by the user", "<prompt>\n/clear and read", "Go."]);
    assert!(!request.all_text().contains("SECRET"));
    let log = world.claudectl(&["log", &session.id]).await;
    assert_has(
        log.success(),
        &[&format!("Run 1 of the schedule {id}, on time. The model wrote"), "│ /clear and"],
    );

    session.call("session/close", json!({})).await;
    assert!(list(&world).await.is_empty());
}

#[tokio::test]
async fn a_reminder_runs_once_and_a_recurring_job_expires() {
    let world = world_at(START).await;
    let mut session = world.session().await;
    let reminder = json!({ "cron": "30 8 * * *", "prompt": "Remind.", "recurring": false });
    world.use_tool(&mut session, "CronCreate", reminder).await;
    set_clock(&world, "2027-01-04T08:30:00Z");
    session.until_turn_ends().await.answer();
    wait_until("the reminder to go", async || list(&world).await.is_empty()).await;

    world
        .use_tool(&mut session, "CronCreate", json!({ "cron": "0 9 * * *", "prompt": "Daily." }))
        .await;
    set_clock(&world, "2027-04-04T08:00:00Z");
    until_notice(&mut session, "has expired").await;
    assert!(list(&world).await.is_empty());
}

#[tokio::test]
async fn a_job_waits_behind_a_turn_and_deleting_it_takes_its_prompt_back() {
    let world = world_at(START).await;
    let mut session = world.session().await;
    world
        .use_tool(&mut session, "CronCreate", json!({ "cron": "* * * * *", "prompt": "Tick." }))
        .await;
    let (gate, (id, _)) = (Gate::new(), only_job(&world).await);
    world.model.script([Reply::new().hold(&gate).call("CronDelete", json!({ "id": id }))]);
    session.prompt("Work.").await;
    gate.reached().await;
    set_clock(&world, "2027-01-04T08:01:00Z");
    session.until_event("the job's prompt", |event| event["trigger"].is_object()).await;
    gate.release();
    assert_eq!(session.until_turn_ends().await.reason(), "withdrawn");
    session.until_turn_ends().await.answer();
    assert_says(&world.last_result(), false, &["Deleted"]);
    assert!(list(&world).await.is_empty());
}

#[tokio::test]
async fn the_tools_refuse_bad_input_and_a_fifty_first_job() {
    let world = world_at(START).await;
    let mut session = world.session().await;
    for (tool, input, says) in [
        ("CronCreate", json!({ "cron": "often", "prompt": "x" }), "no cron expression"),
        ("CronDelete", json!({ "id": "nonesuch" }), "no job `nonesuch`"),
        ("ScheduleWakeup", json!({ "delaySeconds": 60 }), "give a `prompt`"),
        (
            "subscribe_pr_activity",
            json!({ "owner": "a", "repo": "b", "pullNumber": 1 }),
            "schedule github a/b",
        ),
    ] {
        assert_says(&world.use_tool(&mut session, tool, input).await, true, &[says]);
    }
    let job = json!({ "cron": "0 9 * * *", "prompt": "x" });
    world
        .model
        .script([(0..51).fold(Reply::new(), |reply, _| reply.call("CronCreate", job.clone()))]);
    session.run("Go.").await.answer();
    assert_says(&world.last_result(), true, &["has 50 schedules"]);
    assert_eq!(list(&world).await.len(), 50);
    session.call("session/delete", json!({})).await;
    assert!(list(&world).await.is_empty());

    let mut env = world.env.clone();
    env.insert("CLAUDE_CODE_DISABLE_CRON".into(), "1".into());
    let mut session = world.session_with(json!({ "env": env })).await;
    assert_says(
        &world.use_tool(&mut session, "CronCreate", job).await,
        true,
        &["switches schedules off"],
    );
}

#[tokio::test]
async fn a_durable_job_asks_first_and_goes_on_in_new_sessions() {
    let world = world_at(START).await;
    let mut session = world.session().await;
    world.script_call(
        "CronCreate",
        json!({ "cron": "0 * * * *", "prompt": "Look.", "durable": true }),
    );
    session.prompt("Go.").await;
    assert_eq!(session.answer_next("allow").await["summary"], "0 * * * * in UTC, durable: Look.");
    session.until_turn_ends().await.answer();
    let (id, _) = only_job(&world).await;
    set_clock(&world, "2027-01-04T09:00:00Z");
    assert_eq!(of_runs(&until_runs(&world, &id, 1).await, "sessionId"), [&session.id]);

    session.call("session/delete", json!({})).await;
    set_clock(&world, "2027-01-04T10:00:00Z");
    let found = until_runs(&world, &id, 2).await;
    assert_eq!(
        (&found["schedule"]["kind"], &found["runs"][0]["status"]),
        (&json!("routine"), &json!("completed"))
    );
    assert_eq!(world.model.last_request().key(), Some(API_KEY));
    assert!(!world.project.join(".claude").exists());
    let result =
        world.use_tool(&mut world.session().await, "CronDelete", json!({ "id": id })).await;
    assert_says(&result, false, &["Deleted"]);
}

#[tokio::test]
async fn a_loop_runs_now_and_at_its_interval_and_may_be_a_skill() {
    let world = world_at(START).await;
    world.write(".claude/commands/look.md", "LOOK AT $ARGUMENTS");
    let mut session = world.session().await;
    assert_has(&command(&mut session, "/loop").await, &["no loops"]);
    assert_has(
        &command(&mut session, "/loop /look main every 7 minutes").await,
        &["runs now, and then every 7m"],
    );
    session.until_turn_ends().await.answer();
    assert_has(&world.model.last_request().all_text(), &["LOOK AT main"]);
    let (id, job) = only_job(&world).await;
    assert_eq!(job["author"], "user");
    assert_eq!(next(&until_runs(&world, &id, 1).await), "2027-01-04T08:07:00Z");
    set_clock(&world, "2027-01-04T08:07:00Z");
    session.until_turn_ends().await.answer();

    assert_has(&command(&mut session, "/loop list").await, &[&id, "08:14 UTC", "/look main"]);
    assert_eq!(command(&mut session, &format!("/loop stop {id}")).await, format!("Stopped {id}."));
    for (text, says) in [
        ("/loop 5m", "say what to repeat"),
        ("/loop 0m x", "from a minute"),
        ("/loop 5m /nope", "no command"),
    ] {
        assert_has(session.run(text).await.outcome()["error"].as_str().unwrap(), &[says]);
    }
    assert_has(world.claudectl(&["-p", "/loop 5m x"]).await.failure(), &["schedule add"]);

    world.write(".claude/loop.md", "\u{feff}Keep CI green.\r\n");
    assert_has(&command(&mut session, "/loop 10s").await, &["every 1m"]);
    session.until_turn_ends().await.answer();
    assert_has(
        &world.model.last_request().all_text(),
        &["loop.md", "<prompt>\nKeep CI green.\n</prompt>"],
    );
}

#[tokio::test]
async fn a_paced_loop_goes_on_while_the_model_asks_to_be_woken() {
    let world = world_at(START).await;
    let mut session = world.session().await;
    world.script_call("ScheduleWakeup", json!({ "delaySeconds": 9000, "reason": "CI is slow" }));
    command(&mut session, "/loop watch CI").await;
    session.until_turn_ends().await.answer();
    assert_says(&world.last_result(), false, &["in 3600 seconds"]);
    assert_has(&world.model.last_request().all_text(), &["watch CI", "call ScheduleWakeup"]);
    let (id, _) = only_job(&world).await;
    assert_eq!(next(&until_runs(&world, &id, 1).await), "2027-01-04T09:00:00Z");

    // A run that fails had no chance to ask.
    world.model.script([Reply::error(400, "No.")]);
    set_clock(&world, "2027-01-04T09:00:00Z");
    assert_eq!(next(&until_runs(&world, &id, 2).await), "2027-01-04T09:10:00Z");
    set_clock(&world, "2027-01-04T09:10:00Z");
    until_notice(&mut session, "has ended").await;
    assert!(list(&world).await.is_empty());

    world
        .use_tool(&mut session, "ScheduleWakeup", json!({ "delaySeconds": 1, "prompt": "Again." }))
        .await;
    assert_eq!(only_job(&world).await.1["author"], "model");
    world.use_tool(&mut session, "ScheduleWakeup", json!({ "stop": true })).await;
    assert!(list(&world).await.is_empty());
}

#[tokio::test]
async fn jobs_that_make_jobs_share_one_limit() {
    let mut world = world_without_daemon(START);
    world.write_config("[schedules]\nmax_runs = 2");
    world.start_daemon().await;
    let mut session = world.session().await;
    let again = json!({ "cron": "0 * * * *", "prompt": "Again.", "recurring": false });
    world.use_tool(&mut session, "CronCreate", again.clone()).await;
    for (hour, is_error) in [("09", false), ("10", true)] {
        world.script_call("CronCreate", again.clone());
        set_clock(&world, &format!("2027-01-04T{hour}:00:00Z"));
        session.until_turn_ends().await.answer();
        assert_says(&world.last_result(), is_error, &[]);
    }
    assert_says(&world.last_result(), true, &["has reached its limits"]);
}

#[tokio::test]
async fn a_runs_budget_does_not_stop_an_agent_that_the_user_started() {
    let mut world = world_without_daemon(START);
    world.write_config("[schedules]\nrun_budget_usd = 1e-9");
    world.start_daemon().await;
    let gate = Gate::new();
    let held = gate.clone();
    world.model.respond_with(move |request| {
        match request.last_user_text().contains("SEARCH") && request.messages().len() == 1 {
            true => Reply::new().hold(&held).call("Glob", json!({ "pattern": "*" })),
            false => Reply::says("Done."),
        }
    });
    let mut session = world.session().await;
    let agent = json!({ "description": "d", "prompt": "SEARCH", "subagent_type": "Explore", "run_in_background": true });
    world.model.script([Reply::calls("Agent", agent)]);
    session.run("Go.").await.answer();
    gate.reached().await;
    command(&mut session, "/loop 5m Look.").await;
    session.until_turn_ends().await.answer();
    gate.release();
    assert_eq!(session.until("task.completed").await["status"], "completed");
}

#[tokio::test]
async fn hooks_see_the_jobs_and_know_a_scheduled_prompt() {
    let world = world_at(START).await;
    let hook =
        |file| json!([{ "hooks": [{ "type": "command", "command": format!("cat > {file}") }] }]);
    let hooks =
        json!({ "hooks": { "Stop": hook("stop.json"), "UserPromptSubmit": hook("prompt.json") } });
    let mut session = world.session_with(json!({ "settings": hooks })).await;
    world
        .use_tool(&mut session, "CronCreate", json!({ "cron": "0 9 * * *", "prompt": "Look." }))
        .await;
    let read = |file| serde_json::from_str::<Value>(&world.read(file)).unwrap();
    let job = json!({ "id": only_job(&world).await.0, "schedule": "0 9 * * *", "recurring": true, "prompt": "Look." });
    assert_eq!(read("stop.json")["session_crons"], json!([job]));
    set_clock(&world, "2027-01-04T09:00:00Z");
    session.until_turn_ends().await.answer();
    assert_eq!(
        (&read("prompt.json")["source"], &read("prompt.json")["prompt"]),
        (&json!("schedule"), &json!("Look."))
    );
}
