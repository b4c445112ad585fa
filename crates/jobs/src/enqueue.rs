use shukei_db::{Result, Topic, Tx, Value, sql};

use crate::{JobId, Jobs, NewBatch, State, millis};

const TENANT_BYTES: usize = 1000;

/// A batch's row, before it has jobs.
pub(crate) struct Slot<'a> {
    pub lane: &'a str,
    pub tenant: &'a str,
    pub state: State,
    pub size: usize,
    pub wake_at: i64,
    pub due_at: Option<i64>,
    pub suspect: bool,
    pub awaits: Option<&'a str>,
}

impl<'a> Slot<'a> {
    pub fn queued(
        lane: &'a str,
        tenant: &'a str,
        size: usize,
        wake_at: i64,
        due_at: Option<i64>,
    ) -> Self {
        Self {
            lane,
            tenant,
            state: State::Queued,
            size,
            wake_at,
            due_at,
            suspect: false,
            awaits: None,
        }
    }

    /// A tenant's batch goes behind its others, but a newcomer's goes to the front.
    pub async fn insert(self, tx: &Tx, now: i64) -> Result<i64> {
        // An index holds only so much, and tenants that differ only after that may as well share turns.
        let tenant = &self.tenant[..self.tenant.floor_char_boundary(TENANT_BYTES)];
        let statement = sql("INSERT INTO batches (lane, tenant, state, size, wake_at, due_at, suspect, awaits, turn)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, (SELECT coalesce(max(turn), 0) FROM (
                 SELECT max(turn) + 1 AS turn FROM batches WHERE lane = ? AND tenant = ?
                 UNION ALL SELECT turn FROM (
                     SELECT turn FROM batches INDEXED BY batches_by_turn
                     WHERE lane = ? AND state = 'queued' AND wake_at <= ? ORDER BY turn LIMIT 1) AS front) AS turns))
             RETURNING id")
        .bind(self.lane)
        .bind(tenant).bind(self.state.name())
        .bind(self.size as i64)
        .bind(self.wake_at)
        .bind(self.due_at)
        .bind(self.suspect)
        .bind(self.awaits);
        tx.number(statement.bind(self.lane).bind(tenant).bind(self.lane).bind(now)).await
    }
}

/// Adds a batch, and gives its id and how many of its jobs were new.
pub(crate) async fn insert(tx: &Tx, batch: NewBatch, now: i64) -> Result<(i64, u64)> {
    let (size, due_at) = (batch.jobs.len(), batch.due_at.map(millis));
    let id = Slot::queued(&batch.lane, &batch.tenant, size, now, due_at).insert(tx, now).await?;
    let rows = batch.jobs.into_iter().map(|job| -> Vec<Value> {
        vec![
            job.owner.into(),
            job.once_key.into(),
            job.schedule_id.into(),
            job.parent_id.into(),
            job.payload.into(),
        ]
    });
    let statement = sql("INSERT INTO jobs (lane, batch_id, due_at, created_at, owner, once_key, schedule_id, parent_id, payload)
         SELECT ?, ?, ?, ?, column1, column2, column3, column4, column5 FROM (?*) AS new WHERE true ON CONFLICT DO NOTHING");
    let added = tx
        .execute(statement.bind(batch.lane).bind(id).bind(due_at).bind(now).bind_rows(rows))
        .await?;
    if added == 0 {
        tx.execute(sql("DELETE FROM batches WHERE id = ?").bind(id)).await?;
    } else if added < size as u64 {
        tx.execute(sql("UPDATE batches SET size = ? WHERE id = ?").bind(added as i64).bind(id))
            .await?;
    }
    Ok((id, added))
}

impl Jobs {
    /// Returns once the jobs are durable, with how many were new.
    pub async fn enqueue(&self, batches: Vec<NewBatch>) -> Result<u64> {
        let now = self.now();
        let write = self.db.write(move |tx| async move {
            let mut added = 0;
            for batch in batches {
                added += insert(&tx, batch, now).await?.1;
            }
            Ok(added)
        });
        write.await.inspect(|_| self.announce_work())
    }

    /// Adds a batch of one job within the caller's transaction, and gives the job's id unless its
    /// key is taken. The caller announces the work once it has committed.
    pub async fn enqueue_one(&self, tx: &Tx, batch: NewBatch) -> Result<Option<JobId>> {
        match insert(tx, batch, self.now()).await? {
            (_, 0) => Ok(None),
            (id, _) => {
                tx.number(sql("SELECT id FROM jobs WHERE batch_id = ?").bind(id)).await.map(Some)
            }
        }
    }

    /// How many batches a tenant has in a lane.
    pub async fn unfinished(&self, tx: &Tx, lane: &str, tenant: &str) -> Result<i64> {
        tx.number(
            sql("SELECT count(*) FROM batches WHERE lane = ? AND tenant = ?")
                .bind(lane)
                .bind(tenant),
        )
        .await
    }

    pub fn announce_work(&self) {
        self.db.announce(Topic::Work);
    }
}
