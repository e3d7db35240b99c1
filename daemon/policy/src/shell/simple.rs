//! Turns one simple command into parts: its assignments, words, redirects and output.

use std::rc::Rc;

use super::expansion::{Atom, Choice};
use super::flow::{Flow, Stream};
use super::quoting::{EVALUATES, Piece};
use super::redirects::RawRedirect;
use super::syntax::Simple;
use super::{Directories, Part, Redirect, Role, Word};
use crate::programs;
use crate::rules::UNKNOWN;

/// A command in a loop is looked at once for each value, up to this many.
const MAX_VARIANTS: usize = 32;

impl Flow<'_> {
    pub(super) fn simple(&mut self, simple: &Simple) {
        let closed_entry = self.frame.closed_entry.take().filter(|_| simple.words.is_empty());
        let evaluate = |flow: &mut Self| -> Vec<_> {
            simple.words.iter().map(|word| flow.evaluate(word)).collect()
        };
        let words = match simple.words.first().map(Vec::as_slice) {
            Some([Piece::Bare(name)]) if matches!(&**name, "test" | "[") => {
                self.testing(&simple.words, evaluate)
            }
            _ => evaluate(self),
        };
        let mut part = Part { source: Rc::clone(&simple.source), ..Part::default() };
        part.directories = closed_entry.unwrap_or_default();
        for assignment in &simple.assignments {
            let atoms = self.evaluate(assignment);
            let word = self.join(&atoms);
            let (name, value) = split_assignment(&word);
            if words.is_empty() {
                part.assignments.extend((!self.is_private(name)).then(|| word.text.clone()));
                self.assign(name, vec![value]);
            } else {
                part.assignments.push(word.text.clone());
                self.inspect_assignment(name, &value);
                // It lasts if the command is a function or a special builtin, or turns out empty.
                if name != "IFS"
                    || !matches!(simple.words[0].as_slice(), [Piece::Bare(word)] if word == "read")
                {
                    self.assign(name, Vec::new());
                }
            }
        }
        let targets = simple.redirects.iter().map(|redirect| redirect.target.get());
        let targets: Vec<_> =
            targets.map(|word| self.evaluate(word.map_or(&[], Vec::as_slice))).collect();
        let varying = words.iter().chain(&targets).flatten().find_map(|atom| match atom {
            Atom::Value(values, _) if (2..=MAX_VARIANTS).contains(&values.len()) => Some(values),
            _ => None,
        });
        let was_guessing = self.is_guessing;
        self.is_guessing |= varying.is_some();
        let start = self.frame.here.clone();
        let mut ends = [Directories::default(), Directories::default()];
        for variant in 0..varying.map_or(1, |values| values.len()) {
            let choice = varying.map(|values| (values, variant));
            let mut part = part.clone();
            part.words = self.arguments(simple, &words, choice);
            part.has_input = self.frame.piped.is_some();
            let mut input = self.frame.piped.clone().unwrap_or_default();
            for (redirect, target) in simple.redirects.iter().zip(&targets) {
                self.redirect(redirect, target, choice, &mut part, &mut input);
            }
            let is_plain = simple.assignments.is_empty()
                && simple.redirects.iter().all(|redirect| {
                    redirect.operator.starts_with("<<")
                        || (redirect.descriptor == Some(2) && redirect.operator == ">")
                });
            let output = self.output(&part, &input).filter(|_| is_plain && !self.is_guessing);
            (self.frame.here, self.frame.on_failure) = (start.clone(), start.clone());
            self.run(part, &input);
            self.frame.output = output.unwrap_or_default();
            ends[0].add(&self.frame.here);
            ends[1].add(&self.frame.on_failure);
        }
        [self.frame.here, self.frame.on_failure] = ends;
        self.is_guessing = was_guessing;
        self.frame.has_command = true;
    }

    fn arguments(&mut self, simple: &Simple, words: &[Vec<Atom>], choice: Choice<'_>) -> Vec<Word> {
        let declares = matches!(
            simple.words.first().map(Vec::as_slice),
            Some([Piece::Bare(name)]) if super::builtins::DECLARATIONS.contains(&name.as_str())
        );
        let mut arguments = Vec::new();
        for (raw, atoms) in simple.words.iter().zip(words) {
            let assigns = matches!(raw.first(), Some(Piece::Bare(start)) if start.contains('=') && !start.contains('{'));
            if declares && assigns {
                arguments.push(self.join(atoms));
                continue;
            }
            let split = self.split(atoms, choice);
            if arguments.is_empty() && split.is_empty() {
                self.doubt(super::wrappers::COMPUTED);
            }
            arguments.extend(split);
        }
        arguments
    }

    fn redirect(
        &mut self,
        redirect: &RawRedirect,
        target: &[Atom],
        choice: Choice<'_>,
        part: &mut Part,
        input: &mut Stream,
    ) {
        let RawRedirect { descriptor, operator, .. } = *redirect;
        let is_input = descriptor.map_or(operator.starts_with('<'), |descriptor| descriptor == 0);
        if is_input {
            *input = Stream::Unknown;
            part.has_input = true;
        }
        if operator.starts_with("<<") {
            let text = self.join(target).open_text();
            if is_input {
                *input = Stream::Text(text.into());
            }
            return;
        }
        for path in self.split(target, choice) {
            let is_descriptor = path.is_number() && operator.ends_with('&');
            // bash expands the word after `>&` a second time if it is not a number.
            if operator.ends_with('&')
                && !is_descriptor
                && (path.is_computed || path.text.contains(['$', '`', '(']))
            {
                self.doubt(EVALUATES);
            }
            if is_descriptor {
                // Through `/dev/stdout`, a file that was opened for reading can be written.
                if !is_input && !matches!(path.text.as_str(), "1" | "2" | "-") {
                    part.redirects.push(Redirect { writes: true, path: Word::unknown() });
                }
                continue;
            }
            if operator.starts_with('<') {
                part.redirects.push(Redirect { writes: false, path: path.clone() });
            }
            if operator != "<" || matches!(descriptor, Some(1 | 2)) {
                part.redirects.push(Redirect { writes: true, path });
            }
        }
    }

    /// What the few commands whose output matters would print.
    fn output(&self, part: &Part, input: &Stream) -> Option<Stream> {
        let words: Vec<&str> = part.words.iter().map(|word| word.text.as_str()).collect();
        if self.is_second_pass || part.words.iter().any(Word::is_unknown) {
            return None;
        }
        Some(match (words.as_slice(), input) {
            (["cat"], _) => input.clone(),
            (["pwd"], _) => Stream::Text(self.working_directory()?.into()),
            (["echo", rest @ ..], _) => {
                let is_plain = |word: &Word| word.exact().is_some_and(|text| !text.contains('\\'));
                if !part.words.iter().all(is_plain) || rest.first()?.starts_with('-') {
                    return None;
                }
                Stream::Text(rest.join(" ").into())
            }
            (["nproc"] | ["date", "+%s"] | ["wc", "-l" | "-c" | "-w"], _) => Stream::Number,
            (["git", "merge-base", ..], _) => Stream::Number,
            (["seq", ..], _) if part.arguments().iter().all(Word::is_number) => Stream::Number,
            (_, Stream::Files(_)) if programs::keeps_lines_whole(&words) => input.clone(),
            _ => Stream::Files(Rc::new(programs::listing(&part.words)?)),
        })
    }

    /// Records a simple command, and whatever it would run in turn.
    fn run(&mut self, mut part: Part, input: &Stream) {
        if part.words.is_empty() {
            part.role = if part.assignments.is_empty() { Role::Harmless } else { Role::Program };
            self.add(part);
        } else {
            self.start(part, input, true);
        }
    }
}

/// Splits `NAME=value` or `NAME+=value`.
pub(super) fn split_assignment(word: &Word) -> (&str, Word) {
    let (name, value) = word.text.split_once('=').unwrap_or((&word.text, ""));
    let value = Word { text: value.to_owned(), pattern: None, listing: None, ..word.clone() };
    match name.strip_suffix('+') {
        Some(name) => (name, Word { text: format!("{UNKNOWN}{}", value.text), ..Word::unknown() }),
        None if word.pattern.is_some() => (name, Word::unknown()),
        None => (name, value),
    }
}
