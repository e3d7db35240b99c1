//! Where schedules meet pauses, agents, goals, notices and the other commands.

use super::*;

#[tokio::test]
async fn continuing_finds_a_session_that_began_with_a_loop() {
    let world = world_at(START).await;
    let mut session = world.session().await;
    session.prompt("/loop 5m MINE").await;
    session.until("reply.completed").await;
    assert_eq!(session.call("session/get", json!({})).await["scheduleId"], Value::Null);
    world.claudectl(&["-p", "-c", "More."]).await.success();
    assert_holds(&world.model.last_request().all_text(), &["MINE", "More."]);
}
