//! Opening, migrating and closing the database.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use sqlx::migrate::Migrator;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{ConnectOptions, Connection, SqliteConnection};
use tokio::sync::Mutex;

use crate::maintenance::copy_database;
use crate::{Identity, Store, StoreError, writer};

static MIGRATOR: Migrator = sqlx::migrate!();
const READERS: u32 = 2;

/// `auto_vacuum` lets a deletion give space back, and takes effect only before the first table.
const FIRST_PRAGMAS: &str = "PRAGMA auto_vacuum = INCREMENTAL";
const WRITER_PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
    PRAGMA journal_size_limit = 4194304; PRAGMA secure_delete = FAST";

impl Store {
    /// The caller must hold the home's lock.
    pub async fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, &MIGRATOR).await
    }

    pub(crate) async fn open_with(path: &Path, migrator: &Migrator) -> Result<Self, StoreError> {
        create_private_file(path)?;
        let mut connection = options(path).connect().await?;
        let schema = schema_version(&mut connection, migrator).await?;
        if schema.is_none() {
            sqlx::raw_sql(FIRST_PRAGMAS).execute(&mut connection).await?;
        }
        sqlx::raw_sql(WRITER_PRAGMAS).execute(&mut connection).await?;
        if schema != Some(latest(migrator)) {
            if let Some(version) = schema {
                let backup = path.with_extension(format!("before-migration-{version}.db"));
                copy_database(&mut connection, &backup).await?;
            }
            migrator.run(&mut connection).await?;
        }
        let (instance, salt) =
            sqlx::query_as("SELECT instance, salt FROM daemon").fetch_one(&mut connection).await?;
        // With no lifetimes to watch, the pool runs no timer in an idle daemon.
        let readers = SqlitePoolOptions::new()
            .max_connections(READERS)
            .idle_timeout(None)
            .max_lifetime(None)
            .test_before_acquire(false)
            .connect_lazy_with(options(path).read_only(true));
        let writer = Arc::new(Mutex::new(Some(connection)));
        let commits = writer::spawn(Arc::clone(&writer));
        Ok(Self { identity: Identity { instance, salt }, commits, writer, readers })
    }

    /// Folds the write-ahead log into the database. Later calls fail with [`StoreError::Closed`].
    pub async fn close(&self) -> Result<(), StoreError> {
        self.readers.close().await;
        if let Some(connection) = self.writer.lock().await.take() {
            connection.close().await?;
        }
        Ok(())
    }
}

/// Reads all of a database without changing it, and fails unless this version can use it.
pub async fn check_database(path: &Path) -> Result<(), StoreError> {
    let mut connection = options(path).read_only(true).connect().await?;
    if schema_version(&mut connection, &MIGRATOR).await?.is_none() {
        return Err(StoreError::Damaged("it holds none of clauded's tables".into()));
    }
    let verdict: String =
        sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection).await?;
    connection.close().await?;
    if verdict == "ok" { Ok(()) } else { Err(StoreError::Damaged(verdict)) }
}

pub(crate) fn options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .foreign_keys(true)
        .pragma("cache_size", "-1024")
        .disable_statement_logging()
}

/// SQLite gives its side files the mode of the database.
fn create_private_file(path: &Path) -> Result<(), StoreError> {
    let created = std::fs::File::options().append(true).create(true).mode(0o600).open(path);
    created.map(drop).map_err(|source| StoreError::File { path: path.to_owned(), source })
}

fn latest(migrator: &Migrator) -> i64 {
    migrator.iter().map(|migration| migration.version).max().unwrap_or_default()
}

/// The last migration that was applied, or `None` for a new database.
async fn schema_version(
    connection: &mut SqliteConnection,
    migrator: &Migrator,
) -> Result<Option<i64>, StoreError> {
    let has_table = "SELECT count(*) FROM sqlite_schema WHERE name = '_sqlx_migrations'";
    if !sqlx::query_scalar::<_, bool>(has_table).fetch_one(&mut *connection).await? {
        return Ok(None);
    }
    let sql = "SELECT version, checksum FROM _sqlx_migrations ORDER BY version";
    let applied: Vec<(i64, Vec<u8>)> = sqlx::query_as(sql).fetch_all(connection).await?;
    let (last, known) = (applied.last().map(|(version, _)| *version), latest(migrator));
    if let Some(found) = last.filter(|found| *found > known) {
        return Err(StoreError::NewerSchema { found, known });
    }
    let is_ours = |(version, checksum): &(i64, Vec<u8>)| {
        migrator.iter().any(|ours| ours.version == *version && *ours.checksum == **checksum)
    };
    if applied.iter().all(is_ours) { Ok(last) } else { Err(StoreError::OtherSchema) }
}
