//! The rules by which the real API refuses a request: here those for its headers and size.

mod history;
mod media;
mod references;
mod settings;

use std::collections::HashSet;

use serde_json::Value;

use crate::{Dialect, Options, Refusal, Request, catalog, dialect};

type Verdict = Result<(), Refusal>;

const VERSIONS: [&str; 2] = ["2023-06-01", "2026-10-21"];

/// `paused` holds the hash of each request whose reply stopped with `pause_turn`.
pub(crate) fn request(
    request: &Request,
    options: &Options,
    paused: &HashSet<blake3::Hash>,
) -> Verdict {
    match request.dialect {
        Dialect::Messages => envelope(request, options)?,
        _ => dialect::check(request, options)?,
    }
    ensure!(request.body.is_object(), "The request body is not a valid JSON object");
    ensure!(!request.model().is_empty(), "model: Field required");
    let model = catalog::find(request.model())
        .ok_or_else(|| Refusal::new(404, format!("model: {}", request.model())))?;
    let parts = request.parts();
    settings::check(request, &model)?;
    history::check(request, &parts, paused)?;
    references::check(request)?;
    media::check(&parts, &model)?;

    let tokens = request.estimated_tokens();
    let window = options.window_tokens.unwrap_or(model.window_tokens);
    // As vLLM has it, the reply must fit too.
    let output = request.body["max_tokens"].as_u64().unwrap_or(0);
    ensure!(
        !request.dialect.is_openai() || tokens + output <= window,
        "This model's maximum context length is {window} tokens. However, you requested {} tokens \
         ({tokens} in the messages, {output} in the completion).",
        tokens + output
    );
    ensure!(tokens <= window, "prompt is too long: {tokens} tokens > {window} maximum");
    Ok(())
}

fn envelope(request: &Request, options: &Options) -> Verdict {
    let Request { method, path, .. } = request;
    if method != "POST" || path.split('?').next() != Some("/v1/messages") {
        return Err(Refusal::new(404, format!("Not found: {method} {path}")));
    }
    if request.raw_body.len() > options.body_bytes {
        return Err(Refusal::new(413, "Request exceeds the maximum allowed number of bytes."));
    }
    match (&options.key, request.key()) {
        (Some(_), None) => return Err(Refusal::new(401, "x-api-key header is required")),
        (Some(key), Some(sent)) if key != sent => {
            return Err(Refusal::new(401, "invalid x-api-key"));
        }
        _ => {}
    }
    let version = request.header("anthropic-version").unwrap_or_default();
    ensure!(!version.is_empty(), "anthropic-version: header is required");
    ensure!(VERSIONS.contains(&version), "anthropic-version: {version:?} is not a valid version");
    ensure!(
        request.header("transfer-encoding").is_none(),
        "A chunked request body is not accepted; send Content-Length"
    );
    Ok(())
}

/// `known` is a list of names with spaces between them.
pub(crate) fn only_known_fields(object: &Value, path: &str, known: &str) -> Verdict {
    for name in object.as_object().into_iter().flat_map(|fields| fields.keys()) {
        let dot = if path.is_empty() { "" } else { "." };
        ensure!(
            known.split_whitespace().any(|known| known == name),
            "{path}{dot}{name}: Extra inputs are not permitted"
        );
    }
    Ok(())
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
