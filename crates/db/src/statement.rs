use std::borrow::Cow;

use sqlx::sqlite::{SqliteArguments, SqliteConnection, SqliteRow};
use sqlx::{Arguments, AssertSqlSafe, Row as _};

use crate::{DbError, Result};

/// A long list is sent in pieces of this many rows and of powers of two below it, so that few
/// different statements are ever prepared.
const ROWS_PER_STATEMENT: usize = 128;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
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

values!(i64 => Int, u32 => Int, bool => Int, String => Text, &str => Text);

/// A statement and its values. Only text written in the source belongs in the statement itself.
#[derive(Debug, Clone)]
pub struct Sql {
    text: Cow<'static, str>,
    values: Vec<Value>,
    /// What `?*` stands for, and how many of `values` come before it.
    list: Option<(Vec<Vec<Value>>, usize)>,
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

    /// Binds `?*`, which becomes `VALUES (...), ...`. The statement may run once for each piece of
    /// the list, and does not run for an empty one.
    pub fn bind_rows(mut self, rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        self.list = Some((rows.into_iter().collect(), self.values.len()));
        self
    }

    /// Binds `IN (?*)`.
    pub fn bind_list(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.bind_rows(values.into_iter().map(|value| vec![value.into()]))
    }

    fn pieces(self) -> Result<Vec<(String, SqliteArguments)>> {
        let Some((rows, before)) = self.list else {
            return Ok(vec![(self.text.into_owned(), arguments(self.values)?)]);
        };
        let row = format!("({})", vec!["?"; rows.first().map_or(0, Vec::len)].join(","));
        let (mut rows, mut pieces) = (rows.into_iter(), Vec::new());
        while rows.len() > 0 {
            let count = 1 << rows.len().min(ROWS_PER_STATEMENT).ilog2();
            let text = self.text.replacen(
                "?*",
                &format!("VALUES {}", vec![row.as_str(); count].join(",")),
                1,
            );
            let (first, last) = self.values.split_at(before);
            let values = first
                .iter()
                .cloned()
                .chain(rows.by_ref().take(count).flatten())
                .chain(last.iter().cloned());
            pieces.push((text, arguments(values)?));
        }
        Ok(pieces)
    }

    pub(crate) async fn execute(self, connection: &mut SqliteConnection) -> Result<u64> {
        let mut changed = 0;
        for (text, arguments) in self.pieces()? {
            changed += sqlx::query_with(AssertSqlSafe(text), arguments)
                .execute(&mut *connection)
                .await?
                .rows_affected();
        }
        Ok(changed)
    }

    pub(crate) async fn rows(self, connection: &mut SqliteConnection) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (text, arguments) in self.pieces()? {
            rows.extend(
                sqlx::query_with(AssertSqlSafe(text), arguments)
                    .fetch_all(&mut *connection)
                    .await?
                    .into_iter()
                    .map(Row),
            );
        }
        Ok(rows)
    }
}

fn arguments(values: impl IntoIterator<Item = Value>) -> Result<SqliteArguments> {
    let mut arguments = SqliteArguments::default();
    for value in values {
        match value {
            Value::Int(value) => arguments.add(value),
            Value::Text(value) => arguments.add(value),
        }
        .map_err(DbError::new)?;
    }
    Ok(arguments)
}

pub struct Row(SqliteRow);

impl Row {
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        T::from_row(self, column)
    }
}

pub trait FromValue: Sized {
    fn from_row(row: &Row, column: usize) -> Result<Self>;
}

macro_rules! from_values {
    ($($type:ty),*) => {$(
        impl FromValue for $type {
            fn from_row(row: &Row, column: usize) -> Result<Self> {
                Ok(row.0.try_get_unchecked(column)?)
            }
        }
    )*};
}

from_values!(i64, Option<i64>, u32, bool, String, Option<String>);
