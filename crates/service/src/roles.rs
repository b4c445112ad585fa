//! What a long-running process does besides answering requests.

use std::sync::Arc;
use std::time::Duration;

use shukei_bus::Bus;
use shukei_deliver::Mailer;
use shukei_jobs::{Event, Handler, Lane, Worker};
use tokio_util::sync::CancellationToken;

use crate::delivery::{self, Courier, InTurn};
use crate::events::{self, Herald};
use crate::pipelines::{self, Starter, Stepper};
use crate::reports::{self, Builder, OnDemand};
use crate::{Result, Service, streams};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Api,
    Scheduler,
    /// Builds reports and delivers them.
    Worker,
    /// Lands events in their tables, and runs streams.
    Stream,
}

impl Service {
    /// Plays `roles` until the service is stopped. The API's part here is to take requests off the broker.
    pub async fn run(&self, roles: &[Role]) -> Result<()> {
        // What they wait for may have changed while no process was running.
        self.jobs.wake_all().await?;
        let [api, scheduler, worker] =
            [Role::Api, Role::Scheduler, Role::Worker].map(|role| roles.contains(&role));
        let background = async {
            tokio::try_join!(
                self.follow_edits(),
                only_if(scheduler, self.keep_schedules()),
                only_if(scheduler, self.keep_triggers()),
                // Workers are many, so they are left out of whatever is periodic.
                only_if(api || scheduler, self.keep_up()),
            )
        };
        let broker = Some(self.bus.clone()).filter(|bus| !bus.is_embedded());
        let played = tokio::try_join!(
            async { self.stopping.run_until_cancelled(background).await.transpose() },
            only_if(api, async {
                self.take_requests().await;
                Ok(())
            }),
            only_if(roles.contains(&Role::Stream), self.keep_streams()),
            only_if(worker, self.work(self.lanes(), broker, self.stopping.clone(), |_| {})),
        );
        played.map(drop)
    }

    /// Runs jobs until `stop`, and then lets those in hand finish.
    pub(crate) async fn work(
        &self,
        lanes: Vec<Lane>,
        broker: Option<Bus>,
        stop: CancellationToken,
        observer: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<()> {
        let service = self.clone();
        let worker = Worker::new(self.jobs.clone(), broker, move |event| {
            if let Event::Completed { claim, verdicts } = event {
                service.count_batch(claim, verdicts);
            }
            observer(event);
        })?;
        Ok(worker.run(lanes, stop).await?)
    }

    /// On-demand reports have slots of their own, so a burst never queues in front of them.
    pub(crate) fn lanes(&self) -> Vec<Lane> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let building = |name, slots, slots_per_tenant, handler: Arc<dyn Handler>| Lane {
            name,
            slots,
            slots_per_tenant,
            is_exclusive: false,
            most_failures: 5,
            first_retry: Duration::from_secs(1),
            backoff_factor: 2,
            deadline: Duration::from_hours(1),
            handler,
        };
        // From ten seconds to an hour between tries, for about half a day in all.
        let delivering = |name, slots, slots_per_tenant| Lane {
            name,
            slots,
            slots_per_tenant,
            is_exclusive: false,
            most_failures: 20,
            first_retry: Duration::from_secs(10),
            backoff_factor: 3,
            deadline: Duration::from_hours(1),
            handler: Arc::new(Courier(self.clone())),
        };
        let in_turn =
            |name, handler: InTurn| Lane { handler: Arc::new(handler), ..delivering(name, 8, 1) };
        // A step says itself how often it is tried: after 5 seconds, then three times as long each time.
        let piping = |name, handler| Lane {
            name,
            slots: 2 * cores,
            slots_per_tenant: 1,
            is_exclusive: true,
            most_failures: u32::MAX,
            first_retry: Duration::from_secs(5),
            backoff_factor: 3,
            deadline: Duration::from_hours(12),
            handler,
        };
        vec![
            building(
                reports::ON_DEMAND,
                24 * cores,
                cores + 1,
                Arc::new(OnDemand::new(Builder(self.clone()), cores)),
            ),
            building(
                reports::SCHEDULED,
                crate::background::threads(),
                usize::MAX,
                Arc::new(Builder(self.clone())),
            ),
            delivering(delivery::MAIL, Mailer::CONNECTIONS, Mailer::CONNECTIONS),
            delivering(delivery::WEBHOOK, 32, 4),
            Lane { handler: Arc::new(Herald(self.clone())), ..delivering(events::LANE, 8, 8) },
            in_turn(
                streams::LANE,
                InTurn(self.clone(), |service, job| Box::pin(service.call_with_pane(job))),
            ),
            piping(pipelines::RUN, Arc::new(Starter(self.clone()))),
            piping(pipelines::STEP, Arc::new(Stepper(self.clone()))),
            in_turn(
                pipelines::NOTICE,
                InTurn(self.clone(), |service, job| Box::pin(service.send_notice(job))),
            ),
        ]
    }
}

async fn only_if(wanted: bool, part: impl Future<Output = Result<()>>) -> Result<()> {
    if wanted { part.await } else { Ok(()) }
}
