//! The SendUserMessage tool.

use crate::chat::terminal::Terminal;
use crate::history::listed;
use crate::support::*;

fn script(world: &World) {
    world
        .script_call("SendUserMessage", json!({ "message": "Half **way**.\n\u{1b}[2JMore soon." }));
}

#[tokio::test]
async fn it_shows_as_text_in_print_mode_the_log_and_the_chat() {
    let world = World::start().await;
    script(&world);
    let output = world.claudectl(&["-p", "Go."]).await;
    assert_eq!(output.stdout, "Done.\n");
    let log = ctl(&world, &["log", &listed(&world).await[0]]).await;
    for shown in [output.stderr, log] {
        assert_has(&shown, &["Half ", "More soon."]);
        assert!(!shown.contains('\u{1b}'), "{shown:?}");
    }

    script(&world);
    let mut terminal = Terminal::chat(&world, &[], 80).await;
    terminal.press("Go.\r").await;
    assert_has(&terminal.until_shown("Done.").await, &["A message for you", "Half way."]);
}

#[tokio::test]
async fn an_agents_message_reaches_a_client_of_the_root_once_and_not_its_model() {
    let world = World::start().await;
    let (mut session, gate) = (world.session().await, Gate::new());
    let agent = json!({
        "description": "look", "prompt": "Look.", "name": "scout",
        "subagent_type": "general-purpose", "run_in_background": true,
    });
    let held = gate.clone();
    world.model.respond_with(move |request| {
        match (request.all_text().contains("Look."), request.tool_results().len()) {
            (true, 0) => Reply::calls("SendUserMessage", json!({ "message": "Found a leak." })),
            (true, _) => Reply::new().hold(&held).text("Looked."),
            (false, 0) => Reply::calls("Agent", agent.clone()),
            (false, _) => Reply::says("Done."),
        }
    });
    session.prompt("Go.").await;
    let message = session.until("message.sent").await;
    assert_eq!((&message["from"], &message["text"]), (&json!("scout"), &json!("Found a leak.")));
    gate.release();
    let has_report = async || world.model.last_request().all_text().contains("Looked.");
    wait_until("the agent's report", has_report).await;
    let events = session.stored_events().await;
    assert_eq!(events.iter().filter(|event| event["type"] == "message.sent").count(), 1);
    assert!(!world.model.last_request().all_text().contains("leak"));
    assert_has(
        &ctl(&world, &["log", &session.id]).await,
        &["A message from scout", "Found a leak."],
    );
}
