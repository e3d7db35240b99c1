//! `claudectl fork` and `--fork-session`.

use super::*;

/// Returns the fork, watched from its end.
async fn fork(world: &World, args: &[&str]) -> Session {
    let id = ctl(world, &[&["fork"], args].concat()).await.trim().to_owned();
    let state = world.connect().await.call("session/get", json!({ "sessionId": id })).await;
    assert_eq!((&state["status"], &state["approvals"]), (&json!("idle"), &json!([])));
    world.attach(&id, state["lastSeq"].as_u64().unwrap()).await
}

#[tokio::test]
async fn a_fork_at_any_event_keeps_the_prefix_and_outlives_its_source() {
    let world = World::start().await;
    world.write("a.txt", "alpha\n");
    world.model.script([
        Reply::new()
            .thinking("Look first.")
            .call("Read", json!({ "file_path": "a.txt" }))
            .call("Glob", json!({ "pattern": "*" }))
            .call("Bash", json!({ "command": "echo ran >> runs" })),
        Reply::new().thinking("Seen.").text("First answer."),
    ]);
    let mut source = world.session().await;
    source.prompt("first question").await;
    source.answer_next("allow").await;
    source.until_turn_ends().await;
    work(&world, &mut source, "second question", []).await;
    let (events, originals) = (source.stored_events().await, world.model.requests());

    let mut forks = Vec::new();
    for seq in 1..=events.len() {
        forks.push(fork(&world, &[&source.id, "--at", &seq.to_string()]).await);
    }
    ctl(&world, &["rm", &source.id]).await;

    for (index, mut fork) in forks.into_iter().enumerate() {
        let kept = &events[..=index];
        let count = |kind: &str| kept.iter().filter(|event| event["type"] == kind).count();
        for (mut copy, original) in fork.stored_events().await.into_iter().zip(kept) {
            copy["sessionId"] = json!(source.id);
            assert_eq!(copy, *original);
        }
        work(&world, &mut fork, "another way", []).await;
        let (request, replies) = (world.model.last_request(), count("reply.completed"));
        originals[..replies].iter().for_each(|original| original.assert_prefix_of(&request));
        assert_eq!(request.blocks_of_type("thinking").len(), replies);
        let text = request.all_text();
        assert_eq!(text.matches(" question").count(), count("turn.started"), "{text}");
        let was_cut_short = count("turn.started") > replies.saturating_sub(1);
        assert_eq!(text.contains("interrupted your last turn"), was_cut_short, "{index}: {text}");
    }
    assert_eq!(world.read("runs"), "ran\n");
}

#[tokio::test]
async fn large_results_and_images_stay_with_a_fork_when_the_source_goes() {
    let mut world = World::start().await;
    world.write("dot.png", png());
    let mut source = trusted_session(&world).await;
    work(&world, &mut source, "look", [read("dot.png"), bash("seq 100000 120000")]).await;
    let before = world.model.last_request();
    let large = source.seen.iter().find(|event| event["fullResult"].is_string()).unwrap();
    let file = format!("results/{}.txt", large["callId"].as_str().unwrap());
    let copy = fork(&world, &[&source.id]).await;
    ctl(&world, &["rm", &source.id]).await;
    world.restart_daemon().await;

    let folder = world.state.join("sessions").join(&copy.id);
    let grep =
        json!({ "pattern": "^110000$", "path": folder.join(file), "output_mode": "content" });
    let mut copy = world.attach(&copy.id, copy.last_seq).await;
    work(&world, &mut copy, "find it", [Reply::calls("Grep", grep)]).await;
    let after = world.model.last_request();
    before.assert_prefix_of(&after);
    assert_eq!(after.blocks_of_type("image").len(), 1);
    assert_has(&after.all_text(), &[&format!("now under {}", folder.display())]);
    assert_has(&after.tool_results()[2].text, &["110000"]);
}

#[tokio::test]
async fn a_fork_of_a_running_session_takes_none_of_its_work() {
    let world = World::start().await;
    let gate = world.command_gate();
    world.model.script([bash(&gate.command())]);
    let mut source = trusted_session(&world).await;
    source.prompt("go").await;
    source.prompt("queued behind").await;
    gate.reached().await;

    let mut copy = fork(&world, &[&source.id]).await;
    work(&world, &mut copy, "elsewhere", []).await;
    let request = world.model.last_request();
    assert!(request.tool_results()[0].is_error && !request.all_text().contains("queued behind"));

    world.model.script([Reply::says("One."), Reply::says("Two.")]);
    gate.release();
    assert_eq!(source.until_turn_ends().await.answer(), "One.");
    assert_eq!(source.until_turn_ends().await.answer(), "Two.");
    assert_eq!(gate.arrivals().len(), 1);
}

#[tokio::test]
async fn the_log_numbers_what_can_be_forked_at() {
    let world = World::start().await;
    let mut source = world.session().await;
    let prompt = work(&world, &mut source, "one", []).await;
    let reply = source.seen.iter().find(|event| event["type"] == "reply.completed").unwrap();
    let reply = reply["seq"].to_string();
    work(&world, &mut source, "two", []).await;

    let copy = fork(&world, &[&source.id[..8], "--at", &reply]).await;
    assert_eq!(
        ctl(&world, &["log", &copy.id]).await,
        format!(
            "#{prompt} prompt\n> one\n\n#{reply} reply\n┆ That is all.\n\nDone.\n\n  \
             Forked from session {}.\n",
            source.id
        )
    );
    for seq in ["0", "999"] {
        let refused = world.claudectl(&["fork", &source.id, "--at", seq]).await;
        assert_has(refused.failure(), &[&format!("1 to {}", source.last_seq)]);
    }
}

#[tokio::test]
async fn fork_session_goes_on_in_a_copy() {
    let world = World::start().await;
    let mut source = world.session().await;
    work(&world, &mut source, "one", []).await;
    world.model.script([Reply::says("In the copy.")]);
    let id = "0a1b2c3d-0000-4000-8000-000000000000";

    let answer = ctl(&world, &["-p", "two", "-c", "--fork-session", "--session-id", id]).await;
    assert_eq!(answer, "In the copy.\n");
    let requests = world.model.requests();
    requests[0].assert_prefix_of(&requests[1]);
    assert_eq!(listed(&world).await, [id, &source.id]);
    assert_eq!(source.call("session/get", json!({})).await["lastSeq"], source.last_seq);
    assert_eq!(world.claudectl(&["-p", "two", "--fork-session"]).await.code, Some(2));
}
