//! What a sandboxed command can do to files, and what it leaves behind.

use std::os::unix::fs::MetadataExt;

use super::sandbox::Sandboxed;
use super::*;

impl Sandboxed {
    fn named(&self, names: &[&str]) -> Vec<PathBuf> {
        names.iter().map(|name| self.session.path(name)).collect()
    }

    fn listing(&self, directory: &str) -> Vec<String> {
        let entries = self.session.path(directory).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

#[tokio::test]
async fn only_writable_paths_and_the_temporary_folder_take_writes() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    sandbox.session.put("kept/inner/file", "old");
    sandbox.paths.unwritable = sandbox.named(&["kept", "../home/other"]);
    sandbox.paths.writable.extend(sandbox.named(&["kept/inner", "planted"]));
    sandbox.bash("echo a > file; echo b > $TMPDIR/file; ln -s ~ planted").await;
    assert_eq!(sandbox.bash("cat file $TMPDIR/file").await, "a\nb\n");
    for command in
        ["touch ~/file", "touch planted/file", "echo new > kept/inner/file", "mv kept other"]
    {
        assert_has(&sandbox.fails(command).await, "It ran in the sandbox");
    }
    sandbox.fails("ln kept/inner/file link").await;
    assert_eq!(sandbox.session.bytes("kept/inner/file"), b"old");
    assert!(!sandbox.fails("cat missing").await.contains("sandbox"));
}

#[tokio::test]
async fn unreadable_paths_and_the_daemons_home_are_hidden() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    for name in ["app/.env", "keys/private", "keys/public/private", "../home/.clauded/token"] {
        sandbox.session.put(name, "SECRET");
    }
    sandbox.session.put("keys/public/key", "public\n");
    sandbox.session.put("../home/.clauded/sessions/first/result", "own\n");
    sandbox.session.put("../home/.clauded/sessions/second/result", "SECRET");
    sandbox.paths.unreadable = sandbox.named(&["app/.env", "keys", "keys/public/private", "none"]);
    sandbox.paths.readable = sandbox.named(&["keys/public"]);
    sandbox.paths.readable.push(sandbox.session.context.daemon_home.join("token"));
    sandbox.paths.writable.push(sandbox.session.context.daemon_home.parent().unwrap().into());

    assert_eq!(sandbox.bash("grep -rhs . . ~ /proc/1/root/$HOME | sort -u").await, "own\npublic\n");
    for command in [
        "mv app moved",
        "rm app/.env",
        "touch keys/new",
        "mv ~/.clauded ~/moved",
        "touch ~/.clauded/sessions/first/result",
    ] {
        sandbox.fails(command).await;
    }
    assert_eq!(sandbox.bash("touch keys/public/new app/new").await, "[No output.]");
}

#[tokio::test]
async fn a_protected_path_that_is_missing_cannot_be_made_and_leaves_no_trace() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    sandbox.paths.unwritable =
        sandbox.named(&[".claude", ".mcp.json", ".git/hooks", "deep/er/secret"]);
    for command in [
        "mkdir -p .claude && touch .claude/settings.json",
        "rm -rf .mcp.json; echo {} > .mcp.json",
        "mkdir -p .git/hooks",
        "mv deep other",
        "mkdir -p deep/er; echo x > deep/er/secret",
    ] {
        sandbox.fails(command).await;
        assert_eq!(sandbox.listing(""), [""; 0], "{command}");
    }
    sandbox.bash("chmod 777 .claude; touch .claude/settings.json; touch deep/file").await;
    assert_eq!(sandbox.listing(""), ["deep"]);
    assert_eq!(sandbox.listing("deep"), ["file"]);
    let mode = |name| sandbox.session.path(name).metadata().unwrap().mode();
    assert_eq!(mode("deep"), mode(""));
}

#[tokio::test]
async fn protection_lasts_until_the_last_command_ends_and_spares_the_users_files() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    sandbox.paths.unwritable = sandbox.named(&[".claude", ".mcp.json"]);
    let first = sandbox.start("sleep 300").await;
    let second = sandbox.start("until [ -e go ]; do sleep 0.01; done; echo {} > .mcp.json").await;
    first.stop().await;
    sandbox.session.put(".claude/settings.json", "{}");
    sandbox.session.put("go", "");
    assert_has(&second.end().await.summary, "exit code 1");
    assert_eq!(sandbox.listing(""), [".claude", "go"]);
    assert_eq!(sandbox.session.bytes(".claude/settings.json"), b"{}");

    let attempts = (0..24).map(|_| sandbox.fails("rmdir .mcp.json; echo {} > .mcp.json"));
    futures_util::future::join_all(attempts).await;
    assert_eq!(sandbox.listing(""), [".claude", "go"]);
}

#[tokio::test]
async fn git_can_commit_but_its_hooks_and_config_stay() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    sandbox.session.bash("git init -q; rm -r .git/hooks; echo gitdir: elsewhere > linked").await;
    sandbox.paths.unwritable =
        sandbox.named(&[".claude", ".git/hooks", ".git/config", ".git/commondir", "linked/hooks"]);
    let commit = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm first";
    assert_eq!(sandbox.bash(&format!("{commit}; git status -s; git ls-files")).await, "linked\n");
    for command in ["touch .git/hooks/pre-commit", "git config a.b c", "mv .git old", "rm linked"] {
        sandbox.fails(command).await;
    }
    assert_has(&sandbox.bash("echo .. > .git/commondir").await, "it is a protected path");
    assert!(!sandbox.listing(".git").iter().any(|name| name == "commondir" || name == "hooks"));
}

#[tokio::test]
async fn a_swapped_link_is_put_back() {
    let Some(mut sandbox) = Sandboxed::new().await else { return };
    sandbox.session.put("shared/settings.json", "old");
    sandbox.session.link(".claude", "shared");
    sandbox.paths.unwritable = sandbox.named(&["shared"]);
    sandbox.fails("echo new > .claude/settings.json").await;
    let swap = "rm .claude; mkdir .claude; echo new > .claude/settings.json";
    assert_has(&sandbox.bash(swap).await, "was put back");
    assert_eq!(sandbox.session.bytes(".claude/settings.json"), b"old");
    assert_eq!(sandbox.listing(""), [".claude", "shared"]);
}

#[tokio::test]
async fn a_planted_bare_repository_is_moved_aside() {
    let Some(sandbox) = Sandboxed::new().await else { return };
    assert_eq!(sandbox.bash("mkdir config hooks").await, "[No output.]");
    let plant = "mkdir objects refs; echo 'ref: refs/heads/main' > HEAD";
    assert_has(&sandbox.bash(plant).await, "git would take it for part of a repository");
    assert_eq!(sandbox.listing(""), ["config", "hooks"]);
    assert_eq!(sandbox.listing("../home/.clauded/sessions/first/set-aside").len(), 3);

    let job = sandbox.start(&format!("{plant}; touch hooks/up; sleep 300")).await;
    sandbox.until_exists("hooks/up").await;
    until("the markers to go", || sandbox.listing("") == ["config", "hooks"]).await;
    assert_has(&job.stop().await.summary, "The sandbox moved");

    sandbox.session.put("HEAD", "the user's own");
    sandbox.bash("true").await;
    assert_eq!(sandbox.listing(""), ["HEAD", "config", "hooks"]);
}
