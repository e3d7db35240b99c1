//! Pausing, stopping and resuming a run, and what a crash does to one.

use std::collections::BTreeSet;

use super::*;

const THREE_STEPS: &str = "log('begun'); return [await agent('step:a'), await agent('step:b'), await agent('step:c')].join()";

#[tokio::test]
async fn a_run_of_200_agents_finishes_after_a_kill_and_repeats_no_finished_one() {
    let (mut world, stage) = Stage::with("").await;
    let gate = Gate::new();
    stage.reply("then 5", Reply::says("held").hold(&gate));
    stage.reply("then 6", Reply::says("held").hold(&gate));
    stage.script(
        "log('once'); const order = []\n\
         const got = await pipeline([...Array(100).keys()], n => agent('step:first ' + n), \
         (_, n) => agent(`step:then ${order.push(n)} of ${n}`))\n\
         return got.filter(Boolean).length",
    );
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    gate.reached_by(16).await;
    let run = latest_run(&mut session).await;
    let steps = run["steps"].as_array().unwrap().iter();
    let finished: BTreeSet<_> = steps
        .filter(|step| !step["outcome"].is_null())
        .map(|step| step["label"].as_str().unwrap().trim_start_matches("step:").to_owned())
        .collect();
    assert!((100..200).contains(&finished.len()));

    world.kill_daemon().await;
    gate.release();
    let before = steps_asked(&world).len();
    world.start_daemon().await;
    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(session.until("task.completed").await["status"], "completed");
    let asked = steps_asked(&world);
    assert!(asked[before..].iter().all(|step| !finished.contains(step)));
    assert_eq!(asked.iter().collect::<BTreeSet<_>>().len(), 200);
    let run = latest_run(&mut session).await;
    assert_eq!((&run["result"], &run["log"]), (&json!("100"), &json!(["once"])));
    assert_eq!(crate::agents::agents_of(&mut session).await.len(), 201);
}

#[tokio::test]
async fn a_paused_run_starts_nothing_and_lasts_through_a_restart() {
    let (mut world, stage) = Stage::with("[sessions]\nunload_after_seconds = 0.05").await;
    let gate = Gate::new();
    stage.reply("a", Reply::says("1").hold(&gate));
    stage.script(THREE_STEPS);
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    gate.reached().await;
    world.claudectl(&["workflow", "pause", "trial"]).await.success();
    gate.release();
    wait_until("the step's end", async || {
        latest_run(&mut session).await["run"]["workflow"]["completed"] == 1
    })
    .await;
    world.until_unloaded().await;
    assert_has(
        world.claudectl(&["workflow", "ls"]).await.success(),
        &["trial-", "paused", "1 of 1 steps"],
    );

    world.crash_and_restart().await;
    world.until_unloaded().await;
    assert_eq!(steps_asked(&world), ["a"]);
    let watching = world.spawn_claudectl(&["workflow", "watch", "trial"]);
    world.claudectl(&["workflow", "resume", "trial"]).await.success();
    let watched = watching.finish().await;
    assert_has(watched.success(), &["begun", "step 0 done: 1", "Paused", "Resumed", "1,B,C"]);
    assert_has(
        world.claudectl(&["workflow", "show", "trial"]).await.success(),
        &["completed", "step:b → B"],
    );
    assert_has(
        world.claudectl(&["tree", &session.id]).await.success(),
        &["3 of 3 steps done", "4 agents"],
    );
    assert_has(world.claudectl(&["workflow", "pause", "trial"]).await.failure(), &["has ended"]);
    assert_has(
        world.claudectl(&["workflow", "stop", "other"]).await.failure(),
        &["no run `other`"],
    );
}

#[tokio::test]
async fn a_stopped_run_can_be_taken_up_with_the_results_that_it_had() {
    let (world, stage) = Stage::with("").await;
    let gate = Gate::new();
    stage.reply("b", Reply::says("late").hold(&gate));
    stage.script(THREE_STEPS);
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    let name = session.until("task.started").await["taskId"].take();
    session.until_turn_ends().await;
    gate.reached().await;

    let again =
        |body: &str| json!({ "script": format!("{META}\n{body}"), "resumeFromRunId": name });
    stage.call(again(THREE_STEPS));
    assert_has(&run_to_end(&world, &mut session).await, &["has not ended"]);
    world.claudectl(&["workflow", "stop", name.as_str().unwrap()]).await.success();
    assert_eq!(session.until("task.completed").await["status"], "stopped");
    session.until_turn_ends().await;
    assert_has(&world.model.last_request().last_user_text(), &["was stopped", "resumeFromRunId"]);
    let watched = world.claudectl(&["workflow", "watch", "trial"]).await;
    assert_eq!(watched.code, Some(1));

    gate.release();
    stage.call(again(THREE_STEPS));
    assert_has(&run_to_end(&world, &mut session).await, &["A,late,C"]);
    assert_eq!(steps_asked(&world), ["a", "b", "b", "c"]);

    // A step that comes after one that ran anew may build on it.
    stage.call(again("await agent('step:new'); return agent('step:a')"));
    run_to_end(&world, &mut session).await;
    assert_eq!(steps_asked(&world)[4..], ["new", "a"]);
}

#[tokio::test]
async fn one_step_can_be_stopped_and_closing_the_session_stops_all() {
    let (world, stage) = Stage::with("").await;
    let gate = Gate::new();
    stage.reply("", Reply::says("never").hold(&gate));
    stage.script("log(`got ${await agent('step:a')}`); await agent('step:b')");
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    gate.reached().await;
    let run = latest_run(&mut session).await;
    let id = &run["run"]["sessionId"];
    let prompt = json!({ "sessionId": id, "promptId": "p", "content": "Hello." });
    assert_has(&session.client.error("session/prompt", prompt).await.message, &["takes no prompt"]);
    let step = json!({ "sessionId": id, "taskId": run["steps"][0]["agentId"] });
    session.client.call("task/stop", step).await;
    gate.reached_by(2).await;
    session.prompt("/workflows trial").await;
    let shown = session.until("command.completed").await;
    assert_has(shown["text"].as_str().unwrap(), &["(running", "step:b: running"]);

    session.call("session/close", json!({})).await;
    let run = latest_run(&mut session).await;
    assert_eq!(
        (&run["run"]["workflow"]["state"], &run["log"]),
        (&json!("stopped"), &json!(["got null"]))
    );
    assert_eq!(run["steps"][1]["outcome"]["status"], "stopped");
}

#[tokio::test]
async fn a_run_outlives_the_process_of_its_script() {
    let (world, stage) = Stage::with("").await;
    let gate = Gate::new();
    stage.reply("b", Reply::says("late").hold(&gate));
    stage.script(THREE_STEPS);
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    gate.reached().await;
    let runs_script = |pid: &u32| {
        let command = std::fs::read_to_string(format!("/proc/{pid}/cmdline"));
        command.is_ok_and(|command| command.contains("--workflow-script"))
    };
    let scripts: Vec<_> =
        procfs::children(world.endpoint().pid).into_iter().filter(runs_script).collect();
    assert!(!scripts.is_empty());
    for pid in scripts {
        send_signal(pid, Signal::KILL);
    }
    gate.release();
    assert_eq!(session.until("task.completed").await["status"], "completed");
    let run = latest_run(&mut session).await;
    assert_eq!((&run["result"], &run["log"]), (&json!("A,late,C"), &json!(["begun"])));
    assert_eq!(steps_asked(&world), ["a", "b", "c"]);
}
