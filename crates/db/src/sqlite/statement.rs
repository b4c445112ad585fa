use futures::TryStreamExt;
use sqlx::sqlite::{SqliteArguments, SqliteConnection};
use sqlx::{Arguments, AssertSqlSafe, Either, Executor};

use crate::backend::Outcome;
use crate::{DbError, Result, Row, Sql, Value};

/// A long list is sent in pieces of this many rows and of powers of two below it, so that few
/// different statements are ever prepared.
const ROWS_PER_STATEMENT: usize = 128;

pub(super) async fn run(statement: Sql, connection: &mut SqliteConnection) -> Result<Outcome> {
    let (mut rows, mut changed) = (Vec::new(), 0);
    for (text, arguments) in pieces(statement)? {
        let mut results = connection.fetch_many(sqlx::query_with(AssertSqlSafe(text), arguments));
        while let Some(result) = results.try_next().await? {
            match result {
                Either::Left(done) => changed += done.rows_affected(),
                Either::Right(row) => rows.push(Row::Sqlite(row)),
            }
        }
    }
    Ok((rows, changed))
}

fn pieces(statement: Sql) -> Result<Vec<(String, SqliteArguments)>> {
    let Some((rows, before)) = statement.list else {
        return Ok(vec![(statement.text.into_owned(), arguments(statement.values)?)]);
    };
    let row = format!("({})", vec!["?"; rows.first().map_or(0, Vec::len)].join(","));
    let (first, last) = statement.values.split_at(before);
    let (mut rows, mut pieces) = (rows.into_iter(), Vec::new());
    while rows.len() > 0 {
        let count = 1 << rows.len().min(ROWS_PER_STATEMENT).ilog2();
        let list = format!("VALUES {}", vec![row.as_str(); count].join(","));
        let listed = rows.by_ref().take(count).flatten();
        let values = first.iter().cloned().chain(listed).chain(last.iter().cloned());
        pieces.push((statement.text.replacen("?*", &list, 1), arguments(values)?));
    }
    Ok(pieces)
}

fn arguments(values: impl IntoIterator<Item = Value>) -> Result<SqliteArguments> {
    let mut arguments = SqliteArguments::default();
    for value in values {
        match value {
            Value::Int(value) => arguments.add(value),
            Value::Text(value) => arguments.add(value),
            Value::Bytes(value) => arguments.add(value),
        }
        .map_err(DbError::new)?;
    }
    Ok(arguments)
}
