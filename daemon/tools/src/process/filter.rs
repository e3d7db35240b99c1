//! Runs a program on an input, and keeps a bounded part of what it prints.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::ExitStatus;

use clauded_proto::{Env, SessionId};

use super::{Processes, memory_file};

const STDERR_BYTES: usize = 64 << 10;

pub struct Filter<'a> {
    pub session: &'a SessionId,
    /// The first is looked up on `env`'s `PATH`.
    pub args: &'a [&'a str],
    pub cwd: &'a Path,
    pub env: &'a Env,
    pub input: &'a [u8],
    /// It is killed if it prints more.
    pub stdout_bytes: usize,
}

pub struct Filtered {
    /// `None` if it was killed from here.
    pub status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    /// The end of it.
    pub stderr: Vec<u8>,
}

impl Processes {
    /// Kills it, with all that it has started, when `stop` returns or the future is dropped.
    pub async fn filter(
        &self,
        filter: Filter<'_>,
        stop: impl Future<Output = ()>,
    ) -> io::Result<Filtered> {
        let Filter { session, args, cwd, env, input, stdout_bytes } = filter;
        // Unlike a pipe, a file minds neither a reader that leaves early nor one that never comes.
        let stdin = memory_file()?;
        stdin.write_all_at(input, 0)?;
        let (child, mut stdout_pipe, mut stderr_pipe) =
            self.start_helper(session, args, cwd, env, &[(stdin.as_fd(), 0)])?;
        drop(stdin);

        let (mut stdout, mut stderr, mut stop) = (Vec::new(), Vec::new(), std::pin::pin!(stop));
        let keep_end = |bytes: &mut Vec<u8>| {
            bytes.drain(..bytes.len().saturating_sub(STDERR_BYTES));
        };
        let status = loop {
            tokio::select! {
                () = stdout_pipe.read(&mut stdout) => if stdout.len() > stdout_bytes {
                    break None;
                },
                () = stderr_pipe.read(&mut stderr) => keep_end(&mut stderr),
                () = child.exited() => break Some(child.reap()?),
                () = &mut stop => break None,
            }
        };
        if status.is_some() {
            tokio::join!(stdout_pipe.finish(&mut stdout), stderr_pipe.finish(&mut stderr));
            keep_end(&mut stderr);
        }
        Ok(Filtered { status, stdout, stderr })
    }
}
