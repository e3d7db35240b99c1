//! The Glob tool: lists the files whose paths match a pattern.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use ignore::DirEntry;

use super::findings::{Findings, Found, Page};
use super::walk::{Filter, Walk};
use crate::arguments::Arguments;
use crate::{Call, ToolContext, ToolError, paths};

const LISTED_FILES: usize = 200;

pub(crate) fn prepare(
    arguments: &Arguments,
    context: ToolContext,
) -> Result<Box<dyn Call>, ToolError> {
    let pattern = arguments.non_empty_string("pattern")?;
    let path = arguments.optional_string("path")?;
    let base = paths::target("path", path.unwrap_or("."), &context)?;

    // The directories before the first wildcard are where the search really starts, so they are
    // what the policy must judge.
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    let (directories, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
    if rest.split('/').any(|part| part == "..") {
        return Err(arguments.expected("pattern", "without `..` after a wildcard or at its end"));
    }
    let start = match path {
        Some(path) if !directories.starts_with("~/") => Path::new(path).join(directories),
        _ => PathBuf::from(directories),
    };
    let target = paths::target("pattern", &start.to_string_lossy(), &context)?;

    let rest = if rest.is_empty() || rest.ends_with('/') { &format!("{rest}*") } else { rest };
    let glob = GlobBuilder::new(rest).literal_separator(true).empty_alternates(true).build();
    let matcher = glob.and_then(|glob| GlobSet::new([glob])).map_err(|error| {
        ToolError::InvalidInput(format!("`pattern` is not a valid glob: {}.", error.kind()))
    })?;
    let max_depth = (!rest.contains("**")).then(|| rest.split('/').count());
    let search = Search { base: base.resolved, matcher, max_depth, cwd: context.cwd.clone() };
    Ok(super::call(target, pattern, path, context, move |walk| search.run(walk)))
}

struct Search {
    /// The `path` parameter.
    base: PathBuf,
    /// For paths relative to the walk's root.
    matcher: GlobSet,
    max_depth: Option<usize>,
    cwd: PathBuf,
}

impl Search {
    fn run(&self, walk: &Walk) -> Result<String, ToolError> {
        let root = walk.root.display();
        if !walk.root.is_dir() {
            let problem = format!("there is no directory {root}");
            if walk.root == self.base {
                return Err(ToolError::Failed(format!("Could not search: {problem}.")));
            }
            return Ok(format!("No files match: {problem}."));
        }
        let findings = Findings::new(0, LISTED_FILES);
        walk.visit(&Filter { max_depth: self.max_depth, ..Filter::default() }, || {
            |entry: &DirEntry| {
                let path = entry.path();
                if entry.file_type().is_some_and(|kind| !kind.is_dir())
                    && self.matcher.is_match(path.strip_prefix(&walk.root).unwrap_or(path))
                    && !walk.leaves_out(path)
                {
                    findings.add(path, Found::one_line(paths::shown(path, &self.cwd), 1));
                }
            }
        });

        let Page { text, end, totals, .. } = findings.into_page();
        Ok(match totals.files {
            0 if walk.is_cut_short() => "Nothing was found so far.".into(),
            0 if self.max_depth.is_some() => {
                format!("No files match in {root}. Only `**/` looks into all subdirectories.")
            }
            0 => format!("No files match in {root}."),
            all if all > end => {
                format!("{text}\n[The first {end} of {all} files. Narrow the pattern for others.]")
            }
            _ => text,
        })
    }
}
