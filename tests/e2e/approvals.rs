//! Calls that wait for a person.

use crate::support::*;

fn touch(name: &str) -> Reply {
    Reply::new().call_with_id(name, "Bash", json!({ "command": format!("touch {name}") }))
}

async fn answer(
    session: &mut Session,
    request: &Value,
    mut params: Value,
) -> Result<Value, String> {
    params["approvalId"] = request["approvalId"].clone();
    session.client.try_call("approval/answer", params).await.map_err(|error| error.kind)
}

#[tokio::test]
async fn a_command_waits_until_any_client_allows_it_and_the_first_answer_wins() {
    let world = World::start().await;
    world.model.script([touch("made"), Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let request = session.until("approval.requested").await;
    assert_eq!(request["input"], json!({ "command": "touch made" }));
    assert!(!world.project.join("made").exists());

    let mut other = world.attach(&session.id, 0).await;
    let listed = other.client.call("approval/list", json!({})).await["approvals"].clone();
    assert_eq!((&listed[0]["approvalId"], &listed[1]), (&request["approvalId"], &Value::Null));
    assert_eq!(other.call("session/get", json!({})).await["status"], "waiting");
    answer(&mut other, &request, json!({ "decision": "allow", "note": "just once" }))
        .await
        .unwrap();
    let late = answer(&mut session, &request, json!({ "decision": "deny" })).await;
    assert_eq!(late, Err("already_answered".into()));

    let turn = session.until_turn_ends().await;
    assert_eq!(turn.of_type("approval.resolved")[0]["decision"], "allow");
    assert_eq!(turn.of_type("tool.started")[0]["ruling"]["reason"], "the user allowed it");
    assert!(world.project.join("made").exists());
    assert!(world.model.last_request().tool_result("made").text.ends_with("just once"));
}

#[tokio::test]
async fn a_denial_is_an_error_result_and_is_recorded_for_the_caller() {
    let world = World::start().await;
    world.model.script([touch("made"), Reply::says("As you wish.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let request = session.until("approval.requested").await;
    answer(&mut session, &request, json!({ "decision": "deny", "note": "use make" }))
        .await
        .unwrap();
    let turn = session.until_turn_ends().await;
    assert_eq!(turn.answer(), "As you wish.");
    let denial =
        json!({ "callId": "made", "toolName": "Bash", "input": { "command": "touch made" } });
    assert_eq!(turn.outcome()["denials"], json!([denial]));
    let result = world.model.last_request().tool_result("made");
    assert!(
        result.is_error
            && result.text.ends_with("use make")
            && !world.project.join("made").exists()
    );
}

#[tokio::test]
async fn an_interrupt_withdraws_the_approval() {
    let world = World::start().await;
    world.model.script([touch("made"), Reply::says("Next.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let request = session.until("approval.requested").await;
    session.call("session/interrupt", json!({})).await;
    assert_eq!(session.until("approval.resolved").await["decision"], "cancelled");
    session.until_turn_ends().await;
    let late = answer(&mut session, &request, json!({ "decision": "allow" })).await;
    assert_eq!(late, Err("already_answered".into()));
    assert_eq!(session.run("next").await.answer(), "Next.");
    assert!(!world.project.join("made").exists());
}

#[tokio::test]
async fn reading_asks_only_outside_the_project_and_the_daemons_files_are_closed() {
    let world = World::start().await;
    world.write("inside.txt", "inside");
    std::fs::write(world.home.join("diary.txt"), "private").unwrap();
    std::os::unix::fs::symlink(world.home.join("diary.txt"), world.project.join("link")).unwrap();
    let paths = ["inside.txt", "link", "../home/diary.txt", "~/.clauded/token"];
    let reply = paths
        .iter()
        .fold(Reply::new(), |reply, path| reply.call("Read", json!({ "file_path": path })));
    world.model.script([reply, Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    // Both wait at once, and are answered one by one.
    let requests =
        [session.until("approval.requested").await, session.until("approval.requested").await];
    for (request, decision) in requests.iter().zip(["deny", "allow"]).rev() {
        answer(&mut session, request, json!({ "decision": decision })).await.unwrap();
    }
    session.until_turn_ends().await;
    let results = world.model.last_request().tool_results();
    let errors: Vec<_> = results.iter().map(|result| result.is_error).collect();
    assert_eq!(errors, [false, true, false, true]);
    assert!(results[2].text.contains("private") && results[3].text.contains("daemon's own files"));
}

#[tokio::test]
async fn an_edit_shows_its_diff_and_one_that_cannot_work_asks_nobody() {
    let world = World::start().await;
    world.write("a.txt", "alpha\n");
    let edit = |from| json!({ "file_path": "a.txt", "old_string": from, "new_string": "beta" });
    let reply = Reply::calls("Read", json!({ "file_path": "a.txt" })).call("Edit", edit("absent"));
    world.model.script([reply.call("Edit", edit("alpha")), Reply::says("Done.")]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let request = session.answer_next("allow").await;
    assert_eq!(request["preview"]["hunks"], "@@ -1 +1 @@\n-alpha\n+beta\n");
    assert_eq!(session.until_turn_ends().await.of_type("approval.requested").len(), 1);
    assert_eq!(world.read("a.txt"), "beta\n");
}

#[tokio::test]
async fn a_yes_does_not_follow_a_link_that_was_moved_meanwhile() {
    let world = World::start().await;
    let link = world.project.join("link");
    std::os::unix::fs::symlink("shown.txt", &link).unwrap();
    world.model.script([
        Reply::calls("Write", json!({ "file_path": "link", "content": "x" })),
        Reply::says("Done."),
    ]);
    let mut session = world.session().await;
    session.prompt("go").await;
    let first = session.until("approval.requested").await;
    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(world.home.join("other.txt"), &link).unwrap();
    answer(&mut session, &first, json!({ "decision": "allow" })).await.unwrap();
    assert_eq!(
        session.answer_next("deny").await["preview"]["path"],
        json!(world.home.join("other.txt"))
    );
    session.until_turn_ends().await;
    assert!(!world.home.join("other.txt").exists());
}

#[tokio::test]
async fn a_question_needs_its_answers_and_the_model_gets_them() {
    let world = World::start().await;
    let options = json!([{ "label": "Tabs", "description": "wide" }, { "label": "Spaces", "description": "many" }]);
    let question = json!({ "question": "Which?", "header": "Style", "options": options, "multiSelect": false });
    let ask = Reply::new().call_with_id("q", "AskUserQuestion", json!({ "questions": [question] }));
    world.model.script([ask, Reply::says("Tabs it is.")]);
    let mut session = world.session_with(json!({ "permissionMode": "bypassPermissions" })).await;
    session.prompt("go").await;
    let request = session.until("approval.requested").await;
    assert_eq!(request["questions"], json!([question]));
    for answers in [json!({}), json!({ "Which?": "Tabs", "What?": "No" })] {
        let refused =
            answer(&mut session, &request, json!({ "decision": "allow", "answers": answers }))
                .await;
        assert_eq!(refused, Err("invalid_params".into()));
    }
    answer(&mut session, &request, json!({ "decision": "allow", "answers": { "Which?": "Tabs" } }))
        .await
        .unwrap();
    session.until_turn_ends().await;
    assert!(world.model.last_request().tool_result("q").text.contains("Tabs"));
}

#[tokio::test]
async fn a_headless_prompts_permissions_are_its_own_and_not_the_sessions() {
    let world = World::start().await;
    let mut session = world.session().await;
    for (name, allowed) in [("denied", json!([])), ("allowed", json!(["Bash"]))] {
        world.model.script([touch(name), Reply::says("Done.")]);
        session
            .prompt_with(json!({ "content": "go", "headless": true, "allowedTools": allowed }))
            .await;
        session.until_turn_ends().await;
        assert_eq!(world.project.join(name).exists(), name == "allowed");
    }
    world.model.script([touch("asked"), Reply::says("Done.")]);
    session.prompt("go").await;
    assert_eq!(session.answer_next("deny").await["callId"], "asked");
    session.until_turn_ends().await;
}

#[tokio::test]
async fn a_sessions_own_command_can_neither_answer_an_approval_nor_widen_permissions() {
    let world = World::start().await;
    world.model.script([touch("made")]);
    let mut waiting = world.session().await;
    waiting.prompt("go").await;
    let approval = waiting.until("approval.requested").await["approvalId"].clone();

    let client = env!("CARGO_BIN_EXE_claudectl");
    let command = format!(
        "'{client}' approve {approval}; '{client}' -p hello --dangerously-skip-permissions; '{client}' ls"
    );
    world.model.script([
        Reply::new().call_with_id("c", "Bash", json!({ "command": command })),
        Reply::says("No."),
    ]);
    world.session_with(json!({ "allowedTools": ["Bash"] })).await.run("try").await;
    let output = world.model.last_request().tool_result("c").text;
    assert_eq!(output.matches("may not answer approvals").count(), 2, "{output}");
    assert!(output.contains("waiting") && !world.project.join("made").exists());
}
