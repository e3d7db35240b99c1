//! `claudectl rewind`.

use super::*;
use crate::chat::terminal::Terminal;

/// Two turns. The second, whose number is returned, edits `a.txt`, makes `new.txt` and runs a command.
async fn two_turns(world: &World) -> (Session, String) {
    world.write("a.txt", "zero\n");
    let mut session = trusted_session(world).await;
    work(world, &mut session, "first step", [read("a.txt"), edit("a.txt", "zero", "one")]).await;
    let calls = [edit("a.txt", "one", "two"), write("new.txt", "new\n"), bash("touch by-shell")];
    let second = work(world, &mut session, "second step", calls).await;
    (session, second)
}

fn files(world: &World) -> (String, bool) {
    (world.read("a.txt"), world.project.join("new.txt").exists())
}

/// Runs the command that a rewind gave for undoing it.
async fn undo(world: &World, output: &str) -> String {
    let command = output.split_once("To undo this: claudectl ").unwrap().1;
    ctl(world, &command.split_whitespace().chain(["--yes"]).collect::<Vec<_>>()).await
}

/// All that the model is sent with one more prompt.
async fn model_view(world: &World, session: &mut Session) -> String {
    work(world, session, "next step", []).await;
    world.model.last_request().all_text()
}

#[tokio::test]
async fn the_preview_says_what_would_happen_and_changes_nothing() {
    let world = World::start().await;
    let (mut session, second) = two_turns(&world).await;
    let list = ctl(&world, &["rewind", &session.id]).await;
    let lines: Vec<_> = list.lines().collect();
    assert_eq!(lines.len(), 2, "{list}");
    assert_has(lines[1], &[&format!("#{second} "), "second step"]);

    assert_eq!(
        ctl(&world, &["rewind", &session.id, &second, "--dry-run"])
            .await
            .split_once("step\n")
            .unwrap()
            .1,
        "Puts back 2 files:\na.txt  +1 -1\n@@ -1 +1 @@\n-two\n+one\n\
         new.txt  removed, +0 -1\n@@ -1 +0,0 @@\n-new\nCan't undo what 1 command did since then.\n"
    );
    for (seq, cause) in [(second.as_str(), "--yes"), ("1", "no #1"), ("999", "no #999")] {
        let refused = world.claudectl(&["rewind", &session.id, seq]).await;
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{refused:?}");
    }
    assert_eq!(files(&world), ("two\n".into(), true));
    assert_eq!(session.call("session/get", json!({})).await["lastSeq"], session.last_seq);
}

#[tokio::test]
async fn both_are_rewound_and_the_rewind_can_be_undone() {
    let world = World::start().await;
    let (mut session, second) = two_turns(&world).await;
    let requests = world.model.requests();

    let output = ctl(&world, &["rewind", &session.id, &second, "--yes"]).await;
    assert_has(&output, &["Takes back 1 prompt:", "Rewound the conversation and 2 files."]);
    assert_eq!(files(&world), ("one\n".into(), false));
    assert!(world.project.join("by-shell").exists());
    assert!(!ctl(&world, &["rewind", &session.id]).await.contains("second step"));
    // The model knows the file as it is again, so it need not read it first.
    work(&world, &mut session, "other step", [edit("a.txt", "one", "three")]).await;
    requests[2].assert_prefix_of(&world.model.last_request());
    assert!(!world.model.last_request().all_text().contains("second step"));

    let redone = undo(&world, &output).await;
    assert_has(&redone, &["other step\nBrings back 1 prompt:", "second step"]);
    assert_eq!(files(&world), ("two\n".into(), true));
    assert!(!model_view(&world, &mut session).await.contains("other step"));
    requests.last().unwrap().assert_prefix_of(&world.model.last_request());
}

#[tokio::test]
async fn the_conversation_alone_is_rewound_and_the_model_hears_of_the_files() {
    let world = World::start().await;
    let (mut session, second) = two_turns(&world).await;
    ctl(&world, &["rewind", &session.id, &second, "--conversation", "-y"]).await;
    assert_eq!(files(&world), ("two\n".into(), true));
    let view = model_view(&world, &mut session).await;
    assert!(view.contains("some files keep edits") && !view.contains("second step"), "{view}");
}

#[tokio::test]
async fn the_files_alone_are_rewound_and_the_model_hears_of_it() {
    let world = World::start().await;
    let (mut session, second) = two_turns(&world).await;
    let output = ctl(&world, &["rewind", &session.id, &second, "--files", "-y"]).await;
    assert_eq!(files(&world), ("one\n".into(), false));
    assert_has(&model_view(&world, &mut session).await, &["second step", "put these files back"]);

    undo(&world, &output).await;
    assert_eq!(files(&world), ("two\n".into(), true));
    assert_has(&ctl(&world, &["rewind", &session.id]).await, &["next step"]);
}

#[tokio::test]
async fn a_file_that_was_changed_outside_is_never_overwritten() {
    let world = World::start().await;
    let names = ["after", "between", "reverted", "ours"];
    let mut calls = Vec::new();
    for name in names {
        world.write(name, "v0\n");
        calls.extend([read(name), edit(name, "v0", "v1")]);
    }
    let mut session = trusted_session(&world).await;
    let first = work(&world, &mut session, "edit", calls).await;
    world.write("between", "v1\nmine\n");
    let calls = [read("between"), edit("between", "v1", "v2"), edit("reverted", "v1", "v2")];
    work(&world, &mut session, "again", calls).await;
    world.write("after", "mine\n");
    world.write("reverted", "v1\n");

    let output = ctl(&world, &["rewind", &session.id, &first, "--yes"]).await;
    assert_eq!(names.map(|name| world.read(name)), ["mine\n", "v2\nmine\n", "v1\n", "v0\n"]);
    assert_has(&output, &["after alone", "between alone", "reverted alone", "and 1 file."]);
    let view = model_view(&world, &mut session).await;
    assert_has(&view, &["some files keep edits", "Working directory"]);
    assert_eq!(world.model.last_request().messages().len(), 1);
}

#[tokio::test]
async fn a_running_turn_is_not_rewound() {
    let world = World::start().await;
    let (mut session, second) = two_turns(&world).await;
    let gate = Gate::new();
    world.model.script([Reply::says("Still here.").hold(&gate)]);
    session.prompt("third step").await;
    gate.reached().await;

    let refused = world.claudectl(&["rewind", &session.id, &second, "--yes"]).await;
    assert_has(refused.failure(), &["claudectl interrupt"]);
    let params = session.params(json!({ "toSeq": 1 }));
    assert_eq!(session.client.error("session/rewind", params).await.kind, "conflict");
    assert_has(&ctl(&world, &["rewind", &session.id, &second, "--dry-run"]).await, &["2 prompts"]);
    gate.release();
    assert_eq!(session.until_turn_ends().await.answer(), "Still here.");
    assert_eq!(files(&world), ("two\n".into(), true));
}

#[tokio::test]
async fn a_rewind_crosses_a_model_switch_and_restarts() {
    let mut world = World::start().await;
    let (mut session, second) = two_turns(&world).await;
    let switched = session.call("session/update", json!({ "model": "opus" })).await;
    work(&world, &mut session, "third step", [edit("a.txt", "two", "three")]).await;
    let on_opus = world.model.last_request();
    world.restart_daemon().await;
    let output = ctl(&world, &["rewind", &session.id, &second, "--yes"]).await;
    world.crash_and_restart().await;

    let mut session = world.attach(&session.id, session.last_seq).await;
    let view = model_view(&world, &mut session).await;
    assert!(view.contains("first step") && !view.contains("second step"), "{view}");
    assert_eq!(world.model.last_request().model(), switched["model"]);
    assert_eq!(files(&world), ("one\n".into(), false));

    undo(&world, &output).await;
    model_view(&world, &mut session).await;
    on_opus.assert_prefix_of(&world.model.last_request());
    assert_eq!(files(&world), ("three\n".into(), true));
}

#[tokio::test]
async fn on_a_terminal_only_a_yes_to_what_was_shown_rewinds() {
    let world = World::start().await;
    let (session, second) = two_turns(&world).await;
    for (meanwhile, answer, ending, content) in [
        ("new\n", "\r", "nothing was changed", "two\n"),
        ("mine\n", "y\r", "changed meanwhile", "two\n"),
        ("mine\n", "y\r", "To undo this", "one\n"),
    ] {
        let mut terminal = Terminal::run(&world, &["rewind", &session.id, &second], 120);
        terminal.until_shown("Rewind? [y/N]").await;
        world.write("new.txt", meanwhile);
        terminal.press(answer).await;
        assert_eq!(terminal.exit().await.success(), content == "one\n");
        assert_has(&terminal.text(), &["-two\n+one", ending]);
        assert_eq!(files(&world), (content.into(), true));
    }
}

/// A question once held up the connection's own work, so a slow yes went to a dead link.
#[tokio::test]
async fn the_connection_is_kept_up_while_a_question_waits() {
    let mut world = World::start().await;
    let (session, second) = two_turns(&world).await;
    let mut terminal = Terminal::run(&world, &["rewind", &session.id, &second], 120);
    terminal.until_shown("Rewind? [y/N]").await;
    let first_pid = world.endpoint().pid;
    world.kill_daemon().await;
    wait_until("the client to start another daemon", async || world.endpoint().pid != first_pid)
        .await;
    terminal.press("y\r").await;
    assert!(terminal.exit().await.success());
    assert_eq!(world.read("a.txt"), "one\n");
}

#[tokio::test]
async fn edits_that_a_hook_has_formatted_are_taken_back_too() {
    let world = World::start().await;
    let formatter = crate::hooks::command("sed -i 's/$/;/' a.txt");
    crate::hooks::set_hooks(&world, &[("PostToolUse", "Edit", formatter)]);
    world.write("a.txt", "zero\n");
    let mut session = trusted_session(&world).await;
    let first =
        work(&world, &mut session, "first step", [read("a.txt"), edit("a.txt", "zero", "one")])
            .await;
    work(&world, &mut session, "second step", [read("a.txt"), edit("a.txt", "one", "two")]).await;
    assert_eq!(world.read("a.txt"), "two;;\n");
    ctl(&world, &["rewind", &session.id, &first, "--yes"]).await;
    assert_eq!(world.read("a.txt"), "zero\n");
}
