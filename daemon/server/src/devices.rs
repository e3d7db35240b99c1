//! The paired machines and browsers.
//!
//! They are kept in a file and not in the database, so that restoring a backup never brings back a
//! device that was revoked.

mod invitations;
mod throttle;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use clauded_engine::now_ms;
use clauded_proto::{
    ApiError, Device, DeviceId, DeviceScope, ErrorCode, Home, InviteParams, PairRequest,
    PairResponse, TimeMs, limits, one_line,
};
use clauded_settings::{SettingsError, write_private};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::invitations::Invitations;
use self::throttle::Throttle;
use crate::{DaemonError, home};

/// It fits a WebSocket's close frame.
pub(crate) const REVOKED: &str =
    "this device was revoked; pair it again with `claudectl pair` or `claudectl web`";
const NAME_CHARS: usize = 40;
/// Of devices on the LAN, and of revoked ones that are still told so.
const MOST: usize = 256;
/// Each `claudectl web` can add a browser, so beyond this the one unused for longest goes.
const MOST_LOCAL: usize = 32;
/// How stale the file's `lastSeenAtMs` may get.
const SEEN_PRECISION_MS: TimeMs = 60 * 60 * 1000;

pub(crate) struct Devices {
    path: PathBuf,
    state: Mutex<State>,
}

/// Who a caller has proved to be. Each connection of the device holds it.
#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) id: DeviceId,
    pub(crate) name: String,
    pub(crate) scope: DeviceScope,
    pub(crate) revoked: CancellationToken,
    /// Its share of the connections, so that it can't leave the owner none to revoke it with.
    pub(crate) connections: Arc<Semaphore>,
    /// When its latest connection ended, which may be days after it showed its token.
    left_at_ms: AtomicI64,
}

impl Identity {
    pub(crate) fn note_leaving(&self) {
        self.left_at_ms.store(now_ms(), Ordering::Relaxed);
    }
}

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Loopback,
    Lan(IpAddr),
}

/// Why a code or a token was not taken.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(
        "this code is wrong, or is from before the daemon's last start; check it, or get a new one \
         with `claudectl pair` or `claudectl web`"
    )]
    WrongCode,
    #[error("this code has expired; get a new one with `claudectl pair` or `claudectl web`")]
    ExpiredCode,
    #[error(
        "this code was already used; if not by you, look at `claudectl device ls`. \
         Get a new one with `claudectl pair` or `claudectl web`"
    )]
    UsedCode,
    #[error("this code is only for a browser on the daemon's machine; use `claudectl pair`")]
    LocalCode,
    #[error("this token is not known here; pair with `claudectl pair` on the daemon's machine")]
    WrongToken,
    #[error("this token is not known here; use the one in endpoint.json, or `claudectl web`")]
    WrongLocalToken,
    #[error("{REVOKED}")]
    Revoked,
    #[error("there were too many failed attempts from this address; try again in a minute")]
    Throttled,
    #[error("{MOST} devices are paired; revoke one with `claudectl device revoke`")]
    Full,
    #[error("the daemon could not store the device; `claudectl daemon logs` says why")]
    NotStored,
}

#[derive(Default)]
struct State {
    paired: Vec<Paired>,
    /// The hashes of revoked tokens, the latest last.
    revoked: Vec<String>,
    invitations: Invitations,
    wrong_codes: Throttle,
    wrong_tokens: Throttle,
}

#[derive(Clone)]
struct Paired {
    record: Record,
    identity: Arc<Identity>,
}

#[derive(Default, Serialize, Deserialize)]
struct File {
    devices: Vec<Record>,
    revoked: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    device_id: DeviceId,
    name: String,
    scope: DeviceScope,
    local: bool,
    token_hash: String,
    paired_at_ms: TimeMs,
    last_seen_at_ms: TimeMs,
}

impl Devices {
    pub(crate) fn load(home: &Home) -> Result<Self, DaemonError> {
        let File { devices, revoked } = home::read_json(&home.devices())?;
        let paired = devices.into_iter().map(Paired::new).collect();
        let state = State { paired, revoked, ..State::default() };
        Ok(Self { path: home.devices(), state: Mutex::new(state) })
    }

    /// Returns the code, and when it expires.
    pub(crate) fn invite(&self, params: InviteParams) -> Result<(String, TimeMs), ApiError> {
        self.state().invitations.add(params, now_ms())
    }

    pub(crate) fn pair(&self, request: PairRequest, from: Source) -> Result<PairResponse, Refusal> {
        let (mut state, now) = (self.state(), now_ms());
        // Here even the right code must wait, or guessing would go on at full speed.
        if state.wrong_codes.holds_back(from) {
            return Err(Refusal::Throttled);
        }
        let invited = state.invitations.check(&request.code, from, now).inspect_err(|refusal| {
            if matches!(refusal, Refusal::WrongCode) {
                state.wrong_codes.count(from);
            }
        })?;
        let local = matches!(from, Source::Loopback);
        let neighbours = state.paired.iter().filter(|it| it.record.local == local);
        let crowded_out = match (local, neighbours.clone().count()) {
            (false, MOST..) => return Err(Refusal::Full),
            (true, MOST_LOCAL..) => neighbours
                .min_by_key(|it| (it.is_connected(), it.record.last_seen_at_ms))
                .map(|it| it.record.device_id.clone()),
            _ => None,
        };
        let token = home::new_token();
        let record = Record {
            device_id: uuid::Uuid::new_v4().to_string().into(),
            name: state.free_name(&invited.name.or(request.name).unwrap_or_default()),
            scope: invited.scope,
            local,
            token_hash: hash(&token),
            paired_at_ms: now,
            last_seen_at_ms: now,
        };
        self.change(&mut state, crowded_out.as_ref(), Some(record.clone())).map_err(|error| {
            tracing::error!("could not pair a device: {error}");
            Refusal::NotStored
        })?;
        state.invitations.spend(&request.code);
        let Record { device_id, name, scope, .. } = record;
        tracing::info!("paired the device `{name}` from {from}, with the scope {scope}");
        Ok(PairResponse { device_id, name, token, scope, user_home: std::env::home_dir() })
    }

    /// A token is too long to guess, so the right one is never held back by wrong ones.
    pub(crate) fn identify(&self, token: &str, from: Source) -> Result<Arc<Identity>, Refusal> {
        let (mut state, token_hash, now) = (self.state(), hash(token), now_ms());
        // On loopback a token travels in the clear, to a port that another user could have taken.
        let local = matches!(from, Source::Loopback);
        let fits =
            |it: &&mut Paired| it.record.token_hash == token_hash && it.record.local == local;
        if let Some(Paired { record, identity }) = state.paired.iter_mut().find(fits) {
            let identity = Arc::clone(identity);
            let seen_before = std::mem::replace(&mut record.last_seen_at_ms, now);
            if seen_before / SEEN_PRECISION_MS != now / SEEN_PRECISION_MS
                && let Err(error) = self.change(&mut state, None, None)
            {
                tracing::warn!("could not store when a device was seen: {error}");
            }
            return Ok(identity);
        }
        if state.revoked.contains(&token_hash) {
            return Err(Refusal::Revoked);
        }
        if state.wrong_tokens.holds_back(from) {
            return Err(Refusal::Throttled);
        }
        state.wrong_tokens.count(from);
        Err(if local { Refusal::WrongLocalToken } else { Refusal::WrongToken })
    }

    pub(crate) fn list(&self) -> Vec<Device> {
        self.state().paired.iter().map(Paired::view).collect()
    }

    pub(crate) fn revoke(&self, id_or_name: &str) -> Result<Device, ApiError> {
        let mut state = self.state();
        let by_id = state.paired.iter().find(|it| it.record.device_id.as_str() == id_or_name);
        let found = by_id.or(state.paired.iter().find(|it| it.record.name == id_or_name));
        let device = found.map(Paired::view).ok_or_else(|| {
            let name = one_line(id_or_name, 80);
            let message = format!("there is no device `{name}`; `claudectl device ls` lists them");
            ErrorCode::NotFound.with(message)
        })?;
        self.change(&mut state, Some(&device.device_id), None)
            .map_err(|error| ErrorCode::Storage.with(format!("nothing was revoked: {error}")))?;
        Ok(Device { connected: false, ..device })
    }

    /// Nothing changes in memory unless it is on disk.
    fn change(
        &self,
        state: &mut State,
        leaving: Option<&DeviceId>,
        joining: Option<Record>,
    ) -> Result<(), SettingsError> {
        let (gone, mut paired): (Vec<_>, Vec<_>) =
            state.paired.iter().cloned().partition(|it| Some(&it.record.device_id) == leaving);
        paired.extend(joining.map(Paired::new));
        let mut revoked = state.revoked.clone();
        revoked.extend(gone.iter().map(|it| it.record.token_hash.clone()));
        revoked.drain(..revoked.len().saturating_sub(MOST));
        let file = File { devices: paired.iter().map(|it| it.record.clone()).collect(), revoked };
        write_private(&self.path, &format!("{:#}\n", serde_json::json!(file)))?;
        (state.paired, state.revoked) = (paired, file.revoked);
        for Paired { identity, .. } in gone {
            tracing::info!("revoked the device `{}`", identity.name);
            identity.revoked.cancel();
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The name stands for the device in transcripts, so it is plain and no other has it.
    fn free_name(&self, wanted: &str) -> String {
        let is_plain = |it: char| it.is_alphanumeric() || "-_.'’()@".contains(it);
        let plain = one_line(&wanted.replace(|it| !is_plain(it), " "), NAME_CHARS);
        let base = if plain.is_empty() { "device" } else { &plain };
        let numbered = (2..).map(|number| format!("{base}-{number}"));
        let mut names = std::iter::once(base.to_owned()).chain(numbered);
        names.find(|name| self.paired.iter().all(|it| it.record.name != *name)).unwrap_or_default()
    }
}

impl Paired {
    fn new(record: Record) -> Self {
        let identity = Identity {
            id: record.device_id.clone(),
            name: record.name.clone(),
            scope: record.scope.min(DeviceScope::Control),
            revoked: CancellationToken::new(),
            connections: Arc::new(Semaphore::new(limits::DEVICE_CONNECTIONS)),
            left_at_ms: AtomicI64::default(),
        };
        Self { record, identity: Arc::new(identity) }
    }

    fn is_connected(&self) -> bool {
        self.identity.connections.available_permits() < limits::DEVICE_CONNECTIONS
    }

    fn view(&self) -> Device {
        let Record { device_id, name, scope, local, paired_at_ms, last_seen_at_ms, .. } =
            self.record.clone();
        let connected = self.is_connected();
        let last_seen_at_ms = last_seen_at_ms.max(self.identity.left_at_ms.load(Ordering::Relaxed));
        Device { device_id, name, scope, local, paired_at_ms, last_seen_at_ms, connected }
    }
}

impl Refusal {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::WrongCode | Self::WrongToken | Self::WrongLocalToken | Self::Revoked => {
                StatusCode::UNAUTHORIZED
            }
            Self::ExpiredCode | Self::UsedCode => StatusCode::GONE,
            Self::LocalCode => StatusCode::FORBIDDEN,
            Self::Throttled => StatusCode::TOO_MANY_REQUESTS,
            Self::Full => StatusCode::CONFLICT,
            Self::NotStored => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Loopback => formatter.write_str("this machine"),
            Self::Lan(address) => address.fmt(formatter),
        }
    }
}

/// Secrets are compared only as hashes, so the time that it takes tells nothing of them.
fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
