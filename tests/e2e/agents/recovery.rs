//! Trees of agents through crashes and restarts.

use super::*;

#[tokio::test]
async fn a_tree_of_three_levels_goes_on_after_a_kill_and_each_report_arrives_once() {
    let (mut world, cast) = cast_world().await;
    let (command, stream) = (world.command_gate(), Gate::new());
    let and =
        |reply: Reply, job: &str, more| reply.call_with_id(job, "Agent", assignment(job, more));
    cast.script("root", [and(start("mid", json!({})), "streams", in_background())]);
    cast.script(
        "mid",
        [and(start("runs", json!({})), "asks", json!({})), Reply::says("Report of mid.")],
    );
    cast.script(
        "runs",
        [
            call("sleep", "Bash", json!({ "command": command.command() })),
            Reply::says("Report of runs."),
        ],
    );
    cast.script("asks", [write("made"), Reply::says("Report of asks.")]);
    cast.script("streams", [Reply::says("Half").hold(&stream), Reply::says("Report of streams.")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("Go.").await;
    let asked = session.until("approval.requested").await;
    let (pid, ()) = (command.reached().await, stream.reached().await);

    // Waiting for an agent is no reason to suspect a turn of the crashes.
    for _ in 0..4 {
        world.crash_and_restart().await;
        let mut session = world.attach(&session.id, 0).await;
        until_closed(&mut session, "runs").await;
        until_closed(&mut session, "streams").await;
    }
    let mut session = world.attach(&session.id, session.last_seq).await;
    let answer = json!({ "approvalId": asked["approvalId"], "decision": "allow" });
    session.client.call("approval/answer", answer).await;
    session.until_turn_ends().await.answer();

    assert!(!is_alive(pid) && command.arrivals().len() == 1 && world.project.join("made").exists());
    assert!(last_of(&world, "runs").tool_result("sleep").text.contains("outcome is unknown"));
    for (parent, child) in [("mid", "runs"), ("mid", "asks"), ("root", "mid"), ("root", "streams")]
    {
        assert_eq!(
            last_of(&world, parent).all_text().matches(&format!("Report of {child}.")).count(),
            1
        );
    }
    assert_eq!(agents_of(&mut session).await.len(), 4);
}

#[tokio::test]
async fn kills_at_any_moment_lose_no_report_and_start_no_agent_twice() {
    let mut random = fastrand::Rng::with_seed(6);
    for round in 0..6 {
        let mut world = World::start().await;
        world.model.respond_with(|request| {
            let (job, is_first) = (job_of(request), request.tool_results().is_empty());
            let children = (0..3).map(|number| format!("{job}{number}"));
            match is_first && job.len() < "root".len() + 2 {
                true => children.fold(Reply::new(), |reply, job| {
                    let more = json!({ "run_in_background": job.ends_with('1') });
                    reply.call_with_id(&job, "Agent", assignment(&job, more))
                }),
                false => Reply::says(format!("Report of {job}.")),
            }
        });
        let mut session = world.session().await;
        session.prompt_with(json!({ "content": "Go.", "headless": true })).await;
        for _ in 0..2 {
            let count = (world.model.requests().len() + random.usize(1..7)).min(17);
            world.model.wait_for_requests(count).await;
            world.crash_and_restart().await;
        }
        let mut session = world.attach(&session.id, 0).await;
        session.until_turn_ends().await.answer();

        let agents = agents_of(&mut session).await;
        assert_eq!(agents.len(), 12, "round {round}");
        for agent in &agents {
            let name = agent["agent"]["name"].as_str().unwrap();
            let heard = last_of(&world, &name[..name.len() - 1]).all_text();
            assert_eq!(
                heard.matches(&format!("\nReport of {name}.")).count(),
                1,
                "round {round}: {name}"
            );
        }
        let events = session.stored_events().await;
        let output = |of: &Value| of["usage"]["outputTokens"].as_u64().unwrap();
        let own: u64 =
            events.iter().filter(|event| event["type"] == "reply.completed").map(output).sum();
        let root = session.call("session/get", json!({})).await;
        assert_eq!(output(&root), own + agents.iter().map(output).sum::<u64>());
    }
}

#[tokio::test]
async fn the_root_pauses_for_a_key_that_its_agents_lost_and_one_continue_frees_all() {
    let (mut world, cast) = cast_world().await;
    let gate = Gate::new();
    cast.script("root", [start("a", json!({}))]);
    cast.script("a", [start("b", json!({}))]);
    cast.script("b", [Reply::new().hold(&gate), Reply::says("Back.")]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    gate.reached().await;
    world.kill_daemon().await;
    world
        .start_daemon_with(|daemon| {
            daemon.env_remove("ANTHROPIC_API_KEY");
        })
        .await;

    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(session.until("turn.paused").await["cause"], "key_needed");
    world.claudectl(&["continue", &session.id]).await.success();
    session.until_turn_ends().await.answer();
    assert!(last_of(&world, "a").tool_result("b").text.starts_with("Back."));
}

#[tokio::test]
async fn a_root_that_paused_for_an_agent_goes_on_when_that_agent_is_continued() {
    let (mut world, cast) = cast_world().await;
    let gate = Gate::new();
    cast.script("root", [start("a", json!({}))]);
    cast.script("a", (0..3).map(|_| Reply::new().hold(&gate)));
    let mut session = world.session().await;
    session.prompt("Go.").await;
    for attempt in 1..=3 {
        gate.reached_by(attempt).await;
        world.crash_and_restart().await;
    }
    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(session.until("turn.paused").await["cause"], "repeated_crashes");
    let child = agent(&mut session, "a").await;
    world.claudectl(&["continue", child["sessionId"].as_str().unwrap()]).await.success();
    session.until_turn_ends().await.answer();
}

#[tokio::test]
async fn a_team_goes_on_after_an_orderly_restart() {
    let (mut world, cast) = cast_world().await;
    let gate = Gate::new();
    cast.script("root", [start("mate", json!({ "team_name": "crew" }))]);
    cast.script("mate", [Reply::new().hold(&gate), Reply::says("Ready."), Reply::says("Woken.")]);
    let mut session = world.session().await;
    session.run("Go.").await.answer();
    gate.reached().await;
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    session.until_turn_ends().await.answer();
    assert!(last_of(&world, "root").last_user_text().contains("Ready."));

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    cast.script(
        "root",
        [call("send", "SendMessage", json!({ "to": "mate", "message": "Wake up." }))],
    );
    run_to_rest(&mut session, "Again.").await;
    assert!(last_of(&world, "root").all_text().contains("Woken."));
}
