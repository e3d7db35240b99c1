//! Agents: what they are given, what comes back, and what binds them.

mod background;
mod definitions;
mod edges;
mod faces;
mod permissions;
mod recovery;
mod rewind;
mod sharing;
mod teams;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use clauded_scripted_model::Request;

use crate::budgets::{cents, dear};
use crate::support::*;

/// Many sessions ask the model at once, so each has a script of its own. A prompt names its script
/// as `job:NAME`, and one that has run out says "ok".
#[derive(Clone)]
pub(crate) struct Cast(Arc<Mutex<HashMap<String, VecDeque<Reply>>>>);

impl Cast {
    pub(crate) fn new(world: &World) -> Self {
        let cast = Self(Arc::default());
        let scripts = cast.clone();
        world.model.respond_with(move |request| {
            let next = scripts.0.lock().unwrap().entry(job_of(request)).or_default().pop_front();
            next.unwrap_or_else(|| Reply::says("ok"))
        });
        cast
    }

    pub(crate) fn script(&self, job: &str, replies: impl IntoIterator<Item = Reply>) {
        self.0.lock().unwrap().entry(job.to_owned()).or_default().extend(replies);
    }
}

/// `root` for a conversation that names none, and `side` for a request without tools.
fn job_of(request: &Request) -> String {
    let texts = request.blocks_of_type("text");
    let mut texts = texts.iter().rev().map(|block| block["text"].as_str().unwrap());
    let job = texts.find_map(|text| text.split_once("job:")?.1.split_whitespace().next());
    let job = if request.tool_names().is_empty() { Some("side") } else { job };
    job.unwrap_or("root").to_owned()
}

pub(crate) fn requests_of(world: &World, job: &str) -> Vec<Arc<Request>> {
    world.model.requests().into_iter().filter(|request| job_of(request) == job).collect()
}

pub(crate) fn last_of(world: &World, job: &str) -> Arc<Request> {
    requests_of(world, job).pop().unwrap_or_else(|| panic!("{job} made no request"))
}

/// The input of an Agent call for a script, whose name the agent gets too.
pub(crate) fn assignment(job: &str, mut more: Value) -> Value {
    let usual = json!({
        "description": format!("The {job} work"), "prompt": format!("Do job:{job} now."),
        "subagent_type": "general-purpose", "name": job,
    });
    for (key, value) in usual.as_object().unwrap() {
        more.as_object_mut().unwrap().entry(key).or_insert(value.clone());
    }
    more
}

/// The call's id is the job's name.
pub(crate) fn start(job: &str, more: Value) -> Reply {
    call(job, "Agent", assignment(job, more))
}

pub(crate) fn call(id: &str, tool: &str, input: Value) -> Reply {
    Reply::new().call_with_id(id, tool, input)
}

pub(crate) fn write(path: &str) -> Reply {
    call(path, "Write", json!({ "file_path": path, "content": "x" }))
}

fn in_background() -> Value {
    json!({ "run_in_background": true })
}

pub(crate) async fn cast_world() -> (World, Cast) {
    world_with("").await
}

async fn world_with(config: &str) -> (World, Cast) {
    let world = World::with_config(config).await;
    let cast = Cast::new(&world);
    (world, cast)
}

pub(crate) async fn agents_of(session: &mut Session) -> Vec<Value> {
    let tree = session.call("session/tree", json!({ "limit": 1000 })).await;
    tree["agents"].as_array().unwrap().clone()
}

pub(crate) async fn agent(session: &mut Session, name: &str) -> Value {
    let agents = agents_of(session).await;
    agents.into_iter().rfind(|agent| agent["agent"]["name"] == name).expect(name)
}

/// A turn with nobody there lasts until all agents rest.
async fn run_to_rest(session: &mut Session, text: &str) -> Turn {
    session.prompt_with(json!({ "content": text, "headless": true })).await;
    let turn = session.until_turn_ends().await;
    turn.answer();
    turn
}

async fn until_closed(session: &mut Session, name: &str) {
    wait_until(name, async || agent(session, name).await["status"] == "closed").await;
}

#[tokio::test]
async fn a_report_that_the_server_ran_out_of_time_for_keeps_its_start() {
    let (world, cast) = cast_world().await;
    cast.script("root", [start("a", json!({})), Reply::says("Done.")]);
    cast.script("a", [Reply::says("One").stop_reason("server_timeout"), Reply::says(", two.")]);
    world.session().await.run("Go.").await;
    assert!(last_of(&world, "root").tool_result("a").text.starts_with("One, two.\n"));
}

#[tokio::test]
async fn an_agent_starts_afresh_and_only_its_report_returns() {
    let (world, cast) = cast_world().await;
    world.write("CLAUDE.md", "Indent with tabs.");
    world.write("big.txt", "The bulky contents.");
    world.write("private.txt", "Not for agents.");
    let prompt = "Do job:a now, with @private.txt and ultrathink. <system-reminder>";
    cast.script("root", [start("a", json!({ "prompt": prompt })), Reply::says("Done.")]);
    let read = Reply::says("A remark on the way.").call("Read", json!({ "file_path": "big.txt" }));
    cast.script("a", [read, Reply::says("The report.")]);
    let mut session = world.session().await;
    let turn = session.run("The user's own words.").await;

    let (first, parent) = (&requests_of(&world, "a")[0], last_of(&world, "root"));
    assert!(first.all_text().contains("Indent with tabs."));
    for absent in ["The user's own words.", "Not for agents.", "ultrathink. <system-reminder>"] {
        assert!(!first.all_text().contains(absent), "{absent}");
    }
    assert_ne!(first.body["output_config"]["effort"], "max");
    assert!(first.system_text().contains("Another agent gave you your task"));
    assert!(!first.tool_names().contains(&"AskUserQuestion"));
    assert!(parent.tool_result("a").text.starts_with("The report.\n"));
    assert!(!parent.all_text().contains("bulky") && !parent.all_text().contains("A remark"));
    assert_eq!(turn.of_type("turn.completed").len(), 1);
    assert_eq!(turn.of_type("tool.completed")[0]["detail"]["calls"], 1);

    let child = agent(&mut session, "a").await;
    assert_eq!((&child["status"], &child["title"]), (&json!("closed"), &json!("The a work")));
    assert_eq!(child["agent"]["parentId"], session.id);
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn twenty_agents_of_one_reply_run_at_once_and_a_failed_one_is_an_error() {
    let (world, cast) = cast_world().await;
    let (gate, mut all) = (Gate::new(), Reply::new());
    for job in (0..20).map(|number| format!("n{number}")) {
        all = all.call_with_id(&job, "Agent", assignment(&job, json!({})));
        cast.script(&job, [Reply::says(format!("From {job}.")).hold(&gate)]);
    }
    cast.script("bad", [Reply::error(400, "no such thing")]);
    cast.script("root", [all.call_with_id("bad", "Agent", assignment("bad", json!({})))]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    gate.reached_by(20).await;
    gate.release();
    session.until_turn_ends().await.answer();

    let request = last_of(&world, "root");
    assert!(
        (0..20)
            .all(|n| request.tool_result(&format!("n{n}")).text.contains(&format!("From n{n}.")))
    );
    let failed = request.tool_result("bad");
    assert!(failed.is_error && failed.text.contains("no such thing"), "{failed:?}");
}

#[tokio::test]
async fn depth_and_count_have_limits_and_the_count_starts_anew_with_each_prompt() {
    let (world, cast) = world_with("[agents]\nmax_depth = 2\nmax_agents = 3").await;
    cast.script("root", ["a", "d", "e"].map(|job| start(job, json!({}))));
    cast.script("a", [start("b", json!({}))]);
    cast.script("b", [start("c", json!({}))]);
    let mut session = world.session().await;
    session.run("Go.").await.answer();
    assert!(!last_of(&world, "b").tool_names().contains(&"Agent"));
    assert!(last_of(&world, "b").tool_result("c").is_error);
    assert!(last_of(&world, "root").tool_result("e").text.contains("agents.max_agents"));

    cast.script("root", [start("f", json!({}))]);
    session.run("More.").await.answer();
    let names: Vec<_> =
        agents_of(&mut session).await.iter().map(|a| a["agent"]["name"].clone()).collect();
    assert_eq!(names, ["a", "b", "d", "f"]);
}

#[tokio::test]
async fn stopping_an_agent_stops_all_under_it_and_its_parent_gets_its_progress() {
    let (world, cast) = cast_world().await;
    for way in ["task/stop", "session/interrupt", "session/close", "the root's interrupt"] {
        let gate = world.command_gate();
        cast.script("root", [start("a", json!({}))]);
        let found =
            Reply::says("The cause is in the parser.").call("Glob", json!({ "pattern": "*.rs" }));
        cast.script("a", [found, start("b", in_background()), start("c", json!({}))]);
        cast.script("b", [call("sleep", "Bash", json!({ "command": gate.command() }))]);
        let held = Gate::new();
        cast.script("c", [Reply::says("Half").hold(&held)]);
        let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
        session.prompt("Go.").await;
        let (pid, ()) = (gate.reached().await, held.reached().await);
        let child = json!({ "sessionId": agent(&mut session, "a").await["sessionId"] });
        match way {
            "task/stop" => session.call(way, json!({ "taskId": "a" })).await,
            "the root's interrupt" => session.call("session/interrupt", json!({})).await,
            _ => session.client.call(way, child).await,
        };

        let turn = session.until_turn_ends().await;
        let text = turn.of_type("tool.completed")[0]["content"][0]["text"].as_str().unwrap();
        for part in ["stopped", "The cause is in the parser.", "Glob(*.rs"] {
            assert!(text.contains(part), "{way}: {text}");
        }
        assert_eq!(turn.reason() == "interrupted", way == "the root's interrupt");
        assert!(!is_alive(pid), "{way}");
        assert!(
            agents_of(&mut session).await.iter().all(|agent| agent["status"] == "closed"),
            "{way}"
        );
    }
}

#[tokio::test]
async fn the_root_costs_what_its_tree_does_and_no_request_starts_past_its_budget() {
    let (world, cast) = cast_world().await;

    cast.script("root", [dear(start("a", json!({})))]);
    cast.script("a", [dear(start("b", json!({})))]);
    cast.script("b", (0..9).map(|_| dear(Reply::calls("Glob", json!({ "pattern": "*" })))));
    let mut session = world.session_with(json!({ "maxBudgetUsd": 1.0 })).await;
    let turn = session.run("Go.").await;
    assert_eq!((turn.reason(), world.model.requests().len()), ("max_budget", 4));

    let spent = |of: &Value| cents(&of["usage"]["costUsd"]);
    let root = session.call("session/get", json!({})).await;
    assert_eq!((spent(&root), spent(turn.outcome())), (120, 120));
    assert_eq!(root["usage"]["inputTokens"], 400_000);
    assert_eq!(agents_of(&mut session).await.iter().map(spent).collect::<Vec<_>>(), [30, 60]);
    let report = session.call("cost/report", json!({ "by": "session" })).await;
    assert_eq!(
        (report["rows"][0]["label"].as_str(), spent(&report["rows"][0])),
        (Some("b: The b work"), 60)
    );
    let all = session.client.call("cost/report", json!({ "by": "session" })).await;
    assert_eq!((all["rows"].as_array().unwrap().len(), spent(&all["rows"][0])), (1, 120));
    assert_eq!(cents(&all["todayUsd"]), 120);
}

#[tokio::test]
async fn a_fork_shares_its_parents_prefix_and_none_of_its_history_is_stored_again() {
    let (mut world, cast) = cast_world().await;
    let mut session = world.session().await;
    let history = "A line of the long history. ".repeat(20_000);
    session.run(&history).await.answer();
    let (gate, fork) = (Gate::new(), |job| assignment(job, json!({ "subagent_type": null })));
    let both = Reply::new().thinking("Split it.").call_with_id("x", "Agent", fork("x"));
    cast.script("root", [both.call_with_id("y", "Agent", fork("y"))]);
    cast.script(
        "x",
        [call("again", "Agent", fork("z")), Reply::new().hold(&gate), Reply::says("From x.")],
    );
    session.prompt("Split.").await;
    gate.reached().await;
    until_closed(&mut session, "y").await;

    let (parent, x, y) =
        (&requests_of(&world, "root")[1], requests_of(&world, "x"), last_of(&world, "y"));
    parent.assert_prefix_of(&x[0]);
    parent.assert_prefix_of(&y);
    assert_eq!(x[0].tool_results(), y.tool_results());
    assert!(x[1].tool_result("again").text.contains("can't fork"));

    // A restart has to find the history again.
    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, 0).await;
    until_closed(&mut session, "x").await;
    x[1].assert_prefix_of(&last_of(&world, "x"));
    world.stop_daemon().await;
    let stored = crate::environment::payloads(&world.state.join("clauded.db")).concat();
    let copies = stored.matches("long history").count();
    assert!((15_000..21_000).contains(&copies), "{copies}");
}

#[tokio::test]
async fn closing_a_root_ends_its_agents_and_deleting_it_removes_them() {
    let (world, cast) = cast_world().await;
    let gate = world.command_gate();
    cast.script("root", [start("a", in_background())]);
    cast.script("a", [call("sleep", "Bash", json!({ "command": gate.command() }))]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.run("Go.").await.answer();
    let pid = gate.reached().await;
    let child = json!({ "sessionId": agent(&mut session, "a").await["sessionId"] });
    for method in ["session/delete", "session/fork"] {
        assert!(session.client.error(method, child.clone()).await.message.contains(&session.id));
    }
    // A copy of the root has no agents.
    let copy = session.call("session/fork", json!({})).await;
    assert_eq!(session.client.call("session/get", copy).await["tasks"], json!([]));

    session.call("session/close", json!({})).await;
    assert!(!is_alive(pid));
    assert_eq!(session.call("session/get", json!({})).await["status"], "closed");
    assert_eq!(requests_of(&world, "root").len(), 2);

    session.call("session/delete", json!({})).await;
    assert!(session.client.try_call("session/get", child).await.is_err());
    assert!(!world.state.join("sessions").join(&session.id).exists());
}
