//! `claudectl memory`.

use std::fs;

use super::*;
use crate::support::assert_says;

#[tokio::test]
async fn the_models_deletion_can_be_undone_and_the_users_leaves_nothing() {
    let world = World::start().await;
    let body = "zebracrossing ".repeat(2000);
    let note = add(&world, "plans", "Plans", &body).await;
    let delete = json!({ "action": "delete", "name": "plans", "revision": note["revision"] });
    call(&world, &mut world.session().await, delete).await.unwrap();
    assert_eq!(world.claudectl(&["memory", "search", "plans"]).await.success(), "");
    assert!(world.claudectl(&["memory", "ls", "--deleted"]).await.success().contains("plans"));
    world.claudectl(&["memory", "restore", "plans"]).await.success();
    assert_eq!(
        world.claudectl(&["memory", "show", "plans", "--json"]).await.json()["body"],
        body.trim()
    );

    world.claudectl(&["memory", "rm", "plans"]).await.success();
    assert!(world.claudectl(&["memory", "show", "plans"]).await.failure().contains("no note"));
    for file in ["clauded.db", "clauded.db-wal"] {
        let bytes = fs::read(world.state.join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("ebracros"), "{file}");
    }
}

#[tokio::test]
async fn an_edit_that_conflicts_keeps_its_text() {
    let mut world = World::start().await;
    add(&world, "plans", "Plans", "First.").await;
    world.write("theirs/plans.md", markdown("Plans", "Theirs."));
    let meanwhile = format!("{} memory import theirs --overwrite", env!("CARGO_BIN_EXE_claudectl"));
    world.env.insert("TMPDIR".into(), world.home.to_str().unwrap().into());
    world.env.insert("EDITOR".into(), format!("{meanwhile}; echo Mine. >>"));
    let refused = world.claudectl(&["memory", "edit", "plans"]).await;
    assert!(refused.failure().contains("Theirs."), "{refused:?}");

    let kept = refused.stderr.split_whitespace().last().unwrap();
    world.env.insert("EDITOR".into(), "true".into());
    world.claudectl(&["memory", "edit", "plans", "--from", kept]).await.success();
    assert_eq!(
        world.claudectl(&["memory", "show", "plans", "--json"]).await.json()["body"],
        "First.\nMine."
    );
}

#[tokio::test]
async fn an_export_imports_to_the_same_notes() {
    let (source, target) = (World::start().await, World::start().await);
    let mut session = source.session().await;
    for scope in ["project", "user", "team"] {
        call(
            &source,
            &mut session,
            with(save("same", &format!("---\n{scope}: [[x]]")), "scope", scope),
        )
        .await
        .unwrap();
    }
    let [first, second] = [&source, &target].map(|world| format!("{}/out", world.home.display()));
    source.claudectl(&["memory", "export", &first]).await.success();
    assert!(source.claudectl(&["memory", "export", &first]).await.failure().contains("not empty"));
    assert_eq!(target.claudectl(&["memory", "import", &first]).await.success(), "Saved 3 notes.\n");
    assert_eq!(
        target.claudectl(&["memory", "import", &first, "--json"]).await.json()["unchanged"],
        3
    );
    target.claudectl(&["memory", "export", &second]).await.success();
    for file in ["same.md", "user/same.md", "team/same.md"] {
        let [before, after] =
            [&first, &second].map(|dir| fs::read_to_string(format!("{dir}/{file}")).unwrap());
        assert_eq!(before, after);
    }
    fs::write(format!("{first}/same.md"), "Other.").unwrap();
    assert!(
        target.claudectl(&["memory", "import", &first]).await.failure().contains("different note")
    );
    assert!(
        target.claudectl(&["memory", "show", "same"]).await.failure().contains("name the scope")
    );
}

#[tokio::test]
async fn stored_text_never_acts_on_the_terminal() {
    let world = World::start().await;
    add(&world, "odd", "Wipes \x1b[2J it", "Rings \x07 and \u{9b}2J \x1b]0;x\x07").await;
    for args in
        [&["ls"][..], &["ls", "--json"], &["show", "odd", "--history"], &["search", "rings"]]
    {
        let output = world.claudectl(&[&["memory"], args].concat()).await;
        assert!(
            output.success().contains("Wipes")
                && !output.stdout.contains(['\x1b', '\x07', '\u{9b}'])
        );
    }
}

#[tokio::test]
async fn a_sessions_command_may_not_change_notes() {
    let world = World::start().await;
    add(&world, "plans", "Plans", "First.").await;
    let command = format!("{} memory rm plans", env!("CARGO_BIN_EXE_claudectl"));
    let mut session = world.session_with(json!({ "allowedTools": ["Bash"] })).await;
    let result = world.use_tool(&mut session, "Bash", json!({ "command": command })).await;
    assert_says(&result, true, &["use the Memory tool"]);
    let note = world.claudectl(&["memory", "show", "plans", "--json"]).await.json();
    assert_eq!(note["body"], "First.");
}
