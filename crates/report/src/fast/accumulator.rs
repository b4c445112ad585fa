//! An aggregate's state for each of a report's groups. Group 0 is [`NOWHERE`].

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array, UInt32Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{Decimal128Type, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use shukei_expr::{Aggregate, Kernel};

use super::coder::Coders;
use super::frame::Frame;
use super::groups::NOWHERE;
use super::pairs::Pairs;

pub(super) enum Accumulator {
    /// 128 bits hold any number of a row's values.
    Sum {
        sums: Vec<i128>,
        has_value: Vec<bool>,
    },
    Count(Vec<i64>),
    Distinct(Pairs),
    DataFusion {
        function: Arc<AggregateFunctionExpr>,
        state: Option<Box<dyn GroupsAccumulator>>,
        partial: Vec<ArrayRef>,
    },
}

/// Which groups some rows fall in.
pub(super) struct Grouping<'a> {
    /// By row.
    pub groups: &'a [u32],
    pub last_group: usize,
    /// The same, cut where the group changes, if it is known to change seldom.
    pub runs: Option<Vec<&'a [u32]>>,
}

impl Accumulator {
    pub fn new(aggregate: &Aggregate) -> Self {
        match &aggregate.kernel {
            Kernel::Sum => Self::Sum { sums: Vec::new(), has_value: Vec::new() },
            Kernel::Count => Self::Count(Vec::new()),
            Kernel::CountDistinct => Self::Distinct(Pairs::default()),
            Kernel::Accumulator(function) => {
                Self::DataFusion { function: function.clone(), state: None, partial: Vec::new() }
            }
            Kernel::None => unreachable!("such reports go to the planner"),
        }
    }

    pub fn add(
        &mut self,
        aggregate: &Aggregate,
        frame: &mut Frame,
        coders: &Coders,
        rows: &Range<usize>,
        grouping: &Grouping,
    ) -> Result<()> {
        let Grouping { groups, last_group, .. } = *grouping;
        let arguments = &aggregate.call.arguments;
        let nulls_of = |values: &ArrayRef| {
            values
                .logical_nulls()
                .filter(|nulls| nulls.null_count() > 0)
                .map(|nulls| nulls.slice(rows.start, rows.len()))
        };
        match self {
            Self::Sum { sums, has_value } => {
                sums.resize(last_group + 1, 0);
                has_value.resize(last_group + 1, false);
                let values = frame.value(arguments[0])?;
                match values.as_primitive_opt::<Int64Type>() {
                    Some(ints) => add_up(
                        sums,
                        has_value,
                        grouping,
                        &ints.values()[rows.clone()],
                        nulls_of(values),
                    ),
                    None => add_up(
                        sums,
                        has_value,
                        grouping,
                        &values.as_primitive::<Decimal128Type>().values()[rows.clone()],
                        nulls_of(values),
                    ),
                }
            }
            Self::Count(counts) => {
                counts.resize(last_group + 1, 0);
                match arguments
                    .first()
                    .map(|&argument| frame.value(argument))
                    .transpose()?
                    .and_then(nulls_of)
                {
                    None => groups.iter().for_each(|&group| counts[group as usize] += 1),
                    Some(nulls) => {
                        nulls.valid_indices().for_each(|row| counts[groups[row] as usize] += 1)
                    }
                }
            }
            Self::Distinct(pairs) => {
                let coder = &coders[arguments[0]];
                let null = coder.interner.null_code();
                let counted = groups
                    .iter()
                    .zip(coder.codes(rows))
                    .filter(|&(&group, &code)| group != NOWHERE && Some(code) != null);
                counted.for_each(|(&group, &code)| pairs.insert(group, code));
            }
            Self::DataFusion { function, state, .. } => {
                let mut slice = |row_expr: usize| {
                    frame.value(row_expr).map(|values| values.slice(rows.start, rows.len()))
                };
                let values = arguments
                    .iter()
                    .map(|&argument| slice(argument))
                    .collect::<Result<Vec<_>>>()?;
                let filter = aggregate.call.filter.map(slice).transpose()?;
                let passes = |row: usize| {
                    filter
                        .as_ref()
                        .is_none_or(|filter| filter.is_valid(row) && filter.as_boolean().value(row))
                };
                let counted = BooleanArray::from(
                    groups
                        .iter()
                        .enumerate()
                        .map(|(row, &group)| group != NOWHERE && passes(row))
                        .collect::<Vec<_>>(),
                );
                let groups: Vec<usize> = groups.iter().map(|&group| group as usize).collect();
                started(function, state)?.update_batch(
                    &values,
                    &groups,
                    Some(&counted),
                    last_group + 1,
                )?;
            }
        }
        Ok(())
    }

    /// Adds each of `other`'s groups, from group 1, to its own one of `groups`.
    pub fn absorb(&mut self, other: &Self, groups: &[u32], last_group: usize, codes: &[u32]) {
        let own_groups = || groups.iter().map(|&group| group as usize);
        match (self, other) {
            (Self::Sum { sums, has_value }, Self::Sum { sums: more, has_value: has_more }) => {
                sums.resize(last_group + 1, 0);
                has_value.resize(last_group + 1, false);
                for (group, (sum, has)) in own_groups().zip(more.iter().zip(has_more).skip(1)) {
                    sums[group] += sum;
                    has_value[group] |= has;
                }
            }
            (Self::Count(counts), Self::Count(more)) => {
                counts.resize(last_group + 1, 0);
                own_groups()
                    .zip(more.iter().skip(1))
                    .for_each(|(group, count)| counts[group] += count);
            }
            (Self::Distinct(pairs), Self::Distinct(more)) => pairs.absorb(more, groups, codes),
            _ => unreachable!("only exact aggregates are divided between threads"),
        }
    }

    /// The result of each of `groups` groups. Only `for_total` can [`Accumulator::total`] follow.
    pub fn results(
        &mut self,
        aggregate: &Aggregate,
        groups: usize,
        for_total: bool,
    ) -> Result<ArrayRef> {
        match self {
            Self::Sum { sums, has_value } => {
                sums.resize(groups + 1, 0);
                has_value.resize(groups + 1, false);
                let nulls =
                    has_value[1..].contains(&false).then(|| NullBuffer::from(&has_value[1..]));
                let sums = if for_total { sums.clone() } else { std::mem::take(sums) };
                let sums = arrow::buffer::ScalarBuffer::new(sums.into(), 1, groups);
                Ok(Arc::new(
                    Decimal128Array::new(sums, nulls).with_data_type(aggregate.data_type.clone()),
                ))
            }
            Self::Count(counts) => {
                counts.resize(groups + 1, 0);
                Ok(Arc::new(Int64Array::from(counts[1..].to_vec())))
            }
            Self::Distinct(pairs) => Ok(Arc::new(Int64Array::from(pairs.counts(groups)))),
            Self::DataFusion { function, state, partial } => {
                // Groups that only the other era of a comparison has are not known to it yet.
                let nothing: Vec<_> = aggregate
                    .argument_types
                    .iter()
                    .map(|kind| arrow::array::new_null_array(kind, 1))
                    .collect();
                let accumulator = started(function, state)?;
                accumulator.update_batch(
                    &nothing,
                    &[0],
                    Some(&BooleanArray::from(vec![false])),
                    groups + 1,
                )?;
                if !for_total {
                    return Ok(accumulator.evaluate(EmitTo::All)?.slice(1, groups));
                }
                *partial = accumulator
                    .state(EmitTo::All)?
                    .iter()
                    .map(|column| column.slice(1, groups))
                    .collect();
                merged(function, partial, &(0..groups).collect::<Vec<_>>(), groups)
            }
        }
    }

    /// The aggregate of all the rows of the groups that `kept` marks, by position from group 1.
    pub fn total(&self, aggregate: &Aggregate, kept: &[bool]) -> Result<ArrayRef> {
        let kept_groups = || (0..kept.len()).filter(|&position| kept[position]);
        let count = |count: i64| Arc::new(Int64Array::from(vec![count]));
        Ok(match self {
            Self::Sum { sums, has_value } => {
                let sum = kept_groups()
                    .filter(|position| has_value[position + 1])
                    .map(|position| sums[position + 1])
                    .reduce(|a, b| a + b);
                Arc::new(
                    Decimal128Array::from(vec![sum]).with_data_type(aggregate.data_type.clone()),
                )
            }
            Self::Count(counts) => count(kept_groups().map(|position| counts[position + 1]).sum()),
            Self::Distinct(pairs) => count(pairs.count_of_all(kept)),
            Self::DataFusion { function, partial, .. } => {
                let positions =
                    UInt32Array::from_iter_values(kept_groups().map(|position| position as u32));
                let partial = partial
                    .iter()
                    .map(|column| take(column, &positions, None))
                    .collect::<Result<Vec<_>, _>>()?;
                merged(function, &partial, &vec![0; positions.len()], 1)?
            }
        })
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Sum { sums, .. } => sums.capacity() * 17,
            Self::Count(counts) => counts.capacity() * 8,
            Self::Distinct(pairs) => pairs.bytes(),
            Self::DataFusion { state, .. } => state.as_ref().map_or(0, |state| state.size()),
        }
    }
}

#[inline]
fn add_up<T: Copy + Into<i128>>(
    sums: &mut [i128],
    has_value: &mut [bool],
    Grouping { groups, runs, .. }: &Grouping,
    mut values: &[T],
    nulls: Option<NullBuffer>,
) {
    let has_value = &mut has_value[..sums.len()];
    let mut add = |group: u32, value: i128| {
        sums[group as usize] += value;
        has_value[group as usize] = true;
    };
    match (nulls, runs) {
        (Some(nulls), _) => {
            nulls.valid_indices().for_each(|row| add(groups[row], values[row].into()))
        }
        (None, None) => {
            groups.iter().zip(values).for_each(|(&group, &value)| add(group, value.into()))
        }
        (None, Some(runs)) => {
            for run in runs {
                let own;
                (own, values) = values.split_at(run.len());
                add(run[0], own.iter().map(|&value| value.into()).sum());
            }
        }
    }
}

fn fresh(function: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if function.groups_accumulator_supported() {
        return function.create_groups_accumulator();
    }
    let function = function.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
}

fn started<'a>(
    function: &Arc<AggregateFunctionExpr>,
    state: &'a mut Option<Box<dyn GroupsAccumulator>>,
) -> Result<&'a mut Box<dyn GroupsAccumulator>> {
    Ok(match state {
        Some(state) => state,
        None => state.insert(fresh(function)?),
    })
}

fn merged(
    function: &Arc<AggregateFunctionExpr>,
    partial: &[ArrayRef],
    into: &[usize],
    groups: usize,
) -> Result<ArrayRef> {
    let mut accumulator = fresh(function)?;
    accumulator.merge_batch(partial, into, groups)?;
    accumulator.evaluate(EmitTo::All)
}
