//! Starting the local daemon.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use clauded_proto::{EXIT_ALREADY_RUNNING, Home};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::process::Command;

use crate::Error;

const PROGRAM: &str = "clauded";
const NEEDED: &[&str] =
    &["CLAUDE_CONFIG_DIR", "HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];
/// For notices on the desktop.
const DESKTOP: &[&str] = &["DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "XDG_RUNTIME_DIR"];
/// With the key, turns that a crash left can go on before their client is back.
const NEEDED_PREFIXES: &[&str] = &["ANTHROPIC_", "CLAUDED_", "SSL_CERT_"];
const MESSAGE_BYTES: u64 = 64 << 10;
/// A process that exits closes its descriptors a moment before its status can be read.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// How to start a daemon.
#[derive(Clone)]
pub struct Launcher {
    pub program: PathBuf,
    /// The daemon's whole environment, but for `CLAUDED_HOME`.
    pub env: Vec<(OsString, OsString)>,
}

impl Launcher {
    /// The `clauded` beside this executable, else the one on `PATH`. It outlives this shell and serves
    /// other projects, so it gets only the variables that it needs.
    pub fn from_env() -> Self {
        let sibling = std::env::current_exe().map(|path| path.with_file_name(PROGRAM));
        let program = sibling.ok().filter(|path| path.is_file()).unwrap_or_else(|| PROGRAM.into());
        let is_needed = |name: &str| {
            NEEDED.contains(&name)
                || DESKTOP.contains(&name)
                || NEEDED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        let env = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed));
        Self { program, env: env.collect() }
    }

    /// Returns once the new daemon accepts connections, or has left the home to another.
    pub(crate) async fn launch(&self, home: &Home) -> Result<(), Error> {
        let spawn_error = |source| Error::Spawn { program: self.program.clone(), source };
        // A pipe that we inherited would stay open as long as the daemon, and hang its reader.
        close_fds::set_fds_cloexec_threadsafe(3, &[]);
        let mut child = Command::new(&self.program)
            .arg("--auto-started")
            .env_clear()
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .env("CLAUDED_HOME", home.root())
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(spawn_error)?;

        let mut message = Vec::new();
        if let Some(stderr) = child.stderr.take() {
            stderr.take(MESSAGE_BYTES).read_to_end(&mut message).await.map_err(spawn_error)?;
        }
        if UnixStream::connect(home.socket()).await.is_ok() {
            return Ok(());
        }
        let Ok(status) = tokio::time::timeout(EXIT_WAIT, child.wait()).await else { return Ok(()) };
        let status = status.map_err(spawn_error)?;
        if status.code() == Some(EXIT_ALREADY_RUNNING.into()) {
            return Ok(());
        }
        Err(Error::StartFailed(match String::from_utf8_lossy(&message).trim() {
            "" => format!("it ended with {status}; `claudectl daemon logs` may say why"),
            message => message.to_owned(),
        }))
    }
}

/// Whether a daemon is starting, running or stopping in `home`.
pub fn daemon_holds_lock(home: &Home) -> bool {
    File::open(home.lock()).is_ok_and(|file| {
        matches!(fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)), Ok(Some(_)))
    })
}
