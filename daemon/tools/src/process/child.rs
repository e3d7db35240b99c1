//! A running child and the pipe that it prints to, both driven by the runtime without a thread.

use std::future::{pending, poll_fn};
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};
use tokio::io::unix::AsyncFd;
use tokio::net::unix::pipe;

use super::marker::{Marker, Scope};
use super::spawn;
use super::sweep::Sweeper;

const READ_BYTES: usize = 64 << 10;
/// After the child has exited, a filter such as `> >(tee log)` gets this long to catch up.
const LATE_OUTPUT_WAIT: Duration = Duration::from_millis(100);
/// Keeps a leftover process that prints without end from using up the daemon's time.
const DISCARD_PAUSE: Duration = Duration::from_millis(5);

/// The leader of a new session. Dropping it before it is reaped kills what it has started.
///
/// Until it is reaped its pid stays taken, even after it has exited, so its group is safe to signal.
pub(crate) struct Child {
    pid: Pid,
    pidfd: Arc<AsyncFd<OwnedFd>>,
    marker: Marker,
    sweeper: Arc<Sweeper>,
    is_reaped: bool,
    /// While it has started nothing, dropping it spares the others that have its marker.
    pub(crate) is_alone: bool,
}

/// The reading end of a child's stdout or stderr.
pub(crate) struct OutputPipe {
    receiver: pipe::Receiver,
    is_closed: bool,
}

impl Child {
    pub(super) fn new(
        pid: Pid,
        pidfd: OwnedFd,
        marker: Marker,
        sweeper: Arc<Sweeper>,
    ) -> io::Result<Self> {
        let pidfd = spawn::register(pidfd).inspect_err(|_| {
            let _ = rustix::process::kill_process_group(pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        })?;
        Ok(Self { pid, pidfd: Arc::new(pidfd), marker, sweeper, is_reaped: false, is_alone: false })
    }

    pub(crate) async fn exited(&self) {
        // This fails only while the runtime shuts down, and `reap` then reports it.
        let _ = self.pidfd.readable().await;
    }

    /// Ends the child and its descendants, and returns when they are gone.
    pub(crate) async fn terminate(&self) {
        self.sweeper.end(Scope::Call(self.marker.clone()), Some(self.pid)).await;
    }

    /// Takes the status of a child that has exited. What it left running goes on.
    pub(crate) fn reap(mut self) -> io::Result<ExitStatus> {
        let status = rustix::process::waitpid(Some(self.pid), WaitOptions::NOHANG);
        // An error means that the pid is not ours any more.
        self.is_reaped = !matches!(status, Ok(None));
        let (_, status) = status?.ok_or_else(|| io::Error::other("the process has not ended"))?;
        Ok(ExitStatus::from_raw(status.as_raw()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.is_reaped {
            return;
        }
        let pid = self.pid;
        let _ = rustix::process::kill_process_group(pid, Signal::KILL);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (pidfd, sweeper) = (Arc::clone(&self.pidfd), Arc::clone(&self.sweeper));
        let scope = (!self.is_alone).then(|| Scope::Call(self.marker.clone()));
        runtime.spawn(async move {
            if let Some(scope) = scope {
                sweeper.end(scope, Some(pid)).await;
            }
            let _ = pidfd.readable().await;
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG);
        });
    }
}

impl OutputPipe {
    /// Also returns the end for the child, which the caller drops once the child has it.
    pub(crate) fn new() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let receiver = pipe::Receiver::from_owned_fd_unchecked(reader.into())?;
        Ok((Self { receiver, is_closed: false }, writer))
    }

    /// Appends the next output. After the last, it never returns. Safe to cancel.
    pub(crate) async fn read(&mut self, output: &mut Vec<u8>) {
        if !self.read_unless_closed(output).await {
            pending().await
        }
    }

    /// Appends the rest, once the child has exited. If a process that it left behind still holds
    /// the pipe, that one's output is discarded from here on, since closing would kill it.
    /// Returns whether that is so.
    pub(crate) async fn finish(mut self, output: &mut Vec<u8>) -> bool {
        let waiting = rustix::io::ioctl_fionread(&self.receiver).unwrap_or(0) as usize;
        output.reserve(waiting + 1);
        // The runtime may not have seen these bytes arrive yet, so they are read past it.
        let _ = rustix::io::read(&self.receiver, rustix::buffer::spare_capacity(output));

        let limit = output.len() + READ_BYTES;
        let late = async { while output.len() < limit && self.read_unless_closed(output).await {} };
        let _ = tokio::time::timeout(LATE_OUTPUT_WAIT, late).await;
        let is_held = !self.is_closed;
        if is_held {
            tokio::spawn(async move {
                while self.read_unless_closed(&mut Vec::new()).await {
                    tokio::time::sleep(DISCARD_PAUSE).await;
                }
            });
        }
        is_held
    }

    /// Like [`Self::read`], but after the last output it returns false.
    pub(crate) async fn read_unless_closed(&mut self, output: &mut Vec<u8>) -> bool {
        while !self.is_closed {
            // Unlike `readable`, this yields to other tasks when the pipe is never empty.
            let ready = poll_fn(|context| self.receiver.poll_read_ready(context)).await;
            // The buffer lives on the thread's stack, so a silent command costs no memory.
            let mut buffer = [0; READ_BYTES];
            match ready.and_then(|()| self.receiver.try_read(&mut buffer)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => self.is_closed = true,
                Ok(length) => {
                    output.extend_from_slice(&buffer[..length]);
                    return true;
                }
            }
        }
        false
    }
}
