//! Note files, read where they are. All of it blocks.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use clauded_policy::RuleSet;
use clauded_proto::{MemoryNote, TimeMs, limits};
use clauded_settings::read_text;

use super::format::{Content, check_name};
use super::shelf::Shelf;

/// They are read again for each prompt.
const FOLDER_FILES: usize = 500;

#[derive(Default)]
pub(super) struct Found {
    pub(super) notes: Vec<MemoryNote>,
    /// For the user.
    pub(super) problems: Vec<String>,
}

pub(super) fn read_all(shelf: &Shelf, project: &Path, rules: &RuleSet) -> Found {
    let mut found = Found::default();
    let Some(folder) = &shelf.folder else { return found };
    let entries = match std::fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return found;
        }
        Err(error) => {
            found
                .problems
                .push(format!("Notes left out: {} can't be read: {error}", folder.display()));
            return found;
        }
    };
    let is_note = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "md")
            && !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_note).collect();
    if paths.len() > FOLDER_FILES {
        found.problems.push(format!(
            "Notes left out: only the newest {FOLDER_FILES} of the {} files in {} are read; \
             `claudectl memory import` takes them all",
            paths.len(),
            folder.display()
        ));
        paths.sort_by_cached_key(|path| -modified(path));
        paths.truncate(FOLDER_FILES);
    }
    paths.sort();
    for path in paths {
        match read_one(shelf, &path, project, rules) {
            Ok(note) => found.notes.extend(note),
            Err(problem) => found.problems.push(format!("Note left out: {problem}")),
        }
    }
    found
}

/// `None` if there is no such file, it says nothing, or a rule keeps it from being read.
pub(super) fn read_one(
    shelf: &Shelf,
    path: &Path,
    project: &Path,
    rules: &RuleSet,
) -> Result<Option<MemoryNote>, String> {
    let broken = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
    let Some(resolved) = path.canonicalize().ok().filter(|path| !rules.hides_file(path)) else {
        return Ok(None);
    };
    if shelf.boundary.as_ref().is_some_and(|boundary| !resolved.starts_with(boundary)) {
        return Err(broken(&"it links to a file outside the project"));
    }
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    check_name("a note", &name).map_err(|error| broken(&error))?;
    let text = read_text(path).map_err(|error| error.to_string())?.unwrap_or_default();
    let Some(mut content) = Content::parse_file(&name, &text).map_err(|cause| broken(&cause))?
    else {
        return Ok(None);
    };
    if content.body.len() > limits::NOTE_BYTES {
        let rest = format!("\n[The rest is in {}]", path.display());
        content.body.truncate(content.body.floor_char_boundary(limits::NOTE_BYTES - rest.len()));
        content.body.push_str(&rest);
    }
    let note = content.into_note(shelf.scope, &name, project.to_owned());
    Ok(Some(MemoryNote { time_ms: modified(path), file: Some(path.to_owned()), ..note }))
}

fn modified(path: &Path) -> TimeMs {
    let time = path.metadata().and_then(|metadata| metadata.modified()).ok();
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok())
        .map_or(0, |age| age.as_millis() as TimeMs)
}
