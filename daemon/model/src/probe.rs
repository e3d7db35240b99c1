//! Tries an endpoint and its key without having a model run, so it is quick and costs nothing.

use std::time::Duration;

use clauded_proto::Env;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use crate::provider::API_VERSION;
use crate::{Endpoint, ErrorKind, ModelError, Provider};

const TIMEOUT: Duration = Duration::from_secs(15);
const BODY_BYTES: usize = 2 << 20;
const MODELS: usize = 200;

impl Provider {
    /// Returns the models that it lists, if it serves the Messages API and takes the key.
    pub async fn probe(&self, endpoint: &Endpoint, env: &Env) -> Result<Vec<String>, ModelError> {
        let (client, base_url) =
            (self.client_for(&endpoint.base_url, env)?, endpoint.base_url.as_str());
        // A server that has the API refuses an empty request as invalid.
        let empty =
            client.post(format!("{base_url}/v1/messages")).header(CONTENT_TYPE, "application/json");
        let (status, _) = fetch(empty.body("{}"), endpoint).await?;
        match status.as_u16() {
            401 | 403 => {
                return Err(ModelError::new(ErrorKind::KeyRefused, format!("HTTP {status}")));
            }
            // llama.cpp reports some invalid requests as its own fault.
            400 | 422 | 429 | 500 => {}
            502.. => return Err(ModelError::passing(format!("HTTP {status}"))),
            _ => return Err(ModelError::refused(format!("HTTP {status}"))),
        }
        // Not every gateway has a list.
        let listed = fetch(client.get(format!("{base_url}/v1/models")), endpoint).await;
        let list = listed.map(|(_, body)| body).unwrap_or_default();
        let ids =
            list["data"].as_array().into_iter().flatten().filter_map(|model| model["id"].as_str());
        Ok(ids.take(MODELS).map(str::to_owned).collect())
    }
}

async fn fetch(
    request: RequestBuilder,
    endpoint: &Endpoint,
) -> Result<(StatusCode, Value), ModelError> {
    let request = request.headers(endpoint.key.headers()).header("anthropic-version", API_VERSION);
    let sent = request.timeout(TIMEOUT).send().await;
    let mut response = sent.map_err(|error| ModelError::from_transport(&error))?;
    let mut body = Vec::new();
    while body.len() < BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
}
