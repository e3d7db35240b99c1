//! Finding out whether there is a model to talk to, before a session needs one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::{params, responses};
use crate::{Env, ModelChoice};

/// An API that a server other than a cloud may have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApiKind {
    /// Anthropic's.
    #[default]
    Messages,
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
}

params! {
    pub struct AuthTestParams {
        pub api_key: Option<String>,
        /// The only address that is contacted. Anthropic's, by default.
        pub base_url: Option<String>,
        /// For its proxy variables.
        pub env: Option<Env>,
    }
}

responses! {
    pub struct AuthStatusResponse {
        /// Whether the session would have a key, or an endpoint that needs none.
        pub ready: bool,
        pub base_url: String,
    }

    pub struct AuthTestResponse {
        /// The cause and the way out. Null if the endpoint can be used.
        pub problem: Option<String>,
        /// The problem is that it wants a key, or another one.
        pub key_refused: bool,
        /// Those that it lists, 200 at most.
        pub models: Vec<String>,
        /// The API that it was found to have. Messages is tried first, then Chat Completions.
        pub kind: ApiKind,
    }

    pub struct ModelListResponse {
        /// The id of the session's model.
        pub current: String,
        /// The session's own endpoint first, and then those that config.toml names.
        pub providers: Vec<ProviderInfo>,
    }

    pub struct ProviderInfo {
        /// Null for the session's own endpoint.
        pub name: Option<String>,
        /// Such as `Bedrock` or `Chat Completions`.
        pub api: String,
        pub url: String,
        pub models: Vec<ModelChoice>,
        /// Why it can't be used, or could not be asked for its models.
        pub problem: Option<String>,
    }
}
