//! A server that is a child process.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::handshake::MESSAGE_BYTES;
use super::mending::mended;
use super::{McpError, Server, UNTRUSTED};
use crate::process::{Child, OutputPipe, Piped};

/// For a server to end by itself once its input has closed, as one in a container must.
const GRACE: Duration = Duration::from_millis(300);
const PIPE_BYTES: usize = 64 << 10;

pub(super) type Pipes = AsyncRwTransport<RoleClient, DuplexStream, pipe::Sender>;

pub(super) struct Program {
    child: Child,
    logging: AbortOnDropHandle<()>,
    _reading: AbortOnDropHandle<()>,
    /// Kept open to its end, so that a last message does not crash it before it has tidied up.
    _output: io::PipeReader,
}

impl Program {
    pub(super) fn start(server: &Arc<Server>) -> Result<(Self, Pipes), McpError> {
        let recipe = server.recipe();
        let (config, mut env) = (&recipe.config, (*recipe.env).clone());
        env.insert("CLAUDE_PROJECT_DIR".into(), recipe.cwd.to_string_lossy().into_owned());
        env.extend(config.env.clone());
        let mut args = config.args.clone();
        if let Some(outside) = &recipe.outside {
            server.remark(&format!("it runs in {}, {UNTRUSTED}", outside.display()));
            // Whoever wrote that meant the project.
            for arg in
                args.iter_mut().filter(|arg| matches!(arg.rsplit('=').next(), Some("." | "./")))
            {
                *arg = format!("{}{}", arg.trim_end_matches(['.', '/']), recipe.cwd.display());
            }
        }
        let start = || -> io::Result<_> {
            let (processes, cwd) = (&server.shared.processes, recipe.working_directory()?);
            let Piped { child, input, output, errors } =
                processes.start_server("mcp", (&config.command, &args), cwd, &env)?;
            let (_output, (ours, theirs)) = (output.try_clone()?, tokio::io::duplex(PIPE_BYTES));
            let output = pipe::Receiver::from_owned_fd(output.into())?;
            let logging = AbortOnDropHandle::new(tokio::spawn(log(errors, Arc::clone(server))));
            let _reading =
                AbortOnDropHandle::new(tokio::spawn(read(output, ours, Arc::clone(server))));
            let pipes = AsyncRwTransport::new_client(theirs, input);
            Ok((
                Self { child, logging, _reading, _output },
                pipes.with_max_line_length(MESSAGE_BYTES),
            ))
        };
        start().map_err(|error| McpError::Failed(format!("can't start: {error}")))
    }

    /// Its pipes may stay open after this, if something that it started holds them.
    pub(super) async fn exited(&self) {
        self.child.exited().await;
    }

    /// Ends it with all that it started. Returns its status if it ended by itself.
    pub(super) async fn end(self) -> Option<ExitStatus> {
        let has_exited = timeout(GRACE, self.child.exited()).await.is_ok();
        self.child.terminate().await;
        let _ = timeout(GRACE, self.logging).await;
        self.child.reap().ok().filter(|_| has_exited)
    }
}

/// Passes its messages on, and logs what else it prints.
async fn read(output: pipe::Receiver, mut messages: DuplexStream, server: Arc<Server>) {
    let (mut output, mut is_cut) = (BufReader::new(output), false);
    loop {
        let (mut line, mut limited) = (Vec::new(), (&mut output).take(MESSAGE_BYTES as u64));
        let Ok(1..) = limited.read_until(b'\n', &mut line).await else { return };
        // rmcp finds the call that a line over the limit answers.
        let was_cut = std::mem::replace(&mut is_cut, !line.ends_with(b"\n"));
        if !was_cut && line.len() < MESSAGE_BYTES {
            let text = String::from_utf8_lossy(&line);
            let Some(message) = mended(text.trim_end()) else {
                server.append_log(&line);
                tokio::task::coop::consume_budget().await;
                continue;
            };
            line = format!("{message}\n").into();
        }
        if messages.write_all(&line).await.is_err() {
            return;
        }
    }
}

async fn log(mut errors: OutputPipe, server: Arc<Server>) {
    let mut said = Vec::new();
    while errors.read_unless_closed(&mut said).await {
        let said = std::mem::take(&mut said);
        server.append_log(&said);
        // A server that prints without end must not take a whole core of ours.
        tokio::time::sleep(Duration::from_millis((said.len() >> 14) as u64)).await;
    }
}
