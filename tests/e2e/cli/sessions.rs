//! The commands that show a session, answer it, steer it or end it.

use std::process::Stdio;

use super::*;

#[tokio::test]
async fn approvals_are_listed_whole_and_answered_from_the_shell() {
    let world = World::start().await;
    let options = ["Tea", "Milk"].map(|label| json!({ "label": label, "description": "A drink" }));
    let question = json!({ "question": "Which?", "header": "Drink", "options": options, "multiSelect": false });
    world.model.script([
        bash("touch a\ntouch \u{202e}b"),
        Reply::calls("AskUserQuestion", json!({ "questions": [question] })),
        Reply::says("Done."),
    ]);
    let mut session = world.session().await;
    world.claudectl(&["send", &session.id, "go"]).await.success();

    let approval = session.until("approval.requested").await;
    let id = approval["approvalId"].as_str().unwrap();
    let listed = world.claudectl(&["approvals"]).await;
    for part in [id, approval["reason"].as_str().unwrap(), "$ touch a", r"touch \u{202e}b"] {
        assert!(listed.success().contains(part), "{part} in {listed:?}");
    }
    assert_eq!(
        world.claudectl(&["approvals", "--json"]).await.json()[0]["input"],
        approval["input"]
    );
    world.claudectl(&["deny", id, "--note", "not now"]).await.success();
    world.claudectl(&["approve", id]).await.failure();

    let approval = session.until("approval.requested").await;
    let id = approval["approvalId"].as_str().unwrap();
    assert!(world.claudectl(&["approve", id]).await.failure().contains("1 answer"));
    world.claudectl(&["approve", id, "2"]).await.success();
    session.until_turn_ends().await;
    let results = world.model.last_request().tool_results();
    assert!(results[0].text.contains("not now") && results[1].text.contains("Milk"), "{results:?}");
}

#[tokio::test]
async fn sessions_are_logged_renamed_archived_and_removed() {
    let world = World::start().await;
    world.model.script([bash("echo from-the-shell"), Reply::says("All \x1b[2Jdone.")]);
    let result = ask(&world, &["say it", "--allowed-tools", "Bash"]).await;
    let id = &result["session_id"].as_str().unwrap()[..8];

    let log = world.claudectl(&["log", id]).await;
    for part in ["> say it\n", "│ from-the-shell\n", "All \\u{1b}[2Jdone.\n"] {
        assert!(log.success().contains(part), "{part} in {log:?}");
    }
    let events = world.claudectl(&["log", id, "--json"]).await;
    assert_eq!(json!(events.success().lines().count()), sessions(&world).await[0]["lastSeq"]);

    world.claudectl(&["rename", id, "new \x07name"]).await.success();
    let listed = world.claudectl(&["ls"]).await;
    assert!(listed.success().contains(id) && listed.success().contains("name"), "{listed:?}");
    assert!(!listed.success().contains('\x07'));
    world.claudectl(&["archive", id]).await.success();
    assert_eq!(world.claudectl(&["ls"]).await.success(), "");
    world.claudectl(&["unarchive", id]).await.success();
    assert!(world.claudectl(&["ls"]).await.success().contains(id));

    world.claudectl(&["rm", id, "no-such-id"]).await.failure();
    assert_eq!(sessions(&world).await.len(), 1);
    world.claudectl(&["rm", id]).await.success();
    assert_eq!(sessions(&world).await.len(), 0);
}

#[tokio::test]
async fn a_task_a_turn_and_a_session_are_stopped_from_the_shell() {
    let world = World::start().await;
    let (task, reply) = (world.command_gate(), Gate::new());
    let call = json!({ "command": task.command(), "run_in_background": true });
    world.model.script([Reply::calls("Bash", call), Reply::says("Started").hold(&reply)]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("go").await;
    let started = session.until("task.started").await;
    reply.reached().await;

    world.claudectl(&["kill", &session.id, started["taskId"].as_str().unwrap()]).await.success();
    assert_eq!(session.until("task.completed").await["status"], "stopped");
    world.claudectl(&["interrupt", &session.id]).await.success();
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    world.claudectl(&["close", &session.id]).await.success();
    session.until("session.closed").await;
}

#[tokio::test]
async fn send_steers_the_running_turn() {
    let world = World::start().await;
    let gate = world.command_gate();
    world.model.script([bash(&gate.command()), Reply::says("Turned.")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("go").await;
    gate.reached().await;

    world.claudectl(&["send", &session.id, "go left", "--steer"]).await.success();
    gate.release();
    let turn = session.until_turn_ends().await;
    assert_eq!((turn.answer().as_str(), turn.of_type("prompt.steered").len()), ("Turned.", 1));
    assert!(world.model.last_request().last_user_text().contains("go left"));
}

#[tokio::test]
async fn continue_brings_the_key_to_a_paused_turn() {
    let mut world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Lost").hold(&gate), Reply::says("Kept.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    gate.reached().await;
    world.stop_daemon().await;
    let key = world.env.remove("ANTHROPIC_API_KEY").unwrap();
    world.start_daemon().await;
    let mut session = world.attach(&session.id, 0).await;
    session.until("turn.paused").await;

    assert!(world.claudectl(&["continue", &session.id]).await.failure().contains("key"));
    world.env.insert("ANTHROPIC_API_KEY".into(), key);
    world.claudectl(&["continue", &session.id]).await.success();
    assert_eq!(session.until_turn_ends().await.answer(), "Kept.");
}

#[tokio::test]
async fn watch_prints_each_change_of_state_once_and_outlasts_a_restart() {
    let world = World::start().await;
    let (first, second) = (Gate::new(), Gate::new());
    world.model.script([bash("touch a").hold(&first), Reply::says("Done.").hold(&second)]);
    let mut session = world.session().await;
    session.prompt("the job").await;
    first.reached().await;
    let mut lines = world.spawn_claudectl(&["watch"]);
    let mut objects = world.spawn_claudectl(&["watch", "--json"]);
    let mut both_show = async |line: &str, json: &str| {
        lines.until_output(line).await;
        objects.until_output(json).await;
    };

    both_show("running   the job\n", r#""status":"running""#).await;
    first.release();
    both_show("Bash touch a)\n", r#""status":"waiting""#).await;
    session.answer_next("allow").await;
    second.reached().await;
    second.release();
    both_show("idle      the job  (completed)\n", r#""status":"idle""#).await;
    world.claudectl(&["daemon", "restart"]).await.success();
    world.claudectl(&["rm", &session.id]).await.success();
    both_show("deleted   the job\n", r#"{"type":"session.deleted""#).await;

    lines.signal(Signal::TERM);
    let output = lines.finish().await.stdout;
    let states: Vec<_> =
        output.lines().map(|line| line.split_whitespace().nth(2).unwrap()).collect();
    assert_eq!(states, ["running", "waiting", "running", "idle", "deleted"]);
}

#[tokio::test]
async fn a_closed_output_pipe_ends_quietly() {
    let world = World::start().await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = world.claudectl_command(&["ls", "--json"]);
    let child = command.stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
    let output = in_time("claudectl to exit", child.wait_with_output()).await.unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
