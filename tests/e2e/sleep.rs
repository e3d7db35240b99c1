//! The Sleep tool.

use crate::support::*;

async fn asleep(world: &World) -> Session {
    let mut session = world.session().await;
    world.script_call("Sleep", json!({ "duration_ms": 3_600_000 }));
    session.prompt("Wait.").await;
    session.until("tool.started").await;
    session
}

#[tokio::test]
async fn it_runs_out_without_asking_and_has_a_limit() {
    let world = World::start().await;
    let mut session = world.session().await;
    for (ms, is_error, says) in [(5, false, "Slept for 5ms"), (3_600_001, true, "1 to 3600000")] {
        let result = world.use_tool(&mut session, "Sleep", json!({ "duration_ms": ms })).await;
        assert_says(&result, is_error, &[says]);
    }
}

#[tokio::test]
async fn a_steering_prompt_ends_it() {
    let world = World::start().await;
    let mut session = asleep(&world).await;
    session.prompt_with(json!({ "content": "Wake up.", "mode": "steer" })).await;
    session.until_turn_ends().await.answer();
    assert_says(&world.last_result(), false, &["there is news"]);
    assert_eq!(world.model.last_request().last_user_text(), "Wake up.");
}

#[tokio::test]
async fn an_interrupt_ends_it() {
    let world = World::start().await;
    let mut session = asleep(&world).await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until("tool.completed").await["outcome"], "cancelled");
}

#[tokio::test]
async fn it_does_not_hold_up_a_restart() {
    let mut world = World::with_config("[sessions]\nstop_grace_seconds = 3600").await;
    let session = asleep(&world).await;
    world.restart_daemon().await;
    world.attach(&session.id, session.last_seq).await.until_turn_ends().await.answer();
    assert_says(&world.last_result(), false, &["the daemon restarted"]);
}
