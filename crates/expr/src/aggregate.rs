use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, Sort};
use datafusion::logical_expr::{AggregateUDF, Expr, cast};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

use crate::expression::{PLANNER, Scope};
use crate::{RowExpr, column};

/// Which rows of a comparison an aggregate sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Era {
    Current,
    Earlier,
    Both,
}

/// An aggregate as it is asked for. Its arguments are row expressions, by position.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub function: Arc<AggregateUDF>,
    pub arguments: Vec<usize>,
    pub distinct: bool,
    pub filter: Option<usize>,
    /// Each with whether it ascends and whether nulls come first.
    pub order_by: Vec<(usize, bool, bool)>,
    pub nulls: Option<NullTreatment>,
    pub era: Era,
}

pub struct Aggregate {
    pub call: Call,
    pub kernel: Kernel,
    pub argument_types: Vec<DataType>,
    pub data_type: DataType,
}

/// How to compute an aggregate without a planner.
pub enum Kernel {
    /// Of integers or decimals.
    Sum,
    /// Of an argument's values, or of rows if there is none.
    Count,
    CountDistinct,
    /// Through DataFusion's own accumulator.
    Accumulator(Arc<AggregateFunctionExpr>),
    /// It needs its rows in order, which only a plan provides.
    None,
}

impl Aggregate {
    /// Its column's name in logical plans.
    pub fn name(position: usize) -> String {
        format!("#{position}")
    }

    pub(crate) fn new(call: Call, row_exprs: &[RowExpr], scope: &Scope) -> Result<Self> {
        let logical = call.logical(row_exprs, None);
        let (_, data_type) = scope.typed(logical)?;
        let is_plain = call.filter.is_none() && call.order_by.is_empty();
        let kernel = match (call.function.name(), call.distinct, call.arguments.len()) {
            ("sum", false, 1) if is_plain && data_type.is_decimal() => Kernel::Sum,
            ("count", false, ..2) if is_plain => Kernel::Count,
            ("count", true, 1) if is_plain => Kernel::CountDistinct,
            _ if !call.order_by.is_empty() => Kernel::None,
            _ => {
                let physical = |&argument: &usize| {
                    PLANNER.create_physical_expr(
                        row_exprs[argument].expression.logical.clone(),
                        &scope.schema,
                    )
                };
                let accumulator = AggregateExprBuilder::new(
                    call.function.clone(),
                    call.arguments.iter().map(physical).collect::<Result<_>>()?,
                )
                .schema(scope.schema.inner().clone())
                .alias(call.function.name())
                .with_distinct(call.distinct)
                .with_ignore_nulls(call.nulls == Some(NullTreatment::IgnoreNulls))
                .build()?;
                accumulator.create_accumulator()?;
                Kernel::Accumulator(Arc::new(accumulator))
            }
        };
        let argument_types = call
            .arguments
            .iter()
            .map(|&argument| row_exprs[argument].expression.data_type.clone())
            .collect();
        Ok(Self { call, kernel, argument_types, data_type })
    }

    /// The row expressions that it reads.
    pub fn row_exprs(&self) -> impl Iterator<Item = usize> {
        let call = &self.call;
        call.arguments
            .iter()
            .copied()
            .chain(call.filter)
            .chain(call.order_by.iter().map(|key| key.0))
    }

    /// For a plan. `earlier` names the column that marks a comparison's earlier rows, if it has them.
    pub fn logical(&self, row_exprs: &[RowExpr], earlier: Option<&str>) -> Expr {
        self.call.logical(row_exprs, earlier)
    }
}

impl Call {
    pub(crate) fn count_distinct(argument: usize, era: Era) -> Self {
        Self {
            function: count_udaf(),
            arguments: vec![argument],
            distinct: true,
            filter: None,
            order_by: Vec::new(),
            nulls: None,
            era,
        }
    }

    fn logical(&self, row_exprs: &[RowExpr], earlier: Option<&str>) -> Expr {
        let logical = |position: usize| row_exprs[position].expression.logical.clone();
        let argument = |&position: &usize| match row_exprs[position].expression.data_type {
            // DataFusion's sum of integers wraps; its sum of decimals has room.
            DataType::Int64 if self.function.name() == "sum" => {
                cast(logical(position), DataType::Decimal128(19, 0))
            }
            _ => logical(position),
        };
        let mut arguments: Vec<Expr> = self.arguments.iter().map(argument).collect();
        if arguments.is_empty() {
            arguments.push(datafusion::logical_expr::lit(1i64));
        }
        let in_era = earlier.and_then(|earlier| match self.era {
            Era::Current => Some(!column(earlier)),
            Era::Earlier => Some(column(earlier)),
            Era::Both => None,
        });
        let filter = self.filter.map(logical).into_iter().chain(in_era).reduce(Expr::and);
        let order_by = self
            .order_by
            .iter()
            .map(|&(key, ascending, nulls_first)| Sort::new(logical(key), ascending, nulls_first));
        let function = self.function.clone();
        Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            arguments,
            self.distinct,
            filter.map(Box::new),
            order_by.collect(),
            self.nulls,
        ))
    }
}
