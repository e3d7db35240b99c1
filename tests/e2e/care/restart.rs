//! `claudectl daemon restart`.

use super::*;
use crate::chat::terminal::Terminal;
use crate::history::bash;

/// The key and the secret variable come only from clients.
async fn world_with_bare_daemon() -> World {
    let mut world = World::without_daemon();
    world.start_daemon_with(|daemon| _ = daemon.env_remove("ANTHROPIC_API_KEY")).await;
    world.env.insert("DEPLOY_TOKEN".into(), "s3cret".into());
    world
}

async fn info(world: &World) -> Value {
    world.connect().await.call("daemon/info", json!({})).await
}

#[tokio::test]
async fn a_turn_keeps_its_key_and_secrets_with_no_client_to_bring_them() {
    let world = world_with_bare_daemon().await;
    let gate = Gate::new();
    let command = bash("echo $DEPLOY_TOKEN > seen");
    world.model.script([Reply::says("Cut").hold(&gate), command, Reply::says("Done.")]);
    let mut session = trusted_session(&world).await;
    session.prompt("go").await;
    gate.reached().await;
    let before = info(&world).await;

    assert_has(&ctl(&world, &["daemon", "restart"]).await, &[&before["pid"].to_string()]);
    let after = info(&world).await;
    assert_eq!((&after["pid"], &after["url"]), (&before["pid"], &before["url"]));
    assert!(after["startedAtMs"].as_i64() > before["startedAtMs"].as_i64());
    assert_eq!(world.attach(&session.id, 0).await.until_turn_ends().await.answer(), "Done.");
    assert_eq!(world.read("seen"), "s3cret\n");
}

#[tokio::test]
async fn print_and_an_attached_chat_carry_on() {
    let world = world_with_bare_daemon().await;
    let gate = Gate::new();
    let held = Reply::says("Half\n").hold(&gate);
    world.model.script([held.clone(), held]);
    world.model.respond_with(|_| Reply::says("Whole."));
    let mut print = world.spawn_claudectl(&["-p", "go"]);
    print.child.stdin.take();
    let mut chat = Terminal::chat(&world, &["go"], 80).await;
    chat.until_shown("Half").await;
    gate.reached_by(2).await;

    ctl(&world, &["daemon", "restart"]).await;
    let output = print.finish().await;
    assert_eq!(output.success(), "Whole.\n");
    assert!(!output.stderr.contains("without the key"), "{output:?}");
    assert_has(&chat.until_shown("Whole.").await, &["was dropped"]);
    chat.until_gone("Esc interrupts").await;
    chat.press("more\r").await;
    chat.until("a second answer", |text| text.matches("Whole.").count() == 2).await;
}

#[tokio::test]
async fn a_broken_config_refuses_the_restart() {
    let world = World::start().await;
    let mut client = world.connect().await;
    let before = client.call("daemon/info", json!({})).await;
    world.write_config("\n[model]\nmax_retries = \"many\"\n");
    let refused = world.claudectl(&["daemon", "restart"]).await;
    assert_has(refused.failure(), &["not restarting", "config.toml", "line 3"]);
    assert_eq!(client.call("daemon/info", json!({})).await, before);

    world.write_config("[model]\ndefault = \"local-model\"\n");
    ctl(&world, &["daemon", "restart"]).await;
    assert_eq!(world.session().await.next_event().await["model"], "local-model");
}

#[tokio::test]
async fn with_no_daemon_running_one_is_started() {
    let world = World::without_daemon();
    let report = ctl(&world, &["daemon", "restart"]).await;
    assert_has(&report, &["is running", &world.endpoint().pid.to_string()]);
}
