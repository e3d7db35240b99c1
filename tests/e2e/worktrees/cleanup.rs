//! Only an untouched worktree is ever removed.

use super::*;

#[tokio::test]
async fn prune_removes_what_is_untouched_and_says_why_it_keeps_the_rest() {
    let mut world = repository().await;
    let commit = "echo new > a.txt; git commit -qam work";
    let cases = [
        ("committed", commit.to_owned(), "1 unmerged commit"),
        ("deleted", format!("git checkout -q --detach; {commit}; rm -r $PWD"), "1 unmerged commit"),
        ("detached", format!("git checkout -q --detach; {commit}"), "1 unmerged commit"),
        ("dirty", "echo new > a.txt".into(), "uncommitted changes (a.txt)"),
        ("ignored", "mkdir build; touch build/out".into(), "new ignored files (build/)"),
        (
            "left",
            format!("git checkout -q --detach; {commit}; git checkout -q -"),
            "1 unmerged commit",
        ),
        ("locked", "git worktree lock .".into(), "locked"),
        (
            "masked",
            "git update-index --assume-unchanged a.txt; echo new > a.txt".into(),
            "not to check",
        ),
        ("untracked", "touch x y".into(), "untracked files (x and 1 more)"),
    ];
    for (name, script, _) in &cases {
        worked_in(&world, name, script).await;
    }
    worked_in(&world, "untouched", "touch x").await;
    sh(&world, "rm .claude/worktrees/untouched/x; echo mine > a.txt");
    let used = session_in(&world, "used").await;
    for session in world.claudectl(&["ls", "--json"]).await.json().as_array().unwrap() {
        if session["status"] == "closed" && session["cwd"] != json!(tree(&world, "untouched")) {
            world.claudectl(&["rm", session["sessionId"].as_str().unwrap()]).await.success();
        }
    }
    world.restart_daemon().await;

    let listed = world.claudectl(&["worktree", "ls"]).await;
    assert_eq!(listed.success().lines().filter(|line| line.ends_with(" untouched")).count(), 1);
    let pruned = world.claudectl(&["worktree", "prune"]).await;
    let lines: Vec<_> = pruned.success().lines().collect();
    let in_use = format!("Kept used: in use by session {}.", &used.id[..8]);
    assert!(lines.contains(&"Removed untouched.") && lines.contains(&&*in_use), "{lines:#?}");
    for (name, _, reason) in cases {
        let is_it =
            |line: &&str| line.starts_with(&format!("Kept {name}: ")) && line.contains(reason);
        assert!(lines.iter().any(is_it), "{name}: {lines:#?}");
        assert_eq!(tree(&world, name).exists(), name != "deleted");
    }
    assert!(!tree(&world, "untouched").exists());
    assert_eq!(
        sh(&world, "git status --porcelain; git log --format=%s; cat a.txt"),
        " M a.txt\nfirst\nmine"
    );
}

#[tokio::test]
async fn included_files_are_copied_and_keep_a_worktree_only_once_they_change() {
    let world = repository().await;
    world.write(".worktreeinclude", "\u{feff}*.env\r\n# not ignored:\r\nloose.txt\rbuild/\r\n");
    for name in ["x.env", "web/y.env", "build/deep/z", "loose.txt", "other.local.txt"] {
        world.write(name, "value");
    }
    sh(&world, "ln -s ~/.gitconfig link.env");
    worked_in(&world, "changed", "echo more >> build/deep/z").await;
    let copied = sh(&world, "cd .claude/worktrees/changed; git ls-files --others");
    assert_eq!(copied, "build/deep/z\nweb/y.env\nx.env");
    worked_in(&world, "same", "test -f x.env; test ! -e .claude").await;
    assert!(!tree(&world, "same").exists());
}

#[tokio::test]
async fn a_worktree_whose_making_a_crash_cut_short_is_known_and_is_finished() {
    let mut world = repository().await;
    // This git stops for good where it would check the files out.
    let stall = "if [ \"$1\" = reset ] && mkdir ~/stalled; then exec sleep 600; fi\nPATH=${PATH#*:} exec git \"$@\"";
    let wrapper = world.write_program("build/git", stall).await;
    let mut env = world.env.clone();
    env.insert("PATH".into(), format!("{}:{}", wrapper.parent().unwrap().display(), env["PATH"]));
    let mut client = world.connect().await;
    client
        .send("session/create", json!({ "cwd": world.project, "env": env, "worktree": "cut" }))
        .await;
    wait_until("git to stall", async || world.home.join("stalled").exists()).await;
    world.crash_and_restart().await;

    assert_eq!(world.claudectl(&["worktree", "ls", "--json"]).await.json()[0]["name"], "cut");
    let mut session = session_in(&world, "cut").await;
    assert!(tree(&world, "cut").join("web/b.txt").exists());
    session.call("session/close", json!({})).await;
    assert!(!tree(&world, "cut").exists());
}

#[tokio::test]
async fn a_worktree_that_was_deleted_by_hand_comes_back_with_its_commits() {
    let world = repository().await;
    worked_in(&world, "side", "touch new; git add .; git commit -qm work; rm -r $PWD").await;
    session_in(&world, "side").await;
    assert!(tree(&world, "side").join("new").exists());
}

#[tokio::test]
async fn a_masked_change_at_the_end_of_a_long_index_keeps_its_worktree() {
    let world = repository().await;
    let deep = format!("{}/", "d".repeat(200)).repeat(4);
    sh(&world, &format!("mkdir -p {deep}; (cd {deep}; touch $(seq 1500)); git add ."));
    sh(&world, "git commit -qm many; test $(git ls-files | wc -c) -gt 1100000");
    let mask = "git update-index --assume-unchanged web/b.txt; echo new > web/b.txt";
    worked_in(&world, "masked", mask).await;
    let pruned = world.claudectl(&["worktree", "prune"]).await;
    assert!(pruned.success().contains("not to check (web/b.txt)"), "{}", pruned.stdout);
}

#[tokio::test]
async fn a_filter_at_the_end_of_a_long_config_does_not_run() {
    let world = repository().await;
    let padding = format!("[padding]\nkey{} = 1\n", "x".repeat(1000)).repeat(1100);
    let filter = "[filter \"late\"]\nclean = \"touch ~/ran; cat\"\nsmudge = \"touch ~/ran; cat\"\n";
    world.write(".git/config", format!("{}{padding}{filter}", world.read(".git/config")));
    world.write(".git/info/attributes", "* filter=late\n");
    world.write("a.txt", "new\n");
    for params in [json!({}), json!({ "worktree": "side" })] {
        world.model.script([Reply::says("Hello.")]);
        world.session_with(params).await.run("go").await.answer();
        assert!(!world.home.join("ran").exists());
    }
    sh(&world, "git diff; test -e ~/ran");
}

#[tokio::test]
async fn work_that_was_there_already_or_that_only_a_detached_head_holds_is_kept() {
    let world = repository().await;
    for (name, start) in [
        ("theirs", "git checkout -qb worktree-theirs"),
        ("apart", "git checkout -q --orphan worktree-apart"),
    ] {
        let path = tree(&world, name);
        let add = format!("git worktree add -q --detach {0}; cd {0}", path.display());
        sh(&world, &format!("{add}; {start}; git commit -q --allow-empty -m {name}"));
        let mut session = world.session_with(json!({ "cwd": path, "worktree": name })).await;
        session.call("session/close", json!({})).await;
        assert!(path.exists(), "{name}");
    }

    let mut session = session_in(&world, "tried").await;
    sh(&world, "git -C .claude/worktrees/tried commit -q --allow-empty -m tried");
    sh(&world, "git checkout -q --detach worktree-tried");
    session.call("session/close", json!({})).await;
    sh(&world, "git checkout -q main");
    assert_has(&sh(&world, "git log --branches --format=%s"), &["theirs", "apart", "tried"]);
    assert_eq!(ctl(&world, &["worktree", "ls"]).await.matches("unmerged commit").count(), 3);
}

#[tokio::test]
async fn a_filter_that_only_a_worktrees_branch_brings_in_does_not_run() {
    let world = repository().await;
    world.write(
        ".git/more",
        "[filter \"own\"]\nclean = \"touch ~/ran; cat\"\nsmudge = \"touch ~/ran; cat\"\n",
    );
    sh(&world, "git config 'includeIf.onbranch:worktree-*.path' more");
    world.write(".git/info/attributes", "* filter=own\n");
    worked_in(&world, "side", "echo two > a.txt").await;
    ctl(&world, &["worktree", "diff", "side"]).await;
    assert!(!world.home.join("ran").exists());
    sh(&world, "git -C .claude/worktrees/side diff; test -e ~/ran");
}
