//! Times decisions against no rules and against 1,000. The disk is empty, so only the policy's own
//! work is counted.

use std::hint::black_box;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clauded_policy::{
    Access, Anchors, Command, NoFiles, Policy, RuleKind, RuleSet, RuleSpec, Target,
};
use clauded_proto::{Env, Layer, Origin, PermissionMode, Rule};

const PROJECT: &str = "/home/u/shop";
const LIMIT: Duration = Duration::from_micros(200);

fn main() -> ExitCode {
    let command = |text: &str| {
        Access::Command(Command {
            text: text.into(),
            cwd: PROJECT.into(),
            unrestrained: false,
            in_zsh: false,
            secrets: Vec::new(),
        })
    };
    let path = Path::new(PROJECT).join("src/net/client.rs");
    let calls = [
        ("git status", "Bash", command("git status")),
        ("npm test", "Bash", command("npm test -- --watch=false")),
        ("three parts", "Bash", command("cargo test 2>&1 | grep -n FAILED src/main.rs | head -20")),
        ("an edit", "Edit", Access::Write(Target { named: path.clone(), resolved: path })),
    ];
    let huge = command(&"echo hi; ".repeat(120_000));
    let mut is_within_limit = true;
    for count in [0, 1000] {
        let start = Instant::now();
        let anchors = Anchors { cwd: Path::new(PROJECT), home: Some(Path::new("/home/u")) };
        let (rules, _) = RuleSet::new((0..count).map(spec), anchors);
        println!("{count} rules, compiled in {:.1?}", start.elapsed());
        let policy = Policy {
            mode: PermissionMode::Default,
            headless: false,
            rules: &[&rules],
            project: Path::new(PROJECT),
            additional_directories: &[],
            env: &Env::new(),
            daemon_home: Path::new("/home/u/.clauded"),
            session_folder: Path::new("/home/u/.clauded/sessions/a"),
            settings_files: &[],
            sandbox: None,
            can_confine: true,
            files: &NoFiles,
        };
        for (name, tool, access) in &calls {
            is_within_limit &= median(name, 1001, &policy, tool, access) < LIMIT;
        }
        median("1 MB, refused", 11, &policy, "Bash", &huge);
    }
    if is_within_limit || cfg!(debug_assertions) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn median(name: &str, rounds: usize, policy: &Policy<'_>, tool: &str, access: &Access) -> Duration {
    let time = |_| {
        let start = Instant::now();
        black_box(policy.decide(tool, &serde_json::Value::Null, black_box(access)));
        start.elapsed()
    };
    let mut times: Vec<_> = (0..rounds).map(time).collect();
    times.sort();
    println!("  {name:<14} median {:.1?}", times[rounds / 2]);
    times[rounds / 2]
}

/// Four in ten name the programs that are timed, so the index can't rule them out.
fn spec(n: usize) -> RuleSpec {
    let text = match n % 10 {
        0 | 1 => format!("Bash(git task{n} *)"),
        2 => format!("Bash(npm run job{n}:*)"),
        3 => format!("Bash(cargo job{n} --flag *)"),
        4 | 5 => format!("Bash(tool{n} *)"),
        6 => format!("Read(**/*.secret{n})"),
        7 => format!("Edit(./src/area{n}/**)"),
        8 => format!("WebFetch(domain:host{n}.test)"),
        _ => format!("mcp__server{n}"),
    };
    let kind = [RuleKind::Allow, RuleKind::Ask, RuleKind::Deny][n % 3];
    RuleSpec { kind, rule: Rule { text, origin: Origin::of(Layer::User) }, root: PROJECT.into() }
}
