//! What agents share and keep apart: worktrees, the task list and MCP servers.

use std::collections::BTreeSet;

use super::*;
use crate::checklists::raced_for;
use crate::mcp::server::{Era, Scripted};
use crate::worktrees::{repository, sh};

fn isolated(job: &str) -> Value {
    assignment(job, json!({ "isolation": "worktree" }))
}

#[tokio::test]
async fn an_isolated_agents_changes_stay_in_its_worktree_and_an_untouched_one_goes() {
    let world = repository().await;
    let cast = Cast::new(&world);
    cast.script(
        "root",
        [call("a", "Agent", isolated("a")).call_with_id("b", "Agent", isolated("b"))],
    );
    cast.script("a", [write("new.txt")]);
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    session.run("Go.").await.answer();

    let place = |agent: Value| std::path::PathBuf::from(agent["cwd"].as_str().unwrap());
    let (kept, gone) =
        (place(agent(&mut session, "a").await), place(agent(&mut session, "b").await));
    assert!(kept.join("new.txt").exists() && !gone.exists());
    assert_eq!(sh(&world, "git status --porcelain"), "");
    let reports = ["a", "b"].map(|id| last_of(&world, "root").tool_result(id).text);
    assert!(
        reports[0].contains(kept.to_str().unwrap()) && !reports[1].contains("worktree"),
        "{reports:?}"
    );

    // A message gives it its worktree back.
    cast.script(
        "root",
        [call("more", "SendMessage", json!({ "to": "b", "message": "Write it." }))],
    );
    cast.script("b", [write("late.txt")]);
    run_to_rest(&mut session, "Again.").await;
    assert!(gone.join("late.txt").exists());

    let name = kept.file_name().unwrap().to_str().unwrap();
    world.claudectl(&["worktree", "merge", name, "--commit", "Add a file"]).await.success();
    assert_eq!(world.read("new.txt"), "x");
}

#[tokio::test]
async fn an_agents_worktree_starts_where_its_roots_own_settings_say() {
    let world = repository().await;
    let cast = Cast::new(&world);
    sh(&world, "git update-ref refs/remotes/origin/HEAD HEAD; git rm -q a.txt; git commit -qm on");
    for (base, lacks_file) in [("head", true), ("fresh", false)] {
        cast.script("root", [call(base, "Agent", isolated(base))]);
        cast.script(base, [call("read", "Read", json!({ "file_path": "a.txt" }))]);
        let params = json!({ "settings": { "worktree": { "baseRef": base } } });
        world.session_with(params).await.run("Go.").await.answer();
        assert_eq!(last_of(&world, base).tool_result("read").is_error, lacks_file, "{base}");
    }
}

#[tokio::test]
async fn an_agent_that_can_get_no_worktree_does_not_run() {
    let (world, cast) = cast_world().await;
    for (job, cause) in [("a", "not in a git repository"), ("b", "commit")] {
        cast.script("root", [call(job, "Agent", isolated(job))]);
        world.session().await.run("Go.").await.answer();
        let result = last_of(&world, "root").tool_result(job);
        assert!(result.is_error && result.text.contains(cause), "{result:?}");
        assert!(requests_of(&world, job).is_empty());
        sh(&world, "git init -q");
    }
}

#[tokio::test]
async fn twenty_agents_race_for_fifty_tasks_and_a_stopped_one_lets_its_own_go() {
    let (world, cast) = cast_world().await;
    let (begin, end) = (Gate::new(), Gate::new());
    let tasks = (0..50).fold(Reply::new(), |reply, _| {
        reply.call("TaskCreate", json!({ "subject": "Work", "description": "Any." }))
    });
    let mut racers = Reply::new();
    for racer in 0..20 {
        let job = format!("n{racer}");
        racers = racers.call("Agent", assignment(&job, in_background()));
        let claims =
            raced_for(racer).map(|id| json!({ "taskId": id.to_string(), "status": "in_progress" }));
        let claims = claims.fold(Reply::new(), |reply, input| reply.call("TaskUpdate", input));
        cast.script(&job, [claims.hold(&begin), Reply::new().hold(&end)]);
    }
    cast.script("root", [tasks, racers]);
    let mut session = world.session().await;
    session.run("Go.").await.answer();
    begin.reached_by(20).await;
    begin.release();
    end.reached_by(20).await;

    let won = |job: &str| {
        last_of(&world, job).tool_results().iter().filter(|result| !result.is_error).count()
    };
    let owners = async || {
        let list = world.claudectl(&["tasks", &session.id, "--json"]).await.json();
        let items = list["items"].as_array().unwrap().iter();
        items
            .filter_map(|item| Some(item["owner"]["name"].as_str()?.to_owned()))
            .collect::<Vec<_>>()
    };
    let held = owners().await;
    assert_eq!(
        (held.len(), (0..20).map(|racer| won(&format!("n{racer}"))).sum::<usize>()),
        (50, 50)
    );
    for name in BTreeSet::from_iter(&held) {
        assert_eq!(held.iter().filter(|owner| *owner == name).count(), won(name));
    }
    world.claudectl(&["kill", &session.id, &held[0]]).await.success();
    wait_until("its claims to go", async || owners().await.len() == 50 - won(&held[0])).await;
}

#[tokio::test]
async fn an_agent_shares_its_roots_servers_and_has_those_of_its_definition() {
    let (world, cast) = cast_world().await;
    let (shared, own) = (Scripted::start(Era::Legacy).await, Scripted::start(Era::Legacy).await);
    let mut params = crate::mcp::with_server(shared.config());
    params["allowedTools"] = json!(["mcp__it", "mcp__own"]);
    params["agents"] = json!({ "served": {
        "prompt": "Text.", "tools": ["Read"], "mcpServers": ["it", { "own": own.config() }],
    }});
    let echo =
        |server: &str| call(server, &format!("mcp__{server}__echo"), json!({ "text": "hi" }));
    cast.script(
        "root",
        [echo("it"), start("a", json!({ "subagent_type": "served" })), echo("own")],
    );
    cast.script("a", [echo("it"), echo("own")]);
    world.session_with(params).await.run("Go.").await.answer();
    let failed = |job| ["it", "own"].map(|id| last_of(&world, job).tool_result(id).is_error);
    assert_eq!((failed("a"), failed("root")), ([false, false], [false, true]));
    assert_eq!(shared.received("initialize").len(), 1);
}
