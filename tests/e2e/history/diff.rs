//! `claudectl diff`.

use super::*;
use crate::chat::terminal::Terminal;

async fn git(world: &World, args: &[&str], input: &str) {
    let mut command = tokio::process::Command::new("git");
    command.args(args).current_dir(&world.project).env_clear().envs(&world.env);
    let mut process = Process::spawn(command.env("GIT_CONFIG_NOSYSTEM", "1"));
    process.write(input).await;
    process.finish().await.success();
}

#[tokio::test]
async fn a_piped_diff_is_a_patch_that_git_applies_byte_for_byte() {
    let world = World::start().await;
    git(&world, &["init", "-q"], "").await;
    let edited = [
        ("plain.txt", "keep\nold\n"),
        ("windows.txt", "\u{feff}keep\r\nold\r\n"),
        ("no end.txt", "a\rb\n\told"),
        ("日本 \"q\".txt", "old\n"),
    ];
    let mut calls = Vec::new();
    for (name, content) in edited {
        world.write(&format!("app/{name}"), content);
        calls.extend([read(name), edit(name, "old", "new")]);
    }
    world.write("app/gone.txt", "old\n");
    let long = "a line of some length\n".repeat(5000);
    calls.extend([read("gone.txt"), edit("gone.txt", "old", "new"), bash("rm gone.txt")]);
    calls.extend([write("deep/long.txt", &long), write("empty", "")]);
    let params = json!({ "cwd": world.project.join("app"), "permissionMode": "bypassPermissions" });
    let mut session = world.session_with(params).await;
    work(&world, &mut session, "go", calls).await;

    let patch = ctl(&world, &["diff", &session.id]).await;
    assert_has(
        &patch,
        &["--- a/app/plain.txt\n+++ b/app/plain.txt\n@@ -1,2 +1,2 @@\n keep\n-old\n+new\n"],
    );
    git(&world, &["apply", "--reverse"], &patch).await;
    for (name, content) in edited.into_iter().chain([("gone.txt", "old\n")]) {
        assert_eq!(world.read(&format!("app/{name}")), content);
    }
    assert!(!world.project.join("app/empty").exists());
    assert_eq!(ctl(&world, &["diff", &session.id]).await, "");

    git(&world, &["apply"], &patch).await;
    assert_eq!(world.read("app/deep/long.txt"), long);
    assert_eq!(ctl(&world, &["diff", &session.id]).await, patch);
}

#[tokio::test]
async fn a_patch_says_what_it_lacks_and_a_terminal_shows_all_in_colour() {
    let world = World::start().await;
    world.write("latin.txt", b"caf\xe9 old\n");
    let outside = world.home.join("outside.txt");
    let mut session = trusted_session(&world).await;
    let calls = [
        read("latin.txt"),
        edit("latin.txt", "old", "new"),
        write(outside.to_str().unwrap(), "x\n"),
    ];
    work(&world, &mut session, "one", calls).await;
    let second = work(&world, &mut session, "two", [write("b.txt", "\x1b]0;title\x07\n")]).await;

    let piped = world.claudectl(&["diff", &session.id]).await;
    assert_has(piped.failure(), &["latin.txt: it is not UTF-8", "it is outside", "lacks 2 files"]);
    assert_eq!(ctl(&world, &["diff", &session.id, "--after", &second]).await, piped.stdout);

    let mut terminal = Terminal::run(&world, &["diff", &session.id], 80);
    assert!(terminal.exit().await.success());
    assert_has(&terminal.text(), &["+café new", "~/outside.txt  created", r"+\u{1b}]0;title\u{7}"]);
    assert_has(&String::from_utf8_lossy(&terminal.written), &["\x1b[38;5;2m+café new"]);
    assert!(!terminal.written.contains(&0x07));
}
