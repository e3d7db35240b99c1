//! Deleting sessions and copying the database.

use std::path::Path;

use clauded_proto::SessionId;
use sqlx::{Connection, SqliteConnection};

use crate::{Store, StoreError, search};

impl Store {
    /// Removes the session and its agents, with every blob that only they needed.
    /// See [`Store::reclaim_space`].
    pub async fn delete_session(&self, id: &SessionId) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
        search::delete_events(&mut transaction, id).await?;
        let query = sqlx::query("DELETE FROM sessions WHERE id = ?").bind(id.as_str());
        query.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// The index only marks a deleted session's words, and drops them when it is written anew.
    pub async fn index_holds_deleted(&self) -> Result<bool, StoreError> {
        // FTS5 keeps the pages with those marks under the highest ids.
        let sql = "SELECT EXISTS (SELECT 1 FROM search_data WHERE id >= 1 << 53)";
        Ok(sqlx::query_scalar(sql).fetch_one(&self.readers).await?)
    }

    /// It takes time in proportion to the whole index, so it goes in steps.
    pub async fn purge_index(&self) -> Result<(), StoreError> {
        // The negative number starts a merge of everything, and the positive one goes on with it.
        for pages in std::iter::once(-500).chain(std::iter::repeat(500)) {
            let mut writer = self.writer().await?;
            let changes = || sqlx::query_scalar::<_, i64>("SELECT total_changes()");
            let before = changes().fetch_one(&mut *writer).await?;
            let merge = sqlx::query("INSERT INTO search (search, rank) VALUES ('merge', ?)");
            merge.bind(pages).execute(&mut *writer).await?;
            if changes().fetch_one(&mut *writer).await? - before < 2 {
                break;
            }
        }
        self.reclaim_space().await
    }

    /// Gives the pages of deleted sessions back to the file system.
    pub async fn reclaim_space(&self) -> Result<(), StoreError> {
        let free: u32 =
            sqlx::query_scalar("PRAGMA freelist_count").fetch_one(&self.readers).await?;
        // In steps, so that other sessions commit in between.
        for _ in 0..free.div_ceil(2000) {
            self.run_script("PRAGMA incremental_vacuum(2000)").await?;
        }
        // The checkpoint waits for readers while it holds up every commit, so it waits briefly.
        let script = "PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE); \
            PRAGMA busy_timeout = 5000";
        self.run_script(script).await
    }

    async fn run_script(&self, script: &'static str) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        sqlx::raw_sql(script).execute(&mut *writer).await?;
        Ok(())
    }

    /// Writes a consistent copy while commits go on.
    pub async fn backup(&self, target: &Path) -> Result<(), StoreError> {
        // A connection of its own leaves the pool to the sessions.
        let mut connection =
            SqliteConnection::connect_with(&self.readers.connect_options()).await?;
        copy_database(&mut connection, target).await?;
        Ok(connection.close().await?)
    }
}

/// The copy is private to the user, and has its name only once it is whole and on disk.
pub(crate) async fn copy_database(
    connection: &mut SqliteConnection,
    target: &Path,
) -> Result<(), StoreError> {
    let failed = |source| StoreError::File { path: target.to_owned(), source };
    let directory = target.parent().unwrap_or(Path::new("/"));
    let copy = tempfile::NamedTempFile::new_in(directory).map_err(failed)?;
    sqlx::query("VACUUM INTO ?").bind(copy.path().to_string_lossy()).execute(connection).await?;
    let synced = tokio::fs::File::from_std(copy.reopen().map_err(failed)?).sync_all().await;
    synced.map_err(failed)?;
    copy.persist(target).map_err(|error| failed(error.error))?;
    Ok(())
}
