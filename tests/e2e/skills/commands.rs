//! The shell commands in a skill, whose output goes into its text.

use super::*;
use crate::invariants::settled_log;

#[tokio::test]
async fn output_takes_a_commands_place_and_is_not_read_again() {
    let world = World::start().await;
    world.write("data.txt", "!`touch ran` $0 @other.txt\n");
    world.write("other.txt", "Not mentioned.");
    let body =
        "A: !`cat data.txt`.\n```!\necho one\necho \"$ARGUMENTS\"\n```\nNone: !`grep zz data.txt`.";
    user_skill(&world, "show", "allowed-tools: Bash(echo *), Bash(cat *), Bash(grep *)", body);
    let args = "a; touch ran $(touch ran)";
    world.model.script([call("load", "Skill", json!({ "skill": "show", "args": args })), done()]);
    world.session_with(json!({ "allowedTools": ["Skill"] })).await.run("Go.").await.answer();
    let filled = format!("A: !`touch ran` $0 @other.txt.\none\n{args}\nNone: .");
    assert_sent(&world, &[&filled], &["Not mentioned."]);
    assert_eq!(world.model.last_request().tool_results().len(), 1);
    assert!(!world.project.join("ran").exists());
}

#[tokio::test]
async fn an_approval_outlives_the_daemon_and_no_command_runs_twice() {
    let mut world = World::start().await;
    let gate = world.command_gate();
    let body =
        format!("!`echo x >> count; echo first`\n```!\n{}\n```\n!`touch last`", gate.command());
    user_skill(&world, "slow", "", &body);
    let mut session = world.session().await;
    session.prompt("/slow").await;
    session.answer_next("allow").await;
    let waiting = session.until("approval.requested").await;
    assert_eq!(waiting["input"]["description"], "The skill slow");
    world.crash_and_restart().await;
    world.claudectl(&["approve", waiting["approvalId"].as_str().unwrap()]).await.success();
    gate.reached().await;
    world.crash_and_restart().await;

    let mut session = world.attach(&session.id, session.last_seq).await;
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.reason(), "command_error");
    assert!(turn.outcome()["error"].as_str().unwrap().contains("outcome is unknown"));
    assert_eq!((world.read("count"), gate.arrivals().len()), ("x\n".into(), 1));
    assert!(!world.project.join("last").exists() && world.model.requests().is_empty());
    world.model.script([done()]);
    session.run("What happened?").await.answer();
    assert_sent(&world, &["slow was not carried out"], &[]);
    settled_log(&mut session).await;
}

#[tokio::test]
async fn a_command_that_is_denied_or_fails_keeps_the_skill_out() {
    let world = World::start().await;
    user_skill(&world, "denied", "description: d\nallowed-tools: Bash", "Steps. !`rm -f x`");
    user_skill(
        &world,
        "failing",
        "description: d\nallowed-tools: Bash",
        "Steps. !`echo oops; exit 3`",
    );
    user_skill(&world, "asking", "description: d", "Steps. !`touch made`");
    user_skill(&world, "runner", "description: d\nallowed-tools: Bash", "Steps. !`$ARGUMENTS`");
    let after = call("after", "Bash", json!({ "command": "touch made" }));
    world.model.script([load("denied"), load("failing"), after, done()]);
    let mut session = world
        .session_with(json!({ "disallowedTools": ["Bash(rm *)"], "allowedTools": ["Skill"], "permissionMode": "dontAsk" }))
        .await;
    session.run("Go.").await.answer();
    assert_sent(&world, &["the deny rule Bash(rm *)", "oops\n[The command ended"], &["Steps."]);
    assert!(refusal(&mut session, "/runner touch made").await.contains("only ever text"));

    let printed = world.claudectl(&["-p", "/asking"]).await;
    assert!(printed.failure().contains("--allowedTools"), "{}", printed.stderr);
    world.model.script([done()]);
    let settings = r#"{"disableSkillShellExecution": true}"#;
    world.claudectl(&["--settings", settings, "-p", "/asking"]).await.success();
    assert_sent(&world, &["Steps. [`touch made` was not run"], &[]);
    assert!(!world.project.join("made").exists());
}

#[tokio::test]
async fn an_interrupt_stops_a_command_and_a_skill_can_steer() {
    let world = World::start().await;
    let (command, reply) = (world.command_gate(), Gate::new());
    user_skill(&world, "slow", "allowed-tools: Bash", &format!("```!\n{}\n```", command.command()));
    user_skill(&world, "quick", "allowed-tools: Bash", "It is !`echo $0`.");
    let mut session = world.session().await;
    session.prompt("/slow").await;
    let pid = command.reached().await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    assert!(!is_alive(pid));

    world.model.script([Reply::says("Working").hold(&reply), done()]);
    session.prompt("Go.").await;
    session.until("text.delta").await;
    session.prompt_with(json!({ "content": "/quick late", "mode": "steer" })).await;
    reply.release();
    session.until_turn_ends().await.answer();
    assert_sent(&world, &["It is late."], &[]);
}

#[tokio::test]
async fn commands_run_in_the_sandbox_when_it_is_on() {
    let Some(world) = crate::sandbox::world().await else { return };
    user_skill(&world, "reach", "", "!`touch inside; touch ~/outside || echo kept out`");
    world.model.script([done()]);
    let settings = json!({ "permissions": { "allow": ["Bash"] } });
    let mut session = world.session_with(json!({ "sandbox": true, "settings": settings })).await;
    let turn = session.run("/reach").await;
    assert_eq!(turn.of_type("tool.started")[0]["ruling"]["confinement"], "sandbox");
    assert!(world.project.join("inside").exists() && !world.home.join("outside").exists());
}

#[tokio::test]
async fn the_bundled_commit_needs_no_approval_for_git() {
    let world = World::start().await;
    world.write("new.txt", "x");
    let git = "git init -q && git config user.name t && git config user.email t@example.invalid";
    world.model.script([call("init", "Bash", json!({ "command": git })), done()]);
    world.claudectl(&["--allowedTools", "Bash", "-p", "Set up."]).await.success();
    let commit = json!({ "command": "git add new.txt && git commit -m 'Add a file'" });
    world.model.script([call("commit", "Bash", commit), done()]);
    world.claudectl(&["-p", "/commit only the new file"]).await.success();
    assert_sent(&world, &["?? new.txt", "ARGUMENTS: only the new file"], &[]);
    assert!(world.model.last_request().tool_result("commit").text.contains("Add a file"));
}

#[tokio::test]
async fn a_command_that_fails_before_a_comparison_is_not_taken_for_its_answer() {
    let world = World::start().await;
    user_skill(&world, "show", "allowed-tools: Bash", "Changes: !`cat missing && git diff`");
    assert_eq!(world.session().await.run("/show").await.reason(), "command_error");
}
