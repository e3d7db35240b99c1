//! The control requests that neither SDK declares a call for, and what the rules make of them.

use super::callbacks::OWN_SERVER;
use super::*;

impl Host {
    /// Returns the response, or else the error. Meanwhile it plays a server with tools and resources.
    async fn request(&mut self, subtype: &str, mut fields: Value) -> Value {
        fields["subtype"] = json!(subtype);
        self.send(json!({ "type": "control_request", "request_id": "r", "request": fields })).await;
        loop {
            let mut line = self.until_any(&["control_response", "mcp_message"]).await;
            if line["type"] == "control_response" {
                let part = if line["response"]["error"].is_null() { "response" } else { "error" };
                return line["response"][part].take();
            }
            let message = &line["request"]["message"];
            let result = match message["method"].as_str().unwrap() {
                "initialize" => json!({
                    "protocolVersion": "2025-11-25",
                    "capabilities": { "tools": {}, "resources": {} },
                    "serverInfo": { "name": "own", "version": "1" },
                }),
                "tools/list" => json!({ "tools": [] }),
                "tools/call" => {
                    json!({ "content": [], "structuredContent": message["params"]["arguments"] })
                }
                "resources/read" if message["params"]["uri"] == "ui://large" => {
                    json!({ "contents": [{ "uri": "ui://large", "text": "<p>".repeat(400_000) }] })
                }
                "resources/read" => json!({ "contents": [{ "uri": "ui://a", "text": "<p>" }] }),
                _ => json!({}),
            };
            let response = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
            self.answer(&line, json!({ "mcp_response": response })).await;
        }
    }
}

#[track_caller]
fn assert_refused(error: Value, cause: &str) {
    assert!(error.as_str().is_some_and(|it| it.contains(cause)), "{error}");
}

#[tokio::test]
async fn settings_rules_and_hooks_are_listed_with_their_sources_and_no_secret() {
    let world = World::start().await;
    let hooks = json!({ "Stop": [{ "hooks": [{ "type": "command", "command": "true" }] }] });
    let user = json!({ "permissions": { "deny": ["Grep"] }, "env": { "A_TOKEN": "hush" }, "hooks": hooks });
    world.write("../home/.claude/settings.json", user.to_string());
    world.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
    let flags = [r#"--settings={"permissions":{"deny":["Glob"]}}"#, "--allowedTools=Edit"];
    let mut host = Host::spawn(&world, &flags);

    let settings = host.request("get_settings", json!({})).await;
    assert_eq!(settings["effective"]["permissions"], json!({ "deny": ["Grep", "Glob"] }));
    assert_eq!(settings["effective"]["env"], json!({ "A_TOKEN": "[secret]" }));
    let project = json!({ "source": "projectSettings", "settings": { "permissions": { "allow": ["Bash"] } } });
    assert_eq!(settings["sources"][1], project);
    let rules = host.request("list_permission_rules", json!({})).await;
    let line = |it: &Value| format!("{} {} {}", it["rule"], it["source"], it["notInEffect"]);
    let rules: Vec<_> = rules["state"]["rules"].as_array().unwrap().iter().map(line).collect();
    assert_eq!(
        rules.join(", ").replace('"', ""),
        "Grep userSettings false, Bash projectSettings true, Glob flagSettings false, Edit cliArg false"
    );
    let listing = host.request("get_hooks_listing", json!({})).await;
    assert_eq!(
        [&listing["events"][0]["name"], &listing["hooks"][0]["commandText"]],
        ["Stop", "true"]
    );
}

#[tokio::test]
async fn a_file_is_read_only_as_the_model_could_and_never_cut_unsaid() {
    let world = World::start().await;
    let outside = world.write("../home/notes/a.txt", "né");
    let secret = world.write("secret.txt", "Hush.");
    std::os::unix::fs::symlink(secret, world.project.join("link.txt")).unwrap();
    world.write("zeros", vec![0; 2 << 20]);
    let mut host = Host::spawn(&world, &["--disallowedTools=Read(secret.txt)"]);
    for path in [
        json!("secret.txt"),
        json!("link.txt"),
        json!(outside),
        json!(world.state.join("endpoint.json")),
    ] {
        assert_refused(host.request("read_file", json!({ "path": path })).await, "may not read");
        let seed = json!({ "path": path, "mtime": 0 });
        assert_refused(host.request("seed_read_state", seed).await, "may not read");
    }
    assert_refused(host.request("read_file", json!({ "path": "none" })).await, "does not exist");
    host.request("register_repo_root", json!({ "directory": outside.parent() })).await;
    let part = host.request("read_file", json!({ "path": outside, "max_bytes": 2 })).await;
    assert_eq!(
        json!([part["contents"], part["truncated"], part["lossy"]]),
        json!(["n", true, false])
    );
    for (encoding, filler) in [("utf-8", '\0'), ("base64", 'A')] {
        let zeros =
            host.request("read_file", json!({ "path": "zeros", "encoding": encoding })).await;
        let rest = zeros["contents"].as_str().unwrap().trim_matches([filler, '=']);
        assert_eq!((rest, &zeros["truncated"]), ("", &json!(true)));
    }

    // A seed for another time than the file's is skipped.
    host.request("seed_read_state", json!({ "path": "zeros", "mtime": 1 })).await;
    world.model.script([write("zeros"), Reply::says("Done.")]);
    host.request("set_permission_mode", json!({ "mode": "acceptEdits" })).await;
    host.say("Go.").await;
    host.until("result").await;
    assert_says(&world.last_result(), true, &["you have not read it"]);
}

#[tokio::test]
async fn a_servers_tool_is_called_within_the_runs_rules_and_its_resource_is_read() {
    let world = World::start().await;
    let flags = [OWN_SERVER, "--allowedTools=mcp__own__free", "--disallowedTools=mcp__own__barred"];
    let mut host = Host::spawn(&world, &flags);
    let mut call = async |tool: &str, checks: bool| {
        let fields = json!({ "tool": format!("mcp__own__{tool}"), "arguments": { "n": 1 }, "check_permissions": checks });
        host.request("mcp_call", fields).await
    };
    assert_eq!(call("other", false).await["structuredContent"], json!({ "n": 1 }));
    assert_eq!(call("free", true).await["structuredContent"], json!({ "n": 1 }));
    assert_refused(call("other", true).await, "not allowed");
    assert_refused(call("barred", false).await, "not allowed");

    let resource = |uri| json!({ "serverName": "own", "uri": uri });
    let read = host.request("mcp_read_resource", resource("ui://a")).await;
    assert_eq!(read["contents"][0]["text"], "<p>");
    assert_refused(host.request("mcp_read_resource", resource("file:///a")).await, "ui://");
    assert_refused(host.request("mcp_read_resource", resource("ui://large")).await, "1 MiB");
}

#[tokio::test]
async fn the_output_of_a_task_on_another_machine_is_read_there() {
    let desk = crate::lan::listening().await;
    let laptop = crate::lan::paired_with(&desk, "control").await;
    let waits = json!({ "command": "echo begun; sleep 600", "run_in_background": true });
    desk.script_call("Bash", waits);
    let cwd = desk.project.to_str().unwrap();
    let mut host = Host::spawn(&laptop, &["--host=desk", "--cwd", cwd, "--allowedTools=Bash"]);
    host.say("Go.").await;
    let task = host.until("task_started").await["task_id"].take();
    let read = json!({ "subtype": "get_task_output", "task_id": task });
    let id = host.until("result").await["session_id"].take();
    let has_begun = async || host.control(read.clone()).await["response"]["output"] == "begun\n";
    wait_until("the command's output", has_begun).await;

    // Both homes are on one disk here. The daemon follows no link, and opening the path would.
    let (id, task) = (id.as_str().unwrap(), task.as_str().unwrap());
    let file = desk.state.join(format!("sessions/{id}/task-{task}.log"));
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(laptop.write("private", "mine"), file).unwrap();
    assert_eq!(host.control(read).await["subtype"], "error");
}

#[tokio::test]
async fn the_small_requests_answer_and_the_rest_say_why_not() {
    let world = World::start().await;
    world.write("src/plums.rs", "");
    let waits = json!({ "command": "echo begun; sleep 600", "run_in_background": true });
    world.script_call("Bash", waits);
    let mut host = Host::spawn(&world, &["--allowedTools=Bash"]);
    host.say("Go.").await;
    let task = json!({ "task_id": host.until("task_started").await["task_id"] });
    host.until("result").await;
    let has_begun =
        async || host.request("get_task_output", task.clone()).await["output"] == "begun\n";
    wait_until("the command's output", has_begun).await;

    host.request("rename_session", json!({ "title": "Plums" })).await;
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json()[0]["title"], "Plums");
    assert_eq!(host.request("get_binary_version", json!({})).await["version"], "2.1.358");
    assert!(host.request("list_models", json!({})).await["models"].to_string().contains("opus"));
    let found = host.request("file_suggestions", json!({ "query": "plu" })).await;
    assert_eq!(found["suggestions"], json!([{ "path": "src/plums.rs" }]));
    let cost = host.request("get_session_cost", json!({})).await;
    assert!(cost["text"].as_str().unwrap().starts_with("Cost: $0.0"), "{cost}");
    assert_eq!(
        host.request("set_has_subscribers", json!({ "has_subscribers": false })).await,
        json!({})
    );
    for (subtype, fields, cause) in [
        ("set_color", json!({ "color": "red" }), "no colour"),
        ("remote_control", json!({}), "Anthropic's own services"),
        ("set_max_thinking_tokens", json!({ "thinking_display": "highlights" }), "`highlights`"),
        (
            "update_settings",
            json!({ "source": "userSettings", "settings": { "outputStyle": "x" } }),
            "can be saved",
        ),
        (
            "reload_plugins",
            json!({ "add_plugins": [{ "path": "/", "skipMcpDiscovery": true }] }),
            "skipMcp",
        ),
    ] {
        assert_refused(host.request(subtype, fields).await, cause);
    }
}

#[tokio::test]
async fn an_option_that_would_do_nothing_is_refused_at_the_start() {
    let world = World::start().await;
    let agents = json!({ "a": { "description": "A.", "prompt": "A.", "observer": "b" } });
    for (fields, name) in
        [(json!({ "agents": agents }), "observer"), (json!({ "toolAliases": {} }), "toolAliases")]
    {
        let mut host = Host::spawn(&world, &[]);
        assert_refused(host.request("initialize", fields).await, name);
        assert_eq!(host.finish().await, Some(2));
    }
}

#[tokio::test]
async fn the_outputs_of_tools_have_the_fields_that_the_sdk_declares() {
    let world = World::start().await;
    let notebook = r#"{"cells": [{"id": "a", "cell_type": "markdown", "source": "1"}]}"#;
    world.write("a.ipynb", notebook);
    world.write("big.txt", format!("plums\n{}", "filler\n".repeat(40_000)));
    let todos = |content| json!([{ "content": content, "status": "pending", "activeForm": "On" }]);
    let task =
        json!({ "id": "1", "subject": "One", "status": "pending", "blocks": [], "blockedBy": [] });
    let cases = [
        ("Read", json!({ "file_path": "a.ipynb" }), json!({})),
        (
            "NotebookEdit",
            json!({ "notebook_path": "a.ipynb", "cell_id": "a", "new_source": "2" }),
            json!({ "cell_type": "markdown", "language": "python", "updated_file": notebook.replace('1', "2") }),
        ),
        ("Read", json!({ "file_path": "big.txt", "limit": 1 }), json!({ "type": "text" })),
        (
            "Edit",
            json!({ "file_path": "big.txt", "old_string": "plums", "new_string": "pears" }),
            json!({ "originalFile": null, "newString": "pears" }),
        ),
        ("TaskCreate", json!({ "subject": "One", "description": "" }), json!({})),
        ("TaskList", json!({}), json!({ "tasks": [task] })),
        ("TodoWrite", json!({ "todos": todos("A") }), json!({ "oldTodos": [] })),
        ("TodoWrite", json!({ "todos": todos("B") }), json!({ "oldTodos": todos("A") })),
        (
            "CronCreate",
            json!({ "cron": "0 0 1 1 *", "prompt": "Hi." }),
            json!({ "cron": "0 0 1 1 *", "recurring": true, "durable": false }),
        ),
        (
            "Agent",
            crate::agents::assignment("a", json!({})),
            json!({ "status": "completed", "content": [{ "type": "text", "text": "ok" }] }),
        ),
    ];
    let calls = cases.iter().map(|(tool, input, _)| Reply::calls(tool, input.clone()));
    crate::agents::Cast::new(&world).script("root", calls);
    let flags = ["-p", "Go.", "--output-format=stream-json", "--permission-mode=acceptEdits"];
    let results = of_type(&json_lines(world.claudectl(&flags).await.success()), "user");
    assert_eq!(results.len(), cases.len());
    for ((tool, _, fields), result) in cases.iter().zip(results) {
        let output = result["tool_use_result"].as_object().unwrap_or_else(|| panic!("{result}"));
        for (name, value) in fields.as_object().unwrap() {
            assert_eq!(&output[name], value, "{name} of {tool}");
        }
    }
}
