//! What a script may not do, and how far a run may go.

use super::*;
use crate::schedules::{notifying, restart_until_notified};

#[tokio::test]
async fn a_broken_script_is_refused_before_anyone_is_asked() {
    let (world, stage) = Stage::with("[workflows]\nscript_seconds = 1").await;
    let mut session = world.session().await;
    for (script, expected) in [
        (format!("{META}\nconst a = 1\nconst b: number = (2"), "line 3: SyntaxError"),
        (format!("{META}\nimport fs from 'fs'"), "line 2: SyntaxError"),
        ("return 1".into(), "must open with `export const meta"),
        ("export const meta = { name: '../up' }".into(), "`meta.name`"),
        ("export const meta = { name: agent('step:x') }".into(), "agent is not defined"),
        ("export const meta = { get name() { for (;;); } }".into(), "endless loop"),
        (format!("{META}\n//{}", "x".repeat(512 << 10)), "512 KiB"),
    ] {
        stage.call(json!({ "script": script }));
        let turn = session.run("Go.").await;
        assert!(turn.of_type("approval.requested").is_empty());
        assert_says(&world.last_result(), true, &[expected]);
        session.run("/clear").await;
    }
}

#[tokio::test]
async fn a_script_that_never_ends_fails_alone() {
    // Each has a world of its own, so that their times run out together.
    let check = async |body| {
        let (world, stage) = Stage::with("[workflows]\nscript_seconds = 1.5").await;
        stage.script(body);
        let told = run_to_end(&world, &mut allowing(&world).await).await;
        assert_has(&told, &["has failed", "endless loop"]);
        assert_unharmed(&world).await;
    };
    let bodies = [
        "for (;;) try { for (;;); } catch {}",
        "await agent('step:a'); for (;;) await 0",
        "for (;;) new Promise(() => { for (;;); })",
        "void /(a+)+b/.test('a'.repeat(60))",
    ];
    futures_util::future::join_all(bodies.map(check)).await;
}

#[tokio::test]
async fn a_script_that_outgrows_a_limit_or_breaks_fails_alone() {
    let (world, stage) = Stage::with("[workflows]\nscript_memory_mb = 8").await;
    let mut session = allowing(&world).await;
    for (body, expected) in [
        ("const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)", "more than 8 MB"),
        ("const down = () => down() + 1; down()", "stack"),
        ("await new Promise(() => {})", "nothing will settle"),
        ("\nnull.x", "line 3: TypeError"),
        ("await parallel(Array(5000).fill(0))", "up to 4096 items"),
    ] {
        stage.script(body);
        assert_has(&run_to_end(&world, &mut session).await, &["has failed", expected]);
    }
    assert_unharmed(&world).await;
}

/// No script's process is left, and the daemon still serves.
async fn assert_unharmed(world: &World) {
    let children = || procfs::children(world.endpoint().pid).len();
    wait_until("only the reaper to be left", async || children() == 1).await;
    assert_eq!(world.session().await.run("Still there?").await.answer(), "ok");
}

#[tokio::test]
async fn a_script_that_computes_holds_up_nobody_and_ends_with_the_daemon() {
    let (mut world, stage) = Stage::with("[workflows]\nscript_seconds = 600").await;
    stage.script("await agent('step:a'); for (;;);");
    let mut session = allowing(&world).await;
    session.run("Go.").await;
    wait_until("the step", async || {
        latest_run(&mut session).await["run"]["workflow"]["completed"] == 1
    })
    .await;
    assert_eq!(session.run("Still there?").await.answer(), "ok");
    let children = procfs::children(world.endpoint().pid);
    assert_eq!(children.len(), 2);
    world.kill_daemon().await;
    wait_until("the script's end", async || !children.iter().any(|pid| is_alive(*pid))).await;
}

#[tokio::test]
async fn a_script_has_no_files_clock_or_chance() {
    let (world, stage) = Stage::with("").await;
    stage.script(
        "const tries = [() => Date.now(), () => new Date(), () => Date(), () => Math.random(), \
         () => new (new Date(0).constructor)(), () => performance.now(), () => new WeakRef({}), \
         () => require('fs'), () => import('os'), () => fetch('x'), () => process.env, \
         () => setTimeout(() => {}), () => std, () => os]\n\
         const got = await parallel(tries.map(it => async () => { await it(); return 'ran' }))\n\
         return `${got.filter(Boolean).length} ran, ${new Date(0).toISOString()} ${'😀'.slice(0, 1)}`",
    );
    let told = run_to_end(&world, &mut allowing(&world).await).await;
    assert_has(&told, &["0 ran, 1970-01-01T00:00:00.000Z \u{fffd}"]);
}

#[tokio::test]
async fn sixteen_agents_work_at_once_and_the_total_is_limited() {
    let (world, stage) = Stage::with("[workflows]\nmax_agents = 20").await;
    let gate = Gate::new();
    stage.reply("", Reply::says("x").hold(&gate));
    stage.script("return (await parallel([...Array(25).keys()].map(n => () => agent('step:' + n)))).filter(Boolean).length");
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    gate.reached_by(16).await;
    let progress = latest_run(&mut session).await["run"]["workflow"].take();
    assert_eq!((&progress["running"], &progress["asked"]), (&json!(16), &json!(20)));
    gate.release();
    session.until("task.completed").await;
    let run = latest_run(&mut session).await;
    assert_eq!((&run["result"], steps_asked(&world).len()), (&json!("20"), 20));
    assert_has(&run["log"].to_string(), &["5 of the items became null", "may take 20 steps"]);
}

#[tokio::test]
async fn repeated_failures_pause_a_run_and_say_why() {
    let (world, stage) = Stage::with("").await;
    stage.reply("", Reply::error(400, "the model is out of sorts"));
    let body = "const got = []; for (let n = 0; n < 7; n++) got.push(await agent('step:' + n)); return got.join()";
    stage.script(body);
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    let told = session.until("message.sent").await;
    assert_has(
        told["text"].as_str().unwrap(),
        &["5 steps failed in a row", "out of sorts", "/workflows resume trial-"],
    );
    assert_eq!(steps_asked(&world).len(), 5);

    stage.reply("", Reply::says("fine"));
    session.prompt("/workflows resume").await;
    session.until("task.completed").await;
    assert_eq!(latest_run(&mut session).await["result"], ",,,,,fine,fine");

    // With nobody there, a pause would never end.
    stage.reply("", Reply::error(400, "the model is out of sorts"));
    let mut other = allowing(&world).await;
    session
        .until_event("the wake's end", |it| {
            it["promptId"].as_str().is_some_and(|id| id.starts_with("wake"))
                && it["type"] == "turn.completed"
        })
        .await;
    stage.script(body);
    assert_has(&run_to_end(&world, &mut other).await, &["has failed", "5 steps failed in a row"]);
}

#[tokio::test]
async fn a_run_pauses_each_time_that_it_has_used_its_budget() {
    let (world, stage) = Stage::with("[workflows]\nbudget_usd = 1.5").await;
    let usage = clauded_scripted_model::Usage { output: 100_000, ..Default::default() };
    stage.reply("", Reply::says("x").usage(usage));
    stage.script("for (let n = 0; n < 5; n++) await agent('step:' + n); return budget.spent()");
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    for steps in [2, 4] {
        assert_has(&session.until("message.sent").await.to_string(), &["budget of $1.5"]);
        assert_eq!(steps_asked(&world).len(), steps);
        world.claudectl(&["workflow", "resume", "trial"]).await.success();
    }
    session.until("task.completed").await;
    assert_eq!(latest_run(&mut session).await["result"], "500000");
}

#[tokio::test]
async fn steps_at_work_wait_once_they_have_used_the_budget_together_and_lose_nothing() {
    let (mut world, stage) = Stage::with("[workflows]\nbudget_usd = 2.5").await;
    let usage = clauded_scripted_model::Usage { output: 100_000, ..Default::default() };
    let gate = world.command_gate();
    stage.reply("", Reply::calls("Bash", json!({ "command": gate.command() })).usage(usage));
    let body = "return (await parallel(['a', 'b', 'c'].map(n => () => agent('step:' + n)))).join()";
    stage.script(body);
    let mut session = world.session_with(json!({ "allowedTools": ["Workflow", "Bash"] })).await;
    session.prompt("Go.").await;
    until_steps(&mut session, |step| step["usage"]["outputTokens"] == 100_000).await;
    (0..3).for_each(|_| gate.release());
    assert_has(&session.until("message.sent").await.to_string(), &["budget of $2.5"]);
    until_steps(&mut session, |step| step["turn"]["pause"]["cause"] == "run_budget").await;

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    until_steps(&mut session, |step| step["status"] == "paused").await;
    assert_eq!(steps_asked(&world).len(), 3);
    world.claudectl(&["workflow", "resume", "trial"]).await.success();
    session.until("task.completed").await;
    assert_eq!(latest_run(&mut session).await["result"], "A,B,C");
    assert_eq!(steps_asked(&world).len(), 6);

    // With nobody there to resume it, it fails and ends its steps.
    let is_wake = |it: &Value| it["promptId"].as_str().is_some_and(|id| id.starts_with("wake"));
    session.until_event("the wake's end", |it| it["type"] == "turn.completed" && is_wake(it)).await;
    stage.script(body);
    let mut script = world.session_with(json!({ "allowedTools": ["Workflow", "Bash"] })).await;
    script.prompt_with(json!({ "content": "Go.", "headless": true })).await;
    until_steps(&mut script, |step| step["usage"]["outputTokens"] == 100_000).await;
    (0..3).for_each(|_| gate.release());
    script.until_turn_ends().await.answer();
    assert_has(&world.model.last_request().all_text(), &["has failed", "budget of $2.5"]);
    until_steps(&mut script, |step| step["status"] == "closed").await;
    assert_eq!(steps_asked(&world).len(), 9);
}

async fn until_steps(session: &mut Session, holds: impl Fn(&Value) -> bool) {
    wait_until("all three steps", async || {
        let agents = crate::agents::agents_of(session).await;
        agents.iter().filter(|it| it["agent"]["kind"] == "step" && holds(it)).count() == 3
    })
    .await;
}

#[tokio::test]
async fn a_pause_is_notified_after_a_restart_that_came_before_its_notice() {
    let (mut world, stage) = Stage::with(&notifying(3600.0)).await;
    stage.reply("", Reply::error(400, "the model is out of sorts"));
    stage.script("for (let n = 0; n < 6; n++) await agent('step:' + n)");
    let mut session = allowing(&world).await;
    session.prompt("Go.").await;
    session.until("message.sent").await;
    restart_until_notified(&mut world, "5 steps failed in a row").await;
}

#[tokio::test]
async fn a_step_that_does_not_end_is_held_to_the_budget_too() {
    let (world, stage) = Stage::with("[workflows]\nbudget_usd = 0.5").await;
    let usage = clauded_scripted_model::Usage { output: 60_000, ..Default::default() };
    stage.reply("", Reply::calls("Glob", json!({ "pattern": "*" })).usage(usage));
    stage.script("return `got ${await agent('step:a')}`");
    let told = run_to_end(&world, &mut allowing(&world).await).await;
    assert_has(&told, &["got null", "a whole run's budget of $0.5"]);
    assert_eq!(steps_asked(&world), ["a"]);
}

#[tokio::test]
async fn a_report_says_how_much_of_a_list_it_leaves_out() {
    let (world, stage) = Stage::with("").await;
    stage.reply("", Reply::error(400, "the model is out of sorts"));
    stage.script("await parallel([...Array(7).keys()].map(n => () => agent('step:' + n)))");
    let told = run_to_end(&world, &mut allowing(&world).await).await;
    assert_has(&told, &["step:4: ", "and 2 more"]);
}
