//! A tiny process that outlives the daemon just long enough to end its children.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::marker::Scope;
use super::{spawn, sweep};
use crate::sandbox::placeholder::Placeholder;

/// Past this many, a placeholder that a crash leaves waits for the next command in its project.
const MOST_ERRANDS: usize = 50_000;

/// Holds the reaper's stdin open. When this is dropped or the daemon dies, the reaper sweeps.
pub struct Reaper(Child, Arc<Errands>);

/// The reaper's stdin, and the paths that have been sent down it, each after a NUL.
pub(super) struct Errands(Mutex<(ChildStdin, BTreeSet<PathBuf>)>);

impl Reaper {
    /// Ends the reaper without a sweep.
    pub fn dismiss(mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            tracing::warn!(%error, "could not dismiss the reaper");
        }
    }

    pub(super) fn start(mut command: Command, variable: &str, run: &str) -> io::Result<Self> {
        // A daemon that was started from one of its own sessions is marked. The reaper must not be.
        command.env_remove(variable).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::null()).spawn()?;
        let mut stdin = child.stdin.take().ok_or_else(|| io::Error::other("it has no stdin"))?;
        stdin.write_all(run.as_bytes())?;
        Ok(Self(child, Arc::new(Errands(Mutex::new((stdin, BTreeSet::new()))))))
    }

    pub(super) fn errands(&self) -> Weak<Errands> {
        Arc::downgrade(&self.1)
    }
}

impl Errands {
    pub(super) fn add(&self, path: &Path) {
        let (stdin, sent) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if sent.len() < MOST_ERRANDS && sent.insert(path.to_owned()) {
            // Without a reaper, the next command in the project tidies up.
            let _ = stdin.write_all(&[b"\0", path.as_os_str().as_bytes()].concat());
        }
    }
}

/// The whole life of the reaper process: waits until stdin ends, then ends the daemon's children.
pub fn run_reaper(instance: &str) {
    spawn::ignore_stop_signals();
    // Neither failure is a reason not to sweep.
    let _ = rustix::process::setsid();
    let _ = std::env::set_current_dir("/");

    // The daemon names its run, because the next one may start children while this sweep goes on.
    let mut input = Vec::new();
    let _ = io::stdin().read_to_end(&mut input);
    let mut parts = input.split(|&byte| byte == 0);
    let scope = match parts.next() {
        Some(run) if !run.is_empty() => Scope::Run(String::from_utf8_lossy(run).into_owned()),
        _ => Scope::All,
    };
    sweep::end_blocking(instance, scope);
    // Children were named after their parents.
    for path in parts.rev() {
        Placeholder::remove_abandoned(Path::new(OsStr::from_bytes(path)));
    }
}
