//! The APIs that an endpoint may have: where a request goes in each, and in which dialect.

use std::collections::BTreeMap;
use std::fmt::Write;

use clauded_proto::ApiKind;
use serde::{Deserialize, Serialize};

use crate::BaseUrl;

/// It is stored with a session, and so holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    Messages,
    Bedrock {
        region: String,
        /// Of the inference profiles to use, such as `us` or `global`.
        geography: String,
    },
    Mantle {
        region: String,
    },
    Vertex {
        project: String,
        region: String,
        /// By what follows `VERTEX_REGION_CLAUDE_` in a variable's name.
        model_regions: BTreeMap<String, String>,
    },
    Foundry,
    Chat,
    Responses,
}

/// The form of a request's body and of its reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    #[default]
    Messages,
    /// Messages, with the model in the address and the version and betas in the body.
    Bedrock,
    /// Messages, with the model in the address and the version in the body.
    Vertex,
    Chat,
    Responses,
}

impl Api {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Messages | Self::Mantle { .. } | Self::Foundry => Dialect::Messages,
            Self::Bedrock { .. } => Dialect::Bedrock,
            Self::Vertex { .. } => Dialect::Vertex,
            Self::Chat => Dialect::Chat,
            Self::Responses => Dialect::Responses,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Messages => "Messages",
            Self::Bedrock { .. } => "Bedrock",
            Self::Mantle { .. } => "Bedrock Mantle",
            Self::Vertex { .. } => "Vertex",
            Self::Foundry => "Foundry",
            Self::Chat => "Chat Completions",
            Self::Responses => "Responses",
        }
    }

    /// Whose API it is, in the words of OpenTelemetry's conventions.
    pub fn vendor(&self) -> &'static str {
        match self {
            Self::Messages => "anthropic",
            Self::Bedrock { .. } | Self::Mantle { .. } => "aws.bedrock",
            Self::Vertex { .. } => "gcp.vertex_ai",
            Self::Foundry => "azure.ai.inference",
            Self::Chat | Self::Responses => "openai",
        }
    }

    /// `None` for a cloud.
    pub fn kind(&self) -> Option<ApiKind> {
        match self {
            Self::Messages => Some(ApiKind::Messages),
            Self::Chat => Some(ApiKind::Chat),
            Self::Responses => Some(ApiKind::Responses),
            Self::Bedrock { .. } | Self::Mantle { .. } | Self::Vertex { .. } | Self::Foundry => {
                None
            }
        }
    }

    pub fn is_messages(&self) -> bool {
        *self == Self::Messages
    }

    pub fn is_cloud(&self) -> bool {
        self.kind().is_none()
    }

    pub fn is_openai(&self) -> bool {
        matches!(self, Self::Chat | Self::Responses)
    }

    pub fn has_web_search(&self) -> bool {
        matches!(self, Self::Messages | Self::Vertex { .. } | Self::Foundry)
    }

    /// Where a request for this model is posted.
    pub(crate) fn url(&self, base_url: &BaseUrl, model: &str) -> String {
        let base = base_url.as_str();
        match self {
            Self::Messages | Self::Mantle { .. } | Self::Foundry => format!("{base}/v1/messages"),
            Self::Bedrock { .. } => {
                format!("{base}/model/{}/invoke-with-response-stream", segment(model, ":"))
            }
            Self::Vertex { project, region: usual, .. } => {
                let region = self.vertex_region(model).unwrap_or(usual);
                let base = if base == vertex_url(usual) { &vertex_url(region) } else { base };
                let (project, model) = (segment(project, ":"), segment(model, "@"));
                format!(
                    "{base}/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:streamRawPredict"
                )
            }
            Self::Chat => format!("{base}/chat/completions"),
            Self::Responses => format!("{base}/responses"),
        }
    }

    pub(crate) fn vertex_region(&self, model: &str) -> Option<&String> {
        let Self::Vertex { region, model_regions, .. } = self else { return None };
        let name = model.split('@').next().unwrap_or(model).trim_start_matches("claude-");
        let name = name.to_ascii_uppercase().replace('-', "_");
        let (family, version) = name.split_once('_').unwrap_or((&name, ""));
        // The variables have both orders: HAIKU_4_5, and 4_6_OPUS.
        let own = model_regions.get(&name).or(model_regions.get(&format!("{version}_{family}")));
        Some(own.unwrap_or(region))
    }
}

impl From<ApiKind> for Api {
    fn from(kind: ApiKind) -> Self {
        match kind {
            ApiKind::Messages => Self::Messages,
            ApiKind::Chat => Self::Chat,
            ApiKind::Responses => Self::Responses,
        }
    }
}

pub(crate) fn vertex_url(region: &str) -> String {
    match region {
        "global" => "https://aiplatform.googleapis.com/v1".into(),
        "us" | "eu" => format!("https://aiplatform.{region}.rep.googleapis.com/v1"),
        _ => format!("https://{region}-aiplatform.googleapis.com/v1"),
    }
}

/// One segment of a path, whatever the text holds. An ARN has slashes.
fn segment(text: &str, kept: &str) -> String {
    let mut segment = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || kept.contains(byte as char) {
            segment.push(byte as char);
        } else {
            let _ = write!(segment, "%{byte:02X}");
        }
    }
    segment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vertex_model_with_its_own_region_goes_to_that_regions_host() {
        let model_regions = [("HAIKU_4_5", "us-east5"), ("4_6_OPUS", "eu")];
        let api = Api::Vertex {
            project: "p".into(),
            region: "global".into(),
            model_regions: model_regions.map(|(model, it)| (model.into(), it.into())).into(),
        };
        let base_url = BaseUrl::for_api(&vertex_url("global"), &api).unwrap();
        for (model, host, region) in [
            ("claude-sonnet-5-6", "aiplatform", "global"),
            ("claude-haiku-4-5@20251001", "us-east5-aiplatform", "us-east5"),
            ("claude-opus-4-6", "aiplatform.eu.rep", "eu"),
        ] {
            let start = format!("https://{host}.googleapis.com/v1/projects/p/locations/{region}");
            let expected = format!("{start}/publishers/anthropic/models/{model}:streamRawPredict");
            assert_eq!(api.url(&base_url, model), expected);
        }
    }
}
