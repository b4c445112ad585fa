//! Fires every schedule and works until its reports are done, with no server needed.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;
use shukei_db::Topic;
use shukei_jobs::{Backlog, Event, State, Verdict};
use shukei_model::Zone;
use tokio::sync::watch;

use super::Schedule;
use super::firing::Fired;
use crate::reports::LANES;
use crate::{Caller, Result, Service, ServiceError};

#[derive(Debug, Clone, Copy)]
pub enum Burst<'a> {
    /// Each schedule's latest occurrence up to `at`, unless it has fired. Without `wait_for_data`,
    /// reports whose data is not complete are left waiting.
    Due { at: Option<Timestamp>, wait_for_data: bool },
    /// One schedule, now.
    ByHand(&'a str),
}

/// What is left of a burst.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct BurstProgress {
    pub fired: u64,
    /// Reports that are queued or running.
    pub to_build: u64,
    /// Reports whose data is not complete.
    pub waiting: u64,
    pub to_deliver: u64,
}

#[derive(Debug, Default, Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct BurstSummary {
    /// Of these occurrences, whether this run fired them or an earlier one did.
    pub reports: u64,
    pub fired: u64,
    pub succeeded: u64,
    pub waiting: u64,
    /// Deliveries that are left for a server or a later run to try again.
    pub undelivered: u64,
    pub transactions: u64,
}

/// What this process's worker has met.
#[derive(Default)]
struct Trouble {
    outage: Option<String>,
    delivery_is_down: bool,
}

impl Service {
    /// Fires the burst, and works on it until its reports are finished.
    pub async fn run_burst(
        &self,
        caller: &Caller,
        burst: Burst<'_>,
        progress: impl Fn(BurstProgress),
    ) -> Result<BurstSummary> {
        caller.require_admin()?;
        let (stop, transactions) = (self.stopping.child_token(), self.db.transactions());
        let (notify, trouble) = watch::channel(Trouble::default());
        // A step may run for hours, and this command would give it up halfway.
        let lanes = self
            .lanes()
            .into_iter()
            .filter(|lane| !lane.name.starts_with(crate::pipelines::LANES))
            .collect();
        let working = self.work(lanes, None, stop.clone(), move |event| match event {
            Event::Outage(why) => notify.send_modify(|trouble| trouble.outage = Some(why.to_owned())),
            Event::Completed { claim, verdicts } => {
                let is_down = |verdict: &Verdict| matches!(verdict, Verdict::Retry(failure) if failure.detail.is_some());
                if !claim.lane.starts_with(LANES) && verdicts.iter().any(is_down) {
                    notify.send_modify(|trouble| trouble.delivery_is_down = true);
                }
            }
        });
        let bursting = async {
            let _stop_working = stop.clone().drop_guard();
            self.check_datasets().await?;
            let (fired, wait_for_data) = match burst {
                Burst::Due { at, wait_for_data } => {
                    (self.fire_latest(at.unwrap_or_else(|| self.clock.now())).await?, wait_for_data)
                }
                Burst::ByHand(name) => (self.fire_by_hand(caller, name).await?, false),
            };
            // In case the load that they wait for died before it could say so.
            self.jobs.wake_all().await?;
            let left = self.see_out(&fired, wait_for_data, trouble, progress).await?;
            Ok::<_, ServiceError>((fired, left))
        };
        let (worked, burst, _) =
            tokio::join!(working, bursting, stop.run_until_cancelled(self.keep_up()));
        let (fired, left) = worked.and(burst)?;
        let mut summary = BurstSummary {
            fired: fired.jobs,
            waiting: left.waiting,
            undelivered: left.to_deliver,
            ..Default::default()
        };
        for (due, prefixes) in &fired.dues {
            for prefix in prefixes {
                let (succeeded, all) = self.jobs.count_succeeded(prefix, *due).await?;
                summary.succeeded += succeeded;
                summary.reports += all;
            }
        }
        self.clean_if_due().await?;
        Ok(BurstSummary { transactions: self.db.transactions() - transactions, ..summary })
    }

    async fn fire_latest(&self, at: Timestamp) -> Result<Fired> {
        let (context, mut fired) = (self.context().await?, Fired::default());
        for clock in self.clocks(&context).await? {
            let latest: HashMap<&Zone, _> =
                clock.crons.iter().map(|(zone, cron)| (zone, cron.latest_up_to(at))).collect();
            let dues = |_: &Schedule, zone: &Zone| {
                latest.get(zone).copied().flatten().into_iter().collect()
            };
            self.fire_clock(clock.id, &context, dues, &mut fired).await?;
        }
        Ok(fired)
    }

    /// Returns when the reports are finished and each delivery has had its first try.
    async fn see_out(
        &self,
        fired: &Fired,
        wait_for_data: bool,
        mut trouble: watch::Receiver<Trouble>,
        progress: impl Fn(BurstProgress),
    ) -> Result<BurstProgress> {
        let mut finished = self.db.listen(Topic::Finished)?;
        loop {
            let (left, can_deliver) =
                what_is_left(&self.jobs.backlog().await?, fired, self.clock.now());
            progress(BurstProgress { fired: fired.jobs, ..left });
            let keeps_delivering = can_deliver && !trouble.borrow_and_update().delivery_is_down;
            if left.to_build == 0 && (left.waiting == 0 || !wait_for_data) && !keeps_delivering {
                return Ok(left);
            }
            if let Some(why) = &trouble.borrow().outage {
                return Err(ServiceError::Unavailable(format!(
                    "{why}. Nothing is lost: run the command again once that is mended"
                )));
            }
            tokio::select! {
                _ = finished.next() => {}
                _ = trouble.changed() => {}
                () = self.stopping.cancelled() => return Err(ServiceError::Unavailable("stopped; run the command again to go on".to_owned())),
            }
        }
    }
}

/// What is left of these occurrences, and whether any delivery is running or could start.
fn what_is_left(backlogs: &[Backlog], fired: &Fired, now: Timestamp) -> (BurstProgress, bool) {
    let (mut left, mut can_deliver) = (BurstProgress::default(), false);
    for backlog in backlogs
        .iter()
        .filter(|backlog| backlog.due_at.is_some_and(|due| fired.dues.contains_key(&due)))
    {
        match backlog.state {
            _ if !backlog.lane.starts_with(LANES) => {
                left.to_deliver += backlog.jobs;
                can_deliver |= backlog.state == State::Running || backlog.wake_at <= now;
            }
            State::Waiting => left.waiting += backlog.jobs,
            _ => left.to_build += backlog.jobs,
        }
    }
    (left, can_deliver)
}
