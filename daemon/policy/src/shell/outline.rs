//! Asks tree-sitter whether a command is valid, and where its operators and keywords are.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use tree_sitter::{ParseOptions, ParseState, Parser, Tree};

/// The parser gets the text in pieces, so that its rereading can be counted and cut off.
const CHUNK_BYTES: usize = 256;
const REREADS: usize = 64;

/// The nodes whose own tokens give a command its structure.
const STRUCTURES: &[&str] = &[
    "c_style_for_statement",
    "case_item",
    "case_statement",
    "command_substitution",
    "compound_statement",
    "do_group",
    "elif_clause",
    "else_clause",
    "for_statement",
    "function_definition",
    "heredoc_redirect",
    "if_statement",
    "list",
    "negated_command",
    "pipeline",
    "process_substitution",
    "program",
    "subshell",
    "test_command",
    "while_statement",
];
/// These are read as parts of words and redirects.
const NOT_STRUCTURE: &[&str] = &["\n", "[", "]", "<<", "<<-", "((", "))", ",", "`", "$`"];

thread_local! {
    static PARSER: RefCell<Option<Parser>> = RefCell::new({
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok().map(|()| parser)
    });
}

/// Where each operator and keyword ends. A token's start is less reliable: it may take in spaces.
#[derive(Default)]
pub(super) struct Outline {
    ends: BTreeSet<usize>,
}

impl Outline {
    /// `None` if the text is not valid, or takes too much work to parse.
    pub(super) fn of(text: &str) -> Option<Self> {
        let tree = parse(text).filter(|tree| !tree.root_node().has_error())?;
        let mut ends = BTreeSet::new();
        let mut cursor = tree.walk();
        let mut in_structure = Vec::new();
        loop {
            let node = cursor.node();
            if in_structure.last() == Some(&true)
                && !node.is_named()
                && !NOT_STRUCTURE.contains(&node.kind())
            {
                ends.insert(node.end_byte());
            }
            if cursor.goto_first_child() {
                in_structure.push(STRUCTURES.contains(&node.kind()));
                continue;
            }
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return Some(Self { ends });
                }
                in_structure.pop();
            }
        }
    }

    /// Whether tree-sitter also saw a token end here.
    pub(super) fn take(&mut self, end: usize) -> bool {
        self.ends.remove(&end)
    }

    pub(super) fn discard(&mut self, range: Range<usize>) {
        self.ends.extract_if(range.start + 1..range.end + 1, |_| true).for_each(drop);
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.ends.is_empty()
    }
}

fn parse(text: &str) -> Option<Tree> {
    let reads_left = Cell::new(REREADS * (text.len() / CHUNK_BYTES + 16));
    let mut read = |offset: usize, _| {
        reads_left.set(reads_left.get().saturating_sub(1));
        let rest = text.as_bytes().get(offset..).filter(|_| reads_left.get() > 0);
        rest.map_or(&[][..], |rest| &rest[..rest.len().min(CHUNK_BYTES)])
    };
    // Recovering from errors is what takes a parser longest, and its result would not be used.
    let mut reports_left = text.len() / 8 + 16;
    let mut progress = |state: &ParseState| {
        reports_left = reports_left.saturating_sub(1);
        if state.has_error() || reports_left == 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let tree = PARSER.with_borrow_mut(|parser| {
        let parser = parser.as_mut()?;
        parser.reset();
        let options = ParseOptions::new().progress_callback(&mut progress);
        parser.parse_with_options(&mut read, None, Some(options))
    });
    tree.filter(|_| reads_left.get() > 0)
}
