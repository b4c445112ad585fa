use std::borrow::Cow;

use rusqlite::types::FromSql;
use sqlx::Row as _;

use crate::{DbError, Result};

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! values {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(Some(value.into()))
            }
        }

        impl From<Option<$type>> for Value {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map(Into::into))
            }
        }
    )*};
}

values!(i64 => Int, u32 => Int, bool => Int, String => Text, &str => Text, Vec<u8> => Bytes);

/// A statement and its values. Only text written in the source belongs in the statement itself.
#[derive(Debug, Clone)]
pub struct Sql {
    pub(crate) text: Cow<'static, str>,
    pub(crate) values: Vec<Value>,
    /// What `?*` stands for, and how many of `values` come before it.
    pub(crate) list: Option<(Vec<Vec<Value>>, usize)>,
}

pub fn sql(text: &'static str) -> Sql {
    Sql { text: text.into(), values: Vec::new(), list: None }
}

impl Sql {
    /// Continues the statement.
    pub fn then(mut self, text: &'static str) -> Self {
        self.text.to_mut().extend([" ", text]);
        self
    }

    /// Continues the statement with `text` and its one value, if there is a value.
    pub fn then_some(self, text: &'static str, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) => self.then(text).bind(value),
            None => self,
        }
    }

    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Binds `?*`, which becomes a query of `column1`, `column2` and so on. The statement may run
    /// once for each piece of the list, and does not run for an empty one.
    pub fn bind_rows(mut self, rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        self.list = Some((rows.into_iter().collect(), self.values.len()));
        self
    }

    /// Binds `IN (?*)`.
    pub fn bind_list(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.bind_rows(values.into_iter().map(|value| vec![value.into()]))
    }
}

pub enum Row {
    Sqlite(Vec<rusqlite::types::Value>),
    Postgres(sqlx::postgres::PgRow),
}

impl Row {
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        T::from_row(self, column)
    }

    pub(crate) fn only_number(rows: Vec<Row>) -> Result<i64> {
        rows.first().ok_or_else(|| DbError::new("a statement gave no row"))?.get(0)
    }
}

pub trait FromValue: Sized {
    fn from_row(row: &Row, column: usize) -> Result<Self>;
}

macro_rules! from_values {
    ($($type:ty),*) => {$(
        impl FromValue for $type {
            fn from_row(row: &Row, column: usize) -> Result<Self> {
                Ok(match row {
                    Row::Sqlite(row) => FromSql::column_result((&row[column]).into()).map_err(DbError::new)?,
                    Row::Postgres(row) => row.try_get(column)?,
                })
            }
        }
    )*};
}

from_values!(i64, Option<i64>, String, Option<String>, Vec<u8>);

impl FromValue for u32 {
    fn from_row(row: &Row, column: usize) -> Result<Self> {
        row.get::<i64>(column)?.try_into().map_err(DbError::new)
    }
}

impl FromValue for bool {
    fn from_row(row: &Row, column: usize) -> Result<Self> {
        Ok(row.get::<i64>(column)? != 0)
    }
}
