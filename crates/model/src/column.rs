use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::shorthand::{Shorthand, names};
use crate::{limits, suggest};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum ColumnType {
    Text,
    Int,
    /// With this many places.
    Decimal(u8),
    Float,
    Bool,
    Date,
    Timestamp,
}

impl ColumnType {
    /// How many digits a decimal holds in all. Up to 18 fit the 64 bits that decode fastest, and
    /// 28 leave a sum room to grow within 38.
    pub fn decimal_digits(places: u8) -> u8 {
        if places <= 4 { 18 } else { 28 }
    }
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(places) = name.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')'))
        {
            let most = limits::DECIMAL_PLACES;
            return match places.trim().parse() {
                Ok(places) if places <= most => Ok(Self::Decimal(places)),
                _ => Err(format!("`{name}` must give its places alone, from 0 to {most}")),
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
            Self::Decimal(places) => return write!(f, "decimal({places})"),
            Self::Text => "text",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// Headers under which files hold it, tried in order before its own name.
    #[serde(default, deserialize_with = "names")]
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
