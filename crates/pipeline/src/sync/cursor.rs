//! How far an incremental sync has got. It is stored in the same commit as the rows.

use std::time::Duration;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{max, max_string_view};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int64Type, TimestampMicrosecondType};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shukei_model::{ColumnType, SyncStep, Table, date_of_day};

use crate::database::Bound;
use crate::{Result, StepError};

/// A row is stamped before its transaction commits, so it may appear behind the cursor.
const LOOKBACK: Duration = Duration::from_mins(5);
const LOOKBACK_COUNT: i128 = 1000;
const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// What is copied. If that changes, as when a column is added, every row is read again.
    source: String,
    column: String,
    /// The greatest value so far: a text, a whole number, a day's number or microseconds.
    greatest: Option<String>,
    /// When the whole table was last read.
    pub whole_at: Timestamp,
}

impl Progress {
    pub fn new(
        step: &SyncStep,
        table: &Table,
        zone: &shukei_model::Zone,
        cursor: usize,
        now: Timestamp,
    ) -> Self {
        let columns: Vec<_> =
            table.columns.iter().map(|(name, column)| format!("{name} {}", column.kind)).collect();
        Self {
            source: format!("{} {} in {zone} ({})", step.from, step.table, columns.join(", ")),
            column: table.columns.keys()[cursor].clone(),
            greatest: None,
            whole_at: now,
        }
    }

    pub fn resumed(note: &serde_json::Value, fresh: &Self) -> Option<Self> {
        Self::deserialize(note)
            .ok()
            .filter(|earlier| (&earlier.source, &earlier.column) == (&fresh.source, &fresh.column))
    }

    /// A time in the future is a mistake, which must not hide the rows that come before it.
    pub fn pass(&mut self, values: &ArrayRef, now: Timestamp) -> Result<()> {
        let now = now.as_microsecond();
        let number = match values.data_type() {
            DataType::Timestamp(..) => max(values.as_primitive::<TimestampMicrosecondType>())
                .map(|time| time.min(now).into()),
            DataType::Date32 => max(values.as_primitive::<Date32Type>())
                .map(|day| i64::from(day).min(now / DAY_MICROS).into()),
            DataType::Int64 => max(values.as_primitive::<Int64Type>()).map(i128::from),
            DataType::Decimal128(_, 0) => max(values.as_primitive::<Decimal128Type>()),
            DataType::Utf8View => {
                self.greatest = self
                    .greatest
                    .take()
                    .max(max_string_view(values.as_string_view()).map(str::to_owned));
                return Ok(());
            }
            _ => {
                return Err(StepError::Refused(
                    "a cursor is a timestamp, a date, a whole number or a text".to_owned(),
                ));
            }
        };
        self.greatest = self.number().max(number).map(|number| number.to_string());
        Ok(())
    }

    fn number(&self) -> Option<i128> {
        self.greatest.as_ref()?.parse().ok()
    }

    /// The least value to read. Rows that equal it are read too, so ties are never split.
    pub fn bound(&self, kind: ColumnType, step: &SyncStep) -> Result<Option<Bound>> {
        let (lookback, wrong) = (step.lookback.as_ref().map(|text| &text.0), |why| {
            StepError::Refused(format!("lookback: {why}"))
        });
        let duration = || {
            let duration = lookback.map_or(Ok(LOOKBACK), |text| {
                shukei_model::duration(serde_json::Value::from(&**text))
            });
            duration.map_err(|error| wrong(error.to_string()))
        };
        Ok(match kind {
            ColumnType::Timestamp => {
                let back = duration()?;
                let time =
                    self.number().and_then(|time| Timestamp::from_microsecond(time as i64).ok());
                time.and_then(|time| time.checked_sub(back).ok()).map(Bound::Time)
            }
            ColumnType::Date => {
                let back = duration()?.as_secs().div_ceil(86_400) as i32;
                self.number().map(|day| Bound::Date(date_of_day(day as i32 - back)))
            }
            ColumnType::Text => self.greatest.clone().map(Bound::Text),
            _ => {
                let back =
                    lookback.map_or(Ok(LOOKBACK_COUNT), |text| text.parse::<u64>().map(i128::from));
                let back = back.map_err(|_| {
                    wrong("for a cursor of whole numbers, it is a count".to_owned())
                })?;
                self.number().map(|number| Bound::Number(number.saturating_sub(back)))
            }
        })
    }
}
