//! What operators and upkeep do to jobs.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use shukei_db::{Result, Tx, sql};

use crate::enqueue::Slot;
use crate::{JobId, Jobs, State, millis, time_of};

const RESENT_PER_BATCH: usize = 50;

/// The unfinished jobs of one lane, state and occurrence.
#[derive(Debug, Clone)]
pub struct Backlog {
    pub lane: String,
    pub state: State,
    pub due_at: Option<Timestamp>,
    pub jobs: u64,
    /// The earliest time at which one of them may start, or must be looked at again.
    pub wake_at: Timestamp,
}

async fn cancel(tx: &Tx, id: JobId, now: i64) -> Result<bool> {
    let outcome = sql("INSERT INTO outcomes (job_id, state, attempts, finished_at)
         SELECT j.id, 'cancelled', j.attempts + b.attempt, ? FROM jobs j JOIN batches b ON b.id = j.batch_id
         WHERE j.id = ? ON CONFLICT DO NOTHING");
    let cancelled = tx.execute(outcome.bind(now).bind(id)).await? > 0;
    if cancelled {
        tx.execute(sql("UPDATE batches SET size = size - 1 WHERE id = (SELECT batch_id FROM jobs WHERE id = ?)").bind(id)).await?;
        tx.execute(sql("DELETE FROM batches WHERE size <= 0 AND id = (SELECT batch_id FROM jobs WHERE id = ?)").bind(id)).await?;
    }
    Ok(cancelled)
}

impl Jobs {
    /// Says whether the job was still unfinished. If it is running, its result is thrown away.
    pub async fn cancel(&self, id: JobId) -> Result<bool> {
        let now = self.now();
        let cancelled = self.db.write(move |tx| async move { cancel(&tx, id, now).await }).await?;
        self.announce_finished([id].into_iter());
        Ok(cancelled)
    }

    /// Forgets a finished job and those that followed from it. Its row stays, emptied, so that its
    /// occurrence is still known to have fired.
    pub async fn remove(&self, id: JobId) -> Result<()> {
        let now = self.now();
        let removal = self.db.write(move |tx| async move {
            for row in tx.rows(sql("SELECT id FROM jobs WHERE parent_id = ? UNION ALL SELECT ?").bind(id).bind(id)).await? {
                let id: JobId = row.get(0)?;
                cancel(&tx, id, now).await?;
                tx.execute(sql("UPDATE outcomes SET state = 'removed', object = NULL, result = NULL WHERE job_id = ?").bind(id)).await?;
                tx.execute(sql("UPDATE jobs SET payload = '', once_key = CASE WHEN schedule_id IS NOT NULL THEN once_key END WHERE id = ?").bind(id)).await?;
            }
            Ok(())
        });
        removal.await
    }

    /// Queues a dead or cancelled job again, or with no `id` every dead one. Says how many.
    pub async fn resend(&self, id: Option<JobId>) -> Result<u64> {
        let now = self.now();
        let finished = sql(
            "SELECT j.id, j.lane, j.due_at, j.owner, o.attempts FROM outcomes o JOIN jobs j ON j.id = o.job_id WHERE o.state <> 'succeeded'",
        );
        let finished = match id {
            Some(id) => finished.then("AND o.state <> 'removed' AND j.id = ?").bind(id),
            None => finished.then("AND o.state = 'dead' ORDER BY j.id"),
        };
        let resent = self.db.write(move |tx| async move {
            let mut alike = BTreeMap::<(String, Option<i64>, i64), Vec<(JobId, u32)>>::new();
            for row in tx.rows(finished).await? {
                alike.entry((row.get(1)?, row.get(2)?, row.get(3)?)).or_default().push((row.get(0)?, row.get(4)?));
            }
            for ((lane, due_at, owner), jobs) in &alike {
                for jobs in jobs.chunks(RESENT_PER_BATCH) {
                    let batch = Slot::queued(lane, &format!("key {owner}"), jobs.len(), now, *due_at).insert(&tx, now).await?;
                    let moved = sql("UPDATE jobs SET batch_id = ?, resent_at = ?, attempts = column2, failures = 0 FROM (?*) AS moved WHERE id = column1");
                    tx.execute(moved.bind(batch).bind(now).bind_rows(jobs.iter().map(|&(id, attempts)| vec![id.into(), attempts.into()]))).await?;
                    tx.execute(sql("DELETE FROM outcomes WHERE job_id IN (?*)").bind_list(jobs.iter().map(|job| job.0))).await?;
                }
            }
            Ok(alike.values().map(|jobs| jobs.len() as u64).sum())
        });
        resent.await.inspect(|_| self.announce_work())
    }

    /// Sets a mark, such as a table's version, and if that changes it wakes the jobs that wait on it.
    pub async fn set_mark(&self, mark: &str, value: i64) -> Result<()> {
        if self
            .db
            .read_one(
                sql("SELECT 1 FROM marks WHERE name = ? AND value = ?").bind(mark).bind(value),
            )
            .await?
            .is_some()
        {
            return Ok(());
        }
        let set = sql("INSERT INTO marks (name, value, changed_at) VALUES (?, ?, ?)
             ON CONFLICT (name) DO UPDATE SET value = excluded.value, changed_at = excluded.changed_at").bind(mark).bind(value).bind(self.now());
        let wake = sql("UPDATE batches SET state = 'queued', wake_at = ? WHERE state = 'waiting' AND awaits = ?").bind(self.now()).bind(mark);
        let warn = sql("UPDATE batches SET awaits = ? WHERE state = 'running'").bind(mark);
        let woken = self.db.write(|tx| async move {
            tx.execute(set).await?;
            tx.execute(warn).await?;
            tx.execute(wake).await
        });
        woken.await.map(|_| self.announce_work())
    }

    /// Has every waiting job look again, as when what it waits for has been redefined.
    pub async fn wake_all(&self) -> Result<()> {
        let wake = sql("UPDATE batches SET state = 'queued', wake_at = ? WHERE state = 'waiting'")
            .bind(self.now());
        self.db.execute(wake).await.map(|_| self.announce_work())
    }

    /// Whether this process is the one, of the whole deployment, to do a periodic duty now.
    pub async fn take_duty(&self, name: &str, every: Duration) -> Result<bool> {
        let (name, now) = (format!("duty {name}"), self.now());
        if self
            .db
            .read_one(
                sql("SELECT 1 FROM marks WHERE name = ? AND value > ?")
                    .bind(name.as_str())
                    .bind(now),
            )
            .await?
            .is_some()
        {
            return Ok(false);
        }
        let take = sql(
            "INSERT INTO marks (name, value) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE marks.value <= ?",
        );
        Ok(self.db.execute(take.bind(name).bind(now + every.as_millis() as i64).bind(now)).await?
            > 0)
    }

    pub async fn backlog(&self) -> Result<Vec<Backlog>> {
        let rows = self
            .db
            .read(sql(
                "SELECT lane, state, due_at, CAST(sum(size) AS BIGINT), min(wake_at) FROM batches GROUP BY 1, 2, 3",
            ))
            .await?;
        let backlog = |row: &shukei_db::Row| {
            let (state, due_at) =
                (State::named(&row.get::<String>(1)?), row.get::<Option<i64>>(2)?.map(time_of));
            Ok(Backlog {
                lane: row.get(0)?,
                state,
                due_at,
                jobs: row.get::<i64>(3)? as u64,
                wake_at: time_of(row.get(4)?),
            })
        };
        rows.iter().map(backlog).collect()
    }

    pub async fn count_dead(&self) -> Result<u64> {
        let dead =
            sql("SELECT count(*) FROM outcomes WHERE state <> 'succeeded' AND state = 'dead'");
        Ok(self.db.number(dead).await? as u64)
    }

    /// Deletes the jobs that finished before `time`, in transactions short enough to hold nobody up.
    pub async fn delete_finished_before(&self, time: Timestamp) -> Result<u64> {
        let (mut deleted, mut after) = (0, 0);
        loop {
            let old = sql("SELECT job_id FROM outcomes WHERE job_id > ? AND finished_at < ? ORDER BY job_id LIMIT 2048").bind(after).bind(millis(time));
            let ids = self
                .db
                .read(old)
                .await?
                .iter()
                .map(|row| row.get(0))
                .collect::<Result<Vec<JobId>>>()?;
            let Some((&first, &last)) = ids.first().zip(ids.last()) else { return Ok(deleted) };
            after = last;
            let deletion = self.db.write(move |tx| async move {
                // Chosen again here, since a job may have been resent meanwhile.
                let old = |before: &'static str| sql(before).then("job_id BETWEEN ? AND ? AND finished_at < ?").bind(first).bind(last).bind(millis(time));
                let forgotten = old("UPDATE schedules SET forgotten_up_to = latest FROM (
                     SELECT schedule_id, max(due_at) AS latest FROM jobs JOIN outcomes ON job_id = id WHERE due_at < finished_at AND");
                tx.execute(forgotten.then("GROUP BY 1) AS fired WHERE id = schedule_id AND latest > coalesce(forgotten_up_to, latest - 1)")).await?;
                tx.execute(old("DELETE FROM jobs WHERE id IN (SELECT job_id FROM outcomes WHERE").then(")")).await?;
                tx.execute(old("DELETE FROM outcomes WHERE")).await
            });
            deleted += deletion.await?;
        }
    }

    /// The objects that finished jobs still refer to.
    pub async fn objects(&self) -> Result<HashSet<String>> {
        self.db
            .read(sql("SELECT DISTINCT object FROM outcomes WHERE object IS NOT NULL"))
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect()
    }
}
