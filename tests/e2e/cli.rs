//! `claudectl -p`. The submodules have the commands that do one thing and exit.

mod daemon;
mod sessions;

use crate::history::bash;
use crate::support::*;

async fn sessions(world: &World) -> Vec<Value> {
    world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().clone()
}

/// Runs `-p` with JSON output, and returns the result.
pub(crate) async fn ask(world: &World, args: &[&str]) -> Value {
    world.claudectl(&[&["--output-format", "json", "-p"], args].concat()).await.json()
}

#[tokio::test]
async fn print_starts_the_daemon_and_prints_only_the_final_answer() {
    let world = World::without_daemon();
    world.model.script([
        Reply::says("Let me look.").call("Glob", json!({ "pattern": "*" })),
        Reply::says("Cut \x1b[1mhe").stop_reason("max_tokens"),
        Reply::says("re."),
    ]);

    let output = world.claudectl(&["-p", "ls"]).await;
    assert_eq!((output.success(), output.stderr.as_str()), ("Cut \x1b[1mhere.\n", ""));
    let listed = sessions(&world).await;
    assert_eq!((&listed[0]["title"], &listed[0]["status"]), (&json!("ls"), &json!("closed")));
}

#[tokio::test]
async fn the_json_result_reports_the_answer_usage_and_denials() {
    let world = World::start().await;
    let call = Reply::new().call_with_id("toolu_1", "Bash", json!({ "command": "touch x" }));
    world.model.script([call, Reply::says("Not allowed.")]);

    let output = world.claudectl(&["-p", "go", "--output-format", "json"]).await;
    output.success();
    assert!(
        output.stderr.contains("denied Bash") && output.stderr.contains("touch x"),
        "{output:?}"
    );
    let result = output.json();
    let fields = ["type", "subtype", "is_error", "result", "num_turns"].map(|key| &result[key]);
    assert_eq!(json!(fields), json!(["result", "success", false, "Not allowed.", 2]));
    assert_eq!(
        result["permission_denials"],
        json!([{ "tool_name": "Bash", "tool_use_id": "toolu_1", "tool_input": { "command": "touch x" } }])
    );
    let session = &sessions(&world).await[0];
    assert_eq!(result["session_id"], session["sessionId"]);
    assert_eq!(result["total_cost_usd"], session["usage"]["costUsd"]);
    assert_eq!(result["usage"]["output_tokens"], session["usage"]["outputTokens"]);
}

#[tokio::test]
async fn an_answer_that_came_in_parts_is_printed_whole() {
    let world = World::start().await;
    for reason in ["max_tokens", "pause_turn", "server_timeout"] {
        world.model.script([Reply::says("One").stop_reason(reason), Reply::says(", two.")]);
        assert_eq!(world.claudectl(&["-p", "Count."]).await.success(), "One, two.\n", "{reason}");
    }
}

#[tokio::test]
async fn an_unknown_price_is_null() {
    let world = World::start().await;
    world.model.script([Reply::says("Hello.")]);
    let result = ask(&world, &["hi", "--model", "some-local-model"]).await;
    assert_eq!((&result["subtype"], &result["total_cost_usd"]), (&json!("success"), &Value::Null));
}

#[tokio::test]
async fn a_failed_turn_exits_with_one_and_still_prints_its_result() {
    let world = World::start().await;
    world
        .model
        .script([Reply::calls("Glob", json!({ "pattern": "*" })), Reply::error(401, "Bad key")]);

    let output = world.claudectl(&["-p", "go", "--max-turns", "1", "--output-format=json"]).await;
    assert_eq!((output.code, &output.json()["subtype"]), (Some(1), &json!("error_max_turns")));
    let output = world.claudectl(&["-p", "go"]).await;
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""));
    assert!(output.stderr.contains("Bad key"), "{output:?}");
}

#[tokio::test]
async fn a_refused_prompt_leaves_no_session() {
    let mut world = World::without_daemon();
    world.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
    let result = ask(&world, &["hi"]).await;
    assert_eq!((&result["is_error"], &result["session_id"]), (&json!(true), &json!("")));
    assert!(result["errors"][0].as_str().unwrap().contains("claudectl login"), "{result}");
    assert_eq!(sessions(&world).await, [] as [Value; 0]);
}

#[tokio::test]
async fn permission_flags_last_for_one_run_of_a_resumed_session() {
    let world = World::start().await;
    world.model.script([bash("touch one"), Reply::says("1"), bash("touch two"), Reply::says("2")]);
    world.model.script([Reply::says("3")]);

    let first = ask(&world, &["first", "--allowedTools", "Read,Bash"]).await;
    let id = first["session_id"].as_str().unwrap();
    assert_eq!(world.claudectl(&["-p", "second", "--resume", &id[..5]]).await.success(), "2\n");
    assert!(world.project.join("one").exists() && !world.project.join("two").exists());
    assert_eq!(ask(&world, &["third", "-c"]).await["session_id"], id);
}

#[tokio::test]
async fn flags_shape_the_request() {
    let world = World::start().await;
    world.model.script([Reply::says("Hello.")]);
    let id = "0a1b2c3d-0000-4000-8000-000000000000";
    let flags = ["--system-prompt=Be terse.", "--append-system-prompt=Rhyme.", "--session-id", id];

    let result = ask(&world, &[&["hi", "--tools", "Read Grep"], &flags[..]].concat()).await;
    let request = world.model.last_request();
    let (system, mut tools) = (request.system_text(), request.tool_names());
    tools.sort_unstable();
    assert!(system.starts_with("Be terse.") && system.contains("Rhyme."), "{system}");
    assert_eq!((tools, &result["session_id"]), (vec!["Grep", "Read"], &json!(id)));
}

#[tokio::test]
async fn a_command_line_that_cannot_be_honoured_says_why() {
    let world = World::start().await;
    for (args, code, cause) in [
        (&["-p", "hi", "-c", "--coordinator"][..], 2, "--coordinator"),
        (&["-p", "--allowedTools", "Bash", "hi"], 2, "no prompt"),
        (&["-p", "hi", "--permission-mode", "yolo"], 2, "acceptEdits"),
        (&["-p", "hi", "-c"], 1, "no session in"),
        (&["-p", "hi", "-r", "ffff"], 1, "claudectl ls"),
        (&["rm", ""], 2, "empty"),
    ] {
        let output = world.claudectl(args).await;
        assert!(output.code == Some(code) && output.stderr.contains(cause), "{args:?}: {output:?}");
    }
}

#[tokio::test]
async fn piped_input_joins_the_prompt_and_too_much_is_refused() {
    let world = World::start().await;
    world.model.script([Reply::says("Seen.")]);
    let mut process = world.spawn_claudectl(&["-p", "explain"]);
    process.write(b"caf\xe9 log").await;
    process.finish().await.success();
    assert!(world.model.last_request().last_user_text().ends_with("explain\n\ncaf\u{fffd} log"));

    let output = world.claudectl_with_input(&["-p"], &"x".repeat((8 << 20) + 1)).await;
    assert!(output.failure().contains("8 MiB"), "{output:?}");
}

#[tokio::test]
async fn a_pipe_that_never_speaks_is_given_up_with_a_warning() {
    let world = World::start().await;
    world.model.script([Reply::says("Hello.")]);
    let mut process = world.spawn_claudectl(&["-p", "hi"]);
    process.until_output("Hello.").await;
    assert!(process.finish().await.stderr.contains("standard input was silent"));
}

#[tokio::test]
async fn a_slow_command_that_is_piped_in_is_waited_for() {
    let world = World::start().await;
    world.model.script([Reply::says("Seen.")]);
    let gate = world.command_gate();
    let claudectl = env!("CARGO_BIN_EXE_claudectl");
    let script = format!("({}; echo late) | '{claudectl}' -p explain 2>&1", gate.command());
    let mut shell = tokio::process::Command::new("/bin/bash");
    shell.args(["--norc", "-c", &script]).env_clear().envs(&world.env).kill_on_drop(true);
    let mut process = Process::spawn(shell.current_dir(&world.project));

    process.until_output("waiting for the command").await;
    gate.release();
    process.finish().await.success();
    assert!(world.model.last_request().last_user_text().contains("explain\n\nlate"));
}

#[tokio::test]
async fn ctrl_c_and_sigterm_interrupt_the_turn() {
    let world = World::start().await;
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let gate = world.command_gate();
        world.model.script([bash(&gate.command())]);
        let args = ["-p", "go", "--dangerously-skip-permissions"];
        let mut process = world.spawn_claudectl(&args);
        process.child.stdin.take();
        let command = gate.reached().await;

        process.signal(signal);
        assert_eq!(process.finish().await.code, Some(code));
        assert_eq!(sessions(&world).await[0]["lastTurnReason"], "interrupted");
        assert!(!is_alive(command));
    }
}

#[tokio::test]
async fn ctrl_c_on_a_queued_prompt_leaves_the_running_turn_alone() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Mine.").hold(&gate)]);
    let mut session = world.session().await;
    session.prompt("first").await;
    session.until("turn.started").await;
    let mut process = world.spawn_claudectl(&["-p", "second", "-r", &session.id]);
    process.child.stdin.take();
    session.until("prompt.queued").await;

    process.signal(Signal::INT);
    assert_eq!(process.finish().await.code, Some(130));
    gate.release();
    assert_eq!(session.until("turn.completed").await["reason"], "withdrawn");
    assert_eq!(session.until("turn.completed").await["reason"], "completed");
}

#[tokio::test]
async fn a_hangup_leaves_the_turn_running() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Finished.").hold(&gate)]);
    let mut process = world.spawn_claudectl(&["-p", "go"]);
    process.child.stdin.take();
    gate.reached().await;

    process.signal(Signal::HUP);
    process.finish().await;
    gate.release();
    let has_completed = async || sessions(&world).await[0]["lastTurnReason"] == "completed";
    wait_until("the turn to complete", has_completed).await;
}

#[tokio::test]
async fn print_brings_its_key_to_a_daemon_that_came_back_without_it() {
    let mut world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Lost").hold(&gate), Reply::says("Kept.")]);
    let mut process = world.spawn_claudectl(&["-p", "go"]);
    process.child.stdin.take();
    gate.reached().await;

    world.stop_daemon().await;
    world.start_daemon_with(|daemon| _ = daemon.env_remove("ANTHROPIC_API_KEY")).await;
    let output = process.finish().await;
    assert_eq!(output.success(), "Kept.\n");
    assert!(output.stderr.contains("without the key"), "{output:?}");
}

#[tokio::test]
async fn the_fallback_model_lasts_for_one_run() {
    let world = World::without_daemon();
    world.write_config("[model]\nretry_delay_seconds = 0.001\nmax_retries = 3\n");
    world.model.respond_with(|request| match request.model() {
        "spare" => Reply::says("From the spare."),
        _ => Reply::error(529, "Overloaded"),
    });
    assert_eq!(
        ask(&world, &["hi", "--fallback-model", "spare"]).await["result"],
        "From the spare."
    );
    assert_eq!(ask(&world, &["again", "-c"]).await["is_error"], true);
}
