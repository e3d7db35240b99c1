//! Goals: the judge's three outcomes, the command that must succeed, and the limits.

use std::sync::Arc;

use clauded_scripted_model::{Request, Usage};

use crate::agents::{Cast, cast_world, last_of, requests_of, start};
use crate::history::bash;
use crate::hooks::{command, set_hooks};
use crate::support::*;

fn verdict(ok: bool, impossible: bool, reason: &str) -> Reply {
    Reply::says(json!({ "ok": ok, "reason": reason, "impossible": impossible }).to_string())
}

fn work() -> [Reply; 2] {
    [Reply::calls("Glob", json!({ "pattern": "*" })), Reply::says("That should do.")]
}

fn judgings(world: &World) -> Vec<Arc<Request>> {
    requests_of(world, "side")
}

fn error(turn: &Turn) -> &str {
    assert_eq!(turn.reason(), "goal_unmet");
    turn.outcome()["error"].as_str().unwrap()
}

async fn goal_of(session: &mut Session) -> Value {
    session.call("session/get", json!({})).await["goal"].take()
}

#[tokio::test]
async fn a_turn_goes_on_until_another_model_finds_the_goal_met() {
    let (world, cast) = cast_world().await;
    cast.script("root", [work(), work()].concat());
    cast.script(
        "side",
        [verdict(false, false, "Lint was not run."), verdict(true, false, "Clean.")],
    );
    let mut session = world.session().await;
    let turn = session.run("/goal the lint is clean").await;

    assert_eq!((turn.reason(), turn.outcome()["replies"].as_u64()), ("completed", Some(4)));
    let asked = requests_of(&world, "root");
    assert!(asked[0].all_text().contains("The user has set a goal: the lint is clean"));
    assert!(asked[2].last_user_text().contains("Lint was not run."));
    asked[0].assert_prefix_of(&asked[3]);
    let judge = &judgings(&world)[0];
    assert_ne!(judge.model(), asked[0].model());
    assert_eq!(judge.body["output_config"]["effort"], "high");
    assert_eq!(judge.body["output_config"]["format"]["type"], "json_schema");
    assert!(judge.all_text().contains(r#"{"agent":"That should do."}"#));
    assert_eq!(turn.of_type("side.completed")[0]["purpose"], "goal");
    let goal = goal_of(&mut session).await;
    assert_eq!((&goal["state"], &goal["rounds"]), (&json!("met"), &json!(1)));
    let log = world.claudectl(&["log", &session.id]).await;
    assert!(
        log.success().contains("Goal not met yet: Lint") && log.stdout.contains("Goal met: Clean.")
    );

    session.run("Thanks.").await;
    assert_eq!(judgings(&world).len(), 2);
}

#[tokio::test]
async fn an_impossible_goal_ends_a_script_with_an_error() {
    let (world, cast) = cast_world().await;
    cast.script("side", [verdict(false, true, "It contradicts itself.")]);
    let done = world.claudectl(&["-p", "/goal be both red and not red"]).await;
    assert_eq!(done.code, Some(1));
    assert!(done.stderr.contains("can't be met: It contradicts itself."), "{}", done.stderr);
}

#[tokio::test]
async fn the_goals_command_must_succeed_before_the_judge_is_asked() {
    let (world, cast) = cast_world().await;
    world.write("sub/.keep", "");

    cast.script(
        "root",
        [bash("cd sub"), Reply::says("Done."), bash("echo made > ../out"), Reply::says("Now.")],
    );
    cast.script("side", [verdict(true, false, "It is there.")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let turn = session.run("/goal --check 'cat out' the file is made").await;

    assert_eq!(turn.reason(), "completed");
    let told = requests_of(&world, "root")[2].last_user_text();
    assert!(told.contains("`cat out` failed") && told.contains("No such file"), "{told}");
    let judged = judgings(&world);
    assert!(judged.len() == 1 && judged[0].all_text().contains(r#""output":"made"#));
}

#[tokio::test]
async fn the_goals_command_is_subject_to_the_rules() {
    let (world, cast) = cast_world().await;
    cast.script("side", [verdict(true, false, "Yes.")]);
    let mut session = world.session().await;
    world
        .claudectl(&["goal", &session.id, "it is built", "--check", "touch built"])
        .await
        .success();
    assert_eq!(session.answer_next("deny").await["input"]["command"], "touch built");
    assert!(error(&session.until_turn_ends().await).contains("its check may not run"));
    assert!(world.claudectl(&["goal", &session.id]).await.success().contains("State: paused"));

    session.prompt("/goal resume").await;
    session.answer_next("allow").await;
    assert_eq!(session.until_turn_ends().await.reason(), "completed");
    assert_eq!(world.claudectl(&["goal", &session.id, "--json"]).await.json()["state"], "met");
}

async fn pursued(cast: &Cast, session: &mut Session, goal: Value, replies: Vec<Reply>) -> Turn {
    cast.script("root", replies);
    session.prompt_with(json!({ "content": "it is perfect", "goal": goal })).await;
    session.until_turn_ends().await
}

#[tokio::test]
async fn a_goal_pauses_at_its_limits_and_says_why() {
    let (world, cast) = cast_world().await;
    cast.script("side", vec![verdict(false, false, "Not yet."); 5]);
    let mut session = world.session().await;
    let turn =
        pursued(&cast, &mut session, json!({ "maxRounds": 2 }), [work(), work()].concat()).await;
    assert!(error(&turn).contains("still unmet after 2 rounds"));

    let turn = pursued(&cast, &mut session, json!({}), Vec::new()).await;
    assert!(error(&turn).contains("3 times in a row without using a tool"));

    // The budget holds also for a model that never stops.
    let [call, _] = work();
    let dear = call.usage(Usage { output: 60_000, ..Default::default() });
    let turn = pursued(&cast, &mut session, json!({ "maxBudgetUsd": 1 }), vec![dear; 2]).await;
    assert!(error(&turn).contains("budget of $1"));
    assert_eq!((judgings(&world).len(), &turn.outcome()["replies"]), (5, &json!(2)));

    cast.script("side", [Reply::says("Hm."), Reply::says("Well.")]);
    let turn = pursued(&cast, &mut session, json!({}), Vec::new()).await;
    assert!(error(&turn).contains("its judge failed: its reply held no verdict"));
    assert_eq!(session.run("Something else.").await.reason(), "completed");
}

#[tokio::test]
async fn a_goals_budget_stops_its_agents_too() {
    let (world, cast) = cast_world().await;
    let [call, _] = work();
    cast.script("a", vec![call.usage(Usage { output: 60_000, ..Default::default() }); 9]);
    let mut session = world.session().await;
    let replies = vec![start("a", json!({}))];
    let turn = pursued(&cast, &mut session, json!({ "maxBudgetUsd": 1 }), replies).await;
    assert!(error(&turn).contains("budget of $1"));
    assert_eq!(requests_of(&world, "a").len(), 2);
}

#[tokio::test]
async fn a_goal_lasts_through_a_kill() {
    let (mut world, cast) = cast_world().await;
    let gate = Gate::new();
    let unmet = verdict(false, false, "More.");
    cast.script("side", [unmet.clone().hold(&gate), unmet, verdict(true, false, "Yes.")]);
    let mut session = world.session().await;
    session.prompt("/goal it holds").await;
    session.until("reply.completed").await;
    gate.reached().await;
    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(session.until_turn_ends().await.reason(), "completed");
    assert_eq!(
        (requests_of(&world, "root").len(), &goal_of(&mut session).await["state"]),
        (2, &json!("met"))
    );
}

#[tokio::test]
async fn a_goal_that_is_withdrawn_while_it_is_judged_ends_the_turn() {
    let (world, cast) = cast_world().await;
    let gate = Gate::new();
    cast.script("side", [verdict(false, false, "More.").hold(&gate)]);
    let mut session = world.session().await;
    session.prompt("/goal it holds").await;
    gate.reached().await;
    world.claudectl(&["goal", &session.id, "--clear"]).await.success();
    gate.release();
    assert_eq!(session.until_turn_ends().await.outcome()["replies"], 1);
    session.run("Next.").await;
    assert!(last_of(&world, "root").last_user_text().contains("withdrawn the goal"));
    assert!(
        session.run("/goal").await.of_type("command.completed")[0]["text"]
            .as_str()
            .unwrap()
            .contains("no goal")
    );
}

#[tokio::test]
async fn the_judge_waits_for_agents_that_are_still_at_work() {
    let (world, cast) = cast_world().await;
    let gate = Gate::new();
    cast.script(
        "root",
        [start("a", json!({ "run_in_background": true })), Reply::says("Waiting.")],
    );
    cast.script("a", [Reply::says("The findings.").hold(&gate)]);
    cast.script("side", [verdict(true, false, "Yes.")]);
    let mut session = world.session().await;
    session.run("/goal it is looked into").await;
    assert!(judgings(&world).is_empty());
    gate.release();
    session.until_turn_ends().await;
    assert!(judgings(&world)[0].all_text().contains("The findings."));
}

#[tokio::test]
async fn a_goal_that_makes_no_sense_is_refused() {
    let world = World::start().await;
    let mut session = world.session().await;
    for (content, goal, expected) in [
        ("/goal --check cargo test it passes", Value::Null, "--check \"COMMAND\" CONDITION"),
        (r#"/goal it passes --check "cargo test""#, Value::Null, "--check \"COMMAND\" CONDITION"),
        (r#"/goal --check "grep "a" f" it is there"#, Value::Null, "for a quote in the command"),
        ("/goal resume", Value::Null, "no goal to resume"),
        (&"x".repeat(4001), json!({}), "4000 characters"),
        ("/cost", json!({}), "can't be a goal"),
        ("x", json!({ "maxRounds": 0 }), "at least 1"),
        ("x", json!({ "maxBudgetUsd": -1 }), "above 0"),
    ] {
        let params = session.params(json!({ "promptId": "p", "content": content, "goal": goal }));
        let refusal = session.client.error("session/prompt", params).await;
        assert!(refusal.message.contains(expected), "{}", refusal.message);
    }
    assert!(goal_of(&mut session).await.is_null());
}

#[tokio::test]
async fn a_prompt_that_a_hook_blocks_sets_no_goal() {
    let (world, cast) = cast_world().await;
    cast.script("side", [verdict(true, false, "Yes.")]);
    let guard = r#"! grep -q '"prompt": *"/goal use hunter2' || exit 2"#;
    set_hooks(&world, &[("UserPromptSubmit", "", command(guard))]);
    let mut session = world.session().await;
    session.run("/goal use hunter2").await;
    assert!(goal_of(&mut session).await.is_null());
    session.run("Hello.").await;
    assert!(!last_of(&world, "root").all_text().contains("hunter2"));

    session.run("/goal it holds").await;
    assert_eq!(goal_of(&mut session).await["state"], "met");
}

#[tokio::test]
async fn a_queued_goal_waits_for_its_turn_and_can_be_withdrawn() {
    let (world, cast) = cast_world().await;
    let gate = Gate::new();
    let [call, done] = work();
    cast.script("root", [call.hold(&gate), done]);
    cast.script("side", [verdict(true, false, "Yes.")]);
    let mut session = world.session().await;
    session.prompt("Look around.").await;
    gate.reached().await;
    session.prompt("/goal it is never wanted").await;
    world.claudectl(&["goal", &session.id, "--clear"]).await.success();
    session.prompt("/goal it holds").await;
    assert!(goal_of(&mut session).await.is_null());
    gate.release();
    wait_until("the goal", async || goal_of(&mut session).await["state"] == "met").await;

    let asked: Vec<_> = requests_of(&world, "root").iter().map(|it| it.all_text()).collect();
    assert_eq!(asked.len(), 3);
    assert!(!asked[1].contains("has set a goal") && asked[2].contains("set a goal: it holds"));
    assert!(!asked[2].contains("never wanted"));
}

#[tokio::test]
async fn a_rewind_takes_back_the_goal_with_its_prompt() {
    let (world, cast) = cast_world().await;
    cast.script("root", [Reply::error(400, "out of sorts")]);
    let mut session = world.session().await;
    let turn = session.run("/goal it holds").await;
    let started = turn.of_type("turn.started")[0]["seq"].as_u64().unwrap();
    let back_to = |seq: u64| json!({ "toSeq": seq, "scope": "conversation" });
    session.call("session/rewind", back_to(turn.outcome()["seq"].as_u64().unwrap())).await;
    assert_eq!(goal_of(&mut session).await["state"], "active");

    session.call("session/rewind", back_to(started - 1)).await;
    assert!(goal_of(&mut session).await.is_null());
    assert_eq!(session.run("Something else.").await.reason(), "completed");
    assert!(judgings(&world).is_empty());
}

#[tokio::test]
async fn a_paused_goal_does_not_urge_the_next_prompt_on() {
    let (world, cast) = cast_world().await;
    cast.script("side", [verdict(false, false, "Not yet.")]);
    let mut session = world.session().await;
    error(&pursued(&cast, &mut session, json!({ "maxRounds": 1 }), Vec::new()).await);
    session.run("Something else.").await;
    let told = last_of(&world, "root").all_text();
    assert!(told.contains("The goal is paused") && !told.contains("so go on"), "{told}");
}

#[tokio::test]
async fn what_the_judge_quotes_is_not_its_verdict() {
    let (world, cast) = cast_world().await;
    let reply = r#"A {guess}: {"ok": false, "reason": "Half.", "seen": {"ok": true}}"#;
    cast.script("side", [Reply::says(reply)]);
    let mut session = world.session().await;
    let turn = pursued(&cast, &mut session, json!({ "maxRounds": 1 }), Vec::new()).await;
    assert!(error(&turn).contains("still unmet"));
}

#[tokio::test]
async fn a_typed_check_is_read_as_a_shell_would() {
    let (world, cast) = cast_world().await;
    cast.script("side", vec![verdict(true, false, "Yes."); 2]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.run("/goal --check \"echo \\\"a\\\" b\"\nit echoes").await;
    let goal = goal_of(&mut session).await;
    assert_eq!(
        (&goal["command"], &goal["condition"]),
        (&json!("echo \"a\" b"), &json!("it echoes"))
    );

    session.run("/goal cargo fmt --check passes").await;
    assert_eq!(goal_of(&mut session).await["condition"], "cargo fmt --check passes");
}
