//! Dreaming: a turn in which the model puts its notes in order, with a digest of the project's
//! latest sessions to go by.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use clauded_proto::{
    CreateParams, Env, ErrorCode, MemoryPlace, PermissionMode, PromptContent, PromptId,
    PromptParams, Session, SessionId, TimeMs, TurnEnd, UpdateParams, limits, one_line,
};
use clauded_settings::project_root;
use clauded_store::{Blob, Cursor, DreamRow, SessionFilter};

use super::TOOL;
use super::library::Library;
use super::methods::IS_OFF;
use super::shelf::main_checkout;
use super::wording::{date, defused};
use crate::actor::Command;
use crate::intake::new_session_id;
use crate::log::record::{Record, Setup, StoredEnv};
use crate::log::{Log, needed_blob};
use crate::notes::own_words;
use crate::{Engine, EngineError, blocking, now_ms};

const DREAM_PROMPT: &str = include_str!("../../config/prompts/dream.md");
/// Marks a session that only dreams.
pub(crate) const DREAM_PROMPT_ID: &str = "memory-dream";
const TITLE: &str = "Putting memory in order";
const DREAM_REQUESTS: u32 = 40;
const DIGEST_SESSIONS: usize = 20;
const DIGEST_BYTES: usize = 40_000;
const SESSION_BYTES: usize = 6000;
const SAID_CHARS: usize = 500;
const HOUR_MS: TimeMs = 3_600_000;

impl Engine {
    /// The text of a prompt that makes this session dream. It counts as the project's latest dream,
    /// so the caller is to queue it at once, under `prompt_id`.
    pub(crate) async fn dream_prompt(
        &self,
        session: &SessionId,
        prompt_id: &PromptId,
    ) -> Result<String, EngineError> {
        let _dreaming = self.memory.dreaming.lock().await;
        let library = self.library_of(session).await?;
        library.check_may_dream().await?;
        library.begin_dream(session, prompt_id).await
    }

    /// Starts a dream in a session of its own.
    pub async fn memory_dream(
        self: &Arc<Self>,
        place: MemoryPlace,
    ) -> Result<SessionId, EngineError> {
        if place.scope.is_some() || place.agent.is_some() {
            return Err(EngineError::invalid(
                "a dream covers all of a project's notes; name no scope or agent",
            ));
        }
        let _dreaming = self.memory.dreaming.lock().await;
        let (library, _) = self.library(place.clone()).await?;
        library.check_may_dream().await?;
        let id = match (&place.session_id, place.cwd) {
            (Some(source), _) => self.create_dreamer(source).await?,
            (None, cwd) => {
                let (cwd, tools) = (cwd.unwrap_or_default(), Some(vec![TOOL.to_owned()]));
                let permission_mode = Some(PermissionMode::Default);
                self.create(CreateParams {
                    cwd,
                    env: place.env,
                    tools,
                    permission_mode,
                    ..CreateParams::default()
                })
                .await?
            }
        };
        let started = self.start_dream(&library, &id).await;
        if started.is_err() {
            self.delete(&id).await?;
        }
        started.map(|()| id)
    }

    /// Why a dream that a schedule asks for is not worth its cost now, if so.
    pub(crate) async fn why_not_dream(
        &self,
        place: MemoryPlace,
    ) -> Result<Option<String>, EngineError> {
        let (library, _) = self.library(place).await?;
        match library.check_may_dream().await {
            Err(busy) if busy.code() == ErrorCode::Conflict => return Ok(Some(busy.to_string())),
            other => other?,
        }
        let is_idle = library.sessions_since(library.dreamt_until().await?, 1).await?.is_empty();
        Ok(is_idle.then(|| "there has been no session since the last dream".into()))
    }

    /// The end of a turn is the only occasion, so that an idle daemon needs no timer.
    pub(crate) fn dream_if_due(self: &Arc<Self>, session: &Session) {
        if !self.config.memory.dream
            || session.agent.is_some()
            || session.last_turn_reason != Some(TurnEnd::Completed)
        {
            return;
        }
        let (engine, id) = (Arc::clone(self), session.session_id.clone());
        self.spawn_upkeep(async move {
            if let Err(error) = engine.dream_after(&id).await {
                tracing::warn!("could not start a dream: {error}");
            }
        });
    }

    async fn dream_after(self: &Arc<Self>, source: &SessionId) -> Result<(), EngineError> {
        // Turns may end in crowds, and the next one will do as well.
        let Ok(_dreaming) = self.memory.dreaming.try_lock() else { return Ok(()) };
        let (config, library) = (&self.config.memory, self.library_of(source).await?);
        let last = library.last_dream().await?.map_or(0, |dream| dream.time);
        let enough = config.dream_after_sessions.into();
        let is_due = now_ms() - last >= TimeMs::from(config.dream_after_hours) * HOUR_MS
            && !self.is_dreamer(source).await?
            && library.check_may_dream().await.is_ok()
            && library.sessions_since(last, enough).await?.len() >= enough;
        if is_due {
            self.start_dream(&library, &self.create_dreamer(source).await?).await?;
        }
        Ok(())
    }

    async fn start_dream(
        self: &Arc<Self>,
        library: &Library<'_>,
        id: &SessionId,
    ) -> Result<(), EngineError> {
        let prompt_id = PromptId::from(DREAM_PROMPT_ID);
        self.update(UpdateParams { title: Some(TITLE.into()), ..UpdateParams::new(id.clone()) })
            .await?;
        let content = PromptContent::Text(library.begin_dream(id, &prompt_id).await?);
        let prompt = PromptParams::new(id.clone(), prompt_id, content);
        self.prompt(PromptParams { headless: true, max_turns: Some(DREAM_REQUESTS), ..prompt })
            .await
            .map(drop)
    }

    /// A session with the source's directory, model, key and settings, and only the one tool.
    async fn create_dreamer(
        self: &Arc<Self>,
        source: &SessionId,
    ) -> Result<SessionId, EngineError> {
        let log = Log::load(&self.store, source, self.session(source).await?.last_seq).await?;
        let (state, id) = (log.state(), new_session_id(None)?);
        let created = Record::Created {
            cwd: state.session.cwd.clone(),
            model: state.session.model.clone(),
            permission_mode: PermissionMode::Default,
            allowed_tools: Vec::new(),
            setup: Setup {
                tools: Some(vec![TOOL.to_owned()]),
                sources: state.setup.sources.clone(),
                ..Setup::default()
            },
            env: StoredEnv { secret_names: Vec::new(), ..state.env.clone() },
        };
        let plain = Blob::new(needed_blob(&self.store, source, &state.env.plain).await?);
        let log = Box::new(Log::create(id.clone(), created, plain)?);
        self.ask(&id, |reply| Command::Create(log, Env::new(), reply)).await?;
        Ok(id)
    }

    async fn is_dreamer(&self, id: &SessionId) -> Result<bool, EngineError> {
        Ok(self.store.prompt(id, &DREAM_PROMPT_ID.into()).await?.is_some())
    }

    async fn library_of(&self, id: &SessionId) -> Result<Library<'_>, EngineError> {
        let place = MemoryPlace { session_id: Some(id.clone()), ..MemoryPlace::default() };
        Ok(self.library(place).await?.0)
    }
}

impl Library<'_> {
    /// All projects share the user scope, so two dreams would get in each other's way anywhere.
    async fn check_may_dream(&self) -> Result<(), EngineError> {
        if let Some(cause) = self.why_unused() {
            return Err(EngineError::new(ErrorCode::Forbidden, cause));
        }
        let store = &self.engine.store;
        let Some(latest) = store.dreams().await?.into_iter().next() else { return Ok(()) };
        let Some(session) = store.session(&latest.session.into()).await? else { return Ok(()) };
        let running = session.turn.iter().map(|turn| &turn.prompt_id);
        let mut open = running.chain(session.queue.iter().map(|queued| &queued.prompt_id));
        if open.any(|id| id.as_str() == latest.prompt) {
            let id = &session.session_id;
            let message = format!(
                "a dream is under way; wait for it, or end it with `claudectl interrupt {id}`"
            );
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        Ok(())
    }

    fn why_unused(&self) -> Option<&'static str> {
        let denied =
            self.permissions.rules.hides_tool(TOOL).then_some("a rule denies the Memory tool here");
        (!self.is_on()).then_some(IS_OFF).or(denied)
    }

    async fn last_dream(&self) -> Result<Option<DreamRow>, EngineError> {
        let dreams = self.engine.store.dreams().await?;
        Ok(dreams.into_iter().find(|dream| *dream.project == *self.project.to_string_lossy()))
    }

    /// What a dream did not get through is left for the next.
    async fn dreamt_until(&self) -> Result<TimeMs, EngineError> {
        let Some(last) = self.last_dream().await? else { return Ok(0) };
        let (store, session, id) = (&self.engine.store, last.session.into(), last.prompt.into());
        let mut after = store.prompt(&session, &id).await?.map(|prompt| prompt.seq);
        while let Some(seq) = after {
            let rows = store.events(&session, Cursor::After(seq), limits::PAGE_ITEMS).await?;
            for row in &rows {
                if let Record::TurnCompleted(end) = Record::from_row(row)?
                    && (end.prompt_id == id || end.steered_prompt_ids.contains(&id))
                {
                    return Ok(if end.reason == TurnEnd::Completed {
                        last.time
                    } else {
                        last.since
                    });
                }
            }
            after = rows.last().map(|row| row.seq);
        }
        Ok(last.since)
    }

    /// Records the dream, and returns its prompt.
    async fn begin_dream(
        &self,
        session: &SessionId,
        prompt_id: &PromptId,
    ) -> Result<String, EngineError> {
        let (store, time) = (&self.engine.store, now_ms());
        let since = self.dreamt_until().await?;
        let mut digest = String::new();
        for past in &self.sessions_since(since, DIGEST_SESSIONS).await? {
            let part = self.digest(past, since).await?;
            if digest.len() + part.len() > DIGEST_BYTES {
                break;
            }
            digest.insert_str(0, &part);
        }
        let project = self.project.to_string_lossy().into_owned();
        let (session, prompt) = (session.to_string(), prompt_id.to_string());
        store.record_dream(&DreamRow { project, time, since, session, prompt }).await?;
        let digest = if digest.is_empty() {
            "There has been no session since the last time."
        } else {
            digest.trim()
        };
        Ok(format!(
            "{DREAM_PROMPT}\n<digest>\n{}\n</digest>",
            defused(digest).replace("</digest", "<\\/digest")
        ))
    }

    /// The project's, the latest first, without those that only dreamt. It stops looking once it
    /// has enough.
    async fn sessions_since(
        &self,
        since: TimeMs,
        enough: usize,
    ) -> Result<Vec<Session>, EngineError> {
        let mut filter = SessionFilter { include_archived: true, ..SessionFilter::default() };
        let mut found = Vec::new();
        loop {
            let (mut page, next) = self.engine.store.sessions(&filter, limits::PAGE_ITEMS).await?;
            page.retain(|it| it.updated_at_ms > since && it.last_turn_reason.is_some());
            for session in self.of_this_project(page).await {
                if found.len() < enough && !self.engine.is_dreamer(&session.session_id).await? {
                    found.push(session);
                }
            }
            filter.after = next.filter(|next| next.active_at_ms > since);
            if filter.after.is_none() || found.len() >= enough {
                return Ok(found);
            }
        }
    }

    async fn of_this_project(&self, mut sessions: Vec<Session>) -> Vec<Session> {
        let (project, home) = (self.project.clone(), self.env.get("HOME").map(PathBuf::from));
        blocking(move || {
            let mut known = HashMap::new();
            sessions.retain(|Session { cwd, .. }| {
                let is_here = || main_checkout(project_root(cwd, home.as_deref())) == project;
                *known.entry(cwd.clone()).or_insert_with(is_here)
            });
            sessions
        })
        .await
    }

    /// The latest prompts and final answers. Nothing, if the session ran without memory.
    async fn digest(&self, session: &Session, since: TimeMs) -> Result<String, EngineError> {
        let id = &session.session_id;
        if !self.engine.library_of(id).await.is_ok_and(|own| own.why_unused().is_none()) {
            return Ok(String::new());
        }
        let rows =
            self.engine.store.events(id, Cursor::Before(u64::MAX), limits::PAGE_ITEMS).await?;
        let mut text = String::new();
        for row in rows.iter().rev().take_while(|row| row.time_ms > since) {
            let (who, said) = match Record::from_row(row)? {
                Record::Queued(prompt) => ("User", own_words(&prompt.content)),
                Record::Replied { reply, .. } if reply.stop_reason == "end_turn" => {
                    ("Assistant", reply.text())
                }
                _ => continue,
            };
            if said.is_empty() || said.starts_with(DREAM_PROMPT) || self.holds_secret(&said) {
                continue;
            }
            let line = format!("{who}: {}\n", one_line(&said, SAID_CHARS));
            if text.len() + line.len() > SESSION_BYTES {
                break;
            }
            text.insert_str(0, &line);
        }
        Ok(if text.is_empty() {
            text
        } else {
            format!("Session of {}\n{text}\n", date(session.updated_at_ms))
        })
    }
}
