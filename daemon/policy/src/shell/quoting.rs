//! Reads one word into its quoted, bare and expanded pieces.

use super::syntax::{self, Dialect, Reader, Token, UNCLEAR};

pub(super) const EVALUATES: &str = "evaluates text that is only known once it runs";

pub(super) type RawWord = Vec<Piece>;

#[derive(Debug)]
pub(super) enum Piece {
    /// Open to brace expansion, `~` and globbing.
    Bare(String),
    Quoted(String),
    Variable {
        name: String,
        is_quoted: bool,
    },
    Substitution {
        tokens: Vec<Token>,
        is_quoted: bool,
    },
    /// `<(…)` or `>(…)`.
    Process {
        tokens: Vec<Token>,
        is_input: bool,
    },
    Arithmetic(Vec<Piece>),
    /// `$?` and the like.
    Number,
    /// A value that isn't followed, with the pieces that are expanded to make it.
    Unknown(Vec<Piece>),
    /// Like `Unknown`, but one word.
    QuotedUnknown(Vec<Piece>),
    /// The side effect of `${name:=value}`.
    Assigns(String),
    /// `${name…}` may give some of that variable's value.
    Uses(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Word,
    DoubleQuotes,
    Heredoc,
    /// After the operator in `${name…}`.
    Braces {
        is_quoted: bool,
    },
}

pub(super) fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

impl Reader<'_> {
    pub(super) fn word(&mut self) -> RawWord {
        let word = self.pieces(Context::Word);
        // In zsh, `=name` is the path of a program, and `}` closes a block wherever it stands.
        if let Some(Piece::Bare(start)) = word.first()
            && ((start.starts_with('=') && !matches!(start.as_str(), "=" | "==" | "=~"))
                || (start == "=" && word.len() > 1))
        {
            self.doubt_in(Dialect::Zsh);
        }
        let has_opening =
            word.iter().any(|piece| matches!(piece, Piece::Bare(text) if text.contains('{')));
        if !has_opening && matches!(word.last(), Some(Piece::Bare(end)) if end.ends_with('}')) {
            self.doubt_in(Dialect::Zsh);
        }
        word
    }

    pub(super) fn pieces(&mut self, context: Context) -> Vec<Piece> {
        let is_quoted = !matches!(context, Context::Word | Context::Braces { is_quoted: false });
        let has_quotes = matches!(context, Context::Word | Context::Braces { .. });
        let mut pieces = Vec::new();
        loop {
            if !is_quoted && let Some(open) = ["<(", ">("].iter().find(|open| self.eat_token(open))
            {
                pieces
                    .push(Piece::Process { tokens: self.substitution(), is_input: *open == "<(" });
                continue;
            }
            if context == Context::Word && self.peek().is_some_and(|c| " \t\n;&|()<>".contains(c)) {
                return pieces;
            }
            let Some(c) = self.next() else {
                if !matches!(context, Context::Word | Context::Heredoc) {
                    self.doubt(UNCLEAR);
                }
                return pieces;
            };
            match c {
                '"' if context == Context::DoubleQuotes => return pieces,
                '}' if matches!(context, Context::Braces { .. }) => return pieces,
                '"' if has_quotes => {
                    push(&mut pieces, "", true);
                    pieces.extend(self.nested(|reader| reader.pieces(Context::DoubleQuotes)));
                }
                // Whether this quotes depends on the operator and on the shell's version.
                '\'' if has_quotes && is_quoted => self.doubt(UNCLEAR),
                '\'' if has_quotes => {
                    let text = self.rest().split('\'').next().unwrap_or_default();
                    self.at += text.len();
                    push(&mut pieces, text, true);
                    if !self.eat("'") {
                        self.doubt(UNCLEAR);
                    }
                }
                '\\' if self.eat("\n") => {}
                '\\' => {
                    let escapes = |next: &char| {
                        has_quotes
                            || "$`\\".contains(*next)
                            || (*next == '"' && context != Context::Heredoc)
                    };
                    let escaped = self.peek().filter(escapes).and_then(|_| self.next());
                    push(&mut pieces, escaped.unwrap_or('\\').encode_utf8(&mut [0; 4]), true);
                }
                '`' => pieces.push(self.backquotes(context, is_quoted)),
                '$' => self.dollar(&mut pieces, is_quoted),
                _ => push(&mut pieces, c.encode_utf8(&mut [0; 4]), is_quoted),
            }
        }
    }

    /// Reads up to `closer`, which is `))`, `]` or `}`.
    pub(super) fn arithmetic(&mut self, closer: &str) -> Piece {
        Piece::Arithmetic(self.nested(|reader| {
            let mut pieces = Vec::new();
            let mut open = 0_usize;
            while open > 0 || !reader.eat(closer) {
                match reader.next() {
                    Some('$') => reader.dollar(&mut pieces, true),
                    Some('`') => pieces.push(reader.backquotes(Context::Word, true)),
                    Some('"') => {}
                    None => {
                        reader.doubt(UNCLEAR);
                        break;
                    }
                    Some(c) => {
                        if matches!(c, '\'' | '\\') || (open == 0 && matches!(c, ')' | ']')) {
                            reader.doubt(UNCLEAR);
                        }
                        open += usize::from(matches!(c, '(' | '['));
                        open = open.saturating_sub(usize::from(matches!(c, ')' | ']')));
                        push(&mut pieces, c.encode_utf8(&mut [0; 4]), true);
                    }
                }
            }
            pieces
        }))
    }

    fn dollar(&mut self, pieces: &mut Vec<Piece>, is_quoted: bool) {
        let length = name_length(self.rest());
        if self.eat("((") {
            pieces.push(self.arithmetic("))"));
        } else if self.eat("[") {
            self.doubt_in(Dialect::Posix);
            pieces.push(self.arithmetic("]"));
        } else if self.eat_token("(") {
            pieces.push(Piece::Substitution { tokens: self.substitution(), is_quoted });
        } else if self.eat("{") {
            pieces.extend(self.nested(|reader| Some(reader.parameter(is_quoted))));
        } else if !is_quoted && self.eat("'") {
            self.doubt_in(Dialect::Posix);
            push(pieces, &self.ansi_c(), true);
        } else if !is_quoted && self.rest().starts_with('"') {
            self.doubt_in(Dialect::Posix);
            self.doubt_in(Dialect::Zsh);
        } else if length > 0 {
            pieces.push(Piece::Variable { name: self.rest()[..length].to_owned(), is_quoted });
            self.at += length;
            let modifier = self.rest().strip_prefix(':');
            if self.rest().starts_with('[') || modifier.is_some_and(|rest| name_length(rest) > 0) {
                self.doubt_in(Dialect::Zsh);
            }
        } else if ["?", "#", "$", "!"].iter().any(|name| self.eat(name)) {
            pieces.push(Piece::Number);
        } else if let Some(name) = self.peek().filter(|c| c.is_ascii_digit() || "@*-".contains(*c))
        {
            self.at += 1;
            pieces.push(unknown(Vec::new(), is_quoted && name != '@'));
        } else {
            if self.rest().starts_with(['=', '~', '^', '+']) {
                self.doubt_in(Dialect::Zsh);
            }
            push(pieces, "$", is_quoted);
        }
        // bash joins the lines first, so what follows may still belong to this expansion.
        if let Some(after) = self.rest().strip_prefix("\\\n")
            && !after.starts_with([' ', '\t'])
        {
            self.doubt(UNCLEAR);
        }
    }

    /// Reads what follows `${`.
    fn parameter(&mut self, is_quoted: bool) -> Piece {
        let is_length = !self.rest().starts_with("#}") && self.eat("#");
        let rest = self.rest();
        let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
        let special = usize::from(rest.starts_with(['@', '*', '?', '#', '$', '-']));
        let name = &rest[..name_length(rest).max(digits).max(special)];
        self.at += name.len();
        if name.is_empty() {
            self.doubt(EVALUATES);
        }
        if is_name(name) && !is_length && self.eat("}") {
            return Piece::Variable { name: name.to_owned(), is_quoted };
        }
        let mut inner = Vec::new();
        let is_list = name == "@" || self.eat("[@]") || self.eat("[*]");
        if self.eat("[") {
            inner.push(self.arithmetic("]"));
        }
        if is_length && self.eat("}") {
            return Piece::Arithmetic(inner);
        }
        let rest = self.rest();
        let operator = rest.strip_prefix(':').unwrap_or(rest);
        if !operator.starts_with('+') {
            inner.push(Piece::Uses(name.to_owned()));
        }
        if operator.starts_with('=') {
            inner.push(Piece::Assigns(name.to_owned()));
        }
        if !operator.starts_with(['-', '=', '+', '?']) && self.eat(":") {
            inner.push(self.arithmetic("}"));
        } else {
            if !operator.starts_with(['}', '-', '=', '+', '?', '#', '%', '/', '^', ',']) {
                self.doubt(EVALUATES);
            }
            inner.extend(self.pieces(Context::Braces { is_quoted }));
        }
        unknown(inner, is_quoted && !is_list)
    }

    /// The text between backquotes loses one level of escapes and is then read afresh.
    fn backquotes(&mut self, context: Context, is_quoted: bool) -> Piece {
        let start = self.at;
        let mut inner = String::new();
        loop {
            match self.next() {
                Some('`') => break,
                Some('\\') if self.rest().starts_with(['$', '`', '\\']) => {
                    inner.extend(self.next())
                }
                Some('\\') if context == Context::DoubleQuotes && self.eat("\"") => inner.push('"'),
                Some('\\') if self.eat("\n") => {}
                Some(c) => inner.push(c),
                None => {
                    self.doubt(UNCLEAR);
                    break;
                }
            }
        }
        if is_quoted && inner.contains("\\\"") {
            self.doubt(UNCLEAR);
        }
        self.outline.discard(start..self.at);
        let (tokens, doubt) =
            self.nested(|reader| syntax::read(&inner, reader.dialect, reader.depth));
        self.doubt = self.doubt.or(doubt);
        Piece::Substitution { tokens, is_quoted }
    }

    /// Reads what follows `$'`.
    fn ansi_c(&mut self) -> String {
        let mut text = String::new();
        loop {
            let c = match self.next() {
                Some('\'') => return text,
                Some('\\') => self.ansi_c_escape(),
                other => other,
            };
            match c {
                Some(c) => text.push(c),
                None => self.doubt(UNCLEAR),
            }
            if c.is_none() && self.rest().is_empty() {
                return text;
            }
        }
    }

    /// `None` for an escape whose result differs between shells, or is not text.
    fn ansi_c_escape(&mut self) -> Option<char> {
        let is_octal = self.peek()?.is_digit(8);
        let (radix, most) = match if is_octal { '0' } else { self.next()? } {
            '0' => (8, 3),
            'x' => (16, 2),
            'u' => (16, 4),
            'U' => (16, 8),
            letter => {
                let at = "abeEfnrtv\\'\"?".find(letter)?;
                return "\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?".chars().nth(at);
            }
        };
        let length = self.rest().chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let code = u32::from_str_radix(&self.rest()[..length], radix).ok()?;
        self.at += length;
        char::from_u32(code).filter(|c| *c != '\0' && (c.is_ascii() || most > 3))
    }
}

fn unknown(inner: Vec<Piece>, is_one_word: bool) -> Piece {
    if is_one_word { Piece::QuotedUnknown(inner) } else { Piece::Unknown(inner) }
}

fn push(pieces: &mut Vec<Piece>, text: &str, is_quoted: bool) {
    match (pieces.last_mut(), is_quoted) {
        (Some(Piece::Quoted(last)), true) | (Some(Piece::Bare(last)), false) => last.push_str(text),
        (_, true) => pieces.push(Piece::Quoted(text.to_owned())),
        (_, false) => pieces.push(Piece::Bare(text.to_owned())),
    }
}
