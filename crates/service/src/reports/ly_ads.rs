//! Reports that were asked for through the LY Ads API. Each keeps the definition that it was asked
//! with, and belongs to one account.

use serde_json::Value;
use shukei_jobs::JobId;
use shukei_model::{ReportRequest, Zone};

use super::{Report, ReportView, Via};
use crate::{Caller, DatasetView, Result, Service, ServiceError};

pub struct LyReport {
    pub view: ReportView,
    pub definition: Value,
}

/// The jobs' once keys start with it, which is how an account's are found.
fn key_prefix(account: i64) -> String {
    format!("ly {account} ")
}

impl Service {
    /// The dataset that the API reports on, and the zone of its timestamps.
    pub async fn ly_dataset(&self, caller: &Caller) -> Result<(DatasetView, Zone)> {
        let settings = self.settings();
        let missing = || ServiceError::NotFound("`ly_api` in shukei.yaml".to_owned());
        let dataset = &settings.project().ly_api.as_ref().ok_or_else(missing)?.dataset;
        Ok((self.dataset(caller, dataset).await?, settings.project().timezone.clone()))
    }

    pub async fn add_ly_report(
        &self,
        caller: &Caller,
        account: i64,
        (request, definition): (ReportRequest, Value),
    ) -> Result<JobId> {
        let once_key = format!("{}{:016x}", key_prefix(account), rand::random::<u64>());
        self.order(caller, request, Some(once_key), Via::LyApi { account, definition }).await
    }

    /// Those among `ids`, or else all of the account's, newest first.
    pub async fn ly_reports(
        &self,
        caller: &Caller,
        account: i64,
        ids: Option<&[JobId]>,
    ) -> Result<Vec<LyReport>> {
        let (mut jobs, mut reports) =
            (self.jobs.with_prefix(&key_prefix(account), ids).await?, Vec::new());
        jobs.sort_by_key(|job| -job.id);
        for job in jobs {
            let mut report = Report::of(job)?;
            if let Some(definition) =
                report.order.ly.take().filter(|_| report.is_visible_to(caller))
            {
                reports.push(LyReport { view: report.view(caller), definition });
            }
        }
        Ok(reports)
    }
}
