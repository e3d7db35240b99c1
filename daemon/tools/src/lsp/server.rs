//! One language server's process, from its start to its end.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_lsp::lsp_types::notification::{DidChangeConfiguration, Exit, Initialized, Notification};
use async_lsp::lsp_types::request::{Initialize, Request, Shutdown};
use async_lsp::router::Router;
use async_lsp::{ErrorCode, MainLoop, ServerSocket};
use clauded_proto::{LspProcess, LspState, one_line};
use serde_json::{Value, json};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};
use tokio_util::sync::CancellationToken;

use super::client::{greeting, router};
use super::documents::Documents;
use super::findings::Findings;
use super::pool::Wanted;
use super::wire::{self, Loose};
use crate::ToolError;
use crate::process::{Piped, Processes};

const STARTUP_MS: u64 = 60_000;
const SHUTDOWN_MS: u64 = 2000;
const LONGEST_MS: u64 = 600_000;
/// A server that breaks its pipes is usually about to exit, and its status says more.
const EXIT_WAIT: Duration = Duration::from_secs(1);
const STDERR_BYTES: usize = 4000;
const QUOTED_STDERR_BYTES: usize = 1000;
const PIPE_BYTES: usize = 64 << 10;
const RETRIES: u32 = 5;
const RETRY_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Server {
    pub(super) wanted: Wanted,
    /// How many before it have crashed.
    pub(super) crashes: u64,
    pub(super) status: watch::Sender<Status>,
    pub(super) documents: tokio::sync::Mutex<Documents>,
    pub(super) findings: watch::Sender<Findings>,
    pub(super) last_used: watch::Sender<Instant>,
    pub(super) stop: CancellationToken,
    pub(super) patience: Duration,
    socket: ServerSocket,
    stderr: Mutex<Vec<u8>>,
}

#[derive(Clone)]
pub(super) enum Status {
    Starting,
    /// With its capabilities.
    Running(Arc<Value>),
    /// There was no process, so trying again costs nothing.
    Unstartable(String),
    Ended(String),
}

impl Server {
    /// The future is the server's life, and ends once its processes are gone.
    pub(super) fn new(
        wanted: Wanted,
        crashes: u64,
        patience: Duration,
        processes: Arc<Processes>,
    ) -> (Arc<Self>, impl Future<Output = ()> + Send) {
        let findings = watch::Sender::new(Findings::default());
        let (main_loop, socket) = MainLoop::new_client(|_| router(&wanted, findings.clone()));
        let server = Arc::new(Self {
            wanted,
            crashes,
            status: watch::Sender::new(Status::Starting),
            documents: Default::default(),
            findings,
            last_used: watch::Sender::new(Instant::now()),
            stop: CancellationToken::new(),
            patience,
            socket,
            stderr: Mutex::default(),
        });
        (Arc::clone(&server), async move {
            let status = server.live(main_loop, &processes).await;
            let status = status.map_or_else(|e| Status::Unstartable(e.to_string()), Status::Ended);
            server.findings.send_replace(Findings::default());
            server.status.send_replace(status);
            if !server.stop.is_cancelled() {
                tracing::warn!("{}", server.failure().await);
            }
        })
    }

    /// Waits for its start, and returns its capabilities.
    pub(super) async fn ready(&self) -> Result<Arc<Value>, ToolError> {
        let mut status = self.status.subscribe();
        let _ = status.wait_for(|status| !matches!(status, Status::Starting)).await;
        let status = status.borrow().clone();
        match status {
            Status::Running(capabilities) => Ok(capabilities),
            _ => Err(self.failure().await),
        }
    }

    pub(super) async fn request<R: Request + 'static>(
        &self,
        params: Value,
    ) -> Result<Value, ToolError> {
        let (name, patience) = (&self.wanted.name, self.patience);
        let mut retries = 0;
        let problem = loop {
            self.last_used.send_replace(Instant::now());
            match timeout(patience, self.socket.request::<Loose<R>>(params.clone())).await {
                Ok(Ok(result)) => return Ok(result),
                Ok(Err(async_lsp::Error::Response(error))) => match error.code {
                    // It is still reading the project.
                    ErrorCode::CONTENT_MODIFIED if retries < RETRIES => retries += 1,
                    ErrorCode::METHOD_NOT_FOUND => break "does not offer this operation".into(),
                    _ => break format!("answered: {}", one_line(&error.message, 500)),
                },
                Ok(Err(_)) => return Err(self.failure().await),
                Err(_) => break format!("gave no answer within {patience:?}"),
            }
            tokio::time::sleep(RETRY_DELAY * retries).await;
        };
        Err(ToolError::Failed(format!("The language server {name} {problem}.")))
    }

    /// If it has gone, the next request says so.
    pub(super) fn notify<N: Notification + 'static>(&self, params: Value) {
        let _ = self.socket.notify::<Loose<N>>(params);
    }

    /// Waits for its end, and says what that was.
    pub(super) async fn failure(&self) -> ToolError {
        let _ = self.status.subscribe().wait_for(|status| status.cause().is_some()).await;
        let LspProcess { name, error, stderr, .. } = self.describe();
        let mut text = format!("The language server {name} failed: {}.", error.unwrap_or_default());
        if !stderr.is_empty() {
            let start = stderr.ceil_char_boundary(stderr.len().saturating_sub(QUOTED_STDERR_BYTES));
            text += &format!(" Its stderr ends:\n{}", &stderr[start..]);
        }
        ToolError::Failed(text)
    }

    pub(super) fn describe(&self) -> LspProcess {
        let status = self.status.borrow().clone();
        let stderr = self.stderr.lock().unwrap_or_else(PoisonError::into_inner).clone();
        LspProcess {
            name: self.wanted.name.clone(),
            root: self.wanted.root.clone(),
            state: match status {
                Status::Starting => LspState::Starting,
                Status::Running(_) => LspState::Running,
                Status::Unstartable(_) | Status::Ended(_) => LspState::Failed,
            },
            open_files: self.findings.borrow().open_files(),
            error: status.cause().map(str::to_owned),
            stderr: String::from_utf8_lossy(&stderr).trim_end().to_owned(),
        }
    }

    /// Returns why it ended.
    async fn live(
        &self,
        main_loop: MainLoop<Router<()>>,
        processes: &Processes,
    ) -> io::Result<String> {
        let Wanted { config, root, env, .. } = &self.wanted;
        let Piped { child, input, output, mut errors } =
            processes.start_server("lsp", (&config.command, &config.args), root, env)?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        let ((from_us, to_us), (reader, writer)) =
            (tokio::io::split(ours), tokio::io::split(theirs));
        let mut said = Vec::new();
        let cause = {
            let talk = async {
                let cause = tokio::select! {
                    cause = wire::receive(output, to_us) => cause,
                    cause = wire::send(from_us, input, self.patience) => cause,
                    end = main_loop.run_buffered(reader.compat(), writer.compat_write()) => {
                        let error = end.err().filter(|error| !matches!(error, async_lsp::Error::Eof));
                        error.map(|error| format!("it broke the protocol ({error})"))
                    }
                };
                if cause.is_none() {
                    tokio::time::sleep(EXIT_WAIT).await;
                }
                cause.unwrap_or_else(|| "it closed its input or output".into())
            };
            let (mut talk, mut conduct) = (pin!(talk), pin!(self.conduct()));
            loop {
                tokio::select! {
                    cause = &mut talk => break Some(cause),
                    cause = &mut conduct => break Some(cause),
                    () = child.exited() => break None,
                    () = errors.read(&mut said) => self.keep_stderr(&mut said),
                }
            }
        };
        child.terminate().await;
        errors.finish(&mut said).await;
        self.keep_stderr(&mut said);
        Ok(match (cause, child.reap()) {
            _ if self.stop.is_cancelled() => "it was stopped".into(),
            (Some(cause), _) => cause,
            (None, Ok(status)) => format!("it ended with {status}"),
            (None, Err(error)) => format!("it ended: {error}"),
        })
    }

    /// Greets it, and takes leave when it is to stop. Returns only if it must be ended by force.
    async fn conduct(&self) -> String {
        let config = &self.wanted.config;
        let time =
            |ms: Option<u64>, usual| Duration::from_millis(ms.unwrap_or(usual).min(LONGEST_MS));
        let patience = time(config.startup_timeout, STARTUP_MS);
        let greeting =
            timeout(patience, self.socket.request::<Loose<Initialize>>(greeting(&self.wanted)));
        match self.stop.run_until_cancelled(greeting).await {
            None => return String::new(),
            Some(Err(_)) => return format!("it did not start within {patience:?}"),
            Some(Ok(Err(async_lsp::Error::Response(error)))) => {
                return format!("it refused to start: {}", one_line(&error.message, 500));
            }
            Some(Ok(Err(_))) => pending().await,
            Some(Ok(Ok(mut answer))) => {
                self.notify::<Initialized>(json!({}));
                // Some servers wait for this, whatever it holds.
                let settings =
                    if config.settings.is_null() { &json!({}) } else { &config.settings };
                self.notify::<DidChangeConfiguration>(json!({ "settings": settings }));
                let capabilities = answer.get_mut("capabilities").map(Value::take);
                self.status.send_replace(Status::Running(capabilities.unwrap_or_default().into()));
            }
        }
        self.stop.cancelled().await;
        let leave = async {
            let _ = self.socket.request::<Loose<Shutdown>>(Value::Null).await;
            self.notify::<Exit>(Value::Null);
            pending::<()>().await;
        };
        let _ = timeout(time(config.shutdown_timeout, SHUTDOWN_MS), leave).await;
        String::new()
    }

    fn keep_stderr(&self, said: &mut Vec<u8>) {
        let mut kept = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(said.drain(..).rev().take(STDERR_BYTES).rev());
        let excess = kept.len().saturating_sub(STDERR_BYTES);
        kept.drain(..excess);
    }
}

impl Status {
    pub(super) fn cause(&self) -> Option<&str> {
        match self {
            Self::Unstartable(cause) | Self::Ended(cause) => Some(cause),
            Self::Starting | Self::Running(_) => None,
        }
    }
}
