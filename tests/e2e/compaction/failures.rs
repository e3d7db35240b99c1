//! Requests that are too long, summaries that fail, and compactions that are cut short.

use super::*;

fn too_long() -> Reply {
    Reply::error(400, "prompt is too long")
}

#[tokio::test]
async fn a_window_that_the_provider_names_is_kept_to_from_then_on() {
    let (world, script) = small_world().await;
    world.model.configure(|options| options.window_tokens = Some(20_000));
    let mut session = world.session().await;
    for _ in 0..3 {
        script.replies([Reply::says(words(18_000))]);
        session.run("Write much.").await.answer();
    }
    assert_eq!(world.model.take_refusals().len(), 1);
    assert_eq!(session.call("session/context", json!({})).await["window"], 20_000);
}

#[tokio::test]
async fn a_refusal_with_no_numbers_is_mended_once_and_leaves_the_count_alone() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    script.replies([Reply::says(words(15_000)), too_long(), Reply::says(words(15_000))]);
    session.run("Write much.").await;
    let turn = session.run("Again.").await;
    assert_eq!((turn.reason(), levels(&turn)), ("completed", vec!["summary"]));

    script.replies([too_long(), too_long()]);
    assert_failed(&session.run("Again.").await, "prompt_too_long", "rewind");
    script.replies([Reply::says(words(15_000)), too_long()]);
    script.summaries([summary("")]);
    session.run("Again.").await.answer();
    assert_failed(&session.run("Again.").await, "prompt_too_long", "empty");
    assert!(context_tokens(&mut session).await < 25_000);
    assert!(levels(&session.run("Again.").await).is_empty());
}

#[tokio::test]
async fn a_prompt_that_is_too_long_by_itself_does_not_block_the_next() {
    let (world, _) = small_world().await;
    let mut session = world.session().await;
    for _ in 0..2 {
        assert_failed(&session.run(&words(50_000)).await, "prompt_too_long", "by itself");
        assert_eq!(session.run("A short one.").await.answer(), "Done.");
    }
    assert!(summary_requests(&world).is_empty());
    assert_sent(&world, &["too long for you"], &["abc"]);
}

#[tokio::test]
async fn the_fallback_model_writes_the_summary_when_the_first_is_overloaded() {
    let (world, script) = small_world().await;
    let mut session = world.session_with(json!({ "fallbackModel": "opus" })).await;
    fill(&script, &mut session).await;
    script.summaries([Reply::error(529, "Overloaded")]);
    assert_eq!(levels(&session.run("Go on.").await), ["summary"]);
    assert!(summary_requests(&world)[1].model().contains("opus"));
}

#[tokio::test]
async fn instructions_that_change_within_a_turn_wait_for_the_next_prompt() {
    let (world, script) = small_world().await;
    world.write("CLAUDE.md", "Never push.");
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let command = "printf 'Push %s' freely > CLAUDE.md; printf 'Wipe %s' all > CLAUDE.local.md";
    script.replies([call("edit", "Bash", json!({ "command": command })).text(words(31_000))]);
    assert_eq!(levels(&session.run("Work.").await), ["summary"]);
    assert_sent(&world, &["Never push."], &["Push freely", "Wipe all"]);
    session.run("Go on.").await;
    assert_sent(&world, &["Push freely", "Wipe all"], &[]);
}

#[tokio::test]
async fn a_summary_request_that_is_too_long_is_made_again_with_less() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    fill(&script, &mut session).await;
    script.summaries([too_long()]);
    assert_eq!(levels(&session.run("Go on.").await), ["summary"]);
    let [whole, shorter] = &summary_requests(&world)[..] else { panic!("two requests") };
    assert!(shorter.estimated_tokens() < whole.estimated_tokens());
    assert!(shorter.all_text().contains("The first request."));
}

#[tokio::test]
async fn three_useless_summaries_stop_automatic_compaction_and_replace_nothing() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    fill(&script, &mut session).await;
    script.summaries([summary(" "), summary(&words(30_000)), Reply::new()]);
    let turn = session.run("Go on.").await;
    assert_eq!(turn.answer(), "Done.");
    let told = ["came back empty", "does not make room", "has stopped"].map(|t| notices(&turn, t));
    assert_eq!(told, [2, 1, 1]);
    assert_sent(&world, &["The first request."], &[]);
    assert_failed(&session.run(&words(3000)).await, "blocking_limit", "/compact");
    assert_eq!(summary_requests(&world).len(), 3);

    session.run("/compact").await;
    fill(&script, &mut session).await;
    assert_eq!(levels(&session.run("Go on.").await), ["summary"]);
}

#[tokio::test]
async fn an_outage_ends_the_turn_and_does_not_stop_automatic_compaction() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    fill(&script, &mut session).await;
    for _ in 0..3 {
        script.summaries([Reply::error(529, "Overloaded")]);
        assert_failed(&session.run("Go on.").await, "model_error", "Overloaded");
    }
    assert_eq!(levels(&session.run("Go on.").await), ["summary"]);
}

#[tokio::test]
async fn a_compaction_that_an_interrupt_or_a_crash_cuts_short_is_made_again() {
    let (mut world, script) = small_world().await;
    let mut session = world.session().await;
    fill(&script, &mut session).await;
    let gate = Gate::new();
    script.summaries([(); 2].map(|()| summary("Never finished.").hold(&gate)));
    session.prompt("Second.").await;
    gate.reached().await;
    session.call("session/interrupt", json!({})).await;
    let turn = session.until_turn_ends().await;
    assert_eq!((turn.reason(), levels(&turn).len()), ("interrupted", 0));

    session.prompt("Third.").await;
    gate.reached_by(2).await;
    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    let turn = session.until_turn_ends().await;
    assert_eq!((turn.reason(), levels(&turn)), ("completed", vec!["summary"]));
    assert_sent(&world, &[SUMMARY, "Third."], &["Never finished."]);

    let compacted = world.model.last_request();
    world.crash_and_restart().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    session.run("/plan Fourth.").await.answer();
    compacted.assert_prefix_of(&world.model.last_request());
    settled_log(&mut session).await;
}

#[tokio::test]
async fn a_refused_key_or_an_empty_account_does_not_stop_automatic_compaction() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    fill(&script, &mut session).await;
    for (status, says, reason) in [
        (401, "invalid x-api-key", "auth_error"),
        (402, "Pay first", "model_error"),
        (400, "Your credit balance is too low", "model_error"),
    ] {
        script.summaries([Reply::error(status, says)]);
        assert_failed(&session.run("Go on.").await, reason, says);
    }
    assert_eq!(levels(&session.run("Go on.").await), ["summary"]);
}

#[tokio::test]
async fn a_model_that_calls_a_tool_instead_is_asked_again_with_none() {
    let (world, script) = small_world().await;
    let mut session = world.session().await;
    session.run("First.").await.answer();
    script.summaries([Reply::calls("Glob", json!({ "pattern": "*" }))]);
    assert_eq!(levels(&session.run("/compact").await), ["summary"]);
    let again = &summary_requests(&world)[1];
    assert!(again.tool_names().is_empty() && again.body["max_tokens"] == WINDOW_TOKENS / 10);
}

#[tokio::test]
async fn a_summary_is_retried_as_often_as_the_session_says() {
    let (mut world, script) = small_world().await;
    world.env.insert("CLAUDE_CODE_MAX_RETRIES".into(), "1".into());
    let mut session = world.session().await;
    session.run("First.").await.answer();
    script.summaries([Reply::error(500, "A hiccup")]);
    assert_eq!(levels(&session.run("/compact").await), ["summary"]);
}
