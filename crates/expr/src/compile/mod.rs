//! A dataset's definition to its compiled form.

mod aggregates;
mod dimensions;
mod metrics;

use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::Expr;
use shukei_model::{Invalid, Project};

use crate::expression::Scope;
use crate::inputs::{ACCOUNT, Inputs};
use crate::{Aggregate, Dataset, RowExpr, column};

impl Dataset {
    /// With `comparing`, each metric is followed by those that compare it with an earlier range.
    pub fn compile(project: &Project, name: &str, comparing: bool) -> Result<Self, Invalid> {
        Self::of(project, name, &project.datasets[name], comparing)
            .map_err(|error| error.within(&format!("datasets.{name}")))
    }

    /// Compiles a definition that need not be among the project's.
    pub fn of(
        project: &Project,
        name: &str,
        definition: &shukei_model::Dataset,
        comparing: bool,
    ) -> Result<Self, Invalid> {
        let inputs = Inputs::new(project, definition)?;
        let scope =
            Scope::new(inputs.all.iter().map(|input| (input.name.clone(), &input.data_type)))
                .map_err(at(String::new()))?;
        let mut compiler =
            Compiler { inputs, scope, row_exprs: Vec::new(), aggregates: Vec::new() };
        let dimensions = compiler.dimensions(definition)?;
        let metrics = compiler.metrics(definition, &dimensions, comparing)?;
        let Compiler {
            inputs: Inputs { facts, all: inputs, joins }, row_exprs, aggregates, ..
        } = compiler;
        Ok(Dataset {
            name: name.to_owned(),
            internal: definition.internal,
            facts,
            inputs,
            joins,
            row_exprs,
            aggregates,
            dimensions,
            metrics,
        })
    }
}

fn at(place: String) -> impl FnOnce(DataFusionError) -> Invalid {
    |error| {
        let message = error.find_root().message();
        let message = message.split("\n\tCandidate").next().unwrap_or_default().replace('\n', " ");
        Invalid::new(place, message.trim_start_matches("sql parser error: "))
    }
}

struct Compiler {
    inputs: Inputs,
    scope: Scope,
    row_exprs: Vec<RowExpr>,
    aggregates: Vec<Aggregate>,
}

impl Compiler {
    /// The position of a lowered expression among the row expressions, which it joins if it is new.
    fn row_expr(&mut self, expr: Expr) -> Result<usize> {
        let expression = self.scope.compile(expr)?;
        if let Some(known) =
            self.row_exprs.iter().position(|known| known.expression.logical == expression.logical)
        {
            return Ok(known);
        }
        let mut roots = self.inputs.roots(&expression.inputs);
        let account = self.inputs.position(ACCOUNT);
        let per_account = roots.iter().any(|&root| Some(root) == account);
        roots.retain(|&root| Some(root) != account);

        let is_root = expression.as_input().is_some_and(|input| roots == [input]);
        let repeats = |&root: &usize| {
            matches!(
                self.inputs.all[root].data_type,
                DataType::Int64 | DataType::Utf8View | DataType::Date32 | DataType::Boolean
            )
        };
        let mut memoised_by = Vec::new();
        if !is_root && roots.iter().all(repeats) {
            for &root in &roots {
                memoised_by.push(self.row_expr(column(&self.inputs.all[root].name))?);
            }
        }
        self.row_exprs.push(RowExpr { expression, roots, per_account, memoised_by });
        Ok(self.row_exprs.len() - 1)
    }
}
