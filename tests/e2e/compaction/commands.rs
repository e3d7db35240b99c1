//! `/compact`, `/clear` and `/context`, and forks and rewinds across them.

use super::*;

async fn search(world: &World, script: &Script, session: &mut Session, query: &str) -> String {
    script.replies([Reply::calls("Transcript", json!({ "query": query }))]);
    session.run("Look it up.").await.answer();
    world.last_result().text
}

#[tokio::test]
async fn compact_takes_a_focus_and_can_be_undone_after_a_restart() {
    let (mut world, script) = small_world().await;
    let mut session = world.session().await;
    assert_failed(&session.run("/compact").await, "command_error", "nothing to compact");
    assert_failed(&session.run("/compact undo").await, "command_error", "no compaction");
    script.replies([Reply::says("The first reply."), Reply::says("The second reply.")]);
    session.run("First.").await;
    assert_eq!(levels(&session.run("/compact the parser's errors").await), ["summary"]);
    assert_sent(&world, &["the parser's errors"], &[]);
    session.run("Second.").await;
    assert_sent(&world, &[SUMMARY, "First."], &["The first reply."]);

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    assert_eq!(levels(&session.run("/compact undo").await), ["undone"]);
    session.run("Third.").await.answer();
    assert_sent(&world, &["The first reply.", "Second.", "The second reply."], &[SUMMARY]);
    world.model.requests()[0].assert_prefix_of(&world.model.last_request());
}

#[tokio::test]
async fn clear_starts_afresh_and_a_rewind_brings_the_transcript_back() {
    let (world, script) = small_world().await;
    world.write("CLAUDE.md", "Indent with tabs.");
    let mut session = world.session().await;
    let empty = context_tokens(&mut session).await;
    assert!(empty > 1000, "the system prompt and the tools count: {empty}");
    session.run("The word is heron.").await;
    let before = session.last_seq;
    session.run("/clear").await;
    assert_eq!(context_tokens(&mut session).await, empty);
    session.run("Hello.").await.answer();
    assert_sent(&world, &["Indent with tabs."], &["heron"]);
    assert!(search(&world, &script, &mut session, "heron").await.starts_with("Nothing"));

    session.call("session/rewind", json!({ "toSeq": before })).await;
    assert!(search(&world, &script, &mut session, "heron").await.contains("The word is heron."));
    assert!(search(&world, &script, &mut session, "Hello.").await.starts_with("Nothing"));
}

#[tokio::test]
async fn forks_and_rewinds_reach_both_sides_of_a_compaction() {
    let (world, script) = small_world().await;
    script.replies([Reply::says("The first reply.")]);
    let mut session = world.session().await;
    session.run("First.").await;
    let before = session.last_seq;
    session.run("/compact").await;
    let after = session.last_seq;

    for (seq, has, lacks) in
        [(before, "The first reply.", SUMMARY), (after, SUMMARY, "The first reply.")]
    {
        let fork = session.call("session/fork", json!({ "atSeq": seq })).await;
        let id = fork["sessionId"].as_str().unwrap();
        let mut fork = world.attach(id, seq).await;
        fork.run("In the fork.").await.answer();
        assert_sent(&world, &[has], &[lacks]);
        assert!(search(&world, &script, &mut fork, "first reply").await.starts_with("seq"));

        session.call("session/rewind", json!({ "toSeq": seq })).await;
        session.run("After the rewind.").await.answer();
        assert_sent(&world, &[has], &[lacks, "In the fork."]);
    }
}

#[tokio::test]
async fn a_summary_is_made_without_images() {
    let (world, script) = small_world().await;
    image::RgbImage::new(8, 8).save(world.project.join("shot.png")).unwrap();
    script.replies([Reply::new().thinking("Hm.").call("Read", json!({ "file_path": "shot.png" }))]);
    let mut session = world.session().await;
    session.run("Look.").await.answer();
    assert_eq!(world.model.last_request().blocks_of_type("image").len(), 1);
    assert_eq!(levels(&session.run("/compact").await), ["summary"]);
    assert!(world.model.last_request().blocks_of_type("image").is_empty());
    session.run("Go on.").await.answer();
}
