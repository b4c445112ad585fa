//! Events: JSON Lines in which each line stands or falls by itself.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use shukei_model::Table;

use super::convert::Converter;
use super::grid::Grid;
use super::header::Header;
use super::spelling::Spelling;
use super::{BadRow, Flow, Problem, ReadOptions, jsonl};
use crate::table_schema;

/// The good events in `table`'s schema, and the bad ones, each with its line as its only cell.
/// A member that an event lacks is null.
pub fn events(text: &str, table: &Table) -> Result<(RecordBatch, Vec<BadRow>), Problem> {
    let options = ReadOptions {
        table,
        zone: &table.zone,
        set: &BTreeMap::new(),
        max_bad_rows: usize::MAX,
        has_spare_core: false,
    };
    let mut converter = Converter::new(options, Spelling::default());
    (converter.literal_text, converter.rows_stand_alone) = (true, true);
    let mut convert = |grid: Grid, keys: &[String]| {
        for (line, why, _) in &grid.broken {
            converter.reject(*line, why.clone(), Vec::new())?;
        }
        let header = Header::new(keys.iter().map(String::as_str));
        let columns = table.columns.iter().enumerate().map(|(index, (name, column))| {
            let position = header.position(name, column).unwrap_or(usize::MAX);
            converter.column(index, grid.rows.iter().map(|&row| grid.row(row).cell(position)))
        });
        let (columns, lines) = (columns.collect(), grid.rows.iter().map(|row| row.line).collect());
        converter.rows(columns, lines, |_| Vec::new()).map(|rows| rows.batch)
    };
    let mut batches = Vec::new();
    jsonl::scan(text.trim_start_matches('\u{feff}').as_bytes(), false, &mut |grid, keys| {
        batches.push(convert(grid, keys));
        Flow::Continue(())
    })?;
    let batches = batches.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut bad = converter.summary.bad_rows;
    bad.sort_by_key(|row| row.line);
    let mut lines =
        (1..).zip(text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')));
    for row in &mut bad {
        row.cells
            .extend(lines.find(|(line, _)| *line == row.line).map(|(_, text)| text.to_owned()));
    }
    Ok((concat_batches(&table_schema(table), &batches).map_err(Problem::file)?, bad))
}
