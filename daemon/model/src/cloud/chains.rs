//! Each cloud's own chain of places where credentials may be.

use clauded_proto::Env;
use futures_util::FutureExt;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, ProvideCredential, Result};
use {reqsign_aws_v4 as aws, reqsign_azure_storage as azure, reqsign_google as google};

use super::Credential;
use super::host::local_context;
use crate::Api;

const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const AZURE_SCOPE: &str = "https://ai.azure.com/.default";
/// A profile that leaves its credentials to the machine still has one of these.
const AWS_PROFILE_KEYS: [&str; 3] = ["output", "region", "role_arn"];

type Found = Option<(Credential, Option<Timestamp>)>;

/// With the time at which it expires.
pub(super) async fn find(api: &Api, context: &Context) -> Result<Found> {
    match api {
        Api::Bedrock { .. } | Api::Mantle { .. } => from_aws(context).await,
        Api::Vertex { .. } => from_google(context).await,
        Api::Foundry => from_azure(context).await,
        Api::Messages | Api::Chat | Api::Responses => Ok(None),
    }
}

/// From the profile in `~/.aws/config`.
pub(super) fn profiles_region(env: &Env) -> Option<String> {
    aws::SharedConfig::new().resolve_region(&local_context(env)).now_or_never()?.ok()?
}

async fn from_aws(context: &Context) -> Result<Found> {
    let profile = aws::SharedConfig::new().load(context).await?;
    let is_missing = !matches!(profile.name(), "" | "default")
        && AWS_PROFILE_KEYS.iter().all(|key| profile.get(key).is_none());
    let mut chain = aws::DefaultCredentialProvider::builder();
    // The chain would go on to the machine's identity when the one that was named fails.
    if is_missing || profile.get("credential_process").is_some() {
        chain = chain.no_ecs().no_imds();
    }
    let found = chain.build().provide_credential(context).await?;
    Ok(found.map(|keys| (Credential::Aws(keys.clone()), keys.expires_in)))
}

/// Not the crate's default chain, which goes on to another identity when a named file is broken.
async fn from_google(context: &Context) -> Result<Found> {
    let named = google::EnvCredentialProvider::new().with_scope(GOOGLE_SCOPE);
    let mut found = named.provide_credential(context).await?;
    if found.is_none() {
        let saved = google::WellKnownCredentialProvider::new().with_scope(GOOGLE_SCOPE);
        found = saved.provide_credential(context).await?;
    }
    if found.is_none() {
        let machines = google::VmMetadataCredentialProvider::new().with_scope(GOOGLE_SCOPE);
        found = machines.provide_credential(context).await.ok().flatten();
    }
    if let Some(account) = found.as_ref().and_then(google::Credential::service_account).cloned() {
        let mut exchange = google::ServiceAccountTokenCredentialProvider::new(account.clone());
        if let Some(uri) = account.token_uri() {
            exchange = exchange.with_token_uri(uri)?;
        }
        found = exchange.with_scope(GOOGLE_SCOPE).provide_credential(context).await?;
    }
    Ok(found.and_then(|found| {
        let (token, quota_project) = (found.token()?, found.quota_project_id().map(str::to_owned));
        let bearer = Credential::Bearer { token: token.access_token().to_owned(), quota_project };
        Some((bearer, token.expires_at()))
    }))
}

async fn from_azure(context: &Context) -> Result<Found> {
    // What the variables name comes first, and its failure is final.
    let secret = azure::ClientSecretCredentialProvider::new().with_scope(AZURE_SCOPE);
    let mut found = secret.provide_credential(context).await?;
    if found.is_none() {
        let certificate = azure::ClientCertificateCredentialProvider::new().with_scope(AZURE_SCOPE);
        found = certificate.provide_credential(context).await?;
    }
    if found.is_none() {
        // The link that reads variables is for storage accounts.
        let rest = azure::DefaultCredentialProvider::builder().no_env().with_scope(AZURE_SCOPE)?;
        found = rest.build().provide_credential(context).await?;
    }
    Ok(match found {
        Some(azure::Credential::BearerToken { token, expires_in }) => {
            Some((Credential::Bearer { token, quota_project: None }, expires_in))
        }
        _ => None,
    })
}
