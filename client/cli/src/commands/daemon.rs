//! `claudectl daemon …`.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::time::Duration;

use clauded_connection::Connection;
use clauded_proto::{ApiClient, Home, NoParams};
use tokio::time::sleep;

use crate::error::{Error, Result};
use crate::text::{printable, units};
use crate::{daemon, output};

const LOG_POLL: Duration = Duration::from_millis(250);

/// A log file that may still grow.
struct Log {
    path: PathBuf,
    reader: BufReader<File>,
    unfinished: Vec<u8>,
}

pub(super) async fn status(json: bool) -> Result<()> {
    let connection =
        daemon::connect_if_running().await?.ok_or(clauded_connection::Error::NotRunning)?;
    if json {
        return output::json(&connection.daemon_info(NoParams {}).await?);
    }
    describe(&connection).await
}

pub(super) async fn start() -> Result<()> {
    describe(&daemon::connect().await?).await
}

pub(super) async fn restart() -> Result<()> {
    let Some(connection) = daemon::connect_if_running().await? else { return start().await };
    connection.restart_daemon().await?;
    describe(&daemon::connect_if_running().await?.ok_or(Error::NotBack)?).await
}

pub(super) async fn stop() -> Result<()> {
    let was_running = daemon::stop().await?;
    output::line(if was_running { "The daemon has stopped." } else { "No daemon is running." })
}

pub(super) async fn logs(follow: bool, count: usize) -> Result<()> {
    let home = Home::from_env()?;
    let mut log = Log::open(newest_log(&home).ok_or_else(|| Error::NoLog(home.logs()))?)?;
    let mut last_lines = VecDeque::new();
    while let Some(line) = log.next_line()? {
        last_lines.push_back(line);
        if last_lines.len() > count {
            last_lines.pop_front();
        }
    }
    last_lines.iter().try_for_each(|line| output::verbatim(line))?;
    if !follow {
        return Ok(());
    }
    loop {
        sleep(LOG_POLL).await;
        // Looked for first, so that the old file is read to its real end.
        let successor = newest_log(&home).filter(|path| *path != log.path);
        while let Some(line) = log.next_line()? {
            output::verbatim(&line)?;
        }
        if let Some(path) = successor {
            log = Log::open(path)?;
        }
    }
}

async fn describe(connection: &Connection) -> Result<()> {
    let info = connection.daemon_info(NoParams {}).await?;
    output::line(format!(
        "clauded {} is running\npid       {}\nuptime    {}\nhome      {}\nurl       {}\n\
         sessions  {} in memory",
        info.version,
        info.pid,
        units::duration(units::now_ms() - info.started_at_ms),
        info.home.display(),
        info.url,
        info.loaded_sessions,
    ))
}

/// The names hold the date, so the newest sorts last.
fn newest_log(home: &Home) -> Option<PathBuf> {
    let paths = std::fs::read_dir(home.logs()).ok()?.flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")).max()
}

impl Log {
    fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).map_err(Error::io("open the log"))?;
        Ok(Self { path, reader: BufReader::new(file), unfinished: Vec::new() })
    }

    /// The next whole line, printable and with its line end.
    fn next_line(&mut self) -> Result<Option<String>> {
        self.reader.read_until(b'\n', &mut self.unfinished).map_err(Error::io("read the log"))?;
        let Some(line) = self.unfinished.strip_suffix(b"\n") else { return Ok(None) };
        let line = printable(&String::from_utf8_lossy(line)) + "\n";
        self.unfinished.clear();
        Ok(Some(line))
    }
}
