//! Runs generated commands in bash, over programs that only note their names, and compares what
//! started with what the analysis reported.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use fastrand::Rng;

use super::wrapping::{pick, wrap};
use super::*;

const ROUNDS: usize = 1500;
const STUBS: &[&str] = &["aa", "b", "c"];
const REAL: &[&str] = &["bash", "env", "find", "nice", "nohup", "sh", "timeout", "xargs"];
/// Put at random into a command, to reach the corners in which parsers disagree. There is no `/`
/// and no `.` here, so nothing can lead out of the temporary folder.
const NOISE: &[&str] = &[
    "'", "\"", "\\", "`", "$", "#", ";", "\n", " ", "(", ")", "{", "}", "\\\n", "\r", "$(c)",
    "`c`", ";c ", "\nc\n", "\\ ", "''", "!", "=", "[", "]", "$'", "\t", ",", " c ", "${", "<<E1 ",
];

#[test]
fn every_program_that_bash_starts_was_reported_unless_the_command_is_unanalysable() {
    let folder = tempfile::tempdir().unwrap();
    let (bin, work) = (folder.path().join("bin"), folder.path().join("work"));
    [&bin, &work].iter().for_each(|directory| fs::create_dir(directory).unwrap());
    for name in REAL {
        let mut places =
            ["/usr/bin", "/bin"].iter().map(|directory| Path::new(directory).join(name));
        if let Some(program) = places.find(|path| path.exists()) {
            symlink(program, bin.join(name)).unwrap();
        }
    }
    for name in STUBS {
        fs::write(bin.join(name), format!("#!/bin/sh\necho {name} >> \"$LOG\"\n")).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    let mut world = World::new();
    world.env = [("PATH".into(), bin.display().to_string())].into();
    let mut rng = Rng::with_seed(11);
    let (mut analysed, mut started) = (0, 0);
    for round in 0..ROUNDS {
        let mut text = wrap(&mut rng, &["aa", "x"]);
        // Noise could turn a loop into an endless one, or `/dev/null` into another path.
        let is_fragile =
            ["while", "f()", "function", "/dev"].iter().any(|sign| text.contains(sign));
        for _ in 0..if is_fragile { 0 } else { rng.usize(..3) } {
            text.insert_str(rng.usize(..=text.len()), pick(&mut rng, NOISE));
        }
        let script = shell::analyse(&world.command(&text), &world.env, &world);
        if script.doubt.is_some() {
            continue;
        }
        // A process substitution can outlive its shell, so each command has a log of its own.
        let log = folder.path().join(format!("log-{round}"));
        fs::write(&log, "").unwrap();
        std::process::Command::new(bin.join("timeout"))
            .args(["10", "bash", "--norc", "-c", &text])
            .env_clear()
            .envs(&world.env)
            .env("LOG", &log)
            .current_dir(&work)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        analysed += 1;
        for name in fs::read_to_string(&log).unwrap().lines() {
            started += 1;
            assert!(
                script.parts.iter().any(|part| part.program() == name
                    || part.script().is_some_and(|(script, _)| script == name)),
                "{name} in {text:?}"
            );
        }
    }
    println!("{analysed} of {ROUNDS} commands were analysable, and started {started} programs");
    assert!(analysed > ROUNDS / 4 && started > ROUNDS / 4, "{analysed} {started}");
}
