//! What a file holds, judged from all of its rows, for writing a table that fits it.

use arrow::datatypes::DataType;
use shukei_model::{ColumnType, DecimalMark, FileOptions, limits};

use super::asides::{Asides, Roles};
use super::convert::truth;
use super::grid::{Cell, is_absent_value};
use super::header::Header;
use super::input::Kind;
use super::sheet::{Sheet, Source};
use super::spelling::{Spelling, Unreadable};
use super::time::{Order, WrittenDate};
use super::title::{self, TitlePeriod};
use super::{Flow, Input, Problem, ReadError, number, parquet, time};

#[derive(Debug, Clone, Default)]
pub struct FileProfile {
    pub columns: Vec<ColumnProfile>,
    pub rows: u64,
    pub has_period_in_title: bool,
    pub decimal: Option<DecimalMark>,
}

#[derive(Debug, Clone, Default)]
pub struct ColumnProfile {
    pub header: String,
    /// `None` if no row has a value.
    pub kind: Option<ColumnType>,
    /// The format to declare, if its dates are all numbers and do not start with the year.
    pub format: Option<String>,
    /// A value that the file leaves open, and what to do about it.
    pub ambiguity: Option<String>,
    pub has_gaps: bool,
    pub is_percent: bool,
    pub is_money: bool,
    /// Its header cell is not empty.
    pub is_named: bool,
    /// The same for columns whose values are the same row by row.
    pub checksum: u64,
}

pub fn profile(input: &Input, file: &FileOptions) -> Result<FileProfile, ReadError> {
    let profile = input.kind().and_then(|kind| match kind {
        Kind::Parquet => of_parquet(input),
        kind => of_sheet(&Sheet::find(input, kind, file, None)?, file),
    });
    profile.map_err(|problem| input.error(problem))
}

fn of_parquet(input: &Input) -> Result<FileProfile, Problem> {
    let file = parquet::open(input)?;
    let header = Header::new(file.schema().fields().iter().map(|field| field.name().as_str()));
    let columns = file.schema().fields().iter().zip(header.names).filter_map(|(field, header)| {
        let kind = match field.data_type() {
            DataType::Boolean => ColumnType::Bool,
            DataType::Date32 | DataType::Date64 => ColumnType::Date,
            DataType::Timestamp(..) => ColumnType::Timestamp,
            DataType::Decimal128(_, places) => {
                ColumnType::decimal((*places).clamp(0, limits::DECIMAL_PLACES as i8) as u8)
            }
            other if other.is_integer() => ColumnType::Int,
            other if other.is_floating() => ColumnType::Float,
            other if other.is_nested() => return None,
            _ => ColumnType::Text,
        };
        Some(ColumnProfile { header, kind: Some(kind), is_named: true, ..Default::default() })
    });
    let rows = file.metadata().file_metadata().num_rows() as u64;
    Ok(FileProfile { columns: columns.collect(), rows, ..Default::default() })
}

fn of_sheet(sheet: &Sheet, file: &FileOptions) -> Result<FileProfile, Problem> {
    // Totals would make numbers and dates look like text, so a first look goes without any row
    // that may be one. What it finds then tells totals from data.
    let cautious = Asides::new(sheet, Roles::default(), Some(true));
    let (rough, _) = tally(sheet, &cautious, &Spelling::default(), 20_000)?;
    let cells = |wanted: &dyn Fn(&Tally) -> bool| {
        (0..rough.len()).filter(|&at| wanted(&rough[at])).collect::<Vec<_>>()
    };
    let numbers = cells(&|column| column.values > 0 && column.numerals == column.values);
    let dates = cells(&|column| column.values > 0 && column.times == column.values);
    let is_id = |at: &usize| sheet.header.names[*at].to_lowercase().ends_with("id");
    let roles = Roles {
        typed: [&numbers[..], &dates].concat(),
        figures: numbers.iter().copied().filter(|at| !is_id(at)).collect(),
        ..Roles::default()
    };
    let spelling = Spelling::new(sheet, numbers, dates, file.decimal);
    let (tallies, rows) =
        tally(sheet, &Asides::new(sheet, roles, file.totals), &spelling, u64::MAX)?;
    let columns = tallies.into_iter().zip(&sheet.header.names);
    Ok(FileProfile {
        columns: columns
            .enumerate()
            .map(|(position, (tally, header))| tally.finish(position, header, rows, &spelling))
            .collect(),
        rows,
        has_period_in_title: title::period(&sheet.titles) != TitlePeriod::Missing,
        decimal: spelling.mark(),
    })
}

fn tally(
    sheet: &Sheet,
    asides: &Asides,
    spelling: &Spelling,
    most: u64,
) -> Result<(Vec<Tally>, u64), Problem> {
    let mut tallies: Vec<Tally> = sheet.header.names.iter().map(|_| Tally::default()).collect();
    let (mut rows, mut is_first, mut failure) = (0, true, None);
    sheet.each_row(|row| {
        let first = std::mem::take(&mut is_first);
        match if sheet.source == Source::JsonLines {
            Ok(false)
        } else {
            asides.contains(row, first, true)
        } {
            Ok(true) => {}
            Ok(false) => {
                rows += 1;
                for (position, tally) in tallies.iter_mut().enumerate() {
                    tally.add(row.cell(position), spelling);
                }
            }
            Err(problem) => failure = Some(problem),
        }
        if failure.is_some() || rows >= most { Flow::Break(()) } else { Flow::Continue(()) }
    })?;
    failure.map_or(Ok((tallies, rows)), Err)
}

/// Counts of what a column's values could be.
#[derive(Default)]
struct Tally {
    values: u64,
    /// Numbers under either decimal mark.
    numerals: u64,
    numbers: u64,
    truths: u64,
    times: u64,
    places: i32,
    whole_digits: i32,
    has_time_of_day: bool,
    has_ordered_dates: bool,
    /// Leading zeros or too many digits, which a number would lose.
    is_code: bool,
    ambiguity: Option<String>,
    profile: ColumnProfile,
}

impl Tally {
    fn add(&mut self, cell: Cell, spelling: &Spelling) {
        let text = cell.text.trim();
        if is_absent_value(text) {
            return;
        }
        let before = self.values;
        self.values += 1;
        let mix =
            |sum: u64, byte| sum.wrapping_mul(1_099_511_628_211).wrapping_add(u64::from(byte));
        self.profile.checksum = text.bytes().fold(self.profile.checksum, mix);

        if self.numerals == before {
            self.add_number(cell, spelling);
        }
        if self.truths == before && text.len() > 1 && truth(text).is_some() {
            self.truths += 1;
        }
        if self.times == before
            && let Some(written) = time::parse(text)
        {
            self.times += 1;
            self.has_time_of_day |= !written.is_midnight();
            self.has_ordered_dates |= matches!(written.date, WrittenDate::Ordered(_));
            self.note(text, spelling.date(written.date, None).err());
        }
    }

    fn add_number(&mut self, cell: Cell, spelling: &Spelling) {
        let text = cell.text.trim();
        let simple = number::simple(text);
        let either = || {
            number::spelled(text, DecimalMark::Point).or(number::spelled(text, DecimalMark::Comma))
        };
        let all_digits = text.bytes().all(|byte| byte.is_ascii_digit());
        self.is_code |= all_digits
            && ((text.len() > 1 && text.starts_with('0')) || text.parse::<i64>().is_err());
        let Some(rough) = simple.or_else(either) else { return };
        self.numerals += 1;
        let number =
            match simple.map_or_else(|| spelling.number(cell, false), |number| Ok(Some(number))) {
                Ok(None) => return,
                Ok(Some(number)) => number,
                Err(why) => {
                    self.note(text, Some(why));
                    rough
                }
            };
        self.numbers += 1;
        self.places = self.places.max(number.places);
        let digits = number.digits.unsigned_abs().checked_ilog10().map_or(1, |log| log as i32 + 1);
        self.whole_digits = self.whole_digits.max(digits - number.places);
        self.is_code |= number.places < 0 && self.whole_digits > 11;
        if simple.is_none() {
            self.profile.is_percent |= text.ends_with(['%', '％']);
            self.profile.is_money |= number::currency(text).is_some();
        }
    }

    fn note(&mut self, text: &str, why: Option<Unreadable>) {
        if let (None, Some(Unreadable::Ambiguous(why))) = (&self.ambiguity, why) {
            self.ambiguity = Some(format!("holds {text:?}, {why}"));
        }
    }

    fn finish(
        self,
        position: usize,
        header: &str,
        rows: u64,
        spelling: &Spelling,
    ) -> ColumnProfile {
        let all = |count| count == self.values;
        let lower = header.to_lowercase();
        // 20250708 is a date only under a header that says so.
        let says_date = ["date", "day", "日"].iter().any(|word| lower.contains(word));
        let kind = match self.places {
            _ if self.values == 0 => None,
            _ if all(self.times) && self.has_time_of_day => Some(ColumnType::Timestamp),
            _ if all(self.times) && (says_date || !all(self.numbers)) => Some(ColumnType::Date),
            _ if all(self.truths) => Some(ColumnType::Bool),
            _ if !all(self.numbers) || self.is_code => Some(ColumnType::Text),
            ..=0 if self.whole_digits <= 19 => Some(ColumnType::Int),
            places @ 1..=8 if self.whole_digits <= 14 => Some(ColumnType::decimal(places as u8)),
            _ => Some(ColumnType::Float),
        };
        let is_text = kind == Some(ColumnType::Text);
        let order = (self.has_ordered_dates && !is_text).then(|| spelling.orders());
        ColumnProfile {
            header: header.to_owned(),
            kind,
            format: order
                .and_then(|orders| <[Order; 1]>::try_from(orders).ok())
                .map(|[order]| order.format().to_owned()),
            ambiguity: self.ambiguity.filter(|_| !is_text),
            has_gaps: self.values < rows,
            is_named: header != Header::unnamed(position),
            ..self.profile
        }
    }
}
