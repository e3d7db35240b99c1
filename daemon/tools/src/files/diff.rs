//! Describes a change to a file for people, in bounded time and space.

use std::path::Path;
use std::time::Duration;

use clauded_proto::ToolDetail;
use similar::{ChangeTag, TextDiff};

const HUNKS_BYTES: usize = 64 << 10;
/// Escaped as JSON, it still fits in one message beside a full page.
const PATCH_BYTES: usize = 4 << 20;
/// After this the diff is still right, but may be longer than it has to be.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// `before` is `None` for a new file.
pub(super) fn diff(path: &Path, before: Option<&str>, after: &str) -> ToolDetail {
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(before.unwrap_or(""), after);
    describe(path, before.is_none(), &lines, &['\r', '\n'], HUNKS_BYTES)
}

/// Like [`diff`], for a program to apply: a carriage return is part of its line.
pub(super) fn patch(path: &Path, before: Option<&str>, after: &str) -> ToolDetail {
    let [old, new] =
        [before.unwrap_or(""), after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    describe(path, before.is_none(), &lines, &['\n'], PATCH_BYTES)
}

fn describe(
    path: &Path,
    created: bool,
    lines: &TextDiff<'_, '_, str>,
    line_ends: &[char],
    limit: usize,
) -> ToolDetail {
    let (mut added, mut removed, mut hunks, mut truncated) = (0, 0, String::new(), false);
    let mut push = |prefix: &str, line: &str| {
        if !truncated {
            let room = limit.saturating_sub(hunks.len());
            truncated = line.len() >= room;
            hunks.extend([prefix, &line[..line.floor_char_boundary(room)], "\n"]);
        }
    };
    for hunk in lines.unified_diff().iter_hunks() {
        push("", &hunk.header().to_string());
        for change in hunk.iter_changes() {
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
