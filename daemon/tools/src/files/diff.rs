//! Describes a change to a file for people, in bounded time and space.

use std::path::Path;
use std::time::Duration;

use clauded_proto::ToolDetail;
use similar::{ChangeTag, TextDiff};

const HUNKS_BYTES: usize = 64 << 10;
/// After this the diff is still right, but may be longer than it has to be.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// `before` is `None` for a new file.
pub(super) fn diff(path: &Path, before: Option<&str>, after: &str) -> ToolDetail {
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(before.unwrap_or(""), after);
    let (mut added, mut removed, mut hunks, mut truncated) = (0, 0, String::new(), false);
    let mut push = |prefix: &str, line: &str| {
        if !truncated {
            let room = HUNKS_BYTES.saturating_sub(hunks.len());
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
            push(prefix, change.value().trim_end_matches(['\r', '\n']));
            if change.missing_newline() {
                push("\\", " No newline at end of file");
            }
        }
    }
    let (path, created) = (path.to_owned(), before.is_none());
    ToolDetail::Diff { path, created, added, removed, hunks, truncated }
}
