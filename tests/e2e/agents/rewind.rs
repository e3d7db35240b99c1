//! A root's diff and rewind, where its agents did the editing.

use super::*;
use crate::history::{edit, read};
use crate::worktrees::repository;

#[tokio::test]
async fn agents_edits_are_the_roots_to_show_and_take_back_but_not_those_in_a_worktree() {
    let world = repository().await;
    let cast = Cast::new(&world);
    world.write("shared.txt", "zero\n");
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    let change = |old, new| [read("shared.txt"), edit("shared.txt", old, new)];
    cast.script("root", [start("a", json!({}))]);
    cast.script("a", change("zero", "one"));
    session.run("First.").await.answer();

    // The root, a grandchild and the root again take turns at one file.
    let apart = start("apart", json!({ "isolation": "worktree" }));
    cast.script("root", change("one", "two").into_iter().chain([start("b", json!({})), apart]));
    cast.script("root", change("three", "four"));
    cast.script("b", [start("c", json!({}))]);
    cast.script("c", change("two", "three").into_iter().chain([write("new.txt")]));
    cast.script("apart", [write("apart.txt")]);
    let second = session.run("Second.").await.of_type("turn.started")[0]["seq"].to_string();
    let patch = world.claudectl(&["diff", &session.id]).await;
    assert_has(patch.success(), &["-zero\n+four\n", "b/new.txt"]);
    assert!(!patch.stdout.contains("apart") && patch.stderr.is_empty(), "{patch:?}");

    let gate = Gate::new();
    cast.script("root", [start("slow", in_background())]);
    cast.script("slow", [Reply::new().hold(&gate).text("Late.")]);
    session.run("Third.").await.answer();
    let id = session.id.clone();
    let rewind = ["rewind", &id, &second, "--yes"];
    assert_has(world.claudectl(&rewind).await.failure(), &["agents are at work"]);
    gate.release();
    session.until_turn_ends().await.answer();

    let output = ctl(&world, &rewind).await;
    assert_eq!(world.read("shared.txt"), "one\n");
    assert!(!world.project.join("new.txt").exists());
    let worktree = agent(&mut session, "apart").await["cwd"].take();
    assert!(std::path::Path::new(worktree.as_str().unwrap()).join("apart.txt").exists());
    let undo = output.split_once("To undo this: claudectl ").unwrap().1;
    ctl(&world, &undo.split_whitespace().chain(["--yes"]).collect::<Vec<_>>()).await;
    assert_eq!([world.read("shared.txt"), world.read("new.txt")], ["four\n", "x"]);
}
