//! Notes, their versions and their index. The caller sees to it that one write follows another.

use clauded_proto::{TimeMs, limits};
use serde_json::json;
use sqlx::{Connection, FromRow, SqliteConnection};

use crate::{Store, StoreError};

/// One version of a note.
#[derive(Debug, Clone, PartialEq, FromRow)]
pub struct NoteRow {
    pub shelf: String,
    pub name: String,
    /// A write ignores it, and takes the next number.
    pub version: u32,
    pub time: TimeMs,
    pub session: Option<String>,
    pub project: String,
    pub deleted: bool,
    pub kind: String,
    pub description: String,
    pub body: String,
}

pub struct NoteWrite {
    pub row: NoteRow,
    /// Lists start with the highest.
    pub priority: u8,
    /// What a search finds it by, with spaces in between.
    pub head_terms: String,
    pub body_terms: String,
}

#[derive(Debug, Clone, PartialEq, FromRow)]
pub struct DreamRow {
    pub project: String,
    pub time: TimeMs,
    pub since: TimeMs,
    pub session: String,
    pub prompt: String,
}

/// Selects [`NoteRow`]s from `n`, which holds rows of `memory_notes`, and their versions `v`.
macro_rules! select_notes {
    ($($rest:literal),+) => {
        concat!(
            "SELECT n.shelf, n.name, v.version, v.time, v.session, v.project, v.deleted, v.kind, \
             v.description, v.body FROM ",
            $($rest),+
        )
    };
}

impl Store {
    /// The latest versions of one note, the newest first.
    pub async fn note_versions(
        &self,
        shelf: &str,
        name: &str,
        limit: u32,
    ) -> Result<Vec<NoteRow>, StoreError> {
        let sql = select_notes!(
            "memory_notes n JOIN memory_versions v ON v.note = n.id ",
            "WHERE shelf = ? AND name = ? ORDER BY v.version DESC LIMIT ?"
        );
        Ok(sqlx::query_as(sql).bind(shelf).bind(name).bind(limit).fetch_all(&self.readers).await?)
    }

    pub async fn note_count(&self, shelves: &[&str], deleted: bool) -> Result<usize, StoreError> {
        let sql = "SELECT count(*) FROM memory_notes \
                   WHERE shelf IN (SELECT value FROM json_each(?)) AND deleted = ?";
        let query = sqlx::query_scalar::<_, u32>(sql).bind(json!(shelves).to_string());
        Ok(query.bind(deleted).fetch_one(&self.readers).await? as usize)
    }

    /// By priority, then the newest first, then by name.
    pub async fn notes(
        &self,
        shelves: &[&str],
        deleted: bool,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<NoteRow>, StoreError> {
        let sql = select_notes!(
            "(SELECT id FROM memory_notes WHERE shelf IN (SELECT value FROM json_each(?)) ",
            "AND deleted = ? ORDER BY priority DESC, time DESC, name LIMIT ? OFFSET ?) page ",
            "CROSS JOIN memory_notes n ON n.id = page.id ",
            "JOIN memory_versions v ON v.note = n.id AND v.version = n.version ",
            "ORDER BY n.priority DESC, n.time DESC, n.name"
        );
        let query = sqlx::query_as(sql).bind(json!(shelves).to_string()).bind(deleted);
        Ok(query.bind(limit as i64).bind(offset as i64).fetch_all(&self.readers).await?)
    }

    /// Those of the names that have a row, even a deleted one.
    pub async fn taken_note_names(
        &self,
        shelf: &str,
        names: &[&str],
    ) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT name FROM memory_notes \
                   WHERE shelf = ? AND name IN (SELECT value FROM json_each(?))";
        let query = sqlx::query_scalar(sql).bind(shelf).bind(json!(names).to_string());
        Ok(query.fetch_all(&self.readers).await?)
    }

    /// For each term, how many notes of any shelf hold it, counting no further than `most`.
    pub async fn note_term_counts(
        &self,
        terms: &[String],
        most: u32,
    ) -> Result<Vec<u32>, StoreError> {
        let sql = "SELECT (SELECT count(*) FROM \
                   (SELECT 1 FROM memory_search WHERE memory_search MATCH term.value LIMIT ?)) \
                   FROM json_each(?) term ORDER BY term.key";
        let phrases: Vec<_> = terms.iter().map(|term| phrase(term)).collect();
        let query = sqlx::query_scalar(sql).bind(most).bind(json!(phrases).to_string());
        Ok(query.fetch_all(&self.readers).await?)
    }

    /// The notes that best match any of the terms, of which there must be one.
    pub async fn search_notes(
        &self,
        shelves: &[&str],
        terms: &[&str],
        limit: usize,
    ) -> Result<Vec<NoteRow>, StoreError> {
        let sql = select_notes!(
            "(SELECT id FROM memory_search CROSS JOIN memory_notes ON id = memory_search.rowid ",
            "WHERE memory_search MATCH ? AND +shelf IN (SELECT value FROM json_each(?)) ",
            "ORDER BY bm25(memory_search, 4, 1) LIMIT ?) hit ",
            "CROSS JOIN memory_notes n ON n.id = hit.id ",
            "JOIN memory_versions v ON v.note = n.id AND v.version = n.version"
        );
        let phrases: Vec<_> = terms.iter().map(|term| phrase(term)).collect();
        let query = sqlx::query_as(sql).bind(phrases.join(" OR ")).bind(json!(shelves).to_string());
        Ok(query.bind(limit as i64).fetch_all(&self.readers).await?)
    }

    /// Adds a version, and returns its number.
    pub async fn write_note(&self, write: &NoteWrite) -> Result<u32, StoreError> {
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
        let version = add_version(&mut transaction, write).await?;
        transaction.commit().await?;
        Ok(version)
    }

    /// Removes a note with its history, and leaves none of its text in the database's files.
    pub async fn erase_note(&self, shelf: &str, name: &str) -> Result<(), StoreError> {
        {
            let mut writer = self.writer().await?;
            let mut transaction = writer.begin().await?;
            let script = "DELETE FROM memory_search WHERE rowid = \
                          (SELECT id FROM memory_notes WHERE shelf = ?1 AND name = ?2); \
                          DELETE FROM memory_notes WHERE shelf = ?1 AND name = ?2";
            sqlx::query(script).bind(shelf).bind(name).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        self.reclaim_space().await
    }

    pub async fn snapshot_stamp(&self, shelf: &str) -> Result<Option<TimeMs>, StoreError> {
        let query = sqlx::query_scalar("SELECT stamp FROM memory_snapshots WHERE shelf = ?");
        Ok(query.bind(shelf).fetch_optional(&self.readers).await?)
    }

    /// All of the writes are made, or none.
    pub async fn apply_snapshot(
        &self,
        shelf: &str,
        stamp: TimeMs,
        writes: &[NoteWrite],
    ) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        let mut transaction = writer.begin().await?;
        for write in writes {
            add_version(&mut transaction, write).await?;
        }
        let query = sqlx::query("INSERT OR REPLACE INTO memory_snapshots VALUES (?, ?)");
        query.bind(shelf).bind(stamp).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Each project's latest, the newest first.
    pub async fn dreams(&self) -> Result<Vec<DreamRow>, StoreError> {
        let sql = "SELECT * FROM memory_dreams ORDER BY time DESC";
        Ok(sqlx::query_as(sql).fetch_all(&self.readers).await?)
    }

    pub async fn record_dream(&self, dream: &DreamRow) -> Result<(), StoreError> {
        let mut writer = self.writer().await?;
        let query = sqlx::query("INSERT OR REPLACE INTO memory_dreams VALUES (?, ?, ?, ?, ?)");
        let query = query.bind(&dream.project).bind(dream.time).bind(dream.since);
        let query = query.bind(&dream.session).bind(&dream.prompt);
        query.execute(&mut *writer).await?;
        Ok(())
    }
}

async fn add_version(
    connection: &mut SqliteConnection,
    NoteWrite { row, priority, head_terms, body_terms }: &NoteWrite,
) -> Result<u32, StoreError> {
    let sql = "INSERT INTO memory_notes (shelf, name, version, deleted, priority, time) \
               VALUES (?, ?, 1, ?, ?, ?) ON CONFLICT DO UPDATE SET version = version + 1, \
               deleted = excluded.deleted, priority = excluded.priority, time = excluded.time \
               RETURNING id, version";
    let query = sqlx::query_as(sql).bind(&row.shelf).bind(&row.name).bind(row.deleted);
    let (id, version): (i64, u32) =
        query.bind(priority).bind(row.time).fetch_one(&mut *connection).await?;
    let script = "INSERT INTO memory_versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?); \
                  DELETE FROM memory_versions WHERE note = ? AND version <= ?; \
                  DELETE FROM memory_search WHERE rowid = ?; \
                  INSERT INTO memory_search (rowid, head, body) SELECT ?, ?, ? WHERE NOT ?";
    let query = sqlx::query(script).bind(id).bind(version).bind(row.time).bind(&row.session);
    let query = query.bind(&row.project).bind(row.deleted).bind(&row.kind).bind(&row.description);
    let query = query.bind(&row.body).bind(id).bind(version.saturating_sub(limits::NOTE_VERSIONS));
    let query = query.bind(id).bind(id).bind(head_terms).bind(body_terms).bind(row.deleted);
    query.execute(connection).await?;
    Ok(version)
}

/// Quoting keeps a term from being read as FTS5 syntax.
fn phrase(term: &str) -> String {
    format!("\"{}\"", term.replace('"', " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_latest_versions_are_kept_and_only_the_newest_is_found() {
        let folder = tempfile::TempDir::new().unwrap();
        let store = Store::open(&folder.path().join("db")).await.unwrap();
        for number in 1..=limits::NOTE_VERSIONS + 2 {
            let row = NoteRow {
                shelf: "s".into(),
                name: "n".into(),
                version: 0,
                time: 0,
                session: None,
                project: String::new(),
                deleted: false,
                kind: String::new(),
                description: String::new(),
                body: String::new(),
            };
            let (head_terms, body_terms) = (String::new(), format!("t{number}"));
            let write = NoteWrite { row, priority: 0, head_terms, body_terms };
            assert_eq!(store.write_note(&write).await.unwrap(), number);
        }
        let kept = store.note_versions("s", "n", 1000).await.unwrap();
        assert!(kept.iter().map(|row| row.version).eq((3..=102).rev()));
        let counts = store.note_term_counts(&["t101".into(), "t102".into()], 9).await.unwrap();
        assert_eq!(counts, [0, 1]);
        assert_eq!(store.search_notes(&["other"], &["t102"], 9).await.unwrap(), []);
    }
}
