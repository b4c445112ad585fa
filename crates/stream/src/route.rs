//! One of a stream's outputs: which panes go there, and what they do to a table.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use foldhash::HashMap;

use shukei_model::{Invalid, Output, PaneMode, Project, Table, Window};

use crate::bytes::{Codec, bytes_at};
use crate::formula::Formula;
use crate::panes::{INDEX, LABELS, WINDOW_END, WINDOW_START};
use crate::{Changes, Plan, Result};

pub struct Route {
    pub output: Output,
    /// With a key, it holds each window's latest pane. Without, rows are appended.
    pub table: Option<Arc<Table>>,
    /// The table's column that tells which rows are from before some time: it is below that time
    /// by at least this much.
    pub dating: Option<(String, i64)>,
    filter: Option<Formula>,
}

impl Route {
    pub(crate) fn new(project: &Project, plan: &Plan, output: &Output) -> Result<Self, Invalid> {
        let table = output
            .table
            .as_ref()
            .map(|name| table_of(plan, &project.tables[name]).map(Arc::new))
            .transpose()?;
        let dating = table.as_ref().and_then(|table| match plan.stream.passes_through() {
            true if plan.has_state() => None,
            true => table
                .time
                .clone()
                .filter(|_| {
                    plan.tables()
                        .iter()
                        .all(|input| input.has_timestamps() && input.time == table.time)
                })
                .map(|time| (time, 1)),
            false => table.columns.contains_key(WINDOW_END).then(|| (WINDOW_END.to_owned(), 0)),
        });
        Ok(Self {
            dating,
            output: output.clone(),
            table,
            filter: Formula::condition(project, &plan.output, output.filter.as_ref(), "where")?,
        })
    }

    pub fn select(&self, panes: &Changes) -> Result<Changes> {
        match &self.filter {
            Some(filter) => panes.filter(&filter.holds(panes.rows.columns(), panes.len())?),
            None => Ok(panes.clone()),
        }
    }

    /// Those of the table's `rows` that a replay from `time` does not compute again.
    pub fn rows_before(&self, rows: RecordBatch, time: i64) -> Result<Changes> {
        let dates = self.dating.as_ref().map(|(column, margin)| {
            (rows[column.as_str()].as_primitive::<TimestampMicrosecondType>(), margin)
        });
        let kept = (0..rows.num_rows())
            .map(|row| {
                Some(dates.is_some_and(|(dates, margin)| {
                    dates.is_valid(row) && dates.value(row) + margin <= time
                }))
            })
            .collect();
        Changes { times: vec![0; rows.num_rows()], withdrawn: vec![false; rows.num_rows()], rows }
            .filter(&kept)
    }

    /// What `panes`, in a table's columns, come to there: the rows to write, and those whose keys are to go.
    pub fn net(table: &Table, panes: &Changes) -> Result<(RecordBatch, RecordBatch)> {
        let key: Vec<_> = table.key.iter().map(|name| panes.rows[name.as_str()].clone()).collect();
        let keys = Codec::new(key.iter().map(|column| column.data_type().clone()))?.encode(&key)?;
        let latest: HashMap<_, _> =
            (0..panes.len()).map(|row| (bytes_at(&keys, row), row)).collect();
        let rows = |withdrawn: bool| {
            let counts = |row: usize| {
                panes.withdrawn[row] == withdrawn
                    && (keys.is_none() || latest[bytes_at(&keys, row)] == row)
            };
            panes
                .filter(&(0..panes.len()).map(counts).collect::<Vec<_>>().into())
                .map(|panes| panes.rows)
        };
        Ok((rows(false)?, rows(true)?))
    }
}

fn table_of(plan: &Plan, declared: &Table) -> Result<Table, Invalid> {
    let (stream, refuse) = (&plan.stream, |why: String| Err(Invalid::new("table", why)));
    let (mut columns, mut key) = (plan.output.columns.clone(), Vec::new());
    let time = if stream.passes_through() {
        if plan.withdraws {
            return refuse("this stream's input takes rows back, and it has no key to find them by; give the table to that stream".to_owned());
        }
        let times: Vec<_> = plan.tables().iter().map(|table| table.time.clone()).collect();
        times[0].clone().filter(|time| {
            columns.contains_key(time) && times.iter().all(|other| *other == times[0])
        })
    } else {
        key = columns.keys().skip(LABELS.len()).take(stream.by.len()).cloned().collect();
        key.extend(
            [WINDOW_START, WINDOW_END]
                .into_iter()
                .chain((stream.mode == PaneMode::Discarding).then_some(INDEX))
                .map(str::to_owned),
        );
        columns
            .retain(|name, _| key.contains(name) || LABELS.iter().all(|(label, _)| label != name));
        (stream.window != Window::Global).then(|| WINDOW_START.to_owned())
    };
    let mut table = Table { key, newest: None, ..declared.clone() };
    if declared.is_open {
        table.account = declared.account.clone().or(plan.output.account.clone());
        return table
            .with_columns(columns.into_iter().map(|(name, column)| (name, column.kind)), time)
            .map_err(|error| Invalid::new("table", error.message));
    }
    if stream.window == Window::Global && !stream.by.is_empty() {
        table.key.retain(|name| {
            declared.columns.contains_key(name)
                || ![WINDOW_START, WINDOW_END].contains(&name.as_str())
        });
    } else if matches!(stream.window, Window::Sliding { .. }) {
        table.key.retain(|name| declared.columns.contains_key(name) || name != WINDOW_END);
    }
    if let Some(name) = table.key.iter().find(|name| !declared.columns.contains_key(*name)) {
        return refuse(format!(
            "`{}` needs the column `{name}` to tell this stream's rows apart",
            table.name
        ));
    }
    for (name, column) in &declared.columns {
        match plan.output.columns.get(name).map(|given| given.kind) {
            Some(kind)
                if kind == column.kind
                    || matches!((kind, column.kind), (shukei_model::ColumnType::Decimal(_, a), shukei_model::ColumnType::Decimal(_, b)) if a <= b) =>
                {}
            Some(kind) => {
                return refuse(format!(
                    "`{}.{name}` is {}, but the stream gives {kind}",
                    table.name, column.kind
                ));
            }
            None if column.optional => {}
            None => {
                return refuse(format!("the stream gives no `{name}`, which `{}` has", table.name));
            }
        }
    }
    Ok(table)
}
