//! Schedules, as their owners see and steer them.

mod burst;
mod firing;
mod saving;
mod scheduler;

pub use burst::{Burst, BurstProgress, BurstSummary};
use jiff::Timestamp;
pub use saving::{Imported, Occurrences};
use serde::Serialize;
use shukei_db::{Row, Sql, sql};
use shukei_jobs::{JobFilter, millis, time_of};
use shukei_model::{Invalid, ScheduleRequest};
use utoipa::openapi::{RefOr, Schema};

use crate::{Caller, Page, Paging, ReportView, Result, Service, ServiceError};

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct ScheduleView {
    pub id: i64,
    /// The key that it belongs to, or null for the operator.
    pub key: Option<i64>,
    pub paused: bool,
    /// Null while it is paused, or if its key is revoked.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_at: Option<Timestamp>,
    #[serde(flatten)]
    #[schema(value_type = ScheduleDefinition)]
    pub definition: ScheduleRequest,
}

/// The schema of a request, but allowing the members that a view adds to it.
struct ScheduleDefinition;

impl utoipa::ToSchema for ScheduleDefinition {}

impl utoipa::PartialSchema for ScheduleDefinition {
    fn schema() -> RefOr<Schema> {
        let mut schema = ScheduleRequest::schema();
        if let RefOr::T(Schema::Object(object)) = &mut schema {
            object.additional_properties = None;
        }
        schema
    }
}

/// A schedule as it is stored.
struct Schedule {
    id: i64,
    owner: i64,
    paused: bool,
    active_from: Timestamp,
    forgotten_up_to: Option<Timestamp>,
    neighbourhood: String,
    definition: ScheduleRequest,
}

impl Schedule {
    fn select() -> Sql {
        sql(
            "SELECT id, owner, paused, active_from, forgotten_up_to, neighbourhood, definition FROM schedules",
        )
    }

    fn of(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            owner: row.get(1)?,
            paused: row.get(2)?,
            active_from: time_of(row.get(3)?),
            forgotten_up_to: row.get::<Option<i64>>(4)?.map(time_of),
            neighbourhood: row.get(5)?,
            definition: serde_json::from_str(&row.get::<String>(6)?)?,
        })
    }
}

impl Service {
    /// The caller's own of that name, or else the one of that id that it may manage.
    async fn find_schedule(&self, caller: &Caller, name: &str) -> Result<Schedule> {
        let named = |owner: i64| {
            Schedule::select().then("WHERE owner = ? AND name = ?").bind(owner).bind(name)
        };
        let numbered = |id: i64| {
            Schedule::select()
                .then("WHERE id = ?")
                .bind(id)
                .then_some("AND owner = ?", caller.only_own())
        };
        let operators = caller.is_admin().then(|| named(Caller::OPERATOR.owner));
        for query in [Some(named(caller.owner)), name.parse().ok().map(numbered), operators] {
            if let Some(query) = query
                && let Some(row) = self.db.read_one(query).await?
            {
                return Schedule::of(&row);
            }
        }
        Err(ServiceError::NotFound(format!("schedule `{name}`")))
    }

    async fn views(&self, schedules: Vec<Schedule>) -> Result<Vec<ScheduleView>> {
        let (context, owners) = (
            self.context().await?,
            self.callers(schedules.iter().map(|schedule| schedule.owner)).await?,
        );
        let view = |schedule: Schedule| ScheduleView {
            id: schedule.id,
            key: Some(schedule.owner).filter(|&owner| owner != Caller::OPERATOR.owner),
            paused: schedule.paused,
            next_at: owners
                .get(&schedule.owner)
                .filter(|_| !schedule.paused)
                .and_then(|owner| context.coming(&schedule, owner, context.now).next()),
            definition: schedule.definition,
        };
        Ok(schedules.into_iter().map(view).collect())
    }

    pub async fn schedule(&self, caller: &Caller, name: &str) -> Result<ScheduleView> {
        Ok(self.views(vec![self.find_schedule(caller, name).await?]).await?.remove(0))
    }

    /// With `prefix`, those whose names start so.
    pub async fn list_schedules(
        &self,
        caller: &Caller,
        prefix: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<ScheduleView>> {
        let (before, limit) = paging.bounds()?;
        let list = Schedule::select()
            .then("WHERE true")
            .then_some("AND owner = ?", caller.only_own())
            .then_some("AND name >= ?", prefix)
            .then_some("AND name < ?", prefix.map(|prefix| format!("{prefix}{}", char::MAX)))
            .then_some("AND id < ?", before);
        let schedules = self
            .db
            .read(list.then("ORDER BY id DESC LIMIT ?").bind(limit))
            .await?
            .iter()
            .map(Schedule::of)
            .collect::<Result<_>>()?;
        Ok(paging.page(self.views(schedules).await?, |schedule| schedule.id))
    }

    /// The next `count` occurrences after `after`, or from now.
    pub async fn next_occurrences(
        &self,
        caller: &Caller,
        name: &str,
        after: Option<Timestamp>,
        count: usize,
    ) -> Result<Vec<Timestamp>> {
        const MOST: usize = 1000;
        if count > MOST {
            return Err(Invalid::new("count", format!("at most {MOST}")).into());
        }
        let (schedule, context) = (self.find_schedule(caller, name).await?, self.context().await?);
        let owner = self.callers([schedule.owner].into_iter()).await?.remove(&schedule.owner);
        Ok(owner
            .iter()
            .flat_map(|owner| context.coming(&schedule, owner, after.unwrap_or(context.now)))
            .take(count)
            .collect())
    }

    /// What was due while a schedule was paused is not made up for.
    pub async fn pause_schedule(
        &self,
        caller: &Caller,
        name: &str,
        paused: bool,
    ) -> Result<ScheduleView> {
        let id = self.find_schedule(caller, name).await?.id;
        let update =
            sql("UPDATE schedules SET paused = ?, active_from = ? WHERE id = ? AND paused <> ?");
        let entry = self.entry(
            caller,
            if paused { "schedule.paused" } else { "schedule.resumed" },
            serde_json::json!({}),
        );
        self.audited(
            update.bind(paused).bind(millis(self.clock.now())).bind(id).bind(paused),
            entry.about(id),
        )
        .await?;
        self.schedule(caller, name).await
    }

    pub async fn delete_schedule(&self, caller: &Caller, name: &str) -> Result<()> {
        let schedule = self.find_schedule(caller, name).await?;
        let entry = self.entry(
            caller,
            "schedule.deleted",
            serde_json::json!({"name": schedule.definition.name}),
        );
        self.audited(
            sql("DELETE FROM schedules WHERE id = ?").bind(schedule.id),
            entry.about(schedule.id),
        )
        .await
        .map(drop)
    }

    /// The reports that a schedule has made, for as long as they are kept.
    pub async fn schedule_history(
        &self,
        caller: &Caller,
        name: &str,
        paging: &Paging,
    ) -> Result<Page<ReportView>> {
        let schedule_id = Some(self.find_schedule(caller, name).await?.id);
        self.reports_where(caller, JobFilter { schedule_id, ..Default::default() }, paging).await
    }
}
