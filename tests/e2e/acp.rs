//! `claudectl acp` with the official SDK as the editor. What that must see is asserted in
//! `tests/acp`, which also holds every message against the SDK's schema.

mod editor;
mod hosts;
mod sharing;
mod turns;

use std::path::{Path, PathBuf};

use tokio::process::Command;

use self::editor::Editor;
use crate::agents::{Cast, call, start};
use crate::components::node;
use crate::mcp::server::{Era, Scripted};
use crate::mcp::web::Web;
use crate::support::*;

/// Puts the scripts of `tests/acp` in the home, and returns Node. `None` if the SDK is not installed.
pub(crate) fn install_editor(world: &World) -> Option<PathBuf> {
    let (node, modules) = node("target/acp-sdk/node_modules")?;
    // Node looks for packages beside the script.
    std::os::unix::fs::symlink(modules, world.home.join("node_modules")).unwrap();
    for name in ["editor.mjs", "scenarios.mjs"] {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/acp").join(name);
        std::fs::copy(source, world.home.join(name)).unwrap();
    }
    Some(node)
}

/// Returns false if the SDK is not installed.
async fn run(world: &World, scenario: &str, argument: Value) -> bool {
    let Some(node) = install_editor(world) else { return false };
    let mut command = Command::new(node);
    command.arg(world.home.join("scenarios.mjs")).kill_on_drop(true);
    command.args([scenario, env!("CARGO_BIN_EXE_claudectl"), &argument.to_string()]);
    let output = Process::spawn(command.current_dir(&world.project).env_clear().envs(&world.env));
    let output = output.finish().await;
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    true
}

fn questions() -> Value {
    let question = |text: &str, [a, b]: [&str; 2], many: bool| {
        let options = [a, b].map(|label| json!({ "label": label, "description": "A choice" }));
        json!({ "question": text, "header": "Fruit", "options": options, "multiSelect": many })
    };
    json!({ "questions": [question("Which?", ["Plum", "Pear"], false), question("And?", ["Fig", "Lime"], true)] })
}

#[tokio::test]
async fn a_turn_shows_its_text_calls_diffs_and_plan_and_a_load_shows_the_same() {
    let world = World::start().await;
    world.write("a.txt", "one\ntwo\nthree");
    let todos = json!([{ "content": "Count", "status": "in_progress", "activeForm": "Counting" }]);
    world.model.script([
        Reply::new().thinking("Look first.").deltas(["Let me ", "see."]).call_with_id(
            "read",
            "Read",
            json!({ "file_path": "a.txt" }),
        ),
        call(
            "edit",
            "Edit",
            json!({ "file_path": "a.txt", "old_string": "two", "new_string": "2" }),
        ),
        call("write", "Write", json!({ "file_path": "b.txt", "content": "new\n" })),
        call("bash", "Bash", json!({ "command": "touch ran" })),
        call("todo", "TodoWrite", json!({ "todos": todos })),
        Reply::says(" Done."),
    ]);
    if run(&world, "working", Value::Null).await {
        assert_eq!([world.read("a.txt"), world.read("b.txt")], ["one\n2\nthree", "new\n"]);
        assert!(!world.project.join("ran").exists());
    }
}

#[tokio::test]
async fn sessions_are_listed_renamed_forked_resumed_closed_and_deleted() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    if run(&world, "sessions", Value::Null).await {
        let text = world.model.last_request().all_text();
        assert_eq!(["One.", "Two.", "Three."].map(|it| text.contains(it)), [true, false, true]);
    }
}

#[tokio::test]
async fn options_commands_and_attachments_reach_the_model() {
    let world = World::start().await;
    world.write("my notes.txt", "saved plums\n");
    world.write("draft.txt", "old pears\n");
    world.write("other.txt", "unasked figs\n");
    world.model.respond_with(|_| Reply::says("Seen."));
    if run(&world, "options", Value::Null).await {
        let request = world.model.last_request();
        assert!(request.model().contains("opus"), "{}", request.model());
        assert_eq!(request.body["output_config"]["effort"], "low");
        assert_eq!(request.blocks_of_type("image").len(), 1);
        let has = ["saved plums", "unsaved pears", "old pears", "unasked figs"];
        assert_eq!(has.map(|it| request.all_text().contains(it)), [true, true, false, false]);
    }
}

#[tokio::test]
async fn the_editors_servers_work_and_questions_are_forms() {
    let world = World::start().await;
    let server = Scripted::start(Era::Legacy).await;
    let web = Web::start(&server).await;
    let age =
        json!({ "type": "object", "properties": { "age": { "type": "integer", "minimum": 18 } } });
    let page = json!({ "mode": "url", "message": "Pay.", "url": "https://pay.invalid/1", "elicitationId": "1" });
    world.model.script([
        call("http", "mcp__http__echo", json!({ "text": "a" })),
        call("sse", "mcp__sse__echo", json!({ "text": "b" })),
        call("form", "mcp__it__ask", json!({ "message": "How old?", "requestedSchema": age })),
        call("page", "mcp__it__ask", page),
        call("ask", "AskUserQuestion", questions()),
        Reply::says("Done."),
    ]);
    if run(&world, "forms", json!({ "stdio": server.config(), "origin": web.origin })).await {
        let request = world.model.last_request();
        assert_says(&request.tool_result("http"), false, &["echo: a"]);
        assert_says(&request.tool_result("sse"), false, &["echo: b"]);
        assert_says(&request.tool_result("form"), false, &[r#"{"age":30}"#]);
        assert_says(&request.tool_result("page"), false, &["accept"]);
        assert_says(&request.tool_result("ask"), false, &["Quince", "Fig, Lime"]);
        assert!(server.running().iter().any(|launch| launch.env.contains("FRUIT=plum")));
    }
}

#[tokio::test]
async fn an_agents_calls_and_approvals_are_shown_under_its_name() {
    let world = World::start().await;
    let cast = Cast::new(&world);
    cast.script("root", [start("helper", json!({})), Reply::says("Over.")]);
    let write = call("write", "Write", json!({ "file_path": "x.txt", "content": "x\n" }));
    cast.script("helper", [write, Reply::says("The report.")]);
    if run(&world, "agents", Value::Null).await {
        assert_eq!(world.read("x.txt"), "x\n");
    }
}

#[tokio::test]
async fn a_missing_key_asks_for_signing_in() {
    let mut world = World::without_daemon();
    world.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
    world.start_daemon().await;
    world.model.script([Reply::says("In.")]);
    if run(&world, "signing", json!({ "key": API_KEY, "url": world.model.url() })).await {
        assert_eq!(world.model.last_request().key(), Some(API_KEY));
    }
}
