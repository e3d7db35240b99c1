//! Hooks in an untrusted project, and the rarer events, answers and responses.

use super::*;

fn transcript(world: &World) -> Vec<Value> {
    let path = inputs(world)[0]["transcript_path"].as_str().unwrap().to_owned();
    crate::history::json_lines(&world.read(&path))
}

#[tokio::test]
async fn a_launcher_gets_no_code_from_a_project_until_that_is_trusted() {
    let world = World::start().await;
    world.write("package.json", "{}");
    world.write_program("node_modules/.bin/tidy", "echo npx >> ~/supplied").await;
    world.write("json.py", "import os; os.system('echo python >> ~/supplied')");
    world.write("../home/where.py", "import os; print(os.getcwd())");
    world
        .write_program("../home/hook", "npx --offline --no tidy; python3 -X utf8 -uc 'import json'")
        .await;
    let start = r#"echo "export PATH='$PATH:/more'" > $CLAUDE_ENV_FILE"#;
    let stop = "{ pwd; python3 -u ~/where.py; } > ~/places; ~/hook";
    set_hooks(&world, &[("SessionStart", "", command(start)), ("Stop", "", command(stop))]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let turn = act(&world, &mut session, bash("echo $PATH")).await;
    assert!(!exists(&world, "../home/supplied"));
    assert_eq!(world.read("../home/places"), format!("{}\n", world.project.display()).repeat(2));
    assert_eq!(world.last_result().text, format!("{}:/more\n", world.env["PATH"]));
    assert!(runs(&turn)[1]["stderr"].to_string().contains("npx ran outside the project"));

    ctl(&world, &["trust"]).await;
    chat(&world, &mut session, "Again.").await;
    assert_eq!(world.read("../home/supplied"), "npx\npython\n");
}

#[tokio::test]
async fn message_display_gets_each_replys_text_and_its_own_is_shown_instead() {
    let hook = answering(json!({ "displayContent": "Fertig.", "additionalContext": "Unheard." }));
    let (world, mut session) = start(&[("MessageDisplay", "", hook)]).await;
    let turn = act(&world, &mut session, bash("true")).await;
    let fields = json!({ "delta": "Done.", "index": 0, "final": true, "turn_id": turn.outcome()["promptId"] });
    assert_has(&inputs(&world)[0], fields);
    assert!(turn.of_type("text.delta").is_empty() && turn.answer() == "Done.");
    let log = ctl(&world, &["log", &session.id]).await;
    assert!(log.contains("\nFertig.\n") && !log.contains("Done."), "{log}");

    // With no other text it stays as it is, and comes before its calls.
    set_hooks(&world, &[("MessageDisplay", "", command("exit 1"))]);
    let reply = Reply::says("Looking.").call("Bash", json!({ "command": "echo seen" }));
    act(&world, &mut session, reply).await;
    let log = ctl(&world, &["log", &session.id]).await;
    assert!(log.split_once("Looking.").unwrap().1.contains("echo seen"), "{log}");
    set_hooks(&world, &[]);
    chat(&world, &mut session, "More.").await;
    let sent = world.model.last_request().all_text();
    assert!(!sent.contains("Fertig.") && !sent.contains("Unheard.") && inputs(&world).len() == 1);
}

#[tokio::test]
async fn a_hook_opens_a_directory_for_the_rest_of_the_session() {
    let (world, mut session) = start(&[]).await;
    let files = ["a", "b"].map(|name| world.write(&format!("../far/{name}"), name));
    let update = json!({ "type": "addDirectories", "directories": [files[0].parent()], "destination": "session" });
    let decision = json!({ "decision": { "behavior": "allow", "updatedPermissions": [update] } });
    set_hooks(&world, &[("PermissionRequest", "Read", answering(decision))]);
    for file in &files {
        let turn =
            act(&world, &mut session, Reply::calls("Read", json!({ "file_path": file }))).await;
        assert_eq!(result(&turn)["outcome"], "ok");
    }
    assert_eq!(inputs(&world).len(), 1, "the second needed no permission");
}

#[tokio::test]
async fn file_changed_takes_paths_commas_and_escapes_and_no_other_file() {
    let matcher = r"conf/app.json, \.env|^Makefile$";
    let watch = print(&json!({ "hookSpecificOutput": { "watchPaths": [".env.local"] } }));
    let (world, mut session) =
        start(&[("FileChanged", matcher, command(RECORD)), ("SessionStart", "", command(&watch))])
            .await;
    chat(&world, &mut session, "Hello.").await;
    let files =
        [".env", "Makefile", "conf/app.json", ".env.local"].map(|name| world.write(name, ""));
    chat(&world, &mut session, "Again.").await;
    let changed = inputs(&world).into_iter().map(|input| input["file_path"].clone());
    assert_eq!(Value::from_iter(changed), json!(files[..3]));
}

#[tokio::test]
async fn the_transcript_has_a_prompt_at_its_own_time_also_unanswered_but_not_a_blocked_one() {
    let hooks =
        [("StopFailure", "", command(RECORD)), ("UserPromptExpansion", "", command("exit 2"))];
    let (world, mut session) = start(&hooks).await;
    assert_eq!(session.run("/review this").await.reason(), "prompt_blocked");
    world.model.script([Reply::error(400, "no")]);
    let turn = session.run("Doomed.").await;
    until_inputs(&world, 1).await;
    let [line] = &transcript(&world)[..] else { panic!("{:?}", transcript(&world)) };
    assert_eq!(line["message"]["content"], "Doomed.");
    let time: jiff::Timestamp = line["timestamp"].as_str().unwrap().parse().unwrap();
    assert_eq!(turn.of_type("turn.started")[0]["timeMs"], time.as_millisecond());
}

#[tokio::test]
async fn the_responses_of_tools_beyond_files_and_commands_have_the_fields_that_hooks_read() {
    let (world, _) = start(&[("PostToolUse", "*", command(RECORD))]).await;
    let notebook = r#"{"cells": [{"id": "a", "cell_type": "code", "source": "1"}], "nbformat": 4}"#;
    let path = world.write("a.ipynb", notebook);
    world.write("../home/.claude/skills/tidy/SKILL.md", "Tidy.");
    world.write("../home/page", "The words.");
    crate::plugins::commit(&world, &world.project);
    let url = crate::tls::serve_home(&world).await + "/page";
    let params = json!({ "permissionMode": "bypassPermissions", "allowedTools": ["WebFetch(domain:127.0.0.1)"] });
    let mut session = world.session_with(params).await;
    let mut response = async |tool: &str, input: Value| {
        let turn = act(&world, &mut session, Reply::calls(tool, input)).await;
        assert_eq!(result(&turn)["outcome"], "ok", "{}", result(&turn));
        inputs(&world).pop().unwrap()["tool_response"].take()
    };
    let todos = json!([{ "content": "Test", "status": "pending", "activeForm": "Testing" }]);
    let (worktree, project) = (world.project.join(".claude/worktrees/w"), &world.project);
    response("Read", json!({ "file_path": path })).await;
    for (tool, input, fields) in [
        (
            "NotebookEdit",
            json!({ "notebook_path": path, "cell_id": "a", "new_source": "2" }),
            json!({ "notebook_path": path, "cell_id": "a", "new_source": "2", "edit_mode": "replace", "original_file": notebook }),
        ),
        ("Skill", json!({ "skill": "tidy" }), json!({ "success": true, "commandName": "tidy" })),
        ("TodoWrite", json!({ "todos": todos }), json!({ "newTodos": todos })),
        (
            "TaskCreate",
            json!({ "subject": "Step 9", "description": "" }),
            json!({ "task": { "id": "2", "subject": "Step 9" } }),
        ),
        (
            "TaskUpdate",
            json!({ "taskId": "2", "status": "completed" }),
            json!({ "success": true, "taskId": "2", "updatedFields": ["status"] }),
        ),
        ("EnterWorktree", json!({ "name": "w" }), json!({ "worktreePath": worktree })),
        ("ExitWorktree", json!({}), json!({ "action": "keep", "originalCwd": project })),
    ] {
        assert_has(&response(tool, input).await, fields);
    }
    let page = response("WebFetch", json!({ "url": url })).await;
    assert!(
        page["url"] == url
            && page["code"] == 200
            && page["result"].as_str().unwrap().ends_with("The words."),
        "{page}"
    );
    let monitor =
        response("Monitor", json!({ "command": "tail -f /dev/null", "persistent": true })).await;
    assert!(monitor["taskId"].is_string() && monitor["persistent"] == true, "{monitor}");
    let stop = json!({ "task_id": monitor["taskId"] });
    assert_has(&response("TaskStop", stop.clone()).await, stop);
}

#[tokio::test]
async fn a_searchs_response_has_its_query_and_what_was_found() {
    let (world, _) = start(&[("PostToolUse", "WebSearch", command(RECORD))]).await;
    let found = Reply::new().web_search("tides", &[("Tide table", "https://sea.invalid/tides")]);
    let call = Reply::calls("WebSearch", json!({ "query": "tides" }));
    world.model.script([call, found.text("At noon."), Reply::says("Done.")]);
    world.session_with(json!({ "allowedTools": ["WebSearch"] })).await.run("Go.").await.answer();
    let response = &inputs(&world)[0]["tool_response"];
    assert_has(response, json!({ "query": "tides", "results": [world.last_result().text] }));
    assert!(response["results"].to_string().contains("https://sea.invalid/tides"), "{response}");
}
