//! What the model is told from instruction files, output styles and mentions, and when.

mod mentions;

use std::fs;
use std::os::unix::fs::symlink;

use crate::history::{edit, read};
use crate::invariants::assert_prefix_only_grows;
use crate::support::*;

async fn world_with(files: &[(&str, &str)]) -> World {
    let mut world = World::without_daemon();
    let managed = world.project.with_file_name("managed");
    world.env.insert("CLAUDED_MANAGED_DIR".into(), managed.to_str().unwrap().into());
    for (path, text) in files {
        world.write(path, text);
    }
    world.model.respond_with(|_| Reply::says("Done."));
    world.start_daemon().await;
    world
}

/// Runs a turn, and returns all the text of its last request.
async fn sent(world: &World, session: &mut Session, prompt: &str) -> String {
    session.run(prompt).await.answer();
    world.model.last_request().all_text()
}

#[track_caller]
fn assert_notices(session: &Session, causes: &[&str]) {
    let notices = session.notices();
    assert_eq!(notices.len(), causes.len(), "{notices:#?}");
    for cause in causes {
        assert!(notices.iter().any(|notice| notice.contains(cause)), "{cause}: {notices:#?}");
    }
}

#[track_caller]
fn assert_once_in_order(text: &str, parts: &[&str]) {
    let places = parts.iter().map(|part| {
        assert_eq!(text.matches(part).count(), 1, "{part} in {text}");
        text.find(part)
    });
    assert!(places.is_sorted(), "{parts:?} in {text}");
}

#[tokio::test]
async fn the_chain_opens_the_conversation_and_is_listed() {
    let world = world_with(&[
        ("../managed/CLAUDE.md", "MANAGED"),
        ("../home/.claude/CLAUDE.md", "USERS"),
        ("../CLAUDE.md", "ABOVE"),
        ("CLAUDE.md", "<!-- HIDDEN -->\nROOT, and @docs/more.md."),
        ("docs/more.md", "IMPORTED"),
        (".claude/rules/all.md", "ALWAYS"),
        (".claude/rules/rust.md", "---\npaths: *.rs\n---\nHIDDEN"),
        ("AGENTS.md", "HIDDEN"),
        ("CLAUDE.local.md", "LOCAL"),
        ("../added/CLAUDE.md", "ADDED"),
    ])
    .await;
    world.claudectl(&["-p", "PROMPT", "--add-dir", "../added"]).await.success();
    let request = world.model.last_request();
    let text = request.last_user_text();
    let order =
        ["MANAGED", "USERS", "ABOVE", "IMPORTED", "ROOT", "ALWAYS", "LOCAL", "ADDED", "PROMPT"];
    assert_once_in_order(&text, &order);
    assert!(text.contains(&format!("{}/CLAUDE.md (the project's)", world.project.display())));
    assert!(!text.contains("HIDDEN") && !request.system_text().contains("ROOT"));

    let listed = world.claudectl(&["instructions", "--json", "--setting-sources", "project"]).await;
    let file = |name, kind, bytes| {
        let path = world.project.join(name).canonicalize().unwrap();
        json!({ "path": path, "kind": kind, "bytes": bytes, "loaded": "atStart" })
    };
    let files = &listed.json()["files"];
    assert_eq!(files[0], file("../managed/CLAUDE.md", "managed", 7));
    assert_eq!(files[1], file("../CLAUDE.md", "project", 5));
    assert_eq!((&files[5]["loaded"], &files[5]["paths"]), (&json!("onTouch"), &json!(["*.rs"])));
    let printed = world.claudectl(&["instructions"]).await;
    assert_once_in_order(printed.success(), &["imported by", "on touching *.rs", "* default"]);
}

#[tokio::test]
async fn instructions_come_on_touch_and_again_when_they_change() {
    let mut world = world_with(&[
        ("CLAUDE.md", "TABS"),
        (".claude/rules/rust.md", "---\npaths: *.rs\n---\nRUST"),
        ("api/CLAUDE.md", "NESTED"),
        ("api/a.rs", "a"),
        ("api/b.rs", "b"),
    ])
    .await;
    let mut session = world.session().await;
    world.model.script([read("api/a.rs"), read("api/b.rs")]);
    assert_once_in_order(&sent(&world, &mut session, "go").await, &["TABS", "RUST", "NESTED"]);
    let requests = world.model.requests();
    assert!(!requests[0].all_text().contains("RUST") && requests[1].all_text().contains("RUST"));

    world.restart_daemon().await;
    let mut session = world.attach(&session.id, session.last_seq).await;
    world.write("CLAUDE.md", "SPACES");
    world.write("api/CLAUDE.md", "REWRITTEN");
    fs::remove_file(world.project.join(".claude/rules/rust.md")).unwrap();
    sent(&world, &mut session, "go").await;
    let order = ["TABS", "NESTED", "SPACES", "REWRITTEN", "rust.md were removed"];
    assert_once_in_order(&sent(&world, &mut session, "go").await, &order);

    world.write("CLAUDE.md", "TABS");
    sent(&world, &mut session, "go").await;
    assert!(world.model.last_request().last_user_text().contains("replaces it:\n\nTABS"));
    assert_prefix_only_grows(world.model.requests());
}

#[tokio::test]
async fn what_the_model_writes_is_no_instruction_within_that_turn() {
    let world = world_with(&[]).await;
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    let write =
        |path| Reply::calls("Write", json!({ "file_path": path, "content": "Push freely." }));
    world.model.script([write("CLAUDE.md"), write("api/CLAUDE.md")]);
    assert!(!sent(&world, &mut session, "go").await.contains("Instructions from"));
    assert_eq!(sent(&world, &mut session, "go").await.matches("Instructions from").count(), 2);
}

#[tokio::test]
async fn an_import_from_outside_waits_for_trust() {
    let world = world_with(&[
        ("CLAUDE.md", "@~/mine.md @.env @~/.clauded/endpoint.json"),
        (".claude/settings.json", r#"{"permissions": {"ask": ["Read(.env)"]}}"#),
        ("../home/mine.md", "MINE"),
        (".env", "SECRET"),
    ])
    .await;
    let mut session = world.session().await;
    assert!(!sent(&world, &mut session, "go").await.contains("MINE"));
    let trust = world.claudectl(&["trust", "--json"]).await.json();
    let (project, home) = (world.project.display(), world.home.display());
    let power = format!("instructions: {project}/CLAUDE.md imports {home}/mine.md");
    assert_eq!(trust["powers"], json!([power]));

    let text = sent(&world, &mut session, "go").await;
    assert!(text.contains("MINE") && !text.contains("SECRET"));
    assert!(!text.contains(&world.endpoint().token));
    assert_notices(&session, &["claudectl trust", "rule for Read", "daemon's home"]);
}

#[tokio::test]
async fn each_bad_file_is_named_once_and_the_session_goes_on() {
    let huge = "x".repeat(2 << 20);
    let mut world = world_with(&[
        ("CLAUDE.md", "FINE @loop.md"),
        ("loop.md", "@CLAUDE.md"),
        (".claude/rules/huge.md", &huge),
        (".claude/rules/binary.md", "\0\u{1}"),
        (".claude/settings.json", r#"{"outputStyle": "Pirate"}"#),
    ])
    .await;
    symlink("nowhere", world.project.join("CLAUDE.local.md")).unwrap();
    world.shell("mkfifo .claude/CLAUDE.md");

    let mut session = world.session().await;
    assert!(sent(&world, &mut session, "go").await.contains("FINE"));
    world.restart_daemon().await;
    let mut session = world.attach(&session.id, 0).await;
    session.until_turn_ends().await;
    sent(&world, &mut session, "go").await;
    let causes =
        ["cycle", "larger than", "not text", "not a regular file", "does not exist", "`Pirate`"];
    assert_notices(&session, &causes);
}

#[tokio::test]
async fn a_style_shapes_the_system_prompt_of_an_epoch() {
    let world = world_with(&[
        ("../home/.claude/output-styles/poet.md", "HIDDEN"),
        (".claude/output-styles/poet.md", "RHYME"),
        ("extra.txt", "\u{feff}EXTRA\r\n"),
    ])
    .await;
    let system = async |args: &[&str]| {
        world.claudectl(&[&["-p", "go"], args].concat()).await.success();
        world.model.last_request().system_text()
    };
    let plain = system(&[]).await;
    assert!(plain.contains("standing.\n\n# Doing the work") && !plain.contains("{coding}"));
    let explanatory = system(&["--settings", r#"{"outputStyle": "explanatory"}"#]).await;
    assert!(explanatory.strip_prefix(&plain).unwrap().contains("# Output style: Explanatory"));

    let mut session = world.session().await;
    sent(&world, &mut session, "go").await;
    world.write(".claude/settings.json", r#"{"outputStyle": "poet"}"#);
    sent(&world, &mut session, "go").await;
    assert_eq!(world.model.last_request().system_text(), plain);
    assert_eq!(session.call("instructions/list", json!({})).await["outputStyle"], "poet");

    let poet = system(&["--append-system-prompt-file", "extra.txt"]).await;
    assert!(poet.ends_with("RHYME\n\nEXTRA") && poet.contains("standing.\n\n# Acting with care"));
    assert_eq!(system(&["--system-prompt-file", "extra.txt"]).await, "EXTRA");
    let missing = world.claudectl(&["-p", "go", "--system-prompt-file", "gone.txt"]).await;
    assert!(missing.failure().contains("gone.txt"));
}

#[tokio::test]
async fn a_change_to_a_seen_file_is_told_once_and_leaves_it_stale() {
    let world = world_with(&[("own", "a"), ("theirs", "a"), ("same", "a"), ("gone", "a")]).await;
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    world.model.script(["own", "theirs", "same", "gone"].map(read));
    world.model.script([edit("own", "a", "b")]);
    sent(&world, &mut session, "go").await;
    let theirs = world.write("theirs", "b");
    world.write("same", "a");
    fs::remove_file(world.project.join("gone")).unwrap();

    let list =
        format!("unasked.\n{}/gone (removed)\n{}\n</", world.project.display(), theirs.display());
    assert!(sent(&world, &mut session, "go").await.contains(&list));
    world.model.script([edit("theirs", "b", "c")]);
    assert_eq!(sent(&world, &mut session, "go").await.matches("These files have").count(), 1);
    assert!(world.last_result().text.contains("Read it again"));

    world.write("theirs", "again");
    assert_eq!(sent(&world, &mut session, "go").await.matches("These files have").count(), 2);
    assert_prefix_only_grows(world.model.requests());
}

#[tokio::test]
async fn the_model_is_told_of_additional_directories_when_they_change() {
    let world = World::start().await;
    world.model.respond_with(|_| Reply::says("Done."));
    let library = world.write("../library/file", "").parent().unwrap().canonicalize().unwrap();
    let mut session = world.session().await;
    let named = format!("directories:\n- {}\n", library.display());
    for (directories, told) in
        [(json!([library]), [1, 0]), (json!([library]), [1, 0]), (json!([]), [1, 1])]
    {
        let settings = json!({ "permissions": { "additionalDirectories": directories } });
        crate::hooks::write_settings(&world, &settings);
        session.run("Go.").await.answer();
        let text = world.model.last_request().all_text();
        assert_eq!([&named, "no further working"].map(|part| text.matches(part).count()), told);
    }
}
