//! The target's side of a move. The archive is a file until the source has let the session go, and
//! only then becomes a session, in one transaction.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_proto::{
    ArrivalParams, ChecklistId, CreateParams, Env, ErrorCode, Session, SessionId, TransferId,
    TransferWriteParams, limits,
};
use clauded_settings::OnBroken;
use clauded_store::Piece;
use tokio::sync::mpsc;

use super::unpacking::{Plan, unpack};
use super::{check_machine_name, file_failed};
use crate::log::Log;
use crate::log::transfer::Landing;
use crate::permissions::Permissions;
use crate::tuning::OPUS_PLAN;
use crate::{Engine, EngineError, blocking};

/// An archive that nobody has come back for is then removed. Its source still has the session.
const KEPT: Duration = Duration::from_secs(30 * 24 * 3600);
const PARTIAL: &str = "part";

/// How a session is set up here: as a new one in its directory would be.
struct Reception {
    root: SessionId,
    landing: Landing,
    secrets: Env,
    permissions: Arc<Permissions>,
    /// The one that this machine's variables or login name. Its endpoint may serve no other.
    own_model: Option<String>,
}

impl Engine {
    pub async fn write_transfer(&self, params: TransferWriteParams) -> Result<(), EngineError> {
        let path = self.arrival_path(&params.transfer_id)?.with_extension(PARTIAL);
        let (folder, offset) = (self.home.arrivals(), params.offset);
        let data = BASE64_STANDARD.decode(&params.data);
        let data = data.map_err(|error| EngineError::invalid(format!("data: {error}")))?;
        if offset.saturating_add(data.len() as u64) > limits::TRANSFER_BYTES {
            let message = format!(
                "a session that moves may hold {} GiB; `claudectl export` writes its transcript",
                limits::TRANSFER_BYTES >> 30
            );
            return Err(EngineError::new(ErrorCode::LimitExceeded, message));
        }
        blocking(move || {
            if offset > path.metadata().map_or(0, |file| file.len()) {
                return Err(EngineError::invalid("offset leaves a gap; start again from 0"));
            }
            let write = || {
                if offset == 0 {
                    fs::create_dir_all(&folder)?;
                    remove_abandoned(&folder);
                }
                let file = File::options().create(true).truncate(false).write(true).open(&path)?;
                file.write_all_at(&data, offset)
            };
            write().map_err(file_failed(&path))
        })
        .await
    }

    /// Returns once all of the session is on disk, and known to be usable here.
    pub async fn check_transfer(
        self: &Arc<Self>,
        params: ArrivalParams,
    ) -> Result<(), EngineError> {
        let path = self.arrival_path(&params.transfer_id)?;
        let _turn = self.transfers.lock(params.session_id.clone()).await;
        let partial = path.with_extension(PARTIAL);
        let file = if partial.exists() { partial } else { path.clone() };
        self.inspect(&self.reception(params).await?, &file).await?;
        let folder = self.home.arrivals();
        let keep = move || {
            let keep = || {
                File::open(&file)?.sync_all()?;
                fs::rename(&file, &path)?;
                File::open(folder)?.sync_all()
            };
            keep().map_err(file_failed(&path))
        };
        blocking(keep).await
    }

    pub async fn finish_transfer(
        self: &Arc<Self>,
        params: ArrivalParams,
    ) -> Result<Session, EngineError> {
        let (id, transfer_id) = (params.session_id.clone(), params.transfer_id.clone());
        let path = self.arrival_path(&transfer_id)?;
        let _turn = self.transfers.lock(id.clone()).await;
        let known = Log::load(&self.store, &id, u64::MAX).await.ok();
        let arrival = known.and_then(|log| log.state().arrival.clone());
        if arrival.is_none_or(|arrival| arrival.transfer_id != transfer_id) {
            Box::pin(self.install(self.reception(params).await?, &path)).await?;
        }
        self.discard_transfer(&transfer_id).await?;
        self.session(&id).await
    }

    pub async fn discard_transfer(&self, id: &TransferId) -> Result<(), EngineError> {
        let path = self.arrival_path(id)?;
        for path in [path.with_extension(PARTIAL), path] {
            let _ = tokio::fs::remove_file(path).await;
        }
        Ok(())
    }

    async fn install(
        self: &Arc<Self>,
        reception: Arc<Reception>,
        path: &Path,
    ) -> Result<(), EngineError> {
        let ids = self.inspect(&reception, path).await?;
        let mut holds = Vec::new();
        for id in &ids {
            holds.push(self.hold(id).await?);
        }
        let (pieces, queue) = mpsc::channel(1);
        // A send fails only after the store has, and that error is the one that is told.
        let read =
            self.read_archive(&reception, path, move |piece| _ = pieces.blocking_send(piece));
        let (read, stored) = tokio::join!(read, self.store.install(&reception.root, queue));
        stored?;
        read?;
        self.keys.set_secrets(&reception.root, reception.secrets.clone());
        for id in ids {
            let session = self.session(&id).await?;
            self.feeds.get(&id).change(|live| live.last_seq = session.last_seq);
            self.watchers.session_changed(&session);
            self.checklists.tell(&ChecklistId::Own(id));
        }
        self.turn_ended.notify_one();
        Ok(())
    }

    /// Reads all of the archive, and stores nothing. Returns the ids of its sessions.
    async fn inspect(
        self: &Arc<Self>,
        reception: &Arc<Reception>,
        path: &Path,
    ) -> Result<Vec<SessionId>, EngineError> {
        if !path.exists() {
            let message = "this daemon has nothing of that move; if the session is not here, \
                           `claudectl fork` on its source makes a new one of the copy there";
            return Err(EngineError::new(ErrorCode::NotFound, message));
        }
        let ids = self.read_archive(reception, path, drop).await?;
        for id in &ids {
            if self.store.session(id).await?.is_some_and(|it| *it.root_id() != reception.root) {
                return Err(taken(id));
            }
        }
        Ok(ids)
    }

    async fn read_archive(
        self: &Arc<Self>,
        reception: &Arc<Reception>,
        path: &Path,
        mut store: impl FnMut(Piece) + Send + 'static,
    ) -> Result<Vec<SessionId>, EngineError> {
        let departure = match self.store.session(&reception.root).await? {
            Some(Session { transfer: Some(transfer), .. }) if transfer.is_released => {
                Some(transfer.transfer_id)
            }
            Some(_) => return Err(taken(&reception.root)),
            None => None,
        };
        let (engine, reception, path) = (Arc::clone(self), Arc::clone(reception), path.to_owned());
        blocking(move || {
            let Reception { root, landing, .. } = &*reception;
            let model_for = |model: &str, has_provider| {
                engine.model_on_arrival(&reception, model, has_provider)
            };
            unpack(&path, Plan { root, landing, model_for: &model_for, departure }, &mut store)
        })
        .await
    }

    /// `had_provider` says that its name began with that of a provider of the source's config.
    fn model_on_arrival(&self, reception: &Reception, model: &str, had_provider: bool) -> String {
        let Reception { landing, permissions, own_model, .. } = reception;
        let access = &landing.env.access;
        let has_provider = self.catalog.provider_of(model).is_some();
        // What any other endpoint serves is not known without asking it.
        let is_anthropics =
            model == OPUS_PLAN || (model.starts_with("claude-") && !model.contains('@'));
        let may_be_served = !had_provider && (is_anthropics || !access.base_url.needs_key());
        let names = [
            has_provider.then_some(model),
            own_model.as_deref(),
            may_be_served.then_some(model),
            Some("default"),
        ];
        let usable = |name| self.checked_model(name, &permissions.settings, &access.pins).ok();
        names.into_iter().flatten().find_map(usable).unwrap_or_default()
    }

    async fn reception(&self, params: ArrivalParams) -> Result<Arc<Reception>, EngineError> {
        let ArrivalParams { session_id: root, transfer_id, from, cwd, env } = params;
        check_machine_name("from", &from)?;
        crate::intake::new_session_id(Some(root.clone()))?;
        let place = CreateParams { cwd, env, ..Default::default() };
        let draft = self.draft(&root, place, OnBroken::Fail).await?;
        let admitted = self.admit_env(draft.env, None, &draft.permissions.settings)?;
        let landing = Landing {
            transfer_id,
            from,
            cwd: draft.cwd,
            sources: draft.setup.sources,
            env: admitted.stored,
            variables: admitted.plain,
            sessions_folder: self.home.sessions(),
        };
        let (secrets, own_model) = (admitted.secrets, admitted.model);
        Ok(Arc::new(Reception {
            root,
            landing,
            secrets,
            permissions: draft.permissions,
            own_model,
        }))
    }

    fn arrival_path(&self, id: &TransferId) -> Result<PathBuf, EngineError> {
        let uuid = uuid::Uuid::try_parse(id.as_str());
        let uuid =
            uuid.map_err(|_| EngineError::invalid("transferId must be from transfer/start"))?;
        Ok(self.home.arrivals().join(uuid.to_string()))
    }
}

fn remove_abandoned(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let changed = entry.metadata().and_then(|file| file.modified());
        if changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn taken(id: &SessionId) -> EngineError {
    let message = format!(
        "the target already has a session {id}; it may be the same daemon under another name"
    );
    EngineError::new(ErrorCode::Conflict, message)
}
