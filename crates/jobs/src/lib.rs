//! Durable jobs of any kind.
//!
//! The batch, not the job, is the unit of bookkeeping. Claiming one is a single row's update, which
//! numbers the attempt and takes a lease. Completing it is fenced by that attempt, and records
//! every job's outcome and what follows from it in one transaction.

mod activity;
mod claim;
mod clock;
mod complete;
mod control;
mod doorbell;
mod enqueue;
mod job;
mod query;
mod relay;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;

pub use activity::{ACTIVITY_KEPT, Activity, Progress, WorkerActivity};
pub use claim::{Claim, LEASE};
pub use clock::{Clock, millis, time_of};
pub use complete::Completion;
pub use control::Backlog;
pub use job::{Failure, Job, JobId, NewBatch, NewJob, Output, State, Verdict};
pub use query::{JobFilter, JobRecord};
pub use relay::workers_of;
use shukei_db::Db;
pub use worker::{Event, Handler, Lane, Outage, Worker};

#[derive(Clone)]
pub struct Jobs {
    db: Db,
    clock: Clock,
    /// Those in this process who wait for a job to finish.
    waiters: Arc<parking_lot::Mutex<HashMap<JobId, tokio::sync::watch::Sender<()>>>>,
}

impl Jobs {
    pub fn new(db: Db, clock: Clock) -> Self {
        Self { db, clock, waiters: Arc::default() }
    }

    fn now(&self) -> i64 {
        millis(self.clock.now())
    }
}
