//! What becomes of running work when the daemon is killed or stopped.

mod failing_writes;
mod lost_secrets;
mod orphans;

use crate::calls::bash;
use crate::invariants::{assert_prefix_only_grows, of_type, settled_log};
use crate::support::{Gate, Reply, Session, Signal, Value, World, is_alive, json, wait_until};

const CRASH_NOTICE: &str = "ended unexpectedly";

async fn trusting_session(world: &World) -> Session {
    world.session_with(json!({ "allowedTools": ["Bash"] })).await
}

/// Leaves a turn in the middle of its first request, where it stays.
async fn begin_stalled_turn(world: &World, session: &mut Session) {
    world.model.script([Reply::says("Half an ans").stall()]);
    session.prompt("Go.").await;
    session.until("text.delta").await;
}

fn count_notices(log: &[Value], words: &str) -> usize {
    let notices = of_type(log, "notice");
    notices.iter().filter(|notice| notice["text"].as_str().unwrap().contains(words)).count()
}

#[tokio::test]
async fn a_request_is_made_again_with_no_client_attached() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    begin_stalled_turn(&world, &mut session).await;
    world.model.script([Reply::says("A whole answer.")]);
    world.crash_and_restart().await;

    let requests = world.model.wait_for_requests(2).await;
    assert!(requests[0].raw_body == requests[1].raw_body);
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert_eq!(session.until_turn_ends().await.answer(), "A whole answer.");
    let log = settled_log(&mut session).await;
    assert_eq!((of_type(&log, "reply.completed").len(), count_notices(&log, CRASH_NOTICE)), (1, 1));
}

#[tokio::test]
async fn a_running_command_is_closed_as_unknown_and_finished_results_are_kept() {
    let mut world = World::start().await;
    let gate = world.command_gate();
    let calls = bash("finished", "echo first")
        .call_with_id("running", "Bash", json!({ "command": gate.command() }))
        .call_with_id("unstarted", "Bash", json!({ "command": "touch third" }));
    world.model.script([calls, Reply::says("I will check."), Reply::says("Next.")]);
    let mut session = trusting_session(&world).await;
    session.prompt("Go.").await;
    gate.reached().await;
    world.crash_and_restart().await;

    let request = world.model.wait_for_requests(2).await.remove(1);
    let [finished, running, unstarted] = &request.tool_results()[..] else { panic!("{request:?}") };
    assert_eq!((finished.text.trim(), finished.is_error), ("first", false));
    assert!(running.is_error && running.text.contains("outcome is unknown"), "{running:?}");
    assert!(unstarted.is_error && unstarted.text.starts_with("Not run"), "{unstarted:?}");
    let mut session = world.attach(&session.id, 0).await;
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.of_type("tool.completed")[1]["outcome"], "unknown");
    assert_eq!(session.call("session/get", json!({})).await["status"], "idle");
    assert_eq!(session.run("And now?").await.answer(), "Next.");
    assert_eq!(gate.arrivals().len(), 1);
    assert!(!world.project.join("third").exists());
}

#[tokio::test]
async fn a_background_command_is_ended_and_the_model_is_told() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut world = World::start().await;
        let gate = world.command_gate();
        let input = json!({ "command": gate.command(), "run_in_background": true });
        world.model.script([
            Reply::calls("Bash", input),
            Reply::says("Started."),
            Reply::says("Oh."),
        ]);
        let mut session = trusting_session(&world).await;
        let task = session.run("Start it.").await.of_type("task.started")[0]["taskId"].clone();
        let shell = gate.reached().await;
        world.signal_daemon(signal);
        world.daemon_exit().await;
        world.start_daemon().await;

        assert!(!is_alive(shell));
        let mut session = world.attach(&session.id, session.last_seq).await;
        let ended = session.until("task.completed").await;
        assert_eq!((&ended["taskId"], &ended["status"]), (&task, &json!("stopped")));
        session.run("How is it going?").await;
        let told = world.model.last_request().last_user_text();
        assert!(told.contains(task.as_str().unwrap()) && told.contains("daemon stopped"), "{told}");
        assert_eq!(gate.arrivals().len(), 1);
    }
}

#[tokio::test]
async fn an_approval_outlives_any_number_of_crashes_and_its_first_answer_counts_once() {
    let mut world = World::start().await;
    world.model.script([bash("call", "echo ran >> effects"), Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    let id = session.until("approval.requested").await["approvalId"].take();
    let waiting = session.client.call("approval/list", json!({})).await;
    for _ in 0..4 {
        world.crash_and_restart().await;
        // This loads the session, so each start has had its chance to count the crash.
        world.connect().await.call("session/update", session.params(json!({}))).await;
    }
    world.restart_daemon().await;

    let mut watcher = world.attach(&session.id, session.last_seq).await;
    assert_eq!(watcher.client.call("approval/list", json!({})).await, waiting);
    let state = watcher.call("session/get", json!({})).await;
    assert_eq!(
        (&state["status"], &state["lastSeq"]),
        (&json!("waiting"), &json!(session.last_seq))
    );
    let (mut one, mut other) = (world.connect().await, world.connect().await);
    let allow = json!({ "approvalId": id, "decision": "allow" });
    let answers = tokio::join!(
        one.try_call("approval/answer", allow.clone()),
        other.try_call("approval/answer", allow.clone())
    );
    let ((Ok(_), Err(late)) | (Err(late), Ok(_))) = &answers else { panic!("{answers:?}") };
    assert_eq!(late.kind, "already_answered");
    let turn = watcher.until_turn_ends().await;
    assert_eq!((turn.of_type("approval.resolved").len(), &*turn.answer()), (1, "Done."));

    world.crash_and_restart().await;
    assert_eq!(
        world.connect().await.error("approval/answer", allow).await.kind,
        "already_answered"
    );
    assert_eq!(world.read("effects"), "ran\n");
}

#[tokio::test]
async fn a_question_outlives_a_crash_and_its_answer_reaches_the_model() {
    let mut world = World::start().await;
    let question = json!({ "questions": [{ "question": "Which port?" }] });
    world.model.script([Reply::calls("AskUserQuestion", question), Reply::says("Thanks.")]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    let id = session.until("approval.requested").await["approvalId"].take();
    world.crash_and_restart().await;

    let mut session = world.attach(&session.id, session.last_seq).await;
    let answer =
        json!({ "approvalId": id, "decision": "allow", "answers": { "Which port?": "8123" } });
    session.client.call("approval/answer", answer).await;
    assert_eq!(session.until_turn_ends().await.answer(), "Thanks.");
    assert!(world.model.last_request().tool_results()[0].text.contains("8123"));
}

#[tokio::test]
async fn a_prompt_whose_acknowledgement_was_lost_may_be_sent_again_after_a_crash() {
    let mut world = World::start().await;
    world.model.script([Reply::new().stall(), Reply::says("Once.")]);
    let mut session = world.session().await;
    let prompt = session.params(json!({ "promptId": "mine", "content": "Do it once." }));
    world.connect().await.send("session/prompt", prompt.clone()).await;
    let seq = session.until("prompt.queued").await["seq"].take();
    world.model.wait_for_requests(1).await;
    world.crash_and_restart().await;

    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(session.client.call("session/prompt", prompt.clone()).await["seq"], seq);
    assert_eq!(session.until_turn_ends().await.answer(), "Once.");
    assert_eq!(session.client.call("session/prompt", prompt).await["seq"], seq);
    let other = session.params(json!({ "promptId": "mine", "content": "Something else." }));
    assert_eq!(session.client.error("session/prompt", other).await.kind, "conflict");
    assert_eq!(of_type(&settled_log(&mut session).await, "turn.completed").len(), 1);
    assert_eq!(world.model.last_request().all_text().matches("Do it once.").count(), 1);
}

#[tokio::test]
async fn the_prefix_stays_byte_for_byte_through_restarts_and_changes_on_disk() {
    let mut world = World::start().await;
    world.write("CLAUDE.md", "Use tabs.");
    let id = world.session().await.id;
    // Key order, a float and escapes are what a round trip through storage could alter.
    let odd_input = json!({ "z": 0.1 + 0.2, "a": [1e21, "\u{2028}\"é\u{1f600}"] });
    for round in 0..4 {
        let first =
            Reply::new().thinking("").redacted_thinking().call("Missing", odd_input.clone());
        world.model.script([first, Reply::new().thinking("So.").text("Done.")]);
        let mut session = world.attach(&id, 0).await;
        let prompt = session.prompt(&format!("Round {round}.")).await;
        let is_end =
            |event: &Value| event["type"] == "turn.completed" && event["promptId"] == prompt;
        assert_eq!(session.until_event("the turn's end", is_end).await["reason"], "completed");
        world.write("CLAUDE.md", format!("Use {round} spaces."));
        if round % 2 == 0 { world.crash_and_restart().await } else { world.restart_daemon().await }
    }

    let bodies = world.model.requests().into_iter().map(|request| {
        let body = String::from_utf8(request.raw_body.clone()).unwrap();
        body.replace(r#","cache_control":{"type":"ephemeral"}"#, "")
    });
    let bodies: Vec<_> = bodies.collect();
    assert_eq!(bodies.len(), 8);
    for pair in bodies.windows(2) {
        let open = pair[0].strip_suffix("]}").unwrap();
        assert!(pair[1].starts_with(open), "{}\n{}", pair[0], pair[1]);
    }
}

#[tokio::test]
async fn three_crashes_without_a_reply_pause_the_turn_and_clean_stops_do_not_count() {
    let mut world = World::start().await;
    world.model.respond_with(|_| Reply::new().stall());
    let mut session = world.session().await;
    session.prompt("Go.").await;
    let (kill, term) = (Signal::KILL, Signal::TERM);
    for (requests, signal) in (1..).zip([term, kill, term, term, kill, term, kill]) {
        world.model.wait_for_requests(requests).await;
        world.signal_daemon(signal);
        world.daemon_exit().await;
        world.start_daemon().await;
    }
    let pause = world.attach(&session.id, 0).await.until("turn.paused").await;
    assert_eq!(pause["cause"], "repeated_crashes");
    world.crash_and_restart().await;

    let mut session = world.attach(&session.id, 0).await;
    assert_eq!(session.call("session/update", json!({})).await["status"], "paused");
    assert_eq!(world.model.requests().len(), 7);
    world.model.script([Reply::says("At last.")]);
    session.call("session/continue", json!({})).await;
    assert_eq!(session.until_turn_ends().await.answer(), "At last.");
    assert_eq!(count_notices(&session.seen, CRASH_NOTICE), 3);
    assert_prefix_only_grows(world.model.requests());
}

#[tokio::test]
async fn a_stored_reply_starts_the_count_of_crashes_afresh() {
    let mut world = World::start().await;
    let gate = Gate::new();
    let (stall, glob) = (|| Reply::new().stall(), Reply::calls("Glob", json!({ "pattern": "*" })));
    world.model.script([
        stall(),
        stall(),
        glob,
        stall(),
        stall(),
        Reply::says("Done.").hold(&gate),
    ]);
    let mut session = world.session().await;
    session.prompt("Go.").await;
    for requests in [1, 2, 4, 5] {
        world.model.wait_for_requests(requests).await;
        world.crash_and_restart().await;
    }
    gate.release();
    assert_eq!(world.attach(&session.id, 0).await.until_turn_ends().await.answer(), "Done.");
}

#[tokio::test]
async fn a_stop_lets_a_command_finish_and_starts_nothing_new() {
    let mut world = World::with_config("sessions.stop_grace_seconds = 60").await;
    let gate = world.command_gate();
    let calls = bash("running", &format!("{}; echo finished", gate.command())).call_with_id(
        "next",
        "Bash",
        json!({ "command": "echo ran >> effects" }),
    );
    world.model.script([calls, Reply::says("Done.")]);
    let mut session = trusting_session(&world).await;
    session.prompt("Go.").await;
    gate.reached().await;
    world.signal_daemon(Signal::TERM);
    session.until("notice").await;
    let late = session.params(json!({ "promptId": "late", "content": "More." }));
    assert_eq!(session.client.error("session/prompt", late).await.kind, "unavailable");
    gate.release();
    assert_eq!(world.daemon_exit().await.code(), Some(0));
    assert!(!world.project.join("effects").exists());
    assert_eq!(world.model.requests().len(), 1);

    world.start_daemon().await;
    let result = world.model.wait_for_requests(2).await[1].tool_result("running");
    assert_eq!((result.text.trim(), result.is_error), ("finished", false));
    assert_eq!(world.read("effects"), "ran\n");
    let turn = world.attach(&session.id, 0).await.until_turn_ends().await;
    assert_eq!((&*turn.answer(), count_notices(&turn.events, CRASH_NOTICE)), ("Done.", 0));
}

#[tokio::test]
async fn a_stop_closes_a_command_that_outlasts_the_grace() {
    let mut world = World::with_config("sessions.stop_grace_seconds = 0.05").await;
    let gate = world.command_gate();
    let command = format!("trap '' TERM; echo so far; {}", gate.command());
    world.model.script([bash("long", &command), Reply::says("Done.")]);
    let mut session = trusting_session(&world).await;
    session.prompt("Go.").await;
    let shell = gate.reached().await;
    world.stop_daemon().await;
    wait_until("the command to end", async || !is_alive(shell)).await;

    world.start_daemon().await;
    let result = world.model.wait_for_requests(2).await[1].tool_result("long");
    assert!(result.is_error && result.text.contains("so far"), "{result:?}");
    assert!(result.text.contains("outcome is unknown"), "{result:?}");
    assert_eq!(world.attach(&session.id, 0).await.until_turn_ends().await.answer(), "Done.");
    assert_eq!(gate.arrivals().len(), 1);
}
