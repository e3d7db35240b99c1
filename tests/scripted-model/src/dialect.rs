//! The other APIs that the server has. A request in any of them is read into the form of the
//! Messages API, and a reply is played in it, so that the same scripts and questions serve all.

mod clouds;
mod encoder;
mod openai;
mod sigv4;

use serde_json::Value;

pub(crate) use self::encoder::Encoder;
pub use self::sigv4::AWS_SECRET;
use crate::{Options, Refusal, Request};

/// The path decides. Mantle's base URL ends in `/mantle`, and Foundry's in `/foundry`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Messages,
    Bedrock,
    Mantle,
    Vertex,
    Foundry,
    Chat,
    Responses,
}

impl Dialect {
    pub(crate) fn of(path: &str) -> Self {
        match path {
            "/mantle/v1/messages" => Self::Mantle,
            "/foundry/v1/messages" => Self::Foundry,
            "/v1/chat/completions" => Self::Chat,
            "/v1/responses" => Self::Responses,
            _ if path.ends_with("/invoke-with-response-stream") => Self::Bedrock,
            _ if path.ends_with(":streamRawPredict") => Self::Vertex,
            _ => Self::Messages,
        }
    }

    pub(crate) fn is_openai(self) -> bool {
        matches!(self, Self::Chat | Self::Responses)
    }

    /// The body as the Messages API would have it. OpenAI's reasoning is checked and left out.
    pub(crate) fn read(self, path: &str, body: Value) -> Result<Value, Refusal> {
        match self {
            Self::Messages | Self::Foundry => Ok(body),
            Self::Bedrock => clouds::from_bedrock(path, body),
            Self::Mantle => clouds::from_mantle(body),
            Self::Vertex => clouds::from_vertex(path, body),
            Self::Chat => openai::from_chat(&body),
            Self::Responses => openai::from_responses(&body),
        }
    }
}

/// The rules that a request breaks before its conversation is looked at.
pub(crate) fn check(request: &Request, options: &Options) -> Result<(), Refusal> {
    let dialect = request.dialect;
    let authorization = request.header("authorization").unwrap_or_default();
    let signed_for = match dialect {
        Dialect::Bedrock => Some("bedrock"),
        Dialect::Mantle => Some("bedrock-mantle"),
        _ => None,
    };
    match (signed_for.filter(|_| authorization.starts_with("AWS4")), &options.key) {
        (Some(service), _) => sigv4::check(request, service)?,
        (None, Some(key)) => {
            let api_key = request.header("x-api-key").filter(|_| dialect == Dialect::Foundry);
            let sent = api_key.or(authorization.strip_prefix("Bearer ")).unwrap_or_default();
            // A token service issues the key with a number after it.
            if sent.split('.').next() != Some(key) {
                return Err(Refusal::new(401, format!("Incorrect API key provided: {sent}")));
            }
        }
        (None, None) => {}
    }
    if let Some(refusal) = &request.unreadable {
        return Err(refusal.clone());
    }
    ensure!(request.header("transfer-encoding").is_none(), "Send Content-Length");
    ensure!(
        !matches!(dialect, Dialect::Mantle | Dialect::Foundry)
            || request.header("anthropic-version").is_some(),
        "anthropic-version: header is required"
    );
    ensure!(request.speed() == "standard", "speed: Extra inputs are not permitted");
    if dialect == Dialect::Chat && options.demands_reasoning {
        openai::check_reasoning_is_back(&request.sent())?;
    }
    Ok(())
}
