//! The calendar in Trino's SQL. Zones are spelt out as offsets, since its rules may be older than ours.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Between, Expr, ExprSchemable};
use jiff::Timestamp;
use shukei_model::{Shift, Zone};

use super::{Columns, Inexact, Sql, inexact};
use crate::calendar::{Bucket, LocalTime, Part};

const MINUTE_MICROS: i64 = 60_000_000;
const MOST_OFFSETS: usize = 256;
const EPOCH: &str = "DATE '1970-01-01'";

impl Columns<'_> {
    /// A test of whole minutes is one that Trino's milliseconds can decide.
    pub(super) fn whole_minutes(&self, range: &Between) -> Result<[String; 3], Inexact> {
        let bound = |bound: &Expr, to_minute: i64| match bound {
            Expr::Literal(ScalarValue::TimestampMicrosecond(Some(time), _), _)
                if (time + to_minute) % MINUTE_MICROS == 0 =>
            {
                let time = Timestamp::from_microsecond(*time).or_else(inexact)?;
                Ok(format!("TIMESTAMP '{} UTC'", time.strftime("%Y-%m-%d %H:%M:%S%.3f")))
            }
            _ => inexact("a range of times that cuts a minute"),
        };
        Ok([self.column(&range.expr)?, bound(&range.low, 0)?, bound(&range.high, 1)?])
    }

    pub(super) fn local_time(&self, time: &LocalTime, column: &Expr) -> Sql {
        let (day, hour) = if column.get_type(self.schema)? == DataType::Date32 {
            (self.column(column)?, "0".to_owned())
        } else {
            let second = format!("CAST(floor(to_unixtime({})) AS bigint)", self.column(column)?);
            let local = format!("({second} + {})", offset_at(&second, &self.offsets(&time.zone)?));
            let units = |seconds: u32| format!("CAST(floor({local} / {seconds}e0) AS bigint)");
            (
                format!("date_add('day', {}, {EPOCH})", units(86_400)),
                format!("mod(mod({}, 24) + 24, 24)", units(3600)),
            )
        };
        let day = match time.shift {
            Shift::Days(0) => day,
            Shift::Days(days) => format!("date_add('day', {days}, {day})"),
            Shift::Months(months) => {
                let moved = format!("date_add('month', {months}, {day})");
                match time.part {
                    Part::NearestDay => moved,
                    _ => format!("IF(day({moved}) = day({day}), {moved})"),
                }
            }
        };
        Ok(match time.part {
            Part::Hour => format!("(date_diff('day', {EPOCH}, {day}) * 24 + {hour})"),
            _ => day,
        })
    }

    /// Each of the zone's offsets while there are rows, with the second from which it holds.
    fn offsets(&self, zone: &Zone) -> Result<Vec<(i64, i32)>, Inexact> {
        let first = Timestamp::from_microsecond(*self.times.start()).or_else(inexact)?;
        let changes =
            zone.rules().following(first).map(|change| (change.timestamp(), change.offset()));
        let changes = changes.take_while(|(time, _)| time.as_microsecond() <= *self.times.end());
        let offsets = std::iter::once((first, zone.rules().to_offset(first)))
            .chain(changes.take(MOST_OFFSETS));
        let offsets: Vec<_> =
            offsets.map(|(time, offset)| (time.as_second(), offset.seconds())).collect();
        if offsets.len() > MOST_OFFSETS || offsets.iter().any(|(_, offset)| offset % 60 != 0) {
            return inexact(format!("so many years in {zone}"));
        }
        Ok(offsets)
    }
}

fn offset_at(second: &str, offsets: &[(i64, i32)]) -> String {
    let (earlier, later) = offsets.split_at(offsets.len() / 2);
    match earlier {
        [] => later[0].1.to_string(),
        _ => format!(
            "IF({second} < {}, {}, {})",
            later[0].0,
            offset_at(second, earlier),
            offset_at(second, later)
        ),
    }
}

pub(super) fn bucket(bucket: Bucket, value: &str) -> String {
    match bucket {
        Bucket::Week => format!("date_trunc('week', {value})"),
        Bucket::Month => format!("substr(CAST({value} AS varchar), 1, 7)"),
        Bucket::Hour => {
            format!(
                "date_format(date_add('hour', {value}, TIMESTAMP '1970-01-01 00:00:00'), '%Y-%m-%d %H:00')"
            )
        }
    }
}
