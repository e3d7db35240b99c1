//! Skills that run in an agent, and agents that start with skills.

use super::*;
use crate::agents::{cast_world, last_of, requests_of, start};

#[tokio::test]
async fn a_forked_skill_runs_in_an_agent_that_alone_has_its_rules_and_model() {
    let (world, cast) = cast_world().await;
    world.write("guide.md", "The house style.");
    world.write("secret.txt", "Not for the model.");
    world.write(
        ".claude/agents/scribe.md",
        "---\nname: scribe\ndescription: d\n---\nYou are the scribe.",
    );
    let fields = "description: d\ncontext: fork\nagent: scribe\nbackground: false\nmodel: opus\n\
                  effort: low\nallowed-tools: Bash(touch *)\ndisallowed-tools: Agent, Glob";
    user_skill(&world, "apart", fields, "Do job:inner by @guide.md on $0, !`touch inline`at once.");
    let work = |name: &str| {
        let touch = call("touch", "Bash", json!({ "command": format!("touch {name}") }));
        touch.call_with_id("glob", "Glob", json!({ "pattern": "*" }))
    };
    cast.script("inner", [work("by-agent"), Reply::says("The findings.")]);
    cast.script("root", [work("by-root"), done()]);
    let mut session = world.session_with(json!({ "permissionMode": "dontAsk" })).await;
    assert_eq!(session.run("/apart @secret.txt").await.answer(), "Done.");

    let (inner, root) = (last_of(&world, "inner"), last_of(&world, "root"));
    assert!(inner.system_text().contains("You are the scribe.") && inner.model().contains("opus"));
    let told = inner.all_text();
    assert!(
        told.contains("on @secret.txt, at once.") && told.contains("The house style."),
        "{told}"
    );
    assert!(!told.contains("Not for the model."));
    assert!(root.all_text().contains("The findings.") && !root.model().contains("opus"));
    let is_low = [&inner, &root].map(|request| request.body["output_config"]["effort"] == "low");
    assert_eq!(is_low, [true, false]);
    assert_eq!([&inner, &root].map(|request| request.tool_result("glob").is_error), [true, false]);
    let made = ["inline", "by-agent", "by-root"].map(|name| world.project.join(name).exists());
    assert_eq!(made, [true, true, false]);
}

#[tokio::test]
async fn a_forked_skill_goes_to_the_background_unless_nobody_is_there() {
    let (world, cast) = cast_world().await;
    user_skill(&world, "apart", "description: d\ncontext: fork", "Do job:inner now.");
    let gate = Gate::new();
    cast.script(
        "inner",
        [Reply::says("Late findings.").hold(&gate), Reply::says("Prompt findings.")],
    );
    cast.script("root", [load("apart"), done(), Reply::says("Heard."), Reply::says("Printed.")]);
    let mut session = world.session().await;
    assert_eq!(session.run("Go.").await.answer(), "Done.");
    gate.release();
    assert_eq!(session.until_turn_ends().await.answer(), "Heard.");
    assert!(last_of(&world, "root").all_text().contains("Late findings."));

    assert_eq!(world.claudectl(&["-p", "/apart"]).await.success().trim(), "Printed.");
    assert!(last_of(&world, "root").all_text().contains("Prompt findings."));
}

#[tokio::test]
async fn a_forked_skills_agent_outlives_a_crash_and_starts_once() {
    let (mut world, cast) = cast_world().await;
    user_skill(
        &world,
        "apart",
        "description: d\ncontext: fork\nbackground: false",
        "Do job:inner now.",
    );
    let gate = Gate::new();
    cast.script("inner", [Reply::says("Cut").hold(&gate), Reply::says("The findings.")]);
    let mut session = world.session().await;
    session.prompt("/apart").await;
    gate.reached().await;
    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    session.until_turn_ends().await.answer();
    assert!(last_of(&world, "root").all_text().contains("The findings."));
    assert_eq!(crate::agents::agents_of(&mut session).await.len(), 1);
}

#[tokio::test]
async fn an_agent_starts_with_the_skills_that_its_definition_lists() {
    let (world, cast) = cast_world().await;
    user_skill(
        &world,
        "style",
        "description: d\nmodel: opus\ncontext: fork",
        "Tabs, says !`echo the shell`.",
    );
    user_skill(&world, "manual", "description: d\ndisable-model-invocation: true", "Only typed.");
    let definition =
        "---\nname: coder\ndescription: d\nskills: style, manual, missing\n---\nYou code.";
    world.write(".claude/agents/coder.md", definition);
    cast.script("root", [start("inner", json!({ "subagent_type": "coder" })), done()]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.run("Go.").await.answer();
    let [first] = &requests_of(&world, "inner")[..] else { panic!("not one request") };
    assert!(first.all_text().contains("Tabs, says the shell.") && !first.model().contains("opus"));
    assert!(!first.all_text().contains("Only typed."));
    assert!(!last_of(&world, "root").all_text().contains("Tabs, says"));

    let printed = world.claudectl(&["--agent", "coder", "--allowedTools=Bash", "-p", "Hi."]).await;
    assert!(printed.stderr.contains("without the skill missing"), "{}", printed.stderr);
    assert_sent(&world, &["Tabs, says the shell."], &[]);
}
