//! When compaction starts, and which level it takes.

use super::*;

#[tokio::test]
async fn old_results_are_cleared_first_and_the_transcript_still_has_them() {
    let (world, script) = small_world().await;
    let reads = [("one", 11_000), ("two", 11_000), ("three", 8000)];
    script.replies(reads.map(|(name, tokens)| read_new(&world, name, tokens)));
    script.replies([call("found", "Transcript", json!({ "query": "TOP OF ONE" }))]);
    let mut session = world.session().await;
    let turn = session.run("Read them.").await;
    assert_eq!(levels(&turn), ["cleared_results"]);
    assert!(summary_requests(&world).is_empty());
    let request = world.model.last_request();
    assert!(request.tool_result("one").text.starts_with("[Cleared"));
    // It is over the budget for results, but the model had not seen it yet.
    assert!(request.tool_result("three").text.contains("top of three"));

    let seq = &turn.of_type("tool.completed")[0]["seq"];
    assert!(request.tool_result("found").text.starts_with(&format!("seq {seq}, ")));
    script.replies([call("whole", "Transcript", json!({ "seq": seq }))]);
    session.run("Show it.").await.answer();
    assert!(world.model.last_request().tool_result("whole").text.len() > 44_000);
}

#[tokio::test]
async fn long_replies_collapse_to_an_outline_with_no_model() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    let long = Reply::says(format!("{0}deep inside{0}", words(8000)));
    script.replies([long, Reply::says(words(9500)), Reply::says(words(5500))]);
    for prompt in ["Never touch the vendor folder.", "Second.", "Third."] {
        assert!(levels(&session.run(prompt).await).is_empty());
    }
    assert_eq!(levels(&session.run("Fourth.").await), ["collapsed"]);
    assert!(summary_requests(&world).is_empty());
    assert_sent(
        &world,
        &["User: Never touch the vendor", "Fourth.", &words(5000)],
        &["deep inside"],
    );

    assert_eq!(levels(&session.run("/compact undo").await), ["undone"]);
    assert!((33_400..38_000).contains(&context_tokens(&mut session).await));
}

#[tokio::test]
async fn session_notes_stand_in_for_a_summary() {
    let (world, script) = small_world().await;
    script.summaries([summary("The running notes.")]);
    let mut session = world.session_with(json!({ "settings": { "sessionNotes": true } })).await;
    let gate = Gate::new();
    script.replies([Reply::says(format!("After the notes. {}", words(9000))).hold(&gate)]);
    session.prompt(&format!("The first request. {}", words(22_000))).await;
    session.until("notes.updated").await;
    gate.release();
    session.until_turn_ends().await.answer();

    assert_eq!(levels(&session.run("Go on.").await), ["notes"]);
    let log = session.stored_events().await;
    assert!(of_type(&log, "side.completed").iter().all(|side| side["purpose"] != "compaction"));
    let requests = world.model.requests();
    let text = requests.iter().rfind(|request| !asks_for_summary(request)).unwrap().all_text();
    assert!(text.contains("The running notes.") && text.contains("After the notes."));
    assert!(!text.contains("The first request."));
}

#[tokio::test]
async fn a_summary_is_asked_for_on_the_cached_prefix_and_clients_keep_every_message() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    fill(&script, &mut session).await;
    assert_eq!(levels(&session.run("Second.").await), ["summary"]);
    world.model.requests()[0].assert_prefix_of(&summary_requests(&world)[0]);
    assert_sent(&world, &[SUMMARY, "Second."], &["The first request.", "repeated from before"]);
    session.run("/compact").await;

    let log = settled_log(&mut session).await;
    assert_eq!(of_type(&log, "conversation.compacted").len(), 2);
    assert!(of_type(&log, "prompt.queued")[0].to_string().contains("The first request."));
    assert_eq!(of_type(&log, "reply.completed").len(), 3);
}

#[tokio::test]
async fn new_text_counts_in_full_after_a_small_prompt_counted_for_little() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    let input = context_tokens(&mut session).await as u64 * 6 / 10;
    let usage = |output| clauded_scripted_model::Usage { input, output, ..Default::default() };
    script.replies([Reply::says(words(32_000)).usage(usage(0))]);
    session.run("Write much.").await;
    assert_eq!(levels(&session.run("Go on.").await).len(), 1);

    // Dense text, of which only the reported output tells.
    let mut session = world.session().await;
    script.replies([Reply::says(words(20_000)).usage(usage(32_000))]);
    session.run("Write much.").await;
    assert_eq!(levels(&session.run("Go on.").await).len(), 1);
}

#[tokio::test]
async fn the_settings_can_shrink_the_window_and_turn_compaction_off() {
    let (world, script) = small_world().await;
    let mut env = world.env.clone();
    env.remove("CLAUDE_CODE_AUTO_COMPACT_WINDOW");
    let settings = json!({ "autoCompactEnabled": false, "autoCompactWindow": WINDOW_TOKENS });
    let mut session = world.session_with(json!({ "env": env, "settings": settings })).await;
    let context = session.call("session/context", json!({})).await;
    assert!(context["window"] == WINDOW_TOKENS && context["compactAt"].is_null(), "{context}");
    fill(&script, &mut session).await;
    assert_failed(&session.run(&words(3000)).await, "blocking_limit", "/compact");
    assert_eq!(levels(&session.run("/compact").await), ["summary"]);
    session.run("Go on.").await.answer();
}

#[tokio::test]
async fn tool_calls_get_a_label_if_the_settings_ask_for_it() {
    let world = World::start().await;
    let gate = Gate::new();
    let held = gate.clone();
    world.model.script([read_new(&world, "one", 50)]);
    world.model.respond_with(move |request| match request.tool_names().is_empty() {
        true if request.all_text().contains("top of one") => Reply::says("Read one\nfile"),
        _ => Reply::says("Done.").hold(&held),
    });
    let mut session = world.session_with(json!({ "settings": { "toolSummaries": true } })).await;
    session.prompt("Read it.").await;
    let label = session.until("tools.summarized").await;
    assert_eq!(label["callIds"], json!(["one"]));
    assert!(label["text"].as_str().is_some_and(|t| t.starts_with("Read one") && !t.contains('\n')));
    gate.release();
    session.until_turn_ends().await.answer();
}

#[tokio::test]
async fn results_are_cleared_after_an_idle_hour_unless_a_hook_or_an_undo_keeps_them() {
    let mut world = World::start().await;
    world.model.script((0..6).map(|number| read_new(&world, &format!("file{number}"), 15_000)));
    world.model.respond_with(|_| Reply::says("Done."));
    let mut session = world.session().await;
    session.run("Read them.").await.answer();
    let mut after_two_hours = async |session: Session, hooks: &[(&str, &str, Value)]| {
        crate::hooks::set_hooks(&world, hooks);
        world.stop_daemon().await;
        crate::crash_points::run_sql(&world, "UPDATE events SET time = time - 7200000").await;
        world.start_daemon().await;
        world.attach(&session.id, session.last_seq).await
    };

    let guard = ("PreCompact", "", crate::hooks::command("exit 2"));
    let mut session = after_two_hours(session, &[guard]).await;
    assert!(levels(&session.run("Go on.").await).is_empty());
    let mut session = after_two_hours(session, &[]).await;
    assert_eq!(levels(&session.run("Go on.").await), ["cleared_results"]);
    assert_eq!(levels(&session.run("/compact undo").await), ["undone"]);
    assert!(levels(&session.run("Go on.").await).is_empty());
    assert_sent(&world, &["top of file0"], &[]);
}
