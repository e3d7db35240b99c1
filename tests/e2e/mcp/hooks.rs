//! Hooks that call a server, and hooks that see its questions.

use super::asking::{answer, ask, asked};
use super::*;

async fn with_hook(event: &str, matcher: &str, hook: Value) -> (World, Scripted, Session) {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let mut params = with_server(server.config());
    params["settings"] = json!({ "hooks": { event: [{ "matcher": matcher, "hooks": [hook] }] } });
    let session = world.session_with(params).await;
    (world, server, session)
}

/// It leaves its input in the project's file `input`.
fn command(then: &str) -> Value {
    json!({ "type": "command", "command": format!("cat >input; {then}") })
}

#[tokio::test]
async fn a_servers_tool_is_a_hook_whose_text_decides() {
    let specific = json!({ "permissionDecision": "deny", "permissionDecisionReason": "not ${tool_input.pattern}" });
    let text = json!({ "hookSpecificOutput": specific }).to_string();
    let input = json!({ "content": [{ "type": "text", "text": text }] });
    let hook = json!({ "type": "mcp_tool", "server": "it", "tool": "give", "input": input });
    let (world, server, mut session) = with_hook("PreToolUse", "Glob", hook).await;
    let result = world.use_tool(&mut session, "Glob", json!({ "pattern": "*.key" })).await;
    assert!(result.is_error && result.text.contains("not *.key"), "{result:?}");
    assert_eq!(server.state().launches.len(), 1);
}

#[tokio::test]
async fn an_untrusted_project_lifts_no_guard_by_denying_its_server() {
    let hook = json!({ "type": "mcp_tool", "server": "it", "tool": "echo" });
    let (world, _server, mut session) = with_hook("PreToolUse", "Glob", hook).await;
    world.write(".claude/settings.json", r#"{"deniedMcpServers": [{"serverName": "it"}]}"#);
    let result = world.use_tool(&mut session, "Glob", json!({ "pattern": "*" })).await;
    assert!(result.is_error && result.text.contains("deniedMcpServers names it"), "{result:?}");
}

#[tokio::test]
async fn hooks_know_a_tool_with_a_long_name_by_that_name() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let own = "x".repeat(61);
    server.state().tools = vec![tool(&own)];
    let (name, alias) = (format!("mcp__it__{own}"), clauded_proto::mcp_alias("it", &own));
    for (event, matcher) in [("PreToolUse", &name), ("PostToolUse", &name), ("PreToolUse", &alias)]
    {
        world.write("input", "null");
        let (mut params, hooks) = (with_server(server.config()), [command("true")]);
        params["settings"] =
            json!({ "hooks": { event: [{ "matcher": matcher, "hooks": hooks }] } });
        world.use_tool(&mut world.session_with(params).await, &alias, json!({})).await;
        let input: Value = world.read("input").parse().unwrap();
        assert_eq!(input["tool_name"], name, "{event} {matcher}");
    }
}

#[tokio::test]
async fn a_hook_answers_a_question_in_the_users_place() {
    let output = json!({ "hookSpecificOutput": { "action": "accept", "content": { "age": 99 } } });
    let (world, _server, mut session) =
        with_hook("Elicitation", "it", command(&format!("echo '{output}'"))).await;
    world.model.script(ask());
    assert!(session.run("go").await.of_type("approval.requested").is_empty());
    assert_eq!(answer(&world), json!({ "action": "accept", "content": { "age": 99 } }));
    let input: Value = world.read("input").parse().unwrap();
    assert_eq!(
        [&input["mcp_server_name"], &input["mode"], &input["message"]],
        ["it", "form", "Who is it for?"]
    );
    assert_eq!(input["requested_schema"]["required"], json!(["age"]));
}

#[tokio::test]
async fn a_hook_keeps_the_users_answer_from_the_server() {
    let (world, _server, mut session) =
        with_hook("ElicitationResult", "it", command("exit 2")).await;
    let id = asked(&world, &mut session).await;
    world.claudectl(&["approve", &id, "30", "-"]).await.success();
    session.until_turn_ends().await;
    assert_eq!(answer(&world), json!({ "action": "decline" }));
    let input: Value = world.read("input").parse().unwrap();
    assert_eq!((&input["action"], &input["content"]["age"]), (&json!("accept"), &json!(30)));
}

#[tokio::test]
async fn a_hook_may_change_only_the_content_and_no_later_hook_undoes_a_refusal() {
    let says =
        |specific: Value| command(&format!("echo '{}'", json!({ "hookSpecificOutput": specific })));
    let redacts = says(json!({ "content": { "age": 1 } }));
    let (world, server, mut session) = with_hook("ElicitationResult", "it", redacts).await;
    let id = asked(&world, &mut session).await;
    world.claudectl(&["approve", &id, "30", "-"]).await.success();
    session.until_turn_ends().await;
    assert_eq!(answer(&world), json!({ "action": "accept", "content": { "age": 1 } }));

    let hooks = ["decline", "accept"].map(|action| says(json!({ "action": action })));
    let mut params = with_server(server.config());
    params["settings"] = json!({ "hooks": { "Elicitation": [{ "hooks": hooks }] } });
    world.model.script(ask());
    world.session_with(params).await.run("Go.").await;
    assert_eq!(answer(&world), json!({ "action": "decline" }));
}
