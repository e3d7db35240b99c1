//! A deny rule holds for every program that bash really starts, and every file that it writes.
//!
//! No program is there to be found. bash calls a function for each one that it misses, and that
//! only notes the words.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clauded_policy::RuleKind;
use clauded_proto::{PermissionMode, Verdict};

use crate::project::{self, DIRECTORY, FILE, ROOT};

const LOG: &str = "/jail/log";
const NOTE: &str = r#"() { builtin printf '%s\0' "$PWD" "$@" $'\1' >> /jail/log; }"#;
/// Each byte of the input picks one. None starts a loop that could go on for ever.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "a", "b", "a ", "b ", "cat ", "s", "d", "x", "y", "i", "1", "2", "0", " ", " ", "\t", "\n", "\r",
    ";", "; ", "&", " && ", " || ", "|", " |& ", "(", ")", "{", "}", "{ ", "; }", "[", "]", "[[ ",
    " ]]", "[ ", " ]", "((", "))", "'", "\"", "`", "\\", "\\\n", "$", "$(", "$((", "${", "$'", "$\"",
    "$[", "$x", "$y", "$i", "\"$x\"", "${x", "${y:-", "${x:=", "${x#", "${x/", "${!", "$_", "$@",
    "#", "!", "! ", "=", "+=", "x=", "y=", "x=(", "IFS=", ":", "-", "+", ",", "%", "^", "@", "*",
    "?", "~", "é", "<", ">", ">>", ">&", "<&", "&>", "<>", ">|", "<(", ">(", "<<E", "<<-E", "<<'E'",
    "<<<", "\nE\n", "E", "if ", "; then ", "; else ", "; fi", "for i in ", "; do ", "; done",
    "case ", " in ", ";;", ";&", " esac", "f() ", "function f ", "f", "time ", "eval ", "command ",
    "builtin ", "bash -c ", "bash ", "echo ", "printf ", "-v ", "-p ", "-n ", "-a ", "-r ", "-- ",
    " -eq ", " =~ ", " == ", "cd ", "pushd ", "read ", "export ", "declare ", "local ", "readonly ",
    "unset ", "let ", "set ", "shift", "test ", "trap ", " EXIT", "true", "false", "break",
    "continue", "return", "exit", "mapfile ", "getopts ", "pwd", "\\x61", "$(a)", "`a`", "'a'",
    "\"a\"", "'$(a)'", "x=s; ", "x=b; ", "{a,b}", "{1..2}", " > y", " s;",
];

pub fn check(bytes: &[u8]) {
    let text: String = bytes.iter().map(|byte| TOKENS[usize::from(*byte) % TOKENS.len()]).collect();
    let passes = |rule: &str| {
        let mode = PermissionMode::BypassPermissions;
        let decision = project::decide(mode, RuleKind::Deny, &[rule], &project::command(&text));
        decision.ruling.verdict == Verdict::Allow
    };
    // What can't be analysed is held back by any rule.
    if !passes("Bash(other *)") {
        return;
    }
    let is_plain = |word: &str| !word.is_empty() && word.chars().all(char::is_alphanumeric);
    let mut rules = Vec::new();
    for record in run(&text).split_terminator("\u{1}\0") {
        let words: Vec<_> = record.split_terminator('\0').collect();
        let [directory, program, arguments @ ..] = &words[..] else { continue };
        let start: Vec<_> = words[1..].iter().copied().take_while(|word| is_plain(word)).collect();
        rules.extend((!start.is_empty()).then(|| format!("Bash({} *)", start.join(" "))));
        if *program == "cat" && arguments.iter().any(|it| Path::new(directory).join(it) == *FILE) {
            rules.push("Read(./s)".into());
        }
    }
    for path in take_written() {
        // A number such as `$$` is taken to name no file that a rule is about.
        let name = path.file_name().unwrap().to_string_lossy();
        if name.chars().all(char::is_alphabetic) {
            rules.push(format!("Edit(/{})", path.display()));
        }
    }
    for rule in rules {
        assert!(!passes(&rule), "{text:?} gets past {rule}");
    }
}

/// Returns what was noted.
fn run(text: &str) -> String {
    fs::create_dir_all(DIRECTORY).unwrap();
    fs::write(FILE, "\n").unwrap();
    fs::write(LOG, "").unwrap();
    let mut bash = Command::new("/jail/bin/bash");
    bash.args(["--norc", "-c", "--", text]).current_dir(ROOT);
    bash.env_clear().envs(project::env()).env("FUNCNEST", "3");
    bash.env("BASH_FUNC_command_not_found_handle%%", NOTE);
    // Whatever it leaves running holds this pipe, and so can't write into the next input's log.
    bash.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    bash.output().expect("only tests/fuzz/run provides this bash");
    String::from_utf8_lossy(&fs::read(LOG).unwrap()).into()
}

fn take_written() -> Vec<PathBuf> {
    let entries = [ROOT, DIRECTORY].into_iter().flat_map(|path| fs::read_dir(path).unwrap());
    let files = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let written = files.filter(|path| path != FILE || fs::read(path).unwrap() != b"\n");
    written.inspect(|path| fs::remove_file(path).unwrap()).collect()
}
