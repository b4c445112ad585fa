//! Expressions in Trino's SQL. Only what gives exactly the embedded engine's result is translated.

mod calendar;
mod fraction;

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::expr::{AggregateFunction, ScalarFunction};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use shukei_model::date_of_day;

use crate::calendar::{Bucket, LocalTime};
use crate::exact::Exact;

/// Formulas repeat their parts, so a deep one can outgrow what Trino will plan.
const MOST_BYTES: usize = 200_000;

/// What Trino cannot compute exactly.
#[derive(Debug, Clone)]
pub struct Inexact(pub String);

impl From<DataFusionError> for Inexact {
    fn from(error: DataFusionError) -> Self {
        Self(error.to_string())
    }
}

pub type Sql = Result<String, Inexact>;

/// The relation that expressions are written over.
pub struct Columns<'a> {
    pub schema: &'a DFSchema,
    /// How to refer to each.
    pub names: &'a [Sql],
    /// The microseconds that the time column's values lie between.
    pub times: &'a RangeInclusive<i64>,
}

pub fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}

fn inexact<T>(what: impl std::fmt::Display) -> Result<T, Inexact> {
    Err(Inexact(what.to_string()))
}

/// Floats add up in no fixed order there, and timestamps lose their microseconds.
fn type_name(data_type: &DataType) -> Sql {
    Ok(match data_type {
        DataType::Int32 | DataType::Int64 => "bigint".to_owned(),
        DataType::Decimal128(digits, places @ 0..) => format!("decimal({digits}, {places})"),
        DataType::Utf8 | DataType::Utf8View => "varchar".to_owned(),
        DataType::Boolean => "boolean".to_owned(),
        DataType::Date32 => "date".to_owned(),
        other => return inexact(format!("values of the type {other}")),
    })
}

fn literal(value: &ScalarValue) -> Sql {
    let kind = type_name(&value.data_type())?;
    let text = match value {
        _ if value.is_null() => return Ok(format!("CAST(NULL AS {kind})")),
        ScalarValue::Date32(Some(day)) => date_of_day(*day).to_string(),
        ScalarValue::Decimal128(..) => value.cast_to(&DataType::Utf8)?.to_string(),
        _ => value.to_string(),
    };
    Ok(format!("CAST({} AS {kind})", quoted(&text, '\'')))
}

impl Columns<'_> {
    pub fn sql(&self, expr: &Expr) -> Sql {
        let data_type = expr.get_type(self.schema)?;
        type_name(&data_type)?;
        let sql = match expr {
            Expr::Alias(alias) => self.sql(&alias.expr)?,
            Expr::Column(_) => self.column(expr)?,
            Expr::Literal(value, _) => literal(value)?,
            Expr::Cast(cast) => self.cast(&cast.expr, &data_type)?,
            Expr::Not(value) => format!("(NOT {})", self.sql(value)?),
            Expr::IsNull(value) => format!("({} IS NULL)", self.sql(value)?),
            Expr::IsNotNull(value) => format!("({} IS NOT NULL)", self.sql(value)?),
            Expr::BinaryExpr(binary) => {
                use Operator::*;
                match binary.op {
                    Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | StringConcat => {}
                    IsDistinctFrom | IsNotDistinctFrom => {}
                    Modulo if data_type == DataType::Int64 => {}
                    other => return inexact(format!("`{other}` on these values")),
                }
                format!("({} {} {})", self.sql(&binary.left)?, binary.op, self.sql(&binary.right)?)
            }
            Expr::Between(range) => {
                let [value, low, high] = match range.expr.get_type(self.schema)? {
                    DataType::Timestamp(..) => self.whole_minutes(range)?,
                    _ => [self.sql(&range.expr)?, self.sql(&range.low)?, self.sql(&range.high)?],
                };
                format!("({value} {}BETWEEN {low} AND {high})", not(range.negated))
            }
            Expr::InList(test) => {
                format!(
                    "({} {}IN ({}))",
                    self.sql(&test.expr)?,
                    not(test.negated),
                    self.list(&test.list)?
                )
            }
            Expr::Like(like) if !like.case_insensitive && like.escape_char.is_none() => {
                let pattern = self.sql(&like.pattern)?;
                // A backslash escapes here, but not there.
                if pattern.contains('\\') || !like.pattern.column_refs().is_empty() {
                    return inexact("this pattern of `like`");
                }
                format!("({} {}LIKE {pattern})", self.sql(&like.expr)?, not(like.negated))
            }
            Expr::Case(case) => {
                let mut parts = vec!["CASE".to_owned()];
                parts.extend(case.expr.as_deref().map(|subject| self.sql(subject)).transpose()?);
                for (when, then) in &case.when_then_expr {
                    parts.push(format!("WHEN {} THEN {}", self.sql(when)?, self.sql(then)?));
                }
                if let Some(otherwise) = &case.else_expr {
                    parts.push(format!("ELSE {}", self.sql(otherwise)?));
                }
                format!("({} END)", parts.join(" "))
            }
            Expr::ScalarFunction(call) => self.function(call)?,
            Expr::AggregateFunction(call) => self.aggregate(call)?,
            other => return inexact(format!("`{other}`")),
        };
        if sql.len() > MOST_BYTES && !matches!(expr, Expr::InList(_)) {
            return inexact("so long an expression");
        }
        Ok(sql)
    }

    pub fn list(&self, exprs: &[Expr]) -> Sql {
        Ok(exprs.iter().map(|expr| self.sql(expr)).collect::<Result<Vec<_>, _>>()?.join(", "))
    }

    fn column(&self, expr: &Expr) -> Sql {
        let Some(column) = expr.try_as_col() else { return inexact(format!("`{expr}`")) };
        self.names[self.schema.index_of_column(column)?].clone()
    }

    fn cast(&self, value: &Expr, to: &DataType) -> Sql {
        use DataType::*;
        if let Expr::Literal(value, _) = value {
            return literal(&value.cast_to(to)?);
        }
        let from = value.get_type(self.schema)?;
        let is_exact = match (&from, to) {
            (Decimal128(_, from), Decimal128(_, to)) => from <= to,
            (Int32 | Int64, Decimal128(..) | Utf8 | Utf8View) | (Boolean, Int64) => true,
            (Date32 | Boolean, Utf8 | Utf8View) => true,
            (from, to) => type_name(from)? == type_name(to)?,
        };
        if !is_exact {
            return inexact(format!("a cast from {from} to {to}"));
        }
        Ok(format!("CAST({} AS {})", self.sql(value)?, type_name(to)?))
    }

    fn function(&self, call: &ScalarFunction) -> Sql {
        let function = call.func.inner();
        if let Some(exact) = function.downcast_ref::<Exact>() {
            let argument = |expr: &Expr| Ok((self.sql(expr)?, expr.get_type(self.schema)?));
            return fraction::sql(
                exact,
                &call.args.iter().map(argument).collect::<Result<Vec<_>, Inexact>>()?,
            );
        } else if let Some(time) = function.downcast_ref::<LocalTime>() {
            return self.local_time(time, &call.args[0]);
        } else if let Some(bucket) = function.downcast_ref::<Bucket>() {
            return Ok(calendar::bucket(*bucket, &self.sql(&call.args[0])?));
        }
        let name = match (call.name(), call.args.len()) {
            ("coalesce" | "nvl", 1) => return self.list(&call.args),
            ("coalesce" | "nvl", _) => "coalesce",
            ("character_length", _) => "length",
            (name @ ("nullif" | "strpos" | "starts_with"), _) => name,
            (name, _) => return inexact(format!("`{name}`")),
        };
        Ok(format!("{name}({})", self.list(&call.args)?))
    }

    fn aggregate(&self, call: &AggregateFunction) -> Sql {
        let (name, params) = (call.func.name(), &call.params);
        let is_exact = matches!(name, "sum" | "count" | "min" | "max" | "bool_and" | "bool_or");
        if !is_exact || params.args.len() != 1 {
            return inexact(format!("`{name}`"));
        }
        let filter = params.filter.as_deref().map(|filter| self.sql(filter)).transpose()?;
        let filter = filter.map(|filter| format!(" FILTER (WHERE {filter})")).unwrap_or_default();
        let distinct = if params.distinct { "DISTINCT " } else { "" };
        Ok(format!("{name}({distinct}{}){filter}", self.list(&params.args)?))
    }
}

fn not(negated: bool) -> &'static str {
    if negated { "NOT " } else { "" }
}
