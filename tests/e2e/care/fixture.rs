//! A committed database with the records of eventful sessions, which later versions must still open.
//!
//! `UPDATE_FIXTURE=1 cargo test --test e2e care::fixture` makes it anew. Once a format has been
//! released, a change to it needs a migration and a further fixture instead.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::agents::{Cast, start};
use crate::environment::payloads;
use crate::history::{bash, edit, json_lines, png, read};

/// The only path in the fixture. It holds the project, and the home while the fixture is made.
const ROOT: &str = "/tmp/clauded-fixture";
const SOURCE: &str = "00000000-0000-4000-8000-000000000001";
const FORK: &str = "00000000-0000-4000-8000-000000000002";
const LEADER: &str = "00000000-0000-4000-8000-000000000003";
const RECORD_KINDS: &str = "agent answered asked call_completed call_started cleared closed \
    command_completed compacted conversation_rewound created env_changed epoch_started \
    files_rewound forked goal hooks notice queued replied setup_changed skill_called spent \
    steered task_completed task_started told turn_completed turn_paused turn_recovered \
    turn_resumed turn_started turn_stopping turn_suspended unanswered updated user_told \
    variables_lost workflow";

#[tokio::test]
async fn format_1_opens_whole_and_its_session_goes_on() {
    if std::env::var_os("UPDATE_FIXTURE").is_some() {
        make().await;
    }
    let mut world = at_fixed_endpoint();
    world.write_config("");
    fs::create_dir_all(Path::new(ROOT).join("project")).unwrap();
    let copy = world.state.join("clauded.db");
    fs::copy(fixture("db"), &copy).unwrap();
    assert_eq!(record_kinds(&copy), RECORD_KINDS);
    world.start_daemon().await;

    let expected = json_lines(&fs::read_to_string(fixture("jsonl")).unwrap());
    let events = json_lines(&export(&world).await);
    events.iter().zip(&expected).for_each(|(event, expected)| assert_eq!(event, expected));
    assert_eq!(events.len(), expected.len());
    assert_has(&ctl(&world, &["search", "picture"]).await, &["the fork", "the source"]);

    let mut client = world.connect().await;
    let place = json!({ "cwd": Path::new(ROOT).join("project"), "env": world.env });
    let notes = client.call("memory/list", json!({ "place": place })).await.to_string();
    assert_has(&notes, &["About tabs"]);
    assert_has(&ctl(&world, &["tasks", LEADER]).await, &["Tag the release"]);
    assert_has(&ctl(&world, &["workflow", "ls"]).await, &["trial"]);
    assert_has(&ctl(&world, &["schedule", "show", "nightly"]).await, &["Tidy up", "0 3 * * *"]);
    world.model.script([Reply::says("Still leading.")]);
    assert_eq!(ctl(&world, &["-p", "and now", "-r", LEADER]).await, "Still leading.\n");

    let before: Value =
        serde_json::from_slice(&fs::read(fixture("request.json")).unwrap()).unwrap();
    world.model.script([Reply::says("Still here.")]);
    assert_eq!(ctl(&world, &["-p", "years later", "-r", FORK]).await, "Still here.\n");
    let (before, after) = (prefix(&before), prefix(&world.model.last_request().body));
    assert_eq!(after[..before.len()], before);
}

/// Another endpoint would start a new epoch, and the model's port changes, so it serves as a proxy.
fn at_fixed_endpoint() -> World {
    let mut world = World::without_daemon();
    world.env.insert("ANTHROPIC_BASE_URL".into(), "http://model.invalid".into());
    world.env.insert("http_proxy".into(), world.model.url());
    world
}

fn fixture(extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/e2e/fixtures/format-1.{extension}"))
}

async fn export(world: &World) -> String {
    let tree = world.connect().await.call("session/tree", json!({ "sessionId": LEADER })).await;
    let agents = tree["agents"].as_array().unwrap().iter();
    let agents = agents.map(|agent| agent["sessionId"].as_str().unwrap());
    let mut lines = String::new();
    for id in [SOURCE, FORK, LEADER].into_iter().chain(agents) {
        lines += &ctl(world, &["export", id, "--format", "jsonl"]).await;
    }
    lines
}

fn record_kinds(path: &Path) -> String {
    let kind = |payload: String| match serde_json::from_str(&payload).unwrap() {
        Value::Object(record) => record.keys().next().unwrap().clone(),
        name => name.as_str().unwrap().to_owned(),
    };
    let kinds: std::collections::BTreeSet<_> = payloads(path).into_iter().map(kind).collect();
    Vec::from_iter(kinds).join(" ")
}

/// A request's tools, system blocks and message blocks as text, without cache markers.
fn prefix(request: &Value) -> Vec<String> {
    let messages =
        request["messages"].as_array().unwrap().iter().map(|message| &message["content"]);
    let lists = [&request["tools"], &request["system"]].into_iter().chain(messages);
    let blocks = lists.flat_map(|list| list.as_array().unwrap().clone());
    let text = |mut block: Value| {
        block.as_object_mut().unwrap().shift_remove("cache_control");
        block.to_string()
    };
    blocks.map(text).collect()
}

async fn make() {
    let _ = fs::remove_dir_all(ROOT);
    let mut world = at_fixed_endpoint();
    (world.state, world.project) =
        (Path::new(ROOT).join(".clauded"), Path::new(ROOT).join("project"));
    world.env.extend([("HOME".into(), ROOT.into()), ("DEPLOY_TOKEN".into(), "dummy".into())]);
    world.write_config("[model]\nretry_delay_seconds = 0.001\n");
    world.write("CLAUDE.md", "Be brief.\n");
    world.write("a.txt", "old\n");
    world.start_daemon().await;
    let params = json!({
        "sessionId": SOURCE, "systemPrompt": "You are a fixture.", "fallbackModel": "haiku",
        "tools": ["AskUserQuestion", "Bash", "Edit", "Read", "Write"], "allowedTools": ["Bash"],
    });
    let mut session = world.session_with(params).await;

    calls_and_approvals(&world, &mut session).await;
    let mut session = stops_and_restarts(&mut world, session).await;
    world.model.script([(); 3].map(|()| Reply::error(529, "Overloaded")));
    work(&world, &mut session, "fall back", []).await;
    session
        .call("session/update", json!({ "title": "the source", "permissionMode": "acceptEdits" }))
        .await;
    let undone = work(&world, &mut session, "make a file", [write("b.txt", "b\n")]).await;
    ctl(&world, &["rewind", SOURCE, &undone, "--yes"]).await;
    let mut session = world.attach(SOURCE, session.last_seq).await;
    work(&world, &mut session, "think again", []).await;
    session.call("session/close", json!({})).await;
    world.model.script([Reply::new().thinking("The end.").text("Forked.")]);
    ctl(&world, &["-p", "go on", "-r", SOURCE, "--fork-session", "--session-id", FORK]).await;
    ctl(&world, &["rename", FORK, "the fork"]).await;
    ctl(&world, &["archive", SOURCE]).await;

    fs::write(fixture("request.json"), &world.model.last_request().raw_body).unwrap();
    agents_and_automation(&world).await;
    fs::write(fixture("jsonl"), export(&world).await).unwrap();
    ctl(&world, &["backup", "backup.db"]).await;
    let mut database = open_database(&world.project.join("backup.db")).await;
    sqlx::raw_sql("PRAGMA page_size = 1024; VACUUM").execute(&mut database).await.unwrap();
    database.close().await.unwrap();
    fs::write(fixture("db"), fs::read(world.project.join("backup.db")).unwrap()).unwrap();
    world.stop_daemon().await;
    fs::remove_dir_all(ROOT).unwrap();
}

async fn calls_and_approvals(world: &World, session: &mut Session) {
    let options = ["Tea", "Milk"].map(|label| json!({ "label": label, "description": "A drink" }));
    let question = json!({ "question": "Which?", "header": "Drink", "options": options, "multiSelect": false });
    world.model.script([
        read("a.txt").thinking("Look first.").redacted_thinking(),
        edit("a.txt", "old", "new"),
        write("denied.txt", "no\n"),
        Reply::calls("AskUserQuestion", json!({ "questions": [question] })),
        bash("mkdir sub; cd sub; seq 10000 16000; cd .."),
        Reply::says("Cut o").stop_reason("max_tokens"),
        Reply::says("ff."),
    ]);
    let image = json!({ "type": "image", "source": { "data": BASE64_STANDARD.encode(png()) } });
    session
        .prompt_with(json!({ "content": [{ "type": "text", "text": "a picture" }, image] }))
        .await;
    session.answer_next("allow").await;
    session.answer_next("deny").await;
    let asked = session.until("approval.requested").await;
    session.prompt_with(json!({ "content": "and be quick", "mode": "steer" })).await;
    ctl(world, &["approve", asked["approvalId"].as_str().unwrap(), "1", "--note", "hot"]).await;
    session.until_turn_ends().await.answer();
}

async fn stops_and_restarts(world: &mut World, mut session: Session) -> Session {
    let gate = Gate::new();
    let task = Reply::calls("Bash", json!({ "command": "sleep 600", "run_in_background": true }));
    let held = Reply::says("Half").hold(&gate);
    world.model.script([task, held.clone(), held]);
    session.prompt("start a task").await;
    gate.reached().await;
    world.stop_daemon().await;
    world.start_daemon_with(|daemon| _ = daemon.env_remove("ANTHROPIC_API_KEY")).await;
    let mut session = world.attach(SOURCE, session.last_seq).await;
    session.until("turn.paused").await;
    world.restart_daemon().await;
    gate.reached_by(2).await;

    let mut session = world.attach(SOURCE, session.last_seq).await;
    session.call("session/continue", json!({ "env": world.env })).await;
    session.call("session/interrupt", json!({})).await;
    session.until_turn_ends().await;
    session
}

async fn agents_and_automation(world: &World) {
    world.write(".claude/skills/greet/SKILL.md", "---\ndescription: Greets\n---\nGreet $0.\n");
    let hook = json!([{ "hooks": [{ "type": "command", "command": "true" }] }]);
    let mut session = world
        .session_with(json!({
            "sessionId": LEADER, "systemPrompt": "You lead.", "permissionMode": "bypassPermissions",
            "settings": { "hooks": { "UserPromptSubmit": hook, "PostToolUse": hook } },
            "settingSources": ["project"],
        }))
        .await;
    let note = json!({ "action": "save", "name": "tabs", "description": "About tabs", "type": "feedback", "body": "Use them." });
    let script = "export const meta = { name: 'trial', description: 'A trial' }\n\
        phase('One'); log('begun'); return await agent('Do job:step now.')";
    let cast = Cast::new(world);
    cast.script(
        "root",
        [
            Reply::calls("Skill", json!({ "skill": "greet", "args": "all" })),
            Reply::calls("Memory", note),
            Reply::calls(
                "TaskCreate",
                json!({ "subject": "Tag the release", "description": "Soon." }),
            ),
            Reply::calls("SendUserMessage", json!({ "message": "Half way." })),
            start("helper", json!({})),
            Reply::calls("Workflow", json!({ "script": script })),
        ],
    );
    session.prompt_with(json!({ "content": "Lead.", "headless": true })).await;
    session.until_turn_ends().await.answer();
    let verdict = json!({ "ok": true, "reason": "It is.", "impossible": false });
    cast.script("side", [Reply::says(verdict.to_string())]);
    for prompt in ["/greet you", "/goal all is well", "/compact", "/clear", "Anew."] {
        assert_eq!(session.run(prompt).await.reason(), "completed", "{prompt}");
    }
    session.call("session/update", json!({ "appendSystemPrompt": "Be kind." })).await;
    let routine = ["Tidy up", "--name", "nightly", "--cron", "0 3 * * *", "--no-save-key"];
    ctl(world, &[&["schedule", "add"], &routine[..]].concat()).await;
    ctl(world, &["schedule", "pause", "nightly"]).await;
}
