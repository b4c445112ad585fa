//! Shares the units among the processes that have the `stream` role.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use shukei_db::{Presence, Topic, sql};
use shukei_jobs::millis;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::sharing::{Round, Share};
use super::{Unit, intake};
use crate::settings::Settings;
use crate::{Result, Service};

const LEASE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// A unit in this process's hands. Each new holder has a higher `lease`, which fences off the last.
struct Held {
    lease: i64,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Service {
    /// Returns once the service is stopped, and its streams have stored their state.
    pub(crate) async fn keep_streams(&self) -> Result<()> {
        let presence = Arc::new(self.db.join()?);
        while !self.stopping.is_cancelled() {
            let (settings, stop, mut intakes) =
                (self.settings(), self.stopping.child_token(), JoinSet::new());
            for table in settings.project().tables.values() {
                match intake::group_of(table).transpose() {
                    Ok(group) => {
                        _ = group.map(|group| {
                            intakes.spawn(self.clone().take_events(
                                table.clone(),
                                group,
                                stop.clone(),
                            ))
                        })
                    }
                    Err(error) => {
                        tracing::error!(%error, table = table.name, "its events cannot be read")
                    }
                }
            }
            self.hold_units(&settings, &presence, &stop).await?;
            intakes.join_all().await;
        }
        Ok(())
    }

    /// Until `stop`, which it cancels itself when `shukei.yaml` is edited.
    async fn hold_units(
        &self,
        settings: &Settings,
        presence: &Arc<Presence>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let (mut events, mut edits) =
            (self.db.listen(Topic::Events)?, self.db.listen_here(Topic::Schedules));
        let mut held = HashMap::<Unit, Held>::new();
        loop {
            if !self.settings().is_same_file(settings) {
                stop.cancel();
            }
            let shared = self.share(settings, presence, &mut held, stop).await;
            let is_idle = shared
                .inspect_err(
                    |error| tracing::error!(%error, "the streams' leases could not be renewed"),
                )
                .is_ok_and(|units| units == 0);
            if stop.is_cancelled() && held.is_empty() {
                return Ok(());
            }
            tokio::select! {
                () = sleep(if stop.is_cancelled() { RENEW_EVERY / 20 } else { RENEW_EVERY }), if !is_idle => {}
                _ = events.next(), if is_idle => {}
                _ = edits.next() => {}
                () = stop.cancelled(), if !stop.is_cancelled() => {}
            }
        }
    }

    /// Renews this process's leases, takes free units up to its share and gives up those beyond
    /// it. Says how many units there are.
    async fn share(
        &self,
        settings: &Settings,
        presence: &Arc<Presence>,
        held: &mut HashMap<Unit, Held>,
        stop: &CancellationToken,
    ) -> Result<usize> {
        held.retain(|_, held| !held.task.is_finished());
        let project = settings.project();
        let mut units: Vec<_> =
            project.streams.keys().flat_map(|stream| Unit::partitions(project, stream)).collect();
        for row in self.db.read(sql("SELECT name FROM event_logs")).await? {
            units.extend(
                Some(row.get::<String>(0)?)
                    .filter(|name| project.tables.contains_key(name))
                    .map(Unit::Lander),
            );
        }
        if units.is_empty() {
            return Ok(0);
        }
        let (count, now) = (units.len(), self.clock.now());
        let round = Round {
            presence: presence.clone(),
            units,
            running: held.keys().map(Unit::name).collect(),
            is_leaving: stop.is_cancelled(),
            now: millis(now),
            until: millis(now + LEASE),
        };
        let Share { fair, renewed, taken } = self.db.write(|tx| round.play(tx)).await?;
        let mut kept = 0;
        for (unit, own) in held.iter().filter(|(_, own)| !own.stop.is_cancelled()) {
            if renewed.get(&unit.name()) == Some(&own.lease) && kept < fair {
                kept += 1
            } else {
                own.stop.cancel()
            }
        }
        for (unit, lease) in taken {
            let stop = stop.child_token();
            held.insert(
                unit.clone(),
                Held {
                    lease,
                    task: tokio::spawn(self.clone().do_unit(unit, lease, stop.clone())),
                    stop,
                },
            );
        }
        Ok(count)
    }

    /// After a failure it ends, and the unit is taken again from its checkpoint.
    async fn do_unit(self, unit: Unit, lease: i64, stop: CancellationToken) {
        let done = match &unit {
            Unit::Lander(table) => {
                stop.run_until_cancelled(self.land_events(table)).await.unwrap_or(Ok(()))
            }
            Unit::Partition(stream, part) => self.run_partition(stream, *part, lease, &stop).await,
        };
        if let Err(error) = done {
            tracing::error!(%error, unit = unit.name(), "it stopped, and will be started again");
            let noting = sql("UPDATE stream_units SET error = ? WHERE name = ? AND lease = ?");
            let _ =
                self.db.execute(noting.bind(error.to_string()).bind(unit.name()).bind(lease)).await;
            stop.run_until_cancelled(sleep(AFTER_FAILURE)).await;
        }
    }
}
