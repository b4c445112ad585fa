//! Starting a stream, and rebuilding it from the events in its tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use jiff::Timestamp;
use shukei_db::{Topic, sql};
use shukei_lake::{LakeError, Selection, Snapshot};
use shukei_model::Invalid;
use shukei_stream::{Arrival, Plan};

use super::lander::landed_in;
use super::runner::Runner;
use crate::{Caller, Result, Service, ServiceError};

/// Events are replayed an hour at a time, so that windows close on the way.
const SLICE: i64 = 3_600_000_000;

/// A stream from one start or rebuild to the next.
#[derive(Clone, Copy)]
pub(super) struct Generation {
    pub number: i64,
    /// Windows that end after this are computed again. A stream that has just been defined has none.
    pub replays_from: Option<i64>,
    /// Topics and webhooks have had the panes before this already.
    pub told_up_to: i64,
}

const NEXT_GENERATION: &str = "UPDATE streams SET generation = generation + 1, fingerprint = ?, replays_from = ?, told_up_to = coalesce(?,
    (SELECT min(watermark) FROM stream_units WHERE name LIKE ? AND stream_units.generation = streams.generation), told_up_to) WHERE name = ?";

fn next_generation(plan: &Plan, from: i64, tells_again: bool) -> shukei_db::Sql {
    let units = format!("stream {} %", plan.name);
    sql(NEXT_GENERATION)
        .bind(plan.fingerprint())
        .bind(from)
        .bind(tells_again.then_some(i64::MIN))
        .bind(units)
        .bind(plan.name.as_str())
}

impl Service {
    /// Has the stream compute again the windows that end after `from`, or all of them.
    pub async fn replay_stream(
        &self,
        caller: &Caller,
        name: &str,
        from: Option<Timestamp>,
        tells_again: bool,
    ) -> Result<()> {
        caller.require_admin()?;
        if !self.settings().project().streams.contains_key(name) {
            return Err(ServiceError::NotFound(format!("stream `{name}`")));
        }
        let (plan, now) = (self.stream_plan(name)?, self.now_micros());
        if plan.routes.is_empty() {
            return Err(Invalid::new("", format!("`{name}` has no `to`, so a replay would change nothing; `stream run` prints its panes")).into());
        }
        let replaying = self.db.write(move |tx| async move {
            let stored = tx.rows(define(&plan, now)).await?.remove(0);
            // The rows of another definition cannot be kept.
            let from = from.filter(|_| {
                stored.get::<String>(1).is_ok_and(|stored| stored == plan.fingerprint())
            });
            tx.execute(next_generation(
                &plan,
                from.map_or(i64::MIN, Timestamp::as_microsecond),
                tells_again,
            ))
            .await
        });
        replaying.await?;
        self.db.announce(Topic::Sifted);
        Ok(())
    }

    /// `None` while the stream runs under another definition. Only the first partition's holder
    /// puts its own in force, or two processes that disagreed would rebuild it in turn for ever.
    pub(super) async fn generation_for(
        &self,
        plan: &Arc<Plan>,
        part: u32,
    ) -> Result<Option<Generation>> {
        let (plan, now) = (plan.clone(), self.now_micros());
        let deciding = self.db.write(move |tx| async move {
            if tx.rows(define(&plan, now)).await?[0].get::<String>(1)? != plan.fingerprint() {
                if part > 0 {
                    return Ok(None);
                }
                tx.execute(next_generation(&plan, i64::MIN, false)).await?;
            }
            let row = tx.rows(define(&plan, now)).await?.remove(0);
            Ok(Some(Generation {
                number: row.get(0)?,
                replays_from: row.get(2)?,
                told_up_to: row.get(3)?,
            }))
        });
        Ok(deciding.await?)
    }

    /// For a stream that missed events, as when it was taken out of the project for a time.
    pub(super) async fn replay_missed(&self, runner: &Runner) -> Result<()> {
        let unless_done = next_generation(&runner.plan, i64::MIN, false)
            .then("AND generation = ?")
            .bind(runner.generation.number);
        Ok(self.db.execute(unless_done).await.map(drop)?)
    }

    /// Gives a runner its first state. This blocks.
    pub(super) fn begin(&self, runner: &mut Runner, landed: &BTreeMap<String, i64>) -> Result<()> {
        let (plan, now) = (runner.plan.clone(), self.now_micros());
        for table in plan.tables() {
            runner.watermarks.expect(&table.name, now);
            runner.positions.insert(table.name.clone(), 0);
        }
        let Some(from) = runner.generation.replays_from else { return Ok(()) };
        let (mut snapshots, mut slices) = (Vec::new(), BTreeSet::new());
        for table in plan.tables() {
            let snapshot = self.lake.snapshot(&table)?;
            runner
                .positions
                .insert(table.name.clone(), landed_in(&snapshot).max(landed[&table.name]));
            each_time(&snapshot, |times| {
                slices.extend(
                    times
                        .chunk_by(|a, b| a.div_euclid(SLICE) == b.div_euclid(SLICE))
                        .map(|run| run[0].div_euclid(SLICE)),
                );
                runner.watermarks.observe(&table.name, "", times, now);
            })?;
            snapshots.push(snapshot);
        }
        let watermark = runner.watermarks.at(now, plan.watermark());
        // Windows that are still open need all their events, whatever was asked for.
        let first =
            plan.reach().map_or(i64::MIN, |reach| from.min(watermark).saturating_sub(reach));
        runner.take(Arrival::Clock(now))?;
        for &slice in slices.iter().filter(|&&slice| (slice + 1) * SLICE > first) {
            for snapshot in
                snapshots.iter().filter(|snapshot| snapshot.table.has_timestamps() || slice == 0)
            {
                let times = if snapshot.table.has_timestamps() {
                    first.max(slice * SLICE)..=(slice + 1) * SLICE - 1
                } else {
                    Selection::ALL.times
                };
                let table = &snapshot.table.name;
                snapshot.scan_batches(
                    &Selection { accounts: None, times },
                    &snapshot.schema,
                    |rows, _| runner.take(Arrival::Events { table: table.clone(), rows }),
                )?;
            }
            runner.take(Arrival::Watermark(watermark.min((slice + 1) * SLICE)))?;
        }
        for panes in &mut runner.outbox {
            *panes = panes.filter(&panes.times.iter().map(|&time| Some(time >= from)).collect())?;
        }
        Ok(())
    }
}

/// Records the stream if it is new, and gives its row. A table remembers the generation that last
/// wrote it, so a first one is numbered by the time.
fn define(plan: &Plan, now: i64) -> shukei_db::Sql {
    let defining = sql("INSERT INTO streams (name, generation, fingerprint, told_up_to) VALUES (?, ?, ?, ?)
        ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING generation, fingerprint, replays_from, told_up_to");
    defining.bind(plan.name.as_str()).bind(now / 1000).bind(plan.fingerprint()).bind(i64::MIN)
}

fn each_time(snapshot: &Snapshot, mut each: impl FnMut(&[i64])) -> Result<(), LakeError> {
    let Some(time) = snapshot.table.time.as_ref().filter(|_| snapshot.table.has_timestamps())
    else {
        each(&[0]);
        return Ok(());
    };
    let only_time = Arc::new(snapshot.schema.project(&[snapshot.schema.index_of(time)?])?);
    snapshot.scan_batches(&Selection::ALL, &only_time, |rows, _| {
        each(rows.column(0).as_primitive::<TimestampMicrosecondType>().values());
        Ok(())
    })
}
