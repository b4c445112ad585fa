//! Jobs of every kind, as operators see and steer them.

use jiff::Timestamp;
use serde::Serialize;
use shukei_jobs::{JobFilter, JobId, JobRecord, State};

use crate::{Caller, Page, Paging, Result, Service, ServiceError};

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct JobView {
    pub id: JobId,
    #[schema(example = "report.scheduled")]
    pub kind: String,
    pub state: State,
    pub attempts: u32,
    /// The key that it belongs to, or null for the operator.
    pub key: Option<i64>,
    /// The job that it follows from.
    pub parent: Option<JobId>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// Why it last failed, or what it waits for.
    pub error: Option<String>,
    pub payload: serde_json::Value,
}

impl From<JobRecord> for JobView {
    fn from(job: JobRecord) -> Self {
        Self {
            id: job.id,
            kind: job.lane,
            state: job.state,
            attempts: job.attempts,
            key: Some(job.owner).filter(|&owner| owner != Caller::OPERATOR.owner),
            parent: job.parent_id,
            created_at: job.created_at,
            finished_at: job.finished_at,
            error: job.detail.or(job.note),
            payload: serde_json::from_str(&job.payload).unwrap_or_default(),
        }
    }
}

impl Service {
    pub async fn list_jobs(
        &self,
        caller: &Caller,
        state: Option<State>,
        paging: &Paging,
    ) -> Result<Page<JobView>> {
        caller.require_admin()?;
        let (before, limit) = paging.bounds()?;
        let jobs =
            self.jobs.list(&JobFilter { state, before, ..Default::default() }, limit).await?;
        Ok(paging.page(jobs.into_iter().map(JobView::from).collect(), |job| job.id))
    }

    pub async fn job(&self, caller: &Caller, id: JobId) -> Result<JobView> {
        caller.require_admin()?;
        self.jobs
            .get(id)
            .await?
            .map(JobView::from)
            .ok_or_else(|| ServiceError::NotFound(format!("job {id}")))
    }

    pub async fn retry_job(&self, caller: &Caller, id: JobId) -> Result<JobView> {
        let state = self.job(caller, id).await?.state.name();
        match self.jobs.resend(Some(id)).await? {
            0 => Err(ServiceError::Conflict(format!(
                "job {id} is {state}; only a dead or cancelled job can be retried"
            ))),
            _ => self.job(caller, id).await,
        }
    }

    /// Says how many there were.
    pub async fn retry_dead_jobs(&self, caller: &Caller) -> Result<u64> {
        caller.require_admin()?;
        Ok(self.jobs.resend(None).await?)
    }

    pub async fn cancel_job(&self, caller: &Caller, id: JobId) -> Result<JobView> {
        self.job(caller, id).await?;
        let (cancelled, job) = (self.jobs.cancel(id).await?, self.job(caller, id).await?);
        if cancelled {
            Ok(job)
        } else {
            Err(ServiceError::Conflict(format!(
                "job {id} has finished: it is {}",
                job.state.name()
            )))
        }
    }
}
