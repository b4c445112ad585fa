//! Telling operators of a run or a step. Each recipient is a job of its own.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use shukei_deliver::{DeliveryError, Letter};
use shukei_jobs::{Job, JobId, NewBatch, NewJob};
use shukei_model::{Moment, Notify};

use super::{NOTICE, StepOrder};
use crate::delivery::our_fault;
use crate::{Caller, Service, to_json};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Notice {
    /// Such as `run.failed` or `step.started`.
    event: String,
    run: JobId,
    pipeline: String,
    step: Option<String>,
    date: Date,
    file: Option<String>,
    error: Option<String>,
    #[serde(skip)]
    moment: Option<Moment>,
}

#[derive(Serialize, Deserialize)]
struct Addressed {
    to: String,
    is_mail: bool,
    notice: Notice,
}

impl Notice {
    pub fn of_step(order: &StepOrder, moment: Moment, error: Option<&str>) -> Self {
        Self {
            event: format!("step.{}", ["started", "succeeded", "failed"][moment as usize]),
            run: order.run,
            pipeline: order.pipeline.clone(),
            step: Some(order.step.clone()),
            date: order.parameters.date,
            file: order.parameters.file.clone(),
            error: error.map(str::to_owned),
            moment: Some(moment),
        }
    }

    /// It names the step only if that failed.
    pub fn of_run(order: &StepOrder, moment: Moment, error: Option<&str>) -> Self {
        let notice = Self::of_step(order, moment, error);
        Self {
            event: notice.event.replace("step", "run"),
            step: notice.step.filter(|_| error.is_some()),
            ..notice
        }
    }

    pub fn batches(self, notify: Option<&Notify>) -> Vec<NewBatch> {
        let Some(notify) =
            notify.filter(|notify| notify.when.iter().any(|&when| Some(when) == self.moment))
        else {
            return Vec::new();
        };
        let recipients = notify
            .email
            .iter()
            .map(|to| (to, true))
            .chain(notify.webhook.iter().map(|to| (to, false)));
        let batch = |(to, is_mail): (&String, bool)| {
            let payload = to_json(&Addressed { to: to.clone(), is_mail, notice: self.clone() });
            let job = NewJob { parent_id: Some(self.run), payload, ..Default::default() };
            NewBatch { lane: NOTICE.to_owned(), tenant: to.clone(), due_at: None, jobs: vec![job] }
        };
        recipients.map(batch).collect()
    }

    fn letter(&self) -> Letter {
        let (part, outcome) = self.event.split_once('.').unwrap_or_default();
        let step = self
            .step
            .as_ref()
            .filter(|_| part == "step")
            .map(|step| format!(": step {step}"))
            .unwrap_or_default();
        let title = format!("{}{step} {outcome}", self.pipeline);
        let facts = [
            ("Run", Some(self.run.to_string())),
            ("Date", Some(self.date.to_string())),
            ("File", self.file.clone()),
            ("Step", self.step.clone()),
        ];
        let advice = format!(
            "`shukei runs show {}` has the details, and `shukei jobs retry` resumes it.",
            self.run
        );
        Letter {
            subject: format!("{title} ({})", self.date),
            title,
            facts: facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect(),
            paragraphs: self
                .error
                .iter()
                .flat_map(|error| [error.clone(), advice.clone()])
                .collect(),
            ..Default::default()
        }
    }
}

impl Service {
    pub(crate) async fn send_notice(&self, job: &Job) -> Result<(), DeliveryError> {
        let Addressed { to, is_mail, notice } =
            serde_json::from_str(&job.payload).map_err(our_fault)?;
        let (settings, id) = (self.settings(), self.message_id(job.id, &job.payload).await?);
        if is_mail {
            return settings.mailer()?.send(&to, &id, notice.letter()).await;
        }
        let body = serde_json::json!({"type": format!("pipeline.{}", notice.event), "timestamp": job.sent_at, "data": notice});
        let secret = self.webhook_key(Caller::OPERATOR.owner).await.map_err(our_fault)?;
        settings.webhooks.send(&to, &secret, &id, body.to_string(), self.clock.now()).await
    }

    /// What would keep a pipeline's notices from being sent, or its databases from being reached.
    pub(crate) async fn check_pipelines(&self, problems: &mut Vec<String>) {
        let settings = self.settings();
        for (name, pipeline) in &settings.project().pipelines {
            for notify in pipeline
                .steps
                .iter()
                .filter_map(|step| step.notify.as_ref())
                .chain(&pipeline.notify)
            {
                let mailer = settings
                    .mailer()
                    .err()
                    .filter(|_| !notify.email.is_empty())
                    .map(|error| error.to_string());
                let addresses = notify
                    .email
                    .iter()
                    .filter_map(|address| shukei_deliver::parse_address(address).err());
                let webhook =
                    notify.webhook.as_ref().and_then(|url| settings.webhooks.check(url).err());
                problems.extend(
                    addresses
                        .chain(mailer)
                        .chain(webhook)
                        .map(|why| format!("the notices of `{name}`: {why}")),
                );
            }
        }
        let databases =
            settings.project().connections.iter().filter(|(_, address)| address.is_database());
        for (name, address) in databases {
            let reached = shukei_pipeline::database::check(address, &self.folder).await;
            problems.extend(reached.err().map(|error| format!("connections.{name}: {error}")));
        }
    }
}
