//! What is sent to the model, and what becomes of each way in which it can answer.

mod git_snapshot;

use crate::support::*;

async fn impatient_world() -> World {
    World::with_config("[model]\nmax_retries = 2\nretry_delay_seconds = 0.01\n").await
}

fn error_of(turn: &Turn) -> (&str, &str) {
    (turn.reason(), turn.outcome()["error"].as_str().unwrap_or_default())
}

fn markers(message: &Value) -> usize {
    let blocks = message["content"].as_array().unwrap().iter();
    blocks.filter(|block| block.get("cache_control").is_some()).count()
}

#[tokio::test]
async fn sessions_share_their_prefix_and_what_differs_is_in_the_first_message() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Hi."));
    world.write("a/CLAUDE.md", "Use tabs.");
    world.write("a/AGENTS.md", "Not this one.");
    world.write("b/AGENTS.md", "Use spaces.");
    for name in ["a", "b"] {
        world.session_with(json!({ "cwd": world.project.join(name) })).await.run("hello").await;
    }
    let [a, b] = &world.model.requests()[..] else { panic!("two requests") };
    assert_eq!((&a.body["tools"], &a.body["system"]), (&b.body["tools"], &b.body["system"]));
    assert!(a.tool_names().is_sorted());
    assert_eq!(a.model(), "claude-sonnet-5-6");
    assert_eq!(a.body["thinking"], json!({ "type": "adaptive", "display": "summarized" }));
    assert!(a.all_text().contains("Use tabs.") && !a.all_text().contains("Not this one."));
    assert!(b.all_text().contains("Use spaces.") && b.all_text().contains("Today is 2"));
    assert!(b.all_text().contains(&format!("Working directory: {}/b", world.project.display())));
}

#[tokio::test]
async fn thinking_goes_back_unchanged_as_one_message_also_after_a_restart() {
    let mut world = World::start().await;
    let glob = json!({ "pattern": "*", "path": "." });
    let reply = Reply::new().thinking("Look first. 🦀").call("Glob", glob.clone()).thinking("");
    let reply = reply.redacted_thinking().text("And again.").call("Glob", glob).in_pieces(7);
    world.model.script([reply, Reply::new().thinking("So.").text("Nothing."), Reply::says("Yes.")]);
    let mut session = world.session().await;
    session.run("look").await;
    world.restart_daemon().await;
    world.attach(&session.id, session.last_seq).await.run("sure?").await.answer();

    // The model checks each signature against its text and all that came before.
    let requests = world.model.requests();
    requests.windows(2).for_each(|pair| pair[0].assert_prefix_of(&pair[1]));
    let blocks = requests[2].messages()[1]["content"].as_array().unwrap().iter();
    let kinds: Vec<_> = blocks.map(|block| block["type"].as_str().unwrap()).collect();
    assert_eq!(
        kinds,
        ["thinking", "tool_use", "thinking", "redacted_thinking", "text", "tool_use"]
    );
}

#[tokio::test]
async fn rejected_thinking_is_left_out_of_one_retry() {
    let world = World::start().await;
    let rejected =
        || Reply::error(400, "messages.1.content.0: Invalid `signature` in `thinking` block");
    world.model.script([Reply::new().thinking("hm").text("One."), rejected(), Reply::says("Two.")]);
    let mut session = world.session().await;
    session.run("first").await;
    let turn = session.run("second").await;
    assert_eq!(turn.answer(), "Two.");
    assert_eq!(turn.of_type("epoch.started")[0]["reason"], "thinking_rejected");
    assert!(world.model.last_request().blocks_of_type("thinking").is_empty());

    world.model.script([rejected()]);
    assert_eq!(session.run("with nothing left to drop").await.reason(), "model_error");
}

#[tokio::test]
async fn a_model_switch_starts_an_epoch_without_the_old_thinking() {
    let mut world = World::start().await;
    world.model.respond_with(|_| Reply::new().thinking("hm").text("Hi."));
    let mut session = world.session().await;
    session.run("first").await;
    session.call("session/update", json!({ "model": "claude-haiku-4-5" })).await;
    assert_eq!(session.run("second").await.of_type("epoch.started")[0]["reason"], "model_switch");
    world.restart_daemon().await;
    world.attach(&session.id, session.last_seq).await.run("third").await.answer();

    let requests = world.model.requests();
    assert_eq!(requests[1].body["thinking"], json!({ "type": "enabled", "budget_tokens": 8000 }));
    assert!(
        requests[1].blocks_of_type("thinking").is_empty()
            && requests[1].all_text().contains("first")
    );
    requests[1].assert_prefix_of(&requests[2]);
}

#[tokio::test]
async fn empty_blocks_and_empty_replies_never_go_back() {
    let world = World::start().await;
    world.model.script([
        Reply::new().empty_text().text(" \n").call("Glob", json!({ "pattern": "*" })),
        Reply::new().empty_text(),
        Reply::new().thinking("only a thought"),
        Reply::says("Something."),
    ]);
    let mut session = world.session().await;
    // The model refuses a request with an empty block or message, which fails the test.
    assert_eq!(session.run("one").await.answer(), "");
    assert_eq!(session.run("two").await.answer(), "");
    assert_eq!(session.run("three").await.answer(), "Something.");
    assert_eq!(world.model.last_request().messages().len(), 3);
}

#[tokio::test]
async fn unknown_events_are_passed_over_and_unknown_blocks_go_back() {
    let world = World::start().await;
    let block = json!({ "type": "server_tool_use", "id": "srvtoolu_1", "name": "x", "input": { "n": 0.1 } });
    let paused = Reply::new().event(json!({ "type": "novel", "index": "x" })).block(block.clone());
    world.model.script([paused.stop_reason("pause_turn"), Reply::says("Resumed.")]);
    let turn = world.session().await.run("go").await;
    assert_eq!(turn.answer(), "Resumed.");
    let last = world.model.last_request().messages().last().unwrap().clone();
    assert_eq!(last, json!({ "role": "assistant", "content": [block] }));
}

#[tokio::test]
async fn the_place_where_the_last_request_ended_keeps_its_cache_marker() {
    let world = World::start().await;
    let many = (0..30).fold(Reply::new(), |reply, _| reply.call("Glob", json!({ "pattern": "*" })));
    world.model.script([many, Reply::says("One."), Reply::says("Two.")]);
    let mut session = world.session().await;
    session.run("first").await;
    session.run("second").await;
    let marked = |index: usize| -> Vec<_> {
        world.model.requests()[index].messages().iter().map(markers).collect()
    };
    assert_eq!([marked(0), marked(1), marked(2)], [vec![1], vec![1, 0, 1], vec![0, 0, 1, 0, 1]]);
    assert!(world.model.last_request().body["system"][0]["cache_control"].is_object());
}

#[tokio::test]
async fn a_cut_call_never_runs_and_three_in_a_row_end_the_turn() {
    let world = World::start().await;
    let cut = || Reply::new().cut_call("Write", r#"{"file_path": "big.txt", "content": "the sta"#);
    world.model.script([cut(), cut(), cut(), Reply::says("Smaller, then.")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Write"] })).await;
    let turn = session.run("write it").await;
    assert_eq!((turn.reason(), turn.of_type("tool.started").len()), ("output_limit", 0));
    assert!(!world.project.join("big.txt").exists());

    let requests = world.model.requests();
    let limits: Vec<_> = requests.iter().map(|request| &request.body["max_tokens"]).collect();
    assert_eq!(limits, [32_000, 64_000, 64_000]);
    assert!(requests[1].last_user_text().contains("middle of a Write call"));
    assert_eq!(session.run("try again").await.answer(), "Smaller, then.");
}

#[tokio::test]
async fn cut_text_is_continued_at_most_three_times() {
    let world = World::start().await;
    let cut = |reason| Reply::says("and on").stop_reason(reason);
    world.model.script([
        cut("max_tokens"),
        cut("model_context_window_exceeded"),
        Reply::says("End."),
    ]);
    let mut session = world.session().await;
    let turn = session.run("go").await;
    assert_eq!(
        (turn.answer(), &turn.of_type("reply.completed")[2]["cause"]),
        ("End.".into(), &json!("output_limit"))
    );
    assert!(world.model.last_request().last_user_text().contains("Continue from exactly where"));

    world.model.script([(); 4].map(|()| cut("max_tokens")));
    assert_eq!(session.run("again").await.reason(), "output_limit");
    assert_eq!(world.model.requests().len(), 7);
}

#[tokio::test]
async fn a_refused_or_discarded_reply_runs_no_call() {
    let world = impatient_world().await;
    let touch = |reason| {
        Reply::says("Well").call("Bash", json!({ "command": "touch ran" })).stop_reason(reason)
    };
    world.model.script([
        touch("refusal"),
        touch("schema_enforcement_failed"),
        Reply::says("Fine."),
    ]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    assert_eq!(session.run("first").await.reason(), "refusal");
    assert_eq!(session.run("second").await.answer(), "Fine.");
    assert!(!world.project.join("ran").exists());
    assert!(world.model.last_request().blocks_of_type("tool_use").is_empty());
}

#[tokio::test]
async fn a_silent_stream_is_retried_visibly_with_no_text_or_call_twice() {
    let world = World::with_config("[model]\nstream_idle_seconds = 1.5\n").await;
    let reply = || Reply::calls("Bash", json!({ "command": "echo ran >> log" })).text("Running");
    let overloaded = Reply::error(529, "Overloaded").header("retry-after", "600");
    world.model.script([reply().stall(), reply(), Reply::says("Done."), overloaded]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let turn = session.run("go").await;
    assert_eq!((turn.answer(), world.read("log")), ("Done.".into(), "ran\n".into()));

    let retry = turn.events.iter().find(|event| event["status"]["state"] == "retrying").unwrap();
    assert_eq!(
        (&retry["status"]["cause"], &retry["status"]["attempt"]),
        (&json!("nothing came for 1.5s"), &json!(2))
    );
    let dropped = turn.of_type("blocks.dropped")[0]["blockIds"].as_array().unwrap();
    let kept =
        turn.of_type("text.delta").into_iter().filter(|delta| !dropped.contains(&delta["blockId"]));
    assert_eq!(
        kept.map(|delta| delta["text"].as_str().unwrap()).collect::<String>(),
        "RunningDone."
    );

    session.prompt("an interrupt also ends the wait for a retry").await;
    session.until_event("a retry", |event| event["status"]["state"] == "retrying").await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
}

#[tokio::test]
async fn a_fault_that_passes_leaves_no_trace_in_the_log() {
    let world = impatient_world().await;
    let mut session = world.session().await;
    for fault in [
        Reply::error(500, "Internal"),
        Reply::raw(502, "<html>Bad gateway</html>"),
        Reply::error(400, "Odd").header("x-should-retry", "true"),
        Reply::says("Half").error_event(529, "Overloaded"),
        Reply::says("Half").cut(),
        Reply::new().cut(),
    ] {
        world.model.script([fault, Reply::says("Whole.")]);
        let turn = session.run("go").await;
        assert_eq!((turn.answer(), turn.of_type("reply.completed").len()), ("Whole.".into(), 1));
    }
    assert!(!json!(session.stored_events().await).to_string().contains("Half"));
}

#[tokio::test]
async fn a_lasting_fault_ends_the_turn_with_its_cause_and_the_session_goes_on() {
    let world = impatient_world().await;
    let mut session = world.session().await;
    let elsewhere = format!("{}/elsewhere", world.model.url());
    for (fault, attempts, reason, says) in [
        (
            Reply::error(401, &format!("invalid x-api-key {API_KEY}")),
            1,
            "auth_error",
            "[key]. Check ANTHROPIC_API_KEY",
        ),
        (
            Reply::error(400, "prompt is too long: 9 tokens > 8 maximum"),
            1,
            "prompt_too_long",
            "rewind",
        ),
        (Reply::error(404, "model: nope"), 1, "model_error", "HTTP 404: model: nope"),
        (Reply::raw(307, "").header("location", &elsewhere), 1, "model_error", "HTTP 307"),
        (Reply::raw(200, "<html>Sign in</html>"), 1, "model_error", "not with an event stream"),
        (Reply::error(529, "Overloaded"), 3, "model_error", "retries are used up"),
    ] {
        let before = world.model.requests().len();
        world.model.script(vec![fault; attempts]);
        let turn = session.run("go").await;
        assert!(
            error_of(&turn).0 == reason && error_of(&turn).1.contains(says),
            "{}",
            turn.outcome()
        );
        assert_eq!(world.model.requests().len() - before, attempts, "{says}");
    }
    world.model.script([Reply::says("At last.")]);
    assert_eq!(session.run("go").await.answer(), "At last.");
    assert!(!world.logs().contains(API_KEY));
}
