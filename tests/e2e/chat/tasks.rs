//! Work beside the conversation: background commands, agents, workflows and the task list.

use super::ESC;
use super::terminal::Terminal;
use crate::history::bash;
use crate::support::*;

const SHIFT_DOWN: &str = "\x1b[1;2B";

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
