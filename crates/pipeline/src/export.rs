use jiff::Timestamp;
use shukei_lake::time_bounds;
use shukei_model::{ColumnType, Days, ExportStep, Invalid, Replace};
use shukei_report::{Parameter, Query};

use crate::database::{self, Bound, Export};
use crate::{Context, Done, Result, StepError};

impl Context<'_> {
    pub(crate) fn export(&self, step: &ExportStep) -> Result<Done> {
        let (table, date) = (self.table(&step.table)?, self.parameters.date);
        let name = &table.name;
        if self.lake.stored(table)?.version.is_none() {
            return Err(StepError::Refused(format!(
                "`{name}` has never been loaded, so exporting it would only empty `{}`",
                step.into
            )));
        }
        if let Some(unknown) =
            step.columns.iter().find(|column| !table.columns.contains_key(*column))
        {
            return Err(Invalid::unknown("columns", "column", unknown, table.columns.keys()).into());
        }
        let chosen = table
            .columns
            .iter()
            .filter(|(name, _)| step.columns.is_empty() || step.columns.contains(name));
        let columns: Vec<(String, ColumnType)> =
            chosen.map(|(name, column)| (name.clone(), column.kind)).collect();
        let listed: Vec<_> = columns.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        let mut query = Query {
            text: format!("SELECT {} FROM \"{name}\"", listed.join(", ")),
            ..Default::default()
        };
        let mut within = None;
        if step.replace == Replace::Date {
            let time =
                table.time.as_ref().filter(|time| columns.iter().any(|(name, _)| name == *time));
            let time = time.ok_or_else(|| {
                StepError::Refused(format!("to replace a date, export the `time` of `{name}`"))
            })?;
            let times = time_bounds(table, Days { from: date, to: date }, &self.project().timezone);
            let [first, last] =
                [*times.start(), *times.end()].map(|time| match table.has_timestamps() {
                    true => (
                        Parameter::TimestampMicrosecond(Some(time), Some("UTC".into())),
                        Bound::Time(Timestamp::from_microsecond(time).unwrap_or_default()),
                    ),
                    false => (Parameter::Date32(Some(time as i32)), Bound::Date(date)),
                });
            query.text += &format!(" WHERE \"{time}\" BETWEEN $1 AND $2");
            (query.parameters, within) =
                (vec![first.0, last.0], Some((time.as_str(), first.1, last.1)));
        }
        let zone = step.timezone.as_ref().unwrap_or(&self.project().timezone);
        let export = Export { table: &step.into, columns: &columns, within, zone };
        let in_destination = |error: StepError| error.at(&step.to);
        let address = &self.project().connections[&step.to];
        let mut destination = self
            .wait(database::destination(address, self.folder, self.abandon))
            .map_err(in_destination)?;
        self.wait(destination.begin(&export)).map_err(in_destination)?;
        // Read once the destination is locked, so that older rows never land after newer ones.
        let (mut result, mut rows) = (self.engine.sql(self.catalog, &query)?, 0);
        while let Some(batch) = self.next_rows(&mut result)? {
            self.wait(destination.insert(&export, &batch)).map_err(in_destination)?;
            rows += batch.num_rows() as u64;
        }
        self.wait(destination.commit()).map_err(in_destination)?;
        Ok(Done { rows, ..Default::default() })
    }
}
