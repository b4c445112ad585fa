//! Checking schedules and storing them.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use shukei_db::{Sql, Topic, Value, sql};
use shukei_jobs::millis;
use shukei_model::{Accounts, Cron, Invalid, ScheduleRequest, Zone, from_json};
use shukei_report::Plan;

use super::firing::Context;
use super::{Schedule, ScheduleView};
use crate::access::scope_at;
use crate::{Caller, Result, Service, ServiceError, to_json};

/// When a schedule would be due.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Occurrences {
    #[schema(value_type = Vec<String>)]
    pub times: Vec<jiff::Timestamp>,
    pub timezone: Zone,
}

#[derive(Debug, Default, Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Imported {
    pub created: usize,
    pub updated: usize,
}

/// Orders schedules as their accounts' rows are stored, so that a batch reads neighbours.
fn neighbourhood(definition: &ScheduleRequest, caller: &Caller) -> String {
    let named = match &definition.report.accounts {
        Some(Accounts::Only(accounts)) => accounts.first(),
        _ => caller.customer.as_ref().and_then(|customer| customer.accounts.first()),
    };
    match named {
        Some(id) if id.len() < 20 && id.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{}{id}", char::from(b'A' + id.len() as u8))
        }
        // An index holds only so much.
        id => id.map(|id| id.chars().take(100).collect()).unwrap_or_default(),
    }
}

fn clock_of(definition: &ScheduleRequest) -> (String, String) {
    (definition.cron.clone(), definition.timezone.as_ref().map_or("", Zone::name).to_owned())
}

impl Service {
    /// `good_crons` are those that have been checked already.
    fn check_schedule(
        &self,
        caller: &Caller,
        definition: &ScheduleRequest,
        context: &Context,
        good_crons: &mut HashSet<String>,
    ) -> Result<()> {
        definition.check()?;
        if !good_crons.contains(&definition.cron) {
            let cron =
                Cron::new(&definition.cron, Zone::UTC).map_err(|why| Invalid::new("cron", why))?;
            cron.next_after(context.now).ok_or_else(|| {
                Invalid::new("cron", format!("`{}` never comes", definition.cron))
            })?;
            good_crons.insert(definition.cron.clone());
        }
        let (report, project) = (&definition.report, context.settings.project());
        report.check().map_err(|error| error.within("report"))?;
        let mut accounts = caller.accounts_for(report.accounts.as_ref())?;
        if definition.for_each.is_some() && accounts.is_none() {
            project.accounts.as_ref().ok_or_else(|| {
                Invalid::new(
                    "for_each",
                    "it needs an accounts table in shukei.yaml, or a list of `accounts`",
                )
            })?;
            accounts = Some(Vec::new());
        }
        let scope = scope_at(report, accounts, &project.timezone, context.now, &context.directory);
        Plan::new(&context.settings.catalog, caller.audience(), report, scope)
            .map_err(|error| error.within("report"))?;
        definition.deliver.as_ref().map_or(Ok(()), |deliver| {
            self.check_delivery(caller, deliver, report, definition.for_each.is_some())
        })
    }

    /// Checks a schedule without saving it, and gives its first few occurrences.
    pub async fn try_schedule(
        &self,
        caller: &Caller,
        definition: ScheduleRequest,
    ) -> Result<Occurrences> {
        let context = self.context().await?;
        self.check_schedule(caller, &definition, &context, &mut HashSet::new())?;
        let schedule = Schedule {
            id: 0,
            owner: caller.owner,
            paused: false,
            active_from: context.now,
            forgotten_up_to: None,
            neighbourhood: String::new(),
            definition,
        };
        let times = context.coming(&schedule, caller, context.now).take(5).collect();
        Ok(Occurrences { times, timezone: context.zone_of(&schedule, caller) })
    }

    /// Creates or updates the schedules in JSON Lines, by name: all of them or none.
    pub async fn import_schedules(&self, caller: &Caller, lines: &str) -> Result<Imported> {
        let (context, mut good_crons) = (self.context().await?, HashSet::new());
        let (mut definitions, mut lines_by_name) = (Vec::new(), HashMap::new());
        for (line, number) in lines
            .trim_start_matches('\u{feff}')
            .lines()
            .zip(1..)
            .filter(|(line, _)| !line.trim().is_empty())
        {
            let checked = from_json::<ScheduleRequest>(line.as_bytes())
                .map_err(ServiceError::from)
                .and_then(|definition| {
                    self.check_schedule(caller, &definition, &context, &mut good_crons)?;
                    match lines_by_name.insert(definition.name.clone(), number) {
                        Some(first) => Err(Invalid::new(
                            "name",
                            format!("`{}` is also on line {first}", definition.name),
                        )
                        .into()),
                        None => Ok(definition),
                    }
                });
            definitions.push(
                checked
                    .map_err(|error| Invalid::new(format!("line {number}"), error.to_string()))?,
            );
        }
        let entry = self.entry(
            caller,
            "schedules.imported",
            serde_json::json!({"schedules": definitions.len()}),
        );
        self.store_schedules(caller, &definitions, entry.about(None)).await
    }

    /// Creates or updates a schedule by name, and says whether it is new.
    pub async fn save_schedule(
        &self,
        caller: &Caller,
        definition: ScheduleRequest,
    ) -> Result<(ScheduleView, bool)> {
        self.check_schedule(caller, &definition, &self.context().await?, &mut HashSet::new())?;
        let entry = self.entry(caller, "schedule.saved", serde_json::to_value(&definition)?);
        let stored = self
            .store_schedules(caller, std::slice::from_ref(&definition), entry.about(None))
            .await?;
        Ok((self.schedule(caller, &definition.name).await?, stored.created > 0))
    }

    async fn store_schedules(
        &self,
        caller: &Caller,
        definitions: &[ScheduleRequest],
        entry: Sql,
    ) -> Result<Imported> {
        let mut rows: Vec<_> = definitions
            .iter()
            .map(|each| {
                (neighbourhood(each, caller), clock_of(each), each.name.clone(), to_json(each))
            })
            .collect();
        // New rows then lie in the order in which firing reads them.
        rows.sort_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
        let (owner, now) = (caller.owner, millis(self.clock.now()));
        let most = if caller.is_admin() {
            i64::MAX
        } else {
            self.settings().project().limits.schedules.into()
        };
        let stored = self.db.write(move |tx| async move {
            let count = || tx.number(sql("SELECT count(*) FROM schedules WHERE owner = ?").bind(owner));
            let known = sql("SELECT 1 FROM schedules WHERE owner = ? AND name IN (?*)").bind(owner).bind_list(rows.iter().map(|row| row.2.as_str()));
            let updated = tx.rows(known).await?.len();
            let imported = Imported { created: rows.len() - updated, updated };
            if most < i64::MAX && imported.created > 0 && count().await? + imported.created as i64 > most {
                return Ok(None);
            }
            for alike in rows.chunk_by_mut(|a, b| a.1 == b.1) {
                let (cron, zone) = alike[0].1.clone();
                let clock = sql("INSERT INTO clocks (cron, zone, fired_up_to) VALUES (?, ?, ?) ON CONFLICT (cron, zone) DO UPDATE SET cron = excluded.cron RETURNING id");
                let clock = tx.number(clock.bind(cron).bind(zone).bind(now)).await?;
                let values = alike.iter_mut().map(|row| [&mut row.0, &mut row.2, &mut row.3].map(|text| Value::from(std::mem::take(text))).to_vec());
                // A schedule whose times change starts afresh, so the new cron makes up for nothing.
                let upsert = sql("INSERT INTO schedules (owner, clock_id, active_from, neighbourhood, name, definition)
                     SELECT ?, ?, ?, column1, column2, column3 FROM (?*) AS new WHERE true
                     ON CONFLICT (owner, name) DO UPDATE SET definition = excluded.definition, neighbourhood = excluded.neighbourhood,
                         active_from = CASE WHEN schedules.clock_id = excluded.clock_id THEN schedules.active_from ELSE excluded.active_from END,
                         clock_id = excluded.clock_id");
                tx.execute(upsert.bind(owner).bind(clock).bind(now).bind_rows(values)).await?;
            }
            tx.execute(entry).await.map(|_| Some(imported))
        });
        let stored = stored.await?.ok_or_else(|| {
            ServiceError::Conflict(format!("a key may have {most} schedules; delete some first"))
        })?;
        self.db.announce(Topic::Schedules);
        Ok(stored)
    }

    /// Notes each schedule that would be refused if it were saved now, and counts them all.
    pub(crate) async fn check_schedules(&self, problems: &mut Vec<String>) -> Result<usize> {
        let (context, mut good_crons) = (self.context().await?, HashSet::new());
        let schedules: Vec<Schedule> = self
            .db
            .read(Schedule::select().then("ORDER BY id"))
            .await?
            .iter()
            .map(Schedule::of)
            .collect::<Result<_>>()?;
        let owners = self.callers(schedules.iter().map(|schedule| schedule.owner)).await?;
        for schedule in &schedules {
            if let Some(Err(error)) = owners.get(&schedule.owner).map(|owner| {
                self.check_schedule(owner, &schedule.definition, &context, &mut good_crons)
            }) {
                let whose = if schedule.owner == Caller::OPERATOR.owner {
                    String::new()
                } else {
                    format!(" of key {}", schedule.owner)
                };
                problems.push(format!(
                    "the schedule `{}`{whose} would fail: {error}",
                    schedule.definition.name
                ));
            }
        }
        Ok(schedules.len())
    }
}
