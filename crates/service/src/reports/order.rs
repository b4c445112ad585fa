//! What a report's job holds: the order that it was given, and where the result is.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use shukei_formats::write::WriteOptions;
use shukei_jobs::JobId;
use shukei_model::{Deliver, EngineName, Invalid, ReportRequest};
use shukei_report::{Audience, Catalog, Plan, Scope, Versions};

/// How the note of a report that waits for its data begins.
pub(super) const WAITING: &str = "complete data for";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub request: ReportRequest,
    pub scope: Scope,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occurrence: Option<Occurrence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipients: Option<Deliver>,
    /// What was already wrong when its schedule fired. It is a job all the same, so that it fails
    /// where its owner can see.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<crate::events::Origin>,
    /// The report whose figures were restated, which this one is sent in place of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrects: Option<JobId>,
    /// Its definition, if it was asked for through the LY Ads API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ly: Option<serde_json::Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Occurrence {
    pub schedule: String,
    /// It was run by hand, and so does not wait for its data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_hand: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_when_empty: bool,
}

/// A stretch of the job's object.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub offset: u64,
    pub bytes: u64,
    /// The object holds no other report.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alone: bool,
    pub rows: u64,
    pub versions: Versions,
    pub data_through: Option<Date>,
    #[serde(default, skip_serializing_if = "EngineName::is_embedded")]
    pub engine: EngineName,
    /// The hash of the tables and datasets that it was built from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definitions: Option<String>,
}

impl Stored {
    pub fn range(&self) -> std::ops::Range<u64> {
        self.offset..self.offset + self.bytes
    }
}

/// For the audit trail, which outlives the job.
pub(super) fn summary(
    request: &ReportRequest,
    scope: &Scope,
    deliver: Option<&Deliver>,
) -> serde_json::Value {
    serde_json::json!({
        "dataset": request.dataset, "accounts": scope.accounts, "fields": request.fields,
        "days": scope.days.to_string(), "deliver": deliver,
    })
}

impl Order {
    pub fn summary(&self) -> serde_json::Value {
        summary(&self.request, &self.scope, self.recipients.as_ref())
    }

    pub fn plan(&self, catalog: &Catalog, audience: Audience) -> Result<Plan, Invalid> {
        let mut plan = Plan::new(catalog, audience, &self.request, self.scope.clone())?;
        plan.output.is_ly_style = self.ly.is_some();
        Ok(plan)
    }

    /// Safe in any folder and any header, whatever the schedule is called.
    pub fn file_name(&self, id: JobId, due_at: Option<Timestamp>) -> String {
        let extension = WriteOptions::of(&self.request).extension();
        let Some((occurrence, due_at)) = self.occurrence.as_ref().zip(due_at) else {
            return format!("report_{id}.{extension}");
        };
        let name = occurrence
            .schedule
            .replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "-");
        format!("{name}_{}_{id}.{extension}", due_at.strftime("%Y%m%dT%H%MZ"))
    }
}
