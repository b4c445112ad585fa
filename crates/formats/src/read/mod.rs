//! Files, as people save them, to the rows of a table.
//!
//! Delimited text, workbooks and JSON Lines all become grids of text cells, so a value is read by
//! one parser whatever its file. What a cell alone cannot tell (is `1.234` a thousand? is this row
//! a total?) is settled by a second pass, which only files that raise the question pay for.

mod asides;
mod convert;
mod delimited;
mod events;
mod expansion;
mod grid;
mod header;
mod input;
mod jsonl;
mod number;
mod parquet;
mod pivot;
mod plain_lines;
mod profile;
mod sheet;
mod spelling;
mod tabular;
mod time;
mod title;
mod workbook;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use arrow::array::RecordBatch;
pub use events::events;
pub use input::Input;
pub use number::plain_decimal;
pub use profile::{ColumnProfile, FileProfile, profile};
use shukei_model::{Days, Table, Zone};

/// How to read a file.
#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    pub table: &'a Table,
    /// Of timestamps that name no zone.
    pub zone: &'a Zone,
    /// Values for columns that the file lacks.
    pub set: &'a BTreeMap<String, String>,
    pub max_bad_rows: usize,
    /// Text is then split on one thread and converted on another.
    pub has_spare_core: bool,
}

/// Rows in the table's schema, and the line on which each began.
pub struct Rows {
    pub batch: RecordBatch,
    pub lines: Vec<u64>,
}

/// What reading did besides producing rows.
#[derive(Debug, Default)]
pub struct ReadSummary {
    pub rows: u64,
    /// The export's own totals and footnotes.
    pub total_rows: u64,
    /// Values that had more places than their column.
    pub rounded: u64,
    /// Headers that match no column.
    pub left_out: BTreeSet<String>,
    pub bad_rows: Vec<BadRow>,
    /// The period that the title names, under `period: title`.
    pub period: Option<Days>,
}

#[derive(Debug, Clone, serde::Serialize)]
pub struct BadRow {
    pub line: u64,
    pub problem: String,
    pub cells: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub struct ReadError {
    pub file: String,
    pub problem: Problem,
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if matches!(self.problem, Problem::Line { .. }) { ", " } else { ": " };
        write!(f, "{}{separator}{}", self.file, self.problem)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("line {line}: {why}")]
    Line { line: u64, why: String },
    #[error("{0}")]
    File(String),
    /// Its writer may yet finish it.
    #[error("{0}")]
    Unfinished(String),
    #[error("{0}")]
    Io(#[from] std::io::Error),
}

impl Problem {
    fn line(line: u64, why: impl Into<String>) -> Self {
        Self::Line { line, why: why.into() }
    }

    fn file(why: impl fmt::Display) -> Self {
        Self::File(why.to_string())
    }
}

/// Whether a reader's caller wants more.
type Flow = std::ops::ControlFlow<()>;

/// Hands the file's rows to `each` in order, until it has had them all or says to stop.
pub fn read(
    input: &Input,
    options: ReadOptions,
    each: &mut dyn FnMut(Rows) -> Flow,
) -> Result<ReadSummary, ReadError> {
    let summary = input.kind().and_then(|kind| match kind {
        input::Kind::Parquet => parquet::read(input, options, each),
        kind => tabular::read(input, kind, options, each),
    });
    // A file that changed explains any other error, so it is reported first.
    input.check_unchanged().and(summary).map_err(|problem| input.error(problem))
}
