//! `claudectl relay`, which ssh runs: joins standard input and output to the local daemon's socket.

use clauded_connection::{Options, RELAY_READY, RELAY_STOPPED, daemon_holds_lock};
use clauded_proto::Home;
use tokio::io::{BufReader, copy_buf};
use tokio::net::UnixStream;

use crate::error::{Error, Result};
use crate::{daemon, output};

const BUFFER_BYTES: usize = 256 << 10;

pub(super) async fn run(unless_stopped: bool) -> Result<()> {
    let home = Home::from_env()?;
    // Someone who stops the daemon does not want an attached client to bring it back.
    if unless_stopped && !daemon_holds_lock(&home) && !home.endpoint().exists() {
        return output::line(RELAY_STOPPED);
    }
    drop(daemon::connect_locally(Options::default()).await?);
    let socket = UnixStream::connect(home.socket()).await.map_err(Error::file(&home.socket()))?;
    output::line(RELAY_READY)?;
    let (from_daemon, mut to_daemon) = socket.into_split();
    let mut from_daemon = BufReader::with_capacity(BUFFER_BYTES, from_daemon);
    let mut from_client = BufReader::with_capacity(BUFFER_BYTES, tokio::io::stdin());
    let mut to_client = tokio::io::stdout();
    // Either side's end, in whatever way, is the end of the connection.
    tokio::select! {
        _ = copy_buf(&mut from_client, &mut to_daemon) => Ok(()),
        _ = copy_buf(&mut from_daemon, &mut to_client) => Ok(()),
    }
}
