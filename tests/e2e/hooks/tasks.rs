//! Hooks on the task list and on worktrees.

use super::*;

#[tokio::test]
async fn a_hook_can_take_a_new_task_back_and_keep_another_open() {
    let (world, mut session) = start(&[("TaskCreated", "", objecting("Name a ticket."))]).await;
    let create =
        |subject| Reply::calls("TaskCreate", json!({ "subject": subject, "description": "Soon." }));
    act(&world, &mut session, create("Vague")).await;
    assert!(world.last_result().text.contains("Name a ticket."));
    assert_has(
        &inputs(&world)[0],
        json!({ "hook_event_name": "TaskCreated", "task_id": "1", "task_subject": "Vague", "task_description": "Soon." }),
    );

    set_hooks(
        &world,
        &[
            ("TaskCompleted", "", objecting("Tests fail.")),
            ("PostToolUse", "TaskCreate", command(RECORD)),
        ],
    );
    act(&world, &mut session, create("Clear")).await;
    let id = inputs(&world)[1]["tool_response"]["task"]["id"].clone();
    act(
        &world,
        &mut session,
        Reply::calls("TaskUpdate", json!({ "taskId": id, "status": "completed" })),
    )
    .await;
    assert_has(
        &inputs(&world)[2],
        json!({ "hook_event_name": "TaskCompleted", "task_id": id, "task_subject": "Clear" }),
    );
    act(&world, &mut session, Reply::calls("TaskList", json!({}))).await;
    assert_eq!(world.last_result().text, "#2 [pending] Clear");
}

#[tokio::test]
async fn hooks_make_and_remove_worktrees_without_git() {
    let world = World::start().await;
    let (copy, make) =
        (world.home.join("copy"), format!("{RECORD}; mkdir -p ~/copy; echo Made.; echo ~/copy"));
    set_hooks(
        &world,
        &[
            ("WorktreeCreate", "", command(&make)),
            ("WorktreeRemove", "", command(&format!("{RECORD}; rmdir ~/copy"))),
        ],
    );
    let mut session = world.session_with(json!({ "permissionMode": "bypassPermissions" })).await;
    act(&world, &mut session, Reply::calls("EnterWorktree", json!({ "name": "fix" }))).await;
    assert_has(&inputs(&world)[0], json!({ "hook_event_name": "WorktreeCreate", "name": "fix" }));
    assert_eq!(session.call("session/get", json!({})).await["cwd"], json!(copy));
    act(&world, &mut session, Reply::calls("ExitWorktree", json!({ "action": "remove" }))).await;
    assert_has(
        &inputs(&world)[1],
        json!({ "hook_event_name": "WorktreeRemove", "worktree_path": copy }),
    );
    assert!(world.last_result().text.ends_with("is removed.") && !copy.exists());

    let mut session = world.session_with(json!({ "worktree": "other" })).await;
    assert_eq!(session.call("session/get", json!({})).await["cwd"], json!(copy));

    set_hooks(&world, &[("WorktreeCreate", "", command("echo No space. >&2; exit 1"))]);
    assert!(
        world
            .claudectl(&["-p", "Go.", "--worktree", "third"])
            .await
            .failure()
            .contains("No space.")
    );
    assert_eq!(world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap().len(), 2);
}
