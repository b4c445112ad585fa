//! Looking at jobs.

use std::time::Duration;

use jiff::Timestamp;
use shukei_db::{Result, Row, Sql, Topic, sql};
use tokio::sync::watch;

use crate::{JobId, Jobs, State, time_of};

#[derive(Debug, Clone)]
pub struct JobRecord {
    pub id: JobId,
    pub lane: String,
    pub state: State,
    pub owner: i64,
    pub schedule_id: Option<i64>,
    pub parent_id: Option<JobId>,
    pub attempts: u32,
    pub due_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// Why it is waiting, or why it last failed.
    pub note: Option<String>,
    /// The same, for the operator alone.
    pub detail: Option<String>,
    pub payload: String,
    pub object: Option<String>,
    pub result: Option<String>,
}

/// Jobs are listed newest first.
#[derive(Debug, Clone, Default)]
pub struct JobFilter {
    pub lane_prefix: Option<&'static str>,
    pub state: Option<State>,
    pub owner: Option<i64>,
    pub schedule_id: Option<i64>,
    pub parent_id: Option<JobId>,
    pub before: Option<JobId>,
}

/// It looks once into each stretch of the index `jobs_by_schedule`.
const OF_SCHEDULE: &str = "AND j.id IN (
    WITH RECURSIVE stretches (number) AS (
        SELECT min(id) / 1024 FROM jobs
        UNION ALL SELECT number + 1 FROM stretches WHERE number < (SELECT max(id) / 1024 FROM jobs)
    ) SELECT id FROM stretches CROSS JOIN jobs WHERE id / 1024 = number AND schedule_id = ?)";

fn select() -> Sql {
    sql("SELECT j.id, j.lane, coalesce(o.state, b.state), j.owner, j.schedule_id, j.parent_id,
             coalesce(o.attempts, j.attempts + b.attempt), j.due_at, j.created_at,
             CASE WHEN o.state IS NULL THEN b.started_at ELSE o.started_at END, o.finished_at,
             CASE WHEN o.state IS NULL THEN j.note ELSE o.note END,
             CASE WHEN o.state IS NULL THEN j.detail ELSE o.detail END, j.payload, o.object, o.result
         FROM jobs j LEFT JOIN outcomes o ON o.job_id = j.id LEFT JOIN batches b ON b.id = j.batch_id
         WHERE coalesce(o.state, '') <> 'removed'")
}

fn record(row: &Row) -> Result<JobRecord> {
    let time = |column| row.get::<Option<i64>>(column).map(|time| time.map(time_of));
    Ok(JobRecord {
        id: row.get(0)?,
        lane: row.get(1)?,
        state: State::named(&row.get::<String>(2)?),
        owner: row.get(3)?,
        schedule_id: row.get(4)?,
        parent_id: row.get(5)?,
        attempts: row.get(6)?,
        due_at: time(7)?,
        created_at: time_of(row.get(8)?),
        started_at: time(9)?,
        finished_at: time(10)?,
        note: row.get(11)?,
        detail: row.get(12)?,
        payload: row.get(13)?,
        object: row.get(14)?,
        result: row.get(15)?,
    })
}

impl Jobs {
    async fn records(&self, statement: Sql) -> Result<Vec<JobRecord>> {
        self.db.read(statement).await?.iter().map(record).collect()
    }

    pub async fn get(&self, id: JobId) -> Result<Option<JobRecord>> {
        Ok(self.records(select().then("AND j.id = ?").bind(id)).await?.pop())
    }

    pub async fn get_many(&self, ids: impl Iterator<Item = JobId>) -> Result<Vec<JobRecord>> {
        self.records(select().then("AND j.id IN (?*)").bind_list(ids)).await
    }

    pub async fn with_once_key(&self, key: &str) -> Result<Option<JobRecord>> {
        Ok(self.records(select().then("AND j.once_key = ?").bind(key)).await?.pop())
    }

    /// Those whose once keys start with `prefix`, of all jobs or among `ids`.
    pub async fn with_prefix(&self, prefix: &str, ids: Option<&[JobId]>) -> Result<Vec<JobRecord>> {
        let (select, end) = (select(), format!("{prefix}{}", char::MAX));
        self.records(match ids {
            // Concatenated, so that the ids choose the index.
            Some(ids) => select
                .then("AND j.once_key || '' BETWEEN ? AND ? AND j.id IN (?*)")
                .bind(prefix)
                .bind(end)
                .bind_list(ids.iter().copied()),
            None => select.then("AND j.once_key BETWEEN ? AND ?").bind(prefix).bind(end),
        })
        .await
    }

    pub async fn list(&self, filter: &JobFilter, limit: u32) -> Result<Vec<JobRecord>> {
        // Each state is found through the index that is small for it.
        let in_state = match filter.state {
            // Most have succeeded, so the newest are read until there are enough, and nothing is sorted.
            None | Some(State::Succeeded) => "AND coalesce(o.state, '') = ?",
            Some(State::Dead | State::Cancelled) => {
                "AND j.id IN (SELECT job_id FROM outcomes WHERE state <> 'succeeded' AND state = ?)"
            }
            Some(_) => {
                "AND o.state IS NULL AND j.batch_id IN (SELECT id FROM batches WHERE state = ?)"
            }
        };
        let of_owner = if filter.owner == Some(0) {
            "AND j.owner = ?"
        } else {
            "AND j.owner <> 0 AND j.owner = ?"
        };
        let statement = select()
            .then_some(in_state, filter.state.map(State::name))
            .then_some(of_owner, filter.owner)
            .then_some("AND j.lane LIKE ?", filter.lane_prefix.map(|prefix| format!("{prefix}%")))
            .then_some(OF_SCHEDULE, filter.schedule_id)
            .then_some("AND j.parent_id = ?", filter.parent_id)
            .then_some("AND j.id < ?", filter.before);
        self.records(statement.then("ORDER BY j.id DESC LIMIT ?").bind(limit)).await
    }

    /// How many of an occurrence's jobs whose once keys start with `prefix` have succeeded, and how many there are.
    pub async fn count_succeeded(&self, prefix: &str, due_at: Timestamp) -> Result<(u64, u64)> {
        let counts =
            sql("SELECT count(CASE WHEN state IN ('succeeded', 'removed') THEN 1 END), count(*)
             FROM jobs LEFT JOIN outcomes ON job_id = id WHERE due_at = ? AND once_key >= ? AND once_key < ?");
        let counts = self
            .db
            .read_one(
                counts
                    .bind(crate::millis(due_at))
                    .bind(prefix)
                    .bind(format!("{prefix}{}", char::MAX)),
            )
            .await?;
        counts.map_or(Ok((0, 0)), |row| Ok((row.get::<i64>(0)? as u64, row.get::<i64>(1)? as u64)))
    }

    /// The job once it has finished, or as it stands when `patience` or `interrupted` ends the wait.
    pub async fn wait_for(
        &self,
        id: JobId,
        patience: Duration,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Option<JobRecord>> {
        let mut elsewhere = self.db.listen(Topic::Finished)?;
        let mut here = Waiter {
            jobs: self,
            id,
            receiver: self.waiters.lock().entry(id).or_default().subscribe(),
        };
        let mut give_up = std::pin::pin!(tokio::time::timeout(patience, interrupted));
        loop {
            let job = self.get(id).await?;
            if job.as_ref().is_none_or(|job| job.state.is_finished()) {
                return Ok(job);
            }
            tokio::select! {
                _ = here.receiver.changed() => {}
                () = async { while !elsewhere.next().await {} } => {}
                _ = &mut give_up => return self.get(id).await,
            }
        }
    }
}

struct Waiter<'a> {
    jobs: &'a Jobs,
    id: JobId,
    receiver: watch::Receiver<()>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiters = self.jobs.waiters.lock();
        if waiters.get(&self.id).is_some_and(|sender| sender.receiver_count() == 1) {
            waiters.remove(&self.id);
        }
    }
}
