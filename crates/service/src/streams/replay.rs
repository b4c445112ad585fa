//! Starting a stream, and rebuilding it from the events in its tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use jiff::Timestamp;
use shukei_db::{Topic, sql};
use shukei_lake::{LakeError, Selection, Snapshot};
use shukei_model::Invalid;
use shukei_stream::{Arrival, Plan, Watermarks};

use super::lander::landed_in;
use super::log::Marks;
use super::runner::{Generation, Runner};
use crate::{Caller, Result, Service, ServiceError};

/// Events are replayed an hour at a time, so that windows close on the way.
const SLICE: i64 = 3_600_000_000;

/// What a generation takes over from the one before.
#[derive(Default)]
pub(super) struct Start {
    pub marks: BTreeMap<String, Marks>,
    /// `None` if there was none, or it missed some events.
    pub watermarks: Option<Watermarks>,
    pub positions: BTreeMap<String, i64>,
}

fn next_generation(plan: &Plan, from: i64, tells_again: bool) -> shukei_db::Sql {
    let next = sql("UPDATE streams SET generation = generation + 1, fingerprint = ?, replays_from = ?, tells_again = ?, watermark = coalesce(
        (SELECT min(unit.watermark) FROM stream_units AS unit WHERE unit.name LIKE ? AND unit.generation = streams.generation), watermark)
        WHERE name = ?");
    next.bind(plan.fingerprint())
        .bind(from)
        .bind(tells_again)
        .bind(format!("stream {} %", plan.name))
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
            // The rows of another definition cannot be kept, nor those whose time is not known.
            let are_dated =
                plan.routes.iter().all(|route| route.table.is_none() || route.dating.is_some());
            let from = from.filter(|_| are_dated).filter(|_| {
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
            let (tells_again, watermark): (bool, Option<i64>) = (row.get(3)?, row.get(4)?);
            let told_up_to = watermark.filter(|_| !tells_again).unwrap_or(i64::MIN);
            Ok(Some(Generation {
                number: row.get(0)?,
                replays_from: row.get(2)?,
                told_up_to,
                watermark,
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
    pub(super) fn begin(&self, runner: &mut Runner, start: Start) -> Result<()> {
        let (plan, now, generation) = (runner.plan.clone(), self.now_micros(), runner.generation);
        for table in plan.tables() {
            runner.watermarks.expect(&table.name, now);
            runner.positions.insert(table.name.clone(), 0);
        }
        let needs_history = match generation.replays_from {
            None => plan.has_state() && start.marks.values().any(|marks| marks.trimmed > 0),
            Some(_) => {
                plan.has_state()
                    || plan.routes.iter().any(|route| route.table.is_some())
                    || generation.told_up_to == i64::MIN
            }
        };
        let knows_sources = start.watermarks.is_some();
        if let Some(watermarks) = start.watermarks {
            (runner.watermarks, runner.positions) = (watermarks, start.positions);
            runner.positions.retain(|table, _| start.marks.contains_key(table));
        }
        if !needs_history {
            return Ok(());
        }
        let (mut snapshots, mut slices) = (Vec::new(), BTreeSet::new());
        for table in plan.tables() {
            let snapshot = self.lake.snapshot(&table)?;
            runner.positions.insert(
                table.name.clone(),
                landed_in(&snapshot).max(start.marks[&table.name].landed),
            );
            each_time(&snapshot, |times| {
                slices.extend(
                    times
                        .chunk_by(|a, b| a.div_euclid(SLICE) == b.div_euclid(SLICE))
                        .map(|run| run[0].div_euclid(SLICE)),
                );
                if !knows_sources {
                    runner.watermarks.observe(&table.name, "", times, now);
                    runner.watermarks.expect_no_more(&table.name);
                }
            })?;
            snapshots.push(snapshot);
        }
        // Events that the table has yet to get are still to be read, so time stands where it stood.
        let watermark = generation
            .watermark
            .filter(|_| knows_sources)
            .unwrap_or_else(|| runner.watermarks.at(now, plan.watermark()));
        let from = generation.replays_from.unwrap_or(watermark);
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
        runner.take(Arrival::Watermark(watermark))?;
        runner.flow.left_out.clear();
        for panes in &mut runner.outbox {
            *panes = panes.filter(&panes.times.iter().map(|&time| Some(time >= from)).collect())?;
        }
        Ok(())
    }
}

/// Records the stream if it is new, and gives its row. A table remembers the generation that last
/// wrote it, so a first one is numbered by the time.
fn define(plan: &Plan, now: i64) -> shukei_db::Sql {
    let defining = sql("INSERT INTO streams (name, generation, fingerprint) VALUES (?, ?, ?)
        ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING generation, fingerprint, replays_from, tells_again, watermark");
    defining.bind(plan.name.as_str()).bind(now / 1000).bind(plan.fingerprint())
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
