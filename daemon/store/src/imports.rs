//! The transcripts that were brought in.

use clauded_proto::SessionId;

use crate::{Store, StoreError};

impl Store {
    /// The session that a transcript became, and its checkpoint.
    pub async fn import(&self, source: &str) -> Result<Option<(SessionId, String)>, StoreError> {
        let query = sqlx::query_as("SELECT session, checkpoint FROM imports WHERE source = ?");
        let row: Option<(String, String)> =
            query.bind(source).fetch_optional(&self.readers).await?;
        Ok(row.map(|(session, checkpoint)| (session.into(), checkpoint)))
    }

    /// Whether the session was given a prompt after this event.
    pub async fn was_prompted_after(
        &self,
        session: &SessionId,
        seq: u64,
    ) -> Result<bool, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT 1 FROM prompts WHERE session = ? AND seq > ?)",
        );
        Ok(query.bind(session.as_str()).bind(seq as i64).fetch_one(&self.readers).await?)
    }
}
