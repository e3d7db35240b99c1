//! `claudectl --bg`.

use super::until_state;
use crate::chat::terminal::Terminal;
use crate::history::bash;
use crate::support::{Reply, World, json};

#[tokio::test]
async fn it_prints_the_id_and_leaves_calls_waiting_for_the_user() {
    let world = World::start().await;
    let mut client = world.connect().await;
    world.model.script([bash("touch allowed"), bash("touch asked")]);
    let output = world.claudectl(&["--bg", "Work", "--allowedTools", "Bash(touch allowed)"]).await;
    let id = output.success().trim();
    assert!(output.stderr.contains(&format!("claudectl attach {id:.8}")), "{output:?}");
    assert_eq!(until_state(&mut client, id, "waiting").await["approval"]["summary"], "touch asked");

    assert_eq!(world.claudectl_with_input(&["--bg", "-c"], "More").await.success().trim(), id);
    assert_eq!(until_state(&mut client, id, "waiting").await["queuedPrompts"], 1);
    assert!(world.claudectl(&["--bg"]).await.failure().contains("needs a prompt"));
    assert!(
        world.claudectl(&["--bg", "-p", "Work"]).await.failure().contains("cannot be used with")
    );
}

#[tokio::test]
async fn it_warns_of_a_shared_checkout_and_offers_a_worktree_on_a_terminal() {
    let world = crate::worktrees::repository().await;
    world.model.respond_with(|_| Reply::new().stall());
    assert!(!world.claudectl(&["--bg", "First"]).await.stderr.contains("at work"));
    assert!(
        world.claudectl(&["--bg", "Second"]).await.stderr.contains("“First” is at work here too")
    );
    let mut terminal = Terminal::run(&world, &["--bg", "Third"], 120);
    terminal.until_shown("Use a worktree? [y/N]").await;
    terminal.press("y\r").await;
    assert!(terminal.exit().await.success());
    let latest = world.connect().await.call("session/list", json!({})).await["sessions"][0].take();
    assert!(latest["cwd"].as_str().unwrap().contains(".claude/worktrees"), "{latest}");
}

#[tokio::test]
async fn it_offers_no_worktree_where_the_sandboxs_placeholder_is_all_there_is_of_git() {
    let world = World::start().await;
    std::fs::create_dir(world.project.join(".git")).unwrap();
    world.model.respond_with(|_| Reply::new().stall());
    world.claudectl(&["--bg", "First"]).await.success();
    let warning = world.claudectl(&["--bg", "Second"]).await.stderr;
    assert!(
        warning.contains("is at work here too") && !warning.contains("--worktree"),
        "{warning}"
    );
}

#[tokio::test]
async fn a_command_that_runs_at_once_says_its_piece_or_fails() {
    let world = World::start().await;
    for args in [&["--bg", "/cost"][..], &["--bg", "-c", "/cost"]] {
        let output = world.claudectl(args).await;
        assert_eq!(output.success().lines().count(), 1);
        assert!(
            output.stderr.contains("This session: $") && !output.stderr.contains("started"),
            "{output:?}"
        );
    }
    assert!(
        world.claudectl(&["--bg", "-c", "/effort tireless"]).await.failure().contains("levels")
    );
}
