//! Rule syntax, and decisions on everything but commands.

use clauded_proto::PermissionMode::{AcceptEdits, Auto, BypassPermissions, DontAsk, Plan};

use super::*;
use crate::RuleKind::{Allow, Ask, Deny};

const MODES: [PermissionMode; 6] =
    [PermissionMode::Default, AcceptEdits, Plan, Auto, DontAsk, BypassPermissions];

fn connect(world: &World, host: &str) -> Decision {
    world.decide("WebFetch", &json!({}), &Access::Network { host: host.into(), port: 443 })
}

#[test]
fn each_mode_frees_what_it_promises() {
    let check = |call: &dyn Fn(&World) -> Decision, expected: &str| {
        assert_eq!(
            MODES.map(|mode| outcome(&call(&World::new().in_mode(mode)))).join(" "),
            expected
        );
    };
    let other = |access: Access| move |world: &World| world.decide("Tool", &json!({}), &access);
    check(&|world| world.read("src/main.rs"), "allow allow allow allow allow allow");
    check(&|world| world.read("links/passwd"), "ask ask ask judge deny allow");
    check(
        &|world| world.read("../.clauded/sessions/a/out.txt"),
        "allow allow allow allow allow allow",
    );
    check(&|world| world.read("../.clauded/clauded.db"), "deny deny deny deny deny deny");
    check(&|world| world.read("/proc/7/task/7/environ"), "deny deny deny deny deny deny");
    check(&|world| world.write("../.clauded/sessions/a/out.txt"), "deny deny deny deny deny deny");
    check(&|world| world.write("src/new.rs"), "ask allow deny allow deny allow");
    check(&|world| world.write(".claude/worktrees/fix/a.rs"), "ask allow deny allow deny allow");
    check(&|world| world.write("/tmp/x"), "ask ask deny judge deny allow");
    for path in [
        ".git/config",
        ".GIT/config",
        "links/hooks/x",
        "conf/team.json",
        ".claude/worktrees/fix/.claude/x",
    ] {
        check(&|world| world.write(path), "ask ask deny ask deny ask");
    }
    check(&|world| connect(world, "x.test"), "ask ask ask ask deny allow");
    check(&other(Access::Question(Vec::new())), "ask ask ask ask deny ask");
    check(&other(Access::EnterPlan), "allow allow allow allow allow allow");
    check(&other(Access::ExitPlan(String::new())), "deny deny ask deny deny deny");
}

#[test]
fn what_needs_a_person_is_denied_when_headless() {
    let world = World { headless: true, ..World::new() };
    assert_eq!(world.write("a").ruling.reason, "it changes a, and nobody is there to ask");
    assert_eq!(outcome(&world.decide("EnterPlanMode", &json!({}), &Access::EnterPlan)), "deny");
}

#[test]
fn deny_beats_ask_beats_allow_however_specific() {
    let world = World::new().with(Allow, &["Edit(./src/main.rs)"]);
    assert_eq!(outcome(&world.write("src/main.rs")), "allow");
    let world = world.with(Ask, &["Edit(src/**)"]);
    assert_eq!(outcome(&world.write("src/main.rs")), "ask");
    assert_eq!(outcome(&world.with(Deny, &["Edit"]).write("src/main.rs")), "deny");
}

#[test]
fn path_patterns_follow_gitignore_from_their_anchor() {
    // The pattern, a path that it matches and one that it doesn't.
    let cases = [
        (".env", "src/.env", "src/.env.example"),
        ("./.env", ".env", "src/.env"),
        ("*.pem", "a/b/c.pem", "/tmp/c.pem"),
        ("secrets/", "a/secrets/b/c", "secrets.md"),
        ("secrets/**", "a/secrets/b", "a/b"),
        ("/docs/*.md", "docs/a.md", "docs/a/b.md"),
        ("src/**/gen", "src/a/gen/x", "lib/src/gen"),
        ("~/.ssh/**", "/home/u/.ssh/id_rsa", ".ssh/id_rsa"),
        ("//etc/pass*", "links/passwd", "etc/passwd"),
        ("//**/*.key", "/var/a.key", "a.keys"),
        ("../notes", "/home/u/notes/todo.md", "notes"),
        ("links/notes/**", "/home/u/notes/todo.md", "/home/u/lib/util.rs"),
        ("file_path:/etc/*", "/etc/hosts", "etc/hosts"),
    ];
    for (pattern, hit, miss) in cases {
        let world =
            World::new().in_mode(BypassPermissions).with(Deny, &[&format!("Read({pattern})")]);
        let outcomes = [world.read(hit), world.write(hit), world.read(miss)].map(|it| outcome(&it));
        assert_eq!(outcomes, ["deny", "deny", "allow"], "{pattern}");
        assert!(world.rules().0.hides_file(&world.target(hit).resolved), "{pattern}");
    }
    assert!(!World::new().with(Deny, &["Edit(x)"]).rules().0.hides_files());
}

#[test]
fn patterns_that_are_too_large_to_compile_together_all_hold() {
    let rules: Vec<_> = (0..1100).map(|number| format!("Read(./*-{number}.key)")).collect();
    let rules: Vec<_> = rules.iter().map(String::as_str).collect();
    let world = World::new().in_mode(BypassPermissions).with(Deny, &rules);
    for number in [0, 550, 1099] {
        let reason = world.read(&format!("a-{number}.key")).ruling.reason;
        assert!(reason.contains(&format!("Read(./*-{number}.key)")), "{reason}");
    }

    let world = World::new().in_mode(BypassPermissions).with(Deny, &["Read(./.env)"]);
    assert_eq!(outcome(&world.bash(&format!("cat {}", "?*".repeat(100_000)))), "ask");
}

#[test]
fn a_deny_rule_meets_both_spellings_of_an_accent() {
    let spellings = ["caf\u{e9}", "cafe\u{301}"];
    for written in spellings {
        let world = World::new().with(Deny, &[&format!("Read(./{written}/**)")]);
        assert_eq!(spellings.map(|name| outcome(&world.read(&format!("{name}/a")))), ["deny"; 2]);
    }
}

#[test]
fn an_allow_rule_stays_at_its_anchor_and_needs_both_names() {
    let world = World::new().with(Allow, &["Edit(src/**)", "Edit(links/**)"]);
    let outcomes = ["src/a", "docs/src/a", "links/notes/a"].map(|path| outcome(&world.write(path)));
    assert_eq!(outcomes, ["allow", "ask", "ask"]);
    assert_eq!(outcome(&world.with(Allow, &["Edit(~/notes/**)"]).write("links/notes/a")), "allow");
}

#[test]
fn an_exception_reaches_only_rules_from_its_own_source() {
    let mut world = World::new().with(Deny, &["Read(.env*)", "Read(!.env.example)"]);
    assert_eq!([".env", ".env.example"].map(|path| outcome(&world.read(path))), ["deny", "allow"]);
    world.specs[0].rule.origin = Origin::of(Layer::Managed);
    assert_eq!(outcome(&world.read(".env.example")), "deny");
}

#[test]
fn a_rule_can_name_tools_servers_agents_skills_and_parameters() {
    let cases = [
        ("Read", "Grep", json!({}), true),
        ("Grep", "Read", json!({}), false),
        ("Edit", "Write", json!({}), true),
        ("Write", "Edit", json!({}), false),
        ("Bash(*)", "Bash", json!({}), true),
        ("mcp__db", "mcp__db__query", json!({}), true),
        ("mcp__db", "mcp__db2__query", json!({}), false),
        ("mcp__*__drop*", "mcp__db__drop_table", json!({}), true),
        ("mcp__db(table:user*)", "mcp__db__query", json!({"table": "users"}), true),
        ("Agent(Explore)", "Agent", json!({"subagent_type": "Explore"}), true),
        ("Task(Explore)", "Agent", json!({"subagent_type": "Plan"}), false),
        ("Agent(model:opus)", "Agent", json!({"model": "opus"}), true),
        ("Skill(deploy *)", "Skill", json!({"skill": "deploy"}), true),
        ("Skill(ops:deploy)", "Skill", json!({"skill": "ops:deploy", "args": "now"}), true),
        ("Bash(run_in_background:true)", "Bash", json!({"run_in_background": true}), true),
        ("Bash(run_in_background:true)", "Bash", json!({"run_in_background": "True"}), true),
        ("Bash(run_in_background:true)", "Bash", json!({}), false),
        ("Agent(general-purpose)", "Agent", json!({"subagent_type": ""}), true),
    ];
    for (rule, tool, input, is_denied) in cases {
        let world = World::new().with(Deny, &[rule]);
        assert_eq!(check_rule(Deny, rule), Ok(()));
        assert_eq!(
            outcome(&world.decide(tool, &input, &Access::Session)) == "deny",
            is_denied,
            "{rule}"
        );
        assert_eq!(world.rules().0.hides_tool(tool), is_denied && input == json!({}), "{rule}");
    }
}

#[test]
fn domains_match_whatever_the_case_or_final_dot() {
    let world = World::new()
        .with(Allow, &["WebFetch", "WebFetch(domain:*.Example.com)", "WebFetch(domain:docs.*)"])
        .with(Deny, &["WebFetch(domain:bad.example.com.)"]);
    let hosts = [
        "a.b.EXAMPLE.com.",
        "example.com",
        "notexample.com",
        "BAD.example.com",
        "docs.rs",
        "docs.evil.test",
    ];
    assert_eq!(
        hosts.map(|host| outcome(&connect(&world, host))),
        ["allow", "ask", "ask", "deny", "allow", "ask"]
    );
    assert_eq!(connect(&world, "Crates.io.").suggestions, ["WebFetch(domain:crates.io)"]);
}

#[test]
fn a_denied_host_is_denied_in_the_spelling_that_a_request_has() {
    for (written, requested) in [
        ("Bücher.example", "xn--bcher-kva.example"),
        ("*.bücher.example", "a.xn--bcher-kva.example"),
        ("2001:DB8:0:0:0:0:0:1", "2001:db8::1"),
        ("192.0.2.*", "192.0.2.7"),
    ] {
        let world = World::new().with(Deny, &[&format!("WebFetch(domain:{written})")]);
        assert_eq!(outcome(&connect(&world, requested)), "deny", "{written}");
    }
}

#[test]
fn a_malformed_deny_is_reported_and_still_holds() {
    let check = |rule: &str, call: &dyn Fn(&World) -> Decision| {
        let world = World::new().in_mode(BypassPermissions).with(Deny, &["(", rule, "Bash(make)"]);
        assert_eq!(world.rules().1.len(), 2, "{rule}");
        assert_eq!(
            [call(&world), world.bash("make"), world.bash("ls")].map(|it| outcome(&it)),
            ["deny", "deny", "allow"],
            "{rule}"
        );
    };
    for rule in [
        "Bash(git push *",
        "bash(git push *)",
        "Bash (git push *)",
        "Bash git push *)",
        "Bash: git push",
    ] {
        check(rule, &|world| world.bash("git push"));
    }
    check("Read(a[1.txt)", &|world| world.read("a[1.txt"));
    check("Write()", &|world| world.write("a"));
    check("WebFetch(https://x.test/path)", &|world| connect(world, "x.test"));
    assert_eq!(outcome(&World::new().with(Deny, &["Write(./a)"]).write("a")), "deny");
}

#[test]
fn a_restriction_holds_for_a_whole_path_that_is_written_with_one_slash() {
    let rules = ["Read(/home/u/.ssh/**)", "Read(/home/u/shop/.env)", "Read(/etc/**)"];
    let world = World::new().in_mode(BypassPermissions).with(Deny, &rules);
    let paths = ["/home/u/.ssh/id_rsa", ".env", "etc/a", "/etc/hosts"];
    assert_eq!(paths.map(|path| outcome(&world.read(path))), ["deny", "deny", "deny", "allow"]);
    assert_eq!(outcome(&World::new().with(Allow, &rules).read(paths[0])), "ask");
}

#[test]
fn a_malformed_allow_is_reported_and_dropped() {
    for rule in ["Bash(make *", "bash", "Bash()", "*", "Bash(run_in_background:true)"] {
        assert!(check_rule(Allow, rule).is_err(), "{rule}");
        assert_eq!(outcome(&World::new().with(Allow, &[rule]).bash("make")), "ask", "{rule}");
    }
    let error = check_rule(Allow, "bash(make *").unwrap_err();
    assert_eq!(
        error.to_string(),
        "`bash(make *` is not in the form of a rule; write `Bash(make *)`"
    );
}

#[test]
fn a_suggested_path_rule_covers_the_directory_unless_that_is_too_wide() {
    for (path, expected) in [
        ("src/a.rs", "Edit(./src/**)"),
        ("a.rs", "Edit(./a.rs)"),
        ("app/[id]/page.tsx", "Edit(./app/[[]id[]]/**)"),
        ("/home/u/x", "Edit(~/x)"),
        ("/etc/hosts", "Edit(//etc/hosts)"),
    ] {
        assert_eq!(World::new().write(path).suggestions, [expected]);
        assert_eq!(outcome(&World::new().with(Allow, &[expected]).write(path)), "allow");
    }
    for path in [".git/config", "a.rs ", "a.rs\u{a0}"] {
        assert!(World::new().write(path).suggestions.is_empty(), "{path}");
    }
}
