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
