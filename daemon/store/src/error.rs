//! Why the database could not be used.

use std::path::PathBuf;

const SQLITE_CORRUPT: i32 = 11;
const SQLITE_FULL: i32 = 13;
const SQLITE_NOTADB: i32 = 26;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk that holds the database is full; free some space and try again")]
    DiskFull,
    #[error(
        "the database is damaged ({0}) and was left as it is; \
         put a backup in its place with `claudectl restore FILE`, or move it away to start afresh"
    )]
    Damaged(String),
    #[error(
        "the database was written by a newer clauded (schema {found}, this one knows {known}); \
         run that version, or restore the backup that it made before migrating"
    )]
    NewerSchema { found: i64, known: i64 },
    #[error(
        "the database was written by an unreleased build of clauded with other tables, and was left \
         as it is; run that build, or move the file away to start afresh"
    )]
    OtherSchema,
    #[error("could not migrate the database: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("could not use {path}: {source}")]
    File { path: PathBuf, source: std::io::Error },
    #[error("the daemon is stopping")]
    Closed,
    #[error("the database failed: {0}; check the disk's free space and health")]
    Database(sqlx::Error),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let Some(cause) = error.as_database_error() else {
            return match error {
                sqlx::Error::PoolClosed => Self::Closed,
                sqlx::Error::ColumnDecode { source, .. } => {
                    Self::Damaged(format!("a stored value can't be read: {source}"))
                }
                error => Self::Database(error),
            };
        };
        // The low byte of an extended code is its primary code.
        match cause.code().and_then(|code| code.parse::<i32>().ok()).map(|code| code & 0xff) {
            Some(SQLITE_FULL) => Self::DiskFull,
            Some(SQLITE_CORRUPT | SQLITE_NOTADB) => Self::Damaged(cause.message().to_owned()),
            _ => Self::Database(error),
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a stored value can't be read: {error}"))
    }
}
