//! Parquet and Arrow files, which keep each column's type.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::writer::FileWriter;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use shukei_model::FileFormat;

use super::encode::Output;
use super::{Format, Heading, RowSink, labelled_total};

pub(super) struct Columnar<'a> {
    schema: SchemaRef,
    writer: Writer<'a>,
}

enum Writer<'a> {
    Parquet(Box<ArrowWriter<Output<'a>>>),
    Arrow(Box<FileWriter<Output<'a>>>),
}

impl<'a> Columnar<'a> {
    pub fn new(
        out: Output<'a>,
        headings: &[Heading],
        total_label: Option<usize>,
        format: FileFormat,
    ) -> io::Result<Self> {
        let fields = headings.iter().enumerate().map(|(position, heading)| {
            // Plain strings, since older readers know no views.
            let is_text = heading.data_type == DataType::Utf8View || total_label == Some(position);
            Field::new(
                &heading.name,
                if is_text { DataType::Utf8 } else { heading.data_type.clone() },
                true,
            )
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let writer = if format == FileFormat::Parquet {
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_max_row_group_row_count(Some(1 << 18))
                .build();
            Writer::Parquet(Box::new(ArrowWriter::try_new(out, schema.clone(), Some(properties))?))
        } else {
            Writer::Arrow(Box::new(FileWriter::try_new(out, &schema).map_err(io::Error::other)?))
        };
        Ok(Self { schema, writer })
    }
}

impl RowSink for Columnar<'_> {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        let typed = columns
            .iter()
            .zip(self.schema.fields())
            .map(|(column, field)| cast(column, field.data_type()));
        let batch = (typed.collect::<Result<_, _>>())
            .and_then(|columns| RecordBatch::try_new(self.schema.clone(), columns))
            .map_err(io::Error::other)?;
        match &mut self.writer {
            Writer::Parquet(writer) => Ok(writer.write(&batch)?),
            Writer::Arrow(writer) => writer.write(&batch).map_err(io::Error::other),
        }
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        self.rows(&labelled_total(columns, labelled))
    }
}

impl Format for Columnar<'_> {
    fn finish(self: Box<Self>) -> io::Result<()> {
        match self.writer {
            Writer::Parquet(writer) => writer.into_inner()?.finish(),
            Writer::Arrow(writer) => writer.into_inner().map_err(io::Error::other)?.finish(),
        }
    }
}
