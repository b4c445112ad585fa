//! The jobs that start a run and that run its steps, and what follows from each.

use std::sync::Arc;

use async_trait::async_trait;
use shukei_jobs::{Claim, Failure, Handler, Job, JobId, NewBatch, NewJob, Outage, Output, Verdict};
use shukei_model::{Action, ColumnType, Moment, Pipeline, Step};
use shukei_pipeline::{Context, Done, Parameters, StepError, Value};
use tokio_util::sync::CancellationToken;

use super::notices::Notice;
use super::{Run, STEP, StepOrder, after_key};
use crate::settings::Settings;
use crate::{Result, Service, to_json};

fn gone(what: &str, name: &str) -> Verdict {
    Verdict::Fail(Failure::new(format!("shukei.yaml no longer has the {what} `{name}`")))
}

/// A step's job, and the notices of its start. Steps that write one table's same date take turns.
fn begin(pipeline: &Pipeline, order: StepOrder) -> Vec<NewBatch> {
    let step = pipeline.steps.iter().find(|step| step.name == order.step);
    let tenant = match step.map(Step::action) {
        Some(Action::Export(export)) => format!("export {} {}", export.to, export.into),
        Some(action) if let Some(table) = action.writes() => {
            format!("table {table} {}", order.parameters.date)
        }
        _ => format!("run {}", order.run),
    };
    let job = NewJob { parent_id: Some(order.run), payload: to_json(&order), ..Default::default() };
    let mut batches = Notice::of_step(&order, Moment::Start, None)
        .batches(step.and_then(|step| step.notify.as_ref()));
    batches.push(NewBatch { lane: STEP.to_owned(), tenant, due_at: None, jobs: vec![job] });
    batches
}

pub(crate) struct Starter(pub Service);

#[async_trait]
impl Handler for Starter {
    /// Hands off the name of the first step.
    async fn run(&self, claim: Arc<Claim>, _: CancellationToken) -> Result<Vec<Verdict>, Outage> {
        let settings = self.0.settings();
        let start = |job: &Job| {
            let run: Run = serde_json::from_str(&job.payload)
                .map_err(|error| Verdict::Fail(Failure::new(error.to_string())))?;
            let pipeline =
                settings.pipeline(&run.pipeline).map_err(|_| gone("pipeline", &run.pipeline))?;
            let handoff = run.from.or_else(|| Some(pipeline.steps[0].name.clone()));
            Ok(Verdict::Done(Output { handoff, ..Default::default() }))
        };
        Ok(claim.jobs.iter().map(|job| start(job).unwrap_or_else(|verdict| verdict)).collect())
    }

    fn follow_ups(&self, claim: &Claim, verdicts: &[Verdict]) -> Vec<NewBatch> {
        let (settings, mut batches) = (self.0.settings(), Vec::new());
        for (job, verdict) in claim.jobs.iter().zip(verdicts) {
            if let Verdict::Done(Output { handoff: Some(step), .. }) = verdict
                && let Ok(Run { pipeline: name, parameters, .. }) =
                    serde_json::from_str(&job.payload)
                && let Ok(pipeline) = settings.pipeline(&name)
            {
                let order =
                    StepOrder { run: job.id, pipeline: name, step: step.clone(), parameters };
                batches.extend(
                    Notice::of_run(&order, Moment::Start, None).batches(pipeline.notify.as_ref()),
                );
                batches.extend(begin(pipeline, order));
            }
        }
        batches
    }
}

pub(crate) struct Stepper(pub Service);

#[async_trait]
impl Handler for Stepper {
    /// Hands off the order of the next step, if there is one.
    async fn run(
        &self,
        claim: Arc<Claim>,
        abandon: CancellationToken,
    ) -> Result<Vec<Verdict>, Outage> {
        let mut verdicts = Vec::new();
        for job in &claim.jobs {
            verdicts.push(match serde_json::from_str(&job.payload) {
                Ok(order) => self.0.attempt_step(order, job.failures, abandon.clone()).await,
                Err(error) => Verdict::Fail(Failure::new(error.to_string())),
            });
        }
        Ok(verdicts)
    }

    fn follow_ups(&self, claim: &Claim, verdicts: &[Verdict]) -> Vec<NewBatch> {
        let (settings, mut batches) = (self.0.settings(), Vec::new());
        for (job, verdict) in claim.jobs.iter().zip(verdicts) {
            let Ok(order) = serde_json::from_str::<StepOrder>(&job.payload) else { continue };
            let Ok(pipeline) = settings.pipeline(&order.pipeline) else { continue };
            let (moment, error, next) = match verdict {
                Verdict::Done(output) => (Moment::Success, None, output.handoff.as_deref()),
                Verdict::Fail(failure) => (Moment::Failure, Some(failure.note.as_str()), None),
                _ => continue,
            };
            let step = pipeline.steps.iter().find(|step| step.name == order.step);
            batches.extend(
                Notice::of_step(&order, moment, error)
                    .batches(step.and_then(|step| step.notify.as_ref())),
            );
            if let Some(next) = next.and_then(|next| serde_json::from_str(next).ok()) {
                batches.extend(begin(pipeline, next));
                continue;
            }
            batches.extend(Notice::of_run(&order, moment, error).batches(pipeline.notify.as_ref()));
            if moment == Moment::Success {
                batches.extend(runs_after(
                    &settings,
                    &order.pipeline,
                    order.run,
                    &order.parameters,
                ));
            }
        }
        batches
    }
}

fn runs_after(settings: &Settings, name: &str, run: JobId, own: &Parameters) -> Vec<NewBatch> {
    let following = settings
        .project()
        .pipelines
        .iter()
        .filter(|(_, other)| other.trigger.after.as_deref() == Some(name));
    let start = |other: &String| {
        Run::new(other, Parameters::new(own.date, own.file.clone()), format!("after run {run}"))
            .batch(Some(after_key(run, other)))
    };
    following.map(|(other, _)| start(other)).collect()
}

impl Service {
    async fn attempt_step(
        &self,
        order: StepOrder,
        failures: u32,
        abandon: CancellationToken,
    ) -> Verdict {
        let settings = self.settings_for_all().await;
        let Ok(pipeline) = settings.pipeline(&order.pipeline) else {
            return gone("pipeline", &order.pipeline);
        };
        let Some(position) = pipeline.steps.iter().position(|step| step.name == order.step) else {
            return gone("step", &order.step);
        };
        let step = &pipeline.steps[position];
        if let Action::Close(table) = step.action() {
            match self.wait_to_close(&settings, table, &order).await {
                Ok(None) => {}
                Ok(Some(verdict)) => return verdict,
                Err(error) => return Verdict::Fail(Failure::new(error.to_string())),
            }
        }
        let done = match self.run_step(&settings, step, &order.parameters, abandon).await {
            Ok(done) => done,
            Err(StepError::Unavailable(why))
                if failures < step.retries.unwrap_or(pipeline.retries) =>
            {
                return Verdict::Retry(Failure::new(why));
            }
            Err(error) => return Verdict::Fail(Failure::new(error.to_string())),
        };
        let next = pipeline.steps.get(position + 1).map(|next| {
            let mut order = StepOrder { step: next.name.clone(), ..order };
            let values = [("rows".to_owned(), Value::new(ColumnType::Int, done.rows))]
                .into_iter()
                .chain(done.values.clone());
            order
                .parameters
                .values
                .extend(values.map(|(name, value)| (format!("{}.{name}", step.name), value)));
            to_json(&order)
        });
        Verdict::Done(Output { object: None, result: Some(to_json(&done)), handoff: next })
    }

    /// A close covers every earlier date, so it must not pass over one whose checks have not.
    async fn wait_to_close(
        &self,
        settings: &Settings,
        table: &str,
        order: &StepOrder,
    ) -> Result<Option<Verdict>> {
        let (table, zone) =
            (settings.project().table(table)?.clone(), &settings.project().timezone);
        let closed = self
            .blocking(move |service| service.lake.stored(&table))
            .await?
            .complete_through(shukei_lake::Whose::Everyone, zone);
        let earlier =
            self.unsuccessful_run(&order.pipeline, (closed, order.parameters.date)).await?;
        Ok(earlier.map(|run| match run.state.is_finished() {
false => Verdict::Later(std::time::Duration::from_millis(200)),
true => Verdict::Fail(Failure::new(format!(
"closing would cover {} too, whose run {} did not succeed; run that date again or accept it with `shukei close`, and then retry this",
run.date, run.id
))),
}))
    }

    async fn run_step(
        &self,
        settings: &Arc<Settings>,
        step: &Step,
        parameters: &Parameters,
        abandon: CancellationToken,
    ) -> Result<Done, StepError> {
        let (settings, own_step, parameters) = (settings.clone(), step.clone(), parameters.clone());
        let done = self.blocking(move |service| {
            let context = Context {
                folder: &service.folder,
                catalog: &settings.catalog,
                lake: &service.lake,
                engine: &service.engine,
                runtime: &tokio::runtime::Handle::current(),
                parameters: &parameters,
                now: service.clock.now(),
                abandon: &abandon,
            };
            let mut done = context.run(own_step.action())?;
            if let Some((table, load)) = own_step.action().writes().zip(done.load.take())
                && let Ok(Some(place)) =
                    service.keep_rejects(&settings.project().tables[table], &load)
            {
                done.note = done.note.map(|note| format!("{note}, in {place}"));
            }
            Ok::<_, StepError>(done)
        });
        let done = done.await?;
        if let Some(name) = step.action().writes()
            && let Ok(table) = self.settings_for_all().await.project().table(name)
            && let Err(error) = self.tidy(table.clone()).await
        {
            tracing::warn!(%error, "the step succeeded, but tidying up after it did not");
        }
        Ok(done)
    }
}
