//! Says where a file comes closest to an `old_string` that it lacks, and how the two differ.

use std::cmp::Reverse;
use std::ops::Range;

use memchr::memmem;

use super::numbering::line_at;

/// Bounds on the search, since the file may be large.
const ANCHOR_LINES: usize = 10;
const PLACES_PER_ANCHOR: usize = 50;
const SHOWN_LINES: usize = 7;
const SHOWN_LINE_BYTES: usize = 300;

pub(super) fn explain_miss(file: &str, old: &str) -> String {
    let Some(Overlap { in_file, in_old }) = closest(file, old) else {
        return "`old_string` is not in the file, and nothing there is close to it. Read the part \
                that you want to change, and copy its text without the line numbers."
            .into();
    };
    // The earlier difference is named, if there is one on both sides of the overlap.
    let (position, found, wanted) = match old[..in_old.start].chars().next_back() {
        Some(wanted) => {
            let found = file[..in_file.start].chars().next_back();
            (in_file.start - found.map_or(0, char::len_utf8), found, Some(wanted))
        }
        None => (in_file.end, file[in_file.end..].chars().next(), old[in_old.end..].chars().next()),
    };
    let line = line_at(file, position);
    let column = file[..position].chars().rev().take_while(|&c| c != '\n').count() + 1;
    let mut message = format!(
        "`old_string` is not in the file. The closest text differs at line {line}, column \
         {column}: the file has {} where `old_string` has {}. The file reads:",
        name(found),
        name(wanted),
    );
    let skipped = line.saturating_sub(SHOWN_LINES / 2 + 1);
    for (number, text) in (1..).zip(file.lines()).skip(skipped).take(SHOWN_LINES) {
        let shown = &text[..text.floor_char_boundary(SHOWN_LINE_BYTES)];
        message += &format!("\n{number}\t{shown}{}", if shown == text { "" } else { "…" });
    }
    message
}

/// The length in bytes of the characters that both start with.
pub(super) fn common_prefix(left: &str, right: &str) -> usize {
    shared_bytes(left.chars(), right.chars())
}

pub(super) fn common_suffix(left: &str, right: &str) -> usize {
    shared_bytes(left.chars().rev(), right.chars().rev())
}

/// A stretch that the file and `old_string` share.
struct Overlap {
    in_file: Range<usize>,
    in_old: Range<usize>,
}

/// The longest overlap around the start of `old`, its end, or one of its longest lines.
fn closest(file: &str, old: &str) -> Option<Overlap> {
    let start = |length| 0..old.floor_char_boundary(length);
    let end = |length| old.ceil_char_boundary(old.len() - length)..old.len();
    let is_in_file =
        |range: Range<usize>| memmem::find(file.as_bytes(), old[range].as_bytes()).is_some();
    let mut anchors = longest_lines(old);
    anchors.push(start(largest(old.len(), |length| is_in_file(start(length)))));
    anchors.push(end(largest(old.len(), |length| is_in_file(end(length)))));

    let overlaps = anchors.iter().filter(|anchor| !anchor.is_empty()).flat_map(|anchor| {
        memmem::find_iter(file.as_bytes(), &old[anchor.clone()]).take(PLACES_PER_ANCHOR).map(|at| {
            let before = common_suffix(&file[..at], &old[..anchor.start]);
            let after = common_prefix(&file[at..], &old[anchor.start..]);
            let in_old = anchor.start - before..anchor.start + after;
            Overlap { in_file: at - before..at + after, in_old }
        })
    });
    // Indentation is alike all over a file, so it says nothing about the place.
    let weight = |text: &str| text.split_whitespace().map(str::len).sum::<usize>();
    let best = overlaps.min_by_key(|overlap| Reverse(weight(&old[overlap.in_old.clone()])))?;
    (weight(&old[best.in_old.clone()]) >= weight(old).div_ceil(3).min(12)).then_some(best)
}

/// Without their indentation.
fn longest_lines(text: &str) -> Vec<Range<usize>> {
    let mut lines = Vec::new();
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let from = start + line.len() - line.trim_start().len();
        lines.push(from..from + line.trim().len());
        start += line.len();
    }
    lines.sort_by_key(|line| Reverse(line.len()));
    lines.truncate(ANCHOR_LINES);
    lines
}

/// The largest number up to `most` that passes a test which all smaller ones pass too.
fn largest(most: usize, passes: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = (low + high).div_ceil(2);
        if passes(middle) { low = middle } else { high = middle - 1 }
    }
    low
}

fn shared_bytes(left: impl Iterator<Item = char>, right: impl Iterator<Item = char>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).map(|(c, _)| c.len_utf8()).sum()
}

fn name(character: Option<char>) -> String {
    match character {
        Some(character) => format!("{character:?} (U+{:04X})", u32::from(character)),
        None => "nothing more".into(),
    }
}
