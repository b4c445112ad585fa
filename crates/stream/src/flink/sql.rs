//! A stream in Flink SQL. Columns are `c0`, `c1` and so on, and the event time is `t`.
//!
//! Windows are arithmetic on microseconds. Flink's own window functions keep only milliseconds,
//! and merge sessions that merely touch.

use std::path::Path;

use datafusion::common::DFSchema;
use shukei_expr::flink::{Columns, type_name};
use shukei_expr::trino::{Inexact, Sql, quoted};
use shukei_expr::{Aggregate, Dataset};
use shukei_formats::{arrow_type, table_schema};
use shukei_model::{Table, Window};

use crate::formula::Formula;
use crate::plan::Input;
use crate::prepare::Step;
use crate::{Plan, micros};

pub(super) fn statements(plan: &Plan, folder: &Path) -> Result<Vec<String>, Inexact> {
    let refuse = |what: &str| Err(Inexact(what.to_owned()));
    if plan.inputs.iter().any(|input| matches!(input, Input::Panes(_))) {
        return refuse("a stream that reads a stream");
    }
    let Some((grouping, _)) = &plan.grouping else {
        return refuse("a stream without `by` or `metrics`");
    };
    let (mut declared, mut typed) = (vec!["t BIGINT".to_owned()], vec!["t".to_owned()]);
    for (position, column) in plan.input.columns.values().enumerate() {
        // Its JSON format reads a decimal through a float.
        let kind = type_name(&arrow_type(column.kind))?;
        declared.push(format!(
            "c{position} {}",
            if column.kind.is_decimal() { "STRING" } else { &kind }
        ));
        typed.push(format!("CAST(c{position} AS {kind}) AS c{position}"));
    }
    let (mut query, mut rows) = (format!("SELECT {} FROM events", typed.join(", ")), &plan.input);
    for (step, leaves) in &plan.preparation.steps {
        query = match step {
            Step::Unnest(_) => return refuse("`unnest`"),
            Step::Lookup(..) => return refuse("`lookup`"),
            Step::Compute(value) => format!(
                "SELECT *, {} AS c{} FROM ({query})",
                formula(rows, value)?,
                rows.columns.len()
            ),
            Step::Filter(filter) => {
                format!("SELECT * FROM ({query}) WHERE {}", formula(rows, filter)?)
            }
        };
        rows = leaves;
    }
    let keys = grouping.keys.iter().map(|key| formula(rows, key)).collect::<Result<Vec<_>, _>>()?;
    let (windowed, bounds) = windows(plan.stream.window, &query, &keys);
    let aggregates = grouping
        .dataset
        .aggregates
        .iter()
        .map(|call| Ok((aggregate(rows, &grouping.dataset, call)?, call.data_type.clone())));
    let results = bounds
        .into_iter()
        .map(|bound| Ok::<_, Inexact>((bound, arrow::datatypes::DataType::Int64)));
    let results = results
        .chain(keys.iter().zip(&grouping.keys).map(|(sql, key)| Ok((sql.clone(), key.data_type()))))
        .chain(aggregates);
    let (mut selected, mut stored) = (Vec::new(), Vec::new());
    for (position, result) in results.enumerate() {
        let (sql, data_type) = result?;
        let kind =
            if data_type.is_decimal() { "STRING".to_owned() } else { type_name(&data_type)? };
        selected.push(format!("CAST({sql} AS {kind})"));
        stored.push(format!("r{position} {kind}"));
    }
    let table = |name: &str, columns: &[String], file: &str| {
        let path = quoted(&format!("file://{}", folder.join(file).display()), '\'');
        format!(
            "CREATE TABLE {name} ({}) WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = {path})",
            columns.join(", ")
        )
    };
    let groups = [keys, vec!["w".to_owned()]].concat().join(", ");
    Ok(vec![
        table("events", &declared, "events.jsonl"),
        table("results", &stored, "results"),
        format!(
            "INSERT INTO results SELECT {} FROM ({windowed}) GROUP BY {groups}",
            selected.join(", ")
        ),
    ])
}

/// The rows with `w`, which tells their windows apart, and a window's start and end.
fn windows(window: Window, rows: &str, keys: &[String]) -> (String, [String; 2]) {
    match window {
        Window::Global => {
            (format!("SELECT *, t * 0 AS w FROM ({rows})"), ["w".to_owned(), "w".to_owned()])
        }
        Window::Sliding { size, every } => {
            let (size, every) = (micros(size), micros(every));
            let steps: Vec<_> = (0..size)
                .step_by(every as usize)
                .map(|back| format!("(CAST({back} AS BIGINT))"))
                .collect();
            let latest = format!(
                "t - MOD(MOD(t, CAST({every} AS BIGINT)) + {every}, CAST({every} AS BIGINT))"
            );
            let all = format!(
                "SELECT *, {latest} - back AS w FROM ({rows}) CROSS JOIN (VALUES {}) AS steps (back)",
                steps.join(", ")
            );
            (
                format!("SELECT * FROM ({all}) WHERE t < w + {size}"),
                ["w".to_owned(), format!("w + {size}")],
            )
        }
        Window::Session { gap } => {
            let by = if keys.is_empty() {
                String::new()
            } else {
                format!("PARTITION BY {} ", keys.join(", "))
            };
            let gap = micros(gap);
            let marked = format!(
                "SELECT *, CASE WHEN t - LAG(t) OVER ({by}ORDER BY t) < {gap} THEN 0 ELSE 1 END AS opens FROM ({rows})"
            );
            // The frame takes in every event of the same time, whichever of them opened the session.
            let numbered = format!(
                "SELECT *, SUM(opens) OVER ({by}ORDER BY t RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS w FROM ({marked})"
            );
            (numbered, ["MIN(t)".to_owned(), format!("MAX(t) + {gap}")])
        }
    }
}

fn row_expr(rows: &Table, dataset: &Dataset, row_expr: usize) -> Sql {
    Columns(&DFSchema::try_from(table_schema(rows))?)
        .sql(&dataset.row_exprs[row_expr].expression.logical)
}

fn formula(rows: &Table, formula: &Formula) -> Sql {
    row_expr(rows, &formula.dataset, formula.row_expr())
}

fn aggregate(rows: &Table, dataset: &Dataset, aggregate: &Aggregate) -> Sql {
    let (call, name) = (&aggregate.call, aggregate.call.function.name());
    let argument = match (name, call.arguments.as_slice()) {
        ("count", []) => "*".to_owned(),
        // Its sum of integers wraps.
        ("sum", &[value]) => format!(
            "CAST({} AS {})",
            row_expr(rows, dataset, value)?,
            type_name(&aggregate.data_type)?
        ),
        ("count" | "min" | "max", &[value]) => row_expr(rows, dataset, value)?,
        _ => return Err(Inexact(format!("`{name}`"))),
    };
    let filter = call
        .filter
        .map(|filter| row_expr(rows, dataset, filter))
        .transpose()?
        .map(|filter| format!(" FILTER (WHERE {filter})"));
    Ok(format!(
        "{name}({}{argument}){}",
        if call.distinct { "DISTINCT " } else { "" },
        filter.unwrap_or_default()
    ))
}
