//! Reports that see the same accounts in the same zone, and so can share their codes.

use arrow::array::{ArrayRef, RecordBatch};
use shukei_expr::Era;
use shukei_lake::{AccountId, time_bounds};

use super::Grouped;
use super::coder::Coders;
use super::frame::{FactLayout, Frame};
use super::member::Member;
use crate::{Plan, Result};

pub(super) struct Cohort<'a> {
    members: Vec<Member<'a>>,
    coders: Coders,
    /// The table and the account of the latest rows.
    table: Option<usize>,
    account: Option<AccountId>,
    account_stamp: u32,
    bytes: usize,
}

impl<'a> Cohort<'a> {
    pub fn new(plans: &[(usize, &'a Plan)]) -> Self {
        let members: Vec<Member> = plans.iter().map(|(_, plan)| Member::new(plan)).collect();
        let coders = Coders::new(
            &plans[0].1.dataset,
            members.iter().flat_map(|member| &member.coded).copied(),
        );
        Self { members, coders, table: None, account: None, account_stamp: 0, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The part of [`Self::bytes`] that distinct counts take.
    pub fn distinct_bytes(&self) -> usize {
        self.members.iter().map(|member| member.distinct_bytes(&self.coders)).sum()
    }

    /// `rows` are one account's, in time order.
    pub fn add(
        &mut self,
        layout: &FactLayout,
        account: &AccountId,
        rows: &RecordBatch,
    ) -> Result<()> {
        if self.account.as_ref() != Some(account) {
            self.account = Some(account.clone());
            self.account_stamp += 1;
        }
        let plan = self.members[0].plan;
        if self.table.replace(layout.table) != Some(layout.table) {
            let bounds =
                |(days, _)| time_bounds(&plan.dataset.facts[layout.table], days, &plan.scope.zone);
            self.members
                .iter_mut()
                .for_each(|member| member.times = member.plan.eras().map(bounds).collect());
        }
        for (position, ((_, shift), era)) in
            plan.eras().zip([Era::Current, Era::Earlier]).enumerate()
        {
            let wanted: Vec<_> = self
                .members
                .iter()
                .map(|member| layout.rows_within(rows, &member.times[position]))
                .collect();
            let nonempty = wanted.iter().filter(|rows| !rows.is_empty()).cloned();
            let Some(hull) = nonempty.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
                continue;
            };
            let narrowed =
                (hull.len() < rows.num_rows()).then(|| rows.slice(hull.start, hull.len()));
            let mut frame =
                Frame::new(layout, narrowed.as_ref().unwrap_or(rows), &plan.scope.zone, shift);
            let mut active: Vec<_> = (self.members.iter_mut().zip(wanted))
                .filter(|(_, rows)| !rows.is_empty())
                .map(|(member, rows)| (member, rows.start - hull.start..rows.end - hull.start))
                .collect();
            for (member, rows) in &active {
                member.coded.iter().for_each(|&row_expr| self.coders.want(row_expr, rows));
            }
            self.coders.code(&mut frame, self.account_stamp)?;
            for (member, rows) in &mut active {
                member.add(&mut frame, &self.coders, rows, era)?;
            }
            self.bytes =
                self.coders.end_frame() + self.members.iter().map(Member::bytes).sum::<usize>();
        }
        Ok(())
    }

    /// With the groups of a cohort of the same reports, which was given other rows.
    pub fn merged(mut self, other: Self) -> Self {
        let codes = self.coders.absorb(&other.coders);
        for (own, other) in self.members.iter_mut().zip(other.members) {
            own.absorb(other, &self.coders, &codes);
        }
        self
    }

    /// The groups so far of its first report: their dimensions, and then their aggregates.
    pub fn into_columns(mut self) -> Result<Vec<ArrayRef>> {
        Ok(self.members.swap_remove(0).into_columns(&self.coders)?)
    }

    /// Answers its reports, each with its position in the cohort.
    pub fn finish(self, mut each: impl FnMut(usize, Result<Grouped>)) {
        for (position, member) in self.members.into_iter().enumerate() {
            each(position, Grouped::new(member, &self.coders));
        }
    }
}
