//! What can be told of pipelines without running them.

use std::sync::Arc;

use crate::pipeline::DATE_VALUES;
use crate::table::check_name;
use crate::{
    Action, Complete, Connection, Cron, Invalid, Notify, Pipeline, Project, Step, Table, Template,
    Zone,
};

impl Project {
    /// Adds the tables that steps fill, and makes those that steps close wait for that.
    pub(crate) fn declare_pipelines_tables(&mut self) -> Result<(), Invalid> {
        for (name, pipeline) in &self.pipelines {
            for (position, step) in pipeline.steps.iter().enumerate() {
                let place = format!("pipelines.{name}.steps[{position}]");
                if step.actions().count() != 1 {
                    return Err(Invalid::new(
                        place,
                        "a step has one of load, sync, sql, export, assert and close",
                    ));
                }
                if let (Action::Sync(_) | Action::Sql(_), Some(into)) =
                    (step.action(), step.action().writes())
                {
                    check_name(into).map_err(|error| error.within(&place))?;
                    let table = Arc::make_mut(self.tables.entry(into.to_owned()).or_default());
                    table.is_open = table.columns.is_empty();
                }
            }
        }
        for step in self.pipelines.values().flat_map(|pipeline| &pipeline.steps) {
            // Or reports would go out on the load, before the checks between it and the closing.
            if let Action::Close(name) = step.action()
                && let Some(table) = self.tables.get_mut(name)
            {
                Arc::make_mut(table).complete = Complete::Manual;
            }
        }
        Ok(())
    }

    pub(crate) fn check_pipelines(&self) -> Result<(), Invalid> {
        for (name, connection) in &self.connections {
            if !connection.is_database() && !Connection::BUCKETS.contains(&connection.scheme()) {
                let why = "expected an address that starts with postgres://, mysql://, sqlite://, s3:// or az://";
                return Err(Invalid::new(format!("connections.{name}"), why));
            }
        }
        for (name, pipeline) in &self.pipelines {
            let checked = check_name(name).and_then(|()| self.check_pipeline(name, pipeline));
            checked.map_err(|error| error.within(&format!("pipelines.{name}")))?;
        }
        Ok(())
    }

    fn check_pipeline(&self, name: &str, pipeline: &Pipeline) -> Result<(), Invalid> {
        self.check_trigger(name, pipeline).map_err(|error| error.within("trigger"))?;
        self.check_notify(pipeline.notify.as_ref())?;
        if pipeline.steps.is_empty() {
            return Err(Invalid::new("steps", "a pipeline needs a step"));
        }
        for (position, step) in pipeline.steps.iter().enumerate() {
            let checked = self.check_step(step, &pipeline.steps[..position]);
            checked.map_err(|error| error.within(&format!("steps[{position}]")))?;
        }
        Ok(())
    }

    fn check_trigger(&self, name: &str, pipeline: &Pipeline) -> Result<(), Invalid> {
        let trigger = &pipeline.trigger;
        if let Some(cron) = &trigger.cron {
            Cron::new(cron, Zone::UTC).map_err(|why| Invalid::new("cron", why))?;
        }
        if trigger.files.iter().flat_map(Template::names).any(|value| value != "date") {
            return Err(Invalid::new(
                "files",
                "the only value that a trigger's pattern can hold is `{{ date }}`",
            ));
        }
        let mut before = trigger.after.as_ref();
        for _ in 0..self.pipelines.len() {
            let Some(other) = before else { break };
            let found = self.pipelines.get(other);
            let found = found.ok_or_else(|| {
                Invalid::unknown("after", "pipeline", other, self.pipelines.keys())
            })?;
            if other == name {
                return Err(Invalid::new(
                    "after",
                    format!("`{name}` would run after itself, without end"),
                ));
            }
            before = found.trigger.after.as_ref();
        }
        Ok(())
    }

    fn check_notify(&self, notify: Option<&Notify>) -> Result<(), Invalid> {
        match notify {
            Some(notify) if notify.email.is_empty() && notify.webhook.is_none() => {
                Err(Invalid::new("notify", "name an `email` or a `webhook`"))
            }
            _ => Ok(()),
        }
    }

    fn check_step(&self, step: &Step, earlier: &[Step]) -> Result<(), Invalid> {
        check_name(&step.name).map_err(|error| error.within("name"))?;
        if earlier.iter().any(|other| other.name == step.name) {
            return Err(Invalid::new("name", format!("two steps are called `{}`", step.name)));
        }
        self.check_notify(step.notify.as_ref())?;
        let table = |place: &str, name: &str| self.table(name).map_err(|error| error.within(place));
        let database = |place: &str, name: &String| {
            let known = self.connections.iter().filter(|(_, address)| address.is_database());
            let known: Vec<_> = known.map(|(name, _)| name).collect();
            known
                .contains(&name)
                .then_some(())
                .ok_or_else(|| Invalid::unknown(place, "database", name, known))
        };
        let query = |place: &str, query: &Template| {
            query.to_sql(|_| Ok("0".to_owned())).map_err(|why| Invalid::new(place, why))?;
            check_values(place, query, earlier)
        };
        if step
            .action()
            .writes()
            .is_some_and(|name| self.tables.get(name).is_some_and(|table| table.is_history))
        {
            return Err(Invalid::new("", "a table's history is written by Shukei alone"));
        }
        match step.action() {
            Action::Load(load) => {
                let into: &Table = table("load.into", &load.into)?;
                load.mode.map_or(Ok(()), |mode| into.check_mode(mode))?;
                load.files
                    .iter()
                    .chain(load.set.values())
                    .try_for_each(|text| check_values("load", text, earlier))
            }
            Action::Sync(sync) => {
                database("sync.from", &sync.from)?;
                if sync.cursor.is_some() && table("sync.into", &sync.into)?.key.is_empty() {
                    let why = format!(
                        "an incremental sync needs a key, as in `tables: {{{}: {{key: id}}}}`",
                        sync.into
                    );
                    return Err(Invalid::new("sync.cursor", why));
                }
                Ok(())
            }
            Action::Sql(sql) => query("sql", &sql.query),
            Action::Assert(assert) => query("assert", &assert.query),
            Action::Export(export) => {
                table("export.table", &export.table).and(database("export.to", &export.to))
            }
            Action::Close(name) => match table("close", name)? {
                closed if closed.range_column().is_none() && !closed.is_open => Err(Invalid::new(
                    "close",
                    format!("`{name}` has no `time`, so it has no days to close"),
                )),
                _ => Ok(()),
            },
        }
    }
}

/// Which values an earlier step hands on is known only when it has run.
fn check_values(place: &str, text: &Template, earlier: &[Step]) -> Result<(), Invalid> {
    let is_handed_on = |name: &str| {
        name.split_once('.').is_some_and(|(step, _)| earlier.iter().any(|other| other.name == step))
    };
    let own = || DATE_VALUES.into_iter().chain(["file"]);
    match text.names().find(|name| !own().any(|known| known == *name) && !is_handed_on(name)) {
        Some(name) => {
            let handed_on = earlier.iter().map(|step| format!("{}.rows", step.name));
            Err(Invalid::unknown(place, "value", name, own().map(str::to_owned).chain(handed_on)))
        }
        None => Ok(()),
    }
}
