//! Row expressions in Flink SQL. Only what gives the embedded engine's result is translated.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};

use crate::exact::{Binary, Exact, Formula, Unary};
use crate::trino::{Inexact, Sql, quoted};

/// The relation that expressions are written over. Its columns are called `c0`, `c1` and so on.
pub struct Columns<'a>(pub &'a DFSchema);

/// Dates and timestamps are held as numbers of days and of microseconds.
pub fn type_name(data_type: &DataType) -> Sql {
    use DataType::*;
    Ok(match data_type {
        Int32 | Int64 | Date32 | Timestamp(..) => "BIGINT".to_owned(),
        Decimal128(digits, places @ 0..) => format!("DECIMAL({digits}, {places})"),
        Float64 => "DOUBLE".to_owned(),
        Utf8 | Utf8View => "STRING".to_owned(),
        Boolean => "BOOLEAN".to_owned(),
        other => return Err(Inexact(format!("values of the type {other}"))),
    })
}

fn literal(value: &ScalarValue) -> Sql {
    let text = match value {
        _ if value.is_null() => "NULL".to_owned(),
        ScalarValue::Date32(_) | ScalarValue::TimestampMicrosecond(..) => {
            value.cast_to(&DataType::Int64)?.to_string()
        }
        _ if value.data_type().is_temporal() => return Err(Inexact(format!("`{value}`"))),
        _ => quoted(&value.cast_to(&DataType::Utf8)?.to_string(), '\''),
    };
    Ok(format!("CAST({text} AS {})", type_name(&value.data_type())?))
}

impl Columns<'_> {
    pub fn sql(&self, expr: &Expr) -> Sql {
        use Operator::*;
        let data_type = expr.get_type(self.0)?;
        let list =
            |exprs: &[Expr]| exprs.iter().map(|expr| self.sql(expr)).collect::<Result<Vec<_>, _>>();
        let not = |negated: bool| if negated { "NOT " } else { "" };
        Ok(match expr {
            Expr::Column(column) => format!("c{}", self.0.index_of_column(column)?),
            Expr::Literal(value, _) => literal(value)?,
            Expr::Cast(cast) if let Expr::Literal(value, _) = &*cast.expr => {
                literal(&value.cast_to(&data_type)?)?
            }
            Expr::Cast(cast) if is_widening(&cast.expr.get_type(self.0)?, &data_type) => {
                format!("CAST({} AS {})", self.sql(&cast.expr)?, type_name(&data_type)?)
            }
            Expr::Not(value) => format!("(NOT {})", self.sql(value)?),
            Expr::IsNull(value) => format!("({} IS NULL)", self.sql(value)?),
            Expr::IsNotNull(value) => format!("({} IS NOT NULL)", self.sql(value)?),
            Expr::BinaryExpr(both)
                if matches!(
                    both.op,
                    Eq | Lt
                        | LtEq
                        | Gt
                        | GtEq
                        | And
                        | Or
                        | StringConcat
                        | IsDistinctFrom
                        | IsNotDistinctFrom
                ) =>
            {
                format!("({} {} {})", self.sql(&both.left)?, both.op, self.sql(&both.right)?)
            }
            Expr::BinaryExpr(both) if both.op == NotEq => {
                format!("({} <> {})", self.sql(&both.left)?, self.sql(&both.right)?)
            }
            Expr::BinaryExpr(both) if both.op == Modulo && data_type == DataType::Int64 => {
                format!("MOD({}, {})", self.sql(&both.left)?, self.sql(&both.right)?)
            }
            Expr::Between(range) => format!(
                "({} {}BETWEEN {} AND {})",
                self.sql(&range.expr)?,
                not(range.negated),
                self.sql(&range.low)?,
                self.sql(&range.high)?
            ),
            Expr::InList(test) => format!(
                "({} {}IN ({}))",
                self.sql(&test.expr)?,
                not(test.negated),
                list(&test.list)?.join(", ")
            ),
            Expr::Case(case) => {
                let mut parts = Vec::from_iter(
                    case.expr.as_deref().map(|subject| self.sql(subject)).transpose()?,
                );
                for (when, then) in &case.when_then_expr {
                    parts.push(format!("WHEN {} THEN {}", self.sql(when)?, self.sql(then)?));
                }
                parts.extend(
                    case.else_expr
                        .as_deref()
                        .map(|otherwise| self.sql(otherwise).map(|sql| format!("ELSE {sql}")))
                        .transpose()?,
                );
                format!("(CASE {} END)", parts.join(" "))
            }
            Expr::ScalarFunction(call)
                if let Some(exact) = call.func.inner().downcast_ref::<Exact>() =>
            {
                // Its integers wrap, so they are multiplied and added as decimals.
                let roomy = |(sql, expr): (String, &Expr)| {
                    if expr.get_type(self.0).is_ok_and(|kind| kind.is_integer()) {
                        format!("CAST({sql} AS DECIMAL(19, 0))")
                    } else {
                        sql
                    }
                };
                let arguments: Vec<_> =
                    list(&call.args)?.into_iter().zip(&call.args).map(roomy).collect();
                format!(
                    "CAST({} AS {})",
                    formula(&exact.formula, &arguments)?,
                    type_name(&data_type)?
                )
            }
            Expr::ScalarFunction(call)
                if matches!(call.name(), "coalesce" | "nullif" | "lower" | "upper") =>
            {
                format!("{}({})", call.name(), list(&call.args)?.join(", "))
            }
            Expr::ScalarFunction(call) => return Err(Inexact(format!("`{}`", call.name()))),
            other => return Err(Inexact(format!("`{other}`"))),
        })
    }
}

fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (Int32 | Int64, Int64 | Decimal128(..) | Float64 | Utf8 | Utf8View)
        | (Boolean, Int64)
        | (Utf8 | Utf8View, Utf8 | Utf8View) => true,
        _ => false,
    }
}

fn formula(value: &Formula, arguments: &[String]) -> Sql {
    Ok(match value {
        Formula::Argument(position) => arguments[*position].clone(),
        Formula::Constant(digits, places) => {
            ScalarValue::Decimal128(Some(*digits), 38, *places as i8)
                .cast_to(&DataType::Utf8)?
                .to_string()
        }
        Formula::Unary(Unary::Negate, value) => format!("(- {})", formula(value, arguments)?),
        Formula::Unary(Unary::Abs, value) => format!("ABS({})", formula(value, arguments)?),
        Formula::Binary(operation, a, b) => {
            let (a, b) = (formula(a, arguments)?, formula(b, arguments)?);
            match operation {
                Binary::Add => format!("({a} + {b})"),
                Binary::Subtract => format!("({a} - {b})"),
                Binary::Multiply => format!("({a} * {b})"),
                Binary::Coalesce => format!("COALESCE({a}, {b})"),
                Binary::NullIf => format!("NULLIF({a}, {b})"),
                Binary::Divide => return Err(Inexact("exact division within a row".to_owned())),
                Binary::Greatest | Binary::Least => {
                    return Err(Inexact("`greatest` and `least`".to_owned()));
                }
            }
        }
        _ => return Err(Inexact("rounding or a choice within a row's formula".to_owned())),
    })
}
