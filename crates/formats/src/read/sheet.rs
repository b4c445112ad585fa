//! Finds the table in a file: its delimiter or worksheet, its header and the titles above it.

use shukei_model::{FileOptions, Invalid};

use super::grid::{Grid, Row, is_absent_value};
use super::header::{Header, Layout};
use super::input::Kind;
use super::title::{self, TitlePeriod};
use super::{Flow, Input, Problem, ReadOptions, delimited, jsonl, number, time, workbook};

/// How many rows from the top may be the header.
const HEADER_SEARCH: usize = 50;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Source {
    Delimited(u8),
    Worksheet(String),
    JsonLines,
}

/// How many columns a header names, and then how wide it is.
type Fit = (usize, usize);

pub(super) struct Sheet<'a> {
    input: &'a Input,
    file: &'a FileOptions,
    has_spare_core: bool,
    pub source: Source,
    pub header: Header,
    pub header_line: u64,
    pub titles: Vec<String>,
    /// The header has spaces after its delimiters, so the same in a row are not part of its text.
    pub padded: bool,
}

impl<'a> Sheet<'a> {
    /// With `table`, the header is the row that names most of its columns. Without, it is the
    /// first row that looks like one.
    pub fn find(
        input: &'a Input,
        kind: Kind,
        file: &'a FileOptions,
        table: Option<ReadOptions>,
    ) -> Result<Self, Problem> {
        let sheet = |source| Sheet {
            input,
            file,
            has_spare_core: table.is_some_and(|options| options.has_spare_core),
            source,
            header: Header::default(),
            header_line: 0,
            titles: Vec::new(),
            padded: false,
        };
        if kind == Kind::JsonLines {
            return sheet(Source::JsonLines).with_keys(table);
        }
        let (mut candidates, mut failure) = (Vec::new(), None);
        for source in sources(input, kind, file)? {
            match sheet(source).with_header(table) {
                Ok(found) => candidates.extend(found),
                Err(problem) => failure = failure.or(Some(problem)),
            }
        }
        // Stable, so that the first delimiter or worksheet wins a tie.
        candidates.sort_by_key(|(fit, _)| std::cmp::Reverse(*fit));
        if let [(best, first), (next, second), ..] = candidates.as_slice()
            && let (Source::Worksheet(one), Source::Worksheet(other)) =
                (&first.source, &second.source)
            && best.0 == next.0
            && best.0 > 0
        {
            let why = format!(
                "the sheets `{one}` and `{other}` both fit; choose with `file: {{sheet: NAME}}`"
            );
            return Err(Problem::file(why));
        }
        match (candidates.into_iter().next(), failure) {
            (Some(((named, _), _)), Some(failure)) if named <= 1 => Err(failure),
            (Some((_, sheet)), _) => Ok(sheet),
            (None, failure) => Err(failure.unwrap_or(Problem::file("the file is empty"))),
        }
    }

    /// Hands over the rows below the header.
    pub fn scan(&self, tracked: bool, each: &mut dyn FnMut(Grid) -> Flow) -> Result<(), Problem> {
        let each = &mut |mut grid: Grid| {
            grid.rows.retain(|&span| span.line > self.header_line);
            each(grid)
        };
        let text = || self.input.text(self.file, tracked);
        match &self.source {
            Source::Delimited(delimiter) => {
                let decoded = self.file.encoding.as_ref().is_some_and(|label| !label.contains('8'));
                delimited::scan(text()?, *delimiter, decoded, each)
            }
            Source::Worksheet(name) => workbook::scan(self.input, name, each),
            Source::JsonLines => {
                jsonl::scan(text()?, self.has_spare_core, &mut |grid, _| each(grid))
            }
        }
    }

    /// Calls `each` with the rows that are neither blank nor a repeat of the header.
    pub fn each_row(&self, mut each: impl FnMut(Row) -> Flow) -> Result<(), Problem> {
        self.scan(false, &mut |grid| {
            grid.iter().filter(|&row| self.holds_values(row)).try_for_each(&mut each)
        })
    }

    #[inline]
    pub fn holds_values(&self, row: Row) -> bool {
        let repeats_header =
            || {
                self.header_line > 0
                    && row.width() > 1
                    && self.header.names.get(1).is_some_and(|name| {
                        name.as_bytes() == row.cell(1).text.as_bytes().trim_ascii()
                    })
                    && Header::new(row.texts()).names == self.header.names
            };
        !row.is_blank() && !repeats_header()
    }

    /// An object may leave a key out, so the search goes on until each column has been seen.
    fn with_keys(mut self, table: Option<ReadOptions>) -> Result<Self, Problem> {
        jsonl::scan(self.input.text(self.file, false)?, false, &mut |_, keys| {
            self.header = Header::new(keys.iter().map(String::as_str));
            let absent = |options| {
                Layout::by_name(&self.header, options).0.contains(&super::header::Origin::Absent)
            };
            if table.is_none_or(absent) { Flow::Continue(()) } else { Flow::Break(()) }
        })?;
        Ok(self)
    }

    /// The sheet with its header, and how well that fits.
    fn with_header(mut self, table: Option<ReadOptions>) -> Result<Option<(Fit, Self)>, Problem> {
        let mut top = Grid::default();
        let scanned = self.scan(false, &mut |grid| {
            top = grid;
            Flow::Break(())
        });
        let rows: Vec<Row> = top.iter().filter(|row| !row.is_blank()).take(HEADER_SEARCH).collect();
        if rows.is_empty() {
            return scanned.map(|()| None);
        }
        if !self.file.header {
            let width = table.map_or(0, |options| Layout::by_position(options).cells().count());
            self.header = Header::new(std::iter::repeat_n("", width));
            let fitting = rows.iter().filter(|row| row.width() == width).count();
            return Ok(Some(((fitting, rows[0].width()), self)));
        }
        let likely = likely_header(&rows);
        let named = |row: &Row| match table {
            Some(options) => Layout::by_name(&Header::new(row.texts()), options).cells().count(),
            None => 0,
        };
        let most_named = rows.iter().map(named).enumerate().rev().max_by_key(|(_, named)| *named);
        let (index, named) = match most_named {
            Some((index, most)) if most > named(&rows[likely]) => (index, most),
            _ => (likely, named(&rows[likely])),
        };
        let header = rows[index];
        let width = header.width();
        let regular = rows[index..].iter().filter(|row| row.width() == width).count();
        let mostly_regular =
            matches!(self.source, Source::Worksheet(_)) || regular * 2 >= rows.len() - index;
        self.header = Header::new(header.texts());
        self.header_line = header.line();
        self.padded = width > 1
            && header.texts().skip(1).all(|text| text.starts_with(' ') || text.ends_with(' '));
        self.titles = rows[..index].iter().map(|&row| joined(row)).collect();
        let shape = if mostly_regular { header.filled() } else { 0 };
        Ok(Some(((if table.is_some() { named } else { shape }, shape), self)))
    }
}

fn sources(input: &Input, kind: Kind, file: &FileOptions) -> Result<Vec<Source>, Problem> {
    if kind != Kind::Workbook {
        let chosen = file.delimiter.map(|delimiter| vec![delimiter as u8]);
        return Ok(chosen
            .unwrap_or(b",\t;|".to_vec())
            .into_iter()
            .map(Source::Delimited)
            .collect());
    }
    let mut sheets = workbook::visible_sheets(input)?;
    if let Some(name) = &file.sheet {
        if !sheets.contains(name) {
            return Err(Problem::file(Invalid::unknown("", "sheet", name, &sheets)));
        }
        sheets = vec![name.clone()];
    }
    Ok(sheets.into_iter().map(Source::Worksheet).collect())
}

/// The first row that is words alone and about as full as the rows below it.
fn likely_header(rows: &[Row]) -> usize {
    let fullest = rows.iter().map(|row| row.filled()).max().unwrap_or(0);
    let is_value = |text: &str| {
        !is_absent_value(text)
            && (number::spelled(text, shukei_model::DecimalMark::Point).is_some()
                || time::parse(text).is_some())
    };
    let is_full = |row: &Row| {
        row.filled() * 2 > fullest && !row.cell(0).text.trim_end().ends_with([':', '：'])
    };
    let is_words = |row: &Row| {
        !row.texts().any(is_value) && title::period(&[joined(*row)]) == TitlePeriod::Missing
    };
    let is_as_wide = |row: &Row| row.filled() + 1 >= fullest && row.width() >= fullest;
    let first_full = rows.iter().position(is_full).unwrap_or(0);
    let first_values = rows.iter().position(|row| row.filled() == fullest && !is_words(row));
    let above = &rows[..first_values.unwrap_or(rows.len())];
    (above.iter().position(|row| is_full(row) && is_words(row) && is_as_wide(row)))
        .or(rows
            .iter()
            .position(|row| is_full(row) && is_words(row))
            .filter(|&at| at < above.len() + 3 && at > 0))
        .unwrap_or(first_full)
}

/// A title's cells as one line, since an unquoted comma in it splits it.
fn joined(row: Row) -> String {
    let cells: Vec<&str> = row.texts().map(str::trim).filter(|text| !text.is_empty()).collect();
    cells.join(", ")
}
