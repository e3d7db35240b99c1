//! Why a call got no result.

use std::io;
use std::path::PathBuf;

use clauded_proto::{ApiError, ErrorCode, PROTOCOL_VERSION};
use jsonrpsee::core::ClientError;

use crate::Fingerprint;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The daemon refused the call.
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("no daemon is running; `claudectl daemon start` starts one")]
    NotRunning,
    #[error("the daemon was stopped; `claudectl daemon start` starts it again")]
    Stopped,
    #[error("can't run {}: {source}; install clauded beside claudectl or on PATH", program.display())]
    Spawn { program: PathBuf, source: io::Error },
    #[error("the daemon did not start: {0}")]
    StartFailed(String),
    #[error("can't reach the daemon: {0}")]
    Unreachable(String),
    #[error("the daemon does not answer; `claudectl daemon logs` may say why")]
    NoAnswer,
    /// In the daemon's own words. Trying again would not help.
    #[error("{0}")]
    Refused(String),
    #[error(
        "{address} shows another certificate than expected ({found}), so nothing was sent. Someone \
         may be in between. If `claudectl remote status` on that machine shows this fingerprint, \
         remove any host for it with `claudectl host rm`, and pair again"
    )]
    OtherCertificate { address: String, found: Fingerprint },
    #[error("the connection was lost before the daemon answered; check whether the call acted")]
    Lost,
    #[error(
        "the daemon (version {version}) speaks protocol {protocol_version} and this client speaks \
         {PROTOCOL_VERSION}; use a matching client, or replace the daemon with \
         `claudectl daemon restart`"
    )]
    ProtocolMismatch { version: String, protocol_version: u32 },
    #[error("can't read the daemon's answer: {0}; use a client of the daemon's version")]
    Malformed(#[from] serde_json::Error),
}

impl Error {
    /// The code with which the daemon refused the call, if it did.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Api(error) => Some(error.code),
            _ => None,
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Call(refusal) => Self::Api(refusal.into()),
            ClientError::ParseError(error) => Self::Malformed(error),
            ClientError::RequestTimeout => Self::NoAnswer,
            _ => Self::Lost,
        }
    }
}
