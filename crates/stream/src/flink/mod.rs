//! Runs a stream over files on a Flink cluster.
//!
//! Flink filters, windows, groups and aggregates. Formulas over the aggregates, `having` and `top`
//! are then computed as they are for any pane, since Flink's own division would round differently.

mod sql;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use shukei_formats::{column_type, read, table_schema};
use shukei_model::{Column, ColumnType, Table};

use crate::bytes::{Bytes, bytes_at};
use crate::cell::{Label, Span, Timing};
use crate::{Arrival, Changes, JsonLines, Plan, Result, Sink, Source, StreamError, event_times};

pub struct Flink {
    /// Where Flink is installed.
    pub home: PathBuf,
    /// The job manager's `HOST:PORT`.
    pub address: String,
    /// A folder that the task managers see under the same path.
    pub shared: PathBuf,
}

/// How a value crosses to Flink and back. Times go as numbers, so no zone can change them.
fn carried(kind: ColumnType) -> ColumnType {
    if matches!(kind, ColumnType::Date | ColumnType::Timestamp) { ColumnType::Int } else { kind }
}

impl Flink {
    /// The statements that would run, or what keeps the stream from running there.
    pub fn statements(plan: &Plan, folder: &Path) -> Result<Vec<String>> {
        sql::statements(plan, folder).map_err(|what| {
            StreamError(format!("Flink SQL cannot express {}; use the embedded runner", what.0))
        })
    }

    pub fn run(&self, plan: &Plan, source: &mut dyn Source, sink: &mut dyn Sink) -> Result<()> {
        let folder = tempfile::tempdir_in(std::path::absolute(&self.shared)?)?;
        let (folder, statements) = (folder.path(), Self::statements(plan, folder.path())?);
        write_events(plan, source, &folder.join("events.jsonl"))?;
        fs::write(folder.join("job.json"), serde_json::Value::from(statements).to_string())?;
        fs::write(folder.join("submit.py"), include_str!("submit.py"))?;
        let program = self.home.join("bin/flink");
        let mut flink = Command::new(&program);
        flink
            .args(["run", "-m", &self.address, "-py"])
            .args([folder.join("submit.py"), folder.join("job.json")]);
        let ran = flink
            .output()
            .map_err(|error| StreamError(format!("cannot run {}: {error}", program.display())))?;
        if !ran.status.success() {
            let said = String::from_utf8_lossy_owned([ran.stdout, ran.stderr].concat());
            let causes: Vec<_> = said.lines().filter(|line| !line.starts_with('\t')).collect();
            return Err(StreamError(format!("the Flink job failed:\n{}", causes.join("\n"))));
        }
        let mut results = String::new();
        for file in fs::read_dir(folder.join("results")).into_iter().flatten() {
            let file = file?;
            if file.file_name().to_string_lossy().starts_with("part-") {
                results += &fs::read_to_string(file.path())?;
            }
        }
        sink.write(&panes(plan, &results)?.rows)
    }
}

/// As Shukei has read them, so that both runners see the same values.
fn write_events(plan: &Plan, source: &mut dyn Source, path: &Path) -> Result<()> {
    let (mut file, tables) = (JsonLines(BufWriter::new(File::create(path)?)), plan.tables());
    while let Some(arrival) = source.next()? {
        let Arrival::Events { table, rows } = arrival else { continue };
        let times = tables
            .iter()
            .find(|own| own.name == table)
            .map(|table| event_times(table, &rows))
            .unwrap_or_default();
        let mut columns = vec![("t".to_owned(), Arc::new(Int64Array::from(times)) as ArrayRef)];
        let rows = Changes::conform(&rows, &table_schema(&plan.input))?;
        for (position, (values, column)) in
            rows.columns().iter().zip(plan.input.columns.values()).enumerate()
        {
            let carrier = if column.kind.is_decimal() {
                DataType::Utf8View
            } else {
                shukei_formats::arrow_type(carried(column.kind))
            };
            columns.push((format!("c{position}"), cast(values, &carrier)?));
        }
        file.write(&RecordBatch::try_from_iter(columns)?)?;
    }
    Ok(file.0.flush()?)
}

fn panes(plan: &Plan, results: &str) -> Result<Changes> {
    let (grouping, panes) = plan.grouping.as_ref().expect("it has statements");
    let aggregates =
        grouping.dataset.aggregates.iter().map(|aggregate| aggregate.data_type.clone());
    let types: Vec<_> = [DataType::Int64, DataType::Int64]
        .into_iter()
        .chain(grouping.keys.iter().map(|key| key.data_type()))
        .chain(aggregates)
        .collect();
    let columns = types.iter().enumerate().map(|(position, data_type)| {
        (format!("r{position}"), Column::of(carried(column_type(data_type))))
    });
    let (rows, mut bad) =
        read::events(results, &Table { columns: columns.collect(), ..Default::default() })
            .map_err(|problem| StreamError(problem.to_string()))?;
    bad.pop().map_or(Ok(()), |bad| {
        Err(StreamError(format!("a result from Flink is unreadable: {}", bad.problem)))
    })?;
    let rows = arrow::compute::take_record_batch(
        &rows,
        &arrow::compute::sort_to_indices(rows.column(1), None, None)?,
    )?;
    let columns = rows
        .columns()
        .iter()
        .zip(&types)
        .map(|(column, data_type)| cast(column, data_type))
        .collect::<Result<Vec<_>, _>>()?;
    let (keys, results) = columns[2..].split_at(grouping.keys.len());
    let [starts, ends] = [0, 1].map(|bound| columns[bound].as_primitive::<Int64Type>().values());
    let label = |(&start, &end)| {
        (
            Label {
                span: if start == end { Span::GLOBAL } else { Span { start, end } },
                timing: Timing::OnTime,
                index: 0,
            },
            false,
        )
    };
    let labels: Vec<_> = starts.iter().zip(ends).map(label).collect();
    let encoded = grouping.key_codec.encode(keys)?;
    let ranks: Vec<(u32, Bytes)> = (0..labels.len())
        .map(|row| {
            (ends.partition_point(|&end| end < ends[row]) as u32, bytes_at(&encoded, row).into())
        })
        .collect();
    panes.select(panes.rows(grouping, &labels, keys.to_vec(), results)?, |row| {
        (ranks[row].0, &ranks[row].1)
    })
}
