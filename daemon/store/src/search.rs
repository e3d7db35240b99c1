//! Full-text search. The index follows the log at its own pace, off the path of any turn.

use clauded_proto::{SessionId, is_unspaced};
use sqlx::{Connection, FromRow, QueryBuilder, Row, Sqlite, SqliteConnection};

use crate::read::{EventColumns, event_row};
use crate::{EventRow, Store, StoreError};

/// Each batch holds up the writer, so it is small.
const BATCH_EVENTS: i64 = 256;

#[derive(Debug)]
pub struct SearchRow {
    /// Orders all events in the store, and serves as a cursor.
    pub position: i64,
    pub session_id: SessionId,
    pub title: String,
    /// The event is left to be read by itself, since a page of long prompts would be gigabytes.
    pub seq: u64,
}

impl Store {
    /// Indexes the searchable events that were committed since the last call.
    pub async fn update_index(&self, text_of: fn(&EventRow) -> String) -> Result<(), StoreError> {
        let newest: Option<i64> =
            sqlx::query_scalar("SELECT max(id) FROM events").fetch_one(&self.readers).await?;
        loop {
            let mut connection = self.writer().await?;
            let sql = "SELECT seq, time, mark, version, payload, id FROM events \
                       WHERE id > (SELECT indexed_event FROM daemon) AND id <= ? AND mark = 2 \
                       ORDER BY id LIMIT ?";
            let query = sqlx::query(sql).bind(newest).bind(BATCH_EVENTS);
            let rows = query.fetch_all(&mut *connection).await?;
            let Some(last) = rows.last().map(|row| row.get::<i64, _>("id")) else { return Ok(()) };

            let mut script = QueryBuilder::<Sqlite>::new("INSERT INTO search (rowid, text) ");
            script.push_values(rows, |mut values, row| {
                // A damaged event must not keep all later ones out.
                let text = EventColumns::from_row(&row).map(|event| text_of(&event_row(event)));
                values.push_bind(row.get::<i64, _>("id"));
                values.push_bind(space_out(&text.unwrap_or_default()));
            });
            script.push("; UPDATE daemon SET indexed_event = ").push_bind(last);
            let mut transaction = connection.begin().await?;
            script.build().persistent(false).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
    }

    /// The newest events before `position` that hold every term. A term's last word may go on.
    pub async fn search(
        &self,
        terms: &[&str],
        session: Option<&SessionId>,
        position: Option<i64>,
        limit: u32,
    ) -> Result<Vec<SearchRow>, StoreError> {
        // Quoting keeps the user's text from being read as FTS5 syntax.
        let phrases =
            terms.iter().map(|term| format!("\"{}\"*", space_out(term).replace('"', " ")));
        let sql = "SELECT events.id, session, state ->> 'title', seq \
                   FROM search CROSS JOIN events ON events.id = search.rowid \
                   CROSS JOIN sessions ON sessions.id = session \
                   WHERE search MATCH ?1 AND search.rowid < ?2 AND (?3 IS NULL OR session = ?3) \
                   ORDER BY search.rowid DESC LIMIT ?4";
        let rows: Vec<(i64, String, _, _)> = sqlx::query_as(sql)
            .bind(phrases.collect::<Vec<_>>().join(" "))
            .bind(position.unwrap_or(i64::MAX))
            .bind(session.map(SessionId::as_str))
            .bind(limit)
            .fetch_all(&self.readers)
            .await?;
        let found = rows.into_iter().map(|(position, session, title, seq)| SearchRow {
            position,
            session_id: session.into(),
            title,
            seq,
        });
        Ok(found.collect())
    }
}

/// Deletes the events of a session and its agents, and takes them out of the index.
pub(crate) async fn delete_events(
    connection: &mut SqliteConnection,
    root: &SessionId,
) -> Result<(), StoreError> {
    // SQLite hands the highest rowids out again, and the index must not take them for seen.
    let script = "\
        DELETE FROM search WHERE rowid IN (SELECT id FROM events WHERE mark = 2 AND session IN \
            (SELECT id FROM sessions WHERE id = ?1 OR root = ?1)); \
        DELETE FROM events WHERE session IN (SELECT id FROM sessions WHERE id = ?1 OR root = ?1); \
        UPDATE daemon SET indexed_event = \
            min(indexed_event, (SELECT coalesce(max(id), 0) FROM events))";
    sqlx::query(script).bind(root.as_str()).execute(connection).await?;
    Ok(())
}

/// Makes a word of each character in scripts that don't mark words, so that a phrase query finds
/// any run of them, however short.
fn space_out(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0' => spaced.push(' '),
            _ if is_unspaced(character) => spaced.extend([' ', character, ' ']),
            _ => spaced.push(character),
        }
    }
    spaced
}
