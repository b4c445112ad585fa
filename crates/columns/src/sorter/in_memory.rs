//! Sorts rows that fit in memory.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use arrow::error::Result;
use rayon::prelude::*;

use super::{SortKey, narrow};
use crate::{Ordinals, sorted_order};

/// Columns that come narrowed are widened last, so that fewer bytes are moved.
pub fn sort(schema: &SchemaRef, batches: Vec<RecordBatch>, key: &SortKey) -> Result<RecordBatch> {
    sort_with(schema, batches, key, usize::MAX, |position, column, order| {
        narrow::widen(&reordered(column, order)?, schema.field(position).data_type())
    })
}

pub(super) fn reordered(column: ArrayRef, order: &UInt32Array) -> Result<ArrayRef> {
    if order.values().is_sorted() { Ok(column) } else { take(&column, order, None) }
}

/// A column at a time, freeing the input as it goes. `arrange` puts a column in the order it is given.
pub(super) fn sort_with(
    schema: &SchemaRef,
    batches: Vec<RecordBatch>,
    key: &SortKey,
    pooled_rows: usize,
    arrange: impl Fn(usize, ArrayRef, &UInt32Array) -> Result<ArrayRef> + Sync,
) -> Result<RecordBatch> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let mut columns: Vec<Vec<ArrayRef>> = (0..schema.fields().len())
        .map(|column| batches.iter().map(|batch| batch.column(column).clone()).collect())
        .collect();
    drop(batches);
    let mut ordinals = Vec::new();
    for &(column, descending) in &key.0 {
        columns[column] = vec![narrow::joined(&columns[column], schema.field(column).data_type())?];
        ordinals.push(Ordinals::of(&columns[column][0], descending));
    }
    let order = UInt32Array::from(sorted_order(&ordinals, rows));
    drop(ordinals);
    let sorted = |(position, pieces): (usize, Vec<ArrayRef>)| {
        let field = schema.field(position);
        let column = narrow::joined(&pieces, field.data_type())?;
        drop(pieces);
        Ok((field.name(), arrange(position, column, &order)?, true))
    };
    // A thread of the pool that waited for another would take up a second piece meanwhile.
    let sorted: Result<Vec<_>> = match rayon::current_thread_index() {
        None if rows >= pooled_rows => columns.into_par_iter().enumerate().map(sorted).collect(),
        _ => columns.into_iter().enumerate().map(sorted).collect(),
    };
    RecordBatch::try_from_iter_with_nullable(sorted?)
}
