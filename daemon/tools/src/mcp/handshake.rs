//! Opens a connection, in whichever era of the protocol the server speaks.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use clauded_proto::McpTransport;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorCode, ErrorData, ProtocolVersion, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::Transport;
use rmcp::{RoleClient, ServiceError};
use tokio::time::{Instant, timeout_at};

use super::http::Remote;
use super::link::{Handler, Link};
use super::stdio::Program;
use super::{McpError, Server, root_cause, streams};

pub(super) const MESSAGE_BYTES: usize = 64 << 20;
/// Some older servers never answer what they don't know.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) type Service = RunningService<RoleClient, Handler>;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Opening {
    /// `server/discover`, and if that is not understood, `initialize`.
    #[default]
    Probe,
    Initialize,
    Discover,
}

/// Takes silence after the probe for a no.
struct Impatient<T> {
    inner: T,
    probe: Option<(RequestId, Instant)>,
    abandoned: Option<RequestId>,
}

/// `program` gets the server's process, also if this fails or is dropped.
pub(super) async fn open(
    server: &Arc<Server>,
    program: &mut Option<Program>,
) -> Result<(Arc<Link>, Service), McpError> {
    let remembered = || server.opening.lock().unwrap_or_else(PoisonError::into_inner);
    // If this start fails, the server may have been replaced by one of the other era.
    let mut opening = std::mem::take(&mut *remembered());
    loop {
        let error = match attempt(server, program, opening).await? {
            Ok(service) => {
                *remembered() = opening;
                return Ok((Link::new(&service), service));
            }
            Err(error) => error,
        };
        opening = match &error {
            _ if error.is_authorization_required() || error.auth_challenge().is_some() => {
                return Err(McpError::NeedsAuth(error.auth_challenge().map(str::to_owned)));
            }
            _ if opening != Opening::Probe => return Err(describe_opening(error)),
            // It may have been slow to start, and speak only the new protocol.
            ClientInitializeError::LegacyFallbackFailed { discover, fallback }
                if is_impatience(discover)
                    && matches!(**fallback, ClientInitializeError::JsonRpcError(_)) =>
            {
                Opening::Discover
            }
            ClientInitializeError::NoCompatibleProtocolVersion { .. }
            | ClientInitializeError::JsonRpcError(_) => return Err(describe_opening(error)),
            // Some older servers end on any first message but `initialize`.
            _ => Opening::Initialize,
        };
        if let Some(program) = program.take() {
            program.end().await;
            server.remark("starting");
        }
    }
}

async fn attempt(
    server: &Arc<Server>,
    program: &mut Option<Program>,
    opening: Opening,
) -> Result<Result<Service, ClientInitializeError>, McpError> {
    let preferred_versions = vec![ProtocolVersion::LATEST];
    let (transport, handler) = (server.recipe().config.transport, Handler::new(server));
    let mode = match opening {
        _ if matches!(transport, McpTransport::Sse | McpTransport::Sdk) => {
            ClientLifecycleMode::Initialize
        }
        Opening::Probe => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
        Opening::Initialize => ClientLifecycleMode::Initialize,
        Opening::Discover => ClientLifecycleMode::Discover { preferred_versions },
    };
    let is_probe = opening == Opening::Probe;
    Ok(match transport {
        McpTransport::Stdio => {
            let (started, pipes) = Program::start(server)?;
            *program = Some(started);
            serve(handler, pipes, mode, is_probe).await
        }
        McpTransport::Http => match Remote::new(server).await?.streamable() {
            Ok(authorized) => serve(handler, authorized, mode, false).await,
            Err(plain) => serve(handler, plain, mode, false).await,
        },
        McpTransport::Sse => {
            serve(handler, streams::events(Remote::new(server).await?).await?, mode, false).await
        }
        McpTransport::Sdk => serve(handler, super::embedded::open(server), mode, false).await,
        McpTransport::Ws => {
            serve(handler, streams::socket(Remote::new(server).await?).await?, mode, is_probe).await
        }
    })
}

async fn serve<T: Transport<RoleClient> + 'static>(
    handler: Handler,
    inner: T,
    mode: ClientLifecycleMode,
    is_impatient: bool,
) -> Result<Service, ClientInitializeError> {
    // No request has this id, so it only marks that a probe is expected.
    let probe = is_impatient.then(|| (RequestId::Number(-1), Instant::now() + PROBE_PATIENCE));
    let transport = Impatient { inner, probe, abandoned: None };
    Box::pin(serve_client_with_lifecycle(handler, transport, mode)).await
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Impatient<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        if let ClientJsonRpcMessage::Request(sent) = &message {
            let is_probe = matches!(sent.request, ClientRequest::DiscoverRequest(_));
            self.probe = self.probe.take().filter(|_| is_probe).map(|it| (sent.id.clone(), it.1));
        }
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let message = match self.probe.clone() {
                None => self.inner.receive().await?,
                Some((id, deadline)) => match timeout_at(deadline, self.inner.receive()).await {
                    Ok(message) => message?,
                    Err(_) => {
                        (self.probe, self.abandoned) = (None, Some(id.clone()));
                        let silence = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, SILENCE, None);
                        return Some(ServerJsonRpcMessage::error(silence, Some(id)));
                    }
                },
            };
            let answered = match &message {
                ServerJsonRpcMessage::Response(response) => Some(&response.id),
                ServerJsonRpcMessage::Error(error) => error.id.as_ref(),
                _ => return Some(message),
            };
            self.probe = None;
            if answered.is_none() || answered != self.abandoned.as_ref() {
                return Some(message);
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send {
        self.inner.close()
    }
}

const SILENCE: &str = "the probe had no answer";

fn is_impatience(error: &ClientInitializeError) -> bool {
    matches!(error, ClientInitializeError::JsonRpcError(error) if error.message == SILENCE)
}

fn describe_opening(error: ClientInitializeError) -> McpError {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => describe_opening(*fallback),
        ClientInitializeError::JsonRpcError(error) => describe(ServiceError::McpError(error)),
        ClientInitializeError::TransportError { error, .. } => {
            describe(ServiceError::TransportSend(error))
        }
        ClientInitializeError::ConnectionClosed(_) => describe(ServiceError::TransportClosed),
        error => McpError::Failed(format!("could not be understood: {}", root_cause(&error))),
    }
}

pub(super) fn describe(error: ServiceError) -> McpError {
    match error {
        _ if error.is_authorization_required() || error.auth_challenge().is_some() => {
            McpError::NeedsAuth(error.auth_challenge().map(str::to_owned))
        }
        ServiceError::McpError(error) => {
            McpError::Refused { code: error.code.0, message: super::cut(&error.message, 4000) }
        }
        ServiceError::TransportSend(error) => super::http::describe(&*error.error),
        ServiceError::TransportClosed => McpError::Lost("has closed the connection".into()),
        ServiceError::ResponseTooLarge { .. } => {
            McpError::Failed(format!("sent a message of over {} MiB", MESSAGE_BYTES >> 20))
        }
        error => McpError::Failed(format!("could not be understood: {}", root_cause(&error))),
    }
}
