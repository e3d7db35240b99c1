//! Drafts, the history of typed prompts, and the companion.

use std::path::Path;

use clauded_proto::{Attachment, Draft, DraftPlace, HistoryResponse, PromptEvent, SessionId};
use futures_util::TryStreamExt;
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
    ) -> Result<HistoryResponse, StoreError> {
        let sql = match query {
            Some(_) => {
                "SELECT text, session, media_seq FROM prompt_history ORDER BY cwd = ? DESC, id DESC"
            }
            None => {
                "SELECT text, session, media_seq FROM prompt_history WHERE cwd = ? ORDER BY id DESC"
            }
        };
        let rows = sqlx::query_as::<_, (String, String, Option<u64>)>(sql);
        let mut rows = rows.bind(cwd.to_string_lossy()).fetch(&self.readers);
        let (mut found, query) = (HistoryResponse::default(), query.map(without_case));
        while found.prompts.len() < limit as usize
            && let Some((text, session, media_seq)) = rows.try_next().await?
        {
            let is_wanted = query.as_ref().is_none_or(|query| without_case(&text).contains(query));
            if is_wanted && !found.prompts.contains(&text) {
                found.prompts.push(text);
                found
                    .media
                    .push(media_seq.map(|seq| PromptEvent { session_id: session.into(), seq }));
            }
        }
        Ok(found)
    }

    pub async fn add_to_prompt_history(
        &self,
        session: &SessionId,
        cwd: &Path,
        text: &str,
        media_seq: Option<u64>,
    ) -> Result<(), StoreError> {
        let script = "INSERT INTO prompt_history VALUES (NULL, ?, ?, ?, ?); \
                      DELETE FROM prompt_history WHERE id <= last_insert_rowid() - ?";
        let query = sqlx::query(script).bind(session.as_str()).bind(cwd.to_string_lossy());
        let media_seq = media_seq.and_then(|seq| i64::try_from(seq).ok());
        self.write(query.bind(text).bind(media_seq).bind(HISTORY_ENTRIES)).await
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
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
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
    let session = place.session_id().map(SessionId::as_str);
    let attachments = attachments.map(serde_json::to_string).transpose()?;
    let script = "\
        INSERT INTO drafts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET text = excluded.text; \
        INSERT OR REPLACE INTO draft_attachments \
            SELECT * FROM (SELECT ?, ? AS attachments) WHERE attachments IS NOT NULL";
    let query = sqlx::query(script).bind(&key).bind(session).bind(text);
    Ok(query.bind(&key).bind(attachments))
}

/// SQLite knows the cases of ASCII alone. Capitals, since `ß` and `ς` meet `ss` and `σ` only there.
fn without_case(text: &str) -> String {
    text.to_uppercase()
}
