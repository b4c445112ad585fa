//! Some rows of facts, seen as the dataset's wide row. Inputs are computed when first asked for.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_null_array,
};
use arrow::compute::{cast, sort_to_indices, take, take_record_batch};
use arrow::datatypes::{Date32Type, Schema, SchemaRef, TimestampMicrosecondType};
use datafusion::common::Result;
use shukei_expr::calendar::LocalTime;
use shukei_expr::{Dataset, Source};
use shukei_model::{Shift, Zone};

use super::lookup::Lookup;
use crate::plan::sorted;

/// Where a scan of one fact table puts what the dataset needs.
pub(super) struct FactLayout<'a> {
    pub dataset: &'a Dataset,
    pub table: usize,
    /// What the scan is asked for.
    pub schema: SchemaRef,
    /// The table's columns that are scanned, in order.
    columns: Vec<usize>,
    time: Option<usize>,
    joins: &'a [Option<Arc<Lookup>>],
}

impl<'a> FactLayout<'a> {
    pub fn new(
        dataset: &'a Dataset,
        (table, stored): (usize, &Schema),
        inputs: &[usize],
        joins: &'a [Option<Arc<Lookup>>],
    ) -> Result<Self> {
        let definition = &dataset.facts[table];
        let time = definition.range_column().and_then(|name| definition.columns.get_index_of(name));
        let own = inputs.iter().filter_map(|&input| match &dataset.inputs[input].source {
            Source::Fact(columns) => columns[table],
            _ => None,
        });
        let columns = sorted(own.chain(time));
        let time = time.and_then(|time| columns.binary_search(&time).ok());
        let schema = Arc::new(stored.project(&columns)?);
        Ok(Self { dataset, table, schema, columns, time, joins })
    }

    /// Shukei's own files are in order already.
    pub fn in_time_order(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let Some(times) = self.time.map(|time| rows.column(time)) else { return Ok(rows) };
        let is_sorted = match times.as_primitive_opt::<Date32Type>() {
            Some(days) => days.values().is_sorted(),
            None => times.as_primitive::<TimestampMicrosecondType>().values().is_sorted(),
        };
        Ok(if is_sorted {
            rows
        } else {
            take_record_batch(&rows, &sort_to_indices(times, None, None)?)?
        })
    }

    /// Which of `rows`, in time order, lie within `bounds`.
    pub fn rows_within(&self, rows: &RecordBatch, bounds: &RangeInclusive<i64>) -> Range<usize> {
        fn within<T: Copy + Into<i64>>(times: &[T], bounds: &RangeInclusive<i64>) -> Range<usize> {
            times.partition_point(|&time| time.into() < *bounds.start())
                ..times.partition_point(|&time| time.into() <= *bounds.end())
        }
        let Some(times) = self.time.map(|time| rows.column(time)) else {
            return 0..rows.num_rows();
        };
        match times.as_primitive_opt::<Date32Type>() {
            Some(days) => within(days.values(), bounds),
            None => within(times.as_primitive::<TimestampMicrosecondType>().values(), bounds),
        }
    }
}

pub(super) struct Frame<'a> {
    layout: &'a FactLayout<'a>,
    facts: &'a RecordBatch,
    /// If only some of the facts are meant.
    chosen: Option<UInt32Array>,
    zone: &'a Zone,
    shift: Shift,
    /// Row expressions that have been evaluated.
    values: Vec<(usize, ArrayRef)>,
    /// For joins that have been probed, each row's match.
    matches: Vec<(usize, UInt32Array)>,
}

impl<'a> Frame<'a> {
    pub fn new(
        layout: &'a FactLayout,
        facts: &'a RecordBatch,
        zone: &'a Zone,
        shift: Shift,
    ) -> Self {
        Self { layout, facts, chosen: None, zone, shift, values: Vec::new(), matches: Vec::new() }
    }

    pub fn dataset(&self) -> &'a Dataset {
        self.layout.dataset
    }

    pub fn only(&self, rows: Vec<u32>) -> Self {
        Self {
            chosen: Some(rows.into()),
            ..Self::new(self.layout, self.facts, self.zone, self.shift)
        }
    }

    fn len(&self) -> usize {
        self.chosen.as_ref().map_or(self.facts.num_rows(), Array::len)
    }

    pub fn value(&mut self, row_expr: usize) -> Result<&ArrayRef> {
        let known = self.values.iter().position(|(known, _)| *known == row_expr);
        if known.is_none() {
            let value = self.dataset().row_exprs[row_expr]
                .expression
                .evaluate(self.len(), &mut |input| self.input(input))?;
            self.values.push((row_expr, value));
        }
        Ok(&self.values[known.unwrap_or(self.values.len() - 1)].1)
    }

    fn scanned(&self, position: usize) -> Result<ArrayRef> {
        let column = self.facts.column(position);
        Ok(self
            .chosen
            .as_ref()
            .map_or_else(|| Ok(column.clone()), |rows| take(column, rows, None))?)
    }

    fn input(&mut self, input: usize) -> Result<ArrayRef> {
        let layout = self.layout;
        let input = &layout.dataset.inputs[input];
        match input.source {
            Source::Fact(ref columns) => match columns[layout.table]
                .and_then(|column| layout.columns.binary_search(&column).ok())
            {
                None => Ok(new_null_array(&input.data_type, self.len())),
                Some(position) if *self.facts.column(position).data_type() == input.data_type => {
                    self.scanned(position)
                }
                Some(position) => Ok(cast(&self.scanned(position)?, &input.data_type)?),
            },
            Source::Table => Ok(Arc::new(Int64Array::from_value(layout.table as i64, self.len()))),
            Source::Calendar(part) => {
                let times =
                    self.scanned(layout.time.expect("the calendar is offered only with a time"))?;
                LocalTime { part, zone: self.zone.clone(), shift: self.shift }
                    .evaluate(&[times], self.len())
            }
            Source::Joined { join, column } => {
                let lookup =
                    layout.joins[join].as_ref().expect("the joins of every input are loaded");
                let known = self.matches.iter().position(|(known, _)| *known == join);
                if known.is_none() {
                    let keys = layout.dataset.joins[join]
                        .on
                        .iter()
                        .map(|&(_, input)| self.input(input))
                        .collect::<Result<Vec<_>>>()?;
                    self.matches.push((join, lookup.find(&keys)?));
                }
                Ok(take(
                    lookup.column(column),
                    &self.matches[known.unwrap_or(self.matches.len() - 1)].1,
                    None,
                )?)
            }
        }
    }
}
