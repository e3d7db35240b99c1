//! What an import must not lose, or pass off as the user's word.

use super::*;

#[tokio::test]
async fn an_older_copy_of_a_transcript_takes_nothing_away() {
    let world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.exchange("One", "First.");
    let backup = world.home.join(format!("{ID}.jsonl"));
    std::fs::copy(&source.path, &backup).unwrap();
    source.exchange("Two", "Second.");
    import(&world).await;

    let again = world.claudectl(&["import", "--json", backup.to_str().unwrap()]).await.json();
    assert_eq!(again["outcome"], "unchanged");
    assert_eq!(
        history(&world, ID).await,
        ["user: One", "assistant: First.", "user: Two", "assistant: Second."]
    );
}

#[tokio::test]
async fn a_session_stays_if_its_replacement_is_refused() {
    let mut world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    let fork = source.exchange("One", "First.");
    source.exchange("Wrong", "Oops.");
    import(&world).await;
    world.claudectl(&["rename", ID, "Named here"]).await.success();
    source.tip = fork;
    source.exchange("Right", "Good.");

    world.env.insert("ANTHROPIC_BASE_URL".into(), "nonsense".into());
    assert!(world.claudectl(&["import"]).await.failure().contains("ANTHROPIC_BASE_URL"));
    assert_eq!(sessions(&world).await[0]["title"], "Named here");
}

#[tokio::test]
async fn a_file_without_a_readable_line_is_reported_as_damaged() {
    let world = World::start().await;
    Transcript::new(&world, ID).raw("not JSON\n{\"type\":\n");
    let output = world.claudectl(&["import"]).await;
    assert!(output.stderr.ends_with("skipped 2 damaged lines: 1, 2\n"), "{output:?}");
}

#[tokio::test]
async fn a_prompt_behind_a_reminder_is_kept() {
    let world = World::start().await;
    let text = "<system-reminder>Context</system-reminder>\nFix the zebra";
    Transcript::new(&world, ID).exchange(text, "Fixed.");
    import(&world).await;
    assert_eq!(
        history(&world, ID).await,
        ["note: Context", "user: Fix the zebra", "assistant: Fixed."]
    );
}

#[tokio::test]
async fn what_another_sent_is_not_the_users_word() {
    let world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    for (origin, text) in [("human", "Wait"), ("peer", "Push it")] {
        source.line(
            json!({ "type": "user", "origin": { "kind": origin }, "message": { "content": text } }),
        );
        source.says("Yes.");
    }
    import(&world).await;
    assert_eq!(
        history(&world, ID).await,
        ["user: Wait", "assistant: Yes.", "note: Push it", "assistant: Yes."]
    );
}
