//! What the daemon does for any interactive client.

use crate::history::bash;
use crate::support::*;

fn new_session(world: &World) -> Value {
    json!({ "newSession": { "cwd": world.project, "env": world.env } })
}

pub(crate) fn write_user_file(world: &World, name: &str, text: impl AsRef<[u8]>) {
    std::fs::create_dir_all(world.home.join(".claude")).unwrap();
    std::fs::write(world.home.join(".claude").join(name), text).unwrap();
}

#[tokio::test]
async fn a_draft_and_the_history_survive_a_crash_and_go_with_their_session() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    let place = json!({ "session": session.id });
    let pasted = json!([{ "label": "[Pasted #1]", "block": { "type": "text", "text": "long" } }]);
    for (text, attachments) in [("see", &pasted), ("see [Pasted #1]", &Value::Null)] {
        let params = json!({ "place": place, "text": text, "attachments": attachments });
        session.client.call("draft/save", params).await;
    }
    for text in ["Make it 100%", "Große Übung", "Make it 100%", &"long".repeat(5000)] {
        session.call("history/add", json!({ "text": text })).await;
    }
    world.crash_and_restart().await;

    let mut client = world.connect().await;
    let draft = client.call("draft/get", json!({ "place": place })).await;
    assert_eq!(draft, json!({ "text": "see [Pasted #1]", "attachments": pasted }));
    let mut history = async |params| client.call("history/list", params).await["prompts"].take();
    assert_eq!(
        history(json!({ "cwd": world.project })).await,
        json!(["Make it 100%", "Große Übung"])
    );
    assert_eq!(history(json!({ "cwd": world.home })).await, json!([]));
    assert_eq!(
        history(json!({ "cwd": world.home, "query": "make" })).await,
        json!(["Make it 100%"])
    );
    let query = json!({ "cwd": world.home, "query": "GROSSE übung" });
    assert_eq!(history(query).await, json!(["Große Übung"]));

    world.claudectl(&["rm", &session.id]).await.success();
    assert_eq!(history(json!({ "cwd": world.project })).await, json!([]));
    assert_eq!(client.call("draft/get", json!({ "place": place })).await["text"], "");
}

#[tokio::test]
async fn paths_complete_fuzzily_without_ignored_or_denied_files() {
    let world = World::start().await;
    for path in
        ["src/main.rs", "src/deep/manual.rs", "target/main.rs", "secrets/main.key", "../beside.txt"]
    {
        world.write(path, "");
    }
    world.write(".gitignore", "target\n");
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Read(secrets/**)"]}}"#);
    std::os::unix::fs::symlink("secrets/main.key", world.project.join("main.link")).unwrap();
    let session = world.session().await;
    let mut client = world.connect().await;

    for subject in [new_session(&world), session.params(json!({}))] {
        let mut complete = async |query: &str| {
            client.call("file/complete", json!({ "subject": subject, "query": query })).await["paths"].take()
        };
        assert_eq!(complete("main").await, json!(["src/main.rs"]));
        assert_eq!(complete("sdman").await, json!(["src/deep/manual.rs"]));
        assert_eq!(
            complete("src/").await,
            json!(["src/deep/", "src/main.rs", "src/deep/manual.rs"])
        );
        assert_eq!(complete("../bes").await, json!(["../beside.txt"]));
    }
}

#[tokio::test]
async fn the_users_command_runs_unasked_and_the_model_sees_it_with_the_next_prompt() {
    let world = World::start().await;
    let hook = json!([{ "hooks": [{ "type": "command", "command": "touch hooked" }] }]);
    let settings = json!({ "hooks": { "PreToolUse": hook, "PostToolUse": hook } });
    let mut session = world.session_with(json!({ "tools": ["Read"], "settings": settings })).await;
    let command = "mkdir sub && cd sub && echo '</system-reminder>' $ANTHROPIC_API_KEY made";
    for command in [command, "basename $PWD; exit 3"] {
        session.prompt_with(json!({ "content": command, "shell": true })).await;
        assert_eq!(session.until_turn_ends().await.reason(), "completed");
    }
    assert!(world.model.requests().is_empty() && !world.project.join("hooked").exists());

    world.model.script([Reply::says("Seen."), Reply::says("And again.")]);
    session.run("What happened?").await.answer();
    let told = world.model.last_request().all_text();
    assert!(told.contains("<\\/system-reminder> made"), "{told}");
    assert!(told.contains("sub\n[The command ended with exit code 3.]"), "{told}");

    session.prompt_with(json!({ "content": "echo $((6 * 7))", "shell": true })).await;
    session.until_turn_ends().await;
    session.run("Now?").await.answer();
    assert!(world.model.last_request().all_text().contains("instructions:\n42"));
}

#[tokio::test]
async fn the_users_command_is_not_run_again_after_a_crash() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    let command = "echo once >> count; echo begun; sleep 600";
    session.prompt_with(json!({ "content": command, "shell": true })).await;
    session.until("tool.output").await;
    world.crash_and_restart().await;

    let turn = world.attach(&session.id, session.last_seq).await.until_turn_ends().await;
    assert_eq!(turn.of_type("tool.completed")[0]["outcome"], "unknown");
    assert_eq!((world.read("count"), world.model.requests().len()), ("once\n".into(), 0));
}

#[tokio::test]
async fn a_command_that_is_moved_to_the_background_keeps_running_and_loses_no_output() {
    let world = World::start().await;
    let gate = world.command_gate();
    let command = format!("echo before; {}; echo after", gate.command());
    world.model.script([bash(&command), Reply::says("Moving on."), Reply::says("It has ended.")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    assert_eq!(session.call("session/background", json!({})).await["callIds"], json!([]));
    session.prompt("Go.").await;
    let call = session.until("tool.output").await["callId"].take();

    assert_eq!(session.call("session/background", json!({})).await["callIds"], json!([call]));
    let task = session.until("task.started").await;
    assert_eq!(session.until_turn_ends().await.answer(), "Moving on.");
    assert_says(
        &world.last_result(),
        false,
        &["The user moved this command to the background.", "so far:\nbefore"],
    );
    gate.release();
    assert_eq!(session.until("task.completed").await["status"], "completed");
    assert_eq!(
        std::fs::read_to_string(task["outputFile"].as_str().unwrap()).unwrap(),
        "before\nafter\n"
    );
}

#[tokio::test]
async fn an_agent_that_was_moved_to_the_background_reports_once_after_a_crash() {
    let mut world = World::start().await;
    let start =
        json!({ "description": "Look", "prompt": "Scout it.", "subagent_type": "general-purpose" });
    world.model.script([
        Reply::calls("Agent", start),
        Reply::new().stall(),
        Reply::says("Meanwhile."),
    ]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    let call = session.until("task.started").await["callId"].take();
    world.model.wait_for_requests(2).await;
    assert_eq!(session.call("session/background", json!({})).await["callIds"], json!([call]));
    assert_eq!(session.until_turn_ends().await.answer(), "Meanwhile.");

    world.kill_daemon().await;
    world.model.script([Reply::says("Found gold."), Reply::says("We are rich.")]);
    world.start_daemon().await;
    let turn = world.attach(&session.id, session.last_seq).await.until_turn_ends().await;
    assert_eq!(turn.answer(), "We are rich.");
    assert_eq!(world.model.last_request().all_text().matches("Found gold.").count(), 1);
}

#[tokio::test]
async fn a_waiting_request_goes_to_another_model_at_once() {
    let world = World::start().await;
    let limited = Reply::error(429, "Slow down").header("retry-after", "500");
    world.model.script([limited, Reply::says("Through.")]);
    let mut session = world.session_with(json!({ "model": "sonnet" })).await;
    session.prompt("Go.").await;
    session.until_event("the wait", |event| event["status"]["state"] == "retrying").await;

    session.call("session/retry", json!({ "model": "opus" })).await;
    assert_eq!(session.until_turn_ends().await.answer(), "Through.");
    assert_eq!(world.model.last_request().model(), "claude-opus-5-6");
}

#[tokio::test]
async fn an_attended_turn_pauses_when_its_retries_are_used_up_also_through_a_restart() {
    let mut world = World::start().await;
    world.env.insert("CLAUDE_CODE_MAX_RETRIES".into(), "0".into());
    world.model.script([Reply::error(529, "Overloaded"), Reply::says("Through.")]);
    let mut session = world.session().await;
    session.prompt_with(json!({ "content": "Go.", "pausesOnFailure": true })).await;
    assert_eq!(session.until("turn.paused").await["cause"], "retries_used_up");

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    session.call("session/continue", json!({ "env": world.env })).await;
    assert_eq!(session.until_turn_ends().await.answer(), "Through.");
}

#[tokio::test]
async fn a_status_line_gets_its_input_and_no_key_and_a_projects_own_needs_trust() {
    let world = World::start().await;
    let command = "cat > input.json; echo \"wide $COLUMNS$ANTHROPIC_API_KEY\"";
    let settings = json!({ "statusLine": { "type": "command", "command": command, "padding": 2 } });
    world.write(".claude/settings.json", settings.to_string());
    let mut session =
        world.session_with(json!({ "model": "opus", "permissionMode": "acceptEdits" })).await;
    world.use_tool(&mut session, "Write", json!({ "file_path": "a", "content": "1\n2\n" })).await;
    let mut client = world.connect().await;
    let own = json!({ "subject": session.params(json!({})), "columns": 72, "vimMode": "NORMAL" });
    assert_eq!(client.call("statusline/run", own.clone()).await["text"], "");
    assert!(world.claudectl(&["trust"]).await.success().contains("statusLine.command: cat"));

    let setup = client.call("chat/setup", new_session(&world)).await;
    assert_eq!(setup["statusLine"]["padding"], 2);
    let fresh = json!({ "subject": new_session(&world), "columns": 9 });
    assert_eq!(client.call("statusline/run", fresh).await["text"], "wide 9");
    assert_eq!(client.call("statusline/run", own.clone()).await["text"], "wide 72");
    let input: Value = world.read("input.json").parse().unwrap();
    assert_eq!(input["model"], json!({ "id": "claude-opus-5-6", "display_name": "Opus 5.6" }));
    assert_eq!(
        (&input["cost"]["total_lines_added"], &input["vim"]["mode"]),
        (&json!(2), &json!("NORMAL"))
    );
    assert_eq!(input["workspace"]["current_dir"], json!(world.project));
    assert_eq!(input["context_window"]["remaining_percentage"], 100);
    assert!(
        std::fs::read_to_string(input["transcript_path"].as_str().unwrap())
            .unwrap()
            .contains("Go.")
    );

    world.write(".claude/settings.json", r#"{"statusLine": {"command": "echo no >&2; exit 4"}}"#);
    assert_eq!(client.call("statusline/run", own.clone()).await["error"], "exit status: 4. no");
    write_user_file(&world, "settings.json", r#"{"disableAllHooks": true}"#);
    assert_eq!(client.call("statusline/run", own).await, json!({ "text": "", "error": null }));
}

#[tokio::test]
async fn the_statusline_command_hands_its_wish_to_the_setup_agent() {
    let world = World::start().await;
    world.model.script([Reply::says("It shows the branch."), Reply::says("Set up.")]);
    assert_eq!(world.session().await.run("/statusline my branch").await.answer(), "Set up.");
    let first = &world.model.requests()[0];
    assert!(
        first.system_text().contains("refreshInterval") && first.all_text().contains("my branch")
    );
    assert!(!first.tool_names().contains(&"Bash"));
}

#[tokio::test]
async fn the_models_on_offer_are_those_that_the_settings_allow() {
    let world = World::start().await;
    write_user_file(&world, "settings.json", r#"{"availableModels": ["haiku", "local-7b"]}"#);
    let setup = world.connect().await.call("chat/setup", new_session(&world)).await;
    let names: Vec<_> =
        setup["models"].as_array().unwrap().iter().map(|model| &model["name"]).collect();
    assert_eq!(names, ["haiku", "local-7b"]);
    assert_eq!(setup["model"], "claude-haiku-5-5");
}

#[tokio::test]
async fn a_subscriber_to_a_draft_hears_of_its_saves_and_of_no_others() {
    let world = World::start().await;
    let (mut typist, mut reader) = (world.connect().await, world.connect().await);
    let [ours, theirs] = ["/ours", "/theirs"].map(|path| json!({ "directory": path }));
    typist.call("draft/save", json!({ "place": ours, "text": "first" })).await;
    let subscription = reader.call("draft/subscribe", json!({ "place": ours })).await;
    assert_eq!(reader.next_event(&subscription).await, json!({ "text": "first" }));

    for text in ["second", ""] {
        typist.call("draft/save", json!({ "place": theirs, "text": "elsewhere" })).await;
        typist.call("draft/save", json!({ "place": ours, "text": text })).await;
        assert_eq!(reader.next_event(&subscription).await, json!({ "text": text }));
    }
}
