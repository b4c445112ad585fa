//! CSV and its relatives, as grids.

use std::io::{BufRead, BufReader, Read};

use csv_core::ReadRecordResult;
use shukei_model::limits::{ROW_BYTES, ROW_CELLS};

use super::grid::{Grid, RowSpan};
use super::plain_lines::{self, LineCount};
use super::{Flow, Problem};

pub(super) fn scan(
    text: impl Read,
    delimiter: u8,
    decoded: bool,
    each: &mut dyn FnMut(Grid) -> Flow,
) -> Result<(), Problem> {
    // With a final line end, a record that is still open at the end can only be inside quotes.
    let mut input = BufReader::with_capacity(1 << 17, text.chain(&b"\n"[..]));
    let mut splitter = Splitter::new(delimiter, decoded);
    loop {
        let available = input.fill_buf()?;
        if available.is_empty() {
            break;
        }
        let used = splitter.split(available)?;
        input.consume(used);
        if splitter.is_full() && each(splitter.take()?).is_break() {
            return Ok(());
        }
    }
    let unclosed = splitter.open_record;
    let _ = each(splitter.take()?);
    unclosed.map_or(Ok(()), |line| Err(unclosed_quote(line)))
}

fn unclosed_quote(line: u64) -> Problem {
    Problem::line(line, "a quote opens here and never closes; is the file cut short?")
}

struct Splitter {
    parser: csv_core::Reader,
    delimiter: u8,
    /// The text came from another encoding than UTF-8.
    decoded: bool,
    bytes: Vec<u8>,
    written: usize,
    /// Where the fields of the record being read end.
    ends: Vec<usize>,
    ended: usize,
    grid: Grid,
    count: LineCount,
    /// The line on which the record being read began.
    open_record: Option<u64>,
}

impl Splitter {
    fn new(delimiter: u8, decoded: bool) -> Self {
        Self {
            decoded,
            delimiter,
            parser: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: vec![0; 1 << 16],
            written: 0,
            ends: vec![0; ROW_CELLS + 1],
            ended: 0,
            grid: Grid::default(),
            count: LineCount { line: 1, after_carriage_return: false },
            open_record: None,
        }
    }

    fn is_full(&self) -> bool {
        self.open_record.is_none() && Grid::is_full(self.grid.rows.len(), self.written)
    }

    /// Reads records until the grid is full or `input` is used up, and says how much it used.
    fn split(&mut self, input: &[u8]) -> Result<usize, Problem> {
        let mut used = 0;
        while used < input.len() && !self.is_full() {
            // The parser counts only line feeds, so line ends between records are counted here.
            if self.open_record.is_none() && matches!(input[used], b'\r' | b'\n') {
                self.count.pass(input[used]);
                used += 1;
                continue;
            }
            let line = *self.open_record.get_or_insert(self.count.line);
            let counted = self.parser.line();
            let (result, read, written, ended) = self.parser.read_record(
                &input[used..],
                &mut self.bytes[self.written..],
                &mut self.ends[self.ended..],
            );
            used += read;
            self.written += written;
            self.ended += ended;
            self.count.line += self.parser.line() - counted;
            match result {
                ReadRecordResult::Record if self.ended <= ROW_CELLS => {
                    self.end_record(line, input[used - 1] == b'\r');
                    used += self.split_plain_lines(&input[used..]);
                }
                ReadRecordResult::OutputFull if self.written > ROW_BYTES => {
                    let why =
                        format!("the row is over {} MiB; is a quote left open?", ROW_BYTES >> 20);
                    return Err(Problem::line(line, why));
                }
                ReadRecordResult::OutputFull => self.bytes.resize(self.bytes.len() * 2, 0),
                ReadRecordResult::OutputEndsFull | ReadRecordResult::Record => {
                    return Err(Problem::line(line, format!("the row has over {ROW_CELLS} cells")));
                }
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
        Ok(used)
    }

    fn split_plain_lines(&mut self, input: &[u8]) -> usize {
        let (start, grid) = (self.written, &mut self.grid);
        let used = plain_lines::split(input, self.delimiter, start, grid, &mut self.count);
        self.written += used;
        self.bytes.resize(self.bytes.len().max(self.written), 0);
        self.bytes[start..self.written].copy_from_slice(&input[..used]);
        used
    }

    fn end_record(&mut self, line: u64, at_carriage_return: bool) {
        let (first_cell, ends) = (self.grid.cells.len(), &self.ends[..self.ended]);
        let offset = self.written - ends.last().unwrap_or(&0);
        let cells = std::iter::once(&0).chain(ends).zip(ends);
        self.grid.cells.extend(cells.map(|(a, b)| ((offset + a) as u32, (offset + b) as u32)));
        self.grid.rows.push(RowSpan {
            line,
            first_cell: first_cell as u32,
            cells: self.ended as u32,
        });
        // The parser has counted a line feed.
        self.count.after_carriage_return = false;
        if at_carriage_return {
            self.count.pass(b'\r');
        }
        self.ended = 0;
        self.open_record = None;
    }

    fn take(&mut self) -> Result<Grid, Problem> {
        let mut grid = std::mem::take(&mut self.grid);
        self.grid.cells.reserve(grid.cells.len());
        self.grid.rows.reserve(grid.rows.len());
        self.written = 0;
        let bytes = &self.bytes[..grid.cells.last().map_or(0, |cell| cell.1 as usize)];
        let text = simdutf8::compat::from_utf8(bytes).map_err(|error| error.valid_up_to());
        // The decoder of another encoding leaves U+FFFD for what it cannot read.
        let text = text.and_then(|text| {
            let unread = memchr::memmem::find(bytes, "\u{fffd}".as_bytes());
            unread.filter(|_| self.decoded).or(memchr::memchr(0, bytes)).map_or(Ok(text), Err)
        });
        match text {
            Ok(text) => grid.text.push_str(text),
            Err(offset) => {
                let starts_before =
                    |row: &&RowSpan| grid.cells[row.first_cell as usize].0 as usize <= offset;
                let row = grid.rows.iter().rfind(starts_before);
                return Err(wrong_encoding(row.map_or(self.count.line, |row| row.line)));
            }
        }
        Ok(grid)
    }
}

pub(super) fn wrong_encoding(line: u64) -> Problem {
    let why = "the text is not in the expected encoding; name the right one, as in \
               `file: {encoding: shift_jis}` (or windows-1252, utf-16le)";
    Problem::line(line, why)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Each row's line and cells, and the line of a quote that is left open.
    fn split(text: &[u8], at_once: usize) -> (Vec<(u64, Vec<String>)>, Option<u64>) {
        let mut splitter = Splitter::new(b',', false);
        for piece in text.chunks(at_once) {
            assert_eq!(splitter.split(piece).unwrap(), piece.len());
        }
        let (unclosed, grid) = (splitter.open_record, splitter.take().unwrap());
        let rows = grid.iter().map(|row| (row.line(), row.texts().map(str::to_owned).collect()));
        (rows.collect(), unclosed)
    }

    #[test]
    fn lines_are_split_alike_in_bulk_and_by_the_parser_alone() {
        let usual = ["a", "12", "é", ",", ",", ",\"b,c\",", ",\"\",", "\n", "\r\n", "\n\"d\"\r"];
        for seed in 0..2000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut piece = || match rng.random_ratio(1, 40) {
                true => *["\"", "\"\"", "\r"].choose(&mut rng).unwrap(),
                false => *usual.choose(&mut rng).unwrap(),
            };
            let text: String = (0..200).map(|_| piece()).chain(["\n"]).collect();
            assert_eq!(split(text.as_bytes(), 300), split(text.as_bytes(), 1), "{text:?}");
        }
    }
}
