//! Telling people that a report is finished. Each recipient is a job of its own, so one bad
//! address neither holds up nor repeats the others, and nothing rebuilds the report.

mod link;
mod message;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::BoxFuture;
pub(crate) use message::our_fault;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shukei_deliver::{DeliveryError, parse_address};
use shukei_jobs::{
    Claim, Failure, Handler, Job, JobFilter, JobId, NewBatch, NewJob, Outage, Output, State,
    Verdict,
};
use shukei_model::{Deliver, Invalid, ReportRequest, limits};
use tokio_util::sync::CancellationToken;

use crate::reports::{Order, Report, Stored};
use crate::{Caller, Result, Service, ServiceError, to_json};

pub(crate) const MAIL: &str = "delivery.mail";
pub(crate) const WEBHOOK: &str = "delivery.webhook";
/// A crash may repeat what was sent of a batch, so batches are small.
const PER_BATCH: usize = 20;
/// A batch that is slower than this records what it has sent and queues the rest. So a stop repeats
/// nothing, a crash little, and a revoked key is noticed at once.
const SENDING_TIME: Duration = Duration::from_secs(1);
/// How long a batch's other deliveries stand back after one found that nothing can be sent.
const AFTER_DOWN: Duration = Duration::from_secs(10);

/// What a delivery's job holds.
#[derive(Serialize, Deserialize)]
struct Parcel {
    report: JobId,
    to: String,
    /// Why the report failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    preview: Option<Box<RawValue>>,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct DeliveryView {
    pub id: JobId,
    /// A mail address or a webhook.
    pub to: String,
    pub state: State,
    pub attempts: u32,
    pub error: Option<String>,
}

/// The deliveries of the reports that have just finished.
pub(crate) fn follow_ups(claim: &Claim, verdicts: &[Verdict]) -> Vec<NewBatch> {
    let mut jobs = BTreeMap::<(&str, String), Vec<NewJob>>::new();
    // Most of a burst may have no recipients, and looking for the word is quicker than parsing.
    for (job, verdict) in
        claim.jobs.iter().zip(verdicts).filter(|(job, _)| job.payload.contains("\"recipients\":"))
    {
        let Ok(Order { recipients: Some(recipients), occurrence, .. }) =
            serde_json::from_str(&job.payload)
        else {
            continue;
        };
        let (failure, preview) = match verdict {
            Verdict::Done(output)
                if occurrence.is_some_and(|occurrence| occurrence.skip_when_empty)
                    && is_empty(output) =>
            {
                continue;
            }
            Verdict::Done(output) => (
                None,
                output.handoff.clone().and_then(|preview| RawValue::from_string(preview).ok()),
            ),
            Verdict::Fail(failure) => (Some(&failure.note), None),
            Verdict::Retry(_) | Verdict::Wait { .. } | Verdict::Later(_) => continue,
        };
        let mut add = |lane, tenant: String, to: String, preview| {
            let payload =
                to_json(&Parcel { report: job.id, to, failure: failure.cloned(), preview });
            jobs.entry((lane, tenant)).or_default().push(NewJob {
                owner: job.owner,
                parent_id: Some(job.id),
                payload,
                ..Default::default()
            });
        };
        let mut addresses: Vec<String> =
            recipients.email.iter().map(|address| address.trim().to_owned()).collect();
        addresses.sort_by_key(|address| address.to_lowercase());
        addresses.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
        addresses
            .into_iter()
            .for_each(|address| add(MAIL, claim.tenant.clone(), address, preview.clone()));
        if let Some(url) = recipients.webhook {
            // Hosts take turns, so a slow one holds up only itself.
            let host = url::Url::parse(&url)
                .map(|url| url.origin().ascii_serialization())
                .unwrap_or_default();
            add(WEBHOOK, host, url, None);
        }
    }
    let batches = jobs.iter().flat_map(|((lane, tenant), jobs)| {
        jobs.chunks(PER_BATCH).map(|jobs| NewBatch {
            lane: (*lane).to_owned(),
            tenant: tenant.clone(),
            due_at: claim.due_at,
            jobs: jobs.to_vec(),
        })
    });
    batches.collect()
}

fn is_empty(output: &Output) -> bool {
    output
        .result
        .as_deref()
        .and_then(|result| serde_json::from_str::<Stored>(result).ok())
        .is_some_and(|stored| stored.rows == 0)
}

fn verdict_of(sent: Result<(), DeliveryError>) -> Verdict {
    match sent {
        Ok(()) => Verdict::Done(Output::default()),
        Err(DeliveryError::Rejected(why)) => Verdict::Fail(Failure::new(why)),
        Err(DeliveryError::Deferred(why)) => Verdict::Retry(Failure::new(why)),
        Err(DeliveryError::Down(why)) => Verdict::Retry(Failure {
            note: "nothing can be sent for now".to_owned(),
            detail: Some(why),
        }),
    }
}

/// Handles jobs that are each one message, in their order.
pub(crate) struct InTurn(
    pub Service,
    pub for<'a> fn(&'a Service, &'a Job) -> BoxFuture<'a, Result<(), DeliveryError>>,
);

#[async_trait]
impl Handler for InTurn {
    async fn run(&self, claim: Arc<Claim>, _: CancellationToken) -> Result<Vec<Verdict>, Outage> {
        let (Self(service, send), mut verdicts) = (self, Vec::new());
        for job in &claim.jobs {
            verdicts.push(verdict_of(send(service, job).await));
        }
        Ok(verdicts)
    }
}

pub(crate) struct Courier(pub Service);

#[async_trait]
impl Handler for Courier {
    async fn run(&self, claim: Arc<Claim>, _: CancellationToken) -> Result<Vec<Verdict>, Outage> {
        self.0.deliver(&claim).await.map_err(|error| Outage(error.to_string()))
    }
}

impl Service {
    async fn deliver(&self, claim: &Claim) -> Result<Vec<Verdict>> {
        let parcels: Vec<Option<Parcel>> =
            claim.jobs.iter().map(|job| serde_json::from_str(&job.payload).ok()).collect();
        let reports =
            self.jobs.get_many(parcels.iter().flatten().map(|parcel| parcel.report)).await?;
        let reports: HashMap<JobId, Report> =
            reports.into_iter().filter_map(|job| Some((job.id, Report::of(job).ok()?))).collect();
        // Access is judged now, not when the report was built.
        let callers = self.callers(claim.jobs.iter().map(|job| job.owner)).await?;
        let (mut verdicts, started, mut rest) = (Vec::new(), Instant::now(), Duration::ZERO);
        for (job, parcel) in claim.jobs.iter().zip(parcels) {
            if !verdicts.is_empty() && (started.elapsed() > SENDING_TIME || !rest.is_zero()) {
                break;
            }
            let rejected = |why: &str| Err(DeliveryError::Rejected(why.to_owned()));
            let sent = match (
                &parcel,
                parcel.as_ref().and_then(|parcel| reports.get(&parcel.report)),
                callers.get(&job.owner),
            ) {
                (None, ..) | (_, None, _) => rejected("its report no longer exists"),
                (.., None) => rejected("its key has been revoked"),
                (Some(parcel), Some(report), Some(caller))
                    if parcel.failure.is_none() && !report.is_visible_to(caller) =>
                {
                    rejected("its key no longer covers the report's accounts")
                }
                (Some(parcel), Some(report), _) if claim.lane == MAIL => {
                    self.send_mail(job.id, parcel, report).await
                }
                (Some(parcel), Some(report), _) => self.call_webhook(job.id, parcel, report).await,
            };
            if matches!(sent, Err(DeliveryError::Down(_))) {
                rest = AFTER_DOWN;
            }
            verdicts.push(verdict_of(sent));
        }
        verdicts.resize(claim.jobs.len(), Verdict::Later(rest));
        Ok(verdicts)
    }

    /// Refuses, at submission, a delivery that could never be made.
    pub(crate) fn check_delivery(
        &self,
        caller: &Caller,
        deliver: &Deliver,
        report: &ReportRequest,
        for_each: bool,
    ) -> Result<()> {
        let settings = self.settings();
        let refuse = |place: &str, why: String| Err(ServiceError::from(Invalid::new(place, why)));
        if report.accounts.is_none() && !for_each && (caller.is_admin() || report.deliver.is_none())
        {
            return refuse(
                "accounts",
                "a report that is delivered must name its accounts, or say \"all\"".to_owned(),
            );
        }
        if *deliver == Deliver::default() {
            return refuse("deliver", "name an `email` or a `webhook`".to_owned());
        }
        if settings.mailer.is_none()
            && (!deliver.email.is_empty() || deliver.email_column.is_some())
        {
            return refuse(
                "deliver.email",
                "mail cannot be sent, since the project has no `services.smtp`".to_owned(),
            );
        }
        if deliver.email.len() > limits::RECIPIENTS {
            return refuse("deliver.email", format!("at most {} addresses", limits::RECIPIENTS));
        }
        if let Some(why) = deliver.email.iter().find_map(|address| parse_address(address).err()) {
            return refuse("deliver.email", why);
        }
        if let Some(why) =
            deliver.webhook.as_ref().and_then(|url| settings.webhooks.check(url).err())
        {
            return refuse("deliver.webhook", why);
        }
        let Some(column) = &deliver.email_column else { return Ok(()) };
        let accounts = settings.project().accounts.as_ref().filter(|_| for_each);
        let Some(accounts) = accounts else {
            return refuse(
                "deliver.email_column",
                "it needs `for_each` and an accounts table".to_owned(),
            );
        };
        let columns = settings.project().tables[&accounts.table].columns.keys();
        let offered: Vec<&String> = columns
            .filter(|name| caller.is_admin() || accounts.email.as_ref() == Some(name))
            .collect();
        if offered.contains(&column) {
            Ok(())
        } else {
            Err(Invalid::unknown("deliver.email_column", "column", column, offered).into())
        }
    }

    pub async fn deliveries(&self, caller: &Caller, report: JobId) -> Result<Vec<DeliveryView>> {
        self.find_report(caller, report).await?;
        let jobs = self
            .jobs
            .list(&JobFilter { parent_id: Some(report), ..Default::default() }, u32::MAX)
            .await?;
        let views = jobs.into_iter().rev().map(|job| {
            let to = serde_json::from_str::<Parcel>(&job.payload)?.to;
            let error = job.detail.filter(|_| caller.is_admin()).or(job.note);
            Ok(DeliveryView { id: job.id, to, state: job.state, attempts: job.attempts, error })
        });
        views.collect()
    }
}
