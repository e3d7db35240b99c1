//! The patterns of `Bash(…)` rules, indexed by the program that each one names.
//!
//! An allow rule is matched word for word. An ask or deny rule is matched generously, since a
//! command has many spellings.

use std::collections::HashMap;

use super::{RuleKind, wildcard};

/// Stands in a word for text that is only known once the command runs.
pub(crate) const UNKNOWN: char = '\u{1}';
/// Joins words for an allow rule, so that a space inside a word is not taken for a boundary.
const BOUNDARY: &str = "\0";

/// Options that mean the same, for the programs that deny rules name most.
const SYNONYMS: &[(&str, &str, &str)] = &[
    ("chmod", "--recursive", "-R"),
    ("chown", "--recursive", "-R"),
    ("git", "--force", "-f"),
    ("rm", "--force", "-f"),
    ("rm", "--recursive", "-r"),
    ("rm", "-R", "-r"),
];

#[derive(Debug, Default)]
pub(crate) struct CommandPatterns {
    by_program: HashMap<String, Vec<(CommandPattern, usize)>>,
    /// These have a wildcard in their first word.
    for_any_program: Vec<(CommandPattern, usize)>,
    /// Allow rules without wildcards, as written.
    exact: HashMap<String, usize>,
    /// Ask and deny rules that hold an operator, such as `curl * | sh`, without their spaces.
    compound: Vec<(String, usize)>,
    first: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct CommandPattern {
    /// Without a final `*`.
    words: Vec<String>,
    joined: String,
    /// `joined` followed by any words, if the pattern ended in ` *` or `:*`.
    open: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    /// It depends on text that is only known once the command runs.
    Possible,
    Certain,
}

impl CommandPatterns {
    pub(super) fn add(&mut self, kind: RuleKind, text: &str, id: usize) {
        self.first.get_or_insert(id);
        if kind == RuleKind::Allow && !text.contains('*') {
            self.exact.insert(text.to_owned(), id);
        } else if kind != RuleKind::Allow && text.contains(['|', '&', ';', '>', '<', '(', '`']) {
            let text = text.strip_suffix(":*").map_or(text.to_owned(), |start| format!("{start}*"));
            self.compound.push((text.split_whitespace().collect(), id));
        }
        let pattern = CommandPattern::new(kind, text);
        match pattern.words.first().filter(|program| !program.contains('*')) {
            Some(program) => {
                self.by_program.entry(program.clone()).or_default().push((pattern, id))
            }
            None => self.for_any_program.push((pattern, id)),
        }
    }

    /// Any one rule, to name when all of them could match.
    pub(crate) fn first(&self) -> Option<usize> {
        self.first
    }

    pub(crate) fn allowing(&self, words: &[&str], must_be_exact: bool) -> Option<usize> {
        let mut candidates = self.candidates(words.first()?).peekable();
        candidates.peek()?;
        let joined = words.join(BOUNDARY);
        let is_usable = |pattern: &CommandPattern| {
            !must_be_exact || (pattern.open.is_none() && !pattern.joined.contains('*'))
        };
        candidates
            .find(|(pattern, _)| is_usable(pattern) && pattern.matches(&joined))
            .map(|(_, id)| *id)
    }

    pub(crate) fn allowing_exactly(&self, source: &str) -> Option<usize> {
        self.exact.get(source.trim()).copied()
    }

    /// The rule that matches most surely.
    pub(crate) fn restricting(&self, words: &[&str]) -> Option<(Match, usize)> {
        let program = words.first()?;
        let mut candidates = self.candidates(program).peekable();
        candidates.peek()?;
        let joined = words.join(" ");
        let has_unknown = joined.contains(UNKNOWN);
        let options = options(words);
        let mut possible = None;
        for (pattern, id) in candidates {
            if pattern.matches(&joined) || pattern.matches_reordered(words, &options, false) {
                return Some((Match::Certain, *id));
            }
            if has_unknown
                && possible.is_none()
                && (pattern.could_match(&joined)
                    || pattern.matches_reordered(words, &options, true))
            {
                possible = Some((Match::Possible, *id));
            }
        }
        possible
    }

    /// For a pipeline, a list or a command with its redirects, as written.
    pub(crate) fn restricting_source(&self, source: &str) -> Option<usize> {
        self.compound.first()?;
        let source: String = source.split_whitespace().collect();
        let mut patterns = self.compound.iter();
        patterns.find(|(pattern, _)| wildcard::matches(pattern, &source)).map(|(_, id)| *id)
    }

    fn candidates(&self, program: &str) -> impl Iterator<Item = &(CommandPattern, usize)> {
        self.by_program.get(program).into_iter().flatten().chain(&self.for_any_program)
    }
}

impl CommandPattern {
    pub(crate) fn new(kind: RuleKind, text: &str) -> Self {
        let mut words = split(text.strip_suffix(":*").unwrap_or(text));
        let ends_in_star = words.len() > 1 && words.pop_if(|last| last == "*").is_some();
        let separator = if kind == RuleKind::Allow { BOUNDARY } else { " " };
        if let Some(program) = words.first_mut().filter(|_| kind != RuleKind::Allow)
            && !program.contains(['*', '='])
            && let Some((_, name)) = program.rsplit_once('/')
        {
            *program = name.to_owned();
        }
        let joined = words.join(separator);
        let open = (ends_in_star || text.ends_with(":*")).then(|| format!("{joined}{separator}*"));
        Self { words, joined, open }
    }

    pub(crate) fn allows(&self, words: &[&str]) -> bool {
        self.matches(&words.join(BOUNDARY))
    }

    fn matches(&self, joined: &str) -> bool {
        self.forms().any(|form| wildcard::matches(form, joined))
    }

    fn could_match(&self, joined: &str) -> bool {
        // An unknown word may also turn out to be no word at all.
        let shorter = joined.replace(&format!(" {UNKNOWN}"), "");
        self.matches(&shorter)
            || self.forms().any(|form| wildcard::could_match(form, joined, UNKNOWN))
    }

    fn forms(&self) -> impl Iterator<Item = &String> {
        [&self.joined].into_iter().chain(&self.open)
    }

    /// Whether the command has the pattern's options anywhere, and its other words in order.
    fn matches_reordered(&self, words: &[&str], given: &[String], guesses: bool) -> bool {
        let (Some((program, wanted)), Some((name, arguments))) =
            (self.words.split_first(), words.split_first())
        else {
            return false;
        };
        if program != name {
            return false;
        }
        let is_open = self.open.is_some() || self.joined.ends_with('*');
        let mut operands = wanted.iter().filter(|word| !is_option(word)).peekable();
        let mut may_be_value = false;
        for argument in arguments {
            let fits = |wanted: &&String| {
                wildcard::matches(wanted, argument)
                    || (guesses && wildcard::could_match(wanted, argument, UNKNOWN))
            };
            if is_option(argument) {
                may_be_value = !argument.contains('=') && !argument.starts_with('+');
                continue;
            }
            let is_extra = operands.next_if(fits).is_none();
            if is_extra && is_open && operands.peek().is_none() {
                break;
            }
            if is_extra && !(may_be_value && operands.peek().is_some()) {
                return false;
            }
            may_be_value = false;
        }
        if operands.next().is_some() {
            return false;
        }
        let wanted = options(&self.words.iter().map(String::as_str).collect::<Vec<_>>());
        let is_given = |option: &String| given.iter().any(|given| wildcard::matches(option, given));
        let could_be_option = |word: &&str| word.trim_start_matches('-').starts_with(UNKNOWN);
        (wanted.iter().all(is_given) || (guesses && arguments.iter().any(could_be_option)))
            // `npm --prefix x publish` is still `npm publish`, and `npm publish --dry-run` is not.
            && (is_open
                || arguments.last().is_some_and(|last| !is_option(last))
                || given.iter().all(|option| wanted.contains(option)))
    }
}

/// A leading `+` picks a toolchain, as in `cargo +nightly publish`.
fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with(['-', '+'])
}

/// Each option on its own and in one spelling: `-rf` gives `-r` and `-f`.
fn options(words: &[&str]) -> Vec<String> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    let mut options = Vec::new();
    for word in arguments.iter().take_while(|word| **word != "--").filter(|word| is_option(word)) {
        // The options of `find` are words with one dash.
        let letters = word.strip_prefix('-').filter(|letters| {
            *program != "find" && letters.chars().all(|letter| letter.is_ascii_alphabetic())
        });
        match letters {
            Some(letters) => options.extend(letters.chars().map(|letter| format!("-{letter}"))),
            None => options.push((*word).to_owned()),
        }
    }
    for option in &mut options {
        let mut synonyms = SYNONYMS.iter();
        if let Some((_, _, usual)) =
            synonyms.find(|(of, other, _)| of == program && other == option)
        {
            *option = (*usual).to_owned();
        }
    }
    options
}

/// Splits at spaces and removes quotes, as a shell would.
fn split(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\'' | '"', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            _ if quote == Some(c) => quote = None,
            ('\\', None) => word.get_or_insert_default().extend(chars.next()),
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}
