//! Reports that see the same accounts in the same zone, and so can share their codes.

use std::ops::RangeInclusive;

use arrow::array::RecordBatch;
use shukei_expr::Era;
use shukei_lake::{AccountId, time_bounds};
use shukei_model::Table;

use super::Grouped;
use super::coder::Coders;
use super::frame::{FactLayout, Frame};
use super::member::Member;
use crate::{Plan, Result};

pub(super) struct Cohort<'a> {
    plans: Vec<(usize, &'a Plan)>,
    /// Empty once the cohort is handed back.
    members: Vec<Member<'a>>,
    coders: Coders,
    account: Option<AccountId>,
    account_stamp: u32,
    bytes: usize,
}

impl<'a> Cohort<'a> {
    pub fn new(plans: Vec<(usize, &'a Plan)>) -> Self {
        let members: Vec<Member> = plans.iter().map(|(_, plan)| Member::new(plan)).collect();
        let coders = Coders::new(
            &plans[0].1.dataset,
            members.iter().flat_map(|member| &member.coded).copied(),
        );
        Self { plans, members, coders, account: None, account_stamp: 0, bytes: 0 }
    }

    /// Any of its plans, for what they have in common.
    pub fn plan(&self) -> &'a Plan {
        self.plans[0].1
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gets ready for a table's rows, and gives the times that its reports want.
    pub fn start_table(&mut self, table: &Table) -> impl Iterator<Item = RangeInclusive<i64>> {
        for member in &mut self.members {
            member.times = member
                .plan
                .eras()
                .map(|(days, _)| time_bounds(table, days, &member.plan.scope.zone))
                .collect();
        }
        self.members.iter().flat_map(|member| member.times.iter().cloned())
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
        let plan = self.plan();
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

    pub fn hand_back(&mut self) {
        (self.members, self.coders, self.bytes) = Default::default();
    }

    pub fn is_handed_back(&self) -> bool {
        self.members.is_empty()
    }

    /// Answers its reports, or returns them if it was handed back.
    pub fn finish(self, each: &mut dyn FnMut(usize, Result<Grouped>)) -> Vec<usize> {
        let indexes = self.plans.iter().map(|(index, _)| *index);
        if self.is_handed_back() {
            return indexes.collect();
        }
        for (index, member) in indexes.zip(self.members) {
            each(index, Grouped::new(member, &self.coders));
        }
        Vec::new()
    }
}
