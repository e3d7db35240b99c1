//! The programs that run another command, and how to find that command among their words.

use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use super::flow::{Flow, Stream};
use super::simple::split_assignment;
use super::syntax::{Dialect, MAX_DEPTH, OTHER_SHELL, TOO_COMPLEX};
use super::{Directories, Part, Role, Word};
use crate::programs::{self, Find, Git, Options, is_listed};
use crate::rules::UNKNOWN;

pub(super) const COMPUTED: &str = "computes the name of a program";
const HIDDEN_COMMAND: &str = "passes on a command in a way that can't be followed";
const UNSEEN_SCRIPT: &str = "feeds a shell with commands that can't be seen";

struct Wrapper {
    names: &'static str,
    flags: &'static str,
    /// The options that take a value.
    values: &'static str,
    /// How many operands stand before the command.
    operands: usize,
    role: Role,
}

const fn wrapper(
    names: &'static str,
    flags: &'static str,
    values: &'static str,
    operands: usize,
    role: Role,
) -> Wrapper {
    Wrapper { names, flags, values, operands, role }
}

/// An option that is not listed makes the command unanalysable.
#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    wrapper("builtin noglob nohup", "", "", 0, Role::Harmless),
    wrapper("command", "-p -v -V", "", 0, Role::Harmless),
    wrapper("exec", "-c -l", "-a", 0, Role::Harmless),
    wrapper("env", "- -i -0 -v --ignore-environment --null", "-u -C --unset --chdir", 0, Role::Harmless),
    wrapper("nice", "-0 -1 -2 -3 -4 -5 -6 -7 -8 -9", "-n --adjustment", 0, Role::Harmless),
    wrapper("stdbuf", "", "-i -o -e --input --output --error", 0, Role::Harmless),
    wrapper("time", "-p -v -l -q --portability --verbose", "-f --format", 0, Role::Harmless),
    wrapper("timeout gtimeout", "-v -f -p --verbose --foreground --preserve-status", "-k -s --kill-after --signal", 1, Role::Harmless),
    wrapper("xargs", "-0 -r -t -x --null --no-run-if-empty --verbose", "-I -L -n -P -d -s --max-args --max-procs --delimiter", 0, Role::Carrier),
    wrapper("sudo doas", "-A -b -E -H -k -n -P -S --preserve-env --non-interactive", "-u -g -p --user --group", 0, Role::Launcher),
    wrapper("busybox toybox caffeinate unbuffer", "", "", 0, Role::Launcher),
    wrapper("taskset chrt", "-a -b -c -f -i -o -r", "", 1, Role::Launcher),
    wrapper("setsid", "-c -f -w --ctty --fork --wait", "", 0, Role::Guarded),
    wrapper("ionice", "-t", "-c -n --class --classdata", 0, Role::Guarded),
    wrapper("flock", "-e -F -n -o -s -u -x --nonblock --shared --exclusive", "-E -w --timeout", 1, Role::Guarded),
    wrapper("watch", "-b -c -d -e -g -p -t -x --color --differences", "-n --interval", 0, Role::Guarded),
];
/// The options of these are too many to list, so any of their words may start a command.
const LAUNCHERS: &str = "bunx bwrap chroot chronic dbus-run-session direnv entr fakeroot faketime \
    firejail gdb hyperfine ltrace mise nix-shell npx nsenter numactl parallel perf pkexec prlimit \
    proxychains runuser screen script setarch setpriv sg ssh strace su systemd-run tmux unshare \
    uvx valgrind xvfb-run";
/// These are launchers when their first word is `run` or `exec`.
const RUNNERS: &str =
    "bundle conda docker kubectl npm pdm pipenv pnpm podman poetry rustup uv yarn";
const SHELLS: &str = "ash bash csh dash fish ksh mksh rbash sh tcsh zsh";
const INTERPRETERS: &str = "awk bun deno gawk lua mawk node nodejs osascript perl php pwsh python \
    Rscript ruby tclsh";
/// Code without any of these is taken to start no command.
const STARTS_COMMANDS: &[&str] =
    &["system", "exec", "spawn", "subprocess", "popen", "qx", "`", "|"];
const MAX_MENTIONS: usize = 4096;

/// Whether the program's words are another command.
pub(crate) fn is_wrapper(program: &str) -> bool {
    is_listed(LAUNCHERS, program)
        || matches!(program, "eval" | "trap")
        || WRAPPERS.iter().any(|wrapper| is_listed(wrapper.names, program))
}

/// Whether the program runs whatever code it is given.
pub(crate) fn is_interpreter(program: &str) -> bool {
    let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    is_listed(INTERPRETERS, unversioned)
        || is_listed(SHELLS, program)
        || matches!(program, "source" | ".")
}

impl Flow<'_> {
    /// `in_shell` is false where another program starts it, so that it can't be a builtin.
    pub(super) fn start(&mut self, part: Part, input: &Stream, in_shell: bool) {
        let Some(first) = part.words.first() else { return };
        if first.is_computed || first.exact().is_none() {
            self.doubt(COMPUTED);
        } else if first.text.starts_with('{') && self.dialect == Dialect::Zsh {
            self.doubt(OTHER_SHELL);
        }
        if self.depth > 2 * MAX_DEPTH || !self.spend(1) {
            return self.doubt(TOO_COMPLEX);
        }
        let at = self.add(part.clone());
        // What the inner commands have in common. The redirects stay with the outer one.
        let outer = Part {
            redirects: Vec::new(),
            directories: self.script.parts[at].directories.clone(),
            wrapper: Some(at),
            ..part
        };
        let (name, arguments) = (outer.program(), outer.arguments());
        self.depth += 1;
        let builtin = in_shell.then(|| self.builtin(at, &outer.words[0].text, arguments)).flatten();
        let role = if let Some(role) = builtin {
            role
        } else if let Some(wrapper) = WRAPPERS.iter().find(|wrapper| is_listed(wrapper.names, name))
        {
            self.unwrap(wrapper, &outer, input, in_shell)
        } else {
            match name {
                "find" => self.find(&outer),
                "git" => self.git(&outer),
                "source" | "." => self.source(&outer, input),
                _ if is_listed(SHELLS, name) => self.shell(&outer, input),
                _ => self.script.parts[at].mentions = mentions(&outer, input),
            }
            self.script.parts[at].role
        };
        self.script.parts[at].role = role;
        self.depth -= 1;
    }

    /// A script that the command itself writes is as hidden as one that is piped in.
    pub(super) fn doubt_scripts_written_here(&mut self) {
        let file_name = |word: &Word| Some(Path::new(&word.text).file_name()?.to_owned());
        let mut written = HashSet::new();
        let mut runs_one = false;
        for part in &self.script.parts {
            let is_shell =
                is_listed(SHELLS, part.program()) || matches!(part.program(), "source" | ".");
            let scripts = part.words.iter().take(if is_shell { usize::MAX } else { 1 });
            let mut scripts = scripts.filter(|word| is_shell || word.text.contains('/'));
            runs_one |=
                scripts.any(|word| file_name(word).is_some_and(|name| written.contains(&name)));
            let outputs = part.redirects.iter().filter(|redirect| redirect.writes);
            let copies = part.arguments().iter().filter(|_| part.program() == "tee");
            written
                .extend(outputs.map(|redirect| &redirect.path).chain(copies).filter_map(file_name));
        }
        if runs_one {
            self.doubt("runs a script that it writes itself");
        }
    }

    fn unwrap(&mut self, wrapper: &Wrapper, outer: &Part, input: &Stream, in_shell: bool) -> Role {
        let name = outer.program();
        let options =
            Options::parse(outer.arguments(), |option| is_listed(wrapper.values, option), true);
        let mut skipped = options.operands.iter().take(wrapper.operands);
        if options.is_vague
            || !options.has_only(&format!("{} {}", wrapper.flags, wrapper.values))
            || skipped.any(|word| word.exact().is_none() && !word.is_number())
        {
            self.doubt(HIDDEN_COMMAND);
            self.mention_all(outer);
        }
        let words = options.operands.iter().skip(wrapper.operands).map(|word| (*word).clone());
        let mut inner = Part { words: words.collect(), ..outer.clone() };
        let mut role = wrapper.role;
        match name {
            "command" if options.has("-v -V") => return Role::Harmless,
            "env" | "sudo" | "doas" => {
                let is_setting = |word: &&Word| word.text == "-" || word.text.contains('=');
                let count = inner.words.iter().take_while(is_setting).count();
                for word in inner.words.drain(..count).collect::<Vec<_>>() {
                    let (variable, value) = split_assignment(&word);
                    if word.may_split || variable.contains(UNKNOWN) {
                        self.doubt(HIDDEN_COMMAND);
                    }
                    self.inspect_assignment(variable, &value);
                    inner.assignments.push(word.text);
                }
                for directory in options.values("-C --chdir") {
                    inner.directories = moved(&inner.directories, directory);
                }
                // On its own, `env` prints every secret in the environment.
                if !options.has_only("") || inner.words.is_empty() {
                    role = Role::Launcher;
                }
                self.variables.is_env_stale |= role == Role::Launcher && !inner.words.is_empty();
            }
            "exec" if !options.has_only("") => role = Role::Launcher,
            "xargs" => {
                let mut item = Word::unknown();
                if let Stream::Files(listing) = input {
                    item.listing = (!options.has("-d --delimiter")).then(|| Rc::clone(listing));
                }
                if inner.words.is_empty() {
                    inner.words.push(Word::literal("echo"));
                }
                match options.values("-I").last() {
                    Some(marker) => fill_in(&mut inner.words, &marker.text, &item),
                    None => inner.words.push(item),
                }
                if options.has("-I") && options.has("-L -n --max-args") {
                    inner.words.push(Word::unknown());
                }
                inner.has_input = false;
                self.start(inner, &Stream::Unknown, false);
                return if options.has_only("") { Role::Harmless } else { role };
            }
            "watch" if !options.has("-x") => {
                let words: Vec<_> = inner.words.iter().map(Word::open_text).collect();
                self.child_shell(&words.join(" "), Dialect::Posix, outer.wrapper);
                return role;
            }
            "flock"
                if inner
                    .words
                    .first()
                    .is_some_and(|word| is_listed("-c --command", &word.text)) =>
            {
                let text = inner.words.get(1).map(Word::open_text).unwrap_or_default();
                self.child_shell(&text, Dialect::Posix, outer.wrapper);
                return role;
            }
            _ => {}
        }
        self.start(inner, input, in_shell && matches!(name, "builtin" | "command" | "noglob"));
        role
    }

    fn find(&mut self, outer: &Part) {
        let find = Find::parse(outer.arguments());
        if find.is_vague {
            self.doubt(HIDDEN_COMMAND);
        }
        let listing = Some(Rc::new(find.listing(false)));
        for (words, runs_elsewhere) in &find.commands {
            // At the end, `{}` may stand for many files at once.
            let may_split = words.last().is_some_and(|last| last.text == "{}");
            let item = Word { listing: listing.clone(), may_split, ..Word::unknown() };
            let mut inner = Part { words: words.to_vec(), has_input: false, ..outer.clone() };
            fill_in(&mut inner.words, "{}", &item);
            inner.directories.is_open |= runs_elsewhere;
            self.start(inner, &Stream::Unknown, false);
        }
    }

    fn git(&mut self, outer: &Part) {
        let git = Git::parse(outer.arguments());
        if git.may_run_anything {
            self.doubt(HIDDEN_COMMAND);
            self.mention_all(outer);
        }
        for command in programs::commands_in_git(git.rest) {
            self.child_shell(&command, Dialect::Posix, outer.wrapper);
        }
    }

    fn source(&mut self, outer: &Part, input: &Stream) {
        self.script_file(outer, outer.arguments().iter().find(|word| word.text != "--"), input);
        self.variables.forget_all();
        self.variables.is_env_stale = true;
    }

    fn shell(&mut self, outer: &Part, input: &Stream) {
        let (mut takes_text, mut reads_input) = (false, false);
        let mut words = outer.arguments().iter();
        let operand = loop {
            let Some(word) = words.next() else { break None };
            match word.text.as_str() {
                "--version" | "--help" => return,
                "--" | "-" => break words.next(),
                "--login" | "--noprofile" | "--norc" | "--no-rcs" => {}
                option if option.starts_with(['-', '+']) => {
                    if option.starts_with("-n") && option.len() == 2 && words.len() == 1 {
                        return;
                    }
                    let names_option = option.ends_with('o') && !option.starts_with("--");
                    let value = names_option.then(|| words.next()).flatten();
                    if !option[1..]
                        .trim_end_matches('o')
                        .chars()
                        .all(|letter| "celsuvx".contains(letter))
                        || value.is_some_and(|value| {
                            !is_listed("errexit nounset pipefail xtrace", &value.text)
                        })
                    {
                        self.doubt(HIDDEN_COMMAND);
                        self.mention_all(outer);
                    }
                    takes_text |= option.contains('c');
                    reads_input |= option.contains('s');
                }
                _ => break Some(word),
            }
        };
        match operand {
            Some(text) if takes_text => self.shell_text(outer, &text.open_text()),
            _ => self.script_file(outer, operand.filter(|_| !reads_input), input),
        }
    }

    /// What a script on disk does is out of sight, as with any other program.
    fn script_file(&mut self, outer: &Part, file: Option<&Word>, input: &Stream) {
        let is_device =
            |text: &str| text.contains("dev/") || text.contains("proc/") || text.ends_with("stdin");
        if file.is_some_and(|file| file.exact().is_some_and(|text| !is_device(text))) {
            return;
        }
        if file.is_some() || !matches!(input, Stream::Text(_)) {
            self.doubt(UNSEEN_SCRIPT);
        }
        if let Stream::Text(text) = input {
            // A command in the text could read a part of the rest, and so change what it means.
            if text.contains("read") || text.contains("head") || text.contains("dd ") {
                self.doubt(UNSEEN_SCRIPT);
            }
            self.shell_text(outer, text);
        }
    }

    fn shell_text(&mut self, outer: &Part, text: &str) {
        let dialect = match outer.program() {
            "bash" | "rbash" => Dialect::Bash,
            "zsh" => Dialect::Zsh,
            "sh" | "dash" | "ash" => Dialect::Posix,
            _ => {
                self.doubt(OTHER_SHELL);
                Dialect::Bash
            }
        };
        if let Some(at) = outer.wrapper {
            self.script.parts[at].role = Role::Launcher;
        }
        self.child_shell(text, dialect, outer.wrapper);
    }

    fn mention_all(&mut self, outer: &Part) {
        if let Some(at) = outer.wrapper {
            self.script.parts[at].mentions =
                loose_words(outer.arguments().iter().map(|word| &word.text[..]));
        }
    }
}

/// The words that a launcher or an interpreter may run as a command.
fn mentions(part: &Part, input: &Stream) -> Vec<String> {
    let (name, arguments) = (part.program(), part.arguments());
    let texts = arguments.iter().map(|word| word.text.as_str());
    let runs = |word: &Word| matches!(word.text.as_str(), "run" | "exec" | "dlx");
    if is_listed(LAUNCHERS, name) || (is_listed(RUNNERS, name) && arguments.iter().any(runs)) {
        return loose_words(texts);
    }
    let code = texts.chain(match input {
        Stream::Text(text) => Some(&**text),
        _ => None,
    });
    let starts_commands = |code: &&str| STARTS_COMMANDS.iter().any(|sign| code.contains(sign));
    match name {
        _ if is_interpreter(name) => loose_words(code.filter(starts_commands)),
        "sed" if !programs::sed_only_edits(arguments) => loose_words(code),
        _ => Vec::new(),
    }
}

fn loose_words<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`()[]{},;|&<>=!\\".contains(c);
    let words = texts.flat_map(|text| text.split(is_separator)).filter(|word| !word.is_empty());
    words.take(MAX_MENTIONS).map(str::to_owned).collect()
}

/// Puts `item` where `xargs -I` or `find -exec` would put a file's name.
fn fill_in(words: &mut [Word], marker: &str, item: &Word) {
    for word in words.iter_mut().filter(|word| word.text.contains(marker)) {
        *word = match word.text == marker {
            true => item.clone(),
            false => Word { text: word.text.replace(marker, &item.text), ..Word::unknown() },
        };
    }
}

fn moved(directories: &Directories, to: &Word) -> Directories {
    match to.exact() {
        Some(path) => {
            let known = directories.known.iter().map(|directory| directory.join(path)).collect();
            Directories { known, ..*directories }
        }
        None => Directories { is_open: true, ..directories.clone() },
    }
}
