//! Records what became of a batch, in one transaction.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use shukei_db::{Result, Topic, Tx, Value, sql};

use crate::enqueue::{self, Slot};
use crate::{Claim, JobId, Jobs, NewBatch, State, Verdict, millis};

#[derive(Debug, Clone, PartialEq)]
pub enum Completion {
    /// Except for these jobs, which were cancelled meanwhile.
    Recorded { cancelled: HashSet<JobId> },
    /// Another attempt has the batch, or has finished it. Nothing was recorded.
    LeaseLost,
}

/// Where a job that is not finished goes next. Those that agree stay together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    Retry { failures: u32 },
    Wait { mark: String, seen: i64, until: i64 },
}

impl Jobs {
    /// `verdicts` are in the order of the claim's jobs, `follow_ups` are jobs whose parents those
    /// are, and `backoff` gives the delay after so many failures. Repeating it records nothing twice.
    pub async fn complete(
        &self,
        claim: &Claim,
        verdicts: &[Verdict],
        mut follow_ups: Vec<NewBatch>,
        backoff: impl Fn(u32) -> Duration,
    ) -> Result<Completion> {
        let now = self.now();
        let (mut outcomes, mut unfinished) = (Vec::new(), BTreeMap::<Next, Vec<Vec<Value>>>::new());
        for (job, verdict) in claim.jobs.iter().zip(verdicts) {
            let attempts = job.attempts + claim.attempt;
            let mut outcome = |state: State, texts: [Option<&String>; 4]| {
                let texts = texts.map(|text| text.cloned().into());
                outcomes.push(
                    [job.id.into(), state.name().into(), attempts.into()]
                        .into_iter()
                        .chain(texts)
                        .collect::<Vec<Value>>(),
                );
            };
            let mut again =
                |next, attempts: u32, failures: u32, note: &str, detail: Option<String>| {
                    unfinished.entry(next).or_default().push(vec![
                        job.id.into(),
                        attempts.into(),
                        failures.into(),
                        note.into(),
                        detail.into(),
                    ]);
                };
            match verdict {
                Verdict::Done(output) => outcome(
                    State::Succeeded,
                    [output.object.as_ref(), output.result.as_ref(), None, None],
                ),
                Verdict::Fail(failure) => {
                    outcome(State::Dead, [None, None, Some(&failure.note), failure.detail.as_ref()])
                }
                Verdict::Retry(failure) => {
                    again(
                        Next::Retry { failures: job.failures + 1 },
                        attempts,
                        job.failures + 1,
                        &failure.note,
                        failure.detail.clone(),
                    );
                }
                Verdict::Wait { mark, seen, until, note } => {
                    again(
                        Next::Wait { mark: mark.clone(), seen: *seen, until: millis(*until) },
                        attempts - 1,
                        job.failures,
                        note,
                        None,
                    );
                }
            }
        }
        let delays: Vec<i64> = unfinished
            .keys()
            .map(|next| match next {
                Next::Retry { failures } => backoff(*failures).as_millis() as i64,
                Next::Wait { .. } => 0,
            })
            .collect();
        let makes_work = !unfinished.is_empty() || !follow_ups.is_empty();
        let fence = claim.fenced(sql("DELETE FROM batches WHERE"));
        let (lane, tenant, due_at) =
            (claim.lane.clone(), claim.tenant.clone(), claim.due_at.map(millis));
        let (batch_id, started_at) = (claim.batch_id, millis(claim.started_at));

        let completion = self.db.write(move |tx| async move {
            if tx.execute(fence).await? == 0 {
                return Ok(Completion::LeaseLost);
            }
            let ended = sql("SELECT id FROM jobs JOIN outcomes ON job_id = id WHERE batch_id = ?").bind(batch_id);
            let cancelled = tx.rows(ended).await?.iter().map(|row| row.get(0)).collect::<Result<HashSet<JobId>>>()?;
            let record = sql("INSERT INTO outcomes (started_at, finished_at, job_id, state, attempts, object, result, note, detail)
                 SELECT ?, ?, column1, column2, column3, column4, column5, column6, column7 FROM (?*) AS new WHERE true ON CONFLICT DO NOTHING");
            tx.execute(record.bind(started_at).bind(now).bind_rows(outcomes)).await?;
            for ((next, jobs), delay) in unfinished.into_iter().zip(delays) {
                move_on(&tx, Slot::queued(&lane, &tenant, jobs.len(), now + delay, due_at), &next, jobs, now).await?;
            }
            for mut batch in follow_ups.drain(..) {
                batch.jobs.retain(|job| job.parent_id.is_none_or(|parent| !cancelled.contains(&parent)));
                enqueue::insert(&tx, batch, now).await?;
            }
            Ok(Completion::Recorded { cancelled })
        });
        let completion = completion.await?;
        if makes_work {
            self.announce_work();
        }
        self.announce_finished(claim.jobs.iter().map(|job| job.id));
        Ok(completion)
    }

    pub(crate) fn announce_finished(&self, jobs: impl Iterator<Item = JobId>) {
        let waiters = self.waiters.lock();
        jobs.filter_map(|id| waiters.get(&id)).for_each(|waiter| waiter.send_replace(()));
        self.db.announce(Topic::Finished);
    }
}

async fn move_on<'a>(
    tx: &Tx,
    mut slot: Slot<'a>,
    next: &'a Next,
    jobs: Vec<Vec<Value>>,
    now: i64,
) -> Result<()> {
    // If the mark rose while the handler was looking, nothing would wake the batch again.
    if let Next::Wait { mark, seen, until } = next
        && tx
            .row(
                sql("SELECT 1 FROM marks WHERE name = ? AND value > ?")
                    .bind(mark.as_str())
                    .bind(*seen),
            )
            .await?
            .is_none()
    {
        slot = Slot { state: State::Waiting, wake_at: *until, awaits: Some(mark), ..slot };
    }
    let moved = sql("UPDATE jobs SET batch_id = ?, attempts = column2, failures = column3, note = column4, detail = column5
         FROM (?*) AS moved WHERE id = column1");
    tx.execute(moved.bind(slot.insert(tx, now).await?).bind_rows(jobs)).await.map(drop)
}
