//! Runs the batches of some lanes. It never polls: it sleeps until it is woken or a deadline comes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use shukei_bus::Bus;
use shukei_db::{Presence, Result};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::claim::Busy;
use crate::doorbell::Doorbell;
use crate::{Claim, Completion, Failure, Job, Jobs, LEASE, NewBatch, Output, Verdict};

/// A job that brings its worker down this often, running alone, is dead.
const MOST_CRASHES: u32 = 3;
/// How often a batch's verdicts are offered to a store that fails.
const RECORDING_TRIES: u32 = 3;
const AFTER_OUTAGE: Duration = Duration::from_secs(5);
/// How long a worker that is told to stop lets its batches run on.
const DRAIN: Duration = Duration::from_secs(20);

/// A destination of jobs, and how this process works on it.
pub struct Lane {
    pub name: &'static str,
    /// Batches at a time.
    pub slots: usize,
    /// How many of those one tenant may take, so that its long jobs never hold up another's.
    pub slots_per_tenant: usize,
    /// A tenant has one batch running at most, in the whole deployment.
    pub is_exclusive: bool,
    pub most_failures: u32,
    /// Each further retry waits `backoff_factor` times as long, up to an hour.
    pub first_retry: Duration,
    pub backoff_factor: u32,
    /// How long a batch may run.
    pub deadline: Duration,
    pub handler: Arc<dyn Handler>,
}

impl Lane {
    /// Between half of the delay and all of it, so that what failed together does not return together.
    fn backoff(&self, failures: u32) -> Duration {
        let delay =
            self.first_retry.saturating_mul(self.backoff_factor.saturating_pow(failures - 1));
        delay.min(Duration::from_hours(1)).mul_f64(rand::random_range(0.5..=1.0))
    }
}

/// Nothing can be done for now, through no fault of the jobs, as when the disk is full.
#[derive(Debug, Clone)]
pub struct Outage(pub String);

#[async_trait]
pub trait Handler: Send + Sync {
    /// Gives a verdict for each of the claim's jobs, in order. It may run again for the same jobs,
    /// even at the same time, but only one run's verdicts are ever recorded. Once `abandon` fires
    /// they will not be these.
    async fn run(
        &self,
        claim: Arc<Claim>,
        abandon: CancellationToken,
    ) -> Result<Vec<Verdict>, Outage>;

    /// The jobs that follow from these verdicts, to be enqueued with them.
    fn follow_ups(&self, _claim: &Claim, _verdicts: &[Verdict]) -> Vec<NewBatch> {
        Vec::new()
    }

    /// Cleans up after a job that was cancelled while it ran.
    fn discard(&self, _output: &Output) {}
}

pub enum Event<'a> {
    Completed { claim: &'a Claim, verdicts: &'a [Verdict] },
    Outage(&'a str),
}

#[derive(Clone)]
pub struct Worker {
    jobs: Jobs,
    presence: Arc<Presence>,
    broker: Option<Bus>,
    observer: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Worker {
    /// Without a `broker` the store itself wakes it. With one, some process must run [`Jobs::relay`].
    pub fn new(
        jobs: Jobs,
        broker: Option<Bus>,
        observer: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self { presence: Arc::new(jobs.db.join()?), jobs, broker, observer: Arc::new(observer) })
    }

    /// Works until `stop`, then finishes or gives back what it holds.
    pub async fn run(&self, lanes: Vec<Lane>, stop: CancellationToken) -> Result<()> {
        self.jobs.recover_abandoned(&self.presence).await?;
        let mut running: JoinSet<_> = lanes
            .into_iter()
            .map(|lane| self.clone().run_lane(Arc::new(lane), stop.clone()))
            .collect();
        while let Some(ended) = running.join_next().await {
            ended.unwrap_or_else(|crash| std::panic::resume_unwind(crash.into_panic()))?;
        }
        Ok(())
    }

    async fn run_lane(self, lane: Arc<Lane>, stop: CancellationToken) -> Result<()> {
        let mut doorbell = Doorbell::new(&self.jobs, self.broker.as_ref(), lane.name)?;
        let (mut tasks, mut held) = (JoinSet::new(), HashMap::<tokio::task::Id, Arc<Claim>>::new());
        while !stop.is_cancelled() {
            while let Some(ended) = tasks.try_join_next_with_id() {
                held.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            let mut deadline = None;
            if held.len() < lane.slots {
                match self.claim_if_due(&lane, &held).await.inspect(|_| doorbell.answered()) {
                    Ok(Ok(claims)) => {
                        for claim in claims.into_iter().map(Arc::new) {
                            let working =
                                self.clone().see_through(lane.clone(), claim.clone(), stop.clone());
                            held.insert(tasks.spawn(working).id(), claim);
                        }
                        continue;
                    }
                    Ok(Err(next)) => {
                        deadline =
                            next.filter(|&next| doorbell.must_wake_for(next, self.jobs.clock.now()))
                    }
                    Err(error) => {
                        self.report_outage(&error.to_string());
                        deadline = Some(self.jobs.clock.now() + AFTER_OUTAGE);
                    }
                }
            }
            tokio::select! {
                () = doorbell.ring(held.len() < lane.slots) => {}
                () = self.jobs.clock.sleep_until(deadline) => {}
                Some(ended) = tasks.join_next_with_id() => {
                    held.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                () = stop.cancelled() => {}
            }
        }
        tokio::join!(doorbell.close(), tasks.join_all());
        Ok(())
    }

    /// Some claims, or else when to look again.
    async fn claim_if_due(
        &self,
        lane: &Lane,
        held: &HashMap<tokio::task::Id, Arc<Claim>>,
    ) -> Result<Result<Vec<Claim>, Option<jiff::Timestamp>>> {
        let busy = Busy::with(lane, held.values().map(AsRef::as_ref));
        let deadline = self.jobs.next_deadline(lane.name, &busy).await?;
        if deadline.is_none_or(|deadline| deadline > self.jobs.clock.now()) {
            return Ok(Err(deadline));
        }
        let claims = self
            .jobs
            .claim_up_to(lane.slots - held.len(), lane.name, self.presence.name(), busy)
            .await?;
        Ok(if claims.is_empty() { Err(deadline) } else { Ok(claims) })
    }

    async fn see_through(self, lane: Arc<Lane>, claim: Arc<Claim>, stop: CancellationToken) {
        let outcome = match self.attempt(&lane, &claim, &stop).await {
            Attempt::Finished(verdicts) => self.record(&lane, &claim, verdicts).await,
            Attempt::Outage(Outage(why)) => {
                self.report_outage(&why);
                self.jobs.release(&claim, AFTER_OUTAGE).await
            }
            Attempt::Stopped => self.jobs.release(&claim, Duration::ZERO).await,
            Attempt::Panicked => self.jobs.crashed(&claim).await,
            Attempt::LeaseLost => Ok(()),
        };
        if lane.is_exclusive {
            self.jobs.announce_work();
        }
        // The lease will run out, and the batch will be tried again.
        if let Err(error) = outcome {
            self.report_outage(&error.to_string());
        }
    }

    async fn attempt(&self, lane: &Lane, claim: &Arc<Claim>, stop: &CancellationToken) -> Attempt {
        let for_all = |verdict: Verdict| Attempt::Finished(vec![verdict; claim.jobs.len()]);
        if claim.suspect && claim.crashes >= MOST_CRASHES {
            return for_all(Verdict::Fail(Failure::new(format!(
                "its worker stopped {MOST_CRASHES} times while running it"
            ))));
        }
        let abandon = CancellationToken::new();
        let _abandon_on_return = abandon.clone().drop_guard();
        let (handler, own_claim) = (lane.handler.clone(), claim.clone());
        let running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            handler.run(own_claim, abandon).await
        }));
        let keep_lease = async {
            loop {
                self.jobs.clock.sleep_until(Some(self.jobs.clock.now() + LEASE / 3)).await;
                if matches!(self.jobs.renew(claim).await, Ok(false)) {
                    return;
                }
            }
        };
        tokio::select! {
            ended = running => match ended {
                Ok(Ok(verdicts)) if verdicts.len() == claim.jobs.len() => Attempt::Finished(verdicts),
                Ok(Err(outage)) => Attempt::Outage(outage),
                _ => Attempt::Panicked,
            },
            () = keep_lease => Attempt::LeaseLost,
            () = self.jobs.clock.sleep_until(Some(claim.started_at + lane.deadline)) => match claim.jobs.len() {
                1 => for_all(Verdict::Fail(Failure::new(format!("it ran for over {} minutes", lane.deadline.as_secs() / 60)))),
                // Which job is slow is found in the same way as which one crashes.
                _ => Attempt::Panicked,
            },
            () = async { stop.cancelled().await; tokio::time::sleep(DRAIN).await } => Attempt::Stopped,
        }
    }

    async fn record(
        &self,
        lane: &Lane,
        claim: &Arc<Claim>,
        mut verdicts: Vec<Verdict>,
    ) -> Result<()> {
        for (job, verdict) in claim.jobs.iter().zip(&mut verdicts) {
            give_up_if_exhausted(lane, job, verdict);
        }
        let follow_ups = lane.handler.follow_ups(claim, &verdicts);
        let mut tries = 0;
        let completion = loop {
            tries += 1;
            match self
                .jobs
                .complete(claim, &verdicts, follow_ups.clone(), |failures| lane.backoff(failures))
                .await
            {
                Err(_) if tries < RECORDING_TRIES => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                // An earlier try may have committed without saying so, and then its outputs are in use.
                Ok(Completion::LeaseLost) if tries > 1 => return Ok(()),
                completion => break completion?,
            }
        };
        for (job, verdict) in claim.jobs.iter().zip(&verdicts) {
            let is_recorded = matches!(&completion, Completion::Recorded { cancelled } if !cancelled.contains(&job.id));
            if let (Verdict::Done(output), false) = (verdict, is_recorded) {
                lane.handler.discard(output);
            }
        }
        if completion != Completion::LeaseLost {
            (self.observer)(Event::Completed { claim, verdicts: &verdicts });
        }
        Ok(())
    }

    fn report_outage(&self, why: &str) {
        tracing::error!(why, "work is held up");
        (self.observer)(Event::Outage(why));
    }
}

enum Attempt {
    Finished(Vec<Verdict>),
    Outage(Outage),
    Panicked,
    LeaseLost,
    Stopped,
}

fn give_up_if_exhausted(lane: &Lane, job: &Job, verdict: &mut Verdict) {
    if let Verdict::Retry(failure) = verdict
        && job.failures + 1 >= lane.most_failures
    {
        *verdict = Verdict::Fail(failure.clone());
    }
    if let Verdict::Fail(Failure { note, detail }) = verdict {
        tracing::warn!(
            job = job.id,
            lane = lane.name,
            why = detail.as_ref().unwrap_or(note),
            "a job is dead"
        );
    }
}
