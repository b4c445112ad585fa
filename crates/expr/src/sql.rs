//! SQL text to expressions over a dataset's inputs.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarUDF, Volatility, create_udf,
};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::{DuckDbDialect, GenericDialect};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::exact::{Binary, Exact, Formula};
use crate::expression::{PLANNER, Scope, invalid};
use crate::inputs::{Inputs, TABLE};
use crate::lower::arithmetic;

pub(crate) fn parse(sql: &str, inputs: &Inputs, scope: &Scope) -> Result<Expr> {
    let mut tree = syntax(sql)?;
    let resolved = visit_expressions_mut(&mut tree, |node| match resolve(node, inputs) {
        Ok(()) => ControlFlow::Continue(()),
        Err(why) => ControlFlow::Break(why),
    });
    if let ControlFlow::Break(why) = resolved {
        return Err(why);
    }
    let expr = PLANNER.create_logical_expr_from_sql_expr(
        ast::ExprWithAlias { expr: tree, alias: None },
        &scope.schema,
    )?;
    let expr = expr.transform(|part| Ok(Transformed::yes(part.unalias())))?.data;
    expr.apply(|part| match part {
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            Err(invalid(format!(
                "`{}` changes from call to call, so a report could not be repeated",
                call.name()
            )))
        }
        Expr::WindowFunction(_) | Expr::Placeholder(_) => {
            Err(invalid("windows and placeholders cannot be used in a field"))
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(expr)
}

/// A column's name as SQL: in quotes if it would otherwise be read as a keyword.
pub fn identifier(name: &str) -> String {
    let is_name =
        |sql: &str| syntax(sql).is_ok_and(|tree| tree == ast::Expr::Identifier(Ident::new(name)));
    let is_argument =
        syntax(&format!("sum({name})")).is_ok() && !["all", "distinct"].contains(&name);
    if is_name(name) && is_argument { name.to_owned() } else { format!("\"{name}\"") }
}

fn syntax(sql: &str) -> Result<ast::Expr> {
    crate::check_depth(sql).map_err(invalid)?;
    // In this dialect `user` is a column, not a function.
    let mut parser = Parser::new(&DuckDbDialect {}).try_with_sql(sql).map_err(invalid)?;
    let tree = parser.parse_expr().map_err(invalid)?;
    match parser.peek_token().token {
        Token::EOF => Ok(tree),
        rest => Err(invalid(format!("unexpected `{rest}` after the expression"))),
    }
}

/// Turns a name into its input's, and `count(clicks.*)` into a count of that table's rows.
fn resolve(node: &mut ast::Expr, inputs: &Inputs) -> Result<()> {
    let only_in = |table: usize, value: &str| {
        let sql = format!("CASE WHEN \"{TABLE}\" = {table} THEN {value} END");
        Parser::new(&GenericDialect)
            .try_with_sql(&sql)
            .and_then(|mut parser| parser.parse_expr())
            .map_err(invalid)
    };
    let parts = match node {
        ast::Expr::Identifier(name) => vec![name.value.to_lowercase()],
        ast::Expr::CompoundIdentifier(parts) => {
            parts.iter().map(|part| part.value.to_lowercase()).collect()
        }
        ast::Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
            for argument in &mut list.args {
                if let FunctionArg::Unnamed(argument) = argument
                    && let FunctionArgExpr::QualifiedWildcard(name) = argument
                {
                    let names = || inputs.facts.iter().map(|table| &table.name);
                    let name = name.to_string().to_lowercase();
                    let table = names().position(|known| *known == name);
                    let table = table.ok_or_else(|| {
                        invalid(shukei_model::Invalid::unknown(
                            "",
                            "table of facts",
                            &name,
                            names(),
                        ))
                    })?;
                    *argument = FunctionArgExpr::Expr(only_in(table, "1")?);
                }
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    let found =
        inputs.resolve(&parts.iter().map(String::as_str).collect::<Vec<_>>()).map_err(invalid)?;
    let name = Ident::with_quote('"', &inputs.all[found.input].name);
    *node = match found.only_in {
        Some(table) => only_in(table, &name.to_string())?,
        None => ast::Expr::Identifier(name),
    };
    Ok(())
}

/// For ad hoc SQL, where DataFusion's integers would wrap without a word: their sums become
/// decimals, and their other arithmetic fails on overflow.
#[derive(Debug)]
pub struct CheckedIntegers;

impl FunctionRewrite for CheckedIntegers {
    fn name(&self) -> &str {
        "checked_integers"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let is_integer =
            |value: &Expr| value.get_type(schema).is_ok_and(|kind| kind == DataType::Int64);
        let summed = match &mut expr {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args,
            Expr::WindowFunction(call) if call.fun.name() == "sum" => &mut call.params.args,
            Expr::BinaryExpr(binary) if is_integer(&binary.left) && is_integer(&binary.right) => {
                let Some(operation) =
                    arithmetic(binary.op).filter(|&operation| operation != Binary::Divide)
                else {
                    return Ok(Transformed::no(expr));
                };
                let formula = Formula::Binary(
                    operation,
                    Formula::Argument(0).into(),
                    Formula::Argument(1).into(),
                );
                let exact = Exact {
                    formula: formula.into(),
                    output: DataType::Int64,
                    subject: format!("`{binary}`").into(),
                };
                return Ok(Transformed::yes(
                    exact.call(vec![*binary.left.clone(), *binary.right.clone()]),
                ));
            }
            _ => return Ok(Transformed::no(expr)),
        };
        for value in summed.iter_mut().filter(|value| is_integer(value)) {
            *value = as_decimal(value.clone());
        }
        Ok(Transformed::yes(expr))
    }
}

/// A cast would check that each integer fits, which takes longer than adding it up.
fn as_decimal(integer: Expr) -> Expr {
    const DECIMAL: DataType = DataType::Decimal128(20, 0);
    static WIDEN: LazyLock<ScalarUDF> = LazyLock::new(|| {
        let widen = |arguments: &[ColumnarValue]| match &arguments[0] {
            ColumnarValue::Array(integers) => {
                let wide =
                    integers.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
                Ok(ColumnarValue::Array(Arc::new(wide.with_data_type(DECIMAL))))
            }
            one => one.cast_to(&DECIMAL, None),
        };
        create_udf(
            "as_decimal",
            vec![DataType::Int64],
            DECIMAL,
            Volatility::Immutable,
            Arc::new(widen),
        )
    });
    WIDEN.call(vec![integer])
}
