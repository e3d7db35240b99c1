//! Sends a request until a whole reply comes back, or retrying can't help.

use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{Env, RequestStatus, TimeMs};
use futures_util::StreamExt;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};

use crate::assembler::Assembler;
use crate::cloud::{Credential, Credentials, sha256_hex};
use crate::error::header;
use crate::network::{Clients, Network};
use crate::openai::{ChatStream, ResponsesStream};
use crate::scheduler::{Lane, Scheduler};
use crate::{
    BaseUrl, Dialect, Endpoint, ErrorKind, ModelError, ModelReply, Progress, Request, RunCommand,
    framing,
};

const REQUEST_ID_HEADERS: [&str; 3] = ["request-id", "x-request-id", "x-amzn-requestid"];
/// Clients are told of a silence this long.
const NOTABLE_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_NETWORK_WAIT: Duration = Duration::from_secs(24 * 3600);
const DOUBLINGS: u32 = 5;
const OVERLOADS_BEFORE_FALLBACK: u32 = 3;
const ERROR_BODY_BYTES: usize = 16 << 10;
/// For a cloud's host that has never answered, and that a wrong region may have named.
const RETRIES_OF_UNKNOWN_HOST: u32 = 2;
const EVENTS_AT_ONCE: usize = 256;

/// Shared by all sessions.
#[derive(Default)]
pub struct Provider {
    scheduler: Scheduler,
    pub(crate) clients: Arc<Clients>,
    credentials: Credentials,
}

/// The session that a request is for.
#[derive(Clone)]
pub struct Caller {
    /// For its proxy and certificates.
    pub env: Arc<Env>,
    /// For a cloud's chain, which may ask a program for credentials.
    pub run: Arc<RunCommand>,
}

/// How hard to try.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    pub max_retries: u32,
    pub first_delay: Duration,
    pub stream_idle: Duration,
    /// Failures to connect don't use up retries.
    pub waits_for_network: bool,
    /// Gives up early on overload, since the caller has another model.
    pub has_fallback: bool,
    /// Someone is watching, so it goes first after a rate limit.
    pub interactive: bool,
}

struct Exchange<'a> {
    provider: &'a Provider,
    caller: &'a Caller,
    client: &'a Client,
    lane: &'a Lane,
    endpoint: &'a Endpoint,
    request: &'a Request,
    patience: Patience,
    progress: &'a mpsc::Sender<Progress>,
    hurry: &'a Notify,
}

impl Provider {
    /// Dropping the future abandons the request. `hurry` cuts a wait or a silence short.
    pub async fn complete(
        &self,
        endpoint: &Endpoint,
        caller: &Caller,
        request: &Request,
        patience: Patience,
        progress: &mpsc::Sender<Progress>,
        hurry: &Notify,
    ) -> Result<ModelReply, ModelError> {
        let client = &self.clients.get(Network::to_model(&endpoint.base_url, &caller.env))?;
        // Fast mode has a rate limit of its own.
        let speed = if request.tuning.is_fast { " fast" } else { "" };
        let lane = &self.scheduler.lane(endpoint, &format!("{}{speed}", request.model));
        let provider = self;
        Exchange { provider, caller, client, lane, endpoint, request, patience, progress, hurry }
            .complete()
            .await
    }

    /// For other requests of a session, which go through its proxy too. It follows no redirect.
    pub fn client_for(&self, origin: &BaseUrl, env: &Env) -> Result<Client, ModelError> {
        self.clients.get(Network::of(origin, env))
    }
}

impl Exchange<'_> {
    async fn complete(&self) -> Result<ModelReply, ModelError> {
        let began = Instant::now();
        let (mut failures, mut retries, mut overloads) = (0, 0, 0);
        let (mut caused_hold, mut is_hurried) = (false, false);
        loop {
            // If our own failure holds the lane, the status already says why we wait.
            if let Some(hold) = self.lane.hold().filter(|_| !caused_hold && !is_hurried) {
                let (host, until_ms) = (self.host(), time_in(hold.until - Instant::now()));
                self.report(RequestStatus::Throttled { host, cause: hold.cause, until_ms }).await;
            }
            let skips_queue = std::mem::take(&mut is_hurried)
                || self.unless_hurried(self.lane.admit(self.patience.interactive)).await.is_none();
            let skipped = self.lane.hold().filter(|_| skips_queue);
            let mut error = match self.attempt_with_credentials().await {
                Ok(reply) => {
                    // Else the user would have to hurry each step that follows, too.
                    skipped.inspect(|hold| self.lane.lift(hold));
                    return Ok(reply);
                }
                Err(error) => error,
            };
            error.message = self.endpoint.key.redact(&error.message);
            tracing::warn!(host = self.host(), kind = ?error.kind, "model request failed: {error}");

            failures += 1;
            overloads = if error.kind == ErrorKind::Overloaded { overloads + 1 } else { 0 };
            let waits_for_network = error.kind == ErrorKind::Unreachable
                && self.patience.waits_for_network
                && began.elapsed() < LONGEST_NETWORK_WAIT;
            retries += u32::from(!waits_for_network);
            // Any other fault may be this request's alone.
            let is_shared = matches!(error.kind, ErrorKind::RateLimited | ErrorKind::Overloaded);
            if let Some(wait) = error.retry_after.filter(|_| is_shared) {
                self.lane.hold_for(wait, &error.message);
            }
            let is_host_unknown = error.kind == ErrorKind::Unreachable
                && self.endpoint.api.is_cloud()
                && self.request.history.len() <= 1;
            if !error.kind.may_pass()
                || (is_host_unknown && failures > RETRIES_OF_UNKNOWN_HOST)
                || retries > self.patience.max_retries
                || (self.patience.has_fallback && overloads >= OVERLOADS_BEFORE_FALLBACK)
            {
                return Err(error);
            }

            let backoff = self.backoff(failures);
            // A wait of nothing would use the retries up in a moment.
            let named = error.retry_after.filter(|wait| !wait.is_zero());
            let delay = named.unwrap_or(backoff);
            let max_attempts = self.patience.max_retries.saturating_add(1);
            self.report(RequestStatus::Retrying {
                host: self.host(),
                cause: error.message,
                attempt: 1 + if waits_for_network { failures } else { retries },
                max_attempts: (!waits_for_network).then_some(max_attempts),
                retry_at_ms: time_in(delay),
            })
            .await;
            // A wait that the provider named is served in the lane, in turn with the others.
            caused_hold = named.is_some() && is_shared;
            if !caused_hold {
                is_hurried = self.unless_hurried(tokio::time::sleep(delay)).await.is_none();
            }
        }
    }

    fn backoff(&self, failures: u32) -> Duration {
        let full = self.patience.first_delay * (1 << DOUBLINGS.min(failures - 1));
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    /// Credentials that are refused may have been replaced since we fetched them.
    async fn attempt_with_credentials(&self) -> Result<ModelReply, ModelError> {
        self.report(RequestStatus::Sent { host: self.host() }).await;
        let (credentials, clients) = (&self.provider.credentials, &self.provider.clients);
        let first = credentials.get(self.endpoint, clients, self.caller, None).await?;
        match (self.attempt(first.as_deref()).await, first) {
            (Err(error), Some(first)) if error.kind == ErrorKind::KeyRefused => {
                match credentials.get(self.endpoint, clients, self.caller, Some(&first)).await? {
                    Some(fresh) if !fresh.is_same(&first) => self.attempt(Some(&fresh)).await,
                    _ => Err(error),
                }
            }
            (outcome, _) => outcome,
        }
    }

    async fn attempt(&self, credential: Option<&Credential>) -> Result<ModelReply, ModelError> {
        let url = self.endpoint.api.url(&self.endpoint.base_url, &self.request.model);
        let (length, chunks) = self.request.body();
        let chunks = futures_util::stream::iter(chunks.map(Ok::<_, std::convert::Infallible>));
        let request = self
            .client
            .post(&url)
            .headers(self.headers(&url, credential).await?)
            .header(CONTENT_LENGTH, length)
            .body(reqwest::Body::wrap_stream(chunks));
        let request = match &self.request.traceparent {
            Some(traceparent) => request.header("traceparent", traceparent),
            None => request,
        };
        let sent = RequestStatus::Sent { host: self.host() };
        let response = self.unless_silent(request.send(), sent).await?;
        let response = response.map_err(|error| ModelError::from_transport(&error))?;
        self.lane.observe(response.headers());

        if !response.status().is_success() {
            return Err(self.refusal(response, credential).await);
        }
        let request_id = REQUEST_ID_HEADERS.iter().find_map(|it| header(response.headers(), it));
        let assembler = Assembler::new(&self.request.history, request_id.map(str::to_owned));
        let reply = self.read_reply(assembler, framing::events(response)?).await;
        reply.map_err(|mut error| {
            error.message = credential.map(|it| it.redact(&error.message)).unwrap_or(error.message);
            error
        })
    }

    /// All of a request's headers, but for its length.
    async fn headers(
        &self,
        url: &str,
        credential: Option<&Credential>,
    ) -> Result<HeaderMap, ModelError> {
        let mut headers = self.endpoint.headers();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut betas = self.request.betas();
        if !betas.is_empty() && matches!(self.dialect(), Dialect::Messages | Dialect::Vertex) {
            betas.extend(header(&headers, "anthropic-beta"));
            if let Ok(betas) = HeaderValue::try_from(betas.join(",")) {
                headers.insert("anthropic-beta", betas);
            }
        }
        if let Some(credential) = credential {
            let body_hash = || sha256_hex(self.request.body().1);
            headers.extend(credential.headers(&self.endpoint.api, url, body_hash).await?);
        }
        Ok(headers)
    }

    async fn read_reply(
        &self,
        mut assembler: Assembler<'_>,
        events: framing::Events,
    ) -> Result<ModelReply, ModelError> {
        let mut bursts = events.ready_chunks(EVENTS_AT_ONCE);
        let (mut chat, mut responses) = (ChatStream::default(), ResponsesStream::default());
        let streaming = || RequestStatus::Streaming { drafting: None };
        while !assembler.is_complete()
            && let Some(burst) = self.unless_silent(bursts.next(), streaming()).await?
        {
            for event in burst {
                if assembler.is_complete() {
                    break;
                }
                let event = event?;
                let Some(data) = &event.data else { continue };
                match self.dialect() {
                    Dialect::Chat => chat.feed(&mut assembler, data)?,
                    Dialect::Responses => responses.feed(&mut assembler, data)?,
                    _ => assembler.feed(event.name.as_deref(), data)?,
                }
            }
            for progress in assembler.take_progress() {
                let _ = self.progress.send(progress).await;
            }
        }
        if self.dialect() == Dialect::Chat {
            chat.end(&mut assembler);
        }
        // The connection goes back to the pool only once its body has been read to the end.
        tokio::spawn(timeout(NOTABLE_SILENCE, bursts.count()));
        assembler.finish()
    }

    fn dialect(&self) -> Dialect {
        self.endpoint.api.dialect()
    }

    async fn refusal(&self, mut response: Response, credential: Option<&Credential>) -> ModelError {
        let mut body = Vec::new();
        while body.len() < ERROR_BODY_BYTES
            && let Ok(Ok(Some(chunk))) = timeout(NOTABLE_SILENCE, response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        // Redacting first keeps a cut in the message from leaving a part of the key.
        let body = self.endpoint.key.redact(&String::from_utf8_lossy(&body));
        let body = credential.map(|credential| credential.redact(&body)).unwrap_or(body);
        ModelError::from_response(response.status().as_u16(), response.headers(), &body)
    }

    /// Waits for the server, tells clients of a long silence, and gives up on a very long one.
    async fn unless_silent<T>(
        &self,
        future: impl Future<Output = T>,
        status_after: RequestStatus,
    ) -> Result<T, ModelError> {
        let (idle, mut future) = (self.patience.stream_idle, std::pin::pin!(future));
        let first_wait = idle.min(NOTABLE_SILENCE);
        if let Ok(value) = timeout(first_wait, &mut future).await {
            return Ok(value);
        }
        let since_ms = time_in(Duration::ZERO) - first_wait.as_millis() as TimeMs;
        self.report(RequestStatus::Silent { host: self.host(), since_ms }).await;
        let value = self.unless_hurried(timeout(idle - first_wait, future)).await;
        let value = value.ok_or_else(|| ModelError::passing("it was silent"))?;
        let value = value.map_err(|_| ModelError::passing(format!("nothing came for {idle:?}")))?;
        self.report(status_after).await;
        Ok(value)
    }

    async fn unless_hurried<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = future => Some(value),
            () = self.hurry.notified() => None,
        }
    }

    async fn report(&self, status: RequestStatus) {
        // A caller that stopped listening is about to drop us.
        let _ = self.progress.send(Progress::Status(status)).await;
    }

    fn host(&self) -> String {
        self.endpoint.base_url.host().to_owned()
    }
}

fn time_in(wait: Duration) -> TimeMs {
    jiff::Timestamp::now().as_millisecond() + wait.as_millis() as TimeMs
}
