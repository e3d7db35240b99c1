//! Puts a backup in place of the database. It needs no running daemon, as none can start on a
//! damaged one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use clauded_proto::Home;
use clauded_store::{Store, StoreError, check_database};
use tempfile::TempDir;

use crate::{DaemonError, home, logging};

const SIDE_FILES: [&str; 3] = ["-wal", "-shm", ""];

/// A checked copy of the backup, ready to be moved into place. All is done on it, so that a failure
/// leaves both the backup and the database as they were.
struct Draft {
    path: PathBuf,
    paused_turns: usize,
    _folder: TempDir,
}

/// Does all of a restore but the last step, so that a daemon is not stopped for a bad backup.
pub(crate) async fn check(backup: &Path) -> Result<(), DaemonError> {
    Draft::prepare(&home::prepare()?, backup).await.map(drop)
}

pub(crate) async fn restore(backup: &Path) -> Result<(), DaemonError> {
    let home = home::prepare()?;
    let _lock = home::lock(&home)?;
    let (draft, database) = (Draft::prepare(&home, backup).await?, home.database());

    let millis = clauded_engine::now_ms();
    let aside = database.with_extension(format!("before-restore-{millis}.db"));
    let had_database = database.exists();
    for file in SIDE_FILES.into_iter().filter(|suffix| with_suffix(&database, suffix).exists()) {
        let moved = fs::rename(with_suffix(&database, file), with_suffix(&aside, file));
        moved.map_err(DaemonError::file(&database))?;
    }
    let placed =
        fs::rename(&draft.path, &database).and_then(|()| File::open(home.root())?.sync_all());
    placed.map_err(DaemonError::file(&database))?;

    let say = |text: std::fmt::Arguments<'_>| logging::say(std::io::stdout(), text);
    say(format_args!("Restored {}.", backup.display()));
    if had_database {
        say(format_args!("The database that was there is now {}.", aside.display()));
    }
    if let paused @ 1.. = draft.paused_turns {
        say(format_args!("Turns that were running in the backup are paused: {paused}."));
    }
    Ok(())
}

impl Draft {
    async fn prepare(home: &Home, backup: &Path) -> Result<Self, DaemonError> {
        let folder = tempfile::tempdir_in(home.root()).map_err(DaemonError::file(home.root()))?;
        let path = folder.path().join("draft.db");
        let copy = || {
            let mut target = tempfile::NamedTempFile::new_in(&folder)?;
            std::io::copy(&mut File::open(backup)?, &mut target)?;
            target.persist(&path)?.sync_all()?;
            // A database that an earlier restore set aside may have its last commits beside it.
            let log = with_suffix(backup, "-wal");
            if log.exists() { fs::copy(log, with_suffix(&path, "-wal")).map(drop) } else { Ok(()) }
        };
        copy().map_err(DaemonError::file(backup))?;
        let unusable = |error| match error {
            // The store's own advice for this is to restore a backup.
            StoreError::Damaged(cause) => DaemonError::BadBackup { path: backup.to_owned(), cause },
            error => DaemonError::database(backup)(error),
        };
        check_database(&path).await.map_err(unusable)?;
        let store = Store::open(&path).await.map_err(unusable)?;
        let paused_turns = clauded_engine::pause_restored_turns(&store).await?;
        store.close().await.map_err(unusable)?;
        Ok(Self { path, paused_turns, _folder: folder })
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
