//! Reads a command into a flat list of tokens, and checks each operator against tree-sitter's.

use std::mem;
use std::rc::Rc;

use super::outline::Outline;
use super::quoting::{Piece, RawWord, is_name, name_length};
use super::redirects::{Heredoc, RawRedirect};

pub(super) const MAX_DEPTH: usize = 16;
pub(super) const UNCLEAR: &str = "has syntax that can't be analysed";
pub(super) const TOO_COMPLEX: &str = "is too long or too deeply nested to analyse";
pub(super) const OTHER_SHELL: &str = "has syntax that its shell reads differently from bash";

const KEYWORDS: &[&str] = &[
    "!", "[[", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function",
    "if", "select", "then", "until", "while", "{", "}",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Bash,
    Zsh,
    Posix,
}

#[derive(Debug)]
pub(super) enum Token {
    Simple(Simple),
    And,
    Or,
    Pipe,
    Not,
    End,
    Background,
    Open(Block),
    /// What follows may run without what came before it in the block.
    Branch,
    Close,
    Function,
    LoopVariable(String, Vec<RawWord>),
    /// Words that are expanded and not run.
    Words(Vec<RawWord>),
    /// What stands between `[[` and `]]`.
    Test(Vec<RawWord>),
    /// A pipeline or list as written.
    Span(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Block {
    Subshell,
    Plain,
    Loop,
}

#[derive(Debug, Default)]
pub(super) struct Simple {
    pub(super) source: Rc<str>,
    pub(super) assignments: Vec<RawWord>,
    pub(super) words: Vec<RawWord>,
    pub(super) redirects: Vec<RawRedirect>,
}

pub(super) struct Reader<'a> {
    /// Cut short while the body of a here-document is read.
    pub(super) text: &'a str,
    pub(super) at: usize,
    pub(super) depth: usize,
    pub(super) dialect: Dialect,
    pub(super) outline: Outline,
    pub(super) doubt: Option<&'static str>,
    pub(super) heredocs: Vec<Heredoc>,
}

/// Also returns why the tokens may not be the whole truth.
pub(super) fn read(
    text: &str,
    dialect: Dialect,
    depth: usize,
) -> (Vec<Token>, Option<&'static str>) {
    let outline = Outline::of(text);
    let doubt = outline.is_none().then_some(UNCLEAR);
    let outline = outline.unwrap_or_default();
    let mut reader = Reader { text, at: 0, depth, dialect, outline, doubt, heredocs: Vec::new() };
    let tokens = reader.list(false);
    if !reader.outline.is_used_up() {
        reader.doubt(UNCLEAR);
    }
    (tokens, reader.doubt)
}

impl<'a> Reader<'a> {
    pub(super) fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    pub(super) fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub(super) fn next(&mut self) -> Option<char> {
        self.peek().inspect(|c| self.at += c.len_utf8())
    }

    pub(super) fn eat(&mut self, start: &str) -> bool {
        let is_there = self.rest().starts_with(start);
        self.at += if is_there { start.len() } else { 0 };
        is_there
    }

    /// Like `eat`, for a token that tree-sitter must have seen too.
    pub(super) fn eat_token(&mut self, token: &str) -> bool {
        let is_there = self.eat(token);
        if is_there && !self.outline.take(self.at) {
            self.doubt(UNCLEAR);
        }
        is_there
    }

    pub(super) fn doubt(&mut self, reason: &'static str) {
        self.doubt.get_or_insert(reason);
    }

    pub(super) fn doubt_in(&mut self, dialect: Dialect) {
        if self.dialect == dialect {
            self.doubt(OTHER_SHELL);
        }
    }

    /// Gives up on the rest of the text if it is nested too deeply.
    pub(super) fn nested<T: Default>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= MAX_DEPTH {
            self.doubt = Some(TOO_COMPLEX);
            self.at = self.text.len();
            return T::default();
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads up to the parenthesis that ends a substitution.
    pub(super) fn substitution(&mut self) -> Vec<Token> {
        let outer = mem::take(&mut self.heredocs);
        let tokens = self.nested(|reader| reader.list(true));
        self.heredocs = outer;
        tokens
    }

    fn list(&mut self, is_substitution: bool) -> Vec<Token> {
        let mut tokens = Vec::new();
        let mut closers = Vec::new();
        let (mut pipeline_start, mut list_start) = (self.at, self.at);
        loop {
            self.skip_blanks();
            let (before, count) = (self.at, tokens.len());
            let is_over = self.rest().is_empty()
                || (is_substitution && closers.is_empty() && self.rest().starts_with(')'));
            if is_over {
                tokens.push(Token::End);
            } else {
                self.item(&mut tokens, &mut closers);
            }
            let Some(token) = tokens.get(count) else { continue };
            if !matches!(token, Token::Simple(_) | Token::Pipe) {
                let ends_list = !matches!(token, Token::And | Token::Or);
                let list = (ends_list && list_start < pipeline_start).then_some(list_start);
                let starts = list.into_iter().chain([pipeline_start]);
                let spans = starts.filter_map(|start| self.text.get(start..before));
                let spans = spans.filter(|span| span.contains(['|', '&', '<', '>', '(', '`']));
                tokens.splice(count..count, spans.map(|span| Token::Span(span.to_owned())));
                pipeline_start = self.at;
                list_start = if ends_list { self.at } else { list_start };
            }
            if is_over {
                break;
            }
        }
        if !closers.is_empty()
            || !self.heredocs.is_empty()
            || (is_substitution && !self.eat_token(")"))
        {
            self.doubt(UNCLEAR);
        }
        tokens
    }

    fn item(&mut self, tokens: &mut Vec<Token>, closers: &mut Vec<&'static str>) {
        let rest = self.rest();
        if rest.starts_with('\n') {
            self.newline();
            if !matches!(tokens.last(), Some(Token::And | Token::Or | Token::Pipe | Token::End)) {
                tokens.push(Token::End);
            }
        } else if [";;&", ";;", ";&"].iter().any(|end| self.eat_token(end)) {
            if closers.last() != Some(&"esac") {
                self.doubt(UNCLEAR);
            }
            tokens.extend([Token::Branch, Token::Words(self.case_patterns())]);
        } else if rest.starts_with("&>") {
            self.simple(tokens);
        } else if self.eat("((") {
            self.doubt_in(Dialect::Posix);
            tokens.push(Token::Words(vec![vec![self.arithmetic("))")]]));
        } else if self.eat_token("(") {
            closers.push(")");
            tokens.push(Token::Open(Block::Subshell));
        } else if self.eat_token(")") {
            self.close(")", tokens, closers);
        } else if let Some(token) = self.operator() {
            tokens.push(token);
        } else if let Some(keyword) = KEYWORDS.iter().find(|keyword| self.is_at_word(keyword)) {
            self.eat_token(keyword);
            self.keyword(keyword, tokens, closers);
        } else if !self.skip_time() {
            self.simple(tokens);
        }
    }

    fn operator(&mut self) -> Option<Token> {
        let operators = [
            ("&&", Token::And),
            ("||", Token::Or),
            ("|&", Token::Pipe),
            ("|", Token::Pipe),
            ("&", Token::Background),
            (";", Token::End),
        ];
        operators.into_iter().find(|(text, _)| self.eat_token(text)).map(|(_, token)| token)
    }

    fn keyword(
        &mut self,
        keyword: &'static str,
        tokens: &mut Vec<Token>,
        closers: &mut Vec<&'static str>,
    ) {
        let mut open = |block, closer| {
            closers.push(closer);
            tokens.push(Token::Open(block));
        };
        match keyword {
            "{" => open(Block::Plain, "}"),
            "if" => open(Block::Plain, "fi"),
            "while" | "until" => open(Block::Loop, "done"),
            "for" | "select" => {
                open(Block::Loop, "done");
                tokens.push(self.loop_head());
            }
            "case" => {
                open(Block::Plain, "esac");
                self.skip_blanks();
                tokens.push(Token::Words(vec![self.word()]));
                self.skip_lines();
                if !self.eat_token("in") {
                    self.doubt(UNCLEAR);
                }
                tokens.push(Token::Words(self.case_patterns()));
            }
            "then" | "do" => tokens.push(Token::End),
            "elif" | "else" => tokens.push(Token::Branch),
            "}" | "fi" | "done" | "esac" => self.close(keyword, tokens, closers),
            "!" => tokens.push(Token::Not),
            "[[" => tokens.push(self.test()),
            "function" => {
                self.skip_blanks();
                self.word();
                self.function_parentheses();
                tokens.push(Token::Function);
            }
            _ => self.doubt(UNCLEAR),
        }
    }

    fn close(&mut self, closer: &str, tokens: &mut Vec<Token>, closers: &mut Vec<&str>) {
        match closers.pop_if(|expected| *expected == closer) {
            Some(_) => tokens.push(Token::Close),
            None => self.doubt(UNCLEAR),
        }
    }

    /// As a keyword, `time` may stand before anything. With other options it is a program.
    fn skip_time(&mut self) -> bool {
        let start = self.at;
        if !self.is_at_word("time") {
            return false;
        }
        for word in ["time", "-p"] {
            if self.is_at_word(word) {
                self.eat(word);
                self.skip_blanks();
            }
        }
        if self.rest().starts_with('-') {
            self.at = start;
        }
        self.at > start
    }

    fn loop_head(&mut self) -> Token {
        self.skip_blanks();
        let start = self.at;
        if self.eat("((") {
            let header = self.arithmetic("))");
            self.outline.discard(start..self.at);
            return Token::Words(vec![vec![header]]);
        }
        let name = match self.word().as_slice() {
            [Piece::Bare(name)] if is_name(name) => name.clone(),
            _ => {
                self.doubt(UNCLEAR);
                String::new()
            }
        };
        self.skip_lines();
        if !(self.is_at_word("in") && self.eat_token("in")) {
            return Token::LoopVariable(name, vec![vec![Piece::Unknown(Vec::new())]]);
        }
        Token::LoopVariable(name, std::iter::from_fn(|| self.next_word()).collect())
    }

    fn case_patterns(&mut self) -> Vec<RawWord> {
        self.skip_lines();
        let mut patterns = Vec::new();
        if self.is_at_word("esac") {
            return patterns;
        }
        self.eat_token("(");
        while let Some(pattern) = self.next_word() {
            patterns.push(pattern);
            self.skip_blanks();
            if !self.eat_token("|") {
                break;
            }
        }
        if !self.eat_token(")") {
            self.doubt(UNCLEAR);
        }
        patterns
    }

    fn test(&mut self) -> Token {
        self.doubt_in(Dialect::Posix);
        let mut words = Vec::new();
        loop {
            self.skip_lines();
            if self.is_at_word("]]") && self.eat_token("]]") {
                return Token::Test(words);
            }
            if let Some(word) = self.next_word() {
                words.push(word);
            } else if matches!(self.next(), None | Some(';')) || self.rest().starts_with('#') {
                // After a parenthesis in a regular expression, `#` starts no comment.
                self.doubt(UNCLEAR);
                return Token::Test(words);
            }
        }
    }

    fn function_parentheses(&mut self) -> bool {
        self.skip_blanks();
        let inside = self.rest().strip_prefix('(');
        if !inside.is_some_and(|inside| inside.trim_start_matches([' ', '\t']).starts_with(')')) {
            return false;
        }
        self.eat_token("(");
        self.skip_blanks();
        self.eat_token(")")
    }

    fn simple(&mut self, tokens: &mut Vec<Token>) {
        let mut simple = Simple::default();
        let (start, mut end) = (self.at, self.at);
        loop {
            if let Some(word) = self.next_word() {
                self.place(word, &mut simple);
            } else if let Some(redirect) = self.redirect(None) {
                simple.redirects.push(redirect);
            } else {
                break;
            }
            end = self.at;
        }
        if simple.words.len() == 1 && self.function_parentheses() {
            return tokens.push(Token::Function);
        }
        if self.rest().starts_with('(') {
            self.doubt(UNCLEAR);
        }
        simple.source = self.text.get(start..end).unwrap_or_default().into();
        tokens.push(Token::Simple(simple));
    }

    /// Decides whether a word is a descriptor, an assignment or an argument.
    fn place(&mut self, mut word: RawWord, simple: &mut Simple) {
        let start = match word.first() {
            Some(Piece::Bare(start)) => start.as_str(),
            _ => "",
        };
        if self.rest().starts_with(['<', '>']) {
            let is_number = word.len() == 1 && start.bytes().all(|byte| byte.is_ascii_digit());
            if let Some(descriptor) = start.parse().ok().filter(|_| is_number) {
                return simple.redirects.extend(self.redirect(Some(descriptor)));
            }
            if start.starts_with('{') {
                self.doubt(UNCLEAR);
            }
        }
        let (name, after) = start.split_at(name_length(start));
        let assigns = !name.is_empty() && (after.starts_with('=') || after.starts_with("+="));
        let is_first = simple.words.is_empty();
        if is_first && ((!name.is_empty() && after.starts_with('[')) || KEYWORDS.contains(&start)) {
            self.doubt(UNCLEAR);
        }
        // zsh also assigns to names that are numbers or not ASCII.
        if is_first && !assigns && start.contains('=') {
            self.doubt_in(Dialect::Zsh);
        }
        if assigns && word.len() == 1 && matches!(after, "=" | "+=") && self.eat("(") {
            word.push(self.array());
        }
        if assigns && is_first {
            simple.assignments.push(word);
        } else {
            simple.words.push(word);
        }
    }

    fn array(&mut self) -> Piece {
        let mut pieces = Vec::new();
        loop {
            self.skip_lines();
            if self.rest().starts_with('[') {
                self.doubt(UNCLEAR);
            }
            let Some(word) = self.next_word() else { break };
            pieces.extend(word);
        }
        if !self.eat(")") || !self.is_at_word("") {
            self.doubt(UNCLEAR);
        }
        Piece::Unknown(pieces)
    }

    pub(super) fn next_word(&mut self) -> Option<RawWord> {
        self.skip_blanks();
        let start = self.at;
        let word = self.word();
        (self.at > start).then_some(word)
    }

    pub(super) fn is_at_word(&self, word: &str) -> bool {
        self.rest().strip_prefix(word).is_some_and(|after| {
            after.is_empty()
                || after.starts_with([' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>'])
        })
    }

    pub(super) fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.rest().starts_with('\n') {
            self.newline();
            self.skip_blanks();
        }
    }
}
