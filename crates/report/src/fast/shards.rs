//! One report over many rows. Each thread groups some of them, and their groups are then merged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use shukei_lake::{AccountId, Selection};

use super::cohort::Cohort;
use super::frame::FactLayout;
use super::lookup::Lookup;
use super::pass::Stop;
use super::{Limits, Lookups};
use crate::tables::inputs_of;
use crate::{MOST_THREADS, Plan, Result, Tables};

pub(super) struct Shards<'a> {
    plan: &'a Plan,
    tables: &'a Tables,
    /// By fact table.
    selections: Vec<Selection>,
    /// At most.
    pub rows: usize,
    pub threads: usize,
}

/// One thread's share of the rows.
pub(super) struct Shard<'a> {
    pub number: usize,
    all: &'a Shards<'a>,
    joins: &'a [Option<Arc<Lookup>>],
    has_stopped: &'a AtomicBool,
}

impl<'a> Shards<'a> {
    pub fn new(plan: &'a Plan, tables: &'a Tables, limits: Limits) -> Result<Self> {
        let (mut selections, mut rows) = (Vec::new(), 0);
        for facts in &tables.facts {
            let selection = plan.selection_in(&facts.table);
            rows += facts.most_rows(&selection)?;
            selections.push(selection);
        }
        let threads = match rows / limits.rows_per_thread {
            ..2 => 1,
            useful => std::thread::available_parallelism()?.get().min(useful).min(MOST_THREADS),
        };
        Ok(Self { plan, tables, selections, rows, threads })
    }

    /// `None` if the report outgrows its memory, or an expression fails.
    pub fn gather(&self, lookups: &Lookups, limits: Limits) -> Result<Option<Cohort<'a>>> {
        let cohorts = self.on_threads(lookups, |shard| {
            let (mut cohort, mut seen) = (Cohort::new(&[(0, self.plan)]), 0);
            shard.scan(|layout, account, rows| {
                let left = (self.rows / self.threads).saturating_sub(seen);
                cohort.add(layout, account, rows).map_err(|_| Stop::NobodyLeft)?;
                let distinct = cohort.distinct_bytes();
                let fits = distinct <= Limits::room(limits.distinct, seen, left)
                    && cohort.bytes().saturating_sub(distinct)
                        <= Limits::room(limits.cohort, seen, left);
                seen += rows.num_rows();
                if fits { Ok(()) } else { Err(Stop::NobodyLeft) }
            })?;
            Ok(cohort)
        })?;
        Ok(cohorts.and_then(|cohorts| cohorts.into_iter().reduce(Cohort::merged)))
    }

    /// `None` if a thread gives up, which stops the others.
    pub fn on_threads<T: Send>(
        &self,
        lookups: &Lookups,
        work: impl Fn(Shard) -> Result<T, Stop> + Sync,
    ) -> Result<Option<Vec<T>>> {
        let joins = &lookups.for_plans(&[(0, self.plan)], self.tables)?;
        let has_stopped = &AtomicBool::new(false);
        let work = &|number| {
            work(Shard { number, all: self, joins, has_stopped })
                .inspect_err(|_| has_stopped.store(true, Relaxed))
        };
        let results = std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..self.threads).map(|number| scope.spawn(move || work(number))).collect();
            let joined = others.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            std::iter::once(work(0)).chain(joined).collect::<Result<Vec<_>, _>>()
        });
        match results {
            Ok(results) => Ok(Some(results)),
            Err(Stop::NobodyLeft) => Ok(None),
            Err(Stop::Failed(error)) => Err(error),
        }
    }
}

impl Shard<'_> {
    /// Calls `each` with stretches of one account's rows, in time order.
    pub fn scan(
        &self,
        mut each: impl FnMut(&FactLayout, &AccountId, &RecordBatch) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let Shards { plan, tables, selections, threads, .. } = self.all;
        let inputs = inputs_of(&plan.dataset, plan.row_exprs.iter().copied());
        let mut offered = 0;
        for (position, (facts, selection)) in tables.facts.iter().zip(selections).enumerate() {
            let layout =
                FactLayout::new(&plan.dataset, (position, &facts.schema), &inputs, self.joins)
                    .map_err(Stop::failed)?;
            let takes_next = || {
                offered += 1;
                !self.has_stopped.load(Relaxed) && offered % threads == self.number
            };
            facts.scan_some(selection, &layout.schema, takes_next, |account, rows| {
                each(&layout, account, &layout.in_time_order(rows).map_err(Stop::failed)?)
            })?;
        }
        Ok(())
    }
}
