//! Starts child processes, and makes sure that none outlives its session or the daemon.
//!
//! Each child leads a session of its own and carries a marker variable. Descendants inherit the
//! marker, so they can be found after they have left the child's group or lost their parent.
//! Only `spawn` and `table` know that this is Linux.

mod child;
mod filter;
mod marker;
mod piped;
mod reaper;
#[allow(unsafe_code)]
mod spawn;
mod sweep;
mod table;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use clauded_proto::{Env, SessionId};

pub(crate) use child::{Child, OutputPipe};
pub use filter::{Filter, Filtered};
use marker::{Marker, Scope};
pub(crate) use piped::Piped;
pub use reaper::{Reaper, run_reaper};
pub(crate) use spawn::{EXTRA_FD, memory_file, register, socket_beside};
use sweep::Sweeper;

/// How much of each stream [`Processes::capture`] keeps.
const CAPTURE_BYTES: usize = 1 << 20;
pub(crate) const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The children of one daemon.
pub struct Processes {
    /// Tells this run's children from those of the daemon before or after it.
    run: String,
    open_files_limit: Option<u64>,
    sweeper: Arc<Sweeper>,
    reaper: OnceLock<Weak<reaper::Errands>>,
}

/// What a helper program printed, up to 1 MiB of each stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Captured {
    pub success: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Captured {
    /// Whether the program may have printed more than `stdout` holds.
    pub fn is_cut(&self) -> bool {
        self.stdout.len() >= CAPTURE_BYTES
    }
}

/// A program to start. Its stdin is at EOF.
pub(crate) struct Launch<'a> {
    pub(crate) session: &'a SessionId,
    pub(crate) call: &'a str,
    pub(crate) program: &'a Path,
    /// With the program's name first.
    pub(crate) args: &'a [&'a str],
    pub(crate) cwd: &'a Path,
    pub(crate) env: &'a Env,
    /// Variables that win over `env`.
    pub(crate) overrides: &'a [(&'a str, &'a str)],
    pub(crate) stdout: BorrowedFd<'a>,
    pub(crate) stderr: BorrowedFd<'a>,
    /// Further descriptors, each with its number in the child, up to [`EXTRA_FD`].
    pub(crate) extra: &'a [(BorrowedFd<'a>, RawFd)],
    pub(crate) confinement: Option<&'a Confinement>,
}

/// What a child takes upon itself before its program starts. If it can't, that doesn't start.
pub(crate) struct Confinement {
    /// Landlock's.
    pub(crate) ruleset: OwnedFd,
    pub(crate) filter: &'static [libc::sock_filter],
}

impl Processes {
    /// `instance` is a stable hex id of the daemon's home. Children get `open_files_limit` as
    /// their soft limit, or else the daemon's own.
    pub fn new(instance: &str, open_files_limit: Option<u64>) -> Self {
        let run = format!("{:08x}", fastrand::u32(..));
        let sweeper = Arc::new(Sweeper::new(instance));
        Self { run, open_files_limit, sweeper, reaper: OnceLock::new() }
    }

    /// Ends whatever the session has started, and returns when it is gone.
    pub async fn end_session(&self, session: &SessionId) {
        self.sweeper.end(Scope::Session(session.to_string()), None).await;
    }

    /// Ends every marked process, also those that an earlier run left.
    pub async fn end_all(&self) {
        self.sweeper.end(Scope::All, None).await;
    }

    /// Whether the process, or one of its ancestors, carries this daemon's marker.
    pub fn is_descendant(&self, pid: u32) -> bool {
        table::has_marked_lineage(pid, self.sweeper.variable())
    }

    /// Starts the process that ends this run's children if the daemon dies. `command` must lead
    /// to [`run_reaper`].
    pub fn start_reaper(&self, command: std::process::Command) -> io::Result<Reaper> {
        let reaper = Reaper::start(command, self.sweeper.variable(), &self.run)?;
        let _ = self.reaper.set(reaper.errands());
        Ok(reaper)
    }

    /// Runs a short helper program, found on `env`'s `PATH`. It is killed if it is still running
    /// after `timeout`, which gives [`io::ErrorKind::TimedOut`], or if the future is dropped.
    pub async fn capture(
        &self,
        session: &SessionId,
        program: &str,
        args: &[&str],
        cwd: &Path,
        env: &Env,
        timeout: Duration,
    ) -> io::Result<Captured> {
        let (child, mut stdout_pipe, mut stderr_pipe) =
            self.start_helper(session, &[&[program], args].concat(), cwd, env, &[])?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        loop {
            tokio::select! {
                () = stdout_pipe.read(&mut stdout) => stdout.truncate(CAPTURE_BYTES),
                () = stderr_pipe.read(&mut stderr) => stderr.truncate(CAPTURE_BYTES),
                () = child.exited() => break,
                () = &mut deadline => {
                    let message = format!("`{program}` did not finish within {timeout:?}");
                    return Err(io::Error::new(io::ErrorKind::TimedOut, message));
                }
            }
        }
        let success = child.reap()?.success();
        tokio::join!(stdout_pipe.finish(&mut stdout), stderr_pipe.finish(&mut stderr));
        stdout.truncate(CAPTURE_BYTES);
        stderr.truncate(CAPTURE_BYTES);
        Ok(Captured { success, stdout, stderr })
    }

    /// The first of `args` is the program. Also returns its stdout and its stderr.
    fn start_helper(
        &self,
        session: &SessionId,
        args: &[&str],
        cwd: &Path,
        env: &Env,
        extra: &[(BorrowedFd<'_>, RawFd)],
    ) -> io::Result<(Child, OutputPipe, OutputPipe)> {
        let name = args.first().copied().unwrap_or_default();
        let program = find_program(name, cwd, env).ok_or_else(|| {
            io::Error::new(io::ErrorKind::NotFound, format!("there is no program `{name}`"))
        })?;
        let ((stdout, stdout_end), (stderr, stderr_end)) = (OutputPipe::new()?, OutputPipe::new()?);
        let child = self.spawn(&Launch {
            session,
            call: &format!("helper-{:016x}", fastrand::u64(..)),
            program: &program,
            args,
            cwd,
            env,
            overrides: &[],
            stdout: stdout_end.as_fd(),
            stderr: stderr_end.as_fd(),
            extra,
            confinement: None,
        })?;
        Ok((child, stdout, stderr))
    }

    /// Has the reaper remove a sandbox's placeholder at this path, should one be left there.
    pub(crate) fn remove_if_daemon_dies(&self, placeholder: &Path) {
        if let Some(errands) = self.reaper.get().and_then(Weak::upgrade) {
            errands.add(placeholder);
        }
    }

    pub(crate) fn marker_variable(&self) -> &str {
        self.sweeper.variable()
    }

    pub(crate) fn spawn(&self, launch: &Launch) -> io::Result<Child> {
        let marker = Marker {
            run: self.run.clone(),
            session: launch.session.to_string(),
            call: launch.call.to_owned(),
        };
        let value = marker.to_string();
        let mut env = BTreeMap::<&str, &OsStr>::new();
        env.extend(launch.env.iter().map(|(name, value)| (name.as_str(), value.as_ref())));
        env.extend(launch.overrides.iter().map(|&(name, value)| (name, value.as_ref())));
        env.insert("PWD", launch.cwd.as_os_str());
        env.insert(self.sweeper.variable(), value.as_ref());
        let (pid, pidfd) = spawn::spawn(launch, &env, self.open_files_limit)?;
        Child::new(pid, pidfd, marker, Arc::clone(&self.sweeper))
    }
}

/// The executable file that a shell with this directory and environment would run for `program`.
pub(crate) fn find_program(program: &str, cwd: &Path, env: &Env) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(cwd.join(program)).filter(|path| is_executable(path));
    }
    programs_on_path(program, env).next()
}

pub(crate) fn programs_on_path(name: &str, env: &Env) -> impl Iterator<Item = PathBuf> {
    // A relative entry would let a project supply its own `git`, which runs without approval.
    let directories = env.get("PATH").map_or(DEFAULT_PATH, String::as_str).split(':');
    let directories = directories.map(Path::new).filter(|directory| directory.is_absolute());
    directories.map(move |directory| directory.join(name)).filter(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok() && path.is_file()
}
