//! Why claudectl could not do what it was asked.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clauded_proto::{ErrorCode, NoHome, limits};

use crate::host::{self, claudectl};
use crate::text::units::count;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Connection(clauded_connection::Error),
    #[error(transparent)]
    NoHome(#[from] NoHome),
    #[error(transparent)]
    Hosts(#[from] clauded_connection::HostsError),
    /// The command line asks for something that can't be done.
    #[error("{0}")]
    Usage(String),
    #[error("can't {action}: {source}")]
    Io { action: &'static str, source: io::Error },
    #[error("can't use {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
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
    #[error("the session has no message `{0}`; give the `uuid` of one that it printed or was sent")]
    NoSuchMessage(String),
    /// The Agent SDKs know it by its start.
    #[error("Resume rejected by --resume-drops-turn: the prompt `{0}` would be taken back too")]
    DropsOtherTurn(String),
    /// A line of stream-json that can't be acted on.
    #[error("{0}")]
    BadMessage(String),
    #[error("the session was deleted")]
    SessionDeleted,
    #[error(
        "{source}\nThe turn goes on {}: {} attach {session}",
        where_turn_goes_on(),
        claudectl()
    )]
    DaemonLeftTurn { source: clauded_connection::Error, session: String },
    #[error("the turn is paused: {message}\nTo go on: {} continue {session}", claudectl())]
    Paused { message: String, session: String },
    #[error("the daemon is still stopping; `claudectl daemon logs` may say what it waits for")]
    StillStopping,
    #[error("there is no log in {}; the daemon writes one once it has started", .0.display())]
    NoLog(PathBuf),
    #[error("the daemon did not come back; `claudectl doctor` says why")]
    NotBack,
    #[error("your text is kept; to go on with it: claudectl memory edit '{name}' --from {}", path.display())]
    NoteKept { name: String, path: PathBuf },
    #[error("the dream did not finish: {0}")]
    DreamFailed(String),
    #[error("{host} has no directory {}; create it, or name another with --cwd", path.display())]
    NoDirectoryThere { host: String, path: PathBuf },
    #[error("{0}\nThe session stays where it was.")]
    NotMoved(Box<Error>),
    #[error("{0}\nThe move is not finished, and nothing is lost. The same command finishes it.")]
    MoveUnfinished(Box<Error>),
    #[error("interrupted")]
    Interrupted,
    #[error("nothing was changed")]
    Declined,
    #[error("a turn is running; wait for it, or end it with `{} interrupt {session}`", claudectl())]
    TurnRunning { session: String },
    #[error("the session or its files changed meanwhile, so nothing was rewound; run this again")]
    PreviewStale,
    #[error("{} could not be put back; mend the cause and rewind again", count(*.0, "file"))]
    PartialRewind(usize),
    #[error("the patch lacks {}; on a terminal, `claudectl diff` shows them all", count(*.0, "file"))]
    PartialPatch(usize),
    #[error("the patch is over 1 MiB or not UTF-8; run `git diff` in the worktree for all of it")]
    InexactPatch,
    #[error("found {}", count(*.0, "problem"))]
    Problems(usize),
    #[error("a settings file can't be read; mend it, as no session starts until then")]
    SettingsUnreadable,
    #[error("there is no clauded beside claudectl or on PATH; install it")]
    NoProgram,
    /// In clauded's own words.
    #[error("{0}")]
    ProgramRefused(String),
    #[error("`{command}` failed: {cause}")]
    Program { command: String, cause: String },
    #[error(
        "{0}\nThere is no service manager to install into. You can do without: claudectl starts \
         the daemon when it needs one. Or have another supervisor run `clauded`, which stays in \
         the foreground; `claudectl service install --print` shows the settings that it needs."
    )]
    NoServiceManager(Box<Error>),
    #[error("the service's daemon did not start; `claudectl doctor` says why")]
    ServiceEnded,
    #[error(
        "{} is not a service for this CLAUDED_HOME; `claudectl service uninstall` removes it",
        .0.display()
    )]
    OtherService(PathBuf),
    #[error("a service can't name {0:?}; use a path in UTF-8, without control characters")]
    UnfitPath(PathBuf),
}

impl Error {
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    pub(crate) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { action, source }
    }

    pub(crate) fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        match self {
            // As for the mistakes that clap finds.
            Self::Usage(_) => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}

impl From<clauded_connection::Error> for Error {
    fn from(mut error: clauded_connection::Error) -> Self {
        // The daemon can't know that the directory was only the client's guess.
        if let (clauded_connection::Error::Api(refusal), Some(host)) = (&mut error, host::chosen())
            && refusal.code == ErrorCode::MissingDirectory
        {
            refusal.message +=
                &format!("\nIt is looked for on {}; --cwd names another.", host.name);
        }
        Self::Connection(error)
    }
}

fn where_turn_goes_on() -> String {
    host::chosen().map_or("at the daemon's next start".to_owned(), |it| format!("on {}", it.name))
}
