//! Importing again, after either side has changed or the daemon has died.

use super::*;
use crate::support::wait_until;

const UPDATED: &str = "Imported 0 sessions and 0 agents; 1 updated.";
const UNCHANGED: &str = "Imported 0 sessions and 0 agents; 1 unchanged.";

#[tokio::test]
async fn what_a_transcript_has_gained_is_added_once() {
    let world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.exchange("One", "First.");
    import(&world).await;
    let events = world.claudectl(&["log", "--json", ID]).await.stdout;
    assert_eq!(import(&world).await, UNCHANGED);
    source.raw("{\"type\":\"last-prompt\"}\n");
    assert_eq!(import(&world).await, UNCHANGED);

    source.exchange("Two", "Second.");
    source.raw("{\"type\":\"custom-title\",\"customTitle\":\"Named there\"}\n");
    let mut attached = world.attach(ID, 0).await;
    assert_eq!(import(&world).await, UPDATED);
    attached.until_event("the new reply", |event| event["blocks"][0]["text"] == "Second.").await;
    assert!(world.claudectl(&["log", "--json", ID]).await.stdout.starts_with(&events));
    assert_eq!(sessions(&world).await[0]["title"], "Named there");
    assert_eq!(
        history(&world, ID).await,
        ["user: One", "assistant: First.", "user: Two", "assistant: Second."]
    );
    assert_eq!(import(&world).await, UNCHANGED);
}

#[tokio::test]
async fn a_late_result_or_a_new_branch_replaces_the_session_and_keeps_its_name() {
    let world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.user("Build");
    source.calls("m1", "a");
    import(&world).await;
    world.claudectl(&["rename", ID, "Named here"]).await.success();
    world.claudectl(&["archive", ID]).await.success();
    source.result("a", "built");
    let fork = source.says("Built.");
    source.exchange("Wrong", "Oops.");
    assert_eq!(import(&world).await, UPDATED);
    source.tip = fork;
    source.exchange("Right", "Good.");
    assert_eq!(import(&world).await, UPDATED);

    let all = sessions(&world).await;
    assert_eq!(
        (all.len(), &all[0]["title"], &all[0]["archived"]),
        (1, &json!("Named here"), &json!(true))
    );
    assert_eq!(found(&world, "build").await, 1);
    assert_eq!(
        history(&world, ID).await,
        [
            "user: Build",
            "call Bash",
            "result: built",
            "assistant: Built.",
            "user: Right",
            "assistant: Good."
        ]
    );
}

#[tokio::test]
async fn work_done_here_is_never_overwritten() {
    let world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.exchange("One", "First.");
    let taken = "bbbbbbbb-0000-4000-8000-000000000000";
    world.session_with(json!({ "sessionId": taken })).await;
    Transcript::new(&world, taken).exchange("Same id", "Apart.");
    assert_eq!(import(&world).await, "Imported 2 sessions and 0 agents.");
    history(&world, ID).await;
    let events = world.claudectl(&["log", "--json", ID]).await.stdout;

    source.exchange("Two", "Second.");
    let output = world.claudectl(&["import", "--json", source.path.to_str().unwrap()]).await;
    let copy = output.json();
    assert!(
        copy["outcome"] == "copied" && output.stderr.contains("went on both there and here"),
        "{output:?}"
    );
    assert_eq!(world.claudectl(&["log", "--json", ID]).await.stdout, events);
    assert_eq!(import(&world).await, "Imported 0 sessions and 0 agents; 2 unchanged.");
    assert_eq!(sessions(&world).await.len(), 4);
    assert_eq!(history(&world, copy["sessionId"].as_str().unwrap()).await.len(), 4);
}

#[tokio::test]
async fn one_huge_turn_survives_a_crash_and_is_cut_to_a_history_that_fits() {
    let mut world = World::start().await;
    let mut source = Transcript::new(&world, ID);
    source.user("Build everything");
    const STEPS: usize = 300;
    for step in 0..STEPS {
        source.calls(&format!("m{step}"), &format!("c{step}"));
        source.result(&format!("c{step}"), "output ".repeat(7000));
    }
    source.says("All built.");
    let importing = world.spawn_claudectl(&["import"]);
    let mut client = world.connect().await;
    wait_until("the first batch", async || {
        client.try_call("session/get", json!({ "sessionId": ID })).await.is_ok()
    })
    .await;
    drop(importing);
    world.crash_and_restart().await;
    assert_eq!(sessions(&world).await[0]["status"], "closed");

    import(&world).await;
    let events = world.attach(ID, 0).await.stored_events().await;
    let results = events.iter().filter(|event| event["type"] == "tool.completed");
    assert_eq!(
        results.map(|result| result["outcome"].as_str().unwrap()).collect::<Vec<_>>(),
        ["ok"; STEPS]
    );
    let history = history(&world, ID).await;
    assert_eq!(history.last().unwrap(), "assistant: All built.");
    assert!(history.len() < STEPS && world.model.requests().len() == 1);
    assert!(world.model.last_request().body.to_string().contains("Build everything"));
}
