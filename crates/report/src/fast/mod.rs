//! The fast path: many reports from one scan, with no planning.
//!
//! Reports on the same accounts form a cohort. The scan hands each cohort its accounts' rows, a
//! stretch at a time. The cohort turns each dimension into small integer codes once, and its
//! reports group on those. Memory follows the number of groups, not of rows; a report that
//! outgrows its share is handed back to the caller.

mod accumulator;
mod coder;
mod cohort;
mod finish;
mod frame;
mod groups;
mod lookup;
mod member;
mod pass;

pub(crate) use finish::Grouped;
pub(crate) use lookup::Lookups;
use pass::Pass;
use shukei_expr::Kernel;

use crate::{Plan, Result, Tables};

/// Bytes of grouping state.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    cohort: usize,
    all: usize,
}

impl Limits {
    pub const SHARED: Self = Self { cohort: 32 << 20, all: 64 << 20 };
    pub const ALONE: Self = Self { cohort: 64 << 20, all: 64 << 20 };
}

/// Calls `each` for the plans that it can answer, all of one dataset, and returns the others.
pub(crate) fn run(
    mut plans: Vec<(usize, &Plan)>,
    tables: &Tables,
    lookups: &Lookups,
    limits: Limits,
    each: &mut dyn FnMut(usize, Result<Grouped>),
) -> Vec<usize> {
    let needs_planner = |plan: &Plan| {
        plan.aggregates
            .iter()
            .any(|&aggregate| matches!(plan.dataset.aggregates[aggregate].kernel, Kernel::None))
    };
    let mut handed_back: Vec<usize> =
        plans.extract_if(.., |(_, plan)| needs_planner(plan)).map(|(index, _)| index).collect();
    if plans.is_empty() {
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
