//! What a client needs to guide a first run.

use clauded_model::{Api, BaseUrl, Endpoint, ErrorKind, Key};
use clauded_proto::{ApiKind, AuthStatusResponse, AuthTestParams, AuthTestResponse, CreateParams};
use clauded_settings::OnBroken;

use crate::{Engine, EngineError};

const MODELS: usize = 200;

impl Engine {
    /// For a session with these parameters. It contacts nobody, and runs no helper.
    pub async fn auth_status(
        &self,
        params: CreateParams,
    ) -> Result<AuthStatusResponse, EngineError> {
        let draft = self.draft(&"check".into(), params, OnBroken::Fail).await?;
        let settings = &draft.permissions.settings;
        let admitted = self.admit_env(draft.env, None, settings)?;
        let (access, model) =
            (&admitted.stored.access, self.first_model(draft.model, &admitted, settings));
        let base_url = self.place(access, &model).0.as_str().to_owned();
        Ok(AuthStatusResponse { ready: self.has_key(access, &model, settings), base_url })
    }

    pub async fn auth_test(&self, params: AuthTestParams) -> Result<AuthTestResponse, EngineError> {
        let AuthTestParams { api_key, base_url, env } = params;
        let as_kind = |kind| checked_endpoint(base_url.as_deref(), kind, api_key.clone());
        let (env, mut kind) = (env.unwrap_or_default(), ApiKind::Messages);
        let mut endpoint = as_kind(kind)?;
        let mut probed = self.provider.probe(&endpoint, &env).await;
        // A server that reads only `Authorization` refuses the key before it looks at the path.
        let is_other_api = |kind| {
            kind == ErrorKind::Refused || (kind == ErrorKind::KeyRefused && api_key.is_some())
        };
        if base_url.is_some() && probed.as_ref().is_err_and(|error| is_other_api(error.kind)) {
            let chat = as_kind(ApiKind::Chat)?;
            let answer = self.provider.probe(&chat, &env).await;
            if !answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Refused) {
                (kind, endpoint, probed) = (ApiKind::Chat, chat, answer);
            }
        }
        let Err(error) = probed else {
            // Not every gateway has a list.
            let listed = self.provider.list_models(&endpoint, &env, None).await.unwrap_or_default();
            let models = listed.into_iter().take(MODELS).map(|model| model.id).collect();
            return Ok(AuthTestResponse { problem: None, key_refused: false, models, kind });
        };
        let (host, key_refused) = (endpoint.base_url.host(), error.kind == ErrorKind::KeyRefused);
        let problem = match error.kind {
            _ if key_refused && endpoint.key.is_empty() => format!("{host} wants a key."),
            _ if key_refused => format!("{host} refused the key ({error}). Copy it again."),
            ErrorKind::Refused => format!(
                "{host} does not serve the Messages API or Chat Completions ({error}). Check the address, or update the server."
            ),
            _ => {
                format!("{host} can't be used now: {error}. Check the address, and that it is up.")
            }
        };
        Ok(AuthTestResponse { problem: Some(problem), key_refused, models: Vec::new(), kind })
    }
}

pub(crate) fn checked_endpoint(
    base_url: Option<&str>,
    kind: ApiKind,
    api_key: Option<String>,
) -> Result<Endpoint, EngineError> {
    let api = Api::from(kind);
    let base_url = match base_url {
        Some(url) => BaseUrl::for_api(url, &api)?,
        None if api.is_messages() => BaseUrl::anthropic(),
        None => return Err(EngineError::invalid(format!("{} needs a base URL", api.name()))),
    };
    let api_key = api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
    let key = Key::new(api_key, None)?;
    if key.is_empty() && base_url.needs_key() {
        return Err(EngineError::invalid(format!("{} needs a key", base_url.host())));
    }
    Ok(Endpoint::new(base_url, api, key))
}
