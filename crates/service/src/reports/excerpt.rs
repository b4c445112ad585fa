//! Keeps a report's first rows as they go by, for the body of its mail.

use std::io;

use arrow::array::ArrayRef;
use shukei_deliver::Preview;
use shukei_formats::write::{Heading, RowSink, cell_texts, labelled_total};

const ROWS: usize = 10;
const COLUMNS: usize = 12;
const CELL_CHARACTERS: usize = 60;

pub(super) struct Excerpting<'a> {
    sink: &'a mut dyn RowSink,
    pub preview: Preview,
}

impl<'a> Excerpting<'a> {
    pub fn new(sink: &'a mut dyn RowSink, headings: &[Heading]) -> Self {
        let shown = headings.iter().take(COLUMNS);
        let (headings, figures) =
            shown.map(|heading| (heading.name.clone(), heading.data_type.is_numeric())).unzip();
        Self { sink, preview: Preview { headings, figures, ..Default::default() } }
    }
}

fn texts(columns: &[ArrayRef], rows: usize) -> io::Result<Vec<Vec<String>>> {
    let first: Vec<_> = columns
        .iter()
        .take(COLUMNS)
        .map(|column| column.slice(0, rows.min(column.len())))
        .collect();
    let mut rows = cell_texts(&first)?;
    for cell in rows.iter_mut().flatten() {
        if let Some((cut, _)) = cell.char_indices().nth(CELL_CHARACTERS) {
            cell.replace_range(cut.., "…");
        }
        if cell.contains(char::is_control) {
            *cell = cell.replace(char::is_control, " ");
        }
    }
    Ok(rows)
}

impl RowSink for Excerpting<'_> {
    fn rows(&mut self, columns: &[ArrayRef]) -> io::Result<()> {
        if self.preview.rows.len() < ROWS {
            self.preview.rows.extend(texts(columns, ROWS - self.preview.rows.len())?);
        }
        self.sink.rows(columns)
    }

    fn total(&mut self, columns: &[ArrayRef], labelled: usize) -> io::Result<()> {
        self.preview.total = texts(&labelled_total(columns, labelled), 1)?.pop();
        self.sink.total(columns, labelled)
    }
}
