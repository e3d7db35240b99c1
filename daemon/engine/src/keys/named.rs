//! The keys of the providers that `config.toml` names. Each is found only for its own address.

use std::collections::BTreeMap;

use clauded_model::{Endpoint, Key, NamedProvider};
use clauded_proto::{Env, ErrorCode, SessionId};
use clauded_settings::SortedEnv;

use super::KeyHelper;
use crate::log::record::{KeyRef, ProviderAccess};
use crate::{Engine, EngineError};

impl Engine {
    /// Takes the keys out of the environment, and returns their fingerprints by provider.
    pub(super) fn admit_named_keys(
        &self,
        whole: &Env,
        env: &mut SortedEnv,
        current: Option<&ProviderAccess>,
    ) -> Result<BTreeMap<String, String>, EngineError> {
        let mut fingerprints = BTreeMap::new();
        for provider in self.catalog.providers() {
            let Some(variable) = &provider.key_variable else { continue };
            let brought = key_in(provider, whole)
                .map_err(|error| EngineError::invalid(format!("{variable}: {error}")))?;
            let own = key_in(provider, &self.keys.daemon_env).ok().flatten();
            env.remove(variable);
            brought.iter().chain(&own).flat_map(Key::values).for_each(|key| env.withhold(key));
            let keep = |key| match self.keep_key(endpoint_of(provider, key)).key {
                KeyRef::Key(fingerprint) => Some(fingerprint),
                _ => None,
            };
            let kept = || current?.named_keys.get(&provider.name).cloned();
            let lent = || own.filter(|_| self.keys.lends_own).and_then(keep);
            let fingerprint = brought.and_then(keep).or_else(kept).or_else(lent);
            fingerprints.extend(fingerprint.map(|it| (provider.name.clone(), it)));
        }
        Ok(fingerprints)
    }

    pub(super) async fn named_endpoint(
        &self,
        session: &SessionId,
        provider: &NamedProvider,
        access: &ProviderAccess,
        env: &Env,
    ) -> Result<Option<Endpoint>, EngineError> {
        if let Some(endpoint) = self.ready_named(provider, access) {
            return Ok(Some(endpoint));
        }
        match self.command_of(provider) {
            Some((fingerprint, helper)) => {
                let key = self.helper_key(session, fingerprint, &helper, env).await?;
                Ok(Some(endpoint_of(provider, key)))
            }
            None if access.named_keys.contains_key(&provider.name) => Ok(None),
            None => Err(missing_named_key(provider, access)),
        }
    }

    pub(super) fn ready_named(
        &self,
        provider: &NamedProvider,
        access: &ProviderAccess,
    ) -> Option<Endpoint> {
        if let Some((fingerprint, _)) = self.command_of(provider) {
            return Some(endpoint_of(provider, self.keys.fresh_helper_key(&fingerprint)?));
        }
        if provider.key_variable.is_none() {
            return Some(endpoint_of(provider, Key::default()));
        }
        let fingerprint = access.named_keys.get(&provider.name)?;
        let brought = self.keys.keys.get(fingerprint).map(|key| key.clone());
        let key = brought.or_else(|| key_in(provider, &self.keys.daemon_env).ok()?)?;
        // The config may have given the name another address since.
        let fits = self.key_ref(&provider.base_url, &key) == KeyRef::Key(fingerprint.clone());
        fits.then(|| endpoint_of(provider, key))
    }

    pub(super) fn command_of<'a>(
        &self,
        provider: &'a NamedProvider,
    ) -> Option<(String, KeyHelper<'a>)> {
        let command = provider.key_command.as_deref()?;
        let helper = KeyHelper { command, project: None, origin: "key_command of the provider" };
        Some((self.helper_fingerprint(&provider.base_url, &helper), helper))
    }
}

pub(super) fn missing_named_key(provider: &NamedProvider, access: &ProviderAccess) -> EngineError {
    let (name, variable) = (&provider.name, provider.key_variable.as_deref().unwrap_or_default());
    let message = match access.named_keys.contains_key(name) {
        true => format!(
            "the daemon no longer has this session's key for {name}, as keys from the environment \
             are never stored; run `claudectl continue` or send a prompt from a shell that has \
             {variable}"
        ),
        false => format!("there is no key for the provider {name}: set {variable}"),
    };
    EngineError::new(ErrorCode::MissingKey, message)
}

fn key_in(provider: &NamedProvider, env: &Env) -> Result<Option<Key>, EngineError> {
    let value = provider.key_variable.as_ref().and_then(|name| env.get(name));
    let value = value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    // Gateways differ in which header they read.
    Ok(value.map(|value| Key::new(Some(value.clone()), Some(value))).transpose()?)
}

fn endpoint_of(provider: &NamedProvider, key: Key) -> Endpoint {
    let key = Key { headers: provider.headers.clone(), ..key };
    Endpoint::new(provider.base_url.clone(), provider.api.clone(), key)
}
