//! Reads Parquet. A column of another type than the table's goes through the text parsers, so
//! that it is rounded, checked and reported like any other value.

use std::fs::File;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, max};
use arrow::datatypes::{DataType, TimeUnit, UInt64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::convert::Converter;
use super::grid::{BLOCK_ROWS, Cell};
use super::header::{Header, Layout, Origin};
use super::spelling::Spelling;
use super::{Flow, Input, Problem, ReadOptions, ReadSummary, Rows};
use crate::arrow_type;

pub(super) fn open(input: &Input) -> Result<ParquetRecordBatchReaderBuilder<File>, Problem> {
    ParquetRecordBatchReaderBuilder::try_new(input.seekable()?).map_err(damaged)
}

fn damaged(error: impl std::fmt::Display) -> Problem {
    Problem::file(format!("the Parquet data is cut short or damaged ({error})"))
}

pub(super) fn read(
    input: &Input,
    options: ReadOptions,
    each: &mut dyn FnMut(Rows) -> Flow,
) -> Result<ReadSummary, Problem> {
    let file = open(input)?;
    let header = Header::new(file.schema().fields().iter().map(|field| field.name().as_str()));
    let layout = Layout::by_name(&header, options);
    layout.check(&header, options)?;
    let mut wanted: Vec<usize> = layout.cells().map(|(_, position)| position).collect();
    wanted.sort_unstable();
    wanted.dedup();
    let projection = ProjectionMask::roots(file.parquet_schema(), wanted.iter().copied());

    let mut converter = Converter::new(options, Spelling::default());
    converter.literal_text = true;
    converter.summary.left_out = layout.left_out(&header);
    let mut next_row = 1;
    for batch in
        file.with_projection(projection).with_batch_size(BLOCK_ROWS).build().map_err(damaged)?
    {
        let batch = batch.map_err(damaged)?;
        let mut columns = Vec::new();
        for (index, origin) in layout.0.iter().enumerate() {
            columns.push(match origin {
                Origin::Cell(position) => {
                    let stored = batch.column(wanted.partition_point(|at| at < position));
                    column(&mut converter, index, stored)?
                }
                _ => converter.constant(index, origin, batch.num_rows())?,
            });
        }
        let lines = (next_row..).take(batch.num_rows()).collect();
        next_row += batch.num_rows() as u64;
        if each(converter.rows(columns, lines, |row| cells(&batch, row))?).is_break() {
            break;
        }
    }
    Ok(converter.summary)
}

fn column(converter: &mut Converter, index: usize, stored: &ArrayRef) -> Result<ArrayRef, Problem> {
    use DataType::{Decimal128, Int64, Timestamp, UInt64, Utf8View};
    let wanted = arrow_type(converter.options.table.columns[index].kind);
    let widens = match (stored.data_type(), &wanted) {
        (UInt64, Int64) => max(stored.as_primitive::<UInt64Type>()) <= Some(i64::MAX as u64),
        (from, Int64) => from.is_integer(),
        (Timestamp(unit, Some(_)), Timestamp(..)) => *unit != TimeUnit::Second,
        (Decimal128(digits, places), Decimal128(room, wanted)) => {
            places == wanted && digits <= room
        }
        // Floats are parsed so that NaN is null.
        (from, to) => from == to && !to.is_floating() && *to != Utf8View,
    };
    if widens {
        return cast(stored, &wanted).map_err(damaged);
    }
    let typed = stored.data_type().is_numeric();
    let texts = cast(stored, &Utf8View).map_err(damaged)?;
    // An empty text is to become null.
    if wanted == Utf8View && texts.as_string_view().iter().all(|text| text != Some("")) {
        return Ok(texts);
    }
    let cells =
        texts.as_string_view().iter().map(|text| Cell { text: text.unwrap_or_default(), typed });
    Ok(converter.column(index, cells))
}

fn cells(batch: &RecordBatch, row: usize) -> Vec<String> {
    let options = FormatOptions::default();
    let formatters =
        batch.columns().iter().flat_map(|column| ArrayFormatter::try_new(column, &options));
    formatters.map(|formatter| formatter.value(row).to_string()).collect()
}
