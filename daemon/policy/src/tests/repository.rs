//! git is read-only only where the repository can't make it run a program.

use super::*;

fn status(change: impl FnOnce(&mut World)) -> &'static str {
    let mut world = World::new();
    change(&mut world);
    outcome(&world.bash("cd src && git status"))
}

#[test]
fn a_setting_that_names_a_program_makes_git_ask() {
    for config in [
        "[core]\nfsmonitor = ./x",
        "[CORE]\n\tFsMonitor=./x",
        "[core] fsmonitor = ./x",
        "[core]\nfsmon\\\nitor = ./x",
        "[filter \"a.b\"]\nclean = ./x",
        "[diff.x]\ntextconv = ./x",
        "[diff]\nexternal = ./x",
        "[gpg \"ssh\"]\nprogram = ./x",
        "[remote \"origin\"]\npromisor",
        "[core]\nworktree = /etc",
        "[include]\npath = config",
    ] {
        assert_eq!(status(|world| world.file(".git/config", config)), "ask", "{config}");
    }
    let usual =
        "[core]\nhooksPath = .husky/_\nfsmonitor = false\n[branch \"main\"]\nremote = origin";
    assert_eq!(status(|world| world.file(".git/config", usual)), "confined");
}

#[test]
fn every_place_that_git_takes_settings_from_is_checked() {
    const RUNS: &str = "[core]\nfsmonitor = ./x\n";
    assert_eq!(status(|world| world.file(".git/config.worktree", RUNS)), "ask");
    assert_eq!(status(|world| world.file(".git/modules/lib/config", RUNS)), "ask");
    assert_eq!(status(|world| world.file(".git/hooks/post-index-change", "")), "ask");
    let included = |world: &mut World| {
        world.file(".git/config", "[includeIf \"onbranch:x\"]\npath = ../docs/more");
        world.file("docs/more", RUNS);
    };
    assert_eq!(status(included), "ask");
    let bare = |world: &mut World| {
        world.file("src/HEAD", "ref: refs/heads/main");
        world.file("src/objects/x", "");
    };
    assert_eq!(status(bare), "ask");
}
