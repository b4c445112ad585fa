use serde::{Deserialize, Serialize};

use crate::{Invalid, ReportRequest, Zone, limits};

/// A report that is built again at each occurrence of a cron.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleRequest {
    /// Unique to its owner.
    pub name: String,
    #[schema(example = "0 6 * * *")]
    pub cron: String,
    /// Of the cron and of the report's days. Defaults to the project's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<Zone>,
    pub report: ReportRequest,
}

impl ScheduleRequest {
    pub fn check_name(&self) -> Result<(), Invalid> {
        let most = limits::NAME_BYTES;
        if self.name.trim().is_empty() || self.name.len() > most || self.name.contains(char::is_control) {
            return Err(Invalid::new("name", format!("a name is one line of 1 to {most} bytes")));
        }
        Ok(())
    }
}
