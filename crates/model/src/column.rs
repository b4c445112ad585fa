use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::schema;
use crate::shorthand::{Shorthand, names};
use crate::{limits, suggest};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum ColumnType {
    Text,
    Int,
    /// With this many digits in all, and this many of them places.
    Decimal(u8, u8),
    Float,
    Bool,
    Date,
    Timestamp,
}

impl ColumnType {
    pub fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal(..))
    }
    /// `decimal(N)`. Up to 18 digits fit the 64 bits that decode fastest, and 28 leave a sum room
    /// to grow within 38.
    pub fn decimal(places: u8) -> Self {
        Self::Decimal(if places <= 4 { 18 } else { 28 }, places)
    }

    /// `decimal(N)` if that has room for so many digits, or else the widest, if there is one.
    pub fn decimal_holding(digits: u32, places: u32) -> Option<Self> {
        let places = u8::try_from(places)
            .ok()
            .filter(|&places| places <= limits::WIDE_DECIMAL_PLACES && digits <= 38)?;
        Some(match Self::decimal(places) {
            usual @ Self::Decimal(room, _)
                if digits <= room.into() && places <= limits::DECIMAL_PLACES =>
            {
                usual
            }
            _ => Self::Decimal(38, places),
        })
    }
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(places) = name.strip_circumfix("decimal(", ')') {
            let (most, widest) = (limits::DECIMAL_PLACES, limits::WIDE_DECIMAL_PLACES);
            let numbers: Result<Vec<u8>, _> =
                places.split(',').map(|number| number.trim().parse()).collect();
            return match numbers.as_deref() {
                Ok(&[places]) if places <= most => Ok(Self::decimal(places)),
                Ok(&[38, places]) if places <= widest => Ok(Self::Decimal(38, places)),
                _ => Err(format!(
                    "`{name}` must give its places alone, from 0 to {most}, or be as wide as `decimal(38, {widest})`"
                )),
            };
        }
        Ok(match name {
            "text" => Self::Text,
            "int" => Self::Int,
            "float" => Self::Float,
            "bool" => Self::Bool,
            "date" => Self::Date,
            "timestamp" => Self::Timestamp,
            _ => {
                let known = ["text", "int", "decimal(2)", "float", "bool", "date", "timestamp"];
                return Err(format!("there is no type `{name}`{}", suggest(name, known)));
            }
        })
    }
}

impl TryFrom<String> for ColumnType {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Decimal(38, places) => return write!(f, "decimal(38, {places})"),
            Self::Decimal(_, places) => return write!(f, "decimal({places})"),
            Self::Text => "text",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Column {
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// Headers under which files hold it, tried in order before its own name.
    #[serde(default, deserialize_with = "names")]
    #[schemars(with = "schema::Names")]
    pub from: Vec<String>,
    /// Some files lack it.
    #[serde(default)]
    pub optional: bool,
    /// How its dates are spelled, such as `%d/%m/%Y`.
    pub format: Option<String>,
}

impl Column {
    pub fn of(kind: ColumnType) -> Self {
        Self { kind, from: Vec::new(), optional: false, format: None }
    }
}

impl Shorthand for Column {
    const MAIN_KEY: &'static str = "type";
}
