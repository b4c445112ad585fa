use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::error::Result;

/// The same rows with only their own texts' bytes. Views otherwise hold on to all that they were cut from.
pub fn compacted(rows: &RecordBatch) -> Result<RecordBatch> {
    let compact = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(texts) if !texts.data_buffers().is_empty() => Arc::new(texts.gc()),
        _ => column.clone(),
    };
    RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compact).collect())
}
