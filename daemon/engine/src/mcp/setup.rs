//! The servers that a client names for a session. They are stored, so their secrets must stay out.

use std::borrow::Cow;
use std::path::Path;

use clauded_proto::{Env, ErrorCode, McpSetup, SessionId, limits, one_line};
use clauded_settings::{looks_secret, parse_mcp_config};
use serde_json::Value;

use crate::locks::lock;
use crate::{Engine, EngineError};

/// Forks and agents copy a set-up, so its secrets are kept for no one session, but under this name.
const KEEPER: &str = "mcp";
const VARIABLE: &str = "MCP_CONFIG_SECRET_";
const KEPT: usize = 1024;

impl Engine {
    /// Each secret gives way to a variable that only the daemon's memory holds.
    pub(crate) fn checked_mcp(&self, mut setup: McpSetup) -> Result<McpSetup, EngineError> {
        check_size(&setup)?;
        for config in &mut setup.configs {
            if let Some(path) = config.as_str().map(Path::new).filter(|path| path.is_absolute()) {
                self.mcp.reader.check_file(path).map_err(EngineError::invalid)?;
                continue;
            }
            let servers = config.get("mcpServers").and_then(Value::as_object).ok_or_else(|| {
                EngineError::invalid(
                    "an MCP config is an object with `mcpServers`, or a file's absolute path",
                )
            })?;
            for (name, entry) in servers {
                parse_mcp_config(entry).map_err(|cause| {
                    EngineError::invalid(format!(
                        "the MCP server `{}`: {cause}",
                        one_line(name, 80)
                    ))
                })?;
            }
            self.keep_secrets("", config);
        }
        Ok(setup)
    }

    /// Adding the same servers again changes nothing.
    pub(crate) fn add_mcp_servers(
        &self,
        setup: &mut McpSetup,
        servers: serde_json::Map<String, Value>,
    ) -> Result<(), EngineError> {
        setup.configs.retain_mut(|config| {
            config.get_mut("mcpServers").and_then(Value::as_object_mut).is_none_or(|known| {
                known.retain(|name, _| !servers.contains_key(name));
                !known.is_empty()
            })
        });
        let configs = vec![serde_json::json!({ "mcpServers": servers })];
        setup
            .configs
            .extend(self.checked_mcp(McpSetup { configs, ..McpSetup::default() })?.configs);
        check_size(setup)
    }

    pub(super) fn with_kept_secrets<'a>(&self, setup: &McpSetup, env: &'a Env) -> Cow<'a, Env> {
        let mut env = Cow::Borrowed(env);
        let inline = setup.configs.iter().filter(|config| config.is_object());
        if let Some(kept) = self.keys.secrets(&KEEPER.into()) {
            for text in inline.map(Value::to_string) {
                let named = kept.iter().filter(|(name, _)| text.contains(*name));
                env.to_mut().extend(named.map(|(name, value)| (name.clone(), value.clone())));
            }
        }
        env
    }

    fn keep_secrets(&self, name: &str, value: &mut Value) {
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(k, v)| self.keep_secrets(k, v)),
            Value::Array(words) => {
                let mut flag = String::new();
                for word in words {
                    let next = word.as_str().filter(|it| it.starts_with('-')).map(str::to_owned);
                    self.keep_secrets(&flag, word);
                    flag = next.unwrap_or_default();
                }
            }
            Value::String(text) if !text.contains("${") && name != "headersHelper" => {
                let mut pairs = text.split(['?', '&']).filter_map(|pair| pair.split_once('='));
                if looks_secret(name, text) || pairs.any(|(name, value)| looks_secret(name, value))
                {
                    *text = format!("${{{}}}", self.keep_secret(text));
                }
            }
            _ => {}
        }
    }

    /// Returns its variable.
    fn keep_secret(&self, secret: &str) -> String {
        let _alone = lock(&self.mcp.keeping_secrets);
        let keeper = SessionId::from(KEEPER);
        let mut kept = self.keys.secrets(&keeper).as_deref().cloned().unwrap_or_default();
        if let Some((name, _)) = kept.iter().find(|(_, value)| *value == secret) {
            return name.clone();
        }
        if kept.len() >= KEPT {
            kept.pop_first();
        }
        // The oldest sorts first.
        let name = format!("{VARIABLE}{}_{:.8}", crate::now_ms(), uuid::Uuid::new_v4().to_string());
        kept.insert(name.clone(), secret.to_owned());
        self.keys.set_secrets(&keeper, kept);
        name
    }
}

/// Whether a restart has lost a secret that this text stood for.
pub(super) fn lacks_secret(warning: &str) -> bool {
    warning.contains(VARIABLE)
}

fn check_size(setup: &McpSetup) -> Result<(), EngineError> {
    if serde_json::to_vec(setup)?.len() > limits::SETTINGS_BYTES {
        let message = format!("mcp may take {} bytes; name a file", limits::SETTINGS_BYTES);
        return Err(EngineError::new(ErrorCode::LimitExceeded, message));
    }
    Ok(())
}
