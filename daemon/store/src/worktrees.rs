//! The worktrees that the daemon looks after.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clauded_proto::{BlobId, Env, Session, SessionId, TimeMs};
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite};

use crate::{Store, StoreError};

#[derive(Debug, Clone)]
pub struct WorktreeRow {
    pub path: PathBuf,
    pub checkout: PathBuf,
    pub name: String,
    pub branch: String,
    pub base: String,
    pub session: SessionId,
    pub created_at_ms: TimeMs,
    pub is_ready: bool,
    pub env: Env,
    pub copied: BTreeMap<String, BlobId>,
}

#[derive(Default)]
pub struct WorktreeFilter<'a> {
    pub checkout: Option<&'a Path>,
    pub name: Option<&'a str>,
    /// Only those whose path sorts after this one.
    pub after: Option<&'a str>,
}

impl Store {
    pub async fn worktree(&self, path: &Path) -> Result<Option<WorktreeRow>, StoreError> {
        let query = sqlx::query("SELECT * FROM worktrees WHERE path = ?");
        let row = query.bind(path.to_string_lossy()).fetch_optional(&self.readers).await?;
        row.as_ref().map(worktree_row).transpose()
    }

    /// In the order of their paths.
    pub async fn worktrees(
        &self,
        filter: WorktreeFilter<'_>,
        limit: u32,
    ) -> Result<Vec<WorktreeRow>, StoreError> {
        let mut sql = QueryBuilder::<Sqlite>::new("SELECT * FROM worktrees WHERE path > ");
        sql.push_bind(filter.after.unwrap_or_default());
        if let Some(checkout) = filter.checkout {
            sql.push(" AND checkout = ").push_bind(checkout.to_string_lossy());
        }
        if let Some(name) = filter.name {
            sql.push(" AND name = ").push_bind(name);
        }
        let query = sql.push(" ORDER BY path LIMIT ").push_bind(limit).build();
        query.fetch_all(&self.readers).await?.iter().map(worktree_row).collect()
    }

    pub async fn save_worktree(&self, row: &WorktreeRow) -> Result<(), StoreError> {
        let sql = "INSERT OR REPLACE INTO worktrees VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let query = sqlx::query(sql).bind(row.path.to_string_lossy());
        let query = query.bind(row.checkout.to_string_lossy()).bind(&row.name).bind(&row.branch);
        let query = query.bind(&row.base).bind(row.session.as_str()).bind(row.created_at_ms);
        let query = query.bind(row.is_ready).bind(serde_json::to_string(&row.env)?);
        let query = query.bind(serde_json::to_string(&row.copied)?);
        query.execute(&mut *self.writer().await?).await?;
        Ok(())
    }

    pub async fn forget_worktree(&self, path: &Path) -> Result<(), StoreError> {
        let query =
            sqlx::query("DELETE FROM worktrees WHERE path = ?").bind(path.to_string_lossy());
        query.execute(&mut *self.writer().await?).await?;
        Ok(())
    }

    /// The sessions that are not closed, and work in this directory or below it.
    pub async fn open_sessions_in(&self, directory: &Path) -> Result<Vec<Session>, StoreError> {
        let sql = "SELECT state FROM sessions WHERE instr(state ->> 'cwd' || '/', ? || '/') = 1 \
                   AND state ->> 'status' != 'closed'";
        let query = sqlx::query_scalar::<_, String>(sql).bind(directory.to_string_lossy());
        let states = query.fetch_all(&self.readers).await?;
        states.iter().map(|state| Ok(serde_json::from_str(state)?)).collect()
    }
}

fn worktree_row(row: &SqliteRow) -> Result<WorktreeRow, StoreError> {
    let text = |column: &str| row.try_get::<String, _>(column);
    Ok(WorktreeRow {
        path: text("path")?.into(),
        checkout: text("checkout")?.into(),
        name: text("name")?,
        branch: text("branch")?,
        base: text("base")?,
        session: text("session")?.into(),
        created_at_ms: row.try_get("created_at")?,
        is_ready: row.try_get("ready")?,
        env: serde_json::from_str(&text("env")?)?,
        copied: serde_json::from_str(&text("copied")?)?,
    })
}
