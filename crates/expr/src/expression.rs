//! An expression in two forms: logical, for planners, and ready to evaluate.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Column, DFSchema, DataFusionError, Result, plan_datafusion_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionConfig;

use crate::exact::Exact;

pub(crate) static PLANNER: LazyLock<SessionState> = LazyLock::new(|| {
    // So that `cost * 1.1` is exact.
    let config =
        SessionConfig::new().set_bool("datafusion.sql_parser.parse_float_as_decimal", true);
    SessionStateBuilder::new().with_config(config).with_default_features().build()
});

/// A column by its exact name, dots and all.
pub fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// The named, typed inputs that some expressions are written over.
pub(crate) struct Scope {
    pub schema: Arc<DFSchema>,
    simplifier: ExprSimplifier,
}

impl Scope {
    pub fn new<'a>(inputs: impl Iterator<Item = (String, &'a DataType)>) -> Result<Self> {
        let fields: Vec<_> =
            inputs.map(|(name, data_type)| Field::new(name, data_type.clone(), true)).collect();
        let schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
        let simplifier =
            ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
        Ok(Self { schema, simplifier })
    }

    /// Adds the casts that make operands agree, and gives the result's type.
    pub fn typed(&self, expr: Expr) -> Result<(Expr, DataType)> {
        let expr = if matches!(expr, Expr::Column(_)) {
            expr
        } else {
            self.simplifier.coerce(expr, &self.schema)?
        };
        let data_type = expr.get_type(&self.schema)?;
        Ok((expr, data_type))
    }

    pub fn cast(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        expr.cast_to(to, &self.schema)
    }

    pub fn compile(&self, expr: Expr) -> Result<Expression> {
        let (logical, data_type) = self.typed(expr)?;
        let mut inputs = logical
            .column_refs()
            .into_iter()
            .map(|name| self.schema.index_of_column(name))
            .collect::<Result<Vec<_>>>()?;
        inputs.sort_unstable();
        Ok(Expression { evaluation: self.evaluation(&logical)?, logical, data_type, inputs })
    }

    fn evaluation(&self, expr: &Expr) -> Result<Evaluation> {
        if let Expr::Column(name) = expr {
            return Ok(Evaluation::Input(self.schema.index_of_column(name)?));
        }
        if let Expr::ScalarFunction(call) = expr
            && let Some(exact) = call.func.inner().downcast_ref::<Exact>()
        {
            let arguments = call.args.iter().map(|argument| self.evaluation(argument));
            return Ok(Evaluation::Exact(exact.clone(), arguments.collect::<Result<_>>()?));
        }
        // Some functions, `coalesce` among them, exist only to be rewritten by the simplifier.
        let simple = self.simplifier.simplify(expr.clone())?;
        let simple = self.cast(simple, &expr.get_type(&self.schema)?)?;
        let inputs = simple
            .column_refs()
            .into_iter()
            .map(|name| self.schema.index_of_column(name))
            .collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(self.schema.as_arrow().project(&inputs)?);
        let expr = PLANNER.create_physical_expr(simple, &DFSchema::try_from(schema.clone())?)?;
        Ok(Evaluation::Physical { expr, schema, inputs })
    }
}

#[derive(Clone)]
pub struct Expression {
    pub logical: Expr,
    pub data_type: DataType,
    /// The positions of the inputs that it reads.
    pub inputs: Vec<usize>,
    evaluation: Evaluation,
}

/// The first two are most of what a report evaluates, and skip the cost of assembling a batch.
#[derive(Clone)]
enum Evaluation {
    Input(usize),
    Exact(Exact, Vec<Evaluation>),
    Physical { expr: Arc<dyn PhysicalExpr>, schema: SchemaRef, inputs: Vec<usize> },
}

impl Expression {
    /// The input that this is, if it is nothing more.
    pub fn as_input(&self) -> Option<usize> {
        match self.evaluation {
            Evaluation::Input(input) => Some(input),
            _ => None,
        }
    }

    pub fn evaluate(
        &self,
        rows: usize,
        input: &mut dyn FnMut(usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        self.evaluation.run(rows, input)
    }
}

impl Evaluation {
    fn run(
        &self,
        rows: usize,
        input: &mut dyn FnMut(usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        match self {
            Self::Input(position) => input(*position),
            Self::Exact(exact, arguments) => {
                let arguments = arguments.iter().map(|argument| argument.run(rows, input));
                exact.evaluate(&arguments.collect::<Result<Vec<_>>>()?, rows)
            }
            Self::Physical { expr, schema, inputs } => {
                let columns =
                    inputs.iter().map(|&position| input(position)).collect::<Result<_>>()?;
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                expr.evaluate(&RecordBatch::try_new_with_options(
                    schema.clone(),
                    columns,
                    &options,
                )?)?
                .into_array(rows)
            }
        }
    }
}

/// The one type of its kind that reports group, sort and write.
pub(crate) fn canonical(data_type: &DataType) -> DataType {
    use shukei_model::ColumnType;
    match data_type {
        DataType::Boolean | DataType::Decimal128(_, 0..) => data_type.clone(),
        DataType::Date32 | DataType::Date64 => DataType::Date32,
        DataType::Timestamp(..) => shukei_formats::arrow_type(ColumnType::Timestamp),
        DataType::Null => DataType::Int64,
        DataType::Decimal32(_, places)
        | DataType::Decimal64(_, places)
        | DataType::Decimal128(_, places)
        | DataType::Decimal256(_, places) => DataType::Decimal128(38, (*places).clamp(0, 18)),
        other if other.is_integer() => DataType::Int64,
        other if other.is_floating() => DataType::Float64,
        _ => DataType::Utf8View,
    }
}

pub(crate) fn invalid(why: impl std::fmt::Display) -> DataFusionError {
    plan_datafusion_err!("{why}")
}
