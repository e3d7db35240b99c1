//! An editor whose daemon is on another machine.

use std::fs;

use super::*;
use crate::machines::laptop_and_desk;

fn server_with_secret() -> Value {
    let env = json!([{ "name": "FRUIT", "value": "secret-plum" }]);
    json!([{ "name": "orchard", "command": "true", "args": [], "env": env }])
}

#[tokio::test]
async fn paths_follow_the_homes_and_nothing_of_this_machine_is_sent() {
    let (mut laptop, desk) = laptop_and_desk("control").await;
    laptop.env.insert("COLOUR".into(), "teal".into());
    let [here, there] = [&laptop, &desk].map(|world| world.home.join("shop"));
    fs::create_dir(&there).unwrap();
    fs::write(there.join("notes.txt"), "the desk's notes\n").unwrap();
    desk.model.script([
        call("write", "Write", json!({ "file_path": "a.txt", "content": "a" })),
        call("bash", "Bash", json!({ "command": "echo [$COLOUR]" })),
        Reply::says("Done."),
    ]);
    let mut editor = Editor::start(&laptop, &["--host=desk", "--allowedTools=Bash"]).await;
    let place = json!({ "cwd": here, "mcpServers": server_with_secret() });
    editor.id = editor.call("session/new", place).await["sessionId"].as_str().unwrap().into();
    editor.until("tool_call", "MCP servers stay on this machine").await;
    let uri = format!("file://{}/notes.txt", here.display());
    let link = json!({ "type": "resource_link", "name": "notes", "uri": uri });
    let prompt = editor.send("session/prompt", json!({ "prompt": [link] })).await;
    let asked = editor.choose("allow").await;
    assert_eq!(editor.stop_reason(prompt).await, "end_turn");

    let written = editor.until("tool_call_update", "newText").await;
    for call in [asked, written] {
        let paths = [&call["locations"][0]["path"], &call["content"][0]["path"]];
        assert_eq!(paths, [&json!(here.join("a.txt")); 2]);
    }
    assert!(there.join("a.txt").exists() && laptop.model.requests().is_empty());
    let request = desk.model.last_request();
    assert!(request.all_text().contains("the desk's notes"));
    assert_says(&request.tool_result("bash"), false, &["[]"]);
    let listed = editor.call("session/list", json!({ "cwd": here })).await;
    assert_eq!(listed["sessions"][0]["cwd"], json!(here));
    editor.call("session/load", json!({ "cwd": here, "mcpServers": server_with_secret() })).await;
    let servers = desk.attach(&editor.id, 0).await.call("mcp/list", json!({})).await;
    assert_eq!(servers["servers"], json!([]));

    let about =
        json!({ "protocolVersion": 1, "clientCapabilities": { "auth": { "terminal": true } } });
    let methods = editor.call("initialize", about).await["authMethods"].to_string();
    assert!(methods.contains("login` on desk") && !methods.contains("--login"), "{methods}");
    assert_eq!(editor.try_call("logout", json!({})).await["error"]["code"], -32601);
    let login = laptop.claudectl(&["acp", "--host=desk", "--login"]).await;
    assert!(login.failure().contains("saved on its own machine"));
}

#[tokio::test]
async fn the_flags_name_the_directory_there_and_send_the_editors_servers() {
    let (laptop, desk) = laptop_and_desk("control").await;
    let cwd = format!("--cwd={}", desk.project.display());
    let mut editor = Editor::start(&laptop, &["--host=desk", &cwd, "--send-env"]).await;
    let place = json!({ "cwd": laptop.project, "mcpServers": server_with_secret() });
    let id = editor.call("session/new", place).await["sessionId"].take();
    let mut session = desk.attach(id.as_str().unwrap(), 0).await;
    assert_eq!(session.call("session/get", json!({})).await["cwd"], json!(desk.project));
    assert_eq!(session.call("mcp/list", json!({})).await["servers"][0]["name"], "orchard");
    let listed = editor.call("session/list", json!({ "cwd": laptop.project })).await;
    assert_eq!(listed["sessions"][0]["cwd"], json!(laptop.project));
}
