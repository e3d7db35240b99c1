//! Hands what sessions do to an observer. The engine knows no exporter, only whose variables a
//! fact goes under.
//!
//! An actor only puts its commit in a bounded queue. One task reads the records there, and neither
//! exists until a session has telemetry on. Only new commits are told, so nothing that a restart
//! loads, a fork copies or an import brings is told again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clauded_proto::{BlobId, CheckParams, CreateParams, Env, Session, SessionId, SessionStatus};
use clauded_settings::{
    OnBroken, Settings, TELEMETRY_SWITCH, sessions_telemetry, split_telemetry, telemetry_variables,
};
use clauded_store::{Commit, content_hash};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::log::record::Record;
use crate::permissions::Permissions;
use crate::trace::{Moment, Tracer};
use crate::window::is_set;
use crate::{Engine, EngineError};

const QUEUED_COMMITS: usize = 16_384;
const QUEUED_BYTES: usize = 64 << 20;
/// The task lets commits gather for this long, so that a step seldom has to wake it.
const GATHERING: Duration = Duration::from_millis(50);
/// A session that was quiet for this long is read from the store again when it goes on.
const REMEMBERED: Duration = Duration::from_secs(600);

/// It must not block.
pub type Observer = Arc<dyn Fn(Report<'_>) + Send + Sync>;

/// What a commit has brought about.
pub struct Report<'a> {
    /// Those of the session, or else the daemon's. They switch telemetry on.
    pub variables: &'a Arc<Env>,
    pub session: &'a Session,
    pub installation_id: &'a str,
    pub moments: Vec<Moment>,
    /// How long the session waited for the commit. Each commit is in one report at most.
    pub commit_time: Option<Duration>,
}

/// How busy the daemon is.
pub struct Load {
    pub loaded_sessions: usize,
    pub running_sessions: usize,
    /// For an approval, or paused.
    pub waiting_sessions: usize,
    pub queued_prompts: usize,
    pub queued_commits: usize,
}

/// The variables that a session has for telemetry, without the secret ones.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredTelemetry {
    plain: Env,
    /// Whom the keyring keeps those for. It is named by their salted fingerprint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    holder: Option<SessionId>,
}

pub(crate) struct Telemetry {
    observer: Observer,
    /// The daemon's, if they switch it on.
    own: Option<Arc<Env>>,
    queue: OnceLock<mpsc::Sender<Entry>>,
    installation_id: OnceLock<BlobId>,
    queued_bytes: AtomicUsize,
    dropped: AtomicU64,
}

enum Entry {
    Commit(Arc<Commit>, Option<Duration>),
    /// Answered once all before it is told.
    Mark(oneshot::Sender<()>),
}

struct Followed {
    tracer: Tracer,
    variables: Option<Arc<Env>>,
    heard: Instant,
}

impl Telemetry {
    pub(crate) fn new(observer: Observer, daemon_env: &Env) -> Self {
        let is_on = switches_telemetry_on(daemon_env);
        Self {
            observer,
            own: is_on.then(|| Arc::new(telemetry_variables(daemon_env))),
            queue: OnceLock::new(),
            installation_id: OnceLock::new(),
            queued_bytes: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
        }
    }

    /// Those in force for a session, if they switch telemetry on. The secret ones may be missing.
    pub(crate) fn in_force<'a>(&'a self, stored: Option<&'a StoredTelemetry>) -> Option<&'a Env> {
        match stored {
            Some(stored) => Some(&stored.plain).filter(|plain| switches_telemetry_on(plain)),
            None => self.own.as_deref(),
        }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.queue.get().is_some()
    }
}

impl Engine {
    /// The daemon's own variables, if they switch telemetry on.
    pub fn own_telemetry(&self) -> Option<&Arc<Env>> {
        self.telemetry.own.as_ref()
    }

    /// Those that a new session would have, if any name the switch. It may be off.
    pub async fn telemetry_for(&self, params: CheckParams) -> Result<Option<Env>, EngineError> {
        let cwd = params.cwd.unwrap_or_else(|| self.home.root().into());
        let params = CreateParams { cwd, env: params.env, ..Default::default() };
        let draft = self.draft(&"check".into(), params, OnBroken::Skip).await?;
        let own = self.chosen_telemetry(&draft.env, &draft.permissions.settings);
        Ok(own.or_else(|| self.telemetry.own.as_deref().cloned()))
    }

    /// An anonymous name for this installation.
    pub fn installation_id(&self) -> &str {
        let make = || content_hash(format!("user {}", self.store.identity().salt).as_bytes());
        self.telemetry.installation_id.get_or_init(make).as_str()
    }

    pub async fn load(&self) -> Result<Load, EngineError> {
        let busy = self.store.busy_sessions().await?;
        let count = |wanted: &[_]| busy.iter().filter(|it| wanted.contains(&it.status)).count();
        Ok(Load {
            loaded_sessions: self.loaded_sessions(),
            running_sessions: count(&[SessionStatus::Running]),
            waiting_sessions: count(&[SessionStatus::Waiting, SessionStatus::Paused]),
            queued_prompts: busy.iter().map(|session| session.queue.len()).sum(),
            queued_commits: self.store.queued_commits(),
        })
    }

    /// The commits that were never told, as they came too fast.
    pub fn unreported_commits(&self) -> u64 {
        self.telemetry.dropped.load(Relaxed)
    }

    pub(crate) fn admit_telemetry(
        &self,
        client: &Env,
        settings: &Settings,
    ) -> Option<Box<StoredTelemetry>> {
        let (plain, secrets) = split_telemetry(self.chosen_telemetry(client, settings)?);
        let holder = (!secrets.is_empty()).then(|| {
            let salted = format!("{} {secrets:?}", self.store.identity().salt);
            let holder = SessionId::from(format!("telemetry-{}", content_hash(salted.as_bytes())));
            self.keys.set_secrets(&holder, secrets);
            holder
        });
        Some(Box::new(StoredTelemetry { plain, holder }))
    }

    /// `None` if a crash has lost the secret ones.
    pub(crate) fn with_secrets(&self, stored: &StoredTelemetry) -> Option<Env> {
        let mut variables = stored.plain.clone();
        if let Some(holder) = &stored.holder {
            variables.extend(Env::clone(&*self.keys.secrets(holder)?));
        }
        Some(variables)
    }

    /// Those from a settings file can be had again. Those from a shell come with its next prompt.
    pub(crate) fn recover_secrets(
        &self,
        stored: &StoredTelemetry,
        read: impl FnOnce() -> Option<Arc<Permissions>>,
    ) {
        if stored.holder.as_ref().is_some_and(|holder| self.keys.secrets(holder).is_none())
            && let Some(permissions) = read()
        {
            self.admit_telemetry(&stored.plain, &permissions.settings);
        }
    }

    /// Never waits. What does not fit is dropped and counted.
    pub(crate) fn report(self: &Arc<Self>, commit: &Arc<Commit>, time: Option<Duration>) {
        let Telemetry { queue, queued_bytes, dropped, .. } = &self.telemetry;
        let queue = queue.get_or_init(|| {
            let (queue, entries) = mpsc::channel(QUEUED_COMMITS);
            tokio::spawn(Arc::clone(self).observe_entries(entries));
            queue
        });
        let bytes = size_of(commit);
        let fits = queued_bytes.fetch_add(bytes, Relaxed) < QUEUED_BYTES;
        if !fits || queue.try_send(Entry::Commit(Arc::clone(commit), time)).is_err() {
            queued_bytes.fetch_sub(bytes, Relaxed);
            dropped.fetch_add(1, Relaxed);
        }
        commit.born.iter().for_each(|agent| self.report(agent, None));
    }

    /// Returns once the observer has heard of all commits so far.
    pub(crate) async fn finish_reports(&self) {
        let (mark, passed) = oneshot::channel();
        if let Some(queue) = self.telemetry.queue.get()
            && queue.send(Entry::Mark(mark)).await.is_ok()
        {
            let _ = passed.await;
        }
    }

    fn chosen_telemetry(&self, client: &Env, settings: &Settings) -> Option<Env> {
        sessions_telemetry(client, settings, self.telemetry.own.as_deref().unwrap_or(&Env::new()))
    }

    async fn observe_entries(self: Arc<Self>, mut entries: mpsc::Receiver<Entry>) {
        let (mut sessions, mut batch) = (HashMap::<SessionId, Followed>::new(), Vec::new());
        loop {
            let next = entries.recv_many(&mut batch, QUEUED_COMMITS);
            let _ = tokio::time::timeout(REMEMBERED, next).await;
            for entry in std::mem::take(&mut batch) {
                match entry {
                    Entry::Mark(mark) => drop(mark.send(())),
                    Entry::Commit(commit, time) => {
                        let session = &commit.session;
                        let followed = sessions.entry(session.session_id.clone());
                        let followed = followed.or_insert_with(|| Followed {
                            tracer: Tracer::new(session),
                            variables: None,
                            heard: Instant::now(),
                        });
                        if let Err(error) = self.tell(followed, &commit, time).await {
                            tracing::warn!("telemetry lacks events of a session: {error}");
                        }
                        self.telemetry.queued_bytes.fetch_sub(size_of(&commit), Relaxed);
                        tokio::task::yield_now().await;
                    }
                }
            }
            sessions.retain(|_, followed| followed.heard.elapsed() < REMEMBERED);
            self.stopping.run_until_cancelled(tokio::time::sleep(GATHERING)).await;
        }
    }

    async fn tell(
        &self,
        Followed { tracer, variables, heard }: &mut Followed,
        commit: &Commit,
        commit_time: Option<Duration>,
    ) -> Result<(), EngineError> {
        let Some(first) = commit.rows.events.first() else { return Ok(()) };
        *heard = Instant::now();
        // A session that was deleted may be made anew under its id.
        if first.seq <= tracer.seq() {
            *tracer = Tracer::new(&commit.session);
        }
        if first.seq != tracer.seq() + 1 {
            *variables = None;
            self.catch_up(tracer, first.seq - 1, drop).await?;
        }
        // It was deleted meanwhile, and with it the word on where its telemetry goes.
        if first.seq != tracer.seq() + 1 {
            return Ok(());
        }
        let mut moments = Vec::new();
        let send = |tracer: &Tracer, variables: &mut Option<Arc<Env>>, moments, commit_time| {
            if variables.is_none() {
                *variables = match tracer.telemetry() {
                    Some(stored) if self.telemetry.in_force(Some(stored)).is_none() => None,
                    Some(stored) => self.with_secrets(stored).map(Arc::new),
                    None => self.telemetry.own.clone(),
                };
            }
            if let Some(variables) = variables.as_ref() {
                let (session, installation_id) = (&commit.session, self.installation_id());
                let report = Report { variables, session, installation_id, moments, commit_time };
                (self.telemetry.observer)(report);
            }
        };
        for row in &commit.rows.events {
            let record = Record::from_row(row)?;
            match &record {
                // What comes before it in the commit only ends the source's work in the copy.
                Record::Forked { .. } => moments.clear(),
                // The next prompt's collector must not get the end of the turn before.
                Record::EnvChanged(env) if env.telemetry.as_deref() != tracer.telemetry() => {
                    if commit.copy_of.is_none() {
                        send(tracer, variables, std::mem::take(&mut moments), None);
                    }
                    *variables = None;
                }
                Record::Created { .. } => *variables = None,
                _ => {}
            }
            moments.extend(tracer.take(record, row.seq, row.time_ms));
        }
        send(tracer, variables, moments, commit_time);
        Ok(())
    }
}

pub fn switches_telemetry_on(variables: &Env) -> bool {
    is_set(variables, TELEMETRY_SWITCH)
}

fn size_of(commit: &Commit) -> usize {
    let events = commit.rows.events.iter().map(|row| row.payload.len());
    events.chain(commit.rows.blobs.iter().map(|(_, blob)| blob.data().len())).sum()
}
