//! Plan mode, and the plan as an approval.

use crate::support::*;

fn write(name: &str) -> Reply {
    Reply::new().call_with_id(name, "Write", json!({ "file_path": name, "content": "x" }))
}

fn propose(id: &str, plan: &str) -> Reply {
    Reply::new().call_with_id(id, "ExitPlanMode", json!({ "plan": plan }))
}

async fn answer_next(session: &mut Session, mut params: Value) -> Value {
    let request = session.until("approval.requested").await;
    params["approvalId"] = request["approvalId"].clone();
    session.client.call("approval/answer", params).await;
    request
}

#[tokio::test]
async fn nothing_changes_until_a_plan_is_approved_and_the_model_gets_the_edited_one() {
    let mut world = World::start().await;
    world.model.script([
        write("early").call("Bash", json!({ "command": "touch early" })),
        propose("first", "# Rewrite it all"),
        propose("second", "# Fix one line"),
    ]);
    let params = json!({ "permissionMode": "plan", "allowedTools": ["Bash"] });
    let mut session = world.session_with(params).await;
    session.prompt("fix it").await;
    let rejected =
        answer_next(&mut session, json!({ "decision": "deny", "note": "smaller" })).await;
    assert_eq!(
        (&rejected["plan"], &rejected["summary"]),
        (&json!("# Rewrite it all"), &json!("Rewrite it all"))
    );
    let waiting = session.until("approval.requested").await;
    assert!(!world.project.join("early").exists());

    world.restart_daemon().await;
    world.model.script([write("late"), Reply::says("Done.")]);
    let mut session = world.attach(&session.id, session.last_seq).await;
    let answer = json!({
        "approvalId": waiting["approvalId"], "decision": "allow",
        "plan": "# Fix two lines", "permissionMode": "acceptEdits",
    });
    session.client.call("approval/answer", answer).await;
    session.until_turn_ends().await.answer();
    assert_eq!(world.read("late"), "x");

    let requests = world.model.requests();
    requests.windows(2).for_each(|pair| pair[0].assert_prefix_of(&pair[1]));
    assert!(requests[0].last_user_text().contains("Plan mode is on"));
    assert!(
        requests[2].tool_result("first").text.ends_with("still in plan mode. They said: smaller")
    );
    assert!(requests[3].tool_result("second").text.ends_with("# Fix two lines"));
    assert!(requests[3].last_user_text().contains("Plan mode is off"));
}

#[tokio::test]
async fn the_model_can_enter_plan_mode_and_leaves_it_for_the_mode_that_it_came_from() {
    let world = World::start().await;
    let enter = Reply::calls("EnterPlanMode", json!({}));
    world.model.script([
        propose("stray", "# Too soon"),
        enter,
        write("early"),
        propose("plan", "# Go"),
        write("late"),
    ]);
    world.model.script([Reply::says("Done.")]);
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    session.prompt("go").await;
    assert_eq!(answer_next(&mut session, json!({ "decision": "allow" })).await["callId"], "plan");
    let turn = session.until_turn_ends().await;
    let modes: Vec<_> =
        turn.of_type("session.updated").iter().map(|event| &event["permissionMode"]).collect();
    assert_eq!(modes, ["plan", "acceptEdits"]);
    assert!(world.model.last_request().tool_result("stray").is_error);
    assert!(!world.project.join("early").exists() && world.project.join("late").exists());
}

#[tokio::test]
async fn a_headless_prompt_may_plan_but_never_approves_itself_or_leaves_the_mode_behind() {
    let world = World::start().await;
    world.model.script([propose("plan", "# Go"), write("early"), Reply::says("Here is the plan.")]);
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    session
        .prompt_with(json!({ "content": "plan", "headless": true, "permissionMode": "plan" }))
        .await;
    assert_eq!(session.until_turn_ends().await.outcome()["denials"][0]["input"]["plan"], "# Go");

    world.model.script([write("late"), Reply::says("Done.")]);
    session.run("now do it").await;
    assert!(world.model.last_request().all_text().contains("Plan mode is off"));
    assert!(!world.project.join("early").exists() && world.project.join("late").exists());
}
