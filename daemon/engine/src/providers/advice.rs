//! What to do about a failed request, where that depends on the provider.

use clauded_model::{Api, ErrorKind, ModelError, NamedProvider};

use crate::Engine;
use crate::log::record::{KeyRef, ProviderAccess};

impl Engine {
    /// `None` where the advice for the Messages API holds.
    pub(crate) fn advice(
        &self,
        access: &ProviderAccess,
        model: &str,
        error: &ModelError,
    ) -> Option<String> {
        if error.is_about_tool_support() {
            return Some(format!(
                "{model} can't call tools on this server. Choose a model that can, turn tool calls \
                 on in the server, or talk without them with --tools \"\""
            ));
        }
        match self.catalog.provider_of(model) {
            Some((provider, name)) => for_named(provider, name, error),
            None => for_own(access, &self.catalog.name_on(&access.api, model), error),
        }
    }
}

fn for_named(provider: &NamedProvider, model: &str, error: &ModelError) -> Option<String> {
    let table = format!("[providers.{}] in config.toml", provider.name);
    Some(match (error.kind, &provider.key_variable) {
        (ErrorKind::KeyRefused, Some(variable)) => format!("Check {variable}"),
        (ErrorKind::KeyRefused, None) => format!("Check key_variable or key_command of {table}"),
        (ErrorKind::Unreachable, _) => {
            format!("Check that the server is up, and the url of {table}")
        }
        _ if error.is_about_models_name() => format!(
            "Check that it has a model `{model}` (`claudectl models` lists them), and the kind and \
             url of {table}"
        ),
        (ErrorKind::Refused, _) => format!("Check the model's name, the account and {table}"),
        _ => return None,
    })
}

fn for_own(access: &ProviderAccess, model: &str, error: &ModelError) -> Option<String> {
    let has_secret = matches!(access.key, KeyRef::Key(_));
    let (credentials, place) = match &access.api {
        Api::Messages => return None,
        Api::Chat | Api::Responses => {
            ("Run `claudectl login` again", "the address of the saved login".to_owned())
        }
        Api::Bedrock { region, .. } | Api::Mantle { region } => (
            match (&access.chain, has_secret) {
                (None, _) => "Check AWS_BEARER_TOKEN_BEDROCK, or the gateway's token",
                (Some(_), true) => {
                    "Export fresh AWS keys that may invoke this model, or set AWS_PROFILE instead"
                }
                (Some(_), false) => {
                    "Run `aws sso login` or `aws configure`, or set AWS_PROFILE or \
                     AWS_BEARER_TOKEN_BEDROCK, for an identity that may invoke this model"
                }
            },
            format!("AWS_REGION ({region})"),
        ),
        Api::Vertex { project, region, .. } => (
            "Run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS, \
             for an identity that may use Vertex AI in this project",
            format!("CLOUD_ML_REGION ({region}) and ANTHROPIC_VERTEX_PROJECT_ID ({project})"),
        ),
        Api::Foundry => (
            "Check ANTHROPIC_FOUNDRY_API_KEY or the AZURE_* variables, or run `az login`",
            "ANTHROPIC_FOUNDRY_RESOURCE or ANTHROPIC_FOUNDRY_BASE_URL".to_owned(),
        ),
    };
    Some(match error.kind {
        ErrorKind::KeyRefused => credentials.to_owned(),
        ErrorKind::Unreachable => format!("Check the network and {place}"),
        _ if error.is_about_models_name() => format!(
            "Check {place}, and that `{model}` is enabled there. --model or \
             ANTHROPIC_DEFAULT_SONNET_MODEL names another"
        ),
        ErrorKind::Refused => format!("Check the model's name, the account and {place}"),
        _ => return None,
    })
}
