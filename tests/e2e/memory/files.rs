//! Note files that exist already, and those of agent types.

use std::fs;

use super::*;

fn write(path: &std::path::Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[tokio::test]
async fn existing_files_are_read_in_place_and_never_written() {
    let world = World::start().await;
    let slug = world.project.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let folder = world.home.join(".claude/projects").join(slug).join("memory");
    let tabs = "\u{feff}---\r\nname: Tabs\r\ndescription: Indent with tabs\r\ntype: feedback\r\n---\r\nAlways.\r\n";
    write(&folder.join("tabs.md"), tabs);
    write(&folder.join("MEMORY.md"), "# Index\n- [Tabs](tabs.md) - indent\n- CI takes an hour\n");
    write(&folder.join("team/oncall.md"), &markdown("The rota", "See the wiki."));
    write(&folder.join("broken.md"), "---\ntype: user\n");

    let mut session = world.session().await;
    world.model.script([Reply::says("Done.")]);
    let turn = session.run("Should I indent this with tabs?").await;
    let told = remembered(&turn);
    for line in [
        "- tabs (feedback; project scope): Indent with tabs\n",
        "- oncall (project; team scope)",
        "CI takes",
    ] {
        assert!(told[0].contains(line), "{told:?}");
    }
    assert!(told[1].contains("Always.") && !told[0].contains("tabs.md"));
    assert!(turn.of_type("notice")[0]["text"].as_str().unwrap().contains("broken.md"));

    call(&world, &mut session, with(save("tabs", "Never."), "revision", revision_in(&told[1])))
        .await
        .unwrap();
    let found = world.claudectl(&["memory", "search", "tabs", "--json"]).await.json();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["body"]), (1, &json!("Never.")));
    assert!(world.claudectl(&["memory", "rm", "tabs"]).await.stderr.contains("counts again"));
    assert!(world.claudectl(&["memory", "rm", "tabs"]).await.failure().contains("only reads"));
    assert_eq!(fs::read_to_string(folder.join("tabs.md")).unwrap(), tabs);
}

#[tokio::test]
async fn only_the_user_can_move_the_folder() {
    let world = World::start().await;
    write(&world.home.join("notes/moved.md"), "Found here.");
    let setting = r#"{"autoMemoryDirectory": "~/notes"}"#;
    world.write(".claude/settings.json", setting);
    world.claudectl(&["trust"]).await.success();
    assert_eq!(index_in(&world, &world.project).await, "");
    write(&world.home.join(".claude/settings.json"), setting);
    assert!(index_in(&world, &world.project).await.contains("Found here."));
}

#[tokio::test]
async fn a_note_that_git_shares_is_an_edit() {
    let world = World::start().await;
    let mut session = world.session().await;
    let input = |scope| with(with(save("style", "Be kind."), "agent", "reviewer"), "scope", scope);
    call(&world, &mut session, input("agent-local")).await.unwrap();
    let file = world.project.join(".claude/agent-memory/reviewer/style.md");
    for decision in ["deny", "allow"] {
        assert!(!file.exists());
        world.script_call("Memory", input("agent-project"));
        session.prompt("Go").await;
        assert!(session.answer_next(decision).await.to_string().contains("+Be kind."));
        session.until_turn_ends().await.answer();
    }
    assert!(fs::read_to_string(&file).unwrap().ends_with("\nBe kind.\n"));

    write(&world.home.join("private.md"), "Not for the model.");
    std::os::unix::fs::symlink(world.home.join("private.md"), file.with_file_name("link.md"))
        .unwrap();
    let listed = world.claudectl(&["memory", "ls", "--agent", "reviewer", "--json"]).await;
    assert_eq!(listed.json().as_array().unwrap().len(), 2);
    assert!(listed.stderr.contains("outside the project"));
    assert_eq!(index_in(&world, &world.project).await, "");
}

#[tokio::test]
async fn a_snapshot_fills_an_empty_memory_and_a_newer_one_is_offered() {
    let world = World::start().await;
    let folder = world.project.join(".claude/agent-memory-snapshots/reviewer");
    let publish = |year: u32, name: &str| {
        let _ = fs::remove_dir_all(&folder);
        write(
            &folder.join("snapshot.json"),
            &format!(r#"{{"updatedAt": "{year}-01-01T00:00:00Z"}}"#),
        );
        write(&folder.join(format!("{name}.md")), "Text.");
    };
    let list = async || {
        let listed = world.claudectl(&["memory", "ls", "--agent", "reviewer", "--json"]).await;
        let names: Value =
            listed.json().as_array().unwrap().iter().map(|note| note["name"].clone()).collect();
        (names, listed.stderr.contains("memory snapshot reviewer"))
    };
    publish(2025, "first");
    assert_eq!(list().await, (json!([]), true));
    world.claudectl(&["trust"]).await.success();
    assert_eq!(list().await, (json!(["first"]), false));
    publish(2026, "second");
    assert_eq!(list().await, (json!(["first"]), true));
    world.claudectl(&["memory", "snapshot", "reviewer", "--yes"]).await.success();
    assert_eq!(list().await, (json!(["second"]), false));
}
