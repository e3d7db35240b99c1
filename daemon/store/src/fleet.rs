//! How far the user has read, and the sessions with what a glance at them needs.

use std::path::PathBuf;

use clauded_proto::{Pause, Session, SessionId, TimeMs};
use sqlx::{QueryBuilder, Sqlite};

use crate::{Store, StoreError};

/// Follows an `INSERT INTO seen`.
pub(crate) const SEEN_MOVES_ON: &str =
    "ON CONFLICT DO UPDATE SET seq = max(seq, excluded.seq), time = excluded.time";

/// A top-level session.
#[derive(Debug)]
pub struct Glance {
    pub session: Session,
    pub seen_seq: u64,
    /// That of one of its agents.
    pub agent_pause: Option<Pause>,
}

#[derive(Debug, Clone, Copy)]
pub enum Glances<'a> {
    /// All that are busy, and this many of the latest that are not archived.
    Latest(u32),
    Of(&'a [SessionId]),
}

impl Store {
    /// In no order.
    pub async fn glances(&self, which: Glances<'_>) -> Result<Vec<Glance>, StoreError> {
        let mut sql = QueryBuilder::<Sqlite>::new(
            "SELECT state, coalesce(seen.seq, 0), CASE WHEN busy THEN \
             (SELECT agent.state ->> '$.turn.pause' FROM sessions AS agent \
             WHERE agent.root = top.id AND agent.busy AND agent.state ->> 'status' = 'paused') END \
             FROM sessions AS top LEFT JOIN seen ON session = top.id WHERE +root IS NULL AND id IN (",
        );
        match which {
            Glances::Latest(count) => sql
                .push("SELECT id FROM sessions WHERE busy UNION ALL SELECT * FROM (")
                .push("SELECT id FROM sessions WHERE root IS NULL AND NOT archived ")
                .push("ORDER BY active_at DESC, id DESC LIMIT ")
                .push_bind(count),
            Glances::Of(ids) => {
                sql.push("SELECT value FROM json_each(").push_bind(serde_json::to_string(ids)?)
            }
        };
        let rows: Vec<(String, u64, Option<String>)> =
            sql.push("))").build_query_as().fetch_all(&self.readers).await?;
        let glance = |(state, seen_seq, pause): (String, u64, Option<String>)| {
            let agent_pause = pause.as_deref().map(serde_json::from_str).transpose()?;
            Ok(Glance { session: serde_json::from_str(&state)?, seen_seq, agent_pause })
        };
        rows.into_iter().map(glance).collect()
    }

    /// The last event that the user has seen, and when they looked.
    pub async fn seen(&self, session: &SessionId) -> Result<Option<(u64, TimeMs)>, StoreError> {
        let query = sqlx::query_as("SELECT seq, time FROM seen WHERE session = ?");
        Ok(query.bind(session.as_str()).fetch_optional(&self.readers).await?)
    }

    /// Does nothing for a session that has gone.
    pub async fn set_seen(
        &self,
        session: &SessionId,
        seq: u64,
        time_ms: TimeMs,
    ) -> Result<(), StoreError> {
        let mut sql = QueryBuilder::<Sqlite>::new("INSERT INTO seen SELECT id, ");
        sql.push_bind(seq as i64).push(", ").push_bind(time_ms);
        sql.push(" FROM sessions WHERE id = ").push_bind(session.as_str());
        sql.push(" ").push(SEEN_MOVES_ON);
        let mut writer = self.writer().await?;
        sql.build().execute(&mut *writer).await?;
        Ok(())
    }

    /// The files that the session changed after `seq`, or its agents after `time_ms`. By path.
    pub async fn files_changed_since(
        &self,
        session: &SessionId,
        seq: u64,
        time_ms: TimeMs,
    ) -> Result<Vec<PathBuf>, StoreError> {
        let sql = "SELECT path FROM file_changes WHERE session = ?1 AND seq > ?2 UNION \
                   SELECT path FROM file_changes JOIN events USING (session, seq) WHERE time > ?3 \
                   AND session IN (SELECT id FROM sessions WHERE root = ?1) ORDER BY 1";
        let query = sqlx::query_scalar::<_, String>(sql).bind(session.as_str());
        let paths = query.bind(seq as i64).bind(time_ms).fetch_all(&self.readers).await?;
        Ok(paths.into_iter().map(PathBuf::from).collect())
    }
}
