//! The rows of a binary `COPY`, which costs the server half of what text does.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use shukei_model::{ColumnType, Zone};

use super::{ZONED, ZONELESS};
use crate::database::{RowBuilder, SourceColumn};
use crate::{Result, StepError};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
const HEADER_BYTES: usize = SIGNATURE.len() + 8;
/// PostgreSQL counts from 2000.
const EPOCH_DAYS: i64 = 10_957;
const DAY_MICROS: i64 = 86_400_000_000;
/// 0001-01-02 to 9999-12-29, which are within every engine's calendar in any zone. Infinity is their end.
const DAYS: (i64, i64) = (-719_161, 2_932_894);

/// How a column's values come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wire {
    Int,
    Numeric,
    Float,
    Bool,
    Date,
    Timestamp,
    Zoneless,
    Uuid,
    Text,
    /// The server spells it out.
    Other,
}

impl Wire {
    pub fn of(column: &SourceColumn, wanted: ColumnType) -> Self {
        match (column.native.as_str(), wanted) {
            ("smallint" | "integer" | "bigint", ColumnType::Int | ColumnType::Decimal(..)) => {
                Self::Int
            }
            ("numeric", ColumnType::Int | ColumnType::Decimal(..)) => Self::Numeric,
            ("double precision", _) => Self::Float,
            ("boolean", _) => Self::Bool,
            ("date", ColumnType::Date) => Self::Date,
            (ZONED, ColumnType::Timestamp) => Self::Timestamp,
            (ZONELESS, ColumnType::Timestamp) => Self::Zoneless,
            ("uuid", _) => Self::Uuid,
            ("text" | "character varying" | "json", _) => Self::Text,
            _ => Self::Other,
        }
    }

    pub fn cast(self) -> &'static str {
        if self == Self::Other { "::text" } else { "" }
    }

    fn read(self, bytes: &[u8], zone: &Zone, rows: &mut RowBuilder) -> Result<()> {
        let since_1970 = |unit: i64| {
            int(bytes).saturating_add(EPOCH_DAYS * unit).clamp(DAYS.0 * unit, DAYS.1 * unit)
        };
        match self {
            Self::Int => rows.decimal(int(bytes).into(), 0),
            Self::Numeric => match numeric(bytes) {
                Some((digits, places)) => rows.decimal(digits, places),
                None => Err(rows.misfit("a value that is not a number, or has over 38 digits")),
            },
            Self::Float => rows.float(f64::from_bits(int(bytes) as u64)),
            Self::Bool => rows.text(if bytes == [0] { "false" } else { "true" }),
            Self::Date => rows.moment(since_1970(1)),
            Self::Timestamp => rows.moment(since_1970(DAY_MICROS)),
            Self::Zoneless => {
                let wall = Timestamp::from_microsecond(since_1970(DAY_MICROS))
                    .map(|time| TimeZone::UTC.to_datetime(time));
                rows.moment(
                    wall.and_then(|wall| zone.rules().to_timestamp(wall))
                        .map_err(|_| damaged())?
                        .as_microsecond(),
                )
            }
            Self::Uuid => {
                let id = uuid::Uuid::from_slice(bytes).map_err(|_| damaged())?;
                rows.text(id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
            }
            Self::Text | Self::Other => {
                rows.text(std::str::from_utf8(bytes).map_err(|_| damaged())?)
            }
        }
    }
}

fn damaged() -> StepError {
    StepError::Unavailable("the server sent a row that cannot be read".to_owned())
}

fn int(bytes: &[u8]) -> i64 {
    match *bytes {
        [a, b] => i16::from_be_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        _ => i64::from_be_bytes(bytes.try_into().unwrap_or_default()),
    }
}

/// Digits and places, from a count, a weight, a sign, a scale and digits in base 10,000.
fn numeric(bytes: &[u8]) -> Option<(i128, i32)> {
    let mut words = bytes.as_chunks::<2>().0.iter().map(|word| int(word));
    let [count, weight, sign, scale] = [words.next()?, words.next()?, words.next()?, words.next()?];
    let places = 4 * (count - 1 - weight);
    // The last word may be padded beyond the scale, which could overflow a number that fits.
    let padding = (places - scale).clamp(0, 3) as u32;
    let digits = words.enumerate().try_fold(0i128, |digits, (position, word)| {
        let cut = if position as i64 == count - 1 { 10i64.pow(padding) } else { 1 };
        digits.checked_mul((10_000 / cut).into())?.checked_add((word / cut).into())
    })?;
    let digits = match sign {
        0 => digits,
        0x4000 => -digits,
        _ => return None,
    };
    Some((digits, places as i32 - padding as i32))
}

/// A message is one row. The first has the header before it, and the last is only a count of -1.
pub(super) fn read_row(
    message: &[u8],
    wires: &[Wire],
    zone: &Zone,
    rows: &mut RowBuilder,
) -> Result<()> {
    let mut rest = message
        .get(if message.starts_with(SIGNATURE) { HEADER_BYTES.. } else { 0.. })
        .ok_or_else(damaged)?;
    let mut take = |length: usize| rest.split_off(..length).ok_or_else(damaged);
    if int(take(2)?) == -1 {
        return Ok(());
    }
    for wire in wires {
        match usize::try_from(int(take(4)?)) {
            Ok(length) => wire.read(take(length)?, zone, rows)?,
            Err(_) => rows.null()?,
        }
    }
    Ok(())
}
