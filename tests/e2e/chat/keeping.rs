//! What was typed or shown keeps its place and its meaning.

use super::terminal::Terminal;
use super::{CTRL_C, CTRL_D, DOWN, UP, paste, read_dialog};
use crate::history::{bash, png};
use crate::support::*;

const UNFOLD: &str = "\x18\x0f";

fn folded_paste(first_line: &str) -> String {
    paste(&format!("{first_line}\n{}end", "more\n".repeat(8)))
}

#[tokio::test]
async fn a_command_that_runs_at_once_leaves_the_streaming_reply_whole() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::new().text("First half").hold(&gate).more(", second half.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_shown("First half").await;
    terminal.press("/cost\r").await;
    terminal.until_shown("This session: $").await;
    gate.release();

    let shown = terminal.until_shown("First half, second half.").await;
    assert!(!shown.contains("dropped") && shown.matches("First half").count() == 1, "{shown}");
}

#[tokio::test]
async fn a_paste_from_the_history_is_no_shell_command() {
    let world = World::start().await;
    world.model.script(["Once.", "Twice."].map(Reply::says));
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("{}\r", folded_paste("!touch made"))).await;
    terminal.until_idle("Once.").await;
    terminal.press(&format!("{UP}\r")).await;
    terminal.until_shown("Twice.").await;
    terminal.press(CTRL_D).await;
    terminal.exit().await;

    let stored = world.connect().await.call("history/list", json!({ "cwd": world.project })).await;
    assert_eq!(stored["prompts"], json!([format!(" !touch made\n{}end", "more\n".repeat(8))]));
    assert!(!world.project.join("made").exists());
}

#[tokio::test]
async fn another_clients_prompt_that_is_taken_back_is_no_shell_command() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Busy").hold(&gate)]);
    let mut session = world.session().await;
    session.prompt("go").await;
    session.prompt("!touch made").await;
    let mut terminal = Terminal::chat(&world, &["attach", &session.id], 80).await;
    terminal.until_shown("after this turn: !touch made").await;

    terminal.press(UP).await;
    let shown = terminal.until_shown("─\n>  !touch made\n─").await;
    assert!(!shown.contains("in the shell"), "{shown}");
}

#[tokio::test]
async fn the_history_loses_neither_a_draft_nor_an_edit() {
    let world = World::start().await;
    world.model.script([Reply::says("Done.")]);
    let mut terminal = Terminal::chat(&world, &["earlier"], 80).await;
    terminal.until_shown("Done.").await;
    terminal.press(&format!("my draft{UP}")).await;
    terminal.until_shown("─\n> earlier\n─").await;
    terminal.hang_up().await;

    let mut terminal = Terminal::chat(&world, &["-c"], 80).await;
    terminal.until_shown("─\n> my draft\n─").await;
    terminal.press(&format!("{CTRL_C}other{UP} edited{DOWN}!")).await;
    terminal.until_shown("─\n> my draft edited!\n─").await;
    terminal.press(UP).await;
    terminal.until_shown("─\n> other\n─").await;
}

#[tokio::test]
async fn a_cleared_draft_comes_back_with_its_image() {
    let world = World::start().await;
    world.model.script([Reply::says("A square.")]);
    let shot = world.write("shot.png", png());
    let mut terminal = Terminal::chat(&world, &[], 80).await;

    terminal.press(&format!("see {}{CTRL_C}{UP}\r", paste(shot.to_str().unwrap()))).await;
    terminal.until_shown("A square.").await;
    assert_eq!(world.model.last_request().blocks_of_type("image").len(), 1);
}

#[tokio::test]
async fn ctrl_d_deletes_in_a_note_and_leaving_keeps_its_words() {
    let world = World::start().await;
    world.model.script([bash("touch made")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    read_dialog(&mut terminal, "Allow once").await;
    terminal.press(&format!("\tuse makx\x02{CTRL_D}e")).await;
    terminal.until_shown("use make\n").await;
    terminal.hang_up().await;

    Terminal::chat(&world, &["-c"], 80).await.until_shown("─\n> use make\n─").await;
}

#[tokio::test]
async fn a_chat_stays_usable_if_another_is_asked_for_while_the_daemon_is_away() {
    let mut world = World::start().await;
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    world.stop_daemon().await;
    terminal.until_shown("the daemon was stopped").await;

    terminal.press("/new\r").await;
    terminal.until_shown("that needs the daemon").await;
    terminal.press(&format!("/resume abc\r{}{CTRL_C}{CTRL_C}", folded_paste("long work"))).await;
    assert!(terminal.exit().await.success());
    let shown = terminal.text();
    assert!(shown.contains("may not have been saved:\nlong work\nmore\n"), "{shown}");
}

#[tokio::test]
async fn editing_keys_take_a_pastes_label_whole() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    let paste = folded_paste("text");
    terminal.press(&format!("{paste}\x01\x06 a {paste}\x17b")).await;
    terminal.until_shown("─\n> [Pasted #1, 10 lines] a b\n─").await;
    terminal.press(&format!("\x01{CTRL_D}c")).await;
    terminal.until_shown("─\n> c a b\n─").await;
}

#[tokio::test]
async fn the_list_of_keys_is_paged_and_not_clipped_at_forty_columns() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &[], 40).await;
    terminal.press("?").await;
    let first = terminal.until_shown("? for more").await;
    terminal.press("?").await;
    let second = terminal.until_shown("leave; work goes on").await;
    let both = first + &second;
    assert!(!both.contains('…') && !second.contains("? for more"), "{both}");
    for listed in
        ["mention a file", "fast mode", "edit in $EDITOR", "unfold a paste", "stash the draft"]
    {
        assert!(both.contains(listed), "{listed} is not in {both}");
    }
    terminal.press("?").await;
    terminal.until_shown("─\n> ?\n─").await;
}

#[tokio::test]
async fn leaving_with_ctrl_c_keeps_the_draft_and_clearing_it_does_not() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("see {}{CTRL_C}{CTRL_C}", folded_paste("text"))).await;
    assert!(terminal.exit().await.success());

    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.until_shown("─\n> see [Pasted #1, 10 lines]\n─").await;
    terminal.press(&format!("{CTRL_C}{CTRL_D}")).await;
    terminal.exit().await;
    Terminal::chat(&world, &[], 80).await.until_shown("─\n>\n─").await;
}

#[tokio::test]
async fn the_stash_outlives_a_killed_client_and_comes_back_only_once() {
    let world = World::start().await;
    world.model.script([Reply::says("Quick answer.")]);
    let mut client = world.connect().await;
    let mut stored = async |place: Value| {
        client.call("draft/get", json!({ "place": place })).await["text"].take()
    };
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("later {}\x13first", folded_paste("text"))).await;
    wait_until("the draft", async || {
        stored(json!({ "directory": world.project })).await == "first"
    })
    .await;
    terminal.signal(Signal::KILL);

    let mut terminal = Terminal::chat(&world, &[], 80).await;
    let shown = terminal.until_shown("─\n> first\n─").await;
    assert!(shown.contains("stashed: later [Pasted #1, 10 lines]"), "{shown}");
    terminal.press("\r").await;
    terminal.until_shown("Quick answer.").await;
    terminal.press(UNFOLD).await;
    terminal.until_shown("  more\n  end\n─").await;
    terminal.hang_up().await;
    assert_eq!(stored(json!({ "directoryStash": world.project })).await, "");
    assert!(!Terminal::chat(&world, &["-c"], 80).await.text().contains("stashed"));
}

#[tokio::test]
async fn a_paste_unfolds_and_the_editor_gets_it_whole() {
    let mut world = World::start().await;
    world.env.insert("EDITOR".into(), "sed -i s/rough/smooth/".into());
    world.model.script([Reply::says("Read.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&folded_paste("!rough")).await;
    terminal.until_shown("Ctrl+X Ctrl+O unfolds the paste").await;
    terminal.press(UNFOLD).await;
    terminal.until_shown("  more\n  end\n─").await;
    terminal.press(&format!("\x1f {}", folded_paste("kept"))).await;
    terminal.until_shown("> [Pasted #1, 10 lines] [Pasted #2, 10 lines]\n").await;

    terminal.press("\x07").await;
    terminal.until_shown("  end [Pasted #2, 10 lines]\n").await;
    terminal.press("\r").await;
    terminal.until_shown("Read.").await;
    let rest = "more\n".repeat(8) + "end";
    assert!(
        world
            .model
            .last_request()
            .last_user_text()
            .ends_with(&format!("!smooth\n{rest} kept\n{rest}"))
    );
}

#[tokio::test]
async fn up_down_and_vim_keys_stay_out_of_a_label() {
    let world = World::start().await;
    let paste = folded_paste("text");
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&format!("/vim\r{paste}\nunder{UP}a {DOWN}")).await;
    terminal.until_shown("> a [Pasted #1, 10 lines]\n  under\n").await;
    terminal.press("\x1bggw~0f#rx0wwi!").await;
    terminal.until_shown("> a [Pasted #1, 10 lines]\n  !under\n").await;
    terminal.press("\x1bggllx").await;
    terminal.until_shown("> a\n  !under\n─").await;
}

#[tokio::test]
async fn a_draft_outlasts_another_chat_that_starts_a_session_in_its_directory() {
    let world = World::start().await;
    world.model.script([Reply::says("Hello.")]);
    let mut client = world.connect().await;
    let place = json!({ "place": { "directory": world.project } });
    let mut stored = async || client.call("draft/get", place.clone()).await;
    let mut other = Terminal::chat(&world, &[], 80).await;
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press(&folded_paste("mine")).await;
    wait_until("the draft", async || stored().await["text"] != "").await;
    let draft = stored().await;

    other.press("hi\r").await;
    wait_until("it to be displaced", async || stored().await["text"] == "").await;
    other.until_idle("Hello.").await;
    other.hang_up().await;
    terminal.hang_up().await;
    assert_eq!(stored().await, draft);
}

#[tokio::test]
async fn a_sessions_draft_follows_whoever_typed_last_also_across_a_restart() {
    let world = World::start().await;
    world.model.script([Reply::says("Read.")]);
    let session = world.session().await;
    let mut one = Terminal::chat(&world, &["attach", &session.id], 80).await;
    let mut other = Terminal::chat(&world, &["attach", &session.id], 80).await;
    one.press(&format!("see {}", folded_paste("mine"))).await;
    other.until_shown("─\n> see [Pasted #1, 10 lines]\n─").await;

    world.claudectl(&["daemon", "restart"]).await.success();
    other.press(" too").await;
    one.until_shown("─\n> see [Pasted #1, 10 lines] too\n─").await;

    other.press("\r").await;
    one.until_shown("─\n>\n─").await;
    one.until_shown("Read.").await;
    let sent = format!("see mine\n{}end too", "more\n".repeat(8));
    assert!(world.model.last_request().last_user_text().ends_with(&sent));
}

#[tokio::test]
async fn a_prompt_that_is_taken_back_on_the_way_out_stays_as_the_draft() {
    let world = World::start().await;
    world.model.script([Reply::says("Busy").stall()]);
    let mut session = world.session().await;
    session.prompt("go").await;
    session.prompt("on second thought").await;
    let mut terminal = Terminal::chat(&world, &["attach", &session.id], 80).await;
    terminal.until_shown("after this turn: on second thought").await;

    world.signal_daemon(Signal::STOP);
    terminal.press(&format!("{UP}{CTRL_C}")).await;
    terminal.until_shown("again leaves").await;
    terminal.press(CTRL_D).await;
    world.signal_daemon(Signal::CONT);
    terminal.exit().await;
    let place = json!({ "place": { "session": session.id } });
    assert_eq!(session.client.call("draft/get", place).await["text"], "on second thought");
}

#[tokio::test]
async fn a_note_whose_approval_has_gone_is_words_and_no_command() {
    let world = World::start().await;
    world.model.script([bash("touch made"), Reply::says("Left out.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    read_dialog(&mut terminal, "Allow once").await;
    terminal.press("\t!touch other").await;
    terminal.until_shown("note: !touch other").await;
    let waiting = world.claudectl(&["approvals", "--json"]).await.json();
    world.claudectl(&["deny", waiting[0]["approvalId"].as_str().unwrap()]).await.success();
    terminal.until_shown("─\n>  !touch other\n─").await;
}
