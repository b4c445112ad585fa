//! Asking for reports, and following them.

mod again;
mod build;
mod excerpt;
mod files;
mod ly_ads;
mod on_demand;
mod order;
mod preview;

use std::time::Duration;

pub use again::RestatedFilter;
pub(crate) use build::Builder;
use jiff::Timestamp;
use jiff::civil::Date;
pub use ly_ads::LyReport;
pub(crate) use on_demand::OnDemand;
pub(crate) use order::{Occurrence, Order, Stored};
pub(crate) use preview::PreviewTurns;
pub use preview::PreviewView;
use serde::Serialize;
use shukei_jobs::{JobFilter, JobId, JobRecord, NewBatch, NewJob, State};
use shukei_model::{Days, EngineName, Invalid, ReportRequest, Zone, limits};
use shukei_report::{Answer, Plan, Versions};

use crate::access::{default_zone, scope_at};
use crate::events::Origin;
use crate::{Caller, Page, Paging, Result, Service, ServiceError, to_json};

pub(crate) const ON_DEMAND: &str = "report.on_demand";
pub(crate) const SCHEDULED: &str = "report.scheduled";
pub(crate) const LANES: &str = "report.";

#[derive(Debug, Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct ReportView {
    pub id: JobId,
    pub state: State,
    pub request: ReportRequest,
    /// Null is every account.
    pub accounts: Option<Vec<String>>,
    /// The range as dates, or null for all time.
    pub days: Option<Days>,
    pub timezone: Zone,
    pub schedule: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub due_at: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    pub attempts: u32,
    /// Not counting a total.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    /// By table, the version that was read.
    #[schema(value_type = Option<std::collections::BTreeMap<String, u64>>)]
    pub versions: Option<Versions>,
    /// What computed it.
    pub engine: Option<EngineName>,
    /// The latest day that was complete in its tables when it was built.
    #[schema(value_type = Option<String>, format = Date)]
    pub data_through: Option<Date>,
    /// The report that it was sent in place of, after a restatement.
    pub corrects: Option<JobId>,
    pub waiting_for: Option<String>,
    pub error: Option<String>,
}

/// How a report was asked for.
pub(crate) enum Via {
    Api,
    Broker(Origin),
    LyApi { account: i64, definition: serde_json::Value },
}

/// A report's job, with what it holds unpacked.
pub(crate) struct Report {
    pub job: JobRecord,
    pub order: Order,
    pub stored: Option<Stored>,
}

impl Report {
    pub fn of(job: JobRecord) -> Result<Self> {
        let stored = job.result.as_deref().map(serde_json::from_str).transpose()?;
        Ok(Self { order: serde_json::from_str(&job.payload)?, stored, job })
    }

    /// An agency that has lost a client loses the reports on it too.
    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        caller.may_manage(self.job.owner) && caller.covers(self.order.scope.accounts.as_deref())
    }

    /// What webhooks and events say of it, once it has succeeded or has failed for that reason.
    pub fn outcome(&self, failure: Option<&str>) -> serde_json::Value {
        let (order, stored) = (&self.order, self.stored.as_ref().filter(|_| failure.is_none()));
        serde_json::json!({
            "id": self.job.id,
            "state": if stored.is_some() { "succeeded" } else { "dead" },
            "dataset": order.request.dataset,
            "accounts": order.scope.accounts,
            "days": Some(order.scope.days).filter(|days| *days != Days::ALL),
            "timezone": order.scope.zone,
            "schedule": order.occurrence.as_ref().map(|occurrence| &occurrence.schedule),
            "due_at": self.job.due_at,
            "rows": stored.map(|stored| stored.rows),
            "bytes": stored.map(|stored| stored.bytes),
            "data_through": stored.and_then(|stored| stored.data_through),
            "corrects": order.corrects,
            "error": failure,
        })
    }

    pub fn view(self, caller: &Caller) -> ReportView {
        let Self { job, order, stored } = self;
        let note = job.detail.filter(|_| caller.is_admin()).or(job.note);
        let (waiting_for, error) = if job.state == State::Waiting {
            (note, None)
        } else {
            (None, note.filter(|note| !note.starts_with(order::WAITING)))
        };
        ReportView {
            id: job.id,
            state: job.state,
            request: order.request,
            accounts: order.scope.accounts,
            days: Some(order.scope.days).filter(|days| *days != Days::ALL),
            timezone: order.scope.zone,
            schedule: order.occurrence.map(|occurrence| occurrence.schedule),
            due_at: job.due_at,
            created_at: job.created_at,
            started_at: job.started_at,
            finished_at: job.finished_at,
            attempts: job.attempts,
            rows: stored.as_ref().map(|stored| stored.rows),
            bytes: stored.as_ref().map(|stored| stored.bytes),
            data_through: stored.as_ref().and_then(|stored| stored.data_through),
            engine: stored.as_ref().map(|stored| stored.engine),
            versions: stored.map(|stored| stored.versions),
            corrects: order.corrects,
            waiting_for,
            error,
        }
    }
}

impl Service {
    /// Checks a request and fixes its accounts and days.
    pub async fn plan(&self, caller: &Caller, request: &ReportRequest) -> Result<Plan> {
        request.check()?;
        let (settings, directory) = (self.settings_for_reports().await, self.directory().await?);
        let accounts = caller.accounts_for(request.accounts.as_ref())?;
        let zone = request.timezone.as_ref().map_or_else(
            || default_zone(accounts.as_deref(), &directory, &settings.project().timezone),
            Ok,
        )?;
        Ok(Plan::new(
            &settings.catalog,
            caller.audience(),
            request,
            scope_at(request, accounts, zone, self.clock.now(), &directory),
        )?)
    }

    /// Builds a planned report on this thread, which it blocks, and hands it to `write`.
    pub fn build_now<T, E: From<shukei_report::ReportError>>(
        &self,
        plan: &Plan,
        write: impl FnOnce(Answer) -> Result<T, E>,
    ) -> Result<T, E> {
        let (mut write, mut built) = (Some(write), None);
        self.engine
            .answer(&[plan], &mut |_, answer| built = write.take().map(|write| write(answer?)));
        built.expect("every plan is answered")
    }

    /// Returns once the report's job is durable.
    pub async fn submit(
        &self,
        caller: &Caller,
        request: ReportRequest,
        idempotency_key: Option<&str>,
    ) -> Result<JobId> {
        if idempotency_key.is_some_and(|key| key.is_empty() || key.len() > limits::NAME_BYTES) {
            return Err(Invalid::new(
                "Idempotency-Key",
                format!("a key is 1 to {} bytes", limits::NAME_BYTES),
            )
            .into());
        }
        self.order(
            caller,
            request,
            idempotency_key.map(|key| format!("key {} {key}", caller.owner)),
            Via::Api,
        )
        .await
    }

    pub(crate) async fn order(
        &self,
        caller: &Caller,
        request: ReportRequest,
        once_key: Option<String>,
        via: Via,
    ) -> Result<JobId> {
        if let Some(earlier) = self.earlier_submission(once_key.as_deref(), &request).await? {
            return Ok(earlier);
        }
        let scope = self.plan(caller, &request).await?.scope;
        if let Some(deliver) = &request.deliver {
            self.check_delivery(caller, deliver, &request, false)?;
        }
        let own_limit =
            (!caller.is_admin()).then(|| self.settings().project().limits.unfinished_reports);
        // A platform that calls with one admin key still has its accounts take turns.
        let tenant = match (&caller.customer, scope.accounts.as_deref()) {
            (Some(customer), _) => customer.tenant.clone(),
            (None, Some([first, ..])) => format!("account {first} for key {}", caller.owner),
            (None, _) => format!("key {}", caller.owner),
        };
        let (tenant, most_unfinished, origin, ly) = match via {
            Via::Api => (tenant, own_limit, None, None),
            Via::Broker(origin) => (tenant, own_limit, Some(origin), None),
            Via::LyApi { account, definition } => {
                (format!("ly {account}"), Some(limits::LY_UNFINISHED), None, Some(definition))
            }
        };
        let order = Order {
            recipients: request.deliver.clone(),
            request,
            scope,
            occurrence: None,
            fault: None,
            origin,
            corrects: None,
            ly,
        };
        let entry = self.entry(caller, "report.requested", order.summary());
        let job = NewJob {
            owner: caller.owner,
            once_key: once_key.clone(),
            payload: to_json(&order),
            ..Default::default()
        };
        let batch = NewBatch { lane: ON_DEMAND.to_owned(), tenant, due_at: None, jobs: vec![job] };

        let jobs = self.jobs.clone();
        let added = self.db.write(move |tx| async move {
            if let Some(most) = most_unfinished
                && jobs.unfinished(&tx, ON_DEMAND, &batch.tenant).await? >= most.into()
            {
                return Ok(None);
            }
            let Some(id) = jobs.enqueue_one(&tx, batch).await? else { return Ok(None) };
            tx.execute(entry.about(id)).await.map(|_| Some(id))
        });
        if let Some(id) = added.await? {
            self.jobs.announce_work();
            return Ok(id);
        }
        self.earlier_submission(once_key.as_deref(), &order.request)
            .await?
            .ok_or_else(|| ServiceError::too_many_unfinished(most_unfinished.unwrap_or(0)))
    }

    async fn earlier_submission(
        &self,
        once_key: Option<&str>,
        request: &ReportRequest,
    ) -> Result<Option<JobId>> {
        let Some(once_key) = once_key else { return Ok(None) };
        match self.jobs.with_once_key(once_key).await?.map(Report::of).transpose()? {
            Some(earlier) if earlier.order.request != *request => {
                Err(Invalid::new("Idempotency-Key", "this key was used for a different request")
                    .into())
            }
            earlier => Ok(earlier.map(|earlier| earlier.job.id)),
        }
    }

    /// The report, after waiting up to `patience` for it to finish.
    pub async fn report(
        &self,
        caller: &Caller,
        id: JobId,
        patience: Duration,
    ) -> Result<ReportView> {
        let mut report = self.find_report(caller, id).await?;
        if !patience.is_zero() && !report.job.state.is_finished() {
            report = visible(
                caller,
                id,
                self.jobs.wait_for(id, patience, self.stopping.cancelled()).await?,
            )?;
        }
        Ok(report.view(caller))
    }

    pub(crate) async fn find_report(&self, caller: &Caller, id: JobId) -> Result<Report> {
        visible(caller, id, self.jobs.get(id).await?)
    }

    pub async fn list_reports(
        &self,
        caller: &Caller,
        state: Option<State>,
        paging: &Paging,
    ) -> Result<Page<ReportView>> {
        self.reports_where(caller, JobFilter { state, ..Default::default() }, paging).await
    }

    pub(crate) async fn reports_where(
        &self,
        caller: &Caller,
        filter: JobFilter,
        paging: &Paging,
    ) -> Result<Page<ReportView>> {
        let page = self.report_page(caller, filter, paging).await?;
        Ok(Page {
            items: page.items.into_iter().map(|report| report.view(caller)).collect(),
            next: page.next,
        })
    }

    async fn report_page(
        &self,
        caller: &Caller,
        filter: JobFilter,
        paging: &Paging,
    ) -> Result<Page<Report>> {
        let (before, limit) = paging.bounds()?;
        let filter =
            JobFilter { lane_prefix: Some(LANES), owner: caller.only_own(), before, ..filter };
        let reports = self
            .jobs
            .list(&filter, limit)
            .await?
            .into_iter()
            .map(Report::of)
            .collect::<Result<_>>()?;
        let mut page = paging.page(reports, |report: &Report| report.job.id);
        page.items.retain(|report| report.is_visible_to(caller));
        Ok(page)
    }
}

/// What belongs to someone else is as absent as what does not exist.
fn visible(caller: &Caller, id: JobId, job: Option<JobRecord>) -> Result<Report> {
    let report = job
        .filter(|job| job.lane.starts_with(LANES) && caller.may_manage(job.owner))
        .map(Report::of)
        .transpose()?;
    report
        .filter(|report| report.is_visible_to(caller))
        .ok_or_else(|| ServiceError::NotFound(format!("report {id}")))
}
