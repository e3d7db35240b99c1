//! Moving a session to another daemon: the source's side. [`arriving`] is the target's.
//!
//! The session's log says how far a move has got, so each step can be repeated after a crash. Until
//! the release the target runs nothing, and a move can be cancelled without asking it.

mod archive;
mod arriving;
mod packing;
mod unpacking;

use std::io::SeekFrom;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clauded_proto::{
    CloseParams, ErrorCode, Session, SessionId, Transfer, TransferChange, TransferParams,
    TransferReadParams, TransferReadResponse, TransferStartParams, TransferStartResponse, limits,
};
use clauded_store::ScheduleFilter;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::actor::Command;
use crate::agents::only_for_roots;
use crate::log::Log;
use crate::{Engine, EngineError};

const NAME_BYTES: usize = 300;

impl Engine {
    pub async fn start_transfer(
        self: &Arc<Self>,
        TransferStartParams { session_id: id, to, stop }: TransferStartParams,
    ) -> Result<TransferStartResponse, EngineError> {
        check_machine_name("to", &to)?;
        let _turn = self.transfers.lock(id.clone()).await;
        let session = self.session(&id).await?;
        if let Some(agent) = &session.agent {
            return Err(only_for_roots("be moved alone", &agent.root_id));
        }
        let transfer = match session.transfer.as_deref() {
            Some(transfer) if transfer.to == to => transfer.clone(),
            Some(transfer) if transfer.is_released => return Err(frozen(&id, transfer)),
            earlier => {
                if earlier.is_none() {
                    self.bring_to_rest(&session, stop).await?;
                }
                self.remove_archives(&id).await;
                let transfer_id = uuid::Uuid::new_v4().to_string().into();
                let transfer = Transfer { transfer_id, to, is_released: false };
                let Transfer { transfer_id, to, .. } = transfer.clone();
                self.change_transfer(&id, TransferChange::Started { transfer_id, to }).await?;
                transfer
            }
        };
        let left_behind = Log::load(&self.store, &id, u64::MAX).await?.state().left_behind();
        let path = self.archive_path(&id, &transfer);
        let bytes = match tokio::fs::metadata(&path).await {
            _ if transfer.is_released => 0,
            Ok(packed) => packed.len(),
            Err(_) => match Box::pin(self.pack(&id, &path)).await {
                Ok(bytes) => bytes,
                Err(error) => return self.cancel(&id).await.and(Err(error)),
            },
        };
        Ok(TransferStartResponse { transfer, bytes, left_behind })
    }

    pub async fn read_transfer(
        &self,
        TransferReadParams { session_id, transfer_id, offset }: TransferReadParams,
    ) -> Result<TransferReadResponse, EngineError> {
        let params = TransferParams { session_id, transfer_id };
        let path = self.archive_path(&params.session_id, &self.named_transfer(&params).await?);
        let read = async {
            let (mut file, mut data) = (tokio::fs::File::open(&path).await?, Vec::new());
            file.seek(SeekFrom::Start(offset)).await?;
            file.take(limits::TRANSFER_CHUNK_BYTES as u64).read_to_end(&mut data).await?;
            Ok(data)
        };
        let data = read.await.map_err(file_failed(&path))?;
        let next_offset = offset + data.len() as u64;
        Ok(TransferReadResponse { data: BASE64_STANDARD.encode(data), next_offset })
    }

    pub async fn release_transfer(
        self: &Arc<Self>,
        params: TransferParams,
    ) -> Result<(), EngineError> {
        let id = &params.session_id;
        let _turn = self.transfers.lock(id.clone()).await;
        let Transfer { transfer_id, to, is_released } = self.named_transfer(&params).await?;
        if !is_released {
            let has_mail = !self.store.letters(id).await?.is_empty();
            if has_mail || !self.store.busy_agents(id).await?.is_empty() {
                let message =
                    "the session or one of its agents got work meanwhile; cancel the move";
                return Err(EngineError::new(ErrorCode::Conflict, message));
            }
            self.change_transfer(id, TransferChange::Released { transfer_id, to }).await?;
        }
        self.keys.set_secrets(id, Default::default());
        self.remove_archives(id).await;
        Ok(())
    }

    pub async fn cancel_transfer(
        self: &Arc<Self>,
        params: TransferParams,
    ) -> Result<(), EngineError> {
        let id = &params.session_id;
        let _turn = self.transfers.lock(id.clone()).await;
        match self.session(id).await?.transfer.filter(|it| it.transfer_id == params.transfer_id) {
            Some(transfer) if transfer.is_released => Err(frozen(id, &transfer)),
            Some(_) => self.cancel(id).await,
            None => Ok(()),
        }
    }

    async fn cancel(self: &Arc<Self>, id: &SessionId) -> Result<(), EngineError> {
        self.change_transfer(id, TransferChange::Cancelled).await?;
        self.remove_archives(id).await;
        Ok(())
    }

    async fn bring_to_rest(
        self: &Arc<Self>,
        session: &Session,
        stop: bool,
    ) -> Result<(), EngineError> {
        let id = &session.session_id;
        let jobs = self.store.schedules(ScheduleFilter::OfSession(id), "", 1).await?;
        let has_agents = !self.store.busy_agents(id).await?.is_empty();
        let work = [
            (session.turn.is_some() || !session.queue.is_empty(), "a turn under way"),
            (has_agents || !session.tasks.is_empty(), "agents or tasks at work"),
            (!jobs.is_empty(), "scheduled jobs"),
        ];
        let work: Vec<_> = work.into_iter().filter_map(|(has, what)| has.then_some(what)).collect();
        if !stop && !work.is_empty() {
            let message = format!(
                "the session has {}, which a move would end; wait, or move it with --stop",
                work.join(" and ")
            );
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        self.close(CloseParams { session_id: id.clone(), only_if_idle: !stop }).await
    }

    async fn change_transfer(
        self: &Arc<Self>,
        id: &SessionId,
        change: TransferChange,
    ) -> Result<(), EngineError> {
        self.ask(id, |reply| Command::Transfer(change, reply)).await
    }

    async fn named_transfer(&self, params: &TransferParams) -> Result<Transfer, EngineError> {
        let transfer = self.session(&params.session_id).await?.transfer;
        let message = "that move was cancelled, or another has taken its place";
        let named = transfer.filter(|transfer| transfer.transfer_id == params.transfer_id);
        named.map(|named| *named).ok_or_else(|| EngineError::new(ErrorCode::Conflict, message))
    }

    /// In the session's folder, so that it goes when the session is deleted.
    fn archives_folder(&self, id: &SessionId) -> PathBuf {
        self.home.session(id).join("transfer")
    }

    fn archive_path(&self, id: &SessionId, transfer: &Transfer) -> PathBuf {
        self.archives_folder(id).join(transfer.transfer_id.as_str())
    }

    async fn remove_archives(&self, id: &SessionId) {
        let _ = tokio::fs::remove_dir_all(self.archives_folder(id)).await;
    }
}

/// Why a session that is moving, or has moved, takes no work here.
pub(crate) fn frozen(root: &SessionId, Transfer { to, is_released, .. }: &Transfer) -> EngineError {
    let id = format!("{:.8}", root.as_str());
    let message = match is_released {
        true => format!(
            "the session has moved to {to}, and can only be read here; go on there, or make a new \
             session of this copy with `claudectl fork {id}`"
        ),
        false => format!(
            "the session is being moved to {to}; if that was interrupted, repeat `claudectl move \
             {id} --to {to}`, or keep it here with `claudectl move {id} --cancel`"
        ),
    };
    EngineError::new(ErrorCode::Conflict, message)
}

/// It is shown to users and told to models.
pub(crate) fn check_machine_name(parameter: &str, name: &str) -> Result<(), EngineError> {
    let is_plain = name.chars().all(|it| it.is_alphanumeric() || "-_.:/@[]%~?=+".contains(it));
    match is_plain && (1..=NAME_BYTES).contains(&name.len()) {
        true => Ok(()),
        false => Err(EngineError::invalid(format!("{parameter} must be a host's name or address"))),
    }
}

fn file_failed(path: &Path) -> impl Fn(std::io::Error) -> EngineError {
    move |error| {
        let message = format!("could not use {}: {error}", path.display());
        EngineError::new(ErrorCode::Storage, message)
    }
}
