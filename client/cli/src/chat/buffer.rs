//! Text with a cursor, the places that keys move it to, and undo.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

const UNDO_STEPS: usize = 100;
const UNDO_BYTES: usize = 2 << 20;

/// Places are byte offsets between graphemes.
#[derive(Default)]
pub(super) struct Buffer {
    text: String,
    pub cursor: usize,
    /// Rises with each change of the text.
    pub revision: u64,
    /// What was last cut, to be put in again.
    pub killed: String,
    /// The oldest first.
    earlier: Vec<(String, usize)>,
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
        self.revision += 1;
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
            self.revision += 1;
        }
    }

    pub(super) fn left(&self, at: usize) -> usize {
        at - self.text[..at].graphemes(true).next_back().map_or(0, str::len)
    }

    pub(super) fn right(&self, at: usize) -> usize {
        at + self.text[at..].graphemes(true).next().map_or(0, str::len)
    }

    /// Without its line end.
    pub(super) fn line(&self, at: usize) -> Range<usize> {
        let start = self.text[..at].rfind('\n').map_or(0, |end| end + 1);
        start..self.text[at..].find('\n').map_or(self.text.len(), |length| at + length)
    }

    /// Goes left for as long as the characters fit.
    pub(super) fn back_over(&self, at: usize, fits: impl Fn(char) -> bool) -> usize {
        let passed = self.text[..at].graphemes(true).rev().take_while(|it| it.starts_with(&fits));
        at - passed.map(str::len).sum::<usize>()
    }

    pub(super) fn on_over(&self, at: usize, fits: impl Fn(char) -> bool) -> usize {
        let passed = self.text[at..].graphemes(true).take_while(|it| it.starts_with(&fits));
        at + passed.map(str::len).sum::<usize>()
    }

    pub(super) fn word_start(&self, at: usize) -> usize {
        self.back_over(self.back_over(at, |c| !c.is_alphanumeric()), char::is_alphanumeric)
    }

    pub(super) fn word_end(&self, at: usize) -> usize {
        self.on_over(self.on_over(at, |c| !c.is_alphanumeric()), char::is_alphanumeric)
    }
}
