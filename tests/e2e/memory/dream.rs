//! Putting the notes in order, by hand and by itself.

use super::*;

#[tokio::test]
async fn a_dream_sees_each_session_once_and_never_runs_beside_another() {
    let world = World::start().await;
    say(&world, &mut world.session().await, "Always squash commits.").await;
    for params in
        [json!({ "cwd": world.home }), json!({ "settings": { "autoMemoryEnabled": false } })]
    {
        say(&world, &mut world.session_with(params).await, "Keep this out.").await;
    }
    world.model.script([Reply::error(400, "No.")]);
    assert!(world.claudectl(&["memory", "dream"]).await.failure().contains("did not finish"));

    let gate = Gate::new();
    let saving = Reply::new().hold(&gate).call("Memory", save("squash", "Squash."));
    world.model.script([saving, Reply::says("Saved one.")]);
    let dream = world.spawn_claudectl(&["memory", "dream"]);
    gate.reached().await;
    let request = world.model.last_request();
    assert_eq!(request.tool_names(), ["Memory"]);
    assert!(request.all_text().contains("User: Always squash commits.\nAssistant: Done."));
    assert!(!request.all_text().contains("Keep this out."));
    assert!(world.claudectl(&["memory", "dream"]).await.failure().contains("under way"));
    gate.release();
    assert_eq!(dream.finish().await.success(), "Saved one.\n");
    world.claudectl(&["memory", "show", "squash"]).await.success();

    world.model.script([Reply::says("Nothing.")]);
    world.claudectl(&["memory", "dream"]).await.success();
    assert!(world.model.last_request().all_text().contains("no session since"));
}

#[tokio::test]
async fn a_dream_starts_by_itself_after_enough_sessions() {
    let world = World::with_config("[memory]\ndream = true\ndream_after_sessions = 2").await;
    world.model.respond_with(|_| Reply::says("Done."));
    for prompt in ["First thing.", "Second thing."] {
        world.session().await.run(prompt).await.answer();
    }
    let dream = world.model.wait_for_requests(3).await.pop().unwrap();
    assert_eq!((dream.tool_names(), dream.key()), (vec!["Memory"], Some(API_KEY)));
    assert!(
        dream.all_text().contains("First thing.") && dream.all_text().contains("Second thing.")
    );
}

#[tokio::test]
async fn what_a_dream_did_not_finish_is_left_for_the_next_whatever_its_session_does_later() {
    let world = World::start().await;
    let mut session = world.session().await;
    say(&world, &mut world.session().await, "Always squash commits.").await;
    world.model.script([Reply::error(400, "No.")]);
    assert_eq!(session.run("/dream").await.reason(), "model_error");
    say(&world, &mut session, "Never mind.").await;

    // Other projects' sessions fill more than a page of the list.
    let (mut client, elsewhere) =
        (world.connect().await, json!({ "cwd": world.home, "env": world.env }));
    let mut sent = Vec::new();
    for _ in 0..=clauded_proto::limits::PAGE_ITEMS {
        sent.push(client.send("session/create", elsewhere.clone()).await);
    }
    for id in sent {
        client.response(id).await.unwrap();
    }
    world.model.script([Reply::says("Nothing.")]);
    world.claudectl(&["memory", "dream"]).await.success();
    assert!(world.model.last_request().all_text().contains("Always squash commits."));
}
