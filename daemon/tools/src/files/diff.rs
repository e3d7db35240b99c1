//! Describes a change to a file for people, in bounded time and space.

use std::path::Path;
use std::time::Duration;

use clauded_proto::ToolDetail;
use similar::udiff::UnifiedHunkHeader;
use similar::{ChangeTag, DiffOp, TextDiff};

use super::numbering::line_at;

const HUNKS_BYTES: usize = 64 << 10;
/// Escaped as JSON, it still fits in one message beside a full page.
const PATCH_BYTES: usize = 4 << 20;
/// After this the diff is still right, but may be longer than it has to be.
const DIFF_TIME: Duration = Duration::from_millis(200);
const FURTHER_TIME_PER_MIB: Duration = Duration::from_millis(30);
const CONTEXT_LINES: usize = 3;
/// Of the lines that both versions start or end with, this many are compared, since a change may
/// read better a little higher or lower.
const MARGIN_LINES: usize = 100;
const BLOCK_BYTES: usize = 1024;

/// `before` is `None` for a new file.
pub(super) fn diff(path: &Path, before: Option<&str>, after: &str) -> ToolDetail {
    describe(path, before, after, &['\r', '\n'], HUNKS_BYTES)
}

/// Like [`diff`], for a program to apply: a carriage return is part of its line.
pub(super) fn patch(path: &Path, before: Option<&str>, after: &str) -> ToolDetail {
    describe(path, before, after, &['\n'], PATCH_BYTES)
}

fn describe(
    path: &Path,
    before: Option<&str>,
    after: &str,
    line_ends: &[char],
    limit: usize,
) -> ToolDetail {
    let (created, before) = (before.is_none(), before.unwrap_or(""));
    let (head, tail) = same_ends(before.as_bytes(), after.as_bytes());
    let [mut old, mut new] = [before, after].map(|text| split(&text[head..text.len() - tail]));
    let mut skipped = line_at(before, head) - 1;
    let mut ops = compare(&old, &new);
    let is_context = |op: Option<&DiffOp>| matches!(op, Some(DiffOp::Equal { len, .. }) if *len >= CONTEXT_LINES);
    // In a long run of equal lines a change can slide to the edge, where its context is cut off.
    if (head > 0 && !is_context(ops.first())) || (tail > 0 && !is_context(ops.last())) {
        (old, new, skipped) = (split(before), split(after), 0);
        ops = compare(&old, &new);
    }

    let (mut added, mut removed, mut hunks, mut truncated) = (0, 0, String::new(), false);
    let mut push = |prefix: &str, line: &str| {
        if !truncated {
            let room = limit.saturating_sub(hunks.len());
            truncated = line.len() >= room;
            hunks.extend([prefix, &line[..line.floor_char_boundary(room)], "\n"]);
        }
    };
    for hunk in similar::group_diff_ops(ops, CONTEXT_LINES) {
        push("", &header(&hunk, skipped));
        for change in hunk.iter().flat_map(|op| op.iter_changes(&old[..], &new[..])) {
            let prefix = match change.tag() {
                ChangeTag::Equal => " ",
                ChangeTag::Insert => "+",
                ChangeTag::Delete => "-",
            };
            added += u64::from(change.tag() == ChangeTag::Insert);
            removed += u64::from(change.tag() == ChangeTag::Delete);
            push(prefix, change.value().trim_end_matches(line_ends));
            if !change.value().ends_with(line_ends) {
                push("\\", " No newline at end of file");
            }
        }
    }
    ToolDetail::Diff { path: path.to_owned(), created, added, removed, hunks, truncated }
}

fn split(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

fn compare(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    let mebibytes = old.iter().map(|line| line.len()).sum::<usize>() >> 20;
    let time = DIFF_TIME + FURTHER_TIME_PER_MIB * mebibytes as u32;
    TextDiff::configure().timeout(time).diff_slices(old, new).ops().to_vec()
}

/// The bytes of whole lines at the start and at the end that need no comparing.
fn same_ends(old: &[u8], new: &[u8]) -> (usize, usize) {
    fn shared<'a>(pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> usize {
        pairs.take_while(|(old, new)| old == new).map(|(block, _)| block.len()).sum()
    }
    let head = shared(old.chunks(BLOCK_BYTES).zip(new.chunks(BLOCK_BYTES)));
    let tail = shared(old[head..].rchunks(BLOCK_BYTES).zip(new[head..].rchunks(BLOCK_BYTES)));
    let before_margin = memchr::memrchr_iter(b'\n', &old[..head]).nth(MARGIN_LINES);
    let after_margin = memchr::memchr_iter(b'\n', &old[old.len() - tail..]).nth(MARGIN_LINES);
    (before_margin.map_or(0, |at| at + 1), after_margin.map_or(0, |at| tail - at - 1))
}

fn header(hunk: &[DiffOp], skipped: usize) -> String {
    let in_file = hunk.iter().map(|op| {
        let (_, old, new) = op.as_tag_tuple();
        let (old_index, new_index) = (old.start + skipped, new.start + skipped);
        DiffOp::Replace { old_index, old_len: old.len(), new_index, new_len: new.len() }
    });
    UnifiedHunkHeader::new(&in_file.collect::<Vec<_>>()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies hunks as strictly as git does: at their line, and with all their context.
    fn apply(before: &str, hunks: &str) -> String {
        let (old, mut after, mut next) = (split(before), String::new(), 0);
        for hunk in hunks.split("@@ -").skip(1) {
            let (header, body) = hunk.split_once(" @@\n").unwrap();
            let starts = header.split(" +").map(|range| range.split(',').next().unwrap());
            let starts: Vec<usize> = starts.map(|start| start.parse().unwrap()).collect();
            after.extend(old[next..starts[0] - 1].iter().copied());
            assert_eq!(after.lines().count() + 1, starts[1]);
            next = starts[0] - 1;
            let lines = split(body);
            let is_context = |lines: &[&str]| lines.iter().all(|line| line.starts_with(' '));
            assert!(next == 0 || is_context(&lines[..CONTEXT_LINES]), "{hunk}");
            for (mark, line) in lines.iter().map(|line| line.split_at(1)) {
                if mark != "+" {
                    assert_eq!(old[next], line);
                    next += 1;
                }
                if mark != "-" {
                    after += line;
                }
            }
            let end = &lines[lines.len() - CONTEXT_LINES..];
            assert!(next == old.len() || is_context(end), "{hunk}");
        }
        after + &old[next..].concat()
    }

    #[test]
    fn a_patch_for_the_middle_of_a_long_file_applies() {
        let mut random = fastrand::Rng::with_seed(3);
        for round in 0..60 {
            // With one kind of line, a change can slide anywhere.
            let kinds = [1, 3, 100_000][round % 3];
            let mut lines: Vec<_> =
                (0..1500).map(|_| format!("línea {}\n", random.u32(..kinds))).collect();
            let before = lines.concat();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..lines.len() - 2);
                let new = random.choice(["new\n", "línea 0\n"]).unwrap().to_owned();
                lines.splice(at..at + random.usize(..3), vec![new; random.usize(..3)]);
            }
            let after = lines.concat();
            let ToolDetail::Diff { hunks, .. } = patch(Path::new("a"), Some(&before), &after)
            else {
                panic!("not a diff");
            };
            assert!(apply(&before, &hunks) == after, "round {round}: {hunks}");
        }
    }
}
