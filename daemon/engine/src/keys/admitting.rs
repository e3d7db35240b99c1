//! Takes in a client's environment, and chooses the endpoint and keys that go with it.

use std::collections::BTreeSet;

use clauded_model::{Api, BaseUrl, Endpoint, Key, Pins};
use clauded_proto::Env;
use clauded_settings::{Settings, SortedEnv, overlay, stacked};
use clauded_store::Blob;

use super::{KeyHelper, named_in};
use crate::log::record::{KeyRef, ProviderAccess, StoredEnv};
use crate::{Engine, EngineError};

const CUSTOM_HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";
/// A client that runs in a git hook has these, and they would point git at its repository.
const OTHER_REPOSITORY: [&str; 5] =
    ["GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"];

/// A client's environment, sorted, with the user's settings applied.
pub(crate) struct Admitted {
    pub(crate) stored: StoredEnv,
    pub(crate) plain: Blob,
    /// What `plain` holds.
    pub(crate) variables: Env,
    pub(crate) secrets: Env,
    /// The model that the variables name, or else the saved login for this endpoint.
    pub(crate) model: Option<String>,
}

impl Engine {
    /// `current` is what the session uses now: only an environment that names an endpoint moves it
    /// elsewhere.
    pub(crate) fn admit_env(
        &self,
        env: Env,
        current: Option<&ProviderAccess>,
        settings: &Settings,
    ) -> Result<Admitted, EngineError> {
        let telemetry = self.admit_telemetry(&env, settings);
        let whole = with_settings(env, settings);
        let mut env = SortedEnv::new(whole.clone())?;
        let login = self.saved_login()?;
        for key in login.iter().chain(&self.keys.own).flat_map(|known| known.key.values()) {
            env.withhold(key);
        }
        let named_keys = self.admit_named_keys(&whole, &mut env, current)?;
        let cloud = Endpoint::of_cloud(&whole)?;
        let is_named = cloud.is_some() || env.base_url.is_some();
        let mut access = match cloud {
            Some(cloud) => self.admit_cloud(cloud, &mut env, current),
            None => self.admit_plain(&env, current, settings, login)?,
        };
        access.named_keys = named_keys;
        let earlier = current.iter().flat_map(|it| it.providers.iter().cloned());
        let providers = self.catalog.providers().map(|it| it.name.clone()).chain(earlier);
        access.providers = BTreeSet::from_iter(providers).into_iter().collect();

        // Headers and pinned models belong to an endpoint, as its key does.
        let kept = current.filter(|it| it.base_url == access.base_url);
        if is_named || kept.is_none_or(|kept| kept.base_url.needs_key()) {
            let headers = whole.get(CUSTOM_HEADERS).map_or("", String::as_str);
            let headers = Key::parse_headers(headers)
                .map_err(|error| EngineError::invalid(format!("{CUSTOM_HEADERS}: {error}")))?;
            // Our own copies of a session's variables hold neither its key nor its headers.
            let is_clients = env.api_key.is_some() || env.auth_token.is_some();
            let kept = kept.filter(|_| !is_clients).and_then(|kept| kept.headers.clone());
            access.headers = self.keep_headers(&access.base_url, headers).or(kept);
            access.pins = Pins::of(&whole);
        } else if let Some(kept) = kept {
            (access.headers, access.pins) = (kept.headers.clone(), kept.pins.clone());
        }

        let named_model = env.plain.get("ANTHROPIC_MODEL").filter(|name| !name.is_empty()).cloned();
        let named_model = named_model.or_else(|| self.logins_model(&access.base_url));
        let plain = Blob::new(serde_json::to_vec(&env.plain)?);
        let secret_names = env.secret.keys().cloned().collect();
        Ok(Admitted {
            stored: StoredEnv {
                plain: plain.id().clone(),
                secret_names,
                access: access.into(),
                telemetry,
            },
            plain,
            variables: env.plain,
            secrets: env.secret,
            model: named_model,
        })
    }

    /// For git outside a session. Its hooks, filters and helpers get no more keys than a command.
    pub(crate) fn env_for_git(&self, whole: &Env) -> Result<Env, EngineError> {
        let mut env = SortedEnv::new(whole.clone())?;
        // A login or a cloud that is set up wrongly need not stop git.
        let (login, cloud) =
            (self.saved_login().unwrap_or(None), Endpoint::of_cloud(whole).unwrap_or(None));
        for known in login.iter().chain(&cloud).chain(&self.keys.own) {
            known.key.values().for_each(|key| env.withhold(key));
        }
        cloud.iter().flat_map(|it| it.key.variables.keys()).for_each(|name| env.remove(name));
        for name in self.catalog.providers().filter_map(|it| it.key_variable.as_ref()) {
            env.remove(name);
            let keys = [whole, &self.keys.daemon_env].map(|from| from.get(name));
            keys.into_iter().flatten().for_each(|key| env.withhold(key.trim()));
        }
        OTHER_REPOSITORY.into_iter().for_each(|name| env.remove(name));
        Ok(env.plain.into_iter().chain(env.secret).collect())
    }

    fn admit_cloud(
        &self,
        mut cloud: Endpoint,
        env: &mut SortedEnv,
        current: Option<&ProviderAccess>,
    ) -> ProviderAccess {
        cloud.key.variables.keys().for_each(|name| env.remove(name));
        cloud.key.values().for_each(|value| env.withhold(value));
        // They are stored, so no secret may be among them.
        if let Some(chain) = &mut cloud.chain {
            chain.retain(|name, _| env.plain.contains_key(name));
        }
        // Without the secret that it had, the session would go on as somebody else.
        let kept = current.filter(|it| {
            (&it.base_url, &it.api) == (&cloud.base_url, &cloud.api)
                && cloud.key.is_empty()
                && matches!(it.key, KeyRef::Key(_))
                && profile(it.chain.as_ref().unwrap_or(&env.plain)) == profile(&env.plain)
        });
        kept.cloned().unwrap_or_else(|| self.keep_key(cloud))
    }

    fn admit_plain(
        &self,
        env: &SortedEnv,
        current: Option<&ProviderAccess>,
        settings: &Settings,
        login: Option<Endpoint>,
    ) -> Result<ProviderAccess, EngineError> {
        let (named_url, key) = named_in(env)?;
        if let Some(cloud) = current.filter(|it| named_url.is_none() && it.api.is_cloud()) {
            return Ok(cloud.clone());
        }
        // A bare key is Anthropic's, and must neither take a private conversation there nor leave it.
        let is_private = named_url.is_none() && current.is_some_and(|it| !it.base_url.needs_key());
        if !key.is_empty() && !is_private {
            let base_url = named_url.unwrap_or_else(BaseUrl::anthropic);
            return Ok(self.keep_key(Endpoint::new(base_url, Api::Messages, key)));
        }
        let current = current.filter(|access| !access.lacks_key());
        let wanted = named_url.map(|url| (url, Api::Messages));
        let wanted = wanted.or_else(|| current.map(|it| (it.base_url.clone(), it.api.clone())));
        let kept = current.filter(|it| {
            wanted.as_ref().is_some_and(|(url, api)| (url, api) == (&it.base_url, &it.api))
        });
        Ok(match kept.filter(|it| it.key != KeyRef::None && self.has_own_key(it, settings)) {
            Some(kept) => kept.clone(),
            None => match (self.find_access(wanted, settings, login), kept) {
                // The session's key was lost, and going on without one would only be refused.
                (ProviderAccess { key: KeyRef::None, .. }, Some(kept)) => kept.clone(),
                (found, _) => found,
            },
        })
    }

    /// For an environment without a key. `wanted` is the endpoint, if that is already decided.
    fn find_access(
        &self,
        wanted: Option<(BaseUrl, Api)>,
        settings: &Settings,
        login: Option<Endpoint>,
    ) -> ProviderAccess {
        let (base_url, api) = wanted.clone().unwrap_or((BaseUrl::anthropic(), Api::Messages));
        let keyless = self.access_to(&Endpoint::new(base_url, api, Key::default()));
        if let Some(command) = KeyHelper::of(settings).filter(|_| keyless.api.is_messages()) {
            let key = KeyRef::Helper(self.helper_fingerprint(&keyless.base_url, &command));
            return ProviderAccess { key, ..keyless };
        }
        let own = self.keys.own.iter().filter(|_| self.keys.lends_own);
        let mut known = login.iter().chain(own);
        let found = known.find(|known| wanted.is_none() || known.base_url == keyless.base_url);
        found.map_or(keyless, |endpoint| self.access_to(endpoint))
    }

    pub(super) fn keep_key(&self, endpoint: Endpoint) -> ProviderAccess {
        let access = self.access_to(&endpoint);
        if let KeyRef::Key(fingerprint) = &access.key {
            self.keys.keys.insert(fingerprint.clone(), endpoint.key);
        }
        access
    }

    fn keep_headers(&self, base_url: &BaseUrl, headers: Vec<(String, String)>) -> Option<String> {
        (!headers.is_empty()).then(|| {
            let fingerprint = self.headers_fingerprint(base_url, &headers);
            self.keys.keys.insert(fingerprint.clone(), Key { headers, ..Key::default() });
            fingerprint
        })
    }

    /// Those that a client brought, or the daemon's own if they are the same.
    pub(super) fn ready_headers(&self, access: &ProviderAccess) -> Option<Vec<(String, String)>> {
        let Some(fingerprint) = &access.headers else { return Some(Vec::new()) };
        let brought = self.keys.keys.get(fingerprint).map(|key| key.headers.clone());
        brought.or_else(|| {
            let own = Key::parse_headers(self.keys.daemon_env.get(CUSTOM_HEADERS)?).ok()?;
            (self.headers_fingerprint(&access.base_url, &own) == *fingerprint).then_some(own)
        })
    }

    fn headers_fingerprint(&self, base_url: &BaseUrl, headers: &[(String, String)]) -> String {
        let lines: Vec<_> = headers.iter().map(|(name, value)| format!("{name}:{value}")).collect();
        self.fingerprint(base_url, "headers", &lines.join("\n"))
    }
}

pub(crate) fn with_settings(mut env: Env, settings: &Settings) -> Env {
    overlay(&mut env, stacked(&settings.env_layers()));
    env
}

/// What a user sets to be somebody else on purpose.
fn profile(env: &Env) -> [Option<&str>; 2] {
    ["AWS_PROFILE", "AZURE_CLIENT_ID"].map(|name| env.get(name).map(|value| value.trim()))
}
