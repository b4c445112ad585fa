use datafusion::common::Result;
use datafusion::functions::expr_fn::{abs, coalesce};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, lit};
use indexmap::IndexMap;
use shukei_model::{Invalid, Label, Language};

use super::{Compiler, at};
use crate::aggregate::Call;
use crate::expression::{Scope, invalid};
use crate::lower::{Lowering, Purpose};
use crate::unit::OneUnit;
use crate::{Aggregate, Dimension, Era, Field, Metric, sql};

/// What the metrics of a comparison add to a name, and to its labels.
const COMPARISONS: [(&str, &str, &str); 3] = [
    ("_previous", " (previous)", "（前期間）"),
    ("_change", " (change)", "（増減）"),
    ("_change_pct", " (change %)", "（増減率 %）"),
];
const PERCENT_PLACES: u8 = 2;

impl Compiler {
    pub(super) fn metrics(
        &mut self,
        definition: &shukei_model::Dataset,
        dimensions: &IndexMap<String, Dimension>,
        comparing: bool,
    ) -> Result<IndexMap<String, Metric>, Invalid> {
        let mut metrics = IndexMap::new();
        for (name, declared) in &definition.metrics {
            let unit = declared.unit.as_ref().map(|unit| &dimensions[unit]);
            let mut family = self
                .family(name, declared, unit, comparing)
                .map_err(at(format!("metrics.{name}")))?;
            let is_free = |name: &String| {
                !definition.metrics.contains_key(name) && !dimensions.contains_key(name)
            };
            for comparison in &mut family[1..] {
                while !is_free(&comparison.field.name) {
                    comparison.field.name.push('_');
                }
            }
            family[0].comparisons = (metrics.len() + 1..metrics.len() + family.len()).collect();
            metrics.extend(family.into_iter().map(|metric| (metric.field.name.clone(), metric)));
        }
        Ok(metrics)
    }

    /// A metric, then those that compare it.
    fn family(
        &mut self,
        name: &str,
        declared: &shukei_model::Metric,
        unit: Option<&Dimension>,
        comparing: bool,
    ) -> Result<Vec<Metric>> {
        if unit.is_some_and(|unit| unit.field.internal && !declared.internal) {
            return Err(invalid("its unit is internal, so the metric must be too"));
        }
        let subject = format!("`{name}`");
        let parsed = sql::parse(&declared.sql, &self.inputs, &self.scope)?;
        let purpose = declared.decimals.map_or(Purpose::Shown, Purpose::Rounded);
        let current = self.over_aggregates(parsed.clone(), Era::Current, &subject)?;
        let field = |suffix: &str, label| Field {
            name: format!("{name}{suffix}"),
            label,
            internal: declared.internal,
            data_type: arrow::datatypes::DataType::Null,
        };
        let mut family = vec![self.metric(
            field("", declared.label.clone()),
            current.clone(),
            purpose,
            unit,
            Era::Current,
        )?];
        let is_number = family[0].field.data_type.is_numeric();
        if declared.decimals.is_some() && !is_number {
            return Err(invalid("`decimals` is for numbers"));
        }
        if !comparing {
            return Ok(family);
        }
        // A sum over no rows is null, but for a change it counts as nothing.
        let is_sum = |call: &Expr| matches!(call, Expr::AggregateFunction(call) if matches!(call.func.name(), "sum" | "count"));
        let adds_up =
            find_aggregate_exprs([&parsed]).iter().all(is_sum) && !divides_by_aggregate(&parsed);
        let earlier = self.over_aggregates(parsed, Era::Earlier, &subject)?;
        let mut change = current.clone() - earlier.clone();
        if adds_up {
            change = coalesce(vec![change, current, -earlier.clone()]);
        }
        let percent = lit(100i64) * change.clone() / abs(earlier.clone());
        let formulas = [
            (earlier, purpose, Era::Earlier),
            (change, purpose, Era::Both),
            (percent, Purpose::Rounded(PERCENT_PLACES), Era::Both),
        ];
        for ((suffix, en, ja), (expr, purpose, era)) in
            COMPARISONS.into_iter().zip(formulas).take(if is_number { 3 } else { 1 })
        {
            let label = |language, suffix| {
                format!("{}{suffix}", declared.label.get(language).unwrap_or(name))
            };
            let label = Label::new(label(Language::En, en), label(Language::Ja, ja));
            family.push(self.metric(field(suffix, label), expr, purpose, unit, era)?);
        }
        Ok(family)
    }

    fn metric(
        &mut self,
        field: Field,
        expr: Expr,
        purpose: Purpose,
        unit: Option<&Dimension>,
        era: Era,
    ) -> Result<Metric> {
        let units = unit
            .map(|unit| self.aggregate(Call::count_distinct(unit.row_expr, era)))
            .transpose()?;
        let results = self
            .aggregates
            .iter()
            .enumerate()
            .map(|(position, aggregate)| (Aggregate::name(position), &aggregate.data_type));
        let scope = Scope::new(results)?;
        let (mut expr, data_type) =
            Lowering { scope: &scope, subject: format!("`{}`", field.name).into() }
                .lower(expr, purpose)?;
        if let Some((unit, units)) = unit.zip(units) {
            expr = OneUnit { metric: field.name.clone(), dimension: unit.field.name.clone() }
                .call(vec![expr, units]);
        }
        Ok(Metric {
            field: Field { data_type, ..field },
            expression: scope.compile(expr)?,
            comparisons: Vec::new(),
        })
    }
}

fn divides_by_aggregate(expr: &Expr) -> bool {
    use datafusion::common::tree_node::TreeNode;
    use datafusion::logical_expr::Operator::Divide;
    let is_ratio = |part: &Expr| matches!(part, Expr::BinaryExpr(ratio) if ratio.op == Divide && !find_aggregate_exprs([&*ratio.right]).is_empty());
    expr.exists(|part| Ok(is_ratio(part))).unwrap_or(true)
}
