//! Looking after many sessions disturbs none of them, and misses none that needs the user.

use futures_util::future::join_all;

use super::{prompt_in, start_in, start_until, until_notices, until_state};
use crate::chat::terminal::Terminal;
use crate::history::bash;
use crate::support::{Reply, Value, World, assert_says, json};

#[tokio::test]
async fn a_reply_leaves_a_session_its_own_variables() {
    let mut world = World::start().await;
    world.model.script([Reply::says("Ready.")]);
    let mut env = json!(world.env);
    env["MARK"] = json!("its-own");
    let mut session = world.session_with(json!({ "env": env, "allowedTools": ["Bash"] })).await;
    session.run("Start").await;

    world.env.insert("MARK".into(), "the-views".into());
    world.script_call("Bash", json!({ "command": "echo $MARK" }));
    let mut terminal = Terminal::run(&world, &["agents"], 80);
    terminal.until_shown("Ready.").await;
    terminal.press(" go on\r").await;
    session.until_turn_ends().await;
    assert_says(&world.last_result(), false, &["its-own"]);
}

#[tokio::test]
async fn a_deleted_session_does_not_reorder_the_rows_under_a_choice() {
    let world = World::start().await;
    world.model.script([bash("touch a"), bash("touch b"), Reply::says("Ok."), Reply::says("Ok.")]);
    start_until(&world, "First", "waiting").await;
    start_until(&world, "Second", "waiting").await;
    let third = start_until(&world, "Third", "done").await;
    let mut terminal = Terminal::run(&world, &["agents"], 80);
    terminal.until_shown("$ touch a").await;
    terminal.press("j").await;
    let is_ready = |text: &str| text.contains("$ touch b") && text.contains("number, then Enter");
    terminal.until("the second", is_ready).await;
    terminal.press("1").await;
    terminal.until_shown("[1 once]").await;

    let mut client = world.connect().await;
    let first = client.call("approval/list", json!({})).await["approvals"][0]["approvalId"].clone();
    client.call("approval/answer", json!({ "approvalId": first, "decision": "deny" })).await;
    terminal.until_gone("run: touch a").await;
    client.call("session/delete", json!({ "sessionId": third })).await;
    let screen = terminal.until_gone("Third").await;
    assert!(screen.lines().nth(3).unwrap().starts_with("> Second"), "{screen}");
}

const NOTIFY: &str = "[notify]\ndelay_seconds = 0.01\ninterval_seconds = 0.01\n\
                      command = 'cat >> notices; until [ -e go ]; do sleep 0.01; done'\n";

/// Waits for the notice with this number, and returns its title.
async fn notice(world: &World, number: usize) -> Value {
    until_notices(world, number).await[number - 1]["title"].take()
}

#[tokio::test]
async fn watched_turns_do_not_crowd_out_a_notice() {
    let world = World::with_config(NOTIFY).await;
    world.model.respond_with(|_| Reply::says("Done."));
    start_until(&world, "First", "done").await;
    notice(&world, 1).await;
    // The notifier keeps 256 sessions pending.
    let watch = async || world.session_with(json!({ "tools": [] })).await.run("Watched").await;
    for _ in 0..16 {
        join_all((0..16).map(|_| watch())).await;
    }
    start_until(&world, "Unwatched", "done").await;
    std::fs::write(world.home.join("go"), "").unwrap();
    assert_eq!(notice(&world, 2).await, "“Unwatched” has finished");
}

#[tokio::test]
async fn a_pause_is_told_once_its_last_client_has_left() {
    let mut world = World::start().await;
    world.model.script([Reply::says("Done.")]);
    let id = start_until(&world, "Keyless", "done").await;
    world.kill_daemon().await;
    world.write_config(NOTIFY);
    std::fs::write(world.home.join("go"), "").unwrap();
    world.start_daemon_with(|daemon| _ = daemon.env_remove("ANTHROPIC_API_KEY")).await;
    let (attached, mut client) = (world.attach(&id, 0).await, world.connect().await);
    prompt_in(&mut client, &id, "Go on").await;
    until_state(&mut client, &id, "paused").await;

    // Once this one is told of, the pause has been passed over. Another key keeps it paused.
    world.env.insert("ANTHROPIC_API_KEY".into(), "another-dummy-key".into());
    world.model.respond_with(|_| Reply::error(400, "bad"));
    start_in(&world, &mut client, &world.project, "Other").await;
    assert!(notice(&world, 1).await.as_str().unwrap().starts_with("“Other”"));
    drop(attached);
    assert_eq!(notice(&world, 2).await, "“Keyless” is paused");
    world.model.take_refusals();
}

#[tokio::test]
async fn no_print_run_is_unread_however_quick() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let args = ["-p", "Quick"];
    for output in join_all((0..40).map(|_| world.claudectl(&args))).await {
        output.success();
    }
    let rows = world.claudectl(&["agents", "--json"]).await.json();
    let states: Vec<_> =
        rows.as_array().unwrap().iter().map(|row| row["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["idle"; 40]);
}

#[tokio::test]
async fn a_notice_that_was_due_at_a_crash_is_sent_after_it() {
    let mut world = World::without_daemon();
    let command = "[notify]\ncommand = 'cat >> notices'\n";
    world.write_config(&format!("{command}delay_seconds = 600"));
    world.start_daemon().await;
    world.model.script([bash("touch a")]);
    start_until(&world, "First", "waiting").await;
    world.kill_daemon().await;

    world.write_config(&format!("{command}delay_seconds = 0.01"));
    world.start_daemon().await;
    assert_eq!(notice(&world, 1).await, "“First” needs an approval");
}
