//! Hooks that misbehave, and hooks that are cut off.

use super::*;
use crate::invariants::settled_log;

#[tokio::test]
async fn a_missing_noisy_hanging_or_crashing_hook_fails_alone() {
    let world = World::start().await;
    let gate = world.command_gate();
    let hooks = [
        command("./missing.sh"),
        with(command("missing"), "args", json!([])),
        command("yes"),
        with(command(&gate.command()), "timeout", 0.05),
        command("echo Out of memory >&2; kill -KILL $$"),
        command("echo '{decision: block}'"),
        command("head -c 3000000 /dev/zero | tr '\\0' x >&2; echo last words >&2; exit 1"),
        answering(json!({ "additionalContext": "Still heard." })),
    ];
    set_hooks(&world, &hooks.clone().map(|hook| ("PreToolUse", "", hook)));
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let turn = act(&world, &mut session, bash("touch a")).await;
    assert!(
        exists(&world, "a") && world.model.last_request().last_user_text().contains("Still heard.")
    );
    assert_eq!(
        outcomes(&turn),
        ["failed", "failed", "failed", "timed_out", "failed", "failed", "failed", "ok"]
    );
    let told = [
        "missing.sh: No such file",
        "no program `missing`",
        "more than 4 MiB",
        "within 50ms",
        "Out of memory",
        "not valid JSON",
        "last words",
    ];
    for (run, cause) in runs(&turn).iter().zip(told) {
        let run = run.to_string();
        assert!(run.contains(cause) && run.contains("settings.json:") && run.len() < 3000, "{run}");
    }
    wait_until("the hanging hook to be gone", async || !gate.arrivals().into_iter().any(is_alive))
        .await;

    for hook in &hooks[..6] {
        set_hooks(&world, &[("PreToolUse", "", with(hook.clone(), "onFailure", "block"))]);
        act(&world, &mut session, bash("touch b")).await;
        assert!(!exists(&world, "b") && world.last_result().text.contains("The hook failed"));
    }
}

#[tokio::test]
async fn a_large_input_may_be_ignored_or_read_to_its_end_and_a_greeting_hides_no_decision() {
    let deny = print(&json!({ "decision": "block", "reason": "Too long." }));
    let (world, mut session) = start(&[
        ("PreToolUse", "", command("true")),
        ("PreToolUse", "", command("wc -c < /dev/stdin > ~/size")),
        ("PreToolUse", "", command("bash -l ~/guard.sh; exit 1")),
    ])
    .await;
    world.write("../home/guard.sh", deny);
    for profile in [".bashrc", ".bash_profile"] {
        world.write(&format!("../home/{profile}"), "echo Good morning!");
    }
    let write = Reply::calls("Write", json!({ "file_path": "a", "content": "x".repeat(300_000) }));
    world.model.script([write]);
    world.model.respond_with(|_| Reply::says("Done."));
    let turn = session.run("Go.").await;
    assert_eq!(outcomes(&turn), ["ok", "ok", "blocked"]);
    assert!(
        !exists(&world, "a") && world.read("../home/size").trim().parse::<u32>().unwrap() > 300_000
    );
}

#[tokio::test]
async fn long_context_is_cut_to_a_part_and_a_file() {
    let (world, mut session) = start(&[("UserPromptSubmit", "", command("seq 20000"))]).await;
    chat(&world, &mut session, "Hello.").await;
    let text = world.model.last_request().last_user_text();
    let path = text.split_once("in parts: ").unwrap().1.lines().next().unwrap();
    assert!(!text.contains("\n10000\n") && world.read(path).contains("\n10000\n"));
}

#[tokio::test]
async fn an_interrupt_ends_a_hook_wherever_the_turn_waits_and_the_session_answers_meanwhile() {
    for (event, replies) in [
        ("SessionStart", 0),
        ("UserPromptSubmit", 0),
        ("PreToolUse", 1),
        ("PostToolUse", 1),
        ("Stop", 2),
    ] {
        let world = World::start().await;
        let gate = world.command_gate();
        set_hooks(&world, &[(event, "", command(&gate.command()))]);
        let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
        world.model.script([bash("touch a"), Reply::says("Done.")].into_iter().take(replies));
        session.prompt("First.").await;
        let pid = gate.reached().await;
        session.call("session/update", json!({ "title": "Busy" })).await;
        session.call("session/interrupt", json!({})).await;
        let turn = session.until_turn_ends().await;
        assert_eq!((turn.reason(), outcomes(&turn)), ("interrupted", vec!["cancelled"]), "{event}");
        assert_eq!(exists(&world, "a"), matches!(event, "PostToolUse" | "Stop"));
        wait_until("the hook to be gone", async || !is_alive(pid)).await;

        set_hooks(&world, &[]);
        chat(&world, &mut session, "Second.").await.answer();
        assert_eq!(
            world.model.last_request().all_text().contains("First."),
            event != "UserPromptSubmit"
        );
    }
}

#[tokio::test]
async fn after_a_crash_no_hook_runs_again_and_an_unfinished_guard_denies() {
    for (event, outcome) in [
        ("UserPromptSubmit", "ok"),
        ("PreToolUse", "denied"),
        ("PostToolUse", "unknown"),
        ("Stop", "ok"),
    ] {
        let mut world = World::start().await;
        let gate = world.command_gate();
        set_hooks(&world, &[(event, "", command(&gate.command()))]);
        let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
        world.model.script([
            Reply::calls("Write", json!({ "file_path": "a", "content": "" })),
            Reply::says("Done."),
        ]);
        session.prompt("Go.").await;
        let pid = gate.reached().await;
        world.crash_and_restart().await;
        let mut session = world.attach(&session.id, 0).await;
        let turn = session.until_turn_ends().await;
        assert_eq!((&*turn.answer(), outcomes(&turn)), ("Done.", vec!["cancelled"]), "{event}");
        assert_eq!((result(&turn)["outcome"].as_str(), gate.arrivals().len()), (Some(outcome), 1));
        assert!(!is_alive(pid) && exists(&world, "a") == (outcome != "denied"));
        settled_log(&mut session).await;
        session.call("session/rewind", json!({ "toSeq": 1, "scope": "files" })).await;
        assert!(!exists(&world, "a"), "the edit can be undone");
    }
}

#[tokio::test]
async fn a_rewritten_input_waits_for_its_approval_through_a_crash() {
    let mut world = World::start().await;
    set_hooks(
        &world,
        &[("PreToolUse", "", answering(json!({ "updatedInput": { "command": "touch b" } })))],
    );
    let mut session = world.session().await;
    world.model.script([bash("touch a"), Reply::says("Done.")]);
    session.prompt("Go.").await;
    session.until("approval.requested").await;
    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, 0).await;
    session.answer_next("allow").await;
    session.until_turn_ends().await;
    assert_eq!((exists(&world, "a"), exists(&world, "b"), inputs(&world).len()), (false, true, 1));
}

#[tokio::test]
async fn a_stop_of_the_daemon_cuts_a_hook_off_after_the_grace_and_withholds_what_it_looked_at() {
    let mut world = World::with_config("[sessions]\nstop_grace_seconds = 0.01\n").await;
    let gate = world.command_gate();
    world.write("secret", "hunter2");
    set_hooks(&world, &[("PostToolUse", "", command(&gate.command()))]);
    let mut session = world.session().await;
    world
        .model
        .script([Reply::calls("Read", json!({ "file_path": "secret" })), Reply::says("Done.")]);
    session.prompt("Go.").await;
    gate.reached().await;
    world.restart_daemon().await;
    let turn = world.attach(&session.id, 0).await.until_turn_ends().await;
    assert_eq!((&*turn.answer(), outcomes(&turn)), ("Done.", vec!["cancelled"]));
    assert!(world.last_result().text.contains("withheld"), "{}", world.last_result().text);
}

#[tokio::test]
async fn a_close_ends_hooks_that_hang_and_all_that_hooks_left_running() {
    let world = World::start().await;
    let gates = [(); 3].map(|()| world.command_gate());
    world.write("stay.sh", gates[0].command());
    set_hooks(
        &world,
        &[
            ("SessionStart", "", command("setsid bash stay.sh &")),
            ("Stop", "", with(command(&gates[1].command()), "async", true)),
            ("SessionEnd", "", with(command(&gates[2].command()), "timeout", 0.2)),
        ],
    );
    let mut session = world.session().await;
    chat(&world, &mut session, "Hello.").await.answer();
    let pids = [gates[0].reached().await, gates[1].reached().await];
    assert!(pids.into_iter().all(is_alive));
    session.call("session/close", json!({})).await;
    assert!(!pids.into_iter().chain(gates[2].arrivals()).any(is_alive));
    let log = json!(session.stored_events().await).to_string();
    assert!(log.contains("timed_out") && log.contains("cancelled"));
}

#[tokio::test]
async fn a_servers_error_that_a_failing_guard_prints_is_no_answer() {
    let guard = command(&format!("{}; exit 22", print(&json!({ "error": "unauthorized" }))));
    let (world, mut session) =
        start(&[("PreToolUse", "", with(guard, "onFailure", "block"))]).await;
    assert_eq!(outcomes(&act(&world, &mut session, bash("touch a")).await), ["failed"]);
    assert!(!exists(&world, "a"));
}

#[tokio::test]
async fn a_result_is_withheld_if_the_hook_that_checks_it_does_not_finish() {
    let (world, mut session) = start(&[]).await;
    let (gate, secret) = (world.command_gate(), || bash("echo top$((6 * 7))secret"));
    set_hooks(&world, &[("PostToolUse", "", with(command("exit 1"), "onFailure", "block"))]);
    act(&world, &mut session, secret()).await;
    assert!(world.last_result().text.contains("withheld"));

    set_hooks(&world, &[("PostToolUse", "", command(&gate.command()))]);
    world.model.script([secret()]);
    session.prompt("Again.").await;
    gate.reached().await;
    session.call("session/interrupt", json!({})).await;
    assert!(result(&session.until_turn_ends().await).to_string().contains("withheld"));
    assert!(!json!(session.stored_events().await).to_string().contains("top42secret"));
}
