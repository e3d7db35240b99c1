//! Backups, and checks of the daemon's health.

use clauded_proto::{BackupParams, Check, CheckParams, CreateParams, ErrorCode, Pause, PauseCause};
use clauded_settings::{Config, OnBroken};
use clauded_store::{Store, check_database};
use clauded_tools::check_sandbox;

use crate::log::record::{KeyRef, Record};
use crate::log::{Log, Step};
use crate::setup::Draft;
use crate::{Engine, EngineError};

const LOW_DISK_BYTES: u64 = 200 << 20;

impl Engine {
    /// Returns the size of the copy.
    pub async fn backup(&self, params: BackupParams) -> Result<u64, EngineError> {
        let path = params.path;
        if !path.is_absolute() || !path.parent().is_some_and(|parent| parent.is_dir()) {
            return Err(EngineError::invalid(
                "path must be absolute, and in a directory that exists",
            ));
        }
        if path.symlink_metadata().is_ok() {
            let message = format!(
                "{} exists, and a backup replaces nothing; pick another name",
                path.display()
            );
            return Err(EngineError::new(ErrorCode::Conflict, message));
        }
        self.store.backup(&path).await?;
        Ok(path.metadata().map_or(0, |metadata| metadata.len()))
    }

    pub async fn check(&self, params: CheckParams) -> Vec<Check> {
        let probe = "check".into();
        let env = match params.env {
            Some(env) => env,
            None => self.login_env(&probe).await,
        };
        let database = check_database(&self.home.database()).await;
        let config = Config::load(&self.home.config()).map_err(|error| error.to_string());
        let program = async |name: &str| {
            let (root, limit) = (self.home.root(), std::time::Duration::from_secs(5));
            let captured =
                self.processes.capture(&probe, name, &["--version"], root, &env, limit).await;
            let output =
                captured.map_err(|error| format!("{error}; install it, or add it to PATH"))?.stdout;
            Ok(String::from_utf8_lossy(&output).lines().next().unwrap_or_default().to_owned())
        };
        let cwd = params.cwd.clone().filter(|cwd| cwd.is_dir());
        let cwd = cwd.unwrap_or_else(|| self.home.root().into());
        let here = CreateParams { cwd, env: Some(env.clone()), ..Default::default() };
        let draft = self.draft(&probe, here, OnBroken::Fail).await;
        let sandbox = match &draft {
            Ok(draft) if draft.permissions.settings.flag("sandbox.enabled") == Some(true) => Some(
                ("sandbox", check_sandbox(&self.processes, &env).await.map(|()| "it works".into())),
            ),
            _ => None,
        };
        let place = params.cwd.map(|cwd| CreateParams {
            cwd,
            env: Some(env.clone()),
            ..Default::default()
        });
        let servers = async { Some(("mcp", self.check_servers(place?).await?)) }.await;
        let checks = [
            (
                "database",
                database.map(|()| "it is whole".into()).map_err(|error| error.to_string()),
            ),
            ("disk", self.check_disk()),
            (
                "config",
                config.map(|config| match config == self.config {
                    true => "config.toml is in force".into(),
                    false => {
                        "config.toml has changed; `claudectl daemon restart` applies it".into()
                    }
                }),
            ),
            match draft {
                Ok(draft) => ("key", self.describe_key(draft).map_err(|error| error.to_string())),
                Err(error) => ("settings", Err(error.to_string())),
            },
            ("bash", program("bash").await),
            ("git", program("git").await),
        ];
        let check = |(name, found): (&str, Result<String, String>)| Check {
            name: name.to_owned(),
            ok: found.is_ok(),
            detail: found.unwrap_or_else(|problem| problem),
        };
        checks.into_iter().chain(sandbox).chain(servers).map(check).collect()
    }

    fn check_disk(&self) -> Result<String, String> {
        let disk = rustix::fs::statvfs(self.home.root()).map_err(|error| error.to_string())?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let found = format!("{} MB free", free / 1_000_000);
        if free < LOW_DISK_BYTES {
            Err(format!("only {found}; sessions stop when it is full"))
        } else {
            Ok(found)
        }
    }

    fn describe_key(&self, draft: Draft) -> Result<String, EngineError> {
        let settings = &draft.permissions.settings;
        let admitted = self.admit_env(draft.env, None, settings)?;
        let (access, model) =
            (&admitted.stored.access, self.first_model(None, &admitted, settings));
        self.check_key(access, &model, settings)?;
        if let Some((provider, _)) = self.catalog.provider_of(&model) {
            return Ok(format!(
                "requests go to {} at {}",
                provider.name,
                provider.base_url.as_str()
            ));
        }
        let key = match access.key {
            _ if access.chain.is_some() => "the cloud's credentials, which were not tried",
            KeyRef::None => "no key",
            KeyRef::Key(_) => "a key",
            KeyRef::Helper(_) => "a key from apiKeyHelper",
        };
        Ok(format!("requests go to {} with {key}", access.base_url.as_str()))
    }
}

/// Keeps the turns in a restored backup from going on by themselves. They may have gone on after
/// the backup was made, and would then do the same things twice.
pub async fn pause_restored_turns(store: &Store) -> Result<usize, EngineError> {
    crate::schedules::pause_restored(store).await?;
    let mut paused = 0;
    for session in store.busy_sessions().await? {
        let mut log = Log::load(store, &session.session_id, u64::MAX).await?;
        // A turn that only winds down would let the queue behind it start.
        if let Step::End(ending) = log.state().next_step() {
            log.close_calls(
                |_| true,
                clauded_proto::ToolOutcome::Unknown,
                crate::notes::OUTCOME_UNKNOWN,
            );
            log.complete_turn(ending);
        }
        if let Step::StartTurn(prompt_id) = log.state().next_step() {
            let is_held =
                log.state().queue.iter().any(|it| it.id == prompt_id && it.is_for_hooks());
            log.append(Record::TurnStarted { prompt_id, is_held });
        }
        if log.state().turn.is_some() {
            let message = "this turn was running when the restored backup was made, and may have \
                           gone on after that; `claudectl continue` goes on, and `claudectl interrupt` ends it";
            log.append(Record::TurnPaused(Pause {
                cause: PauseCause::Restored,
                message: message.into(),
            }));
            paused += 1;
        }
        if log.has_uncommitted() {
            log.commit(store).await?;
        }
    }
    Ok(paused)
}
