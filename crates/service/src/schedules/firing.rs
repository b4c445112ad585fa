//! Turns occurrences of schedules into jobs.
//!
//! A job's once key names its occurrence and its schedule, so firing is safe to repeat: two
//! schedulers, or one that restarts halfway, still make each report once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use shukei_jobs::{NewBatch, NewJob, millis};
use shukei_model::{Accounts, Cron, Deliver, Zone, limits};

use super::Schedule;
use crate::access::{default_zone, scope_at};
use crate::accounts::Directory;
use crate::reports::{Occurrence, Order, SCHEDULED};
use crate::settings::Settings;
use crate::{Caller, Result, Service, ServiceError, to_json};

/// Also the most jobs in one transaction, during which on-demand reports wait.
const PAGE_SCHEDULES: usize = 512;

/// A burst starts with small batches, so that a small one still uses every core. Then they grow,
/// so that in a large one bookkeeping is small beside the work.
fn batch_size(fired_so_far: u64) -> usize {
    (fired_so_far as usize / 8).next_power_of_two().clamp(128, PAGE_SCHEDULES)
}

/// The project and its accounts at one moment.
pub(super) struct Context {
    pub settings: Arc<Settings>,
    pub directory: Arc<Directory>,
    pub now: Timestamp,
}

/// One of the reports that an occurrence makes.
struct Part<'a> {
    accounts: Option<Vec<String>>,
    /// Of the cron, and of the report's days unless it names its own.
    zone: &'a Zone,
    fault: Option<String>,
}

/// What the once keys of an occurrence's jobs start with. It is the time on the wall, so that an
/// account that moves to another zone does not get the same morning twice.
fn key_prefix(due: Timestamp, zone: &Zone) -> String {
    format!("{} ", millis(due) + i64::from(zone.rules().to_offset(due).seconds()) * 1000)
}

impl Context {
    fn parts<'a>(&'a self, schedule: &'a Schedule, owner: &Caller) -> Vec<Part<'a>> {
        let (definition, project_zone) = (&schedule.definition, &self.settings.project().timezone);
        let part = |accounts: Option<Vec<String>>| {
            let zone = definition.timezone.as_ref().map_or_else(
                || default_zone(accounts.as_deref(), &self.directory, project_zone),
                Ok,
            );
            let fault = zone.as_ref().err().map(ToString::to_string);
            Part { accounts, zone: zone.unwrap_or(project_zone), fault }
        };
        // Accounts that the owner has lost are left in, so that the job fails where it can be seen.
        let is_listed = matches!(definition.report.accounts, Some(Accounts::Only(_)));
        let asker = if is_listed { &Caller::OPERATOR } else { owner };
        let accounts = asker.accounts_for(definition.report.accounts.as_ref()).unwrap_or_default();
        if definition.for_each.is_none() {
            return vec![part(accounts)];
        }
        let mut accounts = accounts.unwrap_or_else(|| self.directory.accounts().cloned().collect());
        accounts.retain(|account| {
            !self.directory.is_only_agency(account)
                && owner.covers(Some(std::slice::from_ref(account)))
        });
        accounts.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        accounts.into_iter().map(|account| part(Some(vec![account]))).collect()
    }

    /// The zone of the schedule's first report.
    pub fn zone_of(&self, schedule: &Schedule, owner: &Caller) -> Zone {
        let parts = self.parts(schedule, owner);
        parts.first().map_or(&self.settings.project().timezone, |part| part.zone).clone()
    }

    /// The times after `after` at which any of the schedule's reports is due.
    pub fn coming(
        &self,
        schedule: &Schedule,
        owner: &Caller,
        after: Timestamp,
    ) -> impl Iterator<Item = Timestamp> + use<> {
        let zones: std::collections::HashSet<&Zone> =
            self.parts(schedule, owner).into_iter().map(|part| part.zone).collect();
        let crons: Vec<Cron> = zones
            .into_iter()
            .filter_map(|zone| Cron::new(&schedule.definition.cron, zone.clone()).ok())
            .collect();
        let next =
            move |after: Timestamp| crons.iter().filter_map(|cron| cron.next_after(after)).min();
        std::iter::successors(next(after), move |&due| next(due))
    }

    /// With `is_due` it waits for its data; otherwise it is being run by hand.
    fn job(&self, schedule: &Schedule, part: &Part, due: Timestamp, is_due: bool) -> NewJob {
        let definition = &schedule.definition;
        let account = part
            .accounts
            .as_ref()
            .filter(|_| definition.for_each.is_some())
            .map_or("", |accounts| &accounts[0]);
        let recipients = definition.deliver.as_ref().map(|deliver| {
            let listed =
                self.directory.cell(account, deliver.email_column.as_deref()).unwrap_or_default();
            let listed = listed
                .split([',', ';', ' ', '\n'])
                .filter(|address| !address.is_empty())
                .take(limits::RECIPIENTS);
            Deliver {
                email: deliver.email.iter().cloned().chain(listed.map(str::to_owned)).collect(),
                email_column: None,
                webhook: deliver.webhook.clone(),
            }
        });
        let order = Order {
            scope: scope_at(
                &definition.report,
                part.accounts.clone(),
                part.zone,
                due,
                &self.directory,
            ),
            request: shukei_model::ReportRequest {
                // The scope has them, and each account's report must not name the others.
                accounts: None,
                ..definition.report.clone()
            },
            occurrence: Some(Occurrence {
                schedule: definition.name.clone(),
                by_hand: !is_due,
                skip_when_empty: definition.skip_when_empty,
            }),
            recipients,
            fault: part.fault.clone(),
            origin: None,
            corrects: None,
            ly: None,
        };
        let once_key = Some(format!("{}{:08x} {account}", key_prefix(due, part.zone), schedule.id));
        NewJob {
            owner: schedule.owner,
            once_key,
            schedule_id: Some(schedule.id),
            parent_id: None,
            payload: to_json(&order),
        }
    }
}

#[derive(Default)]
pub(super) struct Fired {
    /// Jobs that were new.
    pub jobs: u64,
    /// The occurrences, whether or not their jobs were new, each with what their once keys start with.
    pub dues: BTreeMap<Timestamp, BTreeSet<String>>,
}

impl Fired {
    fn note(&mut self, due: Timestamp, zone: &Zone) {
        self.dues.entry(due).or_default().insert(key_prefix(due, zone));
    }
}

impl Service {
    pub(super) async fn context(&self) -> Result<Context> {
        let now = shukei_jobs::time_of(millis(self.clock.now()));
        Ok(Context {
            settings: self.settings_for_reports().await,
            directory: self.directory().await?,
            now,
        })
    }

    /// Fires a clock's schedules. `dues` gives a schedule's occurrences in a zone.
    pub(super) async fn fire_clock(
        &self,
        clock: i64,
        context: &Context,
        mut dues: impl FnMut(&Schedule, &Zone) -> Vec<Timestamp>,
        fired: &mut Fired,
    ) -> Result<()> {
        let (mut after, mut pending) = ((String::new(), 0), HashMap::new());
        loop {
            let page = Schedule::select().then("WHERE clock_id = ? AND (neighbourhood, id) > (?, ?) ORDER BY neighbourhood, id LIMIT ?");
            let page = self
                .db
                .read(page.bind(clock).bind(after.0).bind(after.1).bind(PAGE_SCHEDULES as i64))
                .await?;
            let schedules: Vec<Schedule> = page.iter().map(Schedule::of).collect::<Result<_>>()?;
            let Some(last) = schedules.last() else { return Ok(()) };
            after = (last.neighbourhood.clone(), last.id);

            let owners = self.callers(schedules.iter().map(|schedule| schedule.owner)).await?;
            for schedule in schedules.iter().filter(|schedule| !schedule.paused) {
                for part in owners
                    .get(&schedule.owner)
                    .map(|owner| context.parts(schedule, owner))
                    .unwrap_or_default()
                {
                    for due in dues(schedule, part.zone)
                        .into_iter()
                        .filter(|&due| Some(due) > schedule.forgotten_up_to)
                    {
                        fired.note(due, part.zone);
                        pending
                            .entry(due)
                            .or_insert_with(Vec::new)
                            .push(context.job(schedule, &part, due, true));
                    }
                }
            }
            // One customer's many crons take one turn between them.
            let sole_owner = schedules
                .iter()
                .all(|schedule| schedule.owner == last.owner)
                .then(|| owners.get(&last.owner));
            let tenant = sole_owner
                .flatten()
                .and_then(|owner| Some(owner.customer.as_ref()?.tenant.clone()));
            let tenant = tenant.unwrap_or_else(|| format!("clock {clock}"));
            self.enqueue_reports(&tenant, pending.drain().collect(), fired).await?;
        }
    }

    async fn enqueue_reports(
        &self,
        tenant: &str,
        by_due: BTreeMap<Timestamp, Vec<NewJob>>,
        fired: &mut Fired,
    ) -> Result<()> {
        for (due, jobs) in by_due {
            let mut jobs = jobs.into_iter();
            while jobs.len() > 0 {
                let (mut page, size) = (jobs.by_ref().take(PAGE_SCHEDULES), batch_size(fired.jobs));
                let batches = std::iter::from_fn(|| {
                    Some(page.by_ref().take(size).collect::<Vec<_>>())
                        .filter(|jobs| !jobs.is_empty())
                });
                let batches = batches.map(|jobs| NewBatch {
                    lane: SCHEDULED.to_owned(),
                    tenant: tenant.to_owned(),
                    due_at: Some(due),
                    jobs,
                });
                fired.jobs += self.jobs.enqueue(batches.collect()).await?;
            }
        }
        Ok(())
    }

    /// Makes a schedule's reports now, with the data that there is, and says how many.
    pub async fn run_schedule_now(&self, caller: &Caller, name: &str) -> Result<u64> {
        Ok(self.fire_by_hand(caller, name).await?.jobs)
    }

    pub(super) async fn fire_by_hand(&self, caller: &Caller, name: &str) -> Result<Fired> {
        let (schedule, context) = (self.find_schedule(caller, name).await?, self.context().await?);
        let owner = self.callers([schedule.owner].into_iter()).await?.remove(&schedule.owner);
        let owner = owner.ok_or_else(|| {
            ServiceError::Conflict("the schedule's key has been revoked".to_owned())
        })?;
        let tenant = format!("key {} by hand", schedule.owner);
        let (jobs, queue, most) = (
            self.jobs.clone(),
            tenant.clone(),
            context.settings.project().limits.unfinished_reports,
        );
        let entry = self
            .entry(caller, "schedule.run", serde_json::json!({"name": schedule.definition.name}))
            .about(schedule.id);
        let is_limited = !caller.is_admin();
        let has_room = self.db.write(move |tx| async move {
            Ok((!is_limited || jobs.unfinished(&tx, SCHEDULED, &queue).await? < most.into())
                && tx.execute(entry).await? > 0)
        });
        if !has_room.await? {
            return Err(ServiceError::too_many_unfinished(most));
        }
        let (parts, mut fired) = (context.parts(&schedule, &owner), Fired::default());
        parts.iter().for_each(|part| fired.note(context.now, part.zone));
        let jobs =
            parts.iter().map(|part| context.job(&schedule, part, context.now, false)).collect();
        self.enqueue_reports(&tenant, BTreeMap::from([(context.now, jobs)]), &mut fired).await?;
        Ok(fired)
    }
}
