//! A server that is spoken to on its stdin and stdout.

use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::path::Path;

use clauded_proto::Env;
use tokio::net::unix::pipe;

use super::{Child, Launch, OutputPipe, Processes, find_program};

pub(crate) struct Piped {
    pub(crate) child: Child,
    pub(crate) input: pipe::Sender,
    pub(crate) output: PipeReader,
    pub(crate) errors: OutputPipe,
}

impl Processes {
    /// It belongs to the `pool` and to no session, so no session's end sweeps it up.
    pub(crate) fn start_server(
        &self,
        pool: &str,
        (command, args): (&str, &[String]),
        cwd: &Path,
        env: &Env,
    ) -> io::Result<Piped> {
        let missing = |what: String| io::Error::new(io::ErrorKind::NotFound, what);
        if !cwd.is_dir() {
            return Err(missing(format!("there is no directory {}", cwd.display())));
        }
        let program = find_program(command, cwd, env)
            .ok_or_else(|| missing(format!("`{command}` was not found, so install it")))?;
        let args: Vec<_> = [command].into_iter().chain(args.iter().map(String::as_str)).collect();
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let (errors, stderr) = OutputPipe::new()?;
        let child = self.spawn(&Launch {
            session: &pool.into(),
            call: &format!("{:016x}", fastrand::u64(..)),
            program: &program,
            args: &args,
            cwd,
            env,
            overrides: &[],
            stdout: stdout.as_fd(),
            stderr: stderr.as_fd(),
            extra: &[(stdin.as_fd(), 0)],
            confinement: None,
        })?;
        Ok(Piped { child, input: pipe::Sender::from_owned_fd(input.into())?, output, errors })
    }
}
