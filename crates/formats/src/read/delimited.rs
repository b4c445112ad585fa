//! CSV and its relatives, as grids.

use std::io::{BufRead, BufReader, Read};

use csv_core::ReadRecordResult;
use shukei_model::limits::{ROW_BYTES, ROW_CELLS};

use super::grid::{Grid, RowSpan};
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
    /// The text came from another encoding than UTF-8.
    decoded: bool,
    bytes: Vec<u8>,
    written: usize,
    /// Where the fields of the record being read end.
    ends: Vec<usize>,
    ended: usize,
    grid: Grid,
    line: u64,
    after_carriage_return: bool,
    /// The line on which the record being read began.
    open_record: Option<u64>,
}

impl Splitter {
    fn new(delimiter: u8, decoded: bool) -> Self {
        Self {
            decoded,
            parser: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: vec![0; 1 << 16],
            written: 0,
            ends: vec![0; ROW_CELLS + 1],
            ended: 0,
            grid: Grid::default(),
            line: 1,
            after_carriage_return: false,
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
                self.line += u64::from(input[used] == b'\r' || !self.after_carriage_return);
                self.after_carriage_return = input[used] == b'\r';
                used += 1;
                continue;
            }
            let line = *self.open_record.get_or_insert(self.line);
            let counted = self.parser.line();
            let (result, read, written, ended) = self.parser.read_record(
                &input[used..],
                &mut self.bytes[self.written..],
                &mut self.ends[self.ended..],
            );
            used += read;
            self.written += written;
            self.ended += ended;
            self.line += self.parser.line() - counted;
            match result {
                ReadRecordResult::Record if self.ended <= ROW_CELLS => {
                    self.end_record(line, input[used - 1] == b'\r')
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

    fn end_record(&mut self, line: u64, at_carriage_return: bool) {
        let first_cell = self.grid.bounds.len() - 1;
        let start = self.grid.bounds[first_cell];
        self.grid.bounds.extend(self.ends[..self.ended].iter().map(|&end| start + end as u32));
        self.grid.rows.push(RowSpan {
            line,
            first_cell: first_cell as u32,
            cells: self.ended as u32,
        });
        self.line += u64::from(at_carriage_return);
        self.after_carriage_return = at_carriage_return;
        self.ended = 0;
        self.open_record = None;
    }

    fn take(&mut self) -> Result<Grid, Problem> {
        let mut grid = std::mem::take(&mut self.grid);
        self.grid.bounds.reserve(grid.bounds.len());
        self.grid.rows.reserve(grid.rows.len());
        self.written = 0;
        let bytes = &self.bytes[..grid.bounds[grid.bounds.len() - 1] as usize];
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
                    |row: &&RowSpan| grid.bounds[row.first_cell as usize] as usize <= offset;
                let row = grid.rows.iter().rfind(starts_before);
                return Err(wrong_encoding(row.map_or(self.line, |row| row.line)));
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
