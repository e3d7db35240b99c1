//! Sends a request until a whole reply comes back, or retrying can't help.

use std::time::Duration;

use clauded_proto::{RequestStatus, TimeMs};
use dashmap::DashMap;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Client, Response};
use sse_stream::SseByteStream;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};

use crate::assembler::Assembler;
use crate::error::{header, root_cause};
use crate::scheduler::{Lane, Scheduler};
use crate::{Endpoint, ErrorKind, ModelError, ModelReply, Progress, Proxy, Request};

pub(crate) const API_VERSION: &str = "2023-06-01";
const FAST_BETA: &str = "fast-mode-2026-02-01";
const TASK_BUDGET_BETA: &str = "task-budgets-2026-03-13";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Each holds a descriptor and its buffers, so a burst of requests must not leave all of them open.
const IDLE_CONNECTIONS: usize = 16;
/// Clients are told of a silence this long.
const NOTABLE_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_NETWORK_WAIT: Duration = Duration::from_secs(24 * 3600);
const DOUBLINGS: u32 = 5;
const OVERLOADS_BEFORE_FALLBACK: u32 = 3;
const ERROR_BODY_BYTES: usize = 16 << 10;
/// The longest reply that a model may write takes about a tenth of this.
const STREAM_BYTES: usize = 256 << 20;
const CLIENTS: usize = 16;
const EVENTS_AT_ONCE: usize = 256;

/// Shared by all sessions.
#[derive(Default)]
pub struct Provider {
    scheduler: Scheduler,
    /// By whether they can do TLS, and by their proxy.
    clients: DashMap<(bool, Option<Proxy>), Client>,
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
        proxy: Option<Proxy>,
        request: &Request,
        patience: Patience,
        progress: &mpsc::Sender<Progress>,
        hurry: &Notify,
    ) -> Result<ModelReply, ModelError> {
        let client = &self.client(endpoint.base_url.is_tls(), proxy)?;
        // Fast mode has a rate limit of its own.
        let speed = if request.tuning.is_fast { " fast" } else { "" };
        let lane = &self.scheduler.lane(endpoint, &format!("{}{speed}", request.model));
        Exchange { client, lane, endpoint, request, patience, progress, hurry }.complete().await
    }

    /// Root certificates take time and memory, so only the first `https` request loads them.
    /// For other requests of a session, which go through its proxy too. It follows no redirect.
    pub fn client_for(
        &self,
        origin: &crate::BaseUrl,
        env: &clauded_proto::Env,
    ) -> Result<Client, ModelError> {
        self.client(origin.is_tls(), Proxy::of(origin, env))
    }

    fn client(&self, tls: bool, proxy: Option<Proxy>) -> Result<Client, ModelError> {
        let key = (tls, proxy);
        if let Some(client) = self.clients.get(&key) {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .user_agent(concat!("clauded/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            // A redirect would carry the key to another host.
            .redirect(reqwest::redirect::Policy::none());
        let refused = |cause: String| ModelError::new(ErrorKind::Refused, cause);
        let builder = match &key.1 {
            Some(proxy) => builder.proxy(
                proxy.build().map_err(|_| refused("the proxy's address is not valid".into()))?,
            ),
            None if tls => builder.no_proxy(),
            None => builder.no_proxy().tls_certs_only([]),
        };
        let client = builder
            .build()
            .map_err(|error| refused(format!("could not set up TLS: {}", root_cause(&error))))?;
        if self.clients.len() >= CLIENTS {
            self.clients.clear();
        }
        Ok(self.clients.entry(key).or_insert(client).clone())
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
            if !std::mem::take(&mut is_hurried) {
                self.unless_hurried(self.lane.admit(self.patience.interactive)).await;
            }
            let mut error = match self.attempt().await {
                Ok(reply) => return Ok(reply),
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
            if !error.kind.may_pass()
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

    async fn attempt(&self) -> Result<ModelReply, ModelError> {
        let sent = RequestStatus::Sent { host: self.host() };
        self.report(sent.clone()).await;
        let (length, chunks) = self.request.body();
        let chunks = futures_util::stream::iter(chunks.map(Ok::<_, std::convert::Infallible>));
        let request = self
            .client
            .post(format!("{}/v1/messages", self.endpoint.base_url.as_str()))
            .headers(self.endpoint.key.headers())
            .header("anthropic-version", API_VERSION)
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, length)
            .body(reqwest::Body::wrap_stream(chunks));
        let options = &self.request.options;
        let mut betas: Vec<_> = options.betas.iter().map(String::as_str).collect();
        betas.extend(self.request.tuning.is_fast.then_some(FAST_BETA));
        betas.extend(options.task_budget.map(|_| TASK_BUDGET_BETA));
        let request = if betas.is_empty() {
            request
        } else {
            request.header("anthropic-beta", betas.join(","))
        };
        let request = match &self.request.traceparent {
            Some(traceparent) => request.header("traceparent", traceparent),
            None => request,
        };
        let response = self.unless_silent(request.send(), sent).await?;
        let response = response.map_err(|error| ModelError::from_transport(&error))?;
        self.lane.observe(response.headers());

        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let content_type = header(response.headers(), CONTENT_TYPE.as_str()).unwrap_or_default();
        if !content_type.contains("text/event-stream") {
            let cause = format!("it answered with {content_type:?} and not with an event stream");
            return Err(ModelError::new(ErrorKind::Refused, cause));
        }
        let request_id = header(response.headers(), "request-id").map(str::to_owned);
        self.read_reply(Assembler::new(&self.request.history, request_id), response).await
    }

    async fn read_reply(
        &self,
        mut assembler: Assembler<'_>,
        response: Response,
    ) -> Result<ModelReply, ModelError> {
        let bytes = bounded(response.bytes_stream());
        let mut bursts = SseByteStream::new(bytes).ready_chunks(EVENTS_AT_ONCE);
        let streaming = || RequestStatus::Streaming { drafting: None };
        while !assembler.is_complete()
            && let Some(burst) = self.unless_silent(bursts.next(), streaming()).await?
        {
            for event in burst {
                if assembler.is_complete() {
                    break;
                }
                let event = event.map_err(|error| {
                    ModelError::passing(format!("the reply broke off: {}", root_cause(&error)))
                })?;
                if let Some(data) = &event.data {
                    assembler.feed(event.event.as_deref(), data)?;
                }
            }
            for progress in assembler.take_progress() {
                let _ = self.progress.send(progress).await;
            }
        }
        // The connection goes back to the pool only once its body has been read to the end.
        tokio::spawn(timeout(NOTABLE_SILENCE, bursts.count()));
        assembler.finish()
    }

    async fn refusal(&self, mut response: Response) -> ModelError {
        let mut body = Vec::new();
        while body.len() < ERROR_BODY_BYTES
            && let Ok(Ok(Some(chunk))) = timeout(NOTABLE_SILENCE, response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        // Redacting first keeps a cut in the message from leaving a part of the key.
        let body = self.endpoint.key.redact(&String::from_utf8_lossy(&body));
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

fn bounded(
    chunks: impl Stream<Item = reqwest::Result<bytes::Bytes>>,
) -> impl Stream<Item = std::io::Result<bytes::Bytes>> {
    let mut total = 0;
    chunks.map_err(std::io::Error::other).map(move |chunk| {
        total += chunk.as_ref().map_or(0, bytes::Bytes::len);
        if total > STREAM_BYTES { Err(std::io::Error::other("it never ends")) } else { chunk }
    })
}

fn time_in(wait: Duration) -> TimeMs {
    jiff::Timestamp::now().as_millisecond() + wait.as_millis() as TimeMs
}
