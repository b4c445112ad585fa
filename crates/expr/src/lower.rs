//! Rewrites SQL's arithmetic, which wraps, truncates and fails on zero, as exact formulas.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, lit};
use shukei_model::limits::DECIMAL_PLACES;

use crate::exact::{Binary, Exact, Formula, Unary};
use crate::expression::{Scope, canonical};

/// A row's decimal keeps to this many digits, so that no sum of them can overflow.
pub(crate) const ROW_DIGITS: u8 = 28;

/// What the value of an expression is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A quotient becomes the nearest float.
    Shown,
    Rounded(u8),
    /// A quotient becomes a decimal of many places, so that its sum does not depend on row order.
    Aggregated,
}

pub(crate) struct Lowering<'a> {
    pub scope: &'a Scope,
    pub subject: Arc<str>,
}

impl Lowering<'_> {
    /// The result is typed, and its type is canonical.
    pub fn lower(&self, expr: Expr, purpose: Purpose) -> Result<(Expr, DataType)> {
        let data_type = self.scope.typed(expr.clone())?.1;
        let is_whole_decimal =
            matches!(data_type, DataType::Decimal128(_, 0)) && purpose == Purpose::Shown;
        let is_formula =
            self.is_formula(&expr)? || is_whole_decimal || matches!(purpose, Purpose::Rounded(_));
        if !(is_formula && data_type.is_numeric()) {
            let (expr, data_type) = self.scope.typed(self.lower_inside(expr)?)?;
            let data_type = canonical(&data_type);
            return Ok((self.scope.cast(expr, &data_type)?, data_type));
        }
        let mut arguments = Vec::new();
        let formula = self.formula(expr, &mut arguments)?;
        if arguments.is_empty() {
            // A function needs an argument to learn its number of rows.
            arguments.push((lit(true), DataType::Boolean));
        }
        let (arguments, types): (Vec<_>, Vec<_>) = arguments.into_iter().unzip();
        let output = match (purpose, formula.places(&types)) {
            (Purpose::Rounded(0), _) | (Purpose::Shown | Purpose::Aggregated, Some(0)) => {
                DataType::Int64
            }
            (Purpose::Rounded(places), _) => DataType::Decimal128(38, places as i8),
            (Purpose::Shown, Some(places)) => {
                DataType::Decimal128(38, places.min(DECIMAL_PLACES) as i8)
            }
            (Purpose::Shown, None) => DataType::Float64,
            (Purpose::Aggregated, None) if types.contains(&DataType::Float64) => DataType::Float64,
            (Purpose::Aggregated, places) => DataType::Decimal128(
                ROW_DIGITS,
                places.unwrap_or(u8::MAX).min(DECIMAL_PLACES) as i8,
            ),
        };
        let exact = Exact {
            formula: formula.into(),
            output: output.clone(),
            subject: self.subject.clone(),
        };
        Ok((exact.call(arguments), output))
    }

    /// Lowers the formulas within an expression that is not one.
    fn lower_inside(&self, expr: Expr) -> Result<Expr> {
        let lowered = expr.map_children(|child| match self.is_formula(&child)? {
            true => Ok(Transformed::yes(self.lower(child, Purpose::Shown)?.0)),
            false => Ok(Transformed::yes(self.lower_inside(child)?)),
        });
        Ok(lowered?.data)
    }

    fn is_formula(&self, expr: &Expr) -> Result<bool> {
        let numeric = |operands: &[&Expr]| {
            let is_number = |operand: &&Expr| {
                self.scope
                    .typed((*operand).clone())
                    .map(|(_, kind)| kind.is_numeric() || kind.is_null())
            };
            operands.iter().map(is_number).try_fold(true, |all, one| one.map(|one| all && one))
        };
        match expr {
            Expr::BinaryExpr(binary) if arithmetic(binary.op).is_some() => {
                numeric(&[&binary.left, &binary.right])
            }
            Expr::Negative(value) => numeric(&[value]),
            Expr::ScalarFunction(call)
                if unary(call.name(), &call.args).is_some() || choice(call.name()).is_some() =>
            {
                numeric(&call.args.iter().collect::<Vec<_>>())
            }
            // Only with a division, since SQL's own is exact otherwise, and skips the branches not taken.
            Expr::Case(case) if divides(expr) => {
                numeric(&case.when_then_expr.iter().map(|(_, then)| &**then).collect::<Vec<_>>())
            }
            _ => Ok(false),
        }
    }

    fn formula(&self, expr: Expr, arguments: &mut Vec<(Expr, DataType)>) -> Result<Formula> {
        let is_formula = self.is_formula(&expr)?;
        let mut part = |expr: Expr| self.formula(expr, arguments).map(Box::new);
        Ok(match expr {
            Expr::Literal(value, _) if value.is_null() => Formula::Null,
            Expr::Literal(ScalarValue::Int64(Some(value)), _) => Formula::Constant(value.into(), 0),
            Expr::Literal(ScalarValue::Decimal128(Some(digits), _, places @ 0..), _) => {
                Formula::Constant(digits, places as u8)
            }
            Expr::Negative(value) if is_formula => Formula::Unary(Unary::Negate, part(*value)?),
            Expr::BinaryExpr(binary) if is_formula => {
                let operation = arithmetic(binary.op).expect("it is a formula");
                Formula::Binary(operation, part(*binary.left)?, part(*binary.right)?)
            }
            Expr::ScalarFunction(call) if is_formula => {
                let (unary, choice) = (unary(call.name(), &call.args), choice(call.name()));
                let mut operands = call.args.into_iter().map(part);
                let first = operands.next().unwrap_or_else(|| Ok(Formula::Null.into()))?;
                match choice {
                    Some(choice) => *operands
                        .try_fold(first, |a, b| b.map(|b| Formula::Binary(choice, a, b).into()))?,
                    None => Formula::Unary(unary.expect("it is a formula"), first),
                }
            }
            Expr::Case(case) if is_formula => {
                let mut formula = case
                    .else_expr
                    .map_or(Ok(Formula::Null.into()), |otherwise| part(*otherwise))?;
                for (when, then) in case.when_then_expr.into_iter().rev() {
                    let then = self.formula(*then, arguments)?.into();
                    let condition = case
                        .expr
                        .as_ref()
                        .map_or(*when.clone(), |subject| subject.as_ref().clone().eq(*when));
                    let condition = self
                        .scope
                        .cast(self.lower(condition, Purpose::Shown)?.0, &DataType::Boolean)?;
                    arguments.push((condition, DataType::Boolean));
                    formula = Formula::If(arguments.len() - 1, then, formula).into();
                }
                *formula
            }
            other => {
                let (leaf, data_type) = self.scope.typed(self.lower_inside(other)?)?;
                let data_type = canonical(&data_type);
                arguments.push((self.scope.cast(leaf, &data_type)?, data_type));
                Formula::Argument(arguments.len() - 1)
            }
        })
    }
}

pub(crate) fn divides(expr: &Expr) -> bool {
    let found = expr.exists(|part| {
        Ok(matches!(part, Expr::BinaryExpr(binary) if binary.op == Operator::Divide))
    });
    found.unwrap_or(false)
}

pub(crate) fn arithmetic(operator: Operator) -> Option<Binary> {
    match operator {
        Operator::Plus => Some(Binary::Add),
        Operator::Minus => Some(Binary::Subtract),
        Operator::Multiply => Some(Binary::Multiply),
        Operator::Divide => Some(Binary::Divide),
        _ => None,
    }
}

fn choice(function: &str) -> Option<Binary> {
    match function {
        "coalesce" | "nvl" => Some(Binary::Coalesce),
        "nullif" => Some(Binary::NullIf),
        "greatest" => Some(Binary::Greatest),
        "least" => Some(Binary::Least),
        _ => None,
    }
}

fn unary(function: &str, arguments: &[Expr]) -> Option<Unary> {
    match (function, arguments) {
        ("abs", [_]) => Some(Unary::Abs),
        ("floor", [_]) => Some(Unary::Floor),
        ("ceil", [_]) => Some(Unary::Ceil),
        ("round", [_]) => Some(Unary::Round(0)),
        ("round", [_, Expr::Literal(ScalarValue::Int64(Some(places @ 0..=12)), _)]) => {
            Some(Unary::Round(*places as u8))
        }
        _ => None,
    }
}
