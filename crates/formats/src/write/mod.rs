//! Rows to files, streamed in bounded memory.

mod cells;
mod columnar;
mod encode;
mod text;
mod xlsx;

use std::io::{self, Write};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
pub use cells::cell_texts;
use shukei_model::{Compression, Encoding, FileFormat, ReportRequest, word};

/// A column of the output.
#[derive(Debug, Clone)]
pub struct Heading {
    pub name: String,
    pub data_type: DataType,
    /// Its whole numbers name things, as ids do, rather than count them.
    pub is_dimension: bool,
}

impl Heading {
    pub fn all_of(schema: &arrow::datatypes::Schema) -> Vec<Self> {
        let heading = |field: &arrow::datatypes::FieldRef| Self {
            name: field.name().clone(),
            data_type: field.data_type().clone(),
            is_dimension: false,
        };
        schema.fields().iter().map(heading).collect()
    }
}

/// Where a table's rows go.
pub trait RowSink {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()>;

    /// One last row, whose cell in the column `labelled` reads [`TOTAL`].
    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()>;
}

pub const TOTAL: &str = "Total";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WriteOptions {
    pub format: FileFormat,
    pub encoding: Encoding,
    pub compression: Option<Compression>,
    pub escape_formulas: bool,
    pub has_header: bool,
    /// As the LY Ads API writes: `--` in a total row's empty cells, and XML with attributes.
    pub is_ly_style: bool,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self::of(&ReportRequest::default())
    }
}

impl WriteOptions {
    pub fn of(request: &ReportRequest) -> Self {
        Self {
            format: request.format.unwrap_or_default(),
            encoding: request.encoding.unwrap_or_default(),
            compression: request.compression,
            escape_formulas: request.escape_formulas.unwrap_or(true),
            has_header: request.header.unwrap_or(true),
            is_ly_style: false,
        }
    }

    /// Such as `csv` or `csv.gz`.
    pub fn extension(self) -> String {
        match self.compression {
            None => word(&self.format),
            Some(Compression::Gzip) => word(&self.format) + ".gz",
            Some(Compression::Zip) => word(&self.format) + ".zip",
        }
    }

    pub fn media_type(self) -> String {
        let text = |kind: &str| format!("{kind}; charset={}", encode::charset(self.encoding));
        match (self.compression, self.format) {
            (Some(Compression::Gzip), _) => "application/gzip",
            (Some(Compression::Zip), _) => "application/zip",
            (None, FileFormat::Csv) => return text("text/csv"),
            (None, FileFormat::Tsv) => return text("text/tab-separated-values"),
            (None, FileFormat::Xml) => return text("application/xml"),
            (None, FileFormat::Json) => "application/json",
            (None, FileFormat::Jsonl) => "application/jsonl",
            (None, FileFormat::Parquet) => "application/vnd.apache.parquet",
            (None, FileFormat::Arrow) => "application/vnd.apache.arrow.file",
            (None, FileFormat::Xlsx) => {
                "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
            }
        }
        .to_owned()
    }
}

/// What the format's writer must do once its rows are in.
trait Format: RowSink {
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// Writes one file. It is whole only once [`FileWriter::finish`] has returned.
pub struct FileWriter<'a>(Box<dyn Format + Send + 'a>);

impl<'a> FileWriter<'a> {
    /// `total_label` is the column that a total row will label, which typed formats hold as text.
    pub fn new(
        out: &'a mut (dyn Write + Send),
        headings: &[Heading],
        total_label: Option<usize>,
        options: WriteOptions,
    ) -> io::Result<Self> {
        let out = encode::Output::new(out, options)?;
        Ok(Self(match options.format {
            FileFormat::Xlsx => Box::new(xlsx::Workbook::new(out, headings, xlsx::ROWS_PER_SHEET)),
            FileFormat::Parquet | FileFormat::Arrow => {
                Box::new(columnar::Columnar::new(out, headings, total_label, options.format)?)
            }
            _ => Box::new(text::Text::new(out, headings, options)),
        }))
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.finish()
    }
}

impl RowSink for FileWriter<'_> {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        self.0.rows(columns)
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        self.0.total(columns, labelled)
    }
}

/// The total row with its label as a text column.
pub fn labelled_total(columns: &[ArrayRef], labelled: usize) -> Vec<ArrayRef> {
    let mut columns = columns.to_vec();
    columns[labelled] = std::sync::Arc::new(arrow::array::StringViewArray::from(vec![TOTAL]));
    columns
}
