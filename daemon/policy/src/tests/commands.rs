//! Decisions on shell commands: the tables, the reasons, the suggestions and the limits.

use std::time::{Duration, Instant};

use clauded_proto::PermissionMode::{AcceptEdits, Auto, BypassPermissions, DontAsk, Plan};

use super::*;
use crate::RuleKind::{Allow, Ask, Deny};

fn rows(table: &str) -> impl Iterator<Item = (&str, String)> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|line| line.split_once(' ').unwrap())
        .map(|(label, text)| (label, text.replace('⏎', "\n")))
}

fn set_up(description: &str) -> World {
    let mut settings = description.split("; ");
    let mode = serde_json::from_value(json!(settings.next())).unwrap();
    let sandbox = |is_open| {
        let excluded_commands = vec!["docker".into()];
        Some(SandboxPolicy {
            auto_allow: is_open,
            allows_unsandboxed: is_open,
            excluded_commands,
            ..SandboxPolicy::default()
        })
    };
    settings.fold(World::new().in_mode(mode), |world, setting| {
        let (key, value) = setting.split_once(' ').unwrap_or((setting, ""));
        let rules: Vec<_> = value.split(", ").collect();
        match key {
            "allow" => world.with(Allow, &rules),
            "ask" => world.with(Ask, &rules),
            "deny" => world.with(Deny, &rules),
            "add" => World { additional_directories: vec![value.into()], ..world },
            "zsh" => World { in_zsh: true, ..world },
            "cannot" => World { can_confine: false, ..world },
            "headless" => World { headless: true, ..world },
            "unrestrained" => World { unrestrained: true, ..world },
            "sandbox" => World { sandbox: sandbox(true), ..world },
            "strict" => World { sandbox: sandbox(false), ..world },
            other => panic!("unknown setting {other}"),
        }
    })
}

#[test]
fn each_command_in_the_table_gets_its_decision() {
    let (mut world, mut count, mut wrong) = (World::new(), 0, Vec::new());
    for (expected, text) in rows(include_str!("commands.txt")) {
        if expected == "=" {
            world = set_up(&text);
            assert_eq!(world.rules().1, []);
            continue;
        }
        count += 1;
        let decision = world.bash(&text);
        if outcome(&decision) != expected {
            wrong.push(format!(
                "{text:?}: not {expected} but {}, because {}",
                outcome(&decision),
                decision.ruling.reason
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(count >= 300, "{count}");
}

#[test]
fn no_harmless_everyday_read_asks_in_any_mode() {
    let commands: Vec<_> = rows(include_str!("everyday.txt")).collect();
    assert_eq!(commands.len(), 200);
    // How many run, ask, go to the judge and are denied.
    let expected = [
        (PermissionMode::Default, [100, 100, 0, 0]),
        (AcceptEdits, [110, 90, 0, 0]),
        (Plan, [100, 0, 0, 100]),
        (Auto, [110, 0, 90, 0]),
        (DontAsk, [100, 0, 0, 100]),
        (BypassPermissions, [200, 0, 0, 0]),
    ];
    for (mode, expected) in expected {
        let world = World::new().in_mode(mode);
        let rulings: Vec<_> = commands.iter().map(|(_, text)| world.bash(text).ruling).collect();
        let reads = commands.iter().zip(&rulings).filter(|((label, _), _)| *label == "read");
        let held: Vec<_> = reads.filter(|(_, ruling)| ruling.verdict != Verdict::Allow).collect();
        assert!(held.is_empty(), "{mode:?}: {held:#?}");
        let counts = [Verdict::Allow, Verdict::Ask, Verdict::Judge, Verdict::Deny]
            .map(|verdict| rulings.iter().filter(|ruling| ruling.verdict == verdict).count());
        assert_eq!(counts, expected, "{mode:?}");
    }
}

#[test]
fn a_reason_names_the_part_and_the_rules_that_decided() {
    let world = World::new()
        .with(Allow, &["Bash(git diff *)", "Bash(grep *)"])
        .with(Deny, &["Bash(git clean *)", "Read(.env)"]);
    let check = |command: &str, reason: &str, rules: &[&str]| {
        let ruling = world.bash(command).ruling;
        assert_eq!(ruling.reason, reason);
        assert_eq!(ruling.rules.iter().map(|rule| &rule.text).collect::<Vec<_>>(), rules);
    };
    check(
        "git diff 2>&1 | grep x",
        "the rules Bash(git diff *), Bash(grep *) allow it",
        &["Bash(git diff *)", "Bash(grep *)"],
    );
    check("git diff | patch -R | grep x", "no rule allows `patch -R`", &[]);
    check(
        "ls | xargs git clean",
        "the deny rule Bash(git clean *) matches `xargs git clean`",
        &["Bash(git clean *)"],
    );
    check(
        "$X",
        "the deny rule Bash(git clean *) could match a command that computes the name of a program",
        &["Bash(git clean *)"],
    );
    check(
        "grep -r KEY .",
        "the deny rule Read(.env) matches .env, which `grep -r KEY .` would read; the Grep tool leaves such files out",
        &["Read(.env)"],
    );
}

#[test]
fn suggestions_are_short_and_hold_nothing_secret() {
    let check = |command: &str, expected: &[&str]| {
        assert_eq!(World::new().bash(command).suggestions, expected, "{command}");
    };
    check("npm test -- --watch", &["Bash(npm test *)"]);
    check("CI=1 timeout 60 npm run build 2>&1 | tail", &["Bash(npm run build *)"]);
    check(
        "git add . && git commit -m \"$(cat <<'EOF'\nA long\nstory\nEOF\n)\"",
        &["Bash(git add *)", "Bash(git commit *)"],
    );
    check("for f in a b; do rustfmt $f; done", &["Bash(rustfmt *)"]);
    check("pytest > logs/out.txt", &["Bash(pytest *)", "Edit(./logs/**)"]);
    check("python3 -m pytest -q", &["Bash(python3 -m pytest *)"]);
    check("rm -rf target", &["Bash(rm -rf target)"]);
    check("cat ~/notes/todo.md", &["Read(~/notes/**)"]);
    for command in [
        "curl -H 'Authorization: Bearer abc' x",
        "curl https://x.test/hook/a8f3k29dk3ls02kd",
        "API_TOKEN=hunter deploy",
        "python3 -c 'print(1)'",
        "python3 <<EOF\nprint(1)\nEOF",
        "bash -c 'make all'",
        "uv run python -c 'print(1)'",
        "make $(nproc; $X)",
        "echo x > .git/config",
        "a; b; c; d; e; f",
    ] {
        check(command, &[]);
    }
}

#[test]
fn suggested_rules_are_valid_and_allow_the_command() {
    let mut count = 0;
    for (_, text) in rows(include_str!("everyday.txt")).chain(rows(include_str!("commands.txt"))) {
        let suggestions = World::new().bash(&text).suggestions;
        if suggestions.is_empty() {
            continue;
        }
        let world =
            World::new().with(Allow, &suggestions.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(world.rules().1, []);
        let ruling = world.bash(&text).ruling;
        assert_eq!(
            ruling.verdict,
            Verdict::Allow,
            "{text} with {suggestions:?}: {}",
            ruling.reason
        );
        count += 1;
    }
    assert!(count > 150, "{count}");
}

#[test]
fn only_a_read_that_stays_in_place_may_run_beside_others() {
    let world = World::new().with(Allow, &["Bash"]);
    let commands = ["git status | head", "cd src && ls", "make", "ls > out.txt", "$X"];
    assert_eq!(
        commands.map(|text| world.bash(text).parallel_safe),
        [true, false, false, false, false]
    );
}

#[test]
fn a_question_says_how_the_command_would_run() {
    let confinement = |description, text| set_up(description).bash(text).ruling.confinement;
    assert_eq!(confinement("default; strict sandbox", "make"), Some(Confinement::Sandbox));
    assert_eq!(confinement("default; sandbox; unrestrained", "make"), None);
    assert_eq!(confinement("plan", "cat /etc/hosts"), Some(Confinement::ReadOnly));
}

#[test]
fn a_program_that_the_project_supplies_is_not_read_only() {
    let mut world = World::new();
    world.env.insert("PATH".into(), format!("{PROJECT}/node_modules/.bin:/usr/bin"));
    assert_eq!(outcome(&world.bash("ls")), "confined");
    world.file("node_modules/.bin/ls", "");
    assert_eq!(outcome(&world.bash("ls")), "ask");
}

#[test]
fn a_file_name_cannot_smuggle_in_an_option() {
    let mut world = World::new();
    assert_eq!(outcome(&world.bash("cd docs && rg x *")), "confined");
    world.file("docs/--pre=sh", "");
    assert_eq!(outcome(&world.bash("cd docs && rg x *")), "ask");
    assert_eq!(outcome(&world.bash("cd docs && git ls-files | xargs rg x")), "ask");
}

#[test]
fn a_search_too_large_to_check_asks_only_if_a_rule_could_match() {
    let mut world = World::new().in_mode(BypassPermissions);
    let bulk =
        (0..200_000).map(|n| (format!("{PROJECT}/src/net/{n}").into(), Node::File(Vec::new())));
    world.nodes.extend(bulk);
    assert_eq!(outcome(&world.bash("grep -r x src")), "allow");
    let world = world.with(Deny, &["Read(*.key)"]);
    assert_eq!(outcome(&world.bash("grep -r --include=*.rs x src")), "ask");
}

#[test]
fn huge_and_deeply_nested_commands_are_refused_quickly() {
    let world = World::new().in_mode(BypassPermissions).with(Deny, &["Bash(git push *)"]);
    let nested = |open: &str, close: &str| {
        format!("{}git push{}", open.repeat(20_000), close.repeat(20_000))
    };
    let commands = [
        format!("{}git push", "echo hi; ".repeat(120_000)),
        format!("{}git push", "a && ".repeat(40_000)),
        format!("{}git push", "a | ".repeat(40_000)),
        format!("{}git push", "env ".repeat(40_000)),
        format!("{}git push", "eval ".repeat(40_000)),
        format!("git {}", "{a,b}".repeat(20_000)),
        format!("x=ab; {}git $x", "x=$x$x; ".repeat(100)),
        format!("{}\ngit push", "cat <<E ".repeat(20_000)),
        nested("$(", ")"),
        nested("( ", " )"),
        nested("{ ", "; }"),
        nested("\"${x:-", "}\""),
        nested("$((", "))"),
    ];
    for command in commands {
        let start = Instant::now();
        let verdict = world.bash(&command).ruling.verdict;
        let name = &command[..20];
        assert_ne!(verdict, Verdict::Allow, "{name}");
        // Quadratic work on these would take minutes, even in a release build.
        assert!(start.elapsed() < Duration::from_secs(10), "{name}: {:?}", start.elapsed());
    }
}
