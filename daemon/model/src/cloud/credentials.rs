//! A cloud's credentials: fetched once for all sessions that would find the same, renewed before
//! they expire, and put on a request.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clauded_proto::Env;
use dashmap::DashMap;
use reqsign_aws_v4::{PercentEncodingMode, RequestSigner};
use reqsign_core::SignRequest;
use reqwest::header::{AUTHORIZATION, HOST, HeaderMap};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::chains;
use super::host::{Host, local_context};
use crate::endpoint::{redact, set_secret};
use crate::network::Clients;
use crate::{Api, Caller, Endpoint, ErrorKind, ModelError};

/// A credential is renewed this long before it expires, or halfway if its life is short.
const MARGIN: Duration = Duration::from_secs(300);
/// One that names no end is looked up again after this, as its file may have changed.
const UNDATED_LIFETIME: Duration = Duration::from_secs(300);
/// After a renewal failed, the old credential serves this long before the next try.
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);
const IDENTITIES: usize = 64;

#[derive(Clone)]
pub(crate) enum Credential {
    Aws(reqsign_aws_v4::Credential),
    Bearer { token: String, quota_project: Option<String> },
}

/// By the API's name, and all the variables that the chain reads.
#[derive(Default)]
pub(crate) struct Credentials(DashMap<(&'static str, Env), Arc<Mutex<Slot>>>);

#[derive(Default)]
struct Slot {
    held: Option<Held>,
    /// Those who waited for the look-up that failed share its error, and don't repeat it.
    failure: Option<(Instant, ModelError)>,
}

/// The times are the wall clock's, which goes on while a laptop sleeps.
struct Held {
    credential: Arc<Credential>,
    renew_at: SystemTime,
    expires_at: Option<SystemTime>,
}

impl Credentials {
    /// `None` if the endpoint has no chain. One that was `refused` is looked up anew.
    pub(crate) async fn get(
        &self,
        endpoint: &Endpoint,
        clients: &Arc<Clients>,
        caller: &Caller,
        refused: Option<&Arc<Credential>>,
    ) -> Result<Option<Arc<Credential>>, ModelError> {
        let Some(mut variables) = endpoint.chain.clone() else { return Ok(None) };
        variables.extend(endpoint.key.variables.clone());
        if self.0.len() > IDENTITIES {
            self.0.retain(|_, slot| Arc::strong_count(slot) > 1);
        }
        let slot =
            Arc::clone(&*self.0.entry((endpoint.api.name(), variables.clone())).or_default());
        let asked_at = Instant::now();
        let mut slot = slot.lock().await;
        let now = SystemTime::now();
        slot.held.take_if(|held| {
            refused.is_some_and(|refused| Arc::ptr_eq(refused, &held.credential))
                || held.expires_at.is_some_and(|end| end <= now)
        });
        if let Some(held) = slot.held.as_ref().filter(|held| now < held.renew_at) {
            return Ok(Some(Arc::clone(&held.credential)));
        }
        if let Some((_, error)) = slot.failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(error.clone());
        }
        let host = Host::new(Arc::clone(clients), caller.clone(), variables);
        match (Box::pin(look_up(endpoint, host)).await, &mut slot.held) {
            (Ok(held), kept) => Ok(Some(Arc::clone(&kept.insert(held).credential))),
            (Err(error), Some(held))
                if held.expires_at.is_some_and(|it| it > SystemTime::now()) =>
            {
                tracing::warn!("could not renew the credentials yet: {error}");
                held.renew_at = SystemTime::now() + RENEWAL_PAUSE;
                Ok(Some(Arc::clone(&held.credential)))
            }
            (Err(error), _) => Err(slot.failure.insert((Instant::now(), error)).1.clone()),
        }
    }
}

impl Credential {
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.secrets().eq(other.secrets())
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        redact(self.secrets(), text)
    }

    /// The headers that prove it. Only a signature needs the hash of the body.
    pub(crate) async fn headers(
        &self,
        api: &Api,
        url: &str,
        body_hash: impl FnOnce() -> String,
    ) -> Result<HeaderMap, ModelError> {
        let keys = match self {
            Self::Aws(keys) => keys,
            Self::Bearer { token, quota_project } => {
                let mut headers = HeaderMap::new();
                set_secret(&mut headers, AUTHORIZATION.as_str(), &format!("Bearer {token}"));
                if let Some(project) = quota_project {
                    set_secret(&mut headers, "x-goog-user-project", project);
                }
                return Ok(headers);
            }
        };
        let signer = match api {
            Api::Bedrock { region, .. } => RequestSigner::new("bedrock", region),
            Api::Mantle { region } => RequestSigner::new("bedrock-mantle", region),
            _ => return Ok(HeaderMap::new()),
        };
        let unsigned = |cause: String| ModelError::refused(format!("could not sign it: {cause}"));
        // No other header is signed, since a proxy may change them.
        let request = http::Request::post(url).header("x-amz-content-sha256", body_hash()).body(());
        let (mut parts, ()) = request.map_err(|error| unsigned(error.to_string()))?.into_parts();
        let signer = signer.with_percent_encoding_mode(PercentEncodingMode::Double);
        let context = local_context(&Env::new());
        let signed = signer.sign_request(&context, &mut parts, Some(keys), None).await;
        signed.map_err(|error| unsigned(error.to_string()))?;
        parts.headers.remove(HOST);
        Ok(parts.headers)
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        let secrets = match self {
            Self::Aws(keys) => [Some(&keys.secret_access_key), keys.session_token.as_ref()],
            Self::Bearer { token, .. } => [Some(token), None],
        };
        secrets.into_iter().flatten().map(String::as_str)
    }
}

async fn look_up(endpoint: &Endpoint, host: Host) -> Result<Held, ModelError> {
    let found = chains::find(&endpoint.api, &host.context()).await;
    let (now, mut troubles) = (SystemTime::now(), host.troubles());
    match found {
        Ok(Some((credential, end))) => {
            let expires_at = end.map(|end| end.as_system_time());
            if let Ok(life) = expires_at.map(|end| end.duration_since(now)).transpose() {
                let wait = life.map_or(UNDATED_LIFETIME, |life| life - MARGIN.min(life / 2));
                return Ok(Held {
                    credential: credential.into(),
                    renew_at: now + wait,
                    expires_at,
                });
            }
            troubles.causes.push("those that were found have expired".into());
        }
        Ok(None) => {}
        Err(error) => troubles.causes.insert(0, error.to_string()),
    }
    let causes = match troubles.causes.is_empty() {
        true => "none were found".to_owned(),
        false => endpoint.key.redact(&troubles.causes.join("; ")),
    };
    let kind = if troubles.is_offline { ErrorKind::Unreachable } else { ErrorKind::KeyRefused };
    Err(ModelError::new(
        kind,
        format!("there are no credentials for {}: {causes}", endpoint.api.name()),
    ))
}
