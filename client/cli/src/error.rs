//! Why claudectl could not do what it was asked.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clauded_proto::{NoHome, limits};

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Connection(#[from] clauded_connection::Error),
    #[error(transparent)]
    NoHome(#[from] NoHome),
    /// The command line asks for something that can't be done.
    #[error("{0}")]
    Usage(String),
    #[error("can't {action}: {source}")]
    Io { action: &'static str, source: io::Error },
    #[error("standard output is closed")]
    OutputClosed,
    #[error(
        "the input is longer than {} MiB; put it in a file and name the file in the prompt",
        limits::PROMPT_TEXT_BYTES >> 20
    )]
    InputTooLong,
    #[error("no session's id starts with `{0}`; `claudectl ls` lists them")]
    NoSuchSession(String),
    #[error("there is no session in {}; `claudectl ls` lists those elsewhere", .0.display())]
    NoSessionHere(PathBuf),
    #[error("the ids of several {kind} start with `{prefix}`; give more of the id")]
    Ambiguous { kind: &'static str, prefix: String },
    #[error("the session was deleted")]
    SessionDeleted,
    #[error("{source}\nThe turn goes on at the daemon's next start: claudectl attach {session}")]
    DaemonLeftTurn { source: clauded_connection::Error, session: String },
    #[error("the turn is paused: {message}\nTo go on: claudectl continue {session}")]
    Paused { message: String, session: String },
    #[error("the daemon is still stopping; `claudectl daemon logs` may say what it waits for")]
    StillStopping,
    #[error("there is no log in {}; the daemon writes one once it has started", .0.display())]
    NoLog(PathBuf),
}

impl Error {
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    pub(crate) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { action, source }
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        match self {
            // As for the mistakes that clap finds.
            Self::Usage(_) => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}
