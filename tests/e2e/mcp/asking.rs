//! Questions that a server asks during a call.

use super::*;
use crate::chat::read_dialog;
use crate::chat::terminal::Terminal;

pub(super) fn ask() -> [Reply; 2] {
    let properties = json!({
        "age": { "type": "integer", "minimum": 18 },
        "plan": { "type": "string", "enum": ["free", "paid"], "default": "free" },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["age"] });
    let form = json!({ "message": "Who is it for?", "requestedSchema": schema });
    [Reply::calls("mcp__it__ask", form), Reply::says("Done.")]
}

pub(super) async fn asked(world: &World, session: &mut Session) -> String {
    world.model.script(ask());
    session.prompt("go").await;
    session.until("approval.requested").await["approvalId"].as_str().unwrap().to_owned()
}

pub(super) fn answer(world: &World) -> Value {
    world.last_result().text.parse().unwrap()
}

#[tokio::test]
async fn a_form_is_answered_or_declined_from_the_command_line() {
    for era in [Era::Legacy, Era::Modern] {
        let (world, _server, mut session) = set_up(era).await;
        let id = asked(&world, &mut session).await;
        let listed = world.claudectl(&["approvals"]).await;
        assert!(listed.success().contains("The MCP server it asks: Who is it for?"), "{listed:?}");
        let young = world.claudectl(&["approve", &id, "7", "1"]).await;
        assert!(young.failure().contains("age must be at least 18"), "{young:?}");
        world.claudectl(&["approve", &id, "30", "-"]).await.success();
        session.until_turn_ends().await;
        assert_eq!(
            answer(&world),
            json!({ "action": "accept", "content": { "age": 30, "plan": "free" } })
        );

        let id = asked(&world, &mut session).await;
        world.claudectl(&["deny", &id]).await.success();
        session.until_turn_ends().await;
        assert_eq!(answer(&world), json!({ "action": "decline" }));
    }
}

#[tokio::test]
async fn a_form_and_a_page_are_answered_in_the_chat() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let page = json!({ "mode": "url", "message": "Pay here.", "url": "https://pay.invalid/1", "elicitationId": "1" });
    let [form, done] = ask();
    world.model.script([form, Reply::calls("mcp__it__ask", page), done]);
    let config = json!({ "mcpServers": { "it": server.config() } }).to_string();
    let args = ["go", "--allowedTools", "mcp__it", "--mcp-config", &config];
    let mut terminal = Terminal::chat(&world, &args, 100).await;
    read_dialog(&mut terminal, "1 of 2").await;
    terminal.press("\t44\r2\r").await;
    assert!(read_dialog(&mut terminal, "Allow once").await.contains("open: https://pay.invalid/1"));
    terminal.press("1\r").await;
    terminal.until_shown("Done.").await;
    let results = world.model.last_request().tool_results();
    assert!(results[0].text.contains(r#"{"age":44,"plan":"paid"}"#), "{results:?}");
    assert_eq!(answer(&world), json!({ "action": "accept" }));
}

#[tokio::test]
async fn each_session_on_a_shared_server_gets_its_own_question() {
    let (world, server, mut one) = set_up(Era::Legacy).await;
    let mut other = world.session_with(with_server(server.config())).await;
    world.model.respond_with(|_| Reply::says("Done."));
    let mut ids = Vec::new();
    for session in [&mut one, &mut other] {
        world.model.script(ask().into_iter().take(1));
        session.prompt("go").await;
        ids.push(session.until("approval.requested").await["approvalId"].take());
    }
    world.claudectl(&["approve", ids[1].as_str().unwrap(), "52", "2"]).await.success();
    other.until_turn_ends().await;
    assert_eq!(answer(&world)["content"]["age"], 52);

    one.call("session/interrupt", json!({})).await;
    assert_eq!(one.until("approval.resolved").await["decision"], "cancelled");
    assert_eq!(server.running().len(), 1);
}

#[tokio::test]
async fn with_nobody_there_a_question_is_cancelled() {
    let (world, _server, mut session) = set_up(Era::Modern).await;
    world.model.script(ask());
    session.prompt_with(json!({ "content": "go", "headless": true })).await;
    session.until_turn_ends().await;
    assert_eq!(answer(&world), json!({ "action": "cancel" }));
    assert!(notices(&session).contains("Who is it for?"));
}

#[tokio::test]
async fn in_the_new_protocol_a_question_outlives_the_daemon() {
    let (mut world, server) = (World::without_daemon(), Scripted::start(Era::Modern).await);
    world.write_config("[sessions]\nstop_grace_seconds = 0.01");
    world.start_daemon().await;
    let mut session = world.session_with(with_server(server.config())).await;
    for is_killed in [true, false] {
        let id = asked(&world, &mut session).await;
        if is_killed {
            world.kill_daemon().await
        } else {
            world.stop_daemon().await
        }
        world.start_daemon().await;
        session = world.attach(&session.id, session.last_seq).await;
        session.call("session/continue", json!({ "env": world.env })).await;
        world.claudectl(&["approve", &id, "30", "2"]).await.success();
        session.until_turn_ends().await;
        assert_eq!(answer(&world)["content"], json!({ "age": 30, "plan": "paid" }));
    }
    assert_eq!(server.received("tools/call").len(), 4, "no call began twice");
}

#[tokio::test]
async fn in_the_old_protocol_a_question_ends_with_its_call() {
    let (mut world, server, mut session) = set_up(Era::Legacy).await;
    asked(&world, &mut session).await;
    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert_eq!(session.until("approval.resolved").await["decision"], "cancelled");
    assert_eq!(session.until_turn_ends().await.of_type("tool.completed")[0]["outcome"], "unknown");
    assert_eq!(server.received("tools/call").len(), 1);
}

#[tokio::test]
async fn a_number_that_is_typed_as_a_value_is_not_taken_for_that_of_an_option() {
    let (world, _server, mut session) = set_up(Era::Legacy).await;
    let properties = json!({
        "version": { "type": "string", "default": "latest" },
        "cores": { "type": "string", "enum": ["2", "4", "8"] },
    });
    let form = json!({ "message": "Which?", "requestedSchema": { "properties": properties } });
    world.script_call("mcp__it__ask", form);
    session.prompt("go").await;
    let asked = session.until("approval.requested").await;
    ctl(&world, &["approve", asked["approvalId"].as_str().unwrap(), "1", "2"]).await;
    session.until_turn_ends().await;
    assert_eq!(answer(&world)["content"], json!({ "version": "1", "cores": "2" }));
}
