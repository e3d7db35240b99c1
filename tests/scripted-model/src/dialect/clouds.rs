//! Requests to the clouds, which differ in where the model and the version go.

use serde_json::Value;

use crate::Refusal;
use crate::request::string;

pub(super) fn from_bedrock(path: &str, mut body: Value) -> Result<Value, Refusal> {
    let segments: Vec<_> = path.split('/').collect();
    let ["", "model", model, _] = segments[..] else {
        return Err(Refusal::new(404, "UnknownOperationException"));
    };
    take_version(&mut body, "bedrock-2023-05-31")?;
    ensure!(body.get("stream").is_none(), "stream: Extra inputs are not permitted");
    let id = model.replace("%2F", "/");
    ensure!(
        !id.starts_with("anthropic."),
        "Invocation of model ID {id} with on-demand throughput isn't supported."
    );
    let name = match id.split_once(".anthropic.").map(|(_, name)| name) {
        _ if id.contains(":application-inference-profile/") => "claude-sonnet-5-6",
        Some("claude-haiku-4-5-20251001-v1:0") => "claude-haiku-4-5",
        Some(name) if name != "claude-haiku-4-5" && crate::catalog::find(name).is_some() => name,
        _ => return Err(Refusal::invalid("The provided model identifier is invalid.")),
    };
    if let Some(fields) = body.as_object_mut() {
        fields.shift_remove("anthropic_beta");
    }
    (body["model"], body["stream"]) = (name.into(), true.into());
    Ok(body)
}

pub(super) fn from_mantle(mut body: Value) -> Result<Value, Refusal> {
    let name = string(&body["model"]).strip_prefix("anthropic.").map(str::to_owned);
    body["model"] = name.ok_or_else(|| Refusal::new(404, "The model does not exist"))?.into();
    Ok(body)
}

pub(super) fn from_vertex(path: &str, mut body: Value) -> Result<Value, Refusal> {
    let segments: Vec<_> = path.trim_end_matches(":streamRawPredict").split('/').collect();
    let ["", "v1", "projects", _, "locations", _, "publishers", "anthropic", "models", model] =
        segments[..]
    else {
        return Err(Refusal::new(404, "Not found"));
    };
    take_version(&mut body, "vertex-2023-10-16")?;
    body["model"] = model.replace('@', "-").into();
    Ok(body)
}

fn take_version(body: &mut Value, older: &str) -> Result<(), Refusal> {
    let version = body.as_object_mut().and_then(|fields| fields.shift_remove("anthropic_version"));
    ensure!(
        version.is_some_and(|it| it == older || it == "2026-10-21"),
        "anthropic_version: Field required, and must be valid"
    );
    ensure!(body.get("model").is_none(), "model: Extra inputs are not permitted");
    Ok(())
}
