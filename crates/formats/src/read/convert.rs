//! Cells of text to the typed columns of a table.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, RecordBatch,
    StringViewBuilder, new_null_array,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float64Type, Int64Type, SchemaRef,
    TimestampMicrosecondType,
};
use foldhash::HashMap;
use jiff::civil::Date;
use jiff::fmt::strtime;
use shukei_model::{Column, ColumnType, day_number};

use super::grid::{Cell, is_absent, is_absent_value};
use super::header::Origin;
use super::number::{self, Number};
use super::spelling::{Spelling, Unreadable};
use super::time::{self, Order, WrittenDate, WrittenTime};
use super::{BadRow, Problem, ReadOptions, ReadSummary, Rows};
use crate::{arrow_type, table_schema};

/// Builds the rows of one file, a block at a time.
pub(super) struct Converter<'a> {
    pub options: ReadOptions<'a>,
    pub spelling: Spelling<'a>,
    /// The format has its own null, so text such as `--` stays text.
    pub literal_text: bool,
    pub trim_text: bool,
    /// A value that could mean two things says nothing about the other rows.
    pub rows_stand_alone: bool,
    pub summary: ReadSummary,
    schema: SchemaRef,
    /// The first fault of each bad row of the block.
    faults: BTreeMap<usize, Unreadable>,
    /// By column, the currency that its values have been written in.
    currencies: BTreeMap<usize, String>,
    /// A column of the table keeps currencies apart.
    names_currency: bool,
}

impl<'a> Converter<'a> {
    pub fn new(options: ReadOptions<'a>, spelling: Spelling<'a>) -> Self {
        Self {
            options,
            spelling,
            literal_text: false,
            trim_text: false,
            rows_stand_alone: false,
            summary: ReadSummary::default(),
            schema: table_schema(options.table),
            faults: BTreeMap::new(),
            currencies: BTreeMap::new(),
            names_currency: options
                .table
                .columns
                .keys()
                .any(|name| ["currenc", "währung", "通貨"].iter().any(|word| name.contains(word))),
        }
    }

    /// A column that is the same in every row.
    pub fn constant(
        &mut self,
        index: usize,
        origin: &Origin,
        rows: usize,
    ) -> Result<ArrayRef, Problem> {
        let Origin::Given(text) = origin else {
            return Ok(new_null_array(self.schema.field(index).data_type(), rows));
        };
        let row_faults = std::mem::take(&mut self.faults);
        let array = self.column(index, std::iter::repeat_n(Cell { text, typed: true }, rows));
        match std::mem::replace(&mut self.faults, row_faults).into_values().next() {
            Some(Unreadable::Wrong(why) | Unreadable::Ambiguous(why)) => {
                Err(Problem::file(format!("--set: {why}")))
            }
            None => Ok(array),
        }
    }

    pub fn column<'c>(
        &mut self,
        index: usize,
        cells: impl ExactSizeIterator<Item = Cell<'c>>,
    ) -> ArrayRef {
        let table = self.options.table;
        let (name, column) = table.columns.get_index(index).expect("a column of the table");
        let (spelling, zone) = (&self.spelling, self.options.zone);
        let mut rounded = 0;
        let names_currency = self.names_currency;
        let currencies = &mut self.currencies;
        let mut one_currency = |text: &str| match number::currency(text).filter(|_| !names_currency)
        {
            Some(sign) if currencies.entry(index).or_insert_with(|| sign.to_owned()) != sign => {
                Err(Unreadable::Ambiguous(format!(
                    "but earlier values are in {}; the table needs a `currency` column to keep them apart",
                    currencies[&index]
                )))
            }
            _ => Ok(()),
        };
        let mut cells = Cells { cells, name, kind: column.kind, faults: &mut self.faults };
        let array = match column.kind {
            ColumnType::Text => {
                let identifies = table.account.as_ref() == Some(name) || table.key.contains(name);
                cells.text(self.literal_text, self.trim_text || (identifies && !self.literal_text))
            }
            ColumnType::Bool => cells.bools(),
            ColumnType::Int => {
                cells.primitive::<Int64Type>(|cell| match number::digits(cell.text) {
                    None => one_currency(cell.text).and_then(|()| integer(cell, spelling)),
                    plain => Ok(plain),
                })
            }
            ColumnType::Float => cells.primitive::<Float64Type>(|cell| float(cell, spelling)),
            ColumnType::Decimal(digits, places) => {
                let bound = 10u128.pow(u32::from(digits));
                cells.primitive::<Decimal128Type>(|cell| {
                    let dressed =
                        || one_currency(cell.text).and_then(|()| spelling.number(cell, false));
                    let Some(number) = number::simple(cell.text)
                        .map_or_else(dressed, |number| Ok(Some(number)))?
                    else {
                        return Ok(None);
                    };
                    let scaled =
                        number.scaled(places).filter(|(units, _)| units.unsigned_abs() < bound);
                    let (units, changed) =
                        scaled.ok_or_else(|| wrong("which is too large for it"))?;
                    rounded += u64::from(changed);
                    Ok(Some(units))
                })
            }
            ColumnType::Date => {
                let (mut previous, mut known) = (("", None), HashMap::default());
                cells.primitive::<Date32Type>(|cell| {
                    if cell.text != previous.0 {
                        let day = match known.entry(cell.text) {
                            Entry::Occupied(day) => *day.get(),
                            Entry::Vacant(day) => {
                                let date = moment(cell.text, column, spelling)?
                                    .filter(|(time, _)| time.is_midnight());
                                *day.insert(date.map(|(_, date)| day_number(date)))
                            }
                        };
                        previous = (cell.text, day);
                    }
                    Ok(previous.1)
                })
            }
            ColumnType::Timestamp => cells.primitive::<TimestampMicrosecondType>(|cell| {
                let moment = moment(cell.text, column, spelling)?;
                Ok(moment
                    .and_then(|(time, date)| time.instant(date, zone))
                    .map(|at| at.as_microsecond()))
            }),
        };
        self.summary.rounded += rounded;
        array
    }

    /// Puts a block's columns together, leaving out its bad rows or failing on one too many.
    pub fn rows(
        &mut self,
        columns: Vec<ArrayRef>,
        mut lines: Vec<u64>,
        cells_of: impl Fn(usize) -> Vec<String>,
    ) -> Result<Rows, Problem> {
        let mut batch =
            RecordBatch::try_new(self.schema.clone(), columns).map_err(Problem::file)?;
        self.find_gaps(&batch);
        let faults = std::mem::take(&mut self.faults);
        if !faults.is_empty() {
            let good: Vec<bool> = (0..lines.len()).map(|row| !faults.contains_key(&row)).collect();
            for (row, fault) in faults {
                match fault {
                    Unreadable::Ambiguous(why) if !self.rows_stand_alone => {
                        return Err(Problem::line(lines[row], why));
                    }
                    Unreadable::Wrong(why) | Unreadable::Ambiguous(why) => {
                        self.reject(lines[row], why, cells_of(row))?
                    }
                }
            }
            lines =
                lines.iter().zip(&good).filter_map(|(line, good)| good.then_some(*line)).collect();
            batch = filter_record_batch(&batch, &good.into()).map_err(Problem::file)?;
        }
        self.summary.rows += lines.len() as u64;
        Ok(Rows { batch, lines })
    }

    /// Marks a row of the block as bad.
    pub fn fault(&mut self, row: usize, why: String) {
        self.faults.entry(row).or_insert(Unreadable::Wrong(why));
    }

    pub fn reject(
        &mut self,
        line: u64,
        problem: String,
        cells: Vec<String>,
    ) -> Result<(), Problem> {
        match self.options.max_bad_rows {
            0 => Err(Problem::line(line, problem)),
            most if self.summary.bad_rows.len() >= most => Err(Problem::line(
                line,
                format!("{problem} (one bad row more than the {most} allowed)"),
            )),
            _ => {
                self.summary.bad_rows.push(BadRow { line, problem, cells });
                Ok(())
            }
        }
    }

    /// Finds rows without an account or a time, and periods that end before they start.
    fn find_gaps(&mut self, batch: &RecordBatch) {
        use arrow::array::AsArray;
        let table = self.options.table;
        for (name, column) in table.columns.keys().zip(batch.columns()) {
            if column.null_count() > 0 && table.requires(name) {
                for row in (0..column.len()).filter(|&row| column.is_null(row)) {
                    self.fault(row, format!("`{name}` is empty, but every row needs one"));
                }
            }
        }
        if let Some(period) = &table.period {
            let days = |name: &str| batch[name].as_primitive::<Date32Type>().values();
            let bounds = days(&period.start).iter().zip(days(&period.end)).enumerate();
            for (row, _) in bounds.filter(|(_, (start, end))| end < start) {
                self.fault(row, format!("`{}` is before `{}`", period.end, period.start));
            }
        }
    }
}

struct Cells<'a, I> {
    cells: I,
    name: &'a str,
    kind: ColumnType,
    faults: &'a mut BTreeMap<usize, Unreadable>,
}

impl<'c, I: ExactSizeIterator<Item = Cell<'c>>> Cells<'_, I> {
    fn text(&mut self, literal: bool, trim: bool) -> ArrayRef {
        let mut texts = StringViewBuilder::with_capacity(self.cells.len());
        for cell in &mut self.cells {
            let text = if trim { cell.text.trim() } else { cell.text };
            let absent = if literal || cell.typed { text.is_empty() } else { is_absent(text) };
            texts.append_option((!absent).then_some(text));
        }
        Arc::new(texts.finish())
    }

    fn bools(&mut self) -> ArrayRef {
        let mut values = Vec::with_capacity(self.cells.len());
        while let Some(cell) = self.cells.next() {
            let value = truth(cell.text);
            if value.is_none() {
                self.note(values.len(), cell.text, None);
            }
            values.push(value);
        }
        Arc::new(BooleanArray::from(values))
    }

    /// `parse` gives `None` for text that is not of the type at all.
    #[inline]
    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        mut parse: impl FnMut(Cell<'c>) -> Result<Option<T::Native>, Unreadable>,
    ) -> ArrayRef {
        let mut values = Vec::with_capacity(self.cells.len());
        let mut nulls = NullBufferBuilder::new(self.cells.len());
        while let Some(cell) = self.cells.next() {
            match if cell.text.is_empty() { Ok(None) } else { parse(cell) } {
                Ok(Some(value)) => values.push(value),
                other => {
                    self.note(values.len(), cell.text, other.err());
                    nulls.append_n_non_nulls(values.len() - nulls.len());
                    nulls.append_null();
                    values.push(Default::default());
                }
            }
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        let array = PrimitiveArray::<T>::new(values.into(), nulls.finish());
        Arc::new(array.with_data_type(arrow_type(self.kind)))
    }

    /// Records why a cell gave no value, unless it only says that there is none.
    #[inline(never)]
    fn note(&mut self, row: usize, text: &str, why: Option<Unreadable>) {
        if text.is_empty() || is_absent_value(text) {
            return;
        }
        let expected = match self.kind {
            ColumnType::Int => "a whole number",
            ColumnType::Decimal(..) | ColumnType::Float => "a number such as 12.50",
            ColumnType::Bool => "true or false",
            ColumnType::Date => "a date alone, such as 2026-09-30",
            ColumnType::Timestamp | ColumnType::Text => "a time such as 2026-09-30 14:05:00",
        };
        let shown: String = text.chars().take(80).collect();
        let found = format!("`{}` ({}) is {shown:?}", self.name, self.kind);
        self.faults.entry(row).or_insert(match why {
            None => Unreadable::Wrong(format!("{found}; expected {expected}")),
            Some(Unreadable::Wrong(why)) => Unreadable::Wrong(format!("{found}, {why}")),
            Some(Unreadable::Ambiguous(why)) => Unreadable::Ambiguous(format!("{found}, {why}")),
        });
    }
}

fn wrong(why: &str) -> Unreadable {
    Unreadable::Wrong(why.to_owned())
}

pub(super) fn truth(text: &str) -> Option<bool> {
    let is = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    let (yes, no) = (is(["true", "yes", "t", "y", "1"]), is(["false", "no", "f", "n", "0"]));
    (yes || no).then_some(yes)
}

#[inline(never)]
fn integer(cell: Cell, spelling: &Spelling) -> Result<Option<i64>, Unreadable> {
    let too_long =
        || wrong("which is too long for it; declare the column as `text` if it is an id");
    let Some(number) = number::simple(cell.text)
        .map_or_else(|| spelling.number(cell, true), |number| Ok(Some(number)))?
    else {
        return if cell.text.bytes().all(|byte| byte.is_ascii_digit()) {
            Err(too_long())
        } else {
            Ok(None)
        };
    };
    match number.scaled(0) {
        Some((_, true)) => Ok(None),
        // Excel shortens 123456789012 to 1.23457E+11, and the lost digits cannot be guessed.
        Some((value, _)) if number.places < 0 && value.abs() >= 100_000_000_000 => Err(wrong(
            "which has lost its last digits, as happens when a spreadsheet saves a long id",
        )),
        scaled => {
            scaled.and_then(|(value, _)| value.try_into().ok()).map(Some).ok_or_else(too_long)
        }
    }
}

fn float(cell: Cell, spelling: &Spelling) -> Result<Option<f64>, Unreadable> {
    let value = match cell.typed || number::simple(cell.text).is_some() {
        true => cell.text.trim_end_matches('%').parse().ok(),
        false => spelling.number(cell, false)?.map(Number::to_float),
    };
    Ok(value.filter(|value: &f64| value.is_finite()))
}

fn moment(
    text: &str,
    column: &Column,
    spelling: &Spelling,
) -> Result<Option<(WrittenTime, Date)>, Unreadable> {
    let format = column.format.as_deref();
    let written = time::parse(text);
    let is_iso = || text.as_bytes().get(4) == Some(&b'-') && written.is_some();
    let formatted = format.filter(|_| !is_iso()).and_then(|format| in_format(text.trim(), format));
    let Some(written) = formatted.or(written) else { return Ok(None) };
    let date = spelling.date(written.date, format.and_then(Order::of_format))?;
    Ok(date.map(|date| (written, date)))
}

fn in_format(text: &str, format: &str) -> Option<WrittenTime> {
    let parts = strtime::parse(format, text).ok()?;
    let (civil, offset) = match parts.to_timestamp() {
        Ok(instant) => {
            let offset = parts.offset().unwrap_or(jiff::tz::Offset::UTC);
            (offset.to_datetime(instant), Some(offset))
        }
        Err(_) => (parts.to_datetime().ok()?, None),
    };
    // `%Y` would take the year 25 from 1/2/25; the usual reading of it is the right one.
    let date = Some(civil.date()).filter(|date| date.year() >= 1000)?;
    Some(WrittenTime { date: WrittenDate::Certain(date), time: Some(civil.time()), offset })
}
