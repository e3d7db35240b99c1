//! Reading all that belongs to a session, and storing one that comes from another daemon.

use std::sync::Arc;

use clauded_proto::{BlobId, Checklist, Draft, DraftPlace, PromptId, SessionId, limits};
use sqlx::{Connection, SqliteConnection};
use tokio::sync::mpsc;

use crate::{Commit, KnownPrompt, Store, StoreError, chat, checklists, search, writer};

/// A part of a tree of sessions. Each comes after the commit that makes its session.
pub enum Piece {
    Commit(Arc<Commit>),
    /// The session needs a blob that an earlier piece has stored, from this `seq` on.
    Reference(SessionId, BlobId, u64),
    /// With the last id that it has given out.
    Checklist(Checklist, u64),
    Draft(DraftPlace, Draft),
    End,
}

impl Store {
    /// A page of the session's blobs after this one, each with the first event that needed it.
    pub async fn blobs_of(
        &self,
        session: &SessionId,
        after: &str,
    ) -> Result<Vec<(BlobId, u64)>, StoreError> {
        let sql = "SELECT blob, seq FROM blob_refs WHERE session = ? AND blob > ? \
                   ORDER BY blob LIMIT ?";
        let query = sqlx::query_as::<_, (String, u64)>(sql).bind(session.as_str()).bind(after);
        let rows = query.bind(limits::PAGE_ITEMS).fetch_all(&self.readers).await?;
        Ok(rows.into_iter().map(|(id, seq)| (id.into(), seq)).collect())
    }

    /// A page of the session's prompts, in the order of their ids.
    pub async fn prompts_of(
        &self,
        session: &SessionId,
        after: Option<&str>,
    ) -> Result<Vec<(PromptId, KnownPrompt)>, StoreError> {
        let sql = "SELECT id, seq, content_hash FROM prompts \
                   WHERE session = ?1 AND (?2 IS NULL OR id > ?2) ORDER BY id LIMIT ?3";
        let query = sqlx::query_as::<_, (String, u64, String)>(sql).bind(session.as_str());
        let rows = query.bind(after).bind(limits::PAGE_ITEMS).fetch_all(&self.readers).await?;
        let known = |(id, seq, hash): (String, u64, String)| {
            (id.into(), KnownPrompt { seq, content_hash: hash.into() })
        };
        Ok(rows.into_iter().map(known).collect())
    }

    /// Stores a tree in one transaction, in place of the logs that it left here earlier. Nothing is
    /// stored unless [`Piece::End`] comes, and no other commit is made meanwhile.
    pub async fn install(
        &self,
        root: &SessionId,
        mut pieces: mpsc::Receiver<Piece>,
    ) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
        clear_logs(&mut transaction, root).await?;
        while let Some(piece) = pieces.recv().await {
            match piece {
                Piece::Commit(commit) => {
                    writer::write_within(&mut transaction, Arc::clone(&commit)).await?;
                    let query = sqlx::query("UPDATE sessions SET cwd = ? WHERE id = ?");
                    let query = query.bind(commit.session.cwd.to_string_lossy());
                    query
                        .bind(commit.session.session_id.as_str())
                        .execute(&mut *transaction)
                        .await?;
                }
                Piece::Reference(session, blob, seq) => {
                    let query = sqlx::query("INSERT OR IGNORE INTO blob_refs VALUES (?, ?, ?)");
                    let query = query.bind(session.as_str()).bind(blob.as_str()).bind(seq as i64);
                    query.execute(&mut *transaction).await?;
                }
                Piece::Checklist(list, last_id) => {
                    checklists::write(&mut transaction, &list, last_id).await?;
                }
                Piece::Draft(place, Draft { text, attachments }) => {
                    let query = chat::draft_query(&place, &text, Some(&attachments))?;
                    query.execute(&mut *transaction).await?;
                }
                Piece::End => return Ok(transaction.commit().await?),
            }
        }
        Ok(transaction.rollback().await?)
    }
}

/// The rows of the sessions stay, and with them what only holds on this machine, such as the
/// changes to its files.
async fn clear_logs(connection: &mut SqliteConnection, root: &SessionId) -> Result<(), StoreError> {
    for sql in [
        "DELETE FROM prompts WHERE session IN (SELECT id FROM sessions WHERE id = ?1 OR root = ?1)",
        "DELETE FROM blob_refs WHERE session IN (SELECT id FROM sessions WHERE id = ?1 OR root = ?1)",
        "DELETE FROM drafts WHERE session IN (SELECT id FROM sessions WHERE id = ?1 OR root = ?1)",
    ] {
        sqlx::query(sql).bind(root.as_str()).execute(&mut *connection).await?;
    }
    search::delete_events(connection, root).await
}
