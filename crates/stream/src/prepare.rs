//! What happens to each event before it is grouped: unnest, lookups, computed columns and the filter.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, UInt32Array};
use arrow::compute::take;
use indexmap::IndexMap;
use serde_json::value::RawValue;
use shukei_columns::KeyIndex;
use shukei_expr::{Source, identifier};
use shukei_formats::table_schema;
use shukei_model::{Column, ColumnType, Invalid, Project, Stream, Table};

use crate::formula::{Formula, compile};
use crate::{Changes, Result, StreamError};

/// By table, all its rows.
pub(crate) type Lookups = HashMap<String, (RecordBatch, KeyIndex)>;

/// All but the filter add columns after those that are there.
pub(crate) enum Step {
    Unnest(Formula),
    /// The table, and the columns that must equal its key.
    Lookup(Arc<Table>, Vec<usize>),
    Compute(Formula),
    Filter(Formula),
}

pub(crate) struct Preparation {
    /// Each with the columns that it leaves.
    pub steps: Vec<(Step, Table)>,
}

pub(crate) fn add_column(
    rows: &mut Table,
    name: &str,
    kind: ColumnType,
    place: &str,
) -> Result<(), Invalid> {
    match rows.columns.insert(name.to_owned(), Column::of(kind)) {
        Some(_) => Err(Invalid::new(
            place,
            format!("there already is a column `{name}`; choose another name"),
        )),
        None => Ok(()),
    }
}

impl Preparation {
    /// `rows` begins as the input's columns, and ends as the prepared ones.
    pub fn new(project: &Project, stream: &Stream, rows: &mut Table) -> Result<Self, Invalid> {
        let mut steps = Vec::new();
        for (name, list) in &stream.unnest {
            let place = format!("unnest.{name}");
            let list = Formula::new(project, rows, &identifier(list), &place)?;
            if list.kind != ColumnType::Text {
                return Err(Invalid::new(
                    place,
                    "the column must be text, which is how a JSON list is stored",
                ));
            }
            add_column(rows, name, ColumnType::Text, &place)?;
            steps.push((Step::Unnest(list), rows.clone()));
        }
        if let Some(join) = stream
            .lookup
            .iter()
            .find(|join| project.tables.get(&join.table).is_some_and(|table| table.is_open))
        {
            return Err(Invalid::new(
                format!("lookup.{}", join.table),
                "declare this table's columns",
            ));
        }
        let joined = compile(project, rows, &stream.lookup, None, &IndexMap::new())
            .map_err(|error| Invalid::new(error.place.replace("joins", "lookup"), error.message))?;
        for join in &joined.joins {
            let position = |&(_, input): &(usize, usize)| match &joined.inputs[input].source {
                Source::Fact(position) => position[0],
                _ => rows.columns.get_index_of(&joined.inputs[input].name),
            };
            let on = join.on.iter().filter_map(position).collect();
            rows.columns.extend(join.table.columns.iter().map(|(name, column)| {
                (format!("{}.{name}", join.table.name), Column::of(column.kind))
            }));
            steps.push((Step::Lookup(join.table.clone(), on), rows.clone()));
        }
        for (name, sql) in &stream.columns {
            let place = format!("columns.{name}");
            let formula = Formula::new(project, rows, sql, &place)?;
            add_column(rows, name, formula.kind, &place)?;
            steps.push((Step::Compute(formula), rows.clone()));
        }
        steps.extend(
            Formula::condition(project, rows, stream.filter.as_ref(), "where")?
                .map(|filter| (Step::Filter(filter), rows.clone())),
        );
        Ok(Self { steps })
    }

    pub fn apply(&self, mut changes: Changes, lookups: &Lookups) -> Result<Changes> {
        for (step, leaves) in &self.steps {
            let (columns, rows) = (changes.rows.columns(), changes.len());
            let added: Vec<ArrayRef> = match step {
                Step::Filter(filter) => {
                    changes = changes.filter(&filter.holds(columns, rows)?)?;
                    continue;
                }
                Step::Compute(formula) => vec![formula.values(columns, rows)?],
                Step::Lookup(table, on) => {
                    let (held, index) = lookups.get(&table.name).ok_or_else(|| {
                        StreamError(format!("the rows of `{}` were not given", table.name))
                    })?;
                    let found = index.find(
                        &on.iter().map(|&column| columns[column].clone()).collect::<Vec<_>>(),
                    )?;
                    held.columns()
                        .iter()
                        .map(|column| take(column, &found, None))
                        .collect::<Result<_, _>>()?
                }
                Step::Unnest(list) => {
                    let (owners, items) = unnest(list.values(columns, rows)?.as_string_view());
                    changes = changes.take(&owners)?;
                    vec![Arc::new(items)]
                }
            };
            changes.rows = RecordBatch::try_new(
                table_schema(leaves),
                [changes.rows.columns(), &added].concat(),
            )?;
        }
        Ok(changes)
    }
}

/// Each item with the row that it came from. A value that is not a list is its own only item.
fn unnest(lists: &StringViewArray) -> (UInt32Array, StringViewArray) {
    let text = |item: &RawValue| {
        serde_json::from_str::<Option<String>>(item.get())
            .unwrap_or_else(|_| Some(item.get().to_owned()))
    };
    let items = |list: &str| {
        serde_json::from_str::<Vec<&RawValue>>(list).map_or_else(
            |_| vec![Some(list.to_owned())],
            |items| items.into_iter().map(text).collect(),
        )
    };
    let rows = (0u32..).zip(lists).flat_map(|(row, list)| {
        list.map(items).unwrap_or_default().into_iter().map(move |item| (row, item))
    });
    let (owners, items): (Vec<_>, Vec<_>) = rows.unzip();
    (owners.into(), items.into_iter().collect())
}
