//! Styled text, and how it is fitted to a width.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{printable, theme};

/// One logical line. It may hold any text: every way out of it makes the text printable.
#[derive(Debug, Clone, Default)]
pub(crate) struct Paragraph {
    /// Stands before the first row.
    lead: Span<'static>,
    /// Stands before the other rows, and is as wide as `lead`.
    hang: Span<'static>,
    spans: Vec<Span<'static>>,
    fit: Fit,
}

/// One row of the terminal, free of control characters.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Row(Line<'static>);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Fit {
    /// Broken between words.
    #[default]
    Words,
    /// Broken at the edge, with every space kept.
    Exact,
    /// Cut to one row.
    Clip,
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    grapheme: &'a str,
    width: usize,
    style: Style,
}

impl Paragraph {
    pub(crate) fn new(text: impl Into<String>, style: Style) -> Self {
        Self::default().then(text, style)
    }

    pub(crate) fn then(mut self, text: impl Into<String>, style: Style) -> Self {
        self.spans.push(Span::styled(text.into(), style));
        self
    }

    /// Goes on with all of `other`, its lead included.
    pub(crate) fn followed_by(mut self, other: Self) -> Self {
        self.spans.push(other.lead);
        self.spans.extend(other.spans);
        self
    }

    /// Puts `lead` before the first row, and indents the others to match.
    pub(crate) fn lead(mut self, lead: &str, style: Style) -> Self {
        let lead = printable(lead);
        self.hang = Span::raw(" ".repeat(lead.width()));
        self.lead = Span::styled(lead, style);
        self
    }

    /// Puts `bar` before every row.
    pub(crate) fn bar(mut self, bar: &str, style: Style) -> Self {
        self.lead = Span::styled(printable(bar), style);
        self.hang = self.lead.clone();
        self
    }

    pub(crate) fn exact(self) -> Self {
        Self { fit: Fit::Exact, ..self }
    }

    pub(crate) fn clipped(self) -> Self {
        Self { fit: Fit::Clip, ..self }
    }

    /// Gives `style` to all that has no other.
    pub(crate) fn under(mut self, style: Style) -> Self {
        self.spans.iter_mut().for_each(|span| span.style = style.patch(span.style));
        self
    }

    pub(crate) fn brightened(mut self) -> Self {
        self.spans.iter_mut().for_each(|span| span.style = Style::new());
        self
    }

    /// On one row, without its lead.
    pub(crate) fn width(&self) -> usize {
        self.spans.iter().map(|span| printable(&span.content).width()).sum()
    }

    pub(crate) fn holds(&self, query: &str) -> bool {
        !self.places_of(query).is_empty()
    }

    /// With `style` on each place that holds `query`.
    pub(crate) fn marking(&self, query: &str, style: Style) -> Self {
        let (places, mut start) = (self.places_of(query), 0);
        let mut marked = Self {
            spans: Vec::new(),
            lead: self.lead.clone(),
            hang: self.hang.clone(),
            fit: self.fit,
        };
        for span in &self.spans {
            let (end, mut done) = (start + span.content.len(), 0);
            for place in places.iter().filter(|place| **place < end && *place + query.len() > start)
            {
                let (from, to) =
                    (place.saturating_sub(start), (place + query.len()).min(end) - start);
                marked = marked
                    .then(&span.content[done..from], span.style)
                    .then(&span.content[from..to], span.style.patch(style));
                done = to;
            }
            (marked, start) = (marked.then(&span.content[done..], span.style), end);
        }
        marked
    }

    /// Itself, or else as many paragraphs as it takes for no span to be longer than `bytes`.
    pub(crate) fn in_pieces(mut self, bytes: usize) -> Vec<Self> {
        if self.spans.iter().all(|span| span.content.len() <= bytes) {
            return vec![self];
        }
        let (spans, mut pieces) = (std::mem::take(&mut self.spans), Vec::new());
        for span in &spans {
            let mut rest = &*span.content;
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(rest.floor_char_boundary(bytes));
                pieces.push(self.clone().then(piece, span.style));
                rest = after;
            }
        }
        pieces
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.lead.content.is_empty() && self.spans.iter().all(|span| span.content.trim().is_empty())
    }

    /// The text on one line, without styles.
    pub(crate) fn plain(&self) -> String {
        [&self.lead].into_iter().chain(&self.spans).map(|span| printable(&span.content)).collect()
    }

    /// The text on one line, with the escape sequences for its styles.
    pub(crate) fn styled(&self) -> String {
        let spans = [&self.lead].into_iter().chain(&self.spans);
        spans
            .map(|span| theme::resolved(span.style).apply(printable(&span.content)).to_string())
            .collect()
    }

    /// At least one row, none wider than `width` as long as that leaves room beside the lead.
    pub(crate) fn rows(&self, width: usize) -> Vec<Row> {
        let texts: Vec<String> = self.spans.iter().map(|span| printable(&span.content)).collect();
        let cells = texts.iter().zip(&self.spans).flat_map(|(text, span)| {
            let cell = |grapheme| Cell { grapheme, width: str::width(grapheme), style: span.style };
            text.graphemes(true).map(cell)
        });
        let cells: Vec<Cell> = cells.collect();
        let room = width.saturating_sub(self.lead.width()).max(2);

        let mut rest = cells.as_slice();
        let mut rows = Vec::new();
        loop {
            let margin = if rows.is_empty() { &self.lead } else { &self.hang };
            let fitting = count_fitting(rest, room);
            if fitting == rest.len() {
                rows.push(Row::new(margin, rest));
                return rows;
            }
            let end = match self.fit {
                Fit::Exact => fitting,
                Fit::Words => last_word_break(rest, fitting).unwrap_or(fitting),
                Fit::Clip => {
                    let mut kept = rest[..count_fitting(rest, room - 1)].to_vec();
                    kept.push(Cell { grapheme: "…", width: 1, style: rest[fitting].style });
                    return vec![Row::new(margin, &kept)];
                }
            };
            rows.push(Row::new(margin, &rest[..end]));
            rest = &rest[end..];
            if self.fit == Fit::Words {
                rest = &rest[rest.iter().take_while(|cell| cell.grapheme == " ").count()..];
                if rest.is_empty() {
                    return rows;
                }
            }
        }
    }

    /// Capitals matter only if `query` has one.
    fn places_of(&self, query: &str) -> Vec<usize> {
        if query.is_empty() {
            return Vec::new();
        }
        let mut text: String = self.spans.iter().map(|span| &*span.content).collect();
        if !query.contains(char::is_uppercase) {
            text = if text.is_ascii() {
                text.to_ascii_lowercase()
            } else {
                text.chars().map(lower).collect()
            };
        }
        text.match_indices(query).map(|(place, _)| place).collect()
    }
}

/// Only where that takes as many bytes, so that places stay as they are.
fn lower(character: char) -> char {
    character
        .to_lowercase()
        .find(|it| it.len_utf8() == character.len_utf8() && it.is_lowercase())
        .unwrap_or(character)
}

impl From<Row> for Paragraph {
    fn from(row: Row) -> Self {
        Self { spans: row.0.spans, ..Self::default() }
    }
}

impl Row {
    /// With spaces for the lines that its lead is drawn with.
    pub(crate) fn undecorated(mut self) -> Self {
        if let Some(lead) = self.0.spans.first_mut() {
            lead.content =
                lead.content.replace(|character| ('─'..='╿').contains(&character), " ").into();
        }
        self
    }

    pub(crate) fn spans(&self) -> &[Span<'static>] {
        &self.0.spans
    }

    pub(crate) fn width(&self) -> usize {
        self.0.width()
    }

    pub(crate) fn prepend(&mut self, text: &str, style: Style) {
        self.0.spans.insert(0, Span::styled(printable(text), style));
    }

    fn new(margin: &Span<'static>, cells: &[Cell]) -> Self {
        let runs = cells.chunk_by(|left, right| left.style == right.style).map(|run| {
            Span::styled(run.iter().map(|cell| cell.grapheme).collect::<String>(), run[0].style)
        });
        Self([margin.clone()].into_iter().chain(runs).collect())
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// How many cells fit in `room`. It is at least one, so that wrapping always moves on.
fn count_fitting(cells: &[Cell], room: usize) -> usize {
    let mut used = 0;
    let too_far = cells.iter().position(|cell| {
        used += cell.width;
        used > room
    });
    too_far.map_or(cells.len(), |index| index.max(1))
}

/// Scripts with wide characters put no spaces between words, and may break after any of them.
fn last_word_break(cells: &[Cell], fitting: usize) -> Option<usize> {
    (1..=fitting).rev().find(|&end| {
        let (before, after) = (cells[end - 1], cells[end]);
        before.grapheme != " " && (after.grapheme == " " || before.width > 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::theme::PLAIN;

    #[track_caller]
    fn check(paragraph: Paragraph, width: usize, expected: &[&str]) {
        assert_eq!(paragraph.rows(width).iter().map(Row::to_string).collect::<Vec<_>>(), expected);
    }

    fn text(text: &str) -> Paragraph {
        Paragraph::new(text, PLAIN)
    }

    #[test]
    fn prose_breaks_between_words_under_its_lead() {
        check(text("one two three").lead("> ", PLAIN), 9, &["> one two", "  three"]);
        check(text("abcdefgh"), 3, &["abc", "def", "gh"]);
        check(text(""), 3, &[""]);
    }

    #[test]
    fn wide_characters_and_emoji_are_never_split() {
        check(text("a 日本語です"), 7, &["a 日本", "語です"]);
        check(text("👩‍💻👩‍💻👩‍💻"), 5, &["👩‍💻👩‍💻", "👩‍💻"]);
    }

    #[test]
    fn exact_text_keeps_its_spaces() {
        check(text("rm a  /b").exact().bar("|", PLAIN), 5, &["|rm a", "|  /b"]);
    }

    #[test]
    fn clipped_text_says_that_it_was_cut() {
        check(text("日本語です").clipped(), 6, &["日本…"]);
    }

    #[test]
    fn rows_hold_no_control_characters() {
        check(text("a\x1b[H\nb"), 40, &[r"a\u{1b}[H\nb"]);
    }
}
