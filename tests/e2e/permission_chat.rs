//! Permissions in the chat: trust, saved rules, plans, hosts and modes.

use crate::chat::terminal::Terminal;
use crate::chat::{CTRL_D, CTRL_Y, SHIFT_TAB, only_session, read_dialog};
use crate::permission_cli::{plan, write};
use crate::support::*;

const CTRL_U: &str = "\x15";
const SETTINGS: &str = ".claude/settings.json";
const POWERS: &str = r#"{"permissions": {"defaultMode": "acceptEdits"}, "env": {"A": "b\u200bc"}}"#;

async fn trusted(world: &World) -> Value {
    world.claudectl(&["trust", "--list", "--json"]).await.json()
}

async fn until_mode(terminal: &mut Terminal, mode: &str) {
    let is_footer = |line: &str| line.split(" · ").next() == Some(&format!("  {mode}"));
    terminal.until(mode, |text| text.lines().any(is_footer)).await;
}

#[tokio::test]
async fn typing_ahead_does_not_answer_for_trust_and_the_prompt_waits() {
    let world = World::start().await;
    world.write(SETTINGS, POWERS);
    world.model.script([write("a"), Reply::says("Written.")]);
    let mut terminal = Terminal::with_typed_ahead(&world, &["go"], 80, "1\ry\r");

    let shown = read_dialog(&mut terminal, "Ctrl+Y to answer").await;
    assert_has(
        &shown,
        &["Trust /tmp", r"env.A: b\u{200b}c (.claude/settings.json:1)", "once you answer: go"],
    );
    assert_eq!((trusted(&world).await, world.model.requests().len()), (json!([]), 0));
    terminal.press(&format!("{CTRL_Y}1\r")).await;
    terminal.until_shown("Written.").await;
    assert_eq!(trusted(&world).await, json!([world.project]));

    let mut again = Terminal::chat(&world, &[], 80).await;
    assert!(!again.text().contains("Trust"));
    until_mode(&mut again, "acceptEdits").await;
}

#[tokio::test]
async fn declining_goes_on_untrusted_and_attaching_asks_again() {
    let world = World::start().await;
    world.write(SETTINGS, POWERS);
    world.model.script([write("a")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    read_dialog(&mut terminal, "1 Trust it").await;
    terminal.press("2\r").await;
    terminal.until_shown("Allow once").await;
    terminal.press(CTRL_D).await;
    terminal.exit().await;

    let mut terminal = Terminal::chat(&world, &["attach"], 80).await;
    read_dialog(&mut terminal, "1 Trust it").await;
    terminal.press("2\r").await;
    terminal.until_shown("Allow once").await;
    assert_eq!(trusted(&world).await, json!([]));
}

#[tokio::test]
async fn a_chat_can_be_ended_while_its_first_prompt_waits_for_trust() {
    let world = World::start().await;
    world.write(SETTINGS, POWERS);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    read_dialog(&mut terminal, "1 Trust it").await;
    terminal.press("/end\r").await;
    assert!(terminal.exit().await.success());
    assert_has(&terminal.text(), &["This may not have been sent: go"]);
    assert!(world.model.requests().is_empty());
}

#[tokio::test]
async fn naming_the_sources_settles_trust_without_a_question() {
    let world = World::start().await;
    world.write(SETTINGS, POWERS);
    for (sources, mode) in [("project", "acceptEdits"), ("user", "default")] {
        let mut terminal = Terminal::chat(&world, &["--setting-sources", sources], 80).await;
        until_mode(&mut terminal, mode).await;
        assert!(!terminal.text().contains("Trust"));
    }
}

#[tokio::test]
async fn a_rule_is_edited_and_saved_and_a_refused_one_keeps_the_dialog_open() {
    let world = World::start().await;
    world.model.script([write("a.txt"), write("b.txt"), Reply::says("Both written.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;

    read_dialog(&mut terminal, "2 Always allow Edit(").await;
    terminal.press(&format!("2\r\t{CTRL_U}Edit(*.txt\r3\r")).await;
    let shown = read_dialog(&mut terminal, "`Edit(*.txt`").await;
    assert_has(&shown, &["┃ Edit(*.txt\n", "In this project, for all"]);
    assert!(!world.project.join("a.txt").exists());
    terminal.press("\t)\r3\r").await;
    let shown = terminal.until_shown("Both written.").await;
    assert_has(&shown, &["Saved to the project rules: Edit(*.txt)"]);
    let saved = world.read(SETTINGS).parse::<Value>().unwrap();
    assert_eq!(saved, json!({ "permissions": { "allow": ["Edit(*.txt)"] } }));
}

#[tokio::test]
async fn an_ask_rule_is_named_and_offers_no_always_and_a_denial_names_its_rule() {
    let world = World::start().await;
    let settings = r#"{"permissions": {"ask": ["Bash(make *)"], "deny": ["Edit(b)"]}}"#;
    let make = Reply::calls("Bash", json!({ "command": "make all" }));
    world.model.script([write("b"), make]);
    let mut terminal = Terminal::chat(&world, &["go", "--settings", settings], 80).await;

    let shown = terminal.until_shown("2 Deny").await;
    let asked = "┃ rule Bash(make *) from --settings (flag)\n┃ runs unconfined";
    assert_has(&shown, &["deny Write b", "rule Edit(b) from --settings (flag)", asked]);
    assert!(!shown.contains("Always"), "{shown}");
}

#[tokio::test]
async fn a_plan_is_rejected_with_a_note_and_the_next_goes_on_in_the_earlier_mode() {
    let world = World::start().await;
    let long: String = (1..=40).map(|step| format!("- step {step}\n")).collect();
    world.model.script([plan(&long), plan("# Short\n**one** step"), Reply::says("Begun.")]);
    let mut terminal = Terminal::chat(&world, &["--permission-mode", "auto"], 80).await;
    terminal.press("/plan paint it\r").await;

    let shown = read_dialog(&mut terminal, "4 Reject").await;
    assert_has(&shown, &["\n> /plan paint it\n", &long.replace('-', "•")]);
    terminal.press("4\ttoo long\r").await;
    read_dialog(&mut terminal, "┃ Short\n┃ one step").await;
    assert_has(&world.model.last_request().tool_results()[0].text, &["too long"]);
    terminal.press("1\r").await;
    assert_has(&terminal.until_shown("Begun.").await, &["The mode is now auto."]);
}

#[tokio::test]
async fn a_plans_table_is_laid_out_and_the_plan_stays_once_it_is_approved() {
    let world = World::start().await;
    world.model.script([plan("| Wall | Coats |\n|---|---|\n| north | 2 |"), Reply::says("Begun.")]);
    let mut terminal = Terminal::chat(&world, &["/plan go"], 80).await;
    read_dialog(&mut terminal, "┃ north  2").await;
    terminal.press("1\r").await;
    assert_has(&terminal.until_shown("Begun.").await, &["\nWall   Coats\n", "\nnorth  2\n"]);
}

#[tokio::test]
async fn the_editor_gets_the_keyboard_and_its_plan_is_approved() {
    let mut world = World::start().await;
    let editor = world.write("editor", r#"echo "Editing $1"; read line; echo "$line" >> "$2""#);
    world.env.insert("VISUAL".into(), format!("sh {} gladly", editor.display()));
    world.env.insert("EDITOR".into(), "false".into());
    world.model.script([plan("Paint.\n"), write("a"), Reply::says("Painted.")]);
    let mut terminal = Terminal::chat(&world, &["go", "--permission-mode", "plan"], 80).await;

    read_dialog(&mut terminal, "3 Edit it first").await;
    terminal.press("3\r").await;
    terminal.until_shown("Editing gladly").await;
    terminal.press("In blue.\r").await;
    read_dialog(&mut terminal, "your edited plan?\n┃ Paint.\n┃ In blue.").await;
    terminal.press("2\r").await;
    terminal.until_shown("Painted.").await;
    assert_has(&world.model.last_request().tool_results()[0].text, &["Paint.\nIn blue."]);
    assert_eq!(only_session(&world).await["permissionMode"], "acceptEdits");
}

#[tokio::test]
async fn an_editor_that_fails_leaves_the_plan_waiting() {
    let mut world = World::start().await;
    world.env.insert("EDITOR".into(), "false".into());
    world.model.script([plan("Paint.")]);
    let mut terminal = Terminal::chat(&world, &["/plan go"], 80).await;

    read_dialog(&mut terminal, "3 Edit it first").await;
    terminal.press("3\r").await;
    assert_has(&terminal.until_shown("`false` failed").await, &["Carry out this plan?"]);
    assert_eq!(only_session(&world).await["status"], "waiting");
}

#[tokio::test]
async fn shift_tab_returns_to_the_mode_of_the_launch() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &["--dangerously-skip-permissions"], 80).await;
    for mode in ["default", "acceptEdits", "plan", "bypassPermissions"] {
        terminal.press(SHIFT_TAB).await;
        until_mode(&mut terminal, mode).await;
    }
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));
    terminal.press("/plan\r").await;
    until_mode(&mut terminal, "plan").await;
}

#[tokio::test]
async fn flags_stay_with_a_session_that_the_chat_resumes() {
    let world = World::start().await;
    let session = world.session().await;
    let settings = r#"{"permissions": {"deny": ["Edit(a)"]}}"#;
    let args = ["-c", "--sandbox", "--add-dir", "../home", "--settings", settings];
    Terminal::chat(&world, &args, 80).await;

    let config = world.claudectl(&["config", "--session", &session.id]).await;
    let parts = ["sandbox.enabled = true", "additionalDirectories = \"/tmp", "deny = \"Edit(a)\""];
    assert_has(config.success(), &parts);
}

#[tokio::test]
async fn a_turn_that_is_paused_over_its_settings_says_how_to_go_on() {
    let mut world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Lost").hold(&gate), Reply::says("Back.")]);
    world.session().await.prompt("go").await;
    gate.reached().await;
    world.stop_daemon().await;
    world.write(SETTINGS, "{");
    world.start_daemon().await;

    let mut terminal = Terminal::chat(&world, &["attach"], 80).await;
    terminal.until_shown("mend the settings file, then Enter continues").await;
    world.write(SETTINGS, "{}");
    terminal.press("\r").await;
    terminal.until_shown("Back.").await;
}

#[tokio::test]
async fn a_host_is_asked_for_with_its_command_and_its_refusal_is_shown() {
    let Some(world) = crate::sandbox::world().await else { return };
    let (port, fetch) = crate::sandbox::server(&world).await;
    world.model.script([Reply::calls("Bash", json!({ "command": fetch })), Reply::says("Shut.")]);
    let mut terminal = Terminal::chat(&world, &["go", "--sandbox"], 120).await;

    let shown = read_dialog(&mut terminal, "Always allow WebFetch(domain:localhost)").await;
    let parts = [&*format!("Allow a connection to localhost:{port}?"), &format!("$ {fetch}")];
    assert_has(&shown, &parts);
    assert_has(world.claudectl(&["approvals"]).await.success(), &parts);
    terminal.press("3\r").await;
    let refused = format!("Refused a connection to localhost:{port}: the user denied it");
    assert_has(&terminal.until_shown("Shut.").await, &[&refused, &format!("Bash {fetch}")]);
}
