//! A connection that outlives its sockets.

use std::sync::Arc;
use std::time::Duration;

use clauded_proto::{
    ApiClient, CreateParams, EmptyResponse, ErrorCode, NoParams, SessionId, Topic,
};
use jsonrpsee::core::client::Subscription;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::link::Link;
use crate::methods::REPEATABLE;
use crate::target::Start;
use crate::{Error, Target};

/// The places in any method's parameters at which `env` holds the client's variables.
const ENV_HOLDERS: [&str; 4] = ["", "/newSession", "/place", "/subject/newSession"];
/// Covers a daemon that backs up and migrates a large database as it starts.
const DIAL_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_DELAY: Duration = Duration::from_millis(5);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_COSTLY_DELAY: Duration = Duration::from_secs(15);
const DELAY_AFTER_FAILED_START: Duration = Duration::from_secs(10);

/// A handle on a daemon. Clones share one socket, which closes with the last of them.
#[derive(Clone)]
pub struct Connection {
    status: watch::Receiver<Status>,
    patience: Option<Duration>,
    withholds_env: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// How long a call or a stream waits for a daemon that has gone. `None` waits for ever.
    pub patience: Option<Duration>,
    /// A daemon that stays silent for two to four of these is taken for gone.
    pub ping_interval: Duration,
    /// How long a daemon that is there may take over a call. It does not hold for those that have
    /// no natural limit, such as a backup, an import or a call of an MCP server's tool.
    pub call_timeout: Duration,
    /// Whether ssh may ask for a password on the terminal as the connection opens. It never may later.
    pub may_prompt: bool,
    /// A host is told so, and then holds it to what a command on its own machine may do.
    pub is_sessions_command: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ConnectionState {
    Connected,
    /// `cause` is why the last attempt failed, if it says more than that the daemon is away.
    Reconnecting {
        cause: Option<String>,
    },
    /// The local daemon was stopped on purpose. The connection heals once someone starts it.
    Stopped,
    /// The daemon no longer takes the token. The connection has given up.
    Refused {
        reason: String,
    },
}

#[derive(Clone)]
struct Status {
    state: ConnectionState,
    link: Option<Arc<Link>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outgoing<P> {
    Whole(P),
    Stripped(Value),
}

/// Delays that double up to a bound, spread so that clients don't return all at once.
struct Backoff(Duration);

impl Default for Options {
    fn default() -> Self {
        Self {
            patience: Some(Duration::from_secs(30)),
            ping_interval: Duration::from_secs(10),
            call_timeout: Duration::from_secs(120),
            may_prompt: true,
            is_sessions_command: crate::is_sessions_command(),
        }
    }
}

impl Connection {
    /// Connects, after starting a daemon if none runs and the target has a launcher.
    pub async fn open(target: Target, options: Options) -> Result<Self, Error> {
        let first_link = async {
            let mut backoff = Backoff(FIRST_DELAY);
            loop {
                match target.dial(Start::IfAbsent, options).await {
                    Err(Error::Lost) => backoff.wait().await,
                    result => break result,
                }
            }
        };
        let link = Arc::new(timeout(DIAL_TIMEOUT, first_link).await.map_err(|_| Error::NoAnswer)??);
        let (publisher, status) = watch::channel(Status::up(&link));
        let withholds_env = target.withholds_env();
        tokio::spawn(async move {
            tokio::select! {
                () = publisher.closed() => {}
                () = keep_connected(&target, options, link, &publisher) => {}
            }
        });
        Ok(Self { status, patience: options.patience, withholds_env })
    }

    pub fn state(&self) -> ConnectionState {
        self.status.borrow().state.clone()
    }

    /// Waits for a state that this handle has not reported yet. It is safe to cancel.
    pub async fn state_changed(&mut self) -> ConnectionState {
        if self.status.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.state()
    }

    /// A handle on the same socket whose calls and streams wait for as long as the daemon is away.
    pub fn without_deadline(&self) -> Self {
        Self { patience: None, ..self.clone() }
    }

    /// `session/create`, made safe to repeat by choosing the id here.
    pub async fn create_session(&self, mut params: CreateParams) -> Result<SessionId, Error> {
        let fresh_id = || uuid::Uuid::new_v4().to_string().into();
        let session_id = params.session_id.get_or_insert_with(fresh_id).clone();
        let mut may_exist = false;
        loop {
            match self.session_create(params.clone()).await {
                Ok(created) => return Ok(created.session_id),
                Err(Error::Lost) if !may_exist => may_exist = true,
                Err(error) if may_exist && error.code() == Some(ErrorCode::Conflict) => {
                    return Ok(session_id);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `daemon/stop`, whatever protocol the daemon speaks: it is the way out of a mismatch.
    pub async fn stop_daemon(self) -> Result<(), Error> {
        let Some(link) = self.status.borrow().link.clone() else { return Ok(()) };
        match link.request::<EmptyResponse>("daemon/stop", &NoParams {}).await {
            Err(error) if error.code() == Some(ErrorCode::Unavailable) => Ok(()),
            Ok(_) | Err(Error::Lost) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// `daemon/restart`, whatever protocol the daemon speaks. It returns once the old daemon has
    /// hung up, so the next connection reaches its successor.
    pub async fn restart_daemon(self) -> Result<(), Error> {
        let link = self.open_link(self.patience).await?;
        // Dropping the handle keeps it from reconnecting meanwhile.
        drop(self);
        match link.request::<EmptyResponse>("daemon/restart", &NoParams {}).await {
            Ok(_) | Err(Error::Lost) => {}
            Err(error) => return Err(error),
        }
        timeout(DIAL_TIMEOUT, link.closed()).await.map_err(|_| Error::NoAnswer)
    }

    pub(crate) async fn subscribe<N: DeserializeOwned>(
        &self,
        topic: Topic,
        params: &(impl Serialize + Sync),
    ) -> Result<Subscription<N>, Error> {
        self.send(true, |link| async move { link.checked(link.subscribe(topic, params)).await })
            .await
    }

    async fn send<T, F: Future<Output = Result<T, Error>>>(
        &self,
        repeatable: bool,
        attempt: impl Fn(Arc<Link>) -> F,
    ) -> Result<T, Error> {
        let started = Instant::now();
        let patience_left = || self.patience.map(|whole| whole.saturating_sub(started.elapsed()));
        let mut backoff = Backoff(FIRST_DELAY);
        loop {
            let error = match attempt(self.open_link(patience_left()).await?).await {
                Err(error @ Error::Lost) if repeatable => error,
                Err(error) if error.code() == Some(ErrorCode::Unavailable) => error,
                result => return result,
            };
            if patience_left() == Some(Duration::ZERO) {
                return Err(error);
            }
            backoff.wait().await;
        }
    }

    async fn open_link(&self, patience: Option<Duration>) -> Result<Arc<Link>, Error> {
        let mut status = self.status.clone();
        let is_up = |status: &Status| status.link.as_ref().is_some_and(|link| link.is_open());
        let link = async { status.wait_for(is_up).await.ok()?.link.clone() };
        let link = timeout(patience.unwrap_or(Duration::MAX), link).await.ok().flatten();
        link.ok_or_else(|| match self.state() {
            ConnectionState::Stopped => Error::Stopped,
            ConnectionState::Refused { reason } => Error::Refused(reason),
            ConnectionState::Reconnecting { cause: Some(cause) } => Error::Unreachable(cause),
            ConnectionState::Reconnecting { cause: None } | ConnectionState::Connected => {
                Error::NoAnswer
            }
        })
    }
}

impl ApiClient for Connection {
    type Error = Error;

    async fn call<P: Serialize + Send + Sync, R: DeserializeOwned + Send>(
        &self,
        method: &'static str,
        params: P,
    ) -> Result<R, Error> {
        let params = &match self.withholds_env {
            true => Outgoing::Stripped(without_env(serde_json::to_value(params)?)),
            false => Outgoing::Whole(params),
        };
        self.send(REPEATABLE.contains(&method), |link| async move {
            link.checked(link.request(method, params)).await
        })
        .await
    }
}

/// All calls pass here, so no command can send its variables to another machine by oversight.
fn without_env(mut params: Value) -> Value {
    for holder in ENV_HOLDERS {
        if let Some(Value::Object(fields)) = params.pointer_mut(holder) {
            fields.remove("env");
        }
    }
    params
}

async fn keep_connected(
    target: &Target,
    options: Options,
    mut link: Arc<Link>,
    publisher: &watch::Sender<Status>,
) {
    let report_down = |state: ConnectionState| {
        if publisher.borrow().state != state {
            publisher.send_replace(Status { state, link: None });
        }
    };
    let mut backoff = Backoff(FIRST_DELAY);
    loop {
        let opened = Instant::now();
        link.closed().await;
        report_down(ConnectionState::Reconnecting { cause: None });
        // A daemon that dies as soon as it is reached must not be restarted at full speed.
        if opened.elapsed() > LONGEST_DELAY {
            backoff = Backoff(FIRST_DELAY);
        }
        let lost = Instant::now();
        link = loop {
            backoff.wait().await;
            let dial = target.dial(Start::IfCrashed, options);
            let error = match timeout(DIAL_TIMEOUT, dial).await.unwrap_or(Err(Error::NoAnswer)) {
                Ok(link) => break Arc::new(link),
                Err(Error::Refused(reason)) => {
                    return report_down(ConnectionState::Refused { reason });
                }
                Err(error) => error,
            };
            report_down(match &error {
                Error::Stopped => ConnectionState::Stopped,
                Error::Lost => ConnectionState::Reconnecting { cause: None },
                Error::Unreachable(cause) => {
                    ConnectionState::Reconnecting { cause: Some(cause.clone()) }
                }
                other => ConnectionState::Reconnecting { cause: Some(other.to_string()) },
            });
            if matches!(error, Error::StartFailed(_)) {
                sleep(DELAY_AFTER_FAILED_START).await;
            } else if target.is_costly() {
                sleep(LONGEST_COSTLY_DELAY.min(lost.elapsed() / 2)).await;
            }
        };
        publisher.send_replace(Status::up(&link));
    }
}

impl Status {
    fn up(link: &Arc<Link>) -> Self {
        Self { state: ConnectionState::Connected, link: Some(Arc::clone(link)) }
    }
}

impl Backoff {
    async fn wait(&mut self) {
        sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.0 = (self.0 * 2).min(LONGEST_DELAY);
    }
}
