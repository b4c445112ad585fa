//! A report as it is asked for: the same JSON serves the API, schedules and the command line.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::{Compare, Days, Deliver, Invalid, NamedRange, Zone, limits, word};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportRequest {
    pub dataset: String,
    /// Defaults to all that the caller may see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accounts: Option<Accounts>,
    /// The columns. The dimensions among them are the grouping.
    pub fields: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<NamedRange>,
    /// The first day, instead of `range`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = Date)]
    pub from: Option<Date>,
    /// The last day, included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = Date)]
    pub to: Option<Date>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Zone>,
    /// Follows each metric with its earlier value, its change and its change in percent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compare: Option<Compare>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    /// Fields, each with a leading `-` to descend.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sort: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub totals: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<FileFormat>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// Puts the fields' labels in the header instead of their names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
    /// In CSV and TSV, gives text that a spreadsheet would run a leading `'`. Defaults to true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escape_formulas: Option<bool>,
    /// In CSV and TSV, false leaves out the row of names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<bool>,
    /// Who to tell when it is finished. A schedule has its own, beside its report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deliver: Option<Deliver>,
    /// Read the tables as they were known at this time. For admins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub as_of: Option<jiff::Timestamp>,
}

impl ReportRequest {
    /// Checks what needs no dataset.
    pub fn check(&self) -> Result<(), Invalid> {
        let at_most = |place: &str, count: usize, most: usize| match count > most {
            true => Err(Invalid::new(place, format!("{count} is more than the limit of {most}"))),
            false => Ok(()),
        };
        at_most("fields", self.fields.len(), limits::FIELDS)?;
        at_most("filters", self.filters.len(), limits::FIELDS)?;
        at_most("sort", self.sort.len(), limits::FIELDS)?;
        for filter in &self.filters {
            at_most("filters", filter.values.len(), limits::FILTER_VALUES)?;
        }
        if let Some(Accounts::Only(accounts)) = &self.accounts {
            at_most("accounts", accounts.len(), limits::ACCOUNTS)?;
            if accounts.is_empty() {
                return Err(Invalid::new("accounts", "name at least one account, or leave it out"));
            }
        }
        if self.fields.is_empty() {
            return Err(Invalid::new("fields", "name at least one field"));
        }
        self.check_output().and_then(|()| self.check_days())
    }

    pub fn check_output(&self) -> Result<(), Invalid> {
        let format = self.format.unwrap_or_default();
        match self.encoding.is_some_and(|encoding| !format.takes(encoding)) {
            true => Err(Invalid::new(
                "encoding",
                format!("it is for csv, tsv and xml, not {}", word(&format)),
            )),
            false => Ok(()),
        }
    }

    fn check_days(&self) -> Result<(), Invalid> {
        for (place, date) in [("from", self.from), ("to", self.to)] {
            if date.is_some_and(|date| date.year() < 1) {
                return Err(Invalid::new(place, "the year must be from 1 to 9999"));
            }
        }
        match (self.range, self.from, self.to) {
            (Some(_), Some(_), _) | (Some(_), _, Some(_)) => {
                Err(Invalid::new("range", "give `range`, or `from` and `to`, but not both"))
            }
            (_, Some(from), Some(to)) if to < from => {
                Err(Invalid::new("to", format!("{to} is before `from`, {from}")))
            }
            (None | Some(NamedRange::AllTime), None, _) | (None, _, None)
                if self.compare.is_some() =>
            {
                Err(Invalid::new("compare", "a comparison needs a range with a start and an end"))
            }
            _ => Ok(()),
        }
    }

    /// The days that the report covers if it is asked for at `time`.
    pub fn days_at(&self, time: Timestamp, zone: &Zone) -> Days {
        match self.range {
            Some(range) => range.days(zone.date_at(time)),
            None => Days {
                from: self.from.unwrap_or(Days::ALL.from),
                to: self.to.unwrap_or(Days::ALL.to),
            },
        }
    }
}

/// Accounts by id, or `"all"`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Accounts {
    All,
    Only(Vec<String>),
}

impl Serialize for Accounts {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::All => to.serialize_str("all"),
            Self::Only(accounts) => accounts.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Accounts {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AccountsVisitor)
    }
}

struct AccountsVisitor;

impl<'de> Visitor<'de> for AccountsVisitor {
    type Value = Accounts;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of accounts, or \"all\"")
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Accounts, E> {
        match word {
            "all" => Ok(Accounts::All),
            _ => Err(E::invalid_value(de::Unexpected::Str(word), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Accounts, A::Error> {
        let mut accounts = Vec::new();
        while let Some(Scalar(account)) = items.next_element()? {
            accounts.push(account);
        }
        Ok(Accounts::Only(accounts))
    }
}

impl ToSchema for Accounts {}

impl utoipa::PartialSchema for Accounts {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        use utoipa::openapi::schema::{ArrayBuilder, ObjectBuilder, OneOfBuilder, Type};
        let all = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["all"]));
        OneOfBuilder::new().item(ArrayBuilder::new().items(Scalar::schema())).item(all).into()
    }
}

/// A string, number or boolean, kept as text until the type of its field is known.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Scalar(pub String);

impl TryFrom<serde_json::Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        use serde_json::Value;
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("expected a string, a number or a boolean"),
        }
    }
}

impl ToSchema for Scalar {}

impl utoipa::PartialSchema for Scalar {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        use utoipa::openapi::schema::{ObjectBuilder, SchemaType, Type};
        let types = SchemaType::from_iter([Type::String, Type::Number, Type::Boolean]);
        ObjectBuilder::new().schema_type(types).into()
    }
}

/// On a dimension it chooses rows; on a metric it chooses groups.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    pub field: String,
    pub op: Op,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Scalar>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Eq,
    Ne,
    Gt,
    Gte,
    Lt,
    Lte,
    In,
    NotIn,
    Contains,
    IsNull,
    NotNull,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    #[default]
    Csv,
    Tsv,
    Xlsx,
    Xml,
    Json,
    Jsonl,
    Parquet,
    Arrow,
}

impl FileFormat {
    /// JSON is UTF-8 by its standard, and the binary formats have no encoding.
    fn takes(self, encoding: Encoding) -> bool {
        encoding == Encoding::Utf8 || matches!(self, Self::Csv | Self::Tsv | Self::Xml)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Encoding {
    #[default]
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "utf-8-bom")]
    Utf8Bom,
    #[serde(rename = "shift_jis")]
    ShiftJis,
    #[serde(rename = "utf-16le")]
    Utf16Le,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    Gzip,
    Zip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    En,
    Ja,
}
