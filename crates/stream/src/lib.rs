//! Streams, with the semantics of the Apache Beam model.
//!
//! A [`Plan`] is a compiled stream and those that it reads. A [`Flow`] is a plan with its state:
//! it is given events, a watermark and a clock, and gives panes. It does no I/O and has no clock
//! of its own, so files, scripts and live events all run the same way. Times are microseconds.

mod accumulator;
mod bytes;
mod cell;
mod duplicates;
mod files;
mod flink;
mod flow;
mod formula;
mod grouping;
mod panes;
mod plan;
mod prepare;
mod route;
mod script;
mod sessions;
mod sliding;
mod watermarks;

use std::io::Write;

use arrow::array::RecordBatch;
pub use duplicates::SeenKeys;
pub use files::Files;
pub use flink::Flink;
pub use flow::{Changes, Flow, event_times};
pub use plan::Plan;
pub use route::Route;
pub use script::Script;
use shukei_formats::write::{FileWriter, Heading, RowSink, WriteOptions};
use shukei_model::FileFormat;
pub use watermarks::Watermarks;

/// The watermark that closes every window.
pub const END_OF_TIME: i64 = i64::MAX;

pub type Result<T, E = StreamError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StreamError(pub String);

macro_rules! causes {
    ($($type:ty),*) => {$(
        impl From<$type> for StreamError {
            fn from(error: $type) -> Self {
                Self(error.to_string())
            }
        }
    )*};
}
causes!(
    arrow::error::ArrowError,
    postcard::DeserializerError<postcard::UnexpectedEnd, !>,
    postcard::SerializerError<!, !>,
    shukei_formats::read::ReadError,
    shukei_model::Invalid,
    std::io::Error
);

impl From<datafusion::error::DataFusionError> for StreamError {
    fn from(error: datafusion::error::DataFusionError) -> Self {
        Self(error.find_root().message().into_owned())
    }
}

/// What can happen to a stream.
pub enum Arrival {
    /// In the table's schema.
    Events {
        table: String,
        rows: RecordBatch,
    },
    /// No event before this time is expected any more.
    Watermark(i64),
    Clock(i64),
}

pub trait Source {
    /// `None` when there is no more. Windows close only as it gives watermarks.
    fn next(&mut self) -> Result<Option<Arrival>>;

    /// All its events are there from the start, so nobody needs early panes.
    fn is_complete(&self) -> bool {
        false
    }
}

pub trait Sink {
    fn write(&mut self, panes: &RecordBatch) -> Result<()>;
}

/// Writes a JSON line for each pane.
pub struct JsonLines<W>(pub W);

impl<W: Write + Send> Sink for JsonLines<W> {
    fn write(&mut self, panes: &RecordBatch) -> Result<()> {
        let fields = panes.schema_ref().fields().iter();
        let headings: Vec<_> = fields
            .map(|field| Heading {
                name: field.name().clone(),
                data_type: field.data_type().clone(),
                is_dimension: false,
            })
            .collect();
        let options = WriteOptions { format: FileFormat::Jsonl, ..Default::default() };
        let mut lines = FileWriter::new(&mut self.0, &headings, None, options)?;
        lines.rows(panes.columns())?;
        Ok(lines.finish()?)
    }
}

fn micros(length: std::time::Duration) -> i64 {
    length.as_micros() as i64
}
