//! What one run asks for binds no other client, however the run ends.

use super::mishaps::hands_in;
use super::*;

const NUMBER: &str = r#"--json-schema={"type":"integer"}"#;

fn has_schema(world: &World) -> bool {
    world.model.last_request().tool_names().contains(&"StructuredOutput")
}

async fn latest(world: &World) -> Session {
    let session = &world.claudectl(&["ls", "--json"]).await.json()[0];
    world.attach(session["sessionId"].as_str().unwrap(), session["lastSeq"].as_u64().unwrap()).await
}

#[tokio::test]
async fn a_prompt_behind_a_killed_run_gets_its_hooks_and_no_schema_even_after_a_crash() {
    let mut world = World::start().await;
    let hooks =
        json!({ "UserPromptSubmit": [{ "hooks": [{ "command": "echo From the hook." }] }] });
    world.write("../home/.claude/settings.json", json!({ "hooks": hooks }).to_string());
    world.model.script([Reply::new().stall(), hands_in(json!(7)), Reply::says("Plain.")]);
    let mut run = world.spawn_claudectl(&["-p", "Count.", "--bare", NUMBER, "--betas=one-1"]);
    run.child.stdin.take();
    world.model.wait_for_requests(1).await;
    run.signal(Signal::KILL);
    let mut session = latest(&world).await;
    session.prompt("Talk.").await;
    world.crash_and_restart().await;

    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(session.until_turn_ends().await.outcome()["structuredOutput"], 7);
    assert_eq!(session.until_turn_ends().await.answer(), "Plain.");
    let requests = world.model.requests();
    let seen = |index: usize| {
        let request = &requests[index];
        (request.all_text().contains("From the hook."), request.header("anthropic-beta"))
    };
    assert_eq!([seen(1), seen(2)], [(false, Some("one-1")), (true, None)]);
    assert!(!has_schema(&world));
}

#[tokio::test]
async fn a_run_like_the_last_keeps_its_prefix_and_a_raw_prompt_goes_without_its_schema() {
    let world = World::start().await;
    world.model.script([hands_in(json!(1)), hands_in(json!(2)), Reply::says("Plain.")]);
    assert_eq!(world.claudectl(&["-p", "One.", "--bare", NUMBER]).await.success(), "1\n");
    assert_eq!(world.claudectl(&["-p", "Two.", "-c", "--bare", NUMBER]).await.success(), "2\n");
    let requests = world.model.requests();
    requests[0].assert_prefix_of(&requests[1]);
    assert_eq!(latest(&world).await.run("Talk.").await.answer(), "Plain.");
    assert!(!has_schema(&world) && world.model.last_request().tool_names().contains(&"Skill"));
}

#[tokio::test]
async fn a_program_and_a_script_in_one_session_each_have_their_own_options() {
    let world = World::start().await;
    let word = hands_in(json!("three"));
    world.model.script([hands_in(json!(1)), Reply::says("Two."), word, hands_in(json!(4))]);
    let mut host = Host::spawn(&world, &[NUMBER, "--betas=one-1"]);
    let thinking = json!({ "subtype": "set_max_thinking_tokens", "thinking_display": "omitted" });
    assert_eq!(host.control(thinking).await["subtype"], "success");
    host.say("One.").await;
    host.until("result").await;
    assert_eq!(world.claudectl(&["-p", "Two.", "-c"]).await.success(), "Two.\n");
    assert_eq!(world.model.last_request().header("anthropic-beta"), None);
    host.until("result").await;
    let other =
        world.claudectl(&["-p", "Three.", "-c", r#"--json-schema={"type":"string"}"#]).await;
    assert_eq!(other.success(), "\"three\"\n");
    host.until("result").await;

    host.say("Four.").await;
    assert_eq!(host.until("result").await["structured_output"], 4);
    let request = world.model.last_request();
    assert_eq!(request.header("anthropic-beta"), Some("one-1"));
    assert_eq!(request.body["thinking"]["display"], "omitted");
}

#[tokio::test]
async fn a_script_leaves_the_sessions_own_schema_and_options_alone() {
    let world = World::start().await;
    let own =
        json!({ "outputSchema": { "type": "boolean" }, "requestOptions": { "betas": ["own-1"] } });
    world.session_with(own).await;
    world.model.script([hands_in(json!(1)), hands_in(json!(true))]);
    world.claudectl(&["-p", "One.", "-c", NUMBER, "--betas=one-1"]).await.success();
    assert_eq!(latest(&world).await.run("Two.").await.outcome()["structuredOutput"], true);
    assert_eq!(world.model.last_request().header("anthropic-beta"), Some("own-1"));
}

#[tokio::test]
async fn a_refused_run_takes_nothing_back_and_an_accepted_one_has_its_own_system_prompt() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    let first = ["-p", "One.", "--output-format=stream-json", "--system-prompt=A"];
    let first = json_lines(world.claudectl(&first).await.success());
    let uuid = of_type(&first, "assistant")[0]["uuid"].as_str().unwrap().to_owned();
    let at = format!("--resume-session-at={uuid}");
    world.claudectl(&["-p", "Two.", "-c"]).await.success();
    for flag in ["--tools=Nothing", "--allowedTools=Bash(", "--add-dir=/no/such", "--betas=a:b"] {
        world.claudectl(&["-p", "No.", "-c", &at, flag]).await.failure();
    }
    let log = latest(&world).await.stored_events().await;
    assert!(log.iter().all(|event| event["type"] != "conversation.rewound"));
    // Only the prompt itself shows this fault.
    let mut host = Host::spawn(&world, &["-c", &at]);
    host.say(" ").await;
    assert_eq!(host.finish().await, Some(1));
    world.claudectl(&["-p", "Three.", "-c"]).await.success();
    assert!(world.model.last_request().all_text().contains("Two."));

    world.claudectl(&["-p", "Four.", "-c", &at, "--system-prompt=B"]).await.success();
    let request = world.model.last_request();
    assert_eq!((request.system_text(), request.all_text().contains("Two.")), ("B".into(), false));
}

#[tokio::test]
async fn a_program_that_asks_for_a_snapshot_keeps_the_recorded_system_prompt() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Yes."));
    for flags in [&["--system-prompt=A"][..], &["-c", "--system-prompt=B"]] {
        let mut host = Host::spawn(&world, flags);
        host.control(json!({ "subtype": "initialize", "systemPromptSnapshot": true })).await;
        host.say("Go.").await;
        assert_eq!(host.finish().await, Some(0));
        assert_eq!(world.model.last_request().system_text(), "A");
    }
}

#[tokio::test]
async fn a_mode_that_a_program_switches_to_is_for_its_own_turns_even_if_it_is_killed() {
    let world = World::start().await;
    let done = || Reply::says("Done.");
    world.model.script([write("a"), done(), write("b"), done(), write("c"), done()]);
    let mut host = Host::spawn(&world, &["--allow-dangerously-skip-permissions"]);
    host.control(json!({ "subtype": "set_permission_mode", "mode": "bypassPermissions" })).await;
    world.claudectl(&["-p", "A script's.", "-c"]).await.success();
    host.until("result").await;
    host.say("Its own.").await;
    host.until("result").await;
    host.process.signal(Signal::KILL);
    let next = [&DUPLEX[..], &["-c"]].concat();
    world.claudectl_with_input(&next, &format!("{}\n", user("The next's."))).await.success();
    assert_eq!(["a", "b", "c"].map(|it| world.project.join(it).exists()), [false, true, false]);
    assert_eq!(
        latest(&world).await.call("session/get", json!({})).await["permissionMode"],
        "default"
    );
}

/// Kills a program whose plan was approved with this answer, and checks that its mode went with it.
async fn check_mode_after_plan(first_mode: Option<&str>, answer: Value) {
    let world = World::start().await;
    let plan = Reply::calls("ExitPlanMode", json!({ "plan": "Write it." }));
    let done = || Reply::says("Done.");
    world.model.script([plan, write("a"), done(), write("b"), done(), write("c"), done()]);
    let mut host =
        Host::spawn(&world, &["--permission-prompt-tool=stdio", "--permission-mode=plan"]);
    for mode in first_mode.into_iter().flat_map(|mode| [mode, "plan"]) {
        host.control(json!({ "subtype": "set_permission_mode", "mode": mode })).await;
    }
    host.say("Plan it.").await;
    let request = host.until("can_use_tool").await;
    host.answer(&request, answer).await;
    host.until("result").await;
    host.process.signal(Signal::KILL);

    world.claudectl(&["-p", "A script's.", "-c"]).await.success();
    let next = [&DUPLEX[..], &["-c"]].concat();
    world.claudectl_with_input(&next, &format!("{}\n", user("The next's."))).await.success();
    assert_eq!(["a", "b", "c"].map(|it| world.project.join(it).exists()), [true, false, false]);
}

#[tokio::test]
async fn the_mode_that_a_program_approves_a_plan_with_does_not_outlive_it() {
    let mode = json!([{ "type": "setMode", "mode": "acceptEdits", "destination": "session" }]);
    check_mode_after_plan(None, json!({ "behavior": "allow", "updatedPermissions": mode })).await;
}

#[tokio::test]
async fn a_programs_mode_that_a_plan_leads_back_to_does_not_outlive_it() {
    check_mode_after_plan(Some("acceptEdits"), json!({ "behavior": "allow" })).await;
}

#[tokio::test]
async fn a_program_inherits_a_persons_settings_and_tools_and_not_another_programs() {
    let world = World::start().await;
    let flags = [r#"--settings={"permissions":{"allow":["Write"]}}"#, "--tools=Write"];
    let run = async |flags: &[&str]| {
        let input = format!("{}\n", user("Go."));
        world.claudectl_with_input(&[&DUPLEX[..], flags].concat(), &input).await.success();
    };
    let has_read = || world.model.last_request().tool_names().contains(&"Read");
    let done = || Reply::says("Done.");
    world.model.script([done(), write("a"), done(), done(), done(), write("b"), done()]);
    run(&flags).await;
    run(&["-c"]).await;
    assert!(has_read() && !world.project.join("a").exists());

    world.claudectl(&["-p", "Go.", flags[0], flags[1]]).await.success();
    run(&["-c"]).await;
    run(&["-c"]).await;
    assert!(!has_read() && world.project.join("b").exists());
}
