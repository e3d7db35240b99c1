//! The chat as the user has set it up: Vim mode, their keys, and their preferences.

use super::terminal::Terminal;
use super::{DOWN, ESC, read_dialog};
use crate::chat_rpc::write_user_file;
use crate::history::bash;
use crate::support::*;

#[tokio::test]
async fn visual_mode_shows_and_changes_its_selection() {
    let world = World::start().await;
    std::fs::write(world.home.join(".claude.json"), r#"{"editorMode": "vim"}"#).unwrap();
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("drop this\nfix the old test{ESC}bbve")).await;
    terminal.until_shown("· VISUAL ·").await;
    terminal.press(&format!("cnew{ESC}kV")).await;
    terminal.until_shown("· VISUAL LINE ·").await;
    let (row, _) = terminal.screen().cursor_position();
    let cells = [(row, 1), (row, 2), (row, 10), (row + 1, 2)];
    let marked = cells.map(|(row, column)| terminal.screen().cell(row, column).unwrap().inverse());
    assert_eq!(marked, [false, true, true, false]);
    terminal.press("d").await;
    terminal.until_shown("─\n> fix the new test\n─").await;
    // Esc and `o` together are also Alt+O.
    terminal.press(&format!("A!{ESC}onow{ESC}h\x7fx")).await;
    let shown = terminal.until_shown("─\n> fix the new test!\n  ow\n─").await;
    assert!(!shown.contains("fast"), "{shown}");
}

#[tokio::test]
async fn the_other_programs_preferences_hold_below_the_settings() {
    let world = World::start().await;
    let mut client = world.connect().await;
    let mut preferences = async |sources: Value| {
        let session = json!({ "cwd": world.project, "env": world.env, "settingSources": sources });
        let setup = client.call("chat/setup", json!({ "newSession": session })).await;
        json!([setup["theme"], setup["editorMode"]])
    };
    let (file, text) = (
        world.home.join(".claude.json"),
        "\u{feff}{\"theme\": \"light\",\r\n\"editorMode\": \"vim\"}",
    );
    std::fs::write(&file, text).unwrap();
    assert_eq!(preferences(Value::Null).await, json!(["light", "vim"]));
    assert_eq!(preferences(json!(["project"])).await, json!([null, "normal"]));

    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("/vim\r/exit\r").await;
    terminal.exit().await;
    assert_eq!(preferences(Value::Null).await, json!(["light", "normal"]));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
    std::fs::write(&file, r#"{"theme": 7}"#).unwrap();
    assert_eq!(preferences(Value::Null).await, json!([null, "normal"]));
}

#[tokio::test]
async fn the_flag_for_screen_readers_draws_no_lines() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &["--ax-screen-reader"], 80).await;
    terminal.press("/vim\r").await;
    let shown = terminal.until_shown("\nINSERT\n").await;
    assert!(shown.contains("\nready\n") && !shown.contains('─'), "{shown}");
}

#[tokio::test]
async fn every_hint_names_the_users_own_key() {
    let world = World::start().await;
    let bindings = [
        ("Global", json!({ "ctrl+o": null, "f2": "app:toggleTranscript" })),
        ("Chat", json!({ "tab": null })),
        ("Transcript", json!({ "q": null })),
        ("Select", json!({ "enter": null, "f3": "select:accept" })),
        ("Confirmation", json!({ "ctrl+y": null, "f4": "confirm:focus" })),
    ];
    let blocks =
        bindings.map(|(context, bindings)| json!({ "context": context, "bindings": bindings }));
    write_user_file(&world, "keybindings.json", json!({ "bindings": blocks }).to_string());
    world.model.script([bash("seq 50; touch made; exit 1"), Reply::says("It failed.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 100).await;

    read_dialog(&mut terminal, "number, then Enter · Tab adds a note").await;
    terminal.press("x").await;
    terminal.until_shown("you are typing: F4 to answer").await;
    terminal.press("\x1bOS1\tgently\r").await;
    let shown = terminal.until_shown("It failed.").await;
    assert!(shown.contains("… F2 shows all") && shown.contains("with a note: gently"), "{shown}");
    terminal.press("\x1bOQ").await;
    terminal.until_shown("Esc closes · / searches").await;
    terminal.press("\x03\x1bp").await;
    terminal.until_shown("F3 picks").await;
    terminal.hang_up().await;
    Terminal::chat(&world, &["-c"], 100).await.until_shown("… F2 shows all").await;
}

#[tokio::test]
async fn keys_that_were_bound_for_the_other_program_neither_nag_nor_let_typing_answer() {
    let world = World::start().await;
    let blocks = json!([
        { "context": "Tabs", "bindings": { "tab": "tabs:next" } },
        { "context": "Chat", "bindings": { "space": "voice:pushToTalk" } },
        { "context": "Confirmation", "bindings": { "y": "confirm:yes", "n": "confirm:no" } },
    ]);
    write_user_file(&world, "keybindings.json", json!({ "bindings": blocks }).to_string());
    world.claudectl(&["keys"]).await.success();
    world.model.script([bash("touch made"), Reply::says("Made.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;

    read_dialog(&mut terminal, "Allow once").await;
    terminal.press("1year ago").await;
    let shown = terminal.until_shown("> 1year ago").await;
    assert!(shown.contains("Allow once") && !shown.contains("keybindings"), "{shown}");
    terminal.press(&format!("\x15{DOWN}y")).await;
    terminal.until_shown("Made.").await;
    assert!(world.project.join("made").exists());
}
