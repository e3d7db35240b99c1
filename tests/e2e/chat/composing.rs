//! The prompt box.

use base64::Engine as _;

use super::terminal::Terminal;
use super::{CTRL_C, CTRL_D, DOWN, ESC, UP, only_session, paste};
use crate::chat_rpc::write_user_file;
use crate::history::png;
use crate::support::*;

fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("line {number}\n")).collect()
}

#[tokio::test]
async fn a_long_paste_is_folded_kept_with_the_draft_and_sent_whole() {
    let world = World::start().await;
    world.model.script([Reply::says("Read.")]);
    let pasted = format!("!touch made\n{}", numbered(59));
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("{}\x7f{} is it", paste(&numbered(20)), paste(&pasted))).await;
    terminal.until_shown("> [Pasted #2, 60 lines] is it\n").await;
    terminal.hang_up().await;

    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.until_shown("> [Pasted #2, 60 lines] is it\n").await;
    terminal.press("\r").await;
    terminal.until_shown("Read.").await;
    assert!(world.model.last_request().last_user_text().ends_with(&format!("{pasted} is it")));
    assert!(!world.project.join("made").exists());
    terminal.press("next").await;
    terminal.until_shown("> next").await;
    terminal.hang_up().await;

    assert!(!Terminal::chat(&world, &[], 80).await.text().contains("is it"));
    Terminal::chat(&world, &["-c"], 80).await.until_shown("─\n> next\n─").await;
}

#[tokio::test]
async fn a_dropped_file_and_the_clipboard_become_images_that_survive_taking_back() {
    let mut world = World::start().await;
    let shot = world.write("my shot.png", png());
    world.write_program("bin/wl-paste", &format!("cat '{}'", shot.display())).await;
    world.env.insert("PATH".into(), format!("{}/bin:/usr/bin:/bin", world.project.display()));
    let gate = Gate::new();
    world.model.script([Reply::says("Busy").hold(&gate), Reply::says("Two squares.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_shown("Busy").await;

    terminal.press(&format!("see {}\x16", paste(&format!("'{}'", shot.display())))).await;
    terminal.until_shown("> see [Image #1][Image #2]").await;
    let waits = |text: &str| text.contains("after this turn: see") && !text.contains("sending");
    terminal.press("\t").await;
    terminal.until("it to wait", waits).await;
    terminal.press(UP).await;
    terminal.until_shown("> see [Image #1][Image #2]\n─").await;
    terminal.until_gone("after this turn").await;
    terminal.press("\t").await;
    terminal.until("it to wait again", waits).await;
    gate.release();
    terminal.until_shown("Two squares.").await;
    let images = world.model.last_request().blocks_of_type("image");
    let data = base64::prelude::BASE64_STANDARD.encode(png());
    assert_eq!(
        images.iter().map(|image| &image["source"]["data"]).collect::<Vec<_>>(),
        [&data, &data]
    );
}

#[tokio::test]
async fn a_mention_is_completed_and_its_file_attached() {
    let world = World::start().await;
    world.write("src/net/client.rs", "the client");
    world.write("docs/my notes.md", "the notes");
    world.model.script([Reply::says("Compared.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;

    terminal.press("compare @snclr").await;
    terminal.until_shown("› src/net/client.rs").await;
    terminal.press("\rwith @notes\t").await;
    terminal.until_shown("> compare @src/net/client.rs with @\"docs/my notes.md\"").await;
    terminal.press("\r").await;
    terminal.until_shown("Compared.").await;
    let told = world.model.last_request().all_text();
    assert!(told.contains("the client") && told.contains("the notes"), "{told}");
}

#[tokio::test]
async fn history_outlives_the_chat_and_is_searched() {
    let world = World::start().await;
    world.model.respond_with(|request| Reply::says(format!("Reply {}.", request.messages().len())));
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("paint the fence\r").await;
    terminal.until_idle("Reply 1.").await;
    terminal.press("/cost\rwash the car\r").await;
    terminal.until_shown("Reply 3.").await;
    terminal.press(CTRL_D).await;
    terminal.exit().await;

    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("\x12").await;
    terminal.until_shown("search:\n› wash the car\n").await;
    // Enter must wait for the matches, and not take what is listed.
    world.signal_daemon(Signal::STOP);
    terminal.press("FENCE\r").await;
    terminal.until_shown("search: FENCE\n").await;
    world.signal_daemon(Signal::CONT);
    terminal.until_shown("> paint the fence").await;
    terminal.press(&format!("{UP}{UP}{UP}{DOWN}")).await;
    terminal.until_shown("> /cost\n").await;
}

#[tokio::test]
async fn a_shell_command_shows_its_output_and_makes_no_request() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("!echo $((6 * 7)); touch made").await;
    terminal.until_shown("Enter runs it in the shell").await;
    terminal.press("\r").await;
    terminal.until_shown("  ok   Bash echo $((6 * 7)); touch made\n       │ 42\n").await;
    assert!(world.project.join("made").exists() && world.model.requests().is_empty());
}

#[tokio::test]
async fn the_editor_and_the_stash_keep_what_was_typed() {
    let mut world = World::start().await;
    world.env.insert("EDITOR".into(), r"sed -i 's/rough/polished/; s/^/\xef\xbb\xbf/'".into());
    world.model.script([Reply::says("Quick answer.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;

    terminal.press("a rough draft\x07").await;
    terminal.until_shown("> a polished draft\n").await;
    terminal.press("\x13").await;
    terminal.until_shown("stashed: a polished draft").await;
    terminal.press("quick question\r").await;
    let shown = terminal.until_shown("Quick answer.").await;
    assert!(shown.contains("─\n> a polished draft\n─"), "{shown}");
    terminal.press(&format!("{CTRL_C}{UP}\x17\x17\x1f")).await;
    terminal.until_shown("─\n> a polished\n─").await;
}

#[tokio::test]
async fn vim_mode_edits_and_is_saved_beside_the_other_settings() {
    let world = World::start().await;
    write_user_file(&world, "settings.json", "{\n  // Mine.\n  \"model\": \"opus\"\n}\n");
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("/vim\rfix the old test{ESC}")).await;
    terminal.until_shown("NORMAL").await;
    terminal.press("bbcwnew").await;
    terminal
        .until("the change", |text| text.contains("> fix the new test") && text.contains("INSERT"))
        .await;
    terminal.press(&format!("{ESC}0D{CTRL_D}")).await;
    terminal.exit().await;

    let saved = std::fs::read_to_string(world.home.join(".claude/settings.json")).unwrap();
    assert!(saved.contains("// Mine.") && saved.contains(r#""editorMode": "vim""#), "{saved}");
    Terminal::chat(&world, &[], 80).await.until_shown("default · INSERT · opus").await;
}

#[tokio::test]
async fn keybindings_rebind_unbind_chord_and_name_what_is_wrong() {
    let world = World::start().await;
    let bindings = "\u{feff}{\"bindings\": [ // Mine.\r\n{\"context\": \"Chat\", \"bindings\": {\r\n\
        \"enter\": \"chat:newline\", \"Ctrl+K ctrl+S\": \"chat:submit\", \"ctrl+u\": null,\r\n\
        \"meta+c\": \"command:cost\", \"ctrl+d\": \"chat:stash\", \"f2\": \"chat:dance\",}}]}";
    write_user_file(&world, "keybindings.json", bindings);
    world.model.script([Reply::says("Both lines.")]);
    let mut terminal = Terminal::chat(&world, &[], 120).await;
    terminal
        .until_shown(
            "keybindings.json: Chat, `ctrl+d`: this key can't be bound anew; `claudectl keys`",
        )
        .await;

    terminal.press("one\rtwo\x15").await;
    terminal.until_shown("Ctrl+K Ctrl+S sends").await;
    terminal.press("\x0b\x13").await;
    terminal.until_shown("Both lines.").await;
    assert!(world.model.last_request().last_user_text().ends_with("one\ntwo"));
    terminal.press("\x1bc").await;
    terminal.until_shown("This session: $").await;

    let listed = world.claudectl(&["keys"]).await;
    assert!(
        listed.stdout.contains("command:cost") && listed.stderr.contains("no action `chat:dance`")
    );
    std::fs::remove_file(world.home.join(".claude/keybindings.json")).unwrap();
    terminal.press("/rename Mine\r").await;
    wait_until("the title", async || only_session(&world).await["title"] == "Mine").await;
}

#[tokio::test]
async fn an_agents_initial_prompt_is_sent_once_when_the_chat_opens() {
    let world = World::start().await;
    world.model.script([Reply::says("Briefed.")]);
    let agents =
        json!({ "boss": { "prompt": "Be the boss.", "initialPrompt": "Read the brief." } })
            .to_string();
    let mut terminal = Terminal::chat(&world, &["--agent", "boss", "--agents", &agents], 80).await;
    terminal.until_shown("> Read the brief.\n\nBriefed.").await;
    assert_eq!(world.model.last_request().all_text().matches("Read the brief.").count(), 1);
}

#[tokio::test]
async fn files_are_dropped_as_each_terminal_names_them() {
    let world = World::start().await;
    world.write("größe (1).png", png());
    let folder = world.project.display();
    let mut terminal = Terminal::chat(&world, &[], 200).await;
    for text in [
        format!("{folder}/größe (1).png"),
        format!(r"{folder}/größe\ \(1\).png '{folder}/größe (1).png' "),
        format!("file://{folder}/gr%C3%B6%C3%9Fe%20(1).png\r\n"),
        format!("'{folder}/größe (1).png' #2"),
    ] {
        terminal.press(&paste(&text)).await;
    }
    let images = "[Image #1][Image #2][Image #3][Image #4]";
    terminal.until_shown(&format!("> {images}'{folder}/größe (1).png' #2\n")).await;
}
