use std::sync::Arc;

use arrow::datatypes::DataType;
use indexmap::IndexMap;
use shukei_model::{Label, Table};

use crate::{Aggregate, Expression, Input, Join};

/// A compiled dataset. Its parts refer to each other by position.
pub struct Dataset {
    pub name: String,
    pub internal: bool,
    pub facts: Vec<Arc<Table>>,
    pub inputs: Vec<Input>,
    pub joins: Vec<Join>,
    pub row_exprs: Vec<RowExpr>,
    pub aggregates: Vec<Aggregate>,
    pub dimensions: IndexMap<String, Dimension>,
    pub metrics: IndexMap<String, Metric>,
}

impl Dataset {
    /// Whether its rows belong to accounts. If not, it is for admins.
    pub fn has_accounts(&self) -> bool {
        self.facts[0].account.is_some()
    }

    pub fn has_time(&self) -> bool {
        self.facts.iter().all(|table| table.range_column().is_some())
    }
}

/// A value of each row.
pub struct RowExpr {
    pub expression: Expression,
    /// The inputs that it follows from, other than joined ones, which follow from their keys.
    pub roots: Vec<usize>,
    /// It follows from the account too, through a join.
    pub per_account: bool,
    /// If it is best computed once for each combination of its roots, their row expressions,
    /// which all come before it.
    pub memoised_by: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub label: Label,
    pub internal: bool,
    pub data_type: DataType,
}

pub struct Dimension {
    pub field: Field,
    pub row_expr: usize,
}

pub struct Metric {
    pub field: Field,
    /// Its inputs are the dataset's aggregates.
    pub expression: Expression,
    /// In a dataset compiled for comparison: the metrics of its earlier value and its change.
    pub comparisons: Vec<usize>,
}
