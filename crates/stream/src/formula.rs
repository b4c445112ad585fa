//! A stream's SQL, compiled as the fields of a dataset over the columns that it sees.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use indexmap::IndexMap;
use shukei_expr::{Dataset, Source};
use shukei_formats::{arrow_type, column_type};
use shukei_model::{ColumnType, Dimension, Invalid, Join, Metric, Project, Table};

use crate::{Result, StreamError};

/// Compiles fields over `rows`, a table that stands for some point in a stream.
pub(crate) fn compile(
    project: &Project,
    rows: &Table,
    joins: &[Join],
    sql: Option<&str>,
    metrics: &IndexMap<String, Metric>,
) -> Result<Dataset, Invalid> {
    let dimension = sql.map(|sql| {
        (
            "value".to_owned(),
            Dimension { sql: sql.to_owned(), label: Default::default(), internal: false },
        )
    });
    let mut facts = rows.clone();
    // No table can have this name, so a lookup may share the input's.
    if joins.iter().any(|join| join.table == facts.name) {
        facts.name.insert(0, '_');
    }
    let definition = shukei_model::Dataset {
        tables: vec![facts.name.clone()],
        joins: joins.to_vec(),
        historical: Vec::new(),
        dimensions: dimension.into_iter().collect(),
        metrics: metrics.clone(),
        internal: true,
    };
    let mut project = project.clone();
    project.tables.insert(facts.name.clone(), Arc::new(facts));
    definition.check(&project.tables)?;
    Dataset::of(&project, "", &definition, false)
}

/// One of a dataset's row expressions, over the columns of its facts.
pub(crate) fn evaluate(
    dataset: &Dataset,
    row_expr: usize,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<ArrayRef> {
    let input = &mut |input: usize| match &dataset.inputs[input].source {
        Source::Fact(position) if let Some(position) = position[0] => Ok(columns[position].clone()),
        _ => datafusion::common::plan_err!("a stream has no `{}`", dataset.inputs[input].name),
    };
    Ok(dataset.row_exprs[row_expr].expression.evaluate(rows, input)?)
}

/// Does `work` on all the rows, or else on halves of them, and gives each row that it fails on, as
/// by a bad cast. So one row cannot stop a stream.
pub(crate) fn failures(
    rows: Range<usize>,
    work: &mut dyn FnMut(Range<usize>) -> Result<()>,
) -> Vec<(usize, StreamError)> {
    match if rows.is_empty() { Ok(()) } else { work(rows.clone()) } {
        Ok(()) => Vec::new(),
        Err(error) if rows.len() == 1 => vec![(rows.start, error)],
        Err(_) => {
            let middle = rows.start.midpoint(rows.end);
            [rows.start..middle, middle..rows.end]
                .into_iter()
                .flat_map(|half| failures(half, work))
                .collect()
        }
    }
}

/// A value of each row.
pub(crate) struct Formula {
    pub dataset: Dataset,
    pub kind: ColumnType,
}

impl Formula {
    pub fn new(project: &Project, rows: &Table, sql: &str, place: &str) -> Result<Self, Invalid> {
        let dataset = compile(project, rows, &[], Some(sql), &IndexMap::new())
            .map_err(|error| Invalid::new(place, error.message))?;
        Ok(Self { kind: column_type(&dataset.dimensions[0].field.data_type), dataset })
    }

    pub fn condition(
        project: &Project,
        rows: &Table,
        sql: Option<&String>,
        place: &str,
    ) -> Result<Option<Self>, Invalid> {
        match sql.map(|sql| Self::new(project, rows, sql, place)).transpose()? {
            Some(Self { kind, .. }) if kind != ColumnType::Bool => {
                Err(Invalid::new(place, format!("expected a condition, but this is {kind}")))
            }
            condition => Ok(condition),
        }
    }

    pub fn row_expr(&self) -> usize {
        self.dataset.dimensions[0].row_expr
    }

    pub fn data_type(&self) -> DataType {
        arrow_type(self.kind)
    }

    pub fn values(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        Ok(cast(&evaluate(&self.dataset, self.row_expr(), columns, rows)?, &self.data_type())?)
    }

    pub fn holds(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanArray> {
        Ok(self.values(columns, rows)?.as_boolean().clone())
    }
}
