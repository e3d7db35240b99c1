//! `claudectl import`: finds transcripts, and has the daemon bring each in.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clauded_connection::Connection;
use clauded_proto::{ApiClient, ErrorCode, ImportOutcome, ImportParams, ImportResponse, NoParams};
use serde_json::json;

use crate::error::{Error, Result};
use crate::sessions::short_id;
use crate::text::units::{count, directory, size};
use crate::{claude_folder, daemon, output};

/// A workflow's agents lie deepest: `projects/PROJECT/SESSION/subagents/workflows/RUN/`.
const DEPTH: usize = 8;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// One row on a terminal's standard error, which is drawn over.
struct Progress {
    is_shown: bool,
    files: (usize, usize),
    bytes: (u64, u64),
}

pub(super) async fn run(paths: Vec<PathBuf>, json: bool) -> Result<()> {
    let mut files = BTreeMap::new();
    for path in if paths.is_empty() { vec![default_folder()?] } else { paths } {
        let path = path.canonicalize().map_err(Error::file(&path))?;
        collect(&path, DEPTH, &mut files)?;
        if path.is_file() && path.extension().is_some() && path.with_extension("").is_dir() {
            collect(&path.with_extension(""), DEPTH, &mut files)?;
        }
    }
    let connection = daemon::connect().await?;
    let (is_shown, total) = (std::io::stderr().is_terminal(), files.values().sum());
    let mut progress = Progress { is_shown, files: (0, files.len()), bytes: (0, total) };
    let (mut counts, mut failures) = (BTreeMap::<_, usize>::new(), 0);
    for ((_, path), bytes) in files {
        let imported = import(&connection, &path, bytes, &progress).await;
        (progress.files.0, progress.bytes.0) = (progress.files.0 + 1, progress.bytes.0 + bytes);
        match imported {
            Ok(imported) => {
                remarks(&imported).for_each(|remark| progress.note(&path, &remark));
                *counts.entry((imported.is_agent, imported.outcome)).or_default() += 1;
                if json {
                    progress.clear();
                    let mut line = json!(imported);
                    line["path"] = json!(path.to_string_lossy());
                    output::json(&line)?;
                }
            }
            Err(error) if error.code().is_some_and(|code| code != ErrorCode::Storage) => {
                progress.note(&path, &error.to_string());
                failures += 1;
            }
            Err(error) => {
                progress.note(&path, "stopped here; the next import goes on from this point");
                return Err(error.into());
            }
        }
    }
    progress.clear();
    if !json {
        output::line(summary(&counts))?;
    }
    if failures > 0 { Err(Error::Problems(failures)) } else { Ok(()) }
}

fn default_folder() -> Result<PathBuf> {
    let folder = claude_folder::path().unwrap_or_default().join("projects");
    let missing = || {
        Error::usage(format!(
            "there is no {}; name a transcript, or a folder of them",
            directory(&folder)
        ))
    };
    folder.is_dir().then(|| folder.clone()).ok_or_else(missing)
}

/// Each with its size. The keys sort the files of agents after those of their sessions.
fn collect(path: &Path, depth: usize, files: &mut BTreeMap<(bool, PathBuf), u64>) -> Result<()> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    if metadata.is_dir() && depth > 0 {
        for entry in path.read_dir().map_err(Error::file(path))?.flatten() {
            // A link could lead in circles.
            if !(entry.path().is_symlink() && entry.path().is_dir()) {
                collect(&entry.path(), depth - 1, files).unwrap_or_else(output::note);
            }
        }
    } else if metadata.is_file()
        && (depth == DEPTH || path.extension().is_some_and(|it| it == "jsonl"))
    {
        let is_agents =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"agent-"));
        files.insert((is_agents, path.to_owned()), metadata.len());
    }
    Ok(())
}

async fn import(
    connection: &Connection,
    path: &Path,
    bytes: u64,
    progress: &Progress,
) -> std::result::Result<ImportResponse, clauded_connection::Error> {
    if path.to_str().is_none() {
        return Err(ErrorCode::InvalidParams.with("its name is not UTF-8").into());
    }
    let params = ImportParams { path: path.to_owned(), env: Some(daemon::environment()) };
    let follow = async {
        progress.show(0);
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            let status = connection.import_status(NoParams {}).await.ok();
            let done =
                status.filter(|it| it.path.as_deref() == Some(path)).map_or(0.0, |it| it.done);
            progress.show((bytes as f64 * done) as u64);
        }
    };
    tokio::select! {
        imported = connection.import_transcript(params) => imported,
        never = follow, if progress.is_shown => never,
    }
}

fn remarks(imported: &ImportResponse) -> impl Iterator<Item = String> {
    let numbers: Vec<_> = imported.damaged_lines.iter().map(u64::to_string).collect();
    let more = if imported.damaged_count > numbers.len() as u64 { ", …" } else { "" };
    let lines = count(imported.damaged_count as usize, "damaged line");
    let damage =
        (!numbers.is_empty()).then(|| format!("skipped {lines}: {}{more}", numbers.join(", ")));
    let copy = imported
        .session_id
        .as_ref()
        .filter(|_| imported.outcome == ImportOutcome::Copied && !imported.is_agent);
    let copy = copy.map(|id| {
        format!("it went on both there and here, so it is now also session {}", short_id(id))
    });
    damage.into_iter().chain(copy)
}

fn summary(counts: &BTreeMap<(bool, ImportOutcome), usize>) -> String {
    use ImportOutcome::{Copied, Empty, Imported, Unchanged, Updated};
    let of = |is_agent, outcomes: &[ImportOutcome]| {
        outcomes.iter().filter_map(|it| counts.get(&(is_agent, *it))).sum::<usize>()
    };
    let (sessions, agents) = (of(false, &[Imported, Copied]), of(true, &[Imported, Copied]));
    let mut text =
        format!("Imported {} and {}", count(sessions, "session"), count(agents, "agent"));
    for (outcome, words) in
        [(Updated, "updated"), (Unchanged, "unchanged"), (Empty, "without a conversation")]
    {
        if let files @ 1.. = of(false, &[outcome]) + of(true, &[outcome]) {
            text += &format!("; {files} {words}");
        }
    }
    text + if sessions > 0 {
        ".\n`claudectl --resume` lists them, and `claudectl search` looks inside."
    } else {
        "."
    }
}

impl Progress {
    fn show(&self, further_bytes: u64) {
        let (done, total) = (self.bytes.0 + further_bytes, self.bytes.1);
        self.draw(&format!(
            "{}% of {}, file {} of {}",
            done * 100 / total.max(1),
            size(total),
            self.files.0 + 1,
            self.files.1
        ));
    }

    fn note(&self, path: &Path, text: &str) {
        self.clear();
        output::note(format!("{}: {text}", directory(path)));
    }

    fn clear(&self) {
        self.draw("");
    }

    fn draw(&self, text: &str) {
        if self.is_shown {
            let _ = std::io::stderr().write_all(format!("\r{text}\x1b[K").as_bytes());
        }
    }
}
