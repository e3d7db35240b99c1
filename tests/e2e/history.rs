//! Working with what a session has done: forks, rewinds, diffs, search and export.

mod diff;
mod export;
mod fork;
mod rewind;
mod search;

use crate::support::*;

pub(crate) fn bash(command: &str) -> Reply {
    Reply::calls("Bash", json!({ "command": command }))
}

pub(crate) fn read(path: &str) -> Reply {
    Reply::calls("Read", json!({ "file_path": path }))
}

pub(crate) fn write(path: &str, content: &str) -> Reply {
    Reply::calls("Write", json!({ "file_path": path, "content": content }))
}

pub(crate) fn edit(path: &str, old: &str, new: &str) -> Reply {
    Reply::calls("Edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
}

pub(crate) fn png() -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(4, 4).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

/// A session whose calls never ask.
pub(crate) async fn trusted_session(world: &World) -> Session {
    world.session_with(json!({ "permissionMode": "bypassPermissions" })).await
}

/// Runs a turn of calls that must succeed, and returns the prompt's number.
pub(crate) async fn work(
    world: &World,
    session: &mut Session,
    prompt: &str,
    calls: impl IntoIterator<Item = Reply>,
) -> String {
    let answer = Reply::new().thinking("That is all.").text("Done.");
    world.model.script(calls.into_iter().chain([answer]));
    let turn = session.run(prompt).await;
    assert_eq!(turn.answer(), "Done.");
    for result in turn.of_type("tool.completed") {
        assert_eq!(result["outcome"], "ok", "{result}");
    }
    turn.of_type("turn.started")[0]["seq"].to_string()
}

/// The ids that `claudectl ls --json` lists.
pub(crate) async fn listed(world: &World) -> Vec<String> {
    let sessions = world.claudectl(&["ls", "--json"]).await.json();
    let sessions = sessions.as_array().unwrap().iter();
    sessions.map(|session| session["sessionId"].as_str().unwrap().to_owned()).collect()
}

pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_title_and_the_archive_outlast_a_restart_and_a_prompt_unarchives() {
    let mut world = World::start().await;
    let mut session = world.session().await;
    work(&world, &mut session, "first words", []).await;
    ctl(&world, &["rename", &session.id, "the  parser\nbug"]).await;
    ctl(&world, &["archive", &session.id]).await;
    assert_has(world.claudectl(&["rename", &session.id, " "]).await.failure(), &["empty"]);
    world.restart_daemon().await;

    assert_eq!(ctl(&world, &["ls"]).await, "");
    assert_has(&ctl(&world, &["ls", "--all"]).await, &["archived", "the parser bug"]);
    assert_has(&ctl(&world, &["search", "words"]).await, &["the parser bug"]);
    work(&world, &mut world.attach(&session.id, session.last_seq).await, "more", []).await;
    assert_has(&ctl(&world, &["ls"]).await, &["idle", "the parser bug"]);
}
