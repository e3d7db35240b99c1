//! Colours code a line at a time. The grammars are loaded when the first code is shown.

use std::cell::Cell;
use std::sync::LazyLock;

use ratatui::style::Style;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::Paragraph;
use super::theme::{BAD, COMMENT, CONSTANT, FUNCTION, GOOD, KEYWORD, PLAIN, STRING, STRONG, TYPE};

/// Minified code would hold up a frame.
const LONGEST_LINE_BYTES: usize = 500;
/// For languages that have no grammar of their own, one that comes close.
const STAND_INS: [(&str, &str); 6] = [
    ("js", "ts tsx jsx mjs cjs mts typescript"),
    ("sh", "shell zsh console"),
    ("json", "jsonc json5 jsonl"),
    ("java", "kt kotlin"),
    ("go", "golang"),
    ("cs", "csharp"),
];
/// The first that fits the innermost scope wins.
const STYLES: [(&str, Style); 18] = [
    ("comment", COMMENT),
    ("string", STRING),
    ("constant", CONSTANT),
    ("keyword.operator", PLAIN),
    ("keyword", KEYWORD),
    ("storage", KEYWORD),
    ("variable.language", KEYWORD),
    ("entity.name.function", FUNCTION),
    ("support.function", FUNCTION),
    ("support.macro", FUNCTION),
    ("variable.function", FUNCTION),
    ("entity.name.tag", KEYWORD),
    ("entity", TYPE),
    ("support", TYPE),
    ("markup.inserted", GOOD),
    ("markup.deleted", BAD),
    ("markup.heading", STRONG),
    ("meta.diff", COMMENT),
];

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);
static SCOPES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    STYLES.iter().filter_map(|(name, style)| Some((Scope::new(name).ok()?, *style))).collect()
});

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
}

/// What the lines so far mean for the next one. Without a grammar, lines stay plain.
#[derive(Clone, Default)]
pub(crate) struct Highlighter(Option<(ParseState, ScopeStack)>);

/// It is off at first, since most output goes where no colour does. Returns how it was.
pub(crate) fn switch(is_on: bool) -> bool {
    IS_ON.replace(is_on)
}

impl Highlighter {
    /// `language` is a name or a file's extension.
    pub(crate) fn new(language: &str) -> Self {
        if !IS_ON.get() || language.is_empty() {
            return Self(None);
        }
        let stand_in =
            STAND_INS.iter().find(|(_, names)| names.split(' ').any(|it| it == language));
        let syntax = SYNTAXES.find_syntax_by_token(stand_in.map_or(language, |(known, _)| known));
        Self(syntax.map(|syntax| (ParseState::new(syntax), ScopeStack::new())))
    }

    /// Goes on with `start`.
    pub(crate) fn line(&mut self, start: Paragraph, line: &str, base: Style) -> Paragraph {
        let text = format!("{line}\n");
        let state = self.0.as_mut().filter(|_| line.len() <= LONGEST_LINE_BYTES);
        let parsed = state
            .and_then(|(parser, stack)| Some((parser.parse_line(&text, &SYNTAXES).ok()?, stack)));
        let Some((changes, stack)) = parsed else { return start.then(line, base) };
        ScopeRegionIterator::new(&changes, &text).fold(start, |paragraph, (piece, change)| {
            // A grammar's mistake costs only colours.
            let _ = stack.apply(change);
            let style_of =
                |scope: &Scope| SCOPES.iter().find(|(known, _)| known.is_prefix_of(*scope));
            let style = stack.as_slice().iter().rev().find_map(style_of).map_or(PLAIN, |it| it.1);
            match piece.trim_end_matches('\n') {
                "" => paragraph,
                piece => paragraph.then(piece, base.patch(style)),
            }
        })
    }
}
