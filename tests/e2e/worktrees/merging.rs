//! Seeing a worktree's work, and bringing it home.

use super::*;

#[tokio::test]
async fn the_diff_is_a_patch_of_all_the_work_and_a_merge_keeps_local_changes() {
    let world = repository().await;
    worked_in(&world, "side", "echo new > a.txt; git commit -qam work; printf '\\0\\1' > data")
        .await;
    sh(&world, "touch later; git add .; git commit -qm later; echo mine > web/b.txt");
    let patch = world.claudectl(&["worktree", "diff", "side"]).await;
    std::fs::write(world.home.join("patch"), patch.stdout).unwrap();
    assert_eq!(sh(&world, "git apply --check --numstat ~/patch"), "1\t1\ta.txt\n-\t-\tdata");
    assert_eq!(sh(&world, "git -C .claude/worktrees/side status --porcelain"), "?? data");

    let refused = world.claudectl(&["worktree", "merge", "side"]).await;
    assert!(refused.failure().contains("--commit MESSAGE"));
    let merged = world.claudectl(&["worktree", "merge", "side", "--commit", "rest"]).await;
    assert_eq!(merged.success().trim(), "Merged 2 commits of side into main.");
    assert_eq!(
        sh(&world, "cat a.txt; ls data later; git status --porcelain"),
        "new\ndata\nlater\n M web/b.txt"
    );
    assert_eq!(world.claudectl(&["worktree", "diff", "side"]).await.stdout, "");
    assert_eq!(
        world.claudectl(&["worktree", "prune", "side"]).await.success().trim(),
        "Removed side."
    );
    assert!(
        world
            .claudectl(&["worktree", "diff", "side"])
            .await
            .failure()
            .contains("no worktree `side`")
    );
}

#[tokio::test]
async fn a_merge_that_can_not_be_made_changes_nothing_and_says_what_to_do() {
    let world = repository().await;
    worked_in(&world, "side", "echo theirs | tee a.txt x.env; git add -f .; git commit -qm work")
        .await;
    let state = || sh(&world, "git rev-parse HEAD; git status; git stash list; cat a.txt x.env");
    let check = async |advice: &str| {
        let before = state();
        let refused = world.claudectl(&["worktree", "merge", "side"]).await;
        assert!(refused.failure().contains(advice), "{}", refused.stderr);
        assert_eq!(state(), before);
    };
    sh(&world, "git config merge.autoStash true; echo secret > x.env");
    check("x.env").await;
    sh(&world, "echo ours > a.txt");
    check("a.txt").await;
    sh(&world, "git commit -qam ours");
    check("it conflicts with main in a.txt. Run `git merge main` in").await;
    sh(&world, "cd .claude/worktrees/side; ! git merge main");
    check("conflicts to resolve").await;

    sh(&world, "rm x.env; cd .claude/worktrees/side; echo both > a.txt; git commit -qam resolved");
    world.claudectl(&["worktree", "merge", "side"]).await.success();
    assert_eq!(world.read("a.txt"), "both\n");
}

#[tokio::test]
async fn the_hooks_of_a_merge_get_the_users_variables_without_the_providers_key() {
    let world = repository().await;
    worked_in(&world, "side", "echo new > a.txt").await;
    world.write_program(".git/hooks/pre-commit", "env > ~/seen").await;
    let mut merge = world.claudectl_command(&["worktree", "merge", "side", "--commit", "work"]);
    merge.env("SIGNING_TOKEN", "mine").env("COPY", API_KEY);
    Process::spawn(&mut merge).finish().await.success();
    let seen = std::fs::read_to_string(world.home.join("seen")).unwrap();
    assert!(seen.contains("SIGNING_TOKEN=mine") && !seen.contains(API_KEY), "{seen}");
}
