//! Turns the pieces of a word into the words that a program gets, as far as they can be known.

use std::mem;
use std::rc::Rc;

use super::Word;
use super::flow::{Flow, Stream};
use super::quoting::{EVALUATES, Piece, name_length};
use super::syntax::Dialect;
use crate::rules::UNKNOWN;

const MAX_BRACES: usize = 16;
const MAX_BRACE_WORDS: usize = 256;

/// A piece whose substitutions have been followed.
#[derive(Debug, Clone)]
pub(super) enum Atom {
    Bare(char),
    Quoted(Rc<str>),
    /// The possible values of a variable or substitution, and whether it is quoted.
    Value(Rc<[Word]>, bool),
}

/// Which of its possible values a loop's variable takes.
pub(super) type Choice<'a> = Option<(&'a Rc<[Word]>, usize)>;

impl Flow<'_> {
    /// Follows everything that expanding these pieces would run.
    pub(super) fn evaluate(&mut self, pieces: &[Piece]) -> Vec<Atom> {
        let mut atoms = Vec::new();
        let one = |word: Word, is_quoted| Atom::Value(Rc::new([word]), is_quoted);
        for piece in pieces {
            match piece {
                Piece::Bare(text) => atoms.extend(text.chars().map(Atom::Bare)),
                Piece::Quoted(text) => atoms.push(Atom::Quoted(text.as_str().into())),
                Piece::Variable { name, is_quoted } => {
                    self.note_use(name);
                    atoms.push(Atom::Value(self.variable(name), *is_quoted));
                }
                Piece::Substitution { tokens, is_quoted } => {
                    let word = match self.subshell(tokens) {
                        Stream::Text(text) => Word::literal(text.trim_end_matches('\n')),
                        Stream::Number => Word::number(),
                        Stream::Files(listing) if !is_quoted => {
                            Word { listing: Some(listing), ..Word::unknown() }
                        }
                        _ => Word::unknown(),
                    };
                    atoms.push(one(word, *is_quoted));
                }
                Piece::Process { tokens, is_input } => {
                    self.subshell(tokens);
                    // Like these two, it is a pipe and not a file.
                    let path = if *is_input { "/dev/stdin" } else { "/dev/stdout" };
                    atoms.push(one(Word::literal(path), true));
                }
                Piece::Arithmetic(inner) => {
                    self.arithmetic(inner);
                    atoms.push(one(Word::number(), true));
                }
                Piece::Number => atoms.push(one(Word::number(), true)),
                Piece::Unknown(inner) | Piece::QuotedUnknown(inner) => {
                    self.evaluate(inner);
                    atoms.push(one(Word::unknown(), matches!(piece, Piece::QuotedUnknown(_))));
                }
                Piece::Uses(name) => self.note_use(name),
                Piece::Assigns(name) => self.assign_visibly(name, vec![Word::unknown()]),
            }
        }
        atoms
    }

    /// Arithmetic evaluates the values of the variables in it, and a subscript there can run code.
    pub(super) fn arithmetic(&mut self, pieces: &[Piece]) {
        let mut text = String::new();
        for piece in pieces {
            match piece {
                Piece::Bare(plain) | Piece::Quoted(plain) => text += plain,
                Piece::Variable { name, .. } => {
                    self.variables.note_evaluated(name);
                    text.push(UNKNOWN);
                }
                other => {
                    let atoms = self.evaluate(std::slice::from_ref(other));
                    if !self.join(&atoms).is_number() {
                        self.doubt(EVALUATES);
                    }
                    text.push(UNKNOWN);
                }
            }
        }
        let assigns = ["==", "!=", " <=", " >="]
            .iter()
            .fold(text.clone(), |text, test| text.replace(test, ""));
        let assigns = ["=", "++", "--"].iter().any(|operator| assigns.contains(operator));
        if text.contains(['$', '`']) {
            self.doubt(EVALUATES);
        }
        let names = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != UNKNOWN);
        for name in
            names.filter(|name| name.contains(|c: char| c.is_ascii_alphabetic() || c == '_'))
        {
            if name.contains(UNKNOWN) {
                self.doubt(EVALUATES);
            } else if name_length(name) > 0 {
                self.variables.note_evaluated(name);
                if assigns {
                    self.assign_visibly(name, vec![Word::number()]);
                }
            }
        }
    }

    /// Expands as for an argument.
    pub(super) fn split(&mut self, atoms: &[Atom], choice: Choice<'_>) -> Vec<Word> {
        let mut words = Vec::new();
        for atoms in braces(atoms) {
            let mut builder = Builder::default();
            self.build(&atoms, choice, true, &mut builder);
            builder.end_word();
            words.append(&mut builder.words);
        }
        for word in &mut words {
            if self.variables.globs_differ && word.pattern.is_some() {
                *word = Word::unknown();
            }
            // Only zsh goes down into directories for `**`.
            while self.dialect != Dialect::Zsh
                && let Some(pattern) = word.pattern.as_mut().filter(|text| text.contains("**/"))
            {
                *pattern = pattern.replace("**/", "*/");
            }
        }
        words
    }

    /// Expands as for an assignment: no braces, no splitting and no globs.
    pub(super) fn join(&mut self, atoms: &[Atom]) -> Word {
        let mut builder = Builder { is_started: true, ..Builder::default() };
        self.build(atoms, None, false, &mut builder);
        builder.end_word();
        builder.words.pop().unwrap_or_default()
    }

    fn build(&mut self, atoms: &[Atom], choice: Choice<'_>, splits: bool, builder: &mut Builder) {
        let is_bare = |at: usize, wanted: &str| matches!(atoms.get(at), Some(Atom::Bare(c)) if wanted.contains(*c));
        let equals = atoms
            .iter()
            .position(|atom| !matches!(atom, Atom::Bare(c) if c.is_alphanumeric() || *c == '_'));
        let value_start = equals.filter(|at| *at > 0 && is_bare(*at, "=")).map(|at| at + 1);
        for (at, atom) in atoms.iter().enumerate() {
            let size = builder.size;
            match atom {
                Atom::Bare('~') if at == 0 || Some(at) == value_start => {
                    let is_own = at + 1 == atoms.len() || is_bare(at + 1, "/");
                    let home = self.variable("HOME");
                    match home.first().and_then(Word::exact).filter(|_| is_own && home.len() == 1) {
                        Some(home) => builder.push(home, false),
                        None => builder.push_value(&Word::unknown(), false),
                    }
                }
                Atom::Bare(c) => builder.push(c.encode_utf8(&mut [0; 4]), splits),
                Atom::Quoted(text) => builder.push(text, false),
                Atom::Value(values, is_quoted) => {
                    let chosen = choice.filter(|(of, _)| Rc::ptr_eq(of, values)).map(|(_, at)| at);
                    let is_split = splits && !is_quoted;
                    let differs = self.dialect == Dialect::Zsh || self.variables.splitting_differs;
                    let is_plain = |value: &&Word| {
                        value.text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c))
                    };
                    let value =
                        chosen.or((values.len() == 1).then_some(0)).and_then(|at| values.get(at));
                    let value = value.filter(|value| {
                        !(is_split && differs)
                            || (!self.variables.splitting_differs
                                && (is_plain(value) || value.exact().is_none()))
                    });
                    match value {
                        Some(value) => builder.push_value(value, is_split),
                        None if values.iter().all(Word::is_number) => {
                            builder.push_value(&Word::number(), false);
                        }
                        None => builder.push_value(&Word::unknown(), is_split),
                    }
                }
            }
            if !self.spend(builder.size - size + 1) {
                return;
            }
        }
    }
}

#[derive(Default)]
struct Builder {
    words: Vec<Word>,
    word: Word,
    pattern: String,
    is_started: bool,
    is_glob: bool,
    has_bracket: bool,
    is_vague: bool,
    size: usize,
}

impl Builder {
    fn push(&mut self, text: &str, may_glob: bool) {
        self.is_started = true;
        self.is_vague |= text.contains(UNKNOWN);
        self.size += text.len();
        self.word.text += text;
        for c in text.chars() {
            if may_glob && "*?[]".contains(c) {
                self.has_bracket |= c == '[';
                self.is_glob |= c != '[' && (c != ']' || self.has_bracket);
            } else if "*?[]{}\\".contains(c) {
                self.pattern.push('\\');
            }
            self.pattern.push(c);
        }
    }

    fn push_value(&mut self, value: &Word, is_split: bool) {
        if value.exact().is_some() && is_split {
            for c in value.text.chars() {
                if " \t\n".contains(c) {
                    self.end_word();
                } else {
                    self.push(c.encode_utf8(&mut [0; 4]), true);
                    self.word.is_computed = true;
                }
            }
            return;
        }
        if !self.is_started {
            self.word.listing.clone_from(&value.listing);
        }
        self.is_started = true;
        self.size += value.text.len();
        self.word.text += &value.text;
        self.word.is_computed = true;
        self.word.may_split |= is_split && !value.lacks_only_digits;
        self.is_vague |= value.is_unknown();
        self.is_glob |= value.pattern.is_some();
        match &value.pattern {
            Some(pattern) => self.pattern += pattern,
            None => self.pattern += &globset::escape(&value.text),
        }
    }

    fn end_word(&mut self) {
        let (mut word, pattern) = (mem::take(&mut self.word), mem::take(&mut self.pattern));
        word.pattern = mem::take(&mut self.is_glob).then_some(pattern);
        word.lacks_only_digits = !mem::take(&mut self.is_vague) && word.text.contains(UNKNOWN);
        word.listing = word.listing.filter(|_| word.text.len() == 1);
        self.has_bracket = false;
        if mem::take(&mut self.is_started) {
            self.words.push(word);
        }
    }
}

/// Expands `{a,b}` and `{1..3}`. What is too large or too odd becomes one unknown word.
fn braces(atoms: &[Atom]) -> Vec<Vec<Atom>> {
    let unknown = || vec![vec![Atom::Value(Rc::new([Word::unknown()]), false)]];
    let count = atoms.iter().filter(|atom| matches!(atom, Atom::Bare('{'))).count();
    if count == 0 {
        return vec![atoms.to_vec()];
    }
    if count > MAX_BRACES || atoms.len() > 1024 {
        return unknown();
    }
    // Braces are expanded first, so they can put the name of a variable together.
    let has_dollar = atoms.iter().any(|atom| matches!(atom, Atom::Bare('$')))
        || atoms
            .windows(2)
            .any(|pair| matches!(pair, [Atom::Value(_, false), Atom::Bare('{' | ',' | '}')]));
    let (mut done, mut waiting) = (Vec::new(), vec![atoms.to_vec()]);
    while let Some(atoms) = waiting.pop() {
        let Some((open, close, items)) = (0..atoms.len()).find_map(|open| brace_at(&atoms, open))
        else {
            done.push(atoms);
            continue;
        };
        if has_dollar
            || items.is_empty()
            || done.len() + waiting.len() + items.len() > MAX_BRACE_WORDS
        {
            return unknown();
        }
        waiting.extend(
            items.iter().rev().map(|item| [&atoms[..open], item, &atoms[close + 1..]].concat()),
        );
    }
    done
}

/// The ends and the items of a brace expression that opens here. No items if they aren't clear.
fn brace_at(atoms: &[Atom], open: usize) -> Option<(usize, usize, Vec<Vec<Atom>>)> {
    if !matches!(atoms[open], Atom::Bare('{')) {
        return None;
    }
    let (mut depth, mut start, mut items) = (0_usize, open + 1, Vec::new());
    for (at, atom) in atoms.iter().enumerate().skip(open + 1) {
        match atom {
            Atom::Bare('{') => depth += 1,
            Atom::Bare('}') if depth > 0 => depth -= 1,
            Atom::Bare(',') if depth == 0 => {
                items.push(atoms[start..at].to_vec());
                start = at + 1;
            }
            Atom::Bare('}') if !items.is_empty() => {
                items.push(atoms[start..at].to_vec());
                return Some((open, at, items));
            }
            Atom::Bare('}') => {
                let text = atoms[start..at].iter().map(|atom| match atom {
                    Atom::Bare(c) => *c,
                    _ => UNKNOWN,
                });
                if let Some((from, to)) = text.collect::<String>().split_once("..") {
                    return Some((open, at, sequence(from, to).unwrap_or_default()));
                }
                // bash may read on to a later brace, as in `{a},b}`.
                let unmatched =
                    atoms[at + 1..].iter().try_fold(0_usize, |depth, atom| match atom {
                        Atom::Bare('{') => Some(depth + 1),
                        Atom::Bare('}') => depth.checked_sub(1),
                        _ => Some(depth),
                    });
                return unmatched.is_none().then(|| (open, at, Vec::new()));
            }
            _ => {}
        }
    }
    None
}

fn sequence(from: &str, to: &str) -> Option<Vec<Vec<Atom>>> {
    let bare = |text: String| text.chars().map(Atom::Bare).collect();
    if let (Ok(first), Ok(last)) = (from.parse::<u32>(), to.parse::<u32>()) {
        let is_plain =
            first <= last && last - first < 16 && format!("{first}{last}") == format!("{from}{to}");
        return Some(match is_plain {
            true => (first..=last).map(|number| bare(number.to_string())).collect(),
            false => vec![vec![Atom::Value(Rc::new([Word::number()]), true)]],
        });
    }
    let (first, last) = (from.parse::<char>().ok()?, to.parse::<char>().ok()?);
    let are_letters =
        first.is_ascii() && last.is_ascii() && (first..=last).all(|c| c.is_ascii_alphabetic());
    are_letters.then(|| (first..=last).map(|letter| bare(letter.into())).collect())
}
