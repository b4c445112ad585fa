use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Invalid, ReportRequest, Zone, limits};

/// A report that is built again at each occurrence of a cron.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleRequest {
    /// Unique to its owner.
    pub name: String,
    #[schema(example = "0 6 * * *")]
    pub cron: String,
    /// Of the cron and of the report's days. Defaults to the account's, then the project's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Zone>,
    pub report: ReportRequest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deliver: Option<Deliver>,
    /// Makes one report for each account instead of one for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_each: Option<ForEach>,
    /// What to make up for after downtime. Defaults to `latest`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catch_up: Option<CatchUp>,
    /// A report with no rows is built but not delivered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_when_empty: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ForEach {
    Account,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CatchUp {
    #[default]
    Latest,
    All,
    /// An occurrence that is over an hour late is dropped.
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deliver {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub email: Vec<String>,
    /// With `for_each`, the column of the accounts table that holds each account's addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub email_column: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<String>,
}

impl ScheduleRequest {
    /// Checks what needs no project.
    pub fn check(&self) -> Result<(), Invalid> {
        let most = limits::NAME_BYTES;
        if self.name.trim().is_empty()
            || self.name.len() > most
            || self.name.contains(char::is_control)
        {
            return Err(Invalid::new("name", format!("a name is one line of 1 to {most} bytes")));
        }
        if self.report.deliver.is_some() {
            return Err(Invalid::new(
                "report.deliver",
                "in a schedule, `deliver` goes beside `report`",
            ));
        }
        if self.deliver.as_ref().is_some_and(|deliver| deliver.email_column.is_some())
            && self.for_each.is_none()
        {
            return Err(Invalid::new(
                "deliver.email_column",
                "it needs `\"for_each\": \"account\"`",
            ));
        }
        Ok(())
    }
}
