//! The runs of workflows, which are sessions.

use clauded_proto::{Session, SessionId};

use crate::{Store, StoreError};

impl Store {
    /// A page with the newest first, and where to go on if there are more. `named` is the start of
    /// a run's id, its name, or that of its workflow.
    pub async fn workflow_runs(
        &self,
        root: Option<&SessionId>,
        named: Option<&str>,
        before: i64,
        limit: u32,
    ) -> Result<(Vec<Session>, Option<i64>), StoreError> {
        let sql = "SELECT rowid, state FROM sessions INDEXED BY workflow_runs \
                   WHERE is_workflow = 1 AND rowid < ?1 AND (?2 IS NULL OR root = ?2) \
                   AND (?3 IS NULL OR name = ?3 OR substr(id, 1, length(?3)) = ?3 \
                   OR state ->> '$.workflow.name' = ?3) ORDER BY rowid DESC LIMIT ?4";
        let query = sqlx::query_as(sql).bind(before).bind(root.map(SessionId::as_str)).bind(named);
        let mut rows: Vec<(i64, String)> = query.bind(limit + 1).fetch_all(&self.readers).await?;
        let has_more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        let runs = rows.iter().map(|(_, state)| serde_json::from_str(state));
        Ok((runs.collect::<Result<_, _>>()?, rows.last().filter(|_| has_more).map(|row| row.0)))
    }
}
