//! The parts of `shukei.yaml` that are about the service rather than the data.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::{ColumnType, Invalid, Table};

/// A table with one row an account, and what its columns mean.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccountsTable {
    pub table: String,
    pub timezone: Option<String>,
    /// The account's agency.
    pub parent: Option<String>,
    /// The addresses that an agency's schedule may mail its clients at.
    pub email: Option<String>,
}

impl AccountsTable {
    /// The column that names the account: the table's `account`, or else its key.
    pub fn id_column(table: &Table) -> Option<&str> {
        <[&str; 1]>::try_from(table.full_key())
            .ok()
            .map(|[only]| only)
            .or(table.account.as_deref().filter(|_| table.key.is_empty()))
    }

    pub(crate) fn check(&self, tables: &IndexMap<String, Arc<Table>>) -> Result<(), Invalid> {
        let table = tables
            .get(&self.table)
            .ok_or_else(|| Invalid::unknown("table", "table", &self.table, tables.keys()))?;
        if Self::id_column(table).is_none() {
            return Err(Invalid::new(
                "table",
                format!("`{}` needs the account's id as its only `key`", self.table),
            ));
        }
        for (place, name) in
            [("timezone", &self.timezone), ("parent", &self.parent), ("email", &self.email)]
        {
            let Some(name) = name.as_ref().filter(|_| !table.is_unfilled()) else { continue };
            let column = table
                .columns
                .get(name)
                .ok_or_else(|| Invalid::unknown(place, "column", name, table.columns.keys()))?;
            if column.kind != ColumnType::Text
                && (place, column.kind) != ("parent", ColumnType::Int)
            {
                return Err(Invalid::new(place, format!("`{name}` must be text")));
            }
        }
        Ok(())
    }
}

/// What one customer may use. The operator and admin keys have no limits.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub unfinished_reports: u32,
    pub requests_per_second: NonZeroU32,
    pub report_megabytes: u32,
    pub schedules: u32,
}

impl Default for Limits {
    fn default() -> Self {
        let requests_per_second = NonZeroU32::new(2000).unwrap_or(NonZeroU32::MAX);
        Self {
            unfinished_reports: 1000,
            requests_per_second,
            report_megabytes: 2048,
            schedules: 10_000,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Mail {
    /// For each process that sends. Unset, there is no cap.
    pub per_second: Option<NonZeroU32>,
    /// A larger file is linked instead of attached.
    pub attachment_megabytes: u32,
}

impl Default for Mail {
    fn default() -> Self {
        // Encoding adds a third, and many servers stop at 10.
        Self { per_second: None, attachment_megabytes: 7 }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Webhooks {
    /// What webhooks may reach although it is not on the public internet.
    pub allow: Vec<Allowed>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Allowed {
    Network(IpNet),
    Host(String),
}

impl TryFrom<String> for Allowed {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) => Ok(Self::Network(network)),
            Err(_) if text.contains(['/', ':', '*', ' ']) || text.is_empty() => Err(format!(
                "`{text}` is not a host name, an address or a network such as 10.1.0.0/16"
            )),
            Err(_) => Ok(Self::Host(text.to_lowercase())),
        }
    }
}

/// Such as `90s`, `12h` or `7d`.
pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    const LONGEST: Duration = Duration::from_hours(24 * 3660);
    let text = crate::Scalar::deserialize(from)?.0;
    let span = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let duration = span
        .ok()
        .and_then(|span| Duration::try_from(span).ok())
        .filter(|duration| *duration <= LONGEST);
    duration.ok_or_else(|| {
        serde::de::Error::custom(format!(
            "`{text}` is not a duration such as 12h or 7d, of at most ten years"
        ))
    })
}
