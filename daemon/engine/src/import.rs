//! Brings a transcript of Claude Code in as a session. The file is only read.
//!
//! A first pass finds the lines that make up the conversation, and a second turns them into
//! records, a batch at a time. Each commit leaves a closed session with a history that can be sent,
//! and says how far it got. So nothing runs after a crash, and the next import goes on from there.

mod content;
mod converter;
mod edits;
mod lines;
mod side_files;
mod survey;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use clauded_proto::{
    Agent, AgentKind, CreateParams, Env, ErrorCode, ImportOutcome, ImportParams, ImportResponse,
    ImportStatusResponse, PermissionMode, Session, SessionChanges, SessionId, one_line,
};
use clauded_settings::OnBroken;
use converter::Converter;
use serde::{Deserialize, Serialize};
use survey::Survey;

use crate::agents::role::{AGENT_PROMPT, Member};
use crate::intake::new_session_id;
use crate::locks::lock;
use crate::log::record::Record;
use crate::log::{Log, Stored};
use crate::{Engine, EngineError, blocking};

#[derive(Default)]
pub(crate) struct Imports {
    /// One runs at a time, which bounds their memory.
    turn: tokio::sync::Mutex<()>,
    progress: Mutex<Option<(PathBuf, f64)>>,
}

/// What a session holds of its transcript.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Checkpoint {
    /// The file's size and time, once all of it is in.
    stamp: Option<(u64, i64, i64)>,
    /// How many of the survey's steps are in, and their fingerprint.
    steps: usize,
    fingerprint: u64,
    /// It ended before a call's result, and got a stand-in that can't be taken back.
    ends_in_call: bool,
    /// The transcript's own, so that a title that was given here stays.
    title: Option<String>,
    /// Of the session, after the import.
    seq: u64,
    session_title: String,
}

/// A transcript, and what has become of it so far.
struct Source {
    path: PathBuf,
    key: String,
    stamp: (u64, i64, i64),
    /// For an agent's.
    root: Option<SessionId>,
    known: Option<(SessionId, Checkpoint)>,
}

impl Engine {
    pub async fn import(
        self: &Arc<Self>,
        params: ImportParams,
    ) -> Result<ImportResponse, EngineError> {
        let _turn = self.imports.turn.lock().await;
        *lock(&self.imports.progress) = Some((params.path.clone(), 0.0));
        let imported = Box::pin(self.import_file(params)).await;
        *lock(&self.imports.progress) = None;
        imported
    }

    pub fn import_status(&self) -> ImportStatusResponse {
        let (path, done) = lock(&self.imports.progress).clone().unzip();
        ImportStatusResponse { path, done: done.unwrap_or(0.0) }
    }

    async fn import_file(
        self: &Arc<Self>,
        params: ImportParams,
    ) -> Result<ImportResponse, EngineError> {
        let Some(source) = self.find_source(params.path.clone()).await? else {
            // It may seem empty only because no line of it can be read.
            let path = params.path.clone();
            let Survey { damaged_lines, damaged_count, .. } =
                blocking(move || Survey::of(&path, false))
                    .await
                    .map_err(unreadable(&params.path))?;
            return Ok(ImportResponse {
                damaged_lines,
                damaged_count,
                ..ImportResponse::default()
            });
        };
        let mut response = ImportResponse {
            outcome: ImportOutcome::Unchanged,
            session_id: source.known.as_ref().map(|(id, _)| id.clone()),
            is_agent: source.root.is_some(),
            ..ImportResponse::default()
        };
        if source.known.as_ref().is_some_and(|(_, known)| known.stamp == Some(source.stamp)) {
            return Ok(response);
        }
        let (path, is_agent) = (source.path.clone(), response.is_agent);
        let survey = blocking(move || Survey::of(&path, is_agent))
            .await
            .map_err(unreadable(&source.path))?;
        (response.damaged_lines, response.damaged_count) =
            (survey.damaged_lines.clone(), survey.damaged_count);
        let (mut start, mut earlier) = (Checkpoint::default(), None);
        response.outcome = match &source.known {
            _ if survey.steps.is_empty() => ImportOutcome::Empty,
            None => ImportOutcome::Imported,
            // A transcript only grows, so this is an older copy, or one that has been damaged.
            Some((_, known)) if survey.steps.len() < known.steps => ImportOutcome::Unchanged,
            Some((id, known)) => {
                let is_same_so_far = survey.fingerprint(known.steps) == Some(known.fingerprint);
                let has_grown = survey.steps.len() > known.steps;
                let went_on_here = self.store.was_prompted_after(id, known.seq).await?;
                match is_same_so_far {
                    true if !has_grown && (went_on_here || survey.title == known.title) => {
                        ImportOutcome::Unchanged
                    }
                    _ if went_on_here => ImportOutcome::Copied,
                    true if !(has_grown && known.ends_in_call) => {
                        start = known.clone();
                        ImportOutcome::Updated
                    }
                    // An agent can't be deleted alone.
                    _ if is_agent => ImportOutcome::Copied,
                    _ => {
                        earlier = Some((self.session(id).await?, known.session_title.clone()));
                        ImportOutcome::Updated
                    }
                }
            }
        };
        let wanted = match response.outcome {
            ImportOutcome::Empty | ImportOutcome::Unchanged => return Ok(response),
            ImportOutcome::Updated => response.session_id.take(),
            ImportOutcome::Imported => self.free_id(&source.key).await?,
            ImportOutcome::Copied => None,
        };
        let id = new_session_id(wanted)?;
        // This can be refused, so it comes before the session that it replaces is deleted.
        let first = match start.steps {
            0 => Some(self.first_imported_events(&id, &source, &survey, params.env).await?),
            _ => None,
        };
        let in_use =
            || EngineError::new(ErrorCode::Conflict, "its session is in use; import it again");
        if let (Some(_), Some((_, known))) = (&earlier, &source.known) {
            if self.store.was_prompted_after(&id, known.seq).await? {
                return Err(in_use());
            }
            self.delete(&id).await?;
        }
        let _hold = self.hold(&id).await?;
        let log = match first {
            Some(log) => log,
            None => Log::load(&self.store, &id, u64::MAX).await?,
        };
        if self.store.was_prompted_after(&id, start.seq).await? {
            return Err(in_use());
        }
        self.convert(log, source, survey, start, earlier).await?;
        Ok(ImportResponse { session_id: Some(id), ..response })
    }

    /// `None` for a file without a conversation.
    async fn find_source(&self, path: PathBuf) -> Result<Option<Source>, EngineError> {
        let metadata = path.metadata().map_err(unreadable(&path))?;
        if !path.is_absolute() || !metadata.is_file() {
            return Err(EngineError::invalid("path must be absolute, and name a file"));
        }
        let file = path.clone();
        let Some(first) =
            blocking(move || survey::first_message(&file)).await.map_err(unreadable(&path))?
        else {
            return Ok(None);
        };
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let owner = first.session_id.unwrap_or_else(|| path.display().to_string());
        let (key, root) = if first.is_sidechain {
            // A copy of a transcript still names the first session in its older lines.
            let folder = path.ancestors().filter_map(|it| it.file_name()?.to_str()).find(is_uuid);
            let root = match self.store.import(folder.unwrap_or(&owner)).await? {
                None => self.store.import(&owner).await?,
                root => root,
            };
            let missing = "it is an agent's, and the transcript of its session is not imported";
            let (root, _) = root.ok_or_else(|| EngineError::new(ErrorCode::NotFound, missing))?;
            (format!("{root}/{name}"), Some(root))
        } else {
            (if is_uuid(&name.as_str()) { name } else { owner }, None)
        };
        let known = match self.store.import(&key).await? {
            Some((id, checkpoint)) => Some((id, serde_json::from_str(&checkpoint)?)),
            None => None,
        };
        let stamp = (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        Ok(Some(Source { path, key, stamp, root, known }))
    }

    /// A session keeps the id that the user knows it by, if it can.
    async fn free_id(&self, key: &str) -> Result<Option<SessionId>, EngineError> {
        let Ok(id) = new_session_id(Some(key.into())) else { return Ok(None) };
        Ok(self.store.session(&id).await?.is_none().then_some(id))
    }

    /// It is set up as a new session in its directory would be. The transcript grants nothing.
    async fn first_imported_events(
        &self,
        id: &SessionId,
        source: &Source,
        survey: &Survey,
        env: Option<Env>,
    ) -> Result<Log, EngineError> {
        let named = survey.cwd.clone().filter(|cwd| cwd.is_absolute());
        let home =
            || self.sources_in(env.as_ref().unwrap_or(&Env::new())).home.filter(|it| it.is_dir());
        let place =
            named.clone().filter(|cwd| cwd.is_dir()).or_else(home).unwrap_or_else(|| "/".into());
        let draft = self
            .draft(id, CreateParams { cwd: place, env, ..Default::default() }, OnBroken::Skip)
            .await?;
        let settings = &draft.permissions.settings;
        let mut admitted = self.admit_env(draft.env, None, settings)?;
        admitted.stored.secret_names.clear();
        let model = self.checked_model(
            draft.model.or(admitted.model).as_deref().unwrap_or("default"),
            settings,
            &admitted.stored.access.pins,
        )?;
        let mut setup = draft.setup;
        if let Some(root) = &source.root {
            setup = setup.for_agent(member(root, &source.path, survey, draft.mode));
            setup.system_prompt = Some(AGENT_PROMPT.trim().to_owned());
        }
        let created = Record::Created {
            cwd: named.filter(|cwd| !cwd.is_dir()).unwrap_or(draft.cwd),
            model,
            permission_mode: draft.mode,
            allowed_tools: Vec::new(),
            setup,
            env: admitted.stored,
        };
        let began_ms = survey.began_ms.unwrap_or(source.stamp.1 * 1000);
        let mut log = Log::create_at(id.clone(), created, admitted.plain, Some(began_ms))?;
        log.append(Record::Imported { path: source.path.display().to_string() });
        Ok(log)
    }

    /// `earlier` is the session that this one replaces, with the title that its import gave it.
    async fn convert(
        &self,
        mut log: Log,
        source: Source,
        survey: Survey,
        mut checkpoint: Checkpoint,
        earlier: Option<(Session, String)>,
    ) -> Result<(), EngineError> {
        let now = (log.state().session.clone(), checkpoint.session_title.clone());
        let (before, given_title) = earlier.unwrap_or(now);
        let is_renamed = before.title != given_title;
        let title = if is_renamed { Some(before.title) } else { survey.title.clone() };
        log.backdate(log.state().session.updated_at_ms);
        if title.as_ref().is_some_and(|title| *title != log.state().session.title) {
            log.append(Record::Updated(SessionChanges { title, ..Default::default() }));
        }
        checkpoint.title.clone_from(&survey.title);
        let window = self.traits(&log.state().env.access, &log.state().session.model).window;
        let total = survey.steps.len();
        let results = self.results_folder(log.id());
        let mut converter =
            Converter::new(log, &source.path, survey, checkpoint.steps, window, results)
                .map_err(unreadable(&source.path))?;
        converter.ends_in_call = checkpoint.ends_in_call;
        loop {
            let batch = blocking(move || converter.next_batch().map(|()| converter)).await;
            converter = batch.map_err(unreadable(&source.path))?;
            (checkpoint.steps, checkpoint.fingerprint) = converter.position();
            let (is_whole, log) = (checkpoint.steps == total, &mut converter.log);
            if before.archived && !log.state().session.archived {
                log.append(Record::Updated(SessionChanges {
                    archived: Some(true),
                    ..Default::default()
                }));
            }
            let session = &log.state().session;
            checkpoint.stamp = is_whole.then_some(source.stamp);
            (checkpoint.seq, checkpoint.ends_in_call) =
                (session.last_seq, is_whole && converter.ends_in_call);
            checkpoint.session_title =
                if is_renamed { String::new() } else { session.title.clone() };
            log.mark_imported(source.key.clone(), serde_json::to_string(&checkpoint)?);
            let Stored { events, commit } = log.commit(&self.store).await?;
            self.feeds.get(log.id()).publish(&events);
            self.watchers.session_changed(&commit.session);
            self.turn_ended.notify_one();
            *lock(&self.imports.progress) =
                Some((source.path.clone(), checkpoint.steps as f64 / total as f64));
            if is_whole {
                return Ok(());
            }
            if self.stopping.is_cancelled() {
                return Err(EngineError::stopping());
            }
        }
    }
}

/// The transcripts don't say which agent started which, so all hang from the root.
fn member(root: &SessionId, path: &Path, survey: &Survey, root_mode: PermissionMode) -> Member {
    let agent = Agent {
        name: one_line(&path.file_stem().unwrap_or_default().to_string_lossy(), 64),
        agent_type: survey.agent_type.clone().unwrap_or_else(|| "general-purpose".to_owned()),
        kind: AgentKind::Subagent,
        parent_id: root.clone(),
        root_id: root.clone(),
        color: None,
    };
    Member {
        agent,
        depth: 1,
        may_delegate: false,
        is_under_fork: false,
        is_isolated: false,
        team: None,
        started_at_seq: 1,
        root_mode,
        mode_changes: 0,
    }
}

fn is_uuid(text: &&str) -> bool {
    uuid::Uuid::try_parse(text).is_ok()
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> EngineError {
    move |error| EngineError::invalid(format!("can't read {}: {error}", path.display()))
}
