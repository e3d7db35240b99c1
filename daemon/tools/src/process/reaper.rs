//! A tiny process that outlives the daemon just long enough to end its children.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};

use super::marker::Scope;
use super::{spawn, sweep};

/// Holds the reaper's stdin open. When this is dropped or the daemon dies, the reaper sweeps.
pub struct Reaper(Child);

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
        if let Some(stdin) = &mut child.stdin {
            stdin.write_all(run.as_bytes())?;
        }
        Ok(Self(child))
    }
}

/// The whole life of the reaper process: waits until stdin ends, then ends the daemon's children.
pub fn run_reaper(instance: &str) {
    spawn::ignore_stop_signals();
    // Neither failure is a reason not to sweep.
    let _ = rustix::process::setsid();
    let _ = std::env::set_current_dir("/");

    // The daemon names its run, because the next one may start children while this sweep goes on.
    let mut run = String::new();
    let scope = match io::stdin().read_to_string(&mut run) {
        Ok(1..) => Scope::Run(run),
        Ok(0) | Err(_) => Scope::All,
    };
    sweep::end_blocking(instance, scope);
}
