//! The daemon's log: a file a day, and a week of them.

use std::io::Write;

use clauded_proto::Home;
use clauded_settings::LogLevel;
use tracing::Level;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::DaemonError;

const KEPT_FILES: usize = 7;

pub(crate) fn start(home: &Home, level: LogLevel) -> Result<(), DaemonError> {
    let folder = home.logs();
    std::fs::create_dir_all(&folder).map_err(DaemonError::file(&folder))?;
    let files = RollingFileAppender::builder()
        .rotation(Rotation::DAILY)
        .filename_prefix("clauded")
        .filename_suffix("log")
        .max_log_files(KEPT_FILES)
        .build(&folder)
        .map_err(|error| DaemonError::file(&folder)(std::io::Error::other(error)))?;
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // At their finer levels, libraries print whole messages, and keys with them.
    let targets = Targets::new().with_default(level.min(Level::WARN)).with_target("clauded", level);
    let layer = tracing_subscriber::fmt::layer().with_writer(files).with_target(false);
    tracing_subscriber::registry().with(layer.log_internal_errors(false)).with(targets).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

/// Unlike `println!`, this does not panic when the terminal has gone.
pub(crate) fn say(mut stream: impl Write, text: std::fmt::Arguments<'_>) {
    let _ = writeln!(stream, "{text}");
}
