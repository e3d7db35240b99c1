//! Acting on sessions from the chat: rewinding, changing the model, leaving and switching.

use super::terminal::Terminal;
use super::{CTRL_D, ESC, UP, only_session, read_dialog, until_answered};
use crate::chat_rpc::write_user_file;
use crate::history::{bash, write};
use crate::support::*;

#[tokio::test]
async fn esc_twice_previews_a_rewind_which_can_be_redone() {
    let world = World::start().await;
    world.model.script([
        write("a.txt", "one\n"),
        Reply::says("First done."),
        write("a.txt", "two\n"),
        bash("touch other"),
        Reply::says("Second done."),
    ]);
    let mut terminal = Terminal::chat(&world, &["first", "--allowedTools", "Bash,Write"], 80).await;
    terminal.until_idle("First done.").await;
    terminal.press("second\r").await;
    terminal.until_idle("Second done.").await;

    terminal.press(ESC).await;
    terminal.until_shown("Esc again rewinds").await;
    terminal.press(ESC).await;
    terminal
        .until_shown(
            "second\n\n  Can't undo what 1 command did since then.\n  Puts back 1 file:\n  a.txt  +1 -1",
        )
        .await;
    terminal.press("\r").await;
    terminal.until_shown("  -two\n  +one").await;
    assert_eq!(world.read("a.txt"), "two\n");
    terminal.press("\r").await;
    terminal
        .until("the rewind", |text| {
            text.contains("was rewound.") && text.contains("─\n> second\n─")
        })
        .await;
    assert_eq!(world.read("a.txt"), "one\n");

    terminal.press("\x15/rewind\r").await;
    terminal
        .until("the redo", |text| {
            text.contains("› Redo: undo") && text.contains("Puts back 1 file")
        })
        .await;
    terminal.press("\r\r").await;
    wait_until("the redo", async || world.read("a.txt") == "two\n").await;
    world.model.script([Reply::says("Third done.")]);
    terminal.press("third\r").await;
    until_answered(&world, &mut terminal, "Third done.").await;
    assert!(world.model.last_request().all_text().contains("Second done."));

    // As tmux passes two quick presses on.
    Terminal::with_typed_ahead(&world, &["-c"], 80, &ESC.repeat(2))
        .until_shown("Rewind to before")
        .await;
}

#[tokio::test]
async fn the_model_and_its_effort_are_picked_before_the_first_prompt() {
    let world = World::start().await;
    world.model.script([Reply::says("Hello.")]);
    let mut terminal = Terminal::chat(&world, &["--model", "sonnet"], 80).await;
    terminal.press("/model\r").await;
    terminal.until_shown("› sonnet (now)").await;
    terminal.press(&format!("{UP}\x1b[C\x1b[C\r")).await;
    terminal.until_shown("opus-5-6 · medium effort").await;
    terminal.press("hi\r").await;
    terminal.until_shown("Hello.").await;
    assert_eq!(world.model.last_request().model(), "claude-opus-5-6");
    assert_eq!(only_session(&world).await["effort"], "medium");
}

#[tokio::test]
async fn coming_back_marks_the_place_and_sums_up_the_rest() {
    let mut world = World::start().await;
    world.model.script([
        Reply::says("Starting.").call("Glob", json!({ "pattern": "*" })),
        Reply::new().stall(),
        write("a", "a"),
        bash("exit 3"),
        Reply::says("Finished."),
    ]);
    let mut terminal = Terminal::chat(&world, &["go", "--allowedTools", "Bash,Write"], 80).await;
    terminal.until_shown("ok   Glob").await;
    world.model.wait_for_requests(2).await;
    terminal.press(CTRL_D).await;
    terminal.exit().await;
    assert!(terminal.text().contains("The turn goes on.\nStop it:   claudectl interrupt"));
    // A turn that ends before the daemon has seen the client go would count as read.
    world.restart_daemon().await;
    wait_until("the turn to end", async || only_session(&world).await["status"] == "idle").await;

    let shown = Terminal::chat(&world, &["-c"], 80).await.until_shown("── since you left, ").await;
    let (seen, unseen) = shown.split_once("── you left here").unwrap();
    assert!(seen.contains("Glob") && unseen.contains("Write a"), "{shown}");
    assert!(unseen.contains(": 1 turn, 1 file, 1 failure, "), "{shown}");
}

#[tokio::test]
async fn ending_fires_session_end_and_leaving_does_not() {
    let world = World::start().await;
    let hook = json!([{ "hooks": [{ "type": "command", "command": "touch ended" }] }]);
    write_user_file(
        &world,
        "settings.json",
        json!({ "hooks": { "SessionEnd": hook } }).to_string(),
    );
    world.model.script([Reply::says("Hello.")]);
    for (args, command, status) in [(["hi"], "/exit\r", "idle"), (["-c"], "/end\r", "closed")] {
        let mut terminal = Terminal::chat(&world, &args, 80).await;
        terminal.until_idle("Hello.").await;
        terminal.press(command).await;
        assert!(terminal.exit().await.success());
        assert_eq!(only_session(&world).await["status"], status);
        assert_eq!(world.project.join("ended").exists(), status == "closed");
    }
}

#[tokio::test]
async fn another_session_that_waits_is_counted_and_can_be_gone_to() {
    let world = World::start().await;
    world.model.script([bash("touch made"), Reply::says("Made.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    let mut other = world.session().await;
    other.prompt("the other job").await;
    terminal.until_shown("Left for 1 other waiting").await;

    terminal.press(&format!("/resume {}\r", &other.id[..8])).await;
    let shown = read_dialog(&mut terminal, "Allow once").await;
    assert!(shown.contains("> the other job") && !shown.contains("other waiting"), "{shown}");
    terminal.press("1\r").await;
    terminal.until_shown("Made.").await;
}

#[tokio::test]
async fn left_opens_the_fleet_and_resume_the_picker_and_both_lead_back_to_a_chat() {
    let world = World::start().await;
    world.model.script([Reply::says("Painted."), bash("touch made")]);
    world.session().await.run("paint the fence").await;
    let mut waiting = world.session().await;
    waiting.prompt("the other job").await;
    let mut terminal = Terminal::chat(&world, &[], 100).await;
    terminal.until_shown("Left for 1 other waiting").await;

    terminal.press("\x1b[D").await;
    terminal.until_shown("WAITING ON YOU").await;
    terminal.press("\r").await;
    terminal
        .until("its chat", |text| {
            text.contains("> the other job\n") && text.contains("┃ Allow Bash?")
        })
        .await;
    terminal.press("/resume fence\r").await;
    terminal
        .until("the picker", |text| text.contains("paint the fence") && !text.contains("┃"))
        .await;
    terminal.press("\r").await;
    terminal.until_shown("> paint the fence\n\nPainted.").await;
}

#[tokio::test]
async fn esc_right_behind_enter_stops_a_turn_that_has_yet_to_begin() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::new().stall());
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    world.signal_daemon(Signal::STOP);
    // This is Esc as the kitty protocol has it, which can't be taken for Alt.
    terminal.press("oops\r\x1b[27ux").await;
    terminal.until_shown("> x").await;
    world.signal_daemon(Signal::CONT);
    terminal.until_shown("> oops\n\n  Interrupted.").await;
}
