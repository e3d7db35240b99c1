//! Files that a prompt names with `@`.

use super::*;

#[tokio::test]
async fn mentions_attach_what_read_would_show() {
    let world = world_with(&[
        ("a.txt", "alpha\n"),
        ("my notes.txt", "one\ntwo\nthree\nfour\n"),
        ("api/CLAUDE.md", "NESTED"),
        ("api/b.txt", "beta\n"),
        ("code.txt", "HIDDEN"),
    ])
    .await;
    let mut session = world.session_with(json!({ "permissionMode": "acceptEdits" })).await;
    world.model.script([edit("a.txt", "alpha", "omega")]);
    let prompt = "See @a.txt, @a.txt (@\"my notes.txt\"#L2-3), @api/ and @api/b.txt. \
                  Not `@code.txt`, me@code.txt or @nobody.";
    let text = sent(&world, &mut session, prompt).await;
    let first = world.model.requests()[0].all_text();
    let order = ["NESTED", "1\talpha", "2\ttwo\n3\tthree\n[", "CLAUDE.md\nb.txt", "1\tbeta"];
    assert_once_in_order(&first, &order);
    assert!(!text.contains("HIDDEN"));
    assert_eq!(world.read("a.txt"), "omega\n");

    let text = sent(&world, &mut session, "Again @a.txt @api/b.txt").await;
    assert_eq!(text.matches("1\tbeta").count(), 1);
    assert!(world.model.last_request().last_user_text().contains("1\tomega"));
    assert_notices(&session, &[]);
    assert_prefix_only_grows(world.model.requests());
}

#[tokio::test]
async fn mentions_obey_the_policy_and_their_bounds() {
    let large = format!("{}\n", "x".repeat(99)).repeat(700);
    let world =
        world_with(&[("keys/.env", "SECRET"), ("../home/diary", "SECRET"), ("bin", "\0a")]).await;
    symlink("../home/diary", world.project.join("link")).unwrap();
    let mut session = world.session_with(json!({ "disallowedTools": ["Read(.env)"] })).await;
    let prompt = "@keys/.env @link @~/.clauded/endpoint.json @bin @keys";
    let text = sent(&world, &mut session, prompt).await;
    assert!(!text.contains("SECRET") && !text.contains(&world.endpoint().token));
    assert!(text.contains("[The directory is empty.]"));
    assert_notices(&session, &["deny rule", "outside the project", "daemon's own", "binary"]);

    let mut session = world.session().await;
    let names = (0..25).map(|n| {
        world.write(&format!("f{n}"), if n < 3 { &large } else { "small" });
        format!("@f{n} ")
    });
    let text = sent(&world, &mut session, &names.collect::<String>()).await;
    assert_eq!(text.matches("was read for you").count(), 19);
    assert_notices(&session, &["@f2 is not attached", "@f20 is not attached"]);
}
