//! Tokens: where they are kept, and how a connection gets them.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use clauded_proto::McpConfig;
use clauded_settings::write_private;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialRefreshGuard, CredentialStore, OAuthClientConfig,
    StoredCredentials,
};
use serde::{Deserialize, Serialize};

use super::{McpError, Server, http, root_cause};
use crate::paths::create_private_folder;

/// Servers in several projects share a refresh token, which may be good for one use.
static REFRESHING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// One private file for each address and client.
#[derive(Clone)]
pub(super) struct Vault(PathBuf);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) credentials: Option<StoredCredentials>,
    pub(super) client_secret: Option<String>,
    /// It may be all that says where the authorization server is.
    pub(super) challenge: Option<String>,
}

impl Vault {
    pub(super) fn new(folder: &Path, config: &McpConfig) -> Self {
        let client = config.oauth.as_ref().and_then(|oauth| oauth.client_id.as_ref());
        let hash = blake3::hash(serde_json::json!([config.url, client]).to_string().as_bytes());
        Self(folder.join(format!("{:.32}.json", hash.to_hex().as_str())))
    }

    pub(super) fn of(server: &Server) -> Self {
        Self::new(&server.shared.vault, &server.recipe().config)
    }

    /// A file that can't be read is no login, and the next one replaces it.
    pub(super) fn read(&self) -> Saved {
        serde_json::from_slice(&std::fs::read(&self.0).unwrap_or_default()).unwrap_or_default()
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Saved)) -> Result<(), McpError> {
        let mut saved = self.read();
        change(&mut saved);
        // If the folder can't be made, the write fails and names the file.
        let _ = self.0.parent().map(create_private_folder);
        write_private(&self.0, &serde_json::json!(saved).to_string())
            .map_err(|error| McpError::Failed(format!("has a login that can't be saved: {error}")))
    }

    pub(super) fn has_tokens(&self) -> bool {
        self.read().credentials.is_some_and(|saved| saved.token_response.is_some())
    }

    /// Returns whether there were tokens.
    pub(super) fn log_out(&self) -> Result<bool, McpError> {
        let had_tokens = self.has_tokens();
        if had_tokens {
            self.change(|saved| saved.credentials = None)?;
        }
        Ok(had_tokens)
    }

    fn keep(&self, credentials: Option<StoredCredentials>) -> Result<(), AuthError> {
        let changed = self.change(|saved| saved.credentials = credentials);
        changed.map_err(|error| AuthError::CredentialStoreError(error.to_string()))
    }
}

#[async_trait]
impl CredentialStore for Vault {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.keep(Some(credentials))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.keep(None)
    }

    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        Ok(Some(CredentialRefreshGuard::new(REFRESHING.lock().await)))
    }
}

/// It knows the server's authorization server, and keeps its tokens in memory.
pub(super) async fn discover(
    server: &Server,
    challenge: Option<&str>,
) -> Result<AuthorizationManager, McpError> {
    let recipe = server.recipe();
    let mut manager = AuthorizationManager::new(http::address(recipe)?).await.map_err(failed)?;
    if recipe.proxy.is_some() || recipe.env.contains_key(crate::authorities::VARIABLE) {
        manager.with_client(http::client(recipe)?).map_err(failed)?;
    }
    let found = manager.resolve_metadata_from_challenge(challenge).await.map_err(failed)?;
    manager.set_metadata(found.metadata);
    Ok(manager)
}

/// `None` if there is no login, or it was made with another authorization server.
pub(super) async fn restore(server: &Server) -> Result<Option<AuthorizationManager>, McpError> {
    let vault = Vault::of(server);
    let Saved { credentials, client_secret, challenge } = vault.read();
    let Some(credentials) = credentials.filter(|saved| saved.token_response.is_some()) else {
        return Ok(None);
    };
    let mut manager = discover(server, challenge.as_deref()).await?;
    manager.set_credential_store(vault);
    if !manager.initialize_from_store().await.map_err(failed)? {
        return Ok(None);
    }
    if let Some(secret) = client_secret {
        let client = OAuthClientConfig::new(credentials.client_id, http::address(server.recipe())?);
        manager.configure_client(client.with_client_secret(secret)).map_err(failed)?;
    }
    Ok(Some(manager))
}

pub(super) fn failed(error: AuthError) -> McpError {
    McpError::Failed(format!("could not be logged in to: {}", root_cause(&error)))
}
