//! Values as text that every database reads without loss.

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use jiff::Timestamp;
use jiff::civil::Date;
use shukei_formats::arrow_type;
use shukei_model::{ColumnType, Zone};

use crate::Result;

/// A value that a column is compared with.
#[derive(Debug, Clone)]
pub enum Bound {
    Number(i128),
    Date(Date),
    Time(Timestamp),
    Text(String),
}

impl Bound {
    /// A time is on the wall in `zone`, and says its offset only if `is_zoned`.
    pub fn text(&self, zone: &Zone, is_zoned: bool) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Date(date) => date.to_string(),
            Self::Time(time) => time_text(*time, zone, is_zoned),
            Self::Text(text) => text.clone(),
        }
    }

    /// For a column without a zone. Just after the clocks change, a later row may show an earlier time.
    pub fn lowered(&self, zone: &Zone) -> Self {
        let Self::Time(time) = self else { return self.clone() };
        let hours = jiff::SignedDuration::from_hours(2);
        let around = [time.checked_sub(hours), time.checked_add(hours)]
            .map(|time| time.map(|time| zone.rules().to_offset(time)).ok());
        Self::Time(if around[0] == around[1] {
            *time
        } else {
            time.checked_sub(hours).unwrap_or(*time)
        })
    }
}

fn time_text(time: Timestamp, zone: &Zone, is_zoned: bool) -> String {
    let format = if is_zoned { "%Y-%m-%d %H:%M:%S%.f%:z" } else { "%Y-%m-%d %H:%M:%S%.f" };
    time.to_zoned_datetime(zone.rules().clone()).strftime(format).to_string()
}

pub(crate) fn texts_of(column: &ArrayRef, zone: &Zone, is_zoned: bool) -> Result<StringArray> {
    let texts = match column.data_type() {
        DataType::Timestamp(..) => {
            let times = cast(column, &arrow_type(ColumnType::Timestamp))?;
            let text = |time| {
                time_text(
                    Timestamp::from_microsecond(time).unwrap_or(Timestamp::MAX),
                    zone,
                    is_zoned,
                )
            };
            return Ok(times
                .as_primitive::<TimestampMicrosecondType>()
                .iter()
                .map(|time| time.map(text))
                .collect());
        }
        DataType::Boolean => cast(&cast(column, &DataType::Int8)?, &DataType::Utf8)?,
        _ => cast(column, &DataType::Utf8)?,
    };
    Ok(texts.as_string().clone())
}
