//! Deferred tools, and ToolSearch on endpoints with and without references.

use crate::support::*;

const DEFERRED: &str = "EnterPlanMode";

fn search(query: &str) -> Reply {
    Reply::new().thinking("Which tool?").call("ToolSearch", json!({ "query": query }))
}

fn epochs(turn: &Turn) -> Vec<&Value> {
    turn.of_type("epoch.started").into_iter().map(|event| &event["reason"]).collect()
}

fn sent(world: &World) -> Option<Value> {
    let request = world.model.last_request();
    request.body["tools"].as_array()?.iter().find(|tool| tool["name"] == DEFERRED).cloned()
}

#[tokio::test]
async fn a_loaded_tool_keeps_the_prefix_through_a_restart_and_outlives_a_compaction() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    world.model.script([search("plan mode"), Reply::says("Loaded.")]);
    assert_eq!(epochs(&session.run("go").await), ["start"]);
    let [first, second] = &world.model.requests()[..] else { panic!() };
    assert!(!first.tool_names().contains(&DEFERRED));
    assert!(first.body["tools"].to_string().contains(DEFERRED), "its name is given");
    first.assert_prefix_of(second);
    assert_eq!(sent(&world).unwrap()["defer_loading"], true);
    assert_eq!(second.blocks_of_type("tool_reference")[0]["tool_name"], DEFERRED);

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    world.model.script([search("select:EnterPlanMode"), Reply::says("Again.")]);
    assert!(epochs(&session.run("again").await).is_empty());
    second.assert_prefix_of(&world.model.last_request());
    assert_eq!(second.body["tools"], world.model.last_request().body["tools"]);

    world.model.script([Reply::says("<summary>Little.</summary>"), Reply::says("On.")]);
    session.run("/compact").await;
    assert_eq!(session.run("on").await.answer(), "On.");
    assert_eq!(sent(&world).unwrap()["defer_loading"], Value::Null);
}

#[tokio::test]
async fn without_references_a_loaded_tool_starts_an_epoch() {
    let world = World::start().await;
    let mut no_betas = world.env.clone();
    no_betas.insert("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS".into(), "1".into());
    let mut session = world.session_with(json!({ "env": no_betas })).await;
    world.model.script([search("select:EnterPlanMode"), search("EnterPlanMode"), Reply::says("A")]);
    assert_eq!(epochs(&session.run("go").await), ["start", "tools_changed"]);
    assert_eq!(sent(&world).unwrap()["defer_loading"], Value::Null);
    let results = world.model.last_request().tool_results();
    assert_eq!(results[0].text, "You can now call: EnterPlanMode");
    assert!(results[1].text.contains("already call EnterPlanMode"));
}

#[tokio::test]
async fn an_endpoint_that_refuses_references_is_not_sent_any_again() {
    let world = World::start().await;
    let mut session = world.session().await;
    let refusal = Reply::error(400, "unknown variant");
    world.model.script([search("select:EnterPlanMode"), refusal, Reply::says("Fine.")]);
    let turn = session.run("go").await;
    assert_eq!(turn.answer(), "Fine.");
    assert_eq!(epochs(&turn), ["start", "references_refused"]);
    assert!(sent(&world).is_some());

    world.model.script([search("select:AskUserQuestion"), Reply::says("Fine.")]);
    assert_eq!(epochs(&session.run("more").await), ["tools_changed"]);
    let body = world.model.last_request().body.to_string();
    assert!(!body.contains("defer_loading") && !body.contains("tool_reference"));
}

#[tokio::test]
async fn a_tool_that_was_not_loaded_runs_and_a_wrong_call_gets_its_schema() {
    let world = World::start().await;
    let calls = Reply::calls("AskUserQuestion", json!({ "ask": "?" })).call(DEFERRED, json!({}));
    world.model.script([calls, Reply::says("Planning.")]);
    world.session().await.run("go").await;
    let results = world.model.last_request().tool_results();
    assert!(results[0].is_error && results[0].text.contains(r#""multiSelect":{"#), "{results:?}");
    assert_eq!(results[1].text, "You are now in plan mode.");
}

#[tokio::test]
async fn naming_a_tool_or_switching_the_search_off_offers_it_outright() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    let mut off = world.env.clone();
    off.insert("ENABLE_TOOL_SEARCH".into(), "false".into());
    for params in [
        json!({ "tools": ["Read", DEFERRED, "ToolSearch"] }),
        json!({ "env": off }),
        json!({ "disallowedTools": ["ToolSearch"] }),
    ] {
        world.session_with(params).await.run("go").await;
        assert_eq!(sent(&world).unwrap()["defer_loading"], Value::Null);
        assert!(!world.model.last_request().tool_names().contains(&"ToolSearch"));
    }
}

#[tokio::test]
async fn a_denied_tool_is_neither_named_nor_found() {
    let world = World::start().await;
    world.model.script([search("select:EnterPlanMode"), Reply::says("No.")]);
    world.session_with(json!({ "disallowedTools": [DEFERRED] })).await.run("go").await;
    let request = world.model.last_request();
    assert!(request.tool_results()[0].text.starts_with("No tool matches"));
    assert!(!request.body["tools"].to_string().contains(DEFERRED));
}

#[tokio::test]
async fn without_references_a_selection_says_which_of_its_names_were_not_loaded() {
    let mut world = World::start().await;
    world.env.insert("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS".into(), "1".into());
    let query = json!({ "query": "select:EnterPlanMode,Read,Teleport" });
    let result = world.use_tool(&mut world.session().await, "ToolSearch", query).await;
    assert_says(&result, false, &["call: EnterPlanMode\n", "the first 25: Teleport"]);
}
