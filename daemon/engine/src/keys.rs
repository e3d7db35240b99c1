//! Keys and secret variables, which live only in memory, and the endpoint that a request gets.
//!
//! A key is known by a fingerprint that covers its endpoint, so it can't be found for any other.

mod admitting;
mod named;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clauded_model::{Api, BaseUrl, Endpoint, Key};
use clauded_proto::{Env, ErrorCode, Layer, PromptId, SessionId, one_line};
use clauded_settings::{Login, OWN_KEY_BYTES, Settings, SortedEnv, Sources};
use clauded_store::content_hash;
use dashmap::DashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

pub(crate) use self::admitting::{Admitted, with_settings};
use self::named::missing_named_key;
use crate::log::record::{KeyRef, ProviderAccess};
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

struct KeyHelper<'a> {
    command: &'a str,
    /// Only a project's own helper runs there. The user's must not reach its files by a relative path.
    project: Option<&'a Path>,
    /// Where the user wrote it.
    origin: &'static str,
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
            let base_url = base_url.unwrap_or_else(BaseUrl::anthropic);
            is_named.then(|| Endpoint::new(base_url, Api::Messages, key))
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

    fn fresh_helper_key(&self, fingerprint: &str) -> Option<Key> {
        let slot = Arc::clone(&*self.helper_keys.get(fingerprint)?);
        slot.try_lock().ok()?.as_ref()?.fresh()
    }
}

impl Engine {
    /// The model's endpoint with its key, or `None` if the daemon no longer has that key. It is an
    /// error if the session never had one.
    pub(crate) async fn endpoint(
        &self,
        session: &SessionId,
        access: &ProviderAccess,
        model: &str,
        env: &Env,
        settings: &Settings,
    ) -> Result<Option<Endpoint>, EngineError> {
        if let Some((provider, _)) = self.catalog.provider_of(model) {
            return self.named_endpoint(session, provider, access, env).await;
        }
        self.check_provider(access, model)?;
        if let Some(key) = self.ready_key(access) {
            return Ok(self.own_endpoint(access, key));
        }
        if access.lacks_key() {
            return Err(access.missing_key());
        }
        let helper = KeyHelper::of(settings).filter(|_| access.api.is_messages());
        let Some(command) = helper else { return Ok(None) };
        let helper = self.helper_fingerprint(&access.base_url, &command);
        if matches!(&access.key, KeyRef::Helper(wanted) if *wanted != helper) {
            return Ok(None);
        }
        let key = self.helper_key(session, helper, &command, env).await?;
        let fits = matches!(access.key, KeyRef::Helper(_))
            || self.key_ref(&access.base_url, &key) == access.key;
        Ok(self.own_endpoint(access, key).filter(|_| fits))
    }

    /// Like [`Engine::endpoint`], but it gives up where it would have to run a helper.
    pub(crate) fn ready_endpoint(&self, access: &ProviderAccess, model: &str) -> Option<Endpoint> {
        match self.catalog.provider_of(model) {
            Some((provider, _)) => self.ready_named(provider, access),
            None if self.check_provider(access, model).is_err() => None,
            None => self.own_endpoint(access, self.ready_key(access)?),
        }
    }

    /// Whether a request for the model could be made, if a helper or a cloud's chain works.
    pub(crate) fn has_key(
        &self,
        access: &ProviderAccess,
        model: &str,
        settings: &Settings,
    ) -> bool {
        match self.catalog.provider_of(model) {
            Some((it, _)) => it.key_command.is_some() || self.ready_named(it, access).is_some(),
            None => self.has_own_key(access, settings) && self.ready_headers(access).is_some(),
        }
    }

    pub(crate) fn check_key(
        &self,
        access: &ProviderAccess,
        model: &str,
        settings: &Settings,
    ) -> Result<(), EngineError> {
        match self.has_key(access, model, settings) {
            true => Ok(()),
            false => Err(self.missing_key(access, model)),
        }
    }

    /// Whether the daemon still has every key that the session has had.
    pub(crate) fn has_all_keys(&self, access: &ProviderAccess, settings: &Settings) -> bool {
        let mut named =
            self.catalog.providers().filter(|it| access.named_keys.contains_key(&it.name));
        (access.lacks_key() || self.has_key(access, "", settings))
            && named.all(|provider| self.ready_named(provider, access).is_some())
    }

    pub(crate) fn missing_key(&self, access: &ProviderAccess, model: &str) -> EngineError {
        match self.catalog.provider_of(model) {
            Some((provider, _)) => missing_named_key(provider, access),
            None => {
                self.check_provider(access, model).err().unwrap_or_else(|| access.missing_key())
            }
        }
    }

    /// After a refusal, the next request runs the helper again.
    pub(crate) fn forget_helper_key(&self, access: &ProviderAccess, model: &str) {
        let fingerprint = match (self.catalog.provider_of(model), &access.key) {
            (Some((provider, _)), _) => self.command_of(provider).map(|(it, _)| it),
            (None, KeyRef::Helper(fingerprint)) => Some(fingerprint.clone()),
            (None, _) => None,
        };
        if let Some(fingerprint) = fingerprint {
            self.keys.helper_keys.remove(&fingerprint);
        }
    }

    fn has_own_key(&self, access: &ProviderAccess, settings: &Settings) -> bool {
        let helper = KeyHelper::of(settings);
        let helper = helper.map(|command| self.helper_fingerprint(&access.base_url, &command));
        helper.map(KeyRef::Helper).as_ref() == Some(&access.key) || self.ready_key(access).is_some()
    }

    fn ready_key(&self, access: &ProviderAccess) -> Option<Key> {
        match &access.key {
            KeyRef::None => Some(Key::default()).filter(|_| !access.lacks_key()),
            KeyRef::Key(fingerprint) => {
                let brought = self.keys.keys.get(fingerprint).map(|key| key.clone());
                brought.or_else(|| {
                    let key_of = |it: Endpoint| (it.base_url == access.base_url).then_some(it.key);
                    let own = self.keys.own.clone().and_then(key_of).into_iter();
                    let clouds = Key::of_cloud(&access.api, &self.keys.daemon_env);
                    // The login is read each time, so that logging out takes effect.
                    let login = std::iter::once_with(|| key_of(self.saved_login().ok()??));
                    let mut known = own.chain(clouds).chain(login.flatten());
                    known.find(|key| self.key_ref(&access.base_url, key) == access.key)
                })
            }
            KeyRef::Helper(fingerprint) => self.keys.fresh_helper_key(fingerprint),
        }
    }

    fn own_endpoint(&self, access: &ProviderAccess, key: Key) -> Option<Endpoint> {
        Some(Endpoint {
            base_url: access.base_url.clone(),
            api: access.api.clone(),
            key: Key { headers: self.ready_headers(access)?, ..key },
            chain: access.chain.clone(),
        })
    }

    /// Whether new sessions would still have a key for the model after a reboot.
    pub(crate) fn has_lasting_key(&self, access: &ProviderAccess, model: &str) -> bool {
        if let Some((provider, _)) = self.catalog.provider_of(model) {
            let is_own = |name| self.keys.lends_own && self.keys.daemon_env.contains_key(name);
            return provider.key_variable.as_ref().is_none_or(is_own);
        }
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
            let message = format!("the {} gave no key: {cause}", helper.origin);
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
        let api = Api::from(login.kind);
        Ok(Some(Endpoint::new(BaseUrl::for_api(&login.base_url, &api)?, api, key)))
    }

    pub(crate) fn logins_model(&self, base_url: &BaseUrl) -> Option<String> {
        let login = Login::load(&self.home.credentials()).ok()??;
        login.model.filter(|_| login.base_url == base_url.as_str())
    }

    pub(crate) fn access_to(&self, endpoint: &Endpoint) -> ProviderAccess {
        ProviderAccess {
            base_url: endpoint.base_url.clone(),
            api: endpoint.api.clone(),
            key: self.key_ref(&endpoint.base_url, &endpoint.key),
            chain: endpoint.chain.clone(),
            headers: None,
            pins: Default::default(),
            named_keys: Default::default(),
            providers: Vec::new(),
        }
    }

    fn key_ref(&self, base_url: &BaseUrl, key: &Key) -> KeyRef {
        // A helper's key goes in both headers, and is still the same key.
        let mut values: Vec<_> = key.values().collect();
        values.dedup();
        match values.is_empty() {
            true => KeyRef::None,
            false => KeyRef::Key(self.fingerprint(base_url, "key", &values.join(" "))),
        }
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

    fn missing_key(&self) -> EngineError {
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
            origin: "apiKeyHelper of the settings",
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
