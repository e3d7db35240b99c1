//! Keys and secret variables, which live only in memory, and the choice of a session's endpoint.
//!
//! A key is known by a fingerprint that covers its endpoint, so it can't be found for any other.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clauded_model::{BaseUrl, Endpoint, Key};
use clauded_proto::{Env, ErrorCode, Layer, PromptId, SessionId, one_line};
use clauded_settings::{Login, OWN_KEY_BYTES, Settings, SortedEnv, Sources, overlay};
use clauded_store::{Blob, content_hash};
use dashmap::DashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use crate::log::record::{KeyRef, ProviderAccess, StoredEnv};
use crate::{Engine, EngineError};

const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
const HELPER_KEY_LIFETIME: Duration = Duration::from_secs(300);
const LOGIN_SHELL_TIMEOUT: Duration = Duration::from_secs(10);
/// All that a login shell inherits from the daemon.
const LOGIN_VARIABLES: &[&str] = &["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER"];

pub(crate) struct Keyring {
    daemon_env: Env,
    /// From the daemon's own environment.
    own: Option<Endpoint>,
    /// Whether sessions that bring no key may use that one.
    lends_own: bool,
    /// What clients have brought, by fingerprint.
    keys: DashMap<String, Key>,
    secrets: DashMap<SessionId, Arc<Env>>,
    /// Those that came with a prompt that is still queued.
    pub(crate) queued_secrets: DashMap<(SessionId, PromptId), Env>,
    /// By the helper's fingerprint. The lock makes many sessions share one run.
    helper_keys: DashMap<String, Arc<Mutex<Option<HelperKey>>>>,
    login_env: OnceCell<Env>,
}

/// What a restarting daemon passes to its successor.
#[derive(Default, Serialize, Deserialize)]
pub struct Handover {
    keys: HashMap<String, Key>,
    secrets: HashMap<SessionId, Arc<Env>>,
    queued_secrets: Vec<((SessionId, PromptId), Env)>,
}

/// A client's environment, sorted, with the user's settings applied.
pub(crate) struct Admitted {
    pub(crate) stored: StoredEnv,
    pub(crate) plain: Blob,
    /// What `plain` holds.
    pub(crate) variables: Env,
    pub(crate) secrets: Env,
    pub(crate) has_key: bool,
    /// The model that the variables name, or else the saved login for this endpoint.
    pub(crate) model: Option<String>,
}

struct KeyHelper<'a> {
    command: &'a str,
    /// Only a project's own helper runs there. The user's must not reach its files by a relative path.
    project: Option<&'a Path>,
}

struct HelperKey {
    key: Key,
    expires: Instant,
}

impl Keyring {
    pub(crate) fn new(daemon_env: Env, lends_own: bool, handover: Handover) -> Self {
        let own = SortedEnv::new(daemon_env.clone()).ok().and_then(|env| {
            let (base_url, key) = named_in(&env).ok()?;
            let is_named = base_url.is_some() || !key.is_empty();
            is_named
                .then(|| Endpoint { base_url: base_url.unwrap_or_else(BaseUrl::anthropic), key })
        });
        Self {
            daemon_env,
            own,
            lends_own,
            keys: handover.keys.into_iter().collect(),
            secrets: handover.secrets.into_iter().collect(),
            queued_secrets: handover.queued_secrets.into_iter().collect(),
            helper_keys: DashMap::new(),
            login_env: OnceCell::new(),
        }
    }

    pub(crate) fn handover(&self) -> Handover {
        Handover {
            keys: self.keys.clone().into_iter().collect(),
            secrets: self.secrets.clone().into_iter().collect(),
            queued_secrets: self.queued_secrets.clone().into_iter().collect(),
        }
    }

    pub(crate) fn daemon_env(&self) -> &Env {
        &self.daemon_env
    }

    pub(crate) fn secrets(&self, session: &SessionId) -> Option<Arc<Env>> {
        self.secrets.get(session).map(|secrets| Arc::clone(&secrets))
    }

    pub(crate) fn set_secrets(&self, session: &SessionId, secrets: Env) {
        match secrets.is_empty() {
            true => drop(self.secrets.remove(session)),
            false => drop(self.secrets.insert(session.clone(), Arc::new(secrets))),
        }
    }

    /// After a refusal, the next request runs the helper again.
    pub(crate) fn forget_helper_key(&self, access: &ProviderAccess) {
        if let KeyRef::Helper(fingerprint) = &access.key {
            self.helper_keys.remove(fingerprint);
        }
    }
}

impl Engine {
    /// Sorts an environment, and chooses the endpoint and key that go with it. `current` is what
    /// the session uses now: only an environment that names an endpoint moves it elsewhere.
    pub(crate) fn admit_env(
        &self,
        mut env: Env,
        current: Option<&ProviderAccess>,
        settings: &Settings,
    ) -> Result<Admitted, EngineError> {
        let telemetry = self.admit_telemetry(&env, settings);
        overlay(
            &mut env,
            settings.map("env").map(|(name, value)| (name.into(), value.into())).collect(),
        );
        let mut env = SortedEnv::new(env)?;
        let (named_url, mut key) = named_in(&env)?;
        // A bare key is Anthropic's, and must neither take a private conversation there nor leave it.
        if named_url.is_none() && current.is_some_and(|access| !access.base_url.needs_key()) {
            key = Key::default();
        }
        let login = self.saved_login()?;
        for key in login.iter().chain(&self.keys.own).flat_map(|known| known.key.values()) {
            env.withhold(key);
        }

        let access = if key.is_empty() {
            let current = current.filter(|access| !access.lacks_key());
            let wanted = named_url.or_else(|| current.map(|access| access.base_url.clone()));
            let kept = current.filter(|access| Some(&access.base_url) == wanted.as_ref());
            match kept.filter(|access| access.key != KeyRef::None && self.has_key(access, settings))
            {
                Some(kept) => kept.clone(),
                None => match (self.find_access(wanted, settings, login), kept) {
                    // The session's key was lost, and going on without one would only be refused.
                    (ProviderAccess { key: KeyRef::None, .. }, Some(kept)) => kept.clone(),
                    (found, _) => found,
                },
            }
        } else {
            let base_url = named_url.unwrap_or_else(BaseUrl::anthropic);
            let endpoint = Endpoint { base_url, key };
            let access = self.access_to(&endpoint);
            if let KeyRef::Key(fingerprint) = &access.key {
                self.keys.keys.insert(fingerprint.clone(), endpoint.key);
            }
            access
        };

        let named_model = env.plain.get("ANTHROPIC_MODEL").filter(|name| !name.is_empty()).cloned();
        let named_model = named_model.or_else(|| self.logins_model(&access.base_url));
        let plain = Blob::new(serde_json::to_vec(&env.plain)?);
        let secret_names = env.secret.keys().cloned().collect();
        Ok(Admitted {
            has_key: self.has_key(&access, settings),
            stored: StoredEnv { plain: plain.id().clone(), secret_names, access, telemetry },
            plain,
            variables: env.plain,
            secrets: env.secret,
            model: named_model,
        })
    }

    /// The endpoint with its key, or `None` if the daemon no longer has that key.
    pub(crate) async fn endpoint(
        &self,
        session: &SessionId,
        access: &ProviderAccess,
        env: &Env,
        settings: &Settings,
    ) -> Result<Option<Endpoint>, EngineError> {
        if let Some(endpoint) = self.ready_endpoint(access) {
            return Ok(Some(endpoint));
        }
        let Some(command) = KeyHelper::of(settings) else { return Ok(None) };
        let helper = self.helper_fingerprint(&access.base_url, &command);
        if matches!(&access.key, KeyRef::Helper(wanted) if *wanted != helper) {
            return Ok(None);
        }
        let key = self.helper_key(session, helper, &command, env).await?;
        let endpoint = Endpoint { base_url: access.base_url.clone(), key };
        let fits = matches!(access.key, KeyRef::Helper(_)) || self.access_to(&endpoint) == *access;
        Ok(fits.then_some(endpoint))
    }

    /// Like [`Engine::endpoint`], but it gives up where it would have to run the helper.
    pub(crate) fn ready_endpoint(&self, access: &ProviderAccess) -> Option<Endpoint> {
        let key = match &access.key {
            KeyRef::None => Some(Key::default()).filter(|_| !access.lacks_key()),
            KeyRef::Key(fingerprint) => {
                let brought = self.keys.keys.get(fingerprint).map(|key| key.clone());
                // The login is read each time, so that logging out takes effect.
                let login = std::iter::once_with(|| self.saved_login().ok().flatten());
                let mut known = std::iter::once(self.keys.own.clone()).chain(login).flatten();
                brought.or_else(|| Some(known.find(|known| self.access_to(known) == *access)?.key))
            }
            KeyRef::Helper(fingerprint) => {
                let slot = Arc::clone(&*self.keys.helper_keys.get(fingerprint)?);
                slot.try_lock().ok()?.as_ref()?.fresh()
            }
        };
        Some(Endpoint { base_url: access.base_url.clone(), key: key? })
    }

    /// Whether a request could be made, if the helper works.
    pub(crate) fn has_key(&self, access: &ProviderAccess, settings: &Settings) -> bool {
        let helper = KeyHelper::of(settings);
        let helper = helper.map(|command| self.helper_fingerprint(&access.base_url, &command));
        helper.map(KeyRef::Helper).as_ref() == Some(&access.key)
            || self.ready_endpoint(access).is_some()
    }

    /// Whether new sessions would still have a key for the endpoint after a reboot.
    pub(crate) fn has_lasting_key(&self, access: &ProviderAccess) -> bool {
        let own = self.keys.own.clone().filter(|_| self.keys.lends_own);
        let mut known = self.saved_login().ok().flatten().into_iter().chain(own);
        !matches!(access.key, KeyRef::Key(_)) || known.any(|it| it.base_url == access.base_url)
    }

    /// Whether the text has any provider key in it that the daemon knows.
    pub(crate) fn holds_key(&self, text: &str) -> bool {
        let saved = self.saved_login().ok().flatten().into_iter().chain(self.keys.own.clone());
        let helped =
            self.keys.helper_keys.iter().filter_map(|slot| slot.try_lock().ok()?.as_ref()?.fresh());
        let brought = self.keys.keys.iter().map(|key| key.clone());
        let mut keys = saved.map(|endpoint| endpoint.key).chain(helped).chain(brought);
        keys.any(|key| {
            key.values().any(|value| value.len() >= OWN_KEY_BYTES && text.contains(value))
        })
    }

    /// Where the user's settings are. An environment that does not say gets the daemon's.
    pub(crate) fn sources_in(&self, env: &Env) -> Sources {
        let is_located = env.contains_key("HOME") || env.contains_key("CLAUDE_CONFIG_DIR");
        Sources::new(if is_located { env } else { &self.keys.daemon_env })
    }

    /// For a session whose client sent no environment.
    pub(crate) async fn login_env(&self, session: &SessionId) -> Env {
        let read = async || {
            let mut env = self.keys.daemon_env.clone();
            env.retain(|name, _| LOGIN_VARIABLES.contains(&name.as_str()));
            let shell = env.get("SHELL").map_or("/bin/sh", String::as_str);
            // The first NUL parts the variables from whatever the profile prints.
            let (args, root) = (["-l", "-c", "printf '\\0'; env -0"], Path::new("/"));
            match self
                .processes
                .capture(session, shell, &args, root, &env, LOGIN_SHELL_TIMEOUT)
                .await
            {
                Ok(captured) if captured.success => {
                    let output = String::from_utf8_lossy(&captured.stdout);
                    let pairs = output.split('\0').skip(1).filter_map(|pair| pair.split_once('='));
                    let pairs =
                        pairs.filter(|(name, _)| !name.contains(&self.store.identity().instance));
                    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
                }
                _ => {
                    tracing::warn!("the login shell {shell} failed; using a bare environment");
                    env
                }
            }
        };
        self.keys.login_env.get_or_init(read).await.clone()
    }

    /// For an environment without a key. `wanted` is the endpoint, if that is already decided.
    fn find_access(
        &self,
        wanted: Option<BaseUrl>,
        settings: &Settings,
        login: Option<Endpoint>,
    ) -> ProviderAccess {
        let base_url = wanted.clone().unwrap_or_else(BaseUrl::anthropic);
        if let Some(command) = &KeyHelper::of(settings) {
            let key = KeyRef::Helper(self.helper_fingerprint(&base_url, command));
            return ProviderAccess { base_url, key };
        }
        let own = self.keys.own.iter().filter(|_| self.keys.lends_own);
        let mut known = login.iter().chain(own);
        match known.find(|known| wanted.as_ref().is_none_or(|wanted| *wanted == known.base_url)) {
            Some(endpoint) => self.access_to(endpoint),
            None => ProviderAccess { base_url, key: KeyRef::None },
        }
    }

    async fn helper_key(
        &self,
        session: &SessionId,
        fingerprint: String,
        helper: &KeyHelper<'_>,
        env: &Env,
    ) -> Result<Key, EngineError> {
        let slot = Arc::clone(&*self.keys.helper_keys.entry(fingerprint).or_default());
        let mut slot = slot.lock().await;
        if let Some(key) = slot.as_ref().and_then(HelperKey::fresh) {
            return Ok(key);
        }
        let failed = |cause: &str| {
            let message = format!("the apiKeyHelper of the settings gave no key: {cause}");
            EngineError::new(ErrorCode::MissingKey, message)
        };
        let home = Path::new(env.get("HOME").map_or("/", String::as_str));
        let (args, directory) = (["-c", helper.command], helper.project.unwrap_or(home));
        let captured =
            self.processes.capture(session, "/bin/sh", &args, directory, env, HELPER_TIMEOUT);
        let captured = captured.await.map_err(|error| failed(&error.to_string()))?;
        let value = String::from_utf8_lossy(&captured.stdout).trim().to_owned();
        if !captured.success || value.is_empty() {
            let said = one_line(&String::from_utf8_lossy(&captured.stderr), 300);
            return Err(failed(if said.is_empty() {
                "it failed or printed nothing"
            } else {
                &said
            }));
        }
        // Gateways differ in which header they read.
        let key = Key::new(Some(value.clone()), Some(value)).map_err(|e| failed(&e.to_string()))?;
        let millis =
            env.get("CLAUDE_CODE_API_KEY_HELPER_TTL_MS").and_then(|ms| ms.parse::<u32>().ok());
        let lifetime = millis.map_or(HELPER_KEY_LIFETIME, |ms| Duration::from_millis(ms.into()));
        *slot = Some(HelperKey { key: key.clone(), expires: Instant::now() + lifetime });
        Ok(key)
    }

    fn saved_login(&self) -> Result<Option<Endpoint>, EngineError> {
        let Some(login) = Login::load(&self.home.credentials())? else { return Ok(None) };
        let key = Key::new(login.api_key, None)?;
        Ok(Some(Endpoint { base_url: BaseUrl::parse(&login.base_url)?, key }))
    }

    pub(crate) fn logins_model(&self, base_url: &BaseUrl) -> Option<String> {
        let login = Login::load(&self.home.credentials()).ok()??;
        login.model.filter(|_| login.base_url == base_url.as_str())
    }

    fn access_to(&self, endpoint: &Endpoint) -> ProviderAccess {
        let base_url = endpoint.base_url.clone();
        // A helper's key goes in both headers, and is still the same key.
        let mut values: Vec<_> = endpoint.key.values().collect();
        values.dedup();
        let key = match values.is_empty() {
            true => KeyRef::None,
            false => KeyRef::Key(self.fingerprint(&base_url, "key", &values.join(" "))),
        };
        ProviderAccess { base_url, key }
    }

    fn helper_fingerprint(&self, base_url: &BaseUrl, helper: &KeyHelper<'_>) -> String {
        self.fingerprint(base_url, "helper", &format!("{:?} {}", helper.project, helper.command))
    }

    fn fingerprint(&self, base_url: &BaseUrl, kind: &str, secret: &str) -> String {
        let parts = [&self.store.identity().salt, base_url.as_str(), kind, secret];
        content_hash(parts.join("\0").as_bytes()).to_string()
    }
}

impl ProviderAccess {
    /// It never had one, as opposed to having lost it.
    pub(crate) fn lacks_key(&self) -> bool {
        self.key == KeyRef::None && self.base_url.needs_key()
    }

    pub(crate) fn missing_key(&self) -> EngineError {
        let host = self.base_url.host();
        let message = match self.lacks_key() {
            true => "there is no API key: set ANTHROPIC_API_KEY or run `claudectl login`. \
                     For a local model server, set ANTHROPIC_BASE_URL instead"
                .to_owned(),
            false => format!(
                "the daemon no longer has this session's key for {host}, as keys from the \
                 environment are never stored; run `claudectl continue` or send a prompt from a \
                 shell that has it"
            ),
        };
        EngineError::new(ErrorCode::MissingKey, message)
    }
}

impl<'a> KeyHelper<'a> {
    fn of(settings: &'a Settings) -> Option<Self> {
        let placed = settings.all("apiKeyHelper").next_back()?;
        let is_projects = matches!(placed.setting.origin.layer, Layer::Project | Layer::Local);
        Some(Self {
            command: settings.text("apiKeyHelper")?,
            project: is_projects.then_some(&placed.root),
        })
    }
}

impl HelperKey {
    fn fresh(&self) -> Option<Key> {
        (self.expires > Instant::now()).then(|| self.key.clone())
    }
}

fn named_in(env: &SortedEnv) -> Result<(Option<BaseUrl>, Key), EngineError> {
    let in_variable = |error| EngineError::invalid(format!("ANTHROPIC_BASE_URL: {error}"));
    let base_url = env.base_url.as_deref().map(BaseUrl::parse).transpose().map_err(in_variable)?;
    Ok((base_url, Key::new(env.api_key.clone(), env.auth_token.clone())?))
}
