//! The embedded engine's own plan, in Trino's SQL. Every relation's columns are `c0`, `c1` and so on.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use shukei_expr::trino::{Columns, Inexact, Sql, quoted};
use shukei_lake::time_bounds;

use crate::{Plan, Tables};

pub(super) struct Translator<'a> {
    tables: HashMap<&'a str, String>,
    times: RangeInclusive<i64>,
}

/// A column that cannot be translated fails the query only if something reads it.
struct Relation {
    sql: String,
    columns: Vec<Sql>,
}

impl Relation {
    fn select(values: Vec<Sql>, rest: &str) -> Self {
        let listed = values.iter().enumerate();
        let listed = listed.map(|(position, value)| {
            format!("{} AS c{position}", value.as_deref().unwrap_or("NULL"))
        });
        let sql = format!("SELECT {} FROM {rest}", listed.collect::<Vec<_>>().join(", "));
        let columns = values
            .into_iter()
            .enumerate()
            .map(|(position, value)| value.map(|_| format!("c{position}")));
        Self { sql, columns: columns.collect() }
    }

    fn columns_of(&self, alias: &str) -> Vec<Sql> {
        self.columns
            .iter()
            .cloned()
            .map(|column| column.map(|name| format!("{alias}.{name}")))
            .collect()
    }
}

impl<'a> Translator<'a> {
    pub fn new(
        plan: &Plan,
        tables: &Tables,
        names: HashMap<&'a str, String>,
    ) -> Result<Self, Inexact> {
        if let Some(empty) = tables.all().find(|table| table.version.is_none()) {
            return Err(Inexact(format!("`{}`, which has never been loaded", empty.table.name)));
        }
        let (mut first, mut last) = (i64::MAX, i64::MIN);
        for facts in tables.facts.iter().filter(|facts| facts.table.has_timestamps()) {
            let name = &facts.table.name;
            let inexact =
                || Inexact(format!("the times of `{name}`, which it rounds to milliseconds"));
            let held =
                facts.time_span().filter(|_| facts.rounds_within_minutes()).ok_or_else(inexact)?;
            for asked in
                plan.eras().map(|(days, _)| time_bounds(&facts.table, days, &plan.scope.zone))
            {
                (first, last) =
                    (first.min(held.0.max(*asked.start())), last.max(held.1.min(*asked.end())));
            }
        }
        Ok(Self { tables: names, times: first..=last })
    }

    pub fn query(&self, plan: &LogicalPlan) -> Sql {
        let relation = self.relation(plan)?;
        relation.columns.into_iter().try_for_each(|column| column.map(drop)).map(|()| relation.sql)
    }

    fn columns<'b>(&'b self, plan: &'b LogicalPlan, names: &'b [Sql]) -> Columns<'b> {
        Columns { schema: plan.schema(), names, times: &self.times }
    }

    /// Selects `values` from `input`, with a clause that is written over its columns.
    fn over<'b>(
        &self,
        input: &LogicalPlan,
        values: impl Iterator<Item = &'b Expr>,
        clause: impl FnOnce(&Columns) -> Sql,
    ) -> Result<Relation, Inexact> {
        let relation = self.relation(input)?;
        let columns = self.columns(input, &relation.columns);
        let rest = format!("({}){}", relation.sql, clause(&columns)?);
        Ok(Relation::select(values.map(|value| columns.sql(value)).collect(), &rest))
    }

    fn relation(&self, plan: &LogicalPlan) -> Result<Relation, Inexact> {
        match plan {
            LogicalPlan::TableScan(scan) => {
                let names =
                    plan.schema().fields().iter().map(|field| Ok(quoted(field.name(), '"')));
                Ok(Relation::select(names.collect(), &self.tables[scan.table_name.table()]))
            }
            LogicalPlan::Projection(projection) => {
                self.over(&projection.input, projection.expr.iter(), |_| Ok(String::new()))
            }
            LogicalPlan::Filter(filter) => {
                let Relation { sql, columns } = self.relation(&filter.input)?;
                let condition = self.columns(&filter.input, &columns).sql(&filter.predicate)?;
                Ok(Relation { sql: format!("SELECT * FROM ({sql}) WHERE {condition}"), columns })
            }
            LogicalPlan::Aggregate(grouping) => {
                let values = grouping.group_expr.iter().chain(&grouping.aggr_expr);
                self.over(&grouping.input, values, |columns| match grouping.group_expr.as_slice() {
                    [] => Ok(" GROUP BY ()".to_owned()),
                    keys => Ok(format!(" GROUP BY {}", columns.list(keys)?)),
                })
            }
            LogicalPlan::Union(union) => {
                let mut parts = union.inputs.iter().map(|input| self.relation(input));
                let first = parts.next().expect("a union has inputs")?;
                parts.try_fold(first, |all, part| {
                    let part = part?;
                    let columns =
                        all.columns.into_iter().zip(part.columns).map(|(a, b)| a.and(b)).collect();
                    Ok(Relation { sql: format!("{} UNION ALL {}", all.sql, part.sql), columns })
                })
            }
            LogicalPlan::Join(join) if join.filter.is_none() => self.join(join),
            other => Err(Inexact(other.display().to_string())),
        }
    }

    fn join(&self, join: &Join) -> Result<Relation, Inexact> {
        let (left, right) = (self.relation(&join.left)?, self.relation(&join.right)?);
        let (mut names, right_names) = (left.columns_of("l"), right.columns_of("r"));
        let mut equalities = Vec::new();
        for (a, b) in &join.on {
            let (a, b) = (
                self.columns(&join.left, &names).sql(a)?,
                self.columns(&join.right, &right_names).sql(b)?,
            );
            equalities.push(match join.null_equality {
                NullEquality::NullEqualsNothing => format!("{a} = {b}"),
                // Trino cannot hash on `IS NOT DISTINCT FROM`.
                NullEquality::NullEqualsNull => format!(
                    "({a} IS NULL) = ({b} IS NULL) AND coalesce(CAST({a} AS varchar), '') = coalesce(CAST({b} AS varchar), '')"
                ),
            });
        }
        let (left, right, on) = (left.sql, right.sql, equalities.join(" AND "));
        let rest = match join.join_type {
            // Trino holds the right side in memory, where DataFusion holds the left.
            JoinType::Right => {
                names.extend(right_names);
                format!("({right}) r LEFT JOIN ({left}) l ON {on}")
            }
            JoinType::LeftSemi => {
                format!("({left}) l JOIN (SELECT DISTINCT * FROM ({right})) r ON {on}")
            }
            other => return Err(Inexact(format!("a {other} join"))),
        };
        Ok(Relation::select(names, &rest))
    }
}
