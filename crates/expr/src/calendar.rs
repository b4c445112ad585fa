//! Days, weeks, months and hours in a report's zone.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, Int64Array, StringViewArray};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimestampMicrosecondType};
use datafusion::common::Result;
use jiff::Timestamp;
use shukei_model::{Shift, Zone, date_of_day};

use crate::function::scalar_function;

const HOUR_MICROS: i64 = 3_600_000_000;

/// What a row's time is, to the report that reads it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    /// Null for an earlier day that has no counterpart in the range it is compared with.
    Day,
    /// The same but never null, for placing such a day in its week and month.
    NearestDay,
    /// Hours since 1970 on the local clock.
    Hour,
}

impl Part {
    pub(crate) const ALL: [Part; 3] = [Part::Day, Part::NearestDay, Part::Hour];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Day => "$day",
            Self::NearestDay => "$nearest_day",
            Self::Hour => "$hour",
        }
    }

    pub(crate) fn data_type(self) -> DataType {
        if self == Self::Hour { DataType::Int64 } else { DataType::Date32 }
    }
}

/// A table's time column as one of the calendar's inputs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct LocalTime {
    pub part: Part,
    pub zone: Zone,
    pub shift: Shift,
}

scalar_function!(LocalTime, "local_time");

impl LocalTime {
    fn output(&self, _: &[DataType]) -> DataType {
        self.part.data_type()
    }

    pub fn evaluate(&self, arguments: &[ArrayRef], _rows: usize) -> Result<ArrayRef> {
        let hours = match arguments[0].as_primitive_opt::<Date32Type>() {
            Some(_) if self.shift == Shift::NONE => return Ok(arguments[0].clone()),
            Some(days) => days.values().iter().map(|&day| i64::from(day) * 24).collect(),
            None => {
                self.local_hours(arguments[0].as_primitive::<TimestampMicrosecondType>().values())
            }
        };
        // Rows come in time order, so most repeat the row before.
        let mut previous = (i64::MIN, None);
        let moved = hours.into_iter().map(|hour: i64| {
            if hour != previous.0 {
                let (day, is_counterpart) = self.shift.apply(hour.div_euclid(24) as i32);
                previous = (
                    hour,
                    (is_counterpart || self.part == Part::NearestDay)
                        .then_some((day, hour.rem_euclid(24))),
                );
            }
            previous.1
        });
        Ok(match self.part {
            Part::Hour => Arc::new(
                moved
                    .map(|time| time.map(|(day, hour)| i64::from(day) * 24 + hour))
                    .collect::<Int64Array>(),
            ),
            _ => Arc::new(moved.map(|time| time.map(|(day, _)| day)).collect::<Date32Array>()),
        })
    }

    fn local_hours(&self, times: &[i64]) -> Vec<i64> {
        let rules = self.zone.rules();
        let (mut steady, mut offset) = (0..0, 0);
        let hour = |&time: &i64| {
            if !steady.contains(&time) {
                let second = Timestamp::from_second(time.div_euclid(1_000_000)).unwrap_or_default();
                let next = rules
                    .following(second)
                    .next()
                    .map_or(i64::MAX, |change| change.timestamp().as_microsecond());
                (steady, offset) =
                    (time..next, i64::from(rules.to_offset(second).seconds()) * 1_000_000);
            }
            time.saturating_add(offset).div_euclid(HOUR_MICROS)
        };
        times.iter().map(hour).collect()
    }
}

/// The dimensions that follow from the calendar's inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Bucket {
    Week,
    Month,
    Hour,
}

scalar_function!(Bucket, "bucket");

impl Bucket {
    fn output(&self, _: &[DataType]) -> DataType {
        if *self == Self::Week { DataType::Date32 } else { DataType::Utf8View }
    }

    fn evaluate(&self, arguments: &[ArrayRef], _rows: usize) -> Result<ArrayRef> {
        fn spelled<T: PartialEq + Copy>(
            values: impl Iterator<Item = Option<T>>,
            spell: impl Fn(T) -> String,
        ) -> ArrayRef {
            let (mut texts, mut previous) = (arrow::array::StringViewBuilder::new(), (None, None));
            for value in values {
                if value != previous.0 {
                    previous = (value, value.map(&spell));
                }
                texts.append_option(previous.1.as_deref());
            }
            Arc::new(texts.finish()) as Arc<StringViewArray>
        }
        let days = || arguments[0].as_primitive::<Date32Type>();
        Ok(match self {
            // Day 0 was a Thursday.
            Self::Week => {
                Arc::new(days().unary::<_, Date32Type>(|day| day - (day + 3).rem_euclid(7)))
            }
            Self::Month => {
                let months =
                    days().iter().map(|day| day.map(|day| date_of_day(day).first_of_month()));
                spelled(months, |first| format!("{:04}-{:02}", first.year(), first.month()))
            }
            Self::Hour => spelled(arguments[0].as_primitive::<Int64Type>().iter(), |hour| {
                format!("{} {:02}:00", date_of_day(hour.div_euclid(24) as i32), hour.rem_euclid(24))
            }),
        })
    }
}
