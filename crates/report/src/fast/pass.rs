//! One scan, and the cohorts that it feeds.
//!
//! A cohort is set up at its first row and answered at its last, so that in a burst each is done
//! with while it is still in the processor's cache.

use arrow::array::RecordBatch;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use shukei_lake::{AccountId, LakeError, Selection, Snapshot};

use super::cohort::Cohort;
use super::frame::FactLayout;
use super::{Grouped, Limits, Lookups};
use crate::plan::sorted;
use crate::tables::inputs_of;
use crate::{Plan, ReportError, Result, Tables};

type Numbered<'a> = (usize, &'a Plan);

pub(super) struct Pass<'a> {
    plans: &'a [Numbered<'a>],
    seats: Vec<Seat<'a>>,
    limits: Limits,
    bytes: usize,
    unsettled: usize,
    each: &'a mut dyn FnMut(usize, Result<Grouped>),
}

struct Seat<'a> {
    plans: Vec<Numbered<'a>>,
    rows_seen: usize,
    rows_left: usize,
    state: State<'a>,
}

enum State<'a> {
    Idle,
    Active(Box<Cohort<'a>>),
    Answered,
    HandedBack,
}

/// Which seats want which rows of one table.
struct Audience {
    selection: Selection,
    by_account: HashMap<AccountId, Vec<usize>>,
    of_everyone: Vec<usize>,
}

impl Audience {
    fn new(seats: &[Seat], snapshot: &Snapshot) -> Self {
        let (mut by_account, mut of_everyone) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        let (mut first, mut last) = (i64::MAX, i64::MIN);
        for (number, seat) in seats.iter().enumerate() {
            let plan = seat.plans[0].1;
            match plan.accounts_in(&snapshot.table) {
                Some(accounts) => accounts
                    .into_iter()
                    .for_each(|account| by_account.entry(account).or_default().push(number)),
                None => of_everyone.push(number),
            }
            for times in seat.plans.iter().map(|(_, plan)| plan.times_in(&snapshot.table)) {
                (first, last) = (first.min(*times.start()), last.max(*times.end()));
            }
        }
        let accounts = of_everyone.is_empty().then(|| sorted(by_account.keys().cloned()));
        Self { selection: Selection { accounts, times: first..=last }, by_account, of_everyone }
    }

    fn of(&self, account: &AccountId) -> impl Iterator<Item = usize> {
        self.by_account.get(account).into_iter().flatten().chain(&self.of_everyone).copied()
    }
}

pub(super) enum Stop {
    Failed(ReportError),
    NobodyLeft,
}

impl Stop {
    pub fn failed(error: impl Into<ReportError>) -> Self {
        Self::Failed(error.into())
    }
}

impl From<LakeError> for Stop {
    fn from(error: LakeError) -> Self {
        Self::failed(error)
    }
}

impl<'a> Pass<'a> {
    pub fn new(
        plans: &'a [Numbered<'a>],
        limits: Limits,
        each: &'a mut dyn FnMut(usize, Result<Grouped>),
    ) -> Self {
        let mut by_scope = IndexMap::<_, Vec<_>, RandomState>::default();
        for &(index, plan) in plans {
            let shift = plan.earlier.map(|(_, shift)| shift);
            by_scope
                .entry((&plan.scope.accounts, &plan.scope.zone, shift))
                .or_default()
                .push((index, plan));
        }
        let seats: Vec<_> = by_scope
            .into_values()
            .map(|plans| Seat { plans, rows_seen: 0, rows_left: 0, state: State::Idle })
            .collect();
        Self { plans, unsettled: seats.len(), seats, limits, bytes: 0, each }
    }

    pub fn scan(&mut self, tables: &Tables, lookups: &Lookups) -> Result<()> {
        let dataset = &self.plans[0].1.dataset;
        let inputs = inputs_of(
            dataset,
            sorted(self.plans.iter().flat_map(|(_, plan)| &plan.row_exprs).copied()),
        );
        let joins = lookups.for_plans(self.plans, tables)?;
        let audiences: Vec<_> =
            tables.facts.iter().map(|facts| Audience::new(&self.seats, facts)).collect();
        for (facts, audience) in tables.facts.iter().zip(&audiences) {
            facts.count_rows(&audience.selection, |account, rows| {
                audience.of(account).for_each(|seat| self.seats[seat].rows_left += rows)
            })?;
        }
        (0..self.seats.len()).for_each(|seat| self.answer_if_complete(seat));

        for (position, (facts, audience)) in tables.facts.iter().zip(&audiences).enumerate() {
            let layout = FactLayout::new(dataset, (position, &facts.schema), &inputs, &joins)?;
            let scanned = facts.scan(&audience.selection, &layout.schema, |account, rows| {
                let rows = layout.in_time_order(rows).map_err(Stop::failed)?;
                audience.of(account).for_each(|seat| self.feed(seat, &layout, account, &rows));
                if self.unsettled == 0 { Err(Stop::NobodyLeft) } else { Ok(()) }
            });
            if let Err(Stop::Failed(error)) = scanned {
                return Err(error);
            }
        }
        Ok(())
    }

    fn feed(
        &mut self,
        number: usize,
        layout: &FactLayout,
        account: &AccountId,
        rows: &RecordBatch,
    ) {
        let seat = &mut self.seats[number];
        if matches!(seat.state, State::Idle) {
            seat.state = State::Active(Box::new(Cohort::new(&seat.plans)));
        }
        let State::Active(cohort) = &mut seat.state else { return };
        self.bytes -= cohort.bytes();
        let room = self.limits.cohort.min(self.limits.all.saturating_sub(self.bytes));
        let room = Limits::room(room, seat.rows_seen, seat.rows_left);
        // Another report's rows may be what failed, so the verdict is left to a run alone.
        if cohort.add(layout, account, rows).is_err() || cohort.bytes() > room {
            seat.state = State::HandedBack;
            self.unsettled -= 1;
            return;
        }
        self.bytes += cohort.bytes();
        seat.rows_seen += rows.num_rows();
        seat.rows_left -= rows.num_rows();
        self.answer_if_complete(number);
    }

    fn answer_if_complete(&mut self, number: usize) {
        let seat = &mut self.seats[number];
        if seat.rows_left > 0 {
            return;
        }
        let cohort = match std::mem::replace(&mut seat.state, State::Answered) {
            State::Active(cohort) => *cohort,
            _ => Cohort::new(&seat.plans),
        };
        self.bytes -= cohort.bytes();
        self.unsettled -= 1;
        cohort.finish(|member, grouped| (self.each)(seat.plans[member].0, grouped));
    }

    pub fn unanswered(self) -> Vec<usize> {
        let seats = self.seats.into_iter().filter(|seat| !matches!(seat.state, State::Answered));
        seats.flat_map(|seat| seat.plans).map(|(index, _)| index).collect()
    }
}
