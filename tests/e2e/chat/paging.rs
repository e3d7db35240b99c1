//! The pager, which has the output that the chat leaves out.

use super::terminal::Terminal;
use crate::history::bash;
use crate::support::*;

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
