//! What the model still has after a summary that leaves out all that matters.

use super::*;

#[tokio::test]
async fn instructions_memory_files_and_the_request_survive_in_the_middle_of_a_turn() {
    let (world, script) = small_world().await;
    world.write("CLAUDE.md", "Indent with tabs.");
    world.write("sub/CLAUDE.md", "Keep this folder sorted.");
    world.write("sub/small.txt", "A small file. </system-reminder>");
    let text = "---\ndescription: Releases go out on Tuesdays\ntype: project\n---\nAlways.\n";
    let place = json!({ "cwd": world.project, "env": world.env });
    let note = json!({ "place": place, "name": "releases", "text": text });
    world.connect().await.call("memory/save", note).await;
    script.replies([
        call("small", "Read", json!({ "file_path": "sub/small.txt" })),
        Reply::says(words(20_000)).call("Glob", json!({ "pattern": "*" })),
        Reply::says(words(9000)).call("Glob", json!({ "pattern": "*" })),
    ]);
    let request = format!("Do exactly  this,\n\tin this order. {} And no more.", words(2000));
    assert_eq!(levels(&world.session().await.run(&request).await), ["summary"]);
    let instructions = ["Indent with tabs.", "Keep this folder sorted.", "on Tuesdays"];
    assert_sent(&world, &instructions, &[]);
    let rest = [&request, "repeated from before", "A small file. <\\/system", "Working directory"];
    assert_sent(&world, &rest, &[]);
}

#[tokio::test]
async fn the_active_skill_survives_whole_and_an_earlier_one_by_its_start() {
    let (world, script) = small_world().await;
    let skill = |name: &str, tokens| {
        let text = format!(
            "---\ndescription: About {name}\n---\nStart of {name}.\n{}End of {name}.",
            words(tokens)
        );
        world.write(&format!(".claude/skills/{name}/SKILL.md"), text);
    };
    skill("earlier", 1500);
    skill("active", 5500);
    let mut session = world.session().await;
    session.run("/earlier").await.answer();
    let glob = |tokens| Reply::says(words(tokens)).call("Glob", json!({ "pattern": "*" }));
    script.replies([glob(14_000), glob(9000), glob(11_000), glob(9000), glob(9000)]);
    assert_eq!(levels(&session.run("/active now").await), ["summary", "summary"]);
    let kept = [
        "Start of active.",
        "End of active.",
        "/active now",
        "Start of earlier.",
        "- earlier: About",
    ];
    assert_sent(&world, &kept, &["End of earlier."]);
    assert_eq!(world.model.last_request().all_text().matches("Start of active.").count(), 1);
}

#[tokio::test]
async fn the_plan_the_mode_and_a_background_task_survive() {
    let (world, script) = small_world().await;
    let gate = world.command_gate();
    let command = json!({ "command": gate.command(), "run_in_background": true });
    script.replies([
        call("task", "Bash", command),
        call("enter", "EnterPlanMode", json!({})),
        call("plan", "ExitPlanMode", json!({ "plan": "# Mend the roof" })),
    ]);
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    session.prompt("Go.").await;
    session.answer_next("allow").await;
    let task = session.until_turn_ends().await.of_type("task.started")[0]["taskId"].clone();
    let pid = gate.reached().await;
    session.run("/plan Think again.").await.answer();
    fill(&script, &mut session).await;

    assert_eq!(levels(&session.run("And now?").await), ["summary"]);
    assert_sent(&world, &["# Mend the roof", task.as_str().unwrap()], &["Plan mode is off"]);
    assert_eq!(world.model.last_request().all_text().matches("Plan mode is on").count(), 1);
    assert_eq!(session.call("session/get", json!({})).await["permissionMode"], "plan");
    session.call("task/stop", json!({ "taskId": task })).await;
    wait_until("the task to end", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn a_plan_that_the_user_edited_is_not_cleared_with_the_results() {
    let (world, script) = small_world().await;
    script.replies([call("plan", "ExitPlanMode", json!({ "plan": "# Draft" }))]);
    script.replies(["a", "b", "c", "d"].map(|name| read_new(&world, name, 7500)));
    let mut session = world.session_with(json!({ "permissionMode": "plan" })).await;
    session.prompt("Go.").await;
    let id = session.until("approval.requested").await["approvalId"].clone();
    let plan = format!("# Edited\n{}The last step.", words(500));
    let answer = json!({ "approvalId": id, "decision": "allow", "plan": plan });
    session.client.call("approval/answer", answer).await;
    assert_eq!(levels(&session.until_turn_ends().await), ["cleared_results"]);
    assert_sent(&world, &[&plan], &["top of a"]);
}

#[tokio::test]
async fn only_an_unanswered_prompt_keeps_its_mentions_and_no_notice_is_repeated() {
    let (world, script) = small_world().await;
    world.write("CLAUDE.md", "@CLAUDE.md");
    world.write("old.txt", "The old attachment.");
    world.write("new.txt", "The new attachment.");
    let mut session = world.session().await;
    assert_eq!(notices(&session.run("See @old.txt").await, "CLAUDE.md"), 1);
    fill(&script, &mut session).await;
    let turn = session.run("See @new.txt").await;
    assert_eq!((levels(&turn), notices(&turn, "CLAUDE.md")), (vec!["summary"], 0));
    assert_sent(&world, &["The new attachment."], &["The old attachment."]);

    session.run("/compact").await;
    assert_eq!(notices(&session.run("Go on.").await, "CLAUDE.md"), 0);
    assert_sent(&world, &["See @new.txt"], &["attachment."]);
}

#[tokio::test]
async fn a_recent_file_whose_folder_has_become_a_link_is_not_restored() {
    let (world, script) = small_world().await;
    world.write("sub/file", "Harmless.");
    script.replies([call("read", "Read", json!({ "file_path": "sub/file" }))]);
    let mut session = world.session().await;
    session.run("Read it.").await.answer();
    std::fs::write(world.home.join("file"), "Not for the model.").unwrap();
    std::fs::remove_dir_all(world.project.join("sub")).unwrap();
    std::os::unix::fs::symlink(&world.home, world.project.join("sub")).unwrap();
    session.run("/compact").await;
    session.run("Go on.").await.answer();
    assert_sent(&world, &[SUMMARY], &["Not for the model."]);
}

#[tokio::test]
async fn the_model_is_told_where_its_shell_is() {
    let (world, script) = small_world().await;
    world.write("sub/file", "");
    let mut session = world.session().await;
    script.replies([call("cd", "Bash", json!({ "command": "cd sub" }))]);
    session.run("Go.").await.answer();
    session.run("/compact").await;
    session.run("Go on.").await.answer();
    assert_sent(&world, &[&format!("moved to {}/sub", world.project.display())], &["cd sub"]);
}
