//! Export and import. The folder holds one scope's notes, and a subfolder for each other scope.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clauded_proto::{ApiClient, MemoryImportParams, MemoryImportResponse, MemoryScope, limits};
use serde_json::json;

use super::Memory;
use crate::error::{Error, Result};
use crate::output;
use crate::text::units::count;

const FILES_IN_A_CALL: usize = 100;
/// Leaves room for frontmatter and CRLF.
const FILE_BYTES: u64 = 4 * limits::NOTE_BYTES as u64;

impl Memory {
    pub(super) async fn export(&self, dir: &Path) -> Result<()> {
        match fs::read_dir(dir).map(|mut entries| entries.next().is_some()) {
            Ok(true) => {
                return Err(Error::usage(format!(
                    "{} is not empty; name a new folder",
                    dir.display()
                )));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::file(dir)(error));
            }
            _ => {}
        }
        let create = |dir: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::file(dir))
        };
        let notes = self.all(false).await?;
        create(dir)?;
        for note in &notes {
            let folder = self.folder_of(dir, note.scope);
            create(&folder)?;
            let path = folder.join(format!("{}.md", note.name));
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
            file.and_then(|mut file| file.write_all(note.to_markdown().as_bytes()))
                .map_err(Error::file(&path))?;
        }
        let text = format!("Wrote {} to {}.", count(notes.len(), "note"), dir.display());
        self.report(&json!({ "exported": notes.len() }), text)
    }

    pub(super) async fn import(&self, dir: &Path, overwrite: bool) -> Result<()> {
        fs::read_dir(dir).map_err(Error::file(dir))?;
        let scopes = MemoryScope::ALL.into_iter().filter(|scope| match self.place.scope {
            Some(only) => *scope == only,
            None => scope.is_agents() == self.place.agent.is_some(),
        });
        let mut total = MemoryImportResponse::default();
        for scope in scopes {
            let folder = self.folder_of(dir, scope);
            for paths in markdown_files(&folder)?.chunks(FILES_IN_A_CALL) {
                let read = paths.iter().map(|path| read(path).map_err(|error| error.to_string()));
                let files = read
                    .filter_map(|file| file.map_err(|problem| total.problems.push(problem)).ok())
                    .collect();
                let params =
                    MemoryImportParams { place: self.in_scope(Some(scope)), files, overwrite };
                let done = self.connection.memory_import(params).await?;
                total.saved += done.saved;
                total.unchanged += done.unchanged;
                total.problems.extend(
                    done.problems.iter().map(|problem| folder.join(problem).display().to_string()),
                );
            }
        }
        self.report_import(&total)
    }

    pub(super) fn report_import(&self, outcome: &MemoryImportResponse) -> Result<()> {
        outcome.problems.iter().for_each(output::note);
        let same = if outcome.unchanged > 0 {
            format!("; {} said the same already", outcome.unchanged)
        } else {
            String::new()
        };
        self.report(outcome, format!("Saved {}{same}.", count(outcome.saved, "note")))?;
        if outcome.problems.is_empty() {
            Ok(())
        } else {
            Err(Error::Problems(outcome.problems.len()))
        }
    }

    fn folder_of(&self, dir: &Path, scope: MemoryScope) -> PathBuf {
        match self.place.scope.is_some()
            || matches!(scope, MemoryScope::Project | MemoryScope::AgentLocal)
        {
            true => dir.to_owned(),
            false => dir.join(scope.to_string()),
        }
    }
}

fn markdown_files(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(folder).map_err(Error::file(folder))?.flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.is_file() && path.extension().is_some_and(|extension| extension == "md")
    });
    paths.sort();
    Ok(paths)
}

/// The note's name and text.
fn read(path: &Path) -> Result<(String, String)> {
    if path.metadata().map_err(Error::file(path))?.len() > FILE_BYTES {
        let cause = format!("a note may have {} bytes; split it", limits::NOTE_BYTES);
        return Err(Error::file(path)(std::io::Error::other(cause)));
    }
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok((name, fs::read_to_string(path).map_err(Error::file(path))?))
}
