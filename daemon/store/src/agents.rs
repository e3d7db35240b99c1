//! Trees of agents, and the letters between sessions.

use clauded_proto::{Session, SessionId, TimeMs, limits};
use futures_util::TryStreamExt;
use sqlx::Connection;

use crate::{Letter, Store, StoreError};

/// Keeps one commit of the recipient small.
pub const LETTERS_AT_ONCE: usize = 256;

/// An agent, as far as a message needs to know it.
#[derive(Debug, Clone, PartialEq)]
pub struct Address {
    pub session_id: SessionId,
    pub parent_id: SessionId,
    pub name: String,
    pub is_teammate: bool,
    pub is_closed: bool,
    /// It is a workflow's run, or one of its steps.
    pub is_scripted: bool,
}

/// A message, which counts against the limit between two sessions.
pub struct CountedLetter {
    /// Whom it is meant for. The letter may go to that one's parent first.
    pub meant_for: SessionId,
    pub letter: Letter,
}

impl Store {
    /// A page in the order of their starts, and where to go on if it is full.
    pub async fn agents(
        &self,
        root: &SessionId,
        after: i64,
        limit: u32,
    ) -> Result<(Vec<Session>, Option<i64>), StoreError> {
        let sql = "SELECT rowid, state FROM sessions WHERE root = ? AND rowid > ? ORDER BY rowid";
        let query = sqlx::query_as::<_, (i64, String)>(sql).bind(root.as_str()).bind(after);
        let mut rows = query.fetch(&self.readers);
        let (mut page, mut bytes, mut last) = (Vec::new(), 0, after);
        while let Some((rowid, state)) = rows.try_next().await? {
            if page.len() == limit as usize || bytes > limits::PAGE_BYTES {
                return Ok((page, Some(last)));
            }
            (bytes, last) = (bytes + state.len(), rowid);
            page.push(serde_json::from_str(&state)?);
        }
        Ok((page, None))
    }

    /// All under a root, the newest first.
    pub async fn addresses(&self, root: &SessionId) -> Result<Vec<Address>, StoreError> {
        let sql = "SELECT id, parent, name, \
                   state ->> '$.agent.kind' = 'teammate', state ->> 'status' = 'closed', \
                   state ->> '$.agent.kind' IN ('workflow', 'step') \
                   FROM sessions WHERE root = ? ORDER BY rowid DESC";
        let rows: Vec<(String, String, String, bool, bool, bool)> =
            sqlx::query_as(sql).bind(root.as_str()).fetch_all(&self.readers).await?;
        let addresses =
            rows.into_iter().map(|(id, parent, name, is_teammate, is_closed, is_scripted)| {
                Address {
                    session_id: id.into(),
                    parent_id: parent.into(),
                    name,
                    is_teammate,
                    is_closed,
                    is_scripted,
                }
            });
        Ok(addresses.collect())
    }

    /// Those under a root that are not closed.
    pub async fn busy_agents(&self, root: &SessionId) -> Result<Vec<Session>, StoreError> {
        let query = sqlx::query_scalar("SELECT state FROM sessions WHERE root = ? AND busy");
        let states: Vec<String> = query.bind(root.as_str()).fetch_all(&self.readers).await?;
        states.iter().map(|state| Ok(serde_json::from_str(state)?)).collect()
    }

    pub async fn agents_since(&self, root: &SessionId, time_ms: TimeMs) -> Result<u32, StoreError> {
        let sql = "SELECT count(*) FROM sessions WHERE root = ? AND state ->> 'createdAtMs' >= ?";
        let query = sqlx::query_scalar(sql).bind(root.as_str()).bind(time_ms);
        Ok(query.fetch_one(&self.readers).await?)
    }

    /// The oldest of those that wait for a session, each with its number.
    pub async fn letters(&self, recipient: &SessionId) -> Result<Vec<(i64, String)>, StoreError> {
        let sql = "SELECT id, payload FROM letters WHERE recipient = ? ORDER BY id LIMIT ?";
        let query = sqlx::query_as(sql).bind(recipient.as_str()).bind(LETTERS_AT_ONCE as i64);
        Ok(query.fetch_all(&self.readers).await?)
    }

    pub async fn sessions_with_letters(&self) -> Result<Vec<SessionId>, StoreError> {
        let query = sqlx::query_scalar("SELECT DISTINCT recipient FROM letters");
        let ids: Vec<String> = query.fetch_all(&self.readers).await?;
        Ok(ids.into_iter().map(SessionId::from).collect())
    }

    /// For a letter that comes from no session's commit.
    pub async fn post(&self, letter: &Letter) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        insert(&mut writer, letter).await
    }

    /// Posts all, unless that would be more than `limit` messages to one of them since the user
    /// last prompted the sender or its root. Returns that one, if so.
    pub async fn post_counted(
        &self,
        sender: &SessionId,
        root: &SessionId,
        letters: &[CountedLetter],
        limit: u32,
    ) -> Result<Option<SessionId>, StoreError> {
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
        for CountedLetter { meant_for, letter } in letters {
            if count(&mut transaction, sender, root, meant_for.as_str()).await? > limit {
                transaction.rollback().await?;
                return Ok(Some(meant_for.clone()));
            }
            insert(&mut transaction, letter).await?;
        }
        transaction.commit().await?;
        Ok(None)
    }

    /// Counts a message that no letter carries, and returns how many that makes.
    pub async fn count_message(
        &self,
        sender: &SessionId,
        root: &SessionId,
        recipient: &str,
    ) -> Result<u32, StoreError> {
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
        let messages = count(&mut transaction, sender, root, recipient).await?;
        transaction.commit().await?;
        Ok(messages)
    }
}

async fn count(
    connection: &mut sqlx::SqliteConnection,
    sender: &SessionId,
    root: &SessionId,
    recipient: &str,
) -> Result<u32, StoreError> {
    let sql = "INSERT INTO exchanges \
        VALUES (?1, ?2, (SELECT count(*) FROM prompts WHERE session IN (?1, ?3)), 1) \
        ON CONFLICT DO UPDATE SET prompts = excluded.prompts, \
        messages = iif(prompts = excluded.prompts, messages + 1, 1) RETURNING messages";
    let query = sqlx::query_scalar(sql).bind(sender.as_str()).bind(recipient).bind(root.as_str());
    Ok(query.fetch_one(connection).await?)
}

/// A letter for a session that is gone is dropped.
async fn insert(
    connection: &mut sqlx::SqliteConnection,
    letter: &Letter,
) -> Result<(), StoreError> {
    let sql = "INSERT INTO letters (recipient, payload) SELECT id, ? FROM sessions WHERE id = ?";
    let query = sqlx::query(sql).bind(&letter.payload).bind(letter.recipient.as_str());
    query.execute(connection).await?;
    Ok(())
}
