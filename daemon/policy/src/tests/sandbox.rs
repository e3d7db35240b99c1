//! The paths that a sandbox gets.

use super::*;

fn holds(paths: &[PathBuf], path: &str) -> bool {
    paths.contains(&Path::new(PROJECT).join(path))
}

#[test]
fn rules_and_settings_become_paths() {
    let sandbox = SandboxPolicy {
        allow_write: vec!["/var/cache/**".into()],
        deny_write: vec![format!("{PROJECT}/*.toml").into()],
        deny_read: vec!["/home/u/notes".into()],
        allow_read: vec!["/home/u/notes/*.md".into()],
        ..SandboxPolicy::default()
    };
    let world = World { sandbox: Some(sandbox), ..World::new() }
        .with(
            RuleKind::Allow,
            &[
                "Edit(~/lib/**)",
                "Edit(links/notes/**)",
                "Edit(//etc/*.conf)",
                "Edit(~/other/.git/**)",
            ],
        )
        .with(RuleKind::Ask, &["Edit(/generated/**)"])
        .with(RuleKind::Deny, &["Read(*.pem)", "Read(~/.ssh/**)"]);
    let paths = world.with_policy(|policy| policy.sandbox_paths());
    assert_eq!(paths.writable, ["/home/u/lib", PROJECT, "/var/cache"].map(PathBuf::from));
    assert_eq!(
        paths.unreadable,
        ["/home/u/.ssh", "/home/u/notes", "/home/u/shop/secrets/key.pem"].map(PathBuf::from)
    );
    assert_eq!(paths.readable, [PathBuf::from("/home/u/notes/todo.md")]);
    for path in [
        "Cargo.toml",
        "generated",
        "conf/team.json",
        ".claude",
        ".git/hooks",
        ".git/config",
        "/home/u/lib/.git",
    ] {
        assert!(holds(&paths.unwritable, path), "{path}");
    }
    assert!(!holds(&paths.unwritable, ".git"));
}

#[test]
fn a_linked_worktree_can_commit_only_to_a_repository_that_knows_it() {
    let mut world = World::new();
    world.file(".git", "gitdir: /srv/main/.git/worktrees/shop\n");
    world.file("/srv/main/.git/worktrees/shop/commondir", "../..\n");
    world.file("/srv/main/.git/worktrees/shop/HEAD", "");
    assert!(!holds(&world.with_policy(|policy| policy.sandbox_paths()).writable, "/srv/main/.git"));

    world.file("/srv/main/.git/worktrees/shop/gitdir", format!("{PROJECT}/.git\n"));
    let paths = world.with_policy(|policy| policy.sandbox_paths());
    assert!(holds(&paths.writable, "/srv/main/.git"));
    for path in [
        ".git",
        "/srv/main/.git/config",
        "/srv/main/.git/hooks",
        "/srv/main/.git/worktrees/shop/commondir",
    ] {
        assert!(holds(&paths.unwritable, path), "{path}");
    }
}

#[test]
fn a_read_of_what_the_sandbox_hides_stays_in_the_sandbox() {
    let sandbox = SandboxPolicy {
        deny_read: vec![format!("{PROJECT}/secrets").into()],
        ..SandboxPolicy::default()
    };
    let world = World { sandbox: Some(sandbox), ..World::new() };
    assert_eq!(outcome(&world.bash("cat README.md")), "confined");
    let confinements =
        ["cat secrets/key.pem", "grep -r x ."].map(|text| world.bash(text).ruling.confinement);
    assert_eq!(confinements, [Some(Confinement::Sandbox); 2]);
}
