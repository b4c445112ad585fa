//! Taking a batch, keeping it, and taking it away from a worker that has gone.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use shukei_db::{Presence, Result, Sql, Tx, sql};

use crate::enqueue::Slot;
use crate::{Job, Jobs, Lane, time_of};

pub const LEASE: Duration = Duration::from_secs(30);
const LEASE_MILLIS: i64 = LEASE.as_millis() as i64;

/// A batch that this worker holds, for one attempt.
#[derive(Debug, Clone)]
pub struct Claim {
    pub batch_id: i64,
    pub attempt: u32,
    pub lane: String,
    pub tenant: String,
    pub due_at: Option<Timestamp>,
    pub started_at: Timestamp,
    /// Its one job was in a batch that crashed twice.
    pub suspect: bool,
    pub crashes: u32,
    pub jobs: Vec<Job>,
}

/// What a worker has no room for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Busy {
    /// By tenant, how many batches it holds.
    held: HashMap<String, usize>,
    slots_per_tenant: usize,
    /// Suspects run one at a time, so that a crash points at one of them.
    with_suspect: bool,
    /// Nor has any worker room for a tenant that has a batch running.
    is_exclusive: bool,
}

impl Busy {
    pub fn with<'a>(lane: &Lane, held: impl Iterator<Item = &'a Claim>) -> Self {
        let (slots_per_tenant, is_exclusive) = (lane.slots_per_tenant, lane.is_exclusive);
        let mut busy = Self { slots_per_tenant, is_exclusive, ..Default::default() };
        held.for_each(|claim| busy.hold(claim));
        busy
    }

    fn hold(&mut self, claim: &Claim) {
        *self.held.entry(claim.tenant.clone()).or_default() += 1;
        self.with_suspect |= claim.suspect;
    }

    fn excluded_from(&self, mut statement: Sql) -> Sql {
        for (tenant, _) in self.held.iter().filter(|(_, held)| **held >= self.slots_per_tenant) {
            statement = statement.then("AND tenant <> ?").bind(tenant.as_str());
        }
        if self.is_exclusive {
            statement = statement.then(
                "AND (state = 'running' OR NOT EXISTS (
                     SELECT 1 FROM batches other WHERE other.lane = batches.lane AND other.tenant = batches.tenant AND other.state = 'running'))",
            );
        }
        if self.with_suspect { statement.then("AND suspect = 0") } else { statement }
    }
}

impl Jobs {
    /// When the lane next needs a worker: a batch may start, or a lease or a wait runs out.
    pub(crate) async fn next_deadline(&self, lane: &str, busy: &Busy) -> Result<Option<Timestamp>> {
        let earliest = busy
            .excluded_from(sql("SELECT wake_at FROM batches WHERE lane = ?").bind(lane))
            .then("ORDER BY wake_at LIMIT 1");
        self.db.read_one(earliest).await?.map(|row| row.get(0).map(time_of)).transpose()
    }

    pub async fn claim(&self, lane: &str, worker: &str) -> Result<Option<Claim>> {
        Ok(self.claim_up_to(1, lane, worker, Busy::default()).await?.pop())
    }

    /// Each attempt is counted, durably, before any of its jobs runs.
    pub(crate) async fn claim_up_to(
        &self,
        most: usize,
        lane: &str,
        worker: &str,
        mut busy: Busy,
    ) -> Result<Vec<Claim>> {
        let (now, lane, worker) = (self.now(), lane.to_owned(), worker.to_owned());
        let taking = self.db.write(move |tx| async move {
            let expired = sql(CRASHED).then("AND lane = ? AND wake_at <= ?");
            recover(&tx, expired.bind(lane.as_str()).bind(now), now).await?;
            let mut claims = Vec::new();
            while claims.len() < most
                && let Some(claim) = take_next(&tx, (&lane, &worker), &busy, now).await?
            {
                busy.hold(&claim);
                claims.push(claim);
            }
            Ok(claims)
        });
        let mut claims: Vec<Claim> = taking.await?;
        let members = sql("SELECT id, owner, payload, attempts, failures, coalesce(resent_at, created_at), batch_id FROM jobs")
            .then(UNFINISHED_IN_BATCHES);
        for row in
            self.db.read(members.bind_list(claims.iter().map(|claim| claim.batch_id))).await?
        {
            let job = Job {
                id: row.get(0)?,
                owner: row.get(1)?,
                payload: row.get(2)?,
                attempts: row.get(3)?,
                failures: row.get(4)?,
                sent_at: time_of(row.get(5)?),
            };
            let batch_id: i64 = row.get(6)?;
            if let Some(claim) = claims.iter_mut().find(|claim| claim.batch_id == batch_id) {
                claim.jobs.push(job);
            }
        }
        Ok(claims)
    }

    /// Extends the lease, and says whether it was still held.
    pub async fn renew(&self, claim: &Claim) -> Result<bool> {
        let renewal = claim
            .fenced(sql("UPDATE batches SET wake_at = ? WHERE").bind(self.now() + LEASE_MILLIS));
        Ok(self.db.execute(renewal).await? > 0)
    }

    /// Gives a batch back, to be tried again after `delay`. It counts against none of its jobs.
    pub(crate) async fn release(&self, claim: &Claim, delay: Duration) -> Result<()> {
        let release = sql("UPDATE batches SET state = 'queued', worker = NULL, wake_at = ? WHERE")
            .bind(self.now() + delay.as_millis() as i64);
        self.db.execute(claim.fenced(release)).await.map(|_| self.announce_work())
    }

    /// The batch's handler panicked, which counts as it would if the process had died.
    pub(crate) async fn crashed(&self, claim: &Claim) -> Result<()> {
        self.recover(claim.fenced(sql(CRASHED).then("AND"))).await
    }

    /// The safety net under wake-ups and leases, to be cast about once a minute.
    pub async fn sweep(&self) -> Result<()> {
        self.recover_abandoned(&self.db.join()?).await?;
        if self.take_duty("sweep", Duration::from_mins(1)).await? {
            self.announce_work();
        }
        Ok(())
    }

    /// Takes back the batches of workers on this host that have died, without waiting for their leases.
    pub async fn recover_abandoned(&self, presence: &Presence) -> Result<()> {
        for row in
            self.db.read(sql("SELECT DISTINCT worker FROM batches WHERE state = 'running'")).await?
        {
            let worker: String = row.get(0)?;
            if presence.is_gone(&worker) {
                tracing::warn!(worker, "taking back the work of a worker that stopped");
                self.recover(sql(CRASHED).then("AND worker = ?").bind(worker)).await?;
            }
        }
        Ok(())
    }

    async fn recover(&self, crashed: Sql) -> Result<()> {
        let now = self.now();
        self.db
            .write(move |tx| async move { recover(&tx, crashed, now).await })
            .await
            .map(|()| self.announce_work())
    }
}

/// The batch whose turn it is, as yet without its jobs.
async fn take_next(
    tx: &Tx,
    (lane, worker): (&str, &str),
    busy: &Busy,
    now: i64,
) -> Result<Option<Claim>> {
    let take = sql("UPDATE batches SET state = 'running', attempt = attempt + 1, awaits = NULL, worker = ?, started_at = ?, wake_at = ?
         WHERE id = (SELECT id FROM batches INDEXED BY batches_by_turn WHERE lane = ? AND state <> 'running' AND wake_at <= ?");
    let take = busy
        .excluded_from(take.bind(worker).bind(now).bind(now + LEASE_MILLIS).bind(lane).bind(now));
    let take = take
        .then("ORDER BY turn, id LIMIT 1) RETURNING id, attempt, tenant, due_at, suspect, crashes");
    let Some(batch) = tx.row(take).await? else { return Ok(None) };
    Ok(Some(Claim {
        jobs: Vec::new(),
        batch_id: batch.get(0)?,
        attempt: batch.get(1)?,
        lane: lane.to_owned(),
        tenant: batch.get(2)?,
        due_at: batch.get::<Option<i64>>(3)?.map(time_of),
        started_at: time_of(now),
        suspect: batch.get(4)?,
        crashes: batch.get(5)?,
    }))
}

impl Claim {
    /// Ends a `WHERE` with the condition that this attempt still holds the batch.
    pub(crate) fn fenced(&self, statement: Sql) -> Sql {
        statement
            .then("id = ? AND attempt = ? AND state = 'running'")
            .bind(self.batch_id)
            .bind(self.attempt)
    }
}

pub(crate) const UNFINISHED_IN_BATCHES: &str =
    "WHERE batch_id IN (?*) AND NOT EXISTS (SELECT 1 FROM outcomes WHERE job_id = id) ORDER BY id";
const CRASHED: &str = "SELECT id, crashes, suspect, attempt, lane, tenant, due_at FROM batches WHERE state = 'running'";

/// A batch that crashes is tried once more. If it crashes again its jobs are tried one by one, so
/// that the one to blame does not take its neighbours with it.
async fn recover(tx: &Tx, crashed: Sql, now: i64) -> Result<()> {
    for batch in tx.rows(crashed).await? {
        let (id, crashes, suspect): (i64, u32, bool) =
            (batch.get(0)?, batch.get(1)?, batch.get(2)?);
        if suspect || crashes == 0 {
            let requeue = sql(
                "UPDATE batches SET state = 'queued', worker = NULL, crashes = crashes + 1, wake_at = ? WHERE id = ?",
            );
            tx.execute(requeue.bind(now).bind(id)).await?;
            continue;
        }
        let (attempts, lane, tenant): (u32, String, String) =
            (batch.get(3)?, batch.get(4)?, batch.get(5)?);
        tx.execute(sql("DELETE FROM batches WHERE id = ?").bind(id)).await?;
        for job in
            tx.rows(sql("SELECT id FROM jobs").then(UNFINISHED_IN_BATCHES).bind_list([id])).await?
        {
            let alone =
                Slot { suspect: true, ..Slot::queued(&lane, &tenant, 1, now, batch.get(6)?) }
                    .insert(tx, now)
                    .await?;
            let moved = sql("UPDATE jobs SET batch_id = ?, attempts = attempts + ? WHERE id = ?");
            tx.execute(moved.bind(alone).bind(attempts).bind(job.get::<i64>(0)?)).await?;
        }
    }
    Ok(())
}
