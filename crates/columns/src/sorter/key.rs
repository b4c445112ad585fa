//! What rows are sorted by, in the three forms that a sort needs. All must give one order.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{Float64Type, Schema};
use arrow::error::Result;
use arrow::row::{RowConverter, SortField};

/// Columns, each with whether it descends. Nulls come last.
#[derive(Debug, Clone)]
pub struct SortKey(pub Vec<(usize, bool)>);

impl SortKey {
    pub fn ascending(columns: &[usize]) -> Self {
        Self(columns.iter().map(|&column| (column, false)).collect())
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&(column, _)| column)
    }

    fn options(&self) -> impl Iterator<Item = SortOptions> {
        self.0.iter().map(|&(_, descending)| SortOptions { descending, nulls_first: false })
    }

    /// The key's columns of some of `batch`.
    pub(super) fn values(&self, batch: &RecordBatch, rows: Range<usize>) -> Vec<ArrayRef> {
        // Arrow would put -0.0 before 0.0, which `Ordinals` takes for one value.
        let comparable = |column: ArrayRef| match column.as_primitive_opt::<Float64Type>() {
            Some(floats) => Arc::new(floats.unary::<_, Float64Type>(|float| float + 0.0)),
            None => column,
        };
        let sliced = |column| batch.column(column).slice(rows.start, rows.len());
        self.columns().map(sliced).map(comparable).collect()
    }

    /// Compares a row of `left` with one of `right`, which both hold [`SortKey::values`].
    pub(super) fn comparator(
        &self,
        left: &[ArrayRef],
        right: &[ArrayRef],
    ) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
        let columns = left.iter().zip(right).zip(self.options());
        let columns = columns
            .map(|((left, right), options)| make_comparator(left, right, options))
            .collect::<Result<Vec<_>>>()?;
        Ok(move |left, right| {
            let mut orders = columns.iter().map(|compare| compare(left, right));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })
    }
}

/// One row's key as bytes that compare as it does, and hold on to no column.
pub(super) struct KeyBytes(RowConverter);

impl KeyBytes {
    pub fn new(key: &SortKey, schema: &Schema) -> Result<Self> {
        let fields = key.columns().zip(key.options()).map(|(column, options)| {
            SortField::new_with_options(schema.field(column).data_type().clone(), options)
        });
        Ok(Self(RowConverter::new(fields.collect())?))
    }

    pub fn encode(&self, values: &[ArrayRef]) -> Result<Vec<u8>> {
        Ok(self.0.convert_columns(values)?.iter().next().map_or_default(|key| key.data().to_vec()))
    }

    pub fn decode<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.0.parser();
        self.0.convert_rows(keys.map(|key| parser.parse(key)).collect::<Vec<_>>())
    }
}
