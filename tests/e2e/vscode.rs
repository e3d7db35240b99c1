//! The VS Code extension's logic against the real daemon. `client/vscode/test` has the assertions.

use crate::console::scenario::Scenario;
use crate::lan::{listening, paired_with};
use crate::support::*;

#[tokio::test]
async fn the_extension_sends_context_and_reviews_edits() {
    let mut world = World::start().await;
    let lines: String = (1..=30).map(|number| format!("line {number}\r\n")).collect();
    world.write("notes.txt", format!("\u{feff}{lines}"));
    let edit = |old: &str| {
        let input = json!({ "file_path": "notes.txt", "old_string": old, "new_string": "changed" });
        Reply::calls("Edit", input)
    };
    world.model.script([
        Reply::calls("Read", json!({ "file_path": "notes.txt" })),
        edit("line 15"),
        edit("line 25"),
        Reply::calls("Write", json!({ "file_path": "new.txt", "content": "no line end" })),
        Reply::says("Done."),
    ]);
    let Some(mut extension) = Scenario::of_extension(&world, "local") else { return };
    extension.until("restart the daemon").await;
    world.restart_daemon().await;
    extension.go_on().await;
    extension.finish().await;

    let prompt = world.model.requests()[0].all_text();
    assert!(prompt.contains("notes.txt, lines 2-3") && prompt.contains("unused word"), "{prompt}");
    assert_eq!(world.read("notes.txt"), format!("\u{feff}{}", lines.replace("line 15", "changed")));
    assert!(!world.project.join("new.txt").exists());
}

#[tokio::test]
async fn the_extension_reaches_a_paired_host_only_by_its_certificate() {
    let desk = listening().await;
    let laptop = paired_with(&desk, "watch").await;
    let Some(mut extension) = Scenario::of_extension(&laptop, "remote") else { return };
    extension.until("revoke the device").await;
    desk.claudectl(&["device", "revoke", "laptop"]).await.success();
    extension.go_on().await;
    extension.finish().await;
}
