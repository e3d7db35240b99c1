//! Collects result lines from many threads, and keeps only those that the page could show.
//!
//! Files are ordered by path, so a search gives the same page however its threads were scheduled.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

const PAGE_BYTES: usize = 30_000;

pub(super) struct Findings {
    offset: usize,
    limit: usize,
    state: Mutex<State>,
}

/// One file's part of the result.
#[derive(Default)]
pub(super) struct Found {
    /// Its first lines, up to [`Findings::wanted`].
    pub(super) lines: Vec<String>,
    /// How many lines it has in all.
    pub(super) length: usize,
    pub(super) matches: u64,
}

pub(super) struct Page {
    pub(super) text: String,
    /// The number of lines before the page, and up to its end.
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) totals: Totals,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Totals {
    pub(super) files: usize,
    pub(super) lines: usize,
    pub(super) matches: u64,
}

#[derive(Default)]
struct State {
    kept: BTreeMap<PathBuf, Vec<String>>,
    kept_lines: usize,
    totals: Totals,
}

impl Findings {
    pub(super) fn new(offset: usize, limit: usize) -> Self {
        Self { offset, limit, state: Mutex::default() }
    }

    /// No line of a file after this many can be on the page.
    pub(super) fn wanted(&self) -> usize {
        self.offset + self.limit
    }

    pub(super) fn add(&self, path: &Path, found: Found) {
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.totals.files += 1;
        state.totals.lines += found.length;
        state.totals.matches += found.matches;
        let is_full = state.kept_lines >= self.wanted();
        if is_full && state.kept.last_key_value().is_some_and(|(last, _)| path > last.as_path()) {
            return;
        }
        state.kept_lines += found.lines.len();
        state.kept.insert(path.to_owned(), found.lines);
        while let Some(last) = state.kept.last_entry()
            && state.kept_lines - last.get().len() >= self.wanted()
        {
            state.kept_lines -= last.remove().len();
        }
    }

    pub(super) fn into_page(self) -> Page {
        let State { kept, totals, .. } =
            self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = 0;
        let lines = kept.into_values().flatten().skip(self.offset).take(self.limit);
        let fits = |line: &String| {
            bytes += line.len() + 1;
            bytes <= PAGE_BYTES
        };
        let lines: Vec<_> = lines.take_while(fits).collect();
        Page { text: lines.join("\n"), start: self.offset, end: self.offset + lines.len(), totals }
    }
}

impl Found {
    pub(super) fn one_line(line: String, matches: u64) -> Self {
        Self { lines: vec![line], length: 1, matches }
    }
}
