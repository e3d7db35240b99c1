//! Which model a request goes to, and what it asks of it.

use crate::support::*;

async fn agreeable_world() -> World {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    world
}

async fn effort_for(world: &World, session: &mut Session, prompt: &str) -> Value {
    assert_eq!(session.run(prompt).await.reason(), "completed");
    world.model.last_request().body["output_config"]["effort"].clone()
}

#[tokio::test]
async fn effort_comes_from_the_prompt_the_variable_the_session_and_then_the_settings() {
    let mut world = agreeable_world().await;
    let mut session = world.session().await;
    assert_eq!(effort_for(&world, &mut session, "go").await, Value::Null);
    world.write("../home/.claude/settings.json", r#"{"effortLevel": "low"}"#);
    assert_eq!(effort_for(&world, &mut session, "go").await, "low");
    session.run("/effort xhigh").await;
    assert_eq!(effort_for(&world, &mut session, "go").await, "xhigh");
    assert_eq!(effort_for(&world, &mut session, "Ultrathink, please").await, "max");
    assert_eq!(effort_for(&world, &mut session, "see ultrathinker.rs").await, "xhigh");
    for (model, sent) in [("claude-opus-4-6", json!("high")), ("own:8b", Value::Null)] {
        session.run(&format!("/model {model}")).await;
        assert_eq!(effort_for(&world, &mut session, "go").await, sent);
    }

    world.env.insert("CLAUDE_CODE_EFFORT_LEVEL".into(), "medium".into());
    let mut session = world.session_with(json!({ "effort": "max" })).await;
    assert_eq!(effort_for(&world, &mut session, "go").await, "medium");
}

#[tokio::test]
async fn thinking_is_switched_off_only_where_the_model_takes_that() {
    let world = agreeable_world().await;
    for (model, effort, sent) in [
        ("sonnet", "low", "adaptive"),
        ("claude-opus-5", "high", "disabled"),
        ("claude-opus-5", "max", "adaptive"),
    ] {
        let args = ["-p", "go", "--thinking", "disabled", "--model", model, "--effort", effort];
        world.claudectl(&args).await.success();
        assert_eq!(world.model.last_request().body["thinking"]["type"], sent, "{model} {effort}");
    }
}

#[tokio::test]
async fn plan_mode_raises_the_model_and_its_end_lowers_it_again() {
    let world = agreeable_world().await;
    for (chosen, planning, working) in
        [("opusplan", "opus", "sonnet"), ("haiku", "sonnet", "haiku")]
    {
        let mut session = world.session_with(json!({ "model": chosen })).await;
        for (mode, family) in [("plan", planning), ("default", working)] {
            session.call("session/update", json!({ "permissionMode": mode })).await;
            session.run("go").await.answer();
            let request = world.model.last_request();
            assert!(request.model().contains(family), "{chosen} in {mode}: {}", request.model());
        }
    }
}

#[tokio::test]
async fn variables_switch_off_the_large_window_and_the_cache() {
    let mut world = agreeable_world().await;
    for (window, is_cached) in [(1_000_000, true), (200_000, false)] {
        let mut session = world.session_with(json!({ "model": "sonnet[1m]" })).await;
        session.run("go").await;
        assert_eq!(session.call("session/context", json!({})).await["window"], window);
        assert_eq!(
            world.model.last_request().body.to_string().contains("cache_control"),
            is_cached
        );
        for name in ["CLAUDE_CODE_DISABLE_1M_CONTEXT", "DISABLE_PROMPT_CACHING"] {
            world.env.insert(name.into(), "1".into());
        }
    }
}

#[tokio::test]
async fn a_reply_that_the_server_paused_is_taken_up_again() {
    let world = World::start().await;
    let mut session = world.session().await;
    for reason in ["pause_turn", "server_timeout"] {
        world.model.script([Reply::says("Half").stop_reason(reason), Reply::says("Whole.")]);
        assert_eq!(session.run("go").await.answer(), "Whole.");
    }
}

#[tokio::test]
async fn the_first_request_with_every_default_tool_stays_small() {
    let world = agreeable_world().await;
    world.session().await.run("go").await;
    let request = world.model.last_request();
    assert!(["Memory", "Transcript"].iter().all(|tool| request.tool_names().contains(tool)));
    assert!(request.body.to_string().len() <= 24_000);
}
