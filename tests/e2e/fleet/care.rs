//! Looking after many sessions disturbs none of them, and misses none that needs the user.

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
