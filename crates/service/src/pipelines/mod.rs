//! Pipelines, on the job system. A run is a job, and each of its steps is one that the job before
//! it enqueues as it completes. So a run survives any crash, and is resumed like any dead job.

mod arrivals;
mod notices;
mod runs;
mod steps;
mod triggers;
mod waiting;

use jiff::Timestamp;
use jiff::civil::Date;

pub use runs::{RunView, StepView};
use serde::{Deserialize, Serialize};
use shukei_jobs::{JobId, NewBatch, NewJob};
use shukei_model::{Cron, Invalid, Pipeline};
use shukei_pipeline::files::Pattern;
use shukei_pipeline::{Parameters, StepError};
pub(crate) use steps::{Starter, Stepper};
use utoipa::ToSchema;

use crate::settings::Settings;
use crate::{Caller, Result, Service, ServiceError, to_json};

pub(crate) const LANES: &str = "pipeline.";
pub(crate) const RUN: &str = "pipeline.run";
pub(crate) const STEP: &str = "pipeline.step";
pub(crate) const NOTICE: &str = "pipeline.notice";

/// What a run's job holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Run {
    /// First, since runs are found by how their payload starts.
    pipeline: String,
    parameters: Parameters,
    cause: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    from: Option<String>,
}

/// What a step's job holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct StepOrder {
    run: JobId,
    pipeline: String,
    step: String,
    parameters: Parameters,
}

impl Run {
    fn new(pipeline: &str, parameters: Parameters, cause: impl Into<String>) -> Self {
        Self { pipeline: pipeline.to_owned(), parameters, cause: cause.into(), from: None }
    }

    /// A pipeline's runs start one at a time, so its files are loaded in the order of their arrival.
    fn batch(&self, once_key: Option<String>) -> NewBatch {
        let job = NewJob { once_key, payload: to_json(self), ..Default::default() };
        NewBatch {
            lane: RUN.to_owned(),
            tenant: self.pipeline.clone(),
            due_at: None,
            jobs: vec![job],
        }
    }
}

fn after_key(run: JobId, pipeline: &str) -> String {
    format!("run after {run} {pipeline}")
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RunRequest {
    /// Yesterday, or with `from` the latest run's.
    #[schema(value_type = Option<String>, format = Date)]
    pub date: Option<Date>,
    pub file: Option<String>,
    /// The step to start at, with the values that the latest run of the same date had got.
    pub from: Option<String>,
    /// Incremental syncs read their whole tables, with the columns that those have now.
    pub full: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PipelineView {
    pub name: String,
    pub steps: Vec<String>,
    pub cron: Option<String>,
    pub files: Option<String>,
    pub after: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_at: Option<Timestamp>,
    pub latest: Option<RunView>,
}

impl From<StepError> for ServiceError {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Refused(why) => Self::Broken(why),
            StepError::Unavailable(why) => Self::Unavailable(why),
        }
    }
}

impl Settings {
    fn pipeline(&self, name: &str) -> Result<&Pipeline> {
        let pipelines = &self.project().pipelines;
        let missing = || {
            ServiceError::NotFound(format!(
                "pipeline `{name}`{}",
                shukei_model::suggest(name, pipelines.keys())
            ))
        };
        pipelines.get(name).ok_or_else(missing)
    }

    /// The date of a run that starts at `time` and is given none.
    fn date_at(&self, pipeline: &Pipeline, time: Timestamp) -> Date {
        let today = self.project().timezone.date_at(time);
        pipeline.trigger.date.unwrap_or_default().on(today)
    }

    fn cron_of(&self, pipeline: &Pipeline) -> Option<Cron> {
        Cron::new(pipeline.trigger.cron.as_ref()?, self.project().timezone.clone()).ok()
    }
}

impl Service {
    pub async fn list_pipelines(&self, caller: &Caller) -> Result<Vec<PipelineView>> {
        caller.require_admin()?;
        let (settings, mut views) = (self.settings(), Vec::new());
        for (name, pipeline) in &settings.project().pipelines {
            views.push(PipelineView {
                name: name.clone(),
                steps: pipeline.steps.iter().map(|step| step.name.clone()).collect(),
                cron: pipeline.trigger.cron.clone(),
                files: pipeline.trigger.files.as_ref().map(ToString::to_string),
                after: pipeline.trigger.after.clone(),
                next_at: settings
                    .cron_of(pipeline)
                    .and_then(|cron| cron.next_after(self.clock.now())),
                latest: self.latest_run(name, |_| true).await?,
            });
        }
        Ok(views)
    }

    /// Returns once the run is durable.
    pub async fn start_run(
        &self,
        caller: &Caller,
        name: &str,
        request: RunRequest,
    ) -> Result<JobId> {
        caller.require_admin()?;
        let settings = self.settings();
        let pipeline = settings.pipeline(name)?;
        let date =
            request.date.or_else(|| Pattern::date_in(&pipeline.trigger, request.file.as_deref()?));
        let mut parameters = Parameters::new(
            date.unwrap_or(settings.date_at(pipeline, self.clock.now())),
            request.file.clone(),
        );
        if let Some(from) = &request.from {
            let names = || pipeline.steps.iter().map(|step| &step.name);
            names()
                .find(|name| *name == from)
                .ok_or_else(|| Invalid::unknown("from", "step", from, names()))?;
            let is_same = |run: &Parameters| {
                date.is_none_or(|date| date == run.date)
                    && (request.file.is_none() || request.file == run.file)
            };
            parameters = self
                .latest_run(name, is_same)
                .await?
                .and_then(|earlier| earlier.parameters)
                .unwrap_or(parameters);
        }
        parameters.full = request.full;
        let run = Run { from: request.from, ..Run::new(name, parameters, "by hand") };
        let (jobs, entry) =
            (self.jobs.clone(), self.entry(caller, "pipeline.run", serde_json::to_value(&run)?));
        let started = self.db.write(|tx| async move {
            let id = jobs.enqueue_one(&tx, run.batch(None)).await?;
            tx.execute(entry.about(id)).await.map(|_| id)
        });
        let id = started.await?.expect("it has no key that could be taken");
        self.jobs.announce_work();
        Ok(id)
    }
}
