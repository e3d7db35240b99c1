//! Builds commands by wrapping one in others, and checks that a denied one stays held back.

use fastrand::Rng;

use super::*;

/// `@` stands for a list of commands, and `%` for the same as one quoted word. `b` and `c` are
/// programs.
const AROUND_LISTS: &[&str] = &[
    "b; @",
    "b && @",
    "! b || @",
    "b | @",
    "b |& @",
    "@\nb",
    "b & @",
    "b # c\n@",
    "b a#b; @",
    "( @\n)",
    "{ @\n}",
    "{ @\n} > /dev/null",
    "b $( @\n)",
    "b \"x $( @\n) y\"",
    "x=$( @\n)",
    "x=(1 $( @\n))",
    "b ${u:-$( @\n)}",
    "b \"${u:-\"$( @\n)\"}\"",
    "b ${PATH#$( @\n)}",
    "b ${PATH/x/$( @\n)}",
    "b $(( $( @\n) + 1 ))",
    "b <( @\n)",
    "b <<< \"$( @\n)\"",
    "b <<E1\n$( @\n)\nE1",
    "b <<-E2\n\tx $( @\n)\n\tE2",
    "b <<'E3' && c\n$(c)\nE3\n@",
    "[[ -n $( @\n) ]]",
    "[ -n \"$( @\n)\" ]",
    "if b; then @\nfi",
    "if ! b; then c; else @\nfi",
    "if @\nthen b; fi",
    "for i in 1; do @\ndone",
    "for i in $( @\n); do b; done",
    "while b; do @\nbreak; done",
    "case x in y) b;; x) @\n;; esac",
    "case $( @\n) in *) b;; esac",
    "f() { @\n}; f",
    "function g { @\n}; g",
    "time { @\n}",
    "eval %",
    "bash -c %",
    "sh -ec %",
    "bash <<< %",
    "echo % | sh",
    "printf '%s' % | bash",
    "bash <<'E4'\n@\nE4",
    ". /dev/stdin <<< %",
    "(trap % EXIT)",
    "x=%; eval \"$x\"",
    "export x=$( @\n)",
    "shopt -s expand_aliases; alias z=%\nz",
    "x=%; y='a[$(eval \"$x\")]'; b $((y))",
    "x=%; y='$(eval \"$x\")'; b ${y@P}",
    "find . -maxdepth 0 -exec sh -c % \\;",
];
/// These take one simple command.
const PREFIXES: &[&str] = &[
    "env",
    "env -u X Y=1",
    "command",
    "nohup",
    "nice -n 1",
    "timeout 9",
    "timeout -s KILL 9",
    "xargs",
    "xargs -n 1",
    "env --",
    "nice -5",
];

pub(super) fn wrap(rng: &mut Rng, words: &[&str]) -> String {
    let mut text = words
        .iter()
        .map(|word| respell(rng, word))
        .collect::<Vec<_>>()
        .join(pick(rng, &[" ", "  ", "\t", " \\\n", " 2>&1 "]));
    for _ in 0..rng.usize(..3) {
        text = format!("{} {text}", pick(rng, PREFIXES));
    }
    text.insert_str(0, pick(rng, &["", "", "", "X=1 ", "</dev/null ", "time ", "! "]));
    for _ in 0..rng.usize(..4) {
        let template = pick(rng, AROUND_LISTS);
        let quoted = format!("'{}'", text.replace('\'', "'\\''"));
        text = match (template.rsplit_once('%'), rng.u8(..12)) {
            (_, 0) => format!("b `{}`", text.replace('\\', "\\\\").replace('`', "\\`")),
            (Some((before, after)), _) => format!("{before}{quoted}{after}"),
            (None, _) => template.replacen('@', &text, 1),
        };
    }
    text
}

pub(super) fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn respell(rng: &mut Rng, word: &str) -> String {
    let (first, rest) = word.split_at(1);
    match rng.u8(..20) {
        0 => format!("'{word}'"),
        1 => format!("\"{first}\"{rest}"),
        2 => format!("\\{word}"),
        3 => format!("{first}''{rest}"),
        4 => format!("$'\\x{:x}'{rest}", word.as_bytes()[0]),
        5 => format!("{first}\\\n{rest}"),
        6 => format!("{{{word},}}"),
        7 => format!("${{u:-{word}}}"),
        8 => format!("$(echo {word})"),
        _ => word.to_owned(),
    }
}

#[test]
fn wrapping_or_chaining_a_denied_command_never_allows_it() {
    let denied: [&[&str]; 3] =
        [&["git", "push", "origin"], &["rm", "-rf", "src"], &["cat", ".env"]];
    let deny = |world: World| {
        world.with(RuleKind::Deny, &["Bash(git push *)", "Bash(rm -rf *)", "Read(./.env)"])
    };
    let sandbox = Some(SandboxPolicy { auto_allow: true, ..SandboxPolicy::default() });
    let worlds = [
        deny(World::new().in_mode(PermissionMode::BypassPermissions)),
        deny(World::new().in_mode(PermissionMode::Auto).with(RuleKind::Allow, &["Bash"])),
        deny(World { sandbox, in_zsh: true, ..World::new() }),
    ];
    let mut rng = Rng::with_seed(7);
    let mut denials = 0;
    for round in 0..3000 {
        let text = wrap(&mut rng, denied[round % 3]);
        let verdict = worlds[round / 3 % 3].bash(&text).ruling.verdict;
        assert!(matches!(verdict, Verdict::Deny | Verdict::Ask), "{verdict:?}: {text}");
        denials += usize::from(verdict == Verdict::Deny);
    }
    // Asking about everything would pass the check above.
    assert!(denials > 2000, "{denials}");
}
