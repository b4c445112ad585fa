use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use serde::{Deserialize, Serialize};
use shukei_model::{ColumnType, Table};

/// A value of a table's `account` column, in the order in which rows are stored.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AccountId {
    /// The rows of a table without an account.
    Nobody,
    Int(i64),
    Text(Arc<str>),
}

impl AccountId {
    /// `None` if no row of `table` can have this account. `007` is not the account 7.
    pub fn parse(text: &str, table: &Table) -> Option<Self> {
        match table.columns[table.account.as_ref()?].kind {
            ColumnType::Int => {
                text.parse().ok().filter(|id: &i64| id.to_string() == text).map(Self::Int)
            }
            _ => Some(Self::Text(text.into())),
        }
    }

    pub(crate) fn at(column: &dyn Array, row: usize) -> Self {
        match column.as_primitive_opt::<Int64Type>() {
            _ if column.is_null(row) => Self::Nobody,
            Some(ids) => Self::Int(ids.value(row)),
            None => Self::Text(column.as_string_view().value(row).into()),
        }
    }

    /// The stretches of rows that have one account. Without a column, all `rows` are one.
    pub(crate) fn stretches(column: Option<&dyn Array>, rows: usize) -> Vec<(Self, Range<usize>)> {
        let Some(column) = column else { return vec![(Self::Nobody, 0..rows)] };
        let changes = (rows > 1).then(|| {
            arrow::compute::kernels::cmp::distinct(
                &column.slice(0, rows - 1),
                &column.slice(1, rows - 1),
            )
        });
        let changes = changes.map(|changes| changes.expect("a column compares with itself"));
        let ends =
            changes.iter().flat_map(|changes| changes.values().set_indices().map(|row| row + 1));
        let mut start = 0;
        let ranges = ends
            .chain((rows > 0).then_some(rows))
            .map(|end| std::mem::replace(&mut start, end)..end);
        ranges.map(|rows| (Self::at(column, rows.start), rows)).collect()
    }
}

impl fmt::Display for AccountId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nobody => Ok(()),
            Self::Int(id) => id.fmt(f),
            Self::Text(id) => id.fmt(f),
        }
    }
}
