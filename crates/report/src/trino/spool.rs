//! Trino's rows wait on disk until it is known that they are of the right versions.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use serde_json::value::RawValue;

use crate::planned::BATCH_ROWS;
use crate::{ReportError, Result};

pub(super) struct Spool {
    schema: SchemaRef,
    file: StreamWriter<BufWriter<File>>,
}

impl Spool {
    pub fn new(schema: &Schema, scratch: &Path) -> Result<Self> {
        let file = StreamWriter::try_new_buffered(tempfile::tempfile_in(scratch)?, schema)?;
        Ok(Self { schema: Arc::new(schema.clone()), file })
    }

    pub fn push(&mut self, rows: &[Vec<&RawValue>]) -> Result<()> {
        let unreadable = |why: &dyn std::fmt::Display| {
            ReportError::Broken(format!("Trino's rows are unreadable: {why}"))
        };
        let strictly = CastOptions { safe: false, ..Default::default() };
        for rows in rows.chunks(BATCH_ROWS) {
            let mut columns = Vec::new();
            for (position, field) in self.schema.fields().iter().enumerate() {
                let mut texts = StringBuilder::new();
                for row in rows {
                    match row.get(position).ok_or_else(|| unreadable(&"one is short"))?.get() {
                        "null" => texts.append_null(),
                        json if json.contains('\\') => texts.append_value(
                            serde_json::from_str::<String>(json)
                                .map_err(|error| unreadable(&error))?,
                        ),
                        json => texts.append_value(json.trim_matches('"')),
                    }
                }
                columns.push(cast_with_options(&texts.finish(), field.data_type(), &strictly)?);
            }
            self.file.write(&RecordBatch::try_new(self.schema.clone(), columns)?)?;
        }
        Ok(())
    }

    pub fn into_plan(self) -> Result<LogicalPlan> {
        let file = self.file.into_inner()?.into_inner().map_err(std::io::Error::from)?;
        let spooled = Arc::new(Spooled { schema: self.schema.clone(), file });
        let table = Arc::new(StreamingTable::try_new(self.schema, vec![spooled])?);
        Ok(LogicalPlanBuilder::scan("trino", provider_as_source(table), None)?.build()?)
    }
}

#[derive(Debug)]
struct Spooled {
    schema: SchemaRef,
    file: File,
}

impl PartitionStream for Spooled {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let open = || {
            (&self.file).rewind()?;
            StreamReader::try_new_buffered(self.file.try_clone()?, None).map(stream::iter)
        };
        let batches = stream::iter([open()]).try_flatten().map_err(Into::into);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
