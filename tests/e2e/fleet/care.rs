//! Looking after many sessions disturbs none of them, and misses none that needs the user.

use super::{runs, start_until};
use crate::chat::terminal::Terminal;
use crate::support::{Reply, World, assert_says, json};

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
    world.model.script([runs("touch a"), runs("touch b"), Reply::says("Ok."), Reply::says("Ok.")]);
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
