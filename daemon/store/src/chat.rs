//! Drafts, the history of typed prompts, and the companion.

use std::path::Path;

use clauded_proto::{Attachment, Draft, DraftPlace, SessionId};
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{Connection, Sqlite};

use crate::{Store, StoreError};

/// Of all directories together.
const HISTORY_ENTRIES: u32 = 5000;

impl Store {
    pub async fn draft(&self, place: &DraftPlace) -> Result<Draft, StoreError> {
        let sql = "SELECT text, coalesce(attachments, '[]') FROM drafts \
                   LEFT JOIN draft_attachments USING (place) WHERE place = ?";
        let query = sqlx::query_as::<_, (String, String)>(sql).bind(serde_json::to_string(place)?);
        Ok(match query.fetch_optional(&self.readers).await? {
            Some((text, attached)) => Draft { text, attachments: serde_json::from_str(&attached)? },
            None => Draft::default(),
        })
    }

    /// Without `attachments`, the stored ones stay.
    pub async fn save_draft(
        &self,
        place: &DraftPlace,
        text: &str,
        attachments: Option<&[Attachment]>,
    ) -> Result<(), StoreError> {
        self.write(draft_query(place, text, attachments)?).await
    }

    /// The latest first. With a `query`, other directories follow.
    pub async fn prompt_history(
        &self,
        cwd: &Path,
        query: Option<&str>,
        limit: u32,
    ) -> Result<Vec<String>, StoreError> {
        let sql = match query {
            Some(_) => {
                "SELECT text FROM prompt_history WHERE instr(lower(text), lower(?3)) \
                 GROUP BY text ORDER BY max(cwd = ?1) DESC, max(id) DESC LIMIT ?2"
            }
            None => {
                "SELECT text FROM prompt_history WHERE cwd = ?1 AND ?3 IS NULL \
                 GROUP BY text ORDER BY max(id) DESC LIMIT ?2"
            }
        };
        let found = sqlx::query_scalar(sql).bind(cwd.to_string_lossy()).bind(limit).bind(query);
        Ok(found.fetch_all(&self.readers).await?)
    }

    pub async fn add_to_prompt_history(
        &self,
        session: &SessionId,
        cwd: &Path,
        text: &str,
    ) -> Result<(), StoreError> {
        let script = "INSERT INTO prompt_history VALUES (NULL, ?, ?, ?); \
                      DELETE FROM prompt_history WHERE id <= last_insert_rowid() - ?";
        let query = sqlx::query(script).bind(session.as_str()).bind(cwd.to_string_lossy());
        self.write(query.bind(text).bind(HISTORY_ENTRIES)).await
    }

    /// Its name, and whether it is muted.
    pub async fn buddy(&self) -> Result<Option<(String, bool)>, StoreError> {
        Ok(sqlx::query_as("SELECT name, muted FROM buddy").fetch_optional(&self.readers).await?)
    }

    /// Its first name stays.
    pub async fn save_buddy(&self, name: &str, is_muted: bool) -> Result<(), StoreError> {
        let sql = "INSERT INTO buddy VALUES (1, ?, ?) \
                   ON CONFLICT DO UPDATE SET muted = excluded.muted";
        self.write(sqlx::query(sql).bind(name).bind(is_muted)).await
    }

    async fn write(&self, query: Query<'_, Sqlite, SqliteArguments>) -> Result<(), StoreError> {
        let mut writer = self.writer.lock().await;
        let mut transaction = writer.as_mut().ok_or(StoreError::Closed)?.begin().await?;
        query.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}

pub(crate) fn draft_query(
    place: &DraftPlace,
    text: &str,
    attachments: Option<&[Attachment]>,
) -> Result<Query<'static, Sqlite, SqliteArguments>, StoreError> {
    let key = serde_json::to_string(place)?;
    if text.is_empty() {
        return Ok(sqlx::query("DELETE FROM drafts WHERE place = ?").bind(key));
    }
    let session = match place {
        DraftPlace::Session(id) => Some(id.as_str()),
        DraftPlace::Directory(_) => None,
    };
    let attachments = attachments.map(serde_json::to_string).transpose()?;
    let script = "\
        INSERT INTO drafts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET text = excluded.text; \
        INSERT OR REPLACE INTO draft_attachments \
            SELECT * FROM (SELECT ?, ? AS attachments) WHERE attachments IS NOT NULL";
    let query = sqlx::query(script).bind(&key).bind(session).bind(text);
    Ok(query.bind(&key).bind(attachments))
}
