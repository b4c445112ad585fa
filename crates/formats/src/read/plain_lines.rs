//! Splits ordinary lines of CSV 64 bytes at a time, where a parser looks at
//! each byte. It stops at the first line that needs the parser, and a test holds the two alike.

use shukei_model::limits::ROW_CELLS;
use wide::u8x16;

use super::grid::{Grid, RowSpan};

/// Numbers lines, whichever of CR, LF and CRLF ends them.
pub(super) struct LineCount {
    pub line: u64,
    pub after_carriage_return: bool,
}

impl LineCount {
    pub fn pass(&mut self, line_end: u8) {
        self.line += u64::from(line_end == b'\r' || !self.after_carriage_return);
        self.after_carriage_return = line_end == b'\r';
    }
}

/// How far the cell being read has come with its quotes.
#[derive(Clone, Copy, PartialEq)]
enum Quotes {
    Absent,
    Open,
    Closed,
}

/// A bit for each byte that may end a cell or be a quote.
#[inline]
fn marks(block: &[u8; 64], delimiter: u8) -> u64 {
    block.as_chunks().0.iter().rev().fold(0, |marks, &bytes| {
        let is = |byte| u8x16::from_array(bytes).simd_eq(u8x16::splat(byte));
        marks << 16 | u64::from((is(delimiter) | is(b'\n') | is(b'\r') | is(b'"')).to_bitmask())
    })
}

/// Adds lines to `grid` while their quotes, if any, only enclose cells that hold no quote or line
/// end. Says how many bytes they are, which the caller puts at `offset` in the grid's text.
pub(super) fn split(
    input: &[u8],
    delimiter: u8,
    offset: usize,
    grid: &mut Grid,
    count: &mut LineCount,
) -> usize {
    let (mut line_start, mut cell_start, mut quotes) = (0, 0, Quotes::Absent);
    let mut first_cell = grid.cells.len();
    'lines: for (number, block) in input.as_chunks().0.iter().enumerate() {
        let mut marks = marks(block, delimiter);
        while marks != 0 {
            let at = number * 64 + marks.trailing_zeros() as usize;
            marks &= marks - 1;
            let (byte, mut cell) = (input[at], (offset + cell_start, offset + at));
            if byte == b'"' || quotes != Quotes::Absent {
                match (quotes, byte) {
                    (Quotes::Absent, _) if at == cell_start => quotes = Quotes::Open,
                    (Quotes::Open, b'"') => quotes = Quotes::Closed,
                    (Quotes::Open, _) if byte == delimiter => {}
                    (Quotes::Closed, _) if byte != b'"' && input[at - 1] == b'"' => {
                        (quotes, cell) = (Quotes::Absent, (cell.0 + 1, cell.1 - 1))
                    }
                    _ => break 'lines,
                }
                if quotes != Quotes::Absent {
                    continue;
                }
            }
            cell_start = at + 1;
            if byte == delimiter || at > line_start {
                grid.cells.push((cell.0 as u32, cell.1 as u32));
            }
            if byte == delimiter {
                continue;
            }
            let cells = grid.cells.len() - first_cell;
            if cells > ROW_CELLS {
                break 'lines;
            } else if cells > 0 {
                let (first_cell, cells) = (first_cell as u32, cells as u32);
                grid.rows.push(RowSpan { line: count.line, first_cell, cells });
                count.after_carriage_return = false;
            }
            count.pass(byte);
            (line_start, first_cell) = (at + 1, grid.cells.len());
        }
    }
    grid.cells.truncate(first_cell);
    line_start
}
