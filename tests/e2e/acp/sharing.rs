//! An editor and other clients on one session.

use super::*;

#[tokio::test]
async fn an_editor_that_quits_answers_nothing_and_the_next_one_is_asked() {
    let world = World::start().await;
    world.script_call("Bash", json!({ "command": "touch ran" }));
    let mut first = Editor::in_new_session(&world, &[]).await;
    first.prompt("Go.").await;
    first.permission().await;
    let mut session = world.attach(&first.id, 0).await;
    first.quit().await;
    assert_eq!(session.call("session/get", json!({})).await["status"], "waiting");

    let mut second = Editor::loading(&world, &session.id).await;
    assert!(second.choose("project").await["content"].to_string().contains("$ touch ran"));
    second.until("agent_message_chunk", "Done.").await;
    assert_eq!(second.text("user_message"), "Go.");
    assert!(world.read(".claude/settings.local.json").contains("touch"));

    // An empty panel is not where the user left off.
    session.until("turn.completed").await;
    let _panel = Editor::in_new_session(&world, &[]).await;
    world.model.script([Reply::says("Here.")]);
    let latest = world.claudectl(&["-p", "More.", "-c", "--output-format=json"]).await.json();
    assert_eq!(latest["session_id"], session.id);
}

#[tokio::test]
async fn another_clients_turn_appears_and_its_answer_withdraws_the_question() {
    let world = World::start().await;
    world.script_call("Write", json!({ "file_path": "a.txt", "content": "a" }));
    let mut editor = Editor::in_new_session(&world, &[]).await;
    let mut session = world.attach(&editor.id, 0).await;
    session.prompt("From the terminal.").await;
    let request = editor.permission().await;
    session.answer_next("deny").await;
    let withdrawn = editor.find("a withdrawal", |it| it["method"] == "$/cancel_request").await;
    assert_eq!(withdrawn["params"]["requestId"], request["id"]);
    editor.reply(&request, json!({ "outcome": "selected", "optionId": "allow" })).await;
    editor.until("agent_message_chunk", "Done.").await;
    assert_eq!(editor.text("user_message"), "From the terminal.");
    assert!(!world.project.join("a.txt").exists());

    let changes = json!({ "permissionMode": "plan", "model": "haiku", "title": "Renamed" });
    session.call("session/update", changes).await;
    editor.until("current_mode_update", "plan").await;
    editor.until("config_option_update", r#""currentValue":"claude-haiku"#).await;
    editor.until("session_info_update", "Renamed").await;
    let item = json!({ "list": { "session": session.id }, "item": { "subject": "Pick plums" } });
    session.client.call("checklist/add", item).await;
    editor.until("plan", "Pick plums").await;
}

#[tokio::test]
async fn a_load_joins_in_mid_answer_and_a_close_leaves_that_turn_running() {
    let (world, gates) = (World::start().await, [Gate::new(), Gate::new()]);
    world.model.script([Reply::says("One, ")
        .hold(&gates[0])
        .more("two, ")
        .hold(&gates[1])
        .more("three.")]);
    let mut session = world.session().await;
    session.prompt("Count.").await;
    session.until("text.delta").await;
    let mut editor = Editor::loading(&world, &session.id).await;
    editor.until("agent_message_chunk", "One").await;
    editor.call("session/resume", json!({ "cwd": world.project })).await;
    gates[0].release();
    editor.until("agent_message_chunk", "two").await;
    assert_eq!(editor.text("agent_message"), "One, two, ");
    let queued = editor.prompt("Never.").await;
    editor.call("session/close", json!({})).await;
    assert_eq!(editor.stop_reason(queued).await, "cancelled");
    gates[1].release();
    session.until("reply.completed").await;
    assert_eq!(session.until("turn.completed").await["reason"], "completed");
}

#[tokio::test]
async fn a_resume_follows_an_agent_that_is_at_work_under_another() {
    let world = World::start().await;
    let (cast, gate) = (Cast::new(&world), Gate::new());
    cast.script("root", [start("outer", json!({})), Reply::says("Over.")]);
    cast.script("outer", [start("inner", json!({}))]);
    let write = json!({ "file_path": "x.txt", "content": "x" });
    cast.script("inner", [Reply::new().hold(&gate).call("Write", write)]);
    let mut session = world.session().await;
    session.prompt("Delegate.").await;
    gate.reached().await;
    let mut editor = Editor::start(&world, &[]).await;
    editor.call("session/resume", session.params(json!({ "cwd": world.project }))).await;
    gate.release();
    let asked = editor.choose("allow").await;
    editor.until("agent_message_chunk", "Over.").await;
    let announced = editor.until("tool_call", "inner: Write").await;
    assert_eq!(announced["toolCallId"], asked["toolCallId"]);
    assert_eq!(announced["locations"][0]["path"], json!(world.project.join("x.txt")));
    assert_eq!(editor.until("tool_call_update", "newText").await["status"], "completed");
}

#[tokio::test]
async fn a_load_that_outruns_the_editor_shows_each_call_once() {
    let world = World::start().await;
    world.write("a.txt", "plums\n".repeat(100));
    let read = |reply: Reply, _| reply.call("Read", json!({ "file_path": "a.txt" }));
    world.model.script([(0..150).fold(Reply::new(), read), Reply::says("Done.")]);
    let mut session = world.session().await;
    session.run("Read.").await.answer();
    let editor = Editor::loading(&world, &session.id).await;
    let ended = editor.updates("tool_call_update");
    let ended = ended.iter().filter(|update| update["status"] == "completed").count();
    assert_eq!((editor.updates("tool_call").len(), ended), (150, 150));
    assert_eq!(editor.text("agent_message"), "Done.");
}

#[tokio::test]
async fn the_editors_servers_join_those_of_the_session() {
    let (world, server) = (World::start().await, Scripted::start(Era::Legacy).await);
    let mut session = world.session_with(crate::mcp::with_server(server.config())).await;
    let mut editor = Editor::start(&world, &[]).await;
    let own =
        json!({ "name": "own", "command": "bash", "args": server.config()["args"], "env": [] });
    let params = session.params(json!({ "cwd": world.project, "mcpServers": [own] }));
    editor.call("session/resume", params.clone()).await;
    let last_seq = session.call("session/get", json!({})).await["lastSeq"].take();
    let closing = editor.send("session/close", session.params(json!({}))).await;
    editor.call("session/resume", params).await;
    assert_eq!(editor.response(closing).await["result"], json!({}));
    assert_eq!(session.call("session/get", json!({})).await["lastSeq"], last_seq);
    let listed = session.call("mcp/list", json!({})).await;
    assert_eq!([&listed["servers"][0]["name"], &listed["servers"][1]["name"]], ["it", "own"]);
}

#[tokio::test]
async fn deleting_the_session_elsewhere_answers_the_prompt() {
    let world = World::start().await;
    world.model.script([Reply::says("So,").stall()]);
    let mut editor = Editor::in_new_session(&world, &[]).await;
    let prompt = editor.prompt("Go.").await;
    editor.until("agent_message_chunk", "So,").await;
    world.claudectl(&["rm", &editor.id]).await.success();
    let response = editor.response(prompt).await;
    // The turn's end may be overtaken by the deletion.
    let is_told = response["error"].to_string().contains("deleted");
    assert!(is_told || response["result"]["stopReason"] == "cancelled", "{response}");
    editor.until("tool_call", "deleted").await;
}
