//! Building a finished report again: as it was, or because its figures have been restated.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use shukei_db::sql;
use shukei_formats::write::{FileWriter, WriteOptions};
use shukei_jobs::{JobFilter, JobId, NewBatch, NewJob, State};
use shukei_model::{Days, Project};
use shukei_report::{Audience, Catalog, Plan, ReportError, Versions};

use super::{Order, Report, ReportView, SCHEDULED};
use crate::settings::Settings;
use crate::{Caller, Download, Paging, Result, Service, ServiceError, to_json};

const REISSUED_PER_BATCH: usize = 256;

/// Which reports to look at.
#[derive(Debug, Clone, Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub struct RestatedFilter {
    /// Those that were not mailed or posted to anyone, too.
    pub all: bool,
    /// Only those that cover a day from this one on.
    #[param(value_type = Option<String>, format = Date)]
    pub from: Option<jiff::civil::Date>,
    #[param(value_type = Option<String>, format = Date)]
    pub to: Option<jiff::civil::Date>,
}

fn reissue_key(id: JobId) -> String {
    format!("reissue {id}")
}

impl Service {
    /// Once for each edit of the tables or datasets, before any report names it.
    pub(super) async fn keep_definitions(&self, settings: &Settings) -> Result<()> {
        let keep = async || {
            let text = settings.project().definitions();
            let hash: String =
                Sha256::digest(&text)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
            let insert =
                sql("INSERT INTO definitions (hash, text) VALUES (?, ?) ON CONFLICT DO NOTHING");
            self.db.execute(insert.bind(hash.as_str()).bind(text)).await.map(|_| hash)
        };
        Ok(settings.definitions.get_or_try_init(keep).await.map(drop)?)
    }

    /// The plan that gives a report's own bytes again, whatever has been loaded or edited since.
    pub async fn plan_as_it_was(&self, caller: &Caller, id: JobId) -> Result<Plan> {
        caller.require_admin()?;
        let report = self.find_report(caller, id).await?;
        let stored = report.place()?.1;
        let definitions =
            sql("SELECT text FROM definitions WHERE hash = ?").bind(stored.definitions.clone());
        let project = match self.db.read_one(definitions).await? {
            Some(definitions) => Project::of_definitions(&definitions.get::<String>(0)?)?,
            None => self.settings_for_reports().await.project().clone(),
        };
        plan_on(
            &Catalog::new(project),
            &report.order,
            report.order.scope.days,
            stored.versions.clone(),
        )
    }

    /// That plan's file.
    pub async fn rerun(&self, caller: &Caller, id: JobId) -> Result<Download> {
        let plan = self.plan_as_it_was(caller, id).await?;
        self.blocking(move |service| {
            service.build_now(&plan, |answer| {
                let shape = (&plan.headings[..], plan.total_label, plan.output);
                service.spool_rows(&format!("report_{id}"), shape, |sink| {
                    Ok(answer.write(sink, service.stopping())?.rows)
                })
            })
        })
        .await
    }

    /// The reports whose figures would now come out differently, for the days that were complete
    /// when they were built. Those that have been reissued are left out.
    pub async fn restated_reports(
        &self,
        caller: &Caller,
        filter: &RestatedFilter,
    ) -> Result<Vec<ReportView>> {
        Ok(self
            .restated(caller, filter)
            .await?
            .into_iter()
            .map(|report| report.view(caller))
            .collect())
    }

    /// Builds and delivers each restated report again, once, and says how many there were.
    pub async fn reissue_reports(&self, caller: &Caller, filter: &RestatedFilter) -> Result<u64> {
        let jobs = self.restated(caller, filter).await?.into_iter().rev().map(
            |Report { job, mut order, .. }| {
                order.corrects = Some(job.id);
                // Its data was complete before, and even an empty correction is news.
                order.occurrence.iter_mut().for_each(|occurrence| {
                    (occurrence.by_hand, occurrence.skip_when_empty) = (true, false)
                });
                let once_key = Some(reissue_key(job.id));
                (
                    job.due_at,
                    NewJob {
                        owner: job.owner,
                        once_key,
                        schedule_id: job.schedule_id,
                        parent_id: None,
                        payload: to_json(&order),
                    },
                )
            },
        );
        let (jobs, mut reissued) = (jobs.collect::<Vec<_>>(), 0);
        for alike in
            jobs.chunk_by(|a, b| a.0 == b.0).flat_map(|alike| alike.chunks(REISSUED_PER_BATCH))
        {
            let (lane, tenant, jobs) = (
                SCHEDULED.to_owned(),
                "reissue".to_owned(),
                alike.iter().map(|(_, job)| job.clone()),
            );
            reissued += self
                .jobs
                .enqueue(vec![NewBatch { lane, tenant, due_at: alike[0].0, jobs: jobs.collect() }])
                .await?;
        }
        self.db
            .execute(
                self.entry(caller, "reports.reissued", serde_json::json!({"reports": reissued}))
                    .about(None),
            )
            .await?;
        Ok(reissued)
    }

    async fn restated(&self, caller: &Caller, filter: &RestatedFilter) -> Result<Vec<Report>> {
        caller.require_admin()?;
        let settings = self.settings_for_reports().await;
        let wanted = Days {
            from: filter.from.unwrap_or(Days::ALL.from),
            to: filter.to.unwrap_or(Days::ALL.to),
        };
        let (mut paging, mut restated, mut corrected) =
            (Paging::after(None), Vec::new(), HashSet::new());
        loop {
            let mut page = self.report_page(caller, JobFilter::default(), &paging).await?;
            // A correction is newer than its report, so it has been seen by then.
            corrected.extend(page.items.iter().filter_map(|report| report.order.corrects));
            page.items.retain(|Report { job, order, .. }| {
                (job.state == State::Succeeded
                    && !corrected.contains(&job.id)
                    && order.request.as_of.is_none())
                    && (filter.all || order.recipients.is_some())
                    && order.scope.days.overlaps(wanted)
            });
            let settings = settings.clone();
            restated.extend(
                self.in_background(move |service| service.those_that_differ(&settings, page.items))
                    .await?,
            );
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                return Ok(restated);
            }
        }
    }

    /// Builds each from its own versions, and from those but for the latest facts. So a renamed
    /// campaign or an edited dataset is no restatement.
    fn those_that_differ(
        &self,
        settings: &Arc<Settings>,
        reports: Vec<Report>,
    ) -> Result<Vec<Report>> {
        let (project, mut latest) = (settings.project(), Versions::new());
        for name in project.datasets.values().flat_map(|dataset| &dataset.tables) {
            latest.extend(
                self.lake
                    .stored(&project.tables[name])?
                    .version
                    .map(|version| (name.clone(), version)),
            );
        }
        let (mut candidates, mut plans) = (Vec::new(), Vec::new());
        for report in reports {
            let (order, stored) = (&report.order, report.place()?.1);
            let facts = project
                .datasets
                .get(&order.request.dataset)
                .map_or(&[][..], |dataset| &dataset.tables);
            let mut now = stored.versions.clone();
            now.extend(facts.iter().filter_map(|name| Some((name.clone(), *latest.get(name)?))));
            // Days that have merely arrived since restate nothing.
            let mut days = order.scope.days;
            days.to = stored.data_through.map_or(days.to, |through| through.min(days.to));
            let pair = [stored.versions.clone(), now]
                .map(|versions| plan_on(&settings.catalog, order, days, versions));
            if let [Ok(then), Ok(now)] = pair
                && then.pins != now.pins
                && days.from <= days.to
            {
                plans.extend([then, now]);
                candidates.push(report);
            }
        }
        let mut files = vec![Ok(None); plans.len()];
        self.engine.answer(&plans.iter().collect::<Vec<_>>(), &mut |index, answer| {
            files[index] = match answer.and_then(|answer| digest(&plans[index], answer)) {
                // As when its versions are no longer kept. It cannot be shown to be the same.
                Err(ReportError::Refused(_)) => Ok(None),
                digest => digest.map(Some),
            };
        });
        let files = files.into_iter().collect::<Result<Vec<_>, _>>().map_err(ServiceError::from)?;
        let differ =
            candidates.into_iter().zip(files.chunks(2)).filter(|(_, pair)| pair[0] != pair[1]);
        Ok(differ.map(|(report, _)| report).collect())
    }
}

fn plan_on(catalog: &Catalog, order: &Order, days: Days, versions: Versions) -> Result<Plan> {
    let mut plan = order.plan(catalog, Audience::Operator)?;
    // After planning, so that a comparison and a historical join keep the report's own days.
    plan.scope.days = days;
    plan.pins.versions = Some(versions);
    Ok(plan)
}

fn digest(plan: &Plan, answer: shukei_report::Answer) -> Result<blake3::Hash, ReportError> {
    let mut hasher = blake3::Hasher::new();
    let mut file =
        FileWriter::new(&mut hasher, &plan.headings, plan.total_label, WriteOptions::default())?;
    answer.write(&mut file, &Default::default())?;
    file.finish()?;
    Ok(hasher.finalize())
}
