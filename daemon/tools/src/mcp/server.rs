//! One pooled server's life: starting, serving, failing, and stopping when idle.

use std::collections::{HashSet, VecDeque};
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use clauded_proto::{McpState, McpTransport, SessionId};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::handshake::{self, Opening};
use super::link::Link;
use super::pool::Shared;
use super::stdio::Program;
use super::{Caller, Catalog, McpError, Recipe, cut};

const LOG_BYTES: usize = 64 << 10;
const QUOTED_LINES: usize = 8;
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(300);
/// Keeps a server that reports change after change from being listed without end.
const RELISTING_PAUSE: Duration = Duration::from_millis(250);

pub struct Server {
    recipe: Recipe,
    pub(super) shared: Arc<Shared>,
    life: watch::Sender<Life>,
    users: Mutex<HashSet<SessionId>>,
    leases: watch::Sender<usize>,
    log: Mutex<VecDeque<u8>>,
    /// The way of opening a connection that last worked.
    pub(super) opening: Mutex<Opening>,
    /// For one that lives in a client: where its messages go.
    pub(super) inbox: Mutex<Option<tokio::sync::mpsc::Sender<String>>>,
}

/// Keeps a server from counting as idle.
pub struct Lease(Arc<Server>);

#[derive(Clone)]
pub struct Status {
    pub state: McpState,
    /// The latest, also after the server has stopped.
    pub catalog: Option<Arc<Catalog>>,
    /// Why it last failed. It stays while the server is tried again.
    pub failure: Option<McpError>,
    pub started_at: Option<Instant>,
}

struct Life {
    status: Status,
    link: Option<Arc<Link>>,
    run: Option<Run>,
    /// In a row.
    failures: u32,
}

#[derive(Clone, Default)]
struct Run {
    stop: CancellationToken,
    /// Its processes are gone.
    done: CancellationToken,
}

impl Server {
    pub(super) fn new(recipe: Recipe, shared: Arc<Shared>) -> Arc<Self> {
        let status =
            Status { state: McpState::Stopped, catalog: None, failure: None, started_at: None };
        Arc::new(Self {
            recipe,
            shared,
            life: watch::Sender::new(Life { status, link: None, run: None, failures: 0 }),
            users: Mutex::default(),
            leases: watch::Sender::new(0),
            log: Mutex::default(),
            opening: Mutex::default(),
            inbox: Mutex::default(),
        })
    }

    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    pub fn status(&self) -> Status {
        self.life.borrow().status.clone()
    }

    /// Starts it unless it runs, or has failed too recently. Stale lists are read again meanwhile.
    pub fn start_if_due(self: &Arc<Self>) {
        let life = self.life.borrow();
        if life.status.catalog.as_ref().is_some_and(|catalog| catalog.is_stale()) {
            life.link.iter().for_each(|link| link.list_again());
        }
        let pause = LAST_RETRY.min(FIRST_RETRY * (1 << life.failures.clamp(1, 8)) / 2);
        let is_due = life.status.state != McpState::Failed
            || life.status.started_at.is_none_or(|began| began.elapsed() >= pause);
        drop(life);
        if is_due {
            self.start();
        }
    }

    /// Starts it unless it runs.
    pub fn start(self: &Arc<Self>) {
        self.life.send_if_modified(|life| {
            if matches!(life.status.state, McpState::Pending | McpState::Connected) {
                return false;
            }
            let run = Run::default();
            let earlier = life.run.replace(run.clone());
            (life.status.state, life.status.started_at) = (McpState::Pending, Some(Instant::now()));
            tokio::spawn(Arc::clone(self).run(run, earlier));
            true
        });
    }

    pub fn restart(self: &Arc<Self>) {
        drop(self.stop_if(|| true));
        self.start();
    }

    /// Returns once it is no longer starting.
    pub async fn settled(&self) {
        let mut life = self.life.subscribe();
        let _ = life.wait_for(|life| life.status.state != McpState::Pending).await;
    }

    /// Returns when its processes are gone.
    pub async fn stop(&self) {
        self.stop_if(|| true).await;
    }

    /// Sends a request, starting the server first if need be.
    pub async fn request(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        caller: &Caller<'_>,
    ) -> Result<Value, McpError> {
        let _busy = self.lease(None);
        self.start();
        caller.cancel.run_until_cancelled(self.settled()).await.ok_or(McpError::Cancelled)?;
        let (link, run) = {
            let life = self.life.borrow();
            let stopped = || life.status.failure.clone().unwrap_or(McpError::Cancelled);
            life.link.clone().zip(life.run.clone()).ok_or_else(stopped)?
        };
        let mut outcome = link.request(method, params, caller).await;
        match &mut outcome {
            Err(error @ McpError::Lost(_))
                if self.recipe.config.transport == McpTransport::Stdio =>
            {
                // The run knows how the process ended.
                let _ = timeout(Duration::from_secs(3), run.done.cancelled()).await;
                *error = self.status().failure.unwrap_or(error.clone());
            }
            Err(error @ (McpError::Lost(_) | McpError::NeedsAuth(_))) if link.is_quiet() => {
                self.end(&run, Some(error.clone()));
            }
            _ => {}
        }
        outcome
    }

    /// Nothing is sent if it is not connected.
    pub async fn notify(&self, method: &str, params: Value) {
        let link = self.life.borrow().link.clone();
        if let Some(link) = link {
            link.notify(method, params).await;
        }
    }

    /// The error as a sentence, with the server's name and the way out.
    pub fn explain(&self, error: &McpError) -> String {
        let name = &self.recipe.name;
        let advice = match error {
            McpError::NeedsAuth(_) => format!("; `claudectl mcp login {name}` makes one"),
            _ => String::new(),
        };
        self.recipe.without_secrets(&format!("The MCP server {name} {error}{advice}"))
    }

    pub(super) fn log(&self) -> String {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        self.recipe.without_secrets(&String::from_utf8_lossy(log.make_contiguous()))
    }

    pub(super) fn append_log(&self, bytes: &[u8]) {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = &bytes[bytes.len().saturating_sub(LOG_BYTES)..];
        let excess = (log.len() + bytes.len()).saturating_sub(LOG_BYTES);
        log.drain(..excess);
        log.extend(bytes);
    }

    /// Adds a line of our own to the log.
    pub(super) fn remark(&self, text: &str) {
        self.append_log(format!("[clauded] {text}\n").as_bytes());
    }

    pub(super) fn lease(self: &Arc<Self>, user: Option<&SessionId>) -> Lease {
        self.users.lock().unwrap_or_else(PoisonError::into_inner).extend(user.cloned());
        self.leases.send_modify(|leases| *leases += 1);
        Lease(Arc::clone(self))
    }

    /// Returns whether it was one.
    pub(super) fn forget_user(&self, user: &SessionId) -> bool {
        self.users.lock().unwrap_or_else(PoisonError::into_inner).remove(user)
    }

    pub(super) async fn stop_if_unused(&self) {
        self.stop_if(|| self.users.lock().unwrap_or_else(PoisonError::into_inner).is_empty()).await;
    }

    pub(super) fn stop_if_unleased(&self) {
        drop(self.stop_if(|| *self.leases.borrow() == 0));
    }

    /// It acts at once, and the future only waits. Nobody can start the server between the check
    /// and the stop.
    fn stop_if<F: FnOnce() -> bool>(&self, condition: F) -> impl Future<Output = ()> + use<F> {
        let mut stopped = None;
        self.life.send_modify(|life| {
            stopped = life.run.clone().filter(|_| condition());
            if let Some(run) = stopped.as_ref().filter(|run| !run.stop.is_cancelled()) {
                run.stop.cancel();
                (life.status.state, life.link) = (McpState::Stopped, None);
                self.remark("stopped");
            }
        });
        async move {
            if let Some(run) = stopped {
                run.done.cancelled().await;
            }
        }
    }

    async fn run(self: Arc<Self>, run: Run, earlier: Option<Run>) {
        let _done = run.done.clone().drop_guard();
        if let Some(earlier) = earlier {
            earlier.done.cancelled().await;
        }
        let mut program = None;
        let serving = async {
            tokio::select! {
                error = self.serve(&run, &mut program) => error,
                never = self.stop_when_idle() => match never {},
            }
        };
        let failure = run.stop.run_until_cancelled(Box::pin(serving)).await;
        let exit = match program {
            Some(program) => program.end().await,
            None => None,
        };
        let failure = failure.map(|error| match (error, exit) {
            (McpError::Lost(_), Some(exit)) => self.with_stderr(&format!("has ended ({exit})")),
            (McpError::Silent(limit), _) => self.with_stderr(&format!(
                "did not start within {limit:?}; MCP_TIMEOUT sets that, in milliseconds"
            )),
            (error, _) => error,
        });
        self.end(&run, failure);
    }

    async fn serve(self: &Arc<Self>, run: &Run, program: &mut Option<Program>) -> McpError {
        self.remark("starting");
        let limit = self.recipe.start_timeout();
        let opening = async {
            let (link, service) = handshake::open(self, program).await?;
            let changes = link.watch_lists().await;
            Ok((Catalog::fetch(self, &link).await?, link, service, changes))
        };
        let (catalog, link, service, _changes) = match timeout(limit, opening).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(error)) => return error,
            Err(_) => return McpError::Silent(limit),
        };
        self.remark(&format!("connected, with protocol {}", catalog.protocol_version));
        self.publish(run, &link, catalog);
        let listing = async {
            loop {
                link.lists_changed().await;
                match timeout(limit, Catalog::fetch(self, &link)).await {
                    Ok(Ok(catalog)) => self.publish(run, &link, catalog),
                    _ => self.remark("its lists have changed, but could not be read"),
                }
                tokio::time::sleep(RELISTING_PAUSE).await;
            }
        };
        let exit = async {
            program.as_ref()?.exited().await;
            // What it wrote last may not have been read yet.
            tokio::time::sleep(RELISTING_PAUSE).await;
            Some(())
        };
        tokio::select! {
            () = listing => {}
            Some(()) = exit => {}
            _ = service.waiting() => {}
        }
        McpError::Lost("has closed the connection".into())
    }

    fn publish(&self, run: &Run, link: &Arc<Link>, catalog: Arc<Catalog>) {
        self.life.send_modify(|life| {
            if !run.stop.is_cancelled() {
                (life.link, life.status.state) = (Some(Arc::clone(link)), McpState::Connected);
                (life.status.catalog, life.status.failure, life.failures) =
                    (Some(catalog), None, 0);
            }
        });
    }

    async fn stop_when_idle(&self) -> std::convert::Infallible {
        let mut leases = self.leases.subscribe();
        if self.recipe.is_channel {
            return std::future::pending().await;
        }
        loop {
            let _ = leases.wait_for(|leases| *leases == 0).await;
            if timeout(self.shared.idle, leases.changed()).await.is_err() {
                self.stop_if_unleased();
            }
        }
    }

    /// Only the first end of a run counts.
    fn end(&self, run: &Run, failure: Option<McpError>) {
        self.life.send_modify(|life| {
            let Some(failure) = failure.filter(|_| !run.stop.is_cancelled()) else { return };
            run.stop.cancel();
            self.remark(failure.to_string().lines().next().unwrap_or_default());
            let needs_auth = matches!(failure, McpError::NeedsAuth(_));
            life.status.state = if needs_auth { McpState::NeedsAuth } else { McpState::Failed };
            (life.status.failure, life.link) = (Some(failure), None);
            life.failures += 1;
        });
    }

    fn with_stderr(&self, what: &str) -> McpError {
        let log = self.log();
        let own = log.rsplit("[clauded] starting\n").next().unwrap_or_default().lines();
        // The frames of a stack would push out the line that names the cause.
        let is_noise =
            |line: &str| ["[clauded]", "    at ", "\tat "].iter().any(|it| line.starts_with(it));
        let said: Vec<_> = own.filter(|line| !line.trim().is_empty() && !is_noise(line)).collect();
        let last = said[said.len().saturating_sub(QUOTED_LINES)..].iter();
        let quoted: String = last.map(|line| format!("\n  {}", cut(line, 300))).collect();
        let lead = if quoted.is_empty() { "" } else { ". It last printed:" };
        McpError::Failed(format!("{what}{lead}{quoted}"))
    }
}

impl Status {
    pub fn needs_login(&self) -> bool {
        matches!(self.failure, Some(McpError::NeedsAuth(_)))
    }
}

impl Deref for Lease {
    type Target = Arc<Server>;

    fn deref(&self) -> &Arc<Server> {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.leases.send_modify(|leases| *leases -= 1);
    }
}
