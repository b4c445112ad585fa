//! What has been finished lately, by time, by worker and by occurrence. It is counted as batches
//! complete, so looking at it never reads the jobs themselves.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use shukei_db::{Result, Row, Sql, sql};
use utoipa::ToSchema;

use crate::{Claim, Jobs, Verdict, millis, time_of};

pub const ACTIVITY_KEPT: Duration = Duration::from_hours(24);

/// The jobs of one kind that finished within one step of time.
#[derive(Debug, Serialize, ToSchema)]
pub struct Activity {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub kind: String,
    pub succeeded: i64,
    pub failed: i64,
    /// From being sent to finishing.
    pub mean_seconds: f64,
    pub most_seconds: f64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct WorkerActivity {
    pub name: String,
    /// Jobs, now.
    pub running: i64,
    pub finished: i64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_finished_at: Option<Timestamp>,
}

/// The jobs of one occurrence.
#[derive(Debug, Serialize, ToSchema)]
pub struct Progress {
    #[schema(value_type = String, format = DateTime)]
    pub due_at: Timestamp,
    pub succeeded: i64,
    pub dead: i64,
    pub waiting: i64,
    pub queued: i64,
    pub running: i64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    /// Of the latest so far.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
}

/// A batch's part in the second in which it completes.
#[derive(Default)]
pub(crate) struct Tally {
    succeeded: i64,
    failed: i64,
    total_millis: i64,
    most_millis: i64,
}

impl Tally {
    pub fn of(claim: &Claim, verdicts: &[Verdict], now: i64) -> Self {
        let mut tally = Self::default();
        for (job, verdict) in claim.jobs.iter().zip(verdicts) {
            match verdict {
                Verdict::Done(_) => tally.succeeded += 1,
                Verdict::Fail(_) => tally.failed += 1,
                _ => continue,
            }
            let took = (now - millis(job.sent_at)).max(0);
            tally.total_millis += took;
            tally.most_millis = tally.most_millis.max(took);
        }
        tally
    }

    /// `None` if nothing was finished.
    pub fn record(&self, claim: &Claim, worker: String, now: i64) -> Option<Sql> {
        let add = sql("INSERT INTO activity VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (at, lane, worker, due_at) DO UPDATE SET
            succeeded = activity.succeeded + excluded.succeeded,
            failed = activity.failed + excluded.failed,
            total_millis = activity.total_millis + excluded.total_millis,
            most_millis = CASE WHEN activity.most_millis > excluded.most_millis
                THEN activity.most_millis ELSE excluded.most_millis END,
            finished_at = excluded.finished_at");
        let add = add.bind(now - now % 1000).bind(claim.lane.as_str()).bind(worker);
        let (due_at, started_at) = (claim.due_at.map_or(0, millis), millis(claim.started_at));
        let Self { succeeded, failed, total_millis, most_millis } = *self;
        let numbers = [due_at, succeeded, failed, total_millis, most_millis, now, started_at];
        (succeeded + failed > 0).then(|| numbers.into_iter().fold(add, Sql::bind))
    }
}

fn time_in(row: &Row, column: usize) -> Result<Option<Timestamp>> {
    Ok(row.get::<Option<i64>>(column)?.map(time_of))
}

impl Jobs {
    /// Oldest first. A step in which nothing finished is left out.
    pub async fn activity(&self, since: Timestamp, step: Duration) -> Result<Vec<Activity>> {
        let (since, step) = (millis(since), step.as_millis() as i64);
        let steps = sql("SELECT at - at % ?, lane, CAST(sum(succeeded) AS BIGINT),
            CAST(sum(failed) AS BIGINT), CAST(sum(total_millis) AS BIGINT), max(most_millis)
            FROM activity WHERE at >= ? GROUP BY 1, 2 ORDER BY 1, 2");
        let activity = |row: &Row| {
            let (succeeded, failed): (i64, i64) = (row.get(2)?, row.get(3)?);
            Ok(Activity {
                at: time_of(row.get(0)?),
                kind: row.get(1)?,
                succeeded,
                failed,
                mean_seconds: row.get::<i64>(4)? as f64 / 1000.0 / (succeeded + failed) as f64,
                most_seconds: row.get::<i64>(5)? as f64 / 1000.0,
            })
        };
        self.db
            .read(steps.bind(step).bind(since - since % step))
            .await?
            .iter()
            .map(activity)
            .collect()
    }

    /// Those that are running something, or have finished something since that time.
    pub async fn workers(&self, since: Timestamp) -> Result<Vec<WorkerActivity>> {
        let workers =
            sql("SELECT worker, CAST(sum(running) AS BIGINT), CAST(sum(finished) AS BIGINT),
            max(finished_at) FROM (
                SELECT worker, 0 AS running, succeeded + failed AS finished, finished_at
                FROM activity WHERE at >= ?
                UNION ALL SELECT worker, size, 0, NULL FROM batches WHERE state = 'running'
            ) AS work GROUP BY 1 ORDER BY 1");
        let worker = |row: &Row| {
            Ok(WorkerActivity {
                name: row.get(0)?,
                running: row.get(1)?,
                finished: row.get(2)?,
                last_finished_at: time_in(row, 3)?,
            })
        };
        self.db.read(workers.bind(millis(since))).await?.iter().map(worker).collect()
    }

    /// A lane's occurrences: the unfinished ones, then those worked on most recently. It is one
    /// statement, so a job is never counted in two states or in none.
    pub async fn progress(&self, lane: &str, limit: u32) -> Result<Vec<Progress>> {
        let occurrences = sql("SELECT due_at,
            CAST(sum(CASE state WHEN 'succeeded' THEN size ELSE 0 END) AS BIGINT),
            CAST(sum(CASE state WHEN 'dead' THEN size ELSE 0 END) AS BIGINT),
            CAST(sum(CASE state WHEN 'waiting' THEN size ELSE 0 END) AS BIGINT),
            CAST(sum(CASE state WHEN 'queued' THEN size ELSE 0 END) AS BIGINT),
            CAST(sum(CASE state WHEN 'running' THEN size ELSE 0 END) AS BIGINT),
            min(started_at), max(finished_at) FROM (
                SELECT due_at, 'succeeded' AS state, succeeded AS size, started_at, finished_at
                FROM activity WHERE lane = ? AND due_at <> 0
                UNION ALL SELECT due_at, state, size, started_at, NULL
                FROM batches WHERE lane = ? AND due_at IS NOT NULL
                UNION ALL SELECT due_at, state, 1, started_at, finished_at
                FROM outcomes JOIN jobs ON id = job_id
                WHERE state <> 'succeeded' AND state = 'dead' AND lane = ? AND due_at IS NOT NULL
                AND finished_at >= ?
            ) AS work GROUP BY 1
            ORDER BY count(*) > count(finished_at) DESC, max(coalesce(finished_at, 0)) DESC LIMIT ?");
        let since = millis(self.clock.now() - ACTIVITY_KEPT);
        let progress = |row: &Row| {
            Ok(Progress {
                due_at: time_of(row.get(0)?),
                succeeded: row.get(1)?,
                dead: row.get(2)?,
                waiting: row.get(3)?,
                queued: row.get(4)?,
                running: row.get(5)?,
                started_at: time_in(row, 6)?,
                finished_at: time_in(row, 7)?,
            })
        };
        let occurrences = occurrences.bind(lane).bind(lane).bind(lane).bind(since).bind(limit);
        self.db.read(occurrences).await?.iter().map(progress).collect()
    }

    pub async fn forget_old_activity(&self) -> Result<u64> {
        let old = millis(self.clock.now() - ACTIVITY_KEPT);
        self.db.execute(sql("DELETE FROM activity WHERE at < ?").bind(old)).await
    }
}
