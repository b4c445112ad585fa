//! A batch's events are one job, which commits with the batch's outcomes.

use std::sync::Arc;

use async_trait::async_trait;
use shukei_jobs::{
    Claim, Failure, Handler, JobId, NewBatch, NewJob, Outage, Output, State, Verdict,
};
use tokio_util::sync::CancellationToken;

use crate::reports::Report;
use crate::{Result, Service, to_json};

pub(crate) const LANE: &str = "delivery.event";

/// For the reports that have just finished: all of them, or those that an event asked for.
pub(crate) fn follow_up(claim: &Claim, verdicts: &[Verdict], for_all: bool) -> Option<NewBatch> {
    // Quotes within JSON texts are escaped, so this is the order's own member.
    let finished = claim.jobs.iter().zip(verdicts).filter(|(job, verdict)| {
        matches!(verdict, Verdict::Done(_) | Verdict::Fail(_))
            && (for_all || (claim.due_at.is_none() && job.payload.contains("\"origin\":")))
    });
    let reports: Vec<JobId> = finished.map(|(job, _)| job.id).collect();
    (!reports.is_empty()).then(|| NewBatch {
        lane: LANE.to_owned(),
        tenant: claim.tenant.clone(),
        due_at: claim.due_at,
        jobs: vec![NewJob { payload: to_json(&reports), ..Default::default() }],
    })
}

pub(crate) struct Herald(pub Service);

#[async_trait]
impl Handler for Herald {
    async fn run(&self, claim: Arc<Claim>, _: CancellationToken) -> Result<Vec<Verdict>, Outage> {
        let mut verdicts = Vec::new();
        for job in &claim.jobs {
            verdicts.push(match self.0.tell_of(&job.payload).await {
                Ok(()) => Verdict::Done(Output::default()),
                Err(error) => Verdict::Retry(Failure {
                    note: "the events could not be published".to_owned(),
                    detail: Some(error.to_string()),
                }),
            });
        }
        Ok(verdicts)
    }
}

impl Service {
    async fn tell_of(&self, reports: &str) -> Result<()> {
        let ids: Vec<JobId> = serde_json::from_str(reports)?;
        let mut events = Vec::new();
        for job in self.jobs.get_many(ids.into_iter()).await? {
            let kind = match job.state {
                State::Succeeded => "succeeded",
                State::Dead => "failed",
                // It has been cancelled, or sent again and will be told of again.
                _ => continue,
            };
            let report = Report::of(job)?;
            let job = &report.job;
            let mut data = report.outcome(job.note.as_deref().filter(|_| job.state == State::Dead));
            data["request"] = serde_json::json!(report.order.origin);
            let names = (format!("{}.{}", job.id, job.attempts), job.id.to_string());
            events.push(self.event(kind, names, job.finished_at.unwrap_or(job.created_at), data));
        }
        self.publish_events(&events).await
    }
}
