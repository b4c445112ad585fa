//! One partition of a stream, live.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shukei_db::{Topic, sql};
use shukei_stream::{Arrival, Changes, Flow, Plan, Watermarks, event_times};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Unit, log};
use crate::{Result, Service};

/// Panes wait for a checkpoint, so it comes soon when there are some.
const WITH_PANES: Duration = Duration::from_millis(200);
const WITHOUT_PANES: Duration = Duration::from_secs(1);
/// A large state is stored less often, so that storing it takes at most a fifth of the time.
const WORK_PER_CHECKPOINT: u32 = 4;
const MOST_WAITING_ROWS: usize = 1 << 21;
const CLOCK_STEP: i64 = 200_000;

/// A stream from one start or rebuild to the next.
#[derive(Clone, Copy)]
pub(super) struct Generation {
    pub number: i64,
    /// Windows that end after this are computed again. A new stream has none, and begins with those that are open.
    pub replays_from: Option<i64>,
    /// Topics and webhooks have had the panes before this already.
    pub told_up_to: i64,
    /// Where the generation before it had got.
    pub watermark: Option<i64>,
}

pub(super) struct Runner {
    pub plan: Arc<Plan>,
    pub part: u32,
    pub lease: i64,
    pub generation: Generation,
    pub flow: Flow,
    pub watermarks: Watermarks,
    /// By table, the last batch that `flow` has had.
    pub positions: BTreeMap<String, i64>,
    /// Of the last checkpoint.
    pub sequence: u64,
    /// Panes since then.
    pub outbox: Vec<Changes>,
    pub stored_as: Option<String>,
    pub lookup_versions: Vec<Option<u64>>,
    clock: i64,
}

impl Runner {
    pub fn unit(&self) -> String {
        Unit::Partition(self.plan.name.clone(), self.part).name()
    }

    pub fn take(&mut self, arrival: Arrival) -> Result<()> {
        self.outbox.extend(Some(self.flow.take(&arrival)?).filter(|panes| !panes.is_empty()));
        Ok(())
    }

    fn advance(&mut self, now: i64) -> Result<()> {
        let watermark = self.watermarks.at(now, self.plan.watermark());
        if watermark > self.flow.watermark() {
            self.take(Arrival::Watermark(watermark))
        } else {
            Ok(())
        }
    }

    /// Whether a source is idle is judged by when batches were accepted, so that a backlog gives
    /// the figures that the same events would have given live.
    fn read(&mut self, batches: &[log::Batch], now: i64, is_caught_up: bool) -> Result<()> {
        if now - self.clock >= CLOCK_STEP {
            self.clock = now;
            self.take(Arrival::Clock(now))?;
        }
        let tables = self.plan.tables();
        // Batches that were accepted together are read together.
        for together in batches.chunk_by(|a, b| a.position + 1 == b.position) {
            for batch in together {
                let table = tables
                    .iter()
                    .find(|table| table.name == batch.table)
                    .expect("only its tables are read");
                let rows = batch.rows(table)?;
                batch.tell(&mut self.watermarks, &event_times(table, &rows));
                self.take(Arrival::Events { table: table.name.clone(), rows })?;
                self.positions.insert(table.name.clone(), batch.position);
            }
            self.advance(together[0].position)?;
        }
        if is_caught_up { self.advance(now) } else { Ok(()) }
    }

    fn waiting_rows(&self) -> usize {
        self.outbox
            .iter()
            .map(Changes::len)
            .chain(self.flow.left_out.iter().map(|(_, rows)| rows.num_rows()))
            .sum()
    }
}

impl Service {
    /// Returns at `stop`, or when the stream is to be rebuilt.
    pub(super) async fn run_partition(
        &self,
        stream: &str,
        part: u32,
        lease: i64,
        stop: &CancellationToken,
    ) -> Result<()> {
        let (plan, mut wakes) = (self.stream_plan(stream)?, self.db.listen(Topic::Sifted)?);
        let Some(generation) = self.generation_for(&plan, part).await? else { return Ok(()) };
        let (watermarks, positions, sequence, outbox, stored_as, lookup_versions, clock) =
            Default::default();
        let flow = Flow::new(plan.clone()).partition(part);
        let mut runner = self
            .resume(Runner {
                plan,
                part,
                lease,
                generation,
                flow,
                watermarks,
                positions,
                sequence,
                outbox,
                stored_as,
                lookup_versions,
                clock,
            })
            .await?;
        let (mut stored_at, mut took, mut has_changed) = (Instant::now(), Duration::ZERO, false);
        loop {
            let (is_stopping, now) = (stop.is_cancelled(), self.now_micros());
            let current = self
                .db
                .number(sql("SELECT generation FROM streams WHERE name = ?").bind(stream))
                .await?;
            let Some((batches, is_caught_up)) =
                self.next_batches(&runner).await?.filter(|_| current == runner.generation.number)
            else {
                return self.replay_missed(&runner).await;
            };
            let (before, had_events) = (runner.flow.watermark(), !batches.is_empty());
            let reading = self.blocking(move |service| -> Result<Runner> {
                if !batches.is_empty() {
                    service.refresh_lookups(
                        &runner.plan,
                        &mut runner.flow,
                        &mut runner.lookup_versions,
                    )?;
                }
                runner.read(&batches, now, is_caught_up).map(|()| runner)
            });
            runner = reading.await?;
            has_changed |=
                had_events || runner.flow.watermark() > before || !runner.outbox.is_empty();
            let interval = if runner.outbox.is_empty() { WITHOUT_PANES } else { WITH_PANES };
            let due = stored_at + interval.max(took * WORK_PER_CHECKPOINT);
            if has_changed
                && (is_stopping
                    || Instant::now() >= due
                    || runner.waiting_rows() > MOST_WAITING_ROWS)
            {
                let began = Instant::now();
                runner = self.checkpoint(runner).await?;
                took = began.elapsed();
                runner = self.deliver_outbox(runner).await?;
                (stored_at, has_changed) = (Instant::now(), false);
            }
            if is_stopping {
                return Ok(());
            } else if !had_events {
                let wait = if has_changed {
                    due.duration_since(Instant::now()).min(WITHOUT_PANES)
                } else {
                    WITHOUT_PANES
                };
                stop.run_until_cancelled(timeout(wait, wakes.next())).await;
            }
        }
    }

    /// And whether they are all that there is. `None` if a log was trimmed past the runner.
    async fn next_batches(&self, runner: &Runner) -> Result<Option<(Vec<log::Batch>, bool)>> {
        let (mut wanted, mut horizon) = (BTreeMap::new(), i64::MAX);
        for (table, &position) in &runner.positions {
            let marks = log::marks(&self.db, table).await?;
            if position > 0 && position < marks.trimmed {
                return Ok(None);
            }
            // No table is read further than one that has events waiting, which would look idle.
            horizon = if marks.sifted < marks.head { horizon.min(marks.sifted) } else { horizon };
            wanted.insert(table.clone(), (position, marks.sifted));
        }
        wanted.values_mut().for_each(|(_, up_to)| *up_to = horizon.min(*up_to));
        let batches = log::read(&self.db, &wanted).await?;
        let is_caught_up = batches.is_empty() && horizon == i64::MAX;
        Ok(Some((batches, is_caught_up)))
    }
}
