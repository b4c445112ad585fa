//! Fires schedules as they come due, sleeping in between.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use shukei_db::{Topic, sql};
use shukei_jobs::{millis, time_of};
use shukei_model::{CatchUp, Cron, Zone, limits};

use super::Schedule;
use super::firing::{Context, Fired};
use crate::{Result, Service};

const LATE: Duration = Duration::from_hours(1);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// In case a wake-up from another process was lost.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);

/// A cron that some schedules share, in each zone that it may be read in.
pub(super) struct SharedClock {
    pub id: i64,
    pub crons: HashMap<Zone, Cron>,
    fired_up_to: Timestamp,
}

impl SharedClock {
    /// The occurrences since it last fired, latest first.
    fn missed(&self, cron: &Cron, now: Timestamp) -> Vec<Timestamp> {
        let earlier = |due: &Timestamp| cron.latest_up_to(*due - Duration::from_secs(1));
        let occurrences = std::iter::successors(cron.latest_up_to(now), earlier);
        occurrences.take_while(|&due| due > self.fired_up_to).take(limits::CATCH_UP).collect()
    }
}

/// Which of the occurrences that were `missed` a schedule makes up for.
fn catch_up(schedule: &Schedule, missed: &[Timestamp], now: Timestamp) -> Vec<Timestamp> {
    let own = missed.iter().copied().filter(|&due| due > schedule.active_from);
    match schedule.definition.catch_up.unwrap_or_default() {
        CatchUp::All => own.collect(),
        CatchUp::Latest => own.take(1).collect(),
        CatchUp::None => own.take(1).filter(|&due| due + LATE >= now).collect(),
    }
}

impl Service {
    pub(super) async fn clocks(&self, context: &Context) -> Result<Vec<SharedClock>> {
        let of_accounts = || {
            context
                .directory
                .zones()
                .flatten()
                .chain([&context.settings.project().timezone])
                .cloned()
                .collect()
        };
        let mut clocks = Vec::new();
        for row in
            self.db.read(sql("SELECT id, cron, zone, fired_up_to FROM clocks ORDER BY id")).await?
        {
            let (pattern, zone): (String, String) = (row.get(1)?, row.get(2)?);
            let zones: Vec<Zone> =
                if zone.is_empty() { of_accounts() } else { zone.parse().into_iter().collect() };
            let crons = zones
                .into_iter()
                .filter_map(|zone| Some((zone.clone(), Cron::new(&pattern, zone).ok()?)))
                .collect();
            clocks.push(SharedClock { id: row.get(0)?, crons, fired_up_to: time_of(row.get(3)?) });
        }
        Ok(clocks)
    }

    /// Fires what has come due, and says when anything next will.
    pub async fn fire_due_schedules(&self) -> Result<Option<Timestamp>> {
        let context = self.context().await?;
        let (clocks, now) = (self.clocks(&context).await?, context.now);
        for clock in &clocks {
            let missed: HashMap<&Zone, _> =
                clock.crons.iter().map(|(zone, cron)| (zone, clock.missed(cron, now))).collect();
            if missed.values().all(Vec::is_empty) {
                continue;
            }
            let mut fired = Fired::default();
            let dues = |schedule: &Schedule, zone: &Zone| {
                catch_up(schedule, missed.get(zone).map_or(&[], Vec::as_slice), now)
            };
            self.fire_clock(clock.id, &context, dues, &mut fired).await?;
            // The clock moves last, so a crash before this only fires the same occurrences again.
            let moved = sql("UPDATE clocks SET fired_up_to = ? WHERE id = ? AND fired_up_to < ?");
            self.db.execute(moved.bind(millis(now)).bind(clock.id).bind(millis(now))).await?;
            tracing::info!(reports = fired.jobs, "schedules fired");
        }
        Ok(clocks
            .iter()
            .flat_map(|clock| clock.crons.values())
            .filter_map(|cron| cron.next_after(now))
            .min())
    }

    pub(crate) async fn keep_schedules(&self) -> Result<()> {
        let mut changes = self.db.listen(Topic::Schedules)?;
        loop {
            let next = self.fire_due_schedules().await.unwrap_or_else(|error| {
                tracing::error!(%error, "schedules could not be fired, and will be tried again");
                Some(self.clock.now() + AFTER_FAILURE)
            });
            let latest = self.clock.now() + LONGEST_SLEEP;
            tokio::select! {
                _ = changes.next() => {}
                () = self.clock.sleep_until(Some(next.unwrap_or(latest).min(latest))) => {}
            }
        }
    }
}
