//! Puts a backup in place of the database. It needs no running daemon, as none can start on a
//! damaged one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use clauded_store::{Store, check_database};

use crate::{DaemonError, home, logging};

const SIDE_FILES: [&str; 3] = ["-wal", "-shm", ""];

pub(crate) async fn restore(backup: &Path) -> Result<(), DaemonError> {
    let home = home::prepare()?;
    let _lock = home::lock(&home)?;
    // All is done on a copy, so that a failure leaves both the backup and the database as they were.
    let folder = tempfile::tempdir_in(home.root()).map_err(DaemonError::file(home.root()))?;
    let (draft, database) = (folder.path().join("draft.db"), home.database());
    let copy = || {
        let mut target = tempfile::NamedTempFile::new_in(&folder)?;
        std::io::copy(&mut File::open(backup)?, &mut target)?;
        target.persist(&draft)?.sync_all()?;
        // A database that an earlier restore set aside may have its last commits beside it.
        let log = with_suffix(backup, "-wal");
        if log.exists() { fs::copy(log, with_suffix(&draft, "-wal")).map(drop) } else { Ok(()) }
    };
    copy().map_err(DaemonError::file(backup))?;
    check_database(&draft).await.map_err(DaemonError::database(backup))?;
    let store = Store::open(&draft).await.map_err(DaemonError::database(backup))?;
    let paused = clauded_engine::pause_restored_turns(&store).await?;
    store.close().await.map_err(DaemonError::database(backup))?;

    let millis = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let aside = database.with_extension(format!("before-restore-{millis}.db"));
    let had_database = database.exists();
    for file in SIDE_FILES.into_iter().filter(|suffix| with_suffix(&database, suffix).exists()) {
        let moved = fs::rename(with_suffix(&database, file), with_suffix(&aside, file));
        moved.map_err(DaemonError::file(&database))?;
    }
    let placed = fs::rename(&draft, &database).and_then(|()| File::open(home.root())?.sync_all());
    placed.map_err(DaemonError::file(&database))?;

    let say = |text: std::fmt::Arguments<'_>| logging::say(std::io::stdout(), text);
    say(format_args!("Restored {}.", backup.display()));
    if had_database {
        say(format_args!("The database that was there is now {}.", aside.display()));
    }
    if paused > 0 {
        say(format_args!("Turns that were running in the backup are paused: {paused}."));
    }
    Ok(())
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
