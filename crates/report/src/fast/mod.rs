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

use std::sync::Arc;

use cohort::Cohort;
pub(crate) use finish::Grouped;
use foldhash::{HashMap, HashMapExt};
use frame::FactLayout;
pub(crate) use lookup::Lookups;
use shukei_expr::Kernel;
use shukei_lake::{AccountId, Selection};

use crate::plan::sorted;
use crate::tables::inputs_of;
use crate::{Plan, ReportError, Result, Tables};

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
        plan.aggregates()
            .iter()
            .any(|&aggregate| matches!(plan.dataset.aggregates[aggregate].kernel, Kernel::None))
    };
    let mut handed_back: Vec<usize> =
        plans.extract_if(.., |(_, plan)| needs_planner(plan)).map(|(index, _)| index).collect();
    if plans.is_empty() {
        return handed_back;
    }
    let mut by_scope = indexmap::IndexMap::<_, Vec<_>, foldhash::fast::RandomState>::default();
    for &(index, plan) in &plans {
        let shift = plan.earlier.map(|(_, shift)| shift);
        by_scope
            .entry((&plan.scope.accounts, &plan.scope.zone, shift))
            .or_default()
            .push((index, plan));
    }
    let mut cohorts: Vec<Cohort> = by_scope.into_values().map(Cohort::new).collect();
    match scan(&plans, &mut cohorts, tables, lookups, limits) {
        Ok(()) => cohorts.into_iter().for_each(|cohort| handed_back.extend(cohort.finish(each))),
        // One unreadable file should fail only the reports that need it.
        Err(_) if plans.len() > 1 => handed_back.extend(plans.iter().map(|(index, _)| index)),
        Err(error) => each(plans[0].0, Err(error)),
    }
    handed_back
}

enum Stop {
    Failed(ReportError),
    NobodyLeft,
}

impl From<shukei_lake::LakeError> for Stop {
    fn from(error: shukei_lake::LakeError) -> Self {
        Self::Failed(error.into())
    }
}

fn scan(
    plans: &[(usize, &Plan)],
    cohorts: &mut [Cohort],
    tables: &Tables,
    lookups: &Lookups,
    limits: Limits,
) -> Result<()> {
    let dataset = &plans[0].1.dataset;
    let inputs = inputs_of(dataset, sorted(plans.iter().flat_map(|(_, plan)| plan.row_exprs())));
    let joins = lookups.for_plans(plans, tables)?;
    let (mut bytes, mut alive) = (0, cohorts.len());
    for (position, snapshot) in tables.facts.iter().enumerate() {
        let (mut by_account, mut of_everyone) =
            (HashMap::<AccountId, Vec<usize>>::new(), Vec::new());
        let mut times = Vec::new();
        for (number, cohort) in cohorts.iter_mut().enumerate() {
            times.extend(cohort.start_table(&snapshot.table));
            match cohort.plan().accounts_in(&snapshot.table) {
                Some(accounts) => accounts
                    .into_iter()
                    .for_each(|account| by_account.entry(account).or_default().push(number)),
                None => of_everyone.push(number),
            }
        }
        let (Some(first), Some(last)) = (
            times.iter().map(|times| *times.start()).min(),
            times.iter().map(|times| *times.end()).max(),
        ) else {
            break;
        };
        let selection = Selection {
            accounts: of_everyone.is_empty().then(|| sorted(by_account.keys().cloned())),
            times: first..=last,
        };
        let (layout, columns) = FactLayout::new(dataset, position, &inputs, &joins);
        let scanned = snapshot.scan(
            &selection,
            &Arc::new(snapshot.schema.project(&columns)?),
            |account, rows| {
                let rows =
                    layout.in_time_order(rows).map_err(|error| Stop::Failed(error.into()))?;
                for &number in by_account.get(account).into_iter().flatten().chain(&of_everyone) {
                    let cohort = &mut cohorts[number];
                    if cohort.is_handed_back() {
                        continue;
                    }
                    bytes -= cohort.bytes();
                    // Another report's rows may be what failed, so the verdict is left to a run alone.
                    let added = cohort.add(&layout, account, &rows);
                    if added.is_err()
                        || cohort.bytes() > limits.cohort.min(limits.all.saturating_sub(bytes))
                    {
                        cohort.hand_back();
                        alive -= 1;
                    }
                    bytes += cohort.bytes();
                }
                if alive == 0 { Err(Stop::NobodyLeft) } else { Ok(()) }
            },
        );
        if let Err(Stop::Failed(error)) = scanned {
            return Err(error);
        }
    }
    Ok(())
}
