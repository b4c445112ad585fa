//! Records what became of a batch, in one transaction.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use shukei_db::{Result, Topic, Tx, Value, sql};

use crate::activity::Tally;
use crate::claim::UNFINISHED_IN_BATCHES;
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
    Queued { delay: Duration },
    Waiting { mark: String, until: i64 },
}

/// A job's id, and the other values of its row in a statement.
type Change = (JobId, Vec<Value>);

#[derive(Default)]
struct Changes {
    outcomes: Vec<Change>,
    moves: BTreeMap<Next, Vec<Change>>,
}

impl Changes {
    fn of(claim: &Claim, verdicts: &[Verdict], backoff: impl Fn(u32) -> Duration) -> Self {
        let (mut changes, mut delays) = (Self::default(), BTreeMap::new());
        for (job, verdict) in claim.jobs.iter().zip(verdicts) {
            let attempts = job.attempts + claim.attempt;
            let mut outcome = |state: State, texts: [Option<&String>; 4]| {
                let texts = texts.map(|text| text.cloned().into());
                changes.outcomes.push((
                    job.id,
                    [state.name().into(), attempts.into()].into_iter().chain(texts).collect(),
                ));
            };
            let mut again = |next, failed: bool, note: Option<&str>, detail: Option<String>| {
                let counts = [attempts - u32::from(!failed), job.failures + u32::from(failed)];
                changes.moves.entry(next).or_default().push((
                    job.id,
                    vec![counts[0].into(), counts[1].into(), note.into(), detail.into()],
                ));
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
                    let delay =
                        *delays.entry(job.failures).or_insert_with(|| backoff(job.failures + 1));
                    again(
                        Next::Queued { delay },
                        true,
                        Some(&failure.note),
                        failure.detail.clone(),
                    );
                }
                Verdict::Later(delay) => again(Next::Queued { delay: *delay }, false, None, None),
                Verdict::Wait { mark, until, note } => {
                    again(
                        Next::Waiting { mark: mark.clone(), until: millis(*until) },
                        false,
                        Some(note),
                        None,
                    );
                }
            }
        }
        changes
    }
}

fn rows(changes: Vec<Change>, except: &HashSet<JobId>) -> Vec<Vec<Value>> {
    let kept = changes.into_iter().filter(|(id, _)| !except.contains(id));
    kept.map(|(id, values)| std::iter::once(id.into()).chain(values).collect()).collect()
}

impl Jobs {
    /// `verdicts` are in the order of the claim's jobs, `follow_ups` are jobs whose parents those
    /// are, and `backoff` gives the delay after so many failures. Repeating it records nothing twice.
    pub async fn complete(
        &self,
        claim: &Arc<Claim>,
        verdicts: &[Verdict],
        follow_ups: Vec<NewBatch>,
        backoff: impl Fn(u32) -> Duration,
    ) -> Result<Completion> {
        let (now, changes, own_claim) =
            (self.now(), Changes::of(claim, verdicts, backoff), claim.clone());
        let tally = Tally::of(claim, verdicts, now);
        let makes_work = !changes.moves.is_empty() || !follow_ups.is_empty();
        let completion = self
            .db
            .write(move |tx| async move {
                record(&tx, &own_claim, (changes, tally), follow_ups, now).await
            })
            .await?;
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

async fn record(
    tx: &Tx,
    claim: &Claim,
    (changes, tally): (Changes, Tally),
    follow_ups: Vec<NewBatch>,
    now: i64,
) -> Result<Completion> {
    let Some(batch) = tx
        .row(claim.fenced(sql("DELETE FROM batches WHERE")).then("RETURNING size, awaits, worker"))
        .await?
    else {
        return Ok(Completion::LeaseLost);
    };
    // A job that was cancelled has left the batch, and may be in another by now.
    let mut cancelled = HashSet::new();
    if batch.get::<i64>(0)? < claim.jobs.len() as i64 {
        cancelled.extend(claim.jobs.iter().map(|job| job.id));
        for member in tx
            .rows(
                sql("SELECT id FROM jobs").then(UNFINISHED_IN_BATCHES).bind_list([claim.batch_id]),
            )
            .await?
        {
            cancelled.remove(&member.get(0)?);
        }
    }
    let outcomes = sql("INSERT INTO outcomes (started_at, finished_at, job_id, state, attempts, object, result, note, detail)
         SELECT ?, ?, column1, column2, column3, column4, column5, column6, column7 FROM (?*) AS new");
    tx.execute(
        outcomes
            .bind(millis(claim.started_at))
            .bind(now)
            .bind_rows(rows(changes.outcomes, &cancelled)),
    )
    .await?;
    if let Some(counting) = tally.record(claim, batch.get(2)?, now) {
        tx.execute(counting).await?;
    }

    // If a mark changed while the handler was looking, nothing might wake the batch again.
    let may_wait = batch.get::<Option<String>>(1)?.is_none();
    for (next, jobs) in changes.moves {
        let next = match next {
            Next::Waiting { .. } if !may_wait => Next::Queued { delay: Duration::ZERO },
            next => next,
        };
        move_on(tx, claim, &next, rows(jobs, &cancelled), now).await?;
    }
    for mut batch in follow_ups {
        batch.jobs.retain(|job| job.parent_id.is_none_or(|parent| !cancelled.contains(&parent)));
        enqueue::insert(tx, batch, now).await?;
    }
    Ok(Completion::Recorded { cancelled })
}

async fn move_on(
    tx: &Tx,
    claim: &Claim,
    next: &Next,
    jobs: Vec<Vec<Value>>,
    now: i64,
) -> Result<()> {
    let mut slot =
        Slot::queued(&claim.lane, &claim.tenant, jobs.len(), now, claim.due_at.map(millis));
    match next {
        _ if jobs.is_empty() => return Ok(()),
        Next::Queued { delay } => slot.wake_at += delay.as_millis() as i64,
        Next::Waiting { mark, until } => {
            slot = Slot { state: State::Waiting, wake_at: *until, awaits: Some(mark), ..slot };
        }
    }
    let moved = sql("UPDATE jobs SET batch_id = ?, attempts = column2, failures = column3,
             note = coalesce(column4, note), detail = CASE WHEN column4 IS NULL THEN detail ELSE column5 END
         FROM (?*) AS moved WHERE id = column1");
    tx.execute(moved.bind(slot.insert(tx, now).await?).bind_rows(jobs)).await.map(drop)
}
