//! Asks an endpoint about itself without having a model run, so it is quick and costs nothing.

use std::time::Duration;

use clauded_proto::Env;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use crate::network::Network;
use crate::{Endpoint, ErrorKind, Listed, ModelError, Provider};

const TIMEOUT: Duration = Duration::from_secs(15);
const LOADING_TIMEOUT: Duration = Duration::from_secs(180);
const BODY_BYTES: usize = 8 << 20;
const MODELS: usize = 2000;
/// Where vLLM, OpenRouter, Groq, Mistral, Anthropic and llama.cpp put it.
const WINDOW_FIELDS: &[&str] = &[
    "/max_model_len",
    "/context_length",
    "/context_window",
    "/max_context_length",
    "/max_input_tokens",
    "/meta/n_ctx",
];
const OUTPUT_FIELDS: &[&str] =
    &["/top_provider/max_completion_tokens", "/max_completion_tokens", "/max_tokens"];

struct Asker<'a> {
    client: Client,
    endpoint: &'a Endpoint,
}

impl Provider {
    /// Succeeds if the endpoint serves its API and takes the key.
    pub async fn probe(&self, endpoint: &Endpoint, env: &Env) -> Result<(), ModelError> {
        let asker = self.asker(endpoint, env)?;
        // A server that has the API refuses an empty request as invalid.
        let url = endpoint.api.url(&endpoint.base_url, "");
        let (status, _) = asker.fetch(asker.post(&url, json!({})), TIMEOUT).await?;
        match status.as_u16() {
            // llama.cpp reports some invalid requests as its own fault.
            400 | 422 | 429 | 500 => Ok(()),
            _ => Err(refusal(status)),
        }
    }

    /// The models that it lists. It takes more trouble to learn the window of the `wanted` one.
    pub async fn list_models(
        &self,
        endpoint: &Endpoint,
        env: &Env,
        wanted: Option<&str>,
    ) -> Result<Vec<Listed>, ModelError> {
        let (asker, base) = (self.asker(endpoint, env)?, endpoint.base_url.as_str());
        let root = base.trim_end_matches("/v1");
        let version = if endpoint.api.is_openai() { "" } else { "/v1" };
        let list = asker.get(&format!("{base}{version}/models")).await?;
        let entries = list["data"].as_array().or(list.as_array()).map_or(&[][..], Vec::as_slice);
        let mut models: Vec<_> = entries.iter().take(MODELS).filter_map(listed).collect();
        let is_by = |owner: &str| entries.iter().any(|entry| entry["owned_by"] == owner);
        if is_by("llamacpp")
            && let [model] = &mut models[..]
        {
            // It serves its one model under any name, and knows best what one request may hold.
            let props = asker.get(&format!("{root}/props")).await.unwrap_or_default();
            let window = props["default_generation_settings"]["n_ctx"].as_u64();
            model.window = window.filter(|tokens| *tokens > 0).or(model.window);
            let other = wanted.filter(|name| *name != model.id);
            let alias = other.map(|name| Listed { id: name.to_owned(), ..model.clone() });
            models.extend(alias);
        } else if is_by("library") {
            asker.add_ollamas_windows(root, &mut models, wanted).await;
        }
        Ok(models)
    }

    fn asker<'a>(&self, endpoint: &'a Endpoint, env: &Env) -> Result<Asker<'a>, ModelError> {
        Ok(Asker {
            client: self.clients.get(Network::to_model(&endpoint.base_url, env))?,
            endpoint,
        })
    }
}

impl Asker<'_> {
    /// Ollama cuts a prompt to the window that it has loaded a model with, and says nothing. That
    /// window is known only once the model is loaded, which the next request would do anyway.
    async fn add_ollamas_windows(
        &self,
        root: &str,
        models: &mut Vec<Listed>,
        wanted: Option<&str>,
    ) {
        if let Some(model) = wanted {
            let load = self.post(&format!("{root}/api/generate"), json!({ "model": model }));
            let _ = self.fetch(load, LOADING_TIMEOUT).await;
        }
        let running = self.get(&format!("{root}/api/ps")).await.unwrap_or_default();
        for loaded in running["models"].as_array().into_iter().flatten() {
            let Some(model) = models.iter_mut().find(|model| loaded["name"] == *model.id) else {
                continue;
            };
            model.window = loaded["context_length"].as_u64().filter(|tokens| *tokens > 0);
            let short = wanted.filter(|name| model.id.strip_suffix(":latest") == Some(name));
            let alias = short.map(|name| Listed { id: name.to_owned(), ..model.clone() });
            models.extend(alias);
        }
    }

    fn post(&self, url: &str, body: Value) -> RequestBuilder {
        self.client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string())
    }

    async fn get(&self, url: &str) -> Result<Value, ModelError> {
        let (status, body) = self.fetch(self.client.get(url), TIMEOUT).await?;
        if status.is_success() { Ok(body) } else { Err(refusal(status)) }
    }

    async fn fetch(
        &self,
        request: RequestBuilder,
        timeout: Duration,
    ) -> Result<(StatusCode, Value), ModelError> {
        let sent = request.headers(self.endpoint.headers()).timeout(timeout).send().await;
        let mut response = sent.map_err(|error| ModelError::from_transport(&error))?;
        let mut body = Vec::new();
        while body.len() < BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
    }
}

fn refusal(status: StatusCode) -> ModelError {
    let kind = match status.as_u16() {
        401 | 403 => ErrorKind::KeyRefused,
        502.. => ErrorKind::Passing,
        _ => ErrorKind::Refused,
    };
    ModelError::new(kind, format!("HTTP {status}"))
}

fn listed(entry: &Value) -> Option<Listed> {
    let first = |fields: &[&str]| {
        fields.iter().filter_map(|field| entry.pointer(field)?.as_u64()).find(|count| *count > 0)
    };
    // OpenRouter gives dollars for one token, as text, and -1 where that depends.
    let price = |field: &str| {
        let usd = entry["pricing"][field].as_str()?.parse::<f64>().ok()?;
        (0.0..1.0).contains(&usd).then(|| (usd * 1e12).round() / 1e6)
    };
    Some(Listed {
        id: entry["id"].as_str()?.to_owned(),
        window: first(WINDOW_FIELDS),
        max_output: first(OUTPUT_FIELDS).and_then(|tokens| tokens.try_into().ok()),
        price: price("prompt").zip(price("completion")),
        cache_read_price: price("input_cache_read"),
    })
}
