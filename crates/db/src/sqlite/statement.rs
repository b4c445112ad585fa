use rusqlite::types::Assign;
use rusqlite::{Connection, ToSql, params_from_iter};

use crate::backend::Outcome;
use crate::{Row, Sql, Value};

/// A long list is sent in pieces of this many rows and of powers of two below it, so that few
/// different statements are ever prepared.
const ROWS_PER_STATEMENT: usize = 128;

impl ToSql for Value {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Int(number) => number.to_sql(to),
            Self::Text(text) => text.as_deref().to_sql(to),
            Self::Bytes(bytes) => bytes.as_deref().to_sql(to),
        }
    }
}

pub(super) fn run(statement: &Sql, connection: &Connection) -> rusqlite::Result<Outcome> {
    let mut outcome = Outcome::default();
    let Some((rows, before)) = &statement.list else {
        run_piece(&statement.text, &statement.values, connection, &mut outcome)?;
        return Ok(outcome);
    };
    let marks = format!("({})", vec!["?"; rows.first().map_or(0, Vec::len)].join(","));
    let ((first, last), mut rows) = (statement.values.split_at(*before), rows.as_slice());
    while !rows.is_empty() {
        let (piece, rest) = rows.split_at(1 << rows.len().min(ROWS_PER_STATEMENT).ilog2());
        let list = format!("VALUES {}", vec![marks.as_str(); piece.len()].join(","));
        let values = first.iter().chain(piece.iter().flatten()).chain(last);
        run_piece(&statement.text.replacen("?*", &list, 1), values, connection, &mut outcome)?;
        rows = rest;
    }
    Ok(outcome)
}

fn run_piece<'a>(
    text: &str,
    values: impl IntoIterator<Item = &'a Value>,
    connection: &Connection,
    (rows, changed): &mut Outcome,
) -> rusqlite::Result<()> {
    let mut prepared = connection.prepare_cached(text)?;
    let (columns, writes) = (prepared.column_count(), !prepared.readonly());
    let mut found = prepared.query(params_from_iter(values))?;
    while let Some(row) = found.next()? {
        rows.push(Row::Sqlite((0..columns).map(|at| row.get(at)).collect::<Result<_, _>>()?));
    }
    *changed += if writes { connection.changes() } else { 0 };
    Ok(())
}
