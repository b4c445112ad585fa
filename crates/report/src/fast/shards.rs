//! One report over many rows. Each thread groups some of them, and their groups are then merged.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shukei_expr::Kernel;
use shukei_lake::Selection;

use super::cohort::Cohort;
use super::frame::FactLayout;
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
    rows: usize,
    threads: usize,
}

impl<'a> Shards<'a> {
    /// `None` unless it would gain by them. Only exact aggregates are merged, so that the result
    /// does not depend on how the rows were divided.
    pub fn of(plan: &'a Plan, tables: &'a Tables, limits: Limits) -> Result<Option<Self>> {
        let is_inexact =
            |&own: &usize| matches!(plan.dataset.aggregates[own].kernel, Kernel::Accumulator(_));
        if plan.aggregates.iter().any(is_inexact) {
            return Ok(None);
        }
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
        Ok((threads > 1).then_some(Self { plan, tables, selections, rows, threads }))
    }

    /// `None` if the report outgrows its memory, or an expression fails.
    pub fn gather(&self, lookups: &Lookups, limits: Limits) -> Result<Option<Cohort<'a>>> {
        let (alone, dataset) = ([(0, self.plan)], &self.plan.dataset);
        let joins = lookups.for_plans(&alone, self.tables)?;
        let inputs = inputs_of(dataset, self.plan.row_exprs.iter().copied());
        let has_stopped = AtomicBool::new(false);
        let shard = |own: usize| {
            let (mut cohort, mut offered, mut seen) = (Cohort::new(&alone), 0, 0);
            for (position, facts) in self.tables.facts.iter().enumerate() {
                let layout = FactLayout::new(dataset, (position, &facts.schema), &inputs, &joins)
                    .map_err(Stop::failed)?;
                let takes_next = || {
                    offered += 1;
                    !has_stopped.load(Relaxed) && offered % self.threads == own
                };
                facts.scan_some(
                    &self.selections[position],
                    &layout.schema,
                    takes_next,
                    |account, rows| {
                        let room = Limits::room(
                            limits.cohort,
                            seen,
                            (self.rows / self.threads).saturating_sub(seen),
                        );
                        seen += rows.num_rows();
                        let rows = layout.in_time_order(rows).map_err(Stop::failed)?;
                        let fits =
                            cohort.add(&layout, account, &rows).is_ok() && cohort.bytes() <= room;
                        if fits { Ok(()) } else { Err(Stop::NobodyLeft) }
                    },
                )?;
            }
            Ok(cohort)
        };
        let shard = &|own| shard(own).inspect_err(|_: &Stop| has_stopped.store(true, Relaxed));
        let shards = std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..self.threads).map(|own| scope.spawn(move || shard(own))).collect();
            let joined = others.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            std::iter::once(shard(0)).chain(joined).collect::<Result<Vec<_>, _>>()
        });
        match shards {
            Ok(shards) => Ok(shards.into_iter().reduce(Cohort::merged)),
            Err(Stop::NobodyLeft) => Ok(None),
            Err(Stop::Failed(error)) => Err(error),
        }
    }
}
