//! Puts arguments into a shell command so that they stay data.
//!
//! A value is quoted for the place that it stands in. Where that place is not certain, or another
//! language would read the value, only letters, digits and a few marks may go. Where the value would
//! be run, nothing may. The command is then still decided like any other.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use clauded_proto::one_line;

/// Stands for an argument in the words of a command.
const MARK: char = '\0';
/// The word after one of these is still a program.
const LEADERS: &[&str] = &[
    "!", "builtin", "command", "do", "doas", "elif", "else", "env", "exec", "if", "ionice", "nice",
    "nohup", "setsid", "stdbuf", "sudo", "then", "time", "timeout", "until", "while", "xargs", "{",
];
/// Options of those that take the next word as their value.
const VALUED: &[&str] = &["-C", "-I", "-g", "-s", "-u", "--chdir", "--signal", "--user"];
const EVALUATORS: &[&str] = &["eval", "ssh", "su", "trap", "watch"];
/// Their first operand is run, and without one they run their input.
const SHELLS: &[&str] = &[".", "bash", "dash", "fish", "ksh", "sh", "source", "zsh"];
const INTERPRETERS: &[&str] =
    &["bun", "deno", "lua", "node", "nodejs", "perl", "php", "python", "ruby"];
/// Any of their arguments may be code.
const SCRIPTED: &[&str] = &[
    "awk", "declare", "export", "find", "gawk", "let", "local", "mysql", "psql", "read", "sed",
    "sqlite3", "typeset", "unset", "xargs",
];
/// Syntax that the scan does not follow.
const INTRICATE: &[&str] = &["((", "[[", "$[", "$'", "case ", "=("];

pub(super) struct Hole {
    pub(super) value: String,
    /// What it is where no quotes surround it, if that is not one word.
    pub(super) words: Option<Vec<String>>,
    /// False for a variable, such as the skill's folder.
    pub(super) is_argument: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Quote {
    None,
    Single,
    Double,
    /// In a here-document.
    Document,
}

#[derive(Default)]
struct Scan {
    /// Each simple command, as words without their quotes.
    commands: Vec<Vec<String>>,
    /// The open substitutions, each with the quote around it and the command that it is in.
    outer: Vec<(Quote, Vec<String>)>,
    words: Vec<String>,
    is_in_word: bool,
    is_intricate: bool,
    /// It runs commands from a place that the scan does not look into.
    is_opaque: bool,
    /// The line that ends its here-document, and whether the shell leaves the text alone.
    document: Option<(String, bool)>,
    is_document_next: bool,
}

/// Each stretch is some of the command, and the placeholder that follows it.
pub(super) fn fill_command(stretches: &[(String, Option<Hole>)]) -> Result<String, String> {
    let (mut scan, mut quote, mut quotes) = (Scan::default(), Quote::None, Vec::new());
    for (text, hole) in stretches {
        quote = scan.read(text, quote);
        quotes.push(quote);
        match hole {
            Some(_) if quote == Quote::Document => {}
            Some(Hole { is_argument: true, .. }) => scan.push(MARK),
            Some(Hole { value, .. }) => value.chars().for_each(|character| scan.push(character)),
            None => {}
        }
    }
    scan.end_command();
    // These take a variable's name there, in which a subscript is evaluated.
    let names_variable = |(program, rest): (&str, &[String])| {
        matches!(program, "printf" | "test" | "[") && rest.iter().any(|word| word == "-v")
    };
    let is_unsure = scan.is_intricate
        || scan.is_opaque
        || quote != Quote::None
        || !scan.outer.is_empty()
        || scan.programs().any(names_variable);
    let (runs, interprets) = (scan.is_opaque || scan.runs_arguments(), scan.interprets_arguments());

    let refuse = |problem: &str| {
        Err(format!("the command that starts `{}` {problem}", one_line(&stretches[0].0, 60)))
    };
    let is_literal = scan.document.as_ref().is_some_and(|(_, is_literal)| *is_literal);
    let has_arithmetic =
        stretches.iter().any(|(text, _)| text.contains("((") || text.contains("$["));
    let mut command = String::new();
    for ((text, hole), quote) in stretches.iter().zip(quotes) {
        command += text;
        let is_unsure = is_unsure || (quote == Quote::Document && !is_literal);
        let Some(Hole { value, words, is_argument }) = hole else { continue };
        let is_plain = value.chars().all(|c| is_plain(c) || c == ' ');
        let problem = if *is_argument && runs && !value.is_empty() {
            "may run its argument as a command, and an argument is only ever text"
        } else if (is_unsure || *is_argument && interprets) && !is_plain || value.contains(MARK) {
            "can't quote that value safely, so it takes only letters, digits, spaces and _-./:@%+=,"
        } else {
            // Or the value would become part of that variable's name.
            let unnamed = command.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            if matches!(quote, Quote::None | Quote::Double)
                && unnamed.len() < command.len()
                && unnamed.ends_with('$')
            {
                command += "\"\"";
            }
            match (quote, words) {
                (Quote::None, None) if value.contains(' ') && !has_arithmetic => {
                    command += &quoted(value)
                }
                _ if is_unsure => command += value,
                (Quote::Document, _) => command += value,
                (Quote::Single, _) => command += &value.replace('\'', r"'\''"),
                (Quote::Double, _) if is_plain => command += value,
                (Quote::Double, _) => drop(write!(command, "\"{}\"", quoted(value))),
                (Quote::None, None) => command += &quoted(value),
                (Quote::None, Some(words)) => {
                    command += &Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ");
                }
            }
            continue;
        };
        return refuse(problem);
    }
    if let Some((end, _)) = &scan.document {
        let ends = |text: &str| text.lines().filter(|line| line.trim().starts_with(end)).count();
        let template: Vec<_> = stretches.iter().map(|(text, _)| text.as_str()).collect();
        if ends(&command) != ends(&template.join("\0")) {
            return refuse("has a here-document that this value would end");
        }
    }
    Ok(command)
}

impl Scan {
    /// Returns the quote that is open at the end.
    fn read(&mut self, text: &str, mut quote: Quote) -> Quote {
        let unclosed = |open: &str| text.rsplit_once(open).is_some_and(|it| !it.1.contains('}'));
        self.is_intricate |= INTRICATE.iter().any(|syntax| text.contains(syntax)) || unclosed("${");
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match (quote, character) {
                (Quote::Document, _) => quote = self.read_document(character, &mut characters),
                (Quote::Single, '\'') | (Quote::Double, '"') => quote = Quote::None,
                (Quote::Single, _) => self.push(character),
                (_, '`') => self.is_opaque = true,
                (_, '\\') => match characters.next() {
                    Some('\n') => {}
                    Some(escaped) => self.push(escaped),
                    None => self.is_intricate = true,
                },
                (_, '$') if characters.peek().is_none() => self.is_intricate = true,
                (_, '$') if characters.next_if_eq(&'(').is_some() => {
                    self.push('$');
                    self.outer.push((quote, std::mem::take(&mut self.words)));
                    (quote, self.is_in_word) = (Quote::None, false);
                }
                (Quote::Double, _) => self.push(character),
                (_, '\'') => quote = Quote::Single,
                (_, '"') => quote = Quote::Double,
                (_, '<') if characters.next_if_eq(&'<').is_some() => {
                    self.open_document(&mut characters)
                }
                (_, '\n') if std::mem::take(&mut self.is_document_next) => {
                    self.end_command();
                    quote = self.read_document('\n', &mut characters);
                }
                (_, '#') if !self.is_in_word => {
                    self.is_opaque |= self.is_document_next;
                    self.is_intricate |= !characters.by_ref().any(|it| it == '\n');
                    self.end_command();
                }
                (_, '(') => {
                    self.outer.push((quote, std::mem::take(&mut self.words)));
                    self.is_in_word = false;
                }
                (_, ')') => {
                    let is_tainted = self.words.iter().any(|word| word.contains(MARK));
                    self.end_command();
                    (quote, self.words) = self.outer.pop().unwrap_or((Quote::None, Vec::new()));
                    self.is_in_word = self.words.last().is_some_and(|word| word.ends_with('$'));
                    if is_tainted && self.is_in_word {
                        self.push(MARK);
                    }
                }
                (_, '&') if self.words.last().is_some_and(|word| word.ends_with('>')) => {}
                (_, ';' | '&' | '|' | '\n') => self.end_command(),
                (_, ' ' | '\t') => self.is_in_word = false,
                _ => self.push(character),
            }
        }
        quote
    }

    /// After `<<`. Only one here-document is followed, and none inside a substitution.
    fn open_document(&mut self, characters: &mut Peekable<Chars<'_>>) {
        self.is_in_word = false;
        if characters.next_if_eq(&'<').is_some() {
            return;
        }
        while characters.next_if(|c| "- \t".contains(*c)).is_some() {}
        let is_part = |c: &char| !c.is_whitespace() && !";&|<>()".contains(*c);
        let word: String = std::iter::from_fn(|| characters.next_if(is_part)).collect();
        let end = word.replace(['\'', '"', '\\'], "");
        self.is_opaque |= self.document.is_some() || end.is_empty() || characters.peek().is_none();
        self.is_intricate |= !self.outer.is_empty();
        self.is_document_next = true;
        self.document = Some((end.clone(), end != word));
    }

    /// Takes one character of a here-document, and its last line if that comes next.
    fn read_document(&mut self, character: char, rest: &mut Peekable<Chars<'_>>) -> Quote {
        let Some((end, is_literal)) = &self.document else { return Quote::None };
        let runs = character == '`' || (character == '$' && rest.peek().is_none_or(|c| *c == '('));
        self.is_opaque |= runs && !is_literal;
        let line = || rest.clone().take_while(|c| *c != '\n').collect::<String>();
        if character != '\n' || line().trim() != end {
            return Quote::Document;
        }
        // An indented end, or one that a placeholder follows, may be no end to the shell.
        self.is_intricate |= line() != *end;
        while rest.next_if(|c| *c != '\n').is_some() {}
        Quote::None
    }

    fn push(&mut self, character: char) {
        match self.words.last_mut() {
            Some(word) if self.is_in_word => word.push(character),
            _ => self.words.push(character.into()),
        }
        self.is_in_word = true;
    }

    fn end_command(&mut self) {
        self.commands.push(std::mem::take(&mut self.words));
        self.is_in_word = false;
    }

    /// Each command from its program on.
    fn programs(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.commands.iter().filter_map(|words| {
            let leads = |word: &String| {
                LEADERS.contains(&&**word)
                    || is_assignment(word)
                    || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            };
            let is_value = |at: usize| {
                at > 0 && VALUED.contains(&&*words[at - 1]) && !words[at].contains(MARK)
            };
            let start = (0..words.len()).find(|at| !leads(&words[*at]) && !is_value(*at))?;
            let (program, rest) = words[start..].split_first()?;
            Some((&**program, rest))
        })
    }

    fn assigns_argument(&self) -> bool {
        let mut firsts = self.commands.iter().flat_map(|words| {
            words.iter().take_while(|word| is_assignment(word) || LEADERS.contains(&word.as_str()))
        });
        firsts.any(|word| word.contains(MARK))
    }

    fn runs_arguments(&self) -> bool {
        self.programs().any(|(program, rest)| {
            let name = program.rsplit('/').next().unwrap_or_default();
            let script = rest.iter().find(|word| !word.starts_with(['-', '<']));
            let is_inline =
                rest.iter().take_while(|it| it.starts_with('-')).any(|it| it.contains('c'));
            let is_exec = |pair: &[String]| pair[0].starts_with("-exec") && pair[1].contains(MARK);
            program.contains(MARK)
                || (program.starts_with('$') && self.assigns_argument())
                || EVALUATORS.contains(&name)
                || rest.windows(2).any(is_exec)
                || (0..rest.len()).any(|at| is_inline_shell(&rest[at], &rest[at + 1..]))
                || is_inline_shell(program, rest)
                || (SHELLS.contains(&name)
                    && (is_inline || script.is_none_or(|it| it.contains(MARK))))
                || (is_interpreter(name) && script.is_some_and(|word| word.starts_with(MARK)))
        })
    }

    /// Whether a program would read an argument as code of its own, or a later command may.
    fn interprets_arguments(&self) -> bool {
        let is_scripted = |(program, rest): (&str, &[String])| {
            let name = program.rsplit('/').next().unwrap_or_default();
            let has_script = match rest {
                [option, module, ..] if option == "-m" => module != "timeit",
                _ => rest.first().is_some_and(|word| !word.starts_with(['-', '<'])),
            };
            let only_searches = matches!(name, "grep" | "egrep" | "fgrep" | "rg");
            let is_code = |pair: &[String]| {
                ["-c", "-e", "--eval"].contains(&&*pair[0]) && pair[1].contains(MARK)
            };
            (SCRIPTED.contains(&name)
                && (self.document.is_some() || rest.iter().any(|word| word.contains(MARK))))
                || (is_interpreter(name) && !has_script)
                || (!only_searches && rest.windows(2).any(is_code))
        };
        self.programs().any(is_scripted)
    }
}

/// Whether a shell gets an argument in the code of its `-c`, as in `docker exec app bash -lc …`.
fn is_inline_shell(program: &str, rest: &[String]) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    let is_option = |word: &&String| word.starts_with('-') || *word == "pipefail";
    let options: Vec<_> = rest.iter().take_while(is_option).collect();
    SHELLS.contains(&name)
        && name.ends_with("sh")
        && options.iter().any(|option| !option.starts_with("--") && option.contains('c'))
        && rest.get(options.len()).is_some_and(|code| code.contains(MARK))
}

fn is_interpreter(name: &str) -> bool {
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| !name.is_empty() && is_name(name))
}

fn is_plain(character: char) -> bool {
    character.is_alphanumeric() || "_-./:@%+=,".contains(character)
}

/// A plain word goes as it is, so that rules match it as they would a typed one.
fn quoted(word: &str) -> String {
    match !word.is_empty() && !word.starts_with('=') && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::super::arguments::Arguments;

    fn fill(template: &str, typed: &str) -> Result<String, String> {
        let variable = |name: &str| (name == "DIR").then(|| "/my $dir".to_owned());
        Arguments::new(typed, &[], &variable).fill_command(template, 9999)
    }

    #[test]
    fn plain_values_go_as_they_are_and_others_are_quoted() {
        for (template, typed, expected) in [
            ("gh pr view $0 2>&1", "12", "gh pr view 12 2>&1"),
            ("run $ARGUMENTS", "\"a b\" --n 3;x", "run 'a b' --n '3;x'"),
            ("run $ARGUMENTS", "", "run "),
            ("ls $0; grep -v x f", "'two words'", "ls 'two words'; grep -v x f"),
            ("[[ -e a ]] && ls $0", "'two words'", "[[ -e a ]] && ls 'two words'"),
            ("echo \"$P$0\"", "abc", "echo \"$P\"\"abc\""),
            ("echo $(( 1 + $0 ))", "'2 + 3'", "echo $(( 1 + 2 + 3 ))"),
            ("phpunit $0; bundle $0", "a", "phpunit a; bundle a"),
            ("python3 -m pytest $0", "a[1]", "python3 -m pytest 'a[1]'"),
            ("grep -c $0 f", "a*", "grep -c 'a*' f"),
            ("sudo -u www ls $0", "a;b", "sudo -u www ls 'a;b'"),
            ("bash run.sh -rc $0", "a;b", "bash run.sh -rc 'a;b'"),
            (
                "python3 ${DIR}/x.py \"$ARGUMENTS\"",
                "a $b",
                "python3 '/my $dir'/x.py \"\"'a $b'\"\"",
            ),
            ("cat <<E\n$ARGUMENTS\nE", "two words", "cat <<E\ntwo words\nE"),
            ("A=\"$0\"; echo \"$A\"", "a;b", "A=\"\"'a;b'\"\"; echo \"$A\""),
        ] {
            assert_eq!(fill(template, typed).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_place_that_would_run_the_value_is_refused() {
        for template in [
            "$ARGUMENTS",
            "a && sudo -n $0 x",
            "sudo -u www $0",
            "timeout -s KILL 5 $0",
            "docker exec app bash -lc \"echo $0\"",
            "bash -euo pipefail -xc \"echo $0\"",
            "./bin/$0.sh",
            "echo \"$($0)\"",
            "$(echo $0)",
            "eval echo $0",
            "bash -lc 'echo $0'",
            "sh $0",
            "echo $0 | sh",
            "X=$0; $X",
            "a # $0",
            "echo \"`$0`\"",
            "cat <<E\n$($0)\nE",
            "bash <<'E'\n$0\nE",
            "find . -exec $0 {} +",
            "python3 -c \"$0\"",
        ] {
            assert!(fill(template, "id").unwrap_err().contains("may run"), "{template}");
        }
        for template in [
            "cat <<E\n$0\nE",
            "echo $(( 1 + $0 ))",
            "node -e \"f('$0')\"",
            "sed s/a/$0/",
            "printf -v $0 x",
        ] {
            assert!(fill(template, "a;b").unwrap_err().contains("only letters"), "{template}");
            assert!(fill(template, "12").is_ok(), "{template}");
        }
        assert!(fill("cat <<'END'\nE$ARGUMENTS\nEND", "ND\nid").unwrap_err().contains("would end"));
    }

    #[test]
    fn bash_gets_any_value_back_as_it_was_typed() {
        let parts =
            ["'", "\"", "\\", "$(id)", "`id`", ";", "\n", " ", "#", "!", "*", ")", "$X", "é"];
        let templates = [
            ("printf %s \"<$ARGUMENTS>\"", "<", ">"),
            ("printf %s '\"$ARGUMENTS.'", "\"", "."),
            ("# it's\nprintf %s \"$(printf %s \\\" '$ARGUMENTS'.)\"", "\"", "."),
            ("cat <<'END' | head -c -1\n'$ARGUMENTS\nEND", "'", ""),
            ("(printf %s \"$(printf \"'\")$ARGUMENTS.\")", "'", "."),
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..40 {
            let middle: String = (0..6).map(|_| parts[random.usize(..parts.len())]).collect();
            let value = format!("a{middle}z");
            let filled = templates.map(|(template, ..)| fill(template, &value).unwrap());
            let mut bash = std::process::Command::new("/bin/bash");
            let output = bash.env_clear().args(["-c", &filled.join("\n")]).output().unwrap();
            let expected = templates.map(|(_, before, after)| format!("{before}{value}{after}"));
            assert_eq!(String::from_utf8(output.stdout).unwrap(), expected.concat());
        }
    }
}
