//! Values as text that every database reads without loss.

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, TimestampMicrosecondType};
use jiff::Timestamp;
use jiff::civil::Date;
use shukei_formats::arrow_type;
use shukei_model::{ColumnType, Zone};

use super::SourceColumn;
use crate::{Result, StepError};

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

/// Keeps a database from rounding. A time is cut instead, since rounding could move it to the next
/// day, where a rerun would not replace it. A decimal that would change is refused.
pub(super) fn fitted(column: &ArrayRef, into: Option<&SourceColumn>) -> Result<ArrayRef> {
    let Some((into, places)) = into.and_then(|into| Some((into, into.places?))) else {
        return Ok(column.clone());
    };
    match *column.data_type() {
        DataType::Timestamp(..) if places < 6 => {
            let times = cast(column, &arrow_type(ColumnType::Timestamp))?;
            let cut = times
                .as_primitive::<TimestampMicrosecondType>()
                .unary::<_, TimestampMicrosecondType>(|time| {
                    time - time.rem_euclid(10i64.pow(6 - places))
                });
            Ok(std::sync::Arc::new(cut.with_timezone("UTC")))
        }
        DataType::Decimal128(_, own) if i64::from(own) > places.into() => {
            let (values, unit) =
                (column.as_primitive::<Decimal128Type>(), 10i128.pow(own as u32 - places));
            match values.iter().position(|value| value.is_some_and(|value| value % unit != 0)) {
                Some(row) => Err(StepError::Refused(format!(
                    "`{}` has {places} places, so it cannot hold {}",
                    into.name,
                    values.value_as_string(row)
                ))),
                None => Ok(column.clone()),
            }
        }
        _ => Ok(column.clone()),
    }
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
