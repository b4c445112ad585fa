//! A block of rows as text cells, in one allocation.

/// Sized so that a block stays in the processor's cache while its columns are converted.
pub(super) const BLOCK_ROWS: usize = 4096;
const BYTES: usize = 1 << 18;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Cell<'a> {
    pub text: &'a str,
    /// The file held a number here, so its spelling is Shukei's own and never ambiguous.
    pub typed: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct RowSpan {
    pub line: u64,
    pub first_cell: u32,
    pub cells: u32,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Grid {
    pub text: String,
    /// Where each starts and ends in the text.
    pub cells: Vec<(u32, u32)>,
    /// Empty if no cell is typed.
    pub typed: Vec<bool>,
    pub rows: Vec<RowSpan>,
    /// Lines that could not be split into cells, why, and their text.
    pub broken: Vec<(u64, String, String)>,
}

impl Grid {
    pub fn is_full(rows: usize, bytes: usize) -> bool {
        rows >= BLOCK_ROWS || bytes >= BYTES
    }

    pub fn push_row<'a>(&mut self, line: u64, cells: impl IntoIterator<Item = Cell<'a>>) {
        let first_cell = self.typed.len() as u32;
        for cell in cells {
            let start = self.text.len() as u32;
            self.text.push_str(cell.text);
            self.cells.push((start, self.text.len() as u32));
            self.typed.push(cell.typed);
        }
        self.rows.push(RowSpan { line, first_cell, cells: self.typed.len() as u32 - first_cell });
    }

    pub fn row(&self, span: RowSpan) -> Row<'_> {
        Row { grid: self, span }
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|&span| self.row(span))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    grid: &'a Grid,
    span: RowSpan,
}

impl<'a> Row<'a> {
    pub fn line(self) -> u64 {
        self.span.line
    }

    pub fn width(self) -> usize {
        self.span.cells as usize
    }

    /// Past the end of the row, cells are empty.
    #[inline(always)]
    pub fn cell(self, position: usize) -> Cell<'a> {
        if position >= self.width() {
            return Cell { text: "", typed: false };
        }
        let index = self.span.first_cell as usize + position;
        let (start, end) = self.grid.cells[index];
        Cell {
            text: self.grid.text.get(start as usize..end as usize).unwrap_or("\u{fffd}"),
            typed: self.grid.typed.get(index).is_some_and(|&typed| typed),
        }
    }

    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        (0..self.width()).map(move |position| self.cell(position).text)
    }

    pub fn filled(self) -> usize {
        self.texts().filter(|text| !text.trim().is_empty()).count()
    }

    pub fn is_blank(self) -> bool {
        !self.cell(0).text.as_bytes().first().is_some_and(u8::is_ascii_graphic)
            && self.texts().all(|text| text.trim_start().is_empty())
    }
}

/// What exports write where they have no value, in a column of any type.
pub(super) fn is_absent(text: &str) -> bool {
    matches!(text, "" | " --" | "--" | "null" | "NULL")
}

/// The same in a column of numbers, dates or truth values, where fewer words could be data.
pub(super) fn is_absent_value(text: &str) -> bool {
    let text = text.trim();
    is_absent(text)
        || ["-", "–", "—", "\\N", "null", "none", "n/a", "na", "#n/a", "#div/0!", "nan", "nat"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text))
}
