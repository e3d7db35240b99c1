//! Schedules and their runs. The caller sees to it that one write to a schedule follows another.

use std::path::Path;

use clauded_proto::{ScheduleId, SessionId, TimeMs};
use sqlx::{Connection, QueryBuilder, Sqlite};

use crate::{Store, StoreError};

/// Of each schedule, the latest runs that are kept.
const KEPT_RUNS: u32 = 100;
/// A delivery is recognised until this many later ones have been taken.
const KEPT_DELIVERIES: u32 = 10_000;

/// What to write in one transaction.
pub struct ScheduleWrite<'a> {
    pub id: &'a ScheduleId,
    /// Makes the row. Without it, nothing is written for a schedule that has gone.
    pub new: Option<NewSchedule<'a>>,
    pub topic: Option<String>,
    pub due_at: Option<TimeMs>,
    pub armed_at: Option<TimeMs>,
    pub state: String,
    pub parts: Vec<(SchedulePart, String)>,
    pub run: Option<RunRow>,
    /// Each with the number of its run.
    pub deliveries: Vec<(String, u32)>,
}

pub struct NewSchedule<'a> {
    pub name: Option<&'a str>,
    pub cwd: &'a Path,
    pub session: Option<&'a SessionId>,
}

pub struct ScheduleRow {
    /// A close or a delete of the session clears it, whatever `state` says.
    pub session: Option<SessionId>,
    pub state: String,
}

pub struct RunRow {
    pub number: u32,
    pub is_open: bool,
    pub state: String,
}

#[derive(Clone, Copy, sqlx::Type)]
#[sqlx(rename_all = "lowercase")]
pub enum SchedulePart {
    Template,
    Files,
}

#[derive(Clone, Copy)]
pub enum ScheduleFilter<'a> {
    All,
    /// By its id or its name.
    Called(&'a str),
    OfSession(&'a SessionId),
    /// Those that have no session.
    In(&'a Path),
    Topic(&'a str),
    DueBy(TimeMs),
    ArmedAfter(TimeMs),
    WithOpenRuns,
}

impl Store {
    /// In the order of their ids, from the one after `after`.
    pub async fn schedules(
        &self,
        filter: ScheduleFilter<'_>,
        after: &str,
        limit: u32,
    ) -> Result<Vec<ScheduleRow>, StoreError> {
        // The plus keeps SQLite from walking the ids in place of the filter's own index.
        let mut sql = QueryBuilder::<Sqlite>::new("SELECT session, state FROM schedules WHERE ");
        match filter {
            ScheduleFilter::All => sql.push("1"),
            ScheduleFilter::Called(name) => {
                sql.push("(id = ").push_bind(name).push(" OR name = ").push_bind(name).push(')')
            }
            ScheduleFilter::OfSession(id) => sql.push("session = ").push_bind(id.as_str()),
            ScheduleFilter::In(cwd) => {
                sql.push("session IS NULL AND cwd = ").push_bind(cwd.to_string_lossy())
            }
            ScheduleFilter::Topic(topic) => sql.push("topic = ").push_bind(topic),
            ScheduleFilter::DueBy(time) => sql.push("due_at <= ").push_bind(time),
            ScheduleFilter::ArmedAfter(time) => sql.push("armed_at > ").push_bind(time),
            ScheduleFilter::WithOpenRuns => {
                sql.push("id IN (SELECT schedule FROM runs WHERE open)")
            }
        };
        sql.push(" AND +id > ").push_bind(after).push(" ORDER BY +id LIMIT ").push_bind(limit);
        let rows: Vec<(Option<String>, String)> =
            sql.build_query_as().fetch_all(&self.readers).await?;
        let row = |(session, state): (Option<String>, _)| ScheduleRow {
            session: session.map(SessionId::from),
            state,
        };
        Ok(rows.into_iter().map(row).collect())
    }

    pub async fn count_schedules(&self) -> Result<u32, StoreError> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM schedules").fetch_one(&self.readers).await?)
    }

    pub async fn next_due(&self) -> Result<Option<TimeMs>, StoreError> {
        let sql = "SELECT min(due_at) FROM schedules WHERE due_at IS NOT NULL";
        Ok(sqlx::query_scalar(sql).fetch_one(&self.readers).await?)
    }

    pub async fn schedule_part(
        &self,
        id: &ScheduleId,
        part: SchedulePart,
    ) -> Result<Option<String>, StoreError> {
        let sql = "SELECT value FROM schedule_parts WHERE schedule = ? AND part = ?";
        let query = sqlx::query_scalar(sql).bind(id.as_str()).bind(part);
        Ok(query.fetch_optional(&self.readers).await?)
    }

    /// The latest first.
    pub async fn runs(&self, id: &ScheduleId, only_open: bool) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT state FROM runs WHERE schedule = ? AND open >= ? ORDER BY number DESC";
        let query = sqlx::query_scalar(sql).bind(id.as_str()).bind(only_open);
        Ok(query.fetch_all(&self.readers).await?)
    }

    /// The number of the run that a delivery with this key led to.
    pub async fn delivery(&self, id: &ScheduleId, key: &str) -> Result<Option<u32>, StoreError> {
        let sql = "SELECT run FROM deliveries WHERE schedule = ? AND key = ?";
        let query = sqlx::query_scalar(sql).bind(id.as_str()).bind(key);
        Ok(query.fetch_optional(&self.readers).await?)
    }

    pub async fn save_schedule(&self, write: ScheduleWrite<'_>) -> Result<(), StoreError> {
        let (id, mut writer) = (write.id.as_str(), self.writer().await?);
        let mut transaction = writer.begin().await?;
        if let Some(NewSchedule { name, cwd, session }) = write.new {
            let sql =
                "INSERT INTO schedules (id, name, cwd, session, state) VALUES (?, ?, ?, ?, '')";
            let query = sqlx::query(sql).bind(id).bind(name).bind(cwd.to_string_lossy());
            query.bind(session.map(SessionId::as_str)).execute(&mut *transaction).await?;
        }
        let sql =
            "UPDATE schedules SET topic = ?, due_at = ?, armed_at = ?, state = ? WHERE id = ?";
        let query = sqlx::query(sql).bind(write.topic).bind(write.due_at).bind(write.armed_at);
        if query.bind(write.state).bind(id).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(transaction.rollback().await?);
        }
        for (part, value) in write.parts {
            let query = sqlx::query("INSERT OR REPLACE INTO schedule_parts VALUES (?, ?, ?)");
            query.bind(id).bind(part).bind(value).execute(&mut *transaction).await?;
        }
        if let Some(RunRow { number, is_open, state }) = write.run {
            let script = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?); \
                          DELETE FROM runs WHERE schedule = ? AND number <= ? AND NOT open";
            let query = sqlx::query(script).bind(id).bind(number).bind(is_open).bind(state);
            query
                .bind(id)
                .bind(number.saturating_sub(KEPT_RUNS))
                .execute(&mut *transaction)
                .await?;
        }
        for (key, run) in write.deliveries {
            let script = "INSERT OR IGNORE INTO deliveries VALUES (?, ?, ?); \
                          DELETE FROM deliveries WHERE schedule = ? AND run <= ?";
            let query = sqlx::query(script).bind(id).bind(key).bind(run).bind(id);
            query.bind(run.saturating_sub(KEPT_DELIVERIES)).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn delete_schedule(&self, id: &ScheduleId) -> Result<(), StoreError> {
        let query = sqlx::query("DELETE FROM schedules WHERE id = ?").bind(id.as_str());
        query.execute(&mut *self.writer().await?).await?;
        Ok(())
    }
}
