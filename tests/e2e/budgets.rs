//! What requests cost, and the limits on that.

use clauded_scripted_model::Usage;

use crate::support::*;

/// $0.30 on the default model.
pub(crate) fn dear(reply: Reply) -> Reply {
    reply.usage(Usage { input: 100_000, output: 10_000, ..Usage::default() })
}

fn never_done(world: &World) {
    world.model.respond_with(|_| dear(Reply::calls("Glob", json!({ "pattern": "*" }))));
}

#[track_caller]
fn assert_over_budget(turn: &Turn, says: &str) {
    assert_eq!(turn.reason(), "max_budget", "{}", turn.outcome());
    assert!(turn.outcome()["error"].as_str().unwrap().contains(says), "{}", turn.outcome());
}

pub(crate) fn cents(usd: &Value) -> u64 {
    (usd.as_f64().unwrap() * 100.0).round() as u64
}

#[tokio::test]
async fn a_sessions_budget_spans_its_turns_restarts_and_rewinds_until_it_is_raised() {
    let mut world = World::start().await;
    never_done(&world);
    let mut session = world.session_with(json!({ "maxBudgetUsd": 0.5 })).await;
    let turn = session.run("go").await;
    assert_over_budget(&turn, "this session's budget of $0.5");
    assert_eq!((world.model.requests().len(), turn.of_type("tool.completed").len()), (2, 2));

    session.call("session/rewind", json!({ "toSeq": 1, "scope": "conversation" })).await;
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert_over_budget(&session.run("go").await, "--max-budget-usd");
    assert_eq!(world.model.requests().len(), 2);

    session.call("session/update", json!({ "maxBudgetUsd": 0.8 })).await;
    assert_over_budget(&session.run("go").await, "$0.8");
    assert_eq!(world.model.requests().len(), 3);
}

#[tokio::test]
async fn the_daily_budget_binds_all_sessions_also_after_a_deletion_and_a_restart() {
    let mut world = World::with_config("[model]\ndaily_budget_usd = 0.5").await;
    never_done(&world);
    let mut first = world.session().await;
    assert_over_budget(&first.run("go").await, "daily budget");
    first.call("session/delete", json!({})).await;
    world.restart_daemon().await;

    let mut second = world.session().await;
    assert_over_budget(&second.run("go").await, "daily_budget_usd");
    assert_eq!(world.model.requests().len(), 2);
    let report = second.client.call("cost/report", json!({})).await;
    assert_eq!([&report["todayUsd"], &report["dailyBudgetUsd"]].map(cents), [60, 50]);
}

#[tokio::test]
async fn a_spent_budget_stops_the_judge_and_a_summary_too() {
    let world = World::start().await;
    world.model.script([dear(Reply::calls("Bash", json!({ "command": "touch ran; make" })))]);
    let mut session =
        world.session_with(json!({ "maxBudgetUsd": 0.1, "permissionMode": "auto" })).await;
    session.prompt_with(json!({ "content": "go", "headless": true })).await;
    assert_over_budget(&session.until_turn_ends().await, "is spent");
    let compaction = session.run("/compact").await;
    assert!(compaction.outcome()["error"].as_str().unwrap().contains("is spent"));
    assert!(world.model.requests().len() == 1 && !world.project.join("ran").exists());
}

#[tokio::test]
async fn a_budget_needs_a_price_which_the_config_can_give() {
    let world = World::with_config(
        "[models.\"own:8b\"]\nwindow = 500_000\nprice = { input = 1, output = 10, cache_read = 0 }",
    )
    .await;
    world.model.respond_with(|_| dear(Reply::says("Done.")));
    let mut unknown = world.session_with(json!({ "model": "other:8b", "maxBudgetUsd": 9 })).await;
    assert_over_budget(&unknown.run("go").await, "the price of other:8b is not known");
    assert!(world.model.requests().is_empty());

    let mut priced = world.session_with(json!({ "model": "own:8b", "maxBudgetUsd": 9 })).await;
    assert_eq!(cents(&priced.run("go").await.outcome()["usage"]["costUsd"]), 20);
    assert_eq!(priced.call("session/context", json!({})).await["window"], 500_000);
}

#[tokio::test]
async fn every_grouping_adds_up_to_what_was_spent_and_a_fork_pays_only_for_its_own() {
    let world = World::start().await;
    world.write("a.txt", "word ".repeat(4000));
    let read = Reply::calls("Read", json!({ "file_path": "a.txt" }));
    world.model.script([read, Reply::says("Read."), Reply::says("Forked.")].map(dear));
    let mut session = world.session().await;
    session.run("go").await;
    let fork = session.call("session/fork", json!({})).await;
    let id = fork["sessionId"].as_str().unwrap();
    let last_seq =
        session.client.call("session/get", json!({ "sessionId": id })).await["lastSeq"].clone();
    let mut fork = world.attach(id, last_seq.as_u64().unwrap()).await;
    fork.run("again").await;

    for (by, rows) in [("model", 1), ("day", 1), ("project", 1), ("purpose", 1), ("session", 2)] {
        let report = session.client.call("cost/report", json!({ "by": by })).await;
        let found = (report["rows"].as_array().unwrap().len(), cents(&report["total"]["costUsd"]));
        assert_eq!(found, (rows, 90), "{report}");
    }
    let mut page = json!({ "by": "session", "limit": 1 });
    for spent in [60, 30] {
        let report = session.client.call("cost/report", page.clone()).await;
        let [row] = &report["rows"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!(cents(&row["usage"]["costUsd"]), spent);
        page["cursor"] = report["nextCursor"].clone();
    }
    assert!(page["cursor"].is_null());
    for (session, spent) in [(&mut session, 60), (&mut fork, 30)] {
        let report = session.call("cost/report", json!({ "by": "request" })).await;
        assert_eq!(cents(&report["total"]["costUsd"]), spent);
        assert_eq!(cents(&session.call("session/get", json!({})).await["usage"]["costUsd"]), spent);
    }
    let tools = session.call("cost/report", json!({ "by": "tool" })).await["rows"].clone();
    assert_eq!((&tools[0]["name"], &tools[0]["count"]), (&json!("Read"), &json!(1)));
    assert!((100..6000).contains(&tools[0]["usage"]["inputTokens"].as_u64().unwrap()), "{tools}");
}

#[tokio::test]
async fn fast_mode_is_priced_by_the_speed_that_the_reply_reports() {
    let world = World::start().await;
    world.model.script([Reply::says("Fast."), Reply::says("Slow.").at_standard_speed()].map(dear));
    let mut session = world.session_with(json!({ "model": "opus", "fast": true })).await;
    for spent in [120, 60] {
        assert_eq!(cents(&session.run("go").await.outcome()["usage"]["costUsd"]), spent);
    }
}
