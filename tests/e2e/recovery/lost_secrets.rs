//! Keys and secret variables are never stored, so a restart must find them again or say so.

use std::fs;

use clauded_scripted_model::ScriptedModel;

use super::{bash, begin_stalled_turn, count_notices, trusting_session};
use crate::environment::files_holding;
use crate::support::{API_KEY, Reply, World, json};

async fn crash_into_a_daemon_without_a_key(world: &mut World) {
    world.kill_daemon().await;
    let without_key = |daemon: &mut tokio::process::Command| {
        daemon.env_remove("ANTHROPIC_API_KEY");
    };
    world.start_daemon_with(without_key).await;
}

#[tokio::test]
async fn with_another_key_or_endpoint_the_turn_waits_for_a_client_to_bring_its_own() {
    let elsewhere = ScriptedModel::start().unwrap();
    let others =
        [("ANTHROPIC_API_KEY", "sk-ant-other".into()), ("ANTHROPIC_BASE_URL", elsewhere.url())];
    for (name, value) in others {
        let mut world = World::start().await;
        let mut session = world.session().await;
        begin_stalled_turn(&world, &mut session).await;
        world.kill_daemon().await;
        world.start_daemon_with(|daemon| _ = daemon.env(name, value)).await;

        let mut session = world.attach(&session.id, session.last_seq).await;
        let pause = session.until("turn.paused").await;
        assert_eq!(pause["cause"], "key_needed");
        assert!(pause["message"].as_str().unwrap().contains("claudectl continue"), "{pause}");
        let refusal = session.client.error("session/continue", session.params(json!({}))).await;
        assert_eq!(refusal.kind, "missing_key");
        assert_eq!(session.call("session/get", json!({})).await["status"], "paused");
        assert_eq!((world.model.requests().len(), elsewhere.requests().len()), (1, 0));

        world.model.script([Reply::says("Back.")]);
        session.call("session/continue", json!({ "env": world.env })).await;
        assert_eq!(session.until_turn_ends().await.answer(), "Back.");
        assert_eq!(world.model.last_request().key(), Some(API_KEY));
        assert_eq!(files_holding(&world.state, API_KEY), [""; 0]);
    }
}

#[tokio::test]
async fn a_paused_turn_goes_on_by_itself_in_a_daemon_that_has_its_key() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    begin_stalled_turn(&world, &mut session).await;
    crash_into_a_daemon_without_a_key(&mut world).await;
    world.attach(&session.id, 0).await.until("turn.paused").await;

    world.model.script([Reply::says("Back.")]);
    world.restart_daemon().await;
    assert_eq!(world.model.wait_for_requests(2).await[1].key(), Some(API_KEY));
    assert_eq!(world.attach(&session.id, 0).await.until_turn_ends().await.answer(), "Back.");
}

#[tokio::test]
async fn a_saved_login_stands_in_for_the_lost_key() {
    for logs_in_first in [true, false] {
        let mut world = World::start().await;
        let login = json!({ "apiKey": API_KEY, "baseUrl": world.model.url() });
        let mut session = world.session().await;
        begin_stalled_turn(&world, &mut session).await;
        world.model.script([Reply::says("Back.")]);
        if logs_in_first {
            session.client.call("auth/login", login.clone()).await;
        }
        crash_into_a_daemon_without_a_key(&mut world).await;

        let mut session = world.attach(&session.id, 0).await;
        if !logs_in_first {
            session.until("turn.paused").await;
            session.client.call("auth/login", login).await;
            session.call("session/continue", json!({})).await;
        }
        assert_eq!(session.until_turn_ends().await.answer(), "Back.");
        assert_eq!(world.model.last_request().key(), Some(API_KEY));
    }
}

#[tokio::test]
async fn the_key_helper_runs_again_after_a_crash() {
    let mut world = World::without_daemon();
    world.env.remove("ANTHROPIC_API_KEY");
    let settings = json!({ "apiKeyHelper": format!("echo ran >> helper-runs; echo {API_KEY}") });
    fs::create_dir(world.home.join(".claude")).unwrap();
    fs::write(world.home.join(".claude/settings.json"), settings.to_string()).unwrap();
    world.start_daemon().await;
    let mut session = world.session().await;
    begin_stalled_turn(&world, &mut session).await;
    world.model.script([Reply::says("Back.")]);
    world.crash_and_restart().await;

    assert_eq!(world.model.wait_for_requests(2).await[1].key(), Some(API_KEY));
    assert_eq!(world.attach(&session.id, 0).await.until_turn_ends().await.answer(), "Back.");
    assert_eq!(fs::read_to_string(world.home.join("helper-runs")).unwrap(), "ran\nran\n");
    assert_eq!(files_holding(&world.state, API_KEY), [""; 0]);
}

#[tokio::test]
async fn the_user_and_the_model_learn_which_variables_were_lost() {
    const TOKEN: &str = "a-value-that-must-stay-in-memory";
    let mut world = World::start().await;
    // The next daemon has these too, and must not lend them to the session.
    world.env.insert("DEPLOY_TOKEN".into(), TOKEN.into());
    world.env.insert("REGION".into(), "north".into());
    let probe = |id| bash(id, "echo \"$REGION ${#DEPLOY_TOKEN}\"");
    let mut session = trusting_session(&world).await;
    world.model.script([probe("before")]);
    begin_stalled_turn(&world, &mut session).await;
    world.model.script([
        probe("after"),
        Reply::says("Gone."),
        probe("again"),
        Reply::says("Back."),
    ]);
    assert_eq!(files_holding(&world.state, TOKEN), [""; 0]);
    world.crash_and_restart().await;

    let told = world.model.wait_for_requests(3).await[2].last_user_text();
    assert!(told.contains("DEPLOY_TOKEN") && !told.contains("REGION"), "{told}");
    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(count_notices(&session.until_turn_ends().await.events, "DEPLOY_TOKEN"), 1);
    session.prompt_with(json!({ "content": "Here it is.", "env": world.env })).await;
    assert_eq!(session.until_turn_ends().await.answer(), "Back.");

    let request = world.model.last_request();
    let outputs = ["before", "after", "again"].map(|id| request.tool_result(id).text);
    assert_eq!(outputs.each_ref().map(|text| text.trim()), ["north 32", "north 0", "north 32"]);
    assert!(request.last_user_text().contains("variables again: DEPLOY_TOKEN"));
    assert_eq!(files_holding(&world.state, TOKEN), [""; 0]);
}
