//! The fast path: many reports from one scan, with no planning.
//!
//! Reports on the same accounts form a cohort. The scan hands each cohort its accounts' rows, a
//! stretch at a time. The cohort turns each dimension into small integer codes once, and its
//! reports group on those. Memory follows the number of groups, not of rows; a report that
//! outgrows its share is handed back to the caller, who may run it again as an [`Overflow`].

mod accumulator;
mod coder;
mod cohort;
mod finish;
mod frame;
mod groups;
mod lookup;
mod member;
mod overflow;
mod pairs;
mod pass;
mod shards;

pub(crate) use finish::Grouped;
pub(crate) use lookup::Lookups;
pub(crate) use overflow::Overflow;
use pass::Pass;
use shards::Shards;
use shukei_expr::Kernel;

use crate::{Plan, Result, Tables};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// Bytes of grouping state.
    cohort: usize,
    all: usize,
    /// Besides, for each thread of one report: the values behind its distinct counts. A planner
    /// would hold several times as much for them.
    distinct: usize,
    /// Fewer are grouped sooner than a thread is started and its groups are merged.
    rows_per_thread: usize,
}

impl Limits {
    pub const SHARED: Self = Self { cohort: 32 << 20, ..Self::ALONE };
    pub const ALONE: Self =
        Self { cohort: 64 << 20, all: 64 << 20, distinct: 512 << 20, rows_per_thread: 1 << 17 };

    /// With these, even the smallest report takes the ways of a large one.
    pub const ALWAYS_DIVIDED: Self = Self { rows_per_thread: 1, ..Self::ALONE };
    pub const ALWAYS_FULL: Self = Self { cohort: 2048, ..Self::ALWAYS_DIVIDED };

    /// A report that fills a quarter of its room with a sixteenth of its rows will not fit either.
    fn room(bytes: usize, rows_seen: usize, rows_left: usize) -> usize {
        if rows_seen * 16 < rows_left { bytes / 4 } else { bytes }
    }
}

/// Calls `each` for the plans that it can answer, all of one dataset, and returns the others.
pub(crate) fn run(
    mut plans: Vec<(usize, &Plan)>,
    tables: &Tables,
    lookups: &Lookups,
    limits: Limits,
    each: &mut dyn FnMut(usize, Result<Grouped>),
) -> Vec<usize> {
    let needs_planner = |plan: &Plan| plan.kernels().any(|kernel| matches!(kernel, Kernel::None));
    let mut handed_back: Vec<usize> =
        plans.extract_if(.., |(_, plan)| needs_planner(plan)).map(|(index, _)| index).collect();
    if plans.is_empty() {
        return handed_back;
    }
    // Only exact aggregates are merged, so that the result does not depend on how rows were divided.
    if let [(index, plan)] = plans[..]
        && !plan.kernels().any(|kernel| matches!(kernel, Kernel::Accumulator(_)))
        && let Ok(shards) = Shards::new(plan, tables, limits)
        && shards.rows >= 2 * limits.rows_per_thread
    {
        match shards.gather(lookups, limits) {
            Ok(Some(cohort)) => cohort.finish(|_, grouped| each(index, grouped)),
            Ok(None) => handed_back.push(index),
            Err(error) => each(index, Err(error)),
        }
        return handed_back;
    }
    let mut pass = Pass::new(&plans, limits, each);
    let failure = pass.scan(tables, lookups).err();
    match (pass.unanswered(), failure) {
        (unanswered, Some(error)) if plans.len() == 1 => {
            unanswered.into_iter().for_each(|index| each(index, Err(error.clone())))
        }
        // Even after a failure, since one unreadable file should fail only the reports that need it.
        (unanswered, _) => handed_back.extend(unanswered),
    }
    handed_back
}
