//! How the deployment is doing, for the operator's console.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use shukei_jobs::{ACTIVITY_KEPT, Activity, Progress, State, WorkerActivity};
use shukei_model::Invalid;
use utoipa::ToSchema;

use crate::{Caller, Result, Service, reports};

const STEPS: u64 = 300;
const BURSTS: u32 = 10;

#[derive(Debug, Serialize, ToSchema)]
pub struct Overview {
    #[schema(value_type = String, format = DateTime)]
    pub now: Timestamp,
    pub dead: u64,
    pub queues: Vec<QueueView>,
    /// Scheduled reports by occurrence: the unfinished, then the latest of the last day.
    pub bursts: Vec<Progress>,
    pub step_seconds: u64,
    pub activity: Vec<Activity>,
    /// Those that are running a job, or have finished one within the hour.
    pub workers: Vec<WorkerActivity>,
}

/// The unfinished jobs of one kind.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct QueueView {
    pub kind: String,
    pub waiting: u64,
    pub queued: u64,
    pub running: u64,
    /// How long the oldest job that could run has been queued.
    pub lag_seconds: f64,
}

impl Service {
    /// With the activity of the last `seconds`.
    pub async fn overview(&self, caller: &Caller, seconds: u64) -> Result<Overview> {
        caller.require_admin()?;
        let most = ACTIVITY_KEPT.as_secs();
        if !(10..=most).contains(&seconds) {
            return Err(Invalid::new("seconds", format!("give 10 to {most}")).into());
        }
        let (now, step_seconds) = (self.clock.now(), seconds.div_ceil(STEPS));
        let since = now - Duration::from_secs(seconds);
        Ok(Overview {
            now,
            dead: self.jobs.count_dead().await?,
            queues: self.queues().await?,
            bursts: self.jobs.progress(reports::SCHEDULED, BURSTS).await?,
            step_seconds,
            activity: self.jobs.activity(since, Duration::from_secs(step_seconds)).await?,
            workers: self.jobs.workers(now - Duration::from_hours(1)).await?,
        })
    }

    pub(crate) async fn queues(&self) -> Result<Vec<QueueView>> {
        let mut queues = BTreeMap::<String, QueueView>::new();
        for backlog in self.jobs.backlog().await? {
            let queue = queues.entry(backlog.lane).or_default();
            match backlog.state {
                State::Waiting => queue.waiting += backlog.jobs,
                State::Running => queue.running += backlog.jobs,
                _ => {
                    let lag = self.clock.now().duration_since(backlog.wake_at).as_secs_f64();
                    queue.lag_seconds = queue.lag_seconds.max(lag);
                    queue.queued += backlog.jobs;
                }
            }
        }
        Ok(queues.into_iter().map(|(kind, queue)| QueueView { kind, ..queue }).collect())
    }
}
