//! `claudectl backup` and `restore`.

use std::path::Path;

use clauded_proto::{ApiClient, BackupParams, Home};

use crate::error::{Error, Result};
use crate::text::units;
use crate::{confirm, daemon, output};

pub(super) async fn backup(file: &Path) -> Result<()> {
    let path = std::path::absolute(file).map_err(Error::file(file))?;
    let params = BackupParams { path: path.clone() };
    let bytes = daemon::connect().await?.daemon_backup(params).await?.bytes;
    output::line(format!("Wrote {} ({}).", path.display(), units::size(bytes)))
}

pub(super) async fn restore(file: &Path, yes: bool) -> Result<()> {
    let path = std::path::absolute(file).map_err(Error::file(file))?;
    let args = ["--restore".as_ref(), path.as_os_str(), "--dry-run".as_ref()];
    // Checked first, since a stop ends background tasks and loses the keys in memory.
    daemon::run_program(&args).await?;
    if !yes {
        confirm::require(&format!(
            "Stop the daemon, and replace all sessions in {} with those in this backup?",
            units::directory(Home::from_env()?.root())
        ))?;
    }
    let was_running = daemon::stop().await?;
    let report = daemon::run_program(&args[..2]).await;
    let restarted = if was_running { daemon::connect().await.map(drop) } else { Ok(()) };
    output::line(report?)?;
    restarted?;
    if was_running { output::line("The daemon is running again.") } else { Ok(()) }
}
