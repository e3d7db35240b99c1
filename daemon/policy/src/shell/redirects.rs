//! Reads redirects, and the bodies of here-documents.

use std::cell::OnceCell;
use std::mem;
use std::rc::Rc;

use super::quoting::{Context, Piece, RawWord};
use super::syntax::{Dialect, Reader, UNCLEAR};

/// Longer ones come first.
const REDIRECTS: &[&str] =
    &["&>>", "<<<", "<<-", "&>", "<<", "<>", "<&", ">>", ">|", ">&", "<", ">"];

#[derive(Debug)]
pub(super) struct RawRedirect {
    pub(super) descriptor: Option<u32>,
    pub(super) operator: &'static str,
    /// For a here-document, its body, which is read after the rest of the line.
    pub(super) target: Rc<OnceCell<RawWord>>,
}

pub(super) struct Heredoc {
    delimiter: String,
    is_quoted: bool,
    strips_tabs: bool,
    body: Rc<OnceCell<RawWord>>,
}

impl Reader<'_> {
    pub(super) fn redirect(&mut self, descriptor: Option<u32>) -> Option<RawRedirect> {
        let operator = *REDIRECTS.iter().find(|operator| self.eat(operator))?;
        if operator.starts_with('&') {
            self.doubt_in(Dialect::Posix);
        }
        if self.rest().starts_with(['!', '-']) && !operator.ends_with('&') {
            self.doubt_in(Dialect::Zsh);
        }
        self.skip_blanks();
        let closes = operator.ends_with('&') && self.eat("-");
        // Shells disagree on whether what follows the dash is a new word.
        if closes && !self.is_at_word("") {
            self.doubt(UNCLEAR);
        }
        let word = if closes { Some(vec![Piece::Bare("-".into())]) } else { self.next_word() };
        let word = word.unwrap_or_else(|| {
            self.doubt(UNCLEAR);
            Vec::new()
        });
        if !matches!(operator, "<<" | "<<-") {
            return Some(RawRedirect { descriptor, operator, target: Rc::new(word.into()) });
        }
        let mut heredoc = Heredoc {
            delimiter: String::new(),
            is_quoted: word.iter().any(|piece| matches!(piece, Piece::Quoted(_))),
            strips_tabs: operator == "<<-",
            body: Rc::default(),
        };
        for piece in &word {
            match piece {
                Piece::Bare(text) | Piece::Quoted(text) => heredoc.delimiter += text,
                _ => self.doubt(UNCLEAR),
            }
        }
        let target = Rc::clone(&heredoc.body);
        self.heredocs.push(heredoc);
        Some(RawRedirect { descriptor, operator, target })
    }

    /// Moves past a line break, and past the bodies that start after it.
    pub(super) fn newline(&mut self) {
        self.at += 1;
        for heredoc in mem::take(&mut self.heredocs) {
            let start = self.at;
            let (end, literal) = self.skip_body(&heredoc);
            let body = if heredoc.is_quoted {
                vec![Piece::Quoted(literal)]
            } else {
                let (text, after) = (self.text, self.at);
                (self.text, self.at) = (&text[..end], start);
                let body = self.pieces(Context::Heredoc);
                (self.text, self.at) = (text, after);
                body
            };
            self.outline.discard(start..end);
            heredoc.body.get_or_init(|| body);
        }
    }

    /// Moves past the delimiter. Returns where the body ends, and its text.
    fn skip_body(&mut self, heredoc: &Heredoc) -> (usize, String) {
        let (mut body, mut line, mut line_start) = (String::new(), String::new(), self.at);
        for raw in self.rest().split_inclusive('\n') {
            self.at += raw.len();
            let raw = raw.strip_suffix('\n').unwrap_or(raw);
            line += if heredoc.strips_tabs && line.is_empty() {
                raw.trim_start_matches('\t')
            } else {
                raw
            };
            let backslashes = raw.len() - raw.trim_end_matches('\\').len();
            if !heredoc.is_quoted && backslashes % 2 == 1 {
                line.pop();
                continue;
            }
            if line == heredoc.delimiter {
                return (line_start, body);
            }
            // Inside a substitution, bash also takes `EOF)` for the end.
            if self.depth > 0 && line.starts_with(&heredoc.delimiter) && line.contains(')') {
                self.doubt(UNCLEAR);
            }
            body.extend([mem::take(&mut line).as_str(), "\n"]);
            line_start = self.at;
        }
        self.doubt(UNCLEAR);
        (self.at, body)
    }
}
