//! The chat, as a user at a terminal sees it.

mod composing;
mod drawing;
mod failures;
mod keeping;
mod paging;
mod recalling;
mod steering;
mod tailoring;
mod tasks;
pub(crate) mod terminal;

use std::time::Duration;

use self::terminal::Terminal;
use crate::history::bash;
use crate::support::*;

const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const ESC: &str = "\x1b";
pub(crate) const SHIFT_TAB: &str = "\x1b[Z";
const CTRL_C: &str = "\x03";
pub(crate) const CTRL_D: &str = "\x04";
pub(crate) const CTRL_Y: &str = "\x19";

/// Waits for a dialog, and then out the fixed time in which it takes no keys.
pub(crate) async fn read_dialog(terminal: &mut Terminal, text: &str) -> String {
    let shown = terminal.until_shown(text).await;
    tokio::time::sleep(Duration::from_millis(410)).await;
    shown
}

/// Unlike [`Terminal::until_idle`], it does not wait out a message that the footer shows for a while.
/// That message hides whether the turn goes on, so the daemon is asked too.
async fn until_answered(world: &World, terminal: &mut Terminal, reply: &str) {
    terminal.until(reply, |text| text.contains(reply) && !text.contains("Esc interrupts")).await;
    let mut client = world.connect().await;
    wait_until("the turn to end", async || {
        let listed = client.call("session/list", json!({})).await;
        listed["sessions"].as_array().unwrap().iter().all(|it| it["turn"].is_null())
    })
    .await;
}

pub(crate) async fn only_session(world: &World) -> Value {
    let sessions = world.claudectl(&["ls", "--json"]).await.json();
    assert_eq!(sessions.as_array().unwrap().len(), 1, "{sessions}");
    sessions[0].clone()
}

fn paste(text: &str) -> String {
    format!("\x1b[200~{text}\x1b[201~")
}

#[tokio::test]
async fn a_reply_streams_and_stays_in_the_terminal_after_leaving() {
    let world = World::start().await;
    let gate = Gate::new();
    let reply = Reply::new().thinking("Pondering.").text("It is **half**").hold(&gate);
    world.model.script([reply.more(" done.\n- next")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));

    terminal.press("how far?\r").await;
    terminal.until_shown("It is half").await;
    gate.release();
    terminal.until_shown(" · context 1% · ").await;
    terminal.until_gone("Esc interrupts").await;
    terminal.press(CTRL_D).await;

    assert!(terminal.exit().await.success());
    let session = only_session(&world).await;
    let id = &session["sessionId"].as_str().unwrap()[..8];
    let expected = format!(
        "\n> how far?\n\n┆ Pondering.\n\nIt is half done.\n• next\n\nCome back: claudectl attach {id}"
    );
    assert_eq!(terminal.text().split_once('\n').unwrap().1, expected);
}

#[tokio::test]
async fn wide_text_wraps_at_forty_columns_and_control_sequences_are_inert() {
    let world = World::start().await;
    let text = format!("{}\n🎉 ok \x1b]0;title\x07\x1b[2J end", "日本語".repeat(10));
    world.model.script([Reply::says(text)]);
    let mut terminal = Terminal::chat(&world, &["hi"], 40).await;

    let shown = terminal.until_shown(" end").await;
    let expected = "日本語日本語日本語日本語日本語日本語日本\n語日本語日本語日本語\n\
                    🎉 ok \\u{1b}]0;title\\u{7}\\u{1b}[2J end";
    assert!(shown.contains(expected), "{shown}");
    assert!(!terminal.written.contains(&0x07));
}

#[tokio::test]
async fn a_paste_is_one_prompt_and_history_brings_it_back() {
    let world = World::start().await;
    world.model.script([Reply::says("Got it.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;

    terminal.press("\x1b[200~one\rtwo\x1b[201~\nThree\r").await;
    terminal.until_shown("Got it.").await;
    assert!(world.model.last_request().last_user_text().ends_with("one\ntwo\nThree"));
    terminal.press(UP).await;
    terminal
        .until("the prompt twice", |text| text.matches("> one\n  two\n  Three").count() == 2)
        .await;
}

#[tokio::test]
async fn a_command_shows_its_tail_while_it_runs_and_its_failure_afterwards() {
    let world = World::start().await;
    let gate = world.command_gate();
    world.write("job.sh", format!("seq 101 130; {}; echo broken; exit 3", gate.command()));
    world.model.script([bash("bash job.sh"), Reply::says("It failed.")]);
    let mut terminal = Terminal::chat(&world, &["go", "--allowedTools", "Bash"], 80).await;

    let running = terminal.until_shown("│ 130").await;
    assert!(running.contains("run  Bash bash job.sh"), "{running}");
    terminal.press("\x0f").await;
    terminal.until("the pager", |text| text.contains("│ 130") && text.contains("q closes")).await;
    terminal.press(&format!("/1{CTRL_C}q")).await;
    gate.release();
    let ended = terminal.until_shown("It failed.").await;
    assert!(
        ended.contains("FAIL Bash bash job.sh  exit 3") && ended.contains("│ broken"),
        "{ended}"
    );
    assert!(!ended.contains("101") && !ended.contains("run  Bash"), "{ended}");
}

#[tokio::test]
async fn enter_steers_tab_queues_up_takes_back_and_esc_interrupts() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([
        Reply::says("Looking.").hold(&gate).call("Glob", json!({ "pattern": "*" })),
        Reply::says("Still going").stall(),
    ]);
    let mut terminal = Terminal::chat(&world, &["start"], 80).await;
    terminal.until_shown("Looking.").await;

    terminal.press("be brief\rthen rest\t").await;
    terminal.until_shown("at the next step: be brief\n  after this turn: then rest").await;
    terminal.press(UP).await;
    terminal.until_shown("> then rest").await;
    gate.release();
    terminal.until_shown("Still going").await;
    terminal.press(ESC).await;
    terminal.until_shown("Interrupted.").await;

    let sent = world.model.last_request().all_text();
    assert!(sent.contains("be brief") && !sent.contains("then rest"), "{sent}");
    assert_eq!(only_session(&world).await["status"], "idle");
}

#[tokio::test]
async fn typing_does_not_answer_an_approval_but_its_own_keys_do() {
    let world = World::start().await;
    let gate = Gate::new();
    let call = json!({ "command": "touch made # \u{200b}" });
    world.model.script([Reply::new().hold(&gate).call("Bash", call), Reply::says("It is made.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.press("step ").await;
    terminal.until_shown("> step").await;
    gate.release();

    let shown = read_dialog(&mut terminal, "Ctrl+Y to answer").await;
    assert!(shown.contains(r"$ touch made # \u{200b}"), "{shown}");
    terminal.press("1 y").await;
    terminal.until_shown("> step 1 y").await;
    assert_eq!(only_session(&world).await["status"], "waiting");

    terminal.press(&format!("{CTRL_Y}1\r")).await;
    let shown = terminal.until_shown("It is made.").await;
    assert!(shown.contains("> step 1 y"), "{shown}");
    assert!(world.project.join("made").exists());
}

#[tokio::test]
async fn a_long_diff_is_shown_whole_and_a_denial_carries_its_note() {
    let world = World::start().await;
    let content: String = (1..=60).map(|number| format!("line {number}\n")).collect();
    let write = json!({ "file_path": world.project.join("new.txt"), "content": content });
    world.model.script([Reply::calls("Write", write), Reply::says("Understood.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;

    let shown = read_dialog(&mut terminal, "3 Deny").await;
    assert!(shown.contains(&content.replace("line", "+line")), "{shown}");
    terminal.press("3\ttoo long\r").await;
    terminal.until_shown("Understood.").await;
    assert!(world.model.last_request().tool_results()[0].text.contains("too long"));
    assert!(!world.project.join("new.txt").exists());
}

#[tokio::test]
async fn attaching_shows_a_waiting_approval_which_goes_when_another_client_answers() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([bash("touch made"), Reply::says("Done.").hold(&gate)]);
    let mut session = world.session().await;
    session.prompt("make it").await;
    let approval = session.until("approval.requested").await;

    let mut terminal = Terminal::chat(&world, &["attach", &session.id[..6]], 80).await;
    let shown = terminal.until_shown("Allow once").await;
    assert!(shown.contains("> make it") && shown.contains("$ touch made"), "{shown}");
    world.claudectl(&["approve", approval["approvalId"].as_str().unwrap()]).await.success();
    terminal.until_gone("Allow once").await;
    terminal.until_shown("ok   Bash touch made").await;
}

#[tokio::test]
async fn questions_take_choices_and_own_words() {
    let world = World::start().await;
    let question = |text: &str, several: bool| {
        let options = ["Red", "Green", "Blue"]
            .map(|label| json!({ "label": label, "description": "A\ncolour" }));
        json!({ "question": text, "header": "Colour", "options": options, "multiSelect": several })
    };
    let questions = [question("Walls?", true), question("Door?", false)];
    world.model.script([
        Reply::calls("AskUserQuestion", json!({ "questions": questions })),
        Reply::says("Painting."),
    ]);
    let mut terminal = Terminal::chat(&world, &["paint"], 80).await;

    read_dialog(&mut terminal, "[ ] Blue  A colour").await;
    terminal.press("13\r\tMauve\r").await;
    let shown = terminal.until_shown("Painting.").await;
    assert!(shown.contains("Walls? → Red, Blue\n  Door? → Mauve"), "{shown}");
    let result = &world.model.last_request().tool_results()[0].text;
    assert!(result.contains("Red, Blue") && result.contains("Mauve"), "{result}");
}

#[tokio::test]
async fn shift_tab_switches_the_mode_before_and_after_the_first_prompt() {
    let world = World::start().await;
    world.model.script([Reply::says("Hello.")]);
    let mut terminal = Terminal::chat(&world, &[], 80).await;

    terminal.press(&format!("{SHIFT_TAB}hi\r")).await;
    terminal.until_shown("Hello.").await;
    assert_eq!(only_session(&world).await["permissionMode"], "acceptEdits");
    terminal.press(SHIFT_TAB).await;
    terminal.until_shown("plan · ").await;
    terminal.press(SHIFT_TAB).await;
    terminal.until_shown("default · ").await;
    assert_eq!(only_session(&world).await["permissionMode"], "default");
}

/// A terminal that closed between a frame and the next read of keys once left claudectl spinning.
#[tokio::test]
async fn closing_the_terminal_right_after_the_first_frame_ends_the_chat() {
    let world = World::start().await;
    for _ in 0..10 {
        Terminal::chat(&world, &[], 80).await.hang_up().await;
    }
}

#[tokio::test]
async fn closing_the_terminal_leaves_the_turn_running() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Begun").hold(&gate).more(" and ended.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 80).await;
    terminal.until_shown("Begun").await;

    terminal.hang_up().await;
    gate.release();
    let mut terminal = Terminal::chat(&world, &["-c"], 80).await;
    terminal.until_idle("Begun and ended.").await;
    terminal.press(&CTRL_C.repeat(2)).await;
    assert!(terminal.exit().await.success());
    assert_eq!(world.model.requests().len(), 1);
}

#[tokio::test]
async fn a_refused_first_prompt_goes_back_to_the_box_and_leaves_no_session() {
    let world = World::start().await;
    let mut terminal = Terminal::chat(&world, &["hello", "--session-id", "no-uuid"], 80).await;
    let shown = terminal.until_shown("> hello").await;
    assert!(shown.contains("UUID"), "{shown}");
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn login_does_not_echo_the_key() {
    let world = World::start().await;
    let mut terminal = Terminal::run(&world, &["login", "--base-url", &world.model.url()], 80);
    terminal.until_shown("API key").await;
    wait_until("the echo to be off", async || !terminal.echoes()).await;

    terminal.press(&format!("{API_KEY}\r")).await;
    assert!(terminal.exit().await.success());
    assert!(!terminal.text().contains(API_KEY));
    assert!(
        std::fs::read_to_string(world.state.join("credentials.json")).unwrap().contains(API_KEY)
    );
}

#[tokio::test]
async fn the_fallback_model_stays_with_a_new_session_and_with_its_fork() {
    let world = World::without_daemon();
    world.write_config("[model]\nretry_delay_seconds = 0.001\n");
    world.model.respond_with(|request| match request.model() {
        "spare" => Reply::says(format!("Spare {}.", request.messages().len())),
        _ => Reply::error(529, "Overloaded"),
    });
    let mut first = Terminal::chat(&world, &["hi", "--fallback-model", "spare"], 80).await;
    first.until_shown("Spare 1.").await;

    let mut second = Terminal::chat(&world, &["again", "-c", "--fork-session"], 80).await;
    assert!(second.until_shown("Spare 3.").await.contains("Forked from session"));
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().len(), 2);
}
