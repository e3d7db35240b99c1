//! The reference server, which `tests/run` installs.

use super::*;
use crate::components::npm_program;

#[tokio::test]
async fn the_reference_servers_tools_resources_prompts_and_forms_work() {
    let mut world = World::start().await;
    let Some(program) = npm_program(&mut world, "mcp-server-everything") else { return };
    let mut session =
        world.session_with(with_server(json!({ "command": program, "args": ["stdio"] }))).await;
    let sum = world.use_tool(&mut session, "mcp__it__get-sum", json!({ "a": 2, "b": 40 })).await;
    assert!(sum.text.contains("42"), "{sum:?}");
    let wrong = world.use_tool(&mut session, "mcp__it__get-sum", json!({ "a": "x", "b": 1 })).await;
    assert!(wrong.is_error && wrong.text.contains("Input schema"), "{wrong:?}");
    let picture = world.use_tool(&mut session, "mcp__it__get-tiny-image", json!({})).await;
    assert!(picture.content.iter().any(|block| block["type"] == "image"));
    let variables = world.use_tool(&mut session, "mcp__it__get-env", json!({})).await.text;
    assert!(variables.contains("HOME") && !variables.contains(API_KEY));

    let listed = world.use_tool(&mut session, "ListMcpResourcesTool", json!({})).await.text;
    let input = json!({ "server": "it", "uri": listed.split_whitespace().nth(1) });
    assert!(!world.use_tool(&mut session, "ReadMcpResourceTool", input).await.is_error);
    world.model.script([Reply::says("Sunny.")]);
    session.run("/mcp__it__args-prompt Oslo").await.answer();
    assert!(world.model.last_request().last_user_text().contains("weather in Oslo"));

    // The provider must take every schema as it is sent.
    let tools = status(&mut session).await["tools"].take();
    let names: Vec<_> = tools.as_array().unwrap().iter().filter_map(Value::as_str).collect();
    let loaded = world
        .use_tool(
            &mut session,
            "ToolSearch",
            json!({ "query": format!("select:{}", names.join(",")) }),
        )
        .await;
    assert_eq!(loaded.content.len(), names.len());

    world.model.script([
        Reply::calls("mcp__it__trigger-elicitation-request", json!({})),
        Reply::says("Done."),
    ]);
    session.prompt("go").await;
    let asked = session.until("approval.requested").await;
    let mut args = vec!["approve", asked["approvalId"].as_str().unwrap()];
    let fields = asked["questions"].as_array().unwrap().iter();
    args.extend(fields.map(|field| if field["header"] == "name" { "Ada" } else { "-" }));
    world.claudectl(&args).await.success();
    session.until_turn_ends().await;
    assert!(world.last_result().text.contains("Ada"), "{:?}", world.last_result());
}
