//! A plan as relational algebra.

use arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, NullEquality, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use shukei_expr::calendar::LocalTime;
use shukei_expr::{Aggregate, Source, column};
use shukei_lake::{AccountId, Selection, Snapshot, time_bounds};
use shukei_model::{Days, Shift};

use super::Planner;
use crate::plan::Slot;
use crate::tables::inputs_of;
use crate::{Plan, Result, Tables};

const EARLIER: &str = "$earlier";
const ROW_COUNT: &str = "$rows";

pub(crate) struct Queries<'a> {
    pub plan: &'a Plan,
    /// The wide rows that pass the row filters.
    rows: LogicalPlanBuilder,
}

fn name_of(slot: Slot) -> String {
    match slot {
        Slot::Dimension(position) => format!("$dimension{position}"),
        Slot::Metric(position) => format!("$metric{position}"),
    }
}

impl<'a> Queries<'a> {
    pub fn new(planner: &Planner, plan: &'a Plan, tables: &Tables) -> Result<Self> {
        let dataset = &plan.dataset;
        let reader =
            Reader { planner, plan, inputs: inputs_of(dataset, plan.row_exprs.iter().copied()) };
        let mut stacked: Option<LogicalPlanBuilder> = None;
        for (position, snapshot) in tables.facts.iter().enumerate() {
            for (era, (days, shift)) in plan.eras().enumerate() {
                let facts = reader.facts(position, snapshot, days, shift, era > 0)?;
                stacked = Some(match stacked {
                    Some(stacked) => stacked.union(facts.build()?)?,
                    None => facts,
                });
            }
        }
        let mut rows = stacked.expect("a dataset has a table");
        for (join, snapshot) in tables.joined.iter().enumerate() {
            rows = reader.join(rows, join, snapshot.as_deref())?;
        }
        for (row_expr, predicate) in &plan.row_filters {
            rows = rows.filter(
                predicate.logical(dataset.row_exprs[*row_expr].expression.logical.clone())?,
            )?;
        }
        // Named here, since a grouping tells its expressions apart by how they print.
        let kept = rows.schema().columns().into_iter().map(Expr::Column);
        let dimensions = plan.dimensions.iter().enumerate().map(|(position, &row_expr)| {
            let expression = &dataset.row_exprs[row_expr].expression;
            // A view is charged for all the bytes that it shares, which makes a sort spill at once.
            let owned = if expression.data_type == DataType::Utf8View {
                DataType::Utf8
            } else {
                expression.data_type.clone()
            };
            cast(expression.logical.clone(), owned).alias(name_of(Slot::Dimension(position)))
        });
        Ok(Self { plan, rows: rows.project(kept.chain(dimensions).collect::<Vec<_>>())? })
    }

    /// The part that reads tables: the aggregates of each group, and then any of the total.
    pub fn groupings(&self) -> Result<Vec<LogicalPlan>> {
        let whole = self.plan.total_label.map(|_| self.whole());
        std::iter::once(self.groups()).chain(whole).collect()
    }

    pub fn rows(&self, groups: LogicalPlan) -> Result<LogicalPlan> {
        let order = self
            .plan
            .order
            .iter()
            .map(|&(slot, descending)| column(name_of(slot)).sort(!descending, false));
        let mut groups = self.passing(groups)?;
        if !self.plan.order.is_empty() {
            groups = groups.sort(order)?;
        }
        let shown = self
            .plan
            .columns
            .iter()
            .enumerate()
            .map(|(position, &slot)| column(name_of(slot)).alias(position.to_string()));
        Ok(groups.limit(0, self.plan.limit)?.project(shown)?.build()?)
    }

    /// One row that starts with the plan's metrics, or none if no group passes.
    pub fn total(&self, whole: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.metrics(whole, Vec::new())?.build()?)
    }

    fn groups(&self) -> Result<LogicalPlan> {
        self.aggregates(self.rows.clone(), self.dimensions().map(column).collect())
    }

    /// The aggregates of all the rows whose groups pass.
    fn whole(&self) -> Result<LogicalPlan> {
        let mut rows = self.rows.clone();
        if !self.plan.group_filters.is_empty() {
            let own: Vec<String> = self.dimensions().collect();
            let passing: Vec<String> = own.iter().map(|name| format!("{name} passing")).collect();
            let groups = self.passing(self.groups()?)?.project(
                own.iter().zip(&passing).map(|(own, passing)| column(own).alias(passing)),
            )?;
            let keys = |names: Vec<String>| {
                names.into_iter().map(Column::new_unqualified).collect::<Vec<_>>()
            };
            rows = rows.join_detailed(
                groups.build()?,
                JoinType::LeftSemi,
                (keys(own), keys(passing)),
                None,
                NullEquality::NullEqualsNull,
            )?;
        }
        self.aggregates(rows, Vec::new())
    }

    fn dimensions(&self) -> impl Iterator<Item = String> {
        (0..self.plan.dimensions.len()).map(|position| name_of(Slot::Dimension(position)))
    }

    fn passing(&self, groups: LogicalPlan) -> Result<LogicalPlanBuilder> {
        let mut groups = self.metrics(groups, self.dimensions().map(column).collect())?;
        for (metric, predicate) in &self.plan.group_filters {
            groups = groups.filter(predicate.logical(column(name_of(Slot::Metric(*metric))))?)?;
        }
        Ok(groups)
    }

    fn aggregates(&self, rows: LogicalPlanBuilder, by: Vec<Expr>) -> Result<LogicalPlan> {
        let (plan, dataset) = (self.plan, &self.plan.dataset);
        let aggregates = plan.aggregates.iter().map(|&position| {
            dataset.aggregates[position]
                .logical(&dataset.row_exprs, plan.earlier.map(|_| EARLIER))
                .alias(Aggregate::name(position))
        });
        // With nothing to group by, SQL gives a row even for no rows, but an empty report has none.
        let row_count = by.is_empty().then(|| count(column(EARLIER)).alias(ROW_COUNT));
        Ok(rows.aggregate(by, aggregates.chain(row_count))?.build()?)
    }

    fn metrics(&self, groups: LogicalPlan, by: Vec<Expr>) -> Result<LogicalPlanBuilder> {
        let (plan, dataset) = (self.plan, &self.plan.dataset);
        let (mut groups, mut rest) = (LogicalPlanBuilder::from(groups), by);
        if rest.is_empty() {
            groups = groups.filter(column(ROW_COUNT).gt(lit(0i64)))?;
            rest.push(column(ROW_COUNT));
        }
        let metrics = plan.metrics.iter().enumerate().map(|(position, &metric)| {
            dataset.metrics[metric]
                .expression
                .logical
                .clone()
                .alias(name_of(Slot::Metric(position)))
        });
        Ok(groups.project(metrics.chain(rest))?)
    }
}

/// Reads tables as the inputs that a plan needs.
struct Reader<'a> {
    planner: &'a Planner,
    plan: &'a Plan,
    inputs: Vec<usize>,
}

impl Reader<'_> {
    /// The rows of the report's accounts in `days`.
    fn scan(&self, snapshot: &Snapshot, days: Days) -> Result<LogicalPlanBuilder> {
        let table = &snapshot.table;
        let selection = Selection {
            accounts: self.plan.accounts_in(table),
            times: time_bounds(table, days, &self.plan.scope.zone),
        };
        let source = provider_as_source(self.planner.provider(snapshot, &selection)?);
        let mut rows =
            LogicalPlanBuilder::scan(TableReference::bare(table.name.clone()), source, None)?;
        if let Some((name, accounts)) = table.account.as_ref().zip(selection.accounts) {
            let values = accounts.into_iter().map(|account| match account {
                AccountId::Int(id) => lit(id),
                other => lit(ScalarValue::Utf8View(Some(other.to_string()))),
            });
            let values: Vec<Expr> = values.collect();
            rows = rows.filter(if values.is_empty() {
                lit(false)
            } else {
                column(name).in_list(values, false)
            })?;
        }
        if let Some(name) = table.range_column().filter(|_| days != Days::ALL) {
            let [first, last] = [*selection.times.start(), *selection.times.end()].map(|time| {
                match table.has_timestamps() {
                    true => lit(ScalarValue::TimestampMicrosecond(Some(time), Some("UTC".into()))),
                    false => lit(ScalarValue::Date32(Some(time as i32))),
                }
            });
            rows = rows.filter(column(name).between(first, last))?;
        }
        Ok(rows)
    }

    fn facts(
        &self,
        position: usize,
        snapshot: &Snapshot,
        days: Days,
        shift: Shift,
        is_earlier: bool,
    ) -> Result<LogicalPlanBuilder> {
        let mut columns = vec![lit(is_earlier).alias(EARLIER)];
        for input in self.inputs.iter().map(|&input| &self.plan.dataset.inputs[input]) {
            let value = match &input.source {
                Source::Fact(columns) => match columns[position] {
                    Some(own) => {
                        cast(column(snapshot.schema.field(own).name()), input.data_type.clone())
                    }
                    None => lit(ScalarValue::try_new_null(&input.data_type)?),
                },
                Source::Table => lit(position as i64),
                Source::Calendar(part) => {
                    let time = column(snapshot.table.range_column().unwrap_or_default());
                    LocalTime { part: *part, zone: self.plan.scope.zone.clone(), shift }
                        .call(vec![time])
                }
                Source::Joined { .. } => continue,
            };
            columns.push(value.alias(&input.name));
        }
        Ok(self.scan(snapshot, days)?.project(columns)?)
    }

    fn join(
        &self,
        rows: LogicalPlanBuilder,
        join: usize,
        snapshot: Option<&Snapshot>,
    ) -> Result<LogicalPlanBuilder> {
        let dataset = &self.plan.dataset;
        let Some(snapshot) = snapshot else { return Ok(rows) };
        let own = |position: usize| column(snapshot.schema.field(position).name());
        let mut columns: Vec<Expr> = (self.inputs.iter().map(|&input| &dataset.inputs[input]))
            .filter_map(|input| match input.source {
                Source::Joined { join: from, column } if from == join => {
                    Some(own(column).alias(&input.name))
                }
                _ => None,
            })
            .collect();
        if columns.is_empty() {
            return Ok(rows);
        }
        let (mut keys, mut matched) = (Vec::new(), Vec::new());
        for &(key, input) in &dataset.joins[join].on {
            let name = format!("$key{join}_{key}");
            columns.push(own(key).alias(&name));
            keys.push(Column::new_unqualified(name));
            matched.push(Column::new_unqualified(&dataset.inputs[input].name));
        }
        // A hash join holds its left side in memory, so the facts go on the right.
        Ok(self.scan(snapshot, Days::ALL)?.project(columns)?.join(
            rows.build()?,
            JoinType::Right,
            (keys, matched),
            None,
        )?)
    }
}
