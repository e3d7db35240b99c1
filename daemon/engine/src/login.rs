//! What a client needs to guide a first run.

use clauded_model::{BaseUrl, Endpoint, ErrorKind, Key};
use clauded_proto::{AuthStatusResponse, AuthTestParams, AuthTestResponse, CreateParams};
use clauded_settings::OnBroken;

use crate::{Engine, EngineError};

impl Engine {
    /// For a session with these parameters. It contacts nobody, and runs no helper.
    pub async fn auth_status(
        &self,
        params: CreateParams,
    ) -> Result<AuthStatusResponse, EngineError> {
        let draft = self.draft(&"check".into(), params, OnBroken::Fail).await?;
        let admitted = self.admit_env(draft.env, None, &draft.permissions.settings)?;
        let base_url = admitted.stored.access.base_url.as_str().to_owned();
        Ok(AuthStatusResponse { ready: admitted.has_key, base_url })
    }

    pub async fn auth_test(&self, params: AuthTestParams) -> Result<AuthTestResponse, EngineError> {
        let endpoint = checked_endpoint(params.base_url.as_deref(), params.api_key)?;
        let error = match self.provider.probe(&endpoint, &params.env.unwrap_or_default()).await {
            Ok(models) => {
                return Ok(AuthTestResponse { problem: None, key_refused: false, models });
            }
            Err(error) => error,
        };
        let (host, key_refused) = (endpoint.base_url.host(), error.kind == ErrorKind::KeyRefused);
        let problem = match error.kind {
            _ if key_refused && endpoint.key.is_empty() => format!("{host} wants a key."),
            _ if key_refused => format!("{host} refused the key ({error}). Copy it again."),
            ErrorKind::Refused => format!(
                "{host} does not serve the Messages API ({error}). Check the address, or update the server."
            ),
            _ => {
                format!("{host} can't be used now: {error}. Check the address, and that it is up.")
            }
        };
        Ok(AuthTestResponse { problem: Some(problem), key_refused, models: Vec::new() })
    }
}

pub(crate) fn checked_endpoint(
    base_url: Option<&str>,
    api_key: Option<String>,
) -> Result<Endpoint, EngineError> {
    let base_url = base_url.map_or(Ok(BaseUrl::anthropic()), BaseUrl::parse)?;
    let api_key = api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    let key = Key::new(api_key, None)?;
    if key.is_empty() && base_url.needs_key() {
        return Err(EngineError::invalid(format!("{} needs a key", base_url.host())));
    }
    Ok(Endpoint { base_url, key })
}
