//! Routines that run for changed files.

use super::*;

fn last_payload(world: &World) -> String {
    let text = world.model.last_request().all_text();
    text.split("<payload>\n").nth(1).unwrap().split("\n</payload>").next().unwrap().to_owned()
}

#[tokio::test]
async fn changes_start_a_run_also_in_new_folders_and_while_the_daemon_is_down() {
    let mut world = world_at(START).await;
    for (path, text) in [(".git/HEAD", ""), (".gitignore", "target\n*.log"), ("src/old.rs", "")] {
        world.write(path, text);
    }
    add(&world, json!({ "watch": ["**/*.rs", "out/build.log"] }), json!({})).await;
    for path in ["target/made.rs", "src/notes.md", "src/deep/new.rs"] {
        world.write(path, "1");
    }
    until_runs(&world, "it", 1).await;
    assert_eq!(last_payload(&world), "added: src/deep/new.rs");
    world.write("src/deep/new.rs", "22");
    until_runs(&world, "it", 2).await;
    assert_eq!(last_payload(&world), "changed: src/deep/new.rs");
    world.write("out/build.log", "1");
    until_runs(&world, "it", 3).await;
    assert_eq!(last_payload(&world), "added: out/build.log");

    world.kill_daemon().await;
    std::fs::remove_file(world.project.join("src/old.rs")).unwrap();
    world.write("lib.rs", "");
    world.start_daemon().await;
    assert_eq!(of_runs(&until_runs(&world, "it", 4).await, "cause"), ["files"; 4]);
    assert_eq!(last_payload(&world), "added: lib.rs\nremoved: src/old.rs");
}

#[tokio::test]
async fn a_runs_own_edit_starts_nothing_and_the_users_meanwhile_is_not_lost() {
    let world = world_at(START).await;
    let (gate, write) = (Gate::new(), json!({ "file_path": "docs/own.md", "content": "x" }));
    world.model.script([Reply::calls("Write", write), Reply::new().hold(&gate).text("Done.")]);
    add(
        &world,
        json!({ "watch": ["docs/"] }),
        json!({ "newSession": { "permissionMode": "acceptEdits" } }),
    )
    .await;
    world.write("docs/first.md", "");
    gate.reached().await;
    world.write("docs/meanwhile.md", "");
    gate.release();
    until_runs(&world, "it", 2).await;
    assert_eq!(last_payload(&world), "added: docs/meanwhile.md");
}

#[tokio::test]
async fn one_that_keeps_setting_itself_off_pauses() {
    let world = world_at(START).await;
    world.model.respond_with(|request| match request.tool_results().is_empty() {
        true => Reply::calls("Bash", json!({ "command": "echo more >> notes.txt" })),
        false => Reply::says("Done."),
    });
    add(
        &world,
        json!({ "watch": ["*.txt"] }),
        json!({ "newSession": { "allowedTools": ["Bash"] } }),
    )
    .await;
    world.write("notes.txt", "");
    let found = until(&world, "it", |found| found["schedule"]["status"] == "paused").await;
    assert_has(found["schedule"]["pausedBecause"].as_str().unwrap(), &["setting itself off"]);
}

#[tokio::test]
async fn only_what_git_ignores_is_left_out_and_a_link_is_watched_through() {
    let world = world_at(START).await;
    for (path, text) in [
        (".git/HEAD", ""),
        (".ignore", "hidden.rs"),
        ("../home/.config/git/ignore", "*.swp"),
        ("../shared/real.yml", ""),
        ("src/old.rs", ""),
    ] {
        world.write(path, text);
    }
    world.shell("ln -s ../shared/real.yml link.yml");
    add(&world, json!({ "watch": ["src", "link.yml"] }), json!({})).await;
    world.write("src/.old.rs.swp", "1");
    world.write("src/hidden.rs", "1");
    until_runs(&world, "it", 1).await;
    assert_eq!(last_payload(&world), "added: src/hidden.rs");
    world.write("../shared/real.yml", "1");
    until_runs(&world, "it", 2).await;
    assert_eq!(last_payload(&world), "changed: link.yml");
}
