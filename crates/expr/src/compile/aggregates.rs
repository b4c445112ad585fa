//! Takes the aggregates out of a metric, leaving an expression over their results.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, Operator, lit, when};

use super::Compiler;
use crate::aggregate::Call;
use crate::expression::invalid;
use crate::lower::{Lowering, Purpose, ROW_DIGITS, divides};
use crate::{Aggregate, Era, column};

impl Compiler {
    pub(super) fn over_aggregates(
        &mut self,
        metric: Expr,
        era: Era,
        subject: &str,
    ) -> Result<Expr> {
        if find_aggregate_exprs([&metric]).is_empty() {
            return Err(invalid("a metric needs an aggregate, as in `sum(clicks)` or `count(*)`"));
        }
        let replaced = metric.transform_down(|part| match part {
            Expr::AggregateFunction(call) => Ok(Transformed::new(
                self.result_of(call, era, subject)?,
                true,
                TreeNodeRecursion::Jump,
            )),
            Expr::Column(bare) => Err(invalid(format!(
                "`{0}` must be inside an aggregate, as in `sum({0})`",
                bare.name
            ))),
            other => Ok(Transformed::no(other)),
        });
        Ok(replaced?.data)
    }

    /// What stands for one call, rewritten where DataFusion's own result would be inexact.
    fn result_of(&mut self, mut call: AggregateFunction, era: Era, subject: &str) -> Result<Expr> {
        if !find_aggregate_exprs(&call.params.args).is_empty() {
            return Err(invalid("an aggregate cannot hold another"));
        }
        let name = call.func.name().to_owned();
        let params = &mut call.params;
        #[expect(deprecated, reason = "the SQL planner still produces it")]
        let is_every_row = |argument: &Expr| match argument {
            Expr::Literal(value, _) => !value.is_null(),
            other => matches!(other, Expr::Wildcard { .. }),
        };
        if name == "count" && !params.distinct && params.args.iter().all(is_every_row) {
            params.args = params.filter.iter().map(|_| lit(1i64)).collect();
        }
        // These skip nulls, so a filter can be part of the argument, which the quick kernels take.
        if let ("sum" | "count" | "avg", [argument]) = (&*name, params.args.as_mut_slice())
            && let Some(filter) = params.filter.take()
        {
            *argument = when(*filter, argument.clone()).end()?;
        }
        let [argument] = call.params.args.as_slice() else {
            return self.register(call, era, subject);
        };
        let (argument, data_type) = (argument.clone(), self.scope.typed(argument.clone())?.1);
        let is_exact = data_type.is_integer() || data_type.is_decimal();
        let with = |function, argument| {
            let mut changed = AggregateFunction { func: function, ..call.clone() };
            changed.params.args = vec![argument];
            changed
        };
        // Dividing by one marks a result as a quotient, which shows no padding zeros.
        let quotient = |result: Expr| result / lit(1i64);
        match (&*name, argument) {
            ("avg", argument) if is_exact => {
                let count = self.register(with(count_udaf(), argument.clone()), era, subject)?;
                Ok(self.result_of(with(sum_udaf(), argument), era, subject)? / count)
            }
            ("sum", Expr::BinaryExpr(ratio))
                if ratio.op == Operator::Divide && ratio.right.column_refs().is_empty() =>
            {
                Ok(self.result_of(with(sum_udaf(), *ratio.left), era, subject)? / *ratio.right)
            }
            ("sum" | "min" | "max" | "median", argument)
                if is_exact && (divides(&argument) || name == "median") =>
            {
                self.register(call, era, subject).map(quotient)
            }
            _ => self.register(call, era, subject),
        }
    }

    fn register(&mut self, mut call: AggregateFunction, era: Era, subject: &str) -> Result<Expr> {
        let lowering = Lowering { scope: &self.scope, subject: subject.into() };
        let name = call.func.name().to_owned();
        for argument in call
            .params
            .args
            .iter_mut()
            .filter(|argument| !matches!(argument, Expr::Literal(..)) || name == "sum")
        {
            let (lowered, data_type) = lowering.lower(argument.clone(), Purpose::Aggregated)?;
            let wanted = match (&*name, data_type) {
                // The mean of the two middle values needs one more place.
                ("median", DataType::Int64) => DataType::Decimal128(38, 1),
                ("median", DataType::Decimal128(_, places)) => DataType::Decimal128(38, places + 1),
                ("sum", DataType::Decimal128(digits, places)) => {
                    DataType::Decimal128(digits.min(ROW_DIGITS), places)
                }
                ("sum", DataType::Int64) if call.params.distinct => DataType::Decimal128(19, 0),
                ("sum", DataType::Boolean) => DataType::Int64,
                ("sum", other) if !other.is_numeric() => {
                    return Err(invalid(
                        "only numbers can be summed; is the column declared as text?",
                    ));
                }
                (_, other) => other,
            };
            *argument = self.scope.cast(lowered, &wanted)?;
        }
        if let Some(filter) = &mut call.params.filter {
            **filter = lowering.lower((**filter).clone(), Purpose::Shown)?.0;
        }
        for key in &mut call.params.order_by {
            key.expr = lowering.lower(key.expr.clone(), Purpose::Shown)?.0;
        }
        // Now the function's own casts, such as those of `stddev` to floats.
        if !call.params.args.is_empty()
            && let (Expr::AggregateFunction(typed), _) =
                self.scope.typed(Expr::AggregateFunction(call.clone()))?
        {
            call = typed;
        }
        let params = call.params;
        let mut order_by = Vec::new();
        for key in params.order_by {
            order_by.push((self.row_expr(key.expr)?, key.asc, key.nulls_first));
        }
        let call = Call {
            function: call.func,
            arguments: params
                .args
                .into_iter()
                .map(|argument| self.row_expr(argument))
                .collect::<Result<_>>()?,
            distinct: params.distinct,
            filter: params.filter.map(|filter| self.row_expr(*filter)).transpose()?,
            order_by,
            nulls: params.null_treatment,
            era,
        };
        self.aggregate(call)
    }

    /// The column of a call's result. Metrics that share an aggregate compute it once.
    pub(super) fn aggregate(&mut self, call: Call) -> Result<Expr> {
        let known = self.aggregates.iter().position(|known| known.call == call);
        if known.is_none() {
            self.aggregates.push(Aggregate::new(call, &self.row_exprs, &self.scope)?);
        }
        Ok(column(Aggregate::name(known.unwrap_or(self.aggregates.len() - 1))))
    }
}
