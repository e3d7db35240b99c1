//! The one writer. Whatever arrives during a commit goes into the next one, with no timer, so a
//! lone session waits for one sync and a thousand sessions share one.

use std::sync::Arc;

use clauded_proto::{Session, SessionId, SessionStatus, Spend};
use sqlx::query_builder::Separated;
use sqlx::{QueryBuilder, Sqlite, SqliteConnection};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::payload::{Payload, compress};
use crate::{Commit, Rows, Store, StoreError};

const QUEUED_COMMITS: usize = 1024;
const GROUP_COMMITS: usize = 256;
/// Keeps each statement under SQLite's limit on bound values.
const STATEMENT_ROWS: usize = 1000;
/// Scripts for few events come in few shapes, which are worth keeping prepared.
const CACHED_SCRIPT_EVENTS: usize = 6;

pub(crate) struct Pending {
    /// They stand or fall together.
    parts: Vec<Part>,
    done: oneshot::Sender<Result<(), StoreError>>,
}

struct Part {
    commit: Arc<Commit>,
    state: String,
}

impl Store {
    /// Returns once all of the commit is on disk. After an error, none of it is.
    pub async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        let part = |commit: &Arc<Commit>| {
            let state = serde_json::to_string(&commit.session)?;
            Ok(Part { commit: Arc::clone(commit), state })
        };
        let parts = [&commit].into_iter().chain(&commit.born).map(part);
        let parts = parts.collect::<Result<_, StoreError>>()?;
        let (done, outcome) = oneshot::channel();
        self.commits.send(Pending { parts, done }).await.map_err(|_| StoreError::Closed)?;
        outcome.await.map_err(|_| StoreError::Closed)?
    }

    /// Those that wait for the writer.
    pub fn queued_commits(&self) -> usize {
        self.commits.max_capacity() - self.commits.capacity()
    }
}

pub(crate) fn spawn(connection: Arc<Mutex<Option<SqliteConnection>>>) -> mpsc::Sender<Pending> {
    let (sender, mut receiver) = mpsc::channel(QUEUED_COMMITS);
    tokio::spawn(async move {
        let mut group = Vec::new();
        while receiver.recv_many(&mut group, GROUP_COMMITS).await > 0 {
            let mut guard = connection.lock().await;
            let Some(connection) = guard.as_mut() else { return };
            let written_together = group.len() > 1 && write(connection, &group).await.is_ok();
            for pending in group.drain(..) {
                // Trying each alone keeps one session's failure from the others.
                let outcome = match written_together {
                    true => Ok(()),
                    false => write(connection, std::slice::from_ref(&pending)).await,
                };
                let _ = pending.done.send(outcome);
            }
        }
    });
    sender
}

/// Sends the whole transaction as one script, since sqlx pays a thread hop for each call.
async fn write(connection: &mut SqliteConnection, group: &[Pending]) -> Result<(), StoreError> {
    let group: &Vec<_> = &group.iter().flat_map(|pending| &pending.parts).collect();
    let mut script = Script(QueryBuilder::new("BEGIN IMMEDIATE;"));
    script.sessions(group);
    for commit in group.iter().map(|part| &part.commit) {
        if let Some((source, last_seq)) = &commit.copy_of {
            script.copy(source, *last_seq, &commit.session.session_id);
        }
        if let Some(source) = &commit.rows.blobs_of {
            script.0.push("INSERT INTO blob_refs SELECT ");
            script.0.push_bind(commit.session.session_id.as_str());
            script.0.push(", blob, 1 FROM blob_refs WHERE session = ");
            script.0.push_bind(source.as_str()).push(';');
        }
    }
    script.rows(group);
    script.spending(group);
    script.seen(group);
    script.imports(group);
    script.letters(group);
    let events: usize = group.iter().map(|part| part.commit.rows.events.len()).sum();
    let query = script.0.push("COMMIT").build().persistent(events <= CACHED_SCRIPT_EVENTS);
    if let Err(error) = query.execute(&mut *connection).await {
        // SQLite has already rolled back after some errors, and then this fails harmlessly.
        let _ = sqlx::raw_sql("ROLLBACK").execute(connection).await;
        return Err(error.into());
    }
    Ok(())
}

/// For a transaction that the caller has begun, with a commit that reaches no other session.
pub(crate) async fn write_within(
    connection: &mut SqliteConnection,
    commit: Arc<Commit>,
) -> Result<(), StoreError> {
    let group = [&Part { state: serde_json::to_string(&commit.session)?, commit }];
    let mut script = Script(QueryBuilder::new(""));
    script.sessions(&group);
    script.rows(&group);
    script.seen(&group);
    script.0.build().persistent(false).execute(connection).await?;
    Ok(())
}

struct Script(QueryBuilder<Sqlite>);

impl Script {
    fn sessions(&mut self, group: &[&Part]) {
        self.statement(
            "INSERT INTO sessions \
             (id, cwd, archived, busy, active_at, state, root, parent, name, is_workflow)",
            group.iter().filter(|part| part.commit.relist),
            |mut row, Part { commit, state }| {
                let session = &commit.session;
                row.push_bind(session.session_id.as_str())
                    .push_bind(session.first_cwd().to_string_lossy())
                    .push_bind(session.archived)
                    .push_bind(is_busy(session))
                    .push_bind(session.updated_at_ms)
                    .push_bind(state);
                let agent = session.agent.as_deref();
                row.push_bind(agent.map(|agent| agent.root_id.as_str()))
                    .push_bind(agent.map(|agent| agent.parent_id.as_str()))
                    .push_bind(agent.map(|agent| agent.name.as_str()))
                    .push_bind(session.workflow.is_some());
            },
            "ON CONFLICT DO UPDATE SET archived = excluded.archived, busy = excluded.busy, \
             active_at = excluded.active_at, state = excluded.state",
        );
        self.statement(
            "UPDATE sessions SET state = new.column2 FROM (",
            group.iter().filter(|part| !part.commit.relist),
            |mut row, part| {
                row.push_bind(part.commit.session.session_id.as_str()).push_bind(&part.state);
            },
            ") AS new WHERE sessions.id = new.column1",
        );
    }

    fn copy(&mut self, source: &SessionId, last_seq: u64, target: &SessionId) {
        for (table, columns) in [
            ("events", "seq, time, mark, version, payload"),
            ("blob_refs", "blob, seq"),
            ("prompts", "id, seq, content_hash"),
            ("file_changes", "seq, path, before_blob, after_hash"),
        ] {
            self.0.push(format_args!("INSERT INTO {table} (session, {columns}) SELECT "));
            self.0.push_bind(target.as_str());
            self.0.push(format_args!(", {columns} FROM {table} WHERE session = "));
            self.0.push_bind(source.as_str()).push(" AND seq <= ").push_bind(last_seq as i64);
            self.0.push(" ORDER BY seq;");
        }
    }

    fn rows(&mut self, group: &[&Part]) {
        self.statement(
            "INSERT INTO events (session, seq, time, mark, version, payload)",
            each(group, |rows| &rows.events),
            |mut row, (session, event)| {
                row.push_bind(session).push_bind(event.seq as i64).push_bind(event.time_ms);
                row.push_bind(event.mark).push_bind(event.version);
                row.push_bind(Payload(event.payload.as_str()));
            },
            "",
        );
        self.statement(
            "INSERT OR IGNORE INTO blobs (id, data)",
            each(group, |rows| &rows.blobs),
            |mut row, (_, (_, blob))| {
                row.push_bind(blob.id().as_str()).push_bind(compress(blob.data()));
            },
            "",
        );
        self.statement(
            "INSERT OR IGNORE INTO blob_refs (session, blob, seq)",
            each(group, |rows| &rows.blobs),
            |mut row, (session, (seq, blob))| {
                row.push_bind(session).push_bind(blob.id().as_str()).push_bind(*seq as i64);
            },
            "",
        );
        self.statement(
            "INSERT INTO prompts (session, id, seq, content_hash)",
            each(group, |rows| &rows.prompts),
            |mut row, (session, (id, prompt))| {
                row.push_bind(session).push_bind(id.as_str()).push_bind(prompt.seq as i64);
                row.push_bind(prompt.content_hash.as_str());
            },
            "",
        );
        self.statement(
            "INSERT INTO approvals (id, session)",
            each(group, |rows| &rows.approvals),
            |mut row, (session, id)| {
                row.push_bind(id.as_str()).push_bind(session);
            },
            "",
        );
        self.statement(
            "INSERT INTO file_changes (session, seq, path, before_blob, after_hash)",
            each(group, |rows| &rows.file_changes),
            |mut row, (session, change)| {
                row.push_bind(session).push_bind(change.seq as i64);
                row.push_bind(change.path.to_string_lossy());
                row.push_bind(change.before.as_ref().map(|id| id.as_str()));
                row.push_bind(change.after.as_ref().map(|id| id.as_str()));
            },
            "",
        );
    }

    fn spending(&mut self, group: &[&Part]) {
        let commits = group.iter().map(|part| &part.commit);
        self.statement(
            "INSERT INTO spending",
            commits
                .flat_map(|commit| commit.rows.spending.iter().map(|row| (&commit.session, row))),
            |mut row, (session, (day, Spend { purpose, model, usage, .. }))| {
                row.push_bind(day).push_bind(session.session_id.as_str()).push_bind(model);
                row.push_bind(purpose.name())
                    .push_bind(session.first_cwd().to_string_lossy())
                    .push("1");
                // A server can claim any count, and the sums must not overflow.
                for tokens in [
                    usage.input_tokens,
                    usage.output_tokens,
                    usage.cache_read_tokens,
                    usage.cache_write_tokens,
                ] {
                    row.push_bind(u32::try_from(tokens).unwrap_or(u32::MAX));
                }
                row.push_bind(usage.cost_usd);
                row.push_bind(session.agent.as_ref().map(|agent| agent.root_id.as_str()));
            },
            "ON CONFLICT DO UPDATE SET requests = requests + 1, \
             input_tokens = input_tokens + excluded.input_tokens, \
             output_tokens = output_tokens + excluded.output_tokens, \
             cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens, \
             cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens, \
             cost_usd = cost_usd + excluded.cost_usd",
        );
    }

    fn seen(&mut self, group: &[&Part]) {
        self.statement(
            "INSERT INTO seen",
            group.iter().filter(|part| part.commit.rows.is_seen).map(|part| &part.commit.session),
            |mut row, session| {
                row.push_bind(session.session_id.as_str()).push_bind(session.last_seq as i64);
                row.push_bind(session.updated_at_ms);
            },
            crate::fleet::SEEN_MOVES_ON,
        );
    }

    fn imports(&mut self, group: &[&Part]) {
        let commits = group.iter().map(|part| &part.commit);
        self.statement(
            "INSERT OR REPLACE INTO imports",
            commits.filter_map(|commit| Some((&commit.session, commit.rows.import.as_ref()?))),
            |mut row, (session, (source, checkpoint))| {
                row.push_bind(source).push_bind(session.session_id.as_str()).push_bind(checkpoint);
            },
            "",
        );
    }

    fn letters(&mut self, group: &[&Part]) {
        for Part { commit, .. } in group {
            if let Some(last) = commit.rows.letters_taken {
                self.0.push("DELETE FROM letters WHERE recipient = ");
                self.0.push_bind(commit.session.session_id.as_str());
                self.0.push(" AND id <= ").push_bind(last).push(';');
            }
        }
        self.statement(
            "INSERT INTO letters (recipient, payload) SELECT * FROM (",
            each(group, |rows| &rows.letters),
            |mut row, (_, letter)| {
                row.push_bind(letter.recipient.as_str()).push_bind(&letter.payload);
            },
            ") WHERE EXISTS (SELECT 1 FROM sessions WHERE id = column1)",
        );
    }

    /// Adds `head VALUES (…), (…) tail`, or nothing if there are no rows.
    fn statement<T>(
        &mut self,
        head: &str,
        rows: impl Iterator<Item = T>,
        mut bind: impl FnMut(Separated<'_, Sqlite, &'static str>, T),
        tail: &str,
    ) {
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            self.0.push(head).push(' ').push_values(rows.by_ref().take(STATEMENT_ROWS), &mut bind);
            self.0.push(' ').push(tail).push(';');
        }
    }
}

/// One table's rows from the whole group, each with its session's id.
fn each<'a, T: 'a>(
    group: &'a [&Part],
    table: fn(&Rows) -> &Vec<T>,
) -> impl Iterator<Item = (&'a str, &'a T)> {
    group.iter().flat_map(move |Part { commit, .. }| {
        table(&commit.rows).iter().map(|row| (commit.session.session_id.as_str(), row))
    })
}

fn is_busy(session: &Session) -> bool {
    // An agent that is not closed may still owe its parent a report.
    let is_open_agent = session.agent.is_some() && session.status != SessionStatus::Closed;
    session.turn.is_some()
        || !session.queue.is_empty()
        || !session.tasks.is_empty()
        || is_open_agent
}
