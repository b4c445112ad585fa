//! What happened in runs, as their jobs tell it.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;
use shukei_db::sql;
use shukei_jobs::{JobFilter, JobId, JobRecord, State};
use shukei_pipeline::{Done, Parameters};
use utoipa::ToSchema;

use super::{NOTICE, RUN, Run, STEP, StepOrder};
use crate::{Caller, Page, Paging, Result, Service, ServiceError};

/// How far back an earlier run of the same date is looked for.
const RUNS_SEARCHED: u32 = 2000;

#[derive(Debug, Serialize, serde::Deserialize, ToSchema)]
pub struct RunView {
    pub id: JobId,
    pub pipeline: String,
    #[schema(value_type = String, format = Date)]
    pub date: Date,
    pub file: Option<String>,
    pub cause: String,
    /// That of its latest step.
    pub state: State,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    pub error: Option<String>,
    /// Those that it has reached.
    pub steps: Vec<StepView>,
    /// As its latest step got them.
    #[serde(skip)]
    pub(super) parameters: Option<Parameters>,
    /// Some of its notices have yet to be tried.
    #[serde(skip)]
    pub(super) is_notifying: bool,
}

#[derive(Debug, Serialize, serde::Deserialize, ToSchema)]
pub struct StepView {
    pub name: String,
    /// For `jobs retry` and `jobs cancel`.
    pub job: JobId,
    pub state: State,
    pub attempts: u32,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    /// Of its last attempt.
    pub seconds: Option<f64>,
    pub rows: Option<u64>,
    /// Of the table that it changed.
    pub version: Option<u64>,
    pub note: Option<String>,
    pub error: Option<String>,
}

impl Service {
    pub async fn run_view(&self, caller: &Caller, id: JobId) -> Result<RunView> {
        caller.require_admin()?;
        let job = self.jobs.get(id).await?.filter(|job| job.lane == RUN);
        self.view_of(job.ok_or_else(|| ServiceError::NotFound(format!("run {id}")))?).await
    }

    pub async fn list_runs(
        &self,
        caller: &Caller,
        pipeline: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<RunView>> {
        caller.require_admin()?;
        let ((before, limit), mut views) = (paging.bounds()?, Vec::new());
        for job in self.runs(pipeline, before, limit).await? {
            views.push(self.view_of(job).await?);
        }
        Ok(paging.page(views, |run| run.id))
    }

    pub(super) async fn latest_run(
        &self,
        pipeline: &str,
        is_wanted: impl Fn(&Parameters) -> bool,
    ) -> Result<Option<RunView>> {
        for limit in [1, RUNS_SEARCHED] {
            for job in self.runs(Some(pipeline), None, limit).await? {
                if is_wanted(&serde_json::from_str::<Run>(&job.payload)?.parameters) {
                    return self.view_of(job).await.map(Some);
                }
            }
        }
        Ok(None)
    }

    /// The pipeline's runs that have yet to finish, whoever started them.
    pub(super) async fn unfinished_runs(&self, pipeline: &str) -> Result<Vec<JobId>> {
        let ids = sql(
            "SELECT DISTINCT coalesce(parent_id, jobs.id) FROM batches JOIN jobs ON batch_id = batches.id WHERE batches.lane IN (?, ?)",
        );
        let ids = self.db.read(ids.bind(RUN).bind(STEP)).await?;
        let runs = self.jobs.get_many(ids.iter().filter_map(|row| row.get(0).ok())).await?;
        let is_own = |job: &JobRecord| {
            serde_json::from_str::<Run>(&job.payload).is_ok_and(|run| run.pipeline == pipeline)
        };
        Ok(runs.into_iter().filter(is_own).map(|job| job.id).collect())
    }

    /// The earliest date strictly within `dates` whose latest run has not succeeded.
    pub(super) async fn unsuccessful_run(
        &self,
        pipeline: &str,
        dates: (Option<Date>, Date),
    ) -> Result<Option<RunView>> {
        let mut latest = std::collections::BTreeMap::new();
        for job in self.runs(Some(pipeline), None, RUNS_SEARCHED).await? {
            let Parameters { date, file, .. } =
                serde_json::from_str::<Run>(&job.payload)?.parameters;
            if dates.0 < Some(date) && date < dates.1 {
                latest.entry((date, file)).or_insert(job);
            }
        }
        for job in latest.into_values() {
            let run = self.view_of(job).await?;
            if run.state != State::Succeeded {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    /// Newest first.
    async fn runs(
        &self,
        pipeline: Option<&str>,
        before: Option<JobId>,
        limit: u32,
    ) -> Result<Vec<JobRecord>> {
        let start = pipeline.map(|name| format!("{{\"pipeline\":{},", crate::to_json(&name)));
        let ids = sql("SELECT id FROM jobs WHERE lane = 'pipeline.run'")
            .then_some("AND payload > ?", start.clone())
            .then_some("AND payload < ?", start.map(|start| format!("{start}{}", char::MAX)))
            .then_some("AND id < ?", before);
        let ids = self.db.read(ids.then("ORDER BY id DESC LIMIT ?").bind(limit)).await?;
        let mut jobs = self.jobs.get_many(ids.iter().filter_map(|row| row.get(0).ok())).await?;
        jobs.sort_by_key(|job| -job.id);
        Ok(jobs)
    }

    async fn view_of(&self, job: JobRecord) -> Result<RunView> {
        let Run { pipeline, mut parameters, cause, .. } = serde_json::from_str(&job.payload)?;
        let children = self
            .jobs
            .list(&JobFilter { parent_id: Some(job.id), ..Default::default() }, u32::MAX)
            .await?;
        let (mut steps, mut latest) = (Vec::new(), &job);
        for child in children.iter().rev().filter(|child| child.lane == STEP) {
            let order: StepOrder = serde_json::from_str(&child.payload)?;
            let done: Option<Done> =
                child.result.as_deref().map(serde_json::from_str).transpose()?;
            steps.push(StepView {
                name: order.step,
                job: child.id,
                state: child.state,
                attempts: child.attempts,
                started_at: child.started_at,
                seconds: child
                    .started_at
                    .zip(child.finished_at)
                    .map(|(start, end)| end.duration_since(start).as_secs_f64()),
                rows: done.as_ref().map(|done| done.rows),
                version: done.as_ref().and_then(|done| done.version),
                note: done.and_then(|done| done.note),
                error: child.note.clone(),
            });
            (parameters, latest) = (order.parameters, child);
        }
        let is_untried = |child: &JobRecord| {
            child.lane == NOTICE && !child.state.is_finished() && child.note.is_none()
        };
        Ok(RunView {
            id: job.id,
            pipeline,
            date: parameters.date,
            file: parameters.file.clone(),
            cause,
            state: latest.state,
            created_at: job.created_at,
            finished_at: latest.finished_at,
            error: latest.note.clone(),
            steps,
            parameters: Some(parameters),
            is_notifying: children.iter().any(is_untried),
        })
    }
}
