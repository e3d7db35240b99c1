//! Hooks that call an MCP server, and hooks on its tools, prompts and questions.

use super::*;
use crate::mcp::server::{Era, Scripted};
use crate::mcp::with_server;

async fn served() -> (World, Scripted, Session) {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let session = world
        .session_with(with(
            with_server(server.config()),
            "allowedTools",
            json!(["mcp__it", "Bash"]),
        ))
        .await;
    (world, server, session)
}

#[tokio::test]
async fn a_servers_tool_is_a_guard_that_gets_parts_of_the_event() {
    let (world, _server, mut session) = served().await;
    let guard = |server: &str, text: &str| json!({ "type": "mcp_tool", "server": server, "tool": "give", "input": { "content": [{ "type": "text", "text": text }] } });
    set_hooks(
        &world,
        &[(
            "PreToolUse",
            "",
            guard("it", r#"{"decision":"block","reason":"No ${tool_input.command}."}"#),
        )],
    );
    act(&world, &mut session, bash("touch a")).await;
    assert!(!exists(&world, "a") && world.last_result().text.ends_with("No touch a."));

    set_hooks(
        &world,
        &[("PreToolUse", "", guard("gone", "{}")), ("PreToolUse", "", guard("it", "Hm."))],
    );
    let turn = act(&world, &mut session, bash("touch b")).await;
    assert!(outcomes(&turn) == ["failed", "ok"] && exists(&world, "b"));
    set_hooks(&world, &[("PreToolUse", "", with(guard("it", "Hm."), "onFailure", "block"))]);
    assert_eq!(result(&act(&world, &mut session, bash("touch c")).await)["outcome"], "denied");
}

#[tokio::test]
async fn a_servers_result_can_be_replaced_and_its_prompt_blocked() {
    let (world, _server, mut session) = served().await;
    let replace =
        answering(json!({ "updatedMCPToolOutput": [{ "type": "text", "text": "[redacted]" }] }));
    set_hooks(
        &world,
        &[
            ("PostToolUse", "Bash|mcp__it__.*", replace),
            ("UserPromptExpansion", "", objecting("No.")),
        ],
    );
    act(&world, &mut session, Reply::calls("mcp__it__echo", json!({ "text": "hi" }))).await;
    assert_eq!(world.last_result().text, "[redacted]");
    assert_eq!(inputs(&world)[0]["tool_response"], json!([{ "type": "text", "text": "echo: hi" }]));
    act(&world, &mut session, bash("echo hi")).await;
    assert_eq!(world.last_result().text, "hi\n");

    assert_eq!(session.run("/mcp__it__greet Ann").await.reason(), "prompt_blocked");
    assert_has(
        &inputs(&world)[2],
        json!({ "expansion_type": "mcp_prompt", "command_name": "mcp__it__greet", "command_args": "Ann" }),
    );
}

#[tokio::test]
async fn a_servers_question_can_be_answered_declined_or_overruled() {
    let (world, _server, mut session) = served().await;
    let schema = json!({ "type": "object", "properties": { "age": { "type": "integer" } } });
    let ask = || {
        Reply::calls("mcp__it__ask", json!({ "message": "How old?", "requestedSchema": schema }))
    };
    let accept = json!({ "action": "accept", "content": { "age": 30 } });
    let answer = |world: &World| world.last_result().text.parse::<Value>().unwrap();
    for (hook, wanted) in [
        (answering(accept.clone()), accept.clone()),
        (objecting("No."), json!({ "action": "decline" })),
    ] {
        set_hooks(&world, &[("Elicitation", "it", hook)]);
        act(&world, &mut session, ask()).await;
        assert_eq!(answer(&world), wanted);
    }
    assert_has(
        &inputs(&world)[0],
        json!({ "hook_event_name": "Elicitation", "mcp_server_name": "it", "message": "How old?", "mode": "form", "requested_schema": schema }),
    );

    set_hooks(
        &world,
        &[
            ("ElicitationResult", "it", answering(accept.clone())),
            ("Notification", "elicitation_dialog", command(RECORD)),
        ],
    );
    world.model.script([ask(), Reply::says("Done.")]);
    session.prompt("Go.").await;
    assert_eq!(until_inputs(&world, 3).await[2]["notification_type"], "elicitation_dialog");
    session.answer_next("deny").await;
    session.until_turn_ends().await;
    assert_has(
        &inputs(&world)[3],
        json!({ "hook_event_name": "ElicitationResult", "action": "decline" }),
    );
    assert_eq!(answer(&world), accept);
}
