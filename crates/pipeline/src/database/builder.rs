//! Gathers a source's values into rows of a table. A value that its column cannot hold exactly is
//! an error, never a rounding or a null.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder,
    RecordBatch, StringViewBuilder, TimestampMicrosecondBuilder,
};
use arrow::datatypes::SchemaRef;
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use shukei_formats::read::plain_decimal;
use shukei_formats::{arrow_type, table_schema};
use shukei_model::{ColumnType, Table, Zone, day_number};

use crate::{Result, StepError};

const BATCH_ROWS: usize = 8192;

pub struct RowBuilder<'a> {
    table: &'a Table,
    schema: SchemaRef,
    zone: &'a Zone,
    columns: Vec<Column>,
    /// The column of the next value.
    next: usize,
    rows: usize,
    push: &'a mut (dyn FnMut(RecordBatch) -> Result<()> + Send),
}

enum Column {
    Text(StringViewBuilder),
    Int(Int64Builder),
    /// With its places, and the least number of units that is too large.
    Decimal(Decimal128Builder, i32, u128),
    Float(Float64Builder),
    Bool(BooleanBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
}

macro_rules! with_builder {
    ($column:expr, $builder:ident => $body:expr) => {
        match $column {
            Column::Text($builder) => $body,
            Column::Int($builder) => $body,
            Column::Decimal($builder, ..) => $body,
            Column::Float($builder) => $body,
            Column::Bool($builder) => $body,
            Column::Date($builder) => $body,
            Column::Timestamp($builder) => $body,
        }
    };
}

/// `digits` × 10^-`places` in units of 10^-`wanted`, if that is exact.
fn rescaled(digits: i128, places: i32, wanted: i32) -> Option<i128> {
    if places == wanted || digits == 0 {
        return Some(digits);
    }
    let scale = 10i128.checked_pow(places.abs_diff(wanted))?;
    if places < wanted {
        digits.checked_mul(scale)
    } else {
        (digits % scale == 0).then(|| digits / scale)
    }
}

impl<'a> RowBuilder<'a> {
    pub(crate) fn new(
        table: &'a Table,
        zone: &'a Zone,
        push: &'a mut (dyn FnMut(RecordBatch) -> Result<()> + Send),
    ) -> Self {
        let columns = table.columns.values().map(|column| match column.kind {
            ColumnType::Text => Column::Text(Default::default()),
            ColumnType::Int => Column::Int(Default::default()),
            kind @ ColumnType::Decimal(digits, places) => Column::Decimal(
                Decimal128Builder::new().with_data_type(arrow_type(kind)),
                places.into(),
                10u128.pow(digits.into()),
            ),
            ColumnType::Float => Column::Float(Default::default()),
            ColumnType::Bool => Column::Bool(Default::default()),
            ColumnType::Date => Column::Date(Default::default()),
            kind @ ColumnType::Timestamp => Column::Timestamp(
                TimestampMicrosecondBuilder::new().with_data_type(arrow_type(kind)),
            ),
        });
        Self {
            table,
            schema: table_schema(table),
            zone,
            columns: columns.collect(),
            next: 0,
            rows: 0,
            push,
        }
    }

    /// The type of the table's column at `position`.
    pub fn kind(&self, position: usize) -> ColumnType {
        self.table.columns[position].kind
    }

    pub fn null(&mut self) -> Result<()> {
        with_builder!(&mut self.columns[self.next], builder => builder.append_null());
        self.advance()
    }

    /// Any value, as SQL spells it. The other calls are only quicker.
    pub fn text(&mut self, text: &str) -> Result<()> {
        let zone = self.zone;
        let time = || {
            text.parse()
                .ok()
                .or_else(|| zone.rules().to_timestamp(text.parse::<DateTime>().ok()?).ok())
        };
        let parsed = match &mut self.columns[self.next] {
            Column::Text(builder) => {
                builder.append_value(text);
                Some(())
            }
            Column::Int(_) | Column::Decimal(..) => match plain_decimal(text) {
                Some((digits, places)) => return self.decimal(digits, places),
                None => None,
            },
            Column::Float(builder) => {
                let is_exact = |value: &f64| {
                    text.parse::<i128>()
                        .ok()
                        .is_none_or(|whole| whole == *value as i128 || value.to_string() == text)
                };
                text.parse().ok().filter(is_exact).map(|value| builder.append_value(value))
            }
            Column::Bool(builder) => match text {
                "1" | "t" | "true" | "TRUE" => Some(true),
                "0" | "f" | "false" | "FALSE" => Some(false),
                _ => None,
            }
            .map(|value| builder.append_value(value)),
            Column::Date(builder) => {
                let midnight =
                    text.parse::<DateTime>().ok().filter(|time| time.time() == Time::midnight());
                midnight.map(|time| builder.append_value(day_number(time.date())))
            }
            Column::Timestamp(builder) => {
                time().map(|time: Timestamp| builder.append_value(time.as_microsecond()))
            }
        };
        parsed.map_or_else(|| Err(self.misfit(text)), Ok).and_then(|()| self.advance())
    }

    /// `digits` × 10^-`places`, for a column of whole numbers or decimals.
    #[inline]
    pub fn decimal(&mut self, digits: i128, places: i32) -> Result<()> {
        let held = match &mut self.columns[self.next] {
            Column::Int(builder) => rescaled(digits, places, 0)
                .and_then(|units| units.try_into().ok())
                .map(|units| builder.append_value(units)),
            Column::Decimal(builder, wanted, bound) => {
                let units =
                    rescaled(digits, places, *wanted).filter(|units| units.unsigned_abs() < *bound);
                units.map(|units| builder.append_value(units))
            }
            _ => None,
        };
        match held {
            Some(()) => self.advance(),
            None => Err(self.misfit(&match usize::try_from(places) {
                Ok(0) => digits.to_string(),
                Ok(places @ ..40) => {
                    let all = format!("{:01$}", digits.unsigned_abs(), places + 1);
                    let (whole, fraction) = all.split_at(all.len() - places);
                    format!("{}{whole}.{fraction}", if digits < 0 { "-" } else { "" })
                }
                _ => format!("{digits}e{}", -places),
            })),
        }
    }

    pub fn float(&mut self, value: f64) -> Result<()> {
        let Column::Float(builder) = &mut self.columns[self.next] else {
            return self.text(&value.to_string());
        };
        builder.append_value(value);
        self.advance()
    }

    /// Days since 1970 for a column of dates, or microseconds for one of timestamps.
    pub fn moment(&mut self, since_1970: i64) -> Result<()> {
        match &mut self.columns[self.next] {
            Column::Date(builder) => builder.append_value(since_1970 as i32),
            Column::Timestamp(builder) => builder.append_value(since_1970),
            _ => return Err(self.misfit("a time")),
        }
        self.advance()
    }

    pub fn misfit(&self, value: &str) -> StepError {
        let (name, kind) = (&self.table.columns.keys()[self.next], self.kind(self.next));
        StepError::Refused(format!(
            "`{name}` is {kind}, which cannot hold {value:.100}; give it another type in the step's `types`"
        ))
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.next += 1;
        if self.next == self.columns.len() {
            (self.next, self.rows) = (0, self.rows + 1);
        }
        if self.rows == BATCH_ROWS { self.finish() } else { Ok(()) }
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let columns = self
            .columns
            .iter_mut()
            .map(|column| with_builder!(column, builder => ArrayBuilder::finish(builder)));
        (self.push)(RecordBatch::try_new(Arc::clone(&self.schema), columns.collect())?)
    }
}
