//! The Edit tool: replaces exact text, and leaves every other byte as it was.
//!
//! Read shows no carriage returns, so a line feed in `old_string` matches either line end, and new
//! lines end like their neighbours. Strings that hold a carriage return are taken as they are.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use memchr::memmem;

use super::change::{self, Rewrite, Rewritten};
use super::disk::WHOLE_FILE_BYTES;
use super::miss::{common_prefix, common_suffix, explain_miss};
use super::numbering::line_at;
use super::read::not_found;
use crate::arguments::Arguments;
use crate::{Call, ToolContext, ToolError};

const LISTED_MATCHES: usize = 20;

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let edit = Edit {
        old: arguments.string("old_string")?.to_owned(),
        new: arguments.string("new_string")?.to_owned(),
        replace_all: arguments.flag("replace_all", false)?,
    };
    if edit.old == edit.new {
        return Err(arguments.expected("new_string", "different from `old_string`"));
    }
    change::call(edit, "file_path", arguments, &context)
}

struct Edit {
    old: String,
    new: String,
    replace_all: bool,
}

impl Rewrite for Edit {
    const REPLACES_ALL: bool = false;

    fn apply(&self, path: &Path, before: Option<&str>) -> Result<Rewritten, ToolError> {
        let shown = path.display();
        let before = match (before, self.old.as_str()) {
            (None | Some(""), "") => {
                return Ok(Rewritten { text: self.new.clone(), report: format!("Wrote {shown}.") });
            }
            (Some(_), "") => {
                return Err(ToolError::InvalidInput(
                    "`old_string` is empty, but the file is not. To insert text, put a line next \
                     to the place in both strings."
                        .into(),
                ));
            }
            (None, _) => return Err(not_found(path)),
            (Some(before), _) => before,
        };
        let view = if self.old.contains('\r') { View::exact(before) } else { View::folded(before) };
        let first = self.first_match(&view.text)?;

        let (mut text, mut copied, mut count) =
            (String::with_capacity(before.len() + self.new.len()), 0, 0);
        let starts = memmem::find_iter(&view.text.as_bytes()[first..], &self.old);
        for start in starts.take(if self.replace_all { usize::MAX } else { 1 }).map(|at| first + at)
        {
            let (replaced, replacement) = self.splice(&view, start);
            text.extend([&before[copied..replaced.start], &replacement]);
            (copied, count) = (replaced.end, count + 1);
            if text.len() as u64 > 2 * WHOLE_FILE_BYTES {
                return Err(ToolError::Failed(format!("The edit would make {shown} too large.")));
            }
        }
        text.push_str(&before[copied..]);
        let line = line_at(&view.text, first);
        let report = match count {
            1 => format!("Edited {shown} at line {line}."),
            _ => format!("Edited {shown} in {count} places, the first at line {line}."),
        };
        Ok(Rewritten { text, report })
    }
}

impl Edit {
    fn first_match(&self, text: &str) -> Result<usize, ToolError> {
        let finder = memmem::Finder::new(&self.old);
        let Some(first) = finder.find(text.as_bytes()) else {
            return Err(ToolError::Failed(explain_miss(text, &self.old)));
        };
        // Matches that overlap leave just as much doubt.
        let next = |&start: &usize| {
            let from = text.ceil_char_boundary(start + 1);
            Some(from + finder.find(&text.as_bytes()[from..])?)
        };
        if self.replace_all || next(&first).is_none() {
            return Ok(first);
        }
        let mut starts = std::iter::successors(Some(first), next);
        let listed = starts.by_ref().take(LISTED_MATCHES);
        let lines: Vec<_> = listed.map(|start| line_at(text, start).to_string()).collect();
        let more = if starts.next().is_some() { " and more" } else { "" };
        Err(ToolError::Failed(format!(
            "`old_string` matches in several places, at lines {}{more}. Add neighbouring lines to \
             single one out, or set `replace_all` to change them all.",
            lines.join(", ")
        )))
    }

    /// For the match at `start` of the view: the bytes of the file that go, and what comes instead.
    fn splice(&self, view: &View, start: usize) -> (Range<usize>, Cow<'_, str>) {
        let end = start + self.old.len();
        if view.folded_at.is_empty() || self.new.contains('\r') {
            return (view.in_file(start)..view.in_file(end), Cow::Borrowed(&self.new));
        }
        // What the two strings share at either end stays in place, with its own line ends.
        let head = common_prefix(&self.old, &self.new);
        let tail = common_suffix(&self.old[head..], &self.new[head..]);
        let (start, end) = (start + head, end - tail);

        // The line ends between them are used again in turn, and the last one for any further line.
        let mut old_ends = view.text[start..end].match_indices('\n').map(|(at, _)| start + at);
        let mut nearest = None;
        let mut replacement = String::new();
        for character in self.new[head..self.new.len() - tail].chars() {
            if character == '\n' {
                nearest = old_ends.next().or(nearest).or_else(|| view.line_end_near(end));
                if nearest.is_some_and(|at| view.folded_at.binary_search(&at).is_ok()) {
                    replacement.push('\r');
                }
            }
            replacement.push(character);
        }
        (view.in_file(start)..view.in_file(end), Cow::Owned(replacement))
    }
}

/// The text that `old_string` is looked for in.
struct View<'a> {
    text: Cow<'a, str>,
    /// The line feeds of `text` that have a carriage return before them in the file.
    folded_at: Vec<usize>,
}

impl<'a> View<'a> {
    fn exact(file: &'a str) -> Self {
        Self { text: Cow::Borrowed(file), folded_at: Vec::new() }
    }

    fn folded(file: &'a str) -> Self {
        let ends = memmem::find_iter(file.as_bytes(), "\r\n");
        let folded_at: Vec<_> = ends.enumerate().map(|(earlier, at)| at - earlier).collect();
        if folded_at.is_empty() {
            return Self::exact(file);
        }
        Self { text: Cow::Owned(file.replace("\r\n", "\n")), folded_at }
    }

    fn in_file(&self, position: usize) -> usize {
        position + self.folded_at.partition_point(|&at| at < position)
    }

    /// The end of the line that holds `position`, or of the one before if that line has none.
    fn line_end_near(&self, position: usize) -> Option<usize> {
        let (before, after) = self.text.split_at(position);
        after.find('\n').map(|at| position + at).or_else(|| before.rfind('\n'))
    }
}
