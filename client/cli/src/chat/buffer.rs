//! Text with a cursor, the places that keys move it to, and undo.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

const UNDO_STEPS: usize = 100;
const UNDO_BYTES: usize = 2 << 20;

/// Places are byte offsets between graphemes. A label counts as one, since one that loses a letter
/// loses its paste.
#[derive(Default)]
pub(super) struct Buffer {
    text: String,
    pub cursor: usize,
    /// Rises with each change of the text.
    pub revision: u64,
    /// What was last cut, to be put in again.
    pub killed: String,
    /// Those of the pastes and images.
    pub labels: Vec<String>,
    /// Any change of the text ends the selection.
    pub anchor: Option<Anchor>,
    /// The oldest first.
    earlier: Vec<(String, usize)>,
}

/// The end of a selection that the cursor is not at.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    pub at: usize,
    pub takes_lines: bool,
}

impl Buffer {
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    /// Leaves the cursor after `with`.
    pub(super) fn replace(&mut self, range: Range<usize>, with: &str) {
        self.cursor = range.start + with.len();
        self.text.replace_range(range, with);
        (self.revision, self.anchor) = (self.revision + 1, None);
    }

    /// Replaces each grapheme, but no label or line end.
    pub(super) fn map(&mut self, range: Range<usize>, change: impl Fn(&str) -> String) {
        let changed = self.graphemes(range.clone()).map(|place| match &self.text[place.clone()] {
            kept if kept == "\n" || self.label_at(place.start).is_some() => kept.to_owned(),
            grapheme => change(grapheme),
        });
        let changed: String = changed.collect();
        self.replace(range, &changed);
    }

    pub(super) fn graphemes(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let from = move |at: usize| (at < range.end).then(|| at..self.right(at).min(range.end));
        std::iter::successors(from(range.start), move |last| from(last.end))
    }

    /// With the graphemes at both ends. Whole lines lack their last line end.
    pub(super) fn selection(&self) -> Option<Range<usize>> {
        let Anchor { at, takes_lines } = self.anchor?;
        let (first, last) = (at.min(self.cursor), at.max(self.cursor));
        Some(match takes_lines {
            true => self.line(first).start..self.line(last).end,
            false => first..self.right(last),
        })
    }

    /// The label that the byte at this place is a part of.
    pub(super) fn label_at(&self, at: usize) -> Option<Range<usize>> {
        self.labels.iter().find_map(|label| {
            let from = self.text.floor_char_boundary(at.saturating_sub(label.len()));
            let near = &self.text[from..self.text.ceil_char_boundary(at + label.len())];
            let places = near.match_indices(label.as_str());
            places
                .map(|(start, _)| from + start..from + start + label.len())
                .find(|it| it.contains(&at))
        })
    }

    /// The place itself, or the start of the label that it is in.
    pub(super) fn outside_left(&self, at: usize) -> usize {
        self.label_at(at).map_or(at, |label| label.start)
    }

    pub(super) fn outside_right(&self, at: usize) -> usize {
        self.label_at(at).filter(|label| label.start < at).map_or(at, |label| label.end)
    }

    pub(super) fn insert(&mut self, text: &str) {
        self.replace(self.cursor..self.cursor, text);
    }

    pub(super) fn kill(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.checkpoint();
            self.killed = self.text[range.clone()].to_owned();
            self.replace(range, "");
        }
    }

    /// Makes the present text one that undo comes back to.
    pub(super) fn checkpoint(&mut self) {
        if self.earlier.last().is_none_or(|(text, _)| *text != self.text) {
            self.earlier.push((self.text.clone(), self.cursor));
        }
        let bytes =
            |steps: &[(String, usize)]| steps.iter().map(|(text, _)| text.len()).sum::<usize>();
        while self.earlier.len() > UNDO_STEPS || bytes(&self.earlier[1..]) > UNDO_BYTES {
            self.earlier.remove(0);
        }
    }

    pub(super) fn undo(&mut self) {
        self.earlier.pop_if(|(text, _)| *text == self.text);
        if let Some(earlier) = self.earlier.pop() {
            (self.text, self.cursor) = earlier;
            (self.revision, self.anchor) = (self.revision + 1, None);
        }
    }

    pub(super) fn left(&self, at: usize) -> usize {
        self.outside_left(at - self.text[..at].graphemes(true).next_back().map_or(0, str::len))
    }

    pub(super) fn right(&self, at: usize) -> usize {
        self.outside_right(at + self.text[at..].graphemes(true).next().map_or(0, str::len))
    }

    /// Without its line end.
    pub(super) fn line(&self, at: usize) -> Range<usize> {
        let start = self.text[..at].rfind('\n').map_or(0, |end| end + 1);
        start..self.text[at..].find('\n').map_or(self.text.len(), |length| at + length)
    }

    /// Goes left for as long as the characters fit.
    pub(super) fn back_over(&self, at: usize, fits: impl Fn(char) -> bool) -> usize {
        let passed = self.text[..at].graphemes(true).rev().take_while(|it| it.starts_with(&fits));
        self.outside_left(at - passed.map(str::len).sum::<usize>())
    }

    pub(super) fn on_over(&self, at: usize, fits: impl Fn(char) -> bool) -> usize {
        let passed = self.text[at..].graphemes(true).take_while(|it| it.starts_with(&fits));
        self.outside_right(at + passed.map(str::len).sum::<usize>())
    }

    pub(super) fn word_start(&self, at: usize) -> usize {
        self.back_over(self.back_over(at, |c| !c.is_alphanumeric()), char::is_alphanumeric)
    }

    pub(super) fn word_end(&self, at: usize) -> usize {
        self.on_over(self.on_over(at, |c| !c.is_alphanumeric()), char::is_alphanumeric)
    }
}
