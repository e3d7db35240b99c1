//! The picker of a bare `--resume`.

use super::{start_in, start_until, until_state};
use crate::chat::terminal::Terminal;
use crate::support::{Reply, World, json};

#[tokio::test]
async fn sessions_are_found_by_title_by_what_was_said_and_in_other_directories() {
    let world = World::start().await;
    let mut client = world.connect().await;
    world.model.script(["It was the flux capacitor.", "Styled.", "Far away."].map(Reply::says));
    start_until(&world, "Fix the clock", "done").await;
    start_until(&world, "Restyle the login", "done").await;
    let elsewhere = start_in(&world, &mut client, &world.home, "Elsewhere").await;
    until_state(&mut client, &elsewhere, "done").await;

    let mut terminal = Terminal::run(&world, &["--resume"], 80);
    let screen = terminal.until_shown("Styled.").await;
    let rows: Vec<_> = screen.lines().skip(1).take(3).collect();
    assert_eq!(
        rows,
        [
            "find:",
            "> Restyle the login                                project      now",
            "  Fix the clock                                    project      now",
        ]
    );
    terminal.press("\t").await;
    terminal
        .until("all", |text| text.contains("3 in all directories") && text.contains("  Elsewhere"))
        .await;
    terminal.press("capacit").await;
    let screen = terminal.until_shown("found: It was the flux capacitor.").await;
    assert!(screen.contains("1 in all directories"), "{screen}");
    terminal.press("\r").await;
    terminal
        .until("the chat", |text| {
            text.contains("flux capacitor") && !text.contains("Resume a session")
        })
        .await;

    let mut terminal = Terminal::run(&world, &["-r", "login"], 40);
    let screen = terminal.until_shown("Styled.").await;
    assert!(screen.contains("find: login") && !screen.contains("clock"), "{screen}");
    terminal.press("\x1b").await;
    assert!(terminal.exit().await.success());
    Terminal::run(&world, &["-r", "facade"], 40).until_shown("find: facade").await;
}

#[tokio::test]
async fn without_a_terminal_it_needs_an_id() {
    let world = World::without_daemon();
    let output = world.claudectl(&["-p", "Hi", "--resume"]).await;
    assert!(output.failure().contains("--resume needs a session's id"));
}

#[tokio::test]
async fn a_session_is_found_behind_a_full_page_of_newer_hits() {
    let world = World::start().await;
    world.model.script([Reply::says("It was a zebra.")]);
    start_until(&world, "Name it", "done").await;
    for _ in 0..2 {
        world.model.script([Reply::new().stall()]);
        let mut talkative = world.session_with(json!({ "cwd": world.home })).await;
        for _ in 0..=clauded_proto::limits::PAGE_ITEMS / 2 {
            talkative.prompt("Another zebra.").await;
        }
    }
    Terminal::run(&world, &["-r", "zebra"], 80).until_shown("found: It was a zebra.").await;
}
