//! Works out what a shell command would run, with which words and where.
//!
//! tree-sitter checks the grammar and marks the structure (`outline`). Words are read again by
//! bash's own rules (`syntax`, `quoting`), because tree-sitter's differ in many corners. `flow`
//! then follows variables and directories from one command to the next. Whatever any stage can't
//! be sure of becomes a doubt, and the analysis goes on, so that a deny rule still finds the rest.

mod builtins;
mod expansion;
mod flow;
mod outline;
mod quoting;
mod redirects;
mod simple;
mod syntax;
mod variables;
mod wrappers;

use std::path::PathBuf;
use std::rc::Rc;

use crate::programs::Listing;
use crate::rules::UNKNOWN;
pub(crate) use flow::analyse;
pub(crate) use variables::is_safe_variable;
pub(crate) use wrappers::{is_interpreter, is_wrapper};

#[derive(Debug, Default)]
pub(crate) struct Script {
    /// A wrapper comes before what it runs.
    pub(crate) parts: Vec<Part>,
    /// Each pipeline and list as written.
    pub(crate) spans: Vec<String>,
    /// Why the command could do more than `parts` shows. It completes "it …".
    pub(crate) doubt: Option<&'static str>,
    /// A name may then mean something other than the program.
    pub(crate) defines_function: bool,
    pub(crate) changes_directory: bool,
    pub(crate) has_loop: bool,
    /// The first secret variable whose value it uses for more than a test.
    pub(crate) secret: Option<String>,
    /// The first that it only tests, and whether it may show what a test has looked at.
    pub(crate) tested_secret: Option<String>,
    pub(crate) shows_tests: bool,
}

/// One simple command.
#[derive(Debug, Clone, Default)]
pub(crate) struct Part {
    pub(crate) source: Rc<str>,
    /// Each is `NAME=value`.
    pub(crate) assignments: Vec<String>,
    pub(crate) words: Vec<Word>,
    pub(crate) redirects: Vec<Redirect>,
    pub(crate) directories: Directories,
    /// Its standard input is a pipe or a redirect.
    pub(crate) has_input: bool,
    /// The part that runs this one.
    pub(crate) wrapper: Option<usize>,
    pub(crate) role: Role,
    /// Words in code that can't be parsed, any of which may start a command.
    pub(crate) mentions: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Program,
    /// It does nothing worth a rule, besides running what it wraps.
    Harmless,
    /// Harmless as long as what it runs only reads.
    Carrier,
    /// It needs a rule of its own, and its words are a command, not files.
    Launcher,
    /// Like a launcher, but only a rule without wildcards can allow it.
    Guarded,
}

#[derive(Debug, Clone)]
pub(crate) struct Redirect {
    pub(crate) writes: bool,
    pub(crate) path: Word,
}

/// Every directory that a command may run in.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Directories {
    pub(crate) known: Vec<PathBuf>,
    /// It may also be any other.
    pub(crate) is_open: bool,
}

/// A word after quotes, braces and variables are dealt with.
#[derive(Debug, Clone, Default)]
pub(crate) struct Word {
    /// Holds [`UNKNOWN`] for what is only known once the command runs.
    pub(crate) text: String,
    /// The word as a glob, if it is one.
    pub(crate) pattern: Option<String>,
    /// Some of it came from a variable or a substitution.
    pub(crate) is_computed: bool,
    /// What is unknown may become several words, or none.
    pub(crate) may_split: bool,
    /// What is unknown is only digits.
    pub(crate) lacks_only_digits: bool,
    /// The word stands for files that another command lists.
    pub(crate) listing: Option<Rc<Listing>>,
}

impl Word {
    pub(crate) fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(crate) fn unknown() -> Self {
        Self { text: UNKNOWN.into(), is_computed: true, may_split: true, ..Self::default() }
    }

    pub(crate) fn is_unknown(&self) -> bool {
        !self.lacks_only_digits && self.text.contains(UNKNOWN)
    }

    /// The text, if the program is sure to get exactly that.
    pub(crate) fn exact(&self) -> Option<&str> {
        (self.pattern.is_none() && !self.text.contains(UNKNOWN)).then_some(&self.text)
    }

    /// The text, with what a glob leaves open marked as unknown.
    pub(crate) fn open_text(&self) -> String {
        let span = self.text.find(['*', '?', '[']).zip(self.text.rfind(['*', '?', ']']));
        match span.filter(|_| self.pattern.is_some()) {
            Some((first, last)) => {
                format!("{}{UNKNOWN}{}", &self.text[..first], &self.text[last + 1..])
            }
            None => self.text.clone(),
        }
    }

    fn number() -> Self {
        Self { lacks_only_digits: true, may_split: false, ..Self::unknown() }
    }

    fn is_number(&self) -> bool {
        !self.is_unknown() && self.text.chars().all(|c| matches!(c, '0'..='9' | '-' | UNKNOWN))
    }
}

impl Script {
    pub(crate) fn shown_secret(&self) -> Option<&str> {
        self.secret.as_deref().or(self.tested_secret.as_deref().filter(|_| self.shows_tests))
    }
}

impl Part {
    /// The program's name without its directory.
    pub(crate) fn program(&self) -> &str {
        let path = self.words.first().map_or("", |word| word.text.as_str());
        path.rsplit_once('/').map_or(path, |(_, name)| name)
    }

    pub(crate) fn arguments(&self) -> &[Word] {
        self.words.get(1..).unwrap_or_default()
    }

    /// The name and arguments of what an interpreter runs, as in `bash deploy.sh now`.
    pub(crate) fn script(&self) -> Option<(&str, &[Word])> {
        let mut rest = Some(self.arguments()).filter(|_| is_interpreter(self.program()))?;
        while let [option, after @ ..] = rest
            && option.text.starts_with(['-', '+'])
        {
            let takes_value = option.text.ends_with('o') && !option.text.starts_with("--");
            rest = after.get(usize::from(takes_value)..)?;
        }
        let (path, arguments) = rest.split_first()?;
        Some((path.text.rsplit('/').next()?, arguments))
    }
}

impl Directories {
    const MOST: usize = 8;

    /// `None` stands for the unknown ones.
    pub(crate) fn each(&self) -> impl Iterator<Item = Option<&PathBuf>> {
        self.known.iter().map(Some).chain(self.is_open.then_some(None))
    }

    fn add(&mut self, other: &Self) {
        self.is_open |= other.is_open;
        for path in &other.known {
            if self.known.contains(path) {
                continue;
            }
            if self.known.len() < Self::MOST {
                self.known.push(path.clone());
            } else {
                self.is_open = true;
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.known.is_empty() && !self.is_open
    }
}
