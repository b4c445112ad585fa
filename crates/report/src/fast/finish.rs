//! Groups to rows: metrics, their filters, the order, the limit and the total.

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use shukei_columns::{Ordinals, sorted_order};
use shukei_formats::write::RowSink;

use super::coder::Coders;
use super::member::Member;
use crate::plan::Slot;
use crate::{Plan, Result};

pub(super) const ROWS_PER_WRITE: usize = 8192;

/// A finished report. Nothing but its sink can fail from here on.
pub(crate) struct Grouped<'a> {
    plan: &'a Plan,
    /// By dimension: its values by code, and each group's code.
    dimensions: Vec<(&'a ArrayRef, Vec<u32>)>,
    /// By metric, each group's value.
    metrics: Vec<ArrayRef>,
    /// The groups to show.
    order: Vec<u32>,
    total: Option<Vec<ArrayRef>>,
}

impl<'a> Grouped<'a> {
    pub(super) fn new(mut member: Member<'a>, coders: &'a Coders) -> Result<Self> {
        let (plan, groups) = (member.plan, member.groups);
        let aggregates = &plan.dataset.aggregates;
        let metrics = plan.metrics_of(&member.results(plan.total_label.is_some())?, groups)?;
        let kept = plan.kept(&metrics, groups)?;
        let ordinals = plan.order.iter().map(|&(slot, descending)| match slot {
            Slot::Metric(metric) => Ordinals::of(&metrics[metric], descending),
            Slot::Dimension(dimension) => {
                let coder = &coders[plan.dimensions[dimension]];
                Ordinals::of_codes(
                    member.group_codes[dimension].iter().copied(),
                    &coder.values_and_ranks().1,
                    coder.interner.null_code(),
                    descending,
                )
            }
        });
        let mut order = sorted_order(&ordinals.collect::<Vec<_>>(), groups);
        order.retain(|&group| kept[group as usize]);

        let mut total = None;
        if plan.total_label.is_some() && !order.is_empty() {
            let of_kept = member
                .accumulators
                .iter()
                .map(|(aggregate, accumulator)| accumulator.total(&aggregates[*aggregate], &kept));
            total = Some(plan.metrics_of(&of_kept.collect::<Result<Vec<_>, _>>()?, 1)?);
        }
        order.truncate(plan.limit.unwrap_or(usize::MAX));
        let values =
            plan.dimensions.iter().map(|&dimension| &coders[dimension].values_and_ranks().0);
        Ok(Self {
            plan,
            dimensions: values.zip(member.group_codes).collect(),
            metrics,
            order,
            total,
        })
    }

    pub fn write(self, sink: &mut dyn RowSink) -> Result<u64> {
        for groups in self.order.chunks(ROWS_PER_WRITE) {
            let positions = UInt32Array::from(groups.to_vec());
            let columns = self.plan.columns.iter().map(|slot| match *slot {
                Slot::Metric(metric) => take(&self.metrics[metric], &positions, None),
                Slot::Dimension(dimension) => {
                    let (values, codes) = &self.dimensions[dimension];
                    take(
                        values,
                        &UInt32Array::from_iter_values(
                            groups.iter().map(|&group| codes[group as usize]),
                        ),
                        None,
                    )
                }
            });
            sink.rows(&columns.collect::<Result<Vec<_>, _>>()?)?;
        }
        if let Some(metrics) = &self.total {
            self.plan.write_total(metrics, sink)?;
        }
        Ok(self.order.len() as u64)
    }
}

impl Plan {
    /// `results` are those of the plan's aggregates.
    pub(super) fn metrics_of(&self, results: &[ArrayRef], groups: usize) -> Result<Vec<ArrayRef>> {
        let result = &mut |aggregate: usize| {
            Ok(results[self.aggregates.partition_point(|&known| known < aggregate)].clone())
        };
        self.metrics
            .iter()
            .map(|&metric| Ok(self.dataset.metrics[metric].expression.evaluate(groups, result)?))
            .collect()
    }

    /// By group, whether it passes the filters on metrics.
    pub(super) fn kept(&self, metrics: &[ArrayRef], groups: usize) -> Result<Vec<bool>> {
        let mut kept = vec![true; groups];
        for (metric, predicate) in &self.group_filters {
            kept.iter_mut()
                .zip(predicate.test(&metrics[*metric])?)
                .for_each(|(kept, passes)| *kept &= passes);
        }
        Ok(kept)
    }

    /// `metrics` holds one value of each of the plan's metrics.
    pub(crate) fn write_total(&self, metrics: &[ArrayRef], sink: &mut dyn RowSink) -> Result<()> {
        let columns = self.columns.iter().zip(&self.headings).map(|(slot, heading)| match *slot {
            Slot::Metric(metric) => metrics[metric].clone(),
            Slot::Dimension(_) => new_null_array(&heading.data_type, 1),
        });
        Ok(sink.total(&columns.collect::<Vec<_>>(), self.total_label.unwrap_or_default())?)
    }
}
