//! The lines between the editor and the protocol's crate, with bounds in both directions.

use std::io;

use agent_client_protocol::{Agent, ConnectTo, Lines};
use clauded_proto::limits;
use futures_util::{sink, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdin};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

const BACKLOG_LINES: usize = 128;

/// Counts the updates that are not written yet. The crate's own queues have no bound, so a slow
/// editor has to hold back the reading of events, which the daemon then merges or keeps.
#[derive(Clone, Default)]
pub(super) struct Backlog(watch::Sender<usize>);

/// The task ends once the transport is dropped and all is written, or when the editor stops reading.
pub(super) fn open() -> (impl ConnectTo<Agent>, Backlog, JoinHandle<io::Result<()>>) {
    let (backlog, (sender, lines)) = (Backlog::default(), mpsc::channel(BACKLOG_LINES));
    let outgoing = sink::unfold(sender, |sender, line: String| async move {
        sender.send(line).await.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))?;
        Ok::<_, io::Error>(sender)
    });
    let incoming = stream::try_unfold(BufReader::new(tokio::io::stdin()), |mut stdin| async move {
        Ok::<_, io::Error>(read_line(&mut stdin).await?.map(|line| (line, stdin)))
    });
    let writer = tokio::spawn(write_lines(lines, backlog.clone()));
    (Lines::new(outgoing, incoming), backlog, writer)
}

impl Backlog {
    pub(super) fn add(&self) {
        self.0.send_modify(|lines| *lines += 1);
    }

    pub(super) async fn room(&self) {
        let _ = self.0.subscribe().wait_for(|lines| *lines < BACKLOG_LINES).await;
    }
}

async fn write_lines(mut lines: mpsc::Receiver<String>, backlog: Backlog) -> io::Result<()> {
    let (mut stdout, mut batch) = (tokio::io::stdout(), Vec::new());
    while lines.recv_many(&mut batch, BACKLOG_LINES).await > 0 {
        stdout.write_all((batch.join("\n") + "\n").as_bytes()).await?;
        stdout.flush().await?;
        backlog.0.send_modify(|lines| *lines = lines.saturating_sub(batch.len()));
        batch.clear();
    }
    Ok(())
}

/// In place of a line that can't be used comes the reason. That is not JSON, so the editor gets it
/// back in a parse error.
async fn read_line(stdin: &mut BufReader<Stdin>) -> io::Result<Option<String>> {
    let mut is_too_long = false;
    loop {
        let mut bytes = Vec::new();
        let mut bounded = (&mut *stdin).take(limits::MESSAGE_BYTES as u64);
        if bounded.read_until(b'\n', &mut bytes).await? == 0 {
            return Ok(None);
        }
        if bytes.len() == limits::MESSAGE_BYTES && !bytes.ends_with(b"\n") {
            is_too_long = true;
            continue;
        }
        if is_too_long {
            return Ok(Some(format!("a message may take {} MiB", limits::MESSAGE_BYTES >> 20)));
        }
        let text = str::from_utf8(&bytes).unwrap_or("a message must be UTF-8");
        match text.trim_start_matches('\u{feff}').trim() {
            "" => {}
            line => return Ok(Some(line.to_owned())),
        }
    }
}
