//! One report's groups, while its rows arrive.

use std::ops::{Range, RangeInclusive};

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use shukei_expr::{Era, Kernel};

use super::accumulator::{Accumulator, Grouping};
use super::coder::Coders;
use super::frame::Frame;
use super::groups::{Combinations, NOWHERE};
use crate::Plan;
use crate::plan::sorted;

pub(super) struct Member<'a> {
    pub plan: &'a Plan,
    /// The row expressions that it needs as codes.
    pub coded: Vec<usize>,
    /// Those whose distinct values it counts.
    counted: Vec<usize>,
    /// By era, in the units of the table being scanned.
    pub times: Vec<RangeInclusive<i64>>,
    /// The dimensions that tell groups apart. The others follow from these, as a name does from its id.
    keys: Vec<usize>,
    /// It is grouped by dates alone, and rows are stored in time order.
    has_long_runs: bool,
    combinations: Combinations,
    /// By row filter, whether each code passes.
    passing: Vec<Vec<u32>>,
    pub groups: usize,
    /// By dimension, each group's code.
    pub group_codes: Vec<Vec<u32>>,
    /// Each with its aggregate's position in the dataset.
    pub accumulators: Vec<(usize, Accumulator)>,
}

impl<'a> Member<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let dataset = &plan.dataset;
        let aggregates = &plan.aggregates;
        let distinct = aggregates
            .iter()
            .map(|&aggregate| &dataset.aggregates[aggregate])
            .filter(|aggregate| matches!(aggregate.kernel, Kernel::CountDistinct));
        let counted = sorted(distinct.map(|aggregate| aggregate.call.arguments[0]));
        let direct = (plan.dimensions.iter().copied())
            .chain(plan.row_filters.iter().map(|filter| filter.0))
            .chain(counted.iter().copied());
        let coded = sorted(direct.flat_map(|row_expr| {
            dataset.row_exprs[row_expr].memoised_by.iter().copied().chain([row_expr])
        }));

        let one_account = plan.scope.accounts.as_ref().is_some_and(|accounts| accounts.len() == 1);
        let follows_from_others = |&dimension: &usize| {
            let row_expr = &dataset.row_exprs[dimension];
            let roots = &row_expr.memoised_by;
            !roots.is_empty()
                && roots.iter().all(|root| plan.dimensions.contains(root))
                && (one_account || !row_expr.per_account)
        };
        let keys: Vec<usize> = plan
            .dimensions
            .iter()
            .copied()
            .filter(|dimension| !follows_from_others(dimension))
            .collect();
        let is_date =
            |&key: &usize| dataset.row_exprs[key].expression.data_type == DataType::Date32;
        Self {
            has_long_runs: plan.row_filters.is_empty() && keys.iter().all(is_date),
            plan,
            coded,
            counted,
            times: Vec::new(),
            combinations: Combinations::new(keys.len()),
            keys,
            passing: vec![Vec::new(); plan.row_filters.len()],
            groups: 0,
            group_codes: vec![Vec::new(); plan.dimensions.len()],
            accumulators: aggregates
                .iter()
                .map(|&aggregate| (aggregate, Accumulator::new(&dataset.aggregates[aggregate])))
                .collect(),
        }
    }

    pub fn add(
        &mut self,
        frame: &mut Frame,
        coders: &Coders,
        rows: &Range<usize>,
        era: Era,
    ) -> Result<()> {
        let mut groups = vec![1; rows.len()];
        for ((row_expr, predicate), passing) in self.plan.row_filters.iter().zip(&mut self.passing)
        {
            let coder = &coders[*row_expr];
            if passing.len() < coder.interner.len() {
                passing.extend(
                    predicate
                        .test(&coder.interner.values_from(passing.len()))?
                        .into_iter()
                        .map(u32::from),
                );
            }
            groups
                .iter_mut()
                .zip(coder.codes(rows))
                .for_each(|(group, &code)| *group &= passing[code as usize]);
        }
        self.combinations.number(
            &mut groups,
            self.keys.iter().map(|&key| (coders[key].codes(rows), coders[key].interner.len())),
        );

        self.note_new_groups(&groups, |dimension| coders[dimension].codes(rows));
        if self.groups == NOWHERE as usize {
            return Ok(());
        }
        let runs = self.has_long_runs.then(|| groups.chunk_by(PartialEq::eq).collect());
        let grouping = Grouping { groups: &groups, last_group: self.groups, runs };
        for (aggregate, accumulator) in &mut self.accumulators {
            let aggregate = &self.plan.dataset.aggregates[*aggregate];
            if aggregate.call.era == era || aggregate.call.era == Era::Both {
                accumulator.add(aggregate, frame, coders, rows, &grouping)?;
            }
        }
        Ok(())
    }

    /// `codes_of` gives a dimension's code for each of `groups`.
    fn note_new_groups<'c>(&mut self, groups: &[u32], codes_of: impl Fn(usize) -> &'c [u32]) {
        let (mut first_rows, mut known) = (Vec::new(), self.groups as u32);
        for (row, &group) in groups.iter().enumerate() {
            if group > known {
                known = group;
                first_rows.push(row);
            }
        }
        self.groups = known as usize;
        for (&dimension, group_codes) in self.plan.dimensions.iter().zip(&mut self.group_codes) {
            let codes = codes_of(dimension);
            group_codes.extend(first_rows.iter().map(|&row| codes[row]));
        }
    }

    /// Adds the groups of `other`, for whose codes `codes` has this one's, by row expression.
    pub fn absorb(&mut self, mut other: Self, coders: &Coders, codes: &[Vec<u32>]) {
        let dimensions = &self.plan.dimensions;
        for (&dimension, theirs) in dimensions.iter().zip(&mut other.group_codes) {
            theirs.iter_mut().for_each(|code| *code = codes[dimension][*code as usize]);
        }
        let codes_of = |dimension| {
            let position = dimensions.iter().position(|&own| own == dimension);
            &other.group_codes[position.expect("only dimensions are asked for")][..]
        };
        let mut groups = vec![1; other.groups];
        self.combinations.number(
            &mut groups,
            self.keys.iter().map(|&key| (codes_of(key), coders[key].interner.len())),
        );
        self.note_new_groups(&groups, codes_of);
        for ((aggregate, own), (_, theirs)) in self.accumulators.iter_mut().zip(&other.accumulators)
        {
            let argument = self.plan.dataset.aggregates[*aggregate].call.arguments.first();
            own.absorb(
                theirs,
                &groups,
                self.groups,
                argument.map_or(&[], |&argument| &codes[argument]),
            );
        }
    }

    /// By aggregate, each group's result. Only `for_total` can a total follow.
    pub fn results(&mut self, for_total: bool) -> Result<Vec<ArrayRef>> {
        let (aggregates, groups) = (&self.plan.dataset.aggregates, self.groups);
        (self.accumulators.iter_mut())
            .map(|(own, accumulator)| accumulator.results(&aggregates[*own], groups, for_total))
            .collect()
    }

    pub fn into_columns(mut self, coders: &Coders) -> Result<Vec<ArrayRef>> {
        let results = self.results(false)?;
        let values = |(&dimension, codes): (&usize, Vec<u32>)| {
            Ok(take(&coders[dimension].interner.values_from(0), &UInt32Array::from(codes), None)?)
        };
        let dimensions = self.plan.dimensions.iter().zip(self.group_codes).map(values);
        dimensions.chain(results.into_iter().map(Ok)).collect()
    }

    pub fn distinct_bytes(&self, coders: &Coders) -> usize {
        let accumulators = self.accumulators.iter().map(|(_, accumulator)| accumulator);
        let pairs = accumulators.filter(|own| matches!(own, Accumulator::Distinct(_)));
        let values = self.counted.iter().map(|&row_expr| coders[row_expr].interner.bytes());
        pairs.map(Accumulator::bytes).chain(values).sum()
    }

    /// Counting what finishing the report will take.
    pub fn bytes(&self) -> usize {
        let per_group = 24 + 12 * self.plan.dimensions.len() + 16 * self.plan.metrics.len();
        let accumulators = self.accumulators.iter().map(|(_, accumulator)| accumulator.bytes());
        self.groups * per_group + self.combinations.bytes() + accumulators.sum::<usize>()
    }
}
