//! The agent loop: prompts, queues, steering, interrupts, and what clients see of them.

use crate::support::*;

fn types(events: &[Value]) -> Vec<&str> {
    let stored = events.iter().filter(|event| event.get("seq").is_some());
    stored.map(|event| event["type"].as_str().unwrap()).collect()
}

fn deltas(events: &[Value]) -> Vec<(u64, &str)> {
    let deltas = events.iter().filter(|event| event["type"] == "text.delta");
    deltas.map(|d| (d["offset"].as_u64().unwrap(), d["text"].as_str().unwrap())).collect()
}

#[tokio::test]
async fn a_turn_is_these_events_and_replays_as_it_was_sent() {
    let world = World::start().await;
    let usage = clauded_scripted_model::Usage {
        input: 1000,
        output: 100,
        cache_read: 10_000,
        cache_write: 2000,
    };
    world.model.script([
        Reply::calls("Bash", json!({ "command": "echo hi" })).usage(usage),
        Reply::says("It said hi.").usage(usage),
    ]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let turn = session.run("say hi\nin the shell").await;

    assert_eq!(
        types(&turn.events).join(" "),
        "session.created prompt.queued turn.started context.added context.added epoch.started \
         reply.completed tool.started tool.completed reply.completed turn.completed"
    );
    let causes: Vec<_> = turn.of_type("reply.completed").iter().map(|r| &r["cause"]).collect();
    assert_eq!(causes, ["prompt", "tool_results"]);
    assert_eq!(
        turn.of_type("tool.started")[0]["ruling"]["rules"],
        json!([{ "text": "Bash", "layer": "session" }])
    );
    let sent: Vec<_> = turn.events.iter().filter(|e| e.get("seq").is_some()).cloned().collect();
    assert_eq!(session.stored_events().await, sent);

    let state = session.call("session/get", json!({})).await;
    assert_eq!(
        (&state["title"], &state["status"]),
        (&json!("say hi in the shell"), &json!("idle"))
    );
    assert_eq!(state["usage"]["costUsd"], 2.0 * (2000.0 + 1000.0 + 1000.0 + 5000.0) / 1e6);
    assert_eq!(state["contextTokens"], 13_100);
}

#[tokio::test]
async fn a_reply_without_calls_ends_the_turn_whatever_its_stop_reason() {
    let world = World::start().await;
    let mut session = world.session().await;
    for reason in ["end_turn", "tool_use", "stop_sequence", "a_new_reason"] {
        world.model.script([Reply::says(reason).stop_reason(reason)]);
        assert_eq!(session.run("go").await.answer(), reason);
    }
    world.write("a.txt", "alpha");
    let call = Reply::calls("Read", json!({ "file_path": "a.txt" })).stop_reason("end_turn");
    world.model.script([call, Reply::says("read")]);
    assert_eq!(session.run("a call runs all the same").await.answer(), "read");
}

#[tokio::test]
async fn a_client_that_joins_in_mid_answer_gets_the_text_so_far_as_one_delta() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::new().deltas(["één ", "twee "]).hold(&gate).more("drie")]);
    let mut first = world.session().await;
    first.prompt("count").await;
    first.until_event("twee", |e| e["text"].as_str().is_some_and(|t| t.ends_with("twee "))).await;

    let mut late = world.attach(&first.id, first.last_seq).await;
    late.until("text.delta").await;
    gate.release();
    let turn = late.until_turn_ends().await;
    assert_eq!(deltas(&turn.events), [(0, "één twee "), (11, "drie")]);
    let block = &turn.of_type("reply.completed")[0]["blocks"][0];
    assert_eq!(turn.of_type("text.delta")[0]["blockId"], block["blockId"]);
    assert!(turn.of_type("text.delta").iter().all(|delta| delta.get("seq").is_none()));
}

#[tokio::test]
async fn a_finished_block_is_announced_while_its_reply_still_streams() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("First.").end_text().hold(&gate).text("Second.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let finished = session.until("block.completed").await;
    gate.release();
    let reply = session.until("reply.completed").await;
    assert_eq!(finished["block"], reply["blocks"][0]);
    assert!(finished["requestId"].is_string() && finished["requestId"] == reply["requestId"]);
    assert!(finished["timeMs"].as_i64() <= reply["timeMs"].as_i64());
}

#[tokio::test]
async fn the_turn_and_its_background_job_go_on_when_the_only_client_leaves() {
    let world = World::start().await;
    let (job, command) = (world.command_gate(), world.command_gate());
    world.model.script([
        Reply::calls("Bash", json!({ "command": job.command(), "run_in_background": true })),
        Reply::calls("Bash", json!({ "command": command.command() })),
        Reply::says("Done."),
    ]);
    let mut first = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    first.prompt("go").await;
    let task = first.until("task.started").await;
    let (job_pid, _) = (job.reached().await, command.reached().await);
    let (id, last_seq) = (first.id.clone(), first.last_seq);
    drop(first);

    let mut second = world.attach(&id, last_seq).await;
    command.release();
    assert_eq!(second.until_turn_ends().await.answer(), "Done.");
    assert_eq!(second.call("session/get", json!({})).await["tasks"][0]["taskId"], task["taskId"]);
    assert!(is_alive(job_pid));
    assert_eq!((world.model.requests().len(), command.arrivals().len()), (3, 1));
}

#[tokio::test]
async fn a_client_that_returns_while_events_flow_gets_each_later_one_once() {
    let world = World::start().await;
    world.write("a.txt", "alpha");
    world.model.respond_with(|request| match request.tool_results().len() {
        60 => Reply::says("Done."),
        _ => Reply::calls("Read", json!({ "file_path": "a.txt" })),
    });
    let mut session = world.session().await;
    session.prompt("go").await;
    // `Session` itself fails on a gap or a repeat.
    let mut seen = Vec::new();
    while seen.last().is_none_or(|event: &Value| event["type"] != "turn.completed") {
        session = world.attach(&session.id, session.last_seq).await;
        for _ in 0..7 {
            seen.push(session.until_event("a stored event", |e| e.get("seq").is_some()).await);
            if seen.last().unwrap()["type"] == "turn.completed" {
                break;
            }
        }
    }
    assert_eq!(seen, session.stored_events().await);

    let past_the_end = session.params(json!({ "afterSeq": seen.len() + 1 }));
    let error = session.client.error("session/subscribe", past_the_end).await;
    assert_eq!(error.kind, "invalid_cursor");
    assert!(error.message.contains("start again from session/get"), "{error:?}");
}

#[tokio::test]
async fn prompts_from_two_clients_each_get_a_turn_in_order_of_arrival() {
    let world = World::start().await;
    world.model.respond_with(|request| Reply::says(format!("re {}", request.last_user_text())));
    let mut one = world.session().await;
    let mut two = world.attach(&one.id, 0).await;
    one.run("opening").await;
    two.until_turn_ends().await;
    // Turns are so short that many of these arrive just as one ends.
    for number in 0..20 {
        for (name, session) in [("one", &mut one), ("two", &mut two)] {
            let id = format!("{name}-{number}");
            let params = session.params(json!({ "promptId": id, "content": id }));
            session.client.send("session/prompt", params).await;
        }
        if number % 3 == 0 {
            one.client.call("daemon/info", json!({})).await;
        }
    }
    for _ in 0..40 {
        let turn = one.until_turn_ends().await;
        assert_eq!(turn.answer(), format!("re {}", turn.outcome()["promptId"].as_str().unwrap()));
        assert_eq!(two.until_turn_ends().await.outcome(), turn.outcome());
    }

    let events = one.stored_events().await;
    let ids = |kind: &str| -> Vec<&str> {
        let found = events.iter().filter(|event| event["type"] == kind);
        found.map(|event| event["promptId"].as_str().unwrap()).collect()
    };
    assert_eq!(ids("prompt.queued"), ids("turn.completed"));
    let from_two: Vec<_> =
        ids("prompt.queued").into_iter().filter(|id| id.starts_with("two")).collect();
    assert_eq!(from_two, (0..20).map(|n| format!("two-{n}")).collect::<Vec<_>>());
    assert_eq!(world.model.requests().len(), 41);
}

#[tokio::test]
async fn a_prompt_sent_again_is_one_prompt_and_other_content_is_a_conflict() {
    let world = World::start().await;
    world.model.script([Reply::says("Once.")]);
    let mut session = world.session().await;
    let first = session.call("session/prompt", json!({ "promptId": "p", "content": "hi" })).await;
    session.until_turn_ends().await;
    let as_blocks = json!({ "promptId": "p", "content": [{ "type": "text", "text": "hi" }] });
    assert_eq!(session.call("session/prompt", as_blocks).await, first);
    for (id, content, kind) in [("p", "other", "conflict"), ("q", " \n", "invalid_params")] {
        let params = session.params(json!({ "promptId": id, "content": content }));
        assert_eq!(session.client.error("session/prompt", params).await.kind, kind);
    }
    assert_eq!(session.stored_events().await.len() as u64, session.last_seq);
}

#[tokio::test]
async fn steering_follows_the_results_and_a_queued_prompt_waits_for_its_own_turn() {
    let world = World::start().await;
    let gate = world.command_gate();
    world.model.script([
        Reply::calls("Bash", json!({ "command": gate.command() })),
        Reply::says("Steered."),
        Reply::says("Later."),
    ]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("go").await;
    gate.reached().await;
    let queued = session.prompt("afterwards").await;
    let steering = session.prompt_with(json!({ "content": "use tabs", "mode": "steer" })).await;
    gate.release();

    assert_eq!(session.until_turn_ends().await.outcome()["steeredPromptIds"], json!([steering]));
    assert_eq!(session.until_turn_ends().await.outcome()["promptId"], queued);
    let steered = &world.model.requests()[1];
    let blocks = steered.messages().last().unwrap()["content"].as_array().unwrap();
    assert_eq!(
        (&blocks[0]["type"], &blocks[1]["text"]),
        (&json!("tool_result"), &json!("use tabs"))
    );
    assert!(!steered.all_text().contains("afterwards"));
}

#[tokio::test]
async fn a_steering_prompt_that_forbids_more_than_the_running_turn_waits_for_its_own() {
    let world = World::start().await;
    let gate = Gate::new();
    let write = || Reply::calls("Write", json!({ "file_path": "made", "content": "x" }));
    world.model.script([Reply::says("Done.").hold(&gate), Reply::says("That too.")]);
    world.model.script([write(), Reply::says("Denied."), Reply::says("Planned.")]);
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    session.prompt_with(json!({ "content": "go", "disallowedTools": ["Bash"] })).await;
    gate.reached().await;
    let mut steer = async |name: &str, value: Value| {
        session.prompt_with(json!({ "content": "more", "mode": "steer", name: value })).await
    };
    let denying = steer("disallowedTools", json!(["Edit(made)", "Write(made)"])).await;
    let alike = steer("disallowedTools", json!(["Bash"])).await;
    let planning = steer("permissionMode", json!("plan")).await;
    let queue = session.call("session/get", json!({})).await["queue"].take();
    assert_eq!([0, 1, 2].map(|at| queue[at]["mode"].clone()), ["queue", "steer", "queue"]);
    gate.release();

    assert_eq!(session.until_turn_ends().await.outcome()["steeredPromptIds"], json!([alike]));
    assert_eq!(session.until_turn_ends().await.outcome()["promptId"], denying);
    assert_eq!(session.until_turn_ends().await.outcome()["promptId"], planning);
    assert!(!world.project.join("made").exists());
}

#[tokio::test]
async fn steering_during_the_last_reply_keeps_the_turn_going() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("Done.").hold(&gate), Reply::says("That too.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    gate.reached().await;
    session.prompt_with(json!({ "content": "one more thing", "mode": "steer" })).await;
    gate.release();
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.answer(), "That too.");
    assert_eq!(turn.of_type("reply.completed")[1]["cause"], "steering");
}

#[tokio::test]
async fn an_interrupt_in_mid_stream_keeps_the_text_and_runs_no_call() {
    let world = World::start().await;
    let touch = json!({ "command": "touch ran" });
    let partial = Reply::new().thinking("hm").call("Bash", touch).text("I was sayi").stall();
    world.model.script([partial, Reply::says("Fine.")]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let prompt = session.prompt("go").await;
    session.until("text.delta").await;
    assert_eq!(session.call("session/interrupt", json!({})).await["promptId"], prompt);
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    assert_eq!(session.call("session/interrupt", json!({})).await["promptId"], Value::Null);

    session.run("something else").await;
    let request = world.model.last_request();
    assert_eq!(request.messages()[1]["content"], json!([{ "type": "text", "text": "I was sayi" }]));
    assert!(request.last_user_text().contains("interrupted your last turn"));
    assert!(request.last_user_text().ends_with("something else"));
    assert!(!world.project.join("ran").exists());
}

#[tokio::test]
async fn an_interrupt_midway_through_a_batch_leaves_one_result_for_each_call() {
    let world = World::start().await;
    world.write("a.txt", "alpha");
    let gate = world.command_gate();
    world.model.script([
        Reply::new()
            .call_with_id("done", "Read", json!({ "file_path": "a.txt" }))
            .call_with_id(
                "running",
                "Bash",
                json!({ "command": format!("echo so far; {}", gate.command()) }),
            )
            .call_with_id("waiting", "Write", json!({ "file_path": "b.txt", "content": "b" })),
        Reply::says("Next."),
    ]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash", "Write"] })).await;
    session.prompt("go").await;
    let shell = gate.reached().await;
    session.prompt("the queue goes on").await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    assert!(!is_alive(shell));
    assert_eq!(session.until_turn_ends().await.answer(), "Next.");

    let results = world.model.last_request().tool_results();
    let found: Vec<_> = results.iter().map(|result| (&*result.call_id, result.is_error)).collect();
    assert_eq!(found, [("done", false), ("running", true), ("waiting", true)]);
    assert!(results[0].text.contains("alpha") && results[1].text.contains("so far"));
    assert!(!world.project.join("b.txt").exists());
}

#[tokio::test]
async fn an_interrupt_right_after_the_first_prompt_loses_neither_it_nor_the_context() {
    let world = World::start().await;
    world.write("CLAUDE.md", "Use tabs.");
    world.model.respond_with(|request| match request.all_text().contains("second") {
        true => Reply::says("Both."),
        false => Reply::new().stall(),
    });
    let mut session = world.session().await;
    let prompt = session.params(json!({ "promptId": "p", "content": "first" }));
    session.client.send("session/prompt", prompt).await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    session.run("second").await;
    let text = world.model.last_request().all_text();
    let places = ["Use tabs.", "\nfirst", "\nsecond"].map(|part| text.find(part).unwrap());
    assert!(places.is_sorted(), "{text}");
}

#[tokio::test]
async fn a_withdrawn_prompt_never_reaches_the_model() {
    let world = World::start().await;
    let gate = Gate::new();
    world.model.script([Reply::says("One").hold(&gate).more(" more."), Reply::says("Two.")]);
    let mut session = world.session().await;
    let running = session.prompt("first").await;
    session.until("text.delta").await;
    let queued = session.prompt("oops").await;
    for (id, stopped) in [(&running, Value::Null), (&queued, json!(queued))] {
        let params = json!({ "promptId": id, "onlyIfQueued": true });
        assert_eq!(session.call("session/interrupt", params).await["promptId"], stopped);
    }
    assert_eq!(session.until_turn_ends().await.reason(), "withdrawn");
    gate.release();
    assert_eq!(session.until_turn_ends().await.answer(), "One more.");
    assert_eq!(deltas(&session.seen), [(0, "One"), (3, " more.")]);
    session.run("second").await;
    assert!(!world.model.last_request().all_text().contains("oops"));
}

#[tokio::test]
async fn max_turns_ends_the_turn_with_its_results_kept() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::calls("Glob", json!({ "pattern": "*" })));
    let mut session = world.session().await;
    session.prompt_with(json!({ "content": "go", "maxTurns": 2 })).await;
    let turn = session.until_turn_ends().await;
    assert_eq!((turn.reason(), turn.of_type("tool.completed").len()), ("max_turns", 2));
    assert_eq!(world.model.requests().len(), 2);

    world.model.script([Reply::says("The limit was that prompt's.")]);
    assert_eq!(session.run("go on").await.reason(), "completed");
    assert_eq!(world.model.last_request().tool_results().len(), 2);
}

#[tokio::test]
async fn closing_ends_the_turn_and_the_queue_and_a_prompt_opens_it_again() {
    let world = World::start().await;
    world.model.script([Reply::says("Wor").stall(), Reply::says("Back.")]);
    let mut session = world.session().await;
    session.prompt("first").await;
    session.until("text.delta").await;
    session.prompt("second").await;
    session.call("session/close", json!({ "onlyIfIdle": true })).await;
    assert_eq!(session.call("session/get", json!({})).await["status"], "running");

    session.call("session/close", json!({})).await;
    assert_eq!(session.call("session/get", json!({})).await["status"], "closed");
    assert_eq!(session.until_turn_ends().await.reason(), "withdrawn");
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    assert_eq!(session.run("third").await.answer(), "Back.");
    assert_eq!(session.call("session/get", json!({})).await["status"], "idle");

    session.call("session/delete", json!({})).await;
    session.until("session.deleted").await;
    let params = session.params(json!({ "promptId": "late", "content": "anyone?" }));
    assert_eq!(session.client.error("session/prompt", params).await.kind, "not_found");
}

#[tokio::test]
async fn an_interrupt_while_the_daemon_stops_keeps_the_turn_from_coming_back() {
    let mut world = World::with_config("[sessions]\nstop_grace_seconds = 600\n").await;
    let gate = world.command_gate();
    world.model.script([Reply::calls("Bash", json!({ "command": gate.command() }))]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("go").await;
    gate.reached().await;
    world.signal_daemon(Signal::TERM);
    session.until("notice").await;
    session.call("session/interrupt", json!({})).await;
    world.daemon_exit().await;
    world.start_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert_eq!(session.until_turn_ends().await.reason(), "interrupted");
    assert_eq!(world.model.requests().len(), 1);
}
