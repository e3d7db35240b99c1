//! Where agents meet hooks, monitors and each other's names.

use super::*;
use crate::hooks::{command, set_hooks, settings, with};

fn define(world: &World, name: &str, fields: &str) {
    let text = format!("---\nname: {name}\ndescription: Works.\n{fields}\n---\nWork.");
    world.write(&format!("../home/.claude/agents/{name}.md"), text);
}

fn touch(tool: &str) -> Reply {
    call("touch", tool, json!({ "command": "touch no", "description": "Touch it" }))
}

async fn attach_to(world: &World, root: &mut Session, name: &str) -> Session {
    world.attach(agent(root, name).await["sessionId"].as_str().unwrap(), 0).await
}

/// A root and its agent `a`.
async fn with_finished_agent(world: &World, cast: &Cast) -> (Session, Session) {
    cast.script("root", [start("a", json!({}))]);
    let mut root = world.session().await;
    root.run("Go.").await.answer();
    let mut agent = attach_to(world, &mut root, "a").await;
    agent.until_turn_ends().await;
    (root, agent)
}

async fn turns_started(session: &mut Session) -> usize {
    session.stored_events().await.iter().filter(|event| event["type"] == "turn.started").count()
}

#[tokio::test]
async fn an_agent_with_a_malformed_hook_ends_and_lets_its_parent_close() {
    let (world, cast) = cast_world().await;
    let own = settings(&[("Stopp", "", command("true"))]);
    define(&world, "typo", &format!("hooks: {}", own["hooks"]));
    cast.script("root", [start("a", json!({ "subagent_type": "typo" }))]);
    let mut session = world.session().await;
    assert!(json!(session.run("Go.").await.of_type("notice")).to_string().contains("Stopp"));
    assert_eq!(session.call("session/get", json!({})).await["tasks"], json!([]));
    session.call("session/close", json!({})).await;
}

#[tokio::test]
async fn no_hook_lets_an_agent_do_what_its_definition_forbids() {
    for (event, answer) in [
        ("PreToolUse", json!({ "permissionDecision": "allow" })),
        ("PermissionRequest", json!({ "decision": { "behavior": "allow" } })),
        ("PreToolUse", json!({ "permissionDecision": "ask" })),
    ] {
        let (world, cast) = cast_world().await;
        define(&world, "narrow", "tools: Bash(git diff:*)");
        let output = json!({ "hookSpecificOutput": answer });
        let for_commands = format!("if grep -q '\"tool_name\":\"Bash'; then echo '{output}'; fi");
        set_hooks(&world, &[(event, "", command(&for_commands))]);
        let mut session = world.session().await;
        for (kind, reason) in [("Explore", "may only read"), ("narrow", "gives it only")] {
            cast.script("root", [start(kind, json!({ "subagent_type": kind }))]);
            cast.script(kind, [touch("Bash")]);
            session.run("Go.").await.answer();
            let refusal = last_of(&world, kind).tool_result("touch").text;
            assert!(refusal.contains(reason), "{kind} with {answer}: {refusal}");
        }
        assert!(!world.project.join("no").exists());
    }
}

#[tokio::test]
async fn an_agent_that_is_denied_bash_runs_no_command_as_a_monitor() {
    let (world, cast) = cast_world().await;
    define(&world, "quiet", "disallowedTools: Bash");
    cast.script("root", [start("a", json!({ "subagent_type": "quiet" }))]);
    cast.script("a", [touch("Monitor")]);
    world.session_with(json!({ "allowedTools": ["Bash"] })).await.run("Go.").await.answer();
    let refusal = last_of(&world, "a").tool_result("touch").text;
    assert!(refusal.contains("There is no tool `Monitor`"), "{refusal}");
}

#[tokio::test]
async fn a_fork_is_guarded_by_the_hooks_of_its_parents_definition() {
    let (world, cast) = cast_world().await;
    let guard = "if grep -q 'touch no'; then echo Guarded. >&2; exit 2; fi";
    let own = settings(&[("PreToolUse", "", command(guard))]);
    define(&world, "guarded", &format!("hooks: {}", own["hooks"]));
    cast.script("root", [start("a", json!({ "subagent_type": "guarded" }))]);
    cast.script("a", [start("twin", json!({ "subagent_type": null }))]);
    cast.script("twin", [touch("Bash")]);
    world.session_with(json!({ "allowedTools": ["Bash"] })).await.run("Go.").await.answer();
    assert!(!world.project.join("no").exists());
    assert!(last_of(&world, "twin").tool_result("touch").text.contains("Guarded."));
}

#[tokio::test]
async fn talking_to_a_finished_agent_does_not_lose_the_report_of_its_namesake() {
    let ((world, cast), gate) = (cast_world().await, Gate::new());
    let (mut session, mut earlier) = with_finished_agent(&world, &cast).await;
    cast.script("root", [start("b", json!({ "name": "a" }))]);
    cast.script("b", [Reply::says("The second report.").hold(&gate)]);
    session.prompt("Again.").await;
    gate.reached().await;
    earlier.run("Why?").await.answer();
    session.until("task.completed").await;
    assert_eq!(session.call("session/get", json!({})).await["tasks"][0]["taskId"], "a");
    gate.release();
    session.until_turn_ends().await.answer();
    assert!(last_of(&world, "root").tool_result("b").text.starts_with("The second report."));
}

#[tokio::test]
async fn a_hook_in_the_background_does_not_wake_an_agent_that_was_stopped() {
    let (world, cast) = cast_world().await;
    let gate = world.command_gate();
    let late = format!("{}; echo The build broke. >&2; exit 2", gate.command());
    set_hooks(&world, &[("SubagentStart", "", with(command(&late), "asyncRewake", true))]);
    let held = Gate::new();
    cast.script("root", [start("a", json!({}))]);
    cast.script("a", [Reply::says("Half").hold(&held)]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    held.reached().await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");

    let mut child = attach_to(&world, &mut session, "a").await;
    gate.release();
    assert_eq!(child.until("hooks.completed").await["runs"][0]["outcome"], "blocked");
    assert_eq!(turns_started(&mut child).await, 1);
}

#[tokio::test]
async fn an_agent_whose_name_is_all_hex_digits_and_a_dash_is_not_taken_for_another_session() {
    let (world, cast) = cast_world().await;
    define(&world, "e2e", "");
    cast.script("root", [start("a", json!({ "subagent_type": "e2e", "name": null }))]);
    let mut session = world.session().await;
    session.run("Go.").await.answer();

    let name = agents_of(&mut session).await[0]["agent"]["name"].take();
    cast.script("root", [call("more", "SendMessage", json!({ "to": name, "message": "Again." }))]);
    run_to_rest(&mut session, "Tell it.").await;
    assert_says(&last_of(&world, "root").tool_result("more"), false, &[]);
    assert!(last_of(&world, "a").all_text().contains("Again."));
}

#[tokio::test]
async fn an_agent_refuses_the_commands_that_would_do_nothing_to_it() {
    let (world, cast) = cast_world().await;
    cast.script("root", [start("a", json!({})), start("ann", json!({ "team_name": "crew" }))]);
    let mut session = world.session().await;
    session.run("Go.").await.answer();
    for (name, text, is_refused) in [
        ("a", "/plan", true),
        ("a", "/loop 5m Look.", true),
        ("ann", "/plan Look first.", true),
        ("ann", "/loop 5m Look.", false),
    ] {
        let id = agent(&mut session, name).await["sessionId"].take();
        let params = json!({ "sessionId": id, "promptId": text, "content": text });
        let refusal = session.client.try_call("session/prompt", params).await.err();
        let names_root = refusal.map(|error| error.message.contains(&session.id));
        assert_eq!(names_root, is_refused.then_some(true), "{text} to {name}");
    }
}

#[tokio::test]
async fn an_agent_that_looks_up_its_task_is_not_told_that_the_user_gave_it() {
    let (world, cast) = cast_world().await;
    cast.script("root", [start("a", json!({ "prompt": "Do job:a on the gutter." }))]);
    cast.script("a", [call("look", "Transcript", json!({ "query": "gutter" }))]);
    world.session().await.run("Go.").await.answer();
    let found = last_of(&world, "a").tool_result("look");
    assert_says(&found, false, &["the agent that gave you your task: "]);
}

#[tokio::test]
async fn a_finished_agent_does_not_free_the_tasks_of_its_namesake() {
    let ((world, cast), gate) = (cast_world().await, Gate::new());
    let (mut session, mut earlier) = with_finished_agent(&world, &cast).await;
    let list = json!({ "session": session.id });
    session
        .client
        .call("checklist/add", json!({ "list": list, "item": { "subject": "Ship" } }))
        .await;
    let claim = call(
        "claim",
        "TaskUpdate",
        json!({ "taskId": "1", "status": "in_progress", "owner": "a" }),
    );
    cast.script("root", [start("b", json!({ "name": "a" }))]);
    cast.script("b", [claim, Reply::says("Shipped.").hold(&gate)]);
    session.prompt("Again.").await;
    gate.reached().await;
    earlier.run("Why?").await.answer();
    session.until("task.completed").await;
    let listed = session.client.call("checklist/list", json!({ "list": list })).await;
    assert_eq!(listed["items"][0]["status"], "in_progress", "{listed}");
}

#[tokio::test]
async fn a_teammate_lacks_the_team_tools_that_its_definition_takes_away() {
    let (world, cast) = cast_world().await;
    define(&world, "quiet", "tools: Read\ndisallowedTools: TaskCreate");
    cast.script("root", [start("a", json!({ "subagent_type": "quiet" }))]);
    run_to_rest(&mut world.session_with(json!({ "agentTeams": true })).await, "Go.").await;
    let request = last_of(&world, "a");
    let tools = request.tool_names();
    assert!(tools.contains(&"SendMessage") && !tools.contains(&"TaskCreate"), "{tools:?}");
}

#[tokio::test]
async fn a_coordinator_in_plan_mode_is_not_sent_to_tools_that_it_lacks() {
    let (world, _) = cast_world().await;
    let params = json!({ "coordinator": true, "permissionMode": "plan" });
    world.session_with(params).await.run("Go.").await.answer();
    let text = world.model.last_request().all_text();
    assert!(text.contains("Plan mode is on") && !text.contains("ExitPlanMode"), "{text}");
}

#[tokio::test]
async fn a_main_agents_retired_model_gives_way_to_its_successor() {
    let (world, _) = cast_world().await;
    define(&world, "old", "model: claude-3-7-sonnet-latest");
    world.session().await.run("Go.").await.answer();
    let sonnet = world.model.last_request().model().to_owned();
    world.session_with(json!({ "agent": "old" })).await.run("Go.").await.answer();
    assert_eq!(world.model.last_request().model(), sonnet);
}

#[tokio::test]
async fn the_notes_of_a_plugins_agent_are_found_in_each_scope_and_from_a_worktree() {
    let world = crate::worktrees::repository().await;
    let cast = Cast::new(&world);
    world.write("../home/kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    let params = json!({ "pluginDirs": [world.home.join("kit")] });
    for (scope, folder) in
        [("user", "../home/.claude/agent-memory"), ("local", ".claude/agent-memory-local")]
    {
        let fields = format!("description: Works.\nmemory: {scope}\nisolation: worktree");
        world
            .write(&format!("../home/kit/agents/{scope}.md"), format!("---\n{fields}\n---\nWork."));
        let note = format!("---\ndescription: Learnt in {scope}\ntype: project\n---\nText.");
        world.write(&format!("{folder}/kit-{scope}/learnt.md"), note);
    }
    for scope in ["user", "local"] {
        let job = format!("in-{scope}");
        cast.script("root", [start(&job, json!({ "subagent_type": format!("kit:{scope}") }))]);
        world.session_with(params.clone()).await.run("Go.").await.answer();
        assert!(last_of(&world, &job).all_text().contains(&format!("Learnt in {scope}")));
    }
}

#[tokio::test]
async fn a_list_of_tools_narrows_reading_too() {
    let (world, cast) = cast_world().await;
    define(&world, "reader", "tools: Read(docs/**)");
    let read = |path| {
        world.write(path, "Text.");
        call(&path.replace('/', "_"), "Read", json!({ "file_path": path }))
    };
    cast.script("root", [start("a", json!({ "subagent_type": "reader" }))]);
    cast.script("a", [read("docs/a"), read("src/a")]);
    world.session().await.run("Go.").await.answer();
    assert_says(&last_of(&world, "a").tool_result("docs_a"), false, &["Text."]);
    assert_says(&last_of(&world, "a").tool_result("src_a"), true, &["only Read(docs/**)"]);
}

#[tokio::test]
async fn a_stop_for_a_wrong_id_names_the_agents_that_run() {
    let (world, cast) = cast_world().await;
    let stop = |id, input| call(id, "TaskStop", input);
    let stops =
        [stop("wrong", json!({ "task_id": "b" })), stop("older", json!({ "shell_id": "a" }))];
    cast.script("root", [start("a", in_background())].into_iter().chain(stops));
    cast.script("a", [Reply::new().stall()]);
    world.session().await.run("Go.").await.answer();
    assert_says(&last_of(&world, "root").tool_result("wrong"), true, &["Running tasks: a."]);
    assert!(!last_of(&world, "root").tool_result("older").is_error);
}
