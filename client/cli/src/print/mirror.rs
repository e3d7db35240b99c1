//! Transcripts for the Agent SDKs, on request: as messages for a session store, or as the files that
//! their session helpers read. The daemon writes the lines, and this passes on what a copy lacks.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clauded_connection::Connection;
use clauded_proto::{
    ApiClient, Env, ErrorCode, Event, EventBody, ImportParams, Session, SessionId, SessionParams,
    TranscriptParams,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::run::Run;
use crate::args::Args;
use crate::error::{Error, Result};
use crate::sessions::short_id;
use crate::{claude_folder, daemon, output};

/// Of a project's folder. A longer name is cut, and gets a hash.
const NAME_CHARS: usize = 200;

pub(super) struct Mirror {
    /// The project's, under `projects`.
    folder: PathBuf,
    /// By their paths.
    copies: BTreeMap<PathBuf, Replica>,
    /// Those that may have done something since they were last copied.
    agents: Vec<SessionId>,
}

struct Replica {
    source: SessionId,
    is_agents: bool,
    cursor: u64,
    /// Of the entries from there on, those that it has already.
    known: usize,
    /// The parent of its next message, if it knows the earlier ones by other ids.
    graft: Option<String>,
}

/// The last message of a transcript.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct End {
    r#type: String,
    uuid: String,
    session_id: SessionId,
}

/// The session that holds all of the transcript that `--resume` names, if the run keeps transcripts
/// and there is one. An SDK has put it there from its store, where it may have gone on elsewhere.
pub(super) async fn resumed(connection: &Connection, args: &Args) -> Result<Option<Session>> {
    let Some(id) = resumed_id(args) else { return Ok(None) };
    let path = project_folder()?.join(format!("{id}.jsonl"));
    let Some(end) = End::of(&path)? else { return Ok(None) };
    let session_id = match place_of(connection, &end.session_id, &end.uuid).await {
        Ok(Ok(_)) => end.session_id,
        Err(Error::Connection(error)) if error.code() != Some(ErrorCode::NotFound) => {
            return Err(error.into());
        }
        _ => {
            // The path would name another file there, or none.
            if let Some(host) = crate::host::chosen() {
                return Err(Error::usage(format!(
                    "{} lacks some of this transcript, and can't import it from here; resume it \
                     without --host, and then use `claudectl move`",
                    host.name
                )));
            }
            let params = ImportParams { path, env: Some(lasting_environment()) };
            let imported = connection.import_transcript(params).await?.session_id;
            let imported = imported.ok_or_else(|| Error::NoSuchSession(id.to_owned()))?;
            if imported.as_str() != id {
                let new = short_id(&imported);
                output::note(format!("the session went on elsewhere, and goes on here as {new}"));
            }
            imported
        }
    };
    Ok(Some(connection.session_get(SessionParams { session_id }).await?))
}

impl Mirror {
    /// `None` unless a flag asks for it.
    pub(super) async fn open(
        connection: &Connection,
        id: &SessionId,
        args: &Args,
    ) -> Result<Option<Self>> {
        if !is_wanted(args) {
            return Ok(None);
        }
        let mut mirror =
            Self { folder: project_folder()?, copies: BTreeMap::new(), agents: Vec::new() };
        // A program may go on by the id that it gave, or by the one that it is told.
        let given = resumed_id(args).filter(|_| !args.session.fork_session);
        for name in given.into_iter().chain([id.as_str()]) {
            mirror.add(connection, format!("{name}.jsonl"), id, false).await?;
        }
        Ok(Some(mirror))
    }

    pub(super) fn take_in(&mut self, event: &Event) {
        if let EventBody::TaskStarted(task) = &event.body {
            self.agents.extend(task.agent_id.clone().filter(|id| !self.agents.contains(id)));
        }
    }

    async fn add(
        &mut self,
        connection: &Connection,
        name: String,
        source: &SessionId,
        is_agents: bool,
    ) -> Result<()> {
        let path = self.folder.join(name);
        if self.copies.contains_key(&path) {
            return Ok(());
        }
        let (known, graft) = match End::of(&path)? {
            None => (0, None),
            Some(End { uuid, .. }) => match place_of(connection, source, &uuid).await? {
                Ok(place) => (place + 1, None),
                Err(all) => (all, Some(uuid)),
            },
        };
        let copy = Replica { source: source.clone(), is_agents, cursor: 0, known, graft };
        self.copies.insert(path, copy);
        Ok(())
    }
}

impl Run<'_> {
    /// The session itself is safe in the daemon, so a failure does not end the run.
    pub(super) async fn update_mirror(&mut self) {
        let Some(mut mirror) = self.mirror.take() else { return };
        if let Err(error) = self.copy_transcripts(&mut mirror).await {
            output::note(format!("the transcript's copy is behind: {error}"));
        }
        self.mirror = Some(mirror);
    }

    async fn copy_transcripts(&mut self, mirror: &mut Mirror) -> Result<()> {
        let (connection, root) = (self.connection.clone(), self.id().session_id);
        for agent in mirror.agents.clone() {
            let name = format!("{root}/subagents/agent-{agent}.jsonl");
            mirror.add(&connection, name, &agent, true).await?;
        }
        let is_due = |copy: &Replica| !copy.is_agents || mirror.agents.contains(&copy.source);
        for (path, copy) in mirror.copies.iter_mut().filter(|(_, copy)| is_due(copy)) {
            loop {
                let params =
                    TranscriptParams { session_id: copy.source.clone(), cursor: copy.cursor };
                let mut page = connection.session_transcript(params).await?;
                if page.entries.is_empty() {
                    break;
                }
                let known = page.entries.drain(..copy.known.min(page.entries.len())).count();
                copy.adapt(&mut page.entries);
                self.pass_entries(path, page.entries)?;
                (copy.cursor, copy.known) = (page.cursor, copy.known - known);
            }
        }
        let tasks = &self.session.tasks;
        mirror.agents.retain(|id| tasks.iter().any(|task| task.agent_id.as_ref() == Some(id)));
        Ok(())
    }

    fn pass_entries(&mut self, path: &Path, entries: Vec<Value>) -> Result<()> {
        if self.args.headless.session_files && !entries.is_empty() {
            append(path, &entries).map_err(Error::file(path))?;
        }
        // One a line, since a line's length is limited.
        for entry in entries.into_iter().filter(|_| self.args.headless.session_mirror) {
            let path = path.to_string_lossy();
            self.wire
                .push(json!({ "type": "transcript_mirror", "filePath": path, "entries": [entry] }));
        }
        Ok(())
    }
}

impl Replica {
    fn adapt(&mut self, entries: &mut [Value]) {
        for message in entries.iter_mut().filter(|entry| entry["uuid"].is_string()) {
            if let Some(parent) = self.graft.take().filter(|_| !message["parentUuid"].is_null()) {
                message["parentUuid"] = parent.into();
            }
            if self.is_agents {
                (message["isSidechain"], message["agentId"]) = (true.into(), json!(self.source));
            }
        }
    }
}

impl End {
    /// `None` if there is no such file, or no message in it.
    fn of(path: &Path) -> Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Error::file(path))?,
        };
        let mut last = None;
        for line in BufReader::new(file).split(b'\n') {
            let entry = serde_json::from_slice::<Self>(&line.map_err(Error::file(path))?).ok();
            // A title may have a `uuid` too.
            last =
                entry.filter(|it| matches!(&*it.r#type, "user" | "assistant" | "system")).or(last);
        }
        Ok(last)
    }
}

fn is_wanted(args: &Args) -> bool {
    args.headless.session_mirror || args.headless.session_files
}

/// Only a whole id names a transcript.
fn resumed_id(args: &Args) -> Option<&str> {
    args.session.resume.as_deref().filter(|id| is_wanted(args) && uuid::Uuid::try_parse(id).is_ok())
}

/// The index of this message in the session's transcript, or else the number of its entries.
async fn place_of(
    connection: &Connection,
    id: &SessionId,
    uuid: &str,
) -> Result<std::result::Result<usize, usize>> {
    let (mut cursor, mut before) = (0, 0);
    loop {
        let params = TranscriptParams { session_id: id.clone(), cursor };
        let page = connection.session_transcript(params).await?;
        match page.entries.iter().position(|entry| entry["uuid"] == uuid) {
            Some(index) => return Ok(Ok(before + index)),
            None if page.entries.is_empty() => return Ok(Err(before)),
            None => (cursor, before) = (page.cursor, before + page.entries.len()),
        }
    }
}

/// An SDK lays a stored session out in a folder that it removes after the run. A session that took
/// that for the user's would lose their settings.
fn lasting_environment() -> Env {
    let mut env = daemon::environment();
    let name =
        env.get(claude_folder::VARIABLE).and_then(|path| Path::new(path).file_name()?.to_str());
    if name.is_some_and(|name| name.starts_with("claude-resume-")) {
        match env.get("CLAUDE_SECURESTORAGE_CONFIG_DIR").filter(|it| !it.is_empty()).cloned() {
            Some(own) => env.insert(claude_folder::VARIABLE.into(), own),
            None => env.remove(claude_folder::VARIABLE),
        };
    }
    env
}

/// As the SDKs work it out.
fn project_folder() -> Result<PathBuf> {
    let config = claude_folder::path()
        .ok_or_else(|| Error::usage("transcripts need HOME or CLAUDE_CONFIG_DIR"))?;
    // The copy is on this machine, wherever the session is.
    let cwd = std::env::current_dir().map_err(Error::io("find the current directory"))?;
    Ok(cwd.join(config).join("projects").join(folder_name(&cwd.to_string_lossy())))
}

fn folder_name(directory: &str) -> String {
    let name = directory.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    if name.len() <= NAME_CHARS {
        return name;
    }
    let hash =
        directory.chars().fold(0_i32, |sum, it| sum.wrapping_mul(31).wrapping_add(it as i32));
    let rests =
        std::iter::successors(Some(hash.unsigned_abs()), |it| Some(it / 36).filter(|it| *it > 0));
    let digits: Vec<_> = rests.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
    format!("{}-{}", &name[..NAME_CHARS], digits.into_iter().rev().collect::<String>())
}

/// Only the user may read a conversation.
fn append(path: &Path, entries: &[Value]) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let lines: String = entries.iter().map(|entry| entry.to_string() + "\n").collect();
    File::options().create(true).append(true).mode(0o600).open(path)?.write_all(lines.as_bytes())
}
