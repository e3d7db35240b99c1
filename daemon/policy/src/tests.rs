use clauded_proto::PermissionMode::{AcceptEdits, BypassPermissions, Default, DontAsk};

use super::*;

fn policy(mode: PermissionMode) -> Policy<'static> {
    Policy {
        mode,
        allowed_tools: Vec::new(),
        denied_tools: Vec::new(),
        headless: false,
        project: Path::new("/home/u/shop"),
        daemon_home: Path::new("/home/u/.clauded"),
        session_folder: Path::new("/home/u/.clauded/sessions/a"),
    }
}

fn link(named: &str, resolved: &str) -> Target {
    Target { named: named.into(), resolved: resolved.into() }
}

fn file(path: &str) -> Target {
    link(path, path)
}

fn word(policy: &Policy<'_>, access: &Access) -> &'static str {
    match policy.decide("Tool", access) {
        Verdict::Allow(_) => "allow",
        Verdict::Ask(_) => "ask",
        Verdict::Deny(_) => "deny",
    }
}

#[test]
fn each_access_in_each_mode() {
    use Access::{Command, Read, Write};
    // The columns: default, acceptEdits, dontAsk, bypassPermissions, default with the tool allowed.
    let table = [
        (Read(file("/home/u/shop/a.rs")), "allow allow allow allow allow"),
        (Read(file("/home/u/shop-secrets/a")), "ask ask deny allow allow"),
        (Read(link("/home/u/shop/key", "/home/u/.ssh/id")), "ask ask deny allow allow"),
        (Read(file("/home/u/.clauded/sessions/a/out")), "allow allow allow allow allow"),
        (Read(file("/home/u/.clauded/sessions/b/out")), "deny deny deny deny deny"),
        (Read(link("/home/u/shop/t", "/home/u/.clauded/token")), "deny deny deny deny deny"),
        (Write(file("/home/u/.clauded/sessions/a/out")), "deny deny deny deny deny"),
        (Write(file("/home/u/shop/a.rs")), "ask allow deny allow allow"),
        (Write(link("/home/u/shop/a", "/etc/hosts")), "ask ask deny allow allow"),
        (Write(file("/home/u/shop/.git/hooks/pre-commit")), "ask ask deny ask ask"),
        (Write(link("/home/u/shop/h", "/home/u/shop/.GIT/config")), "ask ask deny ask ask"),
        (Write(link("/home/u/.bashrc", "/home/u/shop/bashrc")), "ask ask deny ask ask"),
        (Write(file("/home/u/shop/.gitignore")), "ask allow deny allow allow"),
        (Command("make".into()), "ask ask deny allow allow"),
        (Access::Question(Vec::new()), "ask ask deny ask ask"),
        (Access::Session, "allow allow allow allow allow"),
    ];
    let mut policies = [Default, AcceptEdits, DontAsk, BypassPermissions, Default].map(policy);
    policies[4].allowed_tools.push("Tool");
    for (access, expected) in table {
        let found = policies.each_ref().map(|policy| word(policy, &access));
        assert_eq!(found.join(" "), expected, "{access:?}");
    }
}

#[test]
fn a_denied_tool_beats_every_allow() {
    let mut policy = policy(BypassPermissions);
    policy.allowed_tools.push("Tool");
    policy.denied_tools.push("Tool");
    assert_eq!(word(&policy, &Access::Read(file("/home/u/shop/a"))), "deny");
}

#[test]
fn a_headless_turn_denies_and_says_why() {
    let policy = Policy { headless: true, ..policy(Default) };
    assert_eq!(
        policy.decide("Bash", &Access::Command("make".into())),
        Verdict::Deny("it runs a command, and nobody is there to ask".into())
    );
}

#[test]
fn a_rule_with_a_specifier_is_refused_and_not_widened() {
    assert_eq!(check_tool_name("mcp__db__query"), Ok(()));
    assert!(check_tool_name("Bash(git *)").is_err());
}
