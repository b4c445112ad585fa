//! The steps that run SQL over Shukei's tables: marts, values and assertions.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use shukei_formats::column_type;
use shukei_formats::write::{Heading, cell_texts};
use shukei_lake::{Push, Snapshot, Write};
use shukei_model::{AssertStep, ColumnType, LoadMode, Replace, SqlStep, Table};
use shukei_report::{Query, QueryResult};

use crate::{Context, Done, Result, StepError, Value};

const ROWS_SHOWN: usize = 3;

impl Context<'_> {
    pub(crate) fn sql(&self, step: &SqlStep) -> Result<Done> {
        let query = self.parameters.bind(&step.query, &self.project().timezone)?;
        let Some(into) = &step.into else { return self.values(&query) };
        // A query about one date must not take the place of all the others.
        let replace = step.replace.unwrap_or(if step.query.is_dated() {
            Replace::Date
        } else {
            Replace::All
        });
        let table = self.mart(
            self.table(into)?,
            &self.engine.sql(self.catalog, &query)?.headings,
            replace,
        )?;
        let rows = |base: &Snapshot, push: Push| {
            // Planned again in the table's turn, so that an older result never lands after a newer.
            let mut result = self.engine.sql(self.catalog, &query).map_err(StepError::from)?;
            while let Some(rows) = self.next_rows(&mut result)? {
                push(conformed(&rows, &base.schema)?)?;
            }
            Ok(Vec::new())
        };
        let date = self.parameters.date;
        let (mode, day, what) = match replace {
            Replace::All => (LoadMode::Replace, None, "query".to_owned()),
            Replace::Date => (LoadMode::ReplaceDays, Some(date), format!("query for {date}")),
        };
        Ok(Done::of(self.lake.write(&Write { day, ..Write::new(&table, mode, what, &rows) })?))
    }

    pub(crate) fn next_rows(&self, result: &mut QueryResult) -> Result<Option<RecordBatch>> {
        if self.abandon.is_cancelled() {
            Err(StepError::stopped())
        } else {
            Ok(result.next_rows()?)
        }
    }

    /// The table that a query of these columns fills.
    fn mart(
        &self,
        table: &Arc<Table>,
        headings: &[Heading],
        replace: Replace,
    ) -> Result<Arc<Table>> {
        let (name, refuse) = (&table.name, |why: String| Err(StepError::Refused(why)));
        let mut columns: Vec<_> = headings
            .iter()
            .map(|heading| (heading.name.clone(), column_type(&heading.data_type)))
            .collect();
        let given = |column: &String| headings.iter().any(|heading| heading.name == *column);
        let keeps_columns =
            !table.is_open || (replace == Replace::Date && self.lake.stored(table)?.rows() > 0);
        if let Some(missing) = table
            .columns
            .iter()
            .find(|(name, column)| keeps_columns && !column.optional && !given(name))
        {
            return refuse(format!("the query gives no `{}`, which `{name}` has", missing.0));
        }
        let table = if table.is_open {
            for ((column, kind), heading) in columns.iter_mut().zip(headings) {
                // A sum of whole numbers is computed as a decimal, so that it cannot wrap.
                if matches!(heading.data_type, DataType::Decimal128(30, 0)) {
                    *kind = ColumnType::Int;
                }
                *kind = table
                    .columns
                    .get(column)
                    .filter(|_| keeps_columns)
                    .map_or(*kind, |stored| stored.kind);
            }
            let mut dates = columns
                .iter()
                .filter(|(_, kind)| *kind == ColumnType::Date)
                .map(|(name, _)| name.clone());
            let only_date =
                dates.next().filter(|_| dates.next().is_none() && replace == Replace::Date);
            let time = table
                .time
                .clone()
                .filter(|time| given(time) && replace == Replace::Date)
                .or(only_date);
            Arc::new(table.with_columns(columns, time).map_err(|error| {
                StepError::Refused(format!("{error}; name each of the query's columns with `AS`"))
            })?)
        } else {
            table.clone()
        };
        if replace == Replace::Date && table.time.is_none() {
            return refuse(format!(
                "to replace a date, `{name}` needs its `time`; or say `replace: all`"
            ));
        }
        Ok(table)
    }

    fn values(&self, query: &Query) -> Result<Done> {
        let (count, rows) = self.first_rows(query, 2)?;
        let Some(row) = rows.filter(|_| count == 1) else {
            return Err(StepError::Refused(
                "a query without `into` must give exactly one row".to_owned(),
            ));
        };
        let columns = row.schema_ref().fields().iter().zip(row.columns());
        let values =
            columns.map(|(field, column)| Ok((field.name().clone(), Value::first_of(column)?)));
        Ok(Done { rows: 1, values: values.collect::<Result<_>>()?, ..Default::default() })
    }

    pub(crate) fn assert(&self, step: &AssertStep) -> Result<Done> {
        let query = self.parameters.bind(&step.query, &self.project().timezone)?;
        let (count, Some(rows)) = self.first_rows(&query, usize::MAX)? else {
            return Ok(Done::default());
        };
        let rows = rows.slice(0, rows.num_rows().min(ROWS_SHOWN));
        let shown = cell_texts(rows.columns())?.into_iter().map(|row| {
            let cells = rows.schema_ref().fields().iter().zip(row);
            cells
                .map(|(field, cell)| format!("{} = {cell:.100}", field.name()))
                .collect::<Vec<_>>()
                .join(", ")
        });
        Err(StepError::Refused(format!(
            "{}: {count} {}, such as {}",
            step.message.as_deref().unwrap_or("the assertion failed"),
            if count == 1 { "row" } else { "rows" },
            shown.collect::<Vec<_>>().join("; "),
        )))
    }

    /// How many rows the query gives, counted until there are `enough`, and the first of them.
    fn first_rows(&self, query: &Query, enough: usize) -> Result<(usize, Option<RecordBatch>)> {
        let (mut result, mut count, mut first) = (self.engine.sql(self.catalog, query)?, 0, None);
        while count < enough
            && let Some(rows) = self.next_rows(&mut result)?
        {
            count += rows.num_rows();
            first = first.or(Some(rows).filter(|rows| rows.num_rows() > 0));
        }
        Ok((count, first))
    }
}

/// A value that its column cannot hold is an error.
fn conformed(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strictly = CastOptions { safe: false, ..Default::default() };
    let columns = schema.fields().iter().map(|field| {
        let (name, kind) = (field.name(), field.data_type());
        let Some(column) = rows.column_by_name(name) else {
            return Ok(arrow::array::new_null_array(kind, rows.num_rows()));
        };
        let in_column = |error| StepError::from(error).at(format!("`{name}`"));
        let cast = cast_with_options(column, kind, &strictly).map_err(in_column)?;
        let may_cut = kind.is_integer()
            && !column.data_type().is_integer()
            && column.data_type().is_numeric();
        if may_cut
            && *cast_with_options(&cast, column.data_type(), &strictly).map_err(in_column)?
                != **column
        {
            return Err(StepError::Refused(format!(
                "`{name}` is int, but the query gives fractions; round them"
            )));
        }
        Ok(cast)
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}
