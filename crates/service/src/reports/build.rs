//! The job that builds reports. A batch's files go into one object, which is synced once.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use shukei_formats::write::FileWriter;
use shukei_jobs::{Claim, Failure, Handler, Job, NewBatch, Outage, Output, Verdict};
use shukei_lake::Snapshot;
use shukei_report::{Answer, Plan, ReportError, Written};
use shukei_storage::NewObject;
use tokio_util::sync::CancellationToken;

use super::excerpt::Excerpting;
use super::order::{Order, Stored, WAITING};
use crate::settings::Settings;
use crate::tables::mark_of;
use crate::{Caller, Service, delivery, events, to_json};

/// An order that cannot be read may be a newer release's, so for this long it is left to other workers.
const UPGRADE_TIME: Duration = Duration::from_hours(1);

/// A report that reads this many takes a few milliseconds.
const SMALL_ROWS: usize = 100_000;

pub(crate) struct Builder(pub Service);

/// Which of a claim's reports are built. The others are put off.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Size {
    Small,
    Any,
}

impl Builder {
    pub(super) async fn build(
        &self,
        claim: Arc<Claim>,
        size: Size,
        abandon: CancellationToken,
    ) -> Result<Vec<Verdict>, Outage> {
        let callers = self
            .0
            .callers(claim.jobs.iter().map(|job| job.owner))
            .await
            .map_err(|error| Outage(error.to_string()))?;
        let settings = self.0.settings_for_reports().await;
        self.0.keep_definitions(&settings).await.map_err(|error| Outage(error.to_string()))?;
        let is_scheduled = claim.lane == super::SCHEDULED;
        let build = move |service: &Service| {
            Batch {
                service,
                settings: &settings,
                claim: &claim,
                size,
                callers,
                abandon,
                snapshots: HashMap::new(),
            }
            .build()
        };
        let built = if is_scheduled {
            self.0.in_background(build).await
        } else {
            self.0.blocking(build).await
        };
        built.map_err(|error| Outage(format!("cannot store reports: {error}")))
    }
}

#[async_trait]
impl Handler for Builder {
    async fn run(
        &self,
        claim: Arc<Claim>,
        abandon: CancellationToken,
    ) -> Result<Vec<Verdict>, Outage> {
        self.build(claim, Size::Any, abandon).await
    }

    fn follow_ups(&self, claim: &Claim, verdicts: &[Verdict]) -> Vec<NewBatch> {
        let mut batches = delivery::follow_ups(claim, verdicts);
        batches.extend(events::follow_up(
            claim,
            verdicts,
            self.0.settings().project().services.publish_reports,
        ));
        batches
    }

    fn discard(&self, output: &Output) {
        let stored = output.result.as_deref().and_then(|result| serde_json::from_str(result).ok());
        if let Some((object, stored)) = output.object.clone().zip(stored) {
            let service = self.0.clone();
            // If this fails, retention removes the object in time.
            tokio::task::spawn_blocking(move || service.erase(&object, &stored));
        }
    }
}

struct Batch<'a> {
    service: &'a Service,
    settings: &'a Settings,
    claim: &'a Claim,
    size: Size,
    callers: HashMap<i64, Caller>,
    abandon: CancellationToken,
    /// By table, for telling whether days are complete.
    snapshots: HashMap<String, Arc<Snapshot>>,
}

/// A report that may be built now.
struct Ready {
    /// Among the claim's jobs.
    position: usize,
    plan: Plan,
    most_bytes: u64,
    is_mailed: bool,
}

struct OpenObject {
    name: String,
    object: NewObject,
}

impl Batch<'_> {
    /// Fails if the shared object cannot be written, which is no fault of any one report.
    fn build(mut self) -> io::Result<Vec<Verdict>> {
        let (mut verdicts, mut ready) =
            (vec![Verdict::Done(Output::default()); self.claim.jobs.len()], Vec::new());
        for (position, job) in self.claim.jobs.iter().enumerate() {
            match self.prepare(position, job) {
                Ok(report) => ready.push(report),
                Err(verdict) => verdicts[position] = *verdict,
            }
        }
        if ready.is_empty() {
            return Ok(verdicts);
        }
        let (mut shared, mut fragments, mut outage) =
            (self.open()?, Vec::<Range<u64>>::new(), None);
        let plans: Vec<&Plan> = ready.iter().map(|report| &report.plan).collect();
        self.service.engine.answer(&plans, &mut |index, answer| {
            let (report, start) = (&ready[index], shared.object.length());
            if self.size == Size::Small && answer.as_ref().is_ok_and(Answer::is_large) {
                verdicts[report.position] = Verdict::Later(Duration::ZERO);
                return;
            }
            let written = answer.and_then(|answer| match answer.is_large() {
                true => self.write_alone(report, answer),
                false => self.write(report, answer, &mut shared, ready.len() == 1, &mut outage),
            });
            verdicts[report.position] = written.map_or_else(verdict_on, Verdict::Done);
            if !matches!(verdicts[report.position], Verdict::Done(_)) {
                fragments.push(start..shared.object.length());
            }
        });
        outage.map_or(Ok(()), Err)?;
        if verdicts.iter().any(|verdict| matches!(verdict, Verdict::Done(output) if output.object.as_ref() == Some(&shared.name))) {
            let mut fragments = fragments.into_iter().filter(|fragment| !fragment.is_empty());
            fragments.try_for_each(|fragment| shared.object.erase(fragment))?;
            shared.object.commit()?;
        }
        Ok(verdicts)
    }

    fn prepare(&mut self, position: usize, job: &Job) -> Result<Ready, Box<Verdict>> {
        let fail = |why: String| Verdict::Fail(Failure::new(why));
        let order: Order = serde_json::from_str(&job.payload).map_err(|error| {
            match self.service.clock.now() < job.sent_at + UPGRADE_TIME {
                true => Verdict::Later(Duration::from_secs(2)),
                false => fail(format!("the order is unreadable: {error}")),
            }
        })?;
        order.fault.clone().map_or(Ok(()), |fault| Err(fail(fault)))?;
        let caller = self
            .callers
            .get(&job.owner)
            .ok_or_else(|| fail("its key has been revoked".to_owned()))?;
        if !caller.covers(order.scope.accounts.as_deref()) {
            return Err(fail("its key no longer covers all of its accounts".to_owned()).into());
        }
        let most_bytes = if caller.is_admin() {
            u64::MAX
        } else {
            u64::from(self.settings.project().limits.report_megabytes) << 20
        };
        let plan = order
            .plan(&self.settings.catalog, caller.audience())
            .map_err(|error| fail(error.to_string()))?;
        let is_small =
            || self.service.engine.rows_to_read(&plan).is_ok_and(|rows| rows <= SMALL_ROWS);
        if self.size == Size::Small && !is_small() {
            return Err(Verdict::Later(Duration::ZERO).into());
        }
        if order.occurrence.is_some_and(|occurrence| !occurrence.by_hand) {
            self.check_complete(&plan, job.sent_at)?;
        }
        Ok(Ready {
            position,
            plan,
            most_bytes,
            is_mailed: order.recipients.is_some_and(|recipients| !recipients.email.is_empty()),
        })
    }

    /// A scheduled report needs the last day of its range that ended before it was due.
    fn check_complete(
        &mut self,
        plan: &Plan,
        waits_from: jiff::Timestamp,
    ) -> Result<(), Box<Verdict>> {
        let scope = &plan.scope;
        let ended =
            self.claim.due_at.and_then(|due_at| scope.zone.date_at(due_at).yesterday().ok());
        let Some(day) =
            ended.map(|ended| ended.min(scope.days.to)).filter(|day| *day >= scope.days.from)
        else {
            return Ok(());
        };
        for table in plan.dated_tables() {
            if !self.snapshots.contains_key(&table.name) {
                let snapshot =
                    self.service.lake.snapshot(table).map_err(|error| verdict_on(error.into()))?;
                self.snapshots.insert(table.name.clone(), snapshot);
            }
            let snapshot = &self.snapshots[&table.name];
            if snapshot.is_complete(day, scope.whose(), &scope.zone) {
                continue;
            }
            let (name, until) = (&table.name, waits_from + self.settings.project().data_deadline);
            return Err(Box::new(match self.service.clock.now() < until {
                true => Verdict::Wait {
                    mark: mark_of(table),
                    until,
                    note: format!("{WAITING} {day} in `{name}`"),
                },
                false => Verdict::Fail(Failure::new(format!(
                    "the data for {day} in `{name}` was still not complete at its deadline, {until:.0}"
                ))),
            }));
        }
        Ok(())
    }

    /// Each attempt writes under new names, so a worker that lost its lease overwrites nothing.
    fn open(&self) -> io::Result<OpenObject> {
        let name = format!(
            "{}/{}-{:016x}",
            self.service.reports_folder,
            self.claim.batch_id,
            rand::random::<u64>()
        );
        Ok(OpenObject { object: self.service.lake.storage().create(&name)?, name })
    }

    fn write_alone(&self, report: &Ready, answer: Answer) -> Result<Output, ReportError> {
        let mut own = self.open()?;
        let output = self.write(report, answer, &mut own, true, &mut None)?;
        own.object.commit()?;
        Ok(output)
    }

    fn write(
        &self,
        report: &Ready,
        answer: Answer,
        into: &mut OpenObject,
        alone: bool,
        outage: &mut Option<io::Error>,
    ) -> Result<Output, ReportError> {
        let (plan, offset) = (&report.plan, into.object.length());
        let (versions, data_through) =
            (answer.tables.versions(), answer.tables.complete_through(&plan.scope));
        let mut out = Metered {
            object: &mut into.object,
            room: report.most_bytes,
            abandon: &self.abandon,
            is_over: false,
            outage,
        };
        let written = (|| -> Result<_, ReportError> {
            let mut file =
                FileWriter::new(&mut out, &plan.headings, plan.total_label, plan.output)?;
            let written = if report.is_mailed {
                let mut excerpting = Excerpting::new(&mut file, &plan.headings);
                (answer.write(&mut excerpting, &self.abandon)?, Some(to_json(&excerpting.preview)))
            } else {
                (answer.write(&mut file, &self.abandon)?, None)
            };
            file.finish()?;
            Ok(written)
        })();
        if out.is_over {
            let most = report.most_bytes >> 20;
            return Err(ReportError::Refused(format!(
                "the file would be over the limit of {most} MiB; ask for fewer days or fields, or for compression"
            )));
        }
        let (Written { rows, engine }, handoff) = written?;
        let stored = Stored {
            offset,
            bytes: into.object.length() - offset,
            alone,
            rows,
            versions,
            data_through,
            engine,
            definitions: self.settings.definitions.get().cloned(),
        };
        Ok(Output { object: Some(into.name.clone()), result: Some(to_json(&stored)), handoff })
    }
}

fn verdict_on(error: ReportError) -> Verdict {
    let withheld = |detail| Failure {
        note: "the report could not be built; the operator can see why".to_owned(),
        detail: Some(detail),
    };
    match error {
        ReportError::Refused(why) => Verdict::Fail(Failure::new(why)),
        ReportError::Broken(why) => Verdict::Fail(withheld(why)),
        ReportError::Unavailable(why) => Verdict::Retry(withheld(why)),
    }
}

/// Stops a file at its limit, or once nobody wants it, and remembers if the disk was what failed.
struct Metered<'a> {
    object: &'a mut NewObject,
    room: u64,
    abandon: &'a CancellationToken,
    is_over: bool,
    outage: &'a mut Option<io::Error>,
}

impl Write for Metered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_over |= bytes.len() as u64 > self.room;
        if self.is_over || self.outage.is_some() || self.abandon.is_cancelled() {
            return Err(io::Error::other("the report was stopped"));
        }
        let count = self.object.write(bytes).inspect_err(|error| {
            *self.outage = Some(io::Error::new(error.kind(), error.to_string()))
        })?;
        self.room -= count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
