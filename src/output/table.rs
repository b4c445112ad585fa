//! Rows on a terminal.

use std::io::{self, Write};

use anyhow::Result;
use arrow::array::ArrayRef;
use comfy_table::{CellAlignment, ContentLineStyle, LineStyle, Table, TableStyle};
use shukei_formats::write::{Heading, RowSink, cell_texts, labelled_total};
use shukei_model::count;

use super::printable;

/// A terminal shows this many rows of a result. A pipe or a file takes them all.
const TERMINAL_ROWS: usize = 1000;

pub fn show_table(
    headings: &[Heading],
    fill: impl FnOnce(&mut dyn RowSink) -> Result<u64>,
) -> Result<u64> {
    let mut shown = Shown(table(headings.iter().map(|heading| heading.name.as_str())));
    let rows = fill(&mut shown)?;
    for (column, heading) in shown.0.column_iter_mut().zip(headings) {
        if heading.data_type.is_numeric() {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(io::stdout(), "{}", shown.0.trim_fmt())?;
    if rows > TERMINAL_ROWS as u64 {
        eprintln!(
            "These are the first {TERMINAL_ROWS} of {}. Use `-o FILE` or a pipe for all of them.",
            count(rows, "row")
        );
    }
    Ok(rows)
}

pub(super) fn table<'a>(headings: impl Iterator<Item = &'a str>) -> Table {
    let mut table = Table::new();
    let rule = LineStyle::new('─', '─', '─', '─');
    let gaps = ContentLineStyle::new(' ', ' ', ' ');
    let style = TableStyle::new().header_lines(gaps).header_separator(rule).content_lines(gaps);
    table.load_style(style).set_header(headings.map(printable));
    table
}

struct Shown(Table);

impl RowSink for Shown {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        let room = TERMINAL_ROWS.saturating_sub(self.0.row_count());
        let first: Vec<_> =
            columns.iter().map(|column| column.slice(0, room.min(column.len()))).collect();
        self.0
            .add_rows(cell_texts(&first)?.iter().map(|row| row.iter().map(|cell| printable(cell))));
        Ok(())
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        self.0.add_rows(cell_texts(&labelled_total(columns, labelled))?);
        Ok(())
    }
}
