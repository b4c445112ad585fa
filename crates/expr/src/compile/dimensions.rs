use datafusion::common::Result;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, lit, when};
use datafusion::scalar::ScalarValue;
use indexmap::IndexMap;
use shukei_model::{Days, Invalid, Label, day_number};

use super::{Compiler, at};
use crate::calendar::{Bucket, Part};
use crate::expression::invalid;
use crate::inputs::{PERIOD_END, PERIOD_START};
use crate::lower::{Lowering, Purpose};
use crate::{Dimension, Field, Source, column, sql};

impl Compiler {
    /// The dimensions of time, then the declared ones, which may take their names.
    pub(super) fn dimensions(
        &mut self,
        definition: &shukei_model::Dataset,
    ) -> Result<IndexMap<String, Dimension>, Invalid> {
        let mut dimensions = IndexMap::new();
        let of_time = self.time_dimensions(definition).map_err(at(String::new()))?;
        for (name, label, expr) in of_time.iter().cloned() {
            if !definition.metrics.contains_key(name) {
                let dimension =
                    self.dimension(name, label, false, expr).map_err(at(String::new()))?;
                dimensions.insert(name.to_owned(), dimension);
            }
        }
        for (name, declared) in &definition.dimensions {
            // As in `week: {sql: week, label: ...}`.
            let built_in = of_time
                .iter()
                .find(|(own, ..)| *own == declared.sql)
                .map(|(.., expr)| expr.clone());
            let expr =
                self.declared(name, &declared.sql).or_else(|unknown| built_in.ok_or(unknown));
            let dimension = expr.and_then(|expr| {
                self.dimension(name, declared.label.clone(), declared.internal, expr)
            });
            dimensions.insert(name.clone(), dimension.map_err(at(format!("dimensions.{name}")))?);
        }
        Ok(dimensions)
    }

    fn dimension(
        &mut self,
        name: &str,
        label: Label,
        internal: bool,
        expr: Expr,
    ) -> Result<Dimension> {
        let row_expr = self.row_expr(expr)?;
        let data_type = self.row_exprs[row_expr].expression.data_type.clone();
        Ok(Dimension {
            field: Field { name: name.to_owned(), label, internal, data_type },
            row_expr,
        })
    }

    fn declared(&self, name: &str, text: &str) -> Result<Expr> {
        let expr = sql::parse(text, &self.inputs, &self.scope)?;
        if !find_aggregate_exprs([&expr]).is_empty() {
            return Err(invalid("a dimension cannot aggregate; declare this under `metrics`"));
        }
        // The date column under any name is the day, and so lines up in a comparison.
        let facts = &self.inputs.facts;
        let times = facts.iter().map(|table| {
            table.columns.get_index_of(table.range_column().filter(|_| !table.has_timestamps())?)
        });
        let times: Vec<_> = times.collect();
        let is_time = |input: usize| {
            times.iter().all(Option::is_some)
                && self.inputs.all[input].source == Source::Fact(times.clone())
        };
        if expr
            .try_as_col()
            .and_then(|found| self.inputs.position(&found.name))
            .is_some_and(is_time)
        {
            return Ok(column(Part::Day.name()));
        }
        Ok(Lowering { scope: &self.scope, subject: format!("`{name}`").into() }
            .lower(expr, Purpose::Shown)?
            .0)
    }

    fn time_dimensions(
        &self,
        definition: &shukei_model::Dataset,
    ) -> Result<Vec<(&'static str, Label, Expr)>> {
        let facts = &self.inputs.facts;
        let of = |bucket: Bucket, part: Part| bucket.call(vec![column(part.name())]);
        let mut dimensions = Vec::new();
        // Periods of one day each have weeks and months too, if the dataset calls their start `day`.
        let declares_day = || {
            let declared = definition
                .dimensions
                .get("day")
                .and_then(|day| self.declared("day", &day.sql).ok());
            declared == Some(column(Part::Day.name()))
        };
        if facts.iter().all(|table| table.time.is_some()) || declares_day() {
            dimensions.push(("day", Label::new("Day", "日"), column(Part::Day.name())));
            dimensions.push(("week", Label::new("Week", "週"), of(Bucket::Week, Part::NearestDay)));
            dimensions.push((
                "month",
                Label::new("Month", "月"),
                of(Bucket::Month, Part::NearestDay),
            ));
        }
        if facts.iter().all(|table| table.has_timestamps()) {
            dimensions.push(("hour", Label::new("Hour", "時間帯"), of(Bucket::Hour, Part::Hour)));
        }
        if self.inputs.position(PERIOD_START).is_some() {
            // "All time" has no dates to show.
            let shown = |name: &str, unbounded| {
                when(
                    column(name).not_eq(lit(ScalarValue::Date32(Some(day_number(unbounded))))),
                    column(name),
                )
                .end()
            };
            dimensions.push((
                "period_start",
                Label::new("Period start", "開始日"),
                shown(PERIOD_START, Days::ALL.from)?,
            ));
            dimensions.push((
                "period_end",
                Label::new("Period end", "終了日"),
                shown(PERIOD_END, Days::ALL.to)?,
            ));
        }
        Ok(dimensions)
    }
}
