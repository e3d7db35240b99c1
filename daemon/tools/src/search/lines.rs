//! Turns the matches in one file into lines of Grep's result.

use std::io;
use std::path::Path;

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use grep_searcher::{Searcher, Sink, SinkContext, SinkMatch};

use super::findings::Found;
use crate::paths;

const LINE_BYTES: usize = 500;
/// How much of a long line is shown before its match.
const LEAD_BYTES: usize = 150;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Files,
    Content,
    Count,
}

pub(super) struct FileLines<'a> {
    pub(super) mode: Mode,
    /// Each match has a line of its own, without the text around it.
    pub(super) only_matches: bool,
    pub(super) matcher: &'a RegexMatcher,
    pub(super) path: &'a Path,
    pub(super) cwd: &'a Path,
    /// Lines past this many are only counted.
    pub(super) wanted: usize,
    pub(super) found: Found,
}

impl FileLines<'_> {
    /// `None` if nothing matched.
    pub(super) fn finish(self) -> Option<Found> {
        let (matches, name) = (self.found.matches, || paths::shown(self.path, self.cwd));
        (matches > 0).then(|| match self.mode {
            Mode::Files => Found::one_line(name(), matches),
            Mode::Count => Found::one_line(format!("{}:{matches}", name()), matches),
            Mode::Content => self.found,
        })
    }

    fn push(&mut self, line: impl FnOnce(&Self) -> String) {
        self.found.length += 1;
        if self.found.lines.len() < self.wanted {
            self.found.lines.push(line(self));
        }
    }

    fn format(&self, separator: char, number: Option<u64>, line: &[u8]) -> String {
        let number = number.map(|number| format!("{number}{separator}")).unwrap_or_default();
        format!("{}{separator}{number}{}", paths::shown(self.path, self.cwd), self.excerpt(line))
    }

    /// The line, or the part of a long one that holds its first match.
    fn excerpt(&self, line: &[u8]) -> String {
        let line = String::from_utf8_lossy(line);
        let line = line.trim_end_matches(['\r', '\n']);
        if line.len() <= LINE_BYTES {
            return line.to_owned();
        }
        let first = self.matcher.find(line.as_bytes()).ok().flatten().map_or(0, |at| at.start());
        let start = line.floor_char_boundary(first.saturating_sub(LEAD_BYTES));
        let end = line.floor_char_boundary(start + LINE_BYTES);
        let mark = |is_cut| if is_cut { "[…]" } else { "" };
        [mark(start > 0), &line[start..end], mark(end < line.len())].concat()
    }
}

impl Sink for FileLines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        if self.only_matches {
            let (bytes, matcher) = (found.bytes(), self.matcher);
            let (mut number, mut counted) = (found.line_number(), 0);
            self.found.matches += 1;
            let _ = matcher.find_iter(bytes, |at| {
                let passed = memchr::memchr_iter(b'\n', &bytes[counted..at.start()]).count();
                (number, counted) = (number.map(|line| line + passed as u64), at.start());
                let parts = bytes[at].split(|byte| *byte == b'\n').zip(0..);
                for (part, index) in parts.filter(|(part, _)| !part.is_empty()) {
                    self.push(|this| this.format(':', number.map(|line| line + index), part));
                }
                true
            });
            return Ok(true);
        }
        for (line, index) in found.lines().zip(0..) {
            self.found.matches += 1;
            if self.mode == Mode::Content {
                let number = found.line_number().map(|first| first + index);
                self.push(|this| this.format(':', number, line));
            }
        }
        Ok(self.mode != Mode::Files)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext) -> io::Result<bool> {
        self.push(|this| this.format('-', context.line_number(), context.bytes()));
        Ok(true)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.push(|_| "--".into());
        Ok(true)
    }
}
