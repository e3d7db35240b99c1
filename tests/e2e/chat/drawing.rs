//! What reaches the terminal: whole screens, colours, signals to the user, and hostile text.

use super::terminal::Terminal;
use super::{CTRL_D, DOWN, read_dialog};
use crate::chat_rpc::write_user_file;
use crate::history::bash;
use crate::support::*;

const HOSTILE: &str = "\x1b]0;pwned\x07\x1b[2J\x1b]52;c;cHduZWQ=\x1b\\\u{9b}31m\u{202e}";

/// Without the first line, which names a temporary directory, and without what follows the model.
fn snapshot(text: &str) -> String {
    let (_, rest) = text.split_once("\n\n").unwrap();
    rest.split_inclusive("opus-5-6").next().unwrap().to_owned()
}

fn written(terminal: &Terminal) -> String {
    String::from_utf8_lossy(&terminal.written).into_owned()
}

#[tokio::test]
async fn a_whole_turn_at_forty_columns() {
    let world = World::start().await;
    world.write("calc.py", "def div(a, b):\n    return a / b\n");
    world.write("試す", "echo 失敗; exit 1");
    let edit =
        json!({ "file_path": "calc.py", "old_string": "a / b", "new_string": "a / b if b else 0" });
    let answer = "## 結果 🎉\n| Test | State |\n|---|--:|\n| 割り算 | `ok` |\n\n```py\nprint(div(1, 0))\n```";
    world.model.script([
        Reply::calls("Read", json!({ "file_path": "calc.py" })),
        Reply::calls("Edit", edit),
        bash("sh 試す"),
        Reply::says(answer),
    ]);
    let args = ["直して 👩‍💻", "--allowedTools", "Bash,Edit", "--model", "opus"];
    let mut terminal = Terminal::chat(&world, &args, 40).await;
    terminal.until_idle("╰─").await;
    terminal.press("a draft that is longer than one row 日本語").await;
    let shown = terminal.until_shown("日本語").await;
    let expected = "\
> 直して 👩‍💻

  ok   Read calc.py  2 lines
  ok   Edit calc.py  +1 -1
     1 │  def div(a, b):
     2 │ -    return a / b
     2 │ +    return a / b if b else 0
  FAIL Bash sh 試す  exit 1
       │ 失敗

結果 🎉
Test    State
──────  ─────
割り算     ok

╭─ py
print(div(1, 0))
╰─

────────────────────────────────────────
> a draft that is longer than one row
  日本語
────────────────────────────────────────
  default · opus-5-6";
    assert_eq!(snapshot(&shown), expected);
}

#[tokio::test]
async fn a_resize_draws_the_box_anew_and_loses_no_line() {
    let mut world = World::start().await;
    // Like xterm, the emulator cuts rows off when it gets narrower.
    world.env.insert("XTERM_VERSION".into(), "XTerm(400)".into());
    world.model.script([Reply::says("The last line.")]);
    let mut terminal = Terminal::chat(&world, &["hi", "--model", "opus"], 80).await;
    terminal.until_idle("The last line.").await;
    terminal.press("a draft that needs two rows in a narrow window").await;
    terminal.until_shown("narrow window").await;

    for (columns, draft) in [
        (40, "> a draft that needs two rows in a\n  narrow window"),
        (100, "> a draft that needs two rows in a narrow window"),
    ] {
        terminal.resize(24, columns);
        let rule = "─".repeat(columns.into());
        let expected =
            format!("> hi\n\nThe last line.\n\n{rule}\n{draft}\n{rule}\n  default · opus-5-6");
        terminal.until(&expected, |text| snapshot(text) == expected).await;
    }
    for (rows, columns, mark) in [(2, 4, "Å"), (5, 7, "Ø"), (24, 60, "Ç")] {
        terminal.resize(rows, columns);
        terminal.until_written("\x1b[?2026l").await;
        terminal.press(&format!("\x1bp\x03\x12x\x03\x15{mark}")).await;
        terminal.until_written(mark).await;
    }
    terminal.until_shown("─\n> Ç\n─").await;
}

#[tokio::test]
async fn no_text_of_a_model_tool_file_or_status_line_acts_on_the_terminal() {
    let world = World::start().await;
    world.write("hostile", HOSTILE);
    world.write(&format!("odd{HOSTILE}").replace('\\', ""), "");
    let status_line =
        json!({ "statusLine": { "command": "printf '\\033[32mgreen\\033[0m '; cat hostile" } });
    write_user_file(&world, "settings.json", status_line.to_string());
    let text =
        format!("{HOSTILE}\n| a |\n|---|\n| {HOSTILE} |\n\n```sh{HOSTILE}\necho '{HOSTILE}'\n```");
    world.model.script([
        Reply::new().thinking(HOSTILE).text(text).call("Read", json!({ "file_path": "hostile" })),
        bash(&format!("cat hostile; exit 1 # {HOSTILE}")),
        Reply::calls("Write", json!({ "file_path": "new.sh", "content": HOSTILE })),
        Reply::says("Done."),
    ]);
    let mut terminal = Terminal::chat(&world, &[HOSTILE, "--allowedTools", "Bash"], 120).await;
    // With the focus, no wait is long enough for the bell.
    terminal.press("\x1b[I").await;
    let asked = read_dialog(&mut terminal, "Allow once").await;
    assert!(asked.contains(r"+\u{1b}]0;pwned\u{7}"), "{asked}");
    terminal.press("1\r").await;
    terminal.until_idle("Done.").await;
    terminal.until_shown("  green ").await;
    terminal.press("@odd\t").await;
    terminal.until_shown("> @odd\\u{1b}").await;
    terminal.press("\x0f").await;
    terminal.until("the pager", |text| text.contains("Done.") && text.contains("q closes")).await;

    let written = written(&terminal);
    for acting in ["\x1b]0;", "\x07", "\x1b[2J", "\x1b]52", "\u{9b}", "\u{202e}"] {
        assert!(!written.contains(acting), "{acting:?} was written");
    }
    assert!(written.contains("\x1b[38;5;2mgreen"));
}

#[tokio::test]
async fn a_theme_colours_code_and_is_saved_and_no_color_wins() {
    let mut world = World::start().await;
    world.model.respond_with(|_| Reply::says("```rust\nlet n = 42;\n```\nShown."));
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_idle("Shown.").await;
    assert!(written(&terminal).contains("\x1b[38;5;215m42"));
    terminal.press(&format!("/theme\r{DOWN}{DOWN}\r{CTRL_D}")).await;
    terminal.exit().await;

    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_shown("Shown.").await;
    assert!(written(&terminal).contains("\x1b[38;5;166m42"));

    world.env.insert("NO_COLOR".into(), "1".into());
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_shown("Shown.").await;
    assert!(!written(&terminal).contains("8;5;"));
}

#[tokio::test]
async fn plain_mode_says_each_thing_once_and_draws_no_lines() {
    let mut world = World::start().await;
    world.env.insert("CLAUDE_AX_SCREEN_READER".into(), "1".into());
    world.model.script([
        bash("touch made; echo oh; exit 1"),
        Reply::new().thinking("Hm.").text("It failed."),
    ]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    read_dialog(&mut terminal, "number, then Enter").await;
    terminal.press("1\r").await;
    let shown = terminal
        .until("the end", |text| {
            text.ends_with("It failed.\n\nready\n\n>") || text.ends_with("It failed.\n\nready\n>")
        })
        .await;

    let written = written(&terminal);
    assert_eq!(
        ["Allow Bash?", "Deny"].map(|said| written.matches(said).count()),
        [1, 1],
        "{shown}"
    );
    assert!(shown.contains("\nat: 1 Allow once\n"), "{shown}");
    assert!(!written.contains(|character| ('─'..='╿').contains(&character)), "{shown}");
    assert!(shown.contains("mode default, model claude-") && world.project.join("made").exists());
}

#[tokio::test]
async fn only_an_unfocused_terminal_gets_the_bell_and_the_title_says_why() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([bash("touch one"), Reply::says("Made.").hold(&gate)]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("\x1b[Imake it\r").await;
    read_dialog(&mut terminal, "Allow once").await;
    assert!(written(&terminal).contains("\x1b]2;Needs you: make it\x1b\\"));
    terminal.press("1\r\x1b[Ox").await;
    terminal.until_shown("> x").await;
    assert!(!terminal.written.contains(&0x07));

    gate.release();
    terminal.until_written("\x07").await;
    terminal.press(&format!("\x15{CTRL_D}")).await;
    terminal.exit().await;
    let written = written(&terminal);
    assert!(
        written.contains("\x1b]2;Done: make it\x1b\\\x07") && written.matches('\x07').count() == 1
    );
    assert!(written.contains("\x1b[23;2t") && written.contains("\x1b[?1004l"));
}

#[tokio::test]
async fn the_status_line_follows_the_session() {
    let world = World::start().await;
    let command = r#"grep -o '"used_percentage":[a-z0-9]*' ; echo second row"#;
    write_user_file(
        &world,
        "settings.json",
        json!({ "statusLine": { "command": command, "padding": 1 } }).to_string(),
    );
    world.model.script([Reply::says("Hello.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.until_shown("─\n   \"used_percentage\":null\n   second row\n  default").await;
    terminal.press("hi\r").await;
    terminal.until_shown("\"used_percentage\":0\n").await;
}

#[tokio::test]
async fn the_buddy_is_named_once_and_can_be_muted() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::new().hold(&gate).text("**Pip**\x1b[2J")]);
    let has_buddy =
        |text: &str| text.lines().any(|line| line.starts_with("───") && line.ends_with(" ──"));
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    assert!(!has_buddy(&terminal.text()));
    terminal.press("/buddy\r").await;
    gate.reached().await;
    terminal.press("/cost\r").await;
    terminal.until_shown("This session: $").await;
    gate.release();
    terminal.until("it to hatch", |text| text.contains("  Pip the ") && has_buddy(text)).await;

    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.until("the buddy", has_buddy).await;
    terminal.press("/buddy mute\r").await;
    terminal.until("it to go", |text| text.contains("Pip is muted") && !has_buddy(text)).await;
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn the_keys_the_checks_and_a_copy_of_the_reply_are_a_command_away() {
    let world = World::start().await;
    world.model.script([Reply::says("Copy me.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_idle("Copy me.").await;
    terminal.press("?").await;
    terminal.until_shown("Ctrl+O        page all output").await;
    terminal.press("/help\r").await;
    let listed = terminal.until_shown("? in an empty box lists the keys.").await;
    assert!(
        listed.contains("\n  /cost  Show") && listed.contains("\n  /theme [name]  "),
        "{listed}"
    );
    terminal.press("/doctor\r").await;
    terminal.until_shown("ok   database").await;
    terminal.press("/copy\r").await;
    terminal.until_shown("sent to the terminal's clipboard").await;
    assert!(written(&terminal).contains("\x1b]52;c;Q29weSBtZS4=\x1b\\"));
    terminal.press("/new\r").await;
    terminal.until("a second chat", |text| text.matches("claudectl 0.").count() == 2).await;
}

#[tokio::test]
async fn each_signal_restores_the_terminal_also_from_the_pager() {
    let world = World::start().await;
    let session = world.session().await;
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP] {
        let mut terminal = Terminal::chat(&world, &["attach", &session.id], 80).await;
        terminal.press("\x0f").await;
        terminal.until_shown("q closes").await;
        assert!(!terminal.echoes());
        terminal.signal(signal);
        terminal.exit().await;
        assert!(terminal.text().contains("Come back"), "{}", terminal.text());
    }
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_panic_restores_the_terminal() {
    let world = World::start().await;
    let bindings =
        json!({ "bindings": [{ "context": "Global", "bindings": { "ctrl+q": "debug:panic" } }] });
    write_user_file(&world, "keybindings.json", bindings.to_string());
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("\x11").await;
    assert_eq!(terminal.exit().await.code(), Some(101));
    assert!(terminal.text().contains("a key asked for it"));
}
