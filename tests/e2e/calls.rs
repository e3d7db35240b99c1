//! Tool calls in the loop: their order, their results, and the state that they leave.

use std::fs::{File, FileTimes};
use std::time::UNIX_EPOCH;

use crate::support::*;

async fn free_session(world: &World) -> Session {
    world.session_with(json!({ "allowedTools": ["Bash", "Edit", "Write"] })).await
}

pub(crate) fn bash(id: &str, command: &str) -> Reply {
    Reply::new().call_with_id(id, "Bash", json!({ "command": command }))
}

fn edit(from: &str, to: &str) -> Value {
    json!({ "file_path": "a.txt", "old_string": from, "new_string": to })
}

/// Each `tool.started` as `+id`, and each `tool.completed` as `-id`.
fn order(turn: &Turn) -> Vec<String> {
    let steps = turn.events.iter().filter_map(|event| match event["type"].as_str()? {
        "tool.started" => Some(format!("+{}", event["callId"].as_str()?)),
        "tool.completed" => Some(format!("-{}", event["callId"].as_str()?)),
        _ => None,
    });
    steps.collect()
}

#[tokio::test]
async fn safe_calls_run_ten_at_a_time_and_an_unsafe_one_runs_alone() {
    let world = World::start().await;
    let glob =
        |reply: Reply, n| reply.call_with_id(&format!("g{n}"), "Glob", json!({ "pattern": "*" }));
    let reply = (0..12).fold(bash("first", "touch made"), glob);
    let reply = glob(reply.call_with_id("last", "Bash", json!({ "command": "rm made" })), 12);
    world.model.script([reply, Reply::says("Done.")]);
    let steps = order(&free_session(&world).await.run("go").await);

    assert_eq!(steps[..2], ["+first", "-first"]);
    assert!(
        steps[2..12].iter().all(|step| step.starts_with("+g")) && steps[12].starts_with("-g"),
        "{steps:?}"
    );
    assert_eq!(steps[26..], ["+last", "-last", "+g12", "-g12"]);
    let results = world.model.last_request().tool_results();
    let ids: Vec<_> = results[1..13].iter().map(|result| result.call_id.clone()).collect();
    assert_eq!(ids, (0..12).map(|n| format!("g{n}")).collect::<Vec<_>>());
    assert!(results[12].text.contains("made") && !results[14].text.contains("made"));
}

#[tokio::test]
async fn a_read_runs_while_its_reply_streams_but_a_command_waits_for_the_reply_to_be_stored() {
    let world = World::start().await;
    let [file, probe] = ["a.txt", "probe"].map(|name| {
        let file = File::open(world.write(name, "early")).unwrap();
        file.set_times(FileTimes::new().set_accessed(UNIX_EPOCH)).unwrap();
        file
    });
    let was_read = |file: &File| file.metadata().unwrap().accessed().unwrap() != UNIX_EPOCH;
    // The time of access is the only sign that the call has run, and not every mount keeps it.
    world.read("probe");
    let shows_reads = was_read(&probe);

    let gate = Gate::new();
    let reply = Reply::new().call_with_id("early", "Read", json!({ "file_path": "a.txt" }));
    let reply = reply.call("Bash", json!({ "command": "printf late > a.txt" }));
    let reply = reply.call_with_id("late", "Read", json!({ "file_path": "a.txt" }));
    world.model.script([reply.text("Waiting").hold(&gate), Reply::says("Done.")]);
    let mut session = free_session(&world).await;
    session.prompt("go").await;
    session.until("text.delta").await;
    wait_until("the early read", async || !shows_reads || was_read(&file)).await;
    assert_eq!(world.read("a.txt"), "early");
    gate.release();
    session.until_turn_ends().await;
    let request = world.model.last_request();
    assert!(request.tool_result("early").text.contains("early"));
    assert!(request.tool_result("late").text.contains("late"));
}

#[tokio::test]
async fn a_read_from_a_dropped_reply_counts_for_nothing() {
    let world = World::start().await;
    world.write("a.txt", "alpha");
    let dropped =
        Reply::new().call_with_id("x", "Read", json!({ "file_path": "a.txt" })).text("…").cut();
    let retried = Reply::new().call_with_id("x", "Edit", edit("alpha", "beta"));
    world.model.script([dropped, retried, Reply::says("Done.")]);
    free_session(&world).await.run("go").await;
    assert!(world.model.last_request().tool_result("x").is_error);
    assert_eq!(world.read("a.txt"), "alpha");
}

#[tokio::test]
async fn a_failed_command_cancels_the_later_commands_but_not_other_calls_or_the_turn() {
    let world = World::start().await;
    let reply = bash("fails", "echo broken; exit 3").call_with_id(
        "next",
        "Bash",
        json!({ "command": "touch ran" }),
    );
    world.model.script([
        reply.call_with_id("glob", "Glob", json!({ "pattern": "*" })),
        Reply::says("I see."),
    ]);
    let turn = free_session(&world).await.run("go").await;
    let outcomes: Vec<_> =
        turn.of_type("tool.completed").iter().map(|result| &result["outcome"]).collect();
    assert_eq!(outcomes, ["error", "cancelled", "ok"]);
    assert_eq!(turn.of_type("tool.completed")[0]["detail"]["exitCode"], 3);
    assert!(turn.answer() == "I see." && !world.project.join("ran").exists());
}

#[tokio::test]
async fn a_wrong_call_gets_an_error_that_names_the_cause() {
    let world = World::start().await;
    let not_json = Reply::new().cut_call("Read", r#"{"file_path": oops}"#).stop_reason("tool_use");
    let reply = Reply::calls("Frobnicate", json!({})).call("Read", json!({ "path": "a" }));
    let reply = reply.call("Bash", json!({ "command": ["ls"] })).call("Write", json!({}));
    world.model.script([reply, not_json, Reply::says("Sorry.")]);
    let mut session = world.session_with(json!({ "tools": ["Read", "Bash"] })).await;
    assert_eq!(session.run("go").await.answer(), "Sorry.");
    let expected = [
        "no tool `Frobnicate`. The tools are: ",
        "file_path",
        "`command`",
        "no tool `Write`",
        "not JSON",
    ];
    let results = world.model.last_request().tool_results();
    assert_eq!(results.len(), expected.len());
    for (result, expected) in results.iter().zip(expected) {
        assert!(result.is_error && result.text.contains(expected), "{}", result.text);
    }
}

#[tokio::test]
async fn edits_in_one_reply_all_land_and_another_sessions_stale_write_is_refused() {
    let world = World::start().await;
    world.write("a.txt", "one\r\ntwo\r\n");
    let read = || Reply::calls("Read", json!({ "file_path": "a.txt" }));
    let (mut first, mut second) = (free_session(&world).await, free_session(&world).await);
    world.model.script([read(), Reply::says("Read.")]);
    second.run("read").await;
    world.model.script([
        read().call("Edit", edit("one", "1\n1")).call("Edit", edit("two", "2")),
        Reply::says("Edited."),
    ]);
    first.run("edit").await;

    let write = json!({ "file_path": "a.txt", "content": "mine" });
    world.model.script([Reply::new().call_with_id("w", "Write", write), Reply::says("Stale.")]);
    second.run("overwrite").await;
    assert!(world.model.last_request().tool_result("w").is_error);
    assert_eq!(world.read("a.txt"), "1\r\n1\r\n2\r\n");
}

#[tokio::test]
async fn the_directory_and_what_was_read_outlast_a_restart_but_variables_not_even_a_call() {
    let mut world = World::start().await;
    world.write("sub/a.txt", "alpha");
    let read = Reply::calls("Read", json!({ "file_path": "a.txt" }));
    world.model.script([bash("cd", "export X=1; cd sub && false"), read, Reply::says("There.")]);
    let mut session = free_session(&world).await;
    session.run("go").await;
    world.restart_daemon().await;

    world.model.script([
        bash("pwd", "echo $PWD/$X").call("Edit", edit("alpha", "beta")),
        Reply::says("Still."),
    ]);
    world.attach(&session.id, session.last_seq).await.run("again").await;
    let printed = world.model.last_request().tool_result("pwd").text;
    assert_eq!(printed.trim(), format!("{}/sub/", world.project.display()));
    assert_eq!(world.read("sub/a.txt"), "beta");
}

#[tokio::test]
async fn a_large_result_is_stored_and_its_file_can_be_read_also_after_a_close() {
    let world = World::start().await;
    let command = "echo start; for i in $(seq 12000); do echo 🦀🦀$i; done; echo end";
    world.model.script([bash("big", command), Reply::says("Large.")]);
    let mut session = free_session(&world).await;
    let turn = session.run("go").await;
    let text = world.model.last_request().tool_result("big").text;
    assert!(
        text.len() < 2400 && text.contains("start\n🦀🦀1\n") && text.contains("12000\nend"),
        "{text}"
    );
    assert_eq!(turn.of_type("tool.completed")[0]["content"][0]["text"], text);
    assert!(turn.of_type("tool.completed")[0]["fullResult"].is_string());

    let path = text.lines().next().unwrap().rsplit(' ').next().unwrap();
    session.call("session/close", json!({})).await;
    assert!(!std::fs::exists(path).unwrap());
    let grep = json!({ "pattern": "🦀6000$", "path": path, "output_mode": "content" });
    world.model.script([Reply::new().call_with_id("grep", "Grep", grep), Reply::says("Found.")]);
    session.run("search it").await;
    assert!(world.model.last_request().tool_result("grep").text.contains("🦀🦀6000"));
}

#[tokio::test]
async fn one_replys_results_stay_within_their_budget() {
    let world = World::start().await;
    let print = json!({ "command": "head -c 29000 /dev/zero | tr '\\0' x" });
    let reply = (0..10).fold(Reply::new(), |reply, _| reply.call("Bash", print.clone()));
    world.model.script([reply, Reply::says("Done.")]);
    free_session(&world).await.run("go").await;
    let results = world.model.last_request().tool_results();
    assert_eq!(results.iter().filter(|result| result.text.len() == 29_000).count(), 6);
    assert!(results.iter().map(|result| result.text.len()).sum::<usize>() <= 200_000);
}

#[tokio::test]
async fn a_background_command_reports_in_a_turn_of_its_own_and_its_spool_goes_with_the_session() {
    let world = World::start().await;
    let (ends, endless) = (world.command_gate(), world.command_gate());
    let background = |command: String| json!({ "command": command, "run_in_background": true });
    let reply = Reply::calls("Bash", background(format!("{}; echo built; exit 2", ends.command())));
    world
        .model
        .script([reply.call("Bash", background(endless.command())), Reply::says("Started.")]);
    let mut session = free_session(&world).await;
    let turn = session.run("go").await;
    let [first, second] = turn.of_type("task.started")[..] else { panic!("two tasks") };
    let spool = first["outputFile"].as_str().unwrap();

    let pid = endless.reached().await;
    let reply = Reply::new().call_with_id("out", "Read", json!({ "file_path": spool }));
    world.model.script([
        reply.call("TaskStop", json!({ "task_id": second["taskId"] })),
        Reply::says("Stopped."),
    ]);
    ends.release();
    let woken = session.until_turn_ends().await;
    let ended: Vec<_> = woken.of_type("task.completed").iter().map(|end| &end["status"]).collect();
    assert_eq!(ended, ["failed", "stopped"]);
    let requests = world.model.requests();
    assert!(requests[2].last_user_text().contains(first["taskId"].as_str().unwrap()));
    assert!(requests[3].tool_result("out").text.contains("built") && !is_alive(pid));

    session.call("session/delete", json!({})).await;
    assert!(!std::fs::exists(spool).unwrap());
}

#[tokio::test]
async fn a_session_whose_directory_is_gone_says_so() {
    let world = World::start().await;
    let directory = world.write("gone/a.txt", "").parent().unwrap().to_owned();
    let mut session = world.session_with(json!({ "cwd": directory })).await;
    std::fs::remove_dir_all(&directory).unwrap();
    let params = session.params(json!({ "promptId": "p", "content": "hello" }));
    assert_eq!(session.client.error("session/prompt", params).await.kind, "missing_directory");
}

#[tokio::test]
async fn a_failed_command_does_not_cancel_an_earlier_one_that_waited_for_approval() {
    let world = World::start().await;
    let outside = world.write("../home/outside.txt", "Seen.");
    let reply = bash("asks", &format!("cat {}", outside.display()));
    let reply = reply.call_with_id("fails", "Bash", json!({ "command": "ls missing" }));
    world.model.script([reply, Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    let approval = session.until("approval.requested").await["approvalId"].take();
    assert_eq!(session.until("tool.completed").await["callId"], "fails");
    let answer = json!({ "approvalId": approval, "decision": "allow" });
    session.client.call("approval/answer", answer).await;
    session.until_turn_ends().await.answer();
    assert_says(&world.model.last_request().tool_result("asks"), false, &["Seen."]);
}
