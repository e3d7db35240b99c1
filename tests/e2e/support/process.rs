//! Running a binary, and watching or signalling a process.

use std::process::Stdio;

use rustix::io::retry_on_intr;
pub(crate) use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::{Value, in_time};

/// A running binary with all three streams piped. Dropping it kills it.
pub(crate) struct Process {
    pub(crate) child: Child,
    stdout_so_far: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct Output {
    /// Nothing if a signal ended the process.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { child: command.spawn().unwrap(), stdout_so_far: Vec::new() }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send_signal(self.child.id().expect("the process has ended"), signal);
    }

    pub(crate) async fn write(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().unwrap();
        in_time("the process to read its input", stdin.write_all(input.as_ref())).await.unwrap();
    }

    /// Waits until standard output holds `text`.
    pub(crate) async fn until_output(&mut self, text: &str) {
        let stdout = self.child.stdout.as_mut().unwrap();
        loop {
            let seen = String::from_utf8_lossy(&self.stdout_so_far);
            if seen.contains(text) {
                return;
            }
            let what = format!("{text:?} in the output {seen:?}");
            let count = in_time(&what, stdout.read_buf(&mut self.stdout_so_far)).await.unwrap();
            assert!(count > 0, "the output ended while waiting for {what}");
        }
    }

    /// Closes standard input, and waits for the end.
    pub(crate) async fn finish(self) -> Output {
        let output = in_time("the process to exit", self.child.wait_with_output()).await.unwrap();
        Output {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&[self.stdout_so_far, output.stdout].concat()).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Output {
    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub(crate) fn success(&self) -> &str {
        assert_eq!(self.code, Some(0), "{self:#?}");
        &self.stdout
    }

    /// The standard error of a run that must have failed.
    #[track_caller]
    pub(crate) fn failure(&self) -> &str {
        assert!(self.code.is_some_and(|code| code != 0), "{self:#?}");
        &self.stderr
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

/// A zombie counts as ended: in a container, nothing may ever collect an orphan.
pub(crate) fn is_alive(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let is_zombie = stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with('Z'));
    !is_zombie && rustix::process::test_kill_process(to_pid(pid)).is_ok()
}

pub(crate) fn send_signal(pid: u32, signal: Signal) {
    // A process that has just ended needs no signal.
    let _ = rustix::process::kill_process(to_pid(pid), signal);
    if signal == Signal::STOP {
        // Its threads go on for a moment after the signal is sent.
        let states = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(to_pid(pid)), states)).unwrap();
    }
}

fn to_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.try_into().unwrap()).unwrap()
}
