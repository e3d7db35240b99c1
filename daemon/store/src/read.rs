//! Queries. They run beside the writer and see only what it has committed.

use std::path::PathBuf;

use bytes::Bytes;
use clauded_proto::{ApprovalId, BlobId, PromptId, Session, SessionId, TimeMs, limits};
use futures_util::TryStreamExt;
use sqlx::{QueryBuilder, Sqlite};

use crate::payload::{Decompressed, Payload};
use crate::{EventRow, FileChange, KnownPrompt, Mark, Store, StoreError};

/// Which end of the log a page of events grows from.
#[derive(Debug, Clone, Copy)]
pub enum Cursor {
    After(u64),
    Before(u64),
}

#[derive(Debug, Default)]
pub struct SessionFilter {
    pub cwd: Option<PathBuf>,
    pub id_prefix: Option<String>,
    pub include_archived: bool,
    /// Only sessions that come after this one in the list.
    pub after: Option<ListPosition>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ListPosition {
    pub active_at_ms: TimeMs,
    pub session_id: SessionId,
}

pub(crate) type EventColumns = (i64, TimeMs, Mark, u32, Payload);

impl Store {
    pub async fn session(&self, id: &SessionId) -> Result<Option<Session>, StoreError> {
        let state: Option<String> = sqlx::query_scalar("SELECT state FROM sessions WHERE id = ?")
            .bind(id.as_str())
            .fetch_optional(&self.readers)
            .await?;
        Ok(state.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// The most recently active first, and where to go on if the page is full.
    pub async fn sessions(
        &self,
        filter: &SessionFilter,
        limit: u32,
    ) -> Result<(Vec<Session>, Option<ListPosition>), StoreError> {
        let mut sql = QueryBuilder::<Sqlite>::new("SELECT active_at, state FROM sessions WHERE 1");
        if !filter.include_archived {
            sql.push(" AND NOT archived");
        }
        if let Some(cwd) = &filter.cwd {
            let cwd = cwd.to_string_lossy();
            sql.push(" AND (cwd = ").push_bind(&*cwd);
            // The column says where a session was started, and only the state that it has moved.
            if cwd.contains(clauded_proto::WORKTREES_FOLDER) {
                sql.push(" OR state ->> 'cwd' = ").push_bind(&*cwd);
            }
            sql.push(")");
        }
        if let Some(prefix) = &filter.id_prefix {
            sql.push(" AND id BETWEEN ").push_bind(prefix);
            sql.push(" AND ").push_bind(format!("{prefix}{}", char::MAX));
        } else {
            sql.push(" AND root IS NULL");
        }
        if let Some(after) = &filter.after {
            sql.push(" AND (active_at, id) < (").push_bind(after.active_at_ms);
            sql.push(", ").push_bind(after.session_id.as_str()).push(")");
        }
        sql.push(" ORDER BY active_at DESC, id DESC LIMIT ").push_bind(limit + 1);

        let mut rows = sql.build_query_as::<(TimeMs, String)>().fetch(&self.readers);
        let (mut page, mut bytes, mut position) = (Vec::new(), 0, None);
        while let Some((active_at_ms, state)) = rows.try_next().await? {
            if page.len() == limit as usize || bytes > limits::PAGE_BYTES {
                return Ok((page, position));
            }
            bytes += state.len();
            let session: Session = serde_json::from_str(&state)?;
            position = Some(ListPosition { active_at_ms, session_id: session.session_id.clone() });
            page.push(session);
        }
        Ok((page, None))
    }

    /// Those with a turn, a queue or tasks.
    pub async fn busy_sessions(&self) -> Result<Vec<Session>, StoreError> {
        let states: Vec<String> = sqlx::query_scalar("SELECT state FROM sessions WHERE busy")
            .fetch_all(&self.readers)
            .await?;
        states.iter().map(|state| Ok(serde_json::from_str(state)?)).collect()
    }

    /// Those with nothing to do since before this time.
    pub async fn sessions_idle_since(&self, time_ms: TimeMs) -> Result<Vec<SessionId>, StoreError> {
        let sql = "SELECT id FROM sessions WHERE active_at < ? AND NOT busy AND NOT archived \
                   AND root IS NULL AND NOT EXISTS (SELECT 1 FROM schedules WHERE session = sessions.id)";
        let ids: Vec<String> =
            sqlx::query_scalar(sql).bind(time_ms).fetch_all(&self.readers).await?;
        Ok(ids.into_iter().map(SessionId::from).collect())
    }

    /// A page in rising order. It may hold fewer than `limit` events if they are large.
    pub async fn events(
        &self,
        session: &SessionId,
        cursor: Cursor,
        limit: u32,
    ) -> Result<Vec<EventRow>, StoreError> {
        let (sql, seq) = match cursor {
            Cursor::After(seq) => (
                "SELECT seq, time, mark, version, payload FROM events \
                 WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?",
                seq,
            ),
            Cursor::Before(seq) => (
                "SELECT seq, time, mark, version, payload FROM events \
                 WHERE session = ? AND seq < ? ORDER BY seq DESC LIMIT ?",
                seq,
            ),
        };
        let query = sqlx::query_as(sql).bind(session.as_str()).bind(saturate(seq)).bind(limit);
        let mut rows = query.fetch(&self.readers);
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < limits::PAGE_BYTES
            && let Some(event) = rows.try_next().await?.map(event_row)
        {
            bytes += event.payload.len();
            page.push(event);
        }
        page.sort_by_key(|event| event.seq);
        Ok(page)
    }

    /// The last event up to `seq` that loading may start from.
    pub async fn last_snapshot(
        &self,
        session: &SessionId,
        seq: u64,
    ) -> Result<Option<u64>, StoreError> {
        let sql = "SELECT max(seq) FROM events INDEXED BY snapshots \
                   WHERE session = ? AND mark = 1 AND seq <= ?";
        let query = sqlx::query_scalar(sql).bind(session.as_str()).bind(saturate(seq));
        Ok(query.fetch_one(&self.readers).await?)
    }

    /// `None` unless this session refers to the blob.
    pub async fn blob(
        &self,
        session: &SessionId,
        id: &BlobId,
    ) -> Result<Option<Bytes>, StoreError> {
        let sql =
            "SELECT data FROM blob_refs JOIN blobs ON id = blob WHERE session = ? AND blob = ?";
        let query = sqlx::query_scalar(sql).bind(session.as_str()).bind(id.as_str());
        Ok(query.fetch_optional(&self.readers).await?.map(|Decompressed(data)| data.into()))
    }

    pub async fn prompt(
        &self,
        session: &SessionId,
        id: &PromptId,
    ) -> Result<Option<KnownPrompt>, StoreError> {
        let sql = "SELECT seq, content_hash FROM prompts WHERE session = ? AND id = ?";
        let query =
            sqlx::query_as::<_, (u64, String)>(sql).bind(session.as_str()).bind(id.as_str());
        let row = query.fetch_optional(&self.readers).await?;
        Ok(row.map(|(seq, hash)| KnownPrompt { seq, content_hash: hash.into() }))
    }

    pub async fn session_of_approval(
        &self,
        id: &ApprovalId,
    ) -> Result<Option<SessionId>, StoreError> {
        let query = sqlx::query_scalar::<_, String>("SELECT session FROM approvals WHERE id = ?");
        Ok(query.bind(id.as_str()).fetch_optional(&self.readers).await?.map(SessionId::from))
    }

    /// What the session changed after `seq`, and its agents since that event, each with who did.
    /// The oldest come first. A session's own keep their order even if the clock was set back.
    pub async fn file_changes(
        &self,
        session: &SessionId,
        seq: u64,
    ) -> Result<Vec<(SessionId, FileChange)>, StoreError> {
        let sql = "SELECT session, seq, path, before_blob, after_hash \
                   FROM file_changes JOIN events USING (session, seq) \
                   WHERE session IN (SELECT ?1 UNION ALL SELECT id FROM sessions WHERE root = ?1) \
                   AND iif(session = ?1, seq > ?2, ?2 = 0 OR (time, id) > \
                   (SELECT time, id FROM events WHERE session = ?1 AND seq = ?2)) \
                   ORDER BY max(time) OVER (PARTITION BY session ORDER BY seq), id";
        let query = sqlx::query_as::<_, (String, u64, String, Option<String>, Option<String>)>(sql);
        let rows =
            query.bind(session.as_str()).bind(saturate(seq)).fetch_all(&self.readers).await?;
        let changes = rows.into_iter().map(|(session, seq, path, before, after)| {
            let (before, after) = (before.map(BlobId::from), after.map(BlobId::from));
            (session.into(), FileChange { seq, path: path.into(), before, after })
        });
        Ok(changes.collect())
    }
}

pub(crate) fn event_row((seq, time_ms, mark, version, Payload(payload)): EventColumns) -> EventRow {
    EventRow { seq: seq as u64, time_ms, mark, version, payload }
}

fn saturate(seq: u64) -> i64 {
    i64::try_from(seq).unwrap_or(i64::MAX)
}
