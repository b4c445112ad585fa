//! How each type of value is spelled, in every text format.

use std::io::{self, Write};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use shukei_model::date_of_day;

/// A column, ready to be read cell by cell.
pub(super) struct Cells {
    nulls: Option<NullBuffer>,
    pub values: Values,
}

pub(super) enum Values {
    Int(arrow::buffer::ScalarBuffer<i64>),
    Decimal(arrow::buffer::ScalarBuffer<i128>, usize),
    Float(arrow::buffer::ScalarBuffer<f64>),
    Bool(BooleanArray),
    Date(arrow::buffer::ScalarBuffer<i32>),
    Timestamp(arrow::buffer::ScalarBuffer<i64>),
    Text(StringViewArray),
}

impl Cells {
    pub fn of(columns: &[ArrayRef]) -> io::Result<Vec<Self>> {
        columns.iter().map(|column| Self::new(column).map_err(io::Error::other)).collect()
    }

    fn new(column: &ArrayRef) -> Result<Self, arrow::error::ArrowError> {
        let as_type = |data_type| Self::new(&cast(column, &data_type)?);
        let values = match column.data_type() {
            DataType::Int64 => Values::Int(column.as_primitive::<Int64Type>().values().clone()),
            DataType::Float64 => {
                Values::Float(column.as_primitive::<Float64Type>().values().clone())
            }
            DataType::Date32 => Values::Date(column.as_primitive::<Date32Type>().values().clone()),
            DataType::Boolean => Values::Bool(column.as_boolean().clone()),
            DataType::Utf8View => Values::Text(column.as_string_view().clone()),
            DataType::Decimal128(_, places @ 0..) => Values::Decimal(
                column.as_primitive::<Decimal128Type>().values().clone(),
                *places as usize,
            ),
            DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => Values::Timestamp(
                column.as_primitive::<TimestampMicrosecondType>().values().clone(),
            ),
            // Only DataFusion produces the types from here on.
            DataType::Timestamp(_, zone @ Some(_)) => {
                return as_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()));
            }
            DataType::Utf8 | DataType::LargeUtf8 => return as_type(DataType::Utf8View),
            other if other.is_integer() => return as_type(DataType::Decimal128(20, 0)),
            other if other.is_floating() => return as_type(DataType::Float64),
            _ => {
                let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
                let texts = (0..column.len()).map(|row| formatter.value(row).to_string());
                Values::Text(StringViewArray::from_iter_values(texts))
            }
        };
        Ok(Self { nulls: column.logical_nulls(), values })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the value with no quoting.
    #[inline]
    pub fn spell(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            Values::Int(values) => integer(values[row], out),
            Values::Decimal(values, places) => decimal(values[row], *places, out),
            Values::Float(values) => {
                out.extend_from_slice(ryu::Buffer::new().format(values[row]).as_bytes())
            }
            Values::Bool(values) => {
                out.extend_from_slice(if values.value(row) { b"true" } else { b"false" })
            }
            Values::Date(values) => date(values[row], out),
            Values::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Timestamp(values) => {
                let time =
                    jiff::Timestamp::from_microsecond(values[row]).unwrap_or(jiff::Timestamp::MAX);
                let _ = write!(out, "{time}");
            }
        }
    }
}

/// Each row's cells as text, with null as the empty string.
pub fn cell_texts(columns: &[ArrayRef]) -> io::Result<Vec<Vec<String>>> {
    let cells = Cells::of(columns)?;
    let text = |cells: &Cells, row| {
        let mut bytes = Vec::new();
        if !cells.is_null(row) {
            cells.spell(row, &mut bytes);
        }
        String::from_utf8_lossy_owned(bytes)
    };
    let rows = 0..columns.first().map_or(0, |column| column.len());
    Ok(rows.map(|row| cells.iter().map(|cells| text(cells, row)).collect()).collect())
}

#[inline]
pub(super) fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

#[inline]
fn decimal(units: i128, places: usize, out: &mut Vec<u8>) {
    if let (Ok(cents), 2) = (u64::try_from(units), places) {
        integer(cents / 100, out);
        return out.extend_from_slice(&[
            b'.',
            b'0' + (cents / 10 % 10) as u8,
            b'0' + (cents % 10) as u8,
        ]);
    }
    if units < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if places > 0 {
        out.push(b'.');
        out.resize(out.len() + places - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

fn date(day: i32, out: &mut Vec<u8>) {
    let date = date_of_day(day);
    let Ok(year) = u16::try_from(date.year()) else { return out.extend(date.to_string().bytes()) };
    let (month, day) = (date.month() as u16, date.day() as u16);
    let digit = |value: u16| b'0' + (value % 10) as u8;
    let [a, b, c, d] = [year / 1000, year / 100, year / 10, year].map(digit);
    out.extend_from_slice(&[
        a,
        b,
        c,
        d,
        b'-',
        digit(month / 10),
        digit(month),
        b'-',
        digit(day / 10),
        digit(day),
    ]);
}
