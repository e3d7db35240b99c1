//! Acting on a session from the chat: its commands, its failures, its past and its agents.

use super::terminal::Terminal;
use super::{CTRL_D, DOWN, ESC, UP, only_session, read_dialog};
use crate::chat_rpc::write_user_file;
use crate::history::{bash, write};
use crate::support::*;

const SHIFT_DOWN: &str = "\x1b[1;2B";
const ALT_P: &str = "\x1bp";

#[tokio::test]
async fn one_command_goes_to_the_background_and_esc_says_that_it_stopped_only_the_other() {
    let world = World::start().await;
    world.model.script([bash("echo serving; sleep 600"), bash("sleep 500")]);
    world.model.respond_with(|_| Reply::says("Noted."));
    let mut terminal = Terminal::chat(&world, &["go", "--allowedTools", "Bash"], 80).await;
    terminal
        .until("the command", |text| {
            text.contains("│ serving") && text.contains("Ctrl+B backgrounds it")
        })
        .await;
    terminal.press("\x02").await;
    terminal.until_shown("run  Bash sleep 500").await;
    terminal.press(ESC).await;
    terminal.until_shown("Stopped Bash sleep 500, but not 1 background task.").await;

    terminal.press("\x0f").await;
    terminal
        .until("the pager", |text| text.contains("│ serving\n") && text.contains("q closes"))
        .await;
    terminal.press("q/tasks\r").await;
    terminal.until("the list", |text| text.contains("(session)") && text.contains("x stops")).await;
    terminal.press("\x1b[Fx").await;
    terminal.until_shown("stopped: The command was stopped").await;
}

#[tokio::test]
async fn a_background_commands_output_is_paged_with_the_transcript_and_alone() {
    let world = World::start().await;
    let gate = world.command_gate();
    let command = format!("sed s/X/Ü/ <<< Xbung; {}", gate.command());
    let call = json!({ "command": command, "description": "Serve", "run_in_background": true });
    world.model.script([Reply::calls("Bash", call), Reply::says("It serves.")]);
    // The command ends with its gate, which may still wake the model.
    world.model.respond_with(|_| Reply::says("Noted."));
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let task = session.run("go").await.of_type("task.started")[0]["taskId"].clone();
    gate.reached().await;
    let mut output = async |task: Value| {
        session
            .client
            .try_call("task/output", json!({ "sessionId": session.id, "taskId": task }))
            .await
    };
    wait_until("its output", async || output(task.clone()).await.unwrap()["text"] == "Übung\n")
        .await;
    assert_eq!(output(json!("../../x")).await.unwrap_err().kind, "not_found");

    let mut terminal = Terminal::chat(&world, &["-c"], 100).await;
    terminal.press("\x0f/übung\r").await;
    terminal
        .until("the match", |text| text.contains("│ Übung") && text.contains("match 1 of 1"))
        .await;
    terminal.press("q/tasks\r").await;
    terminal.until("the list", |text| text.contains("(session)") && text.contains("x stops")).await;
    terminal.press("\x1b[F\r").await;
    terminal
        .until("it alone", |text| text.contains("│ Übung") && text.contains("line 1 of 1 "))
        .await;
}

#[tokio::test]
async fn an_agent_goes_to_the_background_and_its_report_comes_later() {
    let world = World::start().await;
    let gate = Gate::new();
    let start = json!({ "name": "scout", "description": "Look", "prompt": "Scout it.", "subagent_type": "general-purpose" });
    world.model.script([
        Reply::calls("Agent", start),
        Reply::says("Found gold.").hold(&gate),
        Reply::says("Meanwhile."),
        Reply::says("We are rich."),
    ]);
    let mut terminal = Terminal::chat(&world, &["go"], 100).await;
    gate.reached().await;
    terminal.until_shown("Ctrl+B backgrounds it").await;
    terminal.press("\x02").await;
    terminal
        .until("the turn's end", |text| {
            text.contains("Meanwhile.") && text.contains("Shift+Down lists")
        })
        .await;
    assert_says(&world.last_result(), false, &["scout has started in the background"]);

    gate.release();
    assert!(terminal.until_shown("We are rich.").await.contains("Agent scout has finished."));
    assert_eq!(world.model.last_request().all_text().matches("Found gold.").count(), 1);
}

#[tokio::test]
async fn a_workflows_end_reads_as_a_sentence() {
    let world = World::start().await;
    let script = "export const meta = { name: 'sum', description: 'Adds' }\nreturn 1 + 1";
    world.model.script([Reply::calls("Workflow", json!({ "script": script }))]);
    world.model.respond_with(|_| Reply::says("Noted."));
    let mut terminal = Terminal::chat(&world, &["go", "--allowedTools", "Workflow"], 120).await;
    let shown = terminal.until_shown(" has finished (").await;
    let line = shown.lines().find(|line| line.contains(" has finished (")).unwrap();
    assert!(line.starts_with("  Workflow sum") && !line.contains("It "), "{line}");
}

#[tokio::test]
async fn the_pager_has_all_output_and_finds_a_line_in_it() {
    let world = World::start().await;
    world
        .model
        .script([bash("seq -f 'row %g of the output' 5000; exit 1"), Reply::says("It failed.")]);
    let mut terminal = Terminal::chat(&world, &["go", "--allowedTools", "Bash"], 80).await;
    let before = terminal.until_idle("It failed.").await;
    assert!(before.contains("Ctrl+O shows all") && !before.contains("row 2500 of"), "{before}");

    terminal.press("\x0f").await;
    terminal
        .until("the end", |text| text.contains("row 5000 of") && text.contains("q closes"))
        .await;
    terminal.press("/ow 250\r").await;
    let found = terminal.until_shown("match 11 of 11").await;
    assert!(found.contains("row 2509 of the output"), "{found}");
    terminal.press("N").await;
    terminal.until_shown("row 250 of the output").await;
    terminal.press("g").await;
    terminal.until_shown("> go").await;
    terminal.press("q").await;
    terminal.until("the chat as it was", |text| text == before).await;
}

#[tokio::test]
async fn the_pager_has_all_that_a_running_command_has_printed() {
    let world = World::start().await;
    let gate = world.command_gate();
    let command = format!("seq -f 'row %g of the output' 5000; {}; echo The end.", gate.command());
    world.model.script([bash(&command), Reply::says("It ran.")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("go").await;
    let call = json!({ "callId": session.until("tool.started").await["callId"] });
    let printed: String = (1..=5000).map(|row| format!("row {row} of the output\n")).collect();
    let has_all = async || session.call("call/output", call.clone()).await["text"] == printed;
    wait_until("its output", has_all).await;

    let mut terminal = Terminal::chat(&world, &["-c"], 80).await;
    terminal.press("\x0f/row 7 of\r").await;
    terminal
        .until("the match", |text| text.contains("│ row 7 of") && text.contains("match 1 of 1"))
        .await;
    gate.release();
    let result = session.until("tool.completed").await;
    assert_eq!(result["outcome"], "ok");
    let params = session.params(call);
    assert_eq!(session.client.try_call("call/output", params).await.unwrap_err().kind, "not_found");
}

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
    terminal.until_shown("Third done.").await;
    assert!(world.model.last_request().all_text().contains("Second done."));

    // As tmux passes two quick presses on.
    terminal.until_idle("Third done.").await;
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
async fn a_held_up_request_is_retried_now_and_then_given_to_another_model() {
    let world = World::start().await;
    let limited = || Reply::error(429, "Slow down").header("retry-after", "500");
    world.model.script([limited(), limited(), Reply::says("Through.")]);
    let mut terminal = Terminal::chat(&world, &["go", "--model", "sonnet"], 100).await;
    terminal.until_shown("Enter retries now · Alt+P changes the model · Esc stops").await;
    terminal.press("\r").await;
    terminal.until_shown("attempt 3").await;
    terminal.press(&format!("{ALT_P}{DOWN}\r")).await;
    terminal.until_shown("Through.").await;
    assert_eq!(world.model.last_request().model(), "claude-haiku-5-5");
}

#[tokio::test]
async fn out_of_retries_the_turn_pauses_and_one_key_goes_on() {
    let mut world = World::start().await;
    world.env.insert("CLAUDE_CODE_MAX_RETRIES".into(), "0".into());
    world.model.script([Reply::error(529, "Overloaded"), Reply::says("Through.")]);
    let mut terminal = Terminal::chat(&world, &["go"], 100).await;
    let shown = terminal.until_shown("Enter tries again").await;
    assert!(shown.contains("Overloaded"), "{shown}");
    terminal.press("\r").await;
    terminal.until_shown("Through.").await;
    assert_eq!(world.model.last_request().messages().len(), 1);
}

#[tokio::test]
async fn a_refused_key_is_asked_for_unseen_and_stays_with_its_endpoint() {
    for is_in_environment in [true, false] {
        let mut world = World::without_daemon();
        let url = world.model.url();
        world.env.insert("ANTHROPIC_API_KEY".into(), "an-expired-key".into());
        if !is_in_environment {
            world.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
            world
                .claudectl_with_input(&["login", "--base-url", &url], "an-expired-key")
                .await
                .success();
        }
        world.model.configure(|options| options.validate = false);
        world.model.respond_with(|request| match request.key() {
            Some(API_KEY) => Reply::says(format!("Let in {}.", request.messages().len())),
            _ => Reply::error(401, "invalid x-api-key"),
        });
        let mut terminal = Terminal::chat(&world, &["go"], 100).await;
        terminal.until_shown("the key was refused; Enter asks for another").await;
        terminal.press(&format!("\r\x1b[200~{API_KEY}\n\x1b[201~\r")).await;
        terminal.until_idle("Let in 1.").await;
        terminal.press("again\r").await;
        terminal.until_shown("Let in 3.").await;
        assert!(!String::from_utf8_lossy(&terminal.written).contains(API_KEY));
        assert_eq!(world.state.join("credentials.json").exists(), !is_in_environment);
    }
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
async fn agents_show_as_a_tree_and_shift_down_opens_one_and_comes_back() {
    let world = World::start().await;
    let start = json!({ "name": "scout", "description": "Look around", "prompt": "Scout it.", "subagent_type": "general-purpose" });
    world.model.script([
        Reply::calls("Agent", start),
        Reply::says("Scouting.").call("Bash", json!({ "command": "sleep 600" })),
    ]);
    let mut terminal = Terminal::chat(&world, &["go", "--allowedTools", "Bash"], 100).await;
    let is_row = |line: &str| line.contains("└ scout  running") && line.ends_with("Bash sleep 600");
    terminal.until("the tree", |text| text.lines().any(is_row)).await;

    terminal.press(&format!("{SHIFT_DOWN}\r")).await;
    terminal
        .until("the agent's chat", |text| {
            text.contains("Scouting.") && text.contains("agent scout")
        })
        .await;
    terminal.press(SHIFT_DOWN).await;
    terminal.until_shown("(session)").await;
    terminal.press("\x1b[H\r").await;
    terminal.until("the root again", |text| text.matches("> go").count() == 2).await;
}

#[tokio::test]
async fn the_task_in_hand_is_named_and_ctrl_t_shows_the_list() {
    let world = World::start().await;
    let todos = json!([
        { "content": "Read", "status": "completed", "activeForm": "Reading" },
        { "content": "Paint", "status": "in_progress", "activeForm": "Painting" },
    ]);
    world.model.script([Reply::calls("TodoWrite", json!({ "todos": todos })), bash("sleep 600")]);
    let mut terminal = Terminal::chat(&world, &["go", "--allowedTools", "Bash"], 100).await;
    terminal
        .until("the task", |text| text.contains("Painting · running") && text.contains("run  Bash"))
        .await;
    terminal.press("\x14").await;
    terminal
        .until_shown("backgrounds it\n  [x] #1 Read\n  [>] #2 Painting\n  1 of 2 done\n─")
        .await;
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
