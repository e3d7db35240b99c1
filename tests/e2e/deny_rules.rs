//! Deny rules on a real disk and a real repository, and what a denial tells the user.

use crate::history::bash;
use crate::support::*;

const ALLOWED: i32 = 0;
const ASKS: i32 = 3;
const DENIED: i32 = 4;

/// In bypass mode, so that only the rule can hold a call back.
async fn assert_decides(world: &World, rule: &str, cases: &[(&str, i32)]) {
    for (call, code) in cases {
        let args = ["check", call, "--dangerously-skip-permissions", "--disallowedTools", rule];
        let output = world.claudectl(&args).await;
        assert_eq!(output.code, Some(*code), "{output:?}");
    }
}

/// Runs one call under `-p`. Returns what the model got, and standard error.
async fn print(world: &World, call: Reply, flags: &[&str]) -> (String, String) {
    world.model.script([call, Reply::says("Done.")]);
    let output = world.claudectl(&[&["-p", "go"], flags].concat()).await;
    output.success();
    (world.last_result().text, output.stderr)
}

#[tokio::test]
async fn git_does_not_print_a_tracked_file_that_is_denied() {
    let world = World::start().await;
    let set_up = "git init -q; mkdir conf src; echo SECRET > conf/key; echo one > src/a; git add .
        git -c user.name=a -c user.email=a@example.com commit -qm first
        echo two > src/a; echo SECRET > conf/untracked";
    world.shell(set_up);
    let rule = "Read(./conf/key)";
    let cases = [
        ("Bash(git show)", ASKS),
        ("Bash(git log -p)", ASKS),
        ("Bash(git log --stat -U1)", ASKS),
        ("Bash(git diff --cached)", ASKS),
        ("Bash(git status -v)", ASKS),
        ("Bash(git stash show -p)", ASKS),
        ("Bash(git cat-file -p 1234abc)", ASKS),
        ("Bash(git -C src show)", ASKS),
        ("Bash(git show -- conf)", ASKS),
        ("Bash(git show '*key' src)", ASKS),
        ("Bash(git show --decorate-refs src)", ASKS),
        ("Bash(git log -p --full-diff -- src)", ASKS),
        ("Bash(cd src && git show HEAD:conf/key)", DENIED),
        ("Bash(git grep 'S.*T' HEAD)", ASKS),
        ("Bash(git grep -n S -- '*key')", ASKS),
        ("Bash(git grep -n S HEAD src)", ALLOWED),
        ("Bash(git -C src grep S)", ALLOWED),
        ("Bash(git diff)", ALLOWED),
        ("Bash(git log --oneline -5)", ALLOWED),
        ("Bash(git show --stat)", ALLOWED),
        ("Bash(git show HEAD:src/a)", ALLOWED),
        ("Bash(git log -p src)", ALLOWED),
        ("Bash(git diff HEAD -- '*.rs')", ALLOWED),
        ("Bash(git show -- ':!conf/key')", ALLOWED),
    ];
    assert_decides(&world, rule, &cases).await;
    assert_decides(&world, "Read(untracked)", &[("Bash(git log -p)", ALLOWED)]).await;

    world.shell("echo NEWER SECRET > conf/key");
    let flags = ["--allowedTools", "Bash(git *)", "--disallowedTools", rule];
    let (refused, _) = print(&world, bash("git diff"), &flags).await;
    assert_has(&refused, &["could match conf/key, which `git diff` may print"]);
    let (rest, _) = print(&world, bash("git diff -- ':!conf/key'"), &flags).await;
    assert!(rest.contains("+two") && !rest.contains("SECRET"), "{rest}");
}

#[tokio::test]
async fn a_rule_that_names_a_link_holds_for_its_target() {
    let world = World::start().await;
    world.shell("mkdir keys; echo SECRET > keys/id; echo SECRET-free > a; ln -s $PWD/keys ~/.ssh");
    let rule = "Read(~/.ssh/**)";
    let calls = ["Read(keys/id)", "Edit(keys/id)", "Bash(cat keys/*)", "Bash(grep -r x .)"];
    assert_decides(&world, rule, &calls.map(|call| (call, DENIED))).await;
    let grep = Reply::calls("Grep", json!({ "pattern": "SECRET", "output_mode": "content" }));
    let (found, _) = print(&world, grep, &["--disallowedTools", rule]).await;
    assert!(found.contains("SECRET-free") && !found.contains("keys"), "{found}");
}

#[tokio::test]
async fn print_names_the_flag_that_would_allow_a_denied_call() {
    let world = World::start().await;
    let (told, stderr) = print(&world, bash("git init -q"), &[]).await;
    assert!(!told.contains("--allowedTools"), "{told}");
    let (_, hint) = stderr.split_once("to allow it, add --allowedTools '").expect(&stderr);
    let rule = hint.split('\'').next().unwrap();
    assert_eq!(print(&world, bash("git init -q"), &["--allowedTools", rule]).await.1, "");
    assert!(world.project.join(".git").exists());

    // No allow rule beats a deny rule.
    let (_, stderr) = print(&world, bash("git init -q"), &["--disallowedTools", rule]).await;
    assert!(stderr.contains("denied Bash") && !stderr.contains("--allowedTools"), "{stderr}");
}

#[tokio::test]
async fn config_does_not_say_that_a_file_it_cannot_read_sets_nothing() {
    let world = World::start().await;
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Edit"]}"#);
    let stderr = world.claudectl(&["config", "permissions.deny"]).await.stderr;
    assert!(stderr.contains("is not valid") && !stderr.contains("no settings file"), "{stderr}");
}
